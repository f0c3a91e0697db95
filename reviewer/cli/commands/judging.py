"""The `judge` command."""

from typing import Any

import click

from reviewer.cli.judge_runner import judge_runner_options, open_judge_runner, print_cost_estimate
from reviewer.cli.options import judge_argument
from reviewer.cli.output import json_option, print_message, print_next_step, print_project_next_step
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
lazy from reviewer.cli.documents import print_result
lazy from reviewer.features.judging import run as judging_run
lazy from reviewer.features.judging.views import format_judge_run_advice, render_judge_run
lazy from reviewer.features.project.project import open_project


@click.command()
@judge_argument
@click.option(
    "--all", "all_traces", is_flag=True, help="Every trace, not just the sampled and labelled ones."
)
@click.option("--batch", is_flag=True, help="Use Anthropic's batches: half the price, within 24 hours.")
@click.option("--no-wait", is_flag=True, help="With --batch: submit, collect what has ended, and stop.")
@click.option("--abandon-batches", is_flag=True, help="Abandon submitted batches, and do nothing else.")
@judge_runner_options
@json_option
def run_judge_command(
    name: str,
    all_traces: bool,
    batch: bool,
    no_wait: bool,
    abandon_batches: bool,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the judge NAME of rubric.toml over the sampled and labelled traces.

    Verdicts are stored as they come, so the same command resumes after a stop and repeats no call.

    \b
    Example:
      reviewer judge claude --all --max-cost 5
    """
    if no_wait and not batch:
        raise click.UsageError("--no-wait goes with --batch.")
    batch_mode: judging_run.BatchMode = "submit" if no_wait else "wait" if batch else "no"
    flags = [flag for flag, is_set in (("--all", all_traces), ("--batch", batch)) if is_set]
    resume_action = NextAction("judge", name, *flags)
    with open_project() as project:
        if abandon_batches:
            print_message(f"Abandoned {format_count(judging_run.abandon_batches(project, name), 'call')}.")
            return print_next_step(f"`{resume_action}` submits them again.")
        with open_judge_runner(project, **options) as runner:
            operation = judging_run.estimate_judging_cost if dry_run else judging_run.judge_traces
            result = operation(project, name, runner, all_traces=all_traces, batch_mode=batch_mode)
    if not isinstance(result, judging_run.JudgeRunResult):
        return print_cost_estimate(result, as_json)
    print_result(result, render_judge_run(result), as_json)
    return (
        print_next_step(advice)
        if (advice := format_judge_run_advice(result, str(resume_action)))
        else print_project_next_step()
    )
