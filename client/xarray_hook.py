"""Under `sds run`, sds-xarray.pth has this wait for xarray's import, and then step in at two places."""

import sys

TYPE_CHECKING = False  # importing `typing` would slow down every start of Python
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def _serve_archives(api: "ModuleType") -> None:
    from functools import wraps

    original = getattr(api, "open_mfdataset", None)
    if original is None:
        return

    @wraps(original)
    def open_mfdataset(*arguments: "Any", **options: "Any") -> "Any":
        try:
            from sds.client.archives.unchanged import open_if_safe

            opened = open_if_safe(original, arguments, options)
        except Exception:
            opened = None
        return original(*arguments, **options) if opened is None else opened

    vars(api)["open_mfdataset"] = open_mfdataset


def _note_sources(api: "ModuleType") -> None:
    """Where `open_dataset` gives a variable to dask."""
    original = getattr(api, "_maybe_chunk", None)
    if original is None:
        return

    def chunk(*arguments: "Any", **options: "Any") -> "Any":
        from contextlib import suppress

        is_plain = not options.get("from_array_kwargs")  # which may have a lock, or another way to read
        chunked = original(*arguments, **options)
        with suppress(Exception):
            if is_plain and chunked.chunks is not None:
                from sds.client.archives.small_tasks import note_source

                note_source(chunked.data, arguments[1])
        return chunked

    vars(api)["_maybe_chunk"] = chunk


class _Finder:
    """`xarray` takes the function from the module that defines it, so it is replaced there."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name != "xarray.backends.api":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_replace(module: "ModuleType") -> None:
                execute(module)
                _serve_archives(module)
                _note_sources(module)

            vars(spec.loader)["exec_module"] = execute_and_replace
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):  # `site` may come by twice
        sys.meta_path.insert(0, _Finder())
