"""Options and parameter types that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
lazy from click.shell_completion import CompletionItem

from reviewer.core.errors import ReviewerError
lazy from reviewer.core.files import require_replaceable
lazy from reviewer.features.project.judge_versions import list_completion_names
lazy from reviewer.features.project.project import open_project

_REDACTION_META_KEY = "reviewer.redact"


class _CompletableName(click.types.StringParamType):
    """The name of a judge, rater or criterion, with shell completion from the project."""

    name = "name"

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        """Complete the last name of a comma-separated list such as `ana,b`."""
        try:
            with open_project() as project:
                names = list_completion_names(project)[self.kind]
        except ReviewerError, OSError:  # the command itself reports the error
            return []
        preceding_names, comma, prefix = incomplete.rpartition(",")
        return [
            CompletionItem(preceding_names + comma + name)
            for name in names
            if name.startswith(prefix) and name.isprintable()
        ]


JUDGE_NAME_TYPE, RATER_NAME_TYPE, CRITERION_NAME_TYPE = (
    _CompletableName("judge"),
    _CompletableName("rater"),
    _CompletableName("criterion"),
)


class FiniteFloatRange(click.FloatRange):
    """A float range that rejects NaN and infinity. NaN compares false, so click's range accepts it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class OutputFile(click.Path):
    """An output path of one file type. A file that must not be replaced is rejected before any work."""

    def __init__(self, suffix: str) -> None:
        super().__init__(dir_okay=False, path_type=Path)
        self.suffix = suffix

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(str(super().convert(value, param, ctx)))
        require_replaceable(path, self.suffix)
        return path


def parse_comma_list(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    """Flatten option values that are comma-separated, repeated, or both. Used as a click callback."""
    return tuple(name.strip() for text in values for name in text.split(",") if name.strip())


def combine_options[CommandT: Callable[..., Any]](
    *options: Callable[[Any], Any],
) -> Callable[[CommandT], CommandT]:
    """Combine `options` into one decorator."""

    def add_options(command: CommandT) -> CommandT:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


judge_argument = click.argument("name", type=JUDGE_NAME_TYPE)
judge_option = click.option(
    "--judge", type=JUDGE_NAME_TYPE, help="The judge. Optional where there is only one."
)
criteria_option = click.option(
    "--criterion",
    "criteria",
    type=CRITERION_NAME_TYPE,
    multiple=True,
    help="Only this criterion. May be repeated.",
)


def _store_redaction_choice(context: click.Context, _option: click.Parameter, no_redact: bool) -> None:
    context.meta[_REDACTION_META_KEY] = not no_redact


def is_redaction_enabled() -> bool:
    """Return False if the running command was given `--no-redact`."""
    context = click.get_current_context(silent=True)
    return context is None or bool(context.meta.get(_REDACTION_META_KEY, True))


def redact_option[CommandT: Callable[..., Any]](command: CommandT) -> CommandT:
    """Add `--no-redact` to `command` unless it has it. `is_redaction_enabled` returns its value."""
    if any(option.name == "no_redact" for option in getattr(command, "__click_params__", ())):
        return command
    return click.option(
        "--no-redact", is_flag=True, expose_value=False, callback=_store_redaction_choice,
        help="Keep credentials, email addresses and phone numbers in what is written.",
    )(command)  # fmt: skip


html_option = combine_options(
    click.option("--html", type=OutputFile(".html"), help="Also write a self-contained page."), redact_option
)
markdown_option = combine_options(
    click.option(
        "--markdown", type=OutputFile(".md"), is_flag=False, flag_value="-", metavar="[FILE]",
        help="Print Markdown, for a pull request; or also write it to FILE.",
    ),
    redact_option,
)  # fmt: skip
