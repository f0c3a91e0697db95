"""A judge's own prompt: its templates, the sources of their variables, and the request for a trace."""

from collections.abc import Callable, Iterator
from pathlib import Path

from reviewer.config.judge_settings import ModelSettings
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.trace import Trace, as_text, build_transcript
from reviewer.judges.rules.matching import get_nested_value
from reviewer.judges.template import PromptTemplate, detect_syntax, parse_template, read_prompt_file

_ANSWER_FIELDS = ("output", "output_a", "output_b")
_TRACE_FIELDS = ("input", *_ANSWER_FIELDS, "reference", "transcript")
_CRITERION_GETTERS: dict[str, Callable[[Criterion], str]] = {
    "criterion.name": lambda criterion: criterion.name,
    "criterion.question": lambda criterion: criterion.question,
    "criterion.guidance": lambda criterion: criterion.guidance,
    "criterion.values": lambda criterion: ", ".join(criterion.values),
}
_SOURCE_CHOICES = (*_TRACE_FIELDS, "metadata.KEY", *_CRITERION_GETTERS)


class CustomPrompt:
    """The parsed `prompt_file` and `system_file` of a judge.

    The constructor raises ReviewerError if a file is unreadable or has an unknown variable.
    """

    def __init__(self, settings: ModelSettings, directory: Path) -> None:
        self._settings = settings
        for name, source in settings.variables.items():
            if not (_is_valid_source(source) or source == "metadata"):
                error = make_unknown_name_error("trace field", source, _SOURCE_CHOICES)
                remedy = f'{error.remedy} For a column of that name, write "metadata.{source}".'
                raise ReviewerError(f"variables.{name}: {error.problem}", remedy)
        paths = filter(None, (settings.prompt_file, settings.system_file))
        self.texts_by_path = {path: read_prompt_file(directory, path) for path in paths}
        self._syntax = settings.braces or detect_syntax(
            "\n".join(self.texts_by_path.values()), self._is_variable
        )
        self.user, self.system = (
            self._parse_file(settings.prompt_file),
            self._parse_file(settings.system_file),
        )
        names = (*self.system.variable_names, *self.user.variable_names)
        self.sources_by_name = {name: self._resolve_source(name) for name in names}
        if not self.trace_sources:
            raise ReviewerError(
                f"{settings.prompt_file} has no placeholder for the trace.",
                "Add one, such as {output} or {{ output }}.",
            )

    @property
    def trace_sources(self) -> list[str]:
        """The trace fields that the templates read."""
        return [source for source in self.sources_by_name.values() if source not in _CRITERION_GETTERS]

    @property
    def depends_on_criterion(self) -> bool:
        return any(source in _CRITERION_GETTERS for source in self.sources_by_name.values())

    def render(self, trace: Trace, criterion: Criterion, show: tuple[str, ...]) -> tuple[str, str]:
        """Return the system prompt and the user prompt for `trace`."""
        return self._render_templates(criterion, lambda source: _read_trace_source(trace, source, show))

    def render_outline(self, criterion: Criterion) -> tuple[str, str]:
        """Like `render`, with `{{ FIELD }}` in place of each trace field."""
        return self._render_templates(criterion, lambda source: f"{{{{ {source} }}}}")

    def list_empty_variables(self, trace: Trace) -> list[str]:
        """List the variables that `trace` has no value for, except those in `allow_empty`."""
        return [
            name
            for name, source in self.sources_by_name.items()
            if source not in (*_CRITERION_GETTERS, "transcript")
            and name not in self._settings.allow_empty
            and not _read_trace_source(trace, source, ()).strip()
        ]

    def is_answer_variable(self, name: str) -> bool:
        """Return whether `name` is the answer under review, which is judged even if it is empty."""
        return self.sources_by_name[name] in _ANSWER_FIELDS

    def describe_variable(self, name: str) -> str:
        source = self.sources_by_name[name]
        return repr(name) if source == name else f"{name!r} ({source})"

    def iter_hidden_variables(self, show: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """Yield each variable that raters cannot see, with the entry of `show` that would reveal it."""
        for name, source in self.sources_by_name.items():
            key = source.removeprefix("metadata.")
            is_visible = any(f"{key}.".startswith(f"{visible_key}.") for visible_key in show)
            if source.partition(".")[0] in ("metadata", "reference") and not is_visible:
                yield name, key.partition(".")[0]

    def validate_criterion(self, criterion: Criterion) -> None:
        """Raise ReviewerError if the templates read answers that the traces of `criterion` do not have."""
        sources = set(self.trace_sources)
        wrong_sources = sources & ({"output"} if criterion.is_pairwise else {"output_a", "output_b"})
        if wrong_sources:
            expected_fields = "output_a and output_b" if criterion.is_pairwise else "output"
            raise ReviewerError(
                f"The prompt reads {min(wrong_sources)}, but the traces of {criterion.name!r} have"
                f" {expected_fields}.",
                'Name the criteria that it answers, as in only = ["NAME"], or correct `variables`.',
            )

    def _render_templates(self, criterion: Criterion, read_source: Callable[[str], str]) -> tuple[str, str]:
        values = {
            name: _CRITERION_GETTERS[source](criterion)
            if source in _CRITERION_GETTERS
            else read_source(source)
            for name, source in self.sources_by_name.items()
        }
        return self.system.render(values), self.user.render(values)

    def _parse_file(self, path: str) -> PromptTemplate:
        try:
            template = parse_template(self.texts_by_path.get(path, ""), self._syntax, self._is_variable)
        except ReviewerError as error:
            raise error.prepend_location(path) from None
        if unknown_names := [name for name in template.variable_names if not self._is_variable(name)]:
            example = unknown_names[0].partition(".")[0]
            raise ReviewerError(
                f"{path}: unknown variable {', '.join(map(repr, unknown_names))}.",
                f'Map each to a trace field, as in variables = {{ {example} = "input" }}.'
                f" The fields are: {', '.join(_SOURCE_CHOICES)}.",
            )
        return template

    def _resolve_source(self, name: str) -> str:
        """Return the source of `name`. A mapping of `item` also applies to `item.key`."""
        variables, (root, separator, rest) = self._settings.variables, name.partition(".")
        return variables.get(name) or variables.get(root, root) + separator + rest

    def _is_variable(self, name: str) -> bool:
        return _is_valid_source(self._resolve_source(name))


def _is_valid_source(source: str) -> bool:
    return source in (*_TRACE_FIELDS, *_CRITERION_GETTERS) or (
        source.startswith(("metadata.", "reference.", "input.")) and not source.endswith(".")
    )


def _read_trace_source(trace: Trace, source: str, show: tuple[str, ...]) -> str:
    """Return a trace field as text: JSON for a list or an object, and "" if it is missing."""
    if source == "transcript":
        return build_transcript(trace, show).text
    field_name, _, path = source.partition(".")
    value = get_nested_value(getattr(trace, field_name), path)
    return "" if value is None else as_text(value)
