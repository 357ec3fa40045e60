"""Sources, and programs that read them."""

import h5py
import numpy as np

from sds.core import native
from sds.proto.array_pb2 import NONE, ROW_MAJOR, Box, Dataset, Layout
from sds.proto.replica_pb2 import Manifest
from support.site import python

SERIES_LAYOUT = {"order": (1, 2, 0), "tile": (40, 4, 4)}


def write_maps(path, shape=(40, 60, 90), offset=0, **options):
    """One gzipped chunk for each step."""
    values = np.arange(np.prod(shape), dtype="f4").reshape(shape) + offset
    with h5py.File(path, "w", **options) as file:
        file.create_dataset("data", data=values, chunks=(1, *shape[1:]), compression="gzip")
    return path


def read_series(path, name="data"):
    """Three reads."""
    return python(
        """
        with h5py.File(sys.argv[1], "r") as file:
            for y, x in [(1, 2), (59, 89), (30, 7)]:
                print(file[sys.argv[2]][:, y, x].tolist())
        """,
        path,
        name,
    )


def read_replica(folder, start, size, dtype):
    result = np.empty(size, dtype)
    hyperslab = [(at, 1, length, 1) for at, length in zip(start, size, strict=True)]
    native.ReplicaReader().read(native.Replica(folder), hyperslab, result.reshape(-1).view(np.uint8))
    return result


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


def write_replica(folder, values, order, tile, tile_order=ROW_MAJOR, replica_id=7, codec=NONE, **options):
    """`values` has a last axis of bytes."""
    shape, origin = values.shape[:-1], [0] * len(order)
    layout = Layout(
        order=order, tile=tile, tile_order=tile_order, region=Box(start=origin, size=shape), codec=codec
    )
    dataset = Dataset(shape=shape, element_bytes=values.shape[-1])
    manifest = Manifest(id=replica_id, dataset=dataset, layout=layout)
    folder.mkdir(exist_ok=True)
    writer = native.ReplicaWriter(native.Replica(folder, manifest.SerializeToString()), **options)
    writer.write(origin, shape, values.transpose(*order, len(order)).flatten())
    manifest.subfile_bytes.extend(writer.close())
    native.finish_replica(folder, manifest.SerializeToString(), [len(manifest.subfile_bytes)])
    return native.Replica(folder)
