"""Why SDS cannot help with a read, and what the user can do about it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sds.core import native
from sds.core.text.wording import count_text, name_text, seconds_text, size_text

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
        "the file is open for writing, and the library may hold newer data than it does",
        "open it read-only for these reads",
    ),
    "swmr": ("the file is open in SWMR mode", "open it plainly once its writer has finished"),
    "data_transform": ("the reads have a data transform", "apply that after reading"),
    "other_driver": (
        "the file is open in memory, through a file object that SDS does not know, or through a driver "
        "such as family or split",
        "open it by its path, or by fsspec.open with the default cache if it is remote",
    ),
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
    "no_validator": (
        "its store gives SDS no strong ETag by which to tell a change",
        "read it by an http, https or s3 URL that has one, or download it",
    ),
    "shared_home": ("remote sources never go into a shared home", "set SDS_HOME to a private folder"),
    "fetch_failed": (
        "a request failed twice or the object changed, after which only the program's own file is asked",
        "open the file again",
    ),
    "storage_error": ("reading from SDS_HOME failed", "check its storage"),
    "home_not_answering": ("SDS_HOME did not answer", "check its storage"),
}

# The same for an open that SDS has left to xarray, by its outcome.
OPEN_CAUSES = {
    "argument_paths": (
        "its files are neither local paths nor fsspec's files",
        'pass a glob, a list of local files, or fsspec\'s files with engine="h5netcdf"',
    ),
    "argument_engine": ("SDS does not know its engine", 'if the files are netCDF, pass engine="netcdf4"'),
    "argument_preprocess": (
        "its preprocess= has to run on each file",
        "if you can, pass drop_variables= or select from the combined Dataset instead",
    ),
    "file_unavailable": (
        "a file is missing, unreadable, being written, on a file system in memory, or remote and unversioned",
        "keep the files on a disk, and let their writer finish",
    ),
    "data_in_other_files": (
        "a file has a virtual dataset, external storage or an external link",
        "open the files that hold the data",
    ),
    "unproven_version": (
        "the installed xarray or dask has not passed SDS's check",
        "`python -m sds.client.archives.proof` runs it",
    ),
    "failed": (
        "the files combine in a way that SDS cannot record, or a library refused them",
        "check that they have the same variables and grid",
    ),
    "library_missing": ("dask or the engine's library is not installed", "install both"),
    "routing_off": ("SDS_ROUTE is never", "unset it"),
}

# What spares a program dask's small tasks.
_DASK_CHANGES = {
    "load": "call .load() on the selection ({}) before you calculate with it",
    "backend": 'use xarray.open_dataset(FILES, engine="sds") with no chunks=, which loads {} without dask',
    "none": "SDS cannot shorten those, but larger chunks make fewer",
}


def untrusted_text(root: bytes) -> str:
    return (
        f"someone you do not share it with can write {name_text(root)} or a folder above it, so programs "
        "neither leave traces there nor use its replicas; "
        "mend that with chmod or chown, or set another SDS_HOME"
    )


def left_open_text(opens: str, outcome: str) -> str:
    if outcome == "internal_error":  # which open_dataset and a selection may have too
        return "SDS left work to xarray, because of a bug of its own; SDS_LOG=FILE gets the traceback"
    argument = f"{outcome.removeprefix('argument_')}="
    unknown = f"SDS does not know the whole effect of its {argument}", "leave that out if you can"
    return "SDS left {} to xarray, because {}; {}".format(opens, *OPEN_CAUSES.get(outcome, unknown))


def dask_text(change: str, seconds: float, size: float) -> str:
    remedy = _DASK_CHANGES[change].format(size_text(size))
    return f"dask's many small tasks took {seconds_text(seconds)} of processor time; {remedy}"


def _refusal_text(same: list["Refusal | native.Refusal"]) -> str:
    heaviest = max(same, key=lambda each: (bool(each.path), each.seconds))  # past a limit, they have no path
    paths = {each.path for each in same}
    where = f" of {name_text(heaviest.path)}" * bool(heaviest.path)
    where += f":{name_text(heaviest.dataset)}" * bool(heaviest.dataset)
    others = "more files" if b"" in paths else count_text(len(paths) - 1, "more file")
    where += f" and {others}" * bool(where and len(paths) > 1)
    reads, seconds = sum(each.reads for each in same), sum(each.seconds for each in same)
    cause, remedy = CAUSES[_REASONS[heaviest.reason]]
    left = f"SDS left {count_text(reads, 'read')}{where} to the program's library ({seconds_text(seconds)})"
    if _REASONS[heaviest.reason] in ("no_validator", "shared_home"):  # SDS has read them all the same
        left = f"No replica can serve {count_text(reads, 'read')}{where} ({seconds_text(seconds)})"
    return f"{left}, because {cause}; {remedy}"


def refusal_texts(refusals: Iterable["Refusal | native.Refusal"]) -> list[tuple[float, str]]:
    """One for each reason, with its seconds. The most time-consuming comes first."""
    by_reason = defaultdict(list)
    for refusal in refusals:
        if _REASONS.get(refusal.reason) in CAUSES:
            by_reason[refusal.reason].append(refusal)
    texts = ((sum(each.seconds for each in same), _refusal_text(same)) for same in by_reason.values())
    return sorted(texts, reverse=True)
