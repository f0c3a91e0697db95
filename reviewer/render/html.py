"""Render a document as one self-contained HTML file, with no scripts, web fonts or network requests."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from reviewer.core.text import escape_control_characters
from reviewer.render.document import Block, format_number, get_inline_parts


def render_html(title: str, blocks: Sequence[Block], subtitle: str = "") -> str:
    """Return a complete HTML page for `blocks`, with its header dated today."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_sanitize_template_value,
    )
    environment.filters.update(
        type_name=lambda value: type(value).__name__,
        format_number=format_number,
        inline_parts=get_inline_parts,
    )
    template = environment.get_template("page.html")
    return template.render(title=title, subtitle=subtitle, blocks=blocks, today=date.today())


def _sanitize_template_value(value: object) -> object:
    return (
        escape_control_characters(value)
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )
