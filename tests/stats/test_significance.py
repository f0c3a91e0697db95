"""Permutation tests, run-to-run effects, binomial tails and Holm's correction."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import binom
from statsmodels.stats.multitest import multipletests

from reviewer.stats.distributions import compute_wilson_interval
from reviewer.stats.significance import (
    apply_holm_correction,
    compute_binomial_tail,
    compute_permutation_p_value,
    estimate_excess_flips,
    estimate_mean_score_change,
    estimate_net_shift,
)


def make_distinct_groups(runs):
    return [str(index) for index in range(len(runs))]


@pytest.mark.parametrize(("increase_count", "decrease_count"), [(18, 53), (20, 10), (3, 0), (1500, 1400)])
def test_single_run_comparison_equals_mcnemar_mid_p(increase_count, decrease_count):
    runs = np.array([[0, 1]] * increase_count + [[1, 0]] * decrease_count + [[1, 1]] * 30, float)
    smaller_count, changed_count = min(increase_count, decrease_count), increase_count + decrease_count
    expected = 2 * binom.cdf(smaller_count, changed_count, 0.5) - binom.pmf(smaller_count, changed_count, 0.5)
    assert estimate_net_shift(runs, 1, make_distinct_groups(runs)).p_value == pytest.approx(expected)


@pytest.mark.parametrize("new_run_count", [1, 2])
def test_permutation_p_value_matches_enumeration(new_run_count):
    runs = np.random.default_rng(new_run_count).integers(0, 3, (4, 3 + new_run_count))
    flip_mask = runs[:, :, None] != runs[:, None, :]
    run_indices = range(3 + new_run_count)
    totals_by_trace = [
        [
            sum(
                trace[new_run, earlier_run]
                for new_run in new_runs
                for earlier_run in run_indices
                if earlier_run not in new_runs
            )
            for new_runs in combinations(run_indices, new_run_count)
        ]
        for trace in flip_mask
    ]
    observed_total = flip_mask[:, 3:, :3].sum()
    totals = np.array([sum(trace_totals) for trace_totals in product(*totals_by_trace)])
    expected = (totals > observed_total).mean() + (totals == observed_total).mean() / 2
    assert compute_permutation_p_value(
        flip_mask.astype(float), new_run_count, two_sided=False
    ) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", [estimate_excess_flips, estimate_net_shift, estimate_mean_score_change])
def test_identical_runs_give_p_of_one_and_wilsons_bound(estimator):
    runs = np.array([[0] * 4, [1] * 4] * 25, float)
    effect = estimator(runs, 1, make_distinct_groups(runs))
    assert (effect.value, effect.p_value) == (0, 1)
    assert effect.compute_interval(1.959964)[1] == pytest.approx(compute_wilson_interval(0, 50).high)


def test_flips_in_both_directions_are_excess_but_no_shift():
    runs = np.array([[0, 0, 0, 1], [1, 1, 1, 0]] * 10 + [[1] * 4] * 80, float)
    assert estimate_net_shift(runs, 1, make_distinct_groups(runs)).p_value == pytest.approx(1)
    flips = estimate_excess_flips(runs, 1, make_distinct_groups(runs))
    assert flips.value == pytest.approx(0.2)
    assert flips.p_value < 1e-9


def test_within_group_correlation_widens_interval():
    runs = np.array([[0, 0, 0, 1]] * 10 + [[0] * 4] * 90, float)
    grouped_effect = estimate_net_shift(runs, 1, [str(index // 10) for index in range(100)])
    assert (
        grouped_effect.compute_interval(2)[1]
        > estimate_net_shift(runs, 1, make_distinct_groups(runs)).compute_interval(2)[1] + 0.05
    )


def test_binomial_tails_match_scipy():
    assert compute_binomial_tail(1, 9, 0.7) == pytest.approx(binom.cdf(1, 9, 0.7))
    assert compute_binomial_tail(38, 40, 0.7) == pytest.approx(binom.sf(37, 40, 0.7))


def test_holm_matches_statsmodels():
    p_values = [0.04, 0.001, 0.3, 0.012, 0.012, 0.9]
    assert apply_holm_correction(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert apply_holm_correction([]) == []
