"""Edit one judge in the text of `rubric.toml`, preserving comments and layout."""

import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from difflib import SequenceMatcher, unified_diff
from itertools import takewhile
from typing import Any

import tomlkit

from reviewer.config.parser import RUBRIC_FILE
from reviewer.core.errors import ReviewerError


def update_judge_toml(text: str, name: str, keys: Collection[str], table: dict[str, Any]) -> str:
    """Return `text` with the `keys` of judge `name` replaced by the entries of `table`.

    A judge that is left without a provider is removed. Raise `ReviewerError` if no edit parses back to the
    expected data.
    """
    expected = tomllib.loads(text)
    judges = expected.setdefault("judges", {})
    judges[name] = {key: value for key, value in judges.get(name, {}).items() if key not in keys} | table
    if "provider" not in judges[name]:
        del judges[name]
    target = expected if judges else {key: expected[key] for key in expected if key != "judges"}
    for candidate in _iter_candidate_edits(text, target):
        with suppress(tomllib.TOMLDecodeError):
            if {"judges": {}} | tomllib.loads(candidate) == expected:
                return candidate
    raise ReviewerError(
        f"The judge {name!r} has a TOML layout that cannot be edited safely. Nothing was changed.",
        f"Give each judge in {RUBRIC_FILE} a [judges.NAME] table of its own.",
    )


def _iter_candidate_edits(text: str, expected: dict[str, Any]) -> Iterator[str]:
    """Yield edited versions of `text`, the most readable first.

    Under dotted keys or inside an inline table, only inline tables are valid.
    """
    for convert_value in (to_readable_toml, _to_inline_toml):
        document = tomlkit.parse(text)
        with suppress(ValueError):
            _update_table(document, expected, convert_value)
            edited = tomlkit.dumps(document)
            yield from (_restore_comments(text, edited), edited)


def _update_table(table: Any, expected: dict[str, Any], convert_value: Callable[[Any], Any]) -> None:
    for key in [key for key in table if key not in expected]:
        del table[key]
    for key, value in expected.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _update_table(table[key], value, convert_value)
        elif key not in table or table[key] != value:
            table[key] = convert_value(value)


def _to_inline_toml(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _to_inline_toml(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        items = tomlkit.array()
        items.extend(map(_to_inline_toml, value))
        return items
    return value


def to_readable_toml(value: Any) -> Any:
    """Convert `value` for tomlkit: multi-line strings keep their line breaks, tables of floats are inline."""
    if isinstance(value, dict) and value and all(isinstance(item, float) for item in value.values()):
        return _to_inline_toml(value)
    if isinstance(value, dict):
        return {key: to_readable_toml(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(to_readable_toml, value))
    is_multiline = isinstance(value, str) and "\n" in value.strip() and "\r" not in value and value[0] != "\n"
    return tomlkit.string(value, multiline=True) if is_multiline else value


def _restore_comments(before: str, after: str) -> str:
    """Restore the comments of `before` that tomlkit dropped or displaced in `after`.

    tomlkit attaches a comment to the preceding table, but readers associate it with the following one.
    """
    old_lines, new_lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    lines: list[str] = []
    for opcode, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, old_lines, new_lines, autojunk=False
    ).get_opcodes():
        added = new_lines[new_start:new_end]
        if (
            opcode == "insert"
            and "".join(old_lines[old_end : old_end + 1]).startswith("[")
            and _is_comment(old_lines[old_end - 1])
        ):
            comments = list(takewhile(_is_comment, reversed(lines)))[::-1]
            del lines[len(lines) - len(comments) :]
            added = ["".join(added).strip("\n") + "\n\n", *comments]
        lines += added + [
            line for line in old_lines[old_start:old_end] if _is_comment(line) and line not in new_lines
        ]
    return "".join(lines)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def format_rubric_diff(before: str, after: str) -> str:
    """Return the unified diff of two rubric texts."""
    lines = unified_diff(before.splitlines(), after.splitlines(), RUBRIC_FILE, RUBRIC_FILE, n=2, lineterm="")
    return "\n".join(lines)
