"""The space that four programs' replicas of one file take, and what the limit on it costs each program."""

import shutil

from bench import Bench, print_table, side_by_side, verdict
from programs import bytes_in, input_of, program

from sds.core.text.wording import size_text

_PROGRAMS = ["year-point", "year-months", "year-frames", "year-stations"]
_UNLIMITED = 'codec = "none"\nmax_size_ratio = 100\nleast_gain_percent = 5\n'
_MOST_SIZE = _MOST_TIME = 1.1


def _optimized(bench: Bench, settings: str) -> int:
    """Returns the bytes of the replicas."""
    bench.reset()
    for name in _PROGRAMS:
        program(bench, name, input_of(bench, name), under_sds=True)(0)
    (bench.home / "config.toml").write_text(settings)
    bench.sds("optimize")
    (bench.home / "config.toml").unlink()
    return sum(replica["bytes"] for replica in bench.listed("replicas"))


def main(bench: Bench) -> None:
    folder, other_home = input_of(bench, _PROGRAMS[0]), bench.folder / "unlimited-home"
    shutil.rmtree(other_home, ignore_errors=True)
    unlimited = _optimized(bench, _UNLIMITED)
    shutil.copytree(bench.home, other_home)
    default, source = _optimized(bench, ""), bytes_in(folder)
    sizes = [f"{size_text(each)}, {each / source:.2f} times the source" for each in (unlimited, default)]
    rows = [["replicas", *sizes, "", verdict(default <= _MOST_SIZE * source)]]
    for name in _PROGRAMS:
        readers = [program(bench, name, folder, under_sds=True, home=each) for each in (other_home, None)]
        before, after = side_by_side(name, readers, bench.seeds, whole_process=True)
        met = verdict(after <= _MOST_TIME * before)
        rows.append([name, f"{before:.2f} s", f"{after:.2f} s", f"{after / before:.2f}", met])
    shutil.rmtree(other_home)
    print(f"Whole processes, with the data not cached. Medians of {bench.repeats}.\n")
    print_table(["", "uncompressed, with no limit", "by default", "ratio", ""], rows)
