"""The README's chart."""

from pathlib import Path
from statistics import median

from contest import Seconds, speed_up
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from peers import PEERS
from timed import PLAIN, SDS

_COLOURS = {SDS: "#0b6bcb", "rechunked": "#555555", "tensorstore": "#999999", "Blosc2": "#cccccc"}


def _over_plain(axes: Axes, cold: dict[str, Seconds]) -> None:
    ratios = dict(sorted(((name, speed_up(s, PLAIN)) for name, s in cold.items()), key=lambda item: -item[1]))
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=_COLOURS[SDS])
    axes.bar_label(bars, [f"{r:,.0f}x" if r >= 10 else f"{r:.1f}x" for r in ratios.values()], padding=3)
    axes.set(xscale="log", xlim=(0.8, 3 * max(ratios.values())), xlabel="times as fast, cold")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title("SDS against plain HDF5", loc="left", weight="bold")


def _against_copies(axes: Axes, steady: dict[str, Seconds]) -> None:
    for place, reader in enumerate([SDS, *PEERS]):
        shares = [median(seconds[reader]) / median(seconds[SDS]) for seconds in steady.values()]
        rows = [row + (place - 1.5) / 5 for row in range(len(steady))]
        label = "rechunked HDF5" if reader == "rechunked" else reader
        axes.bar_label(
            axes.barh(rows, shares, 0.2, color=_COLOURS[reader], label=label), fmt="%.1f", padding=3
        )
    axes.set_yticks(range(len(steady)), [name.split()[0] for name in steady])
    axes.set(xlabel="time over that of SDS, cold, steady state; shorter is better")
    axes.set_title("SDS against copies tuned by hand", loc="left", weight="bold")
    axes.margins(x=0.1)


def draw(path: Path, cold: dict[str, Seconds], steady: dict[str, Seconds]) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sds", "font.size": 9}):
        figure = Figure(figsize=(9, 4), layout="constrained")
        _over_plain(figure.add_subplot(1, 2, 1), cold)
        _against_copies(figure.add_subplot(1, 2, 2), steady)
        figure.legend(frameon=False, loc="outside lower right", ncols=len(_COLOURS))
        for axes in figure.axes:
            axes.invert_yaxis()
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
