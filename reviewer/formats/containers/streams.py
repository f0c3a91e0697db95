"""Open a file or standard input as a byte stream: decompressed if gzipped, and UTF-8 if it is text."""

import codecs
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
lazy import gzip

lazy from charset_normalizer import from_bytes

from reviewer.core.errors import ReviewerError
from reviewer.formats.containers import limits

STDIN_PATH = Path("-")
ZIP_MAGIC, PARQUET_MAGIC, XLS_MAGIC = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_DEFLATE_RATIO = 1032
_ENCODING_REMEDY = 'Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).'


class _CountingReader(io.RawIOBase):
    """A reader that counts bytes and fills each buffer, so that `peek` returns a full buffer on a pipe."""

    def __init__(self, stream: Any, on_read: Callable[[int], None]) -> None:
        self.stream = stream
        self.on_read = on_read
        self.byte_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.stream.readinto(buffer)
        self.byte_count += size
        self.on_read(self.byte_count)
        return size


def ignore_bytes_read(bytes_read: int) -> None:
    """Do nothing. This is the default `on_read` callback, for reads without a progress bar."""


@contextmanager
def open_stream(
    path: Path, on_read: Callable[[int], None] = ignore_bytes_read
) -> Iterator[io.BufferedReader]:
    """Open `path`, or standard input for `-`, as a buffered stream.

    `on_read` receives the number of bytes read so far, before decompression. Corrupt gzip data and invalid
    UTF-8 raise `ReviewerError`, including when they are read inside the `with` block.
    """
    with ExitStack() as stack:
        raw_reader = _CountingReader(
            sys.stdin.buffer if path == STDIN_PATH else stack.enter_context(path.open("rb")), on_read
        )
        stream = _wrap_buffered(raw_reader)
        if stream.peek().startswith(_GZIP_MAGIC):
            if path.is_file():
                _check_gzip_trailer_size(path)
            stream = stack.enter_context(_open_gzip_stream(stream, raw_reader))
        try:
            yield (
                stream
                if stream.peek().startswith((ZIP_MAGIC, PARQUET_MAGIC, XLS_MAGIC))
                else _transcode_to_utf8(stream)
            )
        except UnicodeDecodeError:
            raise ReviewerError("The file contains invalid UTF-8.", _ENCODING_REMEDY) from None


def _check_gzip_trailer_size(path: Path) -> None:
    """Check the compression ratio against the uncompressed size in the gzip trailer.

    A truncated file has no trailer, so a size that DEFLATE cannot produce is ignored.
    """
    with path.open("rb") as file:
        compressed_size = file.seek(max(path.stat().st_size - 4, 0)) + 4
        declared_size = int.from_bytes(file.read(), "little")
    if declared_size <= compressed_size * _MAX_DEFLATE_RATIO:
        limits.check_compression_ratio(compressed_size, declared_size)


@contextmanager
def _open_gzip_stream(
    stream: io.BufferedReader, compressed_reader: _CountingReader
) -> Iterator[io.BufferedReader]:
    try:
        with gzip.open(stream) as gzip_file:
            yield _wrap_buffered(
                _CountingReader(
                    gzip_file, lambda size: limits.check_compression_ratio(compressed_reader.byte_count, size)
                )
            )
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ReviewerError(f"The gzip file is corrupt: {error}.", "Copy or download it again.") from None


def _wrap_buffered(raw_stream: Any) -> io.BufferedReader:
    return io.BufferedReader(raw_stream, limits.MEGABYTE)


def make_empty_file_error() -> ReviewerError:
    return ReviewerError("The file is empty.", "Check that it was saved or exported in full.")


def read_all_bytes(stream: io.BufferedReader) -> bytes:
    """Read the rest of `stream`. Raise `ReviewerError` if it exceeds `MAX_DOCUMENT_BYTES`."""
    content = stream.read(limits.MAX_DOCUMENT_BYTES + 1)
    if len(content) > limits.MAX_DOCUMENT_BYTES:
        raise limits.make_size_limit_error(
            "This file, which must be loaded into memory,", limits.MAX_DOCUMENT_BYTES
        )
    return content


def _transcode_to_utf8(stream: io.BufferedReader) -> io.BufferedReader:
    """Return `stream` as UTF-8 without a BOM. Any other encoding is converted in memory."""
    head = stream.peek()
    try:
        codecs.utf_8_decode(head, "strict", len(head) < limits.MEGABYTE)
    except UnicodeDecodeError:
        return _wrap_buffered(io.BytesIO(_decode_detected_encoding(read_all_bytes(stream)).encode()))
    stream.read(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    return stream


def _decode_detected_encoding(content: bytes) -> str:
    best_match = from_bytes(content, cp_isolation=["utf_16", "utf_32", "cp1252"]).best()
    if best_match is None:
        raise ReviewerError("The text encoding cannot be detected.", _ENCODING_REMEDY)
    return str(best_match)
