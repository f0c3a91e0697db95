"""The `report` command."""

from typing import Any

import click

from reviewer.cli.options import (
    JUDGE_NAME_TYPE,
    criteria_option,
)
from reviewer.cli.output import print_message
from reviewer.cli.report_output import ReportOutputOptions, report_options
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.features.project.project import Project, open_project
lazy from reviewer.features.report.builder import (
    build_project_report,
    list_report_probe_results,
)
lazy from reviewer.features.report.models import Report
lazy from reviewer.features.report.timeline import build_timeline
lazy from reviewer.features.report.views.judges import render_stability_sections
lazy from reviewer.render.document import Block


@click.command()
@click.option(
    "--judge",
    "judges",
    type=JUDGE_NAME_TYPE,
    multiple=True,
    help="Only this judge or version (NAME@N), in detail.",
)
@criteria_option
@click.option("--by", multiple=True, metavar="KEY", help="Slice by this metadata key, such as system.")
@report_options
def run_report_command(
    judges: tuple[str, ...],
    criteria: tuple[str, ...],
    by: tuple[str, ...],
    detail: bool,
    epsilon: float,
    **output_options: Any,
) -> None:
    """Say whether each judge can be trusted, how far the raters agree, and what to do next.

    It shows no trace, so it leaves raters blind. It is not a gate: for that, use `reviewer check`.

    \b
    Example:
      reviewer report
      reviewer report --html report.html
    """
    output = ReportOutputOptions(detail or bool(judges or by), all_slices=bool(by), **output_options)
    with open_project() as project, show_progress() as progress:
        result = build_project_report(
            project,
            criteria=criteria,
            judges=judges,
            epsilon=epsilon,
            detail=output.needs_detail,
            by=by,
            progress=progress,
        )
        for notice in result.notices:
            print_message(notice)
        if output.html:
            output.write_html(result, _build_stability_appendix(project, result.report))
    output.print_report(result)


def _build_stability_appendix(project: Project, agreement_report: Report) -> list[Block]:
    probe_results = list_report_probe_results(project, agreement_report)
    return render_stability_sections(
        probe_results, project.rubric.trust.max_flip_rate, build_timeline(project, "")
    )
