"""The sampling frame, its stratification, and the draw of one sampling round.

Strata come from metadata, text clusters, signals and verdicts. A label is most informative where a verdict is
rare or uncertain.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback
from reviewer.core.signals import has_negative_signal
from reviewer.features.gold.dataset import DatasetLoader, encode_values, format_metadata_values
from reviewer.features.gold.holdout import get_dataset_split, get_leaked_groups
from reviewer.features.gold.trace_index import load_trace_index
from reviewer.stats.arrays import FAILED_CODE, MISSING_CODE, BoolArray, FloatArray, IntArray, encode_names
from reviewer.stats.stratification import (
    Strata,
    allocate_sample,
    draw_stratified_sample,
    make_single_stratum,
    select_most_uncertain,
)
lazy from reviewer.features.project.judge_versions import list_current_judges
lazy from reviewer.features.project.project import Project
lazy from reviewer.features.sampling.models import SampleRequest
lazy from reviewer.stats.clustering import cluster_texts
lazy from reviewer.store.samples import (
    list_traces_after_imported_labels,
    read_holdout_accesses,
    read_samples,
)
lazy from reviewer.store.traces import read_traces
lazy from reviewer.store.verdicts import list_escalated_trace_keys, read_verdict_values_and_scores

_MAX_SUBSTRATA_PER_STRATUM = 16
_MIN_DRAWS_PER_STRATUM = 10  # on average; does not apply to the first refinement

_SIGNAL_OVERSAMPLING_FACTOR = 2.0
_MAX_CLUSTERING_CHARACTERS = 600


@dataclass(frozen=True)
class PopulationVerdicts:
    """One judge's verdicts on one criterion, for every trace of the population."""

    judge: str
    criterion: Criterion
    values: IntArray
    scores: FloatArray  # NaN where the verdict has no score


@dataclass(frozen=True)
class SampleDraw:
    """The traces selected in one sampling round, as arrays over the population."""

    strata: Strata
    drawn_mask: BoolArray
    probabilities: FloatArray  # each drawn trace's selection probability in this round


@dataclass(frozen=True)
class Stratification:
    """Strata with their allocation weights, the descriptions of their dimensions, and notes for the user."""

    strata: Strata
    allocation_weights: FloatArray
    descriptions: list[str]
    notes: list[str]


