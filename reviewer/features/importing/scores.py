"""Resolve imported scores to their traces, criteria and authors, and manage pending scores.

A pending score matches no criterion. It is stored as imported, and becomes a label or verdict once the rubric
has a matching criterion.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property, lru_cache
from itertools import islice

from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.text import normalize_text
from reviewer.core.verdict import IMPORTED_FINGERPRINT
from reviewer.features.importing.models import FileSummary, FileSummaryBuilder, ImportOptions, PendingScore
from reviewer.features.importing.score_writer import ResolvedScore, ScoreConverter, ScoreWriter, decode_score
from reviewer.features.importing.trace_lookup import (
    InputIndex,
    RunChooser,
    TraceMatch,
    describe_trace_key,
    find_namesakes,
    find_traces,
    has_id_suffix,
)
from reviewer.features.project.project import Project
from reviewer.formats import json_access
from reviewer.formats.records import ImportedScore, InvalidRow
from reviewer.formats.score_values import infer_scale, is_blank, parse_numeric_answer
from reviewer.formats.tables.column_names import normalize_column_name, normalize_name
from reviewer.formats.tables.remedies import Candidate, MappingError
from reviewer.formats.tables.score_columns import DEFAULT_CRITERION_NAME, choose_fitting_criterion
from reviewer.store.assignments import list_raters
from reviewer.store.database import Database, read_property
from reviewer.store.import_batches import (
    count_pending_scores_by_name,
    delete_pending_scores,
    find_stored_traces,
    iter_pending_score_pages,
    open_import_batch,
)
from reviewer.store.verdicts import read_judge_versions

SCORE_NAMES_PROPERTY = "score_names"
"""Key of the project property that maps score names to criterion names."""

_SCORES_PER_TRANSACTION = 4000
_FIT_SAMPLE_SIZE = 200
_INFERENCE_SAMPLE_SIZE = 5000
_FIVE_POINT_SCALE = ("1", "2", "3", "4", "5")
_SHORT_VALUE_PATTERN = re.compile(r"[\w/-]+( [\w/-]+){0,2}")

# Names of metrics for which a higher score is worse.
_NEGATIVE_METRIC_PATTERN = re.compile("toxic|hallucinat|harmful|biased|unsafe", re.IGNORECASE)


def map_score_names_to_criteria(project: Project, overrides: dict[str, str]) -> dict[str, Criterion]:
    """Return the criterion for each normalized score name.

    Criterion names match themselves. Saved `--score` mappings, then `overrides`, take precedence.
    """
    criteria = {normalize_text(name): criterion for name, criterion in project.rubric.criteria.items()}
    criterion_names = (read_property(project.db, SCORE_NAMES_PROPERTY) or {}) | overrides
    return criteria | {
        normalize_text(name): criteria[normalize_text(criterion_name)]
        for name, criterion_name in criterion_names.items()
        if normalize_text(criterion_name) in criteria
    }


class _CaseInsensitiveNames(dict[str, str]):
    """A map from a name to its first-seen spelling, ignoring case, whitespace and trailing full stops."""

    def __init__(self, known_names: Iterable[str]) -> None:
        self.canonical_names = {normalize_name(name): name for name in reversed(list(known_names))}

    def __missing__(self, name: str) -> str:
        self[name] = self.canonical_names.setdefault(normalize_name(name), " ".join(name.split()))
        return self[name]


class ScoreImporter:
    """A buffer that resolves the scores of one import batch and passes them to a `ScoreWriter`."""

    def __init__(
        self, project: Project, options: ImportOptions, batch_id: int, summary_builder: FileSummaryBuilder
    ) -> None:
        self.project = project
        self.options = options
        self.summary_builder = summary_builder
        self.writer = ScoreWriter(project, options, batch_id, summary_builder)
        self.mapping = summary_builder.mapping
        self.batch_id = batch_id
        self.default_criterion = self.mapping.criterion or None  # "" once no criterion is found to fit
        self.has_exact_ids = options.has_exact_ids
        self.buffered_scores: list[ImportedScore] = []
        self.unbound_scores: list[ImportedScore] = []  # their ids are as the file wrote them
        self.ambiguous_scores: list[tuple[ImportedScore, list[TraceMatch]]] = []
        self.unmatched_scores: list[ImportedScore] = []
        self.unnamed_rater_counts: Counter[tuple[str, str]] = Counter()
        self.score_names = _CaseInsensitiveNames(count_pending_scores_by_name(project.db))

    def add(self, scores: Iterable[ImportedScore]) -> None:
        """Buffer `scores`, whose `trace` is the id of a stored trace."""
        self.buffered_scores += scores
        if len(self.buffered_scores) >= _SCORES_PER_TRANSACTION:
            self._flush()

    def add_unbound(self, score: ImportedScore) -> None:
        """Buffer a `score` that came without its trace, so that its id may name none or several."""
        if score.input_text:
            self._bind_by_input(score)
            return
        self.unbound_scores.append(score)
        if len(self.unbound_scores) >= _SCORES_PER_TRANSACTION:
            self._bind_scores()

    def finish(self) -> None:
        """Store the buffered scores, and record those that have no trace as skipped.

        A score may precede its trace in the file, so unmatched scores are retried here.
        """
        self.unbound_scores, self.unmatched_scores = self.unmatched_scores + self.unbound_scores, []
        self._bind_scores()
        self._bind_ambiguous_scores()
        self._flush()
        for score in self.unmatched_scores:
            self.summary_builder.skip_row(_make_missing_trace_row(score))
        for converter in self.converters.values():
            converter.require_judges_on_scale()

    def _bind_by_input(self, score: ImportedScore) -> None:
        match self.input_index.find_traces(score.input_text):
            case []:
                self._handle_unmatched_score(score)
            case [(trace_id, _)]:
                self.add([replace(score, trace=trace_id, input_text="")])
            case matches:
                self._bind_to_chosen_run(score, matches)

    def _bind_scores(self) -> None:
        """Pass on the unbound scores, except those whose id several traces share."""
        scores, self.unbound_scores = self.unbound_scores, []
        trace_ids = {score.trace for score in scores}
        # A file with a full `ID~HASH` or a wording hash was written from this project's ids.
        self.has_exact_ids = (
            self.has_exact_ids or any(map(has_id_suffix, trace_ids)) or any(score.wording for score in scores)
        )
        if not self.has_exact_ids and (namesakes := find_namesakes(self.project.db, trace_ids)):
            traces = find_traces(self.project.db, set(namesakes))
            self.ambiguous_scores += [
                (score, [traces[score.trace], *namesakes[score.trace]])
                for score in scores
                if score.trace in traces
            ]
            scores = [score for score in scores if score.trace not in traces]
        self.add(scores)

    def _bind_ambiguous_scores(self) -> None:
        if self.has_exact_ids or not self.ambiguous_scores:
            self.add(score for score, _ in self.ambiguous_scores)
            return
        for score, matches in self.ambiguous_scores:
            self._bind_to_chosen_run(score, matches)

    def _bind_to_chosen_run(self, score: ImportedScore, matches: list[TraceMatch]) -> None:
        try:
            trace_id, _ = self.run_chooser.choose_trace(score, matches)
        except ReviewerError as error:
            self.summary_builder.reject_row(InvalidRow(score.place, error))
        else:
            self.add([replace(score, trace=trace_id, input_text="")])

    @cached_property
    def run_chooser(self) -> RunChooser:
        return RunChooser(self.project.db, self.mapping, self.batch_id)

    @cached_property
    def input_index(self) -> InputIndex:
        return InputIndex(self.project.db)

    @cached_property
    def converters(self) -> dict[str, ScoreConverter]:
        criteria = map_score_names_to_criteria(self.project, self.options.score_names)
        return {
            name: ScoreConverter(criterion, self.options.threshold, self.summary_builder)
            for name, criterion in criteria.items()
        }

    @cached_property
    def author_names(self) -> dict[str, _CaseInsensitiveNames]:
        versions = read_judge_versions(self.project.db)
        judges = _CaseInsensitiveNames(
            [*self.project.rubric.judges, *(version.judge for version in versions)]
        )
        # Imported verdicts are exported with this suffix if the rubric has a judge of the same name.
        judges.update(
            {
                f"{version.judge} (imported)": version.judge
                for version in versions
                if version.fingerprint == IMPORTED_FINGERPRINT
            }
        )
        return {"human": _CaseInsensitiveNames(list_raters(self.project.db)), "judge": judges}

    def _flush(self) -> None:
        scores, self.buffered_scores = self.buffered_scores, []
        for start in range(0, len(scores), _SCORES_PER_TRANSACTION):
            self.writer.write(self._resolve_scores(scores[start : start + _SCORES_PER_TRANSACTION]))

    def _resolve_scores(self, scores: list[ImportedScore]) -> list[ResolvedScore]:
        traces = find_traces(self.project.db, {score.trace for score in scores})
        converters = {
            name: self.converters.get(normalize_text(name)) for name in {score.name for score in scores}
        }
        if converters.get(DEFAULT_CRITERION_NAME, True) is None and not self.summary_builder.has_final_names:
            converters[DEFAULT_CRITERION_NAME] = self._get_default_converter(scores, traces)
        resolved_scores = []
        for score in (
            self._map_values(scores) if self.mapping.value_map or self.mapping.missing_values else scores
        ):
            if score.trace not in traces:
                self._handle_unmatched_score(score)
                continue
            (trace_id, trace), converter = traces[score.trace], converters[score.name]
            if converter and not converter.criterion.is_applicable(trace.is_pair):
                self.summary_builder.reject_row(
                    InvalidRow(score.place, _make_pair_mismatch_error(converter.criterion, trace_id))
                )
                continue
            name = self.score_names[score.name]
            author = self.author_names[score.kind][
                score.by.strip() or self._assign_default_author(score, trace_id)
            ]
            if (trace_id, name, author) != (score.trace, score.name, score.by) or type(
                score.value
            ) is not str:
                score = replace(
                    score, trace=trace_id, name=name, by=author, value=_format_score_value(score.value)
                )
            if self.options.selection and score.kind == "human" and not score.selection:
                score = replace(score, selection=self.options.selection)
            resolved_scores.append((trace.key, score, converter))
        return resolved_scores

    def _get_default_converter(
        self, scores: list[ImportedScore], traces: dict[str, TraceMatch]
    ) -> ScoreConverter | None:
        """Return the converter for another tool's unnamed scores: of `--criterion`, or the best fit."""
        if self.default_criterion is None:
            unnamed_scores = [
                score for score in scores if score.name == DEFAULT_CRITERION_NAME and score.trace in traces
            ]
            shapes = {traces[score.trace][1].is_pair for score in unnamed_scores}
            criteria = [
                criterion
                for criterion in self.project.rubric.criteria.values()
                if all(map(criterion.is_applicable, shapes))
            ]
            cells = [
                self.mapping.map_value(_format_score_value(score.value))
                for score in unnamed_scores[:_FIT_SAMPLE_SIZE]
            ]
            are_verdicts = all(score.kind == "judge" for score in unnamed_scores)
            self.default_criterion = (
                choose_fitting_criterion(criteria, list(filter(None, cells)), are_verdicts) or ""
            )
        return self.converters.get(normalize_text(self.default_criterion))

    def _map_values(self, scores: list[ImportedScore]) -> Iterator[ImportedScore]:
        """Yield `scores` with `--value` applied, except those that `--missing` names."""
        map_value = lru_cache(self.mapping.map_value)
        for score in scores:
            value = _format_score_value(score.value)
            if (mapped_value := map_value(value)) or not value:
                yield replace(score, value=mapped_value)
            else:
                self.summary_builder.summary.missing_scores += 1

    def _handle_unmatched_score(self, score: ImportedScore) -> None:
        if self.summary_builder.is_table and self.options.sample is None:
            self.summary_builder.reject_row(_make_missing_trace_row(score, self._list_id_candidates()))
        else:
            self.unmatched_scores.append(score)

    def _list_id_candidates(self) -> list[Candidate]:
        """Return a mapping for each unread column of the table that may hold the trace ids."""
        return [
            Candidate(self.mapping.add_fields(id=column), f"{column} has the trace ids")
            for column, role in self.summary_builder.summary.columns.items()
            if role == "not read" and normalize_column_name(column).endswith("_id")
        ]

    def _assign_default_author(self, score: ImportedScore, trace_id: str) -> str:
        """Return an author for a `score` without one. Further raters of the same trace are numbered."""
        if score.kind == "judge":
            return self.options.mapping.default_author or score.name
        self.unnamed_rater_counts[trace_id, score.name] += 1
        name = self.options.mapping.default_author or "human"
        rater_number = self.unnamed_rater_counts[trace_id, score.name]
        if rater_number == 1:
            return name
        self.summary_builder.add_notice(
            f"The file names no raters, so each trace's labels are by {name}, {name} 2 and so on, in order."
        )
        return f"{name} {rater_number}"


