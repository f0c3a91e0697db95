"""The items of the home menu, and the lookup from a `NextAction` to the item that performs it.

Handlers are in `actions`, so that any screen can import this module to name a home key.
"""

from typing import NamedTuple

from reviewer.core.next_action import NextAction
from reviewer.render.document import Inline, StyledText


class MenuItem(NamedTuple):
    """One item of the home menu."""

    key: str
    title: str
    command_name: str | None  # the CLI command that the item performs, if there is one
    description: str


MENU_SECTIONS = {
    "Label": (
        MenuItem("l", "Label traces", "label", "Label your own queue, blind, with one key per label."),
        MenuItem("a", "Adjudicate", "adjudicate", "Resolve the traces on which raters disagree."),
        MenuItem("s", "Draw a sample", "sample", "Select traces to label, and preview the margin of error."),
    ),
    "Measure a judge": (
        MenuItem("r", "Report", "report", "Can each judge be trusted, and what errors does it make?"),
        MenuItem("p", "Probe for bias", "perturb", "Does a verdict flip when only the wording changes?"),
        MenuItem("j", "Run a judge", "judge", "Any cost is shown before a call is made."),
        MenuItem("w", "Workbench", None, "Read its errors on dev, edit its prompt, and correct gold."),
        MenuItem("u", "Tune a judge", "tune", "Improve it on dev, evaluate it on test, and see the diff."),
        MenuItem("t", "Timeline", None, "Did the judge, the traffic or a rater drift?"),
    ),
    "Release an agent": (
        MenuItem("g", "Signals", "signals", "How often users were unhappy, by period."),
        MenuItem("f", "Confirmed failures", None, "Turn failures that raters found into tasks."),
        MenuItem("o", "Scorecard", "scorecard", "One system's success rate, cost and latency."),
        MenuItem("c", "Compare systems", "compare", "Is the candidate worse than the baseline?"),
    ),
}
MENU_ITEMS_BY_KEY = {item.key: item for items in MENU_SECTIONS.values() for item in items}


def find_menu_item(action: NextAction) -> MenuItem | None:
    """Return the item that performs the command of `action`, or None. Arguments are not compared."""
    return next((item for item in MENU_ITEMS_BY_KEY.values() if item.command_name == action.name), None)


def render_menu_shortcut(item: MenuItem) -> tuple[Inline, ...]:
    """Return the key and the title of `item`, for use inside a sentence."""
    return StyledText(item.key, "code"), f" {item.title}"
