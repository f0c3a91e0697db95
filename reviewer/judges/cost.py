"""Token prices, cost estimates, and the usage and budget of a run."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any

lazy import genai_prices

from reviewer.config.judge_settings import ModelSettings, TokenPrice
from reviewer.core.errors import ReviewerError
from reviewer.core.verdict import ModelUsage, Verdict, format_dollars, sum_costs
from reviewer.judges.requests import ModelRequest, ModelResponse

BATCH_PRICE_MULTIPLIER = 0.5
_CACHE_WRITE_MULTIPLIER = 1.25  # Anthropic's price, relative to an input token
_TYPICAL_BYTES_PER_TOKEN, _MIN_BYTES_PER_TOKEN = 3.5, 2
_REQUEST_OVERHEAD_TOKENS = 100  # for the schema and the roles
_TYPICAL_OUTPUT_TOKENS = 150
_BUDGET_POLL_SECONDS = 0.02
_ROUNDING_TOLERANCE = 1e-12


def is_price_known(settings: ModelSettings) -> bool:
    return compute_response_cost(settings, ModelResponse(input_tokens=1)) is not None


def compute_response_cost(settings: ModelSettings, response: ModelResponse) -> float | None:
    """Return the cost in dollars, or None if the price or the token usage is unknown."""
    if response.input_tokens <= 0:  # missing usage means unknown cost, not zero
        return None
    if settings.price:
        return _apply_configured_price(settings.price, settings.cache_read_rate, response)
    cached_tokens = max(0, response.cached_tokens)
    return _look_up_cost(
        (settings.model, settings.price_list, settings.base_url),
        max(response.input_tokens, cached_tokens + response.cache_written_tokens),
        cached_tokens,
        response.cache_written_tokens,
        max(0, response.output_tokens),
    )


def _apply_configured_price(price: TokenPrice, cache_read_rate: float, response: ModelResponse) -> float:
    uncached_tokens = response.input_tokens - response.cached_tokens - response.cache_written_tokens
    return (
        (uncached_tokens + response.cache_written_tokens * _CACHE_WRITE_MULTIPLIER) * price.input
        + response.cached_tokens * (price.input * cache_read_rate if price.cached is None else price.cached)
        + response.output_tokens * price.output
    ) / 1e6


@lru_cache(maxsize=16_384)  # a dry run repeats token counts
def _look_up_cost(
    endpoint: tuple[str, str, str],
    input_tokens: int,
    cached_tokens: int,
    written_tokens: int,
    output_tokens: int,
) -> float | None:
    """Return the cost in the data that ships with genai-prices, whose updater is never started.

    The price is that of the platform or the server. An unknown server, such as a gateway, gets the price
    of the model's maker.
    """
    model, provider_id, base_url = endpoint
    usage = genai_prices.Usage(
        input_tokens=input_tokens,
        cache_read_tokens=cached_tokens,
        cache_write_tokens=written_tokens,
        output_tokens=output_tokens,
    )
    selector: dict[str, Any] = (
        {"provider_id": provider_id} if provider_id else {"provider_api_url": base_url or None}
    )
    for arguments in (selector, {}):
        with suppress(LookupError):
            return float(genai_prices.calc_price(usage, model, **arguments).total_price)
    return None


def estimate_typical_response(settings: ModelSettings, request: ModelRequest) -> ModelResponse:
    """Return an empty response with the token counts that are typical for `request`."""
    return ModelResponse(
        input_tokens=_estimate_input_tokens(settings, request, _TYPICAL_BYTES_PER_TOKEN),
        output_tokens=min(_TYPICAL_OUTPUT_TOKENS, settings.max_output_tokens),
    )


def estimate_worst_case_cost(settings: ModelSettings, request: ModelRequest) -> float | None:
    """Return the cost of `request` with token-dense input and the longest output, or None if unknown."""
    input_tokens = _estimate_input_tokens(settings, request, _MIN_BYTES_PER_TOKEN)
    response = ModelResponse(input_tokens=input_tokens, output_tokens=settings.max_output_tokens)
    return compute_response_cost(settings, response)


def estimate_max_cost(settings: ModelSettings, request: ModelRequest) -> float:
    """Like `estimate_worst_case_cost`, but raise ReviewerError if the model's price is unknown."""
    if (cost := estimate_worst_case_cost(settings, request)) is None:
        raise ReviewerError(
            f"The price of {settings.model} is unknown, so --max-cost cannot be enforced.",
            "Add price = { input = 1.0, output = 5.0 } to the judge, in dollars per million tokens.",
        )
    return cost


