"""Plan a sample, estimate its precision, store it and assign it to raters."""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.label import count_initial_raters, normalize_rater_names, parse_overlap
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.text import format_count
from reviewer.features.gold.dataset import build_rating_scale
from reviewer.features.labelling.assignment import assign_traces
from reviewer.features.project.project import Project
from reviewer.features.sampling.label_budget import iter_label_budgets
from reviewer.features.sampling.models import ExpectedMargin, PlannedStratum, SamplePlan, SampleRequest
from reviewer.features.sampling.strata import (
    SampleDraw,
    SamplingFrame,
    draw_sampling_round,
    stratify_population,
)
from reviewer.stats.arrays import MISSING_CODE, BoolArray, IntArray, SamplingDesign, compute_dense_ranks
from reviewer.stats.kappa import ASSUMED_KAPPA, estimate_kappa_margin
from reviewer.store.database import get_timestamp
from reviewer.store.samples import (
    MANUAL_ALREADY_LABELLED_STRATUM,
    MANUAL_STRATUM,
    StoredSample,
    add_sample,
    count_samples,
)

type PlannedSample = tuple[SamplePlan, StoredSample[int]]


def plan_sample(
    project: Project, request: SampleRequest, progress: ProgressCallback = ignore_progress
) -> SamplePlan:
    """Return the plan that `create_sample` would follow, without storing anything."""
    overlap = parse_overlap(request.overlap or "all")
    if request.raters:
        count_initial_raters(overlap, len(normalize_rater_names(request.raters)))
    return _build_sample_plan(SamplingFrame(project, request), progress)[0]


def create_sample(
    project: Project, request: SampleRequest, progress: ProgressCallback = ignore_progress
) -> SamplePlan:
    """Draw a sample, store it, and assign its traces to `request.raters`.

    Raises `ReviewerError` if no trace is left to draw, or if another sample was stored concurrently.
    """
    overlap, frame = parse_overlap(request.overlap or "all"), SamplingFrame(project, request)
    plan, stored_sample = _build_sample_plan(frame, progress)
    keys = [key for key, _, _ in stored_sample.drawn]

    def store_sample() -> None:
        if count_samples(project.db) != len(frame.samples):
            raise ReviewerError(
                "Another sample was drawn at the same time.", t"See {NextAction('status')}, and try again."
            )
        add_sample(project.db, stored_sample)

    raters = assign_traces(
        project, keys, request.raters, overlap=overlap, repeat_fraction=request.repeats, seed=request.seed,
        on_first_transaction=store_sample,
    )  # fmt: skip
    ids_by_key = {summary.key: summary.id for summary in frame.trace_index.summaries}
    return replace(plan, traces=tuple(ids_by_key[key] for key in keys), raters=tuple(raters))


def _build_sample_plan(frame: SamplingFrame, progress: ProgressCallback) -> PlannedSample:
    return _plan_manual_sample(frame) if frame.request.picked else _plan_random_sample(frame, progress)


def _plan_random_sample(frame: SamplingFrame, progress: ProgressCallback) -> PlannedSample:
    request, stratification = frame.request, stratify_population(frame, progress)
    rng = np.random.default_rng([request.seed, len(frame.samples)])
    previous_mask = frame.drawn_mask if frame.needs_labelled_traces else frame.previous_mask
    sample_draw = draw_sampling_round(
        stratification.strata,
        stratification.allocation_weights,
        previous_mask,
        frame.candidate_masks,
        request.size,
        rng,
    )
    if not sample_draw.drawn_mask.any():
        raise ReviewerError(
            f"There is no {'test ' if request.test_only else ''}trace left to draw.",
            t"Import more, or assign the drawn traces to other raters with {NextAction('assign')}.",
        )
    codes, names = sample_draw.strata.codes, sample_draw.strata.names
    counts = [
        np.bincount(codes[mask], minlength=len(names)).tolist()
        for mask in (frame.previous_mask, sample_draw.drawn_mask)
    ]
    plan = SamplePlan(
        size=int(sample_draw.drawn_mask.sum()),
        pool=len(codes),
        seed=request.seed,
        stratified_on=tuple(stratification.descriptions),
        strata=tuple(map(PlannedStratum, names, sample_draw.strata.sizes.tolist(), *counts, strict=False)),
        precision=tuple(estimate_margins(frame, sample_draw)),
        budget=tuple(iter_label_budgets(frame, sample_draw.drawn_mask)),
        notes=(*stratification.notes, *_build_sample_notes(frame, sample_draw)),
    )
    keys = frame.trace_index.keys
    keys_by_stratum = {name: keys[codes == code].tolist() for code, name in enumerate(names)}
    drawn_indices = np.flatnonzero(sample_draw.drawn_mask)
    drawn_traces: list[tuple[int, str, float | None]] = [
        (int(keys[index]), names[codes[index]], float(sample_draw.probabilities[index]))
        for index in drawn_indices
    ]
    return plan, _build_stored_sample(request, keys_by_stratum, drawn_traces)


