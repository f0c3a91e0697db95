"""Request and result types of sampling."""

from msgspec import Struct


class SampleRequest(Struct, frozen=True, kw_only=True):
    """The options of one sampling round. They are stored with the sample."""

    size: int
    raters: tuple[str, ...] = ()
    seed: int = 0
    overlap: str | None = None  # raters per trace, such as "2" or "2+1"; None means all raters
    repeats: float = 0.0  # fraction of a rater's traces that are shown again without notice
    uniform: bool = False  # do not stratify on verdicts
    judge: str | None = None  # the judge to stratify on; by default, the one with the highest coverage
    criterion: str | None = None
    by: tuple[str, ...] = ()  # metadata keys whose value combinations must be covered
    clusters: int = 0
    favour_signals: bool = False
    escalated: bool = False  # draw only traces that a cascade escalated to raters
    test_only: bool = False  # draw only traces of the test split
    compare: tuple[str, ...] = ()  # the baseline and candidate systems, whose answers are drawn in pairs
    picked: tuple[str, ...] = ()  # manually selected trace ids, instead of a random draw


class PlannedStratum(Struct, frozen=True):
    """The trace counts of one stratum. `pool` is its population size."""

    name: str
    pool: int
    earlier: int  # drawn or labelled before
    drawn: int


class ExpectedMargin(Struct, frozen=True):
    """The approximate half-width of the 95% interval on kappa once the sample is labelled."""

    criterion: str
    margin: float
    uniform_margin: float  # for a uniform sample of the same size
    assumed_kappa: float


class RequiredLabelCount(Struct, frozen=True):
    """The labelled traces that give a judge with this true kappa an 80% chance of being trusted."""

    kappa: float
    traces: int


class LabelBudget(Struct, frozen=True, kw_only=True):
    """The labelled traces that a decision on one criterion needs, and those that will be scored."""

    criterion: str
    minority_fraction: float | None  # of the pool, outside its most common value; None if unknown
    needed: tuple[RequiredLabelCount, ...]
    drawn: int
    scored: int  # of those drawn
    scored_total: int  # with those drawn or labelled before
    test_only_judges: tuple[str, ...] = ()  # if there are any, only test traces count as scored


class SamplePlan(Struct, frozen=True, kw_only=True):
    """A drawn or previewed sample. This is the JSON output of `sample`."""

    size: int
    pool: int
    seed: int
    stratified_on: tuple[str, ...]  # descriptions of the dimensions; empty for a uniform sample
    strata: tuple[PlannedStratum, ...]
    precision: tuple[ExpectedMargin, ...]
    budget: tuple[LabelBudget, ...] = ()
    notes: tuple[str, ...] = ()
    traces: tuple[str, ...] = ()  # the ids drawn; empty in a preview
    raters: tuple[str, ...] = ()
