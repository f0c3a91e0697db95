"""Benchmark the labelling screen in a pty: key latency, time to the first trace, and memory."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import BenchmarkResult, report_slowdown, report_speedup
from reviewer.core.trace import Message, Trace
from reviewer.features.labelling.assignment import assign_traces, list_rater_progress
from tests.support.builders import make_project
from tests.support.terminal import KEY_INTERVAL_SECONDS, PtyDriver

BASELINE_SCRIPT = Path(__file__).parent / "baselines" / "markdown_app.py"
TERMINAL_SIZE = (120, 40)
KEY_PRESS_COUNT = 60
MARKER_PATTERN = re.compile(rb"mark(\d+)x")
SECTION_TEMPLATE = """## Order {n}

The parcel left the **north depot** on Tuesday, and the carrier's page still shows `in_transit` for it today.

- A refund of {n} dollars is within the limit.
- The customer asked for it in writing.

"""


def _make_answer(trace_index, answer_length):
    """Return about `answer_length` characters of Markdown, starting with a marker unique to the trace."""
    return f"mark{trace_index}x\n\n" + "".join(
        SECTION_TEMPLATE.format(n=trace_index + offset)
        for offset in range(answer_length // len(SECTION_TEMPLATE))
    )


def _make_assigned_project(project_directory, trace_count, answer_length, assigned_count):
    traces = [
        Trace(f"t{index}", (Message("user", f"Question {index}"),), _make_answer(index, answer_length))
        for index in range(trace_count)
    ]
    project = make_project(project_directory, traces=traces)
    assign_traces(project, range(1, assigned_count + 1), ["ana"])
    return project


def _wait_for_new_marker(terminal, output_offset, seen_markers):
    """Read until a marker not in `seen_markers` appears after `output_offset`, and add it to the set."""
    while not (new_markers := set(MARKER_PATTERN.findall(terminal.raw_output, output_offset)) - seen_markers):
        assert terminal.read(1) is not None, terminal.text
    seen_markers |= new_markers


def _measure_key_latencies(terminal, key_press_count, pause_seconds=KEY_INTERVAL_SECONDS):
    """Return the seconds from each key press until the next trace is rendered."""
    seen_markers, latencies = set(), []
    with terminal:
        _wait_for_new_marker(terminal, 0, seen_markers)
        terminal.pause(1)
        for _ in range(key_press_count):
            terminal.pause(pause_seconds)
            output_offset, start_time = len(terminal.raw_output), time.perf_counter()
            terminal.child.send("2")
            _wait_for_new_marker(terminal, output_offset, seen_markers)
            latencies.append(time.perf_counter() - start_time)
    return latencies


def _measure_labelling_latencies(project_directory, answer_length):
    with _make_assigned_project(
        project_directory, KEY_PRESS_COUNT + 1, answer_length, KEY_PRESS_COUNT + 1
    ) as project:
        latencies = _measure_key_latencies(
            PtyDriver(["label", "--as", "ana"], project_directory, TERMINAL_SIZE), KEY_PRESS_COUNT
        )
        assert {progress.rater: progress.done for progress in list_rater_progress(project)}[
            "ana"
        ] == KEY_PRESS_COUNT
    return latencies


def _measure_startup(arguments, project_directory, expected_text, **options):
    """Return the seconds until `expected_text` is rendered, and the resident memory in MB once idle."""
    start_time = time.perf_counter()
    with PtyDriver(arguments, project_directory, TERMINAL_SIZE, **options) as terminal:
        while expected_text not in terminal.raw_output:
            assert terminal.read(1) is not None, terminal.text
        seconds = time.perf_counter() - start_time
        terminal.pause(0.2)
        kilobytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(terminal.child.pid)])
    return seconds, int(kilobytes) / 1024


def _benchmark_key_latency(temp_directory):
    texts_path = temp_directory / "texts.json"
    texts_path.write_text(json.dumps([_make_answer(index, 2000) for index in range(21)]), encoding="utf-8")
    baseline_seconds = statistics.median(
        _measure_key_latencies(
            PtyDriver([BASELINE_SCRIPT, texts_path], temp_directory, TERMINAL_SIZE, sys.executable), 20, 0.6
        )
    )
    latencies = _measure_labelling_latencies(temp_directory / "2kb", 2000)
    median_seconds = statistics.median(latencies)
    yield report_speedup("key to next trace, saved", median_seconds, "Markdown widget", baseline_seconds, 8)
    yield report_slowdown(
        "its 95th percentile", statistics.quantiles(latencies, n=20)[-1], "its median", median_seconds, 2
    )
    yield report_slowdown(
        "a 1 MB trace",
        statistics.median(_measure_labelling_latencies(temp_directory / "1mb", 10**6)),
        "2 KB",
        median_seconds,
        2,
    )


def _benchmark_startup(temp_directory):
    for trace_count, assigned_count in ((100, 100), (100_000, 200), (100_000, 100_000)):
        project_directory = temp_directory / f"{trace_count}-{assigned_count}"
        _make_assigned_project(project_directory, trace_count, 500, assigned_count).db.close()
        baseline_durations, measurements = [], []
        for _ in range(7):
            baseline_durations.append(
                _measure_startup([BASELINE_SCRIPT], project_directory, b"ready", program=sys.executable)[0]
            )
            measurements.append(_measure_startup(["label", "--as", "ana"], project_directory, b"Question"))
        seconds, megabytes = map(statistics.median, zip(*measurements, strict=True))
        name = f"{trace_count:,} traces, {assigned_count:,} assigned"
        yield report_slowdown(
            f"first trace, {name}", seconds, "empty Textual app", statistics.median(baseline_durations), 2
        )
        yield BenchmarkResult(f"memory, {name}", f"{megabytes:.0f} MB", "", "", "< 150 MB", megabytes < 150)


def run_benchmark(temp_directory):
    yield from _benchmark_key_latency(temp_directory)
    yield from _benchmark_startup(temp_directory)
