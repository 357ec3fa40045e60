"""Unchanged programs that read over HTTP and from S3."""

import json
import os
import re

import h5py
import hdf5plugin
import numpy as np
import pytest
import xarray as xr

from sds.models.scope import Scope
from sds.proto.service_pb2 import JobOptions
from sds.server.evaluator.evaluator import optimize
from sds.server.evaluator.parts import Parts
from sds.server.settings import Settings
from support.site import python
from support.stores import counting, s3_serving, serving

VALUES = np.random.default_rng(0).integers(0, 1 << 20, (60, 100, 100), "i4")
PRELUDE = """
    import fsspec, hashlib
    def digest(values):
        data = repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
        return hashlib.md5(data).hexdigest()
"""
SERIES = (
    PRELUDE
    + """
    with fsspec.open(sys.argv[1], **eval(sys.argv[3])) as own, h5py.File(own) as file:
        print(digest(file["maps"][:, int(sys.argv[2]), 3]))
"""
)


def series(url, row=5, **options):
    return python(SERIES, url, str(row), repr(options))


def write_maps(path, values=VALUES, **options):
    with h5py.File(new := path.with_suffix(".new"), "w") as file:
        file.create_dataset("maps", data=values, **({"chunks": (1, 100, 100), "compression": 1} | options))
    new.replace(path)


