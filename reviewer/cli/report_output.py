"""The options and output formats that `report` and `kappa` share."""

from collections.abc import Sequence
from pathlib import Path

import click
from msgspec import Struct

from reviewer.cli.options import (
    FiniteFloatRange,
    combine_options,
    html_option,
    markdown_option,
)
from reviewer.cli.output import json_option, print_json, print_message
lazy from reviewer.cli.documents import (
    STDOUT_PATH,
    print_blocks,
    require_single_stdout_format,
    write_html_file,
    write_markdown_file,
)
lazy from reviewer.features.report.models import ProjectReport
lazy from reviewer.features.report.views.summary import (
    format_report_title,
    is_overview,
    render_report,
    render_report_summary,
)
lazy from reviewer.render.document import Block

report_options = combine_options(
    click.option(
        "--detail", is_flag=True, help="Add slices, biases, each rater against the rest, and method notes."
    ),
    click.option(
        "--epsilon",
        type=FiniteFloatRange(0, 1),
        default=0.2,
        metavar="X",
        help="The alt-test's margin: 0.2 for experts (default), 0.15 for skilled raters, 0.1 for a crowd.",
    ),
    html_option,
    markdown_option,
    json_option,
)


class ReportOutputOptions(Struct, frozen=True):
    """The destinations and the level of detail of a report."""

    detail: bool
    html: Path | None
    markdown: Path | None
    as_json: bool
    all_slices: bool = False

    def __post_init__(self) -> None:
        require_single_stdout_format(self.as_json, self.markdown)

    @property
    def needs_detail(self) -> bool:
        return self.detail or self.html is not None

    def write_html(self, project_report: ProjectReport, appendix: Sequence[Block] = ()) -> None:
        if self.html:
            blocks = render_report(project_report, detail=True, all_slices=self.all_slices)
            write_html_file(
                self.html,
                format_report_title(project_report.report),
                [*blocks, *appendix],
                project_report.report.name,
            )

    def print_report(self, project_report: ProjectReport) -> None:
        if self.markdown:
            write_markdown_file(
                self.markdown, format_report_title(project_report.report), self._build_blocks(project_report)
            )
        if self.as_json:
            print_json(project_report.as_json())
        elif not (self.html or self.markdown):
            print_blocks(self._build_blocks(project_report))
            if not self.detail:
                print_message(
                    "For intervals and reasons, add --criterion NAME or --detail."
                    if is_overview(project_report.report)
                    else "\nFor slices, biases, each rater and method notes, add --detail."
                )
        elif self.markdown != STDOUT_PATH:
            print_blocks(render_report_summary(project_report))  # the file holds the rest

    def _build_blocks(self, project_report: ProjectReport) -> list[Block]:
        return render_report(project_report, detail=self.detail, all_slices=self.all_slices)
