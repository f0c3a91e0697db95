"""Tests of the interval on a difference from labelled pairs."""

import numpy as np
import pytest
from scipy import stats

from reviewer.stats.labelled_difference import PairedDifferences, estimate_gold_difference


def make_differences(gold, judged, scale_size=2):
    padded_gold = np.concatenate([gold, np.full(len(judged) - len(gold), np.nan)])
    return PairedDifferences(padded_gold, np.asarray(judged, float), np.ones(len(judged)), scale_size)


def test_interval_matches_the_unweighted_formula_in_scale_steps():
    rng = np.random.default_rng(0)
    all_gold = rng.integers(-2, 4, 400)
    judged = np.clip(all_gold + rng.integers(-2, 3, 400), -4, 4)
    gold, count = all_gold[:80], 80
    coefficient = np.cov(gold, judged[:count])[0, 1] / ((1 + count / 320) * judged.var(ddof=1))
    residuals = gold - coefficient * judged[:count]
    value = residuals.mean() + coefficient * judged[count:].mean()
    variance = (count * residuals.var() + 4) / (78 * count) + coefficient**2 * judged[count:].var(
        ddof=1
    ) / 320
    half_width = stats.t.ppf(0.975, 78) * variance**0.5
    estimate = estimate_gold_difference(make_differences(gold / 4, judged / 4, 5))
    assert (estimate.low, estimate.value, estimate.high) == pytest.approx(
        ((value - half_width) / 4, value / 4, (value + half_width) / 4)
    )


@pytest.mark.parametrize("pair_count", [10, 22, 28, 29, 40, 46, 55, 61, 76, 100])
def test_unseen_drop_of_the_margin_passes_at_most_5_percent_exactly(pair_count):
    def is_passed(drop_count):
        gold = -(np.arange(pair_count) < drop_count).astype(float)
        return estimate_gold_difference(make_differences(gold, np.zeros(1000))).low > -0.1

    assert sum(stats.binom.pmf(count, pair_count, 0.1) for count in range(11) if is_passed(count)) <= 0.05
    assert is_passed(0) == (pair_count >= 29)


def test_weights_correct_an_oversampled_stratum():
    gold = np.array([-1.0] * 50 + [0.0] * 50 + [np.nan] * 400)
    weights = np.array([1.0] * 50 + [9.0] * 50 + [0.0] * 400)
    assert estimate_gold_difference(PairedDifferences(gold, np.zeros(500), weights, 2)).value == -0.1


def test_two_pairs_give_no_estimate():
    assert estimate_gold_difference(make_differences([0, 0], [0, 0, 0])).value is None
