"""`ReviewerError`, the exception type for all user-facing errors."""

from collections.abc import Iterable
lazy from difflib import get_close_matches
lazy from string.templatelib import Template

lazy from reviewer.core.next_action import find_action, format_advice


class ReviewerError(Exception):
    """An error that the user can correct. Front ends show it without a traceback.

    A `remedy` that names a command is a t-string with a `NextAction` in it, so that the app can offer a key.
    """

    def __init__(self, problem: str, remedy: str | Template = "") -> None:
        self.problem = problem
        self.remedy = format_advice(remedy)
        self.action = find_action(remedy)
        super().__init__(problem, self.remedy)

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}".strip()

    def prepend_location(self, location: str) -> ReviewerError:
        """Return a copy whose `problem` is prefixed with `location`: a file, row or key."""
        located_error = ReviewerError(f"{location}: {self.problem}", self.remedy)
        located_error.action = self.action
        return located_error


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> ReviewerError:
    """Return an error for an unknown `name` that lists `known_names` and suggests the closest one."""
    names = list(known_names)
    suggestion = "".join(f"Did you mean {match!r}? " for match in get_close_matches(name, names, n=1))
    choices = f"Choose from: {', '.join(names)}." if names else "There are none yet."
    return ReviewerError(f"Unknown {kind} {name!r}.", suggestion + choices)
