"""Tests of parsing numbers and dates."""

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import parse_datetime, parse_number, require_number


@pytest.mark.parametrize(
    "value, expected",
    [
        ("1,5", 1.5), ("0,125", 0.125), ("1.234,5", 1234.5), ("1,234.5", 1234.5), ("1 234,5", 1234.5),
        ("1,000,000", 1e6), ("$0.02", 0.02), ("−3", -3), (7, 7),
        ("1,234", None), ("1,2,3", None), (True, None), ("nan", None), ("fast", None), (10**400, None),
    ],
    ids=range(15),
)  # fmt: skip
def test_number_is_parsed_unless_ambiguous(value, expected):
    assert parse_number(value) == expected


def test_spreadsheet_serial_is_a_date_only_on_request():
    assert parse_datetime("46095.5", allow_serial=True).isoformat() == "2026-03-14T12:00:00+00:00"
    assert parse_datetime("46095.5").year == 1970


def test_ambiguous_number_error_lists_both_readings():
    with pytest.raises(ReviewerError, match=r"latency '1,234' is ambiguous\. Write it as 1234 or 1\.234"):
        require_number("1,234", "latency")


@pytest.mark.parametrize(
    "value",
    [
        "2026-03-14T12:00:00Z",
        "14/03/2026 12:00",
        "3/14/2026 12:00 PM",
        "2026/03/14 1:00:00 PM GMT+1",
        1773489600000,
    ],
)
def test_date_notations_give_the_same_instant(value):
    assert parse_datetime(value).isoformat() == "2026-03-14T12:00:00+00:00"


@pytest.mark.parametrize("value", ["04/03/2026", "March 2026", "12:30", "soon", "", None])
def test_ambiguous_or_incomplete_date_is_not_guessed(value):
    assert parse_datetime(value) is None
