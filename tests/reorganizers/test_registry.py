import h5py
import numpy as np

from support.data import read_replica

PLUGIN = """
from sds.reorganizers import transposer

def bid(manifest):
    return 2 * (manifest.dataset.name == b"/mine")

def build(team, manifest, folder):
    print("the plugin builds", manifest.dataset.name.decode(), flush=True)
    transposer.build(team, manifest, folder)
"""


def test_a_new_reorganizer_is_one_file_and_one_entry_point(site):
    package = site.folder / "extra-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[sds.reorganizers]\nextra = extra\n")
    (site.folder / "extra.py").write_text(PLUGIN)
    values = np.arange(12).reshape(3, 4)
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["mine"] = file["other"] = values
    site.sds("reorganize", "a.h5", "--dataset", "mine", "--dataset", "other", PYTHONPATH=str(site.folder))
    assert site.sds("jobs", "--log", "1").stdout.split("\n")[:2] == ["the plugin builds /mine", ""]
    replicas = [read_replica(each["path"], (0, 0), (3, 4), "i8").tolist() for each in site.listed("replicas")]
    assert replicas == [values.tolist()] * 2
