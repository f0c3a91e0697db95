"""The screens for signals, scorecards and comparisons."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar, get_args

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Vertical
from textual.widgets import Static

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.labelling.assignment import list_rater_progress
from reviewer.features.project.project import Project
from reviewer.features.release.attempts import (
    list_release_judge_names,
    read_attempts_by_system,
    require_system,
)
from reviewer.features.release.compare import compare_systems
from reviewer.features.release.models import SystemComparison
from reviewer.features.release.pair_sample import sample_task_pairs
from reviewer.features.release.scorecard import build_scorecard
from reviewer.features.release.signals import build_signal_report
from reviewer.features.release.views import (
    list_displayed_regressions,
    render_scorecard,
    render_signal_report,
    render_system_comparison,
)
from reviewer.formats.periods import PeriodUnit
from reviewer.render.document import Block, Paragraph
from reviewer.tui.dashboard.base_screens import DocumentScreen
from reviewer.tui.dashboard.sample_form import SampleForm
from reviewer.tui.dashboard.workers import record_viewed_trace, run_in_thread, run_with_error_dialog

_MAX_DISPLAYED_TRACE_COUNT = 20
_MARGINS = (None, 0.05, 0.15, 0.2)  # None is the default
_DEFAULT_PAIR_COUNT = 100


class _SelectorScreen(DocumentScreen):
    """A document with named selectors. Each selector's key cycles to its next choice and reloads."""

    def __init__(self, project_directory: Path, heading: str) -> None:
        super().__init__(project_directory, heading)
        self.selector_offsets: dict[str, int] = {}

    def get_selected_choice(self, selector: str, choices: Sequence[str], initial_index: int = 0) -> str:
        """Return the current choice of `selector`, or an empty string if `choices` is empty."""
        return (
            choices[(initial_index + self.selector_offsets.get(selector, 0)) % len(choices)]
            if choices
            else ""
        )

    def action_next_choice(self, selector: str) -> None:
        self.selector_offsets[selector] = self.selector_offsets.get(selector, 0) + 1
        self.reload()


class SignalsScreen(_SelectorScreen):
    """The signal report, with a selectable period."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("p", "next_choice('period')", "Period")]

    def __init__(self, project_directory: Path) -> None:
        super().__init__(project_directory, "Unhappy signals")

    def load_result(self, project: Project) -> list[Block]:
        period_units = (None, *get_args(PeriodUnit))
        return render_signal_report(
            build_signal_report(
                project, period_units[self.selector_offsets.get("period", 0) % len(period_units)]
            )
        )


class ScorecardScreen(_SelectorScreen):
    """A scorecard, with a selectable system and judge."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "next_choice('system')", "System"),
        Binding("j", "next_choice('judge')", "Judge"),
    ]

    def __init__(self, project_directory: Path) -> None:
        super().__init__(project_directory, "Scorecard")

    def load_result(self, project: Project) -> list[Block]:
        system = self.get_selected_choice("system", list(read_attempts_by_system(project)), initial_index=-1)
        return render_scorecard(
            build_scorecard(
                project, system, self.get_selected_choice("judge", list_release_judge_names(project))
            )
        )


class PairSampleForm(SampleForm):
    """The sample form, for the tasks on which two systems' answers are labelled."""

    def __init__(self, raters: Sequence[str], pair_count: int) -> None:
        super().__init__(raters)
        self._pair_count = pair_count

    def compose(self) -> ComposeResult:
        self.size_input.value = str(self._pair_count)
        with Vertical():
            yield Static("Draw pairs to label", classes="heading")
            with Grid():
                yield from (Static("Tasks"), self.size_input)
                yield from (Static("Raters"), self.raters_input)
                yield from (Static("Raters per answer"), self.overlap_input)
            yield Static("Both answers to each task are labelled. Enter draws them.", classes="hint")


class CompareScreen(_SelectorScreen):
    """A system comparison, with a selectable baseline, candidate, judge and margin."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "next_choice('baseline')", "Baseline"),
        Binding("b", "next_choice('candidate')", "Candidate"),
        Binding("j", "next_choice('judge')", "Judge"),
        Binding("m", "next_choice('margin')", "Margin"),
        Binding("c", "next_choice('calibration')", "Assume calibrated"),
        Binding("s", "draw_pairs", "Draw pairs"),
    ]

    def __init__(self, project_directory: Path) -> None:
        super().__init__(project_directory, "Compare two systems")
        self._comparison: SystemComparison | None = None

    def load_result(self, project: Project) -> list[Block]:
        systems = read_attempts_by_system(project)
        candidate = self.get_selected_choice("candidate", list(systems), initial_index=-1)
        require_system(systems, candidate)
        other_systems = [system for system in systems if system != candidate]
        if not other_systems:
            raise ReviewerError(f"{candidate} is the only system.", t"Add another with {NextAction('run')}.")
        self._comparison = comparison = compare_systems(
            project,
            self.get_selected_choice("baseline", other_systems, initial_index=-1),
            candidate,
            self.get_selected_choice("judge", list_release_judge_names(project)),
            margin=_MARGINS[self.selector_offsets.get("margin", 0) % len(_MARGINS)],
            assume_calibrated=bool(self.selector_offsets.get("calibration", 0) % 2),
        )
        blocks = render_system_comparison(comparison, _MAX_DISPLAYED_TRACE_COUNT)
        if NextAction.parse(comparison.command).name == "sample":
            blocks.insert(1, Paragraph("Next: draw pairs to label (s).", "strong"))
        return blocks

    async def show_result(self, result: list[Block] | ReviewerError) -> None:
        if self._comparison and not isinstance(result, ReviewerError):
            for regression in list_displayed_regressions(self._comparison, _MAX_DISPLAYED_TRACE_COUNT):
                await record_viewed_trace(self.app, self.project_directory, regression.trace)
        await super().show_result(result)

    def action_draw_pairs(self) -> None:
        if self.result is not None:
            run_with_error_dialog(self, self._draw_pairs)

    async def _draw_pairs(self) -> None:
        comparison = self._comparison
        assert comparison
        raters = await run_in_thread(self.project_directory, list_rater_progress)
        pair_count = max(result.labelled.more_pairs for result in comparison.criteria.values())
        form = PairSampleForm(
            [rater.rater for rater in raters if rater.assigned], pair_count or _DEFAULT_PAIR_COUNT
        )
        if form_request := await self.app.push_screen_wait(form):
            request = replace(form_request, compare=(comparison.baseline, comparison.candidate))
            plan = await run_in_thread(self.project_directory, partial(sample_task_pairs, request=request))
            self.app.notify(f"Drew {format_count(plan.size, 'answer')} to label.")
            self.reload()
