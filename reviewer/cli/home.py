"""The default command: open the app, or print the status when there is no terminal."""

from pathlib import Path

import click

from reviewer.cli.output import EXIT_ERROR, is_interactive_terminal, print_project_status
from reviewer.core.next_action import NextAction
from reviewer.core.text import escape_control_characters
lazy from reviewer.features.admin.status import get_project_status
lazy from reviewer.features.project.project import find_gold_set, is_project, open_project
lazy from reviewer.tui.app import ReviewerApp

_GETTING_STARTED_MESSAGE = """\
reviewer finds out whether an LLM judge can be trusted. There is no project in this directory.

  reviewer demo    Explore a bundled gold set, with no key.
  reviewer init    Start a project here, then add traces with `reviewer import FILE`.
  reviewer kappa SHEET --raters a,b --judge COL
                   Get the report from a spreadsheet of labels, with no project.

`reviewer --help` lists every command."""


def run_default_command() -> None:
    if not is_project(Path()):
        if gold_directory := find_gold_set(Path()):
            action = NextAction("init", "--from", gold_directory)
            click.echo(
                escape_control_characters(
                    f"There is no project here. `{action}` restores it from the gold set."
                )
            )
            return
        click.echo(_GETTING_STARTED_MESSAGE)
        return
    with open_project() as project:  # a broken project is reported before the app takes the screen
        if not is_interactive_terminal():
            print_project_status(get_project_status(project))
            return
    run_dashboard_app(Path())


def run_dashboard_app(project_directory: Path, banner: str = "", rater: str = "") -> None:
    app = ReviewerApp(project_directory, banner, rater)
    app.run()
    if app.return_code:
        raise click.exceptions.Exit(EXIT_ERROR)
