"""Format-independent document blocks, rendered by the `terminal`, `markdown` and `html` modules.

Every string is plain text that the renderer escapes, so user text is safe in any field.
"""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from reviewer.core.estimate import Estimate

type TextStyle = Literal["", "strong", "muted", "good", "bad", "warn", "accent", "code", "added", "removed"]

# A shell command, whose quoted arguments may contain backticks; or an option, or a phrase of several words.
_INLINE_CODE_PATTERN = (
    r"""(?<![^\s(])`((?:reviewer|cd) (?:[^`'"\n]|'[^']*+'|"[^"]*+")*+"""
    r"|reviewer|-[^`\n]*+|[\w\[\]-]++:? [^`\n]*+)`(?!\w)"
)

_STATUSES_BY_APPEARANCE: dict[tuple[str, TextStyle], tuple[str, ...]] = {
    ("✓", "good"): ("trusted", "passed", "stable", "better", "raters_agree"),
    ("✗", "bad"): ("untrusted", "failed", "drifted", "worse", "regressed", "blocked"),
    ("?", "warn"): ("inconclusive", "no_clear_difference", "stale"),
    ("!", "warn"): ("rubric_unclear", "warning"),
}


class StyledText(Struct, frozen=True):
    """A run of text with one style."""

    text: str
    style: TextStyle = ""


class Badge(Struct, frozen=True):
    """A status with a symbol, which conveys the meaning when colour is unavailable."""

    status: str

    @property
    def appearance(self) -> tuple[str, TextStyle]:
        """The symbol and the style of the status."""
        return next(
            (
                appearance
                for appearance, statuses in _STATUSES_BY_APPEARANCE.items()
                if self.status in statuses
            ),
            ("·", "muted"),
        )

    @property
    def style(self) -> TextStyle:
        return self.appearance[1]

    @property
    def text(self) -> str:
        return f"{self.appearance[0]} {self.status.replace('_', ' ')}"


class FormattedEstimate(Struct, frozen=True):
    """An estimate with its interval, such as `0.58 [0.19, 0.84]`.

    Use `format_spec` `.0%` for a rate and `+.2f` for a difference.
    """

    estimate: Estimate
    format_spec: str = ".2f"

    @property
    def value(self) -> str:
        return (
            "undefined"
            if self.estimate.value is None
            else format_number(self.estimate.value, self.format_spec)
        )

    @property
    def interval(self) -> str:
        low, high = self.estimate.low, self.estimate.high
        if low is None or high is None:
            return ""
        return f" [{format_number(low, self.format_spec)}, {format_number(high, self.format_spec)}]"

    @property
    def text(self) -> str:
        return self.value + self.interval


def format_number(value: float, format_spec: str = ".2f") -> str:
    """Format `value` with `format_spec`, omitting the minus sign if it rounds to zero."""
    return format(value, format_spec.replace(".", "z.", 1))


def format_progress_bar(completed_count: int, total_count: int, width: int) -> tuple[str, str]:
    """Return the filled and the unfilled part of a progress bar of `width` characters."""
    filled_width = min(width * completed_count // max(total_count, 1), width)
    return "━" * filled_width, "─" * (width - filled_width)


class ReferenceLine(Struct, frozen=True):
    """A labelled line across a plot. An axis draws its first line solid and the others dashed."""

    label: str
    value: float


class Axis(Struct, frozen=True):
    """The range, ticks and reference lines of a plot."""

    low: float = 0.0
    high: float = 1.0
    reference_lines: Sequence[ReferenceLine] = ()
    format_spec: str = ".2f"
    tick_interval_count: int = 4  # one less than the number of ticks

    def normalize(self, value: float) -> float:
        """Map `value` to [0, 1], where 0 is `low` and 1 is `high`. Values out of range are clamped."""
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)

    @property
    def ticks(self) -> list[float]:
        return [
            self.low + (self.high - self.low) * tick_index / self.tick_interval_count
            for tick_index in range(self.tick_interval_count + 1)
        ]


