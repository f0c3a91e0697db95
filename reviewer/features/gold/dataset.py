"""One criterion's traces, labels and verdicts as arrays.

`DatasetLoader` reads a `CriterionDataset` from a project. `WeightedSample` is the labelled subset on which
judges are scored.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.core.evidence import TrustFlag
from reviewer.core.label import Label
from reviewer.core.text import normalize_text
from reviewer.features.gold.selection import (
    LabelSelectionDesign,
)
from reviewer.stats.arrays import (
    FAILED_CODE,
    MISSING_CODE,
    BoolArray,
    FloatArray,
    GoldCodes,
    IntArray,
    RatingScale,
    SamplingDesign,
    compute_majority_labels,
    count_votes,
    encode_names,
    make_gold_codes,
)
from reviewer.stats.inter_rater import drop_tiebreak_labels
from reviewer.stats.stratification import InclusionWeights, SamplingRound, compute_inclusion_weights
lazy from reviewer.features.gold.project_selection import SelectionReader
lazy from reviewer.features.gold.trace_index import TraceIndex, load_trace_index
lazy from reviewer.features.labelling.rewording import assess_criterion_edit
lazy from reviewer.features.project.project import Project
lazy from reviewer.store.assignments import read_all_third_opinions
lazy from reviewer.store.labels import (
    LabelColumns,
    read_label_columns,
    read_superseded_blind_labels,
    read_verdict_values_by_trace,
)
lazy from reviewer.store.query_cache import get_cached_result


def build_rating_scale(criterion: Criterion) -> RatingScale:
    return RatingScale(len(criterion.values), criterion.traits.is_graded)


def encode_values(criterion: Criterion, values: Sequence[str | None]) -> IntArray:
    """Return each value's index on the scale: `MISSING_CODE` for None, `FAILED_CODE` if off the scale."""
    code_by_value = {None: MISSING_CODE} | {value: code for code, value in enumerate(criterion.values)}
    return np.fromiter(map(code_by_value.get, values, repeat(FAILED_CODE)), np.int64, len(values))


@dataclass(frozen=True)
class RaterActivity:
    """One rater's label durations, label order and answers on hidden repeats."""

    durations_seconds: list[float]
    time_ranks: IntArray  # chronological rank of the label on each trace
    repeat_codes: IntArray


@dataclass(frozen=True, kw_only=True)
class CriterionDataset:
    """One criterion's blind labels and sampling design. Every array has a row per applicable trace."""

    criterion: Criterion
    groups: IntArray
    raters: list[str]
    ratings: IntArray  # a column per rater
    tiebreak_mask: BoolArray  # a column per rater: assigned only because the first two disagreed
    adjudications: IntArray
    skipped_mask: BoolArray  # skipped by at least one rater
    sampling_rounds: list[SamplingRound]  # the last one holds the imported labels
    selection: LabelSelectionDesign
    corrected_gold: GoldCodes | None = None  # from the labels that are not blind too; None if there are none
    all_adjudications: IntArray | None = None  # likewise
    import_weights: FloatArray | None = None  # 1 / P(kept by `import --sample`); None if all are equal
    import_probabilities: tuple[float, ...] = ()  # the distinct values of that probability, ascending
    metadata: Sequence[Mapping[str, Any]] = ()
    lengths: IntArray | None = None
    activity_by_rater: dict[str, RaterActivity] = field(default_factory=dict)
    excluded_raters: tuple[str, ...] = ()
    grouped_by: tuple[str, ...] = ()
    unblinded_label_count: int = 0
    outdated_guidance_label_count: int = 0
    outdated_question_label_count: int = 0

    @property
    def is_selection_unknown(self) -> bool:
        """Whether the metrics describe only the labelled traces, and support no claim about the pool."""
        return self.selection.is_unknown

    @cached_property
    def scale(self) -> RatingScale:
        return build_rating_scale(self.criterion)

    @cached_property
    def gold(self) -> GoldCodes:
        """The gold that estimates use, from blind labels only."""
        return compute_gold_codes(self.ratings, self.adjudications, self.scale)

    @property
    def working_gold(self) -> GoldCodes:
        """The gold that exports, tasks and tuning use, from all labels."""
        return self.corrected_gold or self.gold

    @cached_property
    def sampled_mask(self) -> BoolArray:
        """The traces of all sampling rounds, labelled or not."""
        return np.logical_or.reduce([sampling_round.drawn for sampling_round in self.sampling_rounds])

    @cached_property
    def labelled_mask(self) -> BoolArray:
        """The traces that enter the metrics: the sampled ones with blind gold."""
        return (self.gold.codes >= 0) & self.sampled_mask

    @cached_property
    def unanswered_mask(self) -> BoolArray:
        """The sampled traces that count as skips: skipped by everyone, or the remainder of a census."""
        return (self.skipped_mask | self.selection.remainder_mask) & self.sampled_mask & ~self.labelled_mask

    @cached_property
    def unblinded_mask(self) -> BoolArray:
        """The traces whose labels are all not blind."""
        return (self.working_gold.codes >= 0) & (self.gold.codes < 0)

    def find_unanswered_traces(self, verdicts: IntArray) -> BoolArray:
        """Return the traces without blind gold that count as errors in the lower bound for `verdicts`.

        Besides the skips, they are the sampled traces on which a label that is not blind contradicts the
        verdict. Otherwise, unblinding exactly a judge's errors would raise its kappa.
        """
        rows = np.flatnonzero(self.unblinded_mask & self.sampled_mask & (verdicts >= 0))
        mask = self.unanswered_mask.copy()
        mask[rows] |= (
            self.working_gold.take(rows).trace_distributions[np.arange(len(rows)), verdicts[rows]] == 0
        )
        return mask

    def exclude_raters(self, names: Collection[str]) -> CriterionDataset:
        """Return the dataset without the ratings of the raters in `names`."""
        columns = [index for index, name in enumerate(self.raters) if name not in names]
        return replace(
            self,
            raters=[self.raters[index] for index in columns],
            ratings=self.ratings[:, columns],
            tiebreak_mask=self.tiebreak_mask[:, columns],
            corrected_gold=None,
        )

    @cached_property
    def peer_ratings(self) -> IntArray:
        """The ratings used for inter-rater agreement, which exclude tie-break labels."""
        known_tiebreak_mask = self.tiebreak_mask & ((self.ratings >= 0).sum(1, keepdims=True) > 2)
        unknown_order_mask = self.labelled_mask & ~self.tiebreak_mask.any(1)
        return drop_tiebreak_labels(
            np.where(known_tiebreak_mask, MISSING_CODE, self.ratings), self.scale.size, unknown_order_mask
        )

    def compute_inclusion(self, labelled_mask: BoolArray) -> InclusionWeights:
        """Weight `labelled_mask` to the pool, and a pool from `import --sample` to its files."""
        inclusion = compute_inclusion_weights(self.sampling_rounds, labelled_mask)
        if self.import_weights is None or self.is_selection_unknown:
            return inclusion
        return replace(inclusion, weights=inclusion.weights * self.import_weights)


def compute_gold_codes(ratings: IntArray, adjudications: IntArray, scale: RatingScale) -> GoldCodes:
    """Return each trace's adjudicated value, else its majority label."""
    majority = compute_majority_labels(count_votes(ratings, scale.size), scale)
    return GoldCodes(np.where(adjudications >= 0, adjudications, majority.codes), majority.distributions)


@dataclass(frozen=True, kw_only=True)
class JudgeVerdictArray:
    """One judge's verdict code for each trace of a dataset, with the judge's provenance."""

    name: str
    stored_name: str = ""  # `name` without a version number; empty outside a project
    verdicts: IntArray
    eligible_mask: BoolArray | None = None  # the traces on which it may be scored; None for all
    escalated_mask: BoolArray | None = None  # the traces left to raters; None unless it is such a cascade
    is_test_only: bool = False
    model_families: frozenset[str] = frozenset()
    fingerprint: str = ""
    model: str = ""
    is_stale: bool = False
    is_runnable: bool = False
    test_evaluation_count: int = 0
    flags: tuple[TrustFlag, ...] = ()


class DatasetLoader:
    """Reads a project's traces, labels and samples once, and converts them to arrays per criterion."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.label_columns = get_cached_result(project.db, "answers", lambda: read_label_columns(project.db))
        self._selection_reader = SelectionReader(project.db, self._encode_verdicts)
        self.samples = self._selection_reader.samples
        self._excluded_names = set(map(normalize_text, project.rubric.trust.exclude_raters))
        self._trace_indexes = {is_pair: load_trace_index(project, is_pair) for is_pair in (False, True)}
        self._tiebreak_keys: dict[str, list[int]] = defaultdict(list)
        for key, rater in read_all_third_opinions(project.db):
            self._tiebreak_keys[rater].append(key)
        self._superseded_labels: dict[tuple[str, str, str], list[Label]] = defaultdict(list)
        if not all(all(columns.blind) for columns in self.label_columns):
            for label in read_superseded_blind_labels(project.db):
                self._superseded_labels[label.criterion, label.purpose, label.rater].append(label)

    def get_trace_index(self, criterion: Criterion) -> TraceIndex:
        return self._trace_indexes[criterion.is_pairwise]

    def load_verdict_codes(self, criterion: Criterion, version_id: int) -> IntArray:
        return self._encode_verdicts(criterion, read_verdict_values_by_trace(self.project.db, version_id))

    def _encode_verdicts(self, criterion: Criterion, values_by_key: Mapping[int, str | None]) -> IntArray:
        codes = encode_values(criterion, [value or "" for value in values_by_key.values()])
        return self.get_trace_index(criterion).build_column(list(values_by_key), codes)

    def load_dataset(self, criterion: Criterion, *, include_activity: bool = False) -> CriterionDataset:
        """Build the dataset of `criterion`. With `include_activity`, also fill `activity_by_rater`."""
        trace_index, scale = self.get_trace_index(criterion), build_rating_scale(criterion)
        edit_impact = assess_criterion_edit(self.project, criterion)
        rating_columns = self._select_label_columns(criterion, "rating")
        adjudication_columns = self._select_label_columns(criterion, "adjudication")
        ratings = self._encode_ratings(criterion, list(map(self._keep_blind_labels, rating_columns)))
        adjudications = self._encode_adjudications(
            criterion, list(map(self._keep_blind_labels, adjudication_columns))
        )
        unblinded_label_count = sum(
            not is_blind
            for columns in (*rating_columns, *adjudication_columns)
            for is_blind, value in zip(columns.blind, columns.values, strict=True)
            if value
        )
        corrected_gold = all_adjudications = None
        if unblinded_label_count:
            all_ratings = self._encode_ratings(criterion, rating_columns)
            all_adjudications = self._encode_adjudications(criterion, adjudication_columns)
            corrected_gold = compute_gold_codes(
                np.where(all_ratings >= 0, all_ratings, ratings),
                all_adjudications,
                scale,
            )
            # An adjudicator who chose among labels that are all not blind is not blind either.
            adjudications[(all_ratings >= 0).any(1) & ~(ratings >= 0).any(1)] = MISSING_CODE
        tiebreak_mask = np.zeros(ratings.shape, bool)
        for rater_index, columns in enumerate(rating_columns):
            if tiebreak_keys := self._tiebreak_keys.get(columns.rater):
                tiebreak_mask[:, rater_index] = trace_index.build_mask(tiebreak_keys)
        skipped_mask = trace_index.build_mask(
            key
            for columns in rating_columns
            for key, value in zip(columns.traces, columns.values, strict=True)
            if value is None
        )
        rounds, selection = self._selection_reader.resolve_selection(
            criterion, trace_index, (ratings >= 0).any(1) | (adjudications >= 0), skipped_mask
        )
        import_probabilities = tuple(sorted(set(trace_index.import_probabilities.tolist())))
        return CriterionDataset(
            criterion=criterion,
            groups=trace_index.groups,
            raters=[columns.rater for columns in rating_columns],
            ratings=ratings,
            tiebreak_mask=tiebreak_mask,
            adjudications=adjudications,
            skipped_mask=skipped_mask,
            sampling_rounds=rounds,
            selection=selection,
            corrected_gold=corrected_gold,
            all_adjudications=all_adjudications,
            import_weights=1 / trace_index.import_probabilities if len(import_probabilities) > 1 else None,
            import_probabilities=import_probabilities,
            metadata=[summary.metadata for summary in trace_index.summaries],
            lengths=np.array([summary.length for summary in trace_index.summaries], np.int64),
            activity_by_rater=self._build_rater_activities(
                criterion, rating_columns if include_activity else []
            ),
            excluded_raters=tuple(
                sorted(
                    {
                        columns.rater
                        for columns in self.label_columns
                        if columns.criterion == criterion.name and self._is_excluded(columns.rater)
                    }
                )
            ),
            grouped_by=trace_index.grouped_by,
            unblinded_label_count=unblinded_label_count,
            outdated_guidance_label_count=edit_impact.predate_guidance,
            outdated_question_label_count=edit_impact.predate_question,
        )

    def _is_excluded(self, rater: str) -> bool:
        return normalize_text(rater) in self._excluded_names

    def _select_label_columns(self, criterion: Criterion, purpose: str) -> list[LabelColumns]:
        matches = (
            columns
            for columns in self.label_columns
            if (columns.criterion, columns.purpose) == (criterion.name, purpose)
            and not self._is_excluded(columns.rater)
        )
        return sorted(matches, key=lambda columns: columns.rater)

    def _keep_blind_labels(self, columns: LabelColumns) -> LabelColumns:
        return columns.keep_blind(
            self._superseded_labels.get((columns.criterion, columns.purpose, columns.rater), [])
        )

    def _encode_ratings(self, criterion: Criterion, rating_columns: Sequence[LabelColumns]) -> IntArray:
        trace_index = self.get_trace_index(criterion)
        ratings = np.full((len(trace_index.keys), len(rating_columns)), MISSING_CODE)
        for rater_index, columns in enumerate(rating_columns):
            ratings[:, rater_index] = trace_index.build_column(
                columns.traces, np.maximum(encode_values(criterion, columns.values), MISSING_CODE)
            )
        return ratings

    def _encode_adjudications(self, criterion: Criterion, label_columns: Sequence[LabelColumns]) -> IntArray:
        """Return each trace's adjudicated code. If there are several adjudications, the latest applies."""
        events = [
            (timestamp, columns.rater, key, value)
            for columns in label_columns
            for timestamp, key, value in zip(columns.at, columns.traces, columns.values, strict=True)
            if value is not None
        ]
        latest_values = {key: value for _, _, key, value in sorted(events)}
        return self.get_trace_index(criterion).build_column(
            list(latest_values), encode_values(criterion, list(latest_values.values()))
        )

    def _build_rater_activities(
        self, criterion: Criterion, rating_columns: Sequence[LabelColumns]
    ) -> dict[str, RaterActivity]:
        trace_index = self.get_trace_index(criterion)
        repeats_by_rater = {
            columns.rater: self._encode_ratings(criterion, [columns])[:, 0]
            for columns in (self._select_label_columns(criterion, "repeat") if rating_columns else ())
        }
        no_repeats = trace_index.build_column([], MISSING_CODE)
        return {
            columns.rater: RaterActivity(
                [seconds for seconds in columns.seconds if seconds is not None],
                trace_index.build_column(columns.traces, encode_names(columns.at)[0]),
                repeats_by_rater.get(columns.rater, no_repeats),
            )
            for columns in rating_columns
        }


