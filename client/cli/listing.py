"""The commands that only tell."""

import typer

from sds.client.cli.options import Json, Paths, encoded

commands = typer.Typer()


@commands.command()
def patterns(paths: Paths = None, as_json: Json = False) -> None:
    """List how datasets are read, the most time-consuming first."""
    from sds.client.cli import tables
    from sds.client.connection import connect
    from sds.proto.service_pb2 import ListRequest

    with connect() as server:
        tables.patterns(server.ListPatterns(ListRequest(paths=encoded(paths))).usages).show(as_json)


@commands.command()
def replicas(paths: Paths = None, as_json: Json = False) -> None:
    """List the replicas."""
    from sds.client.cli import tables
    from sds.client.connection import connect
    from sds.proto.service_pb2 import ListRequest

    with connect() as server:
        tables.replicas(server.ListReplicas(ListRequest(paths=encoded(paths))).replicas).show(as_json)


@commands.command()
def jobs(as_json: Json = False) -> None:
    """List the latest MPI jobs."""
    from sds.client.cli import tables
    from sds.client.connection import connect
    from sds.proto.service_pb2 import ListRequest

    with connect() as server:
        tables.jobs(server.ListJobs(ListRequest()).jobs).show(as_json)


@commands.command()
def status(as_json: Json = False) -> None:
    """Show the server, the counts of reads, and the space in use."""
    from sds.client.cli import tables
    from sds.client.connection import connect
    from sds.proto.service_pb2 import StatusRequest

    with connect() as server:
        tables.show_status(server.GetStatus(StatusRequest()), as_json)
