"""Key press timing: debouncing, and the active time spent per trace."""

from collections import deque
from typing import Literal

type KeyPressKind = Literal["accepted", "ignored", "held"]

CLICK_KEY = "click"

_DEBOUNCE_SECONDS = 0.11  # auto-repeat fires every 30 to 90 ms; a fast rater takes 250 ms
_KEY_RELEASE_TIMEOUT_SECONDS = 0.2  # applies to an auto-repeating key, and to a double click
_MAX_REPEAT_DELAY_SECONDS = 0.75
_MIN_REPEAT_INTERVAL_SECONDS = 0.008
_MAX_KEY_INTERVAL_SECONDS = 0.5
_IDLE_TIMEOUT_SECONDS = 90.0
_UNSET_TIMESTAMP = float("-inf")


class KeyDebouncer:
    """A filter for held and bounced keys, which would label unseen traces. It accepts 4 answers per second.

    Terminals do not report key release, so a held key is detected from its repeat interval. The first
    auto-repeat arrives after about 0.5 s, and is indistinguishable from a new press until more repeats
    follow. The result is then "held", and the caller must undo the answer from that first repeat.
    """

    def __init__(self) -> None:
        self._last_key, self._last_pressed_at = "", _UNSET_TIMESTAMP
        self._repeat_count = 0
        self._is_possible_repeat = False
        self._is_in_rapid_sequence = False

    def classify_press(self, key: str, pressed_at: float, shown_at: float = _UNSET_TIMESTAMP) -> KeyPressKind:
        """Classify a press of `key`. `shown_at` is the time at which the current trace was displayed."""
        interval_seconds = pressed_at - self._last_pressed_at
        is_repeat = key == self._last_key and interval_seconds < (
            _KEY_RELEASE_TIMEOUT_SECONDS if self._repeat_count > 1 or key == CLICK_KEY else _DEBOUNCE_SECONDS
        )
        press_kind = (
            self._classify_repeat(interval_seconds)
            if is_repeat
            else self._classify_new_press(key, pressed_at, shown_at)
        )
        self._last_key, self._last_pressed_at, self._is_in_rapid_sequence = (
            key,
            pressed_at,
            press_kind == "accepted" and interval_seconds < _MAX_KEY_INTERVAL_SECONDS,
        )
        return press_kind

    def discard_last_press(self) -> None:
        """Record that the last press had no effect, so that it is never undone as a held key."""
        self._is_possible_repeat = self._is_in_rapid_sequence = False

    def _classify_new_press(self, key: str, pressed_at: float, shown_at: float) -> KeyPressKind:
        interval_seconds, self._repeat_count = pressed_at - self._last_pressed_at, 0
        # A loaded machine may paint late during a rapid sequence, so allow a grace period only there.
        grace_seconds = (
            _MAX_KEY_INTERVAL_SECONDS
            if self._is_in_rapid_sequence and interval_seconds < _MAX_KEY_INTERVAL_SECONDS
            else 0
        )
        is_trace_unseen = pressed_at + grace_seconds < shown_at or (
            shown_at > self._last_pressed_at and interval_seconds < _DEBOUNCE_SECONDS
        )
        self._is_possible_repeat = (
            key == self._last_key != CLICK_KEY
            and interval_seconds < _MAX_REPEAT_DELAY_SECONDS
            and not is_trace_unseen
        )
        return "ignored" if is_trace_unseen else "accepted"

    def _classify_repeat(self, interval_seconds: float) -> KeyPressKind:
        self._repeat_count += interval_seconds > _MIN_REPEAT_INTERVAL_SECONDS
        if self._repeat_count >= 3 and self._is_possible_repeat:
            self._is_possible_repeat = False
            return "held"
        return "ignored"


class ActiveTimer:
    """A timer of active time. It excludes pauses of `_IDLE_TIMEOUT_SECONDS` or more with no input."""

    def __init__(self, now: float) -> None:
        self.elapsed_seconds = 0.0
        self._last_activity_at = now
        self._current_trace_seconds = 0.0
        self._recent_trace_seconds: deque[float] = deque(maxlen=20)

    def record_activity(self, now: float) -> None:
        if 0 < now - self._last_activity_at < _IDLE_TIMEOUT_SECONDS:
            self.elapsed_seconds += now - self._last_activity_at
        self._last_activity_at = max(now, self._last_activity_at)

    def record_answer(self, is_trace_complete: bool) -> None:
        self._current_trace_seconds += self.elapsed_seconds
        self.elapsed_seconds = 0.0
        if is_trace_complete:
            self._recent_trace_seconds.append(self._current_trace_seconds)
            self._current_trace_seconds = 0.0

    @property
    def seconds_per_trace(self) -> float | None:
        """The mean active time of recent traces, or None until 3 traces are complete."""
        return (
            sum(self._recent_trace_seconds) / len(self._recent_trace_seconds)
            if len(self._recent_trace_seconds) >= 3
            else None
        )