class SamplingFrame:
    """The traces that at least one criterion applies to, with their sampling and labelling state."""

    def __init__(self, project: Project, request: SampleRequest) -> None:
        self.project, self.request = project, request
        is_pair_values = {
            is_pair for is_pair in (False, True) if project.rubric.list_applicable_criteria(is_pair)
        }
        self.trace_index = trace_index = load_trace_index(
            project, next(iter(is_pair_values)) if len(is_pair_values) == 1 else None
        )
        if not (is_pair_values and trace_index.summaries):
            raise ReviewerError(
                "There is no trace that a criterion of the rubric applies to.",
                t"Add some with {NextAction('import', 'FILE')}. Pairs need a pairwise criterion.",
            )
        self.samples = read_samples(project.db)
        draws = [draw for sample in self.samples for draw in sample.drawn]
        self.drawn_mask = trace_index.build_mask(
            key for key, _, probability in draws if probability is not None
        )
        # Labels outside the estimates leave their traces eligible. Otherwise the sample would miss the
        # unusual traces that were selected for them.
        self.labelled_mask, self.unrepresentative_mask = self._classify_labelled_traces()
        self.previous_mask = self.drawn_mask | self.labelled_mask
        self.pair_mask = np.array([summary.is_pair for summary in trace_index.summaries], bool)

    def _classify_labelled_traces(self) -> tuple[BoolArray, BoolArray]:
        """Return the traces whose blind labels enter the estimates, and those whose blind labels do not."""
        loader, included_keys, excluded_keys = DatasetLoader(self.project), list[int](), list[int]()
        for criterion in self.project.rubric.criteria.values() if loader.label_columns else ():
            dataset, keys = loader.load_dataset(criterion), loader.get_trace_index(criterion).keys
            included_mask = dataset.labelled_mask & (not dataset.is_selection_unknown)
            included_keys += keys[included_mask].tolist()
            excluded_keys += keys[(dataset.gold.codes >= 0) & ~included_mask].tolist()
        excluded_mask = self.trace_index.build_mask(excluded_keys)
        return self.trace_index.build_mask(included_keys) & ~excluded_mask, excluded_mask

    @cached_property
    def test_mask(self) -> BoolArray:
        leaked_groups = get_leaked_groups(read_holdout_accesses(self.project.db))
        return np.array(
            [get_dataset_split(trace.group, leaked_groups) == "test" for trace in self.trace_index.summaries]
        )

    @cached_property
    def candidate_masks(self) -> list[BoolArray]:
        """The eligible traces in priority order: unlabelled traces, then those with imported labels."""
        practice_ids = {case.trace for case in self.project.rubric.desk.practice}
        eligible_mask = ~self.drawn_mask & np.array(
            [summary.id not in practice_ids for summary in self.trace_index.summaries]
        )
        if self.request.test_only:
            eligible_mask &= self.test_mask
        return [eligible_mask & ~self.labelled_mask, eligible_mask & self.labelled_mask]

    @property
    def needs_labelled_traces(self) -> bool:
        """Whether the sample must include traces that have imported labels."""
        return bool(self.candidate_masks[0].sum() < self.request.size and self.candidate_masks[1].any())

    @property
    def newly_imported_mask(self) -> BoolArray:
        """The traces imported after the last draw or, if there was none, after the imported labels."""
        if stratified_keys := [
            key for sample in self.samples for keys in sample.strata.values() for key in keys
        ]:
            return ~self.trace_index.build_mask(stratified_keys)
        return self.trace_index.build_mask(list_traces_after_imported_labels(self.project.db))

    @property
    def escalated_mask(self) -> BoolArray:
        """The traces that the requested judge, or by default any judge, escalated."""
        version_ids = [
            version_id
            for (judge, _), version_id in self._version_ids.items()
            if self.request.judge in (None, judge)
        ]
        return self.trace_index.build_mask(
            key
            for version_id in version_ids
            for key in list_escalated_trace_keys(self.project.db, version_id)
        )

    @cached_property
    def population_verdicts(self) -> list[PopulationVerdicts]:
        """The verdicts of the requested judge, and those that cover at least half of the remaining traces."""
        all_verdicts = [
            self._load_population_verdicts(*names, version_id)
            for names, version_id in sorted(self._version_ids.items())
        ]
        return [
            verdicts
            for verdicts in all_verdicts
            if verdicts.judge == self.request.judge or self._compute_verdict_coverage(verdicts) >= 0.5
        ]

    @cached_property
    def primary_judge_verdicts(self) -> list[PopulationVerdicts]:
        """The verdicts to stratify on: those of the requested judge, else of the highest-priority judge."""
        judge = self.request.judge or self._select_primary_judge()
        return [verdicts for verdicts in self.population_verdicts if verdicts.judge == judge]

    def _select_primary_judge(self) -> str | None:
        """Return the judge with the highest coverage, preferring one in the rubric, then one with scores."""
        priorities = {}
        for verdicts in self.population_verdicts:
            coverage = sum(
                self._compute_verdict_coverage(other)
                for other in self.population_verdicts
                if other.judge == verdicts.judge
            )
            priorities[verdicts.judge] = (
                round(coverage, 1),
                verdicts.judge in self.project.rubric.judges,
                bool(np.isfinite(verdicts.scores).any()),
            )
        return max(priorities, key=priorities.__getitem__, default=None)

    @cached_property
    def _version_ids(self) -> dict[tuple[str, str], int]:
        """The ids of the current judge versions, by `(judge, criterion)`."""
        request, current_judges = self.request, list_current_judges(self.project)
        requested_criteria = (
            [self.project.rubric.get_criterion(request.criterion).name] if request.criterion else None
        )
        if request.judge and request.judge not in (
            judge_names := sorted({current.judge for current in current_judges})
        ):
            raise make_unknown_name_error("judge", request.judge, judge_names)
        version_ids = {
            (current.judge, current.criterion): current.version.id
            for current in current_judges
            if current.version and (not requested_criteria or current.criterion in requested_criteria)
        }
        if request.judge and not any(judge == request.judge for judge, _ in version_ids):
            raise ReviewerError(
                f"{request.judge!r} has no current verdicts to stratify on.",
                t"Run {NextAction('judge', request.judge, '--all')} first.",
            )
        return version_ids

    def _load_population_verdicts(
        self, judge: str, criterion_name: str, version_id: int
    ) -> PopulationVerdicts:
        criterion = self.project.rubric.get_criterion(criterion_name)
        rows = read_verdict_values_and_scores(self.project.db, version_id)
        row_indices = self.trace_index.build_column([key for key, _, _ in rows], np.arange(len(rows)))
        values = encode_values(criterion, [*(value or "" for _, value, _ in rows), None])
        scores = np.array([*(score for _, _, score in rows), None], np.float64)
        return PopulationVerdicts(judge, criterion, values[row_indices], scores[row_indices])

    def _compute_verdict_coverage(self, verdicts: PopulationVerdicts) -> float:
        applicable_mask = self.pair_mask == verdicts.criterion.is_pairwise
        remaining_mask = (
            applicable_mask & ~self.previous_mask
            if (applicable_mask & ~self.previous_mask).any()
            else applicable_mask
        )
        return float((verdicts.values[remaining_mask] != MISSING_CODE).sum() / max(1, remaining_mask.sum()))


