"""Split gold labels into dev and test, select a candidate on dev, and compare it with the baseline.

The comparison has two parts: kappa on the test split, then probes. Probes come last because they sample
from all traces, including those of the test split.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.judge_settings import CriterionPromptSettings, LinearCombination
from reviewer.config.rubric import RERUN_PROBE
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.estimate import Estimate
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.core.verdict import CostEstimate, Verdict, sum_costs
from reviewer.features.gold.dataset import encode_values
from reviewer.features.gold.holdout import compute_evaluation_mask
from reviewer.features.gold.labels import (
    GoldLabel,
    compute_judge_kappa,
    compute_judge_kappa_difference,
    compute_judge_kappa_value,
)
from reviewer.features.judging.run import DatabaseVerdictCache
from reviewer.features.project.judge_versions import CurrentJudge, get_current_version
from reviewer.features.project.project import Project
from reviewer.features.report.cascades import compute_cascade_metrics
from reviewer.features.report.models import CascadeMetrics
from reviewer.features.tuning.models import (
    CandidateResult,
    ErrorCluster,
    EscalationMetrics,
    HoldoutComparison,
    ProbeChange,
    TuningOutcome,
)
from reviewer.judges.aggregation import combine_panel_votes
from reviewer.judges.cache import JobResult
from reviewer.judges.requests import JudgeJob, ModelResponse
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import JudgeSpec
from reviewer.stats.arrays import encode_names
from reviewer.store.database import Database
from reviewer.store.verdicts import list_imported_probes
lazy from reviewer.features.stability.models import ProbeResult
lazy from reviewer.features.stability.probe_decision import ProbeTrial, evaluate_probe_trials
lazy from reviewer.features.stability.probe_imported import build_imported_trials
lazy from reviewer.features.stability.probe_live import ProbeRunner
lazy from reviewer.features.stability.probe_plan import build_probe_plan, build_probe_thresholds

BASELINE_DESCRIPTION = "current version"
MIN_TRACES_PER_SPLIT = 10
MIN_DEV_KAPPA_GAIN = 0.01  # required for a candidate to be evaluated on the test split

type VerdictsByTrace = Mapping[int, Verdict]


class DevTestSplit(Struct, frozen=True):
    """The gold labels of one criterion, divided into the dev and test splits."""

    criterion: Criterion
    dev: list[GoldLabel]
    test: list[GoldLabel]


class SearchResult(Struct, frozen=True):
    """The candidates that were scored on the dev split, and the selected one, if any."""

    candidate_results: tuple[CandidateResult, ...]
    best_candidate: LinearCombination | CriterionPromptSettings | None
    error_clusters: tuple[ErrorCluster, ...] = ()
    notes: tuple[str, ...] = ()


def split_dev_test(criterion: Criterion, gold_labels: Sequence[GoldLabel], judge: JudgeSpec) -> DevTestSplit:
    """Split `gold_labels`, excluding manually selected traces and the groups of `judge`'s few-shot examples.

    Raises `ReviewerError` if a split is too small, or if the dev split has only one group or one value.
    """
    eligible_labels = exclude_example_groups(gold_labels, judge.collect_example_trace_ids(criterion))
    dev_labels, test_labels = (
        [label for label in eligible_labels if label.weight and label.split == split]
        for split in ("dev", "test")
    )
    dev_group_count = len({label.group for label in dev_labels})
    if min(len(dev_labels), len(test_labels)) < MIN_TRACES_PER_SPLIT or dev_group_count < 2:
        raise ReviewerError(
            f"The dev split has {format_count(len(dev_labels), 'labelled trace')} and the test split has"
            f" {len(test_labels):,}. Each needs at least {MIN_TRACES_PER_SPLIT}, from several prompts.",
            t"Label more traces: {NextAction('sample', 'N', '--raters', 'NAMES')}.",
        )
    if len({value for label in dev_labels for value in label.value_fractions}) < 2:
        raise ReviewerError(
            "Every label in the dev split has the same value.", "Label more traces, including failures."
        )
    return DevTestSplit(criterion, dev_labels, test_labels)


def exclude_example_groups(gold_labels: Sequence[GoldLabel], example_trace_ids: set[str]) -> list[GoldLabel]:
    """Return the gold labels whose group contains none of `example_trace_ids`."""
    return list(compress(gold_labels, compute_evaluation_mask(gold_labels, example_trace_ids)))


def list_trace_keys(gold_labels: Iterable[GoldLabel]) -> list[int]:
    return [label.key for label in gold_labels]


def extract_verdict_values(verdicts: VerdictsByTrace) -> dict[int, str | None]:
    return {key: verdict.value for key, verdict in verdicts.items()}


def compute_verdict_kappa(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts: VerdictsByTrace
) -> float:
    return compute_judge_kappa_value(criterion, gold_labels, extract_verdict_values(verdicts))


def select_best_candidate(kappas: Sequence[float], baseline_kappa: float) -> int | None:
    """Return the index of the first kappa near the highest, or None if none exceeds `baseline_kappa` enough.

    `kappas` must be in order of preference. Both comparisons use `MIN_DEV_KAPPA_GAIN`.
    """
    required_kappa = max(max(kappas, default=0) - MIN_DEV_KAPPA_GAIN, baseline_kappa + MIN_DEV_KAPPA_GAIN)
    return next((index for index, kappa in enumerate(kappas) if kappa >= required_kappa), None)


def build_candidate_results(
    baseline_kappa: float, candidates: Sequence[tuple[str, float]], selected_index: int | None
) -> tuple[CandidateResult, ...]:
    """Return a result for the baseline, then one per `(description, kappa)` pair of `candidates`."""
    results = (
        CandidateResult(description, kappa, index == selected_index)
        for index, (description, kappa) in enumerate(candidates)
    )
    return (CandidateResult(BASELINE_DESCRIPTION, baseline_kappa), *results)


def evaluate_on_test(
    dataset_split: DevTestSplit,
    baseline_verdicts: VerdictsByTrace,
    candidate_verdicts: VerdictsByTrace,
    escalated_keys: Sequence[int] | None = None,
) -> HoldoutComparison:
    """Compare the baseline's and the candidate's kappa on the test split.

    `escalated_keys` are the traces that a cascade would escalate to raters. They count toward its kappa.
    """
    criterion, test_labels = dataset_split.criterion, dataset_split.test
    difference = compute_judge_kappa_difference(
        criterion,
        test_labels,
        extract_verdict_values(baseline_verdicts),
        extract_verdict_values(candidate_verdicts),
    )
    return HoldoutComparison(
        outcome=classify_difference(difference),
        before=compute_judge_kappa(criterion, test_labels, extract_verdict_values(baseline_verdicts)),
        after=compute_judge_kappa(criterion, test_labels, extract_verdict_values(candidate_verdicts)),
        difference=difference,
        test_traces=len(test_labels),
        cost_before=_compute_cost_per_trace(test_labels, baseline_verdicts),
        cost_after=_compute_cost_per_trace(test_labels, candidate_verdicts),
        hand_over=_compute_escalation_metrics(dataset_split, candidate_verdicts, set(escalated_keys))
        if escalated_keys
        else None,
        cascade=None
        if escalated_keys is None
        else _compute_test_cascade_metrics(dataset_split, candidate_verdicts, set(escalated_keys)),
    )


def classify_difference(difference: Estimate) -> TuningOutcome:
    """Return the side of 0 on which the interval of `difference` lies."""
    if (difference.low or 0) > 0:
        return "better"
    return "worse" if (difference.high or 0) < 0 else "no_clear_difference"


def hash_test_evaluation(
    dataset_split: DevTestSplit, verdicts: VerdictsByTrace, escalated_keys: Sequence[int] = ()
) -> str:
    """Hash the labels and verdicts of an evaluation on the test split.

    The report computes the same hash, so an evaluation that both display is counted once.
    """
    criterion, test_labels = dataset_split.criterion, dataset_split.test
    values_by_key = extract_verdict_values(verdicts) | dict.fromkeys(escalated_keys)
    gold_fractions = [
        [label.value_fractions.get(value, 0.0) for value in criterion.values] for label in test_labels
    ]
    verdict_codes = encode_values(criterion, [values_by_key[label.key] or "" for label in test_labels])
    return hash_values(gold_fractions, verdict_codes.tolist())


def _compute_cost_per_trace(test_labels: Sequence[GoldLabel], verdicts: VerdictsByTrace) -> float | None:
    total_cost = sum_costs(*(verdicts[label.key].cost for label in test_labels))
    return None if total_cost is None else total_cost / len(test_labels)


def _compute_escalation_metrics(
    dataset_split: DevTestSplit, candidate_verdicts: VerdictsByTrace, escalated_keys: set[int]
) -> EscalationMetrics:
    retained_labels = [label for label in dataset_split.test if label.key not in escalated_keys]
    retained_weight = sum(label.weight for label in retained_labels)
    total_weight = sum(label.weight for label in dataset_split.test)
    verdict_values = extract_verdict_values(candidate_verdicts)
    kappa = compute_judge_kappa(dataset_split.criterion, retained_labels, verdict_values)
    return EscalationMetrics(1 - retained_weight / total_weight, kappa)


def _compute_test_cascade_metrics(
    dataset_split: DevTestSplit, verdicts: VerdictsByTrace, escalated_keys: set[int]
) -> CascadeMetrics:
    criterion, labels = dataset_split.criterion, dataset_split.test
    return compute_cascade_metrics(
        criterion,
        np.array([[label.value_fractions.get(value, 0.0) for value in criterion.values] for label in labels]),
        encode_values(criterion, [verdicts[label.key].value for label in labels]),
        np.array([label.key in escalated_keys for label in labels]),
        np.array([label.weight for label in labels]),
        encode_names([label.group for label in labels])[0],
    )


def compare_probe_results(
    project: Project,
    criterion: Criterion,
    baseline: JudgeSpec,
    candidate: JudgeSpec,
    runner: JudgeRunner,
    allow_model_calls: bool,
) -> ProbeChange:
    """Return the probes that `candidate` fails and `baseline` does not.

    Imported and deterministic judges are always probed, at no cost. Other judges are probed only if
    `allow_model_calls` is true.
    """
    active_judges = [
        active_judge
        for judge in (baseline, candidate)
        for active_judge in judge.list_active_members(criterion) or [judge]
    ]
    if not any(active_judge.settings for active_judge in active_judges):
        baseline_results, candidate_results = (
            _evaluate_imported_probes(project, criterion, judge) for judge in (baseline, candidate)
        )
    elif not all(member.settings for active_judge in active_judges for member in active_judge.walk_judges()):
        return ProbeChange("Not measured: it mixes imported verdicts with judges that run here.")
    elif allow_model_calls or all(active_judge.is_deterministic for active_judge in active_judges):
        baseline_results, candidate_results = (
            _run_live_probes(project, criterion, judge, runner) for judge in (baseline, candidate)
        )
    else:
        return ProbeChange("Not measured: probes need more model calls. Allow them with --probe.")
    common_probes = [name for name in candidate_results if name in baseline_results and name != RERUN_PROBE]
    if not common_probes:
        return ProbeChange("Not measured: no probe has verdicts from both versions.")
    regressed_probes = tuple(
        name
        for name in common_probes
        if candidate_results[name].status == "failed" != baseline_results[name].status
    )
    summary = (
        f"Now failing: {', '.join(regressed_probes)}."
        if regressed_probes
        else f"No new failure in {format_count(len(common_probes), 'probe')}."
    )
    return ProbeChange(summary, regressed_probes)


def estimate_probe_comparison_cost(
    project: Project, criterion: Criterion, judge: JudgeSpec, runner: JudgeRunner
) -> CostEstimate:
    """Estimate the cost of probing both versions. The candidate is priced as `judge` with an empty cache."""
    candidate_cost, baseline_cost = (
        _build_probe_runner(project, criterion, judge, judge_runner, is_dry_run=True).estimate_cost()
        for judge_runner in (JudgeRunner(), runner)
    )
    return baseline_cost + candidate_cost


def _build_probe_runner(
    project: Project, criterion: Criterion, judge: JudgeSpec, runner: JudgeRunner, *, is_dry_run: bool = False
) -> ProbeRunner:
    thresholds = build_probe_thresholds(project, criterion, 1, is_deterministic=judge.is_deterministic)
    return ProbeRunner(
        runner,
        judge,
        build_probe_plan(project, criterion, has_prompt=bool(judge.models), is_dry_run=is_dry_run),
        thresholds,
        "",
        None,
    )


def _run_live_probes(
    project: Project, criterion: Criterion, judge: JudgeSpec, runner: JudgeRunner
) -> dict[str, ProbeResult]:
    isolated_runner = JudgeRunner(
        _MemberOnlyVerdictCache(project.db), runner.options, runner.progress, runner.on_wait
    )
    isolated_runner.cost_tracker = runner.cost_tracker
    probe_runner = _build_probe_runner(project, criterion, judge, isolated_runner)
    probe_runner.run()
    return evaluate_probe_trials(probe_runner.thresholds, probe_runner.trials)


class _MemberOnlyVerdictCache(DatabaseVerdictCache):
    """A verdict cache that keeps panel verdicts in memory and stores only the members' verdicts.

    Otherwise a candidate panel that was never accepted would be listed as a judge.
    """

    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._panel_verdicts: dict[tuple[JudgeSpec, int, str, str], Verdict] = {}

    def get_verdict(self, judge: JudgeSpec, job: JudgeJob) -> Verdict | None:
        panel_verdict = self._panel_verdicts.get((judge, job.trace_key, job.probe, job.run))
        return panel_verdict or super().get_verdict(judge, job)

    def save(self, results: Sequence[JobResult], responses: Sequence[tuple[str, ModelResponse]]) -> None:
        self._panel_verdicts |= {
            (result.judge, result.job.trace_key, result.job.probe, result.job.run): result.verdict
            for result in results
            if result.judge.members
        }
        super().save([result for result in results if not result.judge.members], responses)


def _evaluate_imported_probes(
    project: Project, criterion: Criterion, judge: JudgeSpec
) -> dict[str, ProbeResult]:
    """Evaluate each imported probe on the traces for which every member of `judge` has a trial."""
    trials_by_member = {
        member.name: _load_imported_trials(project, criterion, member)
        for member in judge.list_active_members(criterion) or [judge]
    }
    combined_trials = {}
    for probe in next(iter(trials_by_member.values())):
        indexed_trials = {
            name: {trial.trace_id: trial for trial in trials_by_probe.get(probe, ())}
            for name, trials_by_probe in trials_by_member.items()
        }
        if common_trace_ids := sorted(set.intersection(*map(set, indexed_trials.values()))):
            combined_trials[probe] = [
                _combine_member_trials(
                    criterion, judge, {name: trials[trace_id] for name, trials in indexed_trials.items()}
                )
                for trace_id in common_trace_ids
            ]
    return evaluate_probe_trials(build_probe_thresholds(project, criterion, 1), combined_trials)


def _load_imported_trials(
    project: Project, criterion: Criterion, judge: JudgeSpec
) -> dict[str, list[ProbeTrial]]:
    version = get_current_version(project, judge, criterion)
    if not version or not list_imported_probes(project.db, version.id):
        return {}
    return build_imported_trials(project, CurrentJudge(judge.name, criterion.name, version))


def _combine_member_trials(
    criterion: Criterion, judge: JudgeSpec, trials_by_member: dict[str, ProbeTrial]
) -> ProbeTrial:
    panel_settings, first_trial = judge.panel_settings, next(iter(trials_by_member.values()))
    if panel_settings is None:
        return first_trial
    runs = zip(*((trial.perturbed, *trial.control) for trial in trials_by_member.values()), strict=False)
    perturbed, *control = (
        combine_panel_votes(panel_settings, criterion, dict(zip(trials_by_member, run, strict=True)))
        for run in runs
    )
    return replace(first_trial, control=tuple(control), perturbed=perturbed)
