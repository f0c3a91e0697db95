"""The Anthropic provider (direct, Bedrock or Vertex) and its client for the Message Batches API."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any, Literal
lazy from datetime import datetime

import msgspec
from msgspec import Struct
lazy import anthropic
lazy from anthropic.types import ModelInfo
lazy from anthropic.types.messages import MessageBatchResult

from reviewer.config.judge_settings import ModelSettings
from reviewer.core.errors import ReviewerError
from reviewer.core.trace import ToolCall, as_text
from reviewer.judges.llm_judge import ModelJudge
from reviewer.judges.requests import (
    REFUSAL_ERROR,
    TOO_LONG_ERROR_PREFIX,
    TRUNCATED_ERROR,
    BatchClient,
    ModelCall,
    ModelRequest,
    ModelResponse,
    Provider,
    ProviderError,
)
lazy from reviewer.judges.credentials import (
    hide_provider_environment,
    make_missing_key_error,
    resolve_api_key,
)
lazy from reviewer.judges.providers.errors import (
    classify_http_error,
    compute_request_timeout,
    raise_embedded_error,
    translate_sdk_errors,
)

type AnthropicClient = (
    anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex
)

# Well under the API's 100,000 requests and 256 MB, since a batch is built in memory.
MAX_REQUESTS_PER_BATCH = 10_000
MAX_BYTES_PER_BATCH = 32_000_000
_REQUEST_STATES = ("processing", "succeeded", "errored", "canceled", "expired")
_HTTP_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403,
    "not_found_error": 404, "rate_limit_error": 429,
}  # fmt: skip
_ERROR_BY_STOP_REASON = {
    "end_turn": "",
    "stop_sequence": "",
    "tool_use": "",
    "max_tokens": TRUNCATED_ERROR,
    "refusal": REFUSAL_ERROR,
    "model_context_window_exceeded": f"{TOO_LONG_ERROR_PREFIX}the reply was cut off by the context window",
}


class AnthropicSettings(ModelSettings, frozen=True, kw_only=True):
    """The settings of a judge with `provider = "anthropic"`."""

    provider = "anthropic"
    cache_read_rate = 0.1

    platform: Literal["anthropic", "bedrock", "vertex"] = "anthropic"
    region: str = ""
    project: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.structured_output == "json_object":
            raise ReviewerError(
                'The Messages API has no "json_object" mode.',
                'Set structured_output = "json_schema" or "none".',
            )
        if not isinstance(self.request.get("output_config", {}), dict):
            raise ReviewerError("request.output_config must be a table.", "Write it in braces.")
        # The SDK puts the region in the host name that receives the cloud credentials.
        if not (re.fullmatch("[a-z0-9-]*", self.region) and re.fullmatch(r"[\w.:-]*", self.project)):
            raise ReviewerError(
                "region or project contains invalid characters.", 'Use a name such as "us-east-1".'
            )

    @property
    def price_list(self) -> str:
        return {"bedrock": "aws", "vertex": "google"}.get(self.platform, "")

    @property
    def default_key_source(self) -> str:
        is_direct = self.platform == "anthropic"
        return super().default_key_source if is_direct else f"your login for {self.platform}"


class AnthropicJudge(ModelJudge[AnthropicSettings]):
    """An LLM judge that uses the Messages API."""

    settings_class = AnthropicSettings

    def build_request_body(self, request: ModelRequest) -> dict[str, Any]:
        settings, parameters = self.settings, self.get_extra_parameters(request)
        output_config: dict[str, Any] = {}
        if self.get_output_format(request) == "json_schema":
            output_config["format"] = {"type": "json_schema", "schema": request.schema}
        if settings.effort != "default":
            output_config["effort"] = settings.effort
        system: Any = self.get_system_prompt(request)
        if not (request.is_verdict and settings.prompt_file):
            system = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
        body = {
            "model": settings.model,
            "max_tokens": settings.max_tokens,
            "system": system,
            "messages": [{"role": "user", "content": request.user}],
            "output_config": output_config | parameters.pop("output_config", {}),
        }
        return {key: value for key, value in body.items() if value} | parameters

    def create_client(self) -> Provider:
        import_module("anthropic")  # reads ANTHROPIC_LOG, which `hide_provider_environment` would remove
        return AnthropicProvider(self.settings)

    @property
    def supports_batches(self) -> bool:
        return self.settings.platform == "anthropic"

    def create_batch_client(self, client: Provider) -> BatchClient:
        assert isinstance(client, AnthropicProvider)
        return AnthropicBatchClient(client)


class _AnthropicContentBlock(Struct):
    type: str
    text: str = ""
    name: str = ""
    input: Any = None


class _AnthropicUsage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _StopDetails(Struct):
    category: str | None = None


class AnthropicMessage(Struct):
    """The fields of an API message that are used here. Unlike the SDK's class, it is validated."""

    content: list[_AnthropicContentBlock]
    model: str = ""
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: _AnthropicUsage | None = None

    def to_response(self, requested_model: str) -> ModelResponse:
        usage = self.usage or _AnthropicUsage()
        cache_read_tokens, cache_written_tokens = (
            usage.cache_read_input_tokens or 0,
            usage.cache_creation_input_tokens or 0,
        )
        error = _ERROR_BY_STOP_REASON.get(
            self.stop_reason or "end_turn", f"the reply stopped early: {self.stop_reason}"
        )
        category = self.stop_details and self.stop_details.category
        return ModelResponse(
            text="".join(block.text for block in self.content if block.type == "text"),
            error=f"{error} ({category})" if error and category else error,
            model=self.model or requested_model,
            input_tokens=usage.input_tokens + cache_read_tokens + cache_written_tokens,
            cached_tokens=cache_read_tokens,
            cache_written_tokens=cache_written_tokens,
            output_tokens=usage.output_tokens,
            tool_calls=tuple(
                ToolCall(block.name, as_text(block.input))
                for block in self.content
                if block.type == "tool_use"
            ),
        )


