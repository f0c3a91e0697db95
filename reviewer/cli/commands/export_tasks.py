"""The `export tasks` command, apart from `exporting` because it loads the release feature."""

from pathlib import Path

import click

from reviewer.cli.options import CRITERION_NAME_TYPE, is_redaction_enabled, redact_option
from reviewer.cli.output import json_option, print_json, print_message, print_next_step
from reviewer.features.release.tasks import TASKS_FILE, export_tasks
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.features.project.project import open_project


@click.command()
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default=TASKS_FILE, show_default=True
)
@click.option("--criterion", type=CRITERION_NAME_TYPE, help="Only failures on this criterion.")
@click.option("--slice", "slice_key", metavar="KEY", help="The metadata that names each task's slice.")
@redact_option
@json_option
def run_export_tasks_command(
    output: Path, criterion: str | None, slice_key: str | None, as_json: bool
) -> None:
    """Turn each failure that raters confirmed into a golden task.

    Tasks that the file already has are left as they are, so your edits stay.

    \b
    Example:
      reviewer export tasks -o tasks.jsonl --slice intent
    """
    with open_project() as project, show_progress("Finding failures"):
        export_result = export_tasks(project, output, criterion, slice_key, redact=is_redaction_enabled())
    if as_json:
        print_json(export_result)
    else:
        print_message(export_result.summary)
    print_next_step(
        "`reviewer run --system NAME --function MODULE:NAME` runs your agent on them."
        if export_result.tasks
        else "label some failures: `reviewer status` says how."
    )
