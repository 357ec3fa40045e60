"""Random programs of xarray come to the same results, and leave the same files, plain and under SDS.

SDS_TEST_SEED is the first seed, and SDS_TEST_SECONDS makes the test go on for so long.
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count, zip_longest
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.originals import settle
from support.random_archives import SCATTERINGS, has_no_order, write_archive, write_scattered
from support.site import SDS, Site
from support.xarray_programs import KEYWORDS, NESTINGS, TREES, Programs, opening

pytestmark = pytest.mark.xdist_group("xarray at random")  # so that one worker pays for the imports

QUICK_SEEDS = 12


class DifferenceError(AssertionError):
    pass


class InconclusiveError(Exception):
    """Its argument says why there is nothing to compare with."""


class Pair:
    """A runner without SDS and one under it. Each has its own copy of a case's files."""

    def __init__(self, site, stack):
        self.site, self.outcomes, self.replica_reads = site, Counter(), 0
        runner = [sys.executable, "-m", "support.xarray_runner"]
        environment = site.environment | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "0"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._runners = {
            side: stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
            for side, command in {"plain": runner, "sds": [SDS, "run", "--quiet", "--", *runner]}.items()
        }

    def folder(self, side, case):
        return self.site.folder / side / case

    def start(self, side, case, lines, route="auto"):
        environment = {"SDS_LOG": str(self.site.folder / f"{side}.log"), "SDS_ROUTE": route}
        request = {"folder": str(self.folder(side, case)), "environment": environment, "lines": lines}
        print(json.dumps(request), file=self._runners[side].stdin, flush=True)

    def finish(self, side):
        outcomes = []
        while "status" not in (outcome := json.loads(self._runners[side].stdout.readline())):
            outcomes.append(outcome)
        return outcomes

    def compare(self, lines, expected, found):
        """Returns what SDS logged in each line."""
        for number, (line, plain, ours) in enumerate(zip_longest(lines, expected, found)):
            if plain is None:
                raise InconclusiveError("crashed without SDS")  # as netCDF may, with a file open twice
            # A read warns again of what the open has warned of, or for each of dask's tasks. And it is chance
            # which files a parallel open comes to before the one that it fails on.
            has_warnings = line.startswith(("keep(", "keep_tree(")) and not (
                "parallel=True" in line and isinstance(plain["result"], str)
            )
            if "parallel=True" in line and ours:
                for each in plain, ours:
                    each["seen"].sort(key=json.dumps)
            for part in ("result", "warnings", "seen") if has_warnings else ("result",):
                theirs, mine = json.dumps(plain[part]), json.dumps(ours[part]) if ours else "a crash"
                if theirs != mine:
                    has_failed = plain["result"] in ("unreadable", "failed")
                    by_cache = "=128)" not in lines[0] and re.search(r"save\(|edit\(|'w'", line)
                    if (has_failed or by_cache) and any(each["has_gaps"] for each in expected[:number]):
                        raise InconclusiveError("dask opened a file that a gap does not need")
                    at = max(0, len(os.path.commonprefix([theirs, mine])) - 100)  # noqa: RUF071
                    shown = f"plain: {theirs[at : at + 300]}\nSDS:   {mine[at : at + 300]}"
                    raise DifferenceError("\n".join([*lines[: number + 1], shown]))
        logs = [each["log"] for each in found]
        if bugs := re.findall(r"internal_error.*", "".join(logs)):
            raise DifferenceError("\n".join([*lines, *bugs]))
        self.outcomes.update(re.findall(r"(?:open_mfdataset|groups)=(\w+)", "".join(logs)))
        self.replica_reads += len(re.findall(r"from=(?!original)", "".join(logs)))
        return logs

    def run(self, case, lines, route="auto"):
        for side in self._runners:
            self.start(side, case, lines, route)
        return self.compare(lines, *map(self.finish, self._runners))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with ExitStack() as stack:
        yield Pair(Site(tmp_path_factory.mktemp("random")), stack)


