"""Tables that compare a criterion's judges, and the kappa axis that other tables share."""

from collections.abc import Iterable, Iterator
from itertools import batched
from math import ceil

from reviewer.core.estimate import Estimate
from reviewer.features.report.models import CriterionReport, JudgeReport, Report
from reviewer.render.document import (
    Axis,
    Badge,
    FormattedEstimate,
    IntervalPlot,
    ReferenceLine,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
    TextStyle,
)

_MAX_OVERVIEW_COLUMN_COUNT = 4


def make_status_badge(result: JudgeReport) -> Badge:
    """Return the badge of the trust status, or a warning if a trusted judge has a flag."""
    return Badge("warning" if result.status == "trusted" and result.flags else result.status)


def select_best_judge(criterion: CriterionReport) -> str:
    """Return the judge that is closest to being usable: the highest-ranked trusted one, or else the first."""
    return min(criterion.judges, key=lambda judge: criterion.judges[judge].status != "trusted")


def build_kappa_axis(
    estimates: Iterable[Estimate], min_kappa: float, inter_rater_kappa: float | None = None
) -> Axis:
    """Build an axis from 0 to 1 with reference lines, extended in steps of 0.25 for negative `estimates`."""
    lowest_kappa = min((estimate.value or 0 for estimate in estimates), default=0)
    reference_lines = [ReferenceLine("threshold", min_kappa)]
    if inter_rater_kappa is not None:
        reference_lines.append(ReferenceLine("inter-rater kappa", inter_rater_kappa))
    quarters_below_zero = min(max(ceil(-4 * lowest_kappa - 0.1), 0), 4)
    return Axis(-quarters_below_zero / 4, 1, reference_lines, tick_interval_count=4 + quarters_below_zero)


def get_threshold_style(estimate: Estimate, threshold: float) -> TextStyle:
    """Return the style for an interval that is above, below or across `threshold`, or undefined."""
    if estimate.low is None or estimate.high is None:
        return "muted"
    return "good" if estimate.low >= threshold else "bad" if estimate.high < threshold else "warn"


def get_kappa_title(criterion: CriterionReport) -> str:
    return "Weighted kappa" if criterion.traits.is_graded else "Kappa"


def render_ranking_table(criterion: CriterionReport, min_kappa: float) -> TableBlock:
    """Render a row per judge, best first, with its status, kappa and verdict counts."""
    results = criterion.judges.values()
    inter_rater_kappa = next(
        (result.ceiling.value for result in results if result.ceiling.value is not None), None
    )
    columns: tuple[TableColumn, ...] = (
        TableColumn("Judge"),
        TableColumn("Status", min_terminal_width=100),
        TableColumn(get_kappa_title(criterion)),
        TableColumn(
            "", axis=build_kappa_axis((result.kappa for result in results), min_kappa, inter_rater_kappa)
        ),
        TableColumn("Scored", is_numeric=True, min_terminal_width=110),
    )
    # A column of zeros under this title would seem to contradict the confusion matrix.
    if any(result.failed for result in results):
        columns += (TableColumn("Errors", is_numeric=True),)  # a longer title would displace the plot
    has_flags = any(result.flags for result in results)
    caption = "! has a failed probe, drift or a weak slice." if has_flags else ""
    rows = [_render_ranking_row(judge, result)[: len(columns)] for judge, result in criterion.judges.items()]
    return TableBlock(columns, rows, caption)


def _render_ranking_row(judge_name: str, result: JudgeReport) -> tuple[TableCell, ...]:
    status = make_status_badge(result)
    return (
        (StyledText(f"{status.appearance[0]} ", status.style), judge_name, _render_flag_marker(result)),
        StyledText(status.status.replace("_", " "), status.style),
        FormattedEstimate(result.kappa),
        IntervalPlot(result.kappa, status.style),
        f"{result.scored:,}",
        StyledText(f"{result.failed:,}", "bad" if result.failed else "muted"),
    )


def _render_flag_marker(result: JudgeReport) -> StyledText:
    return StyledText(" !" if result.flags and result.status != "trusted" else "", "warn")


def render_overview_tables(report: Report) -> Iterator[TableBlock]:
    """Yield tables with a row per judge and a column per criterion, whose cells hold a status and a kappa."""
    criterion_batches = list(batched(report.criteria.items(), _MAX_OVERVIEW_COLUMN_COUNT, strict=False))
    requirement = (
        "The alt-test decides trust"
        if report.standard == "alt_test"
        else f"Trust needs {report.min_kappa:.2f}, with confidence"
    )
    for criteria in criterion_batches:
        judges = dict.fromkeys(judge for _, criterion in criteria for judge in criterion.judges)
        rows: list[tuple[TableCell, ...]] = [
            (judge, *(_render_overview_cell(criterion.judges.get(judge)) for _, criterion in criteria))
            for judge in judges
        ]
        alphas = [criterion.humans.krippendorff_alpha for _, criterion in criteria]
        if any(alpha.value is not None for alpha in alphas):
            cells = (StyledText(f"  {FormattedEstimate(alpha).value}", "muted") for alpha in alphas)
            rows.append((StyledText("raters' alpha", "muted"), *cells))
        yield TableBlock(
            (TableColumn("Kappa"), *(TableColumn(name) for name, _ in criteria)),
            rows,
            f"0 is guessing and 1 is perfect. {requirement}." if criteria is criterion_batches[-1] else "",
        )


def _render_overview_cell(result: JudgeReport | None) -> TableCell:
    if result is None:
        return ""
    status = make_status_badge(result)
    kappa = "–" if result.kappa.value is None else FormattedEstimate(result.kappa).value
    return StyledText(f"{status.appearance[0]} ", status.style), kappa


def render_kappa_differences_table(criterion: CriterionReport) -> TableBlock:
    """Render each judge's paired kappa difference from the highest-ranked judge."""
    best_judge = next(iter(criterion.judges))
    differences = {
        judge: result.behind_best
        for judge, result in criterion.judges.items()
        if result.behind_best is not None
    }
    rows = [
        (judge, FormattedEstimate(difference, "+.2f"), _render_difference_significance(difference))
        for judge, difference in differences.items()
    ]
    columns = (TableColumn("Judge"), TableColumn("Difference"), TableColumn(""))
    return TableBlock(columns, rows, f"Each judge's kappa minus that of {best_judge}, on the same traces.")


def _render_difference_significance(difference: Estimate) -> StyledText:
    if difference.low is None or difference.high is None:
        return StyledText(difference.reason, "muted")
    if difference.high < 0:
        return StyledText("clearly behind", "bad")
    if difference.low > 0:
        return StyledText("ahead on kappa alone", "warn")
    return StyledText("no clear difference", "muted")
