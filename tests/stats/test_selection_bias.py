"""The exact test of a sample's class fractions, and the label counts that plan a sample."""

from math import exp

import numpy as np
import pytest
from pytest import approx
from scipy.stats import fisher_exact

from reviewer.stats.planning import estimate_required_label_count
from reviewer.stats.selection_bias import compute_hypergeometric_log_p_value, infer_selection_strata
from reviewer.stats.stratification import Strata


@pytest.mark.parametrize(
    "table",
    [[[3, 1], [1, 3]], [[75, 75], [25, 1825]], [[0, 20], [30, 150]], [[12, 88], [90, 810]], [[5, 5], [0, 0]]],
)
def test_p_value_equals_fishers_exact_test(table):
    counts = np.array(table)
    log_p_value = compute_hypergeometric_log_p_value(
        counts.sum(), counts[:, 0].sum(), counts[0].sum(), counts[0, 0]
    )
    assert exp(log_p_value) == approx(fisher_exact(table).pvalue, rel=1e-6, abs=0)


def test_strata_follow_the_variable_that_selected_the_sample():
    rng = np.random.default_rng(0)
    selecting_codes = 1 + (rng.random(5000) < 0.1)
    correlated_codes = np.where(rng.random(5000) < 0.1, 3 - selecting_codes, selecting_codes)
    variables = {
        "correlated": Strata(correlated_codes, ["", "a", "b"]),
        "selecting": Strata(selecting_codes, ["", "a", "b"]),
    }
    frame_mask, draws = np.ones(5000, bool), rng.random(5000)
    assert infer_selection_strata(variables, frame_mask, draws < 0.05)[1] == []
    selected_mask = draws < np.where(selecting_codes == 2, 0.2, 0.02)
    assert infer_selection_strata(variables, frame_mask, selected_mask)[1] == ["selecting"]


def test_required_label_count_grows_with_imbalance_and_with_a_uniform_design():
    counts = [estimate_required_label_count(fraction, 0.75, 0.6) for fraction in (0.5, 0.1, 0.03)]
    assert counts == approx([275, 475, 1100], rel=0.05)
    assert estimate_required_label_count(0.1, 0.75, 0.6, is_stratified=False) > 1.5 * counts[1]
    assert estimate_required_label_count(0.5, 0.6, 0.6) is None
