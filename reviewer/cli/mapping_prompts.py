"""Ask at a terminal how to read a file that `import` or `kappa` is unsure about."""

import shlex
import shutil

import click
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.text import escape_control_characters
from reviewer.features.importing.models import RowError
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.column_names import COLUMN_NAMES_BY_ROLE, find_column
from reviewer.formats.tables.remedies import MappingError, MappingRemedy, MappingTrial

_MAX_NAME_WIDTH = 32
_MIN_SAMPLE_WIDTH = 8
_CANCEL_ANSWER = "q"
_MISSING_ANSWER = "missing"
_EXTRA_ROLES = ("labels", "verdicts", "none")
_CORRECTION_HELP = (
    "To correct a role, type FIELD=ROLE. The roles include id, input, output,\n"
    "output_a, output_b, messages, reference, rater, criterion, value, labels (one\n"
    "person's column), verdicts (a judge's column) and none."
)


def ask_for_mapping(error: MappingError, try_mapping: MappingTrial) -> ColumnMapping | None:
    """Return the mapping that the user chooses for `error`, or None if there is none or they cancel."""
    if not (error.samples or error.unmapped_values or error.remedies):
        return None
    _print_text(error.problem.partition(" The fields are:")[0])
    if error.samples:
        return _ask_for_roles(error, try_mapping)
    return _ask_for_values(error) if error.unmapped_values else _ask_for_remedy(error.remedies)


def _print_text(text: str) -> None:
    click.echo(escape_control_characters(text))


def _ask_for_remedy(remedies: list[MappingRemedy]) -> ColumnMapping | None:
    for number, remedy in enumerate(remedies, 1):
        arguments = shlex.join(remedy.mapping.to_arguments())
        _print_text(f"  {number}  {remedy.condition or 'Suggested'}: {arguments} reads {remedy.outcome}")
    choices = [*map(str, range(1, len(remedies) + 1)), _CANCEL_ANSWER]
    answer = click.prompt("Choose, or q to cancel", type=click.Choice(choices, case_sensitive=False))
    return None if answer == _CANCEL_ANSWER else remedies[int(answer) - 1].mapping


def _ask_for_values(error: MappingError) -> ColumnMapping | None:
    mapping = error.mapping
    choices = click.Choice(
        list(dict.fromkeys([*error.scale, _MISSING_ANSWER, _CANCEL_ANSWER])), case_sensitive=False
    )
    for value in error.unmapped_values:
        answer = click.prompt(
            escape_control_characters(f"What does {value!r} mean?"), type=choices, prompt_suffix=" "
        )
        if answer in error.scale:
            mapping = replace(mapping, value_map=mapping.value_map | {value: answer})
        elif answer == _MISSING_ANSWER:
            mapping = replace(mapping, missing_values=(*mapping.missing_values, value))
        else:
            return None
    return mapping


def _ask_for_roles(error: MappingError, try_mapping: MappingTrial) -> ColumnMapping | None:
    """Show the first rows with the guessed roles until the user accepts a mapping that works."""
    mapping = next((guess.mapping for guess in error.remedies or error.candidates), error.mapping)
    while True:
        try:
            outcome, roles = try_mapping(mapping)
            is_acceptable, status = True, f"This reads {outcome}. Press Enter to accept it, or q to cancel."
        except ReviewerError as trial_error:
            is_acceptable, roles = False, _list_mapped_roles(mapping)
            status = f"{trial_error.problem.partition(' The fields are:')[0]} Type q to cancel."
            cause = trial_error.cause if isinstance(trial_error, RowError) else trial_error
            if isinstance(cause, MappingError) and cause.unmapped_values:
                is_acceptable, status = (
                    True,
                    f"{cause.problem} Press Enter to map the values, or q to cancel.",
                )
        if mapping.records_path:
            _print_text(f"\nThe rows are at {mapping.records_path}.")
        if mapping.missing_values or mapping.value_map or mapping.date_order:
            assumptions = ColumnMapping(
                value_map=mapping.value_map,
                missing_values=mapping.missing_values,
                date_order=mapping.date_order,
            )
            status = f"Values are read with {shlex.join(assumptions.to_arguments())}.\n{status}"
        samples = _select_samples(error.samples, mapping.records_path)
        _print_text(f"\n{_format_preview(samples, roles)}\n\n{_CORRECTION_HELP}\n{status}")
        while True:
            answer = click.prompt(">", "", show_default=False, prompt_suffix=" ").strip()
            if answer.casefold() == _CANCEL_ANSWER:
                return None
            if not answer and is_acceptable:
                return mapping
            try:
                mapping = _apply_correction(mapping, answer, list(samples), roles)
                break
            except ReviewerError as correction_error:
                _print_text(str(correction_error))


