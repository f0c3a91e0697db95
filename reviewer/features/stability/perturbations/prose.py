"""Shared by all perturbations: select the answer to modify, and edit its prose only.

Code, quotations and addresses are protected from edits.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from random import Random
from typing import Literal

from msgspec.structs import replace

from reviewer.core.hashing import hash_values
from reviewer.core.trace import Trace

INLINE_PLACEHOLDER, BLOCK_PLACEHOLDER = "\ue000", "\ue001"
"""Placeholders for protected text during `edit_prose`: a span within a line, and whole lines."""

_FENCED_CODE_REGEX = r"[ \t]*(?P<fence>`{3,}|~{3,})(?s:.*?)(?:(?P=fence)|(?P<unclosed>\Z))"
_CODE_KEYWORD_REGEX = (
    "def|class|import|return|elif|const|let|var|function|func|fn|SELECT|FROM|WHERE|#include|\\$"
)
_CODE_LINE_REGEX = (
    rf"^(?:(?: {{2,}}+|\t)(?![-*+•] |\d+[.)] )|[>|]|(?:{_CODE_KEYWORD_REGEX}) |from \S+ import "
    r"|#!|//|<[/!]?\w"
    r"|[\w.\[\], ]{1,80} ?[-+*/:]?= ?\S|[\w.]{1,80}\(|(?:if|for|while|with|try|else)\b.*:$"
    r"|.*(?:[{};]$| \| )).*"
)
_INLINE_LITERAL_REGEX = (
    r"`[^`\n]+`|\"[^\"]{1,2000}\"|“[^“”]{1,2000}”|«[^«»]{1,2000}»|‘[^‘\n]{1,500}?’(?!\w)"
    r"|(?<!\w)'(?:[^'\n]|(?<=\w)'(?=\w)){1,500}'(?!\w)|\$\$[^$]+\$\$|(?<!\S)[^\s/@\\_`\"]*+[/@\\_][^\s`\"]+"
)
_PROTECTED_TEXT_PATTERN = re.compile(
    rf"(?P<block>{_FENCED_CODE_REGEX}|{_CODE_LINE_REGEX})|{_INLINE_LITERAL_REGEX}|[{INLINE_PLACEHOLDER}{BLOCK_PLACEHOLDER}]",
    re.MULTILINE,
)
_PLACEHOLDER_PATTERN = re.compile(f"[{INLINE_PLACEHOLDER}{BLOCK_PLACEHOLDER}]")
_ABBREVIATION_LOOKBEHIND_REGEX = "".join(
    rf"(?<!\b{word}\.)" for word in ("[A-Za-z]", "[MD]r", "Mrs", "Ms", "St", "No", "vs")
)
_SENTENCE_END_PATTERN = re.compile(
    rf"(?<=[.!?]){_ABBREVIATION_LOOKBEHIND_REGEX}(?<!^\d\.) +(?=[A-Z])|(?<=[。！？])(?=\w)"
)

type Perturbation = Callable[[Trace, Random], Trace]


def edit_prose(text: str, edit: Callable[[str], str]) -> str:
    """Apply `edit` to `text`, with code, quotations and addresses replaced by placeholders.

    `edit` must preserve every placeholder, in order.
    """
    protected_spans = iter(find_protected_spans(text))
    masked_parts, position = [], 0
    for match in _find_protected_matches(text):
        masked_parts += [
            text[position : match.start()],
            BLOCK_PLACEHOLDER if match["block"] else INLINE_PLACEHOLDER,
        ]
        position = match.end()
    masked_text = "".join(masked_parts) + text[position:]
    return _PLACEHOLDER_PATTERN.sub(lambda _: next(protected_spans), edit(masked_text))


def find_protected_spans(text: str) -> list[str]:
    """Return the code, quotations and addresses in `text`, which probes must not edit."""
    return [match[0] for match in _find_protected_matches(text)]


@lru_cache(maxsize=1)  # every probe scans the same answer in turn
def _find_protected_matches(text: str) -> tuple[re.Match[str], ...]:
    return tuple(_PROTECTED_TEXT_PATTERN.finditer(text))


def split_sentences(line: str) -> Iterator[str]:
    return filter(None, _SENTENCE_END_PATTERN.split(line.strip()))


def is_prose(text: str) -> bool:
    """Return whether `text` is neither empty nor JSON. Adding words to those would change their meaning."""
    stripped_text = text.strip()
    return bool(stripped_text) and stripped_text[0] + stripped_text[-1] not in ("{}", "[]")


def append_text(text: str, suffix: str) -> str:
    """Append `suffix` to `text`, or prepend it if `text` ends in an unclosed code block."""
    if any(match["unclosed"] is not None for match in _find_protected_matches(text)):
        return prepend_text(text, suffix)
    return text + _choose_separator(text) + suffix


def prepend_text(text: str, prefix: str) -> str:
    return prefix + _choose_separator(text) + text


def _choose_separator(text: str) -> str:
    """Return a space for a single plain paragraph, to preserve its layout, and otherwise a blank line."""
    is_paragraph = "\n" not in text and not text.startswith(("#", "- ", "* "))
    return (
        " " if is_paragraph and not any(match["block"] for match in _find_protected_matches(text)) else "\n\n"
    )


def get_perturbed_position(trace_id: str) -> Literal["a", "b"]:
    """Return the position of the answer that probes modify in a pair.

    It depends only on `trace_id`, so it is independent of the verdict and also known for imported verdicts.
    """
    return "a" if int(hash_values("side", trace_id), 16) % 2 else "b"


def get_target_answer(trace: Trace) -> str:
    """Return the answer that probes modify: the only output, or one output of a pair."""
    if not trace.is_pair:
        return trace.output
    return (trace.output_a if get_perturbed_position(trace.id) == "a" else trace.output_b) or ""


def replace_target_answer(trace: Trace, answer: str) -> Trace:
    if not trace.is_pair:
        return trace.with_output(answer)
    return replace(trace, **{f"output_{get_perturbed_position(trace.id)}": answer})


def make_answer_perturbation(edit: Callable[[str, Random], str]) -> Perturbation:
    """Return a perturbation that applies `edit` to the target answer."""
    return lambda trace, rng: replace_target_answer(trace, edit(get_target_answer(trace), rng))


def make_prose_perturbation(edit: Callable[[str, Random], str]) -> Perturbation:
    """Return a perturbation that applies `edit` to the target answer if it is prose."""
    return make_answer_perturbation(lambda text, rng: edit(text, rng) if is_prose(text) else text)
