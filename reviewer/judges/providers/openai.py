"""The provider for any server that implements OpenAI's Chat Completions API, through the openai SDK."""

import math
import os
import re
from importlib import import_module
from typing import Annotated, Any
lazy from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
lazy import openai

from reviewer.config.judge_settings import ModelSettings
from reviewer.core.errors import ReviewerError
from reviewer.core.trace import ToolCall, as_text
from reviewer.judges.llm_judge import ModelJudge
from reviewer.judges.requests import (
    REFUSAL_ERROR,
    TOO_LONG_ERROR_PREFIX,
    TRUNCATED_ERROR,
    ModelRequest,
    ModelResponse,
    Provider,
    ReplyToken,
)
lazy from reviewer.judges.credentials import (
    hide_provider_environment,
    make_missing_key_error,
    resolve_api_key,
)
lazy from reviewer.judges.providers.errors import (
    compute_request_timeout,
    raise_embedded_error,
    translate_sdk_errors,
)

_COMPLETE_FINISH_REASONS = (
    "stop",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "tool_calls",
    "function_call",
)
_ERROR_BY_FINISH_REASON = dict.fromkeys(_COMPLETE_FINISH_REASONS, "") | {
    "length": TRUNCATED_ERROR,
    "model_length": TRUNCATED_ERROR,
    "content_filter": REFUSAL_ERROR,
}
_MIN_CONTEXT_TOKENS = 1024
# Mistral rejects `max_completion_tokens`, and Ollama, on its default port, ignores it.
_MAX_TOKENS_SERVER_PATTERN = re.compile(r"https?://(api\.mistral\.ai|ollama\.com|[^/]+:11434)(/|$)")


class OpenAISettings(ModelSettings, frozen=True, kw_only=True):
    """The settings of a judge with `provider = "openai"`."""

    provider = "openai"

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    api_version: str = ""  # selects Azure OpenAI's dated API, where `model` is the deployment

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.api_version and not self.base_url:
            raise ReviewerError(
                "api_version needs base_url.", 'Write base_url = "https://RESOURCE.openai.azure.com".'
            )


class OpenAIJudge(ModelJudge[OpenAISettings]):
    """An LLM judge that uses the Chat Completions API."""

    settings_class = OpenAISettings

    def build_request_body(self, request: ModelRequest) -> dict[str, Any]:
        body = self.build_fingerprint_body(request)
        if _MAX_TOKENS_SERVER_PATTERN.match(self.settings.base_url) and "max_completion_tokens" in body:
            body["max_tokens"] = body.pop("max_completion_tokens")
        return body

    def build_fingerprint_body(self, request: ModelRequest) -> dict[str, Any]:
        settings, parameters = self.settings, self.get_extra_parameters(request)
        system = self.get_system_prompt(request)
        response_formats = {
            "json_schema": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": request.schema},
            },
            "json_object": {"type": "json_object"},
        }
        body = {
            "model": settings.model,
            "max_completion_tokens": None if "max_tokens" in parameters else settings.max_tokens,
            "messages": [
                *([{"role": "system", "content": system}] if system else []),
                {"role": "user", "content": request.user},
            ],
            "response_format": response_formats.get(self.get_output_format(request)),
            "reasoning_effort": None if settings.effort == "default" else settings.effort,
            "temperature": settings.temperature,
        }
        return {name: value for name, value in body.items() if value is not None} | parameters

    def suggest_setting(self, rejection: str) -> str:
        if "max_completion_tokens" in rejection and not self.settings.request.keys() & {
            "max_tokens",
            "max_completion_tokens",
        }:
            if re.search("too large|at most|maximum|less than|exceed", rejection):
                return "Lower `max_tokens` in the judge's table."
            return f"Use the older name: set request = {{ max_tokens = {self.settings.max_tokens} }}."
        suggestion = super().suggest_setting(rejection)
        if "structured_output" in suggestion and self.settings.structured_output != "json_object":
            return 'Set structured_output = "json_object", or "none", in the judge\'s table.'
        return suggestion

    def create_client(self) -> Provider:
        try:
            import_module("openai")
        except ModuleNotFoundError:
            raise ReviewerError(
                "The openai provider needs the openai package.", "Install it with `pip install openai`."
            ) from None
        return OpenAIProvider(self.settings)


class _ContentPart(Struct):
    type: str = "text"
    text: Any = ""


class _FunctionCall(Struct):
    name: str = ""
    arguments: Any = ""  # JSON text, or on some servers an object


class _OpenAIToolCall(Struct):
    function: _FunctionCall | None = None


