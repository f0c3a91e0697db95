"""Render the rows of the labelling screen: the rubric sidebar, progress row, key hints and help."""

from collections import Counter
from collections.abc import Sequence

from reviewer.config.labelling_settings import LABELLING_ACTIONS, Keymap
from reviewer.core.criterion import Criterion
from reviewer.core.labelling_item import (
    AdjudicationItem,
    AnonymousLabel,
    BlindLabel,
    LabellingItem,
    PracticeSolution,
)
from reviewer.core.text import format_count
from reviewer.tui.widgets.text_layout import (
    SegmentRow,
    TextSegment,
    justify_row,
    measure_row_width,
    to_single_line,
    truncate_row,
    wrap_items,
    wrap_paragraph,
)
lazy from reviewer.render.document import format_progress_bar

_INDENT_WIDTH = 2

_KEY_SYMBOLS = {"left": "←", "right": "→", "up": "↑", "down": "↓", "pageup": "pgup", "pagedown": "pgdn"}


def format_label_value(criterion: Criterion, value: str) -> str:
    return value.upper() if criterion.is_pairwise and value != "tie" else to_single_line(value)


def format_label(criterion: Criterion, label: BlindLabel) -> str:
    return "skipped" if label.skipped else format_label_value(criterion, label.value or "")


def render_rubric_rows(
    item: LabellingItem, criteria: dict[str, Criterion], active_criterion: str, keymap: Keymap, width: int
) -> tuple[list[SegmentRow], int]:
    """Return the sidebar's rows for `item`, and how many of them must be visible to answer."""
    rows: list[SegmentRow] = []
    required_row_count = 0
    for name in item.criteria:
        criterion, label = criteria[name], item.get_current_label(name)
        rows.append(_render_criterion_heading(criterion, label, name == active_criterion, width))
        if name == active_criterion:
            rows += [*wrap_paragraph(criterion.question, width, "", _INDENT_WIDTH), []]
            rows += _render_value_options(criterion, label, keymap, width)
            required_row_count = len(rows)
            rows += [*_render_annotations(label, width, _INDENT_WIDTH), []]
    if rows[-1]:
        rows.append([])
    if isinstance(item, AdjudicationItem):
        anonymous_labels = [
            anonymous_label
            for anonymous_label in item.anonymous_labels
            if anonymous_label.criterion == active_criterion
        ]
        rows += _render_anonymous_labels(criteria[active_criterion], anonymous_labels, width)
    guidance_rows = render_guidance_rows(criteria[active_criterion], width)
    if guidance_rows and len(item.criteria) > 1:  # without a heading it reads as the last criterion's
        rows.append(
            truncate_row([TextSegment(f"About {to_single_line(active_criterion)}", "muted strong")], width)
        )
    return rows + guidance_rows, required_row_count


def render_criteria_rows(criteria: list[Criterion], width: int) -> list[SegmentRow]:
    """Render the name, question and guidance of each criterion."""
    rows: list[SegmentRow] = []
    for criterion in criteria:
        rows += [[], *wrap_paragraph(criterion.name, width, "accent strong")]
        rows += wrap_paragraph(criterion.question, width) + render_guidance_rows(criterion, width)
    return rows


def render_guidance_rows(criterion: Criterion, width: int) -> list[SegmentRow]:
    rows = wrap_paragraph(criterion.guidance.strip(), width, "muted") if criterion.guidance else []
    for example in criterion.examples:
        rows += [
            [],
            [
                TextSegment("Example ", "muted strong"),
                TextSegment(format_label_value(criterion, example.value), "accent"),
            ],
        ]
        rows += wrap_paragraph("\n".join(filter(None, (example.text, example.reason))), width, "muted")
    return rows


