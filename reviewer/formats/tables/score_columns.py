"""Find the columns of labels and verdicts in a table, and the criterion and author of each.

A score column either belongs to one rater or judge, or is shared: then another column names the author of
each row.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.formats.containers.spreadsheets import SHEET_COLUMN
from reviewer.formats.records import ScoreSource
from reviewer.formats.score_values import (
    DEFAULT_THRESHOLD,
    apply_threshold,
    is_known_score_value,
    match_scale_value,
    normalize_answer,
)
from reviewer.formats.tables.column_names import (
    COLUMN_NAMES_BY_ROLE,
    MTURK_ANSWER_PREFIX,
    OUTPUT_ROLES,
    SCORE_ROLES,
    UnassignedColumns,
    find_column,
    infer_score_source,
    is_bookkeeping_column,
    is_known_column_name,
    is_label_event_column,
    is_machine_name,
    normalize_column_name,
    strip_scale_suffix,
)

DEFAULT_CRITERION_NAME = "label"
_MIN_SCALE_FIT = 0.5
_AUTHOR_REGEX = r"(?P<author>(?:human|expert|rater|annotator|(?:llm_)?judge)(?:_\d+)?)"
_SCORE_NAME_REGEX = r"(?P<name>\w{3,}?)(?:_(?:label|score|rating|verdict))?"
_AUTHOR_AND_SCORE_PATTERN = re.compile(f"{_AUTHOR_REGEX}_{_SCORE_NAME_REGEX}")
_SCORE_AND_AUTHOR_PATTERN = re.compile(f"{_SCORE_NAME_REGEX}_{_AUTHOR_REGEX}")
# Names of qualities of an answer, as opposed to facts about a trace such as `handoff` or `edited`.
_QUALITY_NAME_PATTERN = re.compile(
    r"(ness|ful|quality|accuracy|relevan(t|ce|cy)|coherence|fluency|consistency|safety|clarity|grounded)$"
)
_CORRECT_SCORE_NAME = "correct"
_AUTHOR_ATTRIBUTE_NAMES = frozenset(
    {"name", "model", "provider", "type", "kind", "role", "group", "team", "email", "status", "reviewed"}
)
_MTURK_COMMENT_COLUMNS = ("Answer.comment", "Answer.comments", "Answer.feedback", "Answer.notes")


class ScoreColumn(Struct, frozen=True):
    """A column of labels or verdicts."""

    field: str
    kind: ScoreSource
    author: str = ""  # empty for a shared column
    score_name: str = ""  # empty unless the column is about one criterion
    explanation_field: str = ""  # the field with the explanation of this score
    error_field: str = ""  # the field that is set if the judge failed


def take_explicit_score_columns(
    unassigned: UnassignedColumns, names: Sequence[str], kind: ScoreSource, fields_by_role: dict[str, str]
) -> list[ScoreColumn]:
    """Assign and return the columns of the raters or judges that the user listed in `names`.

    A name that matches no column raises `ReviewerError`, unless it could be a value in an author column.
    """
    has_author_column = (
        "rater" in fields_by_role
        or unassigned.find_by_role("rater")
        or (unassigned.find_by_role("judge") and unassigned.find_by_role("value"))
        or any(
            SHEET_COLUMN in row and SHEET_COLUMN not in unassigned.all_names for row in unassigned.sample_rows
        )
    )
    score_columns = []
    for name in names:
        if not unassigned.find(name) and (score_names := _find_author_columns(unassigned, name)):
            score_columns += [
                ScoreColumn(column, kind, name, score_names[column])
                for column in unassigned.take_all(score_names)
            ]
        elif (
            column := unassigned.take(unassigned.find(name))
            if has_author_column
            else unassigned.require(name)
        ):
            score_columns.append(ScoreColumn(column, kind, column))
    return score_columns


def _find_author_columns(unassigned: UnassignedColumns, author: str) -> dict[str, str]:
    """Return the score name of each column of `author`, such as `ana tone` and `correct_ana` for `ana`."""
    pattern = re.compile(f"{re.escape(author)}[ _.-]+(.+)|(.+?)[ _.-]+{re.escape(author)}", re.IGNORECASE)
    score_names = {
        column: match[1] or match[2] for column in unassigned.names if (match := pattern.fullmatch(column))
    }
    return {
        column: score_name
        for column, score_name in score_names.items()
        if normalize_column_name(score_name) not in COLUMN_NAMES_BY_ROLE["explanation"]
    }


def take_score_columns(
    unassigned: UnassignedColumns,
    fields_by_role: dict[str, str],
    explicit_columns: list[ScoreColumn],
    criteria: Sequence[Criterion],
    requested_criterion: str,
    rater_sheet_columns: Sequence[str],
) -> tuple[dict[str, str], list[ScoreColumn]]:
    """Return `fields_by_role` extended with the score roles, and all score columns.

    A column named `requested_criterion` holds scores, and so may any of `rater_sheet_columns`.
    """
    requested_column = unassigned.find(requested_criterion)
    if requested_column and (is_known_column_name(requested_column) or infer_score_source(requested_column)):
        requested_column = None
    unassigned.take(requested_column)
    suffixed_columns = (
        [] if explicit_columns or requested_column else _take_suffixed_columns(unassigned, criteria)
    )
    shared_columns = _take_criterion_columns(unassigned, criteria, fields_by_role, rater_sheet_columns)
    if "rater" in fields_by_role or unassigned.find_by_role("rater"):  # that column names the `human`
        rater_columns = [column for column in suffixed_columns if column.author == "human"]
        shared_columns |= {column.field: column.score_name for column in rater_columns}
        suffixed_columns = [column for column in suffixed_columns if column not in rater_columns]
    if requested_column:
        shared_columns = {requested_column: requested_criterion} | shared_columns
    fields_by_role = _assign_author_roles(unassigned, fields_by_role, has_values=bool(shared_columns))
    explicit_kinds = {column.kind for column in explicit_columns}
    explicit_columns = [_take_error_column(unassigned, column) for column in explicit_columns]
    author_columns = [
        *(_resolve_nested_column(column, criteria, requested_criterion) for column in explicit_columns),
        *_take_author_columns(unassigned, criteria, explicit_kinds),
    ]
    if not (explicit_columns or requested_column):
        has_output = bool(fields_by_role.keys() & OUTPUT_ROLES)
        author_columns += [*suffixed_columns, *_take_prefixed_columns(unassigned, has_output)]
        author_columns = _name_correctness_columns(author_columns)
    has_author_role = "rater" in fields_by_role or "judge" in fields_by_role
    is_verdict = (
        normalize_column_name(fields_by_role.get("value") or unassigned.find_by_role("value") or "")
        == "verdict"
    )
    kind: ScoreSource = (
        "judge" if "rater" not in fields_by_role and ("judge" in fields_by_role or is_verdict) else "human"
    )
    if has_author_role:
        fields_by_role = unassigned.assign_roles(SCORE_ROLES, fields_by_role)
    elif kind not in explicit_kinds:
        fields_by_role = unassigned.assign_roles(
            ["value", "error"] if is_verdict else ["value"], fields_by_role
        )
    if value_column := fields_by_role.get(
        "value", fields_by_role.get("score") if has_author_role and not shared_columns else None
    ):
        shared_columns = {value_column: value_column if requested_column else ""} | shared_columns
    has_labels = any(column.kind == "human" for column in author_columns) or (
        shared_columns and kind == "human"
    )
    if (
        has_labels
        and (blind_column := unassigned.find_by_role("blind"))
        and unassigned.has_ratings(blind_column)
    ):
        fields_by_role = unassigned.assign_roles(["blind"], fields_by_role)
    if author_columns or value_column:
        fields_by_role = unassigned.assign_roles(["criterion"], fields_by_role)
    if len(author_columns) == 1 and not (
        shared_columns or author_columns[0].explanation_field or fields_by_role.keys() & OUTPUT_ROLES
    ):
        explanation_field = unassigned.take(unassigned.find_by_role("explanation")) or ""
        author_columns = [replace(author_columns[0], explanation_field=explanation_field)]
    if shared_columns:
        fields_by_role = unassigned.assign_roles(["explanation"], fields_by_role)
        if "explanation" not in fields_by_role and (comments := unassigned.find(*_MTURK_COMMENT_COLUMNS)):
            fields_by_role |= {"explanation": unassigned.require(comments)}
    return fields_by_role, [
        *(ScoreColumn(field, kind, score_name=name) for field, name in shared_columns.items()),
        *author_columns,
    ]


def _resolve_nested_column(
    column: ScoreColumn, criteria: Sequence[Criterion], requested_criterion: str
) -> ScoreColumn:
    """Interpret a nested field such as `gpt.tone` as the author `gpt` and the criterion `tone`.

    A column that is named like a criterion is about that criterion, unless another is requested.
    """
    author, _, last_segment = column.field.rpartition(".")
    criterion_name = find_column(last_segment, [criterion.name for criterion in criteria])
    if not criterion_name or column.score_name or (not author and requested_criterion):
        return column
    return replace(column, author=author or column.author, score_name=criterion_name)


def find_column_criterion(column: str, criteria: Sequence[Criterion]) -> str | None:
    """Return the criterion whose name or question is the header `column`, or None."""
    if column.startswith(MTURK_ANSWER_PREFIX):
        column = column.removeprefix(MTURK_ANSWER_PREFIX).removesuffix(".label")
    for texts in ([criterion.name for criterion in criteria], [criterion.question for criterion in criteria]):
        if (text := find_column(column, texts)) and texts.count(text) == 1:
            return criteria[texts.index(text)].name
    return None


def _take_criterion_columns(
    unassigned: UnassignedColumns,
    criteria: Sequence[Criterion],
    fields_by_role: dict[str, str],
    rater_sheet_columns: Sequence[str],
) -> dict[str, str]:
    """Assign the columns that each hold one criterion, and return their score names by column."""
    has_rater = "rater" in fields_by_role or unassigned.find_by_role("rater")
    has_value = (
        "value" in fields_by_role or unassigned.find_by_role("value") or unassigned.find_by_role("score")
    )
    criteria_by_name = {criterion.name: criterion for criterion in criteria}
    score_names: dict[str, str] = {}
    for column in unassigned.names:
        if is_known_column_name(column):
            continue
        name = find_column_criterion(column, criteria)
        is_raters_column = not has_value and (
            has_rater or column in rater_sheet_columns or strip_scale_suffix(column) != column
        )
        if (
            name
            and name not in score_names.values()
            and (
                is_raters_column
                or _compute_scale_fit(criteria_by_name[name], unassigned.get_sample_scores(column))
                >= _MIN_SCALE_FIT
            )
        ):
            score_names[column] = name
        elif column.startswith(MTURK_ANSWER_PREFIX):
            if not is_label_event_column(column) or unassigned.has_ratings(column):
                score_names[column] = column
        elif (
            is_raters_column
            and unassigned.has_ratings(column)
            and not (
                infer_score_source(column)
                or is_machine_name(column)
                or is_bookkeeping_column(column)
                or is_label_event_column(column)
            )
        ):
            score_names[column] = strip_scale_suffix(column) or column
    unassigned.take_all(score_names)
    return score_names


def _compute_scale_fit(criterion: Criterion, cells: Sequence[str]) -> float:
    """Return the fraction of `cells` that are on the scale of `criterion`, or 1 if there are none."""
    return (
        sum(match_scale_value(criterion, cell) is not None for cell in cells) / len(cells) if cells else 1.0
    )


def _assign_author_roles(
    unassigned: UnassignedColumns, fields_by_role: dict[str, str], has_values: bool
) -> dict[str, str]:
    value_column, judge_column = (
        fields_by_role.get("value") or unassigned.find_by_role("value"),
        unassigned.find_by_role("judge"),
    )
    if not (has_values or value_column or unassigned.find_by_role("score")):
        return fields_by_role
    has_judge_names = judge_column and (
        not _has_verdict_values(unassigned, judge_column, value_column)
        or (unassigned.find_by_role("criterion") and not unassigned.find_by_role("rater"))
    )
    return unassigned.assign_roles(["rater", "judge"] if has_judge_names else ["rater"], fields_by_role)


def _has_verdict_values(unassigned: UnassignedColumns, column: str, value_column: str | None) -> bool:
    """Return whether `column`, with a name such as `judge`, contains verdicts rather than judge names."""
    answers = set(map(normalize_answer, unassigned.get_sample_cells(value_column))) if value_column else set()
    cells = unassigned.get_sample_cells(column)
    return 2 * sum(is_known_score_value(cell) or normalize_answer(cell) in answers for cell in cells) > len(
        cells
    )


def _take_author_columns(
    unassigned: UnassignedColumns, criteria: Sequence[Criterion], explicit_kinds: set[ScoreSource]
) -> Iterator[ScoreColumn]:
    """Assign and yield columns such as `rater_1`, `human_tone` and `llm_judge`, except `explicit_kinds`."""
    for column in list(unassigned.names):
        author, criterion_name = _split_criterion_name(normalize_column_name(column), criteria)
        kind = infer_score_source(author)
        if kind and kind not in explicit_kinds and column in unassigned.names:
            unassigned.take(column)
            stem = author.removesuffix("_label").removesuffix("_score").removesuffix("_verdict")
            explanation_column = unassigned.take(
                unassigned.find(*(f"{stem}_{suffix}" for suffix in COLUMN_NAMES_BY_ROLE["explanation"]))
            )
            score_column = ScoreColumn(
                column, kind, author if criterion_name else column, criterion_name, explanation_column or ""
            )
            yield _take_error_column(unassigned, score_column)


def _take_prefixed_columns(unassigned: UnassignedColumns, has_output: bool) -> list[ScoreColumn]:
    """Assign and return columns such as `human_tone` and `judge_tone`, where `tone` is not a criterion.

    Beside an output, `human_handoff` may be metadata, so there the name must occur with two authors, or
    be that of a quality.
    """
    columns = _match_author_columns(unassigned, _AUTHOR_AND_SCORE_PATTERN)
    name_counts = Counter(column.score_name for column in columns)
    columns = [
        column
        for column in columns
        if not has_output
        or name_counts[column.score_name] > 1
        or _QUALITY_NAME_PATTERN.search(column.score_name)
    ]
    unassigned.take_all(column.field for column in columns)
    return [_take_error_column(unassigned, column) for column in columns]


def _take_suffixed_columns(unassigned: UnassignedColumns, criteria: Sequence[Criterion]) -> list[ScoreColumn]:
    """Assign and return columns such as `clarity_human` and `clarity_judge`.

    `needs_human` may be metadata and `safety_judge` a judge's name. So the name must occur with a rater and
    another author, or the author must have a column for a quality: one for a rater, two for a judge.
    """
    columns = _match_author_columns(unassigned, _SCORE_AND_AUTHOR_PATTERN)
    name_counts = Counter(column.score_name for column in columns)
    rated_names = {column.score_name for column in columns if column.kind == "human"}
    quality_counts = Counter(
        column.author for column in columns if _QUALITY_NAME_PATTERN.search(column.score_name)
    )
    columns = [
        replace(column, score_name=find_column_criterion(column.score_name, criteria) or column.score_name)
        for column in columns
        if (column.score_name in rated_names and name_counts[column.score_name] > 1)
        or quality_counts[column.author] >= (1 if column.kind == "human" else 2)
    ]
    unassigned.take_all(column.field for column in columns)
    return [_take_error_column(unassigned, column) for column in columns]


def _name_correctness_columns(columns: list[ScoreColumn]) -> list[ScoreColumn]:
    """Return `columns` with `human_correct` as a criterion of `human`, if `human` has other criteria.

    It would otherwise be a second rater of one of those criteria.
    """
    authors_by_field = {
        column.field: match["author"]
        for column in columns
        if not column.score_name
        and (match := _AUTHOR_AND_SCORE_PATTERN.fullmatch(normalize_column_name(column.field)))
        and match["name"] == _CORRECT_SCORE_NAME
    }
    if not any(column.score_name and column.author in authors_by_field.values() for column in columns):
        return columns
    return [
        replace(column, author=authors_by_field[column.field], score_name=_CORRECT_SCORE_NAME)
        if column.field in authors_by_field
        else column
        for column in columns
    ]


def _match_author_columns(unassigned: UnassignedColumns, pattern: re.Pattern[str]) -> list[ScoreColumn]:
    """Return the columns of ratings or categories whose names `pattern` splits into an author and a name."""
    return [
        ScoreColumn(column, infer_score_source(match["author"]) or "human", match["author"], match["name"])
        for column in unassigned.names
        if (match := pattern.fullmatch(normalize_column_name(column)))
        and not is_known_column_name(match["name"])
        and match["name"] not in _AUTHOR_ATTRIBUTE_NAMES
        and not (is_bookkeeping_column(column) or is_label_event_column(column))
        and (unassigned.has_ratings(column) or unassigned.has_categories(column))
    ]


def _take_error_column(unassigned: UnassignedColumns, column: ScoreColumn) -> ScoreColumn:
    """Give a judge's `column` its error column, such as `gpt_error`, so that a crash is not a verdict."""
    name = normalize_column_name(column.field)
    stems = (name, name.rpartition("_")[0], name.rpartition("_")[2]) if column.kind == "judge" else ()
    error_column = unassigned.take(unassigned.find(*(f"{stem}_error" for stem in stems if stem)))
    return replace(column, error_field=error_column) if error_column else column


