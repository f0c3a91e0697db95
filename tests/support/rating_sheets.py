"""Build small reports from rating columns written as strings."""

from reviewer.core.criterion import Criterion
from reviewer.features.report.builder import build_report_from_columns


def parse_column(cells):
    """Parse one character per cell, such as `p` or `f`; `-` is a blank, and `!` is a failed verdict."""
    return [None if cell in ("-", None) else str(cell) for cell in cells]


def build_criterion_report(labels, judge=None, values="fp", kind="binary", **options):
    """Build a criterion report from a column per rater in `labels`, and an optional `judge` column."""
    criterion = Criterion("label", kind, "?", tuple(map(str, values)))
    raters = {f"r{index:02}": parse_column(cells) for index, cells in enumerate(labels)}
    verdicts = {} if judge is None else {"judge": parse_column(judge)}
    return build_report_from_columns(criterion, raters, verdicts, **options).criteria["label"]


def build_judge_report(labels, judge, **options):
    return build_criterion_report(labels, judge, **options).judges["judge"]


def get_reason_codes(judge_report):
    return [reason.cause for reason in judge_report.reasons]
