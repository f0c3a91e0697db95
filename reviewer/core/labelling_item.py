"""The data passed to the labelling screen.

To keep labelling blind, no field of a `LabellingItem` can hold a verdict, a trace id or another rater's
label.
"""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from reviewer.core.criterion import swap_pairwise_value
from reviewer.core.label import LabelAction
from reviewer.core.trace import Transcript

_SWAP_STEP_OFFSETS = {"answer_a": 1, "answer_b": -1}


class BlindLabel(Struct, frozen=True, omit_defaults=True):
    """One of the rater's own label events. For a pair, A and B are the positions as displayed."""

    criterion: str
    value: str | None = None
    action: LabelAction = "answer"
    skipped: bool = False
    unsure: bool = False
    comment: str = ""
    tags: tuple[str, ...] = ()
    step: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    seconds: Annotated[float, Meta(ge=0)] | None = None
    wording: str = ""
    revision: Annotated[int, Meta(ge=0, le=2**31)] = 0
    at: str = ""
    uid: str = ""

    @property
    def is_answered_or_skipped(self) -> bool:
        return self.value is not None or self.skipped

    def swap_pair(self, pair_transcript: Transcript) -> BlindLabel:
        """Return this label with `value` and `step` mapped to the pair with outputs A and B swapped."""
        step = self.step
        if step is not None and step < len(pair_transcript.parts):
            step += _SWAP_STEP_OFFSETS.get(pair_transcript.parts[step].kind, 0)
        return replace(self, value=self.value and swap_pairwise_value(self.value), step=step)


class PracticeSolution(Struct, frozen=True):
    """The expected answers for a practice trace, shown after the rater has answered."""

    answers: dict[str, str]
    reason: str


class LabellingItem(Struct, frozen=True, omit_defaults=True):
    """A transcript, the names of the criteria to label, and the rater's label events on it."""

    transcript: Transcript
    criteria: tuple[str, ...]
    history: tuple[BlindLabel, ...] = ()  # this rater's events only
    lesson: PracticeSolution | None = None

    def get_current_label(self, criterion_name: str) -> BlindLabel:
        """Return the latest event for `criterion_name`, or an empty label."""
        return next(reversed(self._list_events(criterion_name)), BlindLabel(criterion_name))

    def get_undo_target(self, criterion_name: str) -> BlindLabel:
        """Return the label that preceded the last answer or skip that has not been undone."""
        stack: list[BlindLabel] = []
        for event in self._list_events(criterion_name):
            match event.action:
                case "answer" | "skip":
                    stack.append(event)
                case "undo":
                    del stack[-1:]
                case "import" | "retract":
                    stack = [event]
        return stack[-2] if len(stack) > 1 else BlindLabel(criterion_name)

    @property
    def pending_criteria(self) -> list[str]:
        return [name for name in self.criteria if not self.get_current_label(name).is_answered_or_skipped]

    def _list_events(self, criterion_name: str) -> list[BlindLabel]:
        return sort_label_events(event for event in self.history if event.criterion == criterion_name)


class AnonymousLabel(Struct, frozen=True):
    """A rater's label as shown to an adjudicator, without the rater's name."""

    criterion: str
    value: str | None
    unsure: bool
    comment: str
    tags: tuple[str, ...]
    step: int | None
    swapped: bool  # the comment's "A" is this screen's B


class AdjudicationItem(LabellingItem, frozen=True):
    """A labelling item that also shows the raters' labels."""

    anonymous_labels: tuple[AnonymousLabel, ...] = ()


def sort_label_events(events: Iterable[BlindLabel]) -> list[BlindLabel]:
    """Sort `events` by revision, as the store does. Timestamps only break ties between machines."""
    return sorted(events, key=lambda event: (event.revision, event.at, event.uid))
