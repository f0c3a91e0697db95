"""Redaction of a document's blocks, before they are written to a page."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.redaction import ExportRedactor
from reviewer.render.document import Block, PreformattedText, StyledText, get_inline_parts


def redact_blocks(blocks: Sequence[Block], redactor: ExportRedactor) -> list[Block]:
    """Replace credentials, email addresses and phone numbers. Any block may quote metadata."""
    return [_redact_node(block, redactor) for block in blocks] if redactor.is_enabled else list(blocks)


def _redact_node(node: Any, redactor: ExportRedactor) -> Any:
    if isinstance(node, str):
        return redactor.redact_result(node)
    if isinstance(node, PreformattedText):
        # A diff may split one value over several styled parts.
        parts = get_inline_parts(node.line)
        texts = redactor.redact_fragments([part if isinstance(part, str) else part.text for part in parts])
        line = tuple(
            text if isinstance(part, str) else StyledText(text, getattr(part, "style", ""))
            for part, text in zip(parts, texts, strict=True)
        )
        return replace(node, line=line, title=redactor.redact_result(node.title))
    match node:
        case (StyledText(label, "muted") as label_part, str(value), *other_parts) if isinstance(node, tuple):
            # A slice's name: its metadata key decides whether digits are a phone number.
            return (
                _redact_node(label_part, redactor),
                redactor.redact_field(label.strip(), value),
                *_redact_node(other_parts, redactor),
            )
    if isinstance(node, list | tuple):
        return type(node)(_redact_node(child, redactor) for child in node)
    if isinstance(node, Struct):
        return replace(
            node, **{name: _redact_node(getattr(node, name), redactor) for name in node.__struct_fields__}
        )
    return node
