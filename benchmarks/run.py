"""Measures SDS against its targets. Nothing else should run meanwhile."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import archives
import builds
import cases
import changes
import compression
import deinterleave
import evaluation
import filters
import first_run
import large_jobs
import merging
import overhead
import paper_choices
import paper_patterns
import partitioning
import processes
import reads
import regret
import remote
import serving
import sorting
import space
import startup
import stripe_choice
import threads
import tile_order
import unattended
import whole_programs
from bench import Bench
from cases_programs import CASES
from workloads import WORKLOADS

from scripts import INPUTS

BY_DEFAULT = ["programs", "overhead", "startup"]
SECTIONS: dict[str, Callable[[Bench], None]] = {
    "programs": whole_programs.main,
    "peers": whole_programs.peers,
    "space": space.main,
    "reads": lambda bench: reads.main(bench, list(WORKLOADS)),
    "first-run": first_run.main,
    "ranks": processes.ranks,
    "pools": processes.pools,
    "cases": cases.main,
    "filters": filters.main,
    "archives": archives.main,
    "remote": remote.reads,
    "remote-builds": remote.builds,
    "changes": changes.main,
    "builds": builds.main,
    "schemes": partitioning.main,
    "scaling": builds.scaling,
    "startup": startup.main,
    "overhead": overhead.main,
    "threads": threads.main,
    "regret": regret.local,
    "regret-slow": regret.slow,
    "paper-patterns": paper_patterns.main,
    "paper-choices": paper_choices.main,
    "evaluation": evaluation.main,
    "sort": sorting.main,
    "deinterleave": deinterleave.main,
    "codecs": compression.main,
    "merging": merging.main,
    "server": serving.main,
    "unattended": unattended.main,
    "large-jobs": large_jobs.main,
    "tile-order": tile_order.main,
    "stripes": stripe_choice.main,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        default=BY_DEFAULT,
        help=f"by default {', '.join(BY_DEFAULT)}; "
        f"any of {', '.join([*SECTIONS, *WORKLOADS, *CASES, *INPUTS])}",
    )
    parser.add_argument(
        "--folder", type=Path, help="keep the inputs here, on the storage to be measured (up to 40 GB)"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    names = arguments.names
    if unknown := set(names) - {*WORKLOADS, *SECTIONS, *INPUTS, *filter(cases.named, names)}:
        parser.error(f"there is no benchmark named {unknown.pop()}")
    # Importing netCDF4 has set it to that wheel's plugins, which would displace hdf5plugin's in the programs.
    os.environ.pop("HDF5_PLUGIN_PATH", None)
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as temporary:  # not /tmp, which may be in memory
        folder = (arguments.folder or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, arguments.repeats)
        if workloads := [name for name in names if name in WORKLOADS]:
            reads.main(bench, workloads)
        if chosen := [case for name in names for case in cases.named(name)]:
            cases.main(bench, chosen)
        if rows := [name for name in names if name in INPUTS]:
            whole_programs.peers(bench, rows)
        for name in names:
            if name in SECTIONS:
                SECTIONS[name](bench)


main()
