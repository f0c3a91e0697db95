"""The handlers of the home menu items. Screens are imported lazily, so that the home screen opens fast.

A handler that may call a model shows the estimated cost first, and waits for confirmation.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from textual.app import App
from textual.screen import Screen

from reviewer.core.errors import ReviewerError
from reviewer.core.evidence import EvidenceStatus, combine_evidence_statuses
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback
from reviewer.core.text import format_count
from reviewer.core.verdict import CostEstimate
from reviewer.features.judging.views import format_cost_estimate, format_model_usage, render_judge_run
from reviewer.features.labelling.assignment import count_open_disagreements, list_rater_progress
from reviewer.features.project.judge_versions import get_judge_versions, list_current_judges
from reviewer.features.project.project import Project, open_project
from reviewer.render.document import Paragraph, StyledText
from reviewer.tui.dashboard.dialogs import ChoiceDialog, Dialog, NameDialog
from reviewer.tui.dashboard.sample_form import SampleForm
from reviewer.tui.dashboard.workers import JobScreen, confirm_trace_access, get_viewer, run_in_thread
lazy from reviewer.features.judging.run import (
    JudgeRunResult,
    create_project_runner,
    estimate_judging_cost,
    judge_traces,
)
lazy from reviewer.features.labelling.queues import open_adjudication_session, open_labelling_session
lazy from reviewer.features.sampling.sampler import create_sample, plan_sample
lazy from reviewer.features.sampling.views import render_sample_plan
lazy from reviewer.features.stability.evidence import get_current_probe_results
lazy from reviewer.features.stability.probe_run import estimate_probe_cost, run_probes
lazy from reviewer.features.tuning.models import TuneOptions, TuningResult
lazy from reviewer.features.tuning.run import estimate_tuning_cost, tune_judge
lazy from reviewer.tui.dashboard.probe_screens import ProbesScreen
lazy from reviewer.tui.dashboard.release_screens import CompareScreen, ScorecardScreen, SignalsScreen
lazy from reviewer.tui.dashboard.report_screens import ReportScreen, TimelineScreen
lazy from reviewer.tui.dashboard.trace_screens import FailuresScreen
lazy from reviewer.tui.dashboard.tuning_screen import TuningScreen
lazy from reviewer.tui.dashboard.workbench_screen import WorkbenchScreen
lazy from reviewer.tui.labelling.screen import AdjudicationScreen, LabelScreen

_JUDGE_SCOPE_DESCRIPTIONS = {
    "The sampled and labelled traces": "enough for the report",
    "Every trace": "for the pass rate too",
}
_PROBE_STATUS_DESCRIPTIONS = {
    "failed": "failed a probe",
    "passed": "passed its probes",
    "inconclusive": "some probes are inconclusive",
    "missing": "not probed yet",
}


@dataclass(frozen=True)
class ActionContext:
    """The app, project and user that a handler runs with. `rater` is empty if the user is unknown."""

    app: App[None]
    project_directory: Path
    rater: str

    async def open_screen[ResultT](self, screen: Screen[ResultT]) -> ResultT:
        return await self.app.push_screen_wait(screen)

    async def open_trace_screen(self, screen: Screen[None]) -> None:
        """Open a `screen` that unblinds raters, if `confirm_trace_access` allows it."""
        if await confirm_trace_access(self.app, self.project_directory, self.rater):
            await self.open_screen(screen)

    async def run_job[ResultT](
        self, heading: str, job: Callable[[Project, ProgressCallback], ResultT]
    ) -> ResultT | None:
        """Run `job` with a progress dialog. Return its result, or None if it was stopped or failed."""
        return await self.open_screen(JobScreen(heading, self.project_directory, job))

    async def prompt_choice(self, question: str, descriptions_by_option: dict[str, str]) -> str | None:
        """Ask the user to select a key of `descriptions_by_option`. Return None if they cancel."""
        width = max(map(len, descriptions_by_option)) + 2
        options = [
            (name.ljust(width), StyledText(description, "muted"))
            for name, description in descriptions_by_option.items()
        ]
        selected_index = await self.open_screen(ChoiceDialog(question, options))
        return None if selected_index is None else list(descriptions_by_option)[selected_index]


async def open_label_screen(context: ActionContext) -> None:
    if name := context.rater or await _prompt_for_rater(context):
        with open_project(context.project_directory) as project:
            await context.open_screen(
                LabelScreen(await asyncio.to_thread(open_labelling_session, project, name))
            )


async def _prompt_for_rater(context: ActionContext) -> str | None:
    raters = [
        rater
        for rater in await run_in_thread(context.project_directory, list_rater_progress)
        if rater.assigned
    ]
    if not raters:
        raise ReviewerError("Nobody has traces to label yet.", t"Draw some with {NextAction('sample')}.")
    descriptions_by_rater = {
        rater.rater: f"{rater.remaining_count:,} remaining" if rater.remaining_count else "done"
        for rater in raters
    }
    return await context.prompt_choice("Who is labelling?", descriptions_by_rater)


async def open_adjudication_screen(context: ActionContext) -> None:
    if not await run_in_thread(context.project_directory, count_open_disagreements):
        context.app.notify("There are no disagreements to adjudicate.")
    elif name := context.rater or await context.open_screen(
        NameDialog("Who is adjudicating? It need not be a rater.")
    ):
        with open_project(context.project_directory) as project:
            session = await asyncio.to_thread(open_adjudication_session, project, name)
            if not session.visited_count:
                raise ReviewerError(
                    f"The remaining disagreements are on traces that {name} has not labelled yet."
                )
            await context.open_screen(AdjudicationScreen(session))


async def run_sample_action(context: ActionContext) -> None:
    """Ask for the sample's parameters, preview its plan, and draw it after confirmation."""
    raters = [
        rater.rater
        for rater in await run_in_thread(context.project_directory, list_rater_progress)
        if rater.assigned
    ]
    request = await context.open_screen(SampleForm(raters))
    if request is None:
        return
    plan = await context.run_job(
        "Planning the sample", lambda project, progress: plan_sample(project, request, progress)
    )
    if not plan or not await context.open_screen(
        Dialog("Draw this sample?", render_sample_plan(plan), "Draw")
    ):
        return
    if sample := await context.run_job(
        "Drawing", lambda project, progress: create_sample(project, request, progress)
    ):
        context.app.notify(f"Drew {format_count(sample.size, 'trace')}.")


