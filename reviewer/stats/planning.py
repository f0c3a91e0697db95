"""Predict how many labelled traces a trust decision needs."""

from math import ceil, log10

MIN_PLANNED_LABEL_COUNT = 50
_MIN_MINORITY_FRACTION = 0.005

# Fitted to simulations of the trust decision at min_kappa = 0.6, on samples stratified by verdict.
_REFERENCE_MIN_KAPPA = 0.6
_CONSTANT_TERM, _IMBALANCE_TERM = 3.9, 0.59


def estimate_required_label_count(
    minority_fraction: float, kappa: float, min_kappa: float, *, is_stratified: bool = True
) -> int | None:
    """Return the labelled traces that give a judge of true `kappa` an 80% chance of being trusted.

    With p = `minority_fraction`, the count is (3.9 + 0.59 / (p (1 - p))) / (kappa - min_kappa)², rounded
    up to two significant digits. A sample that is not stratified by verdict needs the balanced count times
    the variance ratio of kappa. Returns None unless `min_kappa` < `kappa`.
    """
    if kappa <= min_kappa:
        return None
    fraction = min(max(minority_fraction, _MIN_MINORITY_FRACTION), 0.5)
    if is_stratified:
        factor = _CONSTANT_TERM + _IMBALANCE_TERM / (fraction * (1 - fraction))
    else:
        variance_ratio = _compute_variance_factor(fraction, kappa) / _compute_variance_factor(0.5, kappa)
        factor = (_CONSTANT_TERM + 4 * _IMBALANCE_TERM) * variance_ratio
    threshold_factor = (1 - min_kappa**2) / (1 - _REFERENCE_MIN_KAPPA**2)
    count = max(MIN_PLANNED_LABEL_COUNT, factor * threshold_factor / (kappa - min_kappa) ** 2)
    step = max(10, int(10 ** (int(log10(count)) - 1)))
    return ceil(count / step) * step


def _compute_variance_factor(fraction: float, kappa: float) -> float:
    """Return n Var(kappa) / (1 - kappa) for two values and equal margins (Bloch and Kraemer 1989)."""
    return (1 - kappa) * (1 - 2 * kappa) + kappa * (2 - kappa) / (2 * fraction * (1 - fraction))
