"""Result types for statistics, which carry a reason when the value is undefined."""

from msgspec import Struct


class Estimate(Struct, frozen=True, omit_defaults=True):
    """A value with its 95% interval. If it is undefined, `value` is None and `reason` gives the cause."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str = ""


class AltTestResult(Struct, frozen=True):
    """The result of the alt-test: whether the judge can replace a rater. Passes if `winning_rate` >= 0.5."""

    winning_rate: float | None
    advantage_probability: float | None
    epsilon: float
    raters: int = 0  # number of held-out raters
    reason: str = ""  # why the result is undefined


def make_undefined_estimate(reason: str) -> Estimate:
    return Estimate(None, reason=reason)
