"""The codecs against Blosc2 and pcodec on real floats, and a compressed replica of the `series` workload."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import blosc2
import h5py
import numpy as np
from bench import HERE, Bench, print_table, verdict
from contest import Contest, speed_up
from inputs import Array, climate
from pcodec import ChunkConfig, standalone
from timed import PLAIN, SDS

from sds.core import native
from sds.core.text.wording import size_text

_CORPUS = Path(os.environ.get("SDS_CORPUS", HERE.parents[1] / "shared" / "corpus" / "science"))

Packed = tuple[int, Callable[[], object]]  # the size, and a function that decodes it into fresh memory


def _floats() -> Iterator[tuple[Path, str, Array]]:
    """The largest varied float dataset of each file."""
    for path in sorted(filter(h5py.is_hdf5, _CORPUS.rglob("*"))):
        with h5py.File(path) as file:
            names: list[str] = []
            file.visit(names.append)
            datasets = [data for data in map(file.get, names) if isinstance(data, h5py.Dataset)]
            large = [
                data
                for data in datasets
                if data.dtype.kind == "f" and data.dtype.itemsize >= 4 and (data.size or 0) > 30_000
            ]
            if varied := [data for data in large if len(np.unique(data[...])) > 2000]:
                data = max(varied, key=lambda each: each.nbytes)
                yield path, data.name, data[...]


def _blosc(codec: blosc2.Codec, level: int, values: Array, *more: blosc2.Filter) -> Packed:
    packed = blosc2.compress2(
        values.astype(values.dtype.newbyteorder("=")),
        typesize=values.itemsize,
        codec=codec,
        clevel=level,
        nthreads=1,
        filters=[blosc2.Filter.SHUFFLE, *more],
        filters_meta=[0] * (1 + len(more)),
    )
    return len(packed), partial(blosc2.decompress2, packed, nthreads=1)


def _pcodec(values: Array) -> Packed:
    packed = standalone.simple_compress(values.astype(values.dtype.newbyteorder("=")).ravel(), ChunkConfig())
    return len(packed), partial(standalone.simple_decompress, packed)


def _replica(bench: Bench, codec: str, path: Path, name: str, values: Array) -> Packed:
    """Decoding includes reading the files from the page cache, and checking them."""
    bench.sds("reorganize", path, "--dataset", name, "--codec", codec)
    listed = bench.listed("replicas")[-1]
    reader, replica = native.ReplicaReader(), native.Replica(listed["path"])

    def decode() -> Array:
        result = np.empty(values.nbytes, np.uint8)
        reader.read(replica, [(0, 1, extent, 1) for extent in values.shape], result)
        return result

    if decode().tobytes() != values.tobytes():
        sys.exit(f"{path}: the replica holds other bytes")
    return listed["bytes"], decode


def _real_floats(bench: Bench) -> None:
    found = list(_floats())
    arrays = [values for _, _, values in found]
    packed = {
        "Blosc2, lz4": [_blosc(blosc2.Codec.LZ4, 5, values) for values in arrays],
        "Blosc2, zstd": [_blosc(blosc2.Codec.ZSTD, 1, values) for values in arrays],
        # Its level 5 is zstd's 9, the highest that `--codec ratio` tries.
        "Blosc2, bytedelta": [
            _blosc(blosc2.Codec.ZSTD, 5, values, blosc2.Filter.BYTEDELTA) for values in arrays
        ],
        "pcodec": [_pcodec(values) for values in arrays],
    } | {
        f"--codec {codec}": [_replica(bench, codec, *each) for each in found] for codec in ("speed", "ratio")
    }
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    seconds: dict[str, list[float]] = {name: [] for name in packed}
    for _ in range(3 * bench.repeats):
        for name, each in packed.items():
            began = time.perf_counter()
            for _, decode in each:
                decode()
            seconds[name].append(time.perf_counter() - began)
    os.sched_setaffinity(0, cores)
    speed = {
        name: sum(values.nbytes for values in arrays) / median(times) / 1e6 for name, times in seconds.items()
    }
    ratio = {
        name: geometric_mean(values.nbytes / size for values, (size, _) in zip(arrays, each, strict=True))
        for name, each in packed.items()
    }
    targets = {
        "--codec speed": [
            "lz4's ratio, 0.8 of its speed",
            verdict(
                ratio["--codec speed"] >= ratio["Blosc2, lz4"]
                and speed["--codec speed"] >= 0.8 * speed["Blosc2, lz4"]
            ),
        ],
        "--codec ratio": [
            "1.1 times Blosc2's best ratio",
            verdict(ratio["--codec ratio"] >= 1.1 * max(ratio["Blosc2, zstd"], ratio["Blosc2, bytedelta"])),
        ],
    }
    print(
        f"{len(found)} real float datasets: "
        "geometric mean ratio, of the whole folder for SDS, and decoding on one core.\n"
    )
    print_table(
        ["codec", "ratio", "MB/s", "target", ""],
        [
            [name, f"{ratio[name]:.2f}", f"{speed[name]:,.0f}", *targets.get(name, ["", ""])]
            for name in packed
        ],
    )


def _series(bench: Bench) -> None:
    path = bench.input(climate)
    bench.reset()
    contest = Contest(bench, "series")
    contest.trace()
    bench.sds("reorganize", path, "--dataset", "data", "--codec", "ratio")
    size, source = bench.listed("replicas")[0]["bytes"], path.stat().st_size
    ratio = speed_up(contest.run([PLAIN, SDS])[0], PLAIN)
    row = [
        size_text(source),
        size_text(size),
        f"{ratio:.0f}x",
        "smaller, and 200x",
        verdict(size < source and ratio >= 200),
    ]
    print_table(["source of `series`", "--codec ratio", "over plain, cold", "target", ""], [row])


def main(bench: Bench) -> None:
    bench.reset()
    if _CORPUS.is_dir():
        _real_floats(bench)
    else:
        print("Set SDS_CORPUS to a folder of HDF5 files to compare the codecs on real data.\n")
    _series(bench)
