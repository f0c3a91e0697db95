"""Tests of pass rates under unequal sampling."""

import numpy as np

from reviewer.stats.arrays import SamplingDesign
from reviewer.stats.pass_rate import build_binary_gold, compute_raw_pass_rate, estimate_labelled_pass_rate


def test_pure_strata_give_an_interval_of_nonzero_width():
    codes = np.repeat([0, 1], 20)
    design = SamplingDesign(np.ones(40), codes, np.arange(40))
    rate = estimate_labelled_pass_rate(design, build_binary_gold(codes), np.ones(40, bool))
    assert rate.low < rate.value == 0.5 < rate.high


def test_raw_pass_rate_is_weighted_and_omits_failed_verdicts():
    assert compute_raw_pass_rate(np.array([1, 0, -2]), np.array([9.0, 1.0, 5.0])) == 0.9
