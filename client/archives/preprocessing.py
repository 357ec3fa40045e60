"""With `preprocess`, xarray's own `open_mfdataset` has to run. SDS only assists it."""

from collections.abc import Sequence
from contextlib import ExitStack

from sds.client.archives.hook import at_end, record
from sds.client.archives.merging import Merger, merge_with


def assist(paths: Sequence[str], group: str | None, engine: str, call: ExitStack) -> None:
    """Until `call` is closed. Raises LeftToXarrayError.

    netCDF4 opens a file too quickly for a stand-in to make up for the time that its record takes.
    """
    merger, stand_ins = Merger(paths, engine), None
    if engine == "h5netcdf":
        from sds.client.archives.stand_ins import ArchiveStandIns

        stand_ins = ArchiveStandIns(paths, group, engine, call)

    def finish() -> None:
        merger.equalities.save()
        record(stand_ins.outcome if stand_ins else "served" if merger.has_merged else "argument_preprocess")

    at_end(call, finish)
    merge_with(merger, call)
