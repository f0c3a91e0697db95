"""The normal, t and Beta distributions and Wilson's interval, implemented here to avoid importing SciPy."""

from functools import lru_cache
from math import exp, inf, lgamma, log, pi, sqrt
from statistics import NormalDist

from reviewer.core.estimate import Estimate, make_undefined_estimate

Z_95 = 1.959963984540054
compute_normal_cdf, compute_normal_quantile = NormalDist().cdf, NormalDist().inv_cdf


def compute_bonferroni_z(test_count: int) -> float:
    """Return the critical z for `test_count` simultaneous 95% intervals: Φ⁻¹(1 - 0.025 / test_count)."""
    return compute_normal_quantile(1 - 0.025 / max(test_count, 1))


def compute_t_cdf(t: float, df: float) -> float:
    """Return the CDF of Student's t with `df` degrees of freedom, from the incomplete beta function."""
    tail = _compute_incomplete_beta(df / 2, 0.5, df / (df + t * t)) / 2
    return 1 - tail if t > 0 else tail


@lru_cache(maxsize=1024)
def compute_t_quantile(p: float, df: float) -> float:
    """Return the `p` quantile of Student's t with `df` degrees of freedom, by Newton's method.

    The CDF is concave above 0, so the iterates rise to the quantile from the normal one.
    """
    if p < 0.5:
        return -compute_t_quantile(1 - p, df)
    peak_density = exp(lgamma((df + 1) / 2) - lgamma(df / 2)) / sqrt(df * pi)
    t, step = compute_normal_quantile(p), inf
    while step > 1e-7 * (1 + t):
        step = (compute_t_cdf(-t, df) - (1 - p)) / (peak_density * (1 + t * t / df) ** (-(df + 1) / 2))
        t += step
    return t


def compute_beta_quantile(p: float, a: float, b: float) -> float:
    """Return the `p` quantile of the Beta distribution with positive shape parameters `a` and `b`."""
    low, high = 0.0, 1.0
    while high - low > 1e-10 * (1 + low):
        middle = (low + high) / 2
        low, high = (middle, high) if _compute_incomplete_beta(a, b, middle) < p else (low, middle)
    return (low + high) / 2


def compute_wilson_interval(success_count: float, trial_count: float) -> Estimate:
    """Return a proportion with its 95% score interval (Wilson 1927). Undefined if `trial_count` is 0."""
    if trial_count <= 0:
        return make_undefined_estimate("there is nothing to count")
    proportion, shrinkage = success_count / trial_count, Z_95**2 / trial_count
    centre = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = sqrt(max(0.0, shrinkage * proportion * (1 - proportion)) + shrinkage**2 / 4) / (
        1 + shrinkage
    )
    return Estimate(
        proportion,
        min(proportion, max(0.0, centre - half_width)),
        max(proportion, min(1.0, centre + half_width)),
    )


def _compute_incomplete_beta(a: float, b: float, x: float) -> float:
    """Evaluate the regularized function by its continued fraction (DLMF 8.17.22) and Lentz's method."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _compute_incomplete_beta(b, a, 1 - x)
    fraction, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 10_000):
        m = step // 2
        term = (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) * x / ((a + step - 1) * (a + step))
        lower, upper = 1 / (1 + term * lower), 1 + term / upper
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    return exp(lgamma(a + b) - lgamma(a) - lgamma(b) + a * log(x) + b * log(1 - x)) / (a * fraction)
