"""Input size limits. Each is far above normal use and bounds the memory that a corrupt file can take."""

from typing import Any

from reviewer.core.errors import ReviewerError

MEGABYTE = 1 << 20
MAX_TRACE_BYTES = 64 * MEGABYTE  # also one line of JSON Lines, one array item, or one table row
MAX_DOCUMENT_BYTES = 1024 * MEGABYTE  # data loaded at once: a JSON value, a workbook, a zip member
MAX_NESTING_DEPTH = 200
MAX_COMPRESSION_RATIO = 500
MIN_BYTES_FOR_RATIO_CHECK = 64 * MEGABYTE


def make_size_limit_error(subject: str, max_bytes: int) -> ReviewerError:
    return ReviewerError(
        f"{subject} is over the limit of {max_bytes // MEGABYTE:,} MB.",
        "Split it, or remove its largest fields.",
    )


def make_depth_limit_error() -> ReviewerError:
    return ReviewerError(
        f"This is nested deeper than the limit of {MAX_NESTING_DEPTH} levels.",
        "Flatten it, or remove that field.",
    )


def check_nesting_depth(value: object) -> None:
    """Raise `ReviewerError` if the container `value` is nested deeper than `MAX_NESTING_DEPTH`."""
    containers: list[Any] = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        containers = [
            child
            for parent in containers
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list | tuple)
        ]
        if not containers:
            return
    raise make_depth_limit_error()


def check_compression_ratio(compressed_size: int, uncompressed_size: int) -> None:
    """Raise `ReviewerError` if the sizes, in bytes, indicate a decompression bomb."""
    if uncompressed_size > max(MIN_BYTES_FOR_RATIO_CHECK, compressed_size * MAX_COMPRESSION_RATIO):
        raise ReviewerError(
            f"The compression ratio is over the limit of {MAX_COMPRESSION_RATIO}:1.",
            "If you trust the file, decompress it and import the result.",
        )
