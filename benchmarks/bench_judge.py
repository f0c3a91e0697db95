"""Benchmark `reviewer judge` on a loopback mock server: throughput, comparison with Inspect, memory."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    REPOSITORY_ROOT,
    REVIEWER_EXECUTABLE,
    BenchmarkResult,
    ensure_baseline_environment,
    report_speedup,
)
from tests.support.builders import RUBRIC, make_project
from tests.support.mock_server import MockProviderServer, MockResponse

CONCURRENCY = 64
JUDGE_COMMAND = [REVIEWER_EXECUTABLE, "judge", "claude", "--all", "--concurrency", str(CONCURRENCY)]
# A minimal parent process, because a child inherits its parent's peak memory.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class TimedServer(MockProviderServer):
    """A mock server that records the arrival time of each request and discards the request."""

    def __init__(self, delay_seconds: float = 0.0) -> None:
        super().__init__(self._handle_request, delay_seconds)
        self.arrival_times: list[float] = []

    def _handle_request(self, request):
        self.arrival_times.append(time.perf_counter())
        self.requests.clear()
        return "pass" if request.schema else MockResponse("GRADE: C")

    def measure_command(
        self, command: list[str], project_directory: Path, call_count: int
    ) -> tuple[float, float]:
        """Return the seconds from the first request to the last response, and for the whole process."""
        self.arrival_times.clear()
        start_time = time.perf_counter()
        subprocess.run(
            command, cwd=project_directory, check=True, stdin=subprocess.DEVNULL, capture_output=True
        )
        if len(self.arrival_times) != call_count:
            raise RuntimeError(f"{command} made {len(self.arrival_times)} calls, expected {call_count}")
        return self.arrival_times[-1] + self.delay_seconds - self.arrival_times[
            0
        ], time.perf_counter() - start_time


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    yield _measure_slow_responses(temp_directory / "slow")
    yield from _compare_with_inspect(temp_directory / "instant")
    yield _measure_memory(temp_directory)


def _create_project(project_directory: Path, server: MockProviderServer, trace_count: int) -> Path:
    make_project(project_directory, RUBRIC + server.format_judge_table(), trace_count).db.close()
    return project_directory


def _measure_slow_responses(project_directory: Path, call_count: int = 30 * CONCURRENCY) -> BenchmarkResult:
    with TimedServer(delay_seconds=0.5) as server:
        request_seconds, process_seconds = server.measure_command(
            JUDGE_COMMAND, _create_project(project_directory, server, call_count), call_count
        )
    max_calls_per_second = CONCURRENCY / server.delay_seconds
    utilization = call_count / request_seconds / max_calls_per_second
    return BenchmarkResult(
        f"{call_count:,} replies of 500 ms, concurrency {CONCURRENCY}",
        f"{call_count / request_seconds:.0f} per second ({call_count / process_seconds:.0f} with start-up)",
        f"theoretical maximum: {max_calls_per_second:.0f}",
        f"{utilization:.1%}",
        ">= 90%",
        utilization >= 0.9,
    )


def _compare_with_inspect(project_directory: Path, call_count: int = 1000) -> Iterator[BenchmarkResult]:
    python = ensure_baseline_environment("inspect-ai", "anthropic") / "python"
    with TimedServer() as server:
        durations = server.measure_command(
            JUDGE_COMMAND, _create_project(project_directory, server, call_count), call_count
        )
        script = REPOSITORY_ROOT / "benchmarks" / "baselines" / "inspect_judge.py"
        baseline_durations = server.measure_command(
            [str(argument) for argument in (python, script, server.url, call_count, CONCURRENCY)],
            project_directory,
            call_count,
        )
    for interval_name, seconds, baseline_seconds in zip(
        ("first call to last", "whole process"), durations, baseline_durations, strict=True
    ):
        yield report_speedup(
            f"{call_count:,} instant replies, {interval_name}",
            seconds,
            "Inspect model_graded_qa",
            baseline_seconds,
            2,
        )


def _measure_memory(temp_directory: Path) -> BenchmarkResult:
    with TimedServer() as server:
        small_peak, large_peak = (
            int(
                subprocess.check_output(
                    [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *JUDGE_COMMAND],
                    cwd=_create_project(temp_directory / str(trace_count), server, trace_count),
                )
            )
            for trace_count in (10_000, 100_000)
        )
    units_per_megabyte = 1024**2 if sys.platform == "darwin" else 1024
    return BenchmarkResult(
        "peak memory, 100,000 traces",
        f"{large_peak / units_per_megabyte:.0f} MB",
        f"10,000 traces: {small_peak / units_per_megabyte:.0f} MB",
        f"{large_peak / small_peak:.2f}x",
        "<= 1.2x",
        large_peak / small_peak <= 1.2,
    )