def _format_score_value(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return json_access.to_text(value) if isinstance(value, list | dict) else json_access.format_cell(value)


def _make_missing_trace_row(score: ImportedScore, candidates: Sequence[Candidate] = ()) -> InvalidRow:
    remedy = (
        "The file has scores but no outputs. Import the traces first, or add --map output=FIELD."
        if score.input_text
        else "Import the traces first, or correct the id."
    )
    return InvalidRow(
        score.place, MappingError(f"No trace has the {describe_trace_key(score)}.", remedy, candidates)
    )


def _make_pair_mismatch_error(criterion: Criterion, trace_id: str) -> ReviewerError:
    trace_description = "not a pair" if criterion.is_pairwise else "a pair"
    return ReviewerError(
        f"{criterion.name!r} is {criterion.kind}, and trace {trace_id!r} is {trace_description}.",
        "A pairwise criterion is for pairs, and the other kinds are for single traces.",
    )


def iter_pending_scores(db: Database, name: str) -> Iterator[ImportedScore]:
    """Yield the pending scores called `name`, each with its database row id in `place`."""
    for page in iter_pending_score_pages(db, name):
        yield from (replace(decode_score(body), place=str(row_id)) for row_id, body in page)


class _PendingScoreSummaryBuilder(FileSummaryBuilder):
    """A summary builder that records the row ids of rejected scores, so that they remain pending."""

    def __init__(self) -> None:
        super().__init__("pending scores", skip_bad=True)
        self.rejected_row_ids: set[str] = set()
        self.has_final_names = True

    def skip_row(self, invalid_row: InvalidRow) -> None:
        self.rejected_row_ids.add(invalid_row.location)
        self.add_notice(f"Still pending: {invalid_row.error}")


def resolve_pending_scores(project: Project, options: ImportOptions | None = None) -> FileSummary | None:
    """Convert the pending scores that now match a criterion to labels and verdicts.

    Return their summary, or None if no pending score matches.
    """
    options = options or ImportOptions()
    criteria = map_score_names_to_criteria(project, options.score_names)
    names = [name for name in count_pending_scores_by_name(project.db) if normalize_text(name) in criteria]
    if not names:
        return None
    summary_builder = _PendingScoreSummaryBuilder()
    summary_builder.mapping = options.mapping
    for name in names:
        summary_before = copy(summary_builder.summary)
        try:
            _resolve_scores_of_name(project, options, name, summary_builder)
        except MappingError as error:
            summary_builder.summary = summary_before
            summary_builder.add_notice(f"Still pending: {error}")
    return summary_builder.summary


def _resolve_scores_of_name(
    project: Project, options: ImportOptions, name: str, summary_builder: _PendingScoreSummaryBuilder
) -> None:
    row_ids = []
    with open_import_batch(project.db, summary_builder.summary.file) as batch_id:
        score_importer = ScoreImporter(project, options, batch_id, summary_builder)
        for score in iter_pending_scores(project.db, name):
            score_importer.add([score])
            row_ids.append(score.place)
        score_importer.finish()
    delete_pending_scores(
        project.db, [int(row_id) for row_id in row_ids if row_id not in summary_builder.rejected_row_ids]
    )


def summarize_pending_scores(project: Project) -> list[PendingScore]:
    """Return the pending score counts by name, with a suggested criterion if the rubric has none."""
    criterion_names = set(map(normalize_text, project.rubric.criteria))
    return [
        PendingScore(
            name,
            count,
            None if normalize_text(name) in criterion_names else _suggest_criterion(project.db, name),
        )
        for name, count in count_pending_scores_by_name(project.db).items()
    ]


def _suggest_criterion(db: Database, name: str) -> Criterion | None:
    """Return a criterion whose scale fits the pending scores called `name`, or None."""
    scores = list(islice(iter_pending_scores(db, name), _INFERENCE_SAMPLE_SIZE))
    if find_stored_traces(db, [scores[0].trace])[scores[0].trace].is_pair:
        return Criterion(name, "pairwise", "Which answer is better?", ("a", "b", "tie"))
    valid_scores = [score for score in scores if not score.error and not is_blank(score.value)]
    rater_values = {score.value for score in valid_scores if score.kind == "human"}
    values = {score.value for score in valid_scores}
    numbers = [parse_numeric_answer(value) for value in values]
    are_fractions = all(number is not None and 0 <= number <= 1 for number in numbers)
    is_binary = are_fractions and all(parse_numeric_answer(value) in (0, 1) for value in rater_values)
    kind, scale = (
        ("binary", ()) if is_binary else infer_scale(values) or infer_scale(rater_values) or ("", ())
    )
    question = f"How does the answer do on {name}?"
    if kind == "binary" and _NEGATIVE_METRIC_PATTERN.search(name) and not {"pass", "c"} & set(scale):
        return Criterion(name, "binary", f"Does the answer show {name}?", ("yes", "no"))
    if kind == "binary":
        return Criterion(name, "binary", question, ("fail", "pass"))
    if kind == "ordinal":
        return Criterion(
            name, "ordinal", question, _FIVE_POINT_SCALE if set(scale) < set(_FIVE_POINT_SCALE) else scale
        )
    is_categorical = len(scale) > 1 and all(_SHORT_VALUE_PATTERN.fullmatch(value) for value in scale)
    return Criterion(name, "nominal", question, scale) if is_categorical else None
