"""Simulate the coverage of 95% intervals: how often they contain the true value."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import BenchmarkResult
from benchmarks.synthetic import PopulationModel
from reviewer.features.report.pass_rates import estimate_population_pass_rate
from reviewer.stats.inter_rater import compute_group_agreement, compute_krippendorff_alpha
from reviewer.stats.kappa import compute_human_ceiling

TRIAL_COUNT = 1000
ESTIMATORS = {
    "kappa": lambda population, sample: population.estimate_kappa(sample),
    "Fleiss": lambda _, sample: compute_group_agreement(sample.design, sample.vote_counts).fleiss_kappa,
    "alpha": lambda _, sample: compute_krippendorff_alpha(sample.design, sample.vote_counts, sample.scale),
    "corrected rate": lambda population, sample: estimate_population_pass_rate(sample, population.verdicts),
    "ceiling gap": lambda population, sample: compute_human_ceiling(
        sample.design, sample.ratings, population.verdicts[sample.row_indices], sample.scale
    )[1],
}
RARE_FAILURE_MODEL = PopulationModel((0.1, 0.9))
GROUPED_MODEL = PopulationModel((0.25, 0.75), group_size=5)


@dataclass(frozen=True)
class Scenario:
    """A population model, a sampling design, and the names of the `ESTIMATORS` to evaluate."""

    name: str
    population_model: PopulationModel
    metrics: tuple[str, ...] = ("kappa",)
    stratified: bool = False
    third_on_disagreement: bool = False  # the 2+1 rule: a third rater labels when the first two disagree
    population_multiplier: int = 30  # population size divided by sample size
    round_count: int = 1


SCENARIOS = [
    Scenario("binary", PopulationModel(), ("kappa", "Fleiss", "corrected rate", "ceiling gap")),
    Scenario("binary, 10% fail", RARE_FAILURE_MODEL, ("kappa", "Fleiss", "corrected rate")),
    Scenario("nominal", PopulationModel((0.5, 0.3, 0.2), "nominal"), ("kappa", "Fleiss")),
    Scenario(
        "5-point", PopulationModel((0.1, 0.15, 0.25, 0.3, 0.2), "ordinal", 3, 0.4, 0.7), ("kappa", "alpha")
    ),
    Scenario(
        "stratified, 10% fail", RARE_FAILURE_MODEL, ("kappa", "Fleiss", "corrected rate"), stratified=True
    ),
    Scenario(
        "stratified on score, two rounds",
        replace(RARE_FAILURE_MODEL, has_judge_scores=True),
        stratified=True,
        round_count=2,
    ),
    Scenario("grouped", GROUPED_MODEL, ("kappa", "Fleiss", "corrected rate"), population_multiplier=1),
    Scenario(
        "stratified and grouped",
        replace(GROUPED_MODEL, group_size=20),
        ("kappa", "corrected rate"),
        stratified=True,
        population_multiplier=5,
    ),
    Scenario(
        "2+1",
        PopulationModel((0.25, 0.75), rater_noise=0.3),
        ("kappa", "Fleiss", "alpha"),
        stratified=True,
        third_on_disagreement=True,
    ),
]


def simulate_coverage(scenario, sample_size, trial_count):
    """Return the interval coverage by metric over `trial_count` samples, excluding undefined estimates."""
    rng = np.random.default_rng(sample_size)
    reference_population = scenario.population_model.generate_population(400_000, rng)
    true_values = {
        name: ESTIMATORS[name](reference_population, reference_population.build_census_sample()).value
        for name in scenario.metrics
    }
    is_covered_by_metric = {name: [] for name in true_values}
    for _ in range(trial_count):
        population, rounds = (
            scenario.population_model.generate_population(sample_size * scenario.population_multiplier, rng),
            [],
        )
        for _ in range(scenario.round_count):
            rounds = population.draw_next_round(
                sample_size // scenario.round_count, rng, rounds, scenario.stratified
            )
        sample = population.build_labelled_sample(rounds, rng if scenario.third_on_disagreement else None)
        for name, true_value in true_values.items():
            if (estimate := ESTIMATORS[name](population, sample)).value is not None:
                is_covered_by_metric[name].append(estimate.low <= true_value <= estimate.high)
    return {name: float(np.mean(is_covered)) for name, is_covered in is_covered_by_metric.items()}


def run_benchmark(temp_directory, trial_count=TRIAL_COUNT):
    for scenario in SCENARIOS:
        for sample_size, min_coverage, max_coverage in ((30, 0.9, 1.0), (100, 0.92, 0.99), (300, 0.92, 0.99)):
            for metric, coverage in simulate_coverage(scenario, sample_size, trial_count).items():
                yield BenchmarkResult(
                    f"coverage of {metric}: {scenario.name}, {sample_size} traces",
                    f"{trial_count:,} samples",
                    "nominal: 95%",
                    f"{coverage:.1%}",
                    f"{min_coverage:.0%} to {max_coverage:.0%}",
                    min_coverage <= coverage <= max_coverage,
                )
