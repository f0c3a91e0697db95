"""Convert imported scores to labels, verdicts and pending scores, and store the new ones."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

import msgspec
from msgspec.structs import replace

from reviewer.core.criterion import Criterion, normalize_value
from reviewer.core.errors import ReviewerError
from reviewer.core.label import Label
from reviewer.core.parsing import parse_datetime
from reviewer.core.text import normalize_text
from reviewer.core.verdict import IMPORTED_FINGERPRINT, JudgeVersion, Verdict
from reviewer.features.importing.models import FileSummaryBuilder, ImportOptions
from reviewer.formats.records import ImportedScore, InvalidRow
from reviewer.formats.score_values import (
    apply_threshold,
    is_blank,
    is_inverted_scale,
    match_scale_value,
    normalize_answer,
    parse_numeric_answer,
)
from reviewer.formats.tables.remedies import (
    Candidate,
    MappingError,
    is_mostly_off_scale,
    make_off_scale_judge_error,
)
lazy from reviewer.features.project.project import Project
lazy from reviewer.store.database import from_json, to_json
lazy from reviewer.store.import_batches import (
    add_pending_scores,
    read_label_history,
    read_pending_scores,
    read_verdict_history,
)
lazy from reviewer.store.labels import add_criterion_versions, add_labels, read_criterion_versions
lazy from reviewer.store.selections import add_selections
lazy from reviewer.store.verdicts import add_verdicts, ensure_judge_version, read_judge_versions

type ResolvedScore = tuple[int, ImportedScore, ScoreConverter | None]
"""(trace key, score, converter). The converter is None if the score matches no criterion."""

type LabelScore = tuple[int, ImportedScore, ScoreConverter]

type ValueHistory = list[tuple[str | None, int]]
"""The (value, batch id) pairs of one author for one trace and criterion. The last is current."""

_MISSING_CODE_PATTERN = re.compile(
    r"(-\d+|0|[89]+)(\.0)?|[?.x]+|skip(ped)?|missing|unknown|unsure|tbd|todo|not (applicable|sure|rated)|#.*",
    re.IGNORECASE,
)
_MAX_CACHED_VALUE_COUNT = 1000
_MAX_LISTED_VALUE_COUNT = 12
_MAX_QUOTED_VALUE_LENGTH = 80

decode_score = msgspec.json.Decoder(ImportedScore).decode


class ScoreConverter:
    """A converter of scores to one criterion's scale. It adds a notice for each synonym that it maps."""

    def __init__(self, criterion: Criterion, threshold: float, summary_builder: FileSummaryBuilder) -> None:
        self.criterion = criterion
        self.criterion_hash = criterion.content_hash
        self.threshold = threshold
        self.summary_builder = summary_builder
        self.value_cache: dict[str, str | None] = {value: value for value in criterion.values}
        self.value_counts: Counter[str] = Counter()  # of verdicts with a value, by judge
        self.off_scale_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def to_label(
        self, score: ImportedScore, trace_key: int, criterion_hash: str, batch_values: Iterable[str]
    ) -> Label | None:
        """Return `score` as a label, or None if it is an error, or is blank and has no comment.

        Raise `ReviewerError` if the value is not on the scale. It lists the others in `batch_values` too.
        """
        value = None if score.skipped or score.error else self._match_value(score.value)
        if value is None and not score.skipped:
            has_note = score.explanation or score.tags or score.step is not None
            if score.error or (is_blank(score.value) and not has_note):
                return None
            if not is_blank(score.value):
                raise self._make_off_scale_error(score.value, batch_values)
        return Label(
            trace_key, score.by, self.criterion.name, value, score.purpose, "import", score.skipped,
            score.unsure, score.explanation, score.tags, score.step, score.seconds, score.blind,
            criterion_hash, at=_normalize_timestamp(score.at),
        )  # fmt: skip

    def to_verdict(self, score: ImportedScore) -> Verdict:
        """Return `score` as a verdict. An error, skip, blank or off-scale value gives a failed verdict."""
        if score.error or score.skipped:
            return Verdict(None, None, score.explanation, score.error or "skipped", score.value)
        self.value_counts[score.by] += bool(score.value)
        numeric_score = score.score if score.score is not None and 0 <= score.score <= 1 else None
        if value := self._match_value(score.value):
            return Verdict(value, numeric_score, score.explanation)
        raw_score = numeric_score if is_blank(score.value) else score.value
        if value := apply_threshold(self.criterion, raw_score, self.threshold):
            self.summary_builder.add_notice(
                f"{self.criterion.name}: a judge's score at or above the threshold {self.threshold:g}"
                f" counts as {match_scale_value(self.criterion, True)}. Choose another with --threshold."
            )
            numeric_score = parse_numeric_answer(raw_score) or 0.0
            return Verdict(
                value,
                1 - numeric_score if is_inverted_scale(self.criterion) else numeric_score,
                score.explanation,
            )
        if not is_blank(score.value):
            self.off_scale_counts[score.by][score.value[:_MAX_QUOTED_VALUE_LENGTH]] += 1
        error = (
            f"{score.value[:_MAX_QUOTED_VALUE_LENGTH]!r} is off the scale"
            if score.value.strip()
            else "no value"
        )
        return Verdict(None, None, score.explanation, error, score.value)

    def require_judges_on_scale(self) -> None:
        """Raise `MappingError` if most of the values of a judge so far are off the scale."""
        for judge, counts in self.off_scale_counts.items():
            if is_mostly_off_scale(counts, self.value_counts[judge]):
                raise make_off_scale_judge_error(judge, self.criterion, counts, self.value_counts[judge])

    def _make_off_scale_error(self, value: str, batch_values: Iterable[str]) -> MappingError:
        criterion, mapping = self.criterion, self.summary_builder.mapping
        codes = [
            code
            for code in dict.fromkeys(map(str.strip, (value, *batch_values)))
            if not is_blank(code) and match_scale_value(criterion, code) is None
        ][:_MAX_LISTED_VALUE_COUNT]
        problem = f"{value!r} is not on the scale of {criterion.name!r}."
        if codes[1:]:
            listing = ", ".join(repr(code[:_MAX_QUOTED_VALUE_LENGTH]) for code in codes[1:])
            problem += f" Nor {'are' if codes[2:] else 'is'} {listing}."
        if criterion.is_pairwise and parse_numeric_answer(value) is not None:
            remedy = "Data sets differ in which side a number means. Add --value CODE=SIDE for each code,"
            return MappingError(
                problem,
                f"{remedy} where SIDE is one of: {', '.join(criterion.values)}.",
                unmapped_values=codes,
                scale=criterion.values,
            )
        return MappingError(
            problem,
            f"Use one of: {', '.join(criterion.values)}. Or map it with --value FROM=TO,"
            " or add --missing CODE if it means no answer.",
            [
                Candidate(
                    replace(mapping, missing_values=(*mapping.missing_values, *codes)),
                    f"{' or '.join(codes)} means no answer",
                )
            ]
            if all(map(_MISSING_CODE_PATTERN.fullmatch, codes))
            else [],
            unmapped_values=codes,
            scale=criterion.values,
        )

    def _match_value(self, raw_value: str) -> str | None:
        if raw_value in self.value_cache:
            return self.value_cache[raw_value]
        value = match_scale_value(self.criterion, raw_value)
        if value and normalize_value(value) not in (normalize_value(raw_value), normalize_answer(raw_value)):
            self.summary_builder.add_notice(f"{self.criterion.name}: {raw_value.strip()} is read as {value}.")
        if len(self.value_cache) < _MAX_CACHED_VALUE_COUNT:
            self.value_cache[raw_value] = value
        return value


