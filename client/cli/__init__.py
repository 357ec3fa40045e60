"""The `sds` command. Each command imports what it needs, so that `sds run` starts quickly."""

import sys

import typer

from sds.client.cli import building, data, listing, running
from sds.core.errors import SdsError

app = typer.Typer(
    help="""Makes reads of HDF5 and netCDF-4 files fast, with no change to the program or the file.

\b
  sds run -- python analysis.py    slow; the reads are traced
  sds optimize                     MPI jobs build replicas in better layouts
  sds run -- python analysis.py    the same bytes, from the best replica

All state lives in SDS_HOME, by default ~/.local/state/sds.""",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in (running.commands, building.commands, data.commands, listing.commands):
    app.add_typer(commands)
app.add_typer(running.server, name="server")


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="sds", standalone_mode=False))
    except SdsError as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "sds"
        message, status = f"{error.format_message().rstrip('.')}; see `{command} --help`", error.exit_code
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)
    print("sds:", " ".join(message.split("\n")), file=sys.stderr)
    sys.exit(status)
