"""Label events, assignments of traces to raters, and validation of overlaps and rater names."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from reviewer.core.errors import ReviewerError
from reviewer.core.text import escape_control_characters, format_count, normalize_text

LabelPurpose = Literal["rating", "adjudication", "repeat", "practice"]
LabelAction = Literal["answer", "skip", "note", "undo", "retract", "import"]
LabelSelection = Literal["random", "targeted"]  # how the trace of an imported label was chosen

type Overlap = int | Literal["all", "2+1"]
AssignmentRole = Literal["first", "third", "decoy"]

DECOY_FRACTION = 0.1  # fraction of traces that go to a third rater even though the first two agree


class Label(Struct, frozen=True, omit_defaults=True):
    """One label event by one rater on one criterion of one trace.

    Each event carries the full state, and the one with the highest `revision` is current, so events from
    several machines merge in any order, regardless of clock skew.
    """

    trace: int
    rater: str
    criterion: str
    value: str | None  # None when skipped, undone, or only commented on
    purpose: LabelPurpose = "rating"
    action: LabelAction = "answer"
    skipped: bool = False
    unsure: bool = False
    comment: str = ""  # also the reason for a skip or an adjudication
    tags: tuple[str, ...] = ()
    step: int | None = None  # index of the transcript part at which the run failed
    seconds: float | None = None
    blind: bool = True
    wording: str = ""  # `Criterion.content_hash` at the time of labelling
    revision: int = 1
    at: str = ""
    uid: str = ""  # set on events that may be transferred in a pack


class Assignment(Struct, frozen=True):
    """One trace in one rater's queue."""

    rater: str
    trace: int
    purpose: LabelPurpose = "rating"
    position: int = 0
    swapped: bool = False  # this rater sees outputs A and B swapped
    seat: AssignmentRole = "first"


def parse_overlap(text: str) -> Overlap:
    """Parse `all`, `2+1` or a positive integer. Raise `ReviewerError` for any other `text`."""
    match "".join(normalize_text(text).split()):
        case "all":
            return "all"
        case "2+1":
            return "2+1"
        case number if number.isdecimal() and int(number) > 0:
            return int(number)
    raise ReviewerError(f"Invalid overlap {text!r}.", "Use all, a number of raters per trace, or 2+1.")


def count_initial_raters(overlap: Overlap, rater_count: int) -> int:
    """Return the initial number of raters per trace. Raise `ReviewerError` if `rater_count` is too low."""
    initial_count = rater_count if overlap == "all" else 2 if overlap == "2+1" else overlap
    required_count = 3 if overlap == "2+1" else initial_count
    if required_count > rater_count:
        raise ReviewerError(
            f"An overlap of {overlap} needs {format_count(required_count, 'rater')}, not {rater_count}.",
            "Name more raters, or lower the overlap.",
        )
    return initial_count


def normalize_rater_names(names: Iterable[str], known_names: Iterable[str] = ()) -> list[str]:
    """Deduplicate `names`, using the spelling in `known_names`: `Ana ` and `ana` are one rater.

    Raise `ReviewerError` if all names are blank, or if one contains a control character.
    """
    spellings = {normalize_text(name): name for name in known_names}
    raters = [
        spellings.setdefault(normalize_text(name), " ".join(name.split()))
        for name in names
        if normalize_text(name)
    ]
    if not raters:
        raise ReviewerError("No rater is named.", "Give a name, such as ana.")
    for name in raters:
        if escape_control_characters(name) != name:
            raise ReviewerError(f"The name {name!r} has a control character.", "Type it again.")
    return list(dict.fromkeys(raters))
