"""`sds config`. It is a program of its own, since a server does not start on a file that needs mending."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit

from sds.core.errors import SdsError
from sds.core.home.lease import Standing, Watch
from sds.core.home.paths import Home
from sds.core.text.wording import names_text, size_text
from sds.server.settings import Settings, load_settings
from sds.server.settings_file import parse_settings, settings_text, table_of

_DEFAULTS = asdict(Settings())
_OPTIONS = "scheduler_options"
_CHOSEN = ("budget", "keep_free", "codec", "launcher", "ranks", "memory")  # unless they are set
_SIZES = ("budget", "keep_free", "stripe_size", "tile_cache", "memory")


def _shown(key: str, value: object) -> str:
    if value is None or value in ([], {}):
        return "(chosen by SDS)" if key in _CHOSEN else "(not set)"
    if isinstance(value, int) and key in _SIZES:
        return size_text(value)
    return (
        f"{value:g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
    )


def _split(key: str) -> tuple[str, str]:
    """The setting, and the scheduler's directive if there is one."""
    name, _, directive = key.partition(".")
    name = name.lower().replace("-", "_")
    if name not in _DEFAULTS or (directive and name != _OPTIONS):
        raise SdsError(
            f"{key!r} is not a setting; use {names_text(list(_DEFAULTS), name, 3)}; `sds config` lists all"
        )
    return name, directive


def show(home: Home, key: str, as_json: bool) -> None:
    values = asdict(load_settings(home.settings))
    if key:
        name, directive = _split(key)
        value = values[name].get(directive) if directive else values[name]
        print(json.dumps(value) if as_json else _shown(name, value))
    elif as_json:
        print(json.dumps(values, indent=2))
    else:
        changed = [name for name, value in values.items() if value != _DEFAULTS[name]]
        for name in dict.fromkeys([*changed, *values]):
            print(f"{'set' if name in changed else 'default':9}{name} = {_shown(name, values[name])}")


def _value_of(name: str, words: Sequence[str]) -> object:
    default, text = _DEFAULTS[name], " ".join(words)
    if isinstance(default, list) and not text.startswith("["):
        return [str(Path(os.path.expanduser(word)).absolute()) for word in words]  # noqa: PTH111
    with suppress(ValueError):
        return tomlkit.value(text.lower() if isinstance(default, bool) else text)
    return text


def _replace(home: Home, text: str) -> None:
    path = home.settings.resolve()
    with tempfile.TemporaryDirectory(prefix=".sds-", dir=path.parent) as folder:
        (draft := Path(folder, path.name)).write_text(text, "utf-8")
        draft.chmod(0o666 & ~home.umask)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def _mistake_in(text: str, home: Home) -> str:
    try:
        parse_settings(text, home.settings)
    except SdsError as error:
        return str(error)
    return ""


def change(home: Home, key: str, words: Sequence[str]) -> None:
    """With no words, the key gets its default again. Comments and all other lines stay."""
    home.create()
    before = settings_text(home.settings) if home.settings.exists() else ""
    table_of(before, home.settings)
    document: Any = tomlkit.parse(before)
    name, directive = (key, "") if key in document and not words else _split(key)
    options = document[_OPTIONS] if isinstance(document.get(_OPTIONS), dict) else {}
    if directive and words:
        document.setdefault(_OPTIONS, tomlkit.table())[directive] = " ".join(words)
    elif directive:
        options.pop(directive, None)
    else:
        if name != "account" or name not in document:  # a setting may stand below that heading
            options.pop(name, None)
        document.update({name: _value_of(name, words)}) if words else document.pop(name, None)
    after = tomlkit.dumps(document)
    # A file with several mistakes is mended by unsetting one key after the other.
    if (mistake := _mistake_in(after, home)) and (words or not _mistake_in(before, home)):
        raise SdsError(f"{mistake}; nothing was changed")
    _replace(home, after)
    if (watch := Watch(home)).poll() is Standing.HELD and watch.holder and not watch.holder.transient:
        print("The running server reads it at its next start: `sds server stop; sds server start`.")


def main(action: str, key: str, *words: str) -> None:
    home = Home.from_environment()
    try:
        change(home, key, words) if action == "change" else show(home, key, as_json=action == "json")
    except SdsError as error:
        sys.exit(f"sds: {error}")
    except OSError as error:
        sys.exit(f"sds: {home.unusable(error)}")
    except UnicodeEncodeError:
        sys.exit("sds: a setting has to be UTF-8 text; nothing was changed")


if __name__ == "__main__":
    main(*sys.argv[1:])