class _OpenAIMessage(Struct):
    content: str | list[str | _ContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[_OpenAIToolCall] | None = None

    @property
    def text(self) -> str:
        """The text of the content, without its reasoning parts."""
        parts = self.content if isinstance(self.content, list) else [self.content or ""]
        return "".join(
            part if isinstance(part, str) else as_text(part.text or "")
            for part in parts
            if isinstance(part, str) or part.type in ("text", "output_text")
        )


class _TokenLogprob(Struct):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list[_TokenLogprob] | None = None

    @property
    def probability(self) -> float:
        return 0.0 if self.logprob is None else math.exp(min(0.0, self.logprob))


class _Logprobs(Struct):
    content: list[_TokenLogprob] | None = None

    def to_tokens(self) -> tuple[ReplyToken, ...]:
        return tuple(
            ReplyToken(
                entry.token,
                entry.probability,
                {other.token: other.probability for other in entry.top_logprobs or ()},
            )
            for entry in self.content or ()
        )


class _OpenAIChoice(Struct):
    message: _OpenAIMessage
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _TokenDetails(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _OpenAIUsage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None

    @property
    def output_tokens(self) -> int:
        """The billed output. xAI and Gemini count reasoning in the total, but not in `completion_tokens`."""
        completion_tokens = self.completion_tokens or 0
        reasoning_tokens = (self.completion_tokens_details or self).reasoning_tokens or 0
        return max(
            completion_tokens + (reasoning_tokens if reasoning_tokens > completion_tokens else 0),
            (self.total_tokens or 0) - (self.prompt_tokens or 0),
        )


class _ChatCompletion(Struct):
    choices: Annotated[list[_OpenAIChoice], Meta(min_length=1)]
    model: str | None = None
    usage: _OpenAIUsage | None = None

    def to_response(self, settings: OpenAISettings) -> ModelResponse:
        choice, usage = self.choices[0], self.usage or _OpenAIUsage()
        message, finish_reason = choice.message, (choice.finish_reason or "stop").casefold()
        error = _ERROR_BY_FINISH_REASON.get(finish_reason, f"the reply stopped early: {finish_reason}")
        functions = (call.function for call in message.tool_calls or () if call.function)
        return ModelResponse(
            text=message.refusal or message.text,
            error=REFUSAL_ERROR if message.refusal else error,
            model=self.model or settings.model,
            input_tokens=usage.prompt_tokens or 0,
            cached_tokens=(usage.prompt_tokens_details or _TokenDetails()).cached_tokens or 0,
            output_tokens=usage.output_tokens,
            tool_calls=tuple(ToolCall(function.name, as_text(function.arguments)) for function in functions),
            tokens=choice.logprobs.to_tokens()
            if choice.logprobs and settings.request.get("logprobs")
            else (),
        )


def _reject_truncated_prompt(request: ModelRequest, response: ModelResponse) -> ModelResponse:
    """Fail `response` if the server cut the prompt to its context size without an error, as Ollama does.

    A word is at least one token, so a count below the number of words shows it.
    """
    if _MIN_CONTEXT_TOKENS <= response.input_tokens < (word_count := len(request.user.split())):
        detail = f"{response.input_tokens:,} tokens of {word_count:,} words were read; raise the context size"
        return replace(response, error=TOO_LONG_ERROR_PREFIX + detail)
    return response


class OpenAIProvider:
    """The `Provider` that wraps the openai SDK's async client."""

    def __init__(self, settings: OpenAISettings) -> None:
        self._settings = settings
        api_key = resolve_api_key(settings) or os.environ.get("OPENAI_API_KEY", "").strip()
        if not api_key:
            raise make_missing_key_error("OPENAI_API_KEY")
        options: dict[str, Any] = {
            "api_key": api_key,
            "max_retries": 0,
            "timeout": compute_request_timeout(settings.max_output_tokens),
        }
        self._client: openai.AsyncOpenAI
        with hide_provider_environment(settings):
            if settings.api_version:
                # The portal shows the resource's URL and a deployment's. The SDK adds what is missing.
                url = settings.base_url.rstrip("/").removesuffix("/chat/completions")
                url += "" if "/openai/" in f"{urlsplit(url).path}/" else "/openai"
                self._client = openai.AsyncAzureOpenAI(
                    base_url=url, api_version=settings.api_version, **options
                )
            else:
                self._client = openai.AsyncOpenAI(base_url=settings.base_url or None, **options)

    async def send(self, request: ModelRequest) -> ModelResponse:
        body = OpenAIJudge(self._settings).build_request_body(request)
        with translate_sdk_errors(openai):
            response = await self._client.chat.completions.with_raw_response.create(
                model=body.pop("model"), messages=body.pop("messages"), extra_body=body
            )
            raise_embedded_error(response.http_response)
            completion = msgspec.json.decode(response.http_response.content, type=_ChatCompletion)
        return _reject_truncated_prompt(request, completion.to_response(self._settings))

    async def check_model(self) -> str:
        with translate_sdk_errors(openai):
            response = await self._client.models.with_raw_response.list()
        is_listed = msgspec.json.encode(self._settings.model) in response.http_response.content
        # Azure lists base models, not deployments.
        return (
            ""
            if is_listed or self._settings.api_version
            else f"The server does not list {self._settings.model}."
        )

    async def close(self) -> None:
        await self._client.close()
