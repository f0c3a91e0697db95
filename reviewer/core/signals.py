"""Extraction of negative user feedback signals and conversation ids from trace metadata."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

SIGNAL_NAMES = ("thumbs_down", "rephrase", "retry", "abandon", "escalate")

_SIGNAL_ALIASES = {
    "thumbs_down": "thumbsdown thumbdown downvote downvoted dislike disliked 👎",
    "rephrase": "rephrase rephrased rephrases rephrasing",
    "retry": "retry retried retries regenerate regenerated",
    "abandon": "abandon abandoned abandonment",
    "escalate": "escalate escalated escalation escalations",
}
_SIGNAL_BY_ALIAS = {alias: signal for signal, aliases in _SIGNAL_ALIASES.items() for alias in aliases.split()}
_VOTE_KEYS = {"thumbs", "thumb", "thumbsupdown", "vote", "feedback"}
_CONTAINER_KEYS = {"signals", "signal", "feedback", "events", "flags", "tags", "outcome"}
_DOWNVOTE_VALUES = {"down", "negative", "bad", "no", "false", "0", "-1"}
_FALSY_VALUES = {"", "no", "n", "false", "f", "0", "none", "null", "nan", "na", "off", "-"}
_CONVERSATION_ID_KEYS = ("conversation", "conversationid", "sessionid", "session", "threadid", "thread")
_AFFIX_PATTERN = re.compile(r"^(user|was|is|has|did|num|signals?)(?=.{4})|(count|tohuman|\.0)$")
_MAX_TOKEN_LENGTH = 60


def extract_negative_signals(metadata: Mapping[str, Any]) -> set[str]:
    """Return the `SIGNAL_NAMES` that are set in `metadata`.

    Recognized forms include `retried: true`, `thumbs: "down"` and `signals: ["abandon"]`.
    """
    signals: set[str] = set()
    for key, value in metadata.items():
        name = _normalize_token(key)
        if name in _SIGNAL_BY_ALIAS and is_flag_set(value):
            signals.add(_SIGNAL_BY_ALIAS[name])
        elif name in _VOTE_KEYS and _normalize_token(str(value)) in _DOWNVOTE_VALUES:
            signals.add("thumbs_down")
        elif name in _VOTE_KEYS or name in _CONTAINER_KEYS:
            signals.update(_iter_nested_signals(value))
    return signals


def has_negative_signal(metadata: Mapping[str, Any]) -> bool:
    return bool(extract_negative_signals(metadata))


def is_flag_set(value: object) -> bool:
    """Return whether `value` is true, treating spreadsheet text such as `FALSE`, `no` or `0` as false."""
    return bool(value) and _normalize_token(str(value)) not in _FALSY_VALUES


def get_conversation_id(metadata: Mapping[str, Any]) -> str | None:
    """Return the conversation, session or thread id in `metadata`, or None."""
    values_by_key = {
        _normalize_token(key): value for key, value in metadata.items() if value not in (None, "")
    }
    return next((str(values_by_key[name]) for name in _CONVERSATION_ID_KEYS if name in values_by_key), None)


def _iter_nested_signals(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from extract_negative_signals(value)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_nested_signals(item)
    elif isinstance(value, str):
        aliases = map(_normalize_token, re.split(r"[,;|]", value))
        yield from (_SIGNAL_BY_ALIAS[alias] for alias in aliases if alias in _SIGNAL_BY_ALIAS)


@lru_cache(maxsize=4096)
def _normalize_token(text: str) -> str:
    """Normalize `text` so that `Thumbs down`, `user_thumbs-down` and `thumbsDown` compare equal."""
    compact_text = re.sub(
        r"[\s_/:'\"\[\]\U0001f3fb-\U0001f3ff]|[-.](?!\d)", "", text[:_MAX_TOKEN_LENGTH].casefold()
    )
    return _AFFIX_PATTERN.sub("", compact_text)
