"""Paths and sizes as people type them, on the command line and in the settings alike."""

import os
import re
from pathlib import Path

from sds.core.text.wording import parse_size

# A smaller number with no unit was meant as megabytes or gigabytes.
LEAST_BARE_MEMORY = 1 << 16
LEAST_BARE_SPACE = 1_000_000


def typed_path(text: str) -> Path:
    """The shell leaves ~ alone in quotes and after `--option=`. As there, ./~ is a plain name."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (Path's own takes ./~ for ~, and fails on ~name)


def typed_size(text: str, least_bare: int) -> int:
    size = parse_size(text)
    if re.fullmatch(r"[\d.]+", number := text.strip()) and 0 < float(number) < least_bare:
        raise ValueError(f'{number} with no unit would be bytes; add one, like "{number}M" or "{number}G"')
    return size
