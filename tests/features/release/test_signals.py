"""Tests of negative signal detection and `reviewer signals`."""

import pytest

from reviewer.core.signals import has_negative_signal
from tests.support.builders import make_project, make_trace


@pytest.mark.parametrize(
    "metadata",
    [
        {"thumbs": "Down"},
        {"thumbs": -1.0},
        {"thumbs": False},
        {"user_feedback": "👎"},
        {"Thumbs Down": "yes"},
        {"rephrased": True},
        {"retry_count": "2"},
        {"signals": ["abandon"]},
        {"signals": "x; Escalated"},
        {"signals": {"thumbs": "down"}},
        {"signals.retry": 1},
        {"wasAbandoned": "TRUE"},
    ],
)
def test_negative_signal_is_detected_in_common_spellings(metadata):
    assert has_negative_signal(metadata)


@pytest.mark.parametrize(
    "metadata",
    [
        {},
        {"thumbs": "up"},
        {"thumbs": 1},
        {"thumbs": None},
        {"thumbs": ""},
        {"retry": "FALSE"},
        {"retries": "0.0"},
        {"signals": []},
        {"signals": {"escalate": False}},
        {"intent": "escalate"},
        {"max_retries": 3},
    ],
)
def test_neutral_or_positive_metadata_has_no_negative_signal(metadata):
    assert not has_negative_signal(metadata)


def test_conversation_counts_once_in_its_first_period(cli, tmp_path):
    metadata_rows = [
        {"conversation_id": 1, "time": "2026-02-01T00:10:00Z", "retry": True},
        {"conversation_id": 1, "time": "2026-01-31T23:50:00Z", "thumbs": "down"},
        {"conversation_id": 2, "time": "2026-01-05"},
        {"timestamp": 1770000000},
        {"abandon": True},
    ]
    make_project(
        tmp_path,
        traces=[make_trace(index, metadata=metadata) for index, metadata in enumerate(metadata_rows)],
    ).db.close()
    periods = cli("signals", "--by", "month", "--json").json["periods"]
    assert {name: counts["share"]["value"] for name, counts in periods.items()} == {
        "2026-01": 0.5,
        "2026-02": 0,
        "undated": 1,
    }
    assert "2 of 4 conversations" in cli("signals").out
