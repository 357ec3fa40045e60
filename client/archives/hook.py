"""Under `sds run`, sds-xarray.pth has this wait for xarray's import, and then wrap two of its functions."""

import sys

TYPE_CHECKING = False  # importing `typing` would slow down every start of Python
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Function = Callable[..., Any]


def _serving_archives(original: "Function") -> "Function":
    def open_mfdataset(*arguments: "Any", **options: "Any") -> "Any":
        try:
            from sds.client.archives.unchanged import open_if_safe

            opened = open_if_safe(original, arguments, options)
        except Exception:
            opened = None
        return original(*arguments, **options) if opened is None else opened

    return open_mfdataset


def _noting_sources(original: "Function") -> "Function":
    def open_dataset(*arguments: "Any", **options: "Any") -> "Any":
        from contextlib import suppress

        dataset = original(*arguments, **options)
        if options.get("chunks") is not None:
            with suppress(Exception):
                from sds.client.archives.unchanged import note_if_safe

                note_if_safe(dataset, arguments, options)
        return dataset

    return open_dataset


def _wrap(xarray: "ModuleType") -> None:
    from functools import wraps

    for name, wrapped in ("open_mfdataset", _serving_archives), ("open_dataset", _noting_sources):
        if (original := getattr(xarray, name, None)) is not None:
            function = wrapped(original)
            # xarray lays a warning to the first caller outside its folder, which must stay the program.
            function.__code__ = function.__code__.replace(co_filename=f"{xarray.__path__[0]}/<sds>")
            for module in xarray, sys.modules[original.__module__]:  # pickle finds it in the second
                vars(module)[name] = wraps(original)(function)


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name != "xarray":
            return None
        others = (
            each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec")
        )
        spec = next(filter(None, (each.find_spec(name, path) for each in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_wrap(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    _wrap(module)

            vars(spec.loader)["exec_module"] = execute_and_wrap
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):  # `site` may come by twice
        sys.meta_path.insert(0, _Finder())
