"""Unmodified programs that read some members of records, or some rows of columns."""

import h5py
import numpy as np
import pytest

from support.data import flip
from support.site import python
from support.tables import awkward_columns, write_tables

SIFTING = {
    "group": """
        table = h5py.File("a.h5")["group"]
        keep = CHOICE(table["e"][...])
        print([table[name][keep].tobytes().hex() for name in ("x", "id", "step")])
    """,
    "records": """
        table = h5py.File("a.h5")["records"]
        keep = CHOICE(table["e"])
        print([table.fields(name)[keep].tobytes().hex() for name in ("x", "id", "step")])
    """,
}


@pytest.mark.parametrize("name", SIFTING)
def test_rows_chosen_by_a_key_come_from_a_sorted_replica(site, name):
    write_tables(site.folder / "a.h5", awkward_columns(1_000_000))
    program = python(SIFTING[name].replace("CHOICE", "(lambda e: (e > float(sys.argv[1])) & (e < 99))"))
    site.run([*program, "5"], route="auto")
    site.sds("optimize")
    assert "e" in [replica["sort_by"] for replica in site.listed("replicas")]
    site.sds(
        "drop", "--", *[r["id"] for r in site.listed("replicas") if not r["sort_by"]] or ["none"], status=None
    )
    assert site.compare([*program, "5.5"], route="auto").redirected == 3
    unrelated = python(SIFTING[name].replace("CHOICE", "(lambda e: np.arange(len(e)) % 30_001 == 0)"))
    assert site.compare(unrelated, route="auto").redirected == 0


ANY_ROWS = """
    file, rng = h5py.File("a.h5"), np.random.default_rng(0)
    for data in file["group/x"], file["group/tag"], file["records"]:
        for count in 1, 40, 9000:
            space, values = data.id.get_space(), np.zeros(count, data.dtype)
            space.select_elements(rng.integers(len(data), size=(count, 1)))  # in any order, with repeats
            data.id.read(h5py.h5s.create_simple((count,)), space, values)
            print(values.tobytes().hex())
    rows = [0, 1, 2, 77, 500, 5999]
    print(file["group/xyz"][rows].tolist(), file["group/xyz"].astype("f8")[rows].tolist())
    print(file["group/id"].astype("i2")[rows], file["records"].fields(["xyz", "id"])[rows])
"""


def test_any_rows_can_be_served_from_a_sorted_replica_unless_it_is_damaged(site):
    path = write_tables(site.folder / "a.h5", awkward_columns())
    folders = site.replicate(*[(path, name, {"sort_by": b"e", "tile": [100]}) for name in SIFTING], ranks=2)
    assert site.compare(python(ANY_ROWS)).report == {"reads": 13, "redirected": 13, "fallbacks": {}}
    for folder in folders:
        for offset in range(0, (folder / "index").stat().st_size, 64):
            flip(folder / "index", offset)
    assert site.compare(python(ANY_ROWS)).redirected == 0


def test_a_read_of_one_member_gets_fields_apart_and_needs_only_its_own(site):
    records = np.random.default_rng(0).normal(size=(200_000, 16)).view([(f"m{n}", "f8") for n in range(16)])
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = records[:, 0]
    program = python("import zlib; print(zlib.crc32(h5py.File('a.h5')['data'][sys.argv[1]].tobytes()))")
    site.run([*program, "m3"], route="auto")
    site.sds("optimize")
    (replica,) = site.listed("replicas")
    assert replica["split_fields"]
    whole = python("import zlib; print(zlib.crc32(h5py.File('a.h5')['data'][...].tobytes()))")
    assert site.compare(whole).redirected == 1
    flip(site.home.replicas / replica["id"] / "index", 8)  # of the first member
    assert site.compare([*program, "m9"], route="auto").redirected == 1
    assert site.compare([*program, "m0"], route="auto").fallbacks == {"damaged_replica": 1}
