"""Errors that another mapping may correct, and the search for a mapping that does."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.formats.tables.column_mapping import ColumnMapping

_MAX_QUOTED_VALUE_COUNT = 5
_MAX_QUOTED_VALUE_LENGTH = 40
_MAX_UNMAPPED_VALUE_COUNT = 12
_MAX_TRIAL_COUNT = 12
_MAX_SEARCH_DEPTH = 4
_MAX_ALTERNATIVE_COUNT = 4
_VALUE_PLACEHOLDER = "VALUE"


class Candidate(Struct, frozen=True):
    """A mapping that may correct an error. Candidates with a `condition` are alternatives to choose from."""

    mapping: ColumnMapping
    condition: str = ""  # completes "If …", such as "the day comes first"


class MappingRemedy(Struct, frozen=True):
    """A candidate that was tried on the file, and worked."""

    mapping: ColumnMapping
    condition: str
    outcome: str  # what the trial read, such as "12 traces, 36 labels"
    unmapped_values: tuple[str, ...] = ()  # the user still has to map these to `scale`
    scale: tuple[str, ...] = ()


class MappingError(ReviewerError):
    """An error with `candidates`, which are shown only after a trial on the file.

    `samples` has the first values of each field, if the user may have to assign the roles. `unmapped_values`
    has the values that only the user can map to `scale`.
    """

    def __init__(
        self,
        problem: str,
        remedy: str,
        candidates: Sequence[Candidate] = (),
        *,
        samples: dict[str, list[str]] | None = None,
        unmapped_values: Sequence[str] = (),
        scale: Sequence[str] = (),
    ) -> None:
        super().__init__(problem, remedy)
        self.candidates = candidates
        self.samples = samples or {}
        self.unmapped_values = unmapped_values
        self.scale = scale
        # Set by the caller that tries the candidates.
        self.remedies: list[MappingRemedy] = []
        self.path: Path | None = None
        self.mapping = ColumnMapping()  # the one that failed

    def prepend_location(self, location: str) -> Self:
        return self.replace_text(f"{location}: {self.problem}", self.remedy)

    def replace_text(self, problem: str, remedy: str, remedies: Sequence[MappingRemedy] = ()) -> Self:
        """Return a copy with another `problem` and `remedy`, and with `remedies` if there are any."""
        error = copy(self)
        error.problem, error.remedy, error.args = problem, remedy, (problem, remedy)
        error.remedies = list(remedies or self.remedies)
        return error


class UnrecognizedFormatError(MappingError):
    """A file has no traces, labels or verdicts. This is expected of some files in a directory."""


def is_mostly_off_scale(off_scale_counts: Counter[str], value_count: int) -> bool:
    """Return whether most of a judge's `value_count` values are off the scale."""
    return off_scale_counts.total() > max(1, value_count / 2)


def make_off_scale_judge_error(
    judge: str, criterion: Criterion, off_scale_counts: Counter[str], value_count: int
) -> MappingError:
    values = [value for value, _ in off_scale_counts.most_common()]
    examples = ", ".join(repr(value[:_MAX_QUOTED_VALUE_LENGTH]) for value in values[:_MAX_QUOTED_VALUE_COUNT])
    return MappingError(
        f"{off_scale_counts.total():,} of the {value_count:,} values of the judge {judge} are not on the"
        f" scale of {criterion.name!r} ({', '.join(criterion.values)}), such as {examples}.",
        "Map each with --value FROM=TO, name a code for no answer with --missing, or check the column and"
        " --criterion.",
        unmapped_values=sorted(values) if len(values) <= _MAX_UNMAPPED_VALUE_COUNT else (),
        scale=criterion.values,
    )


type MappingTrial = Callable[[ColumnMapping], tuple[str, dict[str, str]]]
"""Read a file with a mapping and return (outcome, column roles), or raise `ReviewerError`."""


def find_remedies(error: MappingError, try_mapping: MappingTrial) -> list[MappingRemedy]:
    """Return the candidates of `error` that work, following the candidates of the errors that they raise.

    Values that only the user can map are mapped provisionally, so that one remedy covers every error.
    """
    tried_mappings: list[ColumnMapping] = []

    def iter_remedies(
        candidates: Sequence[Candidate], conditions: tuple[str, ...], depth: int
    ) -> Iterator[MappingRemedy]:
        for candidate in candidates[:_MAX_ALTERNATIVE_COUNT]:
            if candidate.mapping in tried_mappings or len(tried_mappings) >= _MAX_TRIAL_COUNT:
                continue
            tried_mappings.append(candidate.mapping)
            all_conditions = (*conditions, candidate.condition) if candidate.condition else conditions
            try:
                outcome, _ = try_mapping(candidate.mapping)
                remedies = [MappingRemedy(candidate.mapping, _join_conditions(all_conditions), outcome)]
            except MappingError as next_error:
                remedies = list(
                    iter_remedies(next_error.candidates if depth else (), all_conditions, depth - 1)
                ) or list_value_remedies(next_error, candidate.mapping, all_conditions, depth)
            except ReviewerError:
                continue
            yield from remedies
            if remedies and not candidate.condition:
                return

    def list_value_remedies(
        value_error: MappingError, mapping: ColumnMapping, conditions: tuple[str, ...], depth: int
    ) -> list[MappingRemedy]:
        values, scale = tuple(value_error.unmapped_values), tuple(value_error.scale)
        if not (values and scale and depth):
            return []
        candidate = Candidate(replace(mapping, value_map=mapping.value_map | dict.fromkeys(values, scale[0])))
        return [
            replace(
                remedy,
                mapping=replace(remedy.mapping, value_map=mapping.value_map),
                unmapped_values=values,
                scale=scale,
            )
            for remedy in iter_remedies([candidate], conditions, depth - 1)
            if not remedy.unmapped_values  # those are of another scale
        ]

    remedies = list(iter_remedies(error.candidates, (), _MAX_SEARCH_DEPTH)) or [
        remedy
        for remedy in list_value_remedies(error, error.mapping, (), _MAX_SEARCH_DEPTH)
        if remedy.mapping != error.mapping  # otherwise `error` already says everything
    ]
    return remedies[:_MAX_ALTERNATIVE_COUNT]


def format_remedies(
    remedies: Sequence[MappingRemedy], build_action: Callable[[ColumnMapping], NextAction]
) -> str:
    """Return a line for each of `remedies`, with its command and what that read in the trial."""
    lines = []
    for remedy in remedies:
        placeholders = dict.fromkeys(remedy.unmapped_values, _VALUE_PLACEHOLDER)
        action = build_action(replace(remedy.mapping, value_map=remedy.mapping.value_map | placeholders))
        line = f"{remedy.condition or 'Tried on this file'}: `{action}` reads {remedy.outcome}."
        if placeholders:
            line += f" Replace each {_VALUE_PLACEHOLDER} with one of: {', '.join(remedy.scale)}."
        lines.append(line)
    return "\n".join(lines)


def _join_conditions(conditions: Sequence[str]) -> str:
    return f"If {' and '.join(conditions)}" if conditions else ""
