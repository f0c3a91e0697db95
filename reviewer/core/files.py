"""Atomic file output.

It refuses a read-only file, a file of another type and a suffix of another format, gives no file more
permissions than the project's database, and removes the drafts that a killed process left.
"""

import io
import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO
lazy import platform
lazy import shutil

from reviewer.core.errors import ReviewerError
from reviewer.core.text import escape_control_characters

_SQLITE_MAGIC = b"SQLite format 3\0"
_SUFFIX_ALIASES = {".html": (".htm",), ".jsonl": (".ndjson",), ".md": (".markdown",)}
_GENERIC_SUFFIXES = ("", ".txt", ".out", ".tmp")
_FORMAT_SUFFIX_PATTERN = (
    r"\.(?:csv|tsv|json|jsonl|ndjson|html?|md|markdown|xml|xls[xmb]?|ods|parquet|eval|pack|db|sqlite3?|toml|ya?ml"
    r"|py|pdf|docx?|png|svg|zip|tar|tgz|gz|bz2|xz|zst|7z|arrow|feather|avro|orc|pkl|pickle|numbers|ipynb|sql)"
)

_DRAFT_PREFIX = ".draft-"
_DRAFT_NAME_PATTERN = r"\.draft-(?P<host>[0-9a-f]{8})-(?P<process_id>\d{1,9})-[0-9a-f]{8}"
_DRAFT_CONTENT_PATTERN = (
    r"\.draft-.*|(?:traces\.jsonl|(?:labels|verdicts)\.csv|manifest\.json|rubric\.toml|\.?reviewer\.db.*)"
)
_MAX_DRAFT_AGE_SECONDS = 24 * 60 * 60

_source_status: ContextVar[os.stat_result | None] = ContextVar("source_status", default=None)


def inherit_permissions(source_path: Path) -> None:
    """Limit the permissions of the files that this thread writes from now on to those of `source_path`."""
    _source_status.set(source_path.stat())


def _restrict_permissions(path: Path, mode: int | None = None) -> None:
    """Set the mode of `path` to `mode`, by default its own, without what the source denies to other users."""
    status, source_status = path.stat(), _source_status.get()
    allowed_mode = 0o777 if source_status is None else source_status.st_mode & 0o077 | 0o700
    if source_status and source_status.st_gid != status.st_gid:  # to the source, this group are others
        allowed_mode &= 0o707 | (allowed_mode & 0o007) << 3
    if path.is_dir():
        allowed_mode |= (allowed_mode & 0o044) >> 2
    restricted_mode = (mode or status.st_mode) & (allowed_mode | 0o7000)
    if restricted_mode != status.st_mode & 0o7777:
        with suppress(PermissionError):  # a FAT drive has no modes
            path.chmod(restricted_mode)


def create_directory(path: Path) -> None:
    """Create the directory `path` and its parents, unless it exists."""
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        _restrict_permissions(path)


def require_matching_suffix(path: Path, *format_suffixes: str) -> None:
    """Raise `ReviewerError` if the suffix of `path` names a format other than those of `format_suffixes`."""
    suffix = path.suffix.lower()
    if re.fullmatch(_FORMAT_SUFFIX_PATTERN, suffix) and suffix not in _expand_suffixes(format_suffixes):
        raise ReviewerError(
            f"{path} names a {suffix} file, but this command writes {' or '.join(format_suffixes)}.",
            f"Choose another name, such as {_suggest_name(path, format_suffixes[0])}.",
        )


def require_directory_name(path: Path) -> None:
    """Raise `ReviewerError` if `path`, a directory to create, has the suffix of a file format."""
    if not path.is_dir() and re.fullmatch(_FORMAT_SUFFIX_PATTERN, path.suffix.lower()):
        raise ReviewerError(
            f"{path} names a {path.suffix} file, but this command writes a directory.",
            f"Choose another name, such as {path.name.partition('.')[0]}.",
        )


def _suggest_name(path: Path, suffix: str) -> str:
    return path.stem.removesuffix(suffix) + suffix


def _expand_suffixes(suffixes: tuple[str, ...]) -> set[str]:
    return {*suffixes, *(alias for suffix in suffixes for alias in _SUFFIX_ALIASES.get(suffix, ()))}


