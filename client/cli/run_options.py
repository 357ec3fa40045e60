"""The options of `sds run`. It wraps every program of a job, so it parses them without loading Typer."""

from collections.abc import Sequence
from pathlib import Path

from sds.core.text.user_input import typed_path

REPORT, SUMMARY, QUIET, SHORT_QUIET = "--report", "--summary", "--quiet", "-q"


def parse(arguments: Sequence[str]) -> tuple[list[str], Path | None, bool | None] | None:
    """The command, the report and whether to summarize. None leaves help and mistakes to Typer."""
    words, report, summarize = list(arguments), None, None
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        if word in (SUMMARY, QUIET, SHORT_QUIET):
            summarize = word == SUMMARY
        elif word == REPORT and words:
            report = typed_path(words.pop(0))
        elif word.startswith(f"{REPORT}="):
            report = typed_path(word.partition("=")[2])
        else:
            return None
    return (words, report, summarize) if words else None