class AnthropicProvider:
    """The `Provider` that wraps the anthropic SDK's async client."""

    def __init__(self, settings: AnthropicSettings) -> None:
        self.settings = settings
        self.build_request_body = AnthropicJudge(settings).build_request_body
        try:
            self.client = _create_client(settings)
        except anthropic.CredentialsError as error:
            raise make_missing_key_error(
                "ANTHROPIC_API_KEY", f"No usable profile was found either. {error}"
            ) from None
        except (anthropic.AnthropicError, ValueError) as error:
            raise ReviewerError(
                f"Cannot set up the client: {error}", "Check its settings and credentials."
            ) from None

    async def send(self, request: ModelRequest) -> ModelResponse:
        body = self.build_request_body(request)
        return await self.call_api(lambda: self._create_message(body))

    async def _create_message(self, body: dict[str, Any]) -> ModelResponse:
        required_arguments = {key: body[key] for key in ("model", "max_tokens", "messages")}
        extra_body = {key: value for key, value in body.items() if key not in required_arguments}
        response = await self.client.messages.with_raw_response.create(
            **required_arguments, extra_body=extra_body
        )
        raise_embedded_error(response.http_response)
        return msgspec.json.decode(response.http_response.content, type=AnthropicMessage).to_response(
            self.settings.model
        )

    async def call_api[ResultT](self, operation: Callable[[], Awaitable[ResultT]]) -> ResultT:
        """Await `operation`, translating SDK errors to ProviderError.

        With profile credentials a 401 is retried once, since the SDK then discards the token and fetches
        another.
        """
        try:
            with self._translate_errors():
                return await operation()
        except ProviderError as error:
            if error.http_status != 401 or not getattr(self.client, "credentials", None):
                raise
        with self._translate_errors():
            return await operation()

    async def check_model(self) -> str:
        if not isinstance(self.client, anthropic.AsyncAnthropic):
            return f"{self.settings.platform} has no free API call, so only a run can test the connection."
        model = await self.call_api(partial(self.client.models.retrieve, self.settings.model))
        if not isinstance(model, ModelInfo):
            raise ProviderError("flaky", "the server's reply is not in the API's form")
        if incompatibility := _describe_incompatibility(model, self.settings):
            raise ReviewerError(
                f"{self.settings.model} {incompatibility}.", "Change the judge's model or settings."
            )
        retirement = f" and retires on {model.retires_at!s:.10}" if model.retires_at else ""
        return f"{model.id} is deprecated{retirement}." if model.lifecycle == "deprecated" else ""

    async def close(self) -> None:
        await self.client.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_sdk_errors(anthropic):
                yield
        except ProviderError:
            raise
        except Exception as error:
            if not _is_credentials_error(error):
                raise
            if type(error).__name__ == "TransportError":  # raised by google-auth during a token refresh
                raise ProviderError("unreachable", str(error)) from None
            is_extra_missing = isinstance(error, ImportError)
            hint = f'; install "anthropic[{self.settings.platform}]"' if is_extra_missing else ""
            raise ProviderError("bad_key", f"{error}{hint}") from None


def _describe_incompatibility(model: ModelInfo, settings: AnthropicSettings) -> str:
    """Return why `model` would reject every call with `settings`, or an empty string."""
    if model.lifecycle == "retired":
        return "is retired"
    if settings.max_tokens > (model.max_tokens or settings.max_tokens):
        return f"allows max_tokens up to {model.max_tokens}"
    if not (capabilities := model.capabilities):
        return ""
    if settings.output_format != "none" and not getattr(capabilities.structured_outputs, "supported", True):
        return 'has no structured output: set structured_output = "none"'
    supports_effort = getattr(getattr(capabilities.effort, settings.effort, None), "supported", False)
    return "" if settings.effort == "default" or supports_effort else f"has no effort {settings.effort!r}"


