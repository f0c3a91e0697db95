"""The `run`, `signals`, `scorecard` and `compare` commands."""

import signal
import sys
from pathlib import Path

import click

from reviewer.cli.options import FiniteFloatRange, criteria_option, html_option, judge_option
from reviewer.cli.output import (
    EXIT_CODE_BY_GATE_STATUS,
    EXIT_GATE_FAILED,
    json_option,
    print_json,
    print_message,
    print_next_step,
)
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.release.tasks import TASKS_FILE
lazy from reviewer.agents.processes import CommandAgent, FunctionAgent
lazy from reviewer.cli.documents import print_result, write_html_file
lazy from reviewer.cli.judge_runner import open_judge_runner
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.features.project.project import open_project
lazy from reviewer.features.release.compare import compare_systems
lazy from reviewer.features.release.decision import DECLARE_SELECTION_ACTION
lazy from reviewer.features.release.models import SystemComparison
lazy from reviewer.features.release.run import AgentRunRequest, AgentRunResult, run_agent
lazy from reviewer.features.release.scorecard import build_scorecard
lazy from reviewer.features.release.signals import build_signal_report
lazy from reviewer.features.release.views import (
    render_scorecard,
    render_signal_report,
    render_system_comparison,
)
lazy from reviewer.formats.periods import PeriodUnit

_MAX_DISPLAYED_CRASH_COUNT = 5
_MAX_TERMINAL_TRACE_COUNT = 3
_NEXT_STEP_BY_RELEASE_STATUS = {
    "passed": "release it.",
    "blocked": "fix what regressed, and run the agent under a new --system name.",
    "inconclusive": "resolve what is named above, and compare again.",
}


@click.command()
@click.option("--function", metavar="MODULE:NAME", help="The agent as a Python function of the request.")
@click.option(
    "--command", "program", metavar="'PROGRAM ARG…'", help="The agent as a program, run with no shell."
)
@click.option("--system", required=True, metavar="NAME", help="What to call this version of the agent.")
@click.option(
    "--tasks", type=click.Path(dir_okay=False, path_type=Path), default=TASKS_FILE, show_default=True
)
@click.option(
    "--epochs", type=click.IntRange(1, 1000), default=1, show_default=True, help="Attempts per task."
)
@click.option(
    "--concurrency", type=click.IntRange(1, 256), default=4, show_default=True, help="Concurrent calls."
)
@click.option(
    "--time-limit",
    type=FiniteFloatRange(0, min_open=True),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="Timeout for one attempt.",
)
@json_option
def run_run_command(
    function: str | None,
    program: str | None,
    system: str,
    tasks: Path,
    epochs: int,
    concurrency: int,
    time_limit: float,
    as_json: bool,
) -> None:
    """Run an agent on each golden task, and store its traces. The same command resumes a stopped run.

    The request is {"input", "messages", "task", "epoch"}: a function gets it as a dict, and a program as
    JSON on stdin. The reply is the answer as text, or {"output", "messages", "end_state", "input_tokens",
    "output_tokens", "cost"}. A crash or a timeout is stored as a failed attempt.

    \b
    Example:
      reviewer run --system v2 --function my_agent:answer --epochs 3
    """
    if bool(function) == bool(program):
        raise click.UsageError("Give the agent with either --function or --command.")
    if not system.strip():
        raise click.UsageError("Give --system a name.")
    agent = FunctionAgent(function) if function else CommandAgent(program or "")
    request = AgentRunRequest(system.strip(), tasks, epochs, concurrency, time_limit)
    # A cancelled CI job must stop the agent's processes just as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with open_project() as project, show_progress() as progress:
            run_result = run_agent(project, agent, request, progress)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    if as_json:
        print_json(run_result)
    else:
        _print_run_summary(run_result)
    judge_arguments = ("--judge", "NAME") if len(project.rubric.judges) > 1 else ()
    print_next_step(f"`{NextAction('scorecard', run_result.system, *judge_arguments)}` shows how it did.")


def _print_run_summary(run_result: AgentRunResult) -> None:
    earlier_note = (
        f" Kept {format_count(run_result.earlier, 'attempt')} from an earlier run."
        if run_result.earlier
        else ""
    )
    tasks = f"{format_count(run_result.tasks, 'task')} (hash {run_result.tasks_hash})"
    print_message(
        f"{run_result.system}: made {format_count(run_result.new, 'attempt')} at {tasks}.{earlier_note}"
    )
    if run_result.crashes:
        print_message(f"{format_count(len(run_result.crashes), 'attempt')} crashed, which counts as failing:")
    for trace_id, cause in list(run_result.crashes.items())[:_MAX_DISPLAYED_CRASH_COUNT]:
        print_message(f"  {trace_id}: {cause}")


