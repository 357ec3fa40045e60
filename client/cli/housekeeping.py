"""The commands that remove things, keep them away, and change the settings."""

import os
import re
from typing import TYPE_CHECKING, Annotated

import typer

from sds.client.cli.deferred import connection, events, pb
from sds.client.cli.options import Json, Paths, printable, scope, typed_source
from sds.core.errors import SdsError
from sds.core.home.paths import replica_name
from sds.core.text.wording import count_text, dataset_text, name_text, size_text

if TYPE_CHECKING:
    from sds.proto.service_pb2_grpc import SdsStub

commands = typer.Typer()

_ID_LENGTH = len(replica_name(0))


def _ids_of(server: "SdsStub", *paths: str) -> list[str]:
    listed = server.ListReplicas(pb.ListRequest(paths=scope(list(map(typed_source, paths)))))
    return [replica_name(replica.manifest.id) for replica in listed.replicas]


def _ids_named(server: "SdsStub", word: str) -> list[str]:
    if re.fullmatch("[0-9a-fA-F]*", word):  # a folder may be named 2024
        if len(word) == _ID_LENGTH or not os.path.lexists(word):
            return [word]
        if any(name.startswith(word.lower()) for name in _ids_of(server)):
            raise SdsError(
                f"{word} is a path, and also begins a replica's id; write ./{word}, or the whole id"
            )
    return _ids_of(server, word)


def _ids_to_drop(server: "SdsStub", words: list[str]) -> list[str]:
    """Some files of an archive may have no replica, whether a glob names them or the shell does."""
    named = {word: _ids_named(server, word) for word in words}
    ids = [found for each in named.values() for found in each]
    for word, found in named.items():
        if not found and not (ids and all(map(os.path.lexists, scope([typed_source(word)])))):
            raise SdsError(
                f"no replica has the id or the source {printable([word])[0]!r}; `sds replicas` lists them"
            )
    return ids


@commands.command()
def drop(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID|PATH]...",
            help="An id from `sds replicas` or its beginning; or a source file, a folder or a quoted glob.",
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove all replicas.")] = False,
) -> None:
    """Remove replicas. Sources are never touched.

    The traced reads are kept, so `sds optimize` may build a replica again. `sds ignore` prevents that.
    """
    if everything == bool(names):
        misuse = "give either ids and paths, or --all"
        raise SdsError(f"{misuse}; see `sds drop --help`") from typer.BadParameter(misuse)
    with connection.connect() as server:
        ids = _ids_to_drop(server, names) if names else _ids_of(server)
        dropped = server.Drop(pb.DropRequest(ids=ids)).replicas
    for replica in dropped:
        name, source = replica_name(replica.manifest.id), dataset_text(replica.manifest.dataset)
        print(f"Dropped {name} ({size_text(replica.bytes)}) of {source}")
    if not dropped:
        print("There are no replicas.")


@commands.command()
def clear() -> None:
    """Remove all replicas, and forget all traces and hints. Sources are never touched.

    Jobs are cancelled. The settings, the ignored paths and the cost model stay.
    """
    with connection.connect() as server:
        sizes = [
            e.dropped.bytes for e in events.follow(server.Clear(pb.ClearRequest())) if e.HasField("dropped")
        ]
    removed = f"{count_text(len(sizes), 'replica')} ({size_text(sum(sizes))})"
    print(f"Removed {removed}, and forgot all traces and hints.")


@commands.command()
def ignore(
    paths: Paths = None,
    undo: Annotated[bool, typer.Option("--undo", help="Stop ignoring them.")] = False,
    as_json: Json = False,
) -> None:
    """Build no replicas of these files, or of any in these folders. With no PATH, list what is ignored.

    Replicas that exist stay until you drop them, and `sds reorganize` still builds what you ask for.
    """
    import json

    from sds.core.arrays.source import resolved

    if undo and not paths:
        raise SdsError("--undo needs a PATH; `sds ignore` lists them")
    given = scope(paths)
    with connection.connect() as server:
        ignored = server.Ignore(pb.IgnoreRequest(paths=given, undo=undo)).paths
        held = server.ListReplicas(pb.ListRequest(paths=given)).replicas if given and not undo else ()
    if as_json:
        print(json.dumps(list(map(os.fsdecode, ignored)), indent=2))
    elif not given:
        print("\n".join(map(name_text, ignored)) or "Nothing is ignored.")
    else:
        what = name_text(resolved(given[0])) if len(given) == 1 else count_text(len(given), "path")
        left = f" `sds drop PATH` removes the {count_text(len(held), 'replica')} built so far." * bool(held)
        print(f"No longer ignoring {what}." if undo else f"Ignoring {what}.{left}")


@commands.command(context_settings={"ignore_unknown_options": True})
def config(
    key: Annotated[str, typer.Argument(metavar="[KEY]", show_default=False, help="Such as budget.")] = "",
    value: Annotated[
        list[str] | None, typer.Argument(metavar="[VALUE]...", help="Such as 500G. A list takes several.")
    ] = None,
    unset: Annotated[bool, typer.Option("--unset", help="Give KEY its default again.")] = False,
    as_json: Json = False,
) -> None:
    """Show all settings, show one, or set one. They are kept in config.toml in SDS_HOME.

    A scheduler's directive is a KEY such as scheduler_options.mem-per-cpu.
    """
    key, equals, first = key.partition("=")
    words = [first] * bool(first) + (value or [])
    words = words[1:] if words[:1] == ["="] else words
    if (unset and (words or not key)) or (equals and not words):
        raise SdsError("write `sds config KEY VALUE`, or `sds config --unset KEY`")
    action = "change" if words or unset else "json" if as_json else "show"
    connection.become("sds.server.configuration", action, key.strip(), *words)
