"""User text is escaped in every output format, and plots are drawn to scale."""

import io
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.core.next_action import NextAction
from reviewer.render.document import (
    Axis,
    Badge,
    ConfusionMatrixBlock,
    FormattedEstimate,
    IntervalPlot,
    Metric,
    MetricList,
    Paragraph,
    PreformattedText,
    ReferenceLine,
    Section,
    StatusList,
    StyledText,
    TableBlock,
    TableColumn,
    TimeSeriesChart,
    TimeSeriesPoint,
    parse_inline_code,
)
from reviewer.render.html import render_html
from reviewer.render.markdown import render_markdown
from reviewer.render.terminal import DocumentRenderable, render_interval_bar

MARKUP_TEXTS = [
    "[/INST]",
    "[@click=app.quit]x[/]",
    "<script>x()</script>",
    '"><img src=x>',
    "a|b *c* _d_ `e`",
    "![x](y)",
    "1. # x &amp; :smile:",
]


def build_blocks_with_text(text):
    """Return one block of each type with `text` in its fields, and the number of occurrences."""
    estimate, axis = Estimate(0.5, 0.3, 0.7), Axis(reference_lines=[ReferenceLine("threshold", 0.6)])
    blocks = [
        Paragraph(text),
        StatusList([(Badge("trusted"), StyledText(text, "strong"))]),
        MetricList([Metric(text, StyledText(text, "code"), text)]),
        TableBlock([TableColumn(text), TableColumn("", axis=axis)], [(text, IntervalPlot(estimate))], text),
        ConfusionMatrixBlock("raters", "judge", [text], [[1]]),
        TimeSeriesChart(
            "kappa",
            [
                TimeSeriesPoint(text, estimate),
                TimeSeriesPoint("later", make_undefined_estimate("no labels")),
            ],
            axis,
        ),
        PreformattedText(text),
    ]
    return [Section(text, blocks, text, is_collapsed=True)], 14


def render_terminal(blocks, width=200):
    console = Console(file=io.StringIO(), width=width)
    console.print(DocumentRenderable(blocks))
    return console.file.getvalue()


class ParsedHtml(HTMLParser):
    """The text content and the tag names of an HTML string."""

    def __init__(self, html):
        super().__init__()
        self.text, self.tags = "", set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("text", MARKUP_TEXTS)
def test_user_text_is_rendered_verbatim(text):
    blocks, expected_count = build_blocks_with_text(text)
    parsed_markdown = ParsedHtml(MarkdownIt().enable("table").render(render_markdown("Title", blocks)))
    parsed_html = ParsedHtml(render_html("Title", blocks))

    assert render_terminal(blocks).count(text) == expected_count
    assert parsed_markdown.text.replace("\u200b", "").count(text) == expected_count
    assert parsed_html.text.count(text) >= expected_count
    assert not {"script", "img", "a", "em", "ol"} & (parsed_markdown.tags | parsed_html.tags)


def test_control_characters_are_escaped():
    blocks, _ = build_blocks_with_text("\x1b]0;x\x07\u202e")
    for output in (render_terminal(blocks), render_markdown("Title", blocks), render_html("Title", blocks)):
        assert "␛" in output
        assert not set(output) & set("\x1b\x07\u202e")


def test_interval_bar_is_drawn_to_scale_with_reference_lines():
    axis = Axis(reference_lines=[ReferenceLine("threshold", 0.6), ReferenceLine("inter-rater", 0.9)])
    assert render_interval_bar(IntervalPlot(Estimate(0.3, 0.1, 0.4)), axis, 11).plain == "·━━●━·│··┊·"
    assert render_interval_bar(IntervalPlot(Estimate(0.5, -3, 0.7)), axis, 11).plain == "━━━━━●┿━·┊·"
    assert (
        render_interval_bar(IntervalPlot(make_undefined_estimate("no labels")), axis, 11).plain
        == "······│··┊·"
    )


def test_estimate_that_rounds_to_zero_has_no_minus_sign():
    assert FormattedEstimate(Estimate(-0.001, -0.2, 0.2)).text == "0.00 [-0.20, 0.20]"


def test_narrow_terminal_omits_plot_before_numbers():
    columns = [TableColumn("Judge"), TableColumn("Kappa"), TableColumn("", axis=Axis())]
    estimate = Estimate(0.5, 0.3, 0.7)
    table = TableBlock(
        columns, [("a-judge-with-a-long-name", FormattedEstimate(estimate), IntervalPlot(estimate))]
    )
    assert "●" in render_terminal([table], 80)
    assert render_terminal([table], 50).splitlines()[1:] == ["a-judge-with-a-long-name  0.50 [0.30, 0.70]"]


@pytest.mark.parametrize("name", ["Ana Lopez", "O'Brien", "a`b", "`x`", "a`b`c"])
def test_backtick_in_name_stays_text_and_command_stays_whole(name):
    action = NextAction("label", "--as", name)
    parts = parse_inline_code(f"{name} is behind: `{action}` opens {name}'s queue.")
    assert parts == (f"{name} is behind: ", StyledText(str(action), "code"), f" opens {name}'s queue.")
    assert render_markdown("t", [Paragraph(parts)]).count("\\`") == 3 * name.count("`")
