"""Run by each rank: random_builds.py FOLDER SEED. Builds small replicas in each way there is."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
from mpi4py import MPI

from sds.core import native
from sds.core.planning.plan import Passes, make_plan
from sds.proto.array_pb2 import HILBERT, SPEED, Box, Layout
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers import transposer
from sds.reorganizers.team import Team
from sds.server.inspection import inspect
from support.data import read_replica

folder, rng, world = Path(sys.argv[1]), np.random.default_rng(int(sys.argv[2])), MPI.COMM_WORLD


def way_of(plan):
    if isinstance(plan, Passes):
        return ["direct", "one spill", "stages"][min(2, len(plan.spills))]
    if plan.cell == plan.shapes.region.size:
        return "one round"
    return "parts of tiles" if plan.cut_axes else "rounds"


def check(path, manifest, expected, descriptor):
    region = manifest.layout.region
    assert read_replica(path, region.start, expected.shape, expected.dtype).tobytes() == expected.tobytes()
    hasher = native.Hasher(manifest.dataset.SerializeToString(), native.LocalFile(descriptor), manifest.id)
    assert hasher.changed_boxes(manifest.hashes.SerializeToString(), path, False) == []
    if manifest.layout.codec or manifest.layout.tile_order:
        return
    index = np.fromfile(path / "index", "u8").reshape(-1, 8)
    lengths, subfiles = index[:, 5] & 0xFFFFFFFF, index[:, 5] >> 32
    places = np.cumsum([0, *manifest.subfile_bytes])[subfiles] + index[:, 1]
    assert np.array_equal(places, np.cumsum(lengths) - lengths), "a tile is not in its final place"


ways = Counter()
for number in range(60):
    rank = int(rng.integers(1, 5))
    shape = rng.integers(2, 2 * round(6000 ** (1 / rank)), rank)
    if number % 2:
        shape = np.append(shape[:-1] // 2 + round(100 ** (1 / max(1, rank - 1))), rng.integers(40, 100))
    values = rng.integers(100, size=shape).astype(rng.choice(["u1", "i2", "f8"]))
    chunk = rng.integers(1, np.minimum(shape, round(40 ** (1 / rank))) + 1)
    start = rng.integers(shape) // 2 * (number % 5 == 0)
    tile = rng.integers(1, np.minimum(shape - start, round(100 ** (1 / rank))) + 1)
    order = rng.permutation(rank)
    if number % 2 and rank > 1:  # planes across the fastest axis
        tile, order = np.append((shape - start)[:-1], 1), np.roll(np.arange(rank), 1)
    source = folder / f"{number}.h5"
    if world.rank == 0:
        with h5py.File(source, "w", libver=["earliest", "latest"][number // 3 % 2]) as file:
            storage = [{}, {"chunks": tuple(chunk)}, {"chunks": tuple(chunk), "compression": 1}]
            file.create_dataset("data", data=values, **storage[number % 3])
    layout = Layout(
        order=order.tolist(),
        tile=tile.tolist(),
        tile_order=HILBERT * (number % 11 == 0),
        codec=SPEED * (number % 7 == 0),
        region=Box(start=start.tolist(), size=(shape - start).tolist()),
    )
    Team(world, 0, True, folder / "progress", 1, 1e9).wait_for_all()
    manifest = Manifest(id=number + 1, dataset=inspect(os.fsencode(source), b"data"), layout=layout)
    teams = {}
    for _ in range(20):
        memory = int(16 * max(tile.prod(), 40) * values.itemsize * 2 ** rng.uniform(0, 6))
        least = int(2 ** rng.uniform(-4, 10)) + 1
        team = Team(world, memory, True, folder / "progress", 1, 1e9, least_request_bytes=least)
        teams[way_of(make_plan(manifest.dataset, layout, team.means))] = team
    team = teams[rarest := min(teams, key=ways.__getitem__)]
    ways[rarest] += 1
    transposer.build(team, manifest, folder / str(number))
    if world.rank == 0:
        with source.open("rb") as file:
            check(
                folder / str(number), manifest, values[tuple(slice(at, None) for at in start)], file.fileno()
            )
if world.rank == 0:
    print(json.dumps(ways))
