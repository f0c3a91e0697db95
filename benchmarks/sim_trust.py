"""Simulate how often a judge is trusted when its kappa is just below `min_kappa`, and well above it."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import BenchmarkResult
from benchmarks.synthetic import PopulationModel
from reviewer.features.gold.dataset import JudgeVerdictArray
from reviewer.features.report.options import ReportOptions
from reviewer.features.report.rater_metrics import compute_inter_rater_agreement
from reviewer.features.report.sample_summary import summarize_sample
from reviewer.features.report.trust import decide_trust_status
from reviewer.features.report.trust_inputs import TrustInputs

TRIAL_COUNT = 600
ROUND_COUNT, TRACES_PER_ROUND = 6, 50
# With one rater, low inter-rater agreement cannot be the reason that a judge is not trusted.
SINGLE_RATER_MODEL = PopulationModel(rater_count=1)
# (name, population model, stratified, population size)
SCENARIOS = [
    ("balanced, uniform", SINGLE_RATER_MODEL, False, 6000),
    ("10% fail, uniform", replace(SINGLE_RATER_MODEL, class_proportions=(0.1, 0.9)), False, 6000),
    (
        "10% fail, stratified",
        replace(SINGLE_RATER_MODEL, class_proportions=(0.1, 0.9), has_judge_scores=True),
        True,
        6000,
    ),
    (
        "5-point, stratified",
        replace(SINGLE_RATER_MODEL, class_proportions=(0.1, 0.15, 0.25, 0.3, 0.2), kind="ordinal"),
        True,
        6000,
    ),
    (
        "grouped, stratified",
        replace(SINGLE_RATER_MODEL, class_proportions=(0.25, 0.75), group_size=10),
        True,
        1000,
    ),
]


def calibrate_judge_noise(model, target_kappa):
    """Return `model` with the `judge_noise` that gives `target_kappa`, found by bisection."""
    low, high = 0.0, 3.0
    for _ in range(13):
        model = replace(model, judge_noise=(low + high) / 2)
        population = model.generate_population(1_000_000, np.random.default_rng(0))
        exceeds_target = population.estimate_kappa(population.build_census_sample()).value > target_kappa
        low, high = (model.judge_noise, high) if exceeds_target else (low, model.judge_noise)
    return model


def decide_trust(sample, verdicts, options):
    """Return the product's trust decision for a judge with `verdicts` on all traces of the population."""
    judge = JudgeVerdictArray(name="judge", verdicts=verdicts)
    rater_agreement = compute_inter_rater_agreement(sample, options)
    return decide_trust_status(
        TrustInputs(judge, sample, summarize_sample(sample, [judge]), rater_agreement, options)
    )


def _simulate_trust_decisions(model, stratified, population_size, trial_count):
    """Return a boolean array (trial, round): whether the judge is trusted after each sampling round."""
    rng, trusted = np.random.default_rng(1), np.zeros((trial_count, ROUND_COUNT), bool)
    for trial in range(trial_count):
        population, rounds = model.generate_population(population_size, rng), []
        for round_index in range(ROUND_COUNT):
            rounds = population.draw_next_round(TRACES_PER_ROUND, rng, rounds, stratified)
            decision = decide_trust(
                population.build_labelled_sample(rounds), population.verdicts, ReportOptions()
            )
            trusted[trial, round_index] = decision.status == "trusted"
    return trusted


def run_benchmark(temp_directory, trial_count=TRIAL_COUNT):
    for name, model, stratified, population_size in SCENARIOS:
        trusted = _simulate_trust_decisions(
            calibrate_judge_noise(model, 0.599), stratified, population_size, trial_count
        )
        rates = (
            ("the worst single round", trusted.mean(0).max(), 0.03),
            ("any of six rounds", trusted.any(1).mean(), 0.05),
        )
        for description, rate, max_rate in rates:
            title = f"kappa 0.599 trusted in {description}: {name}"
            yield BenchmarkResult(
                title,
                f"{trial_count:,} projects",
                "min_kappa: 0.6",
                f"{rate:.1%}",
                f"<= {max_rate:.0%}",
                rate <= max_rate,
            )
    power = (
        _simulate_trust_decisions(
            calibrate_judge_noise(SINGLE_RATER_MODEL, 0.8), True, 6000, trial_count // 4
        )
        .any(1)
        .mean()
    )
    yield BenchmarkResult(
        "kappa 0.8 trusted in any of six rounds",
        f"{trial_count // 4:,} projects",
        "min_kappa: 0.6",
        f"{power:.1%}",
        ">= 90%",
        power >= 0.9,
    )
