"""Compute style spans for JSON, Markdown, code and diffs. Highlighting never adds or removes a character."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any
lazy from difflib import SequenceMatcher

lazy import msgspec
lazy from pygments.lexers import get_all_lexers, get_lexer_by_name

from reviewer.tui.widgets.text_layout import StyleSpan

_MAX_HIGHLIGHTED_CHARACTERS = 200_000  # Markdown past this offset is unstyled, to bound the scan time
_MAX_LEXED_CHARACTERS = 20_000
_MAX_DIFF_WORD_COUNT = 10_000

_JSON_TOKEN_PATTERN = re.compile(
    r'(?P<key>"(?:[^"\\\n]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\\n]|\\.)*+"?)'
    r"|(?P<number>-?\d[\d.eE+-]*|\b(?:true|false|null)\b)"
)
_MARKDOWN_TOKEN_PATTERN = re.compile(
    r"^ {0,8}```(?P<language>[\w+#-]*)[^\n`]*\n(?P<fenced>(?s:.*?))(?:^ {0,8}```|\Z)"
    r"|(?P<strong>^#{1,6} .+|\*\*[^*\n]{1,200}\*\*)|(?P<code>`[^`\n]{1,200}`)"
    r"|(?P<muted></?[A-Za-z_][\w-]{0,40}>)",
    re.MULTILINE,
)
_STYLE_BY_TOKEN_TYPE = {
    "Keyword": "keyword", "String": "string", "Number": "number", "Comment": "muted",
    "Function": "key", "Class": "key", "Tag": "key", "Builtin": "code",
    "Inserted": "good", "Deleted": "bad",
}  # fmt: skip


def has_json_prefix(text: str) -> bool:
    """Return whether `text` starts like a JSON object or array."""
    return bool(re.match(r'\s*(\{\s*["}]|\[\s*[\]\[{"\d-])', text))


def indent_json(text: str) -> str:
    """Indent `text` with one value per line, or return it unchanged if it is not valid JSON.

    Only whitespace changes: `1.50` and duplicate keys are preserved.
    """
    try:
        return msgspec.json.format(text, indent=2)
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return text


def highlight_json(text: str, start: int) -> Iterator[StyleSpan]:
    """Yield spans for the JSON keys, strings and literals in `text`, from offset `start`."""
    return ((*match.span(), match.lastgroup or "") for match in _JSON_TOKEN_PATTERN.finditer(text, start))


def highlight_markdown(text: str, start: int) -> Iterator[StyleSpan]:
    """Yield spans for the headings, bold text, code and tags in `text`, from offset `start`."""
    for match in _MARKDOWN_TOKEN_PATTERN.finditer(text, start, _MAX_HIGHLIGHTED_CHARACTERS):
        if match["fenced"] is None:
            yield *match.span(), match.lastgroup or ""
        else:
            yield match.start(), match.start("fenced"), "muted"
            yield from _highlight_code(match["fenced"], match["language"].lower(), match.start("fenced"))
            yield match.end("fenced"), match.end(), "muted"


def _highlight_code(code: str, language: str, offset: int) -> Iterator[StyleSpan]:
    lexer = _get_lexer(language) if language and len(code) <= _MAX_LEXED_CHARACTERS else None
    if lexer is None:
        yield offset, offset + len(code), "code"
        return
    for _, token, text in lexer.get_tokens_unprocessed(code):
        if style := next((_STYLE_BY_TOKEN_TYPE[name] for name in token if name in _STYLE_BY_TOKEN_TYPE), ""):
            yield offset, offset + len(text), style
        offset += len(text)


@cache
def _get_lexer(language: str) -> Any:
    # An unknown name would make Pygments search every installed package for a plug-in.
    is_known = any(language in aliases for _, aliases, *_ in get_all_lexers(plugins=False))
    return get_lexer_by_name(language) if is_known else None


def compute_diff_spans(left: str, right: str, start: int) -> tuple[list[StyleSpan], list[StyleSpan]] | None:
    """Return the spans of the words that differ in `left` and in `right`, from offset `start`.

    Return None if either text has more than `_MAX_DIFF_WORD_COUNT` words.
    """
    word_lists = [list(re.compile(r"\w+|[^\w\s]").finditer(text, start)) for text in (left, right)]
    if max(map(len, word_lists)) > _MAX_DIFF_WORD_COUNT:
        return None
    matcher = SequenceMatcher(None, [word[0] for word in word_lists[0]], [word[0] for word in word_lists[1]])
    spans: tuple[list[StyleSpan], list[StyleSpan]] = ([], [])
    for opcode, *bounds in matcher.get_opcodes():
        for words, text_spans, (start_index, end_index) in zip(
            word_lists, spans, (bounds[:2], bounds[2:]), strict=True
        ):
            if opcode != "equal" and start_index < end_index:
                text_spans.append((words[start_index].start(), words[end_index - 1].end(), "diff"))
    return spans
