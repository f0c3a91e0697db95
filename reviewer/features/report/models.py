"""The report's data types, which `report --json` and `kappa --json` serialize."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from reviewer.config.rubric import TrustStandard
from reviewer.core.criterion import KIND_TRAITS, CriterionKind, KindTraits
from reviewer.core.estimate import AltTestResult, Estimate
from reviewer.core.evidence import EvidenceStatus, TrustFlag
from reviewer.core.next_action import NO_ACTION, NextAction

TrustStatus = Literal["trusted", "untrusted", "inconclusive", "rubric_unclear"]
TrustReasonCode = Literal[
    "raters_disagree",
    "below_bar",
    "never_run",
    "stale",
    "no_labels",
    "reworded",
    "missing_verdicts",
    "failed_verdicts",
    "one_value",
    "few_labels",
    "uncovered",
    "skipped",
    "no_overlap",
    "raters_below_bar",
    "near_bar",
    "clears_bar",
    "one_rater",
    "unsampled",
    "outlier_rater",
    "offset",
    "low_recall",
    "alt_test",
    "ties",
    "unknown_selection",
    "targeted",
    "not_blind",
    "cascade",
    "unrepresentative",
    "unknown_group_key",
]


class UnsampledTraffic(Struct, frozen=True):
    """The traces that no label represents, to which no corrected rate applies."""

    traces: int
    scored: int  # those with a valid verdict
    raw_pass_rate: float | None  # binary: uncorrected, over the scored ones


class SliceMetrics(Struct, frozen=True):
    """Metrics of the labelled traces with one value of one metadata key. Failed verdicts count as wrong."""

    key: str
    value: str
    traces: int
    kappa: Estimate
    weak: bool  # significantly below the threshold, after correcting for the number of slices
    pass_rate: Estimate | None = None  # binary, detail only: corrected, over the slice's population
    raw_pass_rate: float | None = None
    unsampled: UnsampledTraffic | None = None  # detail only


class ClassMetrics(Struct, frozen=True):
    """A judge's precision and recall for one value of the scale."""

    precision: Estimate
    recall: Estimate


class BiasEstimate(Struct, frozen=True):
    """The difference in mean verdict, on a scale from 0 to 1, between traces with the same gold value.

    A positive effect means that the judge favours the longer answer, the first position, or its own model
    family.
    """

    kind: Literal["length", "position", "family"]
    effect: Estimate
    clear: bool  # the interval excludes zero


class JudgeDetail(Struct, frozen=True, kw_only=True):
    """The judge metrics that are computed only on request."""

    by_value: dict[str, ClassMetrics]
    spearman: Estimate | None = None  # ordinal only
    mean_error: Estimate | None = None  # ordinal only, in scale steps
    leniency: Estimate | None = None  # ordinal only, in scale steps
    slices: tuple[SliceMetrics, ...] = ()  # worst first
    biases: tuple[BiasEstimate, ...] = ()


class RaterReport(Struct, frozen=True, kw_only=True):
    """One rater's metrics, computed only on request."""

    labels: int
    kappa: Estimate  # against the gold of the other raters
    leniency: Estimate | None  # ordered scales only: mean steps above the other raters
    self_agreement: Estimate  # on hidden repeats
    seconds: float | None  # median time per label
    change: Estimate  # agreement with the other raters: later labels minus earlier labels


class TrustReason(Struct, frozen=True):
    """One reason for a judge's trust status, with the action that addresses it, if any."""

    cause: TrustReasonCode
    text: str
    action: NextAction = field(default=NO_ACTION, name="command")
    advice: str = ""  # the step that addresses it, as an imperative phrase

    @property
    def command(self) -> str:
        """The `command` key of card.json, which the Python API exposes as an attribute."""
        return str(self.action)


class CascadeMetrics(Struct, frozen=True, kw_only=True):
    """What a cascade decides without raters. Its status and agreement metrics describe only those traces."""

    decided_share: Estimate  # of all traces
    error_rate: Estimate  # decided alone and wrong, as a fraction of all traces
    guaranteed_error_rate: float  # the one-sided 95% upper bound of `error_rate`
    unseen_failure_share: Estimate | None = None  # binary: true failures that it passes without escalation


