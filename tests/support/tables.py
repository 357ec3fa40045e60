"""Tables with every kind of awkward value."""

import h5py
import numpy as np

ROWS = 6000


def awkward_columns(rows=ROWS):
    rng = np.random.default_rng(0)

    def with_specials(dtype, ordinary, specials):
        values = ordinary.astype(dtype)
        values[rng.integers(rows, size=rows // 10)] = rng.choice(np.array(specials, dtype), rows // 10)
        return values

    floats = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 0.1]
    return {
        "e": with_specials("<f4", rng.standard_exponential(rows), floats),
        "x": with_specials(">f8", rng.normal(size=rows), [*floats, 5e-324]),
        "h": with_specials("<f2", rng.normal(size=rows), floats),
        "id": with_specials("<i8", rng.integers(-5, 5, rows), [-(2**63), 2**63 - 1, 2**53, 2**53 + 1]),
        "u": with_specials("<u8", rng.integers(0, 5, rows), [2**64 - 1, 2**63, 2**53 + 1]),
        "step": np.arange(rows, dtype=">i2") // np.array(100, ">i2"),
        "same": np.full(rows, 3, "u1"),
        "flag": rng.random(rows) < 0.5,
        "tag": rng.choice(np.array([b"a", b"=b", b""]), rows),
        "xyz": rng.normal(size=(rows, 3)).astype("f4"),
    }


def write_tables(path, columns):
    """The same columns as a group, and as a padded compound."""
    with h5py.File(path, "w") as file:
        records = np.zeros(
            len(columns["e"]), np.dtype([(n, v.dtype, v.shape[1:]) for n, v in columns.items()], align=True)
        )
        for number, (name, values) in enumerate(columns.items()):
            file.create_dataset(f"group/{name}", data=values, compression=1 if number % 2 else None)
            records[name] = values
        file["records"] = records
    return path
