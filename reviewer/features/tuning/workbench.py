"""The workbench: a judge's verdicts on the dev split beside gold and its previous version's."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.label import Label
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback
from reviewer.core.verdict import CostEstimate, JudgeVersion, Verdict
from reviewer.features.gold.holdout import DatasetSplit, count_test_evaluations, record_dev_access
from reviewer.features.gold.labels import GoldLabel, load_tuning_labels
from reviewer.features.judging.run import (
    JudgeRunResult,
    create_project_runner,
    estimate_judging_cost,
    judge_traces,
)
from reviewer.features.project.judge_versions import get_judge_versions
from reviewer.features.project.project import Project
from reviewer.features.project.version_history import find_current_version, list_numbered_versions
from reviewer.features.report.disagreements import read_labels_by_trace
from reviewer.features.tuning.evaluation import compute_verdict_kappa, list_trace_keys
from reviewer.features.tuning.version_diff import JudgeDiff, compare_judges, matches_gold
from reviewer.features.tuning.version_restore import backfill_definition
from reviewer.store.verdicts import get_last_verdict_id, read_verdicts

type TraceStatus = Literal["broken", "wrong", "pending", "fixed", "right"]

_DISAGREEMENT_ORDER: tuple[TraceStatus, ...] = ("broken", "wrong", "pending", "fixed")


class VersionVerdicts(Struct, frozen=True):
    """One version's verdicts on a split, by trace key. `reference` is empty if there is no such version."""

    reference: str = ""
    verdicts: dict[int, Verdict] = {}


class Workbench(Struct, frozen=True, kw_only=True):
    """The dev split of one criterion, with the verdicts of a judge's current and previous version."""

    judge: str
    criterion: Criterion
    is_runnable: bool
    gold_labels: list[GoldLabel]  # includes corrections
    rater_labels: dict[int, list[Label]]
    current: VersionVerdicts  # a rerun adds to its verdicts as they arrive
    previous: VersionVerdicts
    test_evaluation_count: int

    def get_status(self, label: GoldLabel) -> TraceStatus:
        verdict, previous_verdict = (
            self.current.verdicts.get(label.key),
            self.previous.verdicts.get(label.key),
        )
        if verdict is None:
            return "pending"
        is_right = matches_gold(label, verdict)
        if previous_verdict is None or matches_gold(label, previous_verdict) == is_right:
            return "right" if is_right else "wrong"
        return "fixed" if is_right else "broken"

    def list_disagreements(self) -> list[GoldLabel]:
        """List the traces on which either version differs from gold, the newly broken ones first."""
        labels = [
            label
            for label in self.gold_labels
            if any(
                label.key in version.verdicts and not matches_gold(label, version.verdicts[label.key])
                for version in (self.current, self.previous)
            )
        ]
        return sorted(labels, key=lambda label: _DISAGREEMENT_ORDER.index(self.get_status(label)))

    def compute_kappa(self, version: VersionVerdicts) -> float | None:
        """Return the dev kappa of `version` on the traces that it judged, or None if there are none."""
        labels = [label for label in self.gold_labels if label.key in version.verdicts]
        return compute_verdict_kappa(self.criterion, labels, version.verdicts) if labels else None


def load_workbench(project: Project, judge_name: str, criterion_name: str) -> Workbench:
    """Load the dev split, and log an access if it has verdicts, so that later versions are test-only."""
    criterion = project.rubric.get_criterion(criterion_name)
    gold_labels = _load_split(project, criterion_name, "dev")
    current_judge = get_judge_versions(project, judge_name, [criterion_name])[criterion_name]
    numbered_version = find_current_version(project, judge_name)
    backfill_definition(project, numbered_version)
    current = VersionVerdicts()
    if current_judge.version:
        reference = numbered_version.reference if numbered_version else judge_name
        current = _read_version_verdicts(project, reference, current_judge.version, gold_labels)
    previous = next(_iter_other_versions(project, judge_name, criterion_name, gold_labels), VersionVerdicts())
    if current.verdicts or previous.verdicts:
        record_dev_access(project, criterion_name, judge_name, "workbench")
    return Workbench(
        judge=judge_name,
        criterion=criterion,
        is_runnable=current_judge.runnable,
        gold_labels=gold_labels,
        rater_labels=read_labels_by_trace(project, criterion_name),
        current=current,
        previous=previous,
        test_evaluation_count=count_test_evaluations(project, criterion_name),
    )