@click.command()
@click.option(
    "--by",
    type=click.Choice(["day", "week", "month"], case_sensitive=False),
    help="The period. By default, one that suits the dates.",
)
@html_option
@json_option
def run_signals_command(by: PeriodUnit | None, html: Path | None, as_json: bool) -> None:
    """Show the share of conversations with a thumbs down, rephrase, retry, abandon or escalation.

    \b
    Example:
      reviewer signals --by week
    """
    with open_project() as project, show_progress("Reading signals"):
        signal_report = build_signal_report(project, by)
    if html:
        write_html_file(html, "Negative signals", render_signal_report(signal_report))
    print_result(signal_report, render_signal_report(signal_report), as_json)
    print_next_step(
        "`reviewer sample 100 --raters ana,ben --favour-signals` draws more of the unhappy ones."
        if signal_report.overall.unhappy
        else "`reviewer import FILE` adds traces that carry signals."
    )


@click.command()
@click.argument("system", required=False)
@judge_option
@click.option("--by", default="slice", metavar="KEY", help="The metadata to slice by (default: slice).")
@html_option
@json_option
def run_scorecard_command(
    system: str | None, judge: str | None, by: str, html: Path | None, as_json: bool
) -> None:
    """Show a system's success rate, pass@k, pass^k, cost and latency. By default, the newest system's.

    \b
    Example:
      reviewer scorecard v1 --judge checklist
    """
    with open_project() as project, open_judge_runner(project) as runner:
        scorecard = build_scorecard(project, system, judge, slice_key=by, progress=runner.progress)
    if html:
        write_html_file(html, f"Scorecard of {scorecard.system}", render_scorecard(scorecard))
    print_result(scorecard, render_scorecard(scorecard), as_json)
    if scorecard.previous:
        compare_action = NextAction(
            "compare", scorecard.previous, scorecard.system, "--judge", scorecard.judge
        )
        print_next_step(f"`{compare_action}` says whether it may replace {scorecard.previous}.")
    else:
        print_next_step(
            "`reviewer run` a changed agent under a new --system name, and `reviewer compare` the two."
        )


@click.command()
@click.argument("baseline", metavar="A")
@click.argument("candidate", metavar="B")
@judge_option
@criteria_option
@click.option(
    "--tasks",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Require exactly this file's tasks. By default, every task that either system ran.",
)
@click.option(
    "--noisy", is_flag=True, help="The agent varies from run to run, though the epochs do not show it."
)
@click.option(
    "--margin",
    type=FiniteFloatRange(0, 1, min_open=True, max_open=True),
    metavar="X",
    help="The drop that must be ruled out, as a fraction of the scale (default: 0.1).",
)
@click.option(
    "--assume-calibrated", is_flag=True, help="Let a trusted judge pass the release with no labelled pairs."
)
@html_option
@json_option
def run_compare_command(
    baseline: str,
    candidate: str,
    judge: str | None,
    criteria: tuple[str, ...],
    tasks: Path | None,
    noisy: bool,
    margin: float | None,
    assume_calibrated: bool,
    html: Path | None,
    as_json: bool,
) -> None:
    """Say whether system B may replace system A, comparing them task by task.

    Exits with 0 if it may, 1 if it is blocked, and 3 if a task, a verdict or labels are missing. Any judge
    but `rules` needs labelled pairs of answers to pass a release: see `sample --compare`.

    \b
    Example:
      reviewer compare v1 v2 --judge checklist
    """
    with open_project() as project, open_judge_runner(project) as runner:
        result = compare_systems(
            project,
            baseline,
            candidate,
            judge,
            criteria=criteria,
            tasks_path=tasks,
            noisy=noisy,
            margin=margin,
            assume_calibrated=assume_calibrated,
            progress=runner.progress,
        )
    if html:
        write_html_file(html, f"{candidate} against {baseline}", render_system_comparison(result))
    print_result(result, render_system_comparison(result, _MAX_TERMINAL_TRACE_COUNT), as_json)
    print_next_step(_format_release_advice(result))
    sys.exit(EXIT_GATE_FAILED if result.status == "blocked" else EXIT_CODE_BY_GATE_STATUS[result.status])


def _format_release_advice(comparison: SystemComparison) -> str:
    if not comparison.command:
        return _NEXT_STEP_BY_RELEASE_STATUS[comparison.status]
    advice = f"`{comparison.command}`, and compare again once the pairs are labelled."
    if any(
        result.labelled.unknown_selection and result.labelled.available_pairs
        for result in comparison.criteria.values()
    ):
        return f"`{DECLARE_SELECTION_ACTION}` if the labelled tasks were chosen at random. If not, {advice}"
    return advice