def _list_mapped_roles(mapping: ColumnMapping) -> dict[str, str]:
    roles = {field: role for role, field in mapping.fields_by_role.items()}
    return roles | dict.fromkeys(mapping.raters, "labels") | dict.fromkeys(mapping.judges, "verdicts")


def _select_samples(samples: dict[str, list[str]], records_path: str) -> dict[str, list[str]]:
    """Return the samples of the fields under `records_path`, or all of `samples` if there are none."""
    prefix = f"{records_path.replace('*', '0')}.0."
    return {
        name.removeprefix(prefix): cells for name, cells in samples.items() if name.startswith(prefix)
    } or samples


def _format_preview(samples: dict[str, list[str]], roles: dict[str, str]) -> str:
    rows = [
        ("field", "role", ["first rows"]),
        *((name, roles.get(name, "-"), cells) for name, cells in samples.items()),
    ]
    name_width = min(_MAX_NAME_WIDTH, max(len(name) for name, _, _ in rows))
    role_width = max(len(role) for _, role, _ in rows)
    remaining_width = shutil.get_terminal_size().columns - name_width - role_width - 7
    lines = []
    for name, role, cells in rows:
        width = max(_MIN_SAMPLE_WIDTH, remaining_width // max(1, len(cells)) - 3)
        texts = (" ".join(cell[: 4 * width].split()) for cell in cells)
        excerpts = " | ".join(
            (text if len(text) <= width else f"{text[: width - 1]}…").ljust(width) for text in texts
        )
        lines.append(f"  {name:{name_width}}  {role:{role_width}}  {excerpts}".rstrip())
    return "\n".join(lines)


def _apply_correction(
    mapping: ColumnMapping, answer: str, fields: list[str], roles: dict[str, str]
) -> ColumnMapping:
    """Return `mapping` with the role that `answer`, which is `FIELD=ROLE` or `ROLE=FIELD`, assigns."""
    name, _, role = map(str.strip, answer.rpartition("="))
    known_roles = [*COLUMN_NAMES_BY_ROLE, *_EXTRA_ROLES]
    if not name:
        raise ReviewerError("Type FIELD=ROLE, such as", f"{fields[-1]}=output.")
    if name in known_roles and not (role in known_roles and find_column(name, fields)):
        name, role = role, name
    if role not in known_roles:
        raise make_unknown_name_error("role", role, known_roles)
    if (field := find_column(name, fields)) is None:
        raise make_unknown_name_error("field", name, fields)
    fields_by_role = {
        other_role: other for other_role, other in mapping.fields_by_role.items() if other != field
    }
    if (
        role == "none"
        and roles.get(field) in COLUMN_NAMES_BY_ROLE
        and field not in mapping.fields_by_role.values()
    ):
        fields_by_role[roles[field]] = ""  # the role comes from the field's name
    return replace(
        mapping,
        fields_by_role=fields_by_role | ({} if role in _EXTRA_ROLES else {role: field}),
        raters=(
            *(other for other in mapping.raters if other != field),
            *([field] if role == "labels" else []),
        ),
        judges=(
            *(other for other in mapping.judges if other != field),
            *([field] if role == "verdicts" else []),
        ),
    )