def estimate_split_cost(
    project: Project, judge_name: str, criterion_name: str, split: DatasetSplit
) -> CostEstimate:
    """Estimate the calls that the current version needs for the labelled traces of `split`."""
    trace_keys = list_trace_keys(_load_split(project, criterion_name, split))
    return estimate_judging_cost(project, judge_name, trace_keys=trace_keys, criterion_names=[criterion_name])


def rerun_on_dev(
    project: Project,
    judge_name: str,
    criterion_name: str,
    progress: ProgressCallback,
    on_verdict: Callable[[int, Verdict], None],
) -> JudgeRunResult:
    """Judge the dev split, passing each trace key and verdict to `on_verdict` as it arrives."""
    trace_keys = list_trace_keys(_load_split(project, criterion_name, "dev"))
    runner = create_project_runner(project, None, progress)
    try:
        return judge_traces(
            project,
            judge_name,
            runner,
            trace_keys,
            criterion_names=[criterion_name],
            on_verdict=lambda job, verdict: on_verdict(job.trace_key, verdict),
        )
    finally:  # after the version is stored, because it cannot have learnt from its own verdicts
        if get_judge_versions(project, judge_name, [criterion_name])[criterion_name].version:
            record_dev_access(project, criterion_name, judge_name, "workbench")


def find_test_baseline(project: Project, judge_name: str, criterion_name: str) -> str:
    """Return the reference of the last other version with verdicts on the test split, or raise."""
    test_labels = _load_split(project, criterion_name, "test")
    if baseline := next(_iter_other_versions(project, judge_name, criterion_name, test_labels), None):
        return baseline.reference
    raise ReviewerError(
        f"No other version of {judge_name} has verdicts on the test split to compare with.",
        t"Run {NextAction('judge', judge_name)} and read the report. Then edit the prompt.",
    )


def evaluate_current_version(
    project: Project, judge_name: str, criterion_name: str, baseline: str, progress: ProgressCallback
) -> JudgeDiff:
    """Judge the test split, and compare the current version with `baseline`. A repeat is not logged."""
    trace_keys = list_trace_keys(_load_split(project, criterion_name, "test"))
    runner = create_project_runner(project, None, progress)
    judge_traces(project, judge_name, runner, trace_keys, criterion_names=[criterion_name])
    current = find_current_version(project, judge_name)
    return compare_judges(project, baseline, current.reference if current else judge_name, [criterion_name])


def _load_split(project: Project, criterion_name: str, split: DatasetSplit) -> list[GoldLabel]:
    gold_labels = load_tuning_labels(project, project.rubric.get_criterion(criterion_name))
    if split_labels := [label for label in gold_labels if label.split == split]:
        return split_labels
    raise ReviewerError(
        f"The {split} split has no trace that is labelled on {criterion_name}.",
        t"Label some: {NextAction('sample', 'N', '--raters', 'NAMES')}.",
    )


def _iter_other_versions(
    project: Project, judge_name: str, criterion_name: str, gold_labels: list[GoldLabel]
) -> Iterator[VersionVerdicts]:
    """Yield the versions other than the current one that judged any of `gold_labels`, the last run first."""
    current_version = get_judge_versions(project, judge_name, [criterion_name])[criterion_name].version
    versions = [
        (numbered.reference, version)
        for numbered in list_numbered_versions(project.db, judge_name)
        for version in numbered.added
        if version.criterion == criterion_name and version != current_version
    ]
    for reference, version in sorted(versions, key=lambda item: -get_last_verdict_id(project.db, item[1].id)):
        if (result := _read_version_verdicts(project, reference, version, gold_labels)).verdicts:
            yield result


def _read_version_verdicts(
    project: Project, reference: str, version: JudgeVersion, gold_labels: list[GoldLabel]
) -> VersionVerdicts:
    verdicts = read_verdicts(project.db, version.id)
    return VersionVerdicts(
        reference, {label.key: verdicts[label.key] for label in gold_labels if label.key in verdicts}
    )
