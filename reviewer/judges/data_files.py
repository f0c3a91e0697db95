"""Track the project files that a Python judge reads, so that an edit makes a new version of the judge.

The files are known only after the code has run. So the first set of contents keeps the fingerprint of the
code alone, and each other set is a revision that is added to it.
"""

import sysconfig
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path, PurePosixPath
lazy from urllib.parse import parse_qs, urlsplit
lazy from urllib.request import url2pathname

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.opened_files import MISSING_FILE_HASH, OpenedFileRecorder, hash_file
from reviewer.core.verdict import JudgeFileRecord

WORKER_THREAD_NAME = "python judge"
_LIBRARY_DIRECTORIES = (Path(__file__).resolve().parents[1], Path(sysconfig.get_path("stdlib")).resolve())
_IGNORED_NAME_PREFIXES = (".env", "reviewer.db", "rubric.toml")
_UNKNOWN_CONTENT_HASH = "unknown"  # equals the hash of no file
_MAX_COPY_DURATION_NS = 60 * 10**9

type _FileSignature = tuple[int, int] | None


class DataFileTracker(OpenedFileRecorder):
    """The data files of the code with the hash `source`, and the revision that their contents now form.

    `module_paths` are already part of `source`. Construction runs no project code.
    """

    def __init__(
        self, directory: Path, source: str, records: Iterable[JudgeFileRecord], module_paths: Collection[str]
    ) -> None:
        super().__init__(directory)
        self._source, self._module_paths = source, module_paths
        own_records = [record for record in records if record.source == source and _is_confined(record.path)]
        self.written_paths = {record.path for record in own_records if record.hash is None}
        self.revision, self.hashes = self._resolve_revision(own_records)
        self._stored_hashes: dict[str, str | None] = {**self.hashes, **dict.fromkeys(self.written_paths)}
        self._signatures: dict[str, _FileSignature] = {}
        self._database_signatures: dict[Path, list[_FileSignature]] = {}
        self._edited_paths: set[str] = set()
        self._has_new_records = False
        self._on_change = self._mark_changed

    @contextmanager
    def record_call(self, own_threads: Collection[threading.Thread]) -> Iterator[None]:
        """Record the opens of this thread or task, and of the threads that project code starts.

        Those are recognized by not being in `own_threads`.
        """
        call = (self, own_threads)
        active_calls = _get_thread_recorder().active_calls
        active_calls.append(call)
        try:
            with self.record_context():
                yield
        finally:
            active_calls.remove(call)
            if self._database_signatures:
                self._detect_database_writes()

    def add_path(self, path: Path, *, is_write: bool = False) -> None:
        if not (name := self._get_tracked_name(path, is_write=is_write)):
            return
        super().add_path(path, is_write=is_write)
        path = self.directory / name
        if name in self.hashes and (signature := _get_file_signature(path)) != self._signatures.get(name):
            self._signatures[name] = signature
            if hash_file(path) != self.hashes.get(name):
                self._edited_paths.add(name)

    def add_database(self, name: str) -> None:
        """Record a SQLite file as read. It counts as written once it changes while a call runs."""
        is_read_only = False
        if name.startswith("file:"):
            options = parse_qs(urlsplit(name).query)
            if options.get("mode") == ["memory"]:
                return
            name, is_read_only = url2pathname(name, require_scheme=True), options.get("mode") == ["ro"]
        path = Path(name).absolute()
        if name not in ("", ":memory:") and self._get_tracked_name(path):
            if not is_read_only:
                self._database_signatures.setdefault(path, _get_database_signatures(path))
            self.add_path(path)

    def build_backfill_records(self, paths: Iterable[Path], first_run: datetime) -> list[JudgeFileRecord]:
        """Build the records of `paths` for verdicts that date from `first_run` and recorded no files.

        The content that they read is unknown for a file that was modified since, so they become stale. If the
        unchanged modules are newer too, the project was copied, and only a later modification counts.
        """
        cutoff_ns, records = first_run.timestamp() * 1e9, []
        module_signatures = filter(
            None, (_get_file_signature(self.directory / name) for name in self._module_paths)
        )
        if (module_time_ns := min(module_signatures, default=(0, 0))[0]) > cutoff_ns:
            cutoff_ns = module_time_ns + _MAX_COPY_DURATION_NS
        for path in paths:
            name, signature = self._get_tracked_name(path), _get_file_signature(path)
            if signature and self._is_data_path(name):
                is_unmodified = signature[0] <= cutoff_ns
                file_hash = hash_file(path) if is_unmodified else _UNKNOWN_CONTENT_HASH
                records.append(JudgeFileRecord(self._source, "", name, file_hash))
        return records

    def require_unedited(self) -> None:
        """Raise ReviewerError if the code has read two contents of a file that it does not write."""
        if edited_paths := self._edited_paths - self.written_paths:
            raise ReviewerError(
                f"{min(edited_paths)} was edited during the run, which makes a new version of the judge.",
                "Run the command again.",
            )

    def take_new_records(self) -> list[JudgeFileRecord]:
        """Return the records that are not stored yet. The caller must store them."""
        if not self._has_new_records:
            return []
        self._has_new_records = False
        records = [
            record
            for record in self.list_records()
            if self._stored_hashes.get(record.path, "?") != record.hash
        ]
        self._stored_hashes |= {record.path: record.hash for record in records}
        return records

    def list_records(self) -> list[JudgeFileRecord]:
        """List the records of the current revision."""
        hashes = {**self.hashes.copy(), **dict.fromkeys(self.written_paths.copy())}
        return [
            JudgeFileRecord(self._source, self.revision, path, file_hash)
            for path, file_hash in sorted(hashes.items())
            if self._is_data_path(path)
        ]

    def list_existing_paths(self) -> list[str]:
        return [record.path for record in self.list_records() if record.hash not in (None, MISSING_FILE_HASH)]

    def _get_tracked_name(self, path: Path, *, is_write: bool = False) -> str:
        """Return the name of `path` within the project, or "" if it is not tracked."""
        if path.name.startswith(_IGNORED_NAME_PREFIXES) or not (
            name := self.get_relative_name(path, is_write=is_write)
        ):
            return ""
        is_library = any(
            (self.directory / name).is_relative_to(directory) and not self.directory.is_relative_to(directory)
            for directory in _LIBRARY_DIRECTORIES
        )
        return "" if is_library else name

    def _is_data_path(self, name: str) -> bool:
        return name not in self._module_paths and not name.endswith(".pyc") and _is_confined(name)

    def _detect_database_writes(self) -> None:
        for path, signatures in self._database_signatures.copy().items():
            if _get_database_signatures(path) != signatures:
                self._database_signatures.pop(path, None)
                self.add_path(path, is_write=True)

    def _mark_changed(self) -> None:
        self._has_new_records = True

    def _resolve_revision(self, records: list[JudgeFileRecord]) -> tuple[str, dict[str, str]]:
        """Return the revision whose files are all unchanged, or else a new one, with its recorded hashes."""
        hashes_by_revision: dict[str, dict[str, str]] = defaultdict(dict)
        for record in records:
            hashes = hashes_by_revision[record.revision]
            if record.hash is not None and record.path not in self.written_paths:
                hashes[record.path] = record.hash
        paths = set[str]().union(*hashes_by_revision.values())
        current_hashes = {path: hash_file(self.directory / path) for path in paths}
        for revision, hashes in sorted(hashes_by_revision.items()):
            if hashes.items() <= current_hashes.items():
                return revision, hashes
        revision = hash_values(current_hashes) if records else ""
        while revision in hashes_by_revision:  # an interrupted run began it, and it ended with other contents
            revision = hash_values(revision)
        return revision, {}


