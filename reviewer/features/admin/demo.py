"""The demo: a project built from the bundled support set with every step of the lead's guide applied.

Without a terminal, it prints a report, probe results, a flipped verdict and a blocked release.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

from reviewer.agents import demo
from reviewer.agents.processes import FunctionAgent
from reviewer.config.parser import find_bundled_gold_sets
from reviewer.core.errors import ReviewerError
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.features.admin.init import init_project
from reviewer.features.judging.run import judge_traces
from reviewer.features.labelling.assignment import assign_traces
from reviewer.features.project.project import Project, open_project
from reviewer.features.release.compare import compare_systems
from reviewer.features.release.models import SystemComparison
from reviewer.features.release.run import AgentRunRequest, run_agent
from reviewer.features.release.tasks import TASKS_FILE
from reviewer.features.report.builder import build_project_report
from reviewer.features.report.models import ProjectReport
from reviewer.features.stability.drift import accept_baseline
from reviewer.features.stability.flips import list_stored_probe_results
from reviewer.features.stability.models import ProbeReport, VerdictFlip
from reviewer.features.stability.probe_run import run_probes
from reviewer.store.traces import read_trace_keys
lazy from reviewer.features.release.views import render_system_comparison
lazy from reviewer.features.report.views.summary import render_report
lazy from reviewer.features.stability.views import render_flip, render_probe_report
lazy from reviewer.render.document import Block, Paragraph, Section

DEMO_RATER = "you"
TRUSTED_DEMO_JUDGE = "checklist"
DEMO_SYSTEMS = {"v1": f"{demo.__file__}:careful", "v2": f"{demo.__file__}:cheaper"}
# Short traces, each correct or incorrect for a different reason.
_ASSIGNED_TRACE_IDS = ("s005", "s009", "s011", "s019", "s107")

DEMO_DESCRIPTION = "A made-up, model-labelled support set to play in."
DEMO_BANNER = (
    f"{DEMO_DESCRIPTION}\nPress `l` to label, `r` for the report, `p` to see a probe flip a verdict."
)


class DemoMeasurements(NamedTuple):
    """The judges' results on the gold set, measured before the agent runs add unlabelled traces."""

    project_report: ProjectReport
    probe_reports: list[ProbeReport]


class DemoResults(NamedTuple):
    """The results that the demo prints when there is no terminal for the app."""

    project_report: ProjectReport
    probe_reports: list[ProbeReport]
    flip: VerdictFlip
    comparison: SystemComparison


def prepare_demo(project_directory: Path, progress: ProgressCallback = ignore_progress) -> DemoMeasurements:
    """Create the demo project in `project_directory`. Raise `ReviewerError` if the directory is not empty."""
    if project_directory.exists() and any(project_directory.iterdir()):
        raise ReviewerError(f"{project_directory} is not empty.", "Choose a new directory for the demo.")
    gold_directory = find_bundled_gold_sets()["support"]
    init_project(project_directory, gold_directory, progress)
    tasks_path = Path(shutil.copyfile(gold_directory / TASKS_FILE, project_directory / TASKS_FILE))
    with open_project(project_directory) as project:
        keys_by_id = read_trace_keys(project.db)
        assign_traces(project, [keys_by_id[trace_id] for trace_id in _ASSIGNED_TRACE_IDS], [DEMO_RATER])
        _run_all_judges(project)
        probe_reports = [run_probes(project, judge, progress=progress) for judge in project.rubric.judges]
        accept_baseline(project, TRUSTED_DEMO_JUDGE, progress=progress)
        measurements = DemoMeasurements(build_project_report(project), probe_reports)
        for system, function_path in DEMO_SYSTEMS.items():
            run_agent(
                project,
                FunctionAgent(function_path),
                AgentRunRequest(system, tasks_path, concurrency=1),
                progress,
            )
        _run_all_judges(project)
    return measurements


def collect_demo_results(project_directory: Path, measurements: DemoMeasurements) -> DemoResults:
    """Extend `measurements` with one verbosity flip and the comparison of the two demo systems."""
    baseline, candidate = DEMO_SYSTEMS
    with open_project(project_directory) as project:
        flips = (flip for stored in list_stored_probe_results(project) for flip in stored.flips)
        verbosity_flip = next(flip for flip in flips if flip.probe == "verbosity")
        return DemoResults(
            *measurements, verbosity_flip, compare_systems(project, baseline, candidate, TRUSTED_DEMO_JUDGE)
        )


def render_demo_results(results: DemoResults) -> list[Block]:
    return [
        Paragraph(DEMO_DESCRIPTION, "accent"),
        *render_report(results.project_report),
        *(block for report in results.probe_reports for block in render_probe_report(report)),
        Section(f"A verdict that {results.flip.probe} flipped", render_flip(results.flip)),
        Section("A release", render_system_comparison(results.comparison)),
    ]


def serialize_demo_results(results: DemoResults) -> dict[str, object]:
    """Return the JSON output of `demo`."""
    return {
        "about": DEMO_DESCRIPTION,
        "report": results.project_report.report,
        "perturb": {report.judge: report for report in results.probe_reports},
        "compare": results.comparison,
    }


def _run_all_judges(project: Project) -> None:
    for judge in project.rubric.judges:
        judge_traces(project, judge, all_traces=True)
