"""The `sample` command."""

from typing import Any

import click

from reviewer.cli.options import (
    CRITERION_NAME_TYPE,
    JUDGE_NAME_TYPE,
    RATER_NAME_TYPE,
    FiniteFloatRange,
    parse_comma_list,
)
from reviewer.cli.output import (
    json_option,
    print_next_step,
    print_project_next_step,
)
lazy from reviewer.cli.documents import print_result
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.features.judging.views import DRY_RUN_ADVICE
lazy from reviewer.features.project.project import open_project
lazy from reviewer.features.release.pair_sample import sample_task_pairs
lazy from reviewer.features.sampling.models import SampleRequest
lazy from reviewer.features.sampling.sampler import create_sample, plan_sample
lazy from reviewer.features.sampling.views import render_sample_plan


@click.command()
@click.argument("size", metavar="N", type=click.IntRange(1, 10**9), required=False)
@click.option(
    "--raters",
    type=RATER_NAME_TYPE,
    multiple=True,
    callback=parse_comma_list,
    metavar="A,B,C",
    help="Who labels them.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    metavar="S",
    help="The same seed draws the same sample.",
)
@click.option(
    "--overlap", metavar="K|2+1", help="Raters per trace (default: all). 2+1 asks a third on a disagreement."
)
@click.option(
    "--repeats",
    type=FiniteFloatRange(0, 1),
    default=0.0,
    metavar="SHARE",
    help="Show this fraction twice, unannounced.",
)
@click.option(
    "--by",
    multiple=True,
    callback=parse_comma_list,
    metavar="KEY",
    help="Cover every value of this metadata.",
)
@click.option(
    "--clusters",
    type=click.IntRange(0, 200),
    default=0,
    metavar="K",
    help="Cover K clusters of similar traces.",
)
@click.option(
    "--judge", type=JUDGE_NAME_TYPE, help="Stratify on this judge (default: the one that has seen most)."
)
@click.option("--criterion", type=CRITERION_NAME_TYPE, help="Stratify on this criterion's verdicts alone.")
@click.option("--uniform", is_flag=True, help="Do not stratify on verdicts.")
@click.option("--favour-signals", is_flag=True, help="Draw more of the traces that users were unhappy with.")
@click.option("--escalated", is_flag=True, help="Draw only traces on which a cascade's judges disagree.")
@click.option("--test-only", is_flag=True, help="Draw only test traces, on which a tuned judge is scored.")
@click.option(
    "--compare",
    nargs=2,
    metavar="A B",
    callback=lambda _context, _option, systems: systems or (),
    help="Draw N tasks, and label both systems' answers, for `compare`.",
)
@click.option(
    "--pick",
    "picked",
    multiple=True,
    metavar="ID",
    help="Instead of N: this trace, which enters no estimate.",
)
@click.option("--dry-run", is_flag=True, help="Show the design and its precision, and store nothing.")
@json_option
def run_sample_command(size: int | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Draw N traces and assign them to raters. Run it again to top up.

    Once a judge has seen the pool, rare and doubtful verdicts are drawn more often, which needs fewer labels.
    The report weights them back to the pool.

    \b
    Example:
      reviewer sample 100 --raters ana,ben,cho --overlap 2+1
    """
    request = SampleRequest(size=size or 0, **options)
    if bool(size) == bool(request.picked):
        raise click.UsageError("Give either N, the number of traces to draw, or --pick ID.")
    if request.test_only and (request.picked or request.compare):
        raise click.UsageError("--test-only cannot be combined with --pick or --compare.")
    if not request.raters and not dry_run:
        raise click.UsageError("Say who labels them, as in --raters ana,ben.")
    with open_project() as project, show_progress() as progress:
        if request.compare:
            plan = sample_task_pairs(project, request, dry_run=dry_run)
        else:
            plan = (plan_sample if dry_run else create_sample)(project, request, progress)
    print_result(plan, render_sample_plan(plan), as_json)
    if dry_run:
        print_next_step(DRY_RUN_ADVICE)
    else:
        print_project_next_step()
