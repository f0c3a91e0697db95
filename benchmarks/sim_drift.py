"""Simulate error rates of `drift` on 200 anchors, for a 90% accurate judge whose reruns flip 5%."""

from random import Random

from benchmarks.biased_judge import (
    JUDGE_NAME,
    TRACE_COUNT,
    NoisyJudgeRunner,
    is_gold_pass,
    make_simulation_project,
)
from benchmarks.harness import BenchmarkResult
from reviewer.features.stability.drift import accept_baseline, check_drift

BASELINE_COUNT = 300
DISAGREEMENT_RATE = 0.05
TRACE_KEYS = range(1, TRACE_COUNT + 1)
MISJUDGED_KEYS = {key for key in TRACE_KEYS if key <= TRACE_COUNT // 10}
CORRECT_KEYS = [key for key in TRACE_KEYS if key not in MISJUDGED_KEYS]


def run_benchmark(temp_directory):
    rng = Random(1)

    def make_runner(flipped_keys=()):
        misjudged_keys = MISJUDGED_KEYS.symmetric_difference(flipped_keys)
        return NoisyJudgeRunner(
            lambda job: is_gold_pass(job.trace_key) != (job.trace_key in misjudged_keys),
            DISAGREEMENT_RATE,
            rng,
        )

    # The 10 false passes and 10 true passes become fails, so accuracy and kappa are unchanged.
    stricter_keys = [key for key in MISJUDGED_KEYS if not is_gold_pass(key)] + [
        key for key in CORRECT_KEYS if is_gold_pass(key)
    ][:10]
    false_alarm_count = large_drift_count = small_drift_count = stricter_drift_count = 0
    with make_simulation_project(temp_directory / "drift") as project:

        def detect_drift(runner):
            return check_drift(project, JUDGE_NAME, runner=runner).outcome == "failed"

        for _ in range(BASELINE_COUNT):
            accept_baseline(project, JUDGE_NAME, runner=make_runner())
            false_alarm_count += any(detect_drift(make_runner()) for _ in range(12))
            large_drift_count += detect_drift(make_runner(rng.sample(CORRECT_KEYS, TRACE_COUNT // 10)))
            small_drift_count += detect_drift(make_runner(rng.sample(CORRECT_KEYS, TRACE_COUNT // 20)))
            stricter_drift_count += detect_drift(make_runner(stricter_keys))
    description = f"{BASELINE_COUNT} baselines"
    rate = false_alarm_count / BASELINE_COUNT
    yield BenchmarkResult(
        "drift: a false alarm in 12 checks", description, "", f"{rate:.1%}", "<= 5%", rate <= 0.05
    )
    for name, detection_count, min_rate in (
        ("10% become incorrect", large_drift_count, 0.99),
        ("5% become incorrect", small_drift_count, 0.85),
        ("stricter at equal kappa", stricter_drift_count, 0.95),
    ):
        rate = detection_count / BASELINE_COUNT
        yield BenchmarkResult(
            f"drift: detected when {name}",
            description,
            "",
            f"{rate:.1%}",
            f">= {min_rate:.0%}",
            rate >= min_rate,
        )
