"""The client for one model: adaptive concurrency, retries with backoff, and budget reservation."""

import asyncio
import random
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace

from reviewer.config.judge_settings import ModelSettings
from reviewer.core.errors import ReviewerError
from reviewer.judges.cost import (
    CostTracker,
    compute_response_cost,
    estimate_max_cost,
    estimate_worst_case_cost,
)
from reviewer.judges.credentials import Redactor, describe_api_key_source
from reviewer.judges.llm_judge import create_model_judge
from reviewer.judges.requests import (
    NO_RESPONSE_ERROR_PREFIX,
    REFUSAL_ERROR,
    TOO_LONG_ERROR_PREFIX,
    ModelRequest,
    ModelResponse,
    ProviderError,
)

INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 60.0
_MAX_RETRY_AFTER_SECONDS = 900.0
# The count of "busy" errors restarts whenever another call succeeds.
_MAX_ATTEMPTS_BY_ERROR_KIND = {"busy": 14, "unreachable": 14, "flaky": 6}
_MAX_INITIAL_CONNECTION_ATTEMPTS = 2
# Creating a client temporarily removes environment variables that another thread's client may need.
_ENVIRONMENT_LOCK = threading.Lock()
_PREFIX_BY_ERROR_KIND = {"too_long": TOO_LONG_ERROR_PREFIX, "refused": f"{REFUSAL_ERROR}: "}
_LIMIT_INCREMENT_PER_SUCCESS = 0.15  # each "busy" error subtracts 1


class AdaptiveConcurrencyLimiter:
    """A concurrency limit that decreases on overload responses and increases on success."""

    def __init__(self, max_concurrency: int) -> None:
        self.success_count = 0
        self._max_concurrency = max_concurrency
        self._limit = float(max_concurrency)
        self._active_count = 0
        self._slot_released = asyncio.Event()

    async def send(self, operation: Callable[[], Awaitable[ModelResponse]]) -> ModelResponse:
        """Run `operation` when a slot is free, and return its response with `seconds` set."""
        while self._active_count >= int(self._limit):
            self._slot_released.clear()
            await self._slot_released.wait()
        self._active_count += 1
        start_time = time.perf_counter()
        try:
            response = await operation()
        except ProviderError as error:
            if error.kind == "busy":
                self._limit = max(1.0, self._limit - 1)
            raise
        finally:
            self._active_count -= 1
            self._slot_released.set()
        self.success_count += 1
        self._limit = min(self._max_concurrency, self._limit + _LIMIT_INCREMENT_PER_SUCCESS)
        return replace(response, seconds=time.perf_counter() - start_time)


