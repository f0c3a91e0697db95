"""Tuning options and results. `TuningResult` is the output of `reviewer tune --json`."""

from typing import Any, Literal

from msgspec import Struct

from reviewer.core.estimate import Estimate
from reviewer.features.report.models import CascadeMetrics

TuningOutcome = Literal["better", "worse", "no_clear_difference"]
TomlTable = dict[str, Any]


class TuneOptions(Struct, frozen=True):
    """The options of a tuning run. They are stored with its cached result."""

    criteria: tuple[str, ...] = ()
    fit: bool = False  # fit a model judge's stored verdicts instead of tuning its prompt
    members: tuple[str, ...] = ()  # the judges that a panel may include
    hand_over: float | None = None  # the maximum fraction of traces to escalate to raters
    max_error: float | None = None  # the maximum fraction of traces to decide alone and wrongly
    coach: str = ""  # the model judge that writes guidance
    budget: int = 1000  # the maximum number of model calls on the dev split
    probe: bool = False  # allow model calls for the probe comparison

    @property
    def is_cascade_requested(self) -> bool:
        return self.hand_over is not None or self.max_error is not None


class ErrorCluster(Struct, frozen=True):
    """Dev traces with similar comments and tags, or with the same confusion."""

    name: str
    traces: tuple[str, ...]
    confusion: str  # a description of the most frequent confusion
    quotes: tuple[str, ...] = ()


class CandidateResult(Struct, frozen=True):
    """A candidate's kappa on the dev split."""

    description: str
    dev_kappa: float
    chosen: bool = False


class EscalationMetrics(Struct, frozen=True):
    """The fraction of the test split that a cascade escalates to raters, and its kappa on the remainder."""

    share: float
    kappa: Estimate


class ProbeChange(Struct, frozen=True):
    """How a candidate's probe results differ from the baseline's."""

    summary: str
    worse: tuple[str, ...] | None = None  # probes that only the candidate fails; None if not measured


class HoldoutComparison(Struct, frozen=True, kw_only=True):
    """The baseline's and the candidate's kappa on the test split. Failed verdicts count as incorrect."""

    outcome: TuningOutcome
    before: Estimate
    after: Estimate
    difference: Estimate
    test_traces: int
    cost_before: float | None = None  # dollars per trace
    cost_after: float | None = None
    hand_over: EscalationMetrics | None = None
    cascade: CascadeMetrics | None = None


class RaterDisagreementAnalysis(Struct, frozen=True):
    """Inter-rater agreement that is below `min_kappa`, with the clustered disagreements on the dev split."""

    alpha: Estimate
    themes: tuple[ErrorCluster, ...]
    guidance: str  # proposed for raters; never applied automatically


class CriterionTuning(HoldoutComparison, frozen=True, kw_only=True):
    """The tuning result for one criterion."""

    candidate: str  # empty if no candidate outperformed the current version on the dev split
    change: TomlTable  # the candidate's `[judges.NAME.criteria.CRITERION]`
    dev_traces: int
    tried: tuple[CandidateResult, ...]  # the current version first
    probes: ProbeChange
    looks_at_test: int  # the number of evaluations on the test split so far
    themes: tuple[ErrorCluster, ...] = ()
    raters: RaterDisagreementAnalysis | None = None
    notes: tuple[str, ...] = ()

    @property
    def is_acceptable(self) -> bool:
        """Whether to apply it. An error limit holds regardless of the kappa on traces that are escalated."""
        return bool(self.candidate) and (self.outcome != "worse" or "max_error" in self.change)


class TuningResult(Struct, frozen=True, kw_only=True):
    """The result of a tuning run on all criteria."""

    judge: str
    target: str  # the judge that `--accept` writes to rubric.toml
    criteria: dict[str, CriterionTuning]
    left_out: dict[str, str]  # criteria that could not be tuned, with the reason
    note: str = ""
    diff: str = ""
    accepted: bool = False

    @property
    def trace_ids(self) -> list[str]:
        """The traces whose labels or verdicts the result reveals, in its clusters and few-shot examples."""
        trace_ids = []
        for tuning in self.criteria.values():
            clusters = (*tuning.themes, *(tuning.raters.themes if tuning.raters else ()))
            trace_ids += [trace_id for cluster in clusters for trace_id in cluster.traces]
            trace_ids += [example.get("trace", "") for example in tuning.change.get("examples", ())]
        return trace_ids


class TunedVersion(Struct, frozen=True):
    """An entry in a judge's tuning history."""

    number: int
    source: str  # the judge that was tuned
    judge: str
    table: TomlTable  # the keys that tuning writes; empty if the judge had none
    at: str
    evidence: dict[str, HoldoutComparison] = {}
    in_use: bool = False


class RestoreResult(Struct, frozen=True):
    """A restored version, and the resulting diff of rubric.toml."""

    version: TunedVersion
    diff: str
