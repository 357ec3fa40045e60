"""Reads config.toml, and checks it against the annotations of Settings."""

import datetime
import os
import re
import shlex
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from sds.core.errors import SdsError
from sds.core.text.user_input import LEAST_BARE_MEMORY, LEAST_BARE_SPACE, typed_size
from sds.server.settings import Settings

_LEAST_STRIPE = 4096


def _size(least_bare: int) -> BeforeValidator:
    def parse(value: object) -> object:
        if type(value) is int and value >= least_bare:
            return value
        return typed_size(str(value), least_bare) if isinstance(value, str | int | float) else value

    return BeforeValidator(parse)


Space = Annotated[int, Field(lt=1 << 63), _size(LEAST_BARE_SPACE)]
Memory = Annotated[int, Field(lt=1 << 63), _size(LEAST_BARE_MEMORY)]
Stripe = Annotated[int, Field(ge=_LEAST_STRIPE, lt=1 << 63), _size(_LEAST_STRIPE)]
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


Command = Annotated[str, AfterValidator(_command)]
# These go into the scheduler's script as they are.
Word = Annotated[str, _like(r"[\w@+,.:=/-]+", "made of letters, digits and _@+,.:=/-")]
Value = Annotated[Word, BeforeValidator(_as_text)]
Directive = Annotated[Word, BeforeValidator(lambda name: name.lstrip("-"))]  # schedulers.py adds them
AbsolutePath = Annotated[
    str, AfterValidator(os.path.expanduser), _like(r"/[^\0]*", "a path that begins with / or ~/")
]
_ADDRESS = r"[\w.:\[\]-]+:([0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
Address = Annotated[str, _like(_ADDRESS, 'a host and a port, like "127.0.0.1:7070"')]
Listen = Annotated[str, _like(f"auto|{_ADDRESS}", '"auto", or a host and a port, like "127.0.0.1:7070"')]


class _Rules(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @field_validator(
        "scheduler", "model", "partitioning", "codec", "listen", mode="before", check_fields=False
    )
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator(
        "ranks",
        "ranks_per_node",
        "max_jobs",
        "retries",
        "poll_seconds",
        "stripe_count",
        mode="before",
        check_fields=False,
    )
    @classmethod
    def _count_in_quotes(cls, value: object) -> object:
        return int(value) if isinstance(value, str) and value.isdecimal() else value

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
    def _tcp_is_guarded(self) -> "_Rules":
        given = Settings(**dict(self))
        files = given.tls_certificate, given.tls_key, given.token_file
        if given.listens_by_itself and any(files):
            raise ValueError(
                'listen = "auto" makes its own certificate and token: '
                "remove tls_certificate, tls_key and token_file"
            )
        if given.listen and not given.listens_by_itself and not all(files):
            raise ValueError(
                "listen needs TLS and a token: set tls_certificate, tls_key and token_file, "
                'or listen = "auto"'
            )
        return self


_TYPES = get_type_hints(Settings, localns=globals(), include_extras=True)
_FIELDS: dict[str, Any] = {name: (_TYPES[name], default) for name, default in asdict(Settings()).items()}
_Model = create_model("Settings", __base__=_Rules, **_FIELDS)


def settings_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SdsError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def table_of(text: str, path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SdsError(f'{path} is not valid TOML: {error}; write lines like budget = "500G"') from error


def parse_settings(text: str, path: Path) -> Settings:
    try:
        return Settings(**dict(_Model.model_validate(table_of(text, path))))
    except ValidationError as error:
        problem = error.errors()[0]
        mistake = problem["msg"].removeprefix("Value error, ")
        key = ".".join(part for part in problem["loc"][:2] if isinstance(part, str))
        if problem["type"] == "extra_forbidden":
            mistake = f"{key!r} is not a setting; use {', '.join(_Model.model_fields)}"
        elif problem["loc"]:
            mistake = f"{key} = {problem['input']!r}: {mistake}"
        raise SdsError(f"{path}: {mistake}") from error
