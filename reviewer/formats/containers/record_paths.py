"""Locate the records inside a JSON wrapper, by a path such as `runs.*.results`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reviewer.core.errors import ReviewerError
from reviewer.core.text import format_count
from reviewer.formats.json_access import JsonObject, as_dict, parse_cell

type LocatedRecord = tuple[str, JsonObject]

_WILDCARD = "*"
_SEGMENT_PATTERN = re.compile(r"[^.\[\]]+")
_MAX_SEARCH_DEPTH = 6
_MAX_LISTED_PATH_COUNT = 5


def select_records(
    rows: Iterable[LocatedRecord], path: str, on_notice: Callable[[str], None] = lambda _: None
) -> Iterator[LocatedRecord]:
    """Yield `(location, record)` for the records at `path` in each of `rows`.

    `path` has keys, list indices and `*`, separated by dots; `.` alone is the row itself. It leads to a list
    of objects, or to an object of objects whose keys become ids. A record inherits the scalar fields of the
    list items that enclose it. `on_notice` receives a message for the records that `path` leaves out.
    Raise `ReviewerError`, listing the paths that have records, if a row has no value at `path`.
    """
    segments = _SEGMENT_PATTERN.findall(path.removeprefix("$").replace("[]", ".*"))
    for index, (location, row) in enumerate(rows):
        keys = [path] if path in row else segments
        # A row without a location is a whole document, whose fields describe the file and not a record.
        containers = list(
            _iter_containers(row, keys, location, _get_inherited_fields(row) if location else {})
        )
        if not containers:
            error = _make_unknown_path_error(path, row)
            raise error.prepend_location(location) if location else error
        for other_path, count in list_record_paths(row).items() if index == 0 else ():
            if not _is_overlapping(other_path.split("."), keys):
                on_notice(f"Not read: {format_count(count, 'record')} at {other_path}.")
        for container_location, container, inherited_fields in containers:
            for name, record in _iter_container_records(container):
                record_location = f"{container_location}, {name}".strip(", ")
                if not isinstance(record, dict):
                    raise ReviewerError(
                        f"{record_location}: This is not a JSON object.",
                        "Give --records the path of a list of objects.",
                    )
                yield record_location, inherited_fields | record if inherited_fields else record


def list_record_paths(document: JsonObject) -> dict[str, int]:
    """Return the record count at each path of `document` that holds records, largest first."""
    counts = Counter(dict(_iter_record_counts(document, "", _MAX_SEARCH_DEPTH)))
    return dict(counts.most_common())


def _iter_record_counts(node: JsonObject, path: str, depth: int) -> Iterator[tuple[str, int]]:
    if _is_keyed_by_id(node):
        yield path or ".", len(node)
        return
    for key, value in node.items():
        child_path = f"{path}.{key}" if path else key
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            yield child_path, len(value)
        elif isinstance(value, dict) and depth > 1:
            yield from _iter_record_counts(value, child_path, depth - 1)


def _is_keyed_by_id(node: JsonObject) -> bool:
    """Return whether `node` has several values, all of them objects that share a scalar field."""
    if len(node) < 2 or not all(isinstance(value, dict) for value in node.values()):
        return False
    first_record, *other_records = node.values()
    shared_keys = set(first_record).intersection(*other_records)
    return 2 * len(shared_keys) >= len(first_record) and any(
        not isinstance(first_record[key], dict | list) for key in shared_keys
    )


def _is_overlapping(keys: list[str], selected_keys: list[str]) -> bool:
    """Return whether one of the two paths is a prefix of the other."""
    return keys == ["", ""] or all(
        selected_key in (key, _WILDCARD) for key, selected_key in zip(keys, selected_keys, strict=False)
    )


def _iter_containers(
    node: Any, keys: list[str], location: str, inherited_fields: JsonObject
) -> Iterator[tuple[str, Any, JsonObject]]:
    """Yield `(location, list or object, inherited fields)` for each match of `keys` in `node`."""
    node = parse_cell(node)
    if not isinstance(node, dict | list):
        return
    if not keys or keys == [_WILDCARD]:
        yield location, node, inherited_fields
        return
    key, *remaining_keys = keys
    children = node if isinstance(node, dict) else {str(index): item for index, item in enumerate(node)}
    if isinstance(node, list) and key != _WILDCARD and not key.isdecimal():
        key, remaining_keys = _WILDCARD, keys
    for name in children if key == _WILDCARD else children.keys() & {key}:
        fields = inherited_fields
        if key == _WILDCARD:
            fields = fields | ({"parent_id": name} if node is children else {})
            fields |= _get_inherited_fields(as_dict(children[name]))
        yield from _iter_containers(children[name], remaining_keys, f"{location}.{name}".lstrip("."), fields)


def _get_inherited_fields(parent: JsonObject) -> JsonObject:
    return {
        "parent_id" if key == "id" else key: value
        for key, value in parent.items()
        if not isinstance(value, dict | list)
    }


def _iter_container_records(container: JsonObject | list[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(container, list):
        for number, item in enumerate(container, 1):
            yield f"item {number}", {"messages": item} if isinstance(item, list) else item
    elif all(isinstance(record, dict) for record in container.values()):
        for key, record in container.items():
            yield f"key {key!r}", {"key" if "id" in record else "id": key} | record
    else:
        yield "", container


def _make_unknown_path_error(path: str, row: JsonObject) -> ReviewerError:
    candidates = [
        f"{candidate} ({format_count(count, 'record')})"
        for candidate, count in list_record_paths(row).items()
    ]
    return ReviewerError(
        f"There are no records at {path!r}.",
        f"Give --records one of: {', '.join(candidates[:_MAX_LISTED_PATH_COUNT])}."
        if candidates
        else "This file has no nested records. Remove --records.",
    )
