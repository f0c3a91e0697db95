"""Exit codes and printing. Data goes to stdout, and messages go to stderr."""

import sys
lazy import json

import click
lazy import msgspec
lazy from rich.console import Console, RenderableType

from reviewer.core.text import escape_control_characters
lazy from reviewer.core.redaction import RedactionCounts
lazy from reviewer.features.admin.status import ProjectStatus, format_status_lines, get_project_status
lazy from reviewer.features.project.project import open_project

EXIT_GATE_FAILED, EXIT_ERROR, EXIT_INCONCLUSIVE = 1, 2, 3
EXIT_CODE_BY_GATE_STATUS = {"passed": 0, "failed": EXIT_GATE_FAILED, "inconclusive": EXIT_INCONCLUSIVE}

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_message(message: str) -> None:
    click.echo(escape_control_characters(message), sys.stderr)  # Rich's progress bar only hooks sys.stderr


def print_next_step(message: str) -> None:
    print_message(f"Next: {message}")


def print_redaction_summary(counts: RedactionCounts) -> None:
    if counts.summary:
        print_message(counts.summary)


def print_renderable(renderable: RenderableType) -> None:
    Console(markup=False, emoji=False, highlight=False).print(renderable)


def print_json(result: object) -> None:
    # ASCII escapes keep users' control and bidi characters away from the terminal.
    click.echo(json.dumps(msgspec.to_builtins(result, enc_hook=str), indent=2, allow_nan=False))


def is_interactive_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def print_project_next_step() -> None:
    """Print the next step that `status` would suggest."""
    with open_project() as project:
        print_next_step(str(get_project_status(project).next_step))


def print_project_status(project_status: ProjectStatus) -> None:
    click.echo(escape_control_characters("\n".join(format_status_lines(project_status))) + "\n")
    print_next_step(str(project_status.next_step))
