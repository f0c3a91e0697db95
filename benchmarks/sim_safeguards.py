"""Simulate judges that look good on kappa alone, and the labels that rejecting them costs a good judge."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import BenchmarkResult
from benchmarks.sim_trust import SINGLE_RATER_MODEL, calibrate_judge_noise, decide_trust
from reviewer.config.rubric import TrustThresholds
from reviewer.core.criterion import Criterion
from reviewer.features.gold.dataset import WeightedSample
from reviewer.features.gold.sheet_dataset import build_uniform_dataset
from reviewer.features.report.options import ReportOptions
from reviewer.features.report.rater_metrics import compute_inter_rater_agreement
from reviewer.stats.arrays import MISSING_CODE

TRIAL_COUNT = 400
MAX_FALSE_TRUST_RATE = 0.05
MAX_LABEL_RATIO = 1.2
BINARY = Criterion("label", "binary", "?", ("fail", "pass"))
FIVE_POINT = Criterion("label", "ordinal", "?", tuple("12345"))
KAPPA_ONLY_OPTIONS = ReportOptions(trust=TrustThresholds(min_recall=0, max_offset=1))
ALT_TEST_OPTIONS = ReportOptions(trust=TrustThresholds(standard="alt_test"))
PRICE_MODELS = {
    "50% fail": SINGLE_RATER_MODEL,
    "10% fail": replace(SINGLE_RATER_MODEL, class_proportions=(0.1, 0.9)),
    "3% fail": replace(SINGLE_RATER_MODEL, class_proportions=(0.03, 0.97)),
    "5-point": replace(SINGLE_RATER_MODEL, class_proportions=(0.1, 0.15, 0.25, 0.3, 0.2), kind="ordinal"),
}


def _flip_codes(codes, rate, rng):
    return codes ^ (rng.random(len(codes)) < rate)


def _build_sample(criterion, *rater_codes, skipped_mask=None):
    ratings = np.column_stack(rater_codes)
    names = [f"rater{index}" for index in range(len(rater_codes))]
    dataset = build_uniform_dataset(criterion, names, ratings, np.arange(len(ratings)))
    return WeightedSample(dataset if skipped_mask is None else replace(dataset, skipped_mask=skipped_mask))


def _is_trusted(sample, verdicts, options=None):
    return decide_trust(sample, verdicts, options or ReportOptions()).status == "trusted"


def simulate_constant_offset(rng):
    gold = rng.integers(5, size=200)
    return _is_trusted(_build_sample(FIVE_POINT, gold), np.minimum(gold + 1, 4))


def simulate_borderline_offset(rng):
    gold = rng.integers(5, size=400)
    return _is_trusted(_build_sample(FIVE_POINT, gold), np.minimum(gold + (rng.random(400) < 0.65), 4))


def simulate_missed_failures(rng):
    gold = (rng.random(1000) >= 0.1).astype(np.int64)
    return _is_trusted(_build_sample(BINARY, gold), gold | (rng.random(1000) < 0.41))


def simulate_skipped_errors(rng):
    gold = rng.integers(2, size=600)
    verdicts = _flip_codes(gold, 0.225, rng)
    skipped_mask = (verdicts != gold) & (np.cumsum(verdicts != gold) <= 30)
    sample = _build_sample(BINARY, np.where(skipped_mask, MISSING_CODE, gold), skipped_mask=skipped_mask)
    return _is_trusted(sample, verdicts)


def simulate_best_of_twenty(rng):
    gold = rng.integers(2, size=300)
    best_verdicts = min(
        (_flip_codes(gold, 0.205, rng) for _ in range(20)), key=lambda codes: (codes != gold).sum()
    )
    return _is_trusted(_build_sample(BINARY, gold), best_verdicts, ReportOptions(scored_version_count=20))


def simulate_random_rater(rng):
    truth = rng.integers(2, size=150)
    sample = _build_sample(BINARY, *(_flip_codes(truth, rate, rng) for rate in (0.04, 0.04, 0.5)))
    return _is_trusted(sample, _flip_codes(truth, 0.205, rng))


def _simulate_alt_test(rng, judge_error_rate):
    truth = rng.integers(2, size=300)
    sample = _build_sample(BINARY, *(_flip_codes(truth, 0.17, rng) for _ in range(3)))
    return _is_trusted(sample, _flip_codes(truth, judge_error_rate, rng), ALT_TEST_OPTIONS)


def simulate_judge_worse_than_raters(rng):
    """A rater's advantage is (0.48 - 0.17) x 0.66 = 0.205, just above the margin of 0.2."""
    return _simulate_alt_test(rng, 0.48)


