"""Benchmark import against `sqlite-utils insert --nl`, and its scaling to 1,000,000 traces."""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    REVIEWER_EXECUTABLE,
    BenchmarkResult,
    ensure_baseline_environment,
    report_slowdown,
    report_speedup,
)

TRACE_COUNT = 100_000
MAX_MEMORY_MEGABYTES = 150
RUBRIC = '[criteria.correct]\nkind = "binary"\nquestion = "Is the answer right?"\n'


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    # A separate environment, because sqlite-utils starts more slowly when pandas is installed.
    baseline_command = [
        str(ensure_baseline_environment("sqlite-utils") / "sqlite-utils"),
        "insert",
        "peer.db",
        "traces",
    ]
    traces_path = temp_directory / "traces.jsonl"
    _write_traces(traces_path, TRACE_COUNT)
    runs = [
        (
            _measure_import(temp_directory, traces_path),
            _measure_process([*baseline_command, str(traces_path), "--nl"], temp_directory),
        )
        for _ in range(3)
    ]
    (seconds, megabytes), (baseline_seconds, _) = (
        sorted(measurements)[1] for measurements in zip(*runs, strict=True)
    )
    yield report_speedup(
        "import 100,000 traces of 2 KB", seconds, "sqlite-utils insert --nl", baseline_seconds, 1
    )
    yield _report_memory("import 100,000 traces, peak memory", megabytes)

    _write_traces(traces_path, 10 * TRACE_COUNT)
    large_import_seconds, megabytes = _measure_import(temp_directory, traces_path)
    traces_path.unlink()
    yield report_slowdown("import 1,000,000 traces", large_import_seconds, "100,000 traces", seconds, 12)
    yield _report_memory("import 1,000,000 traces, peak memory", megabytes)


def _write_traces(path: Path, trace_count: int) -> None:
    """Write traces of about 2 KB with random ids, which are the worst case for an index."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(5000)]
    texts = [" ".join(rng.choices(words, k=145)) for _ in range(1000)]
    with path.open("w", encoding="utf-8") as file:
        for index in range(trace_count):
            trace = {
                "id": f"{rng.getrandbits(128):032x}",
                "input": f"{index}: {rng.choice(texts)}",
                "output": rng.choice(texts),
                "metadata": {"intent": rng.choice(words[:12]), "system": "v1"},
            }
            file.write(json.dumps(trace) + "\n")


def _measure_import(temp_directory: Path, traces_path: Path) -> tuple[float, float]:
    (temp_directory / "rubric.toml").write_text(RUBRIC, encoding="utf-8")
    subprocess.run([REVIEWER_EXECUTABLE, "init"], cwd=temp_directory, check=True, capture_output=True)
    return _measure_process([REVIEWER_EXECUTABLE, "import", str(traces_path)], temp_directory)


def _measure_process(command: list[str], working_directory: Path) -> tuple[float, float]:
    """Run `command`, delete its database, and return its wall time in seconds and peak memory in MB."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=working_directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    if status:
        raise RuntimeError(f"{command} failed with wait status {status}")
    for database in working_directory.glob("*.db"):
        database.unlink()
    return seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def _report_memory(name: str, megabytes: float) -> BenchmarkResult:
    return BenchmarkResult(
        name,
        f"{megabytes:.0f} MB",
        "",
        f"{megabytes / MAX_MEMORY_MEGABYTES:.0%} of the limit",
        f"< {MAX_MEMORY_MEGABYTES} MB",
        megabytes < MAX_MEMORY_MEGABYTES,
    )
