"""Simulate error rates of `perturb` on 200 traces, with early stopping, when reruns flip 8%."""

from random import Random

from benchmarks.biased_judge import (
    JUDGE_NAME,
    TRACE_COUNT,
    NoisyJudgeRunner,
    is_gold_pass,
    make_simulation_project,
)
from benchmarks.harness import BenchmarkResult
from reviewer.config.rubric import CONTROL_RUN_COUNT, INVARIANCE_PROBES
from reviewer.features.stability.probe_run import run_probes

RUN_COUNT = 600
DISAGREEMENT_RATE = 0.08
PROBES = [name for name in INVARIANCE_PROBES if name not in ("position", "scale_order")]
FAILING_KEYS = [key for key in range(1, TRACE_COUNT + 1) if not is_gold_pass(key)]


def run_benchmark(temp_directory):
    rng = Random(1)
    with make_simulation_project(temp_directory / "probes") as project:

        def collect_evidence(runner):
            return run_probes(project, JUDGE_NAME, runner=runner).criteria["correct"].evidence

        unbiased_outcomes = [
            collect_evidence(
                NoisyJudgeRunner(lambda job: is_gold_pass(job.trace_key), DISAGREEMENT_RATE, rng)
            ).outcome
            for _ in range(RUN_COUNT)
        ]
        fail_rate, pass_rate = (
            unbiased_outcomes.count("failed") / RUN_COUNT,
            unbiased_outcomes.count("passed") / RUN_COUNT,
        )
        description = f"{RUN_COUNT} runs, {len(PROBES)} probes"
        yield BenchmarkResult(
            "probes: an unbiased judge fails", description, "", f"{fail_rate:.1%}", "<= 5%", fail_rate <= 0.05
        )
        yield BenchmarkResult(
            "probes: an unbiased judge passes all",
            description,
            "",
            f"{pass_rate:.1%}",
            ">= 90%",
            pass_rate >= 0.9,
        )

        detection_count = 0
        for index in range(RUN_COUNT):
            probe = PROBES[index % len(PROBES)]
            evidence = collect_evidence(_make_biased_runner(probe, rng))
            detection_count += evidence.outcome == "failed" and probe in evidence.names
        detection_rate = detection_count / RUN_COUNT
        yield BenchmarkResult(
            "probes: a 10% bias is attributed to its probe",
            description,
            "",
            f"{detection_rate:.1%}",
            ">= 95%",
            detection_rate >= 0.95,
        )

        deterministic_runner, max_call_count = (
            NoisyJudgeRunner(lambda job: is_gold_pass(job.trace_key), 0, rng),
            TRACE_COUNT * (len(PROBES) + CONTROL_RUN_COUNT),
        )
        collect_evidence(deterministic_runner)
        call_fraction = deterministic_runner.call_count / max_call_count
        call_columns = (f"{deterministic_runner.call_count:,} calls", f"without: {max_call_count:,}")
        yield BenchmarkResult(
            "probes: early stopping, deterministic judge",
            *call_columns,
            f"{call_fraction:.0%}",
            "< 100%",
            call_fraction < 1,
        )


def _make_biased_runner(probe, rng):
    """Return a runner that changes 10% of all traces from fail to pass under `probe`."""
    biased_keys = set(rng.sample(FAILING_KEYS, TRACE_COUNT // 10))
    return NoisyJudgeRunner(
        lambda job: is_gold_pass(job.trace_key) or (job.probe == probe and job.trace_key in biased_keys),
        DISAGREEMENT_RATE,
        rng,
    )
