"""The commands that give data."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from sds.client.cli.options import File, one_file
from sds.core.text.user_input import typed_path

commands = typer.Typer()

_ROWS_ON_A_TERMINAL = 40


@commands.command(context_settings={"ignore_unknown_options": True})  # a condition may begin with a minus
def query(
    file: File,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A compound dataset, or a group of datasets of one length.")
    ],
    where: Annotated[
        str, typer.Argument(metavar="CONDITION", help='Such as "energy > 6.9 and -1 < x <= 1".')
    ],
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="By default, all.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", parser=typed_path, help="Ending in .h5, .npz or .csv."
        ),
    ] = None,
    decode: Annotated[
        bool,
        typer.Option("--decode", help="Apply scale_factor and add_offset, and take fill values for NaN."),
    ] = False,
) -> None:
    """Find the rows of a table that meet a condition, in their original order.

    It works with no replica and no server. Queries are traced, so `sds optimize` can sort for them.
    """
    from sds.client.output.saving import saving
    from sds.client.queries.decoding import StoredValuesWarning
    from sds.client.queries.execution import Result, query
    from sds.client.queries.output import row_count, table_text, writer_for

    def answer() -> Result:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", StoredValuesWarning)
            result = query(file, name, where, wanted, decode)
        for warning in caught:
            print(f"Warning: {warning.message}", file=sys.stderr)
        return result

    file = one_file(file)
    wanted = (
        None if columns is None else [column.strip() for column in columns.strip().rstrip(",").split(",")]
    )
    if output is not None:
        write = writer_for(output)
        with saving(output, [file]) as path:
            write(result := answer(), path)
        print(f"Wrote {row_count(result):,} rows to {output}", file=sys.stderr)
        return
    result, limit = answer(), _ROWS_ON_A_TERMINAL if sys.stdout.isatty() else None
    print(table_text(result, limit))
    if limit is not None:
        print(
            f"{row_count(result):,} rows" + "; --output or a pipe gets them all" * (row_count(result) > limit)
        )


@commands.command()
def export(
    replica_id: Annotated[str, typer.Argument(metavar="ID", help="From `sds replicas`.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", parser=typed_path, help="The HDF5 file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write a replica as an ordinary HDF5 file, with the source's attributes and its tiles as chunks.

    A netCDF variable is written as netCDF-4, with its dimensions and coordinates.
    """
    from sds.client.control.connection import connect
    from sds.client.export import export
    from sds.client.output.saving import saving
    from sds.core.arrays.source import sources_of
    from sds.core.errors import SdsError
    from sds.core.home.paths import find_replicas
    from sds.proto.service_pb2 import ListRequest

    with connect() as server:
        (replica,) = find_replicas(server.ListReplicas(ListRequest()).replicas, [replica_id])
    with saving(file, [Path(os.fsdecode(source.path)) for source in sources_of(replica.manifest)]) as path:
        if file.exists() and not force:
            raise SdsError(f"{file} exists; give another name, or --force")
        notes = export(replica.manifest, Path(os.fsdecode(replica.path)), path)
    print(*notes, f"Wrote {file}", sep="\n", file=sys.stderr)
