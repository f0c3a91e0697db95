"""The `tune` command."""

from typing import Any

import click

from reviewer.cli.judge_runner import judge_runner_options, open_judge_runner, print_cost_estimate
from reviewer.cli.options import JUDGE_NAME_TYPE, FiniteFloatRange, criteria_option, judge_argument
from reviewer.cli.output import json_option, print_message, print_next_step
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import CostEstimate
from reviewer.features.tuning.models import TuneOptions, TuningResult
lazy from reviewer.cli.documents import print_result
lazy from reviewer.features.project.project import Project, open_project
lazy from reviewer.features.tuning.history import accept_tuning, list_tuned_versions, restore_tuned_version
lazy from reviewer.features.tuning.run import estimate_tuning_cost, tune_judge
lazy from reviewer.features.tuning.views import (
    render_restore_result,
    render_tuned_version,
    render_tuning_result,
    suggest_tuning_next_step,
)
lazy from reviewer.render.document import Paragraph


@click.command()
@judge_argument
@click.option("--accept", is_flag=True, help="Write the change that was last shown into rubric.toml.")
@criteria_option
@click.option("--fit", is_flag=True, help="Fit a model judge's stored verdicts, and leave its prompt alone.")
@click.option(
    "--member",
    "members",
    type=JUDGE_NAME_TYPE,
    multiple=True,
    metavar="JUDGE",
    help="Fit from these judges only.",
)
@click.option(
    "--hand-over",
    type=FiniteFloatRange(0, 0.9),
    metavar="SHARE",
    help="Escalate up to this fraction to raters.",
)
@click.option(
    "--max-error",
    type=FiniteFloatRange(0.001, 0.5),
    metavar="RATE",
    help="Make a cascade that decides at most this fraction of all traces alone and wrongly.",
)
@click.option(
    "--coach",
    type=JUDGE_NAME_TYPE,
    default="",
    metavar="JUDGE",
    help="The model judge that proposes guidance.",
)
@click.option(
    "--budget", type=click.IntRange(min=1), default=TuneOptions().budget, show_default=True, metavar="CALLS",
    help="Maximum number of calls on dev. The comparison on test is extra.",
)  # fmt: skip
@click.option("--probe", is_flag=True, help="Probe both versions, even where that takes calls.")
@click.option("--history", is_flag=True, help="List the entries of the tuning history, with their evidence.")
@click.option(
    "--restore", type=int, metavar="ENTRY", help="Restore an entry of --history. For NAME@N, see `versions`."
)
@judge_runner_options
@json_option
def run_tune_command(
    name: str,
    accept: bool,
    history: bool,
    restore: int | None,
    dry_run: bool,
    as_json: bool,
    **other_options: Any,
) -> None:
    """Improve the judge NAME on dev, and evaluate it once on test. Nothing changes without --accept.

    A model judge gets worked examples and new guidance. Any other, imported ones too, gets a fitted
    threshold, scale or panel, with no calls.

    \b
    Example:
      reviewer tune gpt-4o
      reviewer tune gpt-4o --accept
      reviewer tune gpt-4o --max-error 0.05
    """
    if accept + history + (restore is not None) > 1 or (dry_run and restore is not None):
        raise click.UsageError("Choose one of --accept, --history and --restore. --restore has no dry run.")
    options = TuneOptions(**{key: other_options.pop(key) for key in TuneOptions.__struct_fields__})
    if options.hand_over is not None and options.max_error is not None:
        raise click.UsageError("Choose one of --hand-over and --max-error: each sets what is escalated.")
    with open_project() as project:
        if history:
            return _print_version_history(project, name, as_json)
        if restore is not None:
            return _restore_and_print_version(project, name, restore, as_json)
        with open_judge_runner(project, **other_options) as runner:
            result = (estimate_tuning_cost if dry_run else tune_judge)(
                project, name, options, runner, reuse_last_result=accept
            )
        if not isinstance(result, TuningResult):
            return _print_dry_run(name, result, as_json)
        result = accept_tuning(project, result) if accept else result
    print_result(result, render_tuning_result(result), as_json)
    if accept and not result.accepted:
        print_message("There is no candidate to accept, so rubric.toml is as it was.")
    return print_next_step(suggest_tuning_next_step(result))


def _print_dry_run(judge_name: str, estimate: CostEstimate, as_json: bool) -> None:
    if estimate.calls:
        return print_cost_estimate(estimate, as_json)
    summary = f"Tuning {judge_name} with these options makes no call: the stored verdicts are enough."
    return print_result(estimate, [Paragraph(summary)], as_json)


def _print_version_history(project: Project, judge_name: str, as_json: bool) -> None:
    versions = list_tuned_versions(project, judge_name)
    blocks = [Paragraph(render_tuned_version(version)) for version in versions] or [
        Paragraph("Its tuning history is empty.")
    ]
    print_result({"versions": versions}, blocks, as_json)
    advice = (
        f"`{NextAction('tune', judge_name, '--restore', 'ENTRY')}` restores an entry"
        if versions
        else f"`{NextAction('tune', judge_name)}` adds an entry"
    )
    versions_action = NextAction("versions", judge_name)
    print_next_step(f"{advice}. Versions ({judge_name}@N) have their own numbers: `{versions_action}`.")


def _restore_and_print_version(project: Project, judge_name: str, version_number: int, as_json: bool) -> None:
    restore_result = restore_tuned_version(project, judge_name, version_number)
    print_result(restore_result, [render_restore_result(restore_result)], as_json)
    print_next_step("`reviewer report` says whether it can be trusted.")
