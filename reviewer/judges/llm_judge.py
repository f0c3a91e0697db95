"""The base class of LLM judges, the model calls for a job, and the verdict from their responses."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any, cast
lazy from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from reviewer.config.judge_settings import ModelSettings, StructuredOutput, load_judge_class
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.verdict import Verdict
from reviewer.judges.protocol import Judge
from reviewer.judges.requests import BatchClient, JudgeJob, ModelCall, ModelRequest, ModelResponse, Provider
lazy from reviewer.core.hashing import hash_values
lazy from reviewer.core.trace import Trace, Transcript, TranscriptPart, build_transcript
lazy from reviewer.judges.aggregation import aggregate_verdicts, list_presentations
lazy from reviewer.judges.custom_prompt import CustomPrompt
lazy from reviewer.judges.prompt import build_custom_request, build_verdict_request
lazy from reviewer.judges.reply_parser import parse_verdict, validate_reply_settings
lazy from reviewer.judges.spec import JudgeSpec

# These shape a verdict, and would spoil the reply to an auxiliary request.
_VERDICT_ONLY_PARAMETERS = frozenset((
    "tools", "tool_choice", "parallel_tool_calls", "response_format", "output_config", "stop",
    "stop_sequences", "logprobs", "top_logprobs", "logit_bias", "n",
))  # fmt: skip
_OUTPUT_FORMAT_PATTERN = re.compile(
    r"response.format|json.schema|json.object|json.mode|output_config(?!.effort)|output.format|structured.output",
    re.IGNORECASE,
)


class ModelJudge[SettingsT: ModelSettings](Judge[SettingsT]):
    """Base of the providers that prompt a model. The runner adds retries, caching and cost limits."""

    @abstractmethod
    def build_request_body(self, request: ModelRequest) -> dict[str, Any]:
        """Build the JSON request body for the provider's API."""

    @abstractmethod
    def create_client(self) -> Provider:
        """Create the API client, or raise ReviewerError if its SDK or credentials are missing."""

    @property
    def supports_batches(self) -> bool:
        return False

    def create_batch_client(self, client: Provider) -> BatchClient:
        """Wrap `client`, a result of `create_client`. Required only if `supports_batches` is true."""
        raise NotImplementedError

    @property
    def concurrency(self) -> int:
        return self.settings.concurrency

    @cached_property
    def custom_prompt(self) -> CustomPrompt | None:
        """The judge's own prompt, or None if it uses the default. Raises ReviewerError if it is invalid."""
        return CustomPrompt(self.settings, self.directory) if self.settings.prompt_file else None

    def build_request(self, trace: Trace, job: JudgeJob, show: tuple[str, ...]) -> ModelRequest:
        """Build the request for a verdict on `trace`, which is a presentation of `job`."""
        if prompt := self.custom_prompt:
            return build_custom_request(
                self.settings, job.criterion, *prompt.render(trace, job.criterion, show)
            )
        return build_verdict_request(
            self.settings, job.criterion, build_transcript(trace, show), job.value_order
        )

    def list_sharing_criteria(self, criterion: Criterion, criteria: Sequence[Criterion]) -> list[str]:
        """Name the `criteria` whose request is that of `criterion`. The default prompt shares none."""
        if (prompt := self.custom_prompt) is None:
            return []

        def build_outline(candidate: Criterion) -> ModelRequest:
            return build_custom_request(self.settings, candidate, *prompt.render_outline(candidate))

        outline = build_outline(criterion)
        return [
            other.name
            for other in filter(self.settings.supports_criterion, criteria)
            if other.is_pairwise == criterion.is_pairwise
            and (other == criterion or build_outline(other) == outline)
        ]

    def get_output_format(self, request: ModelRequest) -> StructuredOutput:
        return (
            self.settings.output_format
            if request.is_verdict
            else self.settings.structured_output or "json_schema"
        )

    def get_system_prompt(self, request: ModelRequest) -> str:
        """Return the system prompt. That of an auxiliary request states a schema that cannot be enforced."""
        if request.is_verdict or self.get_output_format(request) == "json_schema":
            return request.system
        return f"{request.system}\n\nReply with a JSON object of this schema: {json.dumps(request.schema)}"

    def get_extra_parameters(self, request: ModelRequest) -> dict[str, Any]:
        """Return the entries of the `request` setting that apply to `request`."""
        excluded_keys = () if request.is_verdict else _VERDICT_ONLY_PARAMETERS
        return {key: value for key, value in self.settings.request.items() if key not in excluded_keys}

    def format_request(self, request: ModelRequest) -> str:
        """Format `request` for a dry run: its prompts as they are sent, then the rest of its body."""
        body = self.build_request_body(request)
        parameters = {key: value for key, value in body.items() if key not in ("system", "messages")}
        sections = {
            "SYSTEM": self.get_system_prompt(request),
            "USER": request.user,
            "PARAMETERS": json.dumps(parameters, ensure_ascii=False),
        }
        return "\n\n".join(f"{title}\n{text}" for title, text in sections.items() if text)

    def suggest_setting(self, rejection: str) -> str:
        """Return the change of settings that avoids `rejection`, or "" if it names no parameter."""
        for key in self.settings.request:
            if len(key) > 1 and re.search(rf"\b{re.escape(key)}\b", rejection):
                return f"Correct or remove request.{key}."
        if _OUTPUT_FORMAT_PATTERN.search(rejection):
            return 'Set structured_output = "none" in the judge\'s table.'
        for key in ("effort", "temperature", "max_tokens"):
            if key in rejection.casefold():
                return f"Change or remove `{key}` in the judge's table."
        return ""

    def get_fingerprint_inputs(self, criterion: Criterion, show: tuple[str, ...]) -> dict[str, object]:
        inputs = self.settings.get_repetition_inputs(criterion)
        try:
            prompt = self.custom_prompt
        except ReviewerError:  # its verdicts are stale; `validate_criteria` reports the cause before a run
            return inputs | {"invalid_prompt": True}
        if prompt:
            request = build_custom_request(self.settings, criterion, *prompt.render_outline(criterion))
            show = show if "transcript" in prompt.trace_sources else ()
            inputs["variables"] = sorted(prompt.trace_sources)
            inputs["allow_empty"] = sorted(self.settings.allow_empty)
        else:
            placeholder = Transcript((TranscriptPart("user", "?"), TranscriptPart("answer", "")))
            request = build_verdict_request(self.settings, criterion, placeholder)
        inputs |= msgspec.to_builtins(self.settings.resolve_reply_settings(criterion.name))
        return inputs | {
            "request": self.build_fingerprint_body(request),
            "show": show,
            "host": hash_values(urlsplit(self.settings.base_url).hostname),
        }

    def build_fingerprint_body(self, request: ModelRequest) -> dict[str, Any]:
        """Build the request body without adaptations to a server that do not affect the reply."""
        return self.build_request_body(request)

    def read_source_files(self) -> dict[str, str]:
        texts_by_path = self.custom_prompt.texts_by_path if self.custom_prompt else {}
        return {PurePath(path).as_posix(): text for path, text in texts_by_path.items()}

    def validate_criteria(self, criteria: Mapping[str, Criterion]) -> None:
        for name, prompt_settings in self.settings.criteria.items():
            for example in prompt_settings.examples:
                criteria[name].require(example.value)
        prompt, judged_criteria = (
            self.custom_prompt,
            list(filter(self.settings.supports_criterion, criteria.values())),
        )
        if prompt and self.settings.parser and not (self.settings.only or prompt.depends_on_criterion):
            names = [
                criterion.name
                for criterion in judged_criteria
                if criterion.name not in self.settings.criteria
            ]
            if len(names) > 1:
                raise ReviewerError(
                    f"One answer of this prompt would be the verdict on each of {', '.join(names)}.",
                    f'Name the criterion that it answers, as in only = ["{names[0]}"],'
                    " or give each its own parser under criteria.NAME.",
                )
        for criterion in judged_criteria:
            if prompt:
                prompt.validate_criterion(criterion)
            validate_reply_settings(self.settings.resolve_reply_settings(criterion.name), criterion)

    def iter_visibility_warnings(self, show: tuple[str, ...]) -> Iterator[str]:
        if (prompt := self.custom_prompt) is None:
            return
        for name, key in prompt.iter_hidden_variables(show):
            yield (
                f"The prompt reads {prompt.describe_variable(name)}, which raters cannot see."
                f' To show it to them, add "{key}" to `show`.'
            )


