"""Progress reporting and cancellation for long-running operations."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, int, int | None], None]
"""Called with the activity name, the completed count, and the total (None if unknown)."""


class OperationCancelled(BaseException):
    """Raised by a progress callback to stop the operation. Completed work remains stored.

    Like `asyncio.CancelledError`, it is not an `Exception`, so a handler for judge errors cannot catch it.
    """


def ignore_progress(activity: str, completed: int, total: int | None) -> None:
    """Do nothing. This is the default `ProgressCallback`."""
