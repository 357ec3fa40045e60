"""Which change SDS names for a computation whose time goes into dask's tasks."""

from support.archives import write_days
from support.site import python

_PROGRAM = """
import glob, hashlib, traceback, xarray as xr, dask, dask.array
from dask.callbacks import Callback

def point(data):
    return data.isel(lat=3, lon=4)

def calculate_for_long(block):
    hashlib.pbkdf2_hmac("sha256", b"", b"", 600_000)
    return block

def fail(block):
    raise KeyError

def under_a_callback():
    with Callback():
        return point(t).mean().values

def with_a_failure():
    try:
        point(t).data.map_blocks(fail, dtype="f8").compute()
    except KeyError as error:
        names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        return names[names.index("compute", 2 if "computed_alone" in names else 1):]

t = xr.open_mfdataset("days/*.nc").t
if timing := sys.modules.get("sds.client.archives.task_timing"):
    timing._SHORT_SECONDS = 0
    timing._MOST_LOADED_BYTES = 100_000  # as the whole of a real archive exceeds it
for case in sys.argv[1:]:
    print(hashlib.sha256(np.ascontiguousarray(eval(case))).hexdigest())
    if timing:
        lines = []
        for name in glob.glob(os.environ["SDS_REPORT_FOLDER"] + "/*.dask"):
            lines += [line.split()[0] for line in open(name)]
            os.remove(name)
        print(*lines[-1:], file=open("changes", "a"))
"""

CHANGES = {
    "point(t).rolling(time=4).mean().values": "",  # which needs no scheduler
    "point(t).rolling(time=4).median().values": "load",
    "point(t).cumprod().values": "load",
    "dask.compute(point(t).max(), point(t).min())": "load",
    "point(t).load().rolling(time=4).mean().values": "",
    "t.groupby('time.day').median().values": "backend",
    "t.isel(lat=[1, 5, 7], lon=4).median('lat').values": "backend",  # which .load() would read by tasks too
    "under_a_callback()": "backend",
    "t.mean('time').persist().shape": "backend",
    "xr.open_dataset('days/*.nc', engine='sds', chunks={'time': 1}).t.max().values"
    " if timing else t.max().values": "backend",
    "(t - 273)[:20].values": "none",  # without dask, it would read all steps
    "dask.array.ones(100, chunks=1).sum().compute()": "none",
    "t[:2].data.map_blocks(calculate_for_long, meta=t.data._meta).compute()": "",
    "point(t).mean().compute(scheduler='sync')": "",
    "with_a_failure()": "",
    "xr.open_mfdataset('days/*.nc', preprocess=lambda each: each * 2).t.mean().values": "none",
}


def test_each_computation_gets_the_change_that_fits(site):
    write_days(site.folder / "days", 10)
    site.compare(python(_PROGRAM, *CHANGES))
    assert dict(zip(CHANGES, (site.folder / "changes").read_text().splitlines(), strict=True)) == CHANGES