def stratify_population(frame: SamplingFrame, progress: ProgressCallback) -> Stratification:
    """Build the strata and allocation weights for `frame.request`."""
    request, notes = frame.request, []
    draw_count = request.size + int(frame.previous_mask.sum())
    strata, descriptions = make_single_stratum(len(frame.previous_mask)), []
    for description, dimension in _iter_requested_dimensions(frame, progress):
        strata = strata.combine(dimension)
        descriptions.append(description)
    if len(strata.names) > draw_count:
        notes.append(
            f"{len(strata.names):,} cells are too many to cover, so the smaller ones share a stratum."
        )
        strata = strata.merge_smallest(draw_count // 2)
    oversampling = 1 / np.sqrt(frame.trace_index.import_probabilities)
    for description, stratum_name, mask, factors in _iter_mandatory_partitions(frame):
        if mask.any() and not mask.all():
            strata = strata.combine(Strata(mask.astype(np.int64), ["", stratum_name]))
            oversampling *= np.where(mask, *factors)
            descriptions += filter(None, [description])
    # Previously labelled traces keep their weights, so a draw that includes them must not depend on verdicts.
    if not request.uniform and not frame.needs_labelled_traces:
        other_verdicts = [
            verdicts
            for verdicts in frame.population_verdicts
            if verdicts.judge != frame.primary_judge_verdicts[0].judge
        ]
        strata, verdict_descriptions = refine_strata(
            strata, iter_verdict_dimensions(frame.primary_judge_verdicts, other_verdicts), draw_count
        )
        descriptions += verdict_descriptions
    weights = compute_sqrt_allocation_weights(strata) if descriptions else strata.sizes.astype(np.float64)
    weights = weights * np.bincount(strata.codes, oversampling) / strata.sizes
    return Stratification(_deduplicate_stratum_names(strata), weights, descriptions, notes)


def _iter_requested_dimensions(
    frame: SamplingFrame, progress: ProgressCallback
) -> Iterator[tuple[str, Strata]]:
    all_metadata = [summary.metadata for summary in frame.trace_index.summaries]
    for key in dict.fromkeys(frame.request.by):
        if not any(key in metadata for metadata in all_metadata):
            raise make_unknown_name_error(
                "metadata key", key, sorted({name for metadata in all_metadata for name in metadata})
            )
        codes, values = encode_names(format_metadata_values(all_metadata, key))
        yield key, Strata(codes, [f"{key}={value}" for value in values])
    if np.ptp(probabilities := frame.trace_index.import_probabilities):
        rates, codes = np.unique(probabilities, return_inverse=True)
        yield "import rate", Strata(codes, [f"imported at {rate:.3g}" for rate in rates])
    if frame.request.clusters:
        yield "clusters of similar traces", _cluster_traces(frame, progress)


def _cluster_traces(frame: SamplingFrame, progress: ProgressCallback) -> Strata:
    keys, texts = frame.trace_index.keys.tolist(), {}
    for key, trace in read_traces(frame.project.db, keys):
        parts = trace.input, trace.output or trace.output_a or ""
        texts[key] = " ".join(part[:_MAX_CLUSTERING_CHARACTERS] for part in parts)
        progress("Clustering", len(texts), len(keys))
    codes = cluster_texts([texts[key] for key in keys], frame.request.clusters)
    return Strata(codes, [f"cluster {number + 1}" for number in range(codes.max() + 1)])


def _iter_mandatory_partitions(
    frame: SamplingFrame,
) -> Iterator[tuple[str, str, BoolArray, tuple[float, float]]]:
    """Yield the subsets that always form separate strata.

    Each item is `(description, stratum_name, mask, factors)`, where `factors` holds the oversampling factors
    inside and outside the mask.
    """
    yield "", "pairs", frame.pair_mask, (1, 1)
    yield "", "imported later", frame.newly_imported_mask, (1, 1)
    # These have labels as soon as they are drawn, and must not stand in for drawn traces that have none yet.
    yield "", "labelled outside a sample", frame.unrepresentative_mask, (1, 1)
    if frame.needs_labelled_traces:
        yield "", "already labelled", frame.labelled_mask, (1, 1)
    if frame.request.favour_signals:
        flagged_mask = np.array(
            [has_negative_signal(summary.metadata) for summary in frame.trace_index.summaries]
        )
        _require_matching_traces(flagged_mask, "has a negative signal", "--favour-signals")
        yield "users' signals", "flagged", flagged_mask, (_SIGNAL_OVERSAMPLING_FACTOR, 1)
    if frame.request.escalated:
        escalated_mask = frame.escalated_mask
        _require_matching_traces(escalated_mask, "was escalated by a cascade", "--escalated")
        yield "escalation", "escalated", escalated_mask, (1, 0)


def _require_matching_traces(trace_mask: BoolArray, condition: str, option_name: str) -> None:
    if not trace_mask.any():
        raise ReviewerError(f"No trace {condition}.", f"Omit {option_name}.")


def _deduplicate_stratum_names(strata: Strata) -> Strata:
    names = [name or ("the rest" if len(strata.names) > 1 else "all traces") for name in strata.names]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return Strata(strata.codes, names)


def refine_strata(
    strata: Strata, dimensions: Iterable[tuple[str, Strata]], draw_count: int
) -> tuple[Strata, list[str]]:
    """Subdivide `strata` by each of `dimensions`, as far as a sample of `draw_count` traces allows.

    Returns the refined strata and the descriptions of the dimensions that were used.
    """
    used_descriptions: list[str] = []
    max_stratum_count = len(strata.names) * _MAX_SUBSTRATA_PER_STRATUM
    for description, dimension in dimensions:
        refined_strata = strata.refine(dimension, draw_count)
        is_within_limit = not used_descriptions or len(refined_strata.names) <= min(
            max_stratum_count, draw_count / _MIN_DRAWS_PER_STRATUM
        )
        if is_within_limit and len(refined_strata.names) > len(strata.names):
            strata = refined_strata
            used_descriptions.append(description)
    return strata, used_descriptions


def iter_verdict_dimensions(
    primary_verdicts: Sequence[PopulationVerdicts], other_verdicts: Sequence[PopulationVerdicts]
) -> Iterator[tuple[str, Strata]]:
    """Yield `(description, strata)` for each verdict-based dimension, the most informative first."""
    for primary in primary_verdicts:
        yield (
            f"the verdict of {primary.judge} on {primary.criterion.name}",
            _stratify_by_verdict(primary, include_criterion_name=len(primary_verdicts) > 1),
        )
    if not primary_verdicts:
        return
    disagreement_masks = [
        (other.values != primary.values) & (other.values >= 0) & (primary.values >= 0)
        for primary in primary_verdicts
        for other in other_verdicts
        if other.criterion == primary.criterion
    ]
    if disagreement_masks:
        yield (
            "disagreement between judges",
            _stratify_by_uncertainty(
                np.mean(disagreement_masks, axis=0), primary_verdicts[0], "judges agree", "judges split"
            ),
        )
    for primary in [primary for primary in primary_verdicts if np.isfinite(primary.scores).any()][:1]:
        # On a pass/fail criterion, the `fail` verdicts with the highest scores are closest to passing.
        uncertainty = np.where(
            primary.criterion.traits.is_pass_fail & (primary.values == 0), primary.scores, -primary.scores
        )
        yield (
            f"the score of {primary.judge}",
            _stratify_by_uncertainty(uncertainty, primary, "clear score", "close score"),
        )


def _stratify_by_verdict(verdicts: PopulationVerdicts, include_criterion_name: bool) -> Strata:
    prefix = f"{verdicts.criterion.name} " if include_criterion_name else ""
    names = {FAILED_CODE: "failed verdict", MISSING_CODE: "no verdict"}
    names |= {code: f"judged {value}" for code, value in enumerate(verdicts.criterion.values)}
    return Strata(verdicts.values - FAILED_CODE, [prefix + names[code] for code in sorted(names)])


def _stratify_by_uncertainty(
    uncertainty: FloatArray, verdicts: PopulationVerdicts, certain_name: str, uncertain_name: str
) -> Strata:
    return Strata(
        select_most_uncertain(uncertainty, verdicts.values).astype(np.int64), [certain_name, uncertain_name]
    )


def compute_sqrt_allocation_weights(strata: Strata) -> FloatArray:
    """Return the square root of each stratum's size, which oversamples small strata moderately."""
    return np.sqrt(strata.sizes)


def draw_sampling_round(
    strata: Strata,
    allocation_weights: FloatArray,
    previous_mask: BoolArray,
    candidate_masks: Iterable[BoolArray],
    sample_size: int,
    rng: np.random.Generator,
) -> SampleDraw:
    """Draw from each of `candidate_masks` in order, until `sample_size` traces are drawn.

    The traces in `previous_mask` count towards the allocation of their strata.
    """

    def count_by_stratum(mask: BoolArray) -> IntArray:
        return np.bincount(strata.codes[mask], minlength=len(allocation_weights))

    drawn_mask, probabilities = np.zeros(len(previous_mask), bool), np.zeros(len(previous_mask))
    for candidate_mask in candidate_masks:
        draw_counts = allocate_sample(
            allocation_weights,
            count_by_stratum(previous_mask | drawn_mask),
            count_by_stratum(candidate_mask),
            sample_size - int(drawn_mask.sum()),
        )
        probabilities[candidate_mask] = (draw_counts / np.maximum(1, count_by_stratum(candidate_mask)))[
            strata.codes[candidate_mask]
        ]
        drawn_mask |= draw_stratified_sample(strata.codes, candidate_mask, draw_counts, rng)
    return SampleDraw(strata, drawn_mask, probabilities)
