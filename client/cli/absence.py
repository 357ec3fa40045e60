"""Why a command finds no traced reads, as far as the server cannot know."""

import os
from collections.abc import Sequence
from pathlib import Path

from sds.client.running.classic_files import first_classic
from sds.core import native
from sds.core.home.paths import Home
from sds.core.text.causes import classic_text, untrusted_text


def untrusted_home() -> str:
    """Empty if this user's programs use the home."""
    root = Home.from_environment().root
    is_fine = os.environ.get("SDS_SERVER") or native.is_trusted_home(root)
    return "" if is_fine else f"Note that {untrusted_text(bytes(root))}."


def why_no_reads(scope: Sequence[bytes]) -> str:
    if text := untrusted_home():
        return text
    text = f"No reads have been traced{' there' * bool(scope)}. Run a program with `sds run -- CMD`"
    if classic := first_classic(Path(os.fsdecode(path)) for path in scope or [b"."]):
        return f"{text}. If it is to read files {'there' if scope else 'here'}: {classic_text(classic)}."
    return f"{text}. If you have, `sds doctor -- CMD` searches for the cause."
