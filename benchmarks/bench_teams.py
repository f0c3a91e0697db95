"""Benchmark 8 concurrent raters, each in a pty, on one database during large imports and SIGKILLs."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from benchmarks.harness import REVIEWER_EXECUTABLE, BenchmarkResult
from reviewer.features.labelling.assignment import assign_traces
from reviewer.store.labels import select_labels
from reviewer.store.traces import count_traces
from tests.support.builders import make_project
from tests.support.terminal import KEY_INTERVAL_SECONDS, PtyDriver

RATERS = [f"rater{index}" for index in range(8)]
QUEUE_LENGTH, IMPORT_TRACE_COUNT, KILL_COUNT = 3000, 100_000, 100
PROGRESS_PATTERN = re.compile(rf" (\d+)/{QUEUE_LENGTH} ".encode())


def _prepare_import(project_directory, id_prefix):
    """Write a trace file, and return a function that starts a process to import it."""
    path = project_directory / f"{id_prefix}.jsonl"
    text = "The parcel left the north depot on Tuesday. " * 25
    with path.open("w", encoding="utf-8") as file:
        for index in range(IMPORT_TRACE_COUNT):
            file.write(
                json.dumps({"id": f"{id_prefix}{index}", "input": f"Order {index}? {text}", "output": text})
                + "\n"
            )
    return lambda: subprocess.Popen(
        [REVIEWER_EXECUTABLE, "import", path],
        cwd=project_directory,
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )


def _parse_saved_count(terminal):
    """Return the highest saved-label count in the recent output, or -1 if there is none."""
    return max(map(int, PROGRESS_PATTERN.findall(terminal.raw_output[-50_000:])), default=-1)


def _open_labelling_screen(project_directory, rater):
    terminal = PtyDriver(["label", "--as", rater], project_directory)
    while b"Question" not in terminal.raw_output or _parse_saved_count(terminal) < 0:
        assert terminal.read(1) is not None, terminal.text
    return terminal


def _label_trace(terminal):
    """Press a label key; return the seconds until the label is displayed as saved, or a 5 s timeout."""
    previous_count = _parse_saved_count(terminal)
    terminal.press("2")
    start_time = time.perf_counter()
    while _parse_saved_count(terminal) == previous_count and time.perf_counter() - start_time < 5:
        terminal.read()
    return time.perf_counter() - start_time


def _label_until_process_exits(terminal, import_process):
    """Label until `import_process` exits; return the displayed label count and the save durations."""
    with terminal:
        save_durations = [_label_trace(terminal)]
        while import_process.poll() is None:
            save_durations.append(_label_trace(terminal))
    return _parse_saved_count(terminal), save_durations


def _label_with_kills(project_directory, rater, kill_count):
    """Start, use and kill the labelling screen `kill_count` times.

    Return the last displayed label count, and the number of labels that were displayed as saved but missing
    in the next session.
    """
    rng, displayed_count, lost_count = Random(rater), 0, 0
    for _ in range(kill_count):
        with _open_labelling_screen(project_directory, rater) as terminal:
            lost_count += max(0, displayed_count - _parse_saved_count(terminal))
            for _ in range(rng.randrange(3)):
                _label_trace(terminal)
            terminal.press("2", KEY_INTERVAL_SECONDS)
            time.sleep(rng.expovariate(1 / 0.008))  # about as long as a save takes
        displayed_count = _parse_saved_count(terminal)
    return displayed_count, lost_count


def _verify_stored_labels(name, project, displayed_counts, lost_count=0):
    """Check that the database is intact and that no label displayed as saved is lost or duplicated."""
    events = select_labels(project.db, "label_events", [])
    labelled_pairs = {(event.rater, event.trace) for event in events}
    lost_count += sum(
        max(0, displayed_count - sum(stored_rater == rater for stored_rater, _ in labelled_pairs))
        for rater, displayed_count in zip(RATERS, displayed_counts, strict=True)
    )
    duplicate_count = len(events) - len(labelled_pairs)
    is_database_intact = project.db.fetch_value("PRAGMA quick_check") == "ok"
    result = f"{lost_count} lost, {duplicate_count} duplicated"
    return BenchmarkResult(
        name,
        f"{len(events):,} labels so far",
        "",
        result,
        "0 and 0",
        is_database_intact and not lost_count + duplicate_count,
    )


def run_benchmark(temp_directory):
    project = make_project(temp_directory, traces=QUEUE_LENGTH)
    assign_traces(project, range(1, QUEUE_LENGTH + 1), RATERS)
    start_first_import, start_second_import = (
        _prepare_import(temp_directory, "first"),
        _prepare_import(temp_directory, "second"),
    )
    terminals = [_open_labelling_screen(temp_directory, rater) for rater in RATERS]
    with ThreadPoolExecutor(len(RATERS)) as executor:
        with start_first_import() as import_process:
            displayed_counts, save_durations = zip(
                *executor.map(_label_until_process_exits, terminals, [import_process] * len(RATERS)),
                strict=True,
            )
        yield _verify_stored_labels("8 raters during an import of 100,000", project, displayed_counts)
        max_save_seconds = max(map(max, save_durations))
        yield BenchmarkResult(
            "the longest save", f"{max_save_seconds * 1000:.0f} ms", "", "", "<= 1 s", max_save_seconds <= 1
        )
        kill_counts = [len(range(index, KILL_COUNT, len(RATERS))) for index in range(len(RATERS))]
        with start_second_import():
            displayed_counts, lost_counts = zip(
                *executor.map(_label_with_kills, [temp_directory] * len(RATERS), RATERS, kill_counts),
                strict=True,
            )
        yield _verify_stored_labels(
            "100 kills, begun during another import", project, displayed_counts, sum(lost_counts)
        )
    assert count_traces(project.db) == QUEUE_LENGTH + 2 * IMPORT_TRACE_COUNT
