"""Accessors and converters for JSON with no guaranteed schema. None raises on an unexpected type."""

import ast
import json
import warnings
from typing import Any

import msgspec

JsonObject = dict[str, Any]

_MAX_KEY_DEPTH = 100  # maximum splits of a dotted key; the remainder stays one key


class _UnflattenedNode(dict[str, Any]):
    """An object created by `unflatten_prefix`, as opposed to a dict that was a value in its input."""


def as_dict(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def filter_dicts(value: object) -> list[JsonObject]:
    """Return the dicts in the list `value`, or an empty list if `value` is not a list."""
    return [item for item in as_list(value) if isinstance(item, dict)]


def get_nested(value: Any, *path: str) -> Any:
    """Return the value at the key sequence `path`, or None if any level is missing or not a dict."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def get_first_value(record: JsonObject, *keys: str) -> Any:
    """Return the value of the first of `keys` that is not None or "". Zero and False count as values."""
    for key in keys:
        if (value := record.get(key)) is not None and value != "":
            return value
    return None


def to_text(value: object) -> str:
    """Return a string unchanged, "" for None, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def format_cell(value: object) -> str:
    """Format `value` as a spreadsheet displays it. Workbooks and dataframes store the integer 4 as 4.0."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def decode_nested_json(value: Any) -> Any:
    """Decode a JSON object, list or string, even if encoded repeatedly. Return other values unchanged."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = msgspec.json.decode(value)
        except msgspec.DecodeError, UnicodeError, RecursionError:
            break
    return value


def parse_cell(value: Any) -> Any:
    """Decode a cell like `decode_nested_json`, and accept the Python literals written by pandas."""
    value = decode_nested_json(value)
    if not (isinstance(value, str) and value.startswith(("{'", "[{'", "['", "[[{'"))):
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(value)))
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        return value


def unflatten_prefix(flat_object: JsonObject, prefix: str) -> Any:
    """Return the nested value that `flat_object` holds at `prefix`, or None if there is none.

    For example, the key `a.0.b` yields `[{"b": …}]` for the prefix `a`.
    """
    if (exact_value := flat_object.get(prefix)) is not None:
        return exact_value
    tree: JsonObject = {}
    key_prefix = prefix + "."
    for key, value in flat_object.items():
        if key.startswith(key_prefix):
            *path, leaf = key[len(key_prefix) :].split(".", _MAX_KEY_DEPTH)
            node = tree
            for segment in path:
                if not isinstance(node.get(segment), _UnflattenedNode):
                    node[segment] = _UnflattenedNode()
                node = node[segment]
            node.setdefault(leaf, value)
    return _restore_lists(tree) if tree else None


def flatten_json(value: object, prefix: str = "") -> JsonObject:
    """Return the leaves of `value` under dotted keys. `value` may be nested, flat or partly flattened."""
    if not isinstance(value, dict | list) or not value:
        return {prefix: value} if prefix else {}
    flat_object: JsonObject = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        flat_object |= flatten_json(child, f"{prefix}.{key}" if prefix else str(key))
    return flat_object


def _restore_lists(tree: JsonObject) -> Any:
    """Convert each node of `tree` whose keys are all decimal indices to a list in numeric order."""
    restored = {
        key: _restore_lists(value) if isinstance(value, _UnflattenedNode) else value
        for key, value in tree.items()
    }
    if all(key.isdecimal() for key in restored):
        return [restored[key] for key in sorted(restored, key=lambda key: (len(key), key))]
    return restored
