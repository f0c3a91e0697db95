"""The `kappa` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from reviewer.cli.options import (
    FiniteFloatRange,
    parse_comma_list,
)
from reviewer.cli.output import is_interactive_terminal, print_message
from reviewer.cli.report_output import ReportOutputOptions, report_options
from reviewer.cli.table_options import pop_column_mapping, table_options
from reviewer.config.rubric import DEFAULT_MIN_KAPPA
from reviewer.core.label import LabelSelection
lazy from reviewer.cli.mapping_prompts import ask_for_mapping
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.core.errors import ReviewerError
lazy from reviewer.core.next_action import NextAction
lazy from reviewer.features.report.builder import (
    build_report_from_columns,
)
lazy from reviewer.features.report.models import ProjectReport
lazy from reviewer.formats.rating_sheet import RatingSheet, read_rating_sheet
lazy from reviewer.formats.tables.column_mapping import ColumnMapping
lazy from reviewer.formats.tables.remedies import MappingError, find_remedies, format_remedies


@click.command()
@click.argument("path", metavar="SHEET", type=click.Path(path_type=Path))
@table_options
@click.option(
    "--values",
    multiple=True,
    callback=parse_comma_list,
    metavar="LOW,MID,HIGH",
    help="The scale, worst first.",
)
@click.option(
    "--min-kappa",
    type=FiniteFloatRange(0, 1),
    default=DEFAULT_MIN_KAPPA,
    metavar="X",
    help=f"The kappa threshold for trust (default {DEFAULT_MIN_KAPPA}).",
)
@report_options
def run_kappa_command(
    path: Path,
    values: tuple[str, ...],
    min_kappa: float,
    selection: LabelSelection | None,
    epsilon: float,
    **other_options: Any,
) -> None:
    """Report agreement from a spreadsheet, or any file that `import` reads, with no project.

    Whole numbers are read as ordinal, pass/fail and yes/no as binary, and other words as nominal.

    \b
    Example:
      reviewer kappa labels.csv --raters ana,ben --judge claude
      reviewer kappa labels.xlsx --raters ana,ben --values low,mid,high
      reviewer kappa ratings.csv --criterion tone --map id=task+model --missing 9
    """
    mapping = pop_column_mapping(other_options)
    output = ReportOutputOptions(**other_options)
    other_arguments = [
        *(("--values", ",".join(values)) if values else ()),
        *(("--min-kappa", min_kappa) if min_kappa != DEFAULT_MIN_KAPPA else ()),
        *(("--selection", selection) if selection else ()),
    ]
    sheet = _read_and_ask(
        path,
        mapping,
        values,
        lambda mapping: NextAction("kappa", path, *mapping.to_arguments(), *other_arguments),
        can_ask=not output.as_json and is_interactive_terminal(),
    )
    with show_progress("Measuring agreement"):
        print_message(sheet.description + "\n")
        report = build_report_from_columns(
            sheet.criterion,
            sheet.labels,
            sheet.verdicts,
            name=path.name,
            min_kappa=min_kappa,
            epsilon=epsilon,
            detail=output.needs_detail,
            groups=sheet.groups,
            selection=selection,
        )
        result = ProjectReport(report)
        output.write_html(result)
    output.print_report(result)


def _read_and_ask(
    path: Path,
    mapping: ColumnMapping,
    values: tuple[str, ...],
    build_action: Callable[[ColumnMapping], NextAction],
    can_ask: bool,
) -> RatingSheet:
    """Read `path`. If it needs another mapping, ask for one, or refuse with the commands that work."""

    def read_sheet(mapping: ColumnMapping) -> RatingSheet:
        return read_rating_sheet(path, mapping.raters, mapping.judges, values, mapping)

    def try_mapping(mapping: ColumnMapping) -> tuple[str, dict[str, str]]:
        sheet = read_sheet(mapping)
        if not sheet.has_overlap:
            raise ReviewerError("With this mapping, no item has two answers.")
        return sheet.format_counts(), sheet.column_roles

    given_mapping = mapping
    while True:
        try:
            with show_progress("Reading ratings"):
                sheet = read_sheet(mapping)
            break
        except MappingError as error:
            if not path.is_file():  # a pipe cannot be read again
                raise
            error.mapping = mapping
            remedies = find_remedies(error, try_mapping)
            remedy = f"{error.remedy}\n{format_remedies(remedies, build_action)}".strip()
            advised_error = error.replace_text(error.problem, remedy, remedies)
            if not can_ask or (chosen_mapping := ask_for_mapping(advised_error, try_mapping)) is None:
                raise advised_error from None
            mapping = chosen_mapping
    if mapping != given_mapping:
        print_message(f"To do the same without questions: `{build_action(mapping)}`")
    return sheet
