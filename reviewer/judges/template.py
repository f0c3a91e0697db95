"""Read a user's prompt file and split it into text and placeholders. A template has no logic.

Two syntaxes exist. In `single`, as in `str.format`, a placeholder is `{name}` and doubled braces are literal.
In `double`, as in Mustache, it is `{{ name }}`. In both, JSON in single braces is literal.
"""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from reviewer.core.errors import ReviewerError

MAX_PROMPT_FILE_BYTES = 2_000_000

_NAME = r"[^\W\d][\w-]*(?:\.[\w-]+)*"
_SINGLE_PLACEHOLDER = re.compile(rf"(?<!\{{)\{{({_NAME})\}}")
_DOUBLE_PLACEHOLDER = re.compile(rf"(?<!\{{)\{{\{{\s*({_NAME})\s*\}}\}}")
_BLOCK_TAG = r"\{%[^\n]*?%\}|\{\{[#/^>][^\n]*?\}\}"
_SINGLE_TOKEN = re.compile(
    rf"(?P<logic>{_BLOCK_TAG})|\{{\{{ +(?P<spaced>{_NAME}) +\}}\}}|\{{\{{|\{{(?P<single>{_NAME})\}}"
    rf"|\{{(?P<formatted>{_NAME})[!:\[][^{{}}\s]*\}}|[{{}}]"
)
_DOUBLE_TOKEN = re.compile(
    rf"\{{\{{\{{\s*(?P<triple>{_NAME})\s*\}}\}}\}}|\{{\{{\s*(?P<double>{_NAME})\s*\}}\}}"
    rf"|\{{(?P<single>{_NAME})\}}"
    rf"""|(?P<logic>{_BLOCK_TAG}|\{{#\s[^{{}}]*\s#\}}|\{{\{{(?!\s*["'][^"'\n]*["']\s*:)[^{{}}\n]+\}}\}})"""
)


class Placeholder(Struct, frozen=True):
    """A variable's position in a template."""

    name: str


class PromptTemplate(Struct, frozen=True):
    """A parsed template."""

    segments: tuple[str | Placeholder, ...] = ()

    @property
    def variable_names(self) -> list[str]:
        names = (segment.name for segment in self.segments if isinstance(segment, Placeholder))
        return list(dict.fromkeys(names))

    def render(self, values: Mapping[str, str]) -> str:
        """Substitute `values` in one pass, so that braces in a value are never expanded."""
        return "".join(
            values[segment.name] if isinstance(segment, Placeholder) else segment for segment in self.segments
        )


def read_prompt_file(directory: Path, relative_path: str) -> str:
    """Return the text of a prompt file, with `\\n` line endings.

    Raises ReviewerError unless it is a visible text file inside `directory`, after resolving symbolic links.
    """
    root = directory.resolve()
    if Path(relative_path).is_absolute() or ".." in Path(relative_path).parts:
        raise ReviewerError(
            f"{relative_path} is not a relative path inside the project directory.",
            "Copy the prompt to a file beside rubric.toml.",
        )
    try:
        path = (root / relative_path).resolve()
        if (
            not path.is_relative_to(root)
            or path.name.startswith(".")
            or ".git" in path.relative_to(root).parts
        ):
            raise ReviewerError(
                f"{relative_path} is hidden, or outside the project directory.",
                "Copy the prompt to a file beside rubric.toml.",
            )
        if not path.is_file():
            raise ReviewerError(
                f"There is no file {relative_path} in {root}.", "The path is relative to rubric.toml."
            )
        if path.stat().st_size > MAX_PROMPT_FILE_BYTES:
            raise ReviewerError(
                f"{relative_path} is larger than {MAX_PROMPT_FILE_BYTES:,} bytes.", "Name the prompt's file."
            )
        content = path.read_bytes()
        text = content.decode("utf-16" if content[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except (OSError, ValueError) as error:
        raise ReviewerError(f"Cannot read {relative_path!r}: {error}.", "Check the path.") from None
    if "\0" in text:
        raise ReviewerError(f"{relative_path} is not UTF-8 text.", "Save it as plain text in UTF-8.")
    return text.replace("\r\n", "\n")


def detect_syntax(text: str, is_variable: Callable[[str], bool]) -> str:
    """Return "double" if a variable is in double braces, else "single" if one is in single braces."""
    double_names, single_names = _DOUBLE_PLACEHOLDER.findall(text), _SINGLE_PLACEHOLDER.findall(text)
    if any(map(is_variable, double_names)):
        return "double"
    return (
        "single" if any(map(is_variable, single_names)) or (single_names and not double_names) else "double"
    )


def parse_template(text: str, syntax: str, is_variable: Callable[[str], bool]) -> PromptTemplate:
    """Parse `text` in `syntax`. Raises ReviewerError for a loop, a condition, a filter or an expression."""
    iter_segments = _iter_single_segments if syntax == "single" else _iter_double_segments
    return PromptTemplate(tuple(segment for segment in iter_segments(text, is_variable) if segment))


def _iter_double_segments(text: str, is_variable: Callable[[str], bool]) -> Iterator[str | Placeholder]:
    """Yield the segments. `{name}` counts too, if it is a variable that is nowhere in double braces."""
    double_names, offset = set(_DOUBLE_PLACEHOLDER.findall(text)), 0
    for match in _DOUBLE_TOKEN.finditer(text):
        if match["logic"]:
            raise _make_logic_error(match)
        if (name := match["single"]) and (name in double_names or not is_variable(name)):
            continue
        yield text[offset : match.start()]
        yield Placeholder(name or match["double"] or match["triple"])
        offset = match.end()
    yield text[offset:]


def _iter_single_segments(text: str, is_variable: Callable[[str], bool]) -> Iterator[str | Placeholder]:
    """Yield the segments. `}}` is an escape, except where it closes braces that were opened singly."""
    open_braces: list[str] = []
    offset = 0
    while match := _SINGLE_TOKEN.search(text, offset):
        yield text[offset : match.start()]
        offset = match.end()
        if match["logic"] or (match["formatted"] and is_variable(match["formatted"])):
            raise _make_logic_error(match)
        if name := match["single"] or match["spaced"]:
            yield Placeholder(name)
        elif match[0] in ("{", "{{"):
            open_braces.append(match[0])
            yield "{"
        elif match[0] == "}":
            is_escaped = not open_braces or open_braces.pop() == "{{"
            offset += is_escaped and text.startswith("}", offset)
            yield "}"
        else:
            yield match[0]
    yield text[offset:]


def _make_logic_error(match: re.Match[str]) -> ReviewerError:
    line_number = match.string.count("\n", 0, match.start()) + 1
    return ReviewerError(
        f"Line {line_number}: {match[0]:.80} is not a plain placeholder.",
        "A template has no loops, conditions, filters, expressions or comments. Put the finished text in a"
        " column of the traces and name it as metadata.KEY, or use a Python judge.",
    )
