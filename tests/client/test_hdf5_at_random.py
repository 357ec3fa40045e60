"""Seeded random programs open, read, write, move and lock files, plain and under SDS in step.

This process is the other one that meddles with the files. SDS_TEST_SECONDS makes it go on for that long,
from the seed SDS_TEST_SEED.
"""

import fcntl
import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np

from support import hdf5_runner
from support.site import SDS, Site

SHAPE = (20, 48, 64)
PROGRAMS_PER_ROUND = 16
ROUTES = ["auto", "always", "original"]
PARTS = ["part_0.h5", "part_1.h5"]
SUBJECTS = [["chunked.h5"], ["flat.h5"], ["grid.nc"], ["master.h5", "master.h5", *PARTS]]
VARIANTS = [{}, {"shuffle": True}, {"dtype": "f8"}, {"chunks": (2, 24, 64)}, {"length": 24}]
FILTERS = [
    {},
    *({"compression": name} for name in ("lzf", "szip")),
    {"scaleoffset": 1},
    *(dict(plugin) for plugin in (hdf5plugin.Blosc(), hdf5plugin.Blosc2(), hdf5plugin.BZip2())),
]
STRINGS = [{"dtype": "terminated"}, {"dtype": "variable"}]
DRIVERS = ["file object", "file object", "bytes", "core"]


def write_file(path, seed, length=SHAPE[0], dtype="f4", **options):
    length = SHAPE[0] if "part" in path.name else length  # HDF5 may crash on a source that does not fit
    values = np.random.default_rng(seed).integers(0, 100, (length, *SHAPE[1:]))
    if dtype == "variable":
        values = values[:, :8].astype("S2").astype(h5py.string_dtype())
    else:
        values = values.astype("S3" if dtype == "terminated" else dtype)
    if "grid" in path.name:
        with netCDF4.Dataset(path, "w") as file:
            for name, side in zip("tyx", (None, *SHAPE[1:]), strict=True):
                file.createDimension(name, side)
            file.createVariable("data", dtype, tuple("tyx"), zlib=True, complevel=1)[:] = values
        return
    chunked = {"chunks": (1, *values.shape[1:]), "maxshape": (None, *SHAPE[1:]), "compression": 1} | options
    if dtype == "terminated":
        chunked["dtype"] = h5py.Datatype(terminated := h5py.h5t.C_S1.copy())
        terminated.set_size(3)
    with h5py.File(path, "w") as file:
        if "master" not in path.name:
            file.create_dataset("data", data=values, **({} if "flat" in path.name else chunked))
            return
        layout = h5py.VirtualLayout((2 * SHAPE[0], *SHAPE[1:]), "f4")
        layout.dcpl.set_obj_track_times(False)
        for number, name in enumerate(PARTS):
            layout[number * SHAPE[0] : (number + 1) * SHAPE[0]] = h5py.VirtualSource(name, "data", SHAPE)
        file.create_virtual_dataset("data", layout, fillvalue=seed)


def stored_values(path):
    with h5py.File(path) as file:
        return hdf5_runner.digest(file["data"][...])


class Side:
    """One run of the program, with its own copy of the files."""

    def __init__(self, process, root):
        self.process, self.root = process, root
        self.mapping = None

    def ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"{self.root.name} crashed at {request}"
        return json.loads(answer)


