"""The `demo`, `init`, `status` and `doctor` commands."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from reviewer.cli.output import (
    EXIT_ERROR,
    is_interactive_terminal,
    json_option,
    print_json,
    print_message,
    print_next_step,
    print_project_next_step,
    print_project_status,
)
from reviewer.config.parser import find_bundled_gold_sets
from reviewer.core.next_action import NextAction
lazy from reviewer.cli.documents import print_result
lazy from reviewer.cli.home import run_dashboard_app
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.core.label import LabelSelection
lazy from reviewer.features.admin.demo import (
    DEMO_BANNER,
    DEMO_RATER,
    collect_demo_results,
    prepare_demo,
    render_demo_results,
    serialize_demo_results,
)
lazy from reviewer.features.admin.diagnostics import diagnose_project
lazy from reviewer.features.admin.init import init_project
lazy from reviewer.features.admin.status import get_project_status
lazy from reviewer.features.project.project import open_project
lazy from reviewer.render.document import Badge, StatusList, StyledText, parse_inline_code


@click.command()
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Create the demo project in this new directory, and keep it.",
)
@json_option
def run_demo_command(keep: Path | None, as_json: bool) -> None:
    """Try everything on a bundled, model-labelled gold set, with no key and no network.

    With no terminal, print its report, its probes and a blocked release.

    \b
    Example:
      reviewer demo
    """
    with TemporaryDirectory(prefix="reviewer-demo-", ignore_cleanup_errors=True) as temporary_directory:
        project_directory = keep or Path(temporary_directory)
        with show_progress() as progress:
            measurements = prepare_demo(project_directory, progress)
        if is_interactive_terminal() and not as_json:
            run_dashboard_app(project_directory, DEMO_BANNER, DEMO_RATER)
        else:
            demo_results = collect_demo_results(project_directory, measurements)
            print_result(serialize_demo_results(demo_results), render_demo_results(demo_results), as_json)
    print_next_step(
        f"`cd {shlex.quote(str(keep))} && reviewer` opens it."
        if keep
        else "`reviewer init` starts on your own traces."
    )


@click.command()
@click.option(
    "--from",
    "source",
    metavar="NAME_OR_DIR",
    help=f"A gold set's directory, or: {', '.join(find_bundled_gold_sets())}.",
)
@click.option(
    "--selection",
    type=click.Choice(["random", "targeted"], case_sensitive=False),
    help="How the labelled traces of --from were chosen, if it does not record that.",
)
@json_option
def run_init_command(source: str | None, selection: LabelSelection | None, as_json: bool) -> None:
    """Start a project in this directory: empty, from a starter rubric, or from a gold set.

    A rubric.toml that is here already is kept.

    \b
    Example:
      reviewer init --from helpfulness
    """
    if selection and not source:
        raise click.UsageError(
            "--selection goes with --from. For stored labels, use `reviewer import --selection`."
        )
    with show_progress() as progress:
        init_result = init_project(Path(), source, progress, selection)
    if not init_result.created:
        print_message("This directory is a project already. Its data was not changed.")
    else:
        print_message(
            "Wrote reviewer.db and kept your rubric.toml."
            if init_result.kept_rubric
            else "Wrote rubric.toml and reviewer.db."
        )
    if init_result.updated_gitignore:
        print_message("Added the database and packs to .gitignore.")
    if init_result.left_out:
        print_message(
            f"Left out {', '.join(init_result.left_out)}: a gold set brings no code, endpoint or key's name."
        )
    with open_project() as project:
        (print_json if as_json else print_project_status)(get_project_status(project))


@click.command()
@json_option
def run_status_command(as_json: bool) -> None:
    """Show each rater's and judge's progress, and the next step. It shows no results.

    \b
    Example:
      reviewer status
    """
    with open_project() as project:
        result = get_project_status(project)
    if as_json:
        print_json(result)
    else:
        print_project_status(result)


@click.command()
@click.option("--connect", is_flag=True, help="Also load Python judges and reach each endpoint.")
@json_option
def run_doctor_command(connect: bool, as_json: bool) -> None:
    """Check the rubric, the database and each judge's settings. It spends nothing.

    Without --connect it runs none of the project's code and sends no credential.
    Exits with 2 if something is broken.

    \b
    Example:
      reviewer doctor
    """
    with redirect_stdout(sys.stderr), show_progress() as progress:
        diagnosis = diagnose_project(progress=progress, connect=connect)
    rows = [
        (Badge(check.status), (StyledText(f"{check.subject}: ", "strong"), *parse_inline_code(check.message)))
        for check in diagnosis.checks
    ]
    print_result(diagnosis, [StatusList(rows)], as_json)
    if not diagnosis.ok:
        action = NextAction("doctor", "--connect") if connect else NextAction("doctor")
        print_next_step(f"fix what failed, then run `{action}`.")
        sys.exit(EXIT_ERROR)
    print_project_next_step()
