"""The commands and their help. Each imports what it needs, so that all start quickly."""

import sys
from typing import NoReturn

import typer

from sds.client.cli import building, data, housekeeping, listing, running
from sds.core.errors import SdsError

app = typer.Typer(
    help="""Makes reads of HDF5 and netCDF-4 files fast, with no change to the program or the file.

\b
  sds run -- python analysis.py    faster already; the reads are traced
  sds optimize                     MPI jobs build replicas in better layouts
  sds run -- python analysis.py    the same bytes, from the best replica

All state lives in SDS_HOME, by default ~/.local/state/sds.""",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in (running.commands, building.commands, data.commands, listing.commands, housekeeping.commands):
    app.add_typer(commands)
app.add_typer(running.server, name="server")


def dispatch(arguments: list[str]) -> NoReturn:
    try:
        sys.exit(app(arguments or ["--help"], prog_name="sds", standalone_mode=False))
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "sds"
        raise SdsError(f"{error.format_message().rstrip('.')}; see `{command} --help`") from error
    except typer.Abort as error:
        raise KeyboardInterrupt from error
