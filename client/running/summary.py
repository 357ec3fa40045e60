"""The line with which `sds run` ends on a terminal. It has only measured figures."""

from collections.abc import Iterable
from pathlib import Path

from sds.client.running.classic_files import first_classic, remember_classic
from sds.client.running.counts import Counts
from sds.core import native
from sds.core.home.deadline import ask_home
from sds.core.home.paths import Home
from sds.core.home.seen_patterns import pattern_id, read_seen_patterns
from sds.core.text.causes import CAUSES, classic_text, refusal_texts, untrusted_text
from sds.core.text.wording import count_text, seconds_text, share_text

FELT_SHARE = 0.1  # of the run, below which no step is worth advising
_FELT_SECONDS = 0.02
_PASSING = ("home_not_answering", "storage_error", "damaged_replica", "damaged_route", "out_of_resources")


def _next_step(counts: Counts, home: Home, felt: float) -> str:
    if passing := next((reason for reason in _PASSING if counts.fallbacks[reason]), None):
        return "Some reads were left to HDF5, because {}; {}".format(*CAUSES[passing])
    for seconds, text in refusal_texts(counts.traces.refusals)[:1]:
        if seconds >= min(felt, counts.traces.read_seconds / 2):
            return text
    patterns = counts.traces.patterns
    if sum(seconds for *_, seconds in patterns) < felt:
        return ""
    known = ask_home(lambda: read_seen_patterns(home)) or set()
    new = sum(seconds for path, at, key, seconds in patterns if pattern_id(path, at, key) not in known)
    if new >= felt or counts.fallbacks["source_changed"]:
        return "Next: `sds optimize`"
    return "`sds explain` says why no replica serves them"


def read_share(counts: Counts, seconds: float) -> float:
    return counts.traces.read_seconds / counts.processes_at_once(seconds) / seconds


def blamed_classic(counts: Counts, seconds: float, files: Iterable[Path]) -> bytes | None:
    """A netCDF-3 file among those that a command had to do with, if little else explains its time."""
    if read_share(counts, seconds) >= FELT_SHARE or counts.opens["served"]:
        return None
    read = {path for path, *_ in counts.traces.patterns}  # as the xarray backend does
    if classic := first_classic(file for file in files if bytes(file.resolve()) not in read):
        remember_classic(classic, seconds - counts.traces.read_seconds)
    return classic


def _served_text(counts: Counts) -> str:
    parts = []
    if served := counts.redirected + counts.traces.accelerated:
        took = seconds_text(counts.traces.served_seconds)
        took += f" across {counts.processes:,} processes" * (counts.processes > 1)
        replicas = f" ({counts.redirected:,} from replicas)" * bool(counts.redirected)
        parts.append(f"{served:,} of them{replicas} in {took}")
    if opens := counts.opens["served"]:
        parts.append(f"{count_text(opens, 'call')} of open_mfdataset")
    return f"SDS served {', and '.join(parts) or 'none of them'}"


def summary(counts: Counts, seconds: float, files: Iterable[Path], has_failed: bool) -> str:
    home, took = Home.from_environment(), seconds_text(seconds)
    classic = blamed_classic(counts, seconds, files)
    if not counts.reads and not counts.opens["served"]:
        cause = "The command failed" if has_failed else "`sds doctor -- CMD` searches for the cause"
        return f"no HDF5 read was seen on this host in {took}. {classic_text(classic) if classic else cause}."
    share = read_share(counts, seconds)
    step = _next_step(
        counts, home, counts.processes_at_once(seconds) * max(_FELT_SECONDS, FELT_SHARE * seconds)
    )
    if classic:
        step = classic_text(classic)
    elif not (step or counts.redirected or counts.opens["served"] or has_failed) and share < FELT_SHARE:
        step = "The rest of the time goes elsewhere, where SDS cannot help"
    if ask_home(lambda: home.root.exists() and not native.is_trusted_home(home.root)):
        step = f"But {untrusted_text(bytes(home.root))}"
    reads = f"{count_text(counts.reads, 'HDF5 read')} took {share_text(share)} of {took}"
    return ". ".join(filter(None, [reads, _served_text(counts), step])) + "."
