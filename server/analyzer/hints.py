"""Turns `sds hint` into a pattern."""

from sds.core.errors import SdsError
from sds.core.text.wording import dataset_text, numbers_text
from sds.models.patterns import declared_key
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import HintRequest
from sds.proto.trace_pb2 import Axis, Pattern


def declared_pattern(dataset: Dataset, request: HintRequest) -> Pattern:
    shape = dataset.shape
    strides = list(request.strides) or [1] * len(shape)
    if len(request.lengths) != len(shape) or len(strides) != len(shape) or 0 in strides:
        raise SdsError(
            f"{dataset_text(dataset)} has the shape {numbers_text(shape)}; "
            f"give {len(shape)} numbers, one for each axis"
        )
    axes = []
    for length, stride, extent in zip(request.lengths, strides, shape, strict=True):
        most = -(-extent // stride)
        if length > most:
            raise SdsError(
                f"such a read does not fit in {dataset_text(dataset)}, of shape {numbers_text(shape)}; "
                "give smaller lengths, or : for a whole axis"
            )
        length = length or most
        axes.append(
            Axis(length=length, stride=stride if length > 1 else 1, block=1, high=extent, alignment=1)
        )
    key = declared_key(axes)
    return Pattern(
        key=key, axes=axes, pieces=1, reads=request.reads, visitors=request.reads, processes=1, declared=True
    )