class ModelClient:
    """A provider's client with a concurrency limit, retries, cost tracking and secret redaction."""

    def __init__(
        self,
        settings: ModelSettings,
        concurrency: int,
        cost_tracker: CostTracker,
        on_wait: Callable[[str], None],
    ) -> None:
        self.settings = settings
        with _ENVIRONMENT_LOCK:
            self.provider = create_model_judge(settings).create_client()
            self.redact = Redactor(settings.api_key_env)
        self._cost_tracker = cost_tracker
        self._on_wait = on_wait
        self._limiter = AdaptiveConcurrencyLimiter(concurrency)
        self._has_connected = False

    async def call(self, request: ModelRequest) -> ModelResponse:
        """Send `request` and return the response, which has `error` set if only this request failed.

        Raises ReviewerError if no further call could succeed.
        """
        try:
            return await self.call_with_retries(partial(self._send_within_budget, request))
        except ProviderError as error:
            return self.make_error_response(error)

    async def _send_within_budget(self, request: ModelRequest) -> ModelResponse:
        """Make one attempt. Each attempt reserves its own budget, since a lost reply may be billed."""
        tracker, source = self._cost_tracker, self.settings.model
        max_call_cost = 0.0 if tracker.max_cost is None else estimate_max_cost(self.settings, request)
        async with tracker.reserve(source, max_call_cost) as reserved_cost:
            try:
                response = await self._limiter.send(partial(self.provider.send, request))
            except ProviderError as error:
                if error.is_possibly_billed:
                    tracker.record_lost_call(
                        reserved_cost or estimate_worst_case_cost(self.settings, request)
                    )
                raise
            response = self.finalize_response(response)
            tracker.record(source, response, reserved_cost)
        return response

    def finalize_response(self, response: ModelResponse, price_multiplier: float = 1.0) -> ModelResponse:
        """Return `response` with secrets redacted and its cost set, scaled by `price_multiplier`."""
        cost, text = compute_response_cost(self.settings, response), self.redact(response.text)
        return replace(
            response,
            text=text,
            error=self.redact(response.error),
            cost=cost and cost * price_multiplier,
            tool_calls=tuple(
                replace(call, arguments=self.redact(call.arguments)) for call in response.tool_calls
            ),
            tokens=response.tokens if text == response.text else (),
        )

    def make_error_response(self, error: ProviderError) -> ModelResponse:
        prefix = _PREFIX_BY_ERROR_KIND.get(error.kind, NO_RESPONSE_ERROR_PREFIX)
        return ModelResponse(error=prefix + self.redact(str(error))[:300])

    async def call_with_retries[ResultT](self, operation: Callable[[], Awaitable[ResultT]]) -> ResultT:
        """Await `operation` until it succeeds, its error is not retryable, or the attempts are exhausted."""
        failure_counts, success_count = Counter[str](), self._limiter.success_count
        while True:
            try:
                result = await operation()
            except ProviderError as error:
                if self._limiter.success_count > success_count:
                    failure_counts["busy"], success_count = 0, self._limiter.success_count
                failure_counts[error.kind] += 1
                self._has_connected |= error.kind != "unreachable"
                delay_seconds = self._compute_retry_delay(error, failure_counts[error.kind])
                self._cost_tracker.retry_count += 1
                self._on_wait(f"Waiting {delay_seconds:.1f} s after {self.redact(str(error))[:80]}")
            else:
                self._has_connected = True
                return result
            await asyncio.sleep(delay_seconds)

    def _compute_retry_delay(self, error: ProviderError, failure_count: int) -> float:
        """Return the seconds to wait, or raise if the call must not be retried.

        A failure that may be specific to the request is re-raised as ProviderError; any other as
        ReviewerError.
        """
        max_attempts = (
            _MAX_ATTEMPTS_BY_ERROR_KIND.get(error.kind, 1)
            if self._has_connected
            else _MAX_INITIAL_CONNECTION_ATTEMPTS
        )
        if failure_count >= max_attempts or (error.retry_after_seconds or 0) > _MAX_RETRY_AFTER_SECONDS:
            is_request_specific = error.kind in ("flaky", "too_long", "refused", "rejected")
            raise (
                error
                if is_request_specific and not self._suggest_setting(error)
                else self.make_fatal_error(error)
            )
        if error.retry_after_seconds is not None:
            return (
                error.retry_after_seconds + random.uniform(0, 0.1) * INITIAL_BACKOFF_SECONDS * failure_count
            )
        backoff_seconds = min(_MAX_BACKOFF_SECONDS, INITIAL_BACKOFF_SECONDS * 2.0 ** (failure_count - 1))
        return backoff_seconds * random.uniform(0.5, 1)

    def make_fatal_error(self, error: ProviderError) -> ReviewerError:
        """Convert `error` to the user-facing error that stops the run."""
        settings = self.settings
        if remedy := self._suggest_setting(error):
            return ReviewerError(f"The server rejects the request ({self.redact(str(error)):.300}).", remedy)
        problem, remedy = {
            "bad_key": (
                "The key was refused",
                f"Check {describe_api_key_source(settings)} and what it may use.",
            ),
            "spend_limit": ("The account's spend limit is reached", "Raise it with the provider, or wait."),
            "not_found": (f"The server does not know {settings.model}", "Check model and base_url."),
            "unreachable": ("The server cannot be reached", "Check base_url and the network."),
            "busy": ("The server stays busy", "Try again later."),
            "flaky": ("The server keeps failing", "Try again later."),
        }.get(error.kind, ("The call failed", "Check the judge's settings."))
        return ReviewerError(f"{problem} ({self.redact(str(error)):.300}).", remedy)

    def _suggest_setting(self, error: ProviderError) -> str:
        """Return the change of settings for a rejection that no call has disproved, or ""."""
        is_rejected = error.kind == "rejected" and not self._limiter.success_count
        return create_model_judge(self.settings).suggest_setting(str(error)) if is_rejected else ""


def describe_custom_endpoint(settings: ModelSettings) -> str:
    """Return a sentence that names the host and the credential that the rubric chose, or "" for defaults."""
    if not (settings.base_url or settings.api_key_env):
        return ""
    host = urlsplit(settings.base_url).netloc or f"the {settings.provider} API"
    credential = f"the key in {settings.api_key_env}" if settings.api_key_env else "no key"
    return f"Calls to {settings.model} go to {host}, with {credential}."
