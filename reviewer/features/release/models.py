"""Tasks, scorecards and comparisons. The last two are the `--json` output of `scorecard` and `compare`."""

from typing import Any, Literal

from msgspec import Struct

from reviewer.core.estimate import Estimate
from reviewer.core.hashing import hash_values
from reviewer.core.trace import Message
from reviewer.features.gate.assessment import JudgeAuthority

ReleaseStatus = Literal["blocked", "inconclusive", "passed"]  # worst first

_UNHASHED_METADATA_KEYS = ("hash", "source_trace", "comment")  # they do not affect results


class AgentUsage(Struct, frozen=True):
    """Means per attempt, and latency percentiles in seconds. A field is None if no attempt records it."""

    steps: float | None  # tool calls
    input_tokens: float | None
    output_tokens: float | None
    cost: float | None
    latency_p50: float | None
    latency_p95: float | None


class SliceRate(Struct, frozen=True):
    """The success rate on the tasks of one slice."""

    tasks: int
    success_rate: Estimate


class CriterionScore(Struct, frozen=True, kw_only=True):
    """A system's success rates on one criterion."""

    judge: JudgeAuthority
    success_rate: Estimate  # each task counts once; on an ordinal scale, success is the top value
    corrected_success_rate: Estimate | None  # needs a binary criterion and labels on this system
    labelled: int
    unscored: int  # attempts whose verdict failed or is missing
    pass_at_k: dict[int, Estimate]
    pass_all_k: dict[int, Estimate]  # pass^k
    cost_per_success: float | None
    slices: dict[str, SliceRate]


class Scorecard(Struct, frozen=True, kw_only=True):
    """One system's success rates and usage."""

    system: str
    previous: str | None  # the system that was added before it
    judge: str
    tasks: int
    attempts: int
    crashes: int
    usage: AgentUsage
    criteria: dict[str, CriterionScore]
    by: str  # the metadata key of the slices


class Regression(Struct, frozen=True, kw_only=True):
    """A task on which the candidate scores lower than the baseline, with the candidate's worst attempt."""

    task: str
    critical: bool
    before: float
    after: float
    trace: str
    baseline_trace: str
    reason: str  # the judge's explanation, or the cause of a crash
    transcript: str


class LabelledComparison(Struct, frozen=True, kw_only=True):
    """The difference in gold between two systems. A pair is a task with both systems' answers labelled."""

    margin: float  # the drop that must be ruled out, as a fraction of the scale
    pairs: int  # selected at random and labelled blind
    difference: Estimate  # the candidate's mean gold minus the baseline's, over all tasks
    waiting: int = 0  # drawn, with an answer that has no blind label; `difference.low` assumes the worst
    uncovered: int = 0  # tasks that were added after the last draw, if they are over 5%
    more_pairs: int = 0  # the number to draw for an 80% chance of passing
    available_pairs: int = 0  # also those of unknown selection or not blind, which can only block
    available_difference: Estimate = Estimate(None)
    unknown_selection: bool = False  # the labels were imported, and their selection is not declared
    unpaired_difference: Estimate = Estimate(None)  # from all random labels, if calibration is assumed
    regressed_critical: tuple[str, ...] = ()

    @property
    def excludes_margin(self) -> bool:
        return self.difference.low is not None and self.difference.low > -self.margin and not self.uncovered


class CriterionComparison(Struct, frozen=True, kw_only=True):
    """The comparison of two systems on one criterion."""

    status: ReleaseStatus
    reasons: tuple[str, ...]  # the most important first
    judge: JudgeAuthority
    tasks: int  # scored for both systems
    before: Estimate
    after: Estimate
    difference: Estimate  # the candidate's mean score minus the baseline's, by the judge
    labelled: LabelledComparison
    test: str
    p_value: float | None
    noisy: bool
    smallest_detectable_drop: float | None  # None without noise, or if no drop is detectable
    regressed: tuple[str, ...]
    improved: tuple[str, ...]
    unscored: tuple[str, ...]  # tasks with a failed or missing verdict for either system
    regressions: tuple[Regression, ...]


class SystemComparison(Struct, frozen=True, kw_only=True):
    """The comparison of two systems on all criteria."""

    status: ReleaseStatus
    baseline: str
    candidate: str
    judge: str
    criteria: dict[str, CriterionComparison]
    missing: dict[str, tuple[str, ...]]  # by system, the tasks whose current version it has not run
    usage: dict[str, AgentUsage]  # by system, on the tasks that both ran
    command: str = ""  # the command that supplies the missing labels, if any


class Task(Struct, frozen=True):
    """A golden task.

    The agent receives only `messages`. `reference` and `metadata` are copied to its trace, for the judge.
    """

    id: str
    messages: tuple[Message, ...]
    reference: Any = None
    metadata: dict[str, Any] = {}

    @property
    def input(self) -> str:
        """The content of the last user message."""
        return next((message.content for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def hash(self) -> str:
        """A hash of the fields that can affect a result."""
        hashed_metadata = {
            key: value for key, value in self.metadata.items() if key not in _UNHASHED_METADATA_KEYS
        }
        return hash_values(self.messages, self.reference, hashed_metadata)
