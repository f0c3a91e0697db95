"""Parse and validate `rubric.toml`, sanitize a rubric for sharing, and locate the bundled rubrics."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec.structs import fields, replace
lazy import tomlkit

from reviewer.config.judge_settings import PROVIDERS, JudgeSettings, load_judge_class
from reviewer.config.rubric import ProbeSettings, Rubric
from reviewer.core.criterion import KIND_TRAITS, Criterion, normalize_value
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.text import normalize_text

_TOML_TYPE_DESCRIPTIONS = {
    "`str`": "text in quotes", "`int`": "a whole number", "`float`": "a number", "`bool`": "true or false",
    "`array`": "a list", "`object`": "a table",
}  # fmt: skip

RUBRIC_FILE = "rubric.toml"
MAX_SCALE_VALUE_COUNT = 101
_DEFAULT_VALUES_BY_KIND = {str(kind): list(traits.default_values) for kind, traits in KIND_TRAITS.items()}
_REVERSED_BINARY_SCALES = {("pass", "fail"), ("good", "bad"), ("correct", "incorrect")}

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def read_rubric(path: Path) -> Rubric:
    """Parse the rubric file at `path`. The default rubric name is the name of its directory."""
    text = read_rubric_text(path)
    try:
        return parse_rubric(text, default_name=path.resolve().parent.name)
    except ReviewerError as error:
        raise error.prepend_location(str(path)) from None


def read_rubric_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ReviewerError(f"{path} is not UTF-8 text.", "Save it as UTF-8, as TOML requires.") from None


def parse_rubric(text: str, default_name: str = "rubric") -> Rubric:
    """Parse and validate the TOML `text` of a rubric. Raise `ReviewerError` for the first error."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = (
            " The file has no-break spaces, which come from pasting: retype them." if "\xa0" in text else ""
        )
        raise ReviewerError(f"This is not valid TOML: {error}.", f"Correct that line.{hint}") from None
    criteria = require_table(table.get("criteria", {}), "criteria")
    judges = require_table(table.get("judges", {}), "judges")
    rubric = parse_settings(
        Rubric,
        {"name": default_name} | table,
        "",
        criteria={name: _parse_criterion(name, raw) for name, raw in criteria.items()},
        judges={name: _parse_judge_settings(name, raw) for name, raw in judges.items()},
    )
    if not criteria:
        raise ReviewerError(
            "There are no criteria.", "Add [criteria.NAME] with a kind, a question and values."
        )
    for criterion in rubric.criteria.values():
        _validate_probe_names(criterion, rubric.probes)
    return rubric


def sanitize_shared_rubric(path: Path) -> tuple[str, list[str]]:
    """Return the text of the rubric at `path` without its unsafe keys, and the list of removed keys.

    A shared rubric contains data only: no code references, endpoints or names of API key variables.
    """
    rubric = read_rubric(path)
    document: Any = tomlkit.parse(read_rubric_text(path))
    document.setdefault("name", rubric.name)
    unsafe_keys = [("judges", name) for name, judge in rubric.judges.items() if not judge.is_data_only]
    unsafe_keys += [("probes", key) for key in ("custom", "paraphraser") if key in document.get("probes", {})]
    for section, key in unsafe_keys:
        del document[section][key]
    for name in rubric.criteria:
        for key in ("may_matter", "must_notice"):
            probe_names = getattr(rubric.criteria[name], key)
            if rubric.probes.custom.keys() & probe_names:
                document["criteria"][name][key] = [
                    probe for probe in probe_names if probe not in rubric.probes.custom
                ]
    return tomlkit.dumps(document), [f"{section}.{key}" for section, key in unsafe_keys]


def find_bundled_gold_sets() -> dict[str, Path]:
    """Return the directories of the bundled gold sets and starter rubrics, by name.

    They are inside the package in a wheel, and next to it in a source checkout.
    """
    pattern = f"gold_sets/*/{RUBRIC_FILE}"
    rubric_paths = [*_PACKAGE_DIRECTORY.glob(pattern)] or _PACKAGE_DIRECTORY.parent.glob(pattern)
    return {path.parent.name: path.parent for path in sorted(rubric_paths)}


def _validate_probe_names(criterion: Criterion, probes: ProbeSettings) -> None:
    for key, choices in (
        ("may_matter", probes.may_matter_choices),
        ("must_notice", probes.must_notice_choices),
    ):
        for name in getattr(criterion, key):
            if name not in choices:
                raise make_unknown_name_error("probe", name, choices).prepend_location(
                    f"criteria.{criterion.name}.{key}"
                )


def _parse_judge_settings(name: str, raw: object) -> JudgeSettings:
    key = join_key("judges", name)
    table = dict(require_table(raw, key))
    if "provider" not in table:
        raise ReviewerError(f"{key}.provider is missing.", f"Choose from: {', '.join(PROVIDERS)}.")
    provider = parse_choice(table.pop("provider"), tuple(PROVIDERS), join_key(key, "provider"))
    settings_class: type[JudgeSettings] = load_judge_class(provider).settings_class
    return parse_settings(settings_class, table, key)


