"""What users run: the preloaded libraries in lib/, the command line, and the Python API."""

import sys

__all__ = ["SdsError", "query"]

from sds.core.errors import SdsError

TYPE_CHECKING = False  # `sds` imports `typing` only once it has put off garbage collection

# A program that has NumPy pays for the import now, and not in its first query. `sds run` has neither,
# and xarray imports this package only for its backend.
if TYPE_CHECKING or ("numpy" in sys.modules and "xarray" not in sys.modules):
    from sds.client.queries.execution import query


def __getattr__(name: str) -> object:
    if name != "query":
        raise AttributeError(name)
    from sds.client.queries.execution import query

    return query
