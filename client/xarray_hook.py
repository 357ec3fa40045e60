"""Under `sds run`, sds-xarray.pth has this wait for xarray's import, and then replace `open_mfdataset`."""

import sys

TYPE_CHECKING = False  # importing `typing` would slow down every start of Python
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def _replace_in(api: "ModuleType") -> None:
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
                _replace_in(module)

            vars(spec.loader)["exec_module"] = execute_and_replace
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):  # `site` may come by twice
        sys.meta_path.insert(0, _Finder())
