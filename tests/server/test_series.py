import h5py
import numpy as np
import pytest

from sds.models.series import find_series
from sds.proto.array_pb2 import Dataset, Source
from sds.proto.service_pb2 import Usage
from sds.proto.trace_pb2 import Axis, Pattern
from support.site import python


@pytest.mark.parametrize("paths", [[b"/a.h5"] * 3, [b"/1.h5", b"/2.h5", b"/3.h5"]])
@pytest.mark.parametrize(("name", "series"), [(b"/step/data", 1), (b"", 0)])
def test_only_named_datasets_are_merged_as_steps(paths, name, series):
    usages = [
        Usage(
            dataset=Dataset(source=Source(path=path), address=number, name=name, shape=[9], element_bytes=4),
            patterns=[Pattern(axes=[Axis(length=1, stride=1, block=1, high=9)], reads=1, pieces=1)],
        )
        for number, path in enumerate(paths)
    ]
    usages, _, new = find_series(usages, [], lambda _: True, 0)
    assert len(new) == series
    assert all(bool(usage.patterns) != bool(series) for usage in usages)


def test_datasets_opened_by_reference_get_their_names_and_are_not_merged(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        for number in range(3000):
            file[f"v{number}"] = np.arange(9)
        file["list"] = np.array([file[f"v{number}"].ref for number in range(2990, 3000)], h5py.ref_dtype)
    site.run(python("file = h5py.File('a.h5'); [file[each][3] for each in file['list'][...]]"))
    names = [f"/v{number}" for number in range(2990, 3000)]
    assert sorted(each["dataset"] for each in site.listed("explain")) == names
    assert sorted(each["dataset"] for each in site.listed("patterns")) == names