class _ThreadRecorder(OpenedFileRecorder):
    """Forwards the opens of threads that project code started, which do not inherit its context."""

    def __init__(self) -> None:
        super().__init__(Path())
        self.active_calls: list[tuple[DataFileTracker, Collection[threading.Thread]]] = []

    def add_path(self, path: Path, *, is_write: bool = False) -> None:
        for tracker in self._find_trackers():
            tracker.add_path(path, is_write=is_write)

    def add_database(self, name: str) -> None:
        for tracker in self._find_trackers():
            tracker.add_database(name)

    def _find_trackers(self) -> set[DataFileTracker]:
        if not self.active_calls or (thread := threading.current_thread()).name == WORKER_THREAD_NAME:
            return set()
        return {tracker for tracker, own_threads in self.active_calls[:] if thread not in own_threads}


@cache
def _get_thread_recorder() -> _ThreadRecorder:
    recorder = _ThreadRecorder()
    recorder.record_process()
    return recorder


def _get_database_signatures(path: Path) -> list[_FileSignature]:
    """Return the signatures of a SQLite file and its journals, with None for a missing or empty one."""
    signatures = (_get_file_signature(Path(f"{path}{suffix}")) for suffix in ("", "-wal", "-journal"))
    return [signature if signature and signature[1] else None for signature in signatures]


def _get_file_signature(path: Path) -> _FileSignature:
    """Return the modification time in nanoseconds and the size, or None if `path` is missing."""
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None


def _is_confined(path: str) -> bool:
    """Return whether `path`, which may come from a gold set, stays inside the project and can be stored."""
    parts = PurePosixPath(path.replace("\\", "/")).parts
    return path.isprintable() and bool(parts) and ".." not in parts and not Path(path).anchor
