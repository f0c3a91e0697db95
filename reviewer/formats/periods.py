"""Extract the date of a trace from its metadata, and group dates into periods."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, Literal

from reviewer.core.parsing import parse_datetime

PeriodUnit = Literal["day", "week", "month"]

_TIMESTAMP_KEY_PATTERN = re.compile(
    r"(time(stamp)?|ts|date(time)?|day|(created|start(ed)?)[_ ]?(at|time)?)", re.IGNORECASE
)
MIN_YEAR = 2000  # a number under "time" that gives an earlier year is a duration


@lru_cache(maxsize=1024)
def is_timestamp_key(key: str) -> bool:
    return bool(_TIMESTAMP_KEY_PATTERN.fullmatch(key))


def extract_date(metadata: Mapping[str, Any]) -> date | None:
    """Return the UTC date of the first timestamp in `metadata`, or None if it has none."""
    timestamps = (
        parse_datetime(metadata[key], allow_serial=key.casefold() != "time")
        for key in metadata
        if is_timestamp_key(key)
    )
    return next(
        (timestamp.date() for timestamp in timestamps if timestamp and timestamp.year >= MIN_YEAR), None
    )


def choose_period_unit(days: Iterable[date]) -> PeriodUnit:
    """Return the unit that divides the range of `days` into a readable number of periods."""
    distinct_days = set(days)
    range_days = (max(distinct_days) - min(distinct_days)).days if distinct_days else 0
    return "day" if range_days <= 14 else "week" if range_days <= 120 else "month"


def format_period(day: date, unit: PeriodUnit) -> str:
    """Return the period containing `day`: `2026-03` for a month, otherwise its first date.

    The results sort chronologically.
    """
    start_day = day - timedelta(day.weekday()) if unit == "week" else day
    return start_day.isoformat()[: 7 if unit == "month" else None]
