"""Key debouncing and the active timer."""

import pytest

from reviewer.tui.labelling.key_timing import ActiveTimer, KeyDebouncer


def count_answers(presses):
    """Return the net answer count after (key, time) `presses`. The next trace is shown 10 ms after each."""
    debouncer, shown_at, answer_count = KeyDebouncer(), -1, 0
    for key, pressed_at in presses:
        press_kind = debouncer.classify_press(key, pressed_at, shown_at)
        answer_count += {"accepted": 1, "ignored": 0, "held": -1}[press_kind]
        shown_at = shown_at if press_kind == "ignored" else pressed_at + 0.01
    return answer_count


@pytest.mark.parametrize("jitter", [0, 0.06])
def test_same_key_every_250_ms_is_always_accepted(jitter):
    assert count_answers(("2", index * 0.25 + jitter * (-1) ** index) for index in range(100)) == 100


@pytest.mark.parametrize("delay", [0.03, 0.25, 0.5, 0.66])
@pytest.mark.parametrize("interval", [0.02, 0.033, 0.09])
def test_held_key_gives_one_answer(delay, interval):
    assert count_answers([("2", 0), *(("2", delay + index * interval) for index in range(50))]) == 1


def test_bounce_or_adjacent_key_gives_one_answer():
    assert count_answers([("2", 0), ("2", 0.02), ("2", 0.25), ("2", 0.27), ("1", 1), ("2", 1.03)]) == 3


def test_key_pressed_before_trace_is_shown_is_ignored():
    assert KeyDebouncer().classify_press("1", pressed_at=5.0, shown_at=5.4) == "ignored"


def test_timer_excludes_idle_time():
    timer = ActiveTimer(0)
    for now in (10, 30, 1830, 1835):
        timer.record_activity(now)
    assert timer.elapsed_seconds == 35


def test_key_before_late_paint_is_accepted_only_in_rapid_sequence():
    for press_times, expected_kind in (((0, 0.25, 0.5), "accepted"), ((0, 5, 5.25), "ignored")):
        debouncer = KeyDebouncer()
        for pressed_at in press_times[:-1]:
            debouncer.classify_press("2", pressed_at)
        assert debouncer.classify_press("2", press_times[-1], shown_at=press_times[-2] + 0.3) == expected_kind


def test_rapid_clicks_undo_nothing():
    assert count_answers(("click", pressed_at) for pressed_at in (0, 0.6, 0.7, 0.8, 0.9, 1.0)) == 2