def test_every_keyword_has_values_and_sds_acts_with_no_other():
    from sds.client.archives import options

    def keywords(function):
        return set(list(inspect.signature(function).parameters)[1:]) - {"kwargs"}

    assert keywords(xr.open_dataset) <= KEYWORDS["open_dataset"].keys()
    assert keywords(xr.open_dataset) | keywords(xr.open_mfdataset) <= KEYWORDS["open_mfdataset"].keys()
    for way, table in KEYWORDS.items():
        assert getattr(options, way.upper()).keys() == {name for name, (served, _) in table.items() if served}


def write_rich_archive(folder):
    """Each keyword makes a difference to it."""
    folder.mkdir(parents=True)
    for number in range(2):
        with netCDF4.Dataset(folder / f"{number}.nc", "w") as file:
            file.setncatts({"title": "an archive", "number": number})
            for name, size in ("time", None), ("y", 5), ("x", 4), ("ends", 2), ("letters", 2):
                file.createDimension(name, size)
            for name, dims, values, attrs in [
                (
                    "time",
                    "time",
                    [2.0 * number, 2 * number + 1],
                    {"units": "days since 2000-01-01", "bounds": "time_ends"},
                ),
                ("time_ends", "time ends", [[0.0, 1], [1, 2]], {"units": f"days since 200{number}-01-01"}),
                ("x", "x", np.arange(4) / 2, {"units": "seconds", "dtype": "timedelta64[ms]"}),
                ("height", "", 2.0, {}),
                ("label", "time letters", np.full((2, 2), str(number), "S1"), {}),
                ("a", "time y x", np.arange(40, dtype="i2").reshape(2, 5, 4), {"scale_factor": 0.5 + number}),
                ("b", "y", np.arange(5.0), {"missing_value": 3.0, "coordinates": "height"}),
            ]:
                variable = file.createVariable(name, np.asarray(values).dtype, dims.split())
                variable[...] = values
                variable.setncatts(attrs)


@pytest.mark.parametrize("way", KEYWORDS)
def test_each_value_of_each_keyword_on_a_first_and_a_second_run(pair, way):
    write_rich_archive(pair.folder("plain", way))
    shutil.copytree(pair.folder("plain", way), pair.folder("sds", way))
    most = 1 if way == "backend" else None  # it shares all that follows with open_mfdataset
    served = [f"{keyword}={each}" for keyword, values in KEYWORDS[way].items() for each in values[0][:most]]
    left = [f"{keyword}={each}" for keyword, values in KEYWORDS[way].items() for each in values[1][:most]]
    paths = repr("0.nc" if way == "open_dataset" else "*.nc")
    lines = [line for given in served + left for line in (opening(way, "p", paths, [given]), "read('p')")]
    settle()
    pair.start("plain", way, lines)
    pair.start("sds", way, lines, "original")
    expected = pair.finish("plain")
    runs = [pair.compare(lines, expected, pair.finish("sds"))]
    if way != "open_dataset":  # of which nothing is remembered
        pair.start("sds", way, again := lines[: 2 * len(served)], "original")
        runs.append(pair.compare(again, expected[: len(again)], pair.finish("sds")))
        have_read = [given for given, log in zip(served, runs[1][::2], strict=True) if "source=" in log]
        assert all("watched" in given for given in have_read)
    for logs in runs:
        for given, opened, read in zip(served + left, logs[::2], logs[1::2], strict=False):
            reads = read.count('dataset="/a"')
            if way == "open_mfdataset":
                assert f"open_mfdataset={'served' if given in served else 'argument_'}" in opened, given
            if way == "open_dataset" and not given.startswith("chunks"):
                assert (reads == 1) == (given in served), given  # or one for each of dask's tasks
            assert reads or given in left, given


