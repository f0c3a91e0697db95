"""The schema of a `[judges.NAME]` table in the rubric, and the provider registry."""

import json
import math
import re
from importlib import import_module
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error

NormalizedScore = Annotated[float, Meta(ge=0, le=1)]
NonNegativeFloat = Annotated[float, Meta(ge=0)]
NonNegativeInt = Annotated[int, Meta(ge=0)]

RULE_NAMES = (
    "equals", "required_text", "forbidden_text", "required_regex", "forbidden_regex", "json_schema", "number",
    "required_tools", "forbidden_tools", "expected_tools", "max_steps", "trajectory", "end_state", "relevant",
    "max_cost", "max_seconds", "max_words",
)  # fmt: skip
"""The keys of `Rules` that define a rule. The other keys configure how a rule is applied."""

ESCALATE_TO_RATERS = "people"
"""The `escalate_to` value that sends a panel's disagreements to raters."""

StructuredOutput = Literal["json_schema", "json_object", "none"]
_KEYS_BY_PARSER_TYPE = {"regex": ("pattern",), "json": ("path",), "tag": ("name",), "tool": ("path", "name")}
_REMEDY_BY_RESERVED_PARAMETER = {
    "model": "Set `model` in the judge's table.",
    "messages": "Use prompt_file.",
    "system": "Use system_file.",
    "stream": "Remove it: replies are read whole.",
}

Concurrency = Annotated[int, Meta(ge=1, le=512)]
RepeatCount = Annotated[int, Meta(ge=1, le=25)]

PROVIDERS = {
    "anthropic": "reviewer.judges.providers.anthropic:AnthropicJudge",
    "openai": "reviewer.judges.providers.openai:OpenAIJudge",
    "rules": "reviewer.judges.rules.judge:RulesJudge",
    "python": "reviewer.judges.python_judge:PythonJudge",
    "panel": "reviewer.judges.aggregation:PanelJudge",
}
"""The provider registry: each `provider` value and its `Judge` class, as `module:class`.

Parsing a rubric imports the modules that it names, so they must import anything slow with `lazy import`.
"""


