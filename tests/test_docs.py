"""The examples in the README and in docs/ run, and their links lead somewhere."""

import os
import re
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from support.site import SDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# CI itself runs `make`, and tests/server/test_access.py sets up a shared home with real users.
SET_UP = ("make ", ". .venv", "install -d")

ANALYSIS = """
import h5py
print([h5py.File("data.h5")["temperature"][:, at, at].sum() for at in (1, 20, 40)])
"""


def examples(page):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    kept = [
        (language, "".join(line for line in text.splitlines(True) if not line.startswith(SET_UP)))
        for language, text in blocks
    ]
    return [(language, text) for language, text in kept if text.strip()]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    maps = rng.random((365, 48, 96), "f4")
    (folder / "analysis.py").write_text(ANALYSIS)
    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("temperature", data=maps, chunks=(1, 48, 96), compression=1)
    with h5py.File(folder / "run.h5", "w") as run:
        for column in ("energy", "x", "y"):
            run[f"particles/{column}"] = rng.exponential(size=20_000)
        for step in range(3):
            with h5py.File(folder / f"step_{step}.h5", "w") as file:
                file["temperature"] = run[f"step_{step}/temperature"] = maps[step]
    (folder / "era5").mkdir()
    for day in range(30):
        time = np.datetime64("2020-01-01", "h") + np.arange(24 * day, 24 * day + 24)
        coordinates = {"time": time, "lat": np.arange(90.0), "lon": np.arange(180.0)}
        t2m = xr.DataArray(rng.random((24, 90, 180), "f4").round(1), coordinates, name="t2m")
        t2m.to_netcdf(folder / f"era5/{day}.nc", encoding={"t2m": {"zlib": True, "complevel": 1}})
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(site, files, page):
    shutil.copytree(files, site.folder, dirs_exist_ok=True)
    for language, text in examples(page):
        if language == "toml":
            site.configure(text)
            assert site.listed("status")["replicas"] == 0
        elif language == "python":
            check = "assert all(len(column) for column in rows.values())" * ("rows =" in text)
            site.plain([sys.executable, "-c", f"{text}\n{check}"])
        else:
            assert language == "sh"
            script = text.replace(" ID ", ' "$(ls "$SDS_HOME/replicas")" ')
            site.be_lenient()
            site.plain(["sh", "-ec", script], PATH=f"{SDS.parent}:{os.environ['PATH']}")
            assert site.listed("replicas") or "sds query" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
