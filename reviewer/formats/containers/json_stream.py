"""Lenient, streaming JSON decoding: a single value, JSON Lines, or a long array."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from reviewer.core.errors import ReviewerError
from reviewer.formats.containers import limits
from reviewer.formats.records import InvalidRow, InvalidRowHandler

_decode_strict = msgspec.json.Decoder().decode
_LENIENT_DECODER = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
_SURROGATE_PATTERN = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_ESCAPE_PATTERN = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_VALUE_SEPARATOR_PATTERN = re.compile(r"[\s,]*")
_STRING_CONTENT_PATTERN = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_NON_DELIMITER_PATTERN = re.compile(r'[^"\[\]{}]*')
_NON_DATA_LINE_PREFIXES = (b"```", b"//", b"#")
_MAX_TOKEN_LENGTH = 16


def decode_json(data: str | bytes) -> Any:
    """Decode one JSON value, with NaN as null and a lone surrogate as U+FFFD.

    Raise `ValueError` if `data` is not valid JSON.
    """
    try:
        return _decode_strict(data)
    except msgspec.DecodeError:
        text = data if isinstance(data, str) else data.decode()
        return _LENIENT_DECODER.decode(_ESCAPE_PATTERN.sub(lambda match: match[1] or r"\ufffd", text))


def is_json(data: bytes) -> bool:
    try:
        decode_json(data)
    except ValueError, RecursionError:
        return False
    return True


def iter_json_lines(
    stream: io.BufferedReader, on_invalid_row: InvalidRowHandler
) -> Iterator[tuple[str, Any]]:
    """Yield `(location, value)` for each line, skipping blank lines, comments and code fences.

    Invalid and oversized lines are passed to `on_invalid_row`.
    """
    read_line = partial(stream.readline, limits.MAX_TRACE_BYTES + 1)
    for line_number, line in enumerate(iter(read_line, b""), 1):
        if len(line) > limits.MAX_TRACE_BYTES:
            on_invalid_row(
                InvalidRow(
                    f"line {line_number}", limits.make_size_limit_error("This line", limits.MAX_TRACE_BYTES)
                )
            )
            while line and not line.endswith(b"\n"):
                line = read_line()
        elif not line.isspace() and not line.startswith(_NON_DATA_LINE_PREFIXES):
            try:
                value = decode_json(line)
            except (ValueError, RecursionError) as error:
                on_invalid_row(InvalidRow(f"line {line_number}", _make_invalid_json_error(error)))
            else:
                yield f"line {line_number}", value


def iter_json_values(
    stream: io.BufferedReader, on_invalid_row: InvalidRowHandler | None = None
) -> Iterator[tuple[str, Any]]:
    """Yield `(location, value)` for each array item or concatenated value, with one in memory at a time.

    An array item has the size limit of a JSON Lines line. An oversized one is passed to `on_invalid_row`,
    or raises `ReviewerError` if there is no handler.
    """
    buffer = _JsonStreamBuffer(stream)
    in_array, item_count = False, 0
    while character := buffer.peek_character():
        if character == ("]" if in_array else "["):
            in_array = not in_array
            buffer.position += 1
        else:
            item_count += 1
            location = f"item {item_count}" if in_array or item_count > 1 else ""
            max_length = limits.MAX_TRACE_BYTES if in_array else limits.MAX_DOCUMENT_BYTES
            try:
                value = buffer.read_value(max_length)
            except _OversizedValueError as error:
                subject = "This item" if in_array else "One JSON value"
                if error.max_length < max_length:
                    subject, max_length = "One text in this file", limits.MAX_TRACE_BYTES
                invalid_row = InvalidRow(location, limits.make_size_limit_error(subject, max_length))
                if not (in_array and on_invalid_row):
                    raise invalid_row.located_error from None
                on_invalid_row(invalid_row)
                buffer.skip_value()
            else:
                yield location, value
    if in_array:
        raise ReviewerError(
            f"The file ends after item {item_count}, before its closing ].", "Export it again."
        )


class _OversizedValueError(Exception):
    """The JSON value at the buffer's position is longer than `max_length` characters."""

    def __init__(self, max_length: int) -> None:
        self.max_length = max_length


class _JsonStreamBuffer:
    """A sliding text buffer from which JSON values are decoded incrementally."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self.stream = io.TextIOWrapper(stream, encoding="utf-8")
        self.text = ""
        self.position = 0
        self.consumed_line_count = 0

    def peek_character(self) -> str:
        """Skip whitespace and commas, and return the next character, or "" at the end of the stream."""
        while True:
            self.position = _VALUE_SEPARATOR_PATTERN.match(self.text, self.position).end()  # type: ignore[union-attr]
            if self.position < len(self.text) or not self._fill_buffer(limits.MEGABYTE):
                return self.text[self.position : self.position + 1]

    def read_value(self, max_length: int) -> Any:
        """Decode the next value. Raise `_OversizedValueError` after `max_length` characters of it."""
        while True:
            try:
                value, end = _LENIENT_DECODER.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                is_truncated = error.pos > len(self.text) - _MAX_TOKEN_LENGTH or error.msg.startswith(
                    "Unterminated"
                )
                # No trace can hold a string over its own limit, so reading stops there in any document.
                is_long_string = (
                    error.msg.startswith("Unterminated") and len(self.text) - error.pos > limits.MEGABYTE
                )
                string_end = error.pos - self.position + limits.MAX_TRACE_BYTES
                length_limit = min(max_length, string_end) if is_long_string else max_length
                if not (is_truncated and self._fill_buffer(length_limit)):
                    raise _make_invalid_json_error(error).prepend_location(
                        f"line {self.consumed_line_count + error.lineno}"
                    ) from None
            except RecursionError:
                raise limits.make_depth_limit_error() from None
            else:
                start, self.position = self.position, end
                return (
                    decode_json(self.text[start:end])
                    if _SURROGATE_PATTERN.search(self.text, start, end)
                    else value
                )

    def skip_value(self) -> None:
        """Advance past the next string, array or object without decoding it or holding it in memory."""
        depth, in_string = 0, False
        while True:
            pattern = _STRING_CONTENT_PATTERN if in_string else _NON_DELIMITER_PATTERN
            self.position = pattern.match(self.text, self.position).end()  # type: ignore[union-attr]
            delimiter = self.text[self.position : self.position + 1]
            if delimiter in ("", "\\"):  # the buffer ends here, or inside an escape sequence
                if self._fill_buffer(limits.MEGABYTE):
                    continue
                self.position = len(self.text)
                return
            self.position += 1
            in_string ^= delimiter == '"'
            depth += (delimiter in "[{") - (delimiter in "]}")
            if not (depth or in_string):
                return

    def _fill_buffer(self, max_length: int) -> bool:
        """Discard the consumed text and read another chunk. Return False at the end of the stream."""
        unread_length = len(self.text) - self.position
        if unread_length > max_length:
            raise _OversizedValueError(max_length)
        chunk = self.stream.read(min(max(limits.MEGABYTE, 3 * unread_length), max_length + 1 - unread_length))
        if chunk:
            self.consumed_line_count += self.text.count("\n", 0, self.position)
            self.text, self.position = self.text[self.position :] + chunk, 0
        return bool(chunk)


def _make_invalid_json_error(error: Exception) -> ReviewerError:
    if isinstance(error, RecursionError):
        return limits.make_depth_limit_error()
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        return ReviewerError(f"This is not valid JSON: {cause}.", "Correct it, or export the file again.")
    return ReviewerError(f"This is not valid JSON: {error}.", "Correct it, and save the file as UTF-8.")
