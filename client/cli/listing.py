"""The commands that only tell."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sds.client.cli.deferred import connection, events, pb, tables
from sds.client.cli.options import Everything, Json, Paths, scope
from sds.core.errors import SdsError
from sds.core.text.user_input import typed_path

commands = typer.Typer()


@commands.command()
def patterns(paths: Paths = None, show_all: Everything = False, as_json: Json = False) -> None:
    """List how datasets are read, the most time-consuming first, and what `sds optimize` would do."""
    request = pb.ListRequest(paths=scope(paths))
    with connection.connect() as server:
        table = tables.patterns(server.ListPatterns(request).usages, show_all or as_json)
        request.in_passing = True
        judged = events.assessments(server.Explain(request)) if table.rows and not as_json else []
    if not table.rows:
        from sds.client.cli.absence import why_no_reads

        table.when_empty = why_no_reads(request.paths)
    table.show(as_json)
    if judged:
        from sds.client.cli import verdicts

        print()
        verdicts.print_verdicts(judged, show_all)


@commands.command()
def replicas(paths: Paths = None, as_json: Json = False) -> None:
    """List the replicas."""
    with connection.connect() as server:
        tables.replicas(server.ListReplicas(pb.ListRequest(paths=scope(paths))).replicas).show(as_json)


@commands.command()
def jobs(
    follow: Annotated[
        int | None,
        typer.Option(min=1, max=10**18, metavar="ID", help="Wait for this job, and show its progress."),
    ] = None,
    log: Annotated[
        int | None,
        typer.Option(min=1, max=10**18, metavar="ID", help="Print what this job's ranks have printed."),
    ] = None,
    cancel: Annotated[
        int | None, typer.Option(min=1, max=10**18, metavar="ID", help="Cancel this job.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the latest MPI jobs, or follow or cancel one."""
    with connection.connect() as server:
        if cancel:
            server.CancelJob(pb.JobRequest(id=cancel))
        if follow:
            events.show(server.FollowJob(pb.JobRequest(id=follow)))
        if log:
            print(server.GetJobLog(pb.JobRequest(id=log)).text, end="")
            return
        listed = server.ListJobs(pb.ListRequest()).jobs
    tables.jobs(job for job in listed if not (cancel or follow) or job.id in (cancel, follow)).show(as_json)


@commands.command()
def status(as_json: Json = False) -> None:
    """Show the server, the counts of reads, and the space in use."""
    with connection.connect() as server:
        tables.show_status(server.GetStatus(pb.StatusRequest()), as_json)


@commands.command()
def explain(paths: Paths = None, show_all: Everything = False, as_json: Json = False) -> None:
    """Show how a file is read, what each candidate layout would cost, and the reason for the choice."""
    from sds.client.cli import explanation

    request = pb.ListRequest(paths=scope(paths))
    with connection.connect() as server:
        answer = list(events.follow(server.Explain(request)))
    explanation.show(answer, request.paths, show_all, as_json)


@commands.command()
def report(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", parser=typed_path, help="Where to write it.")
    ] = Path("sds-report.html"),
) -> None:
    """Write one HTML page: reads served, hot datasets, space used, predicted against measured cost."""
    from sds.client.output.streams import open_stream
    from sds.client.report.page import page

    with connection.connect() as server:
        assessments = events.assessments(events.follow(server.Explain(pb.ListRequest())))
        text = page(
            server.GetStatus(pb.StatusRequest()), assessments, server.ListReplicas(pb.ListRequest()).replicas
        )
    try:
        with open_stream(output) or output.open("wb") as file:
            file.write(text.encode())
    except OSError as error:
        raise SdsError(f"cannot write {output}: {error.strerror}; give --output another path") from error
    print(f"Wrote {output}", file=sys.stderr)
