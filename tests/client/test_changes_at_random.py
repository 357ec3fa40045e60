"""Promise 2, while files are changed, moved, optimized and read in a seeded random order."""

import json
import os
import random
import subprocess

import h5py
import numpy as np
import pytest

from support.site import SDS, python

MAP = (48, 64)
SEEDS = range(12 if os.environ.get("SDS_THOROUGH") else 2)
# It answers each line with what it reads, after any write of its own. Its caches last from line to line.
READER = """
    import json
    for line in sys.stdin:
        path, name, y, x, step = json.loads(line)
        with h5py.File(path, "r" if step is None else "r+") as file:
            data = file[name]
            if step is not None:
                data[:, y, x]
                data[step, y, x] += 1
            print(json.dumps([data[:, y, x].tolist(), data[-3:, y].tolist()]), flush=True)
"""


class World:
    """`redirected` says which files must still be served by a replica."""

    def __init__(self, site, seed):
        self.site, self.random, self.numbers = site, random.Random(seed), np.random.default_rng(seed)
        self.folder = site.folder / "files"
        self.folder.mkdir()
        self.depth = 1 + 2 * (seed % 2)  # with 3, an append rewrites the last chunk
        for name in ("a.h5", "part_0.h5", "part_1.h5"):
            with h5py.File(self.folder / name, "w") as file:
                self.create(file)
        layout = h5py.VirtualLayout((120, *MAP), "f4")
        for part in range(2):
            layout[60 * part : 60 * part + 60] = h5py.VirtualSource(f"part_{part}.h5", "data", (60, *MAP))
        with h5py.File(self.folder / "master.h5", "w") as file:
            file.create_virtual_dataset("data", layout)
        self.redirected = {"a.h5": False, "master.h5": False}
        self.reader = subprocess.Popen(
            [SDS, "run", "--", *python(READER)],
            env=site.environment | {"SDS_ROUTE": "always"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def create(self, file):
        values = self.numbers.random((60, *MAP), "f4")
        options = {"chunks": (self.depth, *MAP), "maxshape": (None, *MAP), "fletcher32": True}
        file.create_dataset("data", data=values, **options)

    def writing(self, name="a.h5"):
        return h5py.File(self.folder / name, "r+")

    def request(self, name, step=None):
        return [str(self.folder / name), "data", *map(self.random.randrange, MAP), step]

    def ask(self, request):
        print(json.dumps(request), file=self.reader.stdin, flush=True)
        answer = self.reader.stdout.readline()
        self.reader.stdin.write(json.dumps([*request[:4], None]) + "\n")  # once it answers, it has closed
        self.reader.stdin.flush()
        assert self.reader.stdout.readline() == answer
        return answer

    def expected(self, request):
        path, name, y, x, _ = request
        with h5py.File(path, "r", locking=False) as file:
            return json.dumps([file[name][:, y, x].tolist(), file[name][-3:, y].tolist()]) + "\n"

    def check(self):
        for name, redirected in self.redirected.items():
            request = self.request(name)
            assert self.ask(request) == self.expected(request), name
            code = READER.replace("sys.stdin", "sys.argv[1:]")
            done = self.site.run(python(code, json.dumps(request)))
            assert done.stdout == self.expected(request), name
            assert done.redirected or not redirected, (name, done.report)

    def optimize(self):
        for name in self.redirected:
            hint = ("--dataset", "data", "--shape", ":,1,1", "--reads", "1000000")
            self.site.sds("hint", self.folder / name, *hint)
            self.redirected[name] = True
        self.site.sds("optimize")

    def append(self):
        with self.writing() as file:
            data = file["data"]
            data.resize(len(data) + 2, axis=0)
            data[-2:] = self.numbers.random((2, *MAP))

    def overwrite(self, name="a.h5"):
        before = (self.folder / name).stat()
        with self.writing(name) as file:
            file["data"][self.random.randrange(len(file["data"]))] = self.numbers.random(MAP)
        os.utime(self.folder / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert (self.folder / name).stat().st_size == before.st_size

    def shrink(self):
        with self.writing() as file:
            file["data"].resize(len(file["data"]) - 4, axis=0)
        self.redirected["a.h5"] = False

    def recreate(self):
        with self.writing() as file:
            del file["data"]
            self.create(file)
        self.redirected["a.h5"] = False

    def edit_attribute(self):
        with self.writing() as file:
            file["data"].attrs[f"note {self.random.random()}"] = "edited"

    def move(self):
        self.folder = self.folder.rename(self.folder.with_name(f"files {self.random.random()}"))
        self.redirected["master.h5"] = False

    def write_in_the_reader(self):
        request = self.request("a.h5", step=self.random.randrange(40))
        before = self.expected(request)
        assert before != self.ask(request) == self.expected(request)

    def edit_behind_the_virtual_dataset(self):
        self.overwrite(f"part_{self.random.randrange(2)}.h5")
        self.redirected["master.h5"] = False


@pytest.mark.parametrize("seed", SEEDS)
def test_no_change_is_hidden_and_a_harmless_one_keeps_the_replica(site, seed):
    world = World(site, seed)
    harmless = [world.append, world.overwrite, world.edit_attribute, world.move, world.write_in_the_reader]
    with world.reader:
        for harmful in world.random.sample([world.shrink, world.recreate], 2):
            steps = world.random.sample([*harmless, world.edit_behind_the_virtual_dataset, world.optimize], 7)
            for step in [world.optimize, *steps, harmful]:
                print(step.__name__)
                step()
                world.check()
