"""Entry points for probing a judge: run the probes, estimate their cost, or export perturbed traces.

Invariance probes must not change a verdict. Corruption probes must lower it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from secrets import token_hex

import msgspec
from msgspec.structs import replace

from reviewer.config.rubric import CORRUPTION_PROBES, RERUN_PROBE
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.evidence import combine_evidence_statuses
from reviewer.core.files import open_atomic
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.redaction import ExportRedactor
from reviewer.core.verdict import CostEstimate
from reviewer.features.judging.run import create_project_runner, resolve_runnable_judge
from reviewer.features.project.judge_versions import (
    get_current_version,
    get_judge_versions,
    list_rerunnable_criteria,
)
from reviewer.features.project.project import Project
from reviewer.features.project.redaction import collect_rule_metadata_keys
from reviewer.features.stability.evidence import (
    get_current_probe_results,
    hash_probe_inputs,
    make_stability_record,
)
from reviewer.features.stability.flips import collect_live_flips
from reviewer.features.stability.models import CriterionProbeResults, ProbeReport
from reviewer.features.stability.probe_imported import get_imported_probe_results, iter_perturbed_rows
from reviewer.features.stability.probe_live import ProbeRunner, summarize_probe_run
from reviewer.features.stability.probe_outcome import summarize_probe_results
from reviewer.features.stability.probe_plan import (
    build_probe_plan,
    build_probe_thresholds,
    create_paraphraser,
)
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import JudgeSpec
from reviewer.store.database import read_property, write_property
from reviewer.store.stability import replace_stability_records
from reviewer.store.verdicts import find_probed_trace_keys


def run_probes(
    project: Project,
    judge_name: str,
    *,
    trace_count: int | None = None,
    probe_names: Sequence[str] = (),
    rerun: bool = False,
    runner: JudgeRunner | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ProbeReport:
    """Probe a judge on each of its criteria, and store the results as evidence.

    Cached verdicts are reused unless `rerun` is true. A run restricted to `probe_names` is not stored as
    evidence. A judge that is not in the rubric is evaluated from its imported verdicts.
    """
    if judge_name not in project.rubric.judges:
        results_by_criterion = _get_imported_judge_results(project, judge_name)
        if probe_names:
            results_by_criterion = {
                name: _select_probes(results, probe_names) for name, results in results_by_criterion.items()
            }
        return _build_probe_report(project, judge_name, results_by_criterion)
    judge = resolve_runnable_judge(project, judge_name)
    if rerun:
        write_property(project.db, _format_run_prefix_key(judge_name), f"{token_hex(4)}/")
    runner = runner or create_project_runner(project, progress=progress)
    results_by_criterion = {}
    for probe_runner in _iter_probe_runners(project, judge, runner, trace_count, probe_names):
        probe_runner.run()
        results_by_criterion[probe_runner.plan.criterion.name] = results = summarize_probe_run(
            judge_name, probe_runner
        )
        if not probe_names:
            _save_probe_results(project, judge, probe_runner, results)
    return _build_probe_report(project, judge_name, results_by_criterion)


def estimate_probe_cost(
    project: Project,
    judge_name: str,
    *,
    trace_count: int | None = None,
    probe_names: Sequence[str] = (),
    rerun: bool = False,
    runner: JudgeRunner | None = None,
) -> CostEstimate:
    """Return an upper bound on the cost of `run_probes` with the same arguments."""
    if judge_name not in project.rubric.judges:
        get_judge_versions(project, judge_name)  # raises if the judge is unknown
        return CostEstimate()
    judge, runner = resolve_runnable_judge(project, judge_name), runner or create_project_runner(project)
    probe_runners = _iter_probe_runners(
        project, judge, runner, trace_count, probe_names, "unused/" if rerun else "", is_dry_run=True
    )
    return sum((probe_runner.estimate_cost() for probe_runner in probe_runners), CostEstimate())


def export_perturbed_traces(
    project: Project,
    path: Path,
    runner: JudgeRunner,
    redactor: ExportRedactor,
    *,
    trace_count: int | None = None,
    probe_names: Sequence[str] = (),
) -> int:
    """Write control and perturbed traces for an external judge to `path`, and return the row count."""
    _require_known_probes(project, probe_names)
    _require_replaceable_export(path)
    redact_trace = partial(redactor.redact_trace, content_keys=collect_rule_metadata_keys(project.rubric))
    row_count, paraphraser = 0, create_paraphraser(project, runner, None)
    with open_atomic(path, ".jsonl") as file:
        for criterion in project.rubric.criteria.values():
            plan = build_probe_plan(
                project, criterion, trace_count, probe_names=probe_names, prepare_trace=redact_trace
            )
            if paraphraser and "paraphrase" in plan.probes:
                plan.paraphrases.update(paraphraser.paraphrase(plan.traces))
            for row in iter_perturbed_rows(plan):
                file.write(msgspec.json.encode(row) + b"\n")
                row_count += 1
    return row_count


def _require_replaceable_export(path: Path) -> None:
    """Raise `ReviewerError` if `path` holds anything but perturbed traces, which can be exported again."""
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open("rb") as file, suppress(msgspec.DecodeError, UnicodeDecodeError):
        if {"trace_id", "criterion", "probe"} <= msgspec.json.decode(file.readline(), type=dict).keys():
            return
    raise ReviewerError(
        f"{path} holds data that `perturb --export` did not write.", "Choose another file name."
    )


def _iter_probe_runners(
    project: Project,
    judge: JudgeSpec,
    runner: JudgeRunner,
    trace_count: int | None,
    probe_names: Sequence[str],
    run_prefix: str = "",
    *,
    is_dry_run: bool = False,
) -> Iterator[ProbeRunner]:
    _require_known_probes(project, probe_names)
    run_prefix = run_prefix or read_property(project.db, _format_run_prefix_key(judge.name)) or ""
    paraphraser = create_paraphraser(project, runner, judge)
    criteria = list_rerunnable_criteria(project, judge)
    for criterion in criteria:
        version = get_current_version(project, judge, criterion)
        probed_keys = find_probed_trace_keys(project.db, version.id, RERUN_PROBE) if version else set()
        plan = build_probe_plan(
            project,
            criterion,
            trace_count,
            probed_keys=probed_keys,
            probe_names=probe_names,
            has_prompt=bool(judge.models),
            is_dry_run=is_dry_run,
        )
        thresholds = build_probe_thresholds(
            project, criterion, len(criteria), is_deterministic=judge.is_deterministic
        )
        yield ProbeRunner(runner, judge, plan, thresholds, run_prefix, paraphraser)


def _require_known_probes(project: Project, probe_names: Sequence[str]) -> None:
    known_names = (*project.rubric.probes.may_matter_choices, *CORRUPTION_PROBES)
    for name in probe_names:
        if name not in known_names:
            raise make_unknown_name_error("probe", name, known_names)


def _format_run_prefix_key(judge_name: str) -> str:
    """Return the property key of the judge's run prefix. A new prefix invalidates cached probe verdicts."""
    return f"probe series of {judge_name}"