def _is_credentials_error(error: Exception) -> bool:
    """Return whether `error` comes from resolving credentials.

    That happens on the first call, in libraries that have no common exception class.
    """
    library = type(error).__module__.partition(".")[0]
    return library in ("anthropic", "botocore", "google") or isinstance(error, ImportError | RuntimeError)


def _create_client(settings: AnthropicSettings) -> AnthropicClient:
    api_key = resolve_api_key(settings)
    # `ModelClient` retries instead of the SDK, since it must see each 429 to reduce concurrency.
    client_options: dict[str, Any] = {
        "base_url": settings.base_url or None,
        "max_retries": 0,
        "timeout": compute_request_timeout(settings.max_output_tokens),
    }
    with hide_provider_environment(settings):
        if settings.platform == "bedrock":
            return anthropic.AsyncAnthropicBedrock(
                api_key=api_key, aws_region=settings.region or None, **client_options
            )
        if settings.platform == "vertex":
            region_options = {"region": settings.region, "project_id": settings.project}
            client_options |= {name: value for name, value in region_options.items() if value}
            return anthropic.AsyncAnthropicVertex(access_token=api_key, **client_options)
        client = anthropic.AsyncAnthropic(api_key=api_key, **client_options)
    if not (client.api_key or client.auth_token or client.credentials):
        raise make_missing_key_error("ANTHROPIC_API_KEY")
    return client


class AnthropicBatchClient(BatchClient):
    """The Message Batches API. Each coroutine is one `call_api`, and raises ProviderError on failure."""

    def __init__(self, provider: AnthropicProvider) -> None:
        assert isinstance(provider.client, anthropic.AsyncAnthropic)
        self._provider = provider
        self._api = provider.client.messages.batches

    def partition_calls(self, calls: Iterable[ModelCall]) -> Iterator[list[ModelCall]]:
        batch: list[ModelCall] = []
        remaining_bytes = MAX_BYTES_PER_BATCH
        for call in calls:
            entry_bytes = len(msgspec.json.encode(self._build_request_entry(call))) + 1
            if batch and (entry_bytes > remaining_bytes or len(batch) == MAX_REQUESTS_PER_BATCH):
                yield batch
                batch, remaining_bytes = [], MAX_BYTES_PER_BATCH
            batch.append(call)
            remaining_bytes -= entry_bytes
        if batch:
            yield batch

    async def submit(self, calls: Sequence[ModelCall]) -> str:
        create_batch = partial(self._api.create, requests=[self._build_request_entry(call) for call in calls])
        return (await self._provider.call_api(create_batch)).id

    async def fetch_state(self, remote_id: str) -> Literal["running", "ended", "gone"]:
        try:
            batch = await self._provider.call_api(partial(self._api.retrieve, remote_id))
        except ProviderError as error:
            if error.kind == "not_found":
                return "gone"
            raise
        if batch.archived_at:
            return "gone"
        return "ended" if batch.processing_status == "ended" else "running"

    async def list_created_since(self, start_time: datetime, request_count: int) -> list[str]:
        """List the ids of the workspace's batches of `request_count` calls, oldest first."""

        async def list_batch_ids() -> list[str]:
            batch_ids = []
            async for batch in self._api.list(limit=100):
                if batch.created_at < start_time:
                    break
                batch_size = sum(getattr(batch.request_counts, state) or 0 for state in _REQUEST_STATES)
                if batch_size == request_count:
                    batch_ids.append(batch.id)
            return batch_ids[::-1]

        return await self._provider.call_api(list_batch_ids)

    async def read_results(
        self, remote_id: str, on_result: Callable[[str, ModelResponse | ProviderError], bool]
    ) -> bool:
        """Pass each call's id and result to `on_result`. Stop and return False if it returns False."""

        async def download_results() -> bool:
            async for entry in await self._api.results(remote_id):
                if not on_result(entry.custom_id, self._parse_result(entry.result)):
                    return False
            return True

        return await self._provider.call_api(download_results)

    def _build_request_entry(self, call: ModelCall) -> Any:
        return {"custom_id": call.id, "params": self._provider.build_request_body(call.request)}

    def _parse_result(self, result: MessageBatchResult) -> ModelResponse | ProviderError:
        if result.type == "succeeded":
            return msgspec.convert(result.message, AnthropicMessage, from_attributes=True).to_response(
                self._provider.settings.model
            )
        if result.type != "errored":
            return ProviderError("flaky", f"the batch was {result.type} before this call was made")
        error = result.error.error
        return ProviderError(
            classify_http_error(_HTTP_STATUS_BY_ERROR_TYPE.get(error.type, 500), str(error)),
            f"{error.type}: {error.message}",
        )
