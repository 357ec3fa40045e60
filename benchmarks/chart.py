"""The README's chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

_STAGES = {"plain": "#b0b0b0", "first run under SDS": "#7fb2e5", "after sds optimize": "#0b6bcb"}


def draw(path: Path, seconds: Mapping[str, Sequence[float]]) -> None:
    """Each program has its seconds at each stage."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sds", "font.size": 9}):
        figure = Figure(figsize=(8, 5.5), layout="constrained")
        axes = figure.add_subplot()
        for stage, (label, colour) in enumerate(_STAGES.items()):
            rows = [row + (stage - 1) / 3.6 for row in range(len(seconds))]
            bars = axes.barh(
                rows, [each[stage] for each in seconds.values()], 0.27, color=colour, label=label
            )
            texts = [
                f"{each[stage]:.2f} s" + f"  ({each[0] / each[stage]:.1f}x)" * bool(stage)
                for each in seconds.values()
            ]
            axes.bar_label(bars, texts, padding=3, fontsize=8)
        axes.set_yticks(range(len(seconds)), list(seconds))
        axes.set(xlabel="seconds for the whole process, with the data not cached; shorter is better")
        axes.set_title("Ten unchanged programs", loc="left", weight="bold")
        axes.margins(x=0.16, y=0.02)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(frameon=False, loc="outside upper right", ncols=len(_STAGES))
        figure.savefig(path, metadata={"Date": None, "Creator": None})