def _save_probe_results(
    project: Project, judge: JudgeSpec, probe_runner: ProbeRunner, results: CriterionProbeResults
) -> None:
    version = get_current_version(project, judge, probe_runner.plan.criterion)
    assert version is not None
    inputs_hash = hash_probe_inputs(project, version.criterion)
    summary = replace(
        results, probes={name: replace(result, results=()) for name, result in results.probes.items()}
    )
    flips = collect_live_flips(probe_runner, results)
    replace_stability_records(
        project.db,
        [
            make_stability_record("probes", version, summary, inputs_hash),
            make_stability_record("flips", version, flips, inputs_hash),
        ],
    )


def _get_imported_judge_results(project: Project, judge_name: str) -> dict[str, CriterionProbeResults]:
    return {
        criterion: get_current_probe_results(project, current) or get_imported_probe_results(project, current)
        for criterion, current in get_judge_versions(project, judge_name).items()
    }


def _select_probes(results: CriterionProbeResults, probe_names: Sequence[str]) -> CriterionProbeResults:
    for name in probe_names:
        if name not in results.probes:
            raise make_unknown_name_error("probe", name, results.probes)
    selected_results = {name: results.probes[name] for name in (RERUN_PROBE, *probe_names)}
    return summarize_probe_results(selected_results, results.notes)


def _build_probe_report(
    project: Project, judge_name: str, results_by_criterion: dict[str, CriterionProbeResults]
) -> ProbeReport:
    outcome = combine_evidence_statuses(results.evidence.outcome for results in results_by_criterion.values())
    return ProbeReport(judge_name, outcome, project.rubric.trust.max_flip_rate, results_by_criterion)
