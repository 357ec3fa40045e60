"""The environment that puts a program under SDS."""

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sds.core.errors import SdsError
from sds.core.home import Home
from sds.core.user_input import typed_path

SHIM = Path(__file__).parent / "lib" / "libsds_shim.so"
_HOME_DEADLINE_SECONDS = 2


def _other_preloads(environment: Mapping[str, str]) -> list[str]:
    entries = re.split("[ :]", environment.get("LD_PRELOAD", ""))
    return [entry for entry in entries if entry and Path(entry).name != SHIM.name]


def _create_if_possible(home: Home) -> None:
    """With a home that cannot be written, or that hangs, the program still runs."""

    def create() -> None:
        with suppress(SdsError):
            home.create()

    thread = threading.Thread(target=create, daemon=True)
    thread.start()
    thread.join(_HOME_DEADLINE_SECONDS)


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to `environment`. Paths are made absolute, since the program may change its folder."""
    if (routing := environment.get("SDS_ROUTE", "")) not in ("", "auto", "always", "never"):
        raise SdsError(f"SDS_ROUTE is {routing!r}; set it to auto, always or never")
    if ":" in str(SHIM):
        raise SdsError(
            f"the loader cannot preload from {SHIM.parent}, as the path has a colon; install SDS elsewhere"
        )
    home = Home.from_environment()
    _create_if_possible(home)
    result = {"SDS_HOME": str(home.root)}
    if log := environment.get("SDS_LOG"):
        result["SDS_LOG"] = str(typed_path(log).absolute())
    shim = str(SHIM)
    if " " in shim:  # which separates entries in LD_PRELOAD, but not in the search path
        shim = SHIM.name
        result["LD_LIBRARY_PATH"] = ":".join(
            filter(None, [environment.get("LD_LIBRARY_PATH"), str(SHIM.parent)])
        )
    # Last, since a sanitizer's runtime insists on being first.
    result["LD_PRELOAD"] = ":".join([*_other_preloads(environment), shim])
    return result


def without_client(environment: Mapping[str, str]) -> dict[str, str]:
    """For the server and its jobs, whose own reads must be neither traced nor redirected."""
    return {**environment, "LD_PRELOAD": ":".join(_other_preloads(environment))}