def test_nested_lists_on_a_first_and_a_second_run(pair):
    write_rich_archive(folder := pair.folder("plain", "nested"))
    for number in range(2):
        with netCDF4.Dataset(shutil.copy(folder / f"{number}.nc", folder / f"{number + 2}.nc"), "a") as file:
            file["a"][...] += 7
    shutil.copytree(folder, pair.folder("sds", "nested"))
    members, steps = [["0.nc", "1.nc"], ["2.nc", "3.nc"]], [["0.nc", "2.nc"], ["1.nc", "3.nc"]]
    three = "combine='nested', concat_dim=['run', 'member', 'time']"
    served = [
        ("open_mfdataset", members, NESTINGS[0]),
        ("open_mfdataset", members, f"{NESTINGS[0]}, data_vars='different', compat='equals'"),
        ("open_mfdataset", steps, f"{NESTINGS[1]}, chunks={{'y': 2}}"),
        ("open_mfdataset", steps, NESTINGS[3]),
        ("open_mfdataset", [members, members[::-1]], three),
        ("backend", members, NESTINGS[0]),
    ]
    refused = [
        ("open_mfdataset", members, "join='outer'"),
        ("open_mfdataset", [members[0], ["2.nc"]], NESTINGS[0]),
    ]
    lines = [
        line
        for seed, (way, paths, given) in enumerate(served + refused)
        for line in (opening(way, "p", repr(paths), [given]), f"read('p', {seed}), read('p', None, 'a')")
    ]
    settle()
    pair.start("plain", "nested", lines)
    expected = pair.finish("plain")
    for _ in "first", "second":
        pair.start("sds", "nested", lines, "original")
        logs = pair.compare(lines, expected, pair.finish("sds"))
        assert re.findall(r"open_mfdataset=(\w+)", "".join(logs)) == ["served"] * 5 + ["failed"] * 2
    assert not any("source=" in log for log in logs[: 2 * len(served) : 2])


def write_groups(folder):
    """Each has the variables of a rich archive's file, and one uses its parent's dimension."""
    write_rich_archive(folder)
    for number, group in enumerate(["z", "g", "g/in", "c"]):
        with xr.open_dataset(folder / f"{number % 2}.nc", decode_cf=False) as dataset:
            dataset = dataset.assign(words=("ends", np.array(["é", group], object)), b=dataset.b + number)
            part = dataset[["b"]].drop_encoding() if group == "g/in" else dataset
            part.to_netcdf(folder / "groups.nc4", "a" if number else "w", group=group, engine="netcdf4")
    with netCDF4.Dataset(folder / "groups.nc4", "a") as file:
        pair = np.dtype([("first", "i2"), ("second", "f8")], align=True)
        file["c"].createVariable("pairs", file.createCompoundType(pair, "pair"), ("ends",))[:] = np.ones(
            2, pair
        )


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_groups_on_a_first_run_a_second_run_and_after_a_change(pair, engine):
    write_groups(pair.folder("plain", case := f"groups {engine}"))
    shutil.copytree(pair.folder("plain", case), pair.folder("sds", case))
    given = ["group='z'", "group='/g/', chunks={}", "group='g/in', decode_cf=False", "group='c', cache=False"]
    opens = [opening("group", "p", "'groups.nc4'", [each, f"{engine=}"]) for each in given]
    if engine == "h5netcdf":
        opens += [
            f"keep_tree('p', xr.{way}('groups.nc4', {engine=}, decode_times=False), '/c')" for way in TREES
        ]
    refused = "netCDF4.Dataset('groups.nc4', 'a').close()"
    lines = [
        line
        for seed, each in enumerate(opens)
        for line in (each, refused, f"read('p', {seed})", "read('p')", "close_all()")
    ]
    missing = opening("group", "p", "'groups.nc4'", ["group='missing'", f"{engine=}"])
    edits = ["edit('groups.nc4', 'c/x')", "edit('groups.nc4', 'z/a')"]
    for change, was_recorded in ([], False), ([], True), (edits, False):
        pair.run(case, change)
        settle()
        logs = pair.run(case, [*lines, missing], "original")
        assert re.findall(r"groups=(\w+)", "".join(logs)) == ["served"] * len(opens) + ["failed"]
        assert any('/x"' in log for log in logs[::5]) != was_recorded
        assert "accelerated=yes" in logs[3]


def test_with_preprocess_equal_variables_are_read_of_the_first_and_of_changed_files_only(pair):
    (folder := pair.folder("plain", "equal")).mkdir(parents=True)
    for day in range(4):
        variables = {"depth": ("x", [np.nan, 1]), "t": ("time", [day])}
        xr.Dataset(variables, {"time": [day]}).to_netcdf(folder / f"{day}.nc")
    shutil.copytree(folder, pair.folder("sds", "equal"))
    line = opening(
        "open_mfdataset", "p", "'*.nc'", ["preprocess=watched(xr.Dataset.copy), data_vars='minimal'"]
    )

    def reads_at_open():
        settle()
        return pair.run("equal", [line, "read('p')"], "original")[0].count('dataset="/depth"')

    assert [reads_at_open(), reads_at_open()] == [4, 1]
    for place in 0, 1:  # it fills a gap, and then conflicts
        for side in "plain", "sds":
            with netCDF4.Dataset(pair.folder(side, "equal") / "2.nc", "a") as file:
                file["depth"][place] = 2
        assert [reads_at_open(), reads_at_open()] == [2, 2]


