"""What SDS leaves to HDF5, and the reasons that it gives."""

import h5py
import numpy as np
import pytest

from support.compilers import compile_c
from support.data import read_series, write_maps
from support.site import python


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    path = tmp_path_factory.mktemp("awkward") / "awkward.h5"
    with h5py.File(path, "w") as file:
        file["plain"] = np.arange(4)
        file["strings"] = ["a", "bc"]
        file.create_dataset("nested", (2,), [("n", "i4"), ("text", h5py.string_dtype())])
        file.create_dataset("references", data=[file["plain"].ref], dtype=h5py.ref_dtype)
        file.create_dataset("external", data=np.arange(4), external=[(path.with_suffix(".raw"), 0, 32)])
        file["empty"] = np.zeros((0, 3))
        file["records"] = np.zeros(4, "i4,f4")
        layout = h5py.VirtualLayout((4,), "i4,f4")
        layout[:] = h5py.VirtualSource(file["records"])
        file.create_virtual_dataset("virtual", layout)
    return path


@pytest.mark.parametrize(
    ("name", "reason", "refusal"),
    [
        ("strings", "variable_length_type", "variable-length"),
        ("nested", "variable_length_type", "variable-length"),
        ("references", "reference_type", "references"),
        ("virtual", "virtual_dataset", "virtual dataset"),
        ("external", "external_storage", "external storage"),
    ],
)
def test_datasets_that_cannot_be_replicated(site, awkward, name, reason, refusal):
    done = site.compare(python("print(h5py.File(sys.argv[1])[sys.argv[2]][...])", awkward, name))
    assert done.report == {"reads": 1, "redirected": 0, "fallbacks": {reason: 1}}
    assert refusal in site.refusal("reorganize", awkward, "--dataset", name)


def test_an_empty_dataset_is_refused(site, awkward):
    assert "empty" in site.refusal("reorganize", awkward, "--dataset", "empty")


@pytest.mark.parametrize(
    ("options", "environment", "reason"),
    [
        ("driver='core'", {}, "other_driver"),
        ("driver='stdio'", {}, "other_driver"),
        ("swmr=True", {}, "swmr"),
        ("", {"HDF5_VOL_CONNECTOR": "pass_through under_vol=0;under_info={}"}, "other_vol_connector"),
    ],
)
def test_ways_of_opening_a_file(served, maps, options, environment, reason):
    done = served.compare(
        python(f"print(h5py.File(sys.argv[1], 'r', {options})['data'][:, 1, 2])", maps), **environment
    )
    assert done.report == {"reads": 1, "redirected": 0, "fallbacks": {reason: 1}}


def test_a_file_that_is_open_for_writing_under_another_identifier(site):
    site.replicate((write_maps(site.folder / "a.h5"), "data", {}))
    code = """
        writer = h5py.File("a.h5", "r+")
        reader = h5py.File("a.h5", "r")
        writer["data"][0, 0, 0] = 99  # still in the chunk cache
        print(reader["data"][0, 0, 0])
    """
    done = site.run(python(code))
    assert (done.stdout, done.fallbacks) == ("99.0\n", {"open_for_writing": 1})


def test_a_transform_and_an_overflow_handler(served, maps):
    assert served.compare([compile_c("transfer", served.folder), maps]).fallbacks == {
        "data_transform": 1,
        "conversion": 1,
    }


def test_an_hdf5_older_than_1_10(site):
    library = compile_c("old_library", site.folder, "none", ["-shared", "-fPIC"])
    done = site.compare([compile_c("old_program", site.folder, "none", [library])])
    assert (done.stdout, done.fallbacks) == ("0 12345\n", {"old_hdf5": 1})


def test_routing_can_be_turned_off(served, maps):
    assert served.compare(read_series(maps), route="never").fallbacks == {"routing_off": 3}
