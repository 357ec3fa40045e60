"""The environment that puts a program under SDS."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sds.core.errors import SdsError
from sds.core.home.client_settings import variables_of
from sds.core.home.deadline import ask_home
from sds.core.home.paths import Home
from sds.core.text.user_input import typed_path

SHIM = Path(__file__).parents[1] / "lib" / "libsds_shim.so"
AUDITOR = SHIM.with_name("libsds_auditor.so")


def _other_preloads(environment: Mapping[str, str]) -> list[str]:
    entries = re.split("[ :]", environment.get("LD_PRELOAD", ""))
    return [entry for entry in entries if entry and Path(entry).name != SHIM.name]


def _other_auditors(environment: Mapping[str, str]) -> list[str]:
    entries = environment.get("LD_AUDIT", "").split(":")
    return [entry for entry in entries if entry and Path(entry).name != AUDITOR.name]


def _can_audit() -> bool:
    """An older loader would slow down every call between libraries, and miss the early bindings."""
    version = re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")
    return [int(part) for part in version[:2]] >= [2, 35]


def _prepare(home: Home) -> dict[str, str]:
    """Returns its settings as variables."""
    with suppress(SdsError):
        home.create()
    return settings_of(home)


def settings_of(home: Home) -> dict[str, str]:
    return variables_of(home.settings)


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to `environment`. Paths are made absolute, since the program may change its folder."""
    if (routing := environment.get("SDS_ROUTE", "")) not in ("", "auto", "always", "original", "never"):
        raise SdsError(f"SDS_ROUTE is {routing!r}; set it to auto, always, original or never")
    if ":" in str(SHIM):
        raise SdsError(
            f"the loader cannot preload from {SHIM.parent}, as the path has a colon; install SDS elsewhere"
        )
    home = Home.from_environment()
    settings = {"SDS_OPEN_MFDATASET": "1", "SDS_OBJECT_STORES": "1"} | (
        ask_home(lambda: _prepare(home)) or {}
    )
    result = {name: value for name, value in settings.items() if name not in environment}
    result["SDS_HOME"] = str(home.root)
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
    if {**environment, **result}.get("SDS_AUDIT") != "0" and _can_audit():
        result["LD_AUDIT"] = ":".join([*_other_auditors(environment), str(AUDITOR)])
    return result


def without_client(environment: Mapping[str, str]) -> dict[str, str]:
    """For the server and its jobs, whose own reads must be neither traced nor redirected."""
    others = {"LD_PRELOAD": _other_preloads(environment), "LD_AUDIT": _other_auditors(environment)}
    return {**environment, **{name: ":".join(entries) for name, entries in others.items()}}
