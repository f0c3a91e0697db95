"""The traces on which a judge violated a probe, each with the edits that the probe made."""

from collections.abc import Iterator, Mapping, Sequence

from reviewer.config.rubric import RERUN_PROBE
from reviewer.features.project.judge_versions import CurrentJudge, list_current_judges
from reviewer.features.project.project import Project
from reviewer.features.stability.edits import build_edits
from reviewer.features.stability.evidence import get_current_probe_results, read_current_record
from reviewer.features.stability.models import (
    CriterionProbeResults,
    ProbeResult,
    StoredProbeResults,
    TranscriptEdit,
    VerdictFlip,
)
from reviewer.features.stability.probe_decision import (
    ProbeThresholds,
    ProbeTrial,
    is_probe_violation,
)
from reviewer.features.stability.probe_imported import build_imported_judge_thresholds, build_imported_trials
from reviewer.features.stability.probe_live import ProbeRunner
from reviewer.features.stability.probe_outcome import PROBE_STATUSES_BY_SEVERITY
from reviewer.store.traces import read_trace, read_trace_keys


def list_stored_probe_results(project: Project, judge_name: str = "") -> list[StoredProbeResults]:
    """Return the probe results that are still valid, for `judge_name` or, if it is empty, for all judges.

    No judge is called. The app and the HTML report display these results.
    """
    max_flip_rate = project.rubric.trust.max_flip_rate
    return [
        StoredProbeResults(
            current.judge,
            current.criterion,
            max_flip_rate,
            results,
            get_current_flips(project, current, results),
        )
        for current in list_current_judges(project)
        if judge_name in ("", current.judge) and (results := get_current_probe_results(project, current))
    ]


def collect_live_flips(probe_runner: ProbeRunner, probe_results: CriterionProbeResults) -> list[VerdictFlip]:
    """Return the flips of a finished `probe_runner`."""
    violations = _iter_violating_trials(probe_runner.thresholds, probe_results.probes, probe_runner.trials)
    return [
        _build_flip(probe, trial, probe_runner.edits[probe, trial.trace_id]) for probe, trial in violations
    ]


def get_current_flips(
    project: Project, current_judge: CurrentJudge, probe_results: CriterionProbeResults
) -> list[VerdictFlip]:
    """Return the stored flips of `current_judge`, or derive them from its imported verdicts.

    For an imported judge, the perturbed text is known only for the `position` probe.
    """
    if record := read_current_record(project, "flips", current_judge):
        return record.decode_body(list[VerdictFlip])
    if current_judge.runnable:
        return []
    keys_by_id, metadata_keys, flips = read_trace_keys(project.db), project.rubric.show, []
    thresholds = build_imported_judge_thresholds(project, current_judge)
    trials = build_imported_trials(project, current_judge)
    for probe, trial in _iter_violating_trials(thresholds, probe_results.probes, trials):
        trace = read_trace(project.db, keys_by_id[trial.trace_id])
        perturbed = trace.swapped() if probe == "position" else trace
        flips.append(_build_flip(probe, trial, build_edits(trace, perturbed, metadata_keys)))
    return flips


def _build_flip(probe: str, trial: ProbeTrial, edits: tuple[TranscriptEdit, ...]) -> VerdictFlip:
    return VerdictFlip(probe, trial.trace_id, trial.control, trial.perturbed, edits)


def _iter_violating_trials(
    thresholds: ProbeThresholds,
    results: Mapping[str, ProbeResult],
    trials: Mapping[str, Sequence[ProbeTrial]],
) -> Iterator[tuple[str, ProbeTrial]]:
    """Yield `(probe, trial)` for each violation.

    Failed probes come first and the control last. Within a probe, trials whose control runs all agree come
    first.
    """
    tested_probes = [
        probe for status in PROBE_STATUSES_BY_SEVERITY for probe in trials if results[probe].status == status
    ]
    for probe in sorted(tested_probes, key=lambda probe: probe == RERUN_PROBE):
        violations = [trial for trial in trials[probe] if is_probe_violation(thresholds, probe, trial)]
        violations.sort(key=lambda trial: len({verdict.value for verdict in trial.control}))
        yield from ((probe, trial) for trial in violations)