def create_model_judge(settings: ModelSettings) -> ModelJudge[Any]:
    """Instantiate the `ModelJudge` class of `settings.provider`, with no access to its prompt files."""
    judge_class: type[ModelJudge[Any]] = load_judge_class(settings.provider)
    return judge_class(settings)


def require_model_settings(judge: JudgeSpec) -> ModelSettings:
    """Return the model settings of `judge`, or raise ReviewerError if it calls no model."""
    if judge.model_settings is None:
        raise ReviewerError(
            f"The judge {judge.name!r} is not a model.", "Name one whose provider is anthropic or openai."
        )
    return judge.model_settings


def require_model_judge(judge: JudgeSpec) -> ModelJudge[Any]:
    """Return the implementation of `judge`, or raise ReviewerError if it calls no model."""
    require_model_settings(judge)
    return cast("ModelJudge[Any]", judge.implementation)


def build_model_calls(judge: JudgeSpec, job: JudgeJob) -> list[ModelCall]:
    """Build one call for each presentation of `job`, with an id that is stable across runs.

    The id of a custom prompt's call covers neither the criterion nor the parser, so its reply is shared.
    """
    model_judge = require_model_judge(judge)
    settings, prompt = model_judge.settings, model_judge.custom_prompt
    position = (job.trace_key, job.probe, job.run)
    calls = []
    for index, trace in enumerate(list_presentations(settings, job)):
        request = model_judge.build_request(trace, job, judge.visible_fields)
        if prompt is None:
            identity = (judge.name, judge.compute_fingerprint(job.criterion), job.criterion.name, *position)
            calls.append(ModelCall(hash_values(identity, index, request.user), request))
            continue
        body, host = model_judge.build_request_body(request), urlsplit(settings.base_url).hostname
        empty_names = [
            name for name in prompt.list_empty_variables(trace) if not prompt.is_answer_variable(name)
        ]
        error = f"the variable {prompt.describe_variable(empty_names[0])} is empty" if empty_names else ""
        if not (error or request.user.strip()):
            error = "the prompt is empty"
        calls.append(ModelCall(hash_values(judge.name, host, position, index, body), request, error))
    return calls


