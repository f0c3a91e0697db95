"""Conversion of exceptions to a message and an exit code. None maps to 1, which means a failed gate."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import NoReturn

from reviewer.cli.output import EXIT_ERROR, print_message
from reviewer.core.errors import ReviewerError

EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


def configure_process() -> None:
    """Install the handler for unexpected exceptions, and make stdout accept any text."""
    sys.excepthook = _handle_unexpected_error
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe cannot encode all text


@contextmanager
def handle_errors() -> Iterator[None]:
    """Turn an expected exception in the block into a message and an exit code, with no traceback."""
    try:
        yield
    except ReviewerError as error:
        _exit_with_message(f"Error: {error.problem}\n{error.remedy}".strip())
    except KeyboardInterrupt:
        _exit_with_message("\nStopped.", EXIT_INTERRUPTED)
    except BrokenPipeError:
        _exit_with_message("", EXIT_BROKEN_PIPE)
    except SystemExit as exit_request:
        if isinstance(exit_request.__context__, BrokenPipeError):  # Rich exits on a broken pipe
            _exit_with_message("", EXIT_BROKEN_PIPE)
        raise
    except OSError as error:
        path_prefix = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path, its permissions and the free space."
        _exit_with_message(f"Error: {path_prefix}{error.strerror or error}.\n{remedy}")
    except UnicodeEncodeError as error:
        text = error.object[max(0, error.start - 20) : error.end + 20]
        _exit_with_message(
            f"Error: {text} is not valid {error.encoding} text.\nType it again, in a UTF-8 terminal."
        )
    except MemoryError:
        _exit_with_message(
            "Error: Out of memory.\nClose other programs, or work on a part of the input at a time."
        )
    except EOFError as error:  # click would treat it as Ctrl-D
        _handle_unexpected_error(EOFError, error, error.__traceback__)


def _handle_unexpected_error(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> NoReturn:
    if sys.flags.dev_mode:
        sys.__excepthook__(error_type, error, traceback)
    _exit_with_message(
        f"Error: Something unexpected stopped the command: {error_type.__name__}: {error}\n"
        "`reviewer doctor` says whether the project is corrupt. If it is not, this is a bug in reviewer:"
        " run the command again with PYTHONDEVMODE=1, and report what it prints."
    )


def _exit_with_message(message: str, exit_code: int = EXIT_ERROR) -> NoReturn:
    with suppress(OSError):
        if message:
            print_message(message)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # otherwise Python flushes again at exit, prints a warning and changes the exit code
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(exit_code)
