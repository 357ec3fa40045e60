"""A program that uses h5py and netCDF4 as it is told, one line at a time, and answers with what it saw."""

import fcntl
import hashlib
import io
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import netCDF4
import numpy as np

LIBRARIES = {
    "h5py": h5py.File,
    "netCDF4": netCDF4.Dataset,
    "file object": lambda path, mode: h5py.File(Path(path).open("rb"), mode),  # noqa: SIM115
    "bytes": lambda path, mode: h5py.File(io.BytesIO(Path(path).read_bytes()), mode),
    "core": lambda path, mode: h5py.File(path, mode, driver="core"),
}
opened = {}  # by slot, a file and its dataset
locks = []


def enter(folder):
    for slot in list(opened):
        close(slot)
    unlock()
    os.chdir(folder)


def open_file(slot, path, mode, library):
    close(slot)
    file = LIBRARIES[library](path, mode)
    opened[slot] = file, file["data"]
    return Path(path).stat().st_ino


def reopen_dataset(slot):
    file = opened.pop(slot)[0]
    opened[slot] = file, file["data"]


def close(slot):
    if slot in opened:
        opened.pop(slot)[0].close()


def digest(values):
    values = np.ma.filled(values, -3)
    stored = repr(values.tolist()).encode() if values.dtype == object else values.tobytes()
    return str(values.dtype), values.shape, hashlib.md5(stored).hexdigest()


def read(slot, slices):
    return digest(opened[slot][1][tuple(slice(*each) for each in slices)])


def read_all(slot):
    """With H5S_ALL, as C and Fortran programs do. What follows the buffer must stay as it is."""
    data = opened[slot][1]
    if not isinstance(data, h5py.Dataset) or data.dtype.kind in "OS":
        return digest(data[...])
    values = np.full((len(data) + 64, *data.shape[1:]), -1.0)
    data.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return digest(values)


def step_through(slot):
    data = opened[slot][1]
    return [digest(data[step]) for step in range(len(data) - 4)]


def write(slot, row, value):
    data = opened[slot][1]
    data[row % len(data)] = value


def resize(slot, length):
    data = opened[slot][1]
    if isinstance(data, h5py.Dataset):
        data.resize(length, 0)
    else:
        data[length] = length


def flush(slot):
    file = opened[slot][0]
    file.flush() if isinstance(file, h5py.File) else file.sync()


def lock(path):
    locks.append(os.open(path, os.O_RDONLY))
    fcntl.lockf(locks[-1], fcntl.LOCK_SH)


def unlock():
    while locks:
        os.close(locks.pop())


def read_in_child(slot, slices):
    from_child, to_parent = os.pipe()
    if os.fork() == 0:
        os.write(to_parent, json.dumps(attempt(read, slot, slices)).encode())
        os._exit(0)
    os.close(to_parent)
    with os.fdopen(from_child) as answer:
        return answer.read(), os.wait()[1]


def pause(seconds):
    time.sleep(seconds)


def held_files():
    """The inode of each data file that it has open, and whether for writing."""
    held = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if link.readlink().name.removesuffix(" (deleted)").endswith((".h5", ".nc")):
                writes = fcntl.fcntl(int(link.name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                held.append((link.stat().st_ino, writes))
    return held


def attempt(action, *arguments):
    try:
        return action(*arguments)
    except Exception as error:
        return type(error).__name__


if __name__ == "__main__":
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(attempt(globals()[name], *arguments)), flush=True)
