"""Verdicts, judge versions, and the options, usage and cost of judge runs.

A cost of None means unknown, which is distinct from 0.
"""

from typing import Any

from msgspec import Struct

from reviewer.core.criterion import Criterion

IMPORTED_FINGERPRINT = "imported"
"""The fingerprint of a judge known only from imported verdicts."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """A judge's answer: a scale value, or a judge error, where `value` is None and `error` is the cause."""

    value: str | None
    score: float | None = None  # 0 to 1, where the judge gives one
    explanation: str = ""
    error: str = ""
    raw: str = ""
    model: str = ""  # the model that answered
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # dollars; None where the price is unknown
    seconds: float | None = None
    escalated: bool = False  # the first-stage judges of a cascade disagreed

    @property
    def failed(self) -> bool:
        return self.value is None


def make_failed_verdict(error: str, raw: str = "") -> Verdict:
    return Verdict(None, error=error, raw=raw)


def format_off_scale_error(answer: object, criterion: Criterion) -> str:
    """Format the `Verdict.error` for an `answer` that is not a value of `criterion`."""
    return f"{answer!r:.80} is not on the scale ({', '.join(criterion.values)})"


class JudgeVersion(Struct, frozen=True):
    """One judge on one criterion, with one fingerprint and one responding model."""

    id: int
    judge: str
    criterion: str
    fingerprint: str
    model: str
    first_stored: str
    settings: str  # JSON: the fingerprint inputs, for display only

    @property
    def is_local(self) -> bool:
        """Whether the settings are stored. Verdicts imported from a file or a gold set have none."""
        return self.settings != "{}"


class JudgeFileRecord(Struct, frozen=True):
    """A project file that a Python judge opened."""

    source: str  # hash of the function's name and code
    revision: str  # identifies the contents of all its files; "" for the first
    path: str  # relative to rubric.toml
    hash: str | None  # "" if the file was missing; None if the code writes it


class BatchSubmission(Struct, frozen=True):
    """A batch of calls submitted to a provider, whose results are not stored yet."""

    id: int
    size: int
    started_at: str
    remote_id: str | None  # None if the run ended before the provider's response was stored


class RunOptions(Struct, frozen=True):
    """The options of one judge run."""

    max_cost: float | None = None  # dollars
    concurrency: int | None = None  # overrides each judge's setting
    retry_failed: bool = False


class CostEstimate(Struct, frozen=True):
    """The projected calls, tokens and cost of a run. Token counts are estimated from text length."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    prompts: dict[str, str] = {}  # the first prompt of each kind, exactly as it would be sent
    requests: dict[str, dict[str, Any]] = {}  # the JSON body of each of `prompts`
    notices: tuple[str, ...] = ()  # what a run states before its first call

    def __add__(self, other: CostEstimate) -> CostEstimate:
        return CostEstimate(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum_costs(self.cost, other.cost),
            self.prompts | {kind: text for kind, text in other.prompts.items() if kind not in self.prompts},
            other.requests | self.requests,
            tuple(dict.fromkeys(self.notices + other.notices)),
        )


class ModelUsage(Struct, frozen=True):
    """The actual calls, tokens, cost and latency of a run."""

    calls: int = 0
    retries: int = 0
    input_tokens: int = 0  # includes cached tokens
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    p50_seconds: float | None = None
    p95_seconds: float | None = None
    lost_replies: int = 0  # attempts that may have been billed; `cost` includes each at its worst case


def sum_costs(*costs: float | None) -> float | None:
    """Return the sum of `costs`, or None if any is unknown."""
    known_costs = [cost for cost in costs if cost is not None]
    return sum(known_costs, 0.0) if len(known_costs) == len(costs) else None


def format_dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "under $0.0001"
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"