def _normalize_timestamp(text: str) -> str:
    """Return `text` in the store's UTC format, or "" (meaning the import time) if it is not a date."""
    timestamp = parse_datetime(text) if text else None
    return timestamp.isoformat(timespec="microseconds") if timestamp else ""


class ScoreWriter:
    """A writer of resolved scores that skips those already stored and updates the file summary."""

    def __init__(
        self, project: Project, options: ImportOptions, batch_id: int, summary_builder: FileSummaryBuilder
    ) -> None:
        self.db, self.rubric_judges = project.db, project.rubric.judges
        self.options = options
        self.batch_id = batch_id
        self.summary_builder = summary_builder
        self.summary = summary_builder.summary
        self.version_ids: dict[tuple[str, str], int] = {}

    def write(self, resolved_scores: list[ResolvedScore]) -> None:
        """Store the new labels, verdicts and pending scores among `resolved_scores` in one transaction."""
        label_scores = [
            (trace_key, score, converter)
            for trace_key, score, converter in resolved_scores
            if converter and score.kind == "human"
        ]
        verdict_scores = defaultdict(list)
        for trace_key, score, converter in resolved_scores:
            if converter and score.kind == "judge":
                verdict_scores[score.by, converter, score.probe].append((trace_key, score))
        new_labels = self._build_new_labels(label_scores)
        new_verdicts = {
            group: self._build_new_verdicts(*group, scores) for group, scores in verdict_scores.items()
        }
        new_pending_scores = self._build_new_pending_scores(
            [(trace_key, score) for trace_key, score, converter in resolved_scores if not converter]
        )
        with self.db.open_transaction():
            add_criterion_versions(
                self.db, {converter.criterion for _, _, converter in label_scores} if new_labels else ()
            )
            add_labels(self.db, new_labels, self.batch_id)
            for selection in {score.selection for _, score, _ in label_scores}:
                if selection:
                    trace_criteria = dict.fromkeys(
                        (trace_key, converter.criterion.name)
                        for trace_key, score, converter in label_scores
                        if score.selection == selection and (score.skipped or not is_blank(score.value))
                    )
                    add_selections(self.db, trace_criteria, selection, self.batch_id)
            for (judge, converter, probe), verdicts in new_verdicts.items():
                if verdicts:
                    add_verdicts(
                        self.db,
                        self._ensure_version_id(judge, converter.criterion.name),
                        verdicts,
                        probe,
                        batch_id=self.batch_id,
                    )
            add_pending_scores(self.db, new_pending_scores, self.batch_id)

    @cached_property
    def criterion_names_by_hash(self) -> dict[str, str]:
        return {
            criterion_hash: criterion.name
            for criterion_hash, criterion in read_criterion_versions(self.db).items()
        }

    @cached_property
    def versions(self) -> list[JudgeVersion]:
        """The stored judge versions, except those removed from the rubric, whose verdicts are ignored."""
        return [
            version
            for version in read_judge_versions(self.db)
            if version.judge in self.rubric_judges or not version.is_local
        ]

    def _build_new_labels(self, scores: list[LabelScore]) -> list[Label]:
        histories: dict[tuple[object, ...], ValueHistory] = defaultdict(list)
        revisions: dict[tuple[object, ...], int] = {}
        notes: dict[tuple[object, ...], set[str]] = {}  # the comments and tags of all revisions
        for *key_fields, value, revision, batch_id, comment, tags in read_label_history(
            self.db, {trace_key for trace_key, _, _ in scores}
        ):
            histories[tuple(key_fields)].append((value, batch_id))
            revisions[tuple(key_fields)] = revision
            notes.setdefault(tuple(key_fields), {""}).update(
                map(str.strip, (comment, *from_json(tags, list)))
            )
        labels = []
        for trace_key, score, converter in scores:
            history_key = (trace_key, converter.criterion.name, score.by, score.purpose)
            if not (label := self._convert_label(trace_key, score, converter, scores)):
                continue
            history = histories[history_key]
            has_new_note = (
                history_key in notes
                and history[-1][0] == label.value
                and not notes[history_key].issuperset(map(str.strip, (label.comment, *label.tags)))
            )
            if has_new_note and not self.options.update:
                self.summary_builder.add_notice(
                    "Not read: new comments or tags on labels that are already stored. --update stores them."
                )
            if (has_new_note and self.options.update) or self._record_if_new(label.value, history, score):
                revision = revisions[history_key] = revisions.get(history_key, 0) + 1
                labels.append(label if revision == 1 else replace(label, revision=revision))
                self.summary.skips += label.skipped
                self.summary.labels += label.value is not None
        return labels

    def _convert_label(
        self, trace_key: int, score: ImportedScore, converter: ScoreConverter, batch: list[LabelScore]
    ) -> Label | None:
        # With --skip-bad, each row is listed with its own value.
        batch_values = (
            other.value
            for _, other, other_converter in (() if self.summary_builder.skip_bad else batch)
            if other_converter is converter and not (other.skipped or other.error)
        )
        is_known_hash = self.criterion_names_by_hash.get(score.wording) == converter.criterion.name
        try:
            return converter.to_label(
                score, trace_key, score.wording if is_known_hash else converter.criterion_hash, batch_values
            )
        except ReviewerError as error:
            self.summary_builder.reject_row(InvalidRow(score.place, error))
            return None

    def _build_new_verdicts(
        self, judge: str, converter: ScoreConverter, probe: str, scores: list[tuple[int, ImportedScore]]
    ) -> list[tuple[int, Verdict]]:
        histories: dict[int, ValueHistory] = defaultdict(list)
        for version_id in self._list_existing_version_ids(judge, converter.criterion.name):
            for trace_key, value, batch_id in read_verdict_history(
                self.db, version_id, probe, {trace_key for trace_key, _ in scores}
            ):
                histories[trace_key].append((value, batch_id))
        verdicts = []
        for trace_key, score in scores:
            verdict = converter.to_verdict(score)
            if self._record_if_new(verdict.value, histories[trace_key], score):
                verdicts.append((trace_key, verdict))
                self.summary.verdicts += 1
                self.summary.failed_verdicts += verdict.failed
        return verdicts

    def _get_version_identity(self, judge: str, criterion: str) -> tuple[str, str]:
        return self.options.versions.get((judge, criterion), (IMPORTED_FINGERPRINT, ""))

    def _ensure_version_id(self, judge: str, criterion: str) -> int:
        if (judge, criterion) not in self.version_ids:
            identity = self._get_version_identity(judge, criterion)
            self.version_ids[judge, criterion] = ensure_judge_version(
                self.db, judge, criterion, *identity, batch_id=self.batch_id
            )
        return self.version_ids[judge, criterion]

    def _list_existing_version_ids(self, judge: str, criterion: str) -> list[int]:
        """Return the ids of the versions to search for duplicates, with the one this import writes to last.

        An exported verdict may come from any version, so all are searched unless `options.update` or
        `options.versions` selects the target version.
        """
        has_target_version = self.options.update or (judge, criterion) in self.options.versions
        version_ids = [
            version.id
            for version in self.versions
            if (version.judge, version.criterion) == (judge, criterion)
            and (
                not has_target_version
                or (version.fingerprint, version.model) == self._get_version_identity(judge, criterion)
            )
        ]
        target_id = self.version_ids.get((judge, criterion))
        return (
            version_ids
            if target_id is None
            else [*(version_id for version_id in version_ids if version_id != target_id), target_id]
        )

    def _build_new_pending_scores(
        self, scores: list[tuple[int, ImportedScore]]
    ) -> list[tuple[int, str, str]]:
        histories: dict[tuple[object, ...], ValueHistory] = defaultdict(list)
        for body, batch_id in read_pending_scores(self.db, {trace_key for trace_key, _ in scores}):
            stored_score = decode_score(body)
            histories[get_pending_score_key(stored_score)].append(
                (_normalize_pending_value(stored_score), batch_id)
            )
        new_rows = [
            (trace_key, score.name, to_json(replace(score, place="")))
            for trace_key, score in scores
            if self._record_if_new(
                _normalize_pending_value(score), histories[get_pending_score_key(score)], score
            )
        ]
        self.summary.kept_scores += len(new_rows)
        return new_rows

    def _record_if_new(self, value: str | None, history: ValueHistory, score: ImportedScore) -> bool:
        """Append `value` to `history` and return True if it is to be stored. Reject a conflicting value.

        A value already in `history` is not new unless replacement is allowed, so importing an old file cannot
        revert a rater's later change.
        """
        if history:
            current_value, batch_id = history[-1]
            can_replace = self.options.update or (
                batch_id == self.batch_id and not self.summary_builder.is_table
            )
            is_in_history = any(value == earlier_value for earlier_value, _ in history)
            if (
                value == current_value
                or (is_in_history and not can_replace)
                or (value is None and score.kind == "human")
            ):
                self.summary.known_scores += 1
                return False
            if current_value is not None and not can_replace:
                self.summary_builder.reject_row(
                    InvalidRow(
                        score.place, _make_conflict_error(score, current_value, batch_id == self.batch_id)
                    )
                )
                return False
            if current_value is not None and batch_id == self.batch_id:
                self.summary_builder.add_notice(
                    f"{score.name}: {score.by} answered a trace more than once. The last answer is used."
                )
        history.append((value, self.batch_id))
        return True


def get_pending_score_key(score: ImportedScore) -> tuple[str, ...]:
    """Return the key that identifies duplicates of a pending `score`."""
    return (
        score.trace,
        normalize_text(score.name),
        score.kind,
        normalize_text(score.by),
        score.probe,
        score.purpose,
    )


def _normalize_pending_value(score: ImportedScore) -> str | None:
    return None if score.error or score.skipped else normalize_value(score.value).removesuffix(".0")


def _make_conflict_error(score: ImportedScore, current_value: str, is_same_file: bool) -> ReviewerError:
    new_value = repr(score.value) if score.value and not score.error else "no value"
    return ReviewerError(
        f"{score.by} gives {new_value} for {score.name!r} of trace {score.trace!r},"
        f" but gave {current_value!r} {'in an earlier row' if is_same_file else 'before'}.",
        "Add --update to use the later answer. If it is from another rater or judge, name them"
        " in the file, or with --by NAME if the file has no names.",
    )
