import pytest

from sds.proto.array_pb2 import Dataset, Source
from sds.proto.service_pb2 import Usage
from sds.proto.trace_pb2 import Axis, Pattern
from sds.server.series import find_series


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
    _, new = find_series(usages, [], set(), lambda _: True)
    assert len(new) == series
    assert all(bool(usage.patterns) != bool(series) for usage in usages)
