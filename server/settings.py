"""The keys of config.toml in SDS_HOME. docs/settings.md describes each.

Only a home that has the file waits for pydantic's import. settings_file.py then evaluates these annotations.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from sds.proto.array_pb2 import Codec

if TYPE_CHECKING:
    from pydantic import Field

    from sds.server.settings_file import (
        AbsolutePath,
        Address,
        Command,
        Directive,
        Listen,
        Memory,
        Positive,
        Space,
        Stripe,
        Value,
    )

MAX_RANKS = 100_000
DEFAULT_MEMORY = 256 << 20
_DEFAULT_RANKS = 8


@dataclass(frozen=True)
class Settings:
    budget: Space | None = None
    keep_free: Space | None = None
    least_gain_percent: Annotated[float, Field(ge=0, lt=100)] = 10
    max_size_ratio: Positive = 1
    payback_runs: Positive = 100
    half_life_days: Positive = 14
    keep_unreachable_days: Positive = 30
    evaluate_every_seconds: Positive = 60
    build_unattended: bool = True
    idle_builds: bool = True
    model: Literal["best", "basic", "independent", "collective", "multiplicative", "extended"] = "best"
    codec: Literal["none", "auto", "speed", "ratio"] | None = None
    stripe_count: Annotated[int, Field(ge=1, le=1 << 20)] = 1
    stripe_size: Stripe = 1 << 20
    accelerate: bool = True
    audit: bool = True
    object_stores: bool = True
    open_mfdataset: bool = True
    append_only: list[AbsolutePath] = field(default_factory=list)
    tile_cache: Memory = 256 << 20
    scheduler: Literal["local", "slurm", "pbs", "lsf"] = "local"
    queue: Value | None = None
    account: Value | None = None
    scheduler_options: dict[Directive, Value] = field(default_factory=dict)
    launcher: Command | None = None
    ranks_per_node: Annotated[int, Field(ge=1)] | None = None
    max_jobs: Annotated[int, Field(ge=1, le=50)] = 1
    retries: Annotated[int, Field(ge=0, le=10)] = 1
    poll_seconds: Annotated[int, Field(ge=1, le=3600)] = 15
    roots: list[AbsolutePath] = field(default_factory=list)
    listen: Listen | None = None
    tls_certificate: AbsolutePath | None = None
    tls_key: AbsolutePath | None = None
    token_file: AbsolutePath | None = None
    metrics: Address | None = None
    verify_builds: bool = False
    partitioning: Literal["bps", "lps", "ips", "serial"] = "bps"
    ranks: Annotated[int, Field(ge=1, le=MAX_RANKS)] | None = None
    memory: Annotated[Memory, Field(gt=0)] | None = None

    @property
    def chosen_codec(self) -> Codec.ValueType | None:
        return None if self.codec is None else Codec.Value(self.codec.upper())

    @property
    def usual_ranks(self) -> int:
        """Of a large job."""
        return self.ranks or min(len(os.sched_getaffinity(0)), _DEFAULT_RANKS)

    @property
    def listens_by_itself(self) -> bool:
        """With a certificate and a token of its own."""
        return (self.listen or "").partition(":")[0] == "auto"

    @property
    def append_only_folders(self) -> list[bytes]:
        return [os.fsencode(os.path.realpath(folder)) for folder in self.append_only]


def load_settings(path: Path) -> Settings:
    if not path.exists():
        return Settings()
    from sds.server.settings_file import parse_settings, settings_text

    return parse_settings(settings_text(path), path)
