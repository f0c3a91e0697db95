"""Record the files that user code reads, with their hashes, so that an edit is detected without running it.

An agent's own interpreter loads this file too, so it uses only the standard library and Python 3.9 syntax.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from hashlib import sha256
from pathlib import Path

MISSING_FILE_HASH = ""
_CHUNK_BYTES = 1 << 20
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_IGNORED_NAMES = frozenset({"site-packages", "dist-packages", "node_modules", "__pycache__", ".git", ".env"})


class OpenedFileRecorder:
    """The files under `directory` that were opened for reading, including imported modules.

    `hashes` maps each relative POSIX path to its hash when first opened, or to `MISSING_FILE_HASH`. A file
    that the code also writes, such as a cache, is in `written_paths` instead. Installed packages and `.env`
    are ignored. `on_change` is called after either collection changes.
    """

    def __init__(self, directory: Path, on_change: Callable[[], None] = lambda: None) -> None:
        self.directory = Path(os.path.realpath(directory))
        self.hashes: dict[str, str] = {}
        self.written_paths: set[str] = set()
        self._on_change = on_change

    @contextmanager
    def record_context(self) -> Iterator[None]:
        """Record the opens of the current thread or task, within the `with` block."""
        _install_audit_hook()
        token = _context_recorders.set((*_context_recorders.get(), self))
        try:
            yield
        finally:
            _context_recorders.reset(token)

    def record_process(self) -> None:
        """Record the opens of every thread, until the process exits."""
        _install_audit_hook()
        _process_recorders.append(self)

    def get_relative_name(self, path: Path, *, is_write: bool = False) -> str:
        """Return the name under which `path` is recorded, or "" if it is ignored or outside `directory`."""
        if path.parent.name == "__pycache__" and not is_write:  # a cached import does not open its source
            path = path.parent.with_name(path.name.partition(".")[0] + ".py")
        # The file name is not resolved, so that retargeting a symbolic link is a change.
        path = Path(os.path.realpath(path.parent), path.name)
        if not path.is_relative_to(self.directory):
            return ""
        relative_path = path.relative_to(self.directory)
        return relative_path.as_posix() if _IGNORED_NAMES.isdisjoint(relative_path.parts) else ""

    def add_path(self, path: Path, *, is_write: bool = False) -> None:
        """Record an open of `path`, unless it is ignored or outside `directory`."""
        name = self.get_relative_name(path, is_write=is_write)
        if not name or name in self.written_paths:
            return
        if is_write:
            self.written_paths.add(name)
            self.hashes.pop(name, None)
        elif name in self.hashes or (self.directory / name).is_dir():
            return
        else:
            self.hashes[name] = hash_file(self.directory / name)
        self._on_change()

    def add_database(self, name: str) -> None:
        """Handle `sqlite3.connect(name)`, which does not say whether it will write. By default, ignore it."""


_context_recorders: ContextVar[tuple[OpenedFileRecorder, ...]] = ContextVar("recorders", default=())
_process_recorders: list[OpenedFileRecorder] = []
_is_recording_suspended = ContextVar("is_recording_suspended", default=False)


def hash_file(path: Path) -> str:
    """Hash the content of `path` without carriage returns, because git may convert line endings.

    Returns `MISSING_FILE_HASH` if `path` is not a readable regular file.
    """
    digest = sha256()
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    digest.update(chunk.replace(b"\r", b""))
            return digest.hexdigest()[:16]
    return MISSING_FILE_HASH


def list_changed_files(directory: Path, hashes: Mapping[str, str]) -> list[str]:
    """Return the paths in `hashes`, relative to `directory`, that were edited, created or removed since."""
    return sorted(name for name, file_hash in hashes.items() if hash_file(directory / name) != file_hash)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event not in ("open", "os.rename", "sqlite3.connect") or _is_recording_suspended.get():
        return
    recorders = (*_process_recorders, *_context_recorders.get())
    # An atomic write renames a temporary file to its target.
    path = arguments[1] if event == "os.rename" else arguments[0]
    flags = arguments[2] if event == "open" else os.O_WRONLY
    if not recorders or not isinstance(path, (str, bytes, os.PathLike)) or not isinstance(flags, int):
        return
    token = _is_recording_suspended.set(True)
    try:
        with suppress(OSError, ValueError):  # an exception in the hook would abort the user's own call
            for recorder in recorders:
                if event == "sqlite3.connect":
                    recorder.add_database(os.fsdecode(path))
                else:
                    recorder.add_path(Path(os.fsdecode(path)), is_write=bool(flags & _WRITE_FLAGS))
    finally:
        _is_recording_suspended.reset(token)