def _parse_criterion(name: str, raw: object) -> Criterion:
    key = join_key("criteria", name)
    table: dict[str, Any] = dict(require_table(raw, key))
    if default_values := _DEFAULT_VALUES_BY_KIND.get(normalize_text(str(table.get("kind")))):
        table.setdefault("values", default_values)
    if isinstance(examples := table.get("examples"), list):
        table["examples"] = [{"text": item} if isinstance(item, str) else item for item in examples]
    criterion = parse_settings(Criterion, table, key, name=name)
    if not criterion.question.strip():
        raise ReviewerError(f"{key}.question is empty.", "Write the question that raters and judges answer.")
    normalize = normalize_text if criterion.is_pairwise else str.strip
    criterion = replace(criterion, values=tuple(map(normalize, criterion.values)))
    if problem := _find_scale_error(criterion):
        raise ReviewerError(f"{key}.values: {problem}")
    try:
        normalized_examples = (
            replace(example, value=criterion.require(example.value)) if example.value else example
            for example in criterion.examples
        )
        return replace(criterion, examples=tuple(normalized_examples))
    except ReviewerError as error:
        raise error.prepend_location(join_key(key, "examples")) from None


def _find_scale_error(criterion: Criterion) -> str:
    """Return the error message for an invalid scale, or an empty string."""
    values = criterion.values
    if criterion.traits.is_pass_fail and len(values) != 2:
        return 'A binary scale has two values, worst first, such as ["fail", "pass"].'
    if criterion.traits.is_pass_fail and tuple(map(normalize_text, values)) in _REVERSED_BINARY_SCALES:
        return f'The worst value comes first. Write ["{values[1]}", "{values[0]}"].'
    if criterion.is_pairwise and set(values) not in ({"a", "b"}, {"a", "b", "tie"}):
        return 'A pairwise scale is ["a", "b"] or ["a", "b", "tie"].'
    if not 2 <= len(values) <= MAX_SCALE_VALUE_COUNT:
        return f"A scale is a list of 2 to {MAX_SCALE_VALUE_COUNT} values, such as [1, 2, 3]."
    if "" in values or len(set(map(normalize_value, values))) < len(values):
        return "A value is empty or appears twice. Values are compared ignoring case and spaces."
    return ""


def parse_settings[SettingsT: msgspec.Struct](
    settings_type: type[SettingsT], raw: object, key: str, **overrides: Any
) -> SettingsT:
    """Build a `settings_type` from the TOML table `raw`. Fields in `overrides` are used without parsing.

    `key` is the dotted path of the table. Each `ReviewerError` names the key that is invalid.
    """
    table = require_table(raw, key)
    fields_by_name = {field.name: field for field in fields(settings_type)}
    values = dict(overrides)
    for name, value in table.items():
        if name not in fields_by_name:
            raise make_unknown_name_error("key", name, fields_by_name).prepend_location(join_key(key, name))
        if name not in overrides:
            values[name] = _parse_setting_value(fields_by_name[name].type, value, join_key(key, name))
    for name, field in fields_by_name.items():
        if field.required and name not in values:
            choices = get_args(field.type) if get_origin(field.type) is Literal else ()
            remedy = f"Choose from: {', '.join(choices)}." if choices else "Add it."
            raise ReviewerError(f"{join_key(key, name)} is missing.", remedy)
    try:
        return settings_type(**values)
    except ReviewerError as error:
        raise error.prepend_location(key) from None


def require_table(raw: object, key: str) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise ReviewerError(f"{key} must be a table.", f"Write [{key}] on a line, with its keys below.")
    return raw


def parse_choice(value: object, choices: tuple[str, ...], key: str) -> str:
    """Return the normalized `value`. Raise `ReviewerError`, naming `key`, if it is not in `choices`."""
    if (choice := normalize_text(str(value))) not in choices:
        raise make_unknown_name_error("value", str(value), choices).prepend_location(key)
    return choice


def join_key(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _parse_setting_value(value_type: Any, value: object, key: str) -> Any:
    origin, arguments = get_origin(value_type), get_args(value_type)
    if origin is Union and (
        get_origin(arguments[0]) is Literal or hasattr(arguments[0], "__struct_fields__")
    ):
        return _parse_setting_value(arguments[0], value, key)  # TOML has no null
    if origin is Literal:
        return parse_choice(value, arguments, key)
    if isinstance(value_type, type) and issubclass(value_type, msgspec.Struct):
        return parse_settings(value_type, value, key)
    if origin is dict:
        items = require_table(value, key).items()
        return {name: _parse_setting_value(arguments[1], item, join_key(key, name)) for name, item in items}
    if origin is tuple and arguments[-1] is Ellipsis:
        return tuple(
            _parse_setting_value(arguments[0], item, key)
            for item in (value if isinstance(value, list) else [value])
        )
    if value_type is str and isinstance(value, int | float):
        return str(value).lower()
    try:
        return msgspec.convert(value, value_type, strict=False)
    except msgspec.ValidationError as error:
        expectation = str(error).replace(" | null", "").partition(", got")[0]
        for type_name, description in _TOML_TYPE_DESCRIPTIONS.items():
            expectation = expectation.replace(type_name, description)
        raise ReviewerError(f"{key}: invalid value {value!r}.", f"{expectation}.") from None