class Program:
    def __init__(self, seed, processes, folder):
        self.seed, self.random = seed, random.Random(seed)
        self.names = SUBJECTS[seed % len(SUBJECTS)]
        self.sides = [Side(each, folder / f"{seed}-{number}") for number, each in enumerate(processes)]
        self.folder = "files"
        self.slots = {}  # the name and, in the plain run, the inode
        self.outdated = set()  # inodes that were written behind the back of an HDF5 that has them open
        self.log = []
        self.stored = self.random.choice(FILTERS + STRINGS) if self.names == ["chunked.h5"] else {}
        has_driver = "master.h5" not in self.names and self.random.random() < 0.35
        self.driver = self.random.choice(DRIVERS) if has_driver else None
        for side in self.sides:
            (side.root / self.folder).mkdir(parents=True)
            for number, name in enumerate(sorted(set(self.names))):
                write_file(self.path(side, name), number, **self.stored)
            if self.names == ["flat.h5"]:
                with h5py.File(self.path(side, "flat.h5")) as file:
                    offset = file["data"].id.get_offset()
                side.mapping = np.memmap(self.path(side, "flat.h5"), "f4", "r+", offset, SHAPE)
                side.mapping.flush()
                side.mapping[...] += 1  # so all pages are dirty during the build

    def path(self, side, name):
        return side.root / self.folder / name

    def wanted_replicas(self):
        layout = {"order": (1, 2, 0), "tile": (20, 8, 8)}
        names = set(self.names) if self.random.random() < 0.7 and self.stored != STRINGS[1] else ()
        return [(self.path(self.sides[1], name), "data", layout) for name in sorted(names)]

    def compare(self, what, results):
        self.log.append(f"{what} -> {str(results[0])[:60]}")
        assert results[0] == results[1], "\n".join([f"seed {self.seed}", *self.log])

    def tell(self, *request, defined=True):
        results = [side.ask(*request) for side in self.sides]
        self.compare(request, results if defined else ["undefined"] * 2)

    def meddle(self, what, action):
        self.compare(what, [hdf5_runner.attempt(action, side) for side in self.sides])

    def held(self):
        held = self.sides[0].ask("held_files")
        self.outdated &= {inode for inode, _ in held}
        return held

    def is_defined(self, slot):
        """HDF5 answers from its caches or from the file, if that has changed while it was open."""
        name, inode = self.slots[slot]
        self.held()
        return not self.outdated if name == "master.h5" else inode not in self.outdated

    def slot(self):
        if not self.slots:
            self.open()
        return self.random.choice(sorted(self.slots)) if self.slots else None

    def slices(self):
        y, x, step = (self.random.randrange(side) for side in (*SHAPE[1:], 2 * SHAPE[0]))
        return self.random.choice(
            [[[None], [y, y + 1], [x, x + 1]], [[step % 20, step % 20 + 1]], [[step, step + 9], [y, None, 2]]]
        )

    def open(self):
        slot, name = self.random.randrange(2), self.random.choice(self.names)
        mode = self.random.choice(self.modes)
        # One library for each file: netCDF4 leaks a file that it has open twice.
        slot, library = (0, "netCDF4") if name == "grid.nc" and self.seed % 8 < 4 else (slot, "h5py")
        library = self.driver or library
        self.slots.pop(slot, None)
        self.tell("close", slot)
        self.held()
        inodes = [side.ask("open_file", slot, f"{self.folder}/{name}", mode, library) for side in self.sides]
        self.compare(("open", slot, name, mode), [isinstance(each, int) or each for each in inodes])
        if isinstance(inodes[0], int):
            self.slots[slot] = name, inodes[0]
            if self.writes_after_opening and self.random.random() < 0.3:  # before SDS has seen the file
                self.write_from_outside()
                self.read()
        elif not self.path(self.sides[0], name).exists():
            self.meddle(("restore", name), lambda side: self.hide_or_restore(side, name))

    def close(self):
        self.tell("close", slot := self.random.randrange(2))
        self.slots.pop(slot, None)

    def start_over(self):
        self.read()
        for slot in list(self.slots):
            self.tell("close", slot)
        self.slots.clear()
        self.read()

    def read(self):
        if (slot := self.slot()) is not None:
            request = self.random.choice(
                [("read", self.slices())] * 3
                + [("read_all",), ("read_all",), ("step_through",)]
                # A child would move the object's position behind its parent's back.
                + [("read_in_child", self.slices())] * (self.driver != "file object")
            )
            self.tell(request[0], slot, *request[1:], defined=self.is_defined(slot))

    def change(self):
        number = self.random.randrange(12, 28)
        if (slot := self.slot()) is not None and self.is_defined(slot):
            name, *arguments = self.random.choice(
                [("write", number, -number), ("resize", number), ("flush",), ("reopen_dataset",)]
            )
            if name != "resize" or self.slots[slot][0] not in PARTS:
                self.tell(name, slot, *arguments)

    def lock(self):
        self.tell(
            *self.random.choice(
                [("lock", f"{self.folder}/{self.random.choice(self.names)}")] * 3 + [("unlock",)]
            )
        )

    def pause(self):
        self.sides[1].ask("pause", 0.11)  # then files have settled, and SDS's threads have ended

    def may_write_unlocked(self, inode):
        held = self.held()
        if [inode, True] in held:
            return False
        self.outdated |= {inode} & {each for each, _ in held}
        return True

    def write_from_outside(self):
        name, number = self.random.choice(self.names), self.random.randrange(12, 28)
        locking = self.random.random() < 0.3 and not self.driver  # a file object takes no lock
        variant = self.random.choice(VARIANTS)
        plain = self.path(self.sides[0], name)
        if (
            name == "master.h5"
            or not plain.exists()
            or not (locking or self.may_write_unlocked(plain.stat().st_ino))
        ):
            return

        def edit(side):
            with h5py.File(self.path(side, name), "r+", locking=locking) as file:
                if file["data"].chunks and name == "chunked.h5" and number % 4:
                    file["data"].resize(number, 0)
                if number % 3:
                    file["data"][-1] = number

        def copy_over(side):
            write_file(new := side.root / f"new-{name}", number, **variant)
            shutil.copyfile(new, self.path(side, name))

        action = copy_over if not locking and name != "flat.h5" and number % 5 == 0 else edit
        self.meddle((action.__name__, name, number, locking), action)

    def store_through_mapping(self):
        number = self.random.randrange(100)
        if self.may_write_unlocked(self.mapped_inode):
            self.meddle(("store", number), lambda side: side.mapping.__iadd__(number).flush())

    def hide_or_restore(self, side, name):
        path, hidden = self.path(side, name), self.path(side, f"hidden-{name}")
        path.rename(hidden) if path.exists() else hidden.rename(path)
        return path.exists()

    def move(self):
        name, number = self.random.choice(self.names), self.random.randrange(100)
        variant, folder = self.random.choice(VARIANTS), f"files-{len(self.log)}"

        def replace(side):
            write_file(new := side.root / f"new-{name}", number, **variant)
            new.replace(self.path(side, name))

        def hide_or_restore(side):
            self.hide_or_restore(side, name)

        def rename_folder(side):
            (side.root / self.folder).rename(side.root / folder)

        action = self.random.choice([replace, hide_or_restore, rename_folder])
        self.meddle((action.__name__, name), action)
        self.folder = folder if action is rename_folder else self.folder

    def locks_seen(self, side):
        seen = []
        for path in sorted((side.root / self.folder).iterdir()):
            with path.open("r+b") as file:
                for take in fcntl.lockf, fcntl.flock:
                    seen.append((path.name, hdf5_runner.attempt(take, file, fcntl.LOCK_EX | fcntl.LOCK_NB)))
        return seen

    def contents(self, side):
        """Where HDF5 puts the chunks that it writes depends on what its cache holds."""
        paths = sorted((side.root / self.folder).iterdir())
        if "r+" not in self.modes:
            return [(path.name, hash(path.read_bytes())) for path in paths]
        return [(path.name, hdf5_runner.attempt(stored_values, path)) for path in paths]

    def run(self):
        self.mapped_inode = self.path(self.sides[0], self.names[0]).stat().st_ino
        for side in self.sides:
            side.ask("enter", str(side.root))
        weights = {self.open: 4, self.close: 2, self.read: 12, self.start_over: 3, self.pause: 0.7}
        # Each program leaves some kinds of step out, or the others would seldom meet an undisturbed replica.
        optional = [self.change, self.lock, self.write_from_outside, self.move]
        weights |= dict.fromkeys(self.random.sample(optional, self.random.randrange(1, 5)), 3)
        weights[self.store_through_mapping] = 6 * (self.sides[0].mapping is not None)
        self.writes_after_opening = self.write_from_outside in weights
        self.modes = ["r", "r+"] if self.change in weights and not self.driver else ["r"]
        first = [self.store_through_mapping] * (
            self.sides[0].mapping is not None and self.random.random() < 0.5
        )
        for step in [*first, self.read, *self.random.choices(list(weights), list(weights.values()), k=40)]:
            step()
            if not self.outdated:
                self.meddle("locks", self.locks_seen)
                self.log.pop()
        for side in self.sides:
            side.ask("enter", "/")
        self.meddle("contents", self.contents)


