"""An h5py program for each line of its input. It forks, so that thousands of them need only one import."""

import json
import os
import sys
import time
import zlib

import h5py
import hdf5plugin  # noqa: F401


def _read(path: str, reads: list[list[list[int]]], limit: float) -> None:
    """Prints the seconds of each read, and a digest. It gives up at the limit."""
    seconds, digest = list[float](), 0
    with h5py.File(path, "r") as file:
        file["tiny"][0]  # loads the engine
        data = file["data"]
        for read in reads:
            began = time.perf_counter()
            result = data[tuple(slice(*axis) for axis in read)]
            seconds.append(time.perf_counter() - began)
            digest = zlib.crc32(result, digest)
            if sum(seconds) > limit:
                break
    print(json.dumps([seconds, digest]), flush=True)


for line in sys.stdin:
    order = json.loads(line)
    if os.fork() == 0:
        os.environ.update(order.pop("environment"))
        _read(**order)
        os._exit(0)
    if os.wait()[1]:
        sys.exit(1)
    print(flush=True)  # its traces are written
