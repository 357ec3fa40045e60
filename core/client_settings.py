"""The settings that a reader needs even where no server has ever run, as variables for the read path."""

import tomllib
from contextlib import suppress
from pathlib import Path

from sds.core.user_input import LEAST_BARE_MEMORY, typed_size


def variables_of(settings: Path) -> dict[str, str]:
    """A mistake in the file stops no program. Every command that starts a server reports it."""
    variables = {}
    with suppress(OSError, ValueError, TypeError):
        table = tomllib.loads(settings.read_text("utf-8-sig"))
        table = table.get("scheduler_options", {}) | table  # people append below that table
        for switch in ("accelerate", "audit", "open_mfdataset"):
            if table.get(switch, True) is not True:
                variables[f"SDS_{switch.upper()}"] = "0"
        if "tile_cache" in table:
            variables["SDS_TILE_CACHE"] = str(typed_size(str(table["tile_cache"]), LEAST_BARE_MEMORY))
    return variables
