"""The `sds` command."""

import sys

from sds.core.errors import SdsError
from sds.core.startup import defer_garbage_collection

_SERVED = {
    "clear",
    "drop",
    "ignore",
    "jobs",
    "patterns",
    "replicas",
    "report",
    "status",
    "verify",
    "calibrate",
}
_SERVED_WITH_HDF5 = {"explain", "hint", "optimize", "reorganize"}


def _prepare_for(arguments: list[str]) -> None:
    if arguments and arguments[0] in _SERVED | _SERVED_WITH_HDF5:
        from sds.client.control.connection import prepare_server

        prepare_server(*["--import-hdf5"] * (arguments[0] in _SERVED_WITH_HDF5))


def main() -> None:
    defer_garbage_collection()
    from sds.client.cli import run_options

    try:
        arguments = sys.argv[1:]
        if arguments[:1] == ["run"] and (parsed := run_options.parse(arguments[1:])):
            from sds.client.running.run import run

            run(*parsed)
        _prepare_for(arguments)
        from sds.client.cli.app import dispatch

        dispatch(arguments)
    except SdsError as error:
        print("sds:", " ".join(str(error).split("\n")), file=sys.stderr)
        sys.exit(getattr(error.__cause__, "exit_code", 1))  # Typer's is 2, for wrong usage
    except KeyboardInterrupt:
        sys.exit(130)
