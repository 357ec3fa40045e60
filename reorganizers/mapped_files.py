"""Has HDF5 read a virtual dataset from the very files that its description names."""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sds.core import native
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.proto.array_pb2 import Dataset, Mapped

_SPARE_DESCRIPTORS = 256


@contextmanager
def holding_mapped_files(dataset: Dataset) -> Iterator[None]:
    """HDF5 gives fill values for a file that it cannot open, so all are opened here first."""
    mapped = dataset.mapped
    if not mapped.folders:
        yield
        return
    from sds.reorganizers.hdf5_reader import Hdf5File

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if len(mapped.sources) + _SPARE_DESCRIPTORS > most:
        raise SdsError(f"it maps {len(mapped.sources):,} files, more than a rank may open; raise ulimit -Hn")
    os.environb[b"HDF5_VDS_PREFIX"] = b":".join(mapped.folders)
    searched = [*mapped.folders, os.path.split(dataset.source.path)[0], os.fsencode(Path.cwd())]
    with ExitStack() as stack:
        for source in mapped.sources:
            stack.enter_context(closing(Hdf5File(source)))
        yield
    if (
        native.mapped_digest(Mapped(folders=searched, names=mapped.names).SerializeToString())
        != mapped.digest
    ):
        raise SdsError(SOURCE_CHANGED)
