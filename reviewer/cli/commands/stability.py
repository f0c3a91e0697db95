"""The `perturb` and `drift` commands."""

import sys
from pathlib import Path
from typing import Any

import click

from reviewer.cli.judge_runner import judge_runner_options, open_judge_runner, print_cost_estimate
from reviewer.cli.options import (
    JUDGE_NAME_TYPE,
    OutputFile,
    html_option,
    judge_argument,
)
from reviewer.cli.output import (
    EXIT_CODE_BY_GATE_STATUS,
    json_option,
    print_message,
    print_next_step,
    print_redaction_summary,
)
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
lazy from reviewer.cli.documents import (
    create_command_redactor,
    print_result,
    write_html_file,
)
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.core.verdict import CostEstimate
lazy from reviewer.features.project.project import open_project
lazy from reviewer.features.report.timeline import build_timeline
lazy from reviewer.features.report.views.timeline import render_timeline
lazy from reviewer.features.stability import drift, probe_run
lazy from reviewer.features.stability.drift import compare_judge_versions
lazy from reviewer.features.stability.flips import list_stored_probe_results
lazy from reviewer.features.stability.views import (
    format_drift_advice,
    format_probe_advice,
    render_drift_report,
    render_probe_report,
    render_stored_probe_results,
)


@click.command()
@judge_argument
@click.option(
    "--traces", type=click.IntRange(min=1), metavar="N", help="Probe at most N traces (default 400)."
)
@click.option(
    "--probe", "probe_names", multiple=True, help="Run only this probe, and keep no result for `check`."
)
@click.option("--afresh", is_flag=True, help="Call the judge again instead of reusing stored verdicts.")
@click.option(
    "--export",
    type=OutputFile(".jsonl"),
    help="Write the perturbed traces as JSONL, for a judge run elsewhere.",
)
@html_option
@judge_runner_options
@json_option
def run_perturb_command(
    name: str, traces: int | None, probe_names: tuple[str, ...], afresh: bool, export: Path | None,
    html: Path | None, dry_run: bool, as_json: bool, **options: Any,
) -> None:  # fmt: skip
    """Probe a judge: change traces in ways that must not matter, and in ways that it must notice.

    Each probe is tested against three unchanged runs. Exits 1 if one fails, and 3 if one is inconclusive.

    \b
    Example:
      reviewer perturb claude --dry-run
      reviewer perturb claude --json > probes.json
    """
    if export and (dry_run or html or as_json):
        raise click.UsageError("--export only writes traces: leave out --dry-run, --html and --json.")
    with open_project() as project:
        with open_judge_runner(project, **options) as runner:
            if export:
                redactor = create_command_redactor()
                trace_count = probe_run.export_perturbed_traces(
                    project, export, runner, redactor, trace_count=traces, probe_names=probe_names
                )
                print_message(f"Wrote {format_count(trace_count, 'trace')} to {export}.")
                print_redaction_summary(redactor.counts)
                print_next_step(
                    "judge them, and `reviewer import` the verdicts with trace_id, criterion and probe."
                )
                return
            operation = probe_run.estimate_probe_cost if dry_run else probe_run.run_probes
            result = operation(
                project, name, trace_count=traces, probe_names=probe_names, rerun=afresh, runner=runner
            )
        if isinstance(result, CostEstimate):
            print_cost_estimate(
                result, as_json, "This is an upper bound: a probe stops once its result is clear."
            )
            return
        blocks = render_probe_report(result)
        if html:
            with show_progress("Writing the page"):
                page_blocks = (
                    blocks
                    if probe_names
                    else render_stored_probe_results(list_stored_probe_results(project, name)) or blocks
                )
                write_html_file(html, f"Probes of {name}", page_blocks)
    print_result(result, blocks, as_json)
    print_next_step(format_probe_advice(result))
    sys.exit(EXIT_CODE_BY_GATE_STATUS[result.outcome])


@click.command()
@judge_argument
@click.option(
    "--accept", is_flag=True, help="Freeze the anchors, and record today's verdicts as the baseline."
)
@click.option(
    "--against",
    type=JUDGE_NAME_TYPE,
    metavar="OTHER",
    help="Compare with the stored verdicts of a judge, or of NAME@1.",
)
@html_option
@judge_runner_options
@json_option
def run_drift_command(
    name: str,
    accept: bool,
    against: str | None,
    html: Path | None,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Judge the anchors again, and compare with the baseline.

    Exits 1 on drift, and 3 if it cannot tell, as when there is no baseline.

    \b
    Example:
      reviewer drift claude --accept
      reviewer drift claude
    """
    if accept and against:
        raise click.UsageError("Give --accept or --against, not both.")
    with open_project() as project:
        if against:
            with show_progress("Comparing verdicts"):
                report = compare_judge_versions(project, name, against)
        elif dry_run:
            cost_estimate = drift.estimate_drift_cost(project, name, accept=accept)
            print_cost_estimate(
                cost_estimate, as_json, "A check that looks suspect judges the anchors twice."
            )
            return
        else:
            with open_judge_runner(project, **options) as runner:
                operation = drift.accept_baseline if accept else drift.check_drift
                report = operation(project, name, runner=runner)
        if html:
            write_html_file(
                html,
                f"Drift of {name}",
                [*render_drift_report(report), *render_timeline(build_timeline(project, name))],
            )
    print_result(report, render_drift_report(report), as_json)
    if against:
        print_next_step(f"`{NextAction('diff', against, name)}` compares their kappas against gold.")
    else:
        print_next_step(format_drift_advice(report))
    sys.exit(EXIT_CODE_BY_GATE_STATUS[report.outcome])
