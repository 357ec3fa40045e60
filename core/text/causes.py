"""Why SDS cannot help with a read, and what the user can do about it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sds.core import native
from sds.core.text.wording import count_text, name_text, seconds_text

if TYPE_CHECKING:  # `sds run` should not wait for protobuf
    from sds.proto.trace_pb2 import Refusal

_REASONS = dict(enumerate(native.FALLBACK_NAMES))
_AS_IT_IS = "HDF5 serves such reads at its own speed"

# The cause and the remedy, by the name of a Fallback.
CAUSES = {
    "source_changed": ("the file has changed since its replica was built", "`sds optimize` catches up"),
    "damaged_route": ("the file's route is damaged", "`sds verify` mends it"),
    "damaged_replica": ("a replica is damaged", "`sds verify` retires it"),
    "variable_length_type": ("the values have variable length", "store them in a type of fixed size"),
    "reference_type": ("the values are references", _AS_IT_IS),
    "virtual_dataset": (
        "it is a virtual dataset of a kind that SDS leaves to HDF5",
        "read the files behind it instead",
    ),
    "external_storage": ("the data is stored outside the HDF5 file", "h5repack moves it in"),
    "open_for_writing": (
        "the file is open for writing, and HDF5 may hold newer data than it does",
        "open it read-only for these reads",
    ),
    "swmr": ("the file is open in SWMR mode", "open it plainly once its writer has finished"),
    "data_transform": ("the reads have a data transform", "apply that after reading"),
    "other_driver": ("the file is open through another driver", "use HDF5's default driver, or MPI-IO"),
    "other_vol_connector": ("a VOL connector is in use", "unset HDF5_VOL_CONNECTOR"),
    "old_hdf5": ("the program's HDF5 is older than 1.10", "link it with a later one"),
    "event_set": ("the reads are asynchronous", "call H5Dread, or pass H5ES_NONE"),
    "missing_filter": (
        "the program's HDF5 lacks the file's filter",
        "import hdf5plugin, or set HDF5_PLUGIN_PATH",
    ),
    "unwritten_data": (
        "the reads touch data that was never written and has no fill value",
        "write it, or read around it",
    ),
    "unknown_file": ("SDS cannot tell which file is open", "open it by its own name, not through a link"),
    "unsupported_selection": (
        "HDF5's result for such a selection depends on the chunks",
        "select plain boxes or points, and each dataset once in a call",
    ),
    "conversion": ("the reads convert the type in a way of their own", "read the stored type"),
    "out_of_resources": (
        "the program is out of descriptors or memory",
        "raise its limits, or read in smaller parts",
    ),
    "file_in_memory": (
        "the file is on a file system in memory, whose timestamps do not show every write",
        "keep it on a disk",
    ),
    "file_locked": (
        "the program holds a POSIX lock on the file, which SDS would release by opening it",
        "lock it with flock",
    ),
    "storage_error": ("reading from SDS_HOME failed", "check its storage"),
    "home_not_answering": ("SDS_HOME did not answer", "check its storage"),
}


def untrusted_text(root: bytes) -> str:
    return (
        f"someone you do not share it with can write {name_text(root)} or a folder above it, so programs "
        "neither leave traces there nor use its replicas; "
        "mend that with chmod or chown, or set another SDS_HOME"
    )


def classic_text(path: bytes) -> str:
    return (
        f"{name_text(path)} is netCDF-3, which is not read through HDF5; "
        'read it with xarray and engine="sds", or convert it with nccopy -k nc4'
    )


def _refusal_text(same: list["Refusal | native.Refusal"]) -> str:
    heaviest = max(same, key=lambda each: (bool(each.path), each.seconds))  # past a limit, they have no path
    if heaviest.classic:
        return classic_text(heaviest.path)
    paths = {each.path for each in same}
    where = f" of {name_text(heaviest.path)}" * bool(heaviest.path)
    where += f":{name_text(heaviest.dataset)}" * bool(heaviest.dataset)
    others = "more files" if b"" in paths else count_text(len(paths) - 1, "more file")
    where += f" and {others}" * bool(where and len(paths) > 1)
    reads, seconds = sum(each.reads for each in same), sum(each.seconds for each in same)
    cause, remedy = CAUSES[_REASONS[heaviest.reason]]
    return (
        f"HDF5 kept {count_text(reads, 'read')}{where} ({seconds_text(seconds)}), because {cause}; {remedy}"
    )


def refusal_texts(refusals: Iterable["Refusal | native.Refusal"]) -> list[tuple[float, str]]:
    """One for each reason, with its seconds. The most time-consuming comes first."""
    by_reason = defaultdict(list)
    for refusal in refusals:
        if _REASONS.get(refusal.reason) in CAUSES or refusal.classic:
            by_reason[refusal.reason].append(refusal)
    texts = ((sum(each.seconds for each in same), _refusal_text(same)) for same in by_reason.values())
    return sorted(texts, reverse=True)