async def open_report_screen(context: ActionContext) -> None:
    await context.open_screen(ReportScreen(context.project_directory, context.rater))


async def open_timeline_screen(context: ActionContext) -> None:
    await context.open_screen(TimelineScreen(context.project_directory))


async def open_signals_screen(context: ActionContext) -> None:
    await context.open_screen(SignalsScreen(context.project_directory))


async def open_failures_screen(context: ActionContext) -> None:
    await context.open_trace_screen(FailuresScreen(context.project_directory))


async def open_scorecard_screen(context: ActionContext) -> None:
    await context.open_screen(ScorecardScreen(context.project_directory))


async def open_compare_screen(context: ActionContext) -> None:
    await context.open_trace_screen(CompareScreen(context.project_directory))


async def run_judge_action(context: ActionContext) -> None:
    """Ask for a judge and a scope, confirm the cost, then run the judge and show a summary."""
    name = await _prompt_for_judge(
        context, await run_in_thread(context.project_directory, _describe_runnable_judges)
    )
    scope = name and await context.prompt_choice(f"What should {name} judge?", _JUDGE_SCOPE_DESCRIPTIONS)
    if not name or not scope:
        return
    all_traces = scope == "Every trace"

    def estimate_cost(project: Project, progress: ProgressCallback) -> CostEstimate:
        return estimate_judging_cost(
            project, name, create_project_runner(project, None, progress), all_traces=all_traces
        )

    def run_judge(project: Project, progress: ProgressCallback) -> JudgeRunResult:
        return judge_traces(
            project, name, create_project_runner(project, None, progress), all_traces=all_traces
        )

    heading = f"Run {name}"
    if await _confirm_cost(context, heading, estimate_cost) and (
        run_result := await context.run_job(heading, run_judge)
    ):
        usage_blocks = (
            [Paragraph(format_model_usage(run_result.usage), "muted")] if run_result.usage.calls else []
        )
        await context.open_screen(Dialog(heading, [*render_judge_run(run_result), *usage_blocks]))


async def run_probe_action(context: ActionContext) -> None:
    """Show a judge's probe results, running the probes first if it has no current results."""
    statuses_by_judge = await run_in_thread(context.project_directory, _get_probe_statuses)
    name = await _prompt_for_judge(
        context, {name: _PROBE_STATUS_DESCRIPTIONS[status] for name, status in statuses_by_judge.items()}
    )
    if name and (statuses_by_judge[name] != "missing" or await _confirm_and_run_probes(context, name)):
        await context.open_trace_screen(ProbesScreen(context.project_directory, name))