class JudgeReport(Struct, frozen=True, kw_only=True):
    """One judge's trust status and metrics on one criterion."""

    status: TrustStatus
    reasons: tuple[TrustReason, ...]  # never empty; most important first
    flags: tuple[TrustFlag, ...] = ()
    more_labels: int | None = None  # estimated additional labelled traces to resolve `inconclusive`
    scored: int
    failed: int
    missing: int  # labelled traces with no verdict
    kappa: Estimate  # against gold, over scored traces
    strict_kappa: Estimate  # with failed and missing verdicts counted as wrong
    kappa_floor: float | None  # 99% lower bound, with skips also counted as wrong; must meet `min_kappa`
    judges_scored: int = 1  # judges and versions scored on these labels; divides the tail of `kappa_floor`
    recall_floors: dict[str, float] = {}  # binary: 95% lower bound of recall by value; must meet `min_recall`
    mean_offset: Estimate | None = None  # ordinal: mean verdict minus gold, as a fraction of the range
    mean_error: Estimate | None = None  # ordinal: mean distance from gold, in scale steps
    kappa_without_outliers: Estimate | None = None  # against the gold of all but `humans.outlier_raters`
    agreement: Estimate
    ac1: Estimate
    catch_rate: Estimate | None = None  # binary: recall of failures, P(verdict fails | gold fails)
    false_alarm_rate: Estimate | None = None  # binary: P(verdict fails | gold passes)
    raters: dict[str, Estimate]  # kappa against each rater
    fleiss_kappa: Estimate
    ceiling: Estimate  # rater-to-rater kappa on the traces that it scored, weighted by shared traces
    ceiling_gap: Estimate  # mean judge-to-rater kappa minus `ceiling`
    confusion: tuple[tuple[float, ...], ...]  # trace counts, gold by verdict; a tie is divided among rows
    alt_test: AltTestResult
    pass_rate: Estimate | None = None  # binary: corrected, over the population
    raw_pass_rate: float | None = None  # binary: uncorrected, over the population
    pool_verdicts: int = 0  # judged population traces; if incomplete, `pass_rate` uses labels alone
    unsampled: UnsampledTraffic | None = None
    cascade: CascadeMetrics | None = None
    weak_slices: tuple[SliceMetrics, ...] = ()
    behind_best: Estimate | None = None  # its kappa minus the first judge's, paired; None for the first
    scored_on: Literal["all", "test"] = "all"
    looks_at_test: int = 0  # evaluations on the test split, over all judges of the criterion
    fingerprint: str = ""
    model: str = ""
    stale: bool = False
    never_run: bool = False
    detail: JudgeDetail | None = None

    @property
    def is_reliable(self) -> bool:
        """Whether it is trusted, and has no flag that fails `check`."""
        return self.status == "trusted" and not self.flags


class RaterPair(Struct, frozen=True, omit_defaults=True):
    """Agreement between two raters on the traces that both labelled."""

    raters: tuple[str, str]
    traces: int
    cohen_kappa: Estimate
    agreement: Estimate
    weighted_kappa: Estimate | None = None  # ordinal only


class RaterDisagreement(Struct, frozen=True):
    """Two values between which raters disagreed, and the number of traces affected."""

    values: tuple[str, str]
    traces: int


class GroupAgreementSummary(Struct, frozen=True):
    """Agreement among a subset of the raters."""

    fleiss_kappa: Estimate
    krippendorff_alpha: Estimate
    agreement: Estimate


class InterRaterAgreement(Struct, frozen=True, kw_only=True):
    """Agreement among the raters of one criterion."""

    raters: dict[str, int]  # label count by rater
    overlap: int  # traces with two labels or more
    fleiss_kappa: Estimate
    krippendorff_alpha: Estimate
    agreement: Estimate
    ac1: Estimate
    pairs: tuple[RaterPair, ...]
    omitted_pairs: int = 0  # in a crowd, the pairs that share the fewest traces are not listed
    splits: tuple[RaterDisagreement, ...]  # most frequent first
    unclear: bool  # alpha's interval lies below `min_kappa`, and no outlier accounts for that
    first_two_only: bool  # third raters were asked on disagreements, so agreement uses the first two labels
    tie_breakers: tuple[str, ...] = ()  # their labels make gold, and enter no agreement metric
    outlier_raters: tuple[str, ...] = ()  # further from the others than those are from each other
    without_outliers: GroupAgreementSummary | None = None
    excluded_raters: tuple[str, ...] = ()  # by `exclude_raters`
    detail: dict[str, RaterReport] | None = None

    def is_below_threshold(self, min_kappa: float) -> bool:
        return self.krippendorff_alpha.value is not None and self.krippendorff_alpha.value < min_kappa

    def is_limited_by_outliers(self, min_kappa: float) -> bool:
        """Return whether alpha is below `min_kappa` with the outlier raters, and meets it without them."""
        alpha = self.without_outliers.krippendorff_alpha.value if self.without_outliers else None
        return self.is_below_threshold(min_kappa) and alpha is not None and alpha >= min_kappa


