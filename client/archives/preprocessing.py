"""With `preprocess`, xarray's own `open_mfdataset` has to run. SDS only assists it."""

from collections.abc import Sequence
from contextlib import ExitStack

from sds.client.archives.hook import record, record_bug
from sds.client.archives.merging import Merger, merge_with


def assist(paths: Sequence[str], call: ExitStack) -> None:
    """Until `call` is closed."""
    merger = Merger(paths)

    def finish() -> None:
        """Nothing here may take the place of the call's result or exception."""
        try:
            merger.equalities.save()
            record("served" if merger.has_merged else "argument_preprocess")
        except Exception as error:
            record_bug(error)

    call.callback(finish)
    merge_with(merger, call)
