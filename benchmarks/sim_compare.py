"""Simulate the release gate: false block rate, power at the reported drop, and interval coverage."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import BenchmarkResult
from reviewer.core.estimate import Estimate
from reviewer.features.gate.assessment import JudgeAuthority
from reviewer.features.release.decision import decide_release_status
from reviewer.features.release.differences import PairedTaskScores, ScoreDifferences, compare_task_scores
from reviewer.features.release.models import LabelledComparison
from reviewer.stats.pass_rate import estimate_mean_rate

RUN_COUNT = 1000
RUN_SIZES = ((10, 3), (30, 1), (30, 2), (30, 5), (200, 1), (200, 3))  # (task count, epoch count)
# Parameters of the Beta distribution of a task's pass probability.
BETA_PARAMETERS_BY_AGENT = {"erratic": (2.0, 1.0), "mostly steady": (0.3, 0.1)}
RULES_AUTHORITY = JudgeAuthority("rules", "")
NO_LABELS = LabelledComparison(margin=0.1, pairs=0, difference=Estimate(None))


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    rng = np.random.default_rng(0)
    for agent, beta_parameters in BETA_PARAMETERS_BY_AGENT.items():
        for task_count, epoch_count in RUN_SIZES:
            name = f"{agent} agent, {task_count} tasks x {epoch_count}"
            null_comparisons = [
                _simulate_comparison(rng, beta_parameters, task_count, epoch_count, drop=0)
                for _ in range(RUN_COUNT)
            ]
            false_block_rate = _compute_block_rate(null_comparisons)
            yield BenchmarkResult(
                f"{name}, blocked against itself",
                f"{RUN_COUNT} runs",
                "",
                f"{false_block_rate:.1%}",
                "<= 5%",
                false_block_rate <= 0.05,
            )
            rates = (
                estimate_mean_rate([before for before, _ in comparison.mean_scores_by_task.values()])
                for comparison in null_comparisons
            )
            coverage = np.mean(
                [rate.low <= beta_parameters[0] / sum(beta_parameters) <= rate.high for rate in rates]
            )
            yield BenchmarkResult(
                f"{name}, success rate covered", "", "", f"{coverage:.1%}", ">= 92%", coverage >= 0.92
            )
            detectable_drop = float(
                np.median(
                    [comparison.min_detectable_drop for comparison in null_comparisons if comparison.is_noisy]
                )
            )
            regression_comparisons = [
                _simulate_comparison(rng, beta_parameters, task_count, epoch_count, detectable_drop)
                for _ in range(RUN_COUNT // 4)
            ]
            detection_rate = _compute_block_rate(regression_comparisons)
            yield BenchmarkResult(
                f"{name}, reported drop detected",
                f"{detectable_drop:.0%} drop",
                "",
                f"{detection_rate:.0%}",
                ">= 70%",
                detection_rate >= 0.7,
            )


def _simulate_comparison(
    rng: np.random.Generator,
    beta_parameters: tuple[float, float],
    task_count: int,
    epoch_count: int,
    drop: float,
) -> ScoreDifferences:
    """Compare an agent with a copy whose pass rate is lower by `drop`, because whole tasks always fail.

    Noise cannot be observed with one epoch, so it is then declared, as with `--noisy`.
    """
    pass_probabilities = rng.beta(*beta_parameters, (task_count, 1))
    is_unaffected = rng.random((task_count, 1)) >= drop / (beta_parameters[0] / sum(beta_parameters))
    before, after = (
        (rng.random((task_count, epoch_count)) < probabilities).astype(float).tolist()
        for probabilities in (pass_probabilities, pass_probabilities * is_unaffected)
    )
    return compare_task_scores(
        {str(index): PairedTaskScores(before[index], after[index]) for index in range(task_count)},
        noisy=epoch_count == 1,
    )


def _compute_block_rate(comparisons: list[ScoreDifferences]) -> float:
    return float(
        np.mean(
            [
                decide_release_status(comparison, RULES_AUTHORITY, {}, NO_LABELS)[0] == "blocked"
                for comparison in comparisons
            ]
        )
    )
