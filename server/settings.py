"""config.toml in SDS_HOME. docs/settings.md describes each key."""

import re
import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from sds.core.errors import SdsError
from sds.core.wording import parse_size

MAX_RANKS = 100_000

Size = Annotated[
    int, BeforeValidator(lambda v: parse_size(v) if isinstance(v, str) else v), Field(ge=0, lt=1 << 63)
]
Positive = Annotated[float, Field(gt=0, le=1e9)]


def _like(pattern: str, allowed: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"it has to be {allowed}")
        return text

    return AfterValidator(check)


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError('it has to be a command, such as "srun --mpi=pmi2"')
    return text


# These go into the scheduler's script as they are.
Word = Annotated[str, _like(r"[\w@+,.:=/-]+", "made of letters, digits and _@+,.:=/-")]
AbsolutePath = Annotated[str, _like(r"/[^\0]*", "a path that begins with /")]
Address = Annotated[
    str,
    _like(
        r"[\w.:\[\]-]+:([0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])",
        'a host and a port, like "127.0.0.1:7070"',
    ),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    budget: Size | None = None
    keep_free: Size | None = None
    payback_runs: Positive = 100
    half_life_days: Positive = 14
    keep_unreachable_days: Positive = 30
    evaluate_every_seconds: Positive = 60
    build_unattended: bool = True
    model: Literal["best", "basic", "independent", "collective", "multiplicative", "extended"] = "best"
    stripe_count: Annotated[int, Field(ge=1, le=1 << 20)] = 1
    stripe_size: Annotated[Size, Field(ge=4096)] = 1 << 20
    tile_cache: Size = 256 << 20
    scheduler: Literal["local", "slurm", "pbs", "lsf"] = "local"
    queue: Word | None = None
    account: Word | None = None
    scheduler_options: dict[Word, Word] = {}
    launcher: Annotated[str, AfterValidator(_command)] | None = None
    ranks_per_node: Annotated[int, Field(ge=1)] | None = None
    max_jobs: Annotated[int, Field(ge=1, le=50)] = 1
    retries: Annotated[int, Field(ge=0, le=10)] = 1
    poll_seconds: Annotated[int, Field(ge=1, le=3600)] = 15
    roots: list[AbsolutePath] = []
    listen: Address | None = None
    tls_certificate: AbsolutePath | None = None
    tls_key: AbsolutePath | None = None
    token_file: AbsolutePath | None = None
    metrics: Address | None = None
    partitioning: Literal["bps", "lps", "ips", "serial"] = "bps"
    ranks: Annotated[int, Field(ge=1, le=MAX_RANKS)] | None = None
    memory: Annotated[Size, Field(gt=0)] = 256 << 20

    @model_validator(mode="after")
    def _tcp_is_guarded(self) -> "Settings":
        if self.listen and not (self.tls_certificate and self.tls_key and self.token_file):
            raise ValueError("listen needs TLS and a token: set tls_certificate, tls_key and token_file")
        return self


def load_settings(path: Path) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {})
    except UnicodeDecodeError as error:
        raise SdsError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise SdsError(f'{path} is not valid TOML: {error}; lines look like budget = "500G"') from error
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise SdsError(f"{path}: {problem['msg'].removeprefix('Value error, ')}") from error
        key = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            raise SdsError(
                f"{path}: {key!r} is not a setting; use {', '.join(Settings.model_fields)}"
            ) from error
        raise SdsError(
            f"{path}: {key} = {problem['input']!r}: {problem['msg'].removeprefix('Value error, ')}"
        ) from error
