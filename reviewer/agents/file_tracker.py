"""Track the modules and files that an agent reads, so that two versions of it are never mixed.

Python processes report what they open. For any other program, the files are those that its command names, and
those that these name in turn.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from reviewer.core.opened_files import OpenedFileRecorder, hash_file

SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".ts", ".sh", ".rb", ".ps1", ".jar")
_SCANNED_SUFFIXES = ("", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".ps1")
_MAX_SCANNED_BYTES = 1_000_000
_PATH_PATTERN = re.compile(r"[\w./-]{1,200}")
_STARTUP_DIRECTORY = Path(__file__).with_name("startup")


class AgentFiles(Struct):
    """The files of one agent version, by POSIX path relative to the project."""

    hashes: dict[str, str] = {}
    written: set[str] = set()  # outputs, such as a log or a cache, which are no part of the version
    listings: dict[str, set[str]] = {}  # the entries of each directory that the agent lists, as with a glob


class AgentFileTracker:
    """Adds the files that an agent opens to `files`. Its processes append their opens to `log`."""

    def __init__(self, project_directory: Path, files: AgentFiles, log: IO[bytes]) -> None:
        self.files = files
        self._project_directory, self._log = project_directory.resolve(), log
        self._signatures: dict[str, tuple[int, int] | None] = {}
        self._referenced_hashes: dict[str, str] = {}

    def build_environment(self, source_directories: Iterable[Path]) -> dict[str, str]:
        """Return the environment in which Python logs its opens under the agent's directories."""
        directories = {self._project_directory, Path.cwd(), *source_directories}
        search_path = filter(None, (str(_STARTUP_DIRECTORY), os.environ.get("PYTHONPATH")))
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(search_path),
            "REVIEWER_OPENED_FILES": json.dumps([self._log.name, *map(str, directories)]),
        }

    def ignore_file(self, path: Path) -> None:
        self._add_file(path.resolve(), is_write=True)

    def scan_command(self, argv: Iterable[str]) -> None:
        """Find the files under the working directory that `argv` names, directly or through scripts."""
        recorder = OpenedFileRecorder(Path.cwd())
        pending_paths = [Path(argument.rpartition("=")[2]) for argument in argv]
        while pending_paths:
            path = pending_paths.pop()
            with suppress(OSError, ValueError):
                if (
                    path.is_file()
                    and (name := recorder.get_relative_name(path))
                    and name not in recorder.hashes
                ):
                    recorder.add_path(path)
                    pending_paths += _iter_referenced_paths(path)
        self._referenced_hashes = {
            self._get_name(recorder.directory / name): file_hash
            for name, file_hash in recorder.hashes.items()
        }

    def add_scanned_files(self) -> None:
        """Add the files that `scan_command` found. Call it after a run: one that has changed is an output."""
        for name, file_hash in self._referenced_hashes.items():
            if name not in self.files.written and hash_file(self._project_directory / name) == file_hash:
                self.files.hashes.setdefault(name, file_hash)

    def list_changed_files(self) -> list[str]:
        """Add the newly logged files, and return those that were edited, removed or added since."""
        self._read_log()
        changed_names = []
        for name, expected_hash in self.files.hashes.items():
            path = self._project_directory / name
            signature = _read_signature(path)
            if name not in self._signatures or self._signatures[name] != signature:
                if hash_file(path) == expected_hash:
                    self._signatures[name] = signature
                else:
                    changed_names.append(name)
        changed_names += self._list_added_files()
        if changed_names:
            self._read_log()  # the agent may have started to write one of them meanwhile
        return sorted(set(changed_names) - self.files.written)

    def _list_added_files(self) -> list[str]:
        """Return the new files in listed directories that have the suffix of a file which is read there."""
        added_names: list[str] = []
        for name, entries in self.files.listings.items():
            if new_entries := _list_entries(self._project_directory / name) - entries:
                read_entries = (
                    entry for entry in entries if Path(name, entry).as_posix() in self.files.hashes
                )
                suffixes = {Path(entry).suffix for entry in read_entries}
                added_names += (
                    Path(name, entry).as_posix() for entry in new_entries if Path(entry).suffix in suffixes
                )
        return added_names

    def _read_log(self) -> None:
        for line in self._log.readlines():
            if not line.endswith(b"\n"):  # still being written
                self._log.seek(-len(line), os.SEEK_CUR)
                return
            with suppress(ValueError):
                path, is_write = json.loads(line)
                self._add_file(Path(path), is_write=is_write)

    def _add_file(self, path: Path, *, is_write: bool) -> None:
        name = self._get_name(path)
        if is_write:
            self.files.written.add(name)
            self.files.hashes.pop(name, None)
        elif path.is_dir():
            self.files.listings.setdefault(name, _list_entries(path))
        elif name not in self.files.written and name not in self.files.hashes:
            self._signatures[name] = _read_signature(path)
            self.files.hashes[name] = hash_file(path)

    def _get_name(self, path: Path) -> str:
        with suppress(ValueError):  # on another drive
            path = path.relative_to(self._project_directory, walk_up=True)
        return path.as_posix()


def _list_entries(directory: Path) -> set[str]:
    """Return the names of the files in `directory`, except hidden ones."""
    with suppress(OSError), os.scandir(directory) as entries:
        return {entry.name for entry in entries if not entry.name.startswith(".") and entry.is_file()}
    return set()


def _read_signature(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _iter_referenced_paths(script_path: Path) -> Iterator[Path]:
    """Yield each path that the script may name, relative to it or to the working directory."""
    if script_path.suffix not in _SCANNED_SUFFIXES or script_path.stat().st_size > _MAX_SCANNED_BYTES:
        return
    for token in set(_PATH_PATTERN.findall(script_path.read_text(encoding="utf-8", errors="replace"))):
        for directory in {Path(), script_path.parent}:
            # `$DIR/lib.sh` and `${DIR}/lib.sh` end in a relative path, and an import may omit its suffix.
            for name in {token.lstrip("/"), token.partition("/")[2], token + script_path.suffix}:
                yield directory / name.lstrip("/")