def _build_sample_notes(frame: SamplingFrame, sample_draw: SampleDraw) -> list[str]:
    notes = []
    if (drawn_count := int(sample_draw.drawn_mask.sum())) < frame.request.size:
        notes.append(f"Only {format_count(drawn_count, 'trace')} could be drawn.")
    if labelled_count := int((sample_draw.drawn_mask & frame.labelled_mask).sum()):
        notes.append(
            f"{labelled_count:,} of these have imported labels already, because too few were unlabelled."
        )
    elif not frame.request.uniform and not frame.primary_judge_verdicts:
        action = NextAction("judge", "NAME", "--all")
        notes.append(f"After `{action}`, a sample is stratified on verdicts and needs fewer labels.")
    return notes


def _plan_manual_sample(frame: SamplingFrame) -> PlannedSample:
    """Plan a sample of the traces in `request.picked`. Those already labelled remain in the estimates."""
    indices_by_id = {summary.id: index for index, summary in enumerate(frame.trace_index.summaries)}
    if unknown_ids := [trace_id for trace_id in frame.request.picked if trace_id not in indices_by_id]:
        raise ReviewerError(
            f"There is no trace {unknown_ids[0]!r} that a criterion applies to.",
            t"{NextAction('export', 'traces')} lists the ids.",
        )
    indices = [indices_by_id[trace_id] for trace_id in dict.fromkeys(frame.request.picked)]
    plan = SamplePlan(
        size=len(indices),
        pool=len(indices_by_id),
        seed=frame.request.seed,
        stratified_on=(),
        strata=(PlannedStratum(MANUAL_STRATUM, len(indices), 0, len(indices)),),
        precision=(),
        notes=("Hand-picked traces are reported separately and excluded from estimates.",),
    )
    stratum_names = [
        MANUAL_ALREADY_LABELLED_STRATUM if frame.labelled_mask[index] else MANUAL_STRATUM for index in indices
    ]
    return plan, _build_stored_sample(
        frame.request,
        {},
        [
            (int(frame.trace_index.keys[index]), name, None)
            for index, name in zip(indices, stratum_names, strict=True)
        ],
    )


def _build_stored_sample(
    request: SampleRequest,
    keys_by_stratum: dict[str, list[int]],
    drawn_traces: list[tuple[int, str, float | None]],
) -> StoredSample[int]:
    return StoredSample(
        get_timestamp(), request.seed, msgspec.to_builtins(request), keys_by_stratum, drawn_traces
    )


def estimate_margins(frame: SamplingFrame, sample_draw: SampleDraw) -> Iterator[ExpectedMargin]:
    """Yield the expected kappa margin of each criterion that applies to a sampled or labelled trace."""
    for criterion in frame.project.rubric.criteria.values():
        applicable_mask = frame.pair_mask == criterion.is_pairwise
        if (sampled_mask := (frame.previous_mask | sample_draw.drawn_mask) & applicable_mask).any():
            yield _estimate_criterion_margin(
                frame, criterion, sample_draw.strata.codes, applicable_mask, np.flatnonzero(sampled_mask)
            )


def _estimate_criterion_margin(
    frame: SamplingFrame,
    criterion: Criterion,
    stratum_codes: IntArray,
    applicable_mask: BoolArray,
    sampled_indices: IntArray,
) -> ExpectedMargin:
    scale = build_rating_scale(criterion)
    verdicts = next(
        (
            judge_verdicts.values
            for judge_verdicts in frame.primary_judge_verdicts
            if judge_verdicts.criterion == criterion
        ),
        np.full(len(stratum_codes), MISSING_CODE),
    )
    value_counts = np.bincount(verdicts[verdicts >= 0], minlength=scale.size) + 0.5

    def estimate_margin(indices: IntArray, codes: IntArray) -> float:
        weights = (
            np.bincount(codes[applicable_mask])[codes[indices]] / np.bincount(codes[indices])[codes[indices]]
        )
        design = SamplingDesign(
            weights, codes[indices], compute_dense_ranks(frame.trace_index.groups[indices])
        )
        return estimate_kappa_margin(design, verdicts[indices], value_counts / value_counts.sum(), scale)

    design_margin = estimate_margin(sampled_indices, stratum_codes)
    if not stratum_codes.any():
        return ExpectedMargin(criterion.name, design_margin, design_margin, ASSUMED_KAPPA)
    # Systematic sampling in verdict order gives a typical uniform sample, without the noise of one draw.
    population = np.random.default_rng(0).permutation(np.flatnonzero(applicable_mask))
    population = population[np.argsort(verdicts[population], kind="stable")]
    uniform_indices = population[
        ((np.arange(len(sampled_indices)) + 0.5) * len(population) / len(sampled_indices)).astype(np.int64)
    ]
    return ExpectedMargin(
        criterion.name, design_margin, estimate_margin(uniform_indices, stratum_codes * 0), ASSUMED_KAPPA
    )