def require_replaceable(path: Path, *format_suffixes: str) -> None:
    """Raise `ReviewerError` if `path` is read-only, an SQLite database, or has another format's suffix.

    `format_suffixes` are the suffixes of the output formats. Pass them whenever the user chose `path`.
    """
    if path.is_file():
        if not os.access(path, os.W_OK):
            raise ReviewerError(f"{path} is read-only.", "Make it writable, or choose another name.")
        with path.open("rb") as file:
            header = file.read(len(_SQLITE_MAGIC))
        suffix = path.suffix.lower()
        # A symbolic link in a cloned repository may point at any file.
        is_other_type = path.resolve().suffix.lower() != suffix or (
            format_suffixes and suffix not in _expand_suffixes(format_suffixes + _GENERIC_SUFFIXES)
        )
        if header == _SQLITE_MAGIC or (header and is_other_type):
            name = _suggest_name(path, format_suffixes[0]) if format_suffixes else path.name
            example = f", such as {name}" if name != path.name else ""
            raise ReviewerError(
                f"{path} is another kind of file, and writing there would destroy it.",
                f"Choose another name{example}.",
            )
    if format_suffixes:
        require_matching_suffix(path, *format_suffixes)


@contextmanager
def open_atomic(path: Path | None, *format_suffixes: str) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block succeeds. None and `-` mean stdout."""
    if path is None or path == Path("-"):
        yield from _open_stdout()
    elif path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as file:
            yield file
    else:
        require_replaceable(path, *format_suffixes)
        with create_replacement_file(path) as temporary_path, temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


def _open_stdout() -> Iterator[BinaryIO]:
    if sys.stdout.isatty():
        buffer = io.BytesIO()
        yield buffer
        sys.stdout.buffer.write(escape_control_characters(buffer.getvalue().decode()).encode())
    else:
        yield sys.stdout.buffer
    sys.stdout.buffer.flush()


@contextmanager
def create_replacement_file(path: Path) -> Iterator[Path]:
    """Yield the path of an empty temporary file that replaces `path` if the block succeeds."""
    target_path = path.resolve()
    create_directory(target_path.parent)
    temporary_path = _allocate_draft_path(target_path.parent)
    try:
        temporary_path.touch(exist_ok=False)
        _restrict_permissions(temporary_path, target_path.stat().st_mode if target_path.exists() else None)
        yield temporary_path
        temporary_path.replace(target_path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def open_draft_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a new private directory in `parent_directory`, and remove it afterwards."""
    draft_directory = _allocate_draft_path(parent_directory)
    draft_directory.mkdir(0o700)
    try:
        yield draft_directory
    finally:
        shutil.rmtree(draft_directory, ignore_errors=True)


def _allocate_draft_path(directory: Path) -> Path:
    """Remove the abandoned drafts in `directory`, and return a new draft path that names this process."""
    for path in list(directory.glob(f"{_DRAFT_PREFIX}*")):
        with suppress(OSError):
            if not path.is_symlink() and _is_abandoned_draft(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    return directory / f"{_DRAFT_PREFIX}{_get_host_id()}-{os.getpid()}-{os.urandom(4).hex()}"


def _get_host_id() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _is_abandoned_draft(path: Path) -> bool:
    if not (owner := re.fullmatch(_DRAFT_NAME_PATTERN, path.name)):  # format 1's drafts name no process
        if path.is_dir():
            return all(re.fullmatch(_DRAFT_CONTENT_PATTERN, child.name) for child in path.iterdir())
        return bool(re.fullmatch(r"\.draft-[0-9a-f]{8}", path.name))
    if owner["host"] == _get_host_id() and os.name == "posix":
        try:
            os.kill(int(owner["process_id"]), 0)  # signal 0 only tests whether the process exists
        except ProcessLookupError:
            return True
    return time.time() - path.stat().st_mtime > _MAX_DRAFT_AGE_SECONDS


def write_text_atomic(path: Path, text: str, *format_suffixes: str) -> None:
    with open_atomic(path, *format_suffixes) as file:
        file.write(text.encode(errors="replace"))
