"""Options, progress display and cost summary shared by the commands that call a model."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from reviewer.cli.options import FiniteFloatRange, combine_options
from reviewer.cli.output import print_json, print_message, print_next_step
from reviewer.core.errors import ReviewerError
from reviewer.core.text import escape_control_characters
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.core.verdict import CostEstimate, RunOptions
lazy from reviewer.features.judging.run import create_project_runner
lazy from reviewer.features.judging.views import DRY_RUN_ADVICE, format_cost_estimate, format_model_usage
lazy from reviewer.features.project.project import Project
lazy from reviewer.judges.runner import JudgeRunner

_NOTICE_INTERVAL_SECONDS = 10.0

# `open_judge_runner` takes all of them but `dry_run`.
judge_runner_options = combine_options(
    click.option(
        "--dry-run", is_flag=True, help="Show the calls, tokens, cost and prompt, and call nothing."
    ),
    click.option(
        "--max-cost", type=FiniteFloatRange(min=0), metavar="DOLLARS", help="Stop before spending more."
    ),
    click.option(
        "--concurrency", type=click.IntRange(1, 512), metavar="N", help="Maximum number of concurrent calls."
    ),
    click.option("--retry-failed", is_flag=True, help="Retry the verdicts that ended in a judge error."),
)


@contextmanager
def open_judge_runner(project: Project, **options: Any) -> Iterator[JudgeRunner]:
    """Yield a runner with a progress bar, and print its usage on exit, also after an error.

    Inside the block stdout is redirected to stderr, which keeps a Python judge's prints out of the data.
    Print results after the block.
    """
    runner = create_project_runner(project, RunOptions(**options), on_wait=_make_throttled_notifier())
    try:
        with redirect_stdout(sys.stderr), show_progress() as runner.progress:
            yield runner
    except ReviewerError, KeyboardInterrupt:
        if runner.usage.calls:
            print_message("Finished work is stored. Run the same command to resume.")
        raise
    finally:
        if runner.usage.calls or runner.usage.lost_replies:
            print_message(format_model_usage(runner.usage))


def print_cost_estimate(cost_estimate: CostEstimate, as_json: bool, note: str = "") -> None:
    """Print the output of a dry run, followed by `note` if given."""
    if as_json:
        print_json(cost_estimate)
    else:
        click.echo(escape_control_characters(format_cost_estimate(cost_estimate)))
    if note:
        print_message(note)
    if cost_estimate.calls:
        print_next_step(DRY_RUN_ADVICE)


def _make_throttled_notifier() -> Callable[[str], None]:
    """Return a callback that prints each notice once. Repeated waits are rate-limited instead."""
    next_notice_times: dict[str, float] = {}

    def notify(reason: str) -> None:
        is_wait = reason.startswith("Waiting")
        key = "Waiting" if is_wait else reason
        if time.monotonic() >= next_notice_times.get(key, 0.0):
            next_notice_times[key] = time.monotonic() + (_NOTICE_INTERVAL_SECONDS if is_wait else math.inf)
            print_message(reason)

    return notify
