"""Random netCDF-3 files, and a program that makes random calls on them through any libnetcdf.

Usage: LIBRARY SEED CALLS FILE... It prints each call with its status and a digest of the whole buffer.
"""

import ctypes as c
import math
import random
import sys
import zlib

# By the ends of the functions' names. The functions with none take the variable's own type.
MEMORY_TYPES = ["", "_text", "_schar", "_uchar", "_ubyte", "_short", "_ushort", "_int", "_uint", "_long"]
MEMORY_TYPES += ["_longlong", "_ulonglong", "_float", "_double"]
_CLASSIC_TYPES = ["i1", "S1", "i2", "i4", "f4", "f8"]
_NC_WRITE, _NC_SHARE = 0x1, 0x800


def _values(rng, dtype, shape):
    """They fit every type, or most, or any bit pattern may be among them."""
    import numpy as np

    count = math.prod(shape)
    anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype.kind == "S" or (spread := rng.integers(6)) == 0:
        return anything.reshape(shape)
    values = rng.uniform(-100 if spread == 1 and dtype.kind != "u" else 0, 127, count).astype(dtype)
    if spread >= 3:
        limits = [sign * 2**bits for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64) for sign in (1, -1)]
        if dtype.kind == "f":
            edges = [limit + step for limit in limits for step in (-1.0, -0.5, 0.0, 0.5)]
            edges += [np.nan, np.inf, -0.0, 1e-42, np.finfo("f4").max, np.finfo(dtype).min]
        else:
            edges = [limit + step for limit in limits for step in (-1, 0, 1)]
            edges = [edge for edge in edges if np.iinfo(dtype).min <= edge <= np.iinfo(dtype).max]
        values[rng.integers(count, size=1 + count // 50)] = edges[rng.integers(len(edges))]
    return values.reshape(shape)


def write_random_file(path, seed):
    """One in four is cut short."""
    import netCDF4
    import numpy as np

    rng = np.random.default_rng(seed)
    kind = ["64BIT_DATA", "CLASSIC", "64BIT_OFFSET"][seed % 3]
    types = _CLASSIC_TYPES + ["u1", "u2", "u4", "i8", "u8"] * (kind == "64BIT_DATA")
    sides = {"time": int(rng.integers(1, 30)), **{name: int(rng.integers(1, 24)) for name in "zyx"}}
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{kind}") as file:
        file.title = "t" * int(rng.integers(1, 20_000))
        for name, side in sides.items():
            file.createDimension(name, None if name == "time" else side)
        with_records = [1, 3, 99][rng.integers(3)]  # the only variable of a record is not padded
        for number, dtype in enumerate(map(np.dtype, rng.permutation(2 * types))):
            axes = ["time"] * (number < with_records and rng.random() < 0.8)
            axes += [name for name in "zyx" if rng.random() < 0.65]
            variable = file.createVariable(f"v{number}", dtype, axes)
            variable.set_auto_maskandscale(False)
            variable[...] = _values(rng, dtype, [sides[name] for name in axes])
    if seed % 4 == 3:
        with path.open("r+b") as raw:
            raw.truncate(path.stat().st_size - int(rng.integers(1, 300)))
    return path


class Library:
    def __init__(self, path):
        self.nc = c.CDLL(path)

    def open(self, path, mode=0):
        ncid = c.c_int()
        assert self.nc.nc_open(path.encode(), mode, c.byref(ncid)) == 0
        return ncid.value

    def shapes(self, ncid):
        count, length, dimensions, shapes = c.c_int(), c.c_size_t(), (c.c_int * 32)(), []
        self.nc.nc_inq_nvars(ncid, c.byref(count))
        for varid in range(count.value):
            self.nc.nc_inq_var(ncid, varid, None, None, c.byref(count), dimensions, None)
            shapes.append([])
            for dimension in dimensions[: count.value]:
                self.nc.nc_inq_dimlen(ncid, dimension, c.byref(length))
                shapes[-1].append(length.value)
        return shapes

    def get(self, function, ncid, varid, vectors, values, offset=0):
        """Its status, and a digest of a buffer with room for so many values of any type, and to spare."""
        buffer = bytearray(b"\xa5") * (8 * values + 32)
        arrays = [None if each is None else (c.c_ssize_t * len(each))(*each) for each in vectors]
        place = c.byref(c.c_char.from_buffer(buffer), offset)
        return getattr(self.nc, "nc_get_" + function)(ncid, varid, *arrays, place), zlib.crc32(buffer)


def _random_vectors(rng, form, shape):
    steps = [rng.choice([1, 1, 2, 3, 7]) if form in ("vars", "varm") else 1 for _ in shape]
    start = [rng.choice([0, rng.randrange(max(1, side))]) for side in shape]
    most = [-((at - side) // step) for side, at, step in zip(shape, start, steps, strict=True)]
    count = [rng.choice([each, each, rng.randint(min(1, each), each)]) for each in most]
    if shape and rng.random() < 0.15:
        axis = rng.randrange(len(shape))
        vector, wrong = rng.choice(
            [
                (start, [shape[axis], shape[axis] + 1, -1]),
                (count, [0, most[axis] + 1]),
                (steps, [0, -1, shape[axis], 2**31 - 1, 2**40]),
            ]
        )
        vector[axis] = rng.choice(wrong)
    vectors = [start, count, steps, None][: {"var": 0, "var1": 1, "vara": 2, "vars": 3, "varm": 4}[form]]
    if form != "varm" and len(vectors) > 1 and rng.random() < 0.1 and min(start, default=0) >= 0:
        vectors[rng.randrange(len(vectors))] = None
    return vectors


def main(library_path, seed, calls, *paths):
    library, rng, opened = Library(library_path), random.Random(int(seed)), []
    for _ in range(int(calls)):
        if len(opened) < 3 or rng.random() < 0.03:  # so that ncids and descriptors are reused
            if len(opened) == 3:
                library.nc.nc_close(opened.pop(rng.randrange(3))[0])
            ncid = library.open(path := rng.choice(paths), rng.choice([0, 0, _NC_WRITE, _NC_SHARE]))
            opened.append((ncid, path, library.shapes(ncid)))
        ncid, path, shapes = rng.choice(opened)
        shape = shapes[varid := rng.randrange(len(shapes))]
        if rng.random() < 0.01:
            varid = rng.choice([-1, len(shapes)])
        form = rng.choice(["var", "var1", "vara", "vara", "vars", "vars", "vars", "vars"])
        if math.prod(shape) < 100 and rng.random() < 0.1:
            form = "varm"
        function = form + rng.choice(["", *MEMORY_TYPES])
        vectors = _random_vectors(rng, form, shape)
        room = math.prod(side + 1 for side in shape)
        print(path, function, varid, vectors, *library.get(function, ncid, varid, vectors, room, 8))


if __name__ == "__main__":
    main(*sys.argv[1:])