async def run_tune_action(context: ActionContext) -> None:
    """Ask for a judge, confirm the cost, then tune the judge and show the proposed change."""
    name = await _prompt_for_judge(
        context, await run_in_thread(context.project_directory, _describe_tunable_judges)
    )
    if not name:
        return

    def estimate_cost(project: Project, progress: ProgressCallback) -> CostEstimate:
        return estimate_tuning_cost(project, name, TuneOptions())

    def run_tuning(project: Project, progress: ProgressCallback) -> TuningResult:
        return tune_judge(project, name, TuneOptions(), create_project_runner(project, None, progress))

    heading = f"Tune {name}"
    if await _confirm_cost(context, heading, estimate_cost) and (
        tuning_result := await context.run_job(heading, run_tuning)
    ):
        await context.open_trace_screen(TuningScreen(context.project_directory, tuning_result))


async def open_workbench_screen(context: ActionContext) -> None:
    """Ask for a judge and one of its criteria, then open the workbench."""
    directory = context.project_directory
    name = await _prompt_for_judge(context, await run_in_thread(directory, _describe_tunable_judges))
    if not name:
        return
    questions = await run_in_thread(
        directory,
        lambda project: {
            criterion: project.rubric.criteria[criterion].question
            for criterion in get_judge_versions(project, name)
        },
    )
    criterion = (
        await context.prompt_choice("Which criterion?", questions) if len(questions) > 1 else min(questions)
    )
    if criterion and await confirm_trace_access(context.app, directory, context.rater):
        await context.open_screen(WorkbenchScreen(directory, name, criterion, get_viewer(context.app)))


async def _confirm_and_run_probes(context: ActionContext, judge_name: str) -> bool:
    heading = f"Probe {judge_name}"
    if not await _confirm_cost(context, heading, lambda project, _: estimate_probe_cost(project, judge_name)):
        return False
    return bool(
        await context.run_job(
            heading, lambda project, progress: run_probes(project, judge_name, progress=progress)
        )
    )


async def _confirm_cost(
    context: ActionContext, heading: str, estimate_cost: Callable[[Project, ProgressCallback], CostEstimate]
) -> bool:
    """Return whether to proceed. The user is asked only if the estimate includes model calls."""
    cost_estimate = await context.run_job(f"{heading}: estimating the cost", estimate_cost)
    if cost_estimate is None or not cost_estimate.calls:
        return cost_estimate is not None
    cost_paragraph = Paragraph(format_cost_estimate(replace(cost_estimate, prompts={})))
    return await context.open_screen(Dialog(f"{heading}?", [cost_paragraph], "Make these calls"))


async def _prompt_for_judge(context: ActionContext, descriptions_by_judge: dict[str, str]) -> str | None:
    if not descriptions_by_judge:
        raise ReviewerError("There is no judge to run.", "Add a `[judges.NAME]` table to rubric.toml.")
    return (
        await context.prompt_choice("Which judge?", descriptions_by_judge)
        if len(descriptions_by_judge) > 1
        else next(iter(descriptions_by_judge))
    )


def _describe_runnable_judges(project: Project) -> dict[str, str]:
    return {name: settings.provider for name, settings in project.rubric.judges.items()}


def _describe_tunable_judges(project: Project) -> dict[str, str]:
    stored_names = (
        current_judge.version.judge for current_judge in list_current_judges(project) if current_judge.version
    )
    return dict.fromkeys(stored_names, "imported") | _describe_runnable_judges(project)


def _get_probe_statuses(project: Project) -> dict[str, EvidenceStatus]:
    """Return the probe status of each judge that has been or can be probed, failed judges first."""
    criterion_statuses_by_judge: dict[str, list[EvidenceStatus]] = {}
    for current_judge in list_current_judges(project):
        probe_results = get_current_probe_results(project, current_judge)
        if probe_results or current_judge.runnable:
            criterion_statuses_by_judge.setdefault(current_judge.judge, []).append(
                probe_results.evidence.outcome if probe_results else "missing"
            )
    statuses_by_judge: dict[str, EvidenceStatus] = {
        name: "missing" if "missing" in statuses else combine_evidence_statuses(statuses)
        for name, statuses in criterion_statuses_by_judge.items()
    }
    return dict(sorted(statuses_by_judge.items(), key=lambda item: item[1] != "failed"))


HANDLERS_BY_MENU_KEY: dict[str, Callable[[ActionContext], Awaitable[None]]] = {
    "l": open_label_screen,
    "a": open_adjudication_screen,
    "s": run_sample_action,
    "r": open_report_screen,
    "p": run_probe_action,
    "j": run_judge_action,
    "w": open_workbench_screen,
    "u": run_tune_action,
    "t": open_timeline_screen,
    "g": open_signals_screen,
    "f": open_failures_screen,
    "o": open_scorecard_screen,
    "c": open_compare_screen,
}
