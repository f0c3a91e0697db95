"""Parse numbers and dates as people and spreadsheets write them. An ambiguous value is never guessed."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal
from unicodedata import normalize
lazy import warnings

lazy from babel.numbers import NumberFormatError, parse_decimal
lazy from dateutil.parser import UnknownTimezoneWarning
lazy from dateutil.parser import parse as parse_date_text

from reviewer.core.errors import ReviewerError

DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal["point", "comma"]

_LOCALE_BY_DECIMAL_MARK: dict[DecimalMark, str] = {"point": "en", "comma": "de"}
_FORMATTED_NUMBER_PATTERN = re.compile(r"[+-]?\d[\d.,]{0,40}")
_GROUPING_SPACE_PATTERN = re.compile(r"(?<=\d)[ \xa0\u202f'’](?=\d{3}(?!\d))")
_CURRENCY_CHARACTERS = "$€£¥ \xa0"
_MAX_TIMESTAMP_SECONDS = 1e11  # a larger Unix time is in ms, µs or ns
_SERIAL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_MIN_SERIAL_DAYS, _MAX_SERIAL_DAYS = 36_526, 73_050  # the years 2000 to 2099
_MAX_DATE_LENGTH = _MAX_NUMBER_LENGTH = 64
_YEAR_FIRST_PATTERN = re.compile(r"\d{4}\D")
# dateutil fills missing fields from a default, so two defaults reveal an incomplete date.
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 2))
# In "GMT+1", dateutil follows POSIX and inverts the sign. Spreadsheets and browsers do not.
_ZONE_PREFIX_PATTERN = re.compile(r"\b(?:GMT|UTC)(?=[+-]\d)")


def parse_number(value: object) -> float | None:
    """Return `value` as a finite float, or None if it is a boolean, not a number, or ambiguous (`1,234`).

    A decimal comma, digit grouping, a currency symbol and a Unicode minus are accepted.
    """
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
    except OverflowError:
        return None
    except ValueError:
        readings = set(list_number_readings(str(value)).values())
        return readings.pop() if len(readings) == 1 else None
    return number if math.isfinite(number) else None


def require_number(value: object, name: str) -> float:
    """Return `value` as a finite float, or raise `ReviewerError` that calls it `name`."""
    if (number := parse_number(value)) is not None:
        return number
    if isinstance(value, str) and (readings := list_number_readings(value)):
        choices = " or ".join(f"{reading:.15g}" for reading in readings.values())
        raise ReviewerError(f"{name} {value!r} is ambiguous.", f"Write it as {choices}.")
    raise ReviewerError(f"{name} {value!r} is not a number.", "Correct it, or leave it blank.")


def list_number_readings(text: str) -> dict[DecimalMark, float]:
    """Return the value of `text` under each decimal mark with which it is a valid number."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return {}
    text = normalize("NFKC", text).strip().strip(_CURRENCY_CHARACTERS).replace("−", "-")
    if not text[-1:].isdigit():
        return {}
    text = _GROUPING_SPACE_PATTERN.sub("", text)
    if not _FORMATTED_NUMBER_PATTERN.fullmatch(text):
        return {}
    readings: dict[DecimalMark, float] = {}
    for mark, locale in _LOCALE_BY_DECIMAL_MARK.items():
        try:
            readings[mark] = float(parse_decimal(text, locale=locale, strict=True))
        except NumberFormatError:
            continue
    return readings


def parse_datetime(value: object, *, allow_serial: bool = False) -> datetime | None:
    """Return `value` as a UTC datetime, or None if it is not a date, or is ambiguous (`04/03/2026`).

    `value` is date text (UTC by default), or Unix time in seconds, ms, µs or ns. With `allow_serial`, a
    number such as 46095 is a spreadsheet's count of days.
    """
    if isinstance(value, str) and "-" in value:
        try:
            return _convert_to_utc(datetime.fromisoformat(value))
        except ValueError, OverflowError:
            pass
    if (unix_time := parse_number(value)) is not None:
        if allow_serial and _MIN_SERIAL_DAYS <= unix_time <= _MAX_SERIAL_DAYS:
            return _SERIAL_EPOCH + timedelta(seconds=round(timedelta(unix_time).total_seconds()))
        while unix_time > _MAX_TIMESTAMP_SECONDS:
            unix_time /= 1000
        return datetime.fromtimestamp(unix_time, UTC) if unix_time > 0 else None
    readings = set(list_date_readings(value).values()) if isinstance(value, str) else set()
    return readings.pop() if len(readings) == 1 else None


@lru_cache(maxsize=4096)
def list_date_readings(text: str) -> dict[DateOrder, datetime]:
    """Return the UTC value of `text` under each field order with which it is a valid, complete date."""
    text = _ZONE_PREFIX_PATTERN.sub("", text.strip())
    if len(text) > _MAX_DATE_LENGTH or not any(map(str.isdigit, text)):
        return {}
    is_year_first = bool(_YEAR_FIRST_PATTERN.match(text))
    try:
        with warnings.catch_warnings(action="ignore", category=UnknownTimezoneWarning):
            month_first = parse_date_text(text, default=_DEFAULT_DATES[0])
            day_first = parse_date_text(text, default=_DEFAULT_DATES[1], dayfirst=not is_year_first)
        if (month_first.year, {month_first.month, month_first.day}) != (
            day_first.year,
            {day_first.month, day_first.day},
        ):
            return {}
        readings: dict[DateOrder, datetime] = {
            "day-first": _convert_to_utc(day_first),
            "month-first": _convert_to_utc(month_first),
        }
    except ValueError, ArithmeticError:
        return {}
    # dateutil swaps the fields if the requested order is impossible, so the text shows which order held.
    if day_first.day > 12 and not is_year_first and (fields := re.match(r"(\d\d?)[./-]\d\d?[./-]", text)):
        del readings["month-first" if int(fields[1]) == day_first.day else "day-first"]
    return readings


def _convert_to_utc(timestamp: datetime) -> datetime:
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
