"""Output of a result as JSON, terminal text, an HTML page or Markdown."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from reviewer.cli.options import is_redaction_enabled
from reviewer.cli.output import print_json, print_message, print_redaction_summary, print_renderable
from reviewer.core.errors import ReviewerError
lazy from reviewer.core.files import write_text_atomic
lazy from reviewer.core.redaction import ExportRedactor
lazy from reviewer.features.project.project import open_project
lazy from reviewer.features.project.redaction import create_redactor
lazy from reviewer.render.document import Block
lazy from reviewer.render.html import render_html
lazy from reviewer.render.markdown import render_markdown
lazy from reviewer.render.redaction import redact_blocks
lazy from reviewer.render.terminal import DocumentRenderable

STDOUT_PATH = Path("-")


def require_single_stdout_format(as_json: bool, markdown_path: Path | None) -> None:
    if as_json and markdown_path == STDOUT_PATH:
        raise click.UsageError("Give --json or --markdown, not both, unless --markdown names a file.")


def print_result(result: object, blocks: Sequence[Block], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_blocks(blocks)


def print_blocks(blocks: Sequence[Block]) -> None:
    print_renderable(DocumentRenderable(blocks))


def create_command_redactor() -> ExportRedactor:
    """Return a redactor that follows `--no-redact`, with the pseudonyms of the current project, if any."""
    with suppress(ReviewerError), open_project() as project:  # `kappa` and `check --gold` need no project
        return create_redactor(project, is_enabled=is_redaction_enabled())
    return ExportRedactor(is_enabled=is_redaction_enabled())


def write_html_file(path: Path, title: str, blocks: Sequence[Block], subtitle: str = "") -> None:
    redactor = create_command_redactor()
    title, subtitle = redactor.redact_result((title, subtitle))
    write_redacted_file(
        path, render_html(title, redact_blocks(blocks, redactor), subtitle), ".html", redactor
    )


def write_markdown_file(path: Path, title: str, blocks: Sequence[Block]) -> None:
    redactor = create_command_redactor()
    text = render_markdown(redactor.redact_result(title), redact_blocks(blocks, redactor))
    write_redacted_file(path, text, ".md", redactor)


def write_redacted_file(path: Path, text: str, suffix: str, redactor: ExportRedactor) -> None:
    """Write `text`, whose contents have passed through `redactor`, and print what was redacted."""
    write_text_atomic(path, text, suffix)
    if path != STDOUT_PATH:
        print_message(f"Wrote {path}.")
    print_redaction_summary(redactor.counts)
