"""The `import` command."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy from msgspec.structs import replace

from reviewer.cli.options import FiniteFloatRange
from reviewer.cli.output import (
    is_interactive_terminal,
    json_option,
    print_json,
    print_message,
    print_next_step,
)
from reviewer.cli.table_options import parse_key_value_pairs, pop_column_mapping, table_options
from reviewer.core.text import escape_control_characters
from reviewer.formats.score_values import DEFAULT_THRESHOLD
lazy from reviewer.cli.import_prompts import ask_for_selection
lazy from reviewer.cli.mapping_prompts import ask_for_mapping
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.config.parser import RUBRIC_FILE
lazy from reviewer.core.next_action import NextAction
lazy from reviewer.features.admin.init import init_project
lazy from reviewer.features.admin.status import ProjectStatus, get_project_status
lazy from reviewer.features.importing.advice import build_import_action, try_mapping
lazy from reviewer.features.importing.importer import import_files, try_import
lazy from reviewer.features.importing.models import ImportOptions, ImportResult
lazy from reviewer.features.importing.starter_criteria import adopt_pending_criteria
lazy from reviewer.features.importing.views import render_import_result
lazy from reviewer.features.judging.views import DRY_RUN_ADVICE
lazy from reviewer.features.project.project import (
    Project,
    find_gold_set,
    is_project,
    open_project,
)
lazy from reviewer.formats.tables.remedies import MappingError
lazy from reviewer.store.import_batches import get_last_batch_id

_MAX_TOP_UP_SIZE = 50


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--dry-run", is_flag=True, help="Show the format, counts, mapping and first trace. Store nothing."
)
@table_options
@click.option(
    "--by", "default_author", default="", metavar="NAME", help="The rater or judge of a file that names none."
)
@click.option(
    "--run",
    default="",
    metavar="FILE",
    help="The imported file that the ids refer to, if several share them.",
)
@click.option(
    "--date-order",
    type=click.Choice(["day-first", "month-first"]),
    help="How to read a date such as 04/03/2026.",
)
@click.option(
    "--score",
    "score_names",
    metavar="NAME=CRITERION",
    multiple=True,
    callback=parse_key_value_pairs,
    help="Take the scores called NAME, pending or new, as answers to CRITERION.",
)
@click.option("--threshold", type=FiniteFloatRange(0, 1), default=DEFAULT_THRESHOLD, show_default=True,
              help="A judge's score at or above this passes a binary criterion.")  # fmt: skip
@click.option("--skip-bad", is_flag=True, help="Store the good rows, and list the others.")
@click.option("--update", is_flag=True, help="Let a changed label or verdict replace the stored one.")
@click.option(
    "--sample", type=click.IntRange(min=1), metavar="N", help="Store only N of the traces, drawn at random."
)
@click.option("--seed", default=0, help="The seed of --sample.")
@json_option
def run_import_command(paths: tuple[Path, ...], as_json: bool, **other_options: Any) -> None:
    """Add traces, labels or verdicts from files, directories or standard input (-).

    The kind and the format are recognised. A file is stored whole or not at all, and what is stored already
    is not added again. With no file, pending scores join the criteria that the rubric has gained, and
    --selection applies to the imported labels that have none.

    \b
    Example:
      reviewer import traces.jsonl labels.csv
      reviewer import log.csv --map input=question --map output=result.text
      reviewer import sheet.xlsx --raters ana,ben --judge gpt --criterion correct
      reviewer import pairs.json --records data.items --value 0=a --value 1=b --missing 9
    """
    options = ImportOptions(pop_column_mapping(other_options), **other_options)
    has_labels = bool(paths and (options.mapping.raters or options.selection))
    is_new_project = has_labels and not options.dry_run and _start_missing_project(paths)
    with open_project() as project:
        last_batch_id = get_last_batch_id(project.db)
        result = _import_and_ask(project, paths, options, can_ask=not as_json and is_interactive_terminal())
        if is_new_project:
            result = adopt_pending_criteria(project, result, options)
    if not (result.files or result.waiting or options.score_names or options.selection):
        raise click.UsageError("Give a file or a directory to import, or - for standard input.")
    if as_json:
        print_json(result)
    elif paths or result.files or result.declared_selections or not options.selection:
        click.echo(escape_control_characters("\n".join(render_import_result(result))))
    else:
        click.echo("Nothing changed: no imported label has an unknown selection.")
    with open_project() as project:
        if result.label_count and not (as_json or result.dry_run) and is_interactive_terminal():
            ask_for_selection(project, last_batch_id)
        print_next_step(_advise_after_import(result, get_project_status(project)))


def _start_missing_project(paths: Sequence[Path]) -> bool:
    """Start a project and return True, unless this directory is or lies in one, or is a clone of one."""
    directory = Path.cwd()
    is_in_project = any(map(is_project, (directory, *directory.parents))) or Path(RUBRIC_FILE).exists()
    if is_in_project or find_gold_set(Path()) or not all(path.exists() for path in paths):
        return False
    init_project(Path())
    print_message("Started a project here: wrote rubric.toml and reviewer.db.")
    return True


def _import_and_ask(
    project: Project, paths: Sequence[Path], options: ImportOptions, can_ask: bool
) -> ImportResult:
    """Import `paths`. If `can_ask`, let the user correct the mapping of each file that needs another one."""
    try:
        with show_progress() as progress:
            return import_files(project, paths, options, progress)
    except MappingError as error:
        if not (can_ask and error.path):
            raise
        path = error.path
        mapping = ask_for_mapping(error, partial(try_mapping, partial(try_import, project, path), options))
        if mapping is None:
            raise
    file_options = replace(options, mapping=mapping)
    result = _import_and_ask(project, [path], file_options, can_ask)
    if not result.command:
        result = replace(result, command=str(build_import_action([path], file_options)))
    if other_paths := [other for other in paths if other != path]:
        click.echo(escape_control_characters("\n".join(render_import_result(result))))
        options = replace(options, excluded_paths=(*options.excluded_paths, path))
        return _import_and_ask(project, other_paths, options, can_ask)
    return result


def _advise_after_import(result: ImportResult, project_status: ProjectStatus) -> str:
    if result.dry_run:
        return DRY_RUN_ADVICE
    if result.label_count or (result.verdict_count and project_status.raters):
        return "`reviewer report` says how well raters and judges agree."
    needs_top_up = result.trace_count and project_status.raters
    advice = (
        _advise_top_up(result.trace_count, project_status) if needs_top_up else str(project_status.next_step)
    )
    has_pending_scores = result.waiting and any(file.kept_scores for file in result.files)
    return (
        f"give the pending scores a criterion, or leave them. Then {advice}" if has_pending_scores else advice
    )


def _advise_top_up(trace_count: int, project_status: ProjectStatus) -> str:
    raters = [rater.rater for rater in project_status.raters if rater.assigned] or ["NAME", "NAME"]
    action = NextAction("sample", min(trace_count, _MAX_TOP_UP_SIZE), "--raters", ",".join(raters))
    return f"`{action}` covers the new traces."
