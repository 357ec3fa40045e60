"""The deinterleaving kernel against plain loops and memcpy, in the twelve cases of Schendel, chapter 4."""

from bench import HERE, Bench, print_table, verdict


def main(bench: Bench) -> None:
    program, root = bench.folder / "deinterleave", HERE.parent
    kernel, compile_ = program.with_suffix(".o"), ["g++", "-std=c++20", f"-I{root}"]
    bench.run(*compile_, "-O2", "-DNDEBUG", "-c", root / "core/src/kernels/transpose.cc", "-o", kernel)
    bench.run(*compile_, "-O3", HERE / "deinterleave.cc", kernel, "-o", program)
    rows = []
    for line in bench.run(program).splitlines():
        width, fields, *speeds = line.split()
        ours, by_rows, by_columns, copying = map(float, speeds)
        met = ours > max(by_rows, by_columns) and ours >= 0.7 * copying
        rows.append([width, fields, *speeds, f"{ours / copying:.0%}", verdict(met)])
    print("GB/s on 64 MiB. Target: faster than both loops, and 70% of memcpy.\n")
    print_table(["bytes", "fields", "SDS", "row-wise", "column-wise", "memcpy", "of memcpy", ""], rows)
