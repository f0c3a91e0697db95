"""Benchmark `--help` and `status` against a Python process that only imports click."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import REVIEWER_EXECUTABLE, BenchmarkResult, measure_process_seconds, report_slowdown
from benchmarks.projects import GoldSetSpec, write_synthetic_gold_set

BASELINE_COMMAND = [sys.executable, "-c", "import click"]
MAX_SLOWDOWN = 3
REPEAT_COUNT = 15
GOLD_SET_SPECS = {
    "100 traces": GoldSetSpec(100),
    "100,000 traces, 30,000 labels, 2 judges on all": GoldSetSpec(100_000),
    "10,000 traces, 30 raters, 21 judges on all": GoldSetSpec(10_000, rater_count=30, judge_count=20),
}


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    yield _compare_with_baseline("--help", "--help", temp_directory)
    _run_reviewer("demo --keep demo", temp_directory)
    yield _compare_with_baseline("status, the demo", "status", temp_directory / "demo")
    for index, (name, spec) in enumerate(GOLD_SET_SPECS.items()):
        yield _compare_with_baseline(
            f"status, {name}", "status", _create_project(temp_directory / str(index), spec)
        )


def _create_project(project_directory: Path, spec: GoldSetSpec) -> Path:
    write_synthetic_gold_set(project_directory / "gold", spec)
    _run_reviewer("init --from gold", project_directory)
    _run_reviewer("judge rules --all", project_directory)
    _run_reviewer("sample 80 --raters rater0,rater1,rater2", project_directory)
    return project_directory


def _run_reviewer(arguments: str, working_directory: Path) -> None:
    command = [REVIEWER_EXECUTABLE, *arguments.split()]
    subprocess.run(command, cwd=working_directory, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def _compare_with_baseline(name: str, argument: str, working_directory: Path) -> BenchmarkResult:
    """Time the command and the baseline alternately, so that system load affects both equally."""
    commands = ([REVIEWER_EXECUTABLE, argument], BASELINE_COMMAND)
    duration_pairs = [
        [measure_process_seconds(command, working_directory, repeat_count=1) for command in commands]
        for _ in range(REPEAT_COUNT)
    ]
    seconds, baseline_seconds = map(median, zip(*duration_pairs, strict=True))
    return report_slowdown(name, seconds, "import click", baseline_seconds, MAX_SLOWDOWN)
