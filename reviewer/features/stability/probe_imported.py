"""Probes of an external judge: export perturbed traces, and evaluate the verdicts imported for them."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from reviewer.config.rubric import CONTROL_RUN_COUNT, INVARIANCE_PROBES, RERUN_PROBE
from reviewer.core.criterion import Criterion
from reviewer.core.next_action import NextAction
from reviewer.core.text import normalize_text
from reviewer.core.verdict import Verdict
from reviewer.features.project.judge_versions import CurrentJudge
from reviewer.features.project.project import Project
from reviewer.features.stability.models import CriterionProbeResults, ProbeResult
from reviewer.features.stability.probe_decision import (
    ProbeThresholds,
    ProbeTrial,
    can_detect_corruption,
    evaluate_probe_trials,
    make_untested_result,
)
from reviewer.features.stability.probe_outcome import summarize_probe_results
from reviewer.features.stability.probe_plan import (
    MAY_MATTER_REASON,
    ProbePlan,
    build_probe_thresholds,
    get_exemption_reason,
)
from reviewer.formats.native_format import serialize_trace_row
from reviewer.store.database import to_json
from reviewer.store.query_cache import get_cached_result, read_cached_trace_summaries
from reviewer.store.verdicts import list_imported_probes, read_judge_versions, read_verdicts

_NO_CONTROL_NOTE = "There was no control: with no reruns, only the shift is tested, and a flip may be noise."
_MIN_CONTROL_COVERAGE = 0.9  # fraction of a probe's traces that a rerun must cover to be its control


def iter_perturbed_rows(plan: ProbePlan) -> Iterator[dict[str, Any]]:
    """Yield export rows: each trace unchanged per control run, then under each probe that changes it."""
    control_names = ["", *(f"{RERUN_PROBE}_{run}" for run in range(1, CONTROL_RUN_COUNT))]
    for _, trace in plan.traces:
        perturbed_traces = {
            name: perturbed for name, probe in plan.probes.items() if (perturbed := probe(trace)) != trace
        }
        for probe, exported_trace in (dict.fromkeys(control_names, trace) | perturbed_traces).items():
            identifiers = {"trace_id": trace.id, "criterion": plan.criterion.name, "probe": probe}
            yield (
                serialize_trace_row(exported_trace)
                | {"id": "/".join(filter(None, identifiers.values()))}
                | identifiers
            )


def build_imported_trials(project: Project, current_judge: CurrentJudge) -> dict[str, list[ProbeTrial]]:
    """Build trials, by probe name, from imported verdicts.

    Verdicts under a probe whose name starts with `rerun` are control runs.
    """
    criterion, version = project.rubric.criteria[current_judge.criterion], current_judge.version
    assert version is not None
    verdicts_by_probe = {
        normalize_text(probe): read_verdicts(project.db, version.id, probe)
        for probe in list_imported_probes(project.db, version.id)
    }
    base_verdicts = read_verdicts(project.db, version.id)
    probed_keys = set().union(*verdicts_by_probe.values())
    trace_summaries = sorted(
        (summary for summary in read_cached_trace_summaries(project.db) if summary.key in probed_keys),
        key=attrgetter("id"),
    )
    reruns = [
        verdicts_by_probe.pop(probe) for probe in sorted(verdicts_by_probe) if probe.startswith(RERUN_PROBE)
    ]

    def build_trials(verdicts: dict[int, Verdict], extra_runs: list[dict[int, Verdict]]) -> list[ProbeTrial]:
        keys = verdicts.keys() & base_verdicts.keys()
        min_key_count = _MIN_CONTROL_COVERAGE * len(keys)
        runs = [base_verdicts, *(run for run in extra_runs if len(keys & run.keys()) >= min_key_count)]
        complete_keys = keys.intersection(*runs[1:])
        summaries = [summary for summary in trace_summaries if summary.key in complete_keys]
        controls = zip(*([run[summary.key] for summary in summaries] for run in runs), strict=True)
        return [
            ProbeTrial(summary.id, summary.group, control, verdicts[summary.key])
            for summary, control in zip(summaries, controls, strict=True)
        ]

    trials_by_probe = {RERUN_PROBE: build_trials(reruns[0], [])} if reruns else {}
    for probe, verdicts in verdicts_by_probe.items():
        if get_exemption_reason(probe, criterion):
            continue
        trials = build_trials(verdicts, reruns[: CONTROL_RUN_COUNT - 1])
        if probe in criterion.must_notice:
            trials = [
                trial
                for trial in trials
                if can_detect_corruption(criterion, trial.trace_id, trial.control[0])
            ]
        trials_by_probe[probe] = trials
    return {probe: trials for probe, trials in trials_by_probe.items() if trials}


def get_imported_probe_results(project: Project, current_judge: CurrentJudge) -> CriterionProbeResults:
    """Evaluate the imported probe verdicts of `current_judge`, through the query cache."""
    thresholds = build_imported_judge_thresholds(project, current_judge)
    return get_cached_result(
        project.db,
        (current_judge, to_json(thresholds)),
        lambda: _evaluate_imported_trials(project, current_judge, thresholds),
    )


def _evaluate_imported_trials(
    project: Project, current_judge: CurrentJudge, thresholds: ProbeThresholds
) -> CriterionProbeResults:
    criterion, trials = thresholds.criterion, build_imported_trials(project, current_judge)
    results = {
        name: _make_missing_probe_result(name, criterion)
        for name in (RERUN_PROBE, *INVARIANCE_PROBES, *criterion.must_notice)
    }
    lacks_control = any(
        len(probe_trials[0].control) == 1 for probe, probe_trials in trials.items() if probe != RERUN_PROBE
    )
    action = NextAction("perturb", current_judge.judge, "--export", "FILE")
    export_note = f"For more, `{action}` writes traces to judge."
    return summarize_probe_results(
        results | evaluate_probe_trials(thresholds, trials),
        [_NO_CONTROL_NOTE, export_note] if lacks_control else [export_note],
    )


def build_imported_judge_thresholds(project: Project, current_judge: CurrentJudge) -> ProbeThresholds:
    """Build thresholds whose significance level is divided among the criteria that the judge has judged."""
    judged_criteria = {
        version.criterion
        for version in read_judge_versions(project.db)
        if version.judge == current_judge.judge
    }
    return build_probe_thresholds(
        project, project.rubric.criteria[current_judge.criterion], max(len(judged_criteria), 1)
    )


def _make_missing_probe_result(probe: str, criterion: Criterion) -> ProbeResult:
    if probe in criterion.must_notice:
        return make_untested_result(
            "It is listed in must_notice, and no imported verdict tests it.", "inconclusive"
        )
    return make_untested_result(
        "No imported verdict tests it." if probe not in criterion.may_matter else MAY_MATTER_REASON
    )