def build_request_call(judge: JudgeSpec, request: ModelRequest, run: str) -> ModelCall:
    """Build the call for an arbitrary `request`. Its id hashes the endpoint, the request body and `run`."""
    model_judge = require_model_judge(judge)
    return ModelCall(
        hash_values(model_judge.settings.base_url, model_judge.build_fingerprint_body(request), run), request
    )


def parse_response(judge: JudgeSpec, criterion: Criterion, response: ModelResponse) -> Verdict:
    """Parse one response of `judge` with its reply settings for `criterion`."""
    settings = require_model_settings(judge)
    reply_settings = settings.resolve_reply_settings(criterion.name)
    return parse_verdict(response, criterion, reply_settings, is_custom_prompt=bool(settings.prompt_file))


def aggregate_responses(judge: JudgeSpec, job: JudgeJob, responses: Sequence[ModelResponse]) -> Verdict:
    """Parse `responses`, one for each call of `build_model_calls`, and combine them into one verdict.

    The tokens and the cost of a shared call are divided among its criteria, so that sums count them once.
    """
    criterion = job.criterion
    verdicts = [parse_response(judge, criterion, response) for response in responses]
    verdict = aggregate_verdicts(require_model_settings(judge), criterion, verdicts)
    names = require_model_judge(judge).list_sharing_criteria(criterion, judge.rubric_criteria)
    if not job.trace_key or criterion.name not in names:  # without storage, each job makes its own call
        return verdict
    index, share_count = names.index(criterion.name), len(names)
    return replace(
        verdict,
        input_tokens=(verdict.input_tokens + index) // share_count,
        cached_tokens=(verdict.cached_tokens + index) // share_count,
        output_tokens=(verdict.output_tokens + index) // share_count,
        cost=verdict.cost and verdict.cost / share_count,
    )