RATE_AXIS = Axis(format_spec=".0%")


class IntervalPlot(Struct, frozen=True):
    """An estimate and its interval, drawn on the axis of its column."""

    estimate: Estimate
    style: TextStyle = "accent"


type Inline = str | StyledText | Badge | FormattedEstimate
type Line = Inline | tuple[Inline, ...]
type TableCell = Line | IntervalPlot


def get_inline_parts(line: Line) -> tuple[Inline, ...]:
    return line if isinstance(line, tuple) else (line,)


def to_plain_text(line: Line) -> str:
    return "".join(part if isinstance(part, str) else part.text for part in get_inline_parts(line))


def parse_inline_code(text: str) -> tuple[Inline, ...]:
    """Split an application message into parts, styling the commands and options in backticks as code.

    Any other backtick, such as one in a user's name, stays text.
    """
    return tuple(
        StyledText(fragment, "code") if index % 2 else fragment
        for index, fragment in enumerate(re.split(_INLINE_CODE_PATTERN, text))
        if fragment
    )


class TableColumn(Struct, frozen=True):
    title: str
    is_numeric: bool = False
    axis: Axis | None = None  # set if the cells are plots; Markdown omits such a column
    min_terminal_width: int = 0  # the column is omitted in a narrower terminal


class TableBlock(Struct, frozen=True):
    columns: Sequence[TableColumn]
    rows: Sequence[Sequence[TableCell]]
    caption: str = ""  # explains how to read the table


class Paragraph(Struct, frozen=True):
    line: Line
    style: TextStyle = ""  # HTML renders "accent", "warn" and "bad" as callouts


class StatusList(Struct, frozen=True):
    """A list of sentences, each prefixed with a status badge."""

    rows: Sequence[tuple[Badge, Line]]


class Metric(Struct, frozen=True):
    label: str
    value: Line
    description: str = ""


class MetricList(Struct, frozen=True):
    """Key metrics: tiles in HTML, a list in the other formats."""

    metrics: Sequence[Metric]


class ConfusionMatrixBlock(Struct, frozen=True):
    """A confusion matrix, with agreement on the diagonal."""

    row_title: str
    column_title: str
    values: Sequence[str]
    counts: Sequence[Sequence[float]]

    def format_cell(self, row: int, column: int) -> str:
        return f"{self.counts[row][column]:,.1f}".removesuffix(".0")

    def compute_row_fraction(self, row: int, column: int) -> float:
        return self.counts[row][column] / (sum(self.counts[row]) or 1)


class TimeSeriesPoint(Struct, frozen=True):
    label: str
    estimate: Estimate
    style: TextStyle = "accent"


class TimeSeriesChart(Struct, frozen=True):
    """One metric over time: a line chart in HTML, a table in the other formats."""

    title: str
    points: Sequence[TimeSeriesPoint]
    axis: Axis = Axis()

    @property
    def table(self) -> TableBlock:
        columns = (TableColumn("When"), TableColumn(self.title), TableColumn("", axis=self.axis))
        format_spec = self.axis.format_spec
        return TableBlock(
            columns,
            [
                (
                    point.label,
                    FormattedEstimate(point.estimate, format_spec),
                    IntervalPlot(point.estimate, point.style),
                )
                for point in self.points
            ],
        )


class PreformattedText(Struct, frozen=True):
    """Text whose line breaks are preserved, such as an answer or a diff of "added" and "removed" spans."""

    line: Line
    title: str = ""


class Section(Struct, frozen=True):
    """A titled group of blocks."""

    title: Line
    blocks: Sequence[Block]
    subtitle: str = ""
    is_collapsed: bool = False  # expands on click in HTML and Markdown


type Block = (
    Paragraph
    | StatusList
    | MetricList
    | TableBlock
    | ConfusionMatrixBlock
    | TimeSeriesChart
    | PreformattedText
    | Section
)
