"""Small runs of the simulations that `benchmarks` runs at full size."""

import numpy as np
import pytest

from benchmarks.sim_intervals import SCENARIOS, simulate_coverage
from benchmarks.sim_safeguards import FALSE_POSITIVE_SCENARIOS, POWER_SCENARIOS, measure_rate
from benchmarks.sim_savings import simulate_label_savings
from benchmarks.synthetic import PopulationModel


def test_intervals_keep_coverage_with_strata_and_third_rater():
    [tiebreak_scenario] = [scenario for scenario in SCENARIOS if scenario.third_on_disagreement]
    assert min(simulate_coverage(tiebreak_scenario, 100, 60).values()) >= 0.85


def test_default_design_saves_labels_when_failures_are_rare():
    default_label_count, uniform_label_count = simulate_label_savings(
        PopulationModel((0.05, 0.95), judge_noise=0.3).generate_population(4000, np.random.default_rng(0)),
        200,
        30,
    )
    assert uniform_label_count > 2.3 * default_label_count


@pytest.mark.parametrize("name", FALSE_POSITIVE_SCENARIOS)
def test_safeguard_keeps_false_positives_rare(name):
    assert measure_rate(FALSE_POSITIVE_SCENARIOS[name], 30) <= 0.1


@pytest.mark.parametrize("name", POWER_SCENARIOS)
def test_safeguard_detects_true_positives(name):
    assert measure_rate(POWER_SCENARIOS[name], 30) >= 0.8