class Rules(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The checks that a `rules` judge applies to a trace."""

    equals: str | None = None
    required_text: tuple[str, ...] = ()
    forbidden_text: tuple[str, ...] = ()
    required_regex: tuple[str, ...] = ()
    forbidden_regex: tuple[str, ...] = ()
    case_sensitive: bool = False
    json_schema: Any = None  # a table, or JSON text

    number: float | None = None
    tolerance: NonNegativeFloat = 0.0
    relative_tolerance: NonNegativeFloat = 0.0

    required_tools: tuple[str, ...] = ()
    forbidden_tools: tuple[str, ...] = ()
    expected_tools: tuple[str, ...] = ()
    max_steps: NonNegativeInt | None = None
    trajectory: Any = None  # a list of tool names, or of tables with a name and arguments
    trajectory_match: Literal["strict", "unordered", "subset", "superset"] = "strict"
    match_arguments: bool = True

    end_state: Any = None
    state_field: str = "metadata.end_state"
    relevant: tuple[str, ...] = ()
    retrieved_field: str = "metadata.retrieved"
    k: Annotated[int, Meta(ge=1)] = 5

    max_cost: NonNegativeFloat | None = None
    cost_field: str = "metadata.cost"
    max_seconds: NonNegativeFloat | None = None
    seconds_field: str = "metadata.latency"

    max_words: Annotated[int, Meta(ge=1)] | None = None
    # Subtracted from the score at twice `max_words`, and proportionally below that.
    length_penalty: NormalizedScore = 0.5
    pass_score: NormalizedScore = 1.0

    from_trace: dict[str, str] = {}  # rule name -> trace field that holds its expected value

    def __post_init__(self) -> None:
        for name in self.from_trace:
            if name not in RULE_NAMES:
                raise make_unknown_name_error("rule", name, RULE_NAMES).prepend_location("from_trace")

    @property
    def configured_rule_names(self) -> list[str]:
        return [name for name in RULE_NAMES if getattr(self, name) not in (None, ())]

    @property
    def is_empty(self) -> bool:
        return not (self.configured_rule_names or self.from_trace)


class JudgeSettings(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Base of every provider's settings. Callers read these capabilities and do not test the class.

    Subclasses declare `only` and `criteria` themselves, because the order of fields is serialized.
    """

    provider: ClassVar[str]
    is_data_only: ClassVar[bool] = False  # names no code, endpoint or key, so a shared rubric may keep it

    @property
    def referenced_criteria(self) -> list[str]:
        """The criteria that these settings mention."""
        return [*getattr(self, "only", ()), *getattr(self, "criteria", ())]

    @property
    def model_settings(self) -> ModelSettings | None:
        """These settings if the judge prompts a language model, otherwise None."""
        return None

    @property
    def panel_settings(self) -> PanelSettings | None:
        """These settings if the judge combines the verdicts of other judges, otherwise None."""
        return None

    @property
    def escalation_target(self) -> str:
        """The judge name, or `ESCALATE_TO_RATERS`, that receives undecided traces. Empty if there is none."""
        return ""

    def supports_criterion(self, criterion: Criterion) -> bool:
        only = getattr(self, "only", ())
        return not only or criterion.name in only

    def list_expectation_paths(self, criterion_name: str) -> list[str]:
        """List the trace fields from which the judge reads expected values for `criterion_name`."""
        return []

    def to_toml_table(self) -> dict[str, Any]:
        """Return the settings as a `rubric.toml` table."""
        return {"provider": self.provider, **msgspec.json.decode(msgspec.json.encode(self))}


class StochasticJudgeSettings(JudgeSettings, frozen=True, kw_only=True):
    """The settings of a judge whose verdict may vary between calls or with presentation order."""

    only: tuple[str, ...] = ()  # the criteria to judge; by default all
    both_orders: bool = True
    repeats: RepeatCount = 1

    def get_repetition_inputs(self, criterion: Criterion) -> dict[str, object]:
        """Return the fingerprint inputs that set how often and in which orders a trace is judged."""
        return {"repeats": self.repeats, "both_orders": self.both_orders and criterion.is_pairwise}


class PythonSettings(StochasticJudgeSettings, frozen=True, kw_only=True):
    """The settings of a judge that calls a user's Python function."""

    provider = "python"

    function: str
    concurrency: Concurrency = 1
    time_limit: Annotated[float, Meta(gt=0, le=86_400)] = 300.0  # seconds per call

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", self.function):
            raise ReviewerError(
                f"{self.function!r} does not name a function.",
                'Write function = "my_judge:judge" for `judge` in my_judge.py.',
            )


class TokenPrice(Struct, frozen=True, omit_defaults=True):
    """Prices in dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None


class FewShotExample(Struct, frozen=True, omit_defaults=True):
    """A worked example that is shown only to the judge."""

    text: str
    value: str
    reason: str = ""
    trace: str = ""  # id of the source trace, which must be excluded from scoring


class ReplyParser(Struct, frozen=True, omit_defaults=True):
    """Where the answer is in a model's reply."""

    type: Literal["regex", "json", "tag", "tool"]
    pattern: str = ""  # regex: the answer is its first group, or else the whole match
    path: str = ""  # json and tool: dotted keys and indexes
    name: str = ""  # the tag, or optionally the tool

    def __post_init__(self) -> None:
        required_key, *optional_keys = _KEYS_BY_PARSER_TYPE[self.type]
        if not getattr(self, required_key).strip("$.[]'\" "):
            raise ReviewerError(f"A {self.type} parser needs `{required_key}`.", "Add it.")
        for key in ("pattern", "path", "name"):
            if getattr(self, key) and key not in (required_key, *optional_keys):
                raise ReviewerError(f"A {self.type} parser has no `{key}`.", "Remove it.")


class ReplySettings(Struct, frozen=True, omit_defaults=True):
    """How a reply becomes a verdict on one criterion."""

    parser: ReplyParser | None = None
    threshold: float | None = None
    score_range: tuple[float, ...] = ()  # the worst number and the best
    value_map: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise ReviewerError(f"threshold must be finite, got {self.threshold}.", "Write a number.")
        if not self.score_range:
            return
        bounds = self.score_range
        if len(bounds) != 2 or bounds[0] == bounds[1] or not all(map(math.isfinite, bounds)):
            raise ReviewerError(
                f"score_range must be two different numbers, got {list(bounds)}.", "Write [worst, best]."
            )
        if self.threshold is not None and not min(bounds) <= self.threshold <= max(bounds):
            raise ReviewerError(f"threshold {self.threshold:g} is outside score_range.", "Correct one.")


class CriterionPromptSettings(Struct, frozen=True, omit_defaults=True):
    """Prompt content for one criterion that raters do not read, and overrides of `ReplySettings`."""

    guidance: str = ""
    examples: tuple[FewShotExample, ...] = ()
    parser: ReplyParser | None = None
    threshold: float | None = None
    score_range: tuple[float, ...] = ()
    value_map: dict[str, str] = {}


class ModelSettings(StochasticJudgeSettings, frozen=True, kw_only=True):
    """The settings shared by judges that prompt a language model."""

    cache_read_rate: ClassVar[float] = 1  # cached token price / input token price, if `price` has no `cached`

    model: str
    base_url: str = ""
    api_key_env: str = ""
    effort: Literal["default", "low", "medium", "high", "xhigh", "max"] = "default"
    max_tokens: Annotated[int, Meta(ge=1, le=64_000)] = 4096
    concurrency: Concurrency = 8
    price: TokenPrice | None = None
    prompt_file: str = ""
    system_file: str = ""
    variables: dict[str, str] = {}  # placeholder -> trace field
    allow_empty: tuple[str, ...] = ()  # the placeholders for which a trace may have no value
    braces: Literal["single", "double"] | None = None  # the placeholder syntax; by default it is detected
    parser: ReplyParser | None = None
    threshold: float | None = None
    score_range: tuple[float, ...] = ()
    value_map: dict[str, str] = {}
    structured_output: StructuredOutput | None = None
    request: dict[str, Any] = {}  # merged into the request body
    criteria: dict[str, CriterionPromptSettings] = {}

    def __post_init__(self) -> None:
        self._validate_prompt_keys()
        self._validate_request()
        # Neither message includes the value, which may contain an API key.
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            raise ReviewerError(
                "api_key_env is not the name of an environment variable.",
                'Write a name such as "MY_KEY", and keep the key itself out of this file.',
            )
        if self.base_url and not re.fullmatch(
            r"https?://(\[[\w:]+\]|[\w.-]+)(:\d+)?(/[^\s?#]*)?", self.base_url
        ):
            raise ReviewerError(
                "base_url is not a plain HTTP or HTTPS URL.",
                'Write one such as "http://localhost:8080/v1", with no password, key or query in it.'
                + (" Azure's api-version goes in api_version." if "api-version" in self.base_url else ""),
            )

    def _validate_prompt_keys(self) -> None:
        for key in ("system_file", "variables", "allow_empty", "braces"):
            if getattr(self, key) and not self.prompt_file:
                raise ReviewerError(f"{key} needs prompt_file.", "Name the file of the user prompt.")
        for criterion_name in ("", *self.criteria):
            parser = self.resolve_reply_settings(criterion_name).parser
            if parser and parser.type == "tool" and "tools" not in self.request:
                raise ReviewerError(
                    "A tool parser needs a tool to call.", "Define it in request.tools, in the API's form."
                )
            if parser and parser.type != "json" and self.output_format == "json_schema":
                raise ReviewerError(
                    f"A {parser.type} parser cannot read a reply that follows a JSON schema.",
                    'Set structured_output = "none".',
                )

    def _validate_request(self) -> None:
        for key in self.request.keys() & _REMEDY_BY_RESERVED_PARAMETER:
            raise ReviewerError(f"request.{key} cannot be set.", _REMEDY_BY_RESERVED_PARAMETER[key])
        for key in self.request.keys() & {"max_tokens", "max_completion_tokens", "n"}:
            if type(self.request[key]) is not int or self.request[key] < 1:
                raise ReviewerError(f"request.{key} must be a positive whole number.", "Correct it.")
        try:
            json.dumps(self.request, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ReviewerError(f"request is not valid as JSON: {error}.", "Put a date in quotes.") from None

    @property
    def output_format(self) -> StructuredOutput:
        """The format that a verdict request demands of the reply."""
        return self.structured_output or ("none" if self.prompt_file else "json_schema")

    @property
    def max_output_tokens(self) -> int:
        """The most tokens that one call can generate, with the overrides in `request`."""
        limits = [self.request[key] for key in ("max_tokens", "max_completion_tokens") if key in self.request]
        return int(max(limits, default=self.max_tokens) * self.request.get("n", 1))

    @property
    def price_list(self) -> str:
        """The id in genai-prices of the provider that bills the calls, or "" to infer it."""
        return ""

    def supports_criterion(self, criterion: Criterion) -> bool:
        """If only some criteria have a parser and `only` is not set, return whether this is one of them."""
        parsed_names = [name for name, overrides in self.criteria.items() if overrides.parser]
        if self.prompt_file and parsed_names and not (self.only or self.parser):
            return criterion.name in parsed_names
        return super().supports_criterion(criterion)

    def resolve_reply_settings(self, criterion_name: str) -> ReplySettings:
        """Return the top-level reply settings, overridden key by key by those of `criterion_name`."""
        overrides = self.criteria.get(criterion_name, CriterionPromptSettings())
        return ReplySettings(
            overrides.parser or self.parser,
            self.threshold if overrides.threshold is None else overrides.threshold,
            overrides.score_range or self.score_range,
            overrides.value_map or self.value_map,
        )

    @property
    def model_settings(self) -> ModelSettings:
        return self

    @property
    def default_key_source(self) -> str:
        """The source of the credentials when neither `api_key_env` nor `base_url` is set."""
        return f"{self.provider.upper()}_API_KEY"


class RulesSettings(Rules, JudgeSettings, frozen=True, kw_only=True):
    """The settings of a `rules` judge: top-level rules for all criteria, and per-criterion overrides."""

    provider = "rules"
    is_data_only = True

    only: tuple[str, ...] = ()
    criteria: dict[str, Rules] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_empty and all(rules.is_empty for rules in self.criteria.values()):
            raise ReviewerError("There are no rules.", 'Add one, such as required_text = ["refund"].')

    def list_expectation_paths(self, criterion_name: str) -> list[str]:
        return list(self.resolve_rules(criterion_name).from_trace.values())

    def supports_criterion(self, criterion: Criterion) -> bool:
        is_selected = super().supports_criterion(criterion)
        is_scorable = criterion.is_ordered or criterion.is_pairwise
        return is_selected and is_scorable and not self.resolve_rules(criterion.name).is_empty

    def resolve_rules(self, criterion_name: str) -> Rules:
        """Return the top-level rules, overridden key by key by those of `criterion_name`."""
        overrides = self.criteria.get(criterion_name, Rules())
        overridden_keys = msgspec.to_builtins(overrides)
        values = {
            key: getattr(overrides if key in overridden_keys else self, key)
            for key in overrides.__struct_fields__
        }
        return Rules(**values)


class LinearCombination(Struct, frozen=True, omit_defaults=True):
    """A weighted sum of members' verdicts, mapped to the values of one criterion by thresholds."""

    weights: dict[str, float]
    cuts: tuple[float, ...] = ()  # one fewer than the values; a sum at or above a cut takes the higher value
    intercept: float = 0.0
    use: Literal["score", "value"] = "score"  # the member's score, or its value's position from 0 to 1
    fill: dict[str, float] = {}  # imputed value for a member that gave none
    unsure: tuple[float, ...] = ()  # (low, high): a sum in this range is escalated
    # A blend has no cuts. It averages the distributions of gold that its members' verdicts imply.
    prior: dict[str, NormalizedScore] = {}  # value -> its frequency in gold
    distributions: dict[str, dict[str, dict[str, NormalizedScore]]] = {}  # member -> verdict -> gold value
    prior_discount: NormalizedScore = 0.0  # the multiple of `prior` subtracted before a value is selected
    min_confidence: NonNegativeFloat | None = None  # a verdict at or below this confidence is escalated
    max_error: NormalizedScore | None = None  # the error rate for which `min_confidence` was calibrated

    def __post_init__(self) -> None:
        if not self.weights:
            raise ReviewerError("weights is empty.", "Set a weight for at least one member.")
        if list(self.cuts) != sorted(self.cuts):
            raise ReviewerError(f"cuts must be in ascending order, got {list(self.cuts)}.", "Sort them.")
        if len(self.unsure) not in (0, 2):
            raise ReviewerError(f"unsure must have 2 values, got {list(self.unsure)}.", "Write [low, high].")


class PanelSettings(JudgeSettings, frozen=True, kw_only=True):
    """The settings of a judge that combines the verdicts of other judges."""

    provider = "panel"

    members: tuple[str, ...]
    combine: Literal["majority", "median"] = "majority"
    escalate_to: str = ""  # a judge name, or ESCALATE_TO_RATERS
    only: tuple[str, ...] = ()
    criteria: dict[str, LinearCombination] = {}

    def __post_init__(self) -> None:
        if not self.members or len(set(self.members)) < len(self.members):
            raise ReviewerError(
                f"members must be non-empty and unique, got {list(self.members)}.", "List each judge once."
            )
        for criterion_name, combination in self.criteria.items():
            if unknown_names := combination.weights.keys() - self.members:
                raise ReviewerError(
                    f"criteria.{criterion_name}.weights names {min(unknown_names)!r}, which is not a member.",
                    "Add that judge to members.",
                )

    @property
    def panel_settings(self) -> PanelSettings:
        return self

    @property
    def escalation_target(self) -> str:
        return self.escalate_to

    def list_voters(self, criterion_name: str) -> list[str]:
        """List the members that vote on `criterion_name`: those with a weight, or all if none has one."""
        return sorted(
            self.criteria[criterion_name].weights if criterion_name in self.criteria else self.members
        )


def load_judge_class(provider: str) -> Any:
    """Import the `Judge` class of `provider`. It is untyped here, since `judges` is a higher layer."""
    module_name, _, class_name = PROVIDERS[provider].partition(":")
    return getattr(import_module(module_name), class_name)
