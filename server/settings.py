"""config.toml in SDS_HOME. docs/settings.md describes each key."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sds.core.errors import SdsError
from sds.core.wording import parse_size

MAX_RANKS = 100_000

Size = Annotated[
    int, BeforeValidator(lambda v: parse_size(v) if isinstance(v, str) else v), Field(ge=0, lt=1 << 63)
]
Positive = Annotated[float, Field(gt=0, le=1e9)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    budget: Size | None = None
    keep_free: Size | None = None
    payback_runs: Positive = 100
    half_life_days: Positive = 14
    evaluate_every_seconds: Positive = 60
    build_unattended: bool = True
    model: Literal["best", "basic", "independent", "collective", "multiplicative", "extended"] = "best"
    stripe_count: Annotated[int, Field(ge=1, le=1 << 20)] = 1
    stripe_size: Annotated[Size, Field(ge=4096)] = 1 << 20
    tile_cache: Size = 256 << 20
    partitioning: Literal["bps", "lps", "ips", "serial"] = "bps"
    ranks: Annotated[int, Field(ge=1, le=MAX_RANKS)] | None = None
    memory: Annotated[Size, Field(gt=0)] = 256 << 20


def load_settings(path: Path) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {})
    except UnicodeDecodeError as error:
        raise SdsError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise SdsError(f'{path} is not valid TOML: {error}; lines look like budget = "500G"') from error
    except ValidationError as error:
        problem = error.errors()[0]
        key = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            raise SdsError(
                f"{path}: {key!r} is not a setting; use {', '.join(Settings.model_fields)}"
            ) from error
        raise SdsError(
            f"{path}: {key} = {problem['input']!r}: {problem['msg'].removeprefix('Value error, ')}"
        ) from error
