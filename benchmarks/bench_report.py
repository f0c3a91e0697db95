"""Benchmark the whole-process wall time of `report` and `kappa`."""

import json
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    REPOSITORY_ROOT,
    REVIEWER_EXECUTABLE,
    SHARED_DIRECTORY,
    BenchmarkResult,
    ensure_baseline_environment,
    measure_process_seconds,
    report_slowdown,
    report_speedup,
)

# Every verdict is in the file and the probes are off, so judgegate calls no model.
JUDGEGATE_CONFIG = "judge: {model: recorded, prompt: unused}\nlabels: {values: [fail, pass]}\n"


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    pandalm_seconds, summeval_seconds = (
        _measure_report_seconds(temp_directory, dataset_name) for dataset_name in ("pandalm", "summeval")
    )
    baseline_command = [
        sys.executable,
        str(REPOSITORY_ROOT / "benchmarks/baselines/plain_report.py"),
        str(SHARED_DIRECTORY / "data/pandalm"),
    ]
    baseline_seconds = measure_process_seconds(baseline_command, temp_directory, repeat_count=1)
    yield report_speedup(
        "report on pandalm",
        pandalm_seconds,
        "pandas, scikit-learn and statsmodels",
        baseline_seconds,
        min_ratio=25,
    )
    yield report_slowdown(
        "report on summeval", summeval_seconds, "report on pandalm", pandalm_seconds, max_ratio=3
    )
    yield _compare_kappa_with_judgegate(temp_directory, row_count=1000, min_speedup=2)
    yield _compare_kappa_with_judgegate(temp_directory, row_count=100_000, min_speedup=4)


def _measure_report_seconds(temp_directory: Path, dataset_name: str) -> float:
    project_directory = temp_directory / dataset_name
    project_directory.mkdir()
    init_command = [REVIEWER_EXECUTABLE, "init", "--from", str(SHARED_DIRECTORY / "data" / dataset_name)]
    subprocess.run(init_command, cwd=project_directory, check=True, capture_output=True)
    return measure_process_seconds([REVIEWER_EXECUTABLE, "report"], project_directory)


def _compare_kappa_with_judgegate(
    temp_directory: Path, row_count: int, min_speedup: float
) -> BenchmarkResult:
    _write_labels(temp_directory, row_count)
    (temp_directory / "judge.yaml").write_text(JUDGEGATE_CONFIG, encoding="utf-8")
    judgegate = str(ensure_baseline_environment("judgegate==0.1.0") / "judgegate")
    verify_command = [judgegate, "verify", "labels.jsonl", "--config", "judge.yaml", "--no-probes"]
    subprocess.run(
        verify_command, cwd=temp_directory, check=True, capture_output=True
    )  # its exit status 3 is an error
    baseline_seconds = measure_process_seconds(verify_command, temp_directory, repeat_count=7)
    kappa_command = [
        REVIEWER_EXECUTABLE,
        "kappa",
        "labels.jsonl",
        "--raters",
        "human_label",
        "--judge",
        "judge_label",
    ]
    seconds = measure_process_seconds(kappa_command, temp_directory, repeat_count=7)
    return report_speedup(
        f"kappa on {row_count:,} rows", seconds, "judgegate verify 0.1.0", baseline_seconds, min_speedup
    )


def _write_labels(temp_directory: Path, row_count: int) -> None:
    """Write the file that both tools read: a 70% pass rate, and a judge with 90% accuracy."""
    draw_uniform = random.Random(0).random
    human_passes = [draw_uniform() < 0.7 for _ in range(row_count)]
    label_pairs = [
        [("fail", "pass")[is_pass] for is_pass in (is_human_pass, is_human_pass == (draw_uniform() < 0.9))]
        for is_human_pass in human_passes
    ]
    examples = (
        {"id": str(index), "output": "", "human_label": human, "judge_label": judge}
        for index, (human, judge) in enumerate(label_pairs)
    )
    (temp_directory / "labels.jsonl").write_text("\n".join(map(json.dumps, examples)), encoding="utf-8")
