"""The `check` command."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from reviewer.cli.judge_runner import judge_runner_options, open_judge_runner, print_cost_estimate
from reviewer.cli.options import (
    OutputFile,
    criteria_option,
    judge_argument,
    markdown_option,
)
from reviewer.cli.output import EXIT_CODE_BY_GATE_STATUS, json_option, print_next_step
lazy from reviewer.cli.documents import (
    STDOUT_PATH,
    create_command_redactor,
    print_result,
    require_single_stdout_format,
    write_markdown_file,
    write_redacted_file,
)
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.features.exporting.gold_set import open_gold_set_project
lazy from reviewer.features.gate.check import estimate_refresh_cost, evaluate_gate, refresh_evidence
lazy from reviewer.features.gate.views import format_gate_advice, render_gate_result, render_junit_xml
lazy from reviewer.features.project.project import open_project


@click.command()
@judge_argument
@click.option(
    "--gold", type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Use this exported gold set and rubric.toml, with no project.",
)  # fmt: skip
@click.option("--live", is_flag=True, help="Judge pending traces, and rerun the probes and the drift check.")
@criteria_option
@click.option("--junit", "junit_file", type=OutputFile(".xml"), help="Also write JUnit XML.")
@markdown_option
@judge_runner_options
@json_option
def run_check_command(
    name: str, gold: Path | None, live: bool, criteria: tuple[str, ...], junit_file: Path | None,
    markdown: Path | None, dry_run: bool, as_json: bool, **options: Any,
) -> None:  # fmt: skip
    """The CI gate: is this judge trusted, stable under the probes, and free of drift?

    Exits 0 if so, 1 if not, and 3 if evidence is missing or stale. It calls no model without --live.

    \b
    Example:
      reviewer check claude --gold gold --junit check.xml
    """
    require_single_stdout_format(as_json, markdown)
    if dry_run and not live:
        raise click.UsageError("--dry-run goes with --live: without it, nothing is called.")
    with ExitStack() as stack:
        with show_progress("Reading the evidence") as progress:
            if gold:
                project, edited_files = stack.enter_context(open_gold_set_project(gold, progress=progress))
            else:
                project, edited_files = stack.enter_context(open_project()), []
        if live:
            with open_judge_runner(project, **options) as runner:
                cost_estimate = (estimate_refresh_cost if dry_run else refresh_evidence)(
                    project, name, runner
                )
            if cost_estimate is not None:
                print_cost_estimate(cost_estimate, as_json)
                return
        with show_progress("Checking"):
            result = evaluate_gate(project, name, criteria, edited_files)
    blocks = render_gate_result(result)
    if junit_file:
        redactor = create_command_redactor()
        write_redacted_file(junit_file, render_junit_xml(redactor.redact_result(result)), ".xml", redactor)
    if markdown:
        write_markdown_file(markdown, f"Check of {name}", blocks)
    if markdown != STDOUT_PATH:
        print_result(result, blocks, as_json)
    if not (gold and result.status == "passed"):
        print_next_step(format_gate_advice(result, gold))
    sys.exit(EXIT_CODE_BY_GATE_STATUS[result.status])
