"""Infer the scale of a rating sheet, and refuse the codes and typos that would distort it."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
lazy from difflib import get_close_matches

from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.formats.score_values import (
    MAX_INFERRED_VALUE_COUNT,
    infer_scale,
    is_blank,
    match_scale_value,
    normalize_answer,
    parse_numeric_answer,
    parse_pair_side,
)
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.rating_series import RatingColumn
from reviewer.formats.tables.remedies import Candidate, MappingError

_DEFAULT_QUESTION = "Which label does it get?"
_SCALE_REMEDY = "Correct it, or give the scale, worst first, as in --values low,mid,high."
_PAIR_VALUES = ("a", "b", "tie")
_MAX_LISTED_LOCATION_COUNT = 5
_MAX_STRAY_VALUE_COUNT = 3
_MAX_SHORT_SCALE_POINT = 5
_COMMON_TOP_POINTS = (6, 7, 10)  # in a small sheet, these are the top of a longer scale rather than a code
_MIN_LABELS_FOR_ANY_GAP = 30
_MIN_LABELS_FOR_ONE_POINT_GAP = 100
_MIN_CODE_FREQUENCY = 0.03
_MAX_TYPO_COUNT = 2
_MIN_LABELS_PER_TYPO = 5
_MIN_TYPO_SIMILARITY = 0.8


def match_sheet_value(scale: Criterion, cell: str) -> str | None:
    """Return the value of `scale` that `cell` denotes. On the scale a, b, tie, `model_1` means a."""
    value = match_scale_value(scale, cell)
    return value or (scale.match(parse_pair_side(cell)) if set(scale.values) <= set(_PAIR_VALUES) else None)


def make_stray_value_error(
    columns: list[RatingColumn], cells: set[str], cause: str, mapping: ColumnMapping
) -> MappingError:
    """Return the error for labels with the text in `cells`, with `--missing` as a candidate."""
    first_column = next(column for column in columns if column.distinct_cells & cells)
    location, first_cell = first_column.find_first(cells)
    positions = [
        (index, column) for column in columns for index, cell in enumerate(column.cells) if cell == first_cell
    ]
    locations = [
        f"{column.format_location(index)} ({column.name})"
        for index, column in positions[1 : _MAX_LISTED_LOCATION_COUNT + 1]
    ]
    if len(positions) > len(locations) + 1:
        locations.append(f"and {len(positions) - len(locations) - 1:,} more")
    codes = sorted({cell.strip() for cell in cells})
    candidate = Candidate(
        replace(mapping, missing_values=(*mapping.missing_values, *codes)),
        f"{' or '.join(codes)} means no answer",
    )
    return MappingError(
        f"{location}: {first_cell!r} {cause}."
        + (f" It is also in {', '.join(locations)}." if locations else ""),
        "Correct it, add --missing CODE if it means no answer, or give the whole scale with --values.",
        [candidate] if len(codes) <= _MAX_STRAY_VALUE_COUNT else [],
    )


def build_explicit_scale(values: Sequence[str]) -> Criterion:
    scale_values = tuple(value.strip() for value in values)
    if (
        not 2
        <= len(set(map(normalize_answer, scale_values)))
        == len(scale_values)
        <= MAX_INFERRED_VALUE_COUNT
        or "" in scale_values
    ):
        raise ReviewerError(
            f"--values needs 2 to {MAX_INFERRED_VALUE_COUNT} different values, got {','.join(values)!r}.",
            "List them worst first.",
        )
    if tuple(map(normalize_answer, scale_values)) == ("pass", "fail"):
        scale_values = scale_values[::-1]
    return Criterion(
        "label", "binary" if len(scale_values) == 2 else "ordinal", _DEFAULT_QUESTION, scale_values
    )


def infer_sheet_scale(
    rater_columns: list[RatingColumn], judge_columns: list[RatingColumn], mapping: ColumnMapping
) -> Criterion:
    """Return the scale of the labels. Raise `ReviewerError` if there is none, or a value does not belong."""
    answers = sorted(set().union(*(column.distinct_cells for column in rater_columns)))
    if all(map(is_blank, answers)):
        raise ReviewerError("The raters' columns are blank.", "Check the names after --raters.")
    _require_uniform_value_type(rater_columns, mapping)
    _require_no_outliers(rater_columns, mapping)
    scale = infer_scale(answers)
    if scale and scale[0] == "nominal":
        sides = {parse_pair_side(answer) for answer in scale[1]}
        if None not in sides and len(sides) > 1:
            return Criterion(
                "label", "nominal", _DEFAULT_QUESTION, tuple(side for side in _PAIR_VALUES if side in sides)
            )
        _require_no_typos(rater_columns, mapping)
    if scale and scale[0] == "ordinal" and is_numeric_scale(scale[1]):
        scale = infer_scale([*answers, *_find_judge_scale_values(scale[1], judge_columns)])
    if scale is None:
        raise ReviewerError(
            f"The labels span more than {MAX_INFERRED_VALUE_COUNT} values, so no scale can be inferred.",
            "Check the names after --raters, or group the answers into fewer values.",
        )
    if len(scale[1]) < 2:
        raise ReviewerError(f"Every label is {scale[1][0]!r}, so no scale can be inferred.", _SCALE_REMEDY)
    return Criterion("label", scale[0], _DEFAULT_QUESTION, scale[1])


def _require_uniform_value_type(rater_columns: list[RatingColumn], mapping: ColumnMapping) -> None:
    """Reject non-integers among numeric labels, so that a typo cannot make an ordinal scale nominal."""
    answers = {cell for column in rater_columns for cell in column.distinct_cells if not is_blank(cell)}
    integer_cells = {
        cell for cell in answers if (number := parse_numeric_answer(cell)) is not None and number.is_integer()
    }
    other_cells = answers - integer_cells
    if not other_cells or not any(parse_numeric_answer(cell) is not None for cell in answers):
        return
    if (scale := infer_scale(answers)) and scale[0] == "binary":
        return
    raise make_stray_value_error(
        rater_columns, other_cells, "is not a whole number, but the scale is numeric", mapping
    )


def is_numeric_scale(values: tuple[str, ...]) -> bool:
    return parse_numeric_answer(values[0]) is not None


def _find_judge_scale_values(values: tuple[str, ...], judge_columns: list[RatingColumn]) -> list[str]:
    """Return the judge values that may extend the raters' scale, such as 5 where raters used only 1 to 4."""
    max_value = 5 if int(values[-1]) <= 5 else 10
    return [
        cell
        for column in judge_columns
        for cell in column.distinct_cells
        if parse_numeric_answer(cell) in range(1, max_value + 1)
    ]


