"""The commands that make and check replicas."""

import os
import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import product
from typing import Annotated

import typer

from sds.client.cli.deferred import connection, events, pb, tables
from sds.client.cli.options import (
    Everything,
    Json,
    Memory,
    Paths,
    Ranks,
    Sources,
    memory_bytes,
    numbers,
    printable,
    scope,
    sources,
)
from sds.core.errors import SdsError

commands = typer.Typer()

Datasets = Annotated[
    list[str], typer.Option(metavar="NAME", help="The dataset's path in the file. May be repeated.")
]
_PROBLEMS_SHOWN = 5
_WHOLE_AXIS = 10**18  # longer than any axis that can be typed, and the server clips a tile to the shape


class TileOrder(StrEnum):
    ROW_MAJOR = "row-major"
    HILBERT = "hilbert"


class Codec(StrEnum):
    NONE = "none"
    AUTO = "auto"
    SPEED = "speed"
    RATIO = "ratio"


def _job_options(ranks: int | None, memory: str | None) -> "pb.JobOptions":
    return pb.JobOptions(ranks=ranks or 0, memory_bytes=memory_bytes(memory))


def _with_colons(stream: Iterable["pb.Event"]) -> Iterator["pb.Event"]:
    """A problem quotes the tile as it was typed."""
    for event in stream:
        if event.problem:
            event.problem = event.problem.replace(str(_WHOLE_AXIS), ":")
        yield event


@commands.command()
def optimize(
    paths: Paths = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be built and dropped.")
    ] = False,
    show_all: Everything = False,
    ranks: Ranks = None,
    memory: Memory = None,
) -> None:
    """Build the replicas that the traced reads call for, and wait for them."""
    from sds.client.cli import verdicts

    request = pb.OptimizeRequest(paths=scope(paths), dry_run=dry_run, options=_job_options(ranks, memory))
    with connection.connect() as server:
        verdicts.show(server.Optimize(request), request.paths, dry_run, show_all)


@commands.command()
def reorganize(
    files: Sources,
    dataset: Datasets,
    order: Annotated[
        str | None, typer.Option(metavar="2,0,1", help="The source's axes, from slowest to fastest.")
    ] = None,
    tile: Annotated[
        str | None,
        typer.Option(
            metavar="64,8,8", help="The tile's shape, in the source's axis order; : is the whole axis."
        ),
    ] = None,
    tile_order: Annotated[
        TileOrder, typer.Option(help="The order in which tiles are stored.")
    ] = TileOrder.ROW_MAJOR,
    codec: Annotated[
        Codec | None,
        typer.Option(
            show_default=False,
            help="Compress tiles: for the least read time here, for fast decoding, or for size. "
            "By default, only if the replica would be over three times the size of its source.",
        ),
    ] = None,
    split_fields: Annotated[
        bool, typer.Option("--split-fields", help="Store the members of a compound type apart.")
    ] = False,
    sort_by: Annotated[
        str,
        typer.Option(
            metavar="COLUMN",
            show_default=False,
            help="Sort a table's rows. NAME may then be a group of columns.",
        ),
    ] = "",
    ranks: Ranks = None,
    memory: Memory = None,
) -> None:
    """Build a replica in a layout of your choice, and wait for it.

    Several files, or a NAME with * such as 'step_*/temp', are time steps: they are merged into one replica.

    What you leave out is chosen for the traced reads, if there are any. The replica is kept until its data
    changes or you drop it.
    """
    from sds.proto import array_pb2

    layout = array_pb2.Layout(
        order=numbers("--order", order, "2,0,1"),
        tile=numbers("--tile", tile, "64,8,8 or :,8,8", whole=_WHOLE_AXIS),
        tile_order=array_pb2.TileOrder.Value(tile_order.name),
        codec=array_pb2.Codec.Value((codec or Codec.NONE).name),
        split_fields=split_fields,
        sort_by=os.fsencode(sort_by),
    )
    request = pb.ReorganizeRequest(
        files=sources(files),
        datasets=map(os.fsencode, dataset),
        layout=layout,
        choose_codec=codec is None,
        options=_job_options(ranks, memory),
    )
    with connection.connect() as server:
        events.show(_with_colons(server.Reorganize(request)))


@commands.command()
def hint(
    files: Sources,
    dataset: Datasets,
    shape: Annotated[
        str, typer.Option(metavar=":,1,1", help="Elements of one read on each axis; : is the whole axis.")
    ],
    stride: Annotated[str | None, typer.Option(metavar="1,2,2", help="The step between them.")] = None,
    reads: Annotated[
        int,
        typer.Option(
            min=0, max=10**12, metavar="N", help="How many such reads to expect. 0 withdraws the hint."
        ),
    ] = 1000,
) -> None:
    """Declare how a dataset will be read, instead of tracing a program.

    With many files, SHAPE is that of a read in each one, and `sds optimize` may merge them into one replica.
    """
    import grpc

    from sds.client.cli.grouping import group_text, grouped
    from sds.core.arrays.source import is_below

    lengths = numbers("--shape", shape, ":,1,1", whole=0)
    if lengths.count(0) > shape.count(":"):
        raise SdsError(f"--shape {shape!r} reads nothing; write : for a whole axis, like :,1,1")
    request = pb.HintRequest(
        lengths=lengths,
        strides=numbers("--stride", stride, "1,2,2"),
        reads=reads,
    )
    paths, noted, problems = sources(files), [], []
    with connection.connect() as server:
        for request.file, request.dataset in product(paths, map(os.fsencode, dataset)):
            try:
                noted.append(server.Hint(request))
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                    raise
                problems.append(error.details())  # one odd file does not hold up the others
        ignored = server.Ignore(pb.IgnoreRequest()).paths
    for group in grouped(noted, lambda usage: usage.dataset, lambda _: 0, lambda _: None):
        where = group_text([usage.dataset for usage in group])
        is_ignored = all(is_below(usage.dataset.source.path, ignored) for usage in group)
        then = "`sds optimize` acts on it" + " only after `sds ignore --undo`" * is_ignored
        print(
            f"Noted for {where}: {group[0].pattern_names[-1]}. {then}."
            if reads
            else f"Withdrew the hint for {where}."
        )
    if len(problems) > _PROBLEMS_SHOWN + 1:
        problems[_PROBLEMS_SHOWN:] = [f"{len(problems) - _PROBLEMS_SHOWN:,} more hints were refused"]
    for problem in problems[:-1]:
        print(f"sds: {problem}", file=sys.stderr)
    if problems:
        raise SdsError(problems[-1])


@commands.command()
def calibrate(ranks: Ranks = None, as_json: Json = False) -> None:
    """Measure reads on the storage of SDS_HOME, and fit the cost models again.

    It happens by itself on first need. Repeat it when the storage has changed, or was busy then.
    """
    request = pb.CalibrateRequest(options=_job_options(ranks, None))
    with connection.connect() as server:
        results = list(events.follow(server.Calibrate(request)))
        in_use = server.GetStatus(pb.StatusRequest()).model.name
    tables.models(results[-1].calibration, in_use).show(as_json)


@commands.command()
def verify(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="By default, all replicas.")
    ] = None,
) -> None:
    """Check every tile's checksum, and retire the replicas that are damaged.

    The exit status is 1 if damage was found.
    """
    with connection.connect() as server:
        events.show(server.Verify(pb.VerifyRequest(ids=printable(ids or []))))
