"""The settings of a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reviewer.config.rubric import TrustThresholds

DEFAULT_EPSILON = 0.2


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The settings of one criterion's report. `epsilon` is the alt-test's margin."""

    trust: TrustThresholds = field(default_factory=TrustThresholds)
    epsilon: float = DEFAULT_EPSILON
    include_detail: bool = False
    slice_keys: Sequence[str] = ()
    in_project: bool = True  # False for a rating sheet, where no command or setting is suggested
    scored_version_count: int = 1  # judges and versions with verdicts on the labels, whether reported or not
    test_scored_version_count: int = 1  # those with verdicts on the labels of the test split

    @property
    def min_kappa(self) -> float:
        return self.trust.min_kappa

    @property
    def is_alt_test_decisive(self) -> bool:
        return self.trust.standard == "alt_test"
