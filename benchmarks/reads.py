"""Each workload under SDS and its peers, after one traced run and `sds optimize` with no hints."""

from collections.abc import Sequence
from math import ceil
from statistics import median
from typing import NamedTuple

from bench import Bench, evict, print_table, seconds_of, verdict
from contest import Contest, Seconds, speed_up
from peers import PEERS
from timed import LARGE_CACHE, LIMIT, PLAIN, SDS
from workloads import FRAMES, WORKLOADS

from sds.core.text.wording import numbers_text, seconds_text, size_text

_MEMORY = 256 << 20
_OVER_RECHUNKED = 1.2
_LIKE_THE_COPIES = 'codec = "none"\nmax_size_ratio = 100\nleast_gain_percent = 0\n'


class _Result(NamedTuple):
    cold: Seconds
    warm: Seconds
    target: float


def _cell(seconds: list[float]) -> str:
    if not seconds:
        return ""
    return f"{seconds_text(median(seconds))} ±{(max(seconds) - min(seconds)) / 2 / median(seconds):.0%}"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def _against_plain(seconds: Seconds, target: float) -> list[str]:
    ratio = speed_up(seconds, PLAIN)
    return [_times(ratio), f"{target:g}x", verdict(ratio >= target)]


def _against_copies(seconds: Seconds) -> list[str]:
    over_hdf5, *over_others = (speed_up(seconds, peer) for peer in PEERS)
    met = over_hdf5 >= _OVER_RECHUNKED and min(over_others) >= 1
    return [
        f"{over_hdf5:.2f}x",
        f"{min(over_others):.2f}x",
        verdict(met),
        f"{1 / speed_up(seconds, LIMIT):.2f}",
    ]


def _replica_rows(bench: Bench, name: str, build_seconds: float, cold: Seconds) -> list[list[str]]:
    peak, saved = bench.listed("jobs")[-1]["peak_bytes"], median(cold[PLAIN]) - median(cold[SDS])
    return [
        [
            name,
            numbers_text(replica["order"]),
            numbers_text(replica["tile"]),
            ", ".join(
                [f"sorted by {replica['sort_by']}"] * bool(replica["sort_by"])
                + ["fields apart"] * replica["split_fields"]
                + [f"codec {replica['codec']}"] * (replica["codec"] != "none")
            ),
            size_text(replica["bytes"]),
            seconds_text(build_seconds),
            str(ceil(build_seconds / saved)) if saved > 0 else "never",
            f"{size_text(peak)}, {verdict(peak < _MEMORY)}",
        ]
        for replica in bench.listed("replicas")
    ]


def _print(
    title: str, readers: Sequence[str], extra: Sequence[str], rows: dict[str, tuple[Seconds, list[str]]]
) -> None:
    print(title, end="\n\n")
    print_table(
        ["workload", *readers, *extra],
        [
            [name, *(_cell(seconds.get(r, [])) for r in readers), *more]
            for name, (seconds, more) in rows.items()
        ],
    )


def _optimize_for_speed(bench: Bench, contest: Contest) -> None:
    bench.reset()
    contest.trace()
    (bench.home / "config.toml").write_text(_LIKE_THE_COPIES)
    bench.sds("optimize")


def main(bench: Bench, names: Sequence[str]) -> None:
    results, steady, replicas = {}, {}, []
    for name in names:
        workload, contest = WORKLOADS[name], Contest(bench, name)
        bench.reset()
        contest.trace()
        evict(contest.path)
        build_seconds = seconds_of(bench.sds, "optimize", "--memory", str(_MEMORY))
        copies = contest.make_copies()
        results[name] = _Result(*contest.run([PLAIN, LARGE_CACHE, SDS, *copies]), workload.target)
        replicas += _replica_rows(bench, name, build_seconds, results[name].cold)
        if workload.steady:
            label, built = f"{name} x{workload.steady}", bench.listed("replicas")
            steady[label] = contest.run([SDS, *copies], workload.steady)
            if not built or any(each["codec"] != "none" for each in built):
                _optimize_for_speed(bench, contest)
                steady[f"{label}, as large as the copies"] = contest.run([SDS, *copies], workload.steady)
        contest.remove_copies()
        if workload.make is FRAMES.make:
            results["frames"] = _Result(*Contest(bench, "frames").run([PLAIN, SDS]), FRAMES.target)

    readers = [PLAIN, LARGE_CACHE, *PEERS, SDS, LIMIT]
    print(f"Medians of {bench.repeats} seeds, ± half their range. All digests match.\n")
    cold = {name: (each.cold, _against_plain(each.cold, each.target)) for name, each in results.items()}
    _print("Cold", readers, ["over plain", "target", ""], cold)
    warm = {name: (each.warm, [_times(speed_up(each.warm, PLAIN))]) for name, each in results.items()}
    _print("Warm", readers, ["over plain"], warm)
    if steady:
        _print(
            f"Steady state, cold. The targets are {_OVER_RECHUNKED}x the rechunked copy and 1x the others.",
            readers[2:],
            ["over rechunked", "over others", "", "times the limit"],
            {name: (seconds, _against_copies(seconds)) for name, (seconds, _) in steady.items()},
        )
        _print("Steady state, warm", readers[2:], [], {name: (s, []) for name, (_, s) in steady.items()})
    print("What `sds optimize --memory 256M` built. Memory is a rank's growth over its idle size.\n")
    print_table(
        ["workload", "order", "tile", "other", "size", "command", "runs to repay", "memory"], replicas
    )
