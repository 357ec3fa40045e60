"""The line with which `sds run` ends on a terminal."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from math import prod
from pathlib import Path

from sds.client.classic_files import first_classic, remember_classic
from sds.client.counts import Counts
from sds.core import native
from sds.core.causes import CAUSES, classic_text, refusal_texts, untrusted_text
from sds.core.deadline import ask_home
from sds.core.home import Home
from sds.core.weighed import pattern_id, read_weighed
from sds.core.wording import seconds_text, share_text
from sds.proto import trace_pb2 as pb
from sds.proto.array_pb2 import Dataset
from sds.proto.model_pb2 import Feature
from sds.proto.service_pb2 import Weighed

FELT_SHARE = 0.1  # of the run, below which no step is worth advising
_FELT_SECONDS = 0.02
_PASSING = (
    pb.HOME_NOT_ANSWERING,
    pb.STORAGE_ERROR,
    pb.DAMAGED_REPLICA,
    pb.DAMAGED_ROUTE,
    pb.OUT_OF_RESOURCES,
)
# What HDF5 takes on a current server, in nanoseconds.
_USUAL = {
    "CONSTANT": 3000,
    "SOURCE_READS": 1000,
    "SOURCE_BYTES": 0.1,
    "CHUNKS_LOADED": 5000,
    "INFLATED_BYTES": 1.5,
    "DEFLATED_BYTES": 2,
    "UNFILTERED_BYTES": 0.7,
    "CHUNKS": 2000,
    "SOURCE_RUNS": 10,
    "RESULT_BYTES": 0.05,
}


def _saved_seconds(traced: Dataset, pattern: pb.Pattern, coefficients: Sequence[float]) -> float:
    """Against HDF5 with the file in the page cache, since nothing tells whether it was."""
    if not (taken := pattern.redirected + pattern.accelerated) or pattern.key_shares:
        return 0
    dataset = deepcopy(traced)
    dataset.stored_bytes = min(dataset.source.size, prod(dataset.shape) * dataset.element_bytes)
    with suppress(native.DamagedError):
        messages = dataset.SerializeToString(), [pattern.SerializeToString()]
        ((_, fetch, call),) = native.Workload(*messages, coefficients, b"", b"", 0).original_seconds()
        return taken * (fetch + call) - pattern.redirected_seconds - pattern.accelerated_seconds
    return 0


def _next_step(counts: Counts, weighed: Weighed, felt: float) -> str:
    if passing := next((reason for reason in _PASSING if counts.outcomes[reason]), None):
        return "Some reads were left to HDF5, because {}; {}".format(*CAUSES[passing])
    for seconds, text in refusal_texts(counts.refusals)[:1]:
        if seconds >= min(felt, counts.read_seconds / 2):
            return text
    known, left, new = set(weighed.patterns), 0.0, 0.0
    for dataset, pattern in counts.patterns:
        seconds = pattern.seconds - pattern.redirected_seconds
        left += seconds
        new += seconds * (pattern_id(dataset, pattern) not in known)
    if new >= felt or (counts.outcomes[pb.SOURCE_CHANGED] and left >= felt):
        return "Next: `sds optimize`"
    return "`sds explain` says why no replica serves them" * (left >= felt)


def read_share(counts: Counts, seconds: float) -> float:
    return counts.read_seconds / counts.processes_at_once(seconds) / seconds


def blamed_classic(counts: Counts, seconds: float, files: Iterable[Path]) -> bytes | None:
    """A netCDF-3 file among those that a command had to do with, if little else explains its time."""
    if read_share(counts, seconds) >= FELT_SHARE or counts.opens["served"]:
        return None
    read = {dataset.source.path for dataset, _ in counts.patterns}  # as the xarray backend does
    if classic := first_classic(file for file in files if bytes(file.resolve()) not in read):
        remember_classic(classic, seconds - counts.read_seconds)
    return classic


def summary(counts: Counts, seconds: float, files: Iterable[Path], has_failed: bool) -> str:
    home, took = Home.from_environment(), seconds_text(seconds)
    classic = blamed_classic(counts, seconds, files)
    if not counts.outcomes and not counts.saved_in_opens:
        cause = "The command failed" if has_failed else "`sds doctor -- CMD` looks for the cause"
        return f"no HDF5 read was seen on this host in {took}. {classic_text(classic) if classic else cause}."
    weighed = ask_home(lambda: read_weighed(home)) or Weighed()
    usual = [_USUAL.get(name, 0) / 1e9 for name in Feature.keys()]  # noqa: SIM118
    at_once = counts.processes_at_once(seconds)
    saved = (
        counts.saved_in_opens
        + min(  # the lower one, as a calibration on a busy host overrates HDF5's time
            sum(_saved_seconds(*each, coefficients) for each in counts.patterns)
            for coefficients in filter(None, [usual, list(weighed.coefficients)])
        )
    )
    saved /= at_once
    gain = "SDS saved no time to speak of"
    if has_saved := saved > 0.01 * seconds:
        gain = f"SDS saved about {seconds_text(float(f'{saved:.2g}'))}"
    step = _next_step(counts, weighed, at_once * max(_FELT_SECONDS, FELT_SHARE * seconds))
    if classic:
        step = classic_text(classic)
    elif not (step or has_saved or has_failed) and read_share(counts, seconds) < FELT_SHARE:
        step = "The time goes elsewhere, where SDS cannot help"
    if ask_home(lambda: home.root.exists() and not native.is_trusted_home(home.root)):
        step = f"But {untrusted_text(bytes(home.root))}"
    share = share_text(read_share(counts, seconds))
    return f"HDF5 reads took {share} of {took}, and {gain}." + f" {step}." * bool(step)
