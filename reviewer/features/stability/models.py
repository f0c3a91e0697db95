"""Result types of probes and drift checks.

`ProbeReport` and `DriftReport` are the JSON output of `perturb` and `drift`.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from reviewer.core.estimate import Estimate
from reviewer.core.evidence import Evidence, EvidenceStatus, combine_evidence_statuses
from reviewer.core.verdict import Verdict

ProbeStatus = Literal["passed", "failed", "inconclusive", "not_applicable"]

DriftStatus = Literal["baseline", "stable", "drifted", "inconclusive", "better"]
EVIDENCE_STATUS_BY_DRIFT_STATUS: dict[DriftStatus, EvidenceStatus] = {
    "baseline": "passed", "stable": "passed", "drifted": "failed", "inconclusive": "inconclusive",
    "better": "passed",  # only between two judges or versions, never against a baseline
}  # fmt: skip


class ProbeTraceResult(Struct, frozen=True):
    """The verdict values of one trace under one probe. A value of None is a failed verdict."""

    trace_id: str
    base: str | None
    reruns: tuple[str | None, ...]
    perturbed: str | None
    delta: float | None  # score change; None unless the scale is ordered
    flipped: bool


class ProbeResult(Struct, frozen=True):
    """The status and statistics of one probe on one criterion."""

    status: ProbeStatus
    summary: str
    verdict_agreement: Estimate
    advice: str = ""
    traces: int = 0
    flips: int = 0
    excess_flips: Estimate | None = None  # flip rate in excess of that between control runs
    shift: Estimate | None = None  # net fraction of traces that moved in one direction
    noticed: Estimate | None = None  # detection rate; corruption probes only
    p: float | None = None  # smallest p-value of the probe's tests, after Holm's correction
    mean_score_delta: float | None = None  # mean absolute score change
    max_score_delta: float | None = None
    net_score_delta: float | None = None
    results: tuple[ProbeTraceResult, ...] = ()


class CriterionProbeResults(Struct, frozen=True):
    """The result of each probe on one criterion, and their combined outcome."""

    evidence: Evidence
    probes: dict[str, ProbeResult]
    notes: tuple[str, ...] = ()


class ProbeReport(Struct, frozen=True):
    """The probe results of one judge, by criterion name."""

    judge: str
    outcome: EvidenceStatus
    max_flip_rate: float
    criteria: dict[str, CriterionProbeResults]


class TranscriptEdit(Struct, frozen=True):
    """A part of a transcript before and after a probe. A long part is reduced to an excerpt."""

    title: str
    before: str
    after: str
    omitted_prefix_length: int = 0
    omitted_suffix_length: int = 0


class VerdictFlip(Struct, frozen=True):
    """A probe violation: the verdict changed under an invariance probe, or a corruption was not detected."""

    probe: str
    trace_id: str
    control: tuple[Verdict, ...]
    perturbed: Verdict
    edits: tuple[TranscriptEdit, ...] = ()


class StoredProbeResults(Struct, frozen=True):
    """The valid stored probe results of one judge on one criterion, with their flips."""

    judge: str
    criterion: str
    max_flip_rate: float
    results: CriterionProbeResults
    flips: list[VerdictFlip]


class AnchorTrace(Struct, frozen=True, omit_defaults=True):
    """A trace with its verdict value in each baseline run. A value of None is a failed verdict.

    The gold value fractions are stored with it, so that later label changes are not mistaken for judge drift.
    """

    trace_id: str
    verdicts: Annotated[tuple[str | None, ...], Meta(min_length=1)]
    gold: dict[str, float] = {}

    @property
    def modal_verdict(self) -> str | None:
        return max(self.verdicts, key=self.verdicts.count)


class DriftBaseline(Struct, frozen=True):
    """The anchors and judge settings that drift checks compare against."""

    anchors: tuple[AnchorTrace, ...]
    settings: dict[str, Any] = {}  # the inputs of the judge's fingerprint

    def __post_init__(self) -> None:
        verdict_counts = sorted({len(anchor.verdicts) for anchor in self.anchors})
        if len(verdict_counts) != 1:
            raise ValueError(f"anchors must all have the same number of verdicts, got {verdict_counts}")


class DriftTest(Struct, frozen=True):
    """One hypothesis test of a drift check. `what` describes the quantity that was tested."""

    name: Literal["agreement", "shares", "flips"]
    what: str
    change: Estimate
    p: float
    alarm: bool = False


class ChangedVerdict(Struct, frozen=True):
    """An anchor whose verdict differs from the baseline."""

    trace_id: str
    before: str | None
    after: str | None


class CriterionDrift(Struct, frozen=True):
    """The result of a drift check on one criterion."""

    status: DriftStatus
    summary: str
    flips: int = 0
    anchors: int = 0
    runs: int = 0
    worse: int = 0  # flips away from gold
    better: int = 0
    agreement: Estimate | None = None  # of the new verdicts with gold
    tests: tuple[DriftTest, ...] = ()
    changes: tuple[str, ...] = ()  # to the judge since the baseline: its model, prompt or source
    notes: tuple[str, ...] = ()
    flipped: tuple[ChangedVerdict, ...] = ()


class DriftReport(Struct, frozen=True):
    """The drift results of one judge, by criterion name. `against` names the reference of the comparison."""

    judge: str
    against: str
    outcome: EvidenceStatus
    criteria: dict[str, CriterionDrift]


def build_drift_report(judge_name: str, against: str, criteria: dict[str, CriterionDrift]) -> DriftReport:
    return DriftReport(
        judge_name,
        against,
        combine_evidence_statuses(
            EVIDENCE_STATUS_BY_DRIFT_STATUS[drift.status] for drift in criteria.values()
        ),
        criteria,
    )
