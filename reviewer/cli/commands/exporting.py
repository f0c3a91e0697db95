"""The `export` group, and its commands for data files, gold sets and rubrics."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click

from reviewer.cli.lazy_group import LazyGroup
from reviewer.cli.options import criteria_option, is_redaction_enabled, judge_option, redact_option
from reviewer.cli.output import (
    json_option,
    print_json,
    print_message,
    print_next_step,
    print_redaction_summary,
)
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.core.files import require_directory_name
lazy from reviewer.features.exporting.data_files import export_labels, export_traces, export_verdicts
lazy from reviewer.features.exporting.gold_set import export_gold_set
lazy from reviewer.features.exporting.judge_export import build_judge_export
lazy from reviewer.features.exporting.judge_format import write_judge_directory
lazy from reviewer.features.exporting.views import read_adapter_files, render_export_documents
lazy from reviewer.features.project.project import Project, open_project
lazy from reviewer.features.project.redaction import create_redactor

EXPORT_COMMAND_SUMMARIES = {
    "traces": "Every trace, as JSON Lines.",
    "labels": "Every current label, as CSV.",
    "verdicts": "The verdicts of each judge's current version, as CSV.",
    "gold": "A gold set: a directory that reads back to the same report.",
    "tasks": "Confirmed failures as golden tasks.",
    "rubric": "A judge with its evidence, to run anywhere.",
}


@click.group(cls=LazyGroup, sections={"What to export": EXPORT_COMMAND_SUMMARIES}, prefix="export_")
def run_export_command() -> None:
    """Write files out.

    \b
    Example:
      reviewer export labels -o labels.csv
    """


@click.command()
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), default="gold", show_default=True,
    help="The directory to write.",
)  # fmt: skip
@redact_option
@json_option
def run_export_gold_command(output: Path, as_json: bool) -> None:
    """Write a gold set: text files, fit for git, that read back to the same report.

    It holds every trace, current labels, current verdicts, and the evidence that `check` needs. Credentials
    and contact details are redacted. A gold set with data that this project lacks is never replaced.

    \b
    Example:
      reviewer export gold -o gold
    """
    require_directory_name(output)
    with open_project() as project, show_progress("Writing the gold set"):
        gold = export_gold_set(project, output, redact=is_redaction_enabled())
    if as_json:
        print_json(gold)
    counts = (
        format_count(gold.traces, "trace"),
        format_count(gold.labels, "label"),
        format_count(gold.verdicts, "verdict"),
    )
    print_message(f"Wrote {', '.join(counts)} to {output}.")
    print_redaction_summary(gold.redacted)
    if gold.left_out:
        print_message(f"Its rubric leaves out {', '.join(gold.left_out)}: a gold set carries data only.")
    advice = "commit it" if is_redaction_enabled() else "it is not redacted, so read it before you commit it"
    print_next_step(f"{advice}, and gate in CI with `{NextAction('check', 'NAME', '--gold', output)}`.")


_output_option = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file, not to stdout.",
)


def _export_records(
    export_function: Callable[[Project, Path | None], int], output_path: Path | None, record_noun: str
) -> None:
    # A progress bar would be drawn over rows that go to the terminal, or to a pager.
    with (
        open_project() as project,
        show_progress(f"Writing {record_noun}s") if output_path else nullcontext(),
    ):
        record_count = export_function(project, output_path)
    if output_path:
        print_message(f"Wrote {format_count(record_count, record_noun)} to {output_path}.")
        print_next_step(f"another project reads it with `{NextAction('import', output_path)}`")


@click.command()
@_output_option
@click.option(
    "--include-unanswered", is_flag=True, help="Add skips with their reasons, and comments with no answer."
)
def run_export_labels_command(output: Path | None, include_unanswered: bool) -> None:
    """Write every current label as CSV or TSV, with imported labels that still wait for a criterion.

    \b
    Example:
      reviewer export labels -o labels.csv
    """
    _export_records(partial(export_labels, include_unanswered=include_unanswered), output, "label")


@click.command()
@judge_option
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), default="judge", show_default=True,
    help="The directory to write.",
)  # fmt: skip
@criteria_option
@click.option(
    "--to", "tools", type=click.Choice(["inspect", "promptfoo"], case_sensitive=False), multiple=True,
    help="Add a scorer or an assertion for this tool.",
)  # fmt: skip
@click.option(
    "--allow-untrusted",
    is_flag=True,
    help="Export a judge that is not trusted or fails `check`, and say so on its card.",
)
@redact_option
@json_option
def run_export_rubric_command(
    judge: str | None,
    output: Path,
    criteria: tuple[str, ...],
    tools: tuple[str, ...],
    allow_untrusted: bool,
    as_json: bool,
) -> None:
    """Write a judge with its criteria, its card of evidence and a guide for raters.

    `reviewer.load_judge(DIR)` runs it anywhere, and sends the same request that was measured.

    \b
    Example:
      reviewer export rubric --judge claude -o judge --to inspect
    """
    require_directory_name(output)
    with open_project() as project, show_progress("Gathering the evidence"):
        redactor = create_redactor(project, is_enabled=is_redaction_enabled())
        export = build_judge_export(
            project, judge or "", criteria, allow_untrusted=allow_untrusted, redactor=redactor
        )
    adapter_files = read_adapter_files(export.card, tools)
    write_judge_directory(
        output,
        export.manifest,
        export.files | render_export_documents(export.card, export.criteria),
        adapter_files,
    )
    if as_json:
        print_json(export.card)
    for warning in export.card.warnings:
        print_message(warning)
    print_message(f"Wrote {export.card.judge} to {output}. Its evidence is in card.html.")
    print_redaction_summary(redactor.counts)
    load_expression = f"reviewer.load_judge({str(output)!r})"
    if adapter_files:
        print_next_step(
            f"see the top of {' and '.join(str(output / file_name) for file_name in adapter_files)}."
        )
    elif export.card.imported == (export.card.judge,):
        print_next_step(f"its verdicts are imported, so give new ones to `{load_expression}.pass_rate`.")
    elif export.card.imported:
        print_next_step(f"it depends on imported verdicts, so give new ones to `{load_expression}.combine`.")
    else:
        print_next_step(f"in Python, `{load_expression}.judge(trace)` runs it.")


@click.command()
@_output_option
def run_export_traces_command(output: Path | None) -> None:
    """Write every trace, unredacted, as JSON Lines or JSON, with its messages in OpenAI's chat shape.

    \b
    Example:
      reviewer export traces -o traces.jsonl
    """
    _export_records(export_traces, output, "trace")


@click.command()
@_output_option
def run_export_verdicts_command(output: Path | None) -> None:
    """Write the verdicts of each judge's current version as CSV or TSV, failed and probed ones too.

    \b
    Example:
      reviewer export verdicts -o verdicts.csv
    """
    _export_records(export_verdicts, output, "verdict")
