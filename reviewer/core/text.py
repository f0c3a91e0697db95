"""Escaping, normalization and formatting of text."""

import re
from unicodedata import normalize

_CONTROL_CHARACTER_PATTERN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ZERO_WIDTH_DELETION_TABLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff"))
_CONTROL_PICTURES_OFFSET = 0x2400


def escape_control_characters(text: str) -> str:
    """Make `text` safe for a terminal by replacing escape, control and bidi characters with symbols."""
    return _CONTROL_CHARACTER_PATTERN.sub(_format_control_character, text.replace("\r\n", "\n"))


def _format_control_character(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    return chr(_CONTROL_PICTURES_OFFSET + code_point) if code_point < 0x20 else f"<U+{code_point:04X}>"


def normalize_text(text: str) -> str:
    """Normalize Unicode, whitespace and case, so that `Pass `, `PASS` and `pass` compare equal."""
    return " ".join(normalize("NFKC", text).translate(_ZERO_WIDTH_DELETION_TABLE).split()).casefold()


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Format `count` with the singular or plural of `noun`: `1 trace`, `1,200 traces`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
