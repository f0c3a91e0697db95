"""The `diff` and `versions` commands."""

import click

from reviewer.cli.options import JUDGE_NAME_TYPE, criteria_option, judge_argument
from reviewer.cli.output import json_option, print_next_step
from reviewer.core.next_action import NextAction
lazy from reviewer.cli.documents import print_result
lazy from reviewer.features.project.project import open_project
lazy from reviewer.features.tuning.version_diff import compare_judges
lazy from reviewer.features.tuning.version_restore import list_judge_versions, restore_judge_version
lazy from reviewer.features.tuning.version_views import (
    render_judge_diff,
    render_version_restoration,
    render_version_table,
    suggest_diff_next_step,
)


@click.command()
@click.argument("before", type=JUDGE_NAME_TYPE, metavar="A")
@click.argument("after", type=JUDGE_NAME_TYPE, metavar="B")
@criteria_option
@json_option
def run_diff_command(before: str, after: str, criteria: tuple[str, ...], as_json: bool) -> None:
    """Compare judge B with judge A against gold. Each is a name, or a version such as prod@1.

    It shows both kappas, their paired difference, the traces fixed and broken, the cost and the prompt's
    diff. It makes no call, and lists only traces of the dev split.

    \b
    Example:
      reviewer diff prod@1 prod@2
    """
    with open_project() as project:
        diff = compare_judges(project, before, after, criteria)
    print_result(diff, render_judge_diff(diff), as_json)
    print_next_step(suggest_diff_next_step(diff))


@click.command()
@judge_argument
@click.option(
    "--restore",
    type=int,
    metavar="N",
    help="Write version N's settings and prompt files back into the project.",
)
@json_option
def run_versions_command(name: str, restore: int | None, as_json: bool) -> None:
    """List the versions of the judge NAME, or restore one. No verdict is ever deleted.

    \b
    Example:
      reviewer versions prod
      reviewer versions prod --restore 1
    """
    with open_project() as project:
        if restore is not None:
            result = restore_judge_version(project, name, restore)
            print_result(result, list(render_version_restoration(result)), as_json)
            return print_next_step(f"`{NextAction('report')}` says whether it can be trusted.")
        versions = list_judge_versions(project, name)
    print_result({"versions": versions}, [render_version_table(versions)], as_json)
    if len(versions) < 2:
        return print_next_step(f"`{NextAction('judge', name)}` numbers each edit of the judge as a version.")
    diff_action = NextAction("diff", *(version.reference for version in versions[-2:]))
    return print_next_step(f"`{diff_action}` compares the last two.")
