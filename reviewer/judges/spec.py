"""A judge's current configuration, fingerprint and model family. Loads no SDK and runs no user code."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from reviewer.config.judge_settings import ESCALATE_TO_RATERS, JudgeSettings, ModelSettings, PanelSettings
from reviewer.config.rubric import Rubric
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.hashing import hash_values
from reviewer.core.verdict import IMPORTED_FINGERPRINT, JudgeFileRecord
from reviewer.judges.protocol import Judge, create_judge

_PATTERN_BY_MODEL_FAMILY = {
    "Claude": r"claude|anthropic|haiku|sonnet|opus",
    "GPT": r"(?<!cerebras-)(?:chat)?gpt(?!-?j|-?neo|4all)|o[1345](?!\d)|davinci",
    "Gemini": r"gemini|gemma|palm",
    "DeepSeek": r"deepseek",
    "Llama": r"(?:code)?llama",
    "Mistral": r"mi[sx]tral|ministral|codestral|magistral",
    "Qwen": r"qwen|qwq",
    "Grok": r"grok",
    "Phi": r"phi",
    "Kimi": r"kimi",
    "GLM": r"(?:chat)?glm",
    "Falcon": r"falcon",
    "SmolLM": r"smol(?:lm)?",
}


@dataclass(frozen=True, eq=False)
class JudgeSpec:
    """A named judge with its settings and, for a panel, its resolved members."""

    name: str
    settings: JudgeSettings | None  # None for a judge that has only imported verdicts
    visible_fields: tuple[str, ...] = ()
    module_directory: Path = Path()  # searched first for a Python judge's module
    members: Mapping[str, JudgeSpec] = field(default_factory=dict)  # includes the escalation judge
    file_records: Sequence[JudgeFileRecord] | None = None  # see `Judge.file_records`
    rubric_criteria: tuple[Criterion, ...] = ()
    _fingerprints: dict[Criterion, str] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def implementation(self) -> Judge[Any]:
        """The provider's `Judge`, not loaded. An imported judge has none."""
        assert self.settings is not None
        implementation = create_judge(self.settings, self.module_directory)
        implementation.file_records = self.file_records
        return implementation

    @property
    def model_settings(self) -> ModelSettings | None:
        return self.settings.model_settings if self.settings else None

    @property
    def panel_settings(self) -> PanelSettings | None:
        return self.settings.panel_settings if self.settings else None

    def supports_criterion(self, criterion: Criterion) -> bool:
        """Return whether this judge and all its active members can evaluate `criterion`."""
        is_supported = self.settings is None or self.settings.supports_criterion(criterion)
        return is_supported and all(
            member.supports_criterion(criterion) for member in self.list_active_members(criterion)
        )

    def list_active_members(self, criterion: Criterion) -> list[JudgeSpec]:
        """List the members that a panel's verdict on `criterion` depends on. Empty for other judges."""
        if not (panel := self.panel_settings):
            return []
        names = (*panel.list_voters(criterion.name), panel.escalate_to)
        return [self.members[name] for name in names if name in self.members]

    def walk_judges(self) -> Iterator[JudgeSpec]:
        """Yield this judge and its members, depth first."""
        yield self
        for member in self.members.values():
            yield from member.walk_judges()

    @property
    def is_deterministic(self) -> bool:
        """Whether the same trace always gets the same verdict."""
        return all(judge.settings and judge.implementation.is_deterministic for judge in self.walk_judges())

    @property
    def runs_project_code(self) -> bool:
        return self.settings is not None and self.implementation.runs_project_code

    @property
    def models(self) -> list[str]:
        """The models that it or its members call."""
        return [judge.model_settings.model for judge in self.walk_judges() if judge.model_settings]

    def collect_example_trace_ids(self, criterion: Criterion) -> set[str]:
        """Return the ids of the traces used as few-shot examples, which must be excluded from scoring."""
        if (settings := self.model_settings) and criterion.name in settings.criteria:
            return {example.trace for example in settings.criteria[criterion.name].examples if example.trace}
        return {
            trace_id
            for member in self.list_active_members(criterion)
            for trace_id in member.collect_example_trace_ids(criterion)
        }

    def compute_fingerprint(self, criterion: Criterion) -> str:
        """Return the hash that identifies this version of the judge on `criterion`."""
        if criterion not in self._fingerprints:
            self._fingerprints[criterion] = (
                hash_values(self.build_fingerprint_inputs(criterion))
                if self.settings
                else IMPORTED_FINGERPRINT
            )
        return self._fingerprints[criterion]

    def build_fingerprint_inputs(self, criterion: Criterion) -> dict[str, object]:
        """Return everything that affects a verdict. It is exported, so it contains no endpoint or key."""
        inputs: dict[str, object] = {"kind": criterion.kind, "values": criterion.values}
        if self.members:
            inputs["members"] = {
                member.name: member.compute_fingerprint(criterion)
                for member in self.list_active_members(criterion)
            }
        if self.settings:
            inputs |= self.implementation.get_fingerprint_inputs(criterion, self.visible_fields)
        return inputs


def resolve_judge(
    name: str,
    rubric: Rubric,
    module_directory: Path,
    imported_names: Collection[str] | None = None,
    ancestor_names: tuple[str, ...] = (),
    file_records: Sequence[JudgeFileRecord] | None = None,
) -> JudgeSpec:
    """Resolve the judge `name` and, recursively, its members.

    Raises ReviewerError for a panel that contains itself, or, if `imported_names` is not None, for a name
    that is in neither `rubric` nor `imported_names`.
    """
    if name in ancestor_names:
        raise ReviewerError(
            f"The panel {name!r} is its own member: {' > '.join((*ancestor_names, name))}.",
            "Remove it from members or escalate_to.",
        )
    settings = rubric.judges.get(name)
    if settings is None and imported_names is not None and name not in imported_names:
        error = make_unknown_name_error("judge", name, sorted({*rubric.judges, *imported_names}))
        raise error.prepend_location(f"judges.{ancestor_names[-1]}") if ancestor_names else error
    member_names = []
    if settings and (panel := settings.panel_settings):
        member_names = [*panel.members, *({panel.escalate_to} - {"", ESCALATE_TO_RATERS})]
    members = {
        member_name: resolve_judge(
            member_name, rubric, module_directory, imported_names, (*ancestor_names, name), file_records
        )
        for member_name in member_names
    }
    criteria = tuple(rubric.criteria.values())
    return JudgeSpec(name, settings, rubric.show, module_directory, members, file_records, criteria)


def detect_model_family(model: str) -> str | None:
    """Return the family of `model` ("Claude" for "us.anthropic.claude-haiku-5-5"), or None if unknown.

    A judge tends to favour answers from its own family.
    """
    name = model.casefold()
    return next(
        (
            family
            for family, pattern in _PATTERN_BY_MODEL_FAMILY.items()
            if re.search(f"(?<![a-z])(?:{pattern})(?![a-z])", name)
        ),
        None,
    )
