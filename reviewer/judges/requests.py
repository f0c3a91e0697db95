"""Provider-independent types: judge jobs, model requests and responses, errors, and client protocols."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, Protocol
lazy from datetime import datetime

from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.trace import ToolCall, Trace
lazy from reviewer.judges.reply_text import list_json_objects, strip_reasoning

TRUNCATED_ERROR = "the reply was cut off at max_tokens"
REFUSAL_ERROR = "the model refused"
TOO_LONG_ERROR_PREFIX = "the trace is too long for the model: "
NO_RESPONSE_ERROR_PREFIX = "no reply: "
"""Prefix of an error that may be caused by the configuration rather than by the trace."""


type ProviderErrorKind = Literal[
    "busy", "unreachable", "flaky", "too_long", "refused", "rejected", "bad_key", "spend_limit", "not_found"
]


class JudgeJob(Struct, frozen=True):
    """One trace and criterion for a judge to evaluate.

    The verdict is stored under `trace_key`, `probe` and `run`, which must distinguish it from every other
    job.
    """

    trace: Trace
    criterion: Criterion
    trace_key: int = 0  # key of the stored trace that `trace` is or derives from; 0 disables storage
    probe: str = ""
    run: str = ""  # a different value forces a new call
    value_order: tuple[str, ...] = ()  # overrides the order of the scale in the prompt
    skip_swap: bool = False  # present a pair only in its original order
    is_pending: bool = False  # the caller found that it needs a verdict, so the cache is not searched


class ModelRequest(Struct, frozen=True):
    """A system prompt, a user prompt, and the JSON schema of the response."""

    system: str  # the same for many requests, so providers may cache it
    user: str
    schema: dict[str, Any]
    is_verdict: bool = False  # otherwise it is auxiliary, such as a paraphrase, and its reply must be JSON


class ModelCall(Struct, frozen=True):
    """A request with a stable id."""

    id: str  # the cache key of its response
    request: ModelRequest
    error: str = ""  # why it cannot be sent


class ReplyToken(Struct, frozen=True, array_like=True):
    """One token of a reply, with its probability and those of the likeliest other tokens."""

    text: str
    probability: float
    alternatives: dict[str, float] = {}


class ModelResponse(Struct, frozen=True, omit_defaults=True):
    """A model's output or error, with its token usage, cost and latency."""

    text: str = ""
    error: str = ""  # why `text` is incomplete or missing
    model: str = ""
    input_tokens: int = 0  # includes cached tokens
    cached_tokens: int = 0
    cache_written_tokens: int = 0
    output_tokens: int = 0  # includes reasoning tokens
    cost: float | None = 0.0
    seconds: float | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tokens: tuple[ReplyToken, ...] = ()  # only if the request asked for log probabilities

    @property
    def json_object(self) -> dict[str, Any] | None:
        """The only JSON object of a complete response, outside its reasoning. Otherwise None."""
        objects = [] if self.error else list_json_objects(strip_reasoning(self.text))
        return objects[0] if len(objects) == 1 else None


class ProviderError(Exception):
    """A failed API call. `kind` determines whether it is retried."""

    def __init__(
        self,
        kind: ProviderErrorKind,
        message: str,
        retry_after_seconds: float | None = None,
        http_status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_seconds = retry_after_seconds
        self.http_status = http_status

    @property
    def is_possibly_processed(self) -> bool:
        """Whether the server may have processed the request. A 503 from a proxy does not rule that out."""
        if self.http_status is None:
            return self.kind == "flaky"
        return self.http_status >= 500 or self.http_status in (408, 499)

    @property
    def is_possibly_billed(self) -> bool:
        """Whether the model may have generated a reply that was lost. An overloaded server generates none."""
        return self.is_possibly_processed and self.kind != "busy"


class Provider(Protocol):
    """A provider's API client. Each method makes one attempt, and raises ProviderError on failure."""

    async def send(self, request: ModelRequest) -> ModelResponse: ...

    async def check_model(self) -> str:
        """Make a free API call, and return a warning about the model or an empty string."""

    async def close(self) -> None: ...


class BatchClient(Protocol):
    """A provider's batch API. Each coroutine makes one attempt, and raises ProviderError."""

    def partition_calls(self, calls: Iterable[ModelCall]) -> Iterator[list[ModelCall]]:
        """Group `calls` into batches within the API's size limits."""

    async def submit(self, calls: Sequence[ModelCall]) -> str:
        """Submit one batch and return its id."""

    async def fetch_state(self, remote_id: str) -> Literal["running", "ended", "gone"]: ...

    async def list_created_since(self, start_time: datetime, request_count: int) -> list[str]:
        """List the ids of batches of `request_count` calls created since `start_time`, oldest first."""

    async def read_results(
        self, remote_id: str, on_result: Callable[[str, ModelResponse | ProviderError], bool]
    ) -> bool:
        """Pass each call's id and result to `on_result`. Stop and return False if it returns False."""


def build_object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """Build an object schema in the strict form that providers require."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
