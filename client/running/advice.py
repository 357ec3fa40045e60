"""Where a command's time went, if not into reads that SDS can speed up. For `sds run` and `sds doctor`."""

from sds.client.running.counts import Counts
from sds.core.text.causes import CAUSES, dask_text, left_open_text
from sds.core.text.wording import count_text

FELT_SHARE = 0.1  # of the run, below which no step is worth advising
_FELT_SECONDS = 0.02
_MANY_READS = 2000
_TINY_READ_SECONDS = 100e-6
_LEAST_TINY_SHARE = 0.03  # h5py and netCDF4 spend 2 to 15 times as long around a tiny read as in it
_READS_OF_A_DATASET = 10  # with fewer, opening it takes longer than they do


def read_share(counts: Counts, seconds: float) -> float:
    return counts.traces.read_seconds / counts.processes_at_once(seconds) / seconds


def felt_seconds(counts: Counts, seconds: float) -> float:
    """Summed over the processes, as the times of reads are."""
    return counts.processes_at_once(seconds) * max(_FELT_SECONDS, FELT_SHARE * seconds)


def left_opens(counts: Counts) -> list[str]:
    """One for each reason for which SDS left opens to xarray. The most common comes first."""
    kinds = (counts.opens, "call", "open_mfdataset"), (counts.group_opens, "open", "groups")
    return [
        left_open_text(f"{count_text(calls, noun)} of {what}", outcome)
        for opens, noun, what in kinds
        for outcome, calls in opens.most_common()
        if outcome != "served"
    ]


def small_tasks(counts: Counts, seconds: float) -> str:
    """The time of dask's tasks includes that of their reads."""
    if not counts.tasks:
        return ""
    change, (spent, size) = max(counts.tasks.items(), key=lambda each: each[1])
    is_felt = spent >= max(felt_seconds(counts, seconds), counts.traces.read_seconds)
    return dask_text(change, spent, size) if is_felt else ""


def tiny_reads(counts: Counts, seconds: float) -> str:
    reads = counts.reads
    if (
        reads < _MANY_READS
        or counts.traces.read_seconds > reads * _TINY_READ_SECONDS
        or not _LEAST_TINY_SHARE <= read_share(counts, seconds) <= 1 / 3
        or counts.tasks  # which made the reads
    ):
        return ""
    datasets = len({(path, address) for path, address, *_ in counts.traces.patterns})
    if counts.traces.traced_reads < datasets * _READS_OF_A_DATASET:
        return (
            "its reads are tiny and spread over many datasets, and opening one takes longer than reading it; "
            "store them end to end in a few large datasets, read those once, and index in memory"
        )
    return (
        "its reads are tiny, and the calls around each take longer than the read; "
        "read what you need at once, with [...] or xarray's .load(), and index it in memory"
    )


def served_without_replicas(counts: Counts) -> tuple[int, str]:
    """The reads that SDS has served through a driver that rules out replicas."""
    reads = counts.fallbacks["other_driver"] - counts.refused("other_driver")
    return reads, "no replica can serve {}, because {}; {}".format(
        count_text(reads, "read"), *CAUSES["other_driver"]
    )