def _require_no_outliers(rater_columns: list[RatingColumn], mapping: ColumnMapping) -> None:
    """Reject numbers that lie apart from the others, such as 9 for "not applicable" or a mistyped 44."""
    numbers_by_cell = {
        cell: int(number)
        for column in rater_columns
        for cell in column.distinct_cells
        if (number := parse_numeric_answer(cell)) is not None
    }
    points = sorted(set(numbers_by_cell.values()))
    if all(high - low == 1 for low, high in pairwise(points)):
        return
    counts: Counter[int] = Counter()
    for cell, count in _count_cells(rater_columns).items():
        if cell in numbers_by_cell:
            counts[numbers_by_cell[cell]] += count
    main_points = max(
        _split_into_clusters(points, counts),
        key=lambda cluster: (len(cluster) > 1, sum(map(counts.__getitem__, cluster))),
    )
    outliers = {
        point
        for point in points
        if point < min(0, main_points[0])
        or (
            point > max(main_points[-1], _MAX_SHORT_SCALE_POINT)
            and (counts.total() >= _MIN_LABELS_FOR_ANY_GAP or point not in _COMMON_TOP_POINTS)
        )
    }
    if len(main_points) > 1 and 0 < len(outliers) <= _MAX_STRAY_VALUE_COUNT:
        cells = {cell for cell, number in numbers_by_cell.items() if number in outliers}
        cause = f"lies apart from the other labels, which run from {main_points[0]} to {main_points[-1]}"
        raise make_stray_value_error(rater_columns, cells, cause, mapping)


def _split_into_clusters(points: list[int], counts: Counter[int]) -> list[list[int]]:
    """Split the ascending `points` where two or more are unused, or one is in a large sheet."""
    clusters = [points[:1]]
    for low, high in pairwise(points):
        is_frequent_code = (
            counts.total() >= _MIN_LABELS_FOR_ONE_POINT_GAP
            and high > _MAX_SHORT_SCALE_POINT
            and high not in _COMMON_TOP_POINTS
            and counts[high] >= _MIN_CODE_FREQUENCY * counts.total()
        )
        if high - low > 2 or (high - low == 2 and (is_frequent_code or low < 0 < points[-1] - 1)):
            clusters.append([])
        clusters[-1].append(high)
    return clusters


def _require_no_typos(rater_columns: list[RatingColumn], mapping: ColumnMapping) -> None:
    """Reject a rare word that is nearly a frequent one, so that `pas` cannot become a third category."""
    cell_counts = _count_cells(rater_columns)
    counts: Counter[str] = Counter()
    for cell, count in cell_counts.items():
        counts[normalize_answer(cell)] += 0 if is_blank(cell) else count
    for cell in cell_counts:
        answer = normalize_answer(cell)
        if not 0 < counts[answer] <= _MAX_TYPO_COUNT:
            continue
        frequent_answers = [
            other
            for other, count in counts.items()
            if count >= _MIN_LABELS_PER_TYPO * counts[answer] and other.isalpha()
        ]
        # Such a cell is a frequent answer with markup, control characters or punctuation around it.
        is_decorated = not answer.replace(" ", "").replace("_", "").replace("-", "").isalnum()
        matches = [
            other for other in frequent_answers if is_decorated and other in answer
        ] or get_close_matches(
            answer,
            [other for other in frequent_answers if abs(len(other) - len(answer)) < 2],
            1,
            _MIN_TYPO_SIMILARITY,
        )
        for match in matches:
            error = make_stray_value_error(rater_columns, {cell}, f"looks like a typo for {match!r}", mapping)
            corrected_mapping = replace(mapping, value_map=mapping.value_map | {cell.strip(): match})
            error.candidates = [Candidate(corrected_mapping, f"it means {match}")]
            raise error


def _count_cells(columns: list[RatingColumn]) -> Counter[str]:
    return Counter(chain.from_iterable(column.cells for column in columns))
