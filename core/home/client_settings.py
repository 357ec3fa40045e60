"""The settings that a reader needs even where no server has ever run, as variables for the read path."""

from contextlib import suppress
from pathlib import Path

from sds.core.text.user_input import LEAST_BARE_MEMORY, typed_size

_SWITCHES = "accelerate", "audit", "object_stores", "open_mfdataset"


def variables_of(settings: Path) -> dict[str, str]:
    """A mistake in the file stops no program. Every command that starts a server reports it."""
    variables: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError):
        text = settings.read_text("utf-8-sig")
        if not any(key in text for key in (*_SWITCHES, "tile_cache")):
            return variables
        import tomllib  # takes `sds run` 5 ms

        table = tomllib.loads(text)
        table = table.get("scheduler_options", {}) | table  # people append below that table
        for switch in _SWITCHES:
            if table.get(switch, True) is not True:
                variables[f"SDS_{switch.upper()}"] = "0"
        if "tile_cache" in table:
            variables["SDS_TILE_CACHE"] = str(typed_size(str(table["tile_cache"]), LEAST_BARE_MEMORY))
    return variables
