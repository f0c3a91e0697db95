"""Load a project's judges as verdict arrays for the report, and log their test-split evaluations."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.evidence import TrustFlag
from reviewer.core.hashing import hash_values
from reviewer.features.gold.dataset import CriterionDataset, DatasetLoader, JudgeVerdictArray
from reviewer.stats.arrays import MISSING_CODE
lazy from reviewer.features.gold.holdout import (
    compute_evaluation_mask,
    count_test_evaluations,
    filter_accesses_before_version,
    read_effective_holdout_accesses,
    record_test_evaluation,
)
lazy from reviewer.features.project.judge_versions import (
    CurrentJudge,
    get_judge_model_families,
    resolve_project_judge,
)
lazy from reviewer.features.project.project import Project
lazy from reviewer.features.project.version_history import collect_version_example_ids, is_cascade_to_raters
lazy from reviewer.features.stability.evidence import get_drift_evidence, get_probe_evidence
lazy from reviewer.store.verdicts import list_escalated_trace_keys


def load_judge_verdict_array(
    loader: DatasetLoader, criterion: Criterion, current_judge: CurrentJudge
) -> JudgeVerdictArray:
    """Load the verdicts of `current_judge`, with the traces on which it may be scored and its trust flags."""
    trace_index, version = loader.get_trace_index(criterion), current_judge.version
    empty_array = JudgeVerdictArray(
        name=current_judge.judge,
        verdicts=trace_index.build_column([], MISSING_CODE),
        is_stale=current_judge.stale,
        is_runnable=current_judge.runnable,
    )
    if version is None:
        return empty_array
    project = loader.project
    prior_accesses = filter_accesses_before_version(read_effective_holdout_accesses(project), version.id)
    example_ids = (
        resolve_project_judge(project, current_judge.judge).collect_example_trace_ids(criterion)
        if current_judge.runnable
        else collect_version_example_ids(project.db, version)
    )
    eligible_mask = None
    if prior_accesses or example_ids:
        eligible_mask = np.array(
            compute_evaluation_mask(trace_index.summaries, example_ids, prior_accesses), bool
        )
    return replace(
        empty_array,
        verdicts=loader.load_verdict_codes(criterion, version.id),
        stored_name=version.judge,
        eligible_mask=eligible_mask,
        escalated_mask=trace_index.build_mask(list_escalated_trace_keys(project.db, version.id))
        if is_cascade_to_raters(version)
        else None,
        is_test_only=bool(prior_accesses),
        model_families=frozenset(get_judge_model_families(project, current_judge)),
        fingerprint=version.fingerprint,
        model=version.model,
        flags=tuple(_iter_stability_flags(project, current_judge)),
    )


def _iter_stability_flags(project: Project, current_judge: CurrentJudge) -> Iterator[TrustFlag]:
    if (probes := get_probe_evidence(project, current_judge)).outcome == "failed":
        yield TrustFlag("probe", probes.summary)
    if (drift := get_drift_evidence(project, current_judge)).outcome == "failed":
        yield TrustFlag("drift", drift.summary)


def record_test_evaluations(
    project: Project, dataset: CriterionDataset, judges: list[JudgeVerdictArray]
) -> list[JudgeVerdictArray]:
    """Log an evaluation for each judge scored on the test split, and return `judges` with the total count.

    Evaluations are keyed by a hash of gold and verdicts, so repeating an identical one does not count again.
    """
    for judge in judges:
        if judge.eligible_mask is None or not judge.is_test_only:
            continue
        scored_mask = judge.eligible_mask & dataset.labelled_mask & (judge.verdicts != MISSING_CODE)
        if scored_mask.any():
            result_hash = hash_values(
                dataset.gold.distributions[dataset.gold.codes[scored_mask]].tolist(),
                judge.verdicts[scored_mask].tolist(),
            )
            with suppress(ReviewerError):  # a read-only project must still produce its report
                record_test_evaluation(project, dataset.criterion.name, judge.stored_name, result_hash)
    evaluation_count = count_test_evaluations(project, dataset.criterion.name)
    return [replace(judge, test_evaluation_count=evaluation_count) for judge in judges]
