"""The commands that run something: a program, the demo, the server."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sds.client.cli.deferred import connection
from sds.client.cli.run_options import QUIET, REPORT, SHORT_QUIET, SUMMARY
from sds.client.running import preload
from sds.core.home.paths import Home
from sds.core.text.user_input import typed_path

commands = typer.Typer()
server = typer.Typer(help="Run a server that builds replicas unattended. Other commands work without one.")


@commands.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="The program and its arguments.")],
    report: Annotated[
        Path | None,
        typer.Option(
            REPORT,
            metavar="FILE",
            parser=typed_path,
            help="Write counts of reads, redirects and fallbacks, as JSON.",
        ),
    ] = None,
    summary: Annotated[
        bool | None,
        typer.Option(
            f"{SUMMARY}/{QUIET}",
            f" /{SHORT_QUIET}",
            show_default=False,
            help="End with one line on what SDS did, or never. By default, only on a terminal.",
        ),
    ] = None,
) -> None:
    """Run a program, speeding up its HDF5 reads, tracing them, and serving them from replicas.

    The program keeps its streams, signals and exit status. SDS_ROUTE=auto|always|original|never decides who
    reads, and SDS_LOG=FILE records why each read went where it went.
    """
    from sds.client.running.run import run

    run(command, report, summary)


@commands.command()
def env() -> None:
    """Print export lines that put all later programs under SDS.

    In a batch script: eval "$(sds env)"
    """
    for name, value in preload.variables(os.environ).items():
        typer.echo(os.fsencode(f"export {name}={shlex.quote(value)}"))


@commands.command()
def kernel(
    python: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            parser=typed_path,
            help="The Python to run, which needs ipykernel. By default SDS's own.",
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="Jupyter's name for the kernel.")] = "sds",
    prefix: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            parser=typed_path,
            help="Install it for all users of the Jupyter in this folder.",
        ),
    ] = None,
) -> None:
    """Install a Jupyter kernel that runs under SDS."""
    from sds.client.running.kernel import install_kernel

    title, folder = install_kernel(python, name, prefix)
    print(f'Installed the kernel "{title}" in {folder}. Pick it in Jupyter\'s launcher.')


@commands.command()
def demo() -> None:
    """Show the whole loop on a made-up climate file, in a temporary folder."""
    from sds.client.cli.demo import demo

    demo()


@commands.command(context_settings={"allow_interspersed_args": False})
def doctor(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD...]", help="A program to run once.")
    ] = None,
) -> None:
    """Check the home, MPI and the scheduler, and where a program's time goes under SDS."""
    from sds.client.cli.doctor import findings

    good = True
    for finding in findings(command or []):
        mark = "note" if finding.is_note else "ok" if finding.good else "PROBLEM"
        print(f"{mark:9}{finding.subject:11}{finding.text}", flush=True)
        good &= finding.good
    raise typer.Exit(0 if good else 1)


@server.command("run")
def run_server() -> None:
    """Run the server in the foreground, until SIGTERM or Ctrl-C."""
    connection.run_server()


@server.command()
def start() -> None:
    """Start the server in the background."""
    home = Home.from_environment()
    print(
        f"Started the server; its log is {home.server_log}."
        if connection.start_server(home)
        else "The server is running already."
    )


@server.command()
def stop() -> None:
    """Stop the server. Local jobs are cancelled, and a scheduler's go on."""
    print(
        "Stopped the server." if connection.stop_server(Home.from_environment()) else "No server is running."
    )