def _split_criterion_name(name: str, criteria: Sequence[Criterion]) -> tuple[str, str]:
    """Split a column `name` such as `human_tone` into `(author, criterion)`, or return `(name, "")`."""
    for criterion in criteria:
        prefix, separator, suffix = f"_{name}_".partition(f"_{normalize_column_name(criterion.name)}_")
        if separator and (prefix or suffix) and not is_known_column_name(criterion.name):
            return f"{prefix}_{suffix}".strip("_"), criterion.name
    return name, ""


def infer_default_criterion(
    unassigned: UnassignedColumns, score_columns: list[ScoreColumn], criteria: Sequence[Criterion]
) -> str:
    """Return the criterion for score columns that do not name one.

    This is the criterion named like the value column, else the one that fits the sample cells best, else
    the only criterion that the table's other columns name, else `DEFAULT_CRITERION_NAME`.
    """
    unnamed_columns = [column for column in score_columns if not column.score_name]
    for criterion in criteria:
        if find_column(criterion.name, [column.field for column in unnamed_columns]):
            return criterion.name
    sampled_columns = [column for column in unnamed_columns if column.kind == "human"] or unnamed_columns
    cells = [cell for column in sampled_columns for cell in unassigned.get_sample_scores(column.field)]
    are_verdicts = all(column.kind == "judge" for column in sampled_columns)
    if name := choose_fitting_criterion(criteria, cells, are_verdicts):
        return name
    other_names = {column.score_name for column in score_columns if column.score_name}
    if len(other_names) == 1 and not criteria and all(column.author for column in unnamed_columns):
        return other_names.pop()
    return DEFAULT_CRITERION_NAME


def choose_fitting_criterion(
    criteria: Sequence[Criterion], cells: Sequence[str], are_verdicts: bool
) -> str | None:
    """Return the one criterion whose scale fits `cells` best, or None if none fits or several fit equally."""
    fits = {criterion.name: _compute_scale_fit(criterion, cells) for criterion in criteria}
    best_fit = max([_MIN_SCALE_FIT, *fits.values()])
    names = [name for name, fit in fits.items() if fit == best_fit]
    if not names and are_verdicts:
        names = [
            criterion.name
            for criterion in criteria
            if all(apply_threshold(criterion, cell, DEFAULT_THRESHOLD) for cell in cells)
        ]
    if not names and all(criterion.is_pairwise for criterion in criteria):
        names = list(fits)  # the values are codes for the sides, which --value has to map
    return names[0] if len(names) == 1 else None