class StratumSummary(Struct, frozen=True):
    """One stratum's population size and labelled trace count."""

    name: str
    pool: int
    labelled: int


class ManualSelectionSummary(Struct, frozen=True):
    """The count of manually selected traces, which enter no estimate, and each judge's matches with gold."""

    traces: int
    matched: dict[str, float]


class SampleSummary(Struct, frozen=True, kw_only=True):
    """The labelled sample on which a criterion's metrics are based."""

    labelled: int
    groups: int
    pool: int  # population size: the traces that the sample represents
    ties: int = 0  # awaiting adjudication
    adjudicated: int = 0
    imported: int = 0  # labelled outside any sample, as a random sample or a census
    waiting: int = 0  # drawn, and not labelled yet
    skipped: int = 0  # traces skipped by every rater who saw them
    skipped_share: float = 0.0
    uncovered: int = 0  # traces in strata that have no label yet
    unsampled: int = 0  # traces imported after the last draw
    selection: Literal["known", "unknown"] = "known"  # if unknown, metrics describe only the labelled traces
    unknown_selection: int = 0  # traces whose labels have no known selection; excluded beside a known one
    remainder: int = 0  # the unlabelled traces of a pool that is at least 95% labelled; part of `skipped`
    weighted_by: tuple[str, ...] = ()  # the judges, or "import order", by which imported labels are weighted
    grouped_by: tuple[str, ...] = ()  # the metadata keys that group traces with different prompts
    not_blind: int = 0  # labels given after the rater saw results, which enter no estimate
    not_blind_only: int = 0  # traces that have only such labels
    predate_guidance: int = 0  # labels given before the guidance changed
    predate_question: int = 0  # labels given before the question changed
    import_probabilities: tuple[float, ...] = ()  # rates of `import --sample`; 1 for a complete import
    weighted: bool = False
    strata: tuple[StratumSummary, ...] = ()
    hand_picked: ManualSelectionSummary | None = None


class CriterionReport(Struct, frozen=True, kw_only=True):
    """The sample, inter-rater agreement and judge reports of one criterion."""

    kind: CriterionKind
    question: str
    values: tuple[str, ...]
    basis: SampleSummary
    notes: tuple[str, ...]  # sentences that explain `basis`
    method_notes: tuple[str, ...] = ()  # those of `notes` that only the detailed report shows
    humans: InterRaterAgreement
    pass_rate: Estimate | None = None  # binary: from the labels alone
    judges: dict[str, JudgeReport]  # ranked, best first

    @property
    def traits(self) -> KindTraits:
        return KIND_TRAITS[self.kind]


class Report(Struct, frozen=True, kw_only=True):
    """The criterion reports of a project or a rating sheet, by criterion name."""

    name: str
    min_kappa: float
    standard: TrustStandard = "kappa"
    criteria: dict[str, CriterionReport]


class JudgeSupplement(Struct, frozen=True, omit_defaults=True):
    """Information about a judge that does not come from labels: model families, cost and stability."""

    shared_families: tuple[str, ...] = ()  # model families of both the judge and the evaluated models
    share_escalated: float | None = None  # cascades only
    cost: float | None = None  # dollars, for its current verdicts; None where a price is unknown
    cost_per_verdict: float | None = None
    probes: EvidenceStatus | None = None  # trusted judges only; determines the next step
    drift: EvidenceStatus | None = None  # trusted judges only; determines the next step
    is_numbered_version: bool = False  # requested as NAME@N, so it has none of the above


class ProjectReport(Struct, frozen=True):
    """A report with its judge supplements and notices."""

    report: Report
    context: dict[str, dict[str, JudgeSupplement]] = {}  # by criterion and judge; empty for a rating sheet
    notices: tuple[str, ...] = ()  # about pending imported scores; not part of the JSON

    def as_json(self) -> dict[str, Any]:
        """Return the report as JSON-compatible data, with each supplement merged into its judge's fields."""
        data: dict[str, Any] = msgspec.to_builtins(self.report, enc_hook=str)
        for criterion, supplements in self.context.items():
            for judge, supplement in supplements.items():
                data["criteria"][criterion]["judges"][judge] |= msgspec.to_builtins(supplement)
        return data
