"""config.toml in SDS_HOME. docs/settings.md describes each key."""

import datetime
import os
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
    field_validator,
    model_validator,
)

from sds.core.errors import SdsError
from sds.core.user_input import LEAST_BARE_MEMORY, LEAST_BARE_SPACE, typed_size
from sds.proto.array_pb2 import Codec

MAX_RANKS = 100_000
_LEAST_STRIPE = 4096


def _size(least_bare: int) -> BeforeValidator:
    def parse(value: object) -> object:
        if type(value) is int and value >= least_bare:
            return value
        return typed_size(str(value), least_bare) if isinstance(value, str | int | float) else value

    return BeforeValidator(parse)


Space = Annotated[int, Field(lt=1 << 63), _size(LEAST_BARE_SPACE)]
Memory = Annotated[int, Field(lt=1 << 63), _size(LEAST_BARE_MEMORY)]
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


def _as_text(value: object) -> object:
    """TOML reads `nodes = 2` as a number, and `time = 01:30:00` as a time of day."""
    return str(value) if type(value) in (int, datetime.time) else value


# These go into the scheduler's script as they are.
Word = Annotated[str, _like(r"[\w@+,.:=/-]+", "made of letters, digits and _@+,.:=/-")]
Value = Annotated[Word, BeforeValidator(_as_text)]
Directive = Annotated[Word, BeforeValidator(lambda name: name.lstrip("-"))]  # PSI/J adds the dashes
AbsolutePath = Annotated[
    str, AfterValidator(os.path.expanduser), _like(r"/[^\0]*", "a path that begins with / or ~/")
]
Address = Annotated[
    str,
    _like(
        r"[\w.:\[\]-]+:([0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])",
        'a host and a port, like "127.0.0.1:7070"',
    ),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    budget: Space | None = None
    keep_free: Space | None = None
    payback_runs: Positive = 100
    half_life_days: Positive = 14
    keep_unreachable_days: Positive = 30
    evaluate_every_seconds: Positive = 60
    build_unattended: bool = True
    model: Literal["best", "basic", "independent", "collective", "multiplicative", "extended"] = "best"
    codec: Literal["none", "auto", "speed", "ratio"] | None = None
    stripe_count: Annotated[int, Field(ge=1, le=1 << 20)] = 1
    stripe_size: Annotated[int, Field(ge=_LEAST_STRIPE, lt=1 << 63), _size(_LEAST_STRIPE)] = 1 << 20
    accelerate: bool = True
    audit: bool = True
    open_mfdataset: bool = True
    append_only: list[AbsolutePath] = []
    tile_cache: Memory = 256 << 20
    scheduler: Literal["local", "slurm", "pbs", "lsf"] = "local"
    queue: Value | None = None
    account: Value | None = None
    scheduler_options: dict[Directive, Value] = {}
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
    verify_builds: bool = False
    partitioning: Literal["bps", "lps", "ips", "serial"] = "bps"
    ranks: Annotated[int, Field(ge=1, le=MAX_RANKS)] | None = None
    memory: Annotated[Memory, Field(gt=0)] = 256 << 20

    @field_validator("scheduler", "model", "partitioning", "codec", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator(
        "ranks", "ranks_per_node", "max_jobs", "retries", "poll_seconds", "stripe_count", mode="before"
    )
    @classmethod
    def _count_in_quotes(cls, value: object) -> object:
        return int(value) if isinstance(value, str) and value.isdecimal() else value

    @property
    def chosen_codec(self) -> Codec.ValueType | None:
        return None if self.codec is None else Codec.Value(self.codec.upper())

    @property
    def append_only_folders(self) -> list[bytes]:
        return [os.fsencode(os.path.realpath(folder)) for folder in self.append_only]

    @model_validator(mode="before")
    @classmethod
    def _lift_appended(cls, given: dict[str, object]) -> dict[str, object]:
        """TOML puts a line that is added at the file's end into the table above it."""
        if not isinstance(table := given.get("scheduler_options"), dict):
            return given
        lifted = {key: table[key] for key in cls.model_fields if key in table}
        if "account" in given:  # the one setting that is also a directive, which then overrides it
            lifted.pop("account", None)
        for key, value in lifted.items():
            if given.get(key, value) != value:
                raise ValueError(f"{key} is set twice, above and below [scheduler_options]; remove one")
        directives = {key: value for key, value in table.items() if key not in lifted}
        return given | lifted | {"scheduler_options": directives}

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
        key = ".".join(part for part in problem["loc"][:2] if isinstance(part, str))
        if problem["type"] == "extra_forbidden":
            raise SdsError(
                f"{path}: {key!r} is not a setting; use {', '.join(Settings.model_fields)}"
            ) from error
        raise SdsError(
            f"{path}: {key} = {problem['input']!r}: {problem['msg'].removeprefix('Value error, ')}"
        ) from error