@contextmanager
def runners(site, route):
    command = [sys.executable, "-W", "ignore", hdf5_runner.__file__]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": site.folder}
    options["env"] = site.environment | {"SDS_ROUTE": route}
    with (
        subprocess.Popen(command, **options) as plain,
        subprocess.Popen([SDS, "run", "--report", "report.json", "--", *command], **options) as under_sds,
    ):
        yield plain, under_sds
    assert (plain.returncode, under_sds.returncode) == (0, 0)


def run_round(folder, number):
    site, route = Site(folder), ROUTES[number % len(ROUTES)]
    with runners(site, route) as processes:
        first = number * PROGRAMS_PER_ROUND
        programs = [Program(seed, processes, folder) for seed in range(first, first + PROGRAMS_PER_ROUND)]
        site.replicate(*(each for program in programs for each in program.wanted_replicas()))
        for program in programs:
            program.run()
    report = json.loads((folder / "report.json").read_text())
    assert report["redirected" if route == "always" else "accelerated"] > 0, report
    shutil.rmtree(folder)


def test_random_programs_see_what_they_would_without_sds(tmp_path):
    first = int(os.environ.get("SDS_TEST_SEED", 0)) // PROGRAMS_PER_ROUND
    end = time.monotonic() + float(os.environ.get("SDS_TEST_SECONDS", 0))
    for number in count(first):
        if number >= first + len(ROUTES) and time.monotonic() > end:
            print(f"{(number - first) * PROGRAMS_PER_ROUND} programs agreed")
            break
        run_round(Path(tmp_path, str(number)), number)