def text_in(*paths):
    files = (file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    return b"".join(file.read_bytes() for file in files)


@pytest.fixture
def store(site):
    (folder := site.folder / "store").mkdir()
    write_maps(folder / "a.h5")
    with serving(folder, latency=0.01) as store:
        yield store


def test_any_layout_gives_the_same_bytes_by_any_file_system(site, store):
    store.latency = 0
    with h5py.File(store.folder / "b.h5", "w", userblock_size=512) as file:
        file["flat"] = VALUES
        file.create_dataset("bricks", data=VALUES, chunks=(7, 30, 30))
        file.create_dataset("packed", data=VALUES, chunks=(7, 30, 30), compression=1, shuffle=True)
        file.create_dataset("plugin", data=VALUES[:9], chunks=(2, 100, 100), **hdf5plugin.BZip2())
        file.create_dataset("sparse", (60, 100, 100), "i4", chunks=(1, 50, 50), fillvalue=7)[9] = 1
        file["words"] = np.array([f"word {n}" for n in range(60 * 9 * 9)], object).reshape(60, 9, 9)
    code = """
    import hdf5plugin, random
    class Serial(fsspec.AbstractFileSystem):
        protocol = "serial"
        info = lambda self, path: {"name": path, "size": os.path.getsize(path), "type": "file"}
        cat_file = lambda self, path, start, end: os.pread(descriptor, end - start, start)
    descriptor, rng = os.open("store/b.h5", os.O_RDONLY), random.Random(0)
    def some(side):
        first = rng.randrange(side)
        return rng.choice([first, slice(None), slice(first, None, rng.choice([1, 1, 9]))])
    for own in fsspec.open(sys.argv[1]).open(), Serial().open("store/b.h5"):
        with h5py.File(own) as file:
            print(file.filename == repr(own), file.driver)
            for data in file.values():
                for index in [..., *(tuple(map(some, data.shape)) for _ in range(8))]:
                    print(digest(np.asarray(data[index])))
                for step in rng.sample(range(len(data)), 9):
                    print(digest(data[step, 2:5]))
            own.close()
            try:
                file["bricks"][:, 3]
            except ValueError as error:
                print(error)
    """
    done = site.compare(python(PRELUDE + code, f"{store.url}/sound/b.h5"), route="auto")
    assert (
        done.accelerated > 120 and done.fallbacks["no_validator"] > 80 and done.fallbacks["no_replica"] > 80
    )


def test_a_first_run_fetches_what_it_needs_at_once_and_a_second_no_metadata(site, store):
    write_maps(store.folder / "a.h5", np.tile(VALUES, (1, 2, 2)))
    command = series(f"{store.url}/sound/a.h5")
    expected, store.most_busy = site.plain(command).stdout, 0
    with counting(store) as first:
        assert site.run(command).stdout == expected
    assert store.most_busy > 4 and first["bytes"] < 0.4 * (store.folder / "a.h5").stat().st_size
    del store.seen[:]
    with counting(store) as second:
        assert site.run(command).accelerated == 1
    assert second["requests"] == 2 + len(VALUES) < first["requests"]
    assert ["If-Match" in headers for _, _, headers in store.seen] == [False] * 2 + [True] * len(VALUES)


def test_reads_on_one_line_are_foreseen_in_any_order(site, store):
    write_maps(store.folder / "a.h5", np.tile(VALUES, (1, 2, 2)))
    code = """
    maps = h5py.File(fsspec.open(sys.argv[1]).open())["maps"]
    print([maps[step, 5, 5] for step in sorted(range(60), key=str, reverse=True)])
    """
    command = python(PRELUDE + code, f"{store.url}/sound/a.h5")
    expected, store.most_busy = site.plain(command).stdout, 0
    with counting(store) as spent:
        assert site.run(command, route="auto").stdout == expected
    assert store.most_busy > 4 and spent["bytes"] < 0.4 * (store.folder / "a.h5").stat().st_size


def test_a_replica_serves_one_version_to_those_who_can_open_it(site, store):
    def signed(number):
        store.signature = f"X-Amz-Signature=SECRET{number}"
        return f"{store.url}/signed/a.h5?X-Amz-Expires=9&{store.signature}"

    with h5py.File(store.folder / "tail.h5", "w") as file:  # the last header lies past the first request
        for name in [*"abcdefghijklmnop", "maps"]:
            file[name] = VALUES[0]
    log, size = str(site.folder / "log"), (store.folder / "a.h5").stat().st_size
    site.run(series(signed(1), headers={"Authorization": "SECRET"}), SDS_LOG=log)
    assert "403; SDS stores no signature" in site.refusal("optimize")
    planned = site.sds("optimize", "--dry-run", signed(2)).stdout
    with counting(store) as building:
        built = site.sds("optimize", signed(3)).stdout
    assert re.search(r"Would download about 1\.\d+ MiB from http://127", planned)
    assert re.search(r"Downloading about 1\.\d+ MiB from .*\nBuilt", built)
    assert size * 0.9 < building["bytes"] < size * 1.3

    expected = site.plain(series(signed(4), 77)).stdout
    with counting(store) as spent:
        done = site.run(series(signed(5), 77), route="auto", SDS_LOG=log)
    assert (done.stdout, done.redirected, spent["requests"]) == (expected, 1, 2)
    listed = site.listed("replicas")
    assert listed[0]["sources"] == [f"{store.url}/signed/a.h5"]
    failing = site.refusal(
        "hint", f"{store.url}/later-403/tail.h5?token=SECRET", "--dataset", "maps", "--shape", "1"
    )
    assert "the store answers 403" in failing
    assert b"SECRET" not in text_in(site.home.root, site.folder / "log", site.folder / "report.json")
    assert "SECRET" not in planned + built + failing

    # With the size given, fsspec's open asks for nothing.
    code = "h5py.File(fsspec.filesystem('http').open(sys.argv[1], size=int(sys.argv[2])))['maps'][:, 7, 3]"
    refused = site.run(python("import fsspec; " + code, f"{store.url}/signed/a.h5", str(size)), status=1)
    assert "403" in refused.stderr and refused.redirected == 0

    write_maps(store.folder / "a.h5", VALUES[::-1])
    assert site.compare(series(signed(6), 77)).redirected == 0
    assert "Dropped" in site.sds("optimize", f"{store.url}/signed/*.h5", status=None).stdout


def test_only_a_command_downloads_and_only_the_hot_region_if_room_is_short(site, store, monkeypatch):
    monkeypatch.setenv("SDS_HOME", str(site.home.root))
    write_maps(store.folder / "a.h5", np.tile(VALUES, (6, 1, 1)))
    site.configure('budget = "3M"')
    code = """
    maps = h5py.File(fsspec.open(sys.argv[1]).open())["maps"]
    print([digest(maps[300:350, row, row]) for row in range(0, 100, 33)])
    """
    site.run(command := python(PRELUDE + code, f"{store.url}/sound/a.h5"))
    with site.catalog() as catalog, counting(store) as unattended:
        parts = Parts(site.home, Settings(), catalog)
        list(optimize(parts, Scope(), JobOptions(), lambda: None, unattended=True))
    assert not unattended
    with counting(store) as spent:
        assert "Built" in site.sds("optimize").stdout
    assert spent["bytes"] < 0.4 * (store.folder / "a.h5").stat().st_size
    assert site.compare(command, route="auto").redirected == 4


FAULTS = [
    "crowded-429",  # first, while SDS still uses all its connections
    *(
        f"{when}-{what}"
        for when in ("always", "later", "once")
        for what in (403, 404, 412, 429, 503, "short")
    ),
    *("once-hang", "later-hang", "once-whole", "later-whole"),
    *("redirect", "rangeless", "mirrors", "weak", "untagged"),
]


def test_a_fault_gives_the_right_bytes_or_the_programs_own_error(site, store):
    store.latency = 0
    code = """
    import aiohttp, gc, json
    gc.disable()  # the plain program would deadlock on its own garbage
    def outcome(fault):
        timeout = aiohttp.ClientTimeout(0.3 if "hang" in fault else 60)
        try:
            with fsspec.open(f"{sys.argv[1]}/{fault}/a.h5", block_size=1 << 18, timeout=timeout) as own:
                return digest(h5py.File(own)["maps"][:, 5, 3])
        except Exception as error:
            return f"{type(error).__name__} {getattr(error, 'status', '')}"
    print(json.dumps({fault: outcome(fault) for fault in ["sound", *sys.argv[2:]]}))
    """
    command = python(PRELUDE + code, store.url, *FAULTS)
    plain = json.loads(site.plain(command).stdout)
    store.gets.clear()
    done = site.run(command, route="auto")
    served, right = json.loads(done.stdout), plain["sound"]
    assert {fault: each for fault, each in served.items() if each not in (right, plain[fault])} == {}
    assert all(served[fault] == right for fault in FAULTS if fault.startswith("once") and "hang" not in fault)
    assert done.stderr == "" and done.accelerated >= 8 and done.fallbacks["fetch_failed"] >= 6


@pytest.mark.parametrize("server", ["sound", "unconditional", "weak"])
def test_an_object_that_changes_while_it_is_open_is_never_mixed(site, store, server):
    for name, values in ("old", VALUES), ("alike", VALUES + 1), ("moved", VALUES[:, ::-1]):
        write_maps(
            store.folder / f"{name}.h5", values, compression=None, chunks=None if name != "moved" else True
        )
    code = """
    import shutil
    old, alike = (h5py.File(f"store/{name}.h5")["maps"][20:, :, 3] for name in ("old", "alike"))
    for name in "alike", "moved":
        shutil.copy("store/old.h5", "store/a.h5")
        maps = h5py.File(fsspec.open(sys.argv[1], block_size=1 << 16).open())["maps"]
        os.replace(shutil.copy(f"store/{name}.h5", "store/new"), "store/a.h5")
        try:
            print((maps[20:, :, 3] == alike).all())
        except OSError as error:
            print(str(error).split()[1:])
    """
    done = site.run(python(PRELUDE + code, f"{store.url}/{server}/a.h5"))
    assert (
        done.stdout == f"True\n{['has', 'changed', 'since', 'it', 'was', 'opened;', 'open', 'it', 'again']}\n"
    )


def test_nothing_is_kept_without_a_validator_or_in_a_shared_home(site, store):
    done = site.compare(series(url := f"{store.url}/weak/a.h5"))
    assert (done.accelerated, done.fallbacks) == (1, {"no_validator": 1})
    assert "no strong ETag" in site.sds("optimize").stdout
    assert "no strong ETag" in site.refusal("reorganize", url, "--dataset", "maps")

    site.home.root.chmod(0o2770)
    done = site.compare(series(url := f"{store.url}/sound/a.h5"))
    assert (done.accelerated, done.fallbacks) == (1, {"shared_home": 1})
    assert "never go into a shared home" in site.refusal("reorganize", url, "--dataset", "maps")
    assert b"/sound/" not in text_in(site.home.root) and not os.listdir(site.home.archives)  # noqa: PTH208


def test_signals_forks_threads_and_garbage_do_no_harm(site, store):
    store.latency = 0.05
    opening = """
    import gc, signal, threading
    def opened():
        return h5py.File(fsspec.open(sys.argv[1], block_size=1 << 19).open())["maps"]
    """
    code = """
    maps = opened()
    def interrupt(*_):
        raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        maps[:, 1, 1]
    except KeyboardInterrupt:
        print("interrupted")
    print(digest(maps[:, 1, 1]), flush=True)
    if os.fork() == 0:
        print(gc.get_threshold(), digest(opened()[:, 2, 2]), flush=True)
        os._exit(0)
    os.wait()
    small = h5py.File(fsspec.open(sys.argv[1]).open())["maps"]  # which fsspec's first block holds
    if os.fork() == 0:
        print(digest(small[:, 4, 4]), flush=True)
        os._exit(0)
    os.wait()
    results = []
    threads = [threading.Thread(target=lambda: results.append(digest(opened()[:, 3, 3]))) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    print(results)
    """
    url = f"{store.url}/sound/a.h5"
    assert site.compare(python(PRELUDE + opening + code, url)).accelerated >= 4
    garbage = """
    gc.set_threshold(1)
    for row in range(4):
        maps = opened()
        (cycle := [maps.file["maps"]]).append(cycle)
        del cycle
        maps[:, row, 0]
    """
    assert site.run(python(PRELUDE + opening + garbage, url), timeout=60).accelerated == 4


def test_s3_is_read_replicated_and_followed(site, store):
    with s3_serving(site) as s3:
        s3.create_bucket(Bucket="data")
        s3.upload_file(store.folder / "a.h5", "data", "run 1/a.h5")
        url, endpoint = "s3://data/run 1/a.h5", s3.meta.endpoint_url
        assert site.run(series(url, endpoint_url=endpoint)).accelerated == 1
        assert "Built" in site.sds("reorganize", url, "--dataset", "maps", "--order", "1,2,0").stdout
        write_maps(store.folder / "b.h5", VALUES[::-1])
        code = """
    import s3fs
    system = s3fs.S3FileSystem(endpoint_url=sys.argv[2], default_block_size=1 << 16)
    old, new = (h5py.File(f"store/{name}.h5")["maps"][:, 9, 9] for name in "ab")
    def opened():
        return h5py.File(system.open(sys.argv[1]))["maps"]
    print((opened()[:, 9, 9] == old).all())
    system.put_file("store/b.h5", sys.argv[1])
    print((opened()[:, 9, 9] == new).all())
    system.put_file("store/a.h5", "data/other.h5")
    maps = h5py.File(system.open("data/other.h5"))["maps"]
    system.put_file("store/b.h5", "data/other.h5")
    try:
        maps[:, 9, 9]
    except s3fs.utils.FileExpired:
        print("expired")
        """
        done = site.run(python(PRELUDE + code, url, endpoint))
    assert (done.stdout, done.redirected) == ("True\nTrue\nexpired\n", 1)
    assert b"SECRET" not in text_in(site.home.root)


def test_xarray_and_netcdf4_gain_and_share_replicas(site, store):
    for number, values in enumerate(np.split(VALUES.astype("f4"), 2)):
        days = xr.Dataset(
            {"t": (("time", "y", "x"), np.hstack([values, values[::-1]]))},
            {"time": 30 * number + np.arange(30)},
        )
        days.to_netcdf(
            store.folder / f"m{number}.nc", encoding={"t": {"zlib": True, "chunksizes": (1, 200, 100)}}
        )
    code = """
    import fsspec, netCDF4, pickle, xarray as xr
    urls, y = [f"{sys.argv[1]}/m{number}.nc?token=SECRET" for number in (0, 1)], int(sys.argv[2])
    joined = xr.open_mfdataset([fsspec.open(url).open() for url in urls], engine="h5netcdf")
    print(joined, joined.encoding, joined.t.encoding, joined.t[:, y, 3].values.tolist())
    print(xr.open_dataset(urls[0], engine="h5netcdf").t[:, y, 4].values.tolist())
    print(netCDF4.Dataset(urls[1] + "#mode=bytes")["t"][:, y, 5].tolist())
    """
    first = site.compare(python(code, url := f"{store.url}/sound", "1"), route="auto")
    assert first.accelerated >= 4 and first.report["open_mfdataset"] == {"served": 1}
    site.sds("reorganize", f"{url}/m*.nc", "--dataset", "t", "--tile", ":,8,8")
    assert site.compare(python(code, url, "77"), route="auto").redirected >= 4

    code = """
    import pickle, xarray as xr
    options = {"headers": {"Authorization": "SECRET"}}
    whole = xr.open_dataset(sys.argv[1] + "/m*.nc", engine="sds", storage_options=options)
    print(pickle.loads(pickle.dumps(whole)).t[:, 7, 3].values.tolist())
    for others in "/untagged", "/rangeless":
        one = xr.open_dataset(sys.argv[1].replace("/sound", others) + "/m0.nc", engine="sds")
        print(one.t[:, 7, 3].values.tolist())
    """
    site.sds("export", site.listed("replicas")[0]["id"], "copy.nc")
    with xr.open_dataset(site.folder / "copy.nc") as copy:
        assert (copy.t[:, :100].values == VALUES).all()
    done, expected = site.plain(python(code, url), SDS_LOG="log"), VALUES[:, 7, 3].astype(float).tolist()
    assert done.stdout.splitlines() == [str(expected), *[str(expected[:30])] * 2]
    assert (site.folder / "log").read_text().count("from=replica") == 2
    assert b"SECRET" not in text_in(site.home.root, site.folder / "log")