def render_practice_solution(
    item: LabellingItem, solution: PracticeSolution, criteria: dict[str, Criterion], width: int
) -> list[SegmentRow]:
    """Render the rater's labels on a practice `item` beside the expected values in `solution`."""
    rows: list[SegmentRow] = []
    for name, expected_value in solution.answers.items():
        criterion, label = criteria[name], item.get_current_label(name)
        result_text, style = (
            ("✓ You agree", "good") if label.value == expected_value else ("✗ You differ", "bad")
        )
        rows += wrap_paragraph(name, width, "strong") + wrap_paragraph(
            result_text, width, style, _INDENT_WIDTH
        )
        rows += wrap_paragraph(f"Yours: {format_label(criterion, label)}", width, "", _INDENT_WIDTH)
        rows += [
            *wrap_paragraph(
                f"Known: {format_label_value(criterion, expected_value)}", width, "", _INDENT_WIDTH
            ),
            [],
        ]
    return rows + wrap_paragraph(solution.reason, width)


def _render_criterion_heading(
    criterion: Criterion, label: BlindLabel, is_active: bool, width: int
) -> SegmentRow:
    symbol, style = (
        ("▶", "accent strong") if is_active else ("✓", "") if label.is_answered_or_skipped else ("·", "muted")
    )
    name = TextSegment(f"{symbol} {to_single_line(criterion.name)}", style, f"criterion {criterion.name}")
    label_text = format_label(criterion, label)[: width // 2] + ("?" if label.unsure else "")
    return justify_row([name], [TextSegment(label_text, "accent strong", name.action)], width)


def _render_value_options(
    criterion: Criterion, label: BlindLabel, keymap: Keymap, width: int
) -> list[SegmentRow]:
    if not keymap.value_bindings[criterion.name]:
        scale = ", ".join(criterion.values)
        return wrap_paragraph(
            f"Type a value, starting with a digit or =, then Enter: {scale}", width, "muted", _INDENT_WIDTH
        )
    options = [
        _render_value_option(criterion, value, value == label.value, keymap) for value in criterion.values
    ]
    rows = wrap_items(options, width, 2 if any(len(option) > 1 for option in options) else 1, _INDENT_WIDTH)
    if len(rows) == 1 or max(map(measure_row_width, options)) < 10:
        return rows
    return [row for option in options for row in _wrap_value_option(option, width)]


def _render_value_option(criterion: Criterion, value: str, is_selected: bool, keymap: Keymap) -> SegmentRow:
    key, name, action = (
        keymap.get_value_key(criterion.name, value),
        format_label_value(criterion, value),
        f"value {value}",
    )
    keycap = TextSegment(f" {key} ", "selected" if is_selected else "keycap", action)
    return (
        [keycap]
        if key == name
        else [keycap, TextSegment(f" {name}", "accent strong" if is_selected else "", action)]
    )


def _wrap_value_option(option_row: SegmentRow, width: int) -> list[SegmentRow]:
    keycap, name = option_row[0], option_row[-1]
    rows = wrap_paragraph(name.text.strip(), width, name.style, _INDENT_WIDTH + len(keycap.text) + 1)
    rows[0][:1] = [TextSegment(" " * _INDENT_WIDTH), keycap, TextSegment(" ")]
    return [[segment._replace(action=keycap.action) for segment in row] for row in rows]


def _render_annotations(label: BlindLabel | AnonymousLabel, width: int, indent: int) -> list[SegmentRow]:
    annotations = [
        "unsure" if label.unsure else "",
        "" if label.step is None else f"went wrong at step {label.step + 1}",
        " ".join(f"#{tag}" for tag in label.tags),
        label.comment and f"“{label.comment}”",
    ]
    return [
        row
        for annotation in annotations
        if annotation
        for row in wrap_paragraph(annotation, width, "warn", indent)
    ]


def _render_anonymous_labels(
    criterion: Criterion, labels: list[AnonymousLabel], width: int
) -> list[SegmentRow]:
    rows: list[SegmentRow] = []
    vote_counts = Counter(label.value for label in labels)
    for value in (*criterion.values, None):
        if not vote_counts[value]:
            continue
        vote_text = "skipped" if value is None else f"said {format_label_value(criterion, value)}"
        rows += wrap_paragraph(f"{format_count(vote_counts[value], 'rater')} {vote_text}", width, "strong")
        for label in (label for label in labels if label.value == value):
            rows += _render_annotations(label, width, _INDENT_WIDTH)
            if label.swapped and label.comment and criterion.is_pairwise:
                rows += wrap_paragraph("(written with A and B swapped)", width, "muted", _INDENT_WIDTH)
    return [*rows, []]


def render_progress_row(
    rater_name: str,
    completed_count: int,
    total_count: int,
    seconds_per_trace: float | None,
    save_status: SegmentRow,
    width: int,
) -> SegmentRow:
    """Render the rater's name, the progress bar, `save_status` and, if they fit, time estimates."""
    filled, unfilled = format_progress_bar(completed_count, total_count, max(6, min(30, width // 8)))
    row = [
        TextSegment(to_single_line(rater_name), "strong"),
        TextSegment(f" · {completed_count}/{total_count} "),
        TextSegment(filled, "accent"),
        TextSegment(unfilled, "divider"),
    ]
    save_status = _truncate_save_status(save_status, width - measure_row_width(row) - 1)
    if seconds_per_trace is not None and completed_count < total_count:
        rate_text = f"{_format_duration(seconds_per_trace)} per trace"
        remaining_text = f"{_format_duration(seconds_per_trace * (total_count - completed_count))} left"
        available_width = width - measure_row_width(row) - measure_row_width(save_status) - 1
        row += [
            TextSegment(text, "muted")
            for text in (f" {rate_text} · {remaining_text}", f" {remaining_text}")
            if len(text) <= available_width
        ][:1]
    return justify_row(row, save_status, width)


def _truncate_save_status(save_status: SegmentRow, available_width: int) -> SegmentRow:
    """Truncate the first segment (the criterion name) first, and never the last (the save state)."""
    if len(save_status) < 2 or available_width < 2 * measure_row_width(save_status[-1:]):
        return save_status[-1:]
    name = truncate_row(
        save_status[:1], max(6, min(24, available_width - measure_row_width(save_status[1:])))
    )
    return [
        *truncate_row([*name, *save_status[1:-1]], available_width - measure_row_width(save_status[-1:])),
        save_status[-1],
    ]


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def render_hints_row(keymap: Keymap, hints: Sequence[tuple[str, str]], width: int) -> SegmentRow:
    """Render as many (action, description) `hints` as fit in `width`, followed by help and quit."""
    required_hints = _render_key_hint(keymap, "help", "help") + _render_key_hint(keymap, "quit", "quit")
    row: SegmentRow = []
    for action, description in hints:
        if (
            measure_row_width([*row, *_render_key_hint(keymap, action, description), *required_hints])
            <= width + 2
        ):
            row += _render_key_hint(keymap, action, description)
    return row + required_hints


def _render_key_hint(keymap: Keymap, action: str, description: str) -> SegmentRow:
    key = keymap.get_action_key(action)
    return (
        [
            TextSegment(_KEY_SYMBOLS.get(key, key), "strong", action),
            TextSegment(f" {description}  ", "muted", action),
        ]
        if key
        else []
    )


def render_help_rows(keymap: Keymap, width: int) -> list[SegmentRow]:
    """Render every key binding, in two columns if `width` allows."""
    rows = wrap_paragraph(
        "A digit answers: it is the value on a numeric scale, and its position otherwise.", width
    )
    items = [
        [
            TextSegment(f"{' '.join(_KEY_SYMBOLS.get(key, key) for key in keys):>10}  ", "accent strong"),
            TextSegment(LABELLING_ACTIONS[action][1]),
        ]
        for action, keys in keymap.keys_by_action.items()
    ]
    column_width = max(map(measure_row_width, items)) + 2
    if width < 2 * column_width:
        return [*rows, [], *items]
    left_item_count = (len(items) + 1) // 2
    pairs = zip(items[:left_item_count], [*items[left_item_count:], []], strict=False)
    return [
        *rows,
        [],
        *(
            [*left, TextSegment(" " * (column_width - measure_row_width(left))), *right]
            for left, right in pairs
        ),
    ]
