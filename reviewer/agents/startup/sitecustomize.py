"""Log the files that an agent's Python process opens. `file_tracker` puts this directory on its PYTHONPATH.

The agent's own interpreter imports it at startup, so it uses only the standard library and Python 3.9 syntax.
"""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any


def _start_logging(log_path: str, *directories: str) -> None:
    """Append `[absolute path, is_write]` to `log_path` for each file or listing under `directories`, once."""
    # Loaded by path: this interpreter may not have reviewer installed.
    spec = spec_from_file_location("opened_files", Path(__file__).parents[2] / "core" / "opened_files.py")
    assert spec and spec.loader
    opened_files: Any = module_from_spec(spec)
    spec.loader.exec_module(opened_files)
    logged_entries = set()

    class LoggingRecorder(opened_files.OpenedFileRecorder):  # type: ignore[misc]
        def add_path(self, path: Path, *, is_write: bool = False) -> None:
            name = self.get_relative_name(path, is_write=is_write)
            if name and (entry := (str(self.directory / name), is_write)) not in logged_entries:
                logged_entries.add(entry)
                with Path(log_path).open("ab", buffering=0) as log:
                    log.write(json.dumps(entry).encode() + b"\n")

    recorders = [LoggingRecorder(Path(directory)) for directory in directories]

    def log_listing(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.scandir", "os.listdir"):
            with suppress(OSError, TypeError, ValueError):  # such as a file descriptor for a path
                if "importlib" not in sys._getframe(1).f_globals.get("__name__", ""):
                    for recorder in recorders:
                        recorder.add_path(Path(os.path.realpath(os.fsdecode(arguments[0] or "."))))

    for recorder in recorders:
        recorder.record_process()
    sys.addaudithook(log_listing)


def _import_shadowed_module() -> None:
    """Import the interpreter's own `sitecustomize`, if it has one."""
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    this_module = sys.modules.pop(__name__)
    try:
        with suppress(ImportError):
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this_module)


if __name__ == "sitecustomize":
    try:
        if arguments := os.environ.get("REVIEWER_OPENED_FILES"):
            _start_logging(*json.loads(arguments))
    finally:
        _import_shadowed_module()
