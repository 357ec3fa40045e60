"""Converts between CF units of time, such as "days since 2000-01-01", in any of CF's calendars."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

_SECONDS = {
    "days": Fraction(86400),
    "hours": Fraction(3600),
    "minutes": Fraction(60),
    "seconds": Fraction(1),
    "milliseconds": Fraction(1, 10**3),
    "microseconds": Fraction(1, 10**6),
    "nanoseconds": Fraction(1, 10**9),
}
_SHORT = {"d": "day", "h": "hour", "hr": "hour", "min": "minute", "": "second", "sec": "second"}
_ALIASES = {"": "standard", "gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_MONTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_UNITS = re.compile(
    r"(?P<unit>[a-z]+)\s+since\s+(?P<epoch>(?P<year>\d{1,4})-(?P<month>\d\d?)-(?P<day>\d\d?)"
    r"(?:(?:T|\s+)(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d+)?))?)?)?"
    r"\s*(?:Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?)?)",
    re.IGNORECASE | re.ASCII,
)


class Conversion(NamedTuple):
    factor: int
    shift: int


class _Units(NamedTuple):
    unit: Fraction  # in seconds, as is the epoch
    epoch: Fraction
    epoch_text: str


def calendar_name(text: str) -> str:
    return _ALIASES.get(text.lower(), text.lower())


def _day_number(year: int, month: int, day: int, calendar: str) -> int | None:
    if calendar == "standard":
        calendar = "julian" if (year, month, day) < (1582, 10, 15) else "proleptic_gregorian"
    if calendar == "360_day":
        return 360 * year + 30 * month + day
    last = year - (month < 3)  # the last year whose February has passed
    leap_days = {
        "noleap": 0,
        "all_leap": last,
        "julian": last // 4 - 2,  # so that 4 October 1582 is the day before the Gregorian 15th
        "proleptic_gregorian": last // 4 - last // 100 + last // 400,
    }
    return (
        365 * year + sum(_MONTHS[: month - 1]) + day + leap_days[calendar] if calendar in leap_days else None
    )


def _parsed(text: str, calendar: str) -> _Units | None:
    if not (match := _UNITS.fullmatch(text)):
        return None
    word = match["unit"].lower().removesuffix("s")
    unit = _SECONDS.get(_SHORT.get(word, word) + "s")
    day = _day_number(int(match["year"]), int(match["month"]), int(match["day"]), calendar)
    if unit is None or day is None:
        return None
    zone = 60 * int(match["zone_hours"] or 0) + int(match["zone_minutes"] or 0)
    minutes = 60 * (24 * day + int(match["hour"] or 0)) + int(match["minute"] or 0)
    minutes += zone if match["sign"] == "-" else -zone
    return _Units(unit, 60 * minutes + Fraction(match["second"] or 0), match["epoch"])


def common_units(texts: Sequence[str], calendar: str) -> tuple[str, list[Conversion]] | None:
    """The first epoch with the longest unit that keeps whole numbers whole, and how each gets there."""
    parsed = [units for text in texts if (units := _parsed(text, calendar))]
    if len(parsed) < len(texts):
        return None
    spans = [(each.unit, each.epoch - parsed[0].epoch) for each in parsed]
    for name, length in _SECONDS.items():
        if not any(unit % length or shift % length for unit, shift in spans):
            conversions = [Conversion(unit // length, shift // length) for unit, shift in spans]
            return f"{name} since {parsed[0].epoch_text}", conversions
    return None
