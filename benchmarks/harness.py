"""Result type, timing functions and baseline environments shared by the benchmarks.

Each `bench_*.py` and `sim_*.py` defines `run_benchmark(temp_directory)`, which yields `BenchmarkResult`s.
"""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
SHARED_DIRECTORY = Path(os.environ.get("REVIEWER_SHARED", REPOSITORY_ROOT.parent / "shared"))
REVIEWER_EXECUTABLE = str(Path(sys.executable).with_name("reviewer"))


@dataclass(frozen=True)
class BenchmarkResult:
    """One measurement, formatted for printing, with its baseline and target."""

    name: str
    measured: str
    baseline: str
    result: str  # the ratio or rate
    target: str
    is_target_met: bool


def report_speedup(
    name: str, measured_seconds: float, baseline_name: str, baseline_seconds: float, min_ratio: float
) -> BenchmarkResult:
    """Return a result whose target is to be at least `min_ratio` times as fast as the baseline."""
    ratio = baseline_seconds / measured_seconds
    return BenchmarkResult(
        name,
        _format_duration(measured_seconds),
        f"{baseline_name}: {_format_duration(baseline_seconds)}",
        f"{ratio:.2f}x faster",
        f">= {min_ratio:g}x",
        ratio >= min_ratio,
    )


def report_slowdown(
    name: str, measured_seconds: float, baseline_name: str, baseline_seconds: float, max_ratio: float
) -> BenchmarkResult:
    """Return a result whose target is to take at most `max_ratio` times as long as the baseline."""
    ratio = measured_seconds / baseline_seconds
    return BenchmarkResult(
        name,
        _format_duration(measured_seconds),
        f"{baseline_name}: {_format_duration(baseline_seconds)}",
        f"{ratio:.2f}x as long",
        f"<= {max_ratio:g}x",
        ratio <= max_ratio,
    )


def _format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def measure_process_seconds(command: list[str], working_directory: Path, repeat_count: int = 5) -> float:
    """Return the median wall time of `repeat_count` runs of `command`.

    Exit statuses 1 and 3 are accepted, because the command may be a gate that does not pass. Raise
    `RuntimeError` on any other non-zero status or on a traceback.
    """
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        process = subprocess.run(
            command, cwd=working_directory, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        durations.append(time.perf_counter() - start)
        if process.returncode not in (0, 1, 3) or b"Traceback" in process.stderr:
            raise RuntimeError(f"{command} failed: {process.stderr.decode()[-2000:]}")
    return statistics.median(durations)


def ensure_baseline_environment(*requirements: str) -> Path:
    """Install `requirements` in a separate, cached virtual environment; return its scripts directory."""
    environment_directory = (
        REPOSITORY_ROOT / ".venv" / "peers" / "".join(filter(str.isalnum, "".join(requirements)))
    )
    scripts_directory = environment_directory / Path(sys.executable).parent.name
    if not (environment_directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", str(environment_directory)], check=True)
        subprocess.run(
            [str(scripts_directory / "python"), "-m", "pip", "install", "-q", *requirements], check=True
        )
        (environment_directory / "ready").touch()
    return scripts_directory
