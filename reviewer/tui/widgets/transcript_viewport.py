"""The view state of a transcript: scroll position, folds and search matches.

Positions are relative to a step, not to the top of the transcript, so off-screen text is never measured.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from reviewer.core.text import format_count
from reviewer.core.trace import Transcript, TranscriptPart
from reviewer.tui.widgets.highlighting import (
    compute_diff_spans,
    has_json_prefix,
    highlight_json,
    highlight_markdown,
    indent_json,
)
from reviewer.tui.widgets.text_layout import (
    SegmentRow,
    StyleSpan,
    TextSegment,
    justify_row,
    measure_row_width,
    to_printable_text,
    truncate_row,
    wrap_text,
)

# (maximum row count of an unfolded part, preview row count of a folded part). Answers never fold.
_BACKGROUND_FOLD_LIMITS, _TOOL_FOLD_LIMITS, _DEFAULT_FOLD_LIMITS = (6, 2), (12, 6), (160, 20)
_FOLD_LIMITS_BY_KIND = {
    "system": _BACKGROUND_FOLD_LIMITS, "tools": _BACKGROUND_FOLD_LIMITS, "thinking": _BACKGROUND_FOLD_LIMITS,
    "call": _TOOL_FOLD_LIMITS, "result": _TOOL_FOLD_LIMITS,
}  # fmt: skip
_MAX_INLINE_JSON_CHARACTERS = 60
_MAX_CHARACTERS_FOR_WORD_COUNT = 50_000
_TOOL_ERROR_PATTERN = re.compile(
    r'\s*(error\b|exception\b|traceback \(|\{\s*"error"\s*:\s*["{]+\w)', re.IGNORECASE
)

MIN_SIDE_BY_SIDE_WIDTH = 76
_GUTTER_WIDTH = 2
_MAX_MATCH_COUNT = 5000


class PartLayout:
    """The lazily wrapped rows of one transcript part at a fixed width, folded or expanded."""

    def __init__(self, part: TranscriptPart, width: int, is_expanded: bool = False) -> None:
        self.part, self.width, self.is_expanded = part, width, is_expanded
        self.is_error = part.is_error or (
            part.kind == "result" and bool(_TOOL_ERROR_PATTERN.match(part.text))
        )
        self.style = "bad" if self.is_error else part.kind
        self.title = to_printable_text(("✗ " if self.is_error else "") + part.title)
        self._max_unfolded_row_count, self._preview_row_count = _FOLD_LIMITS_BY_KIND.get(
            part.kind, _DEFAULT_FOLD_LIMITS
        )
        self._is_json = has_json_prefix(part.text)
        self.set_highlights(None)

    @cached_property
    def text(self) -> str:
        """The title and the full text. An answer is never reformatted, since its format may be judged."""
        body_text = self.part.display_text
        if self._is_json and len(body_text) > _MAX_INLINE_JSON_CHARACTERS and not self.part.is_answer:
            body_text = indent_json(body_text)
        return f"{self.title}\n{to_printable_text(body_text)}" if body_text else f"{self.title}\n(empty)"

    @cached_property
    def can_fold(self) -> bool:
        if self.part.is_answer:
            return False
        if len(self.part.text) > self._max_unfolded_row_count * self.width:
            return True
        return any(islice(wrap_text(self.text, (), self.width), self._max_unfolded_row_count + 1, None))

    def set_highlights(self, spans: list[StyleSpan] | None) -> None:
        """Replace syntax highlighting with `spans` of `text`, such as matches. None restores it."""
        self._highlight_spans = spans
        self._rows: list[SegmentRow] = []
        self._row_end_offsets: list[int] = []
        self._row_iterator = self._generate_rows()

    def set_expanded(self, is_expanded: bool) -> None:
        if is_expanded != self.is_expanded:
            self.is_expanded = is_expanded
            self.set_highlights(self._highlight_spans)

    def get_row(self, index: int) -> SegmentRow | None:
        """Return row `index`, wrapping only as far as needed, or None if it is past the end."""
        for end, row in islice(self._row_iterator, max(0, index + 1 - len(self._rows))):
            self._row_end_offsets.append(end)
            self._rows.append(row)
        return self._rows[index] if index < len(self._rows) else None

    def count_rows(self) -> int:
        while self.get_row(len(self._rows) + 1000) is not None:
            pass
        return len(self._rows)

    def find_row_index(self, offset: int) -> int:
        """Return the index of the row that contains `offset` in `text`."""
        while (not self._row_end_offsets or self._row_end_offsets[-1] <= offset) and self.get_row(
            len(self._rows)
        ) is not None:
            pass
        return bisect_right(self._row_end_offsets, offset)

    def _generate_rows(self) -> Iterator[tuple[int, SegmentRow]]:
        if self.is_expanded or not self.can_fold:
            yield from self._wrap_highlighted_text(self.text, self._highlight_spans)
            return
        # Preview the unformatted text: the first rows of indented JSON contain almost no data.
        preview_text = to_printable_text(self.part.text[: self._preview_row_count * self.width]).replace(
            "\n\n", "\n"
        )
        yield from islice(
            self._wrap_highlighted_text(f"{self.title}\n{preview_text}", None), 1 + self._preview_row_count
        )
        yield 0, [TextSegment(f"▸ {self._format_size()} in total", "fold", "fold")]

    def _wrap_highlighted_text(
        self, text: str, highlight_spans: list[StyleSpan] | None
    ) -> Iterator[tuple[int, SegmentRow]]:
        body_offset = len(self.title) + 1
        highlight = highlight_json if self._is_json else highlight_markdown
        spans = highlight(text, body_offset) if highlight_spans is None else highlight_spans
        title_end = min(body_offset, highlight_spans[0][0]) if highlight_spans else body_offset
        is_muted = not self.part.text.strip() or self.part.kind in ("system", "thinking")
        return wrap_text(
            text,
            chain([(0, title_end, f"{self.style} strong")], spans),
            self.width,
            "muted" if is_muted else "",
        )

    def _format_size(self) -> str:
        text = self.part.text
        if self._is_json or len(text) > _MAX_CHARACTERS_FOR_WORD_COUNT or " " not in text:
            return format_count(len(text), "character")
        return format_count(len(text.split()), "word")


class ScrollPosition(NamedTuple):
    step: int  # the left step, if a pair is side by side
    row: int


class SearchMatch(NamedTuple):
    step: int
    start: int
    end: int


class TranscriptViewport:
    """The visible `width` by `height` region of a transcript. A step is an index into its parts."""

    def __init__(self, transcript: Transcript, width: int, height: int) -> None:
        self.transcript = transcript
        self.parts = transcript.parts
        self.width, self.height = width, height
        self.top_position = ScrollPosition(0, 0)
        self.cursor_step = 0
        self.step_annotations: dict[int, str] = {}  # shown beside a step's title
        self.matches: list[SearchMatch] = []
        self.match_index = 0
        self._answer_steps = [index for index, part in enumerate(self.parts) if part.is_answer]
        self._layouts_by_step: dict[int, PartLayout] = {}
        self._is_all_expanded = False
        self._diff_spans_by_step: dict[int, list[StyleSpan]] = {}

    def resize(self, width: int, height: int) -> None:
        self.height = height
        if width != self.width:
            expanded_steps = [index for index, layout in self._layouts_by_step.items() if layout.is_expanded]
            self.width, self._layouts_by_step = width, {}
            for index in expanded_steps:
                self._get_layout(index).set_expanded(True)
            self.top_position = ScrollPosition(self._get_side_by_side_steps(self.top_position.step)[0], 0)
            self._highlight_matches({match.step for match in self.matches})

    def render_rows(self) -> list[SegmentRow]:
        """Return the visible rows, ending with a preview of any answer that is below the viewport."""
        body_positions, preview_steps = self._compute_visible_region()
        rows = [self._render_row(position) for position in body_positions]
        if preview_steps:
            rows.append(
                self._render_separator(
                    preview_steps[0] - self._get_side_by_side_steps(body_positions[-1].step)[-1] - 1
                )
            )
            preview_row_count = self._count_preview_rows(preview_steps)
            rows += [
                self._render_row(ScrollPosition(step, row_index), row_index == preview_row_count - 1)
                for step in preview_steps
                for row_index in range(preview_row_count)
            ]
        return rows

    @property
    def has_rows_below(self) -> bool:
        return any(islice(self._iter_positions(self.top_position), self.height, None))

    def scroll(self, delta: int) -> None:
        self._scroll_to_position(
            self._get_position_after(self.top_position, delta)
            if delta > 0
            else self._get_position_before(self.top_position, -delta)
        )
        visible_steps = [
            step
            for position in self._compute_visible_region()[0]
            for step in self._get_side_by_side_steps(position.step)
        ]
        self.cursor_step = min(max(self.cursor_step, visible_steps[0]), visible_steps[-1])

    def scroll_pages(self, delta: int) -> None:
        self.scroll(delta * max(1, len(self._compute_visible_region()[0]) - 2))

    def jump_to_end(self) -> None:
        self.cursor_step = len(self.parts) - 1
        last_step = self._get_side_by_side_steps(self.cursor_step)[0]
        self._scroll_to_position(ScrollPosition(last_step, self._count_step_rows(last_step) - 1))

    def jump_to_step(self, step: int) -> None:
        self.cursor_step = min(max(step, 0), len(self.parts) - 1)
        self._scroll_to_position(ScrollPosition(self._get_side_by_side_steps(self.cursor_step)[0], 0))

    def jump_to_answer(self) -> None:
        """Move to the answer. For a pair, alternate between A and B."""
        later_steps = [step for step in self._answer_steps if step > self.cursor_step]
        self.jump_to_step((later_steps or self._answer_steps or [0])[0])

    def toggle_fold(self) -> None:
        layout = self._get_layout(self.cursor_step)
        layout.set_expanded(not layout.is_expanded)
        self._scroll_to_position(
            ScrollPosition(self.top_position.step, 0)
            if self.top_position.step == self.cursor_step
            else self.top_position
        )

    def toggle_all_folds(self) -> None:
        self._is_all_expanded = not self._is_all_expanded
        for layout in self._layouts_by_step.values():
            layout.set_expanded(self._is_all_expanded)
        self.jump_to_step(self.cursor_step)

    def search(self, query: str) -> None:
        """Search every step, folded or not, and move to the first match at or after the cursor."""
        for index in {match.step for match in self.matches}:
            self._get_layout(index).set_highlights(self._diff_spans_by_step.get(index))
        pattern = re.compile(r"\s*".join(map(re.escape, to_printable_text(query).split())), re.IGNORECASE)
        steps = range(len(self.parts)) if query.strip() else ()
        matches = (
            SearchMatch(step, *match.span())
            for step in steps
            for match in pattern.finditer(self._get_layout(step).text)
        )
        self.matches = list(islice(matches, _MAX_MATCH_COUNT))
        self.match_index = next(
            (index for index, match in enumerate(self.matches) if match.step >= self.cursor_step), 0
        )
        self._highlight_matches({match.step for match in self.matches})
        self.advance_match(0)

    def advance_match(self, delta: int) -> None:
        """Move `delta` matches forward, wrapping around, and expand the step that contains the match."""
        if not self.matches:
            return
        previous_step = self.matches[self.match_index].step
        self.match_index = (self.match_index + delta) % len(self.matches)
        self.cursor_step, start, _ = self.matches[self.match_index]
        self._highlight_matches({previous_step, self.cursor_step})
        layout = self._get_layout(self.cursor_step)
        layout.set_expanded(True)
        position = ScrollPosition(
            self._get_side_by_side_steps(self.cursor_step)[0], layout.find_row_index(start)
        )
        if position not in self._compute_visible_region()[0]:
            self.top_position = self._get_position_before(position, self.height // 3)

    def set_diff_enabled(self, is_enabled: bool) -> None:
        """Enable or disable highlighting of the words in which a pair of answers differs."""
        layouts = [self._get_layout(index) for index in self._answer_steps]
        is_pair = len(layouts) == 2
        spans = (
            compute_diff_spans(layouts[0].text, layouts[1].text, len(layouts[0].title))
            if is_enabled and is_pair
            else None
        )
        if spans or self._diff_spans_by_step:
            self._diff_spans_by_step = dict(zip(self._answer_steps, spans or (), strict=False))
            for index, layout in zip(self._answer_steps, layouts, strict=True):
                layout.set_highlights(self._diff_spans_by_step.get(index))

    @property
    def has_diff(self) -> bool:
        return bool(self._diff_spans_by_step)

    def _highlight_matches(self, steps: set[int]) -> None:
        spans_by_step: dict[int, list[StyleSpan]] = {step: [] for step in steps}
        for match_index, (step, start, end) in enumerate(self.matches):
            if step in spans_by_step:
                spans_by_step[step].append(
                    (start, end, "current_match" if match_index == self.match_index else "match")
                )
        for step, spans in spans_by_step.items():
            self._get_layout(step).set_highlights(spans)

    def _get_side_by_side_steps(self, step: int) -> list[int]:
        is_side_by_side = self.width >= MIN_SIDE_BY_SIDE_WIDTH and len(self._answer_steps) == 2
        return self._answer_steps if is_side_by_side and step in self._answer_steps else [step]

    def _get_layout(self, index: int) -> PartLayout:
        if index not in self._layouts_by_step:
            width = self.width if len(self._get_side_by_side_steps(index)) == 1 else self.width // 2 - 1
            self._layouts_by_step[index] = PartLayout(
                self.parts[index], width - _GUTTER_WIDTH, self._is_all_expanded
            )
            self._layouts_by_step[index].set_highlights(self._diff_spans_by_step.get(index))
        return self._layouts_by_step[index]

    def _has_text(self, position: ScrollPosition) -> bool:
        return any(
            self._get_layout(step).get_row(position.row) is not None
            for step in self._get_side_by_side_steps(position.step)
        )

    def _has_trailing_blank_row(self, step: int) -> bool:
        """Return whether a blank row follows `step`: not after the last step, nor before a tool result."""
        next_step = self._get_side_by_side_steps(step)[-1] + 1
        return next_step < len(self.parts) and self.parts[next_step].kind != "result"

    def _count_step_rows(self, step: int) -> int:
        return max(
            self._get_layout(column).count_rows() for column in self._get_side_by_side_steps(step)
        ) + self._has_trailing_blank_row(step)

    def _iter_positions(self, start: ScrollPosition) -> Iterator[ScrollPosition]:
        step, row = start
        while step < len(self.parts):
            while self._has_text(ScrollPosition(step, row)):
                yield ScrollPosition(step, row)
                row += 1
            if self._has_trailing_blank_row(step):
                yield ScrollPosition(step, row)
            step, row = self._get_side_by_side_steps(step)[-1] + 1, 0

    def _get_position_after(self, position: ScrollPosition, row_count: int) -> ScrollPosition:
        return [position, *islice(self._iter_positions(position), row_count + 1)][-1]

    def _get_position_before(self, position: ScrollPosition, row_count: int) -> ScrollPosition:
        step, row = position.step, position.row - row_count
        while row < 0 and step > 0:
            step = self._get_side_by_side_steps(step - 1)[0]
            row += self._count_step_rows(step)
        return ScrollPosition(step, max(row, 0))

    def _scroll_to_position(self, position: ScrollPosition) -> None:
        """Scroll to `position`, or as close as possible without leaving empty rows at the bottom."""
        self.top_position = self._get_position_before(
            position, self.height - len(list(islice(self._iter_positions(position), self.height)))
        )

    def _compute_visible_region(self) -> tuple[list[ScrollPosition], list[int]]:
        """Return the positions of the scrolled rows, and the answer steps to preview below them."""
        positions = list(islice(self._iter_positions(self.top_position), self.height))
        leftmost_answer_steps = [
            step for step in self._answer_steps if self._get_side_by_side_steps(step)[0] == step
        ]
        body_positions, preview_steps = positions, []
        # One answer's preview may push the other answer out of the viewport, so repeat once per answer.
        for _ in leftmost_answer_steps:
            preview_steps = [
                step for step in leftmost_answer_steps if ScrollPosition(step, 1) > body_positions[-1]
            ]
            if not preview_steps or self._count_preview_rows(preview_steps) < 2:
                return positions, []
            body_positions = positions[
                : self.height - 1 - len(preview_steps) * self._count_preview_rows(preview_steps)
            ]
        return body_positions, preview_steps

    def _render_separator(self, hidden_step_count: int) -> SegmentRow:
        label = f" ↓ {format_count(hidden_step_count, 'more step')} " if hidden_step_count > 0 else " ↓ "
        styled_texts = (("┄┄", "divider"), (label, "muted"), ("┄" * (self.width - len(label) - 2), "divider"))
        return [TextSegment(text, style, "to_answer") for text, style in styled_texts]

    def _count_preview_rows(self, answer_steps: list[int]) -> int:
        stacked_answer_count = len(self._answer_steps) // len(self._get_side_by_side_steps(answer_steps[0]))
        max_row_count = min(6, self.height // 3 // stacked_answer_count)
        return sum(
            any(self._has_text(ScrollPosition(step, row)) for step in answer_steps)
            for row in range(max_row_count)
        )

    def _render_row(self, position: ScrollPosition, is_truncated: bool = False) -> SegmentRow:
        columns = self._get_side_by_side_steps(position.step)
        row: SegmentRow = []
        for column, index in enumerate(columns):
            row.append(TextSegment(" " * (column * (self.width // 2 + 1) - measure_row_width(row))))
            row += self._render_step_row(index, position.row, is_truncated)
        return row

    def _render_step_row(self, step_index: int, row_index: int, is_truncated: bool) -> SegmentRow:
        layout = self._get_layout(step_index)
        row = layout.get_row(row_index)
        if row is None:
            return []
        if is_truncated and layout.get_row(row_index + 1) is not None:
            row = truncate_row([*row, TextSegment(" …", "muted")], layout.width)
        if row_index == 0:
            row = [segment._replace(action="fold") for segment in row]
            if step_index in self.step_annotations:
                row = justify_row(
                    row, [TextSegment(self.step_annotations[step_index], "bad strong")], layout.width
                )
        gutter = TextSegment("┃ " if step_index == self.cursor_step else "│ ", layout.style)
        return [
            TextSegment(text, style, f"{action or 'step'} {step_index}")
            for text, style, action in (gutter, *row)
        ]
