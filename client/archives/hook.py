"""Under `sds run`, sds-xarray.pth has this wait for xarray and h5py, and wrap their ways to open files."""

import os
import sys
import time

TYPE_CHECKING = False  # importing `typing` would slow down every start of Python
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from contextlib import ExitStack
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Function = Callable[..., Any]

SLOW_GROUPS_SECONDS = 0.2  # a few times what it takes to import the rest
_MOST_TIMED_FILES = 4096
# As an unknown release of fsspec may cause. Others come from the program's signal handlers, during a request.
_BUGS = AttributeError, ImportError, LookupError, RuntimeError, TypeError, ValueError


def record(outcome: str, details: str = "", of_groups: bool = False) -> None:
    """For `sds run --report` and SDS_LOG. It is here so that it works even if the rest cannot be imported."""
    from contextlib import suppress

    folder, pid = os.environ.get("SDS_REPORT_FOLDER"), os.getpid()
    counts = folder and f"{folder}/{os.uname().nodename}-{pid}.{'groups' if of_groups else 'xarray'}"
    key = "groups" if of_groups else "open_mfdataset"
    for path, start in (counts, ""), (os.environ.get("SDS_LOG"), f"pid={pid} {key}="):
        if path:
            with suppress(OSError), open(path, "a") as file:  # noqa: PTH123
                file.write(f"{start}{outcome}{details}\n")


def record_bug(error: Exception) -> None:
    """The program goes on with xarray alone."""
    from traceback import format_exception

    record("internal_error", f" traceback={''.join(format_exception(error))!a}")


def at_end(call: "ExitStack", function: "Function") -> None:
    """A bug in it must not take the place of the call's result or exception."""

    def guarded() -> None:
        try:
            function()
        except Exception as error:
            record_bug(error)

    call.callback(guarded)


def in_xarrays_folder(function: "Function") -> "Function":
    """xarray lays a warning to the first caller outside its folder, which must stay the program."""
    function.__code__ = function.__code__.replace(co_filename=f"{sys.modules['xarray'].__path__[0]}/<sds>")
    return function


def as_xarrays(function: "Function", original: "Function") -> "Function":
    from functools import wraps

    return wraps(original)(in_xarrays_folder(function))


def _serving_archives(original: "Function") -> "Function":
    def open_mfdataset(*arguments: "Any", **options: "Any") -> "Any":
        from contextlib import ExitStack

        with ExitStack() as call:
            try:
                from sds.client.archives.unchanged import open_if_safe

                if (opened := open_if_safe(original, arguments, options, call)) is not None:
                    return opened
            except Exception as error:
                record_bug(error)
            return original(*arguments, **options)

    return open_mfdataset


def _serving_groups(original: "Function") -> "Function":
    def open_groups(*arguments: "Any", **options: "Any") -> "Any":
        from contextlib import ExitStack

        with ExitStack() as call:
            try:
                from sds.client.archives.unchanged import stand_in_if_safe

                stand_in_if_safe(arguments, options, original.__name__, call)
            except Exception as error:
                record_bug(error)
            return original(*arguments, **options)

    return in_xarrays_folder(open_groups)


def _serving_trees(original: "Function") -> "Function":
    """With netCDF4, most of the time goes into building the tree, which no record can save."""
    served = _serving_groups(original)

    def open_tree(*arguments: "Any", **options: "Any") -> "Any":
        return (served if options.get("engine") == "h5netcdf" else original)(*arguments, **options)

    return open_tree


def _serving_slow_groups(original: "Function") -> "Function":
    """Until the groups of one file have taken long, nothing is imported or recorded."""
    served = _serving_groups(original)
    seconds_by_file: dict[object, float] = {}

    def open_group(*arguments: "Any", **options: "Any") -> "Any":
        path = arguments[0] if arguments else options.get("filename_or_obj")
        if not isinstance(path, str | os.PathLike):
            return original(*arguments, **options)
        name, began = os.fspath(path), time.monotonic()
        if seconds_by_file.get(name, -1) >= SLOW_GROUPS_SECONDS:
            return served(*arguments, **options)
        dataset = original(*arguments, **options)
        if len(seconds_by_file) > _MOST_TIMED_FILES:
            seconds_by_file.clear()
        before = seconds_by_file.get(name)  # the first open may have had to import the engine
        seconds_by_file[name] = 0 if before is None else before + time.monotonic() - began
        return dataset

    return in_xarrays_folder(open_group)


def _serving_files(original: "Function") -> "Function":
    open_group = _serving_slow_groups(original)

    def open_dataset(*arguments: "Any", **options: "Any") -> "Any":
        dataset = (original if options.get("group") is None else open_group)(*arguments, **options)
        if options.get("chunks") is not None:
            try:
                from sds.client.archives.unchanged import note_if_safe

                note_if_safe(dataset, arguments, options)
            except Exception as error:
                record_bug(error)
        return dataset

    return open_dataset


def is_fsspecs(file: object) -> bool:
    spec = sys.modules.get("fsspec.spec")
    is_wanted = os.environ.get("SDS_OBJECT_STORES") == "1" and os.environ.get("SDS_ROUTE") != "never"
    return is_wanted and spec is not None and isinstance(file, spec.AbstractBufferedFile)


def _wrap_h5py(h5py: "ModuleType") -> None:
    def set_driver(access: "Any", **options: "Any") -> None:
        if is_fsspecs(file := options.get("fileobj")):
            try:
                from sds.core.remote.files import served

                file = served(file)
            except _BUGS as error:
                record_bug(error)
        access.set_fileobj_driver(h5py.h5fd.fileobj_driver, file)

    if hasattr(getattr(h5py, "h5fd", None), "fileobj_driver"):
        h5py.register_driver("fileobj", set_driver)


def _wrap_magic_number() -> None:
    """fsspec would fetch a whole block for it."""
    name = "read_magic_number_from_file"
    modules = [sys.modules.get(f"xarray.{each}") for each in ("core.utils", "backends.h5netcdf_")]
    if (original := getattr(modules[0], name, None)) is None:
        return

    def read_magic_number(filename_or_obj: "Any", count: int = 8) -> "Any":
        if is_fsspecs(filename_or_obj):
            try:
                from sds.core.remote.files import first_bytes

                if (found := first_bytes(filename_or_obj, count)) is not None:
                    return found
            except _BUGS as error:
                record_bug(error)
        return original(filename_or_obj, count)

    for module in modules:
        if getattr(module, name, None) is original:
            setattr(module, name, read_magic_number)


def _wrap_xarray(xarray: "ModuleType") -> None:
    if os.environ.get("SDS_OPEN_MFDATASET") != "1":
        return
    _wrap_magic_number()
    for name, wrapped in [
        ("open_mfdataset", _serving_archives),
        ("open_dataset", _serving_files),
        ("open_datatree", _serving_trees),
        ("open_groups", _serving_trees),
    ]:
        if (original := getattr(xarray, name, None)) is not None:
            function = as_xarrays(wrapped(original), original)
            for module in xarray, sys.modules[original.__module__]:  # pickle finds it in the second
                vars(module)[name] = function


_WRAPPERS = {"h5py": _wrap_h5py, "xarray": _wrap_xarray}


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name not in _WRAPPERS:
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
                    _WRAPPERS[name](module)

            vars(spec.loader)["exec_module"] = execute_and_wrap
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):  # `site` may come by twice
        sys.meta_path.insert(0, _Finder())
