"""Wrapping, folding, search and diff in the transcript viewport."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.core.trace import Transcript, TranscriptPart
from reviewer.tui.widgets.text_layout import measure_row_width, to_printable_text, wrap_text
from reviewer.tui.widgets.transcript_viewport import PartLayout, TranscriptViewport

TEXT_STRATEGY = st.lists(
    st.sampled_from([*'ab \n\t`*#<>{}[]":,\x1b漢🙂\u0301', "word ", "```python\n", "```", '"key": ', "**"]),
    max_size=80,
).map("".join)
PART_KIND_STRATEGY = st.sampled_from(["system", "user", "call", "result", "assistant"])


def make_viewport(*parts, size=(60, 20)):
    return TranscriptViewport(Transcript(tuple(TranscriptPart(*part) for part in parts)), *size)


def join_rows(rows):
    return "\n".join("".join(segment.text for segment in row) for row in rows)


def get_styled_texts(viewport, style):
    return [segment.text for row in viewport.render_rows() for segment in row if segment.style == style]


@given(TEXT_STRATEGY, PART_KIND_STRATEGY, st.integers(4, 40))
def test_styling_and_wrapping_preserve_every_character(text, kind, width):
    layout = PartLayout(TranscriptPart(kind, text + "."), width, is_expanded=True)
    rows = [layout.get_row(row_index) for row_index in range(layout.count_rows())]
    assert "".join(join_rows(rows).split()) == "".join(f"{layout.title} {to_printable_text(text)}.".split())
    assert max(map(measure_row_width, rows)) <= width


@given(
    st.lists(st.tuples(PART_KIND_STRATEGY, TEXT_STRATEGY), max_size=5),
    st.sampled_from([[("answer", "x\n" * 30)], [("answer_a", "a"), ("answer_b", "b\n" * 9)]]),
    st.lists(st.sampled_from(range(12)), max_size=12),
    st.tuples(st.integers(10, 120), st.integers(1, 30)),
)
def test_rows_fit_viewport_after_any_action_sequence(parts, answers, action_indices, size):
    viewport = make_viewport(*parts, *answers, size=size)
    actions = [
        *(viewport.jump_to_end, viewport.jump_to_answer, viewport.toggle_fold, viewport.toggle_all_folds),
        *(
            lambda: viewport.scroll(3),
            lambda: viewport.scroll(-2),
            lambda: viewport.scroll_pages(1),
            lambda: viewport.search("b"),
        ),
        *(
            lambda: viewport.advance_match(1),
            lambda: viewport.set_diff_enabled(True),
            lambda: viewport.jump_to_step(1),
        ),
        lambda: viewport.resize(130 - viewport.width, viewport.height),
    ]
    for action_index in action_indices:
        actions[action_index]()
        assert 0 < len(viewport.render_rows()) <= viewport.height
        assert max(map(measure_row_width, viewport.render_rows())) <= viewport.width


@pytest.mark.parametrize("line", ["x" * 200_000, "漢字🙂" * 5000])
def test_long_line_wraps_and_scrolls_to_its_end(line):
    viewport = make_viewport(("answer", line + " END"))
    assert "END" not in join_rows(viewport.render_rows())
    viewport.jump_to_end()
    assert "END" in join_rows(viewport.render_rows())


def test_wrapped_line_keeps_its_indent():
    assert join_rows(row for _, row in wrap_text("  one two three\nx", (), 10)) == "  one two\n  three\nx"


def test_json_is_folded_with_its_size_and_indented_without_changing_values():
    result = json.dumps({"items": list(range(300))})[:-1] + ', "total": 1.50}'
    viewport = make_viewport(("result", result, "lookup"), ("answer", "Done"))
    assert f"{len(result):,} characters" in join_rows(viewport.render_rows())
    viewport.toggle_fold()
    assert '"items": [\n' in join_rows(viewport.render_rows())
    viewport.search('"total":1')
    assert not viewport.matches
    viewport.search('"TOTAL": 1.50')
    assert get_styled_texts(viewport, "current_match") == ['"total": 1.50']


def test_search_expands_folds_and_wraps_around():
    viewport = make_viewport(
        ("system", "rule\n" * 40 + "needle"), ("call", "{}", "needle_tool"), ("answer", "ok")
    )
    viewport.search("needle")
    assert [match.step for match in viewport.matches] == [0, 1]
    assert get_styled_texts(viewport, "current_match") == ["needle"]
    viewport.advance_match(1)
    viewport.advance_match(1)
    assert viewport.cursor_step == 0


def test_code_is_highlighted_and_errors_are_marked():
    viewport = make_viewport(("result", "Error: no such order"), ("answer", "```python\ndef f(): pass\n```"))
    assert get_styled_texts(viewport, "keyword") == ["def", "pass"]
    assert "✗ TOOL RESULT" in join_rows(viewport.render_rows())


def test_answer_below_viewport_is_previewed_at_bottom():
    viewport = make_viewport(*[("user", "Hello")] * 50, ("answer", "Refunded."))
    assert join_rows(viewport.render_rows()).endswith("ANSWER\n│ Refunded.")
    assert "44 more steps" in join_rows(viewport.render_rows())


def test_truncated_answer_preview_ends_with_ellipsis():
    assert join_rows(
        make_viewport(*[("user", "Hello")] * 50, ("answer", "Line\n" * 9)).render_rows()
    ).endswith("Line …")


def test_pair_is_side_by_side_when_wide_with_optional_diff():
    viewport = make_viewport(("answer_a", "the red cat"), ("answer_b", "the blue cat"), size=(100, 20))
    assert len(viewport.render_rows()) == 2
    viewport.set_diff_enabled(True)
    viewport.resize(50, 20)
    assert (len(viewport.render_rows()), get_styled_texts(viewport, "diff")) == (5, ["red", "blue"])
    viewport.set_diff_enabled(False)
    assert not get_styled_texts(viewport, "diff")
