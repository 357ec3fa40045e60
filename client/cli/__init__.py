"""The `sds` command."""

import sys

from sds.core.errors import SdsError
from sds.core.startup import defer_garbage_collection


def main() -> None:
    defer_garbage_collection()
    try:
        match sys.argv[1:]:
            case ["run", "--", program, *arguments]:  # wraps every program of a job, so it spares them Typer
                from sds.client.run import run

                run([program, *arguments], report=None)
            case arguments:
                from sds.client.cli.app import dispatch

                dispatch(arguments)
    except SdsError as error:
        print("sds:", " ".join(str(error).split("\n")), file=sys.stderr)
        sys.exit(getattr(error.__cause__, "exit_code", 1))  # Typer's is 2, for wrong usage
    except KeyboardInterrupt:
        sys.exit(130)
