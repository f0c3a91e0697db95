"""The statistics behind release comparisons: pass@k, paired tests and the detectable drop."""

import json
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.stats.pass_rate import (
    compute_pass_all_k,
    compute_pass_at_k,
    estimate_mean_rate,
    estimate_task_mean,
)
from reviewer.stats.significance import compute_mcnemar_p_value, compute_min_detectable_drop, run_paired_test


@pytest.fixture
def get_reference_cases(shared):
    entries = json.loads((shared / "reference-values.json").read_text(encoding="utf-8"))

    def get_cases(kind):
        cases = [
            (entry["data"], entry["expected"], entry["tolerance"])
            for entry in entries
            if entry["kind"] == kind
        ]
        assert cases
        return cases

    return get_cases


def test_mcnemar_matches_published_values(get_reference_cases):
    for data, expected, tolerance in get_reference_cases("paired_2x2"):
        [[_, regressed_count], [improved_count, _]] = data["table"]
        assert compute_mcnemar_p_value(regressed_count, improved_count) == pytest.approx(
            expected["exact_p"], abs=tolerance["exact_p"]
        )


def test_pass_at_k_matches_published_values(get_reference_cases):
    for data, expected, tolerance in get_reference_cases("pass_at_k"):
        for name, value in expected.items():
            actual = compute_pass_at_k(data["n"], data["c"], int(name.removeprefix("pass@")))
            assert actual == pytest.approx(value, abs=tolerance[name])


def test_single_epoch_gives_published_wilson_interval(get_reference_cases):
    for data, expected, tolerance in get_reference_cases("proportion"):
        rate = estimate_mean_rate([1] * data["successes"] + [0] * (data["n"] - data["successes"]))
        assert rate.low == pytest.approx(expected["wilson_low"], abs=tolerance["wilson_low"])
        assert rate.high == pytest.approx(expected["wilson_high"], abs=tolerance["wilson_high"])


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.data())
def test_pass_at_k_and_pass_all_k_equal_enumeration(outcomes, data):
    k = data.draw(st.integers(1, len(outcomes)))
    subsets = list(combinations(outcomes, k))
    assert compute_pass_at_k(len(outcomes), sum(outcomes), k) == pytest.approx(fmean(map(any, subsets)))
    assert compute_pass_all_k(len(outcomes), sum(outcomes), k) == pytest.approx(fmean(map(all, subsets)))


def test_pass_at_5_from_3_attempts_is_undefined():
    assert estimate_task_mean(compute_pass_at_k, [(5, 1), (3, 1)], 5).value is None


def test_epochs_narrow_the_interval_only_where_they_differ():
    single_epoch_rate = estimate_task_mean(compute_pass_at_k, [(1, 1), (1, 0)] * 10, 1)
    assert estimate_task_mean(compute_pass_at_k, [(8, 8), (8, 0)] * 10, 1) == single_epoch_rate
    assert estimate_task_mean(compute_pass_at_k, [(8, 5), (8, 3)] * 10, 1).low > single_epoch_rate.low


def test_identical_runs_give_p_of_one_and_nonzero_interval_width():
    result = run_paired_test([0.0] * 30)
    assert result.p_value == 1
    assert result.difference.low < result.difference.value == 0 < result.difference.high


def test_fractional_differences_use_the_bootstrap():
    assert run_paired_test([-0.5, 0.5] * 10).p_value == 1
    result = run_paired_test([-0.5] * 14 + [-1.0] + [0.0] * 5)
    assert (result.method, result.difference.value) == ("paired bootstrap", -0.4)
    assert result.p_value < 0.01 and result.difference.high < 0


def test_small_drop_on_every_task_is_significant():
    assert run_paired_test([-0.25] * 10).p_value == compute_mcnemar_p_value(10, 0)
    assert run_paired_test([-0.1, -0.2] * 6).p_value < 0.01


def test_detectable_drop_shrinks_with_task_count_and_is_none_for_five():
    differences = [0.0, 0.0, 1.0, -1.0, 0.0]
    assert compute_min_detectable_drop(differences, 0.05) is None
    assert (
        compute_min_detectable_drop(differences * 100, 0.05)
        < compute_min_detectable_drop(differences * 10, 0.05) / 2
    )