def simulate_judge_as_good_as_raters(rng):
    return _simulate_alt_test(rng, 0.17)


def _simulate_outlier_test(rng, third_error_rate):
    """Return whether the third rater is named, or any rater if all three have the same error rate."""
    truth = rng.integers(2, size=150)
    sample = _build_sample(
        BINARY, *(_flip_codes(truth, rate, rng) for rate in (0.05, 0.05, third_error_rate))
    )
    outliers = compute_inter_rater_agreement(sample, ReportOptions()).outlier_raters
    return bool(outliers) if third_error_rate == 0.05 else outliers == ("rater2",)


def simulate_half_guessing_rater(rng):
    return _simulate_outlier_test(rng, 0.275)


def simulate_honest_raters(rng):
    return _simulate_outlier_test(rng, 0.05)


FALSE_POSITIVE_SCENARIOS = {
    "trusted: always one point high on 1 to 5": simulate_constant_offset,
    "trusted: a mean offset of 0.13": simulate_borderline_offset,
    "trusted: 10% failures, 41% of them missed": simulate_missed_failures,
    "trusted: kappa 0.55, with 5% skips on its errors": simulate_skipped_errors,
    "trusted: the best of 20 judges at kappa 0.59": simulate_best_of_twenty,
    "trusted: kappa 0.59, with one random rater among three": simulate_random_rater,
    "trusted by the alt-test: a judge just outside its margin": simulate_judge_worse_than_raters,
    "named as an outlier: one of three honest raters": simulate_honest_raters,
}
POWER_SCENARIOS = {
    "trusted by the alt-test: a judge as good as raters at alpha 0.44": simulate_judge_as_good_as_raters,
    "named as an outlier: a rater who guesses on half of 150 traces": simulate_half_guessing_rater,
}


def measure_rate(simulate, trial_count):
    rng = np.random.default_rng(1)
    return float(np.mean([simulate(rng) for _ in range(trial_count)]))


def measure_labels_until_trusted(model, trial_count, stratified=True):
    """Return the mean label count at which a judge is first trusted: under all rules, and on kappa alone."""
    rng, counts = np.random.default_rng(1), np.zeros((trial_count, 2))
    for trial_counts in counts:
        population, rounds, label_count = model.generate_population(6000, rng), [], 0
        while not trial_counts.all():
            round_size = max(50 - label_count, label_count // 5)
            rounds, label_count = (
                population.draw_next_round(round_size, rng, rounds, stratified),
                label_count + round_size,
            )
            sample = population.build_labelled_sample(rounds)
            for index, options in enumerate((ReportOptions(), KAPPA_ONLY_OPTIONS)):
                if not trial_counts[index] and (
                    label_count > 3000 or _is_trusted(sample, population.verdicts, options)
                ):
                    trial_counts[index] = label_count
    return counts.mean(0)


def run_benchmark(temp_directory, trial_count=TRIAL_COUNT):
    input_size = f"{trial_count:,} projects"
    for name, simulate in FALSE_POSITIVE_SCENARIOS.items():
        rate = measure_rate(simulate, trial_count)
        target = f"<= {MAX_FALSE_TRUST_RATE:.0%}"
        yield BenchmarkResult(
            name, input_size, "defaults", f"{rate:.1%}", target, rate <= MAX_FALSE_TRUST_RATE
        )
    for name, simulate in POWER_SCENARIOS.items():
        rate = measure_rate(simulate, trial_count)
        yield BenchmarkResult(name, input_size, "defaults", f"{rate:.1%}", ">= 90%", rate >= 0.9)
    for name, model in PRICE_MODELS.items():
        label_count, kappa_only_count = measure_labels_until_trusted(
            calibrate_judge_noise(model, 0.85), trial_count
        )
        ratio = label_count / kappa_only_count
        yield BenchmarkResult(
            f"labels until kappa 0.85 is trusted, against kappa alone: {name}",
            input_size,
            "defaults",
            f"{label_count:.0f} / {kappa_only_count:.0f} = {ratio:.2f}",
            f"<= {MAX_LABEL_RATIO}",
            ratio <= MAX_LABEL_RATIO,
        )
