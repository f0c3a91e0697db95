"""Measure a command in a pty while a thread simulates raters that compete for the write lock."""

import os
import pty
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path


@dataclass(frozen=True)
class ProcessMeasurement:
    """The resource usage and responsiveness of one process."""

    cpu_seconds: float  # less sensitive to system load than wall time
    peak_memory_megabytes: float
    max_output_gap_seconds: float  # longest interval without terminal output
    max_lock_wait_seconds: float  # longest wait for the lock that saving a label requires


def measure_in_pty(command: list[str], project_directory: Path) -> ProcessMeasurement:
    """Run and measure `command`. Raise `RuntimeError` on a traceback or a status other than 0, 1 or 3."""
    stop_event, wait_seconds = threading.Event(), [0.0]
    lock_thread = threading.Thread(
        target=_poll_write_lock, args=(project_directory / "reviewer.db", stop_event, wait_seconds)
    )
    master_fd, slave_fd = pty.openpty()
    output_tail, output_times = b"", [time.perf_counter()]
    process = subprocess.Popen(
        command,
        cwd=project_directory,
        env=os.environ | {"TERM": "xterm-256color"},
        stdin=subprocess.DEVNULL,
        stdout=slave_fd,
        stderr=slave_fd,
    )
    os.close(slave_fd)
    lock_thread.start()
    with (
        os.fdopen(master_fd, "rb", buffering=0) as output,
        suppress(OSError),  # Linux signals the end of pty output with EIO
    ):
        while chunk := output.read(1 << 16):
            output_tail = (output_tail + chunk)[-3000:]
            output_times.append(time.perf_counter())
    _, status, usage = os.wait4(process.pid, 0)
    stop_event.set()
    lock_thread.join()
    if os.waitstatus_to_exitcode(status) not in (0, 1, 3) or b"Traceback" in output_tail:
        raise RuntimeError(f"{command} failed: {output_tail.decode(errors='replace')}")
    return ProcessMeasurement(
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10),
        max((later - earlier for earlier, later in pairwise(output_times)), default=0.0),
        max(wait_seconds),
    )


def _poll_write_lock(database_path: Path, stop_event: threading.Event, wait_seconds: list[float]) -> None:
    """Acquire the write lock as often as ten fast raters would; append each wait to `wait_seconds`."""
    if not database_path.exists():
        return
    with closing(sqlite3.connect(database_path, timeout=0, isolation_level=None)) as db:
        while not stop_event.wait(0.05):
            start_time = time.perf_counter()
            while not _try_write_lock(db):
                time.sleep(0.002)
            wait_seconds.append(time.perf_counter() - start_time)


def _try_write_lock(db: sqlite3.Connection) -> bool:
    try:
        db.executescript("BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.OperationalError:
        return False
    return True
