"""The line with which `sds run` ends on a terminal. It has only measured figures."""

from sds.client.running import advice
from sds.client.running.counts import Counts
from sds.core import native
from sds.core.home.deadline import ask_home
from sds.core.home.paths import Home
from sds.core.home.seen_patterns import pattern_id, read_seen_patterns
from sds.core.text.causes import CAUSES, refusal_texts, untrusted_text
from sds.core.text.wording import count_text, seconds_text, share_text

_PASSING = ("home_not_answering", "storage_error", "damaged_replica", "damaged_route", "out_of_resources")


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _next_step(counts: Counts, seconds: float) -> str:
    if passing := next((reason for reason in _PASSING if counts.fallbacks[reason]), None):
        return "Some reads were left to the program's library, because {}; {}".format(*CAUSES[passing])
    if text := advice.small_tasks(counts, seconds) or _capitalized(advice.tiny_reads(counts, seconds)):
        return text
    felt = advice.felt_seconds(counts, seconds)
    for refused_seconds, text in refusal_texts(counts.traces.refusals)[:1]:
        if refused_seconds >= min(felt, counts.traces.read_seconds / 2):
            return text
    reads, text = advice.served_without_replicas(counts)
    if reads > counts.reads / 2 and counts.traces.read_seconds >= felt:
        return _capitalized(text)
    return step_to_replicas(counts, seconds)


def step_to_replicas(counts: Counts, seconds: float) -> str:
    """Empty if the reads that a replica could serve take little time."""
    patterns, felt = counts.traces.patterns, advice.felt_seconds(counts, seconds)
    if sum(spent for *_, spent in patterns) < felt:
        return ""
    known = ask_home(lambda: read_seen_patterns(Home.from_environment())) or set()
    new = sum(spent for path, at, key, spent in patterns if pattern_id(path, at, key) not in known)
    if new >= felt or counts.fallbacks["source_changed"]:
        return "Next: `sds optimize`"
    return "`sds explain` says why no replica serves them"


def served_text(counts: Counts) -> str:
    parts = []
    if served := counts.redirected + counts.traces.accelerated:
        took = seconds_text(counts.traces.served_seconds)
        took += f" across {counts.processes:,} processes" * (counts.processes > 1)
        replicas = f" ({counts.redirected:,} from replicas)" * bool(counts.redirected)
        parts.append(f"{served:,} of them{replicas} in {took}")
    if opens := counts.opens["served"]:
        parts.append(f"{count_text(opens, 'call')} of open_mfdataset")
    if opens := counts.group_opens["served"]:
        parts.append(f"{count_text(opens, 'open')} of groups")
    return f"SDS served {', and '.join(parts) or 'none of them'}"


def summary(counts: Counts, seconds: float, has_failed: bool) -> str:
    home, took = Home.from_environment(), seconds_text(seconds)
    left_open = next(iter(advice.left_opens(counts)), "")
    if not counts.reads and not counts.served_opens:
        cause = left_open or "`sds doctor -- CMD` searches for the cause"
        cause = "The command failed" if has_failed else cause
        return f"no read of HDF5 or netCDF was seen on this host in {took}. {cause}."
    share, step = advice.read_share(counts, seconds), _next_step(counts, seconds)
    if (
        not (step or left_open or counts.redirected or counts.served_opens or has_failed)
        and share < advice.FELT_SHARE
    ):
        step = "The rest of the time goes elsewhere, where SDS cannot help"
    if ask_home(lambda: home.root.exists() and not native.is_trusted_home(home.root)):
        step = f"But {untrusted_text(bytes(home.root))}"
    reads = f"{count_text(counts.reads, 'read')} took {share_text(share)} of {took}"
    return ". ".join(filter(None, [reads, served_text(counts), left_open, step])) + "."
