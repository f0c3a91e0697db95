"""Simulate the number of labels needed for a given width of the kappa interval.

The default sampling design with the 2+1 rule is compared with three raters on a uniform sample.
"""

import csv
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.harness import SHARED_DIRECTORY, BenchmarkResult
from benchmarks.synthetic import PopulationModel, SyntheticPopulation
from reviewer.core.criterion import Criterion

TRIAL_COUNT = 300
SAMPLE_SIZE = 200
# (name, population model, minimum savings ratio)
SCENARIOS = [
    ("5% fail", PopulationModel((0.05, 0.95), judge_noise=0.3), 2.5),
    (
        "10% fail, a judge with a score",
        PopulationModel((0.1, 0.9), judge_noise=0.35, has_judge_scores=True),
        2.5,
    ),
    ("balanced", PopulationModel(), 1.25),
]


def _simulate_design(population, sample_size, use_default_design, trial_count):
    """Return the mean label count and the mean width of the kappa interval over `trial_count` samples."""
    rng, label_counts, widths = np.random.default_rng(sample_size), [], []
    for _ in range(trial_count):
        sample = population.build_labelled_sample(
            population.draw_next_round(sample_size, rng, stratified=use_default_design),
            rng if use_default_design else None,
        )
        if (estimate := population.estimate_kappa(sample)).value is not None:
            label_counts.append((sample.dataset.ratings >= 0).sum())
            widths.append(estimate.high - estimate.low)
    return np.mean(label_counts), np.mean(widths)


def simulate_label_savings(population, sample_size, trial_count):
    """Return the label counts of the default design and of an equally precise uniform sample.

    The size of the uniform sample is found by fixed-point iteration.
    """
    label_count, target_width = _simulate_design(population, sample_size, True, trial_count)
    for _ in range(3):
        sample_size = min(
            len(population.verdicts),
            round(
                sample_size
                * (_simulate_design(population, sample_size, False, trial_count)[1] / target_width) ** 2
            ),
        )
    return label_count, 3 * sample_size


def _load_summeval(criterion_name):
    """Load one SummEval criterion as a binary population in which a value of 2 or less is a fail.

    Traces are treated as independent, because draws from this population are.
    """

    def read_values(file_name, source_column):
        values_by_source = defaultdict(dict)
        with (SHARED_DIRECTORY / "data" / "summeval" / file_name).open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if row["criterion"] == criterion_name:
                    values_by_source[row[source_column]][row["trace_id"]] = int(row["value"])
        return {
            source: np.array([values[trace_id] for trace_id in sorted(values)])
            for source, values in values_by_source.items()
        }

    ratings = np.column_stack(list(read_values("labels.csv", "rater").values()))
    scores_by_judge = read_values("verdicts.csv", "judge")
    scores = scores_by_judge.pop("gpt-4o")
    other_judge_verdicts = tuple((values > 2) * 1 for values in scores_by_judge.values())
    binary_criterion = Criterion(criterion_name, "binary", "?", ("fail", "pass"))
    return SyntheticPopulation(
        binary_criterion,
        (ratings > 2) * 1,
        (scores > 2) * 1,
        (scores - 1) / 4,
        np.arange(len(scores)),
        other_judge_verdicts,
    )


def run_benchmark(temp_directory, trial_count=TRIAL_COUNT):
    rng = np.random.default_rng(0)
    cases = [
        (name, model.generate_population(10_000, rng), SAMPLE_SIZE, min_ratio)
        for name, model, min_ratio in SCENARIOS
    ]
    for name in ("consistency", "fluency") if SHARED_DIRECTORY.is_dir() else ():
        population = _load_summeval(name)
        cases.append((f"summeval {name}, six judges", population, SAMPLE_SIZE, 2.5))
        cases.append(
            (f"summeval {name}, gpt-4o alone", replace(population, other_judge_verdicts=()), SAMPLE_SIZE, 2.5)
        )
    for name, population, sample_size, min_ratio in cases:
        label_count, uniform_label_count = simulate_label_savings(population, sample_size, trial_count)
        kappa = population.estimate_kappa(population.build_census_sample()).value
        yield BenchmarkResult(
            f"labels for equal interval width: {name} (kappa {kappa:.2f})",
            f"{label_count:.0f} labels",
            f"uniform, three raters: {uniform_label_count:,} labels",
            f"{uniform_label_count / label_count:.2f}x fewer",
            f">= {min_ratio:g}x",
            uniform_label_count / label_count >= min_ratio,
        )