class WeightedSample:
    """The labelled traces of a dataset with their sampling weights.

    The traces in `eligible_mask` are reweighted to represent the whole pool. Those in `domain_mask` keep
    their weights, and represent that part of the pool.
    """

    def __init__(
        self,
        dataset: CriterionDataset,
        eligible_mask: BoolArray | None = None,
        domain_mask: BoolArray | None = None,
    ) -> None:
        labelled_mask = (
            dataset.labelled_mask if eligible_mask is None else dataset.labelled_mask & eligible_mask
        )
        self.dataset = dataset
        self.scale = dataset.scale
        self.inclusion = dataset.compute_inclusion(labelled_mask)
        self.row_indices = row_indices = np.flatnonzero(
            labelled_mask if domain_mask is None else labelled_mask & domain_mask
        )
        self.design = SamplingDesign(
            self.inclusion.weights[row_indices],
            self.inclusion.strata[row_indices],
            dataset.groups[row_indices],
        )
        self.gold = dataset.gold.take(row_indices)
        self.ratings = dataset.peer_ratings[row_indices]
        self.full_mask = np.ones(len(row_indices), bool)
        self._metadata_codes_by_key: dict[str, tuple[IntArray, list[str]]] = {}

    @property
    def population_weights(self) -> FloatArray | None:
        """The import weights of the traces in `inclusion.covered`, or None if they are equal."""
        import_weights = self.dataset.import_weights
        return None if import_weights is None else import_weights[self.inclusion.covered]

    @cached_property
    def vote_counts(self) -> IntArray:
        return count_votes(self.ratings, self.scale.size)

    @cached_property
    def labels_by_rater(self) -> dict[str, GoldCodes]:
        """The peer ratings of each rater who has a label in this sample."""
        label_counts = (self.dataset.ratings[self.row_indices] >= 0).sum(0)
        columns = zip(self.dataset.raters, np.ascontiguousarray(self.ratings.T), label_counts, strict=True)
        return {
            name: make_gold_codes(column, self.scale) for name, column, label_count in columns if label_count
        }

    @cached_property
    def uncovered_trace_count(self) -> int:
        """The number of traces in the frame of a partly labelled round that no label represents."""
        frame_masks = [
            sampling_round.strata >= 0
            for sampling_round in self.dataset.sampling_rounds
            if sampling_round.drawn[self.row_indices].any()
        ]
        return int((np.any(frame_masks, axis=0) & ~self.inclusion.covered).sum())

    @cached_property
    def metadata(self) -> list[Mapping[str, Any]]:
        return (
            [self.dataset.metadata[row] for row in self.row_indices.tolist()] if self.dataset.metadata else []
        )

    def encode_metadata(self, key: str) -> tuple[IntArray, list[str]]:
        """Return each labelled trace's code for its value of metadata `key`, and the sorted values."""
        if key not in self._metadata_codes_by_key:
            self._metadata_codes_by_key[key] = encode_names(format_metadata_values(self.metadata, key))
        return self._metadata_codes_by_key[key]


def format_metadata_values(metadata: Sequence[Mapping[str, Any]], key: str) -> list[str]:
    """Return each trace's value of `key` as text, or `(none)` if it is absent or empty."""
    return [
        "(none)" if (value := trace_metadata.get(key)) is None or value == "" else str(value)
        for trace_metadata in metadata
    ]