def test_random_runs_of_steps_where_merged_replicas_overlap(pair):
    """A step may borrow the route of another, which names other replicas than its own does."""
    (folder := pair.folder("sds", "runs")).mkdir(parents=True)
    rng = np.random.default_rng(int(os.environ.get("SDS_TEST_SEED", 0)))
    paths = [folder / f"{step}.nc" for step in range(10)]
    for step, path in enumerate(paths):
        with netCDF4.Dataset(path, "w") as file:
            for name, size in ("time", None), ("y", 400), ("x", 400):
                file.createDimension(name, size)
            file.createVariable("time", "f8", ("time",))[0] = step
            maps = file.createVariable("a", "f4", ("time", "y", "x"), zlib=True, chunksizes=(1, 200, 200))
            maps[0] = step + rng.random((400, 400))
    shutil.copytree(folder, pair.folder("plain", "runs"))
    pair.site.sds("reorganize", *paths, "--dataset", "a", "--tile", "1,400,400", "--codec", "ratio")
    pair.site.sds("reorganize", *paths[rng.integers(2) :: 2], "--dataset", "a", "--tile", ":,4,4")
    before = pair.replica_reads
    unread = "xr.open_dataset('*.nc', engine='sds') if IS_UNDER_SDS else xr.open_mfdataset('*.nc')"
    for _ in range(20):
        lines = [f"datasets.update(p={unread})"]
        for first, length, y, x in rng.integers([0, 1, 0, 0], [8, 5, 400, 400], (4, 4)):
            lines.append(f"datasets['p'].a[{first}:{first + length}, {y}, {x}].values.tolist()")
        pair.run("runs", lines)
    assert pair.replica_reads > before


def run_case(pair, seed):
    case, rng = str(seed), np.random.default_rng(seed)
    plain, ours = pair.folder("plain", case), pair.folder("sds", case)
    if is_scattered := seed % 12 == 11:
        files = write_scattered(plain, SCATTERINGS[seed // 12 % 3])
    else:
        files = write_archive(plain, seed)
        write_archive(plain / "spare", seed, version=1)
    shutil.copytree(plain, ours)
    programs = Programs(seed, files, is_scattered, not is_scattered and has_no_order(seed))
    route = rng.choice(["auto", "always", "original"])
    if seed % 24 == 22:  # rarely, as a job takes seconds
        route = "always"
        for some, tile in (files, []), (files[::2], ["--codec", "none"]):
            pair.site.sds("reorganize", *(ours / name for name in some), "--dataset", "a", *tile, status=None)
    for lines in programs.run(rng.choice([0, 5])), programs.between(), programs.run(7), ["files_here()"]:
        if len(lines) > 5 and rng.random() < 0.9:
            settle()
        pair.run(case, lines, route)
    for folder in plain, ours:
        shutil.rmtree(folder)


def test_random_programs(pair):
    first, seconds = int(os.environ.get("SDS_TEST_SEED", 0)), float(os.environ.get("SDS_TEST_SECONDS", 0))
    end, differences = time.monotonic() + seconds, {}
    pair.outcomes.clear()
    for seed in count(first):
        if time.monotonic() > end if seconds else seed == first + QUICK_SEEDS:
            break
        try:
            run_case(pair, seed)
        except InconclusiveError as reason:
            pair.outcomes[str(reason)] += 1
        except DifferenceError as difference:
            differences[seed] = difference
            print(f"\nSeed {seed}:\n{difference}")
    print(f"Seeds {first} to {seed - 1}: {dict(pair.outcomes)}, {pair.replica_reads} reads from replicas")
    assert not differences, f"seeds {list(differences)} differ"
    assert pair.outcomes["served"] > (pair.outcomes.total() - pair.outcomes["argument_preprocess"]) / 3