def _estimate_input_tokens(settings: ModelSettings, request: ModelRequest, bytes_per_token: float) -> int:
    parameters = json.dumps(settings.request) if settings.request else ""  # it may define tools
    byte_count = len((request.system + request.user + parameters).encode(errors="replace"))
    return round(byte_count / bytes_per_token) + _REQUEST_OVERHEAD_TOKENS


class CostTracker:
    """The usage and budget of a run.

    Each call first reserves its maximum cost, so `max_cost` holds with concurrent calls. `source` identifies
    the model or function that is called.
    """

    def __init__(self, max_cost: float | None) -> None:
        self.max_cost = max_cost
        self.retry_count = 0
        self._call_count = self._lost_count = 0
        self._input_tokens = self._cached_tokens = self._output_tokens = 0
        self._cost: float | None = 0.0
        self._charged_cost = self._reserved_cost = 0.0
        self._max_cost_by_source: dict[str, float] = {}
        self._in_flight_counts: Counter[str] = Counter()
        self._latency_histogram_ms: Counter[int] = Counter()

    @asynccontextmanager
    async def reserve(self, source: str, amount: float = 0.0) -> AsyncIterator[float]:
        """Hold `amount`, or the cost of the dearest call so far, for one call, and yield the reserved cost.

        It waits while other calls hold the budget, and raises ReviewerError if the call can never fit.
        """
        while True:
            reserved_cost = max(amount, self._max_cost_by_source.get(source, 0.0))
            is_measured = source in self._max_cost_by_source
            available_budget = self.remaining_budget - self._reserved_cost + _ROUNDING_TOLERANCE
            # The first call runs alone, in case it costs more than the estimate.
            must_wait = self.max_cost is not None and not is_measured and self._in_flight_counts[source]
            if reserved_cost <= available_budget and not must_wait:
                break
            if not self._in_flight_counts.total():
                raise self.make_budget_error()
            await asyncio.sleep(_BUDGET_POLL_SECONDS)
        self._reserved_cost += reserved_cost
        self._in_flight_counts[source] += 1
        try:
            yield reserved_cost
        finally:
            self._reserved_cost -= reserved_cost
            self._in_flight_counts[source] -= 1

    def has_reported_cost(self, source: str) -> bool:
        return source in self._max_cost_by_source

    def record(
        self, source: str, result: ModelResponse | Verdict, reserved_cost: float = 0.0, call_count: int = 1
    ) -> None:
        """Add `result` to the usage. If its cost is unknown, charge `reserved_cost` to the budget."""
        self._call_count += call_count
        self._input_tokens += result.input_tokens
        self._cached_tokens += result.cached_tokens
        self._output_tokens += result.output_tokens
        self._cost = sum_costs(self._cost, result.cost)
        self._charged_cost += reserved_cost if result.cost is None else result.cost
        if result.cost is not None or reserved_cost:
            self._max_cost_by_source[source] = max(
                self._max_cost_by_source.get(source, 0.0), result.cost or 0.0
            )
        if result.seconds is not None:
            self._latency_histogram_ms[round(result.seconds * 1000 / call_count)] += call_count

    def record_lost_call(self, worst_case_cost: float | None) -> None:
        """Charge an attempt that may have been billed, but whose usage never arrived."""
        self._lost_count += 1
        self._cost = sum_costs(self._cost, worst_case_cost)
        self._charged_cost += worst_case_cost or 0.0

    @property
    def remaining_budget(self) -> float:
        return float("inf") if self.max_cost is None else self.max_cost - self._charged_cost

    def make_budget_error(self) -> ReviewerError:
        return ReviewerError(
            f"Stopped at {format_dollars(self._charged_cost)}:"
            f" more calls could exceed --max-cost {self.max_cost:g}.",
            "Raise the limit, or lower the judge's max_tokens: each call reserves its maximum cost.",
        )

    @property
    def usage(self) -> ModelUsage:
        token_counts = (self._input_tokens, self._cached_tokens, self._output_tokens)
        return ModelUsage(
            self._call_count,
            self.retry_count,
            *token_counts,
            self._cost,
            self._compute_latency_quantile(0.5),
            self._compute_latency_quantile(0.95),
            self._lost_count,
        )

    def _compute_latency_quantile(self, quantile: float) -> float | None:
        latencies_ms = sorted(self._latency_histogram_ms)
        rank = quantile * self._latency_histogram_ms.total()
        cumulative_counts = accumulate(self._latency_histogram_ms[latency_ms] for latency_ms in latencies_ms)
        return next(
            (
                latency_ms / 1000
                for latency_ms, count in zip(latencies_ms, cumulative_counts, strict=True)
                if count >= rank
            ),
            None,
        )
