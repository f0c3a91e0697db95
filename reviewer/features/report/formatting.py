"""Format numbers so that rounding never contradicts the figures or the threshold beside them."""

from reviewer.render.document import format_number

_MAX_EXTRA_DIGIT_COUNT = 4


def select_rate_format(rate: float | None) -> str:
    """Return the shortest percentage format in which `rate` reads 0% or 100% only if it is exactly that."""
    distance = min(abs(rate), abs(1 - rate)) if rate else 0
    digit_counts = range(_MAX_EXTRA_DIGIT_COUNT + 1)
    return f".{next((count for count in digit_counts if 100 * distance > 0.5001 * 10**-count), 0)}%"


def format_rate(rate: float) -> str:
    return format_number(rate, select_rate_format(rate))


def format_beside_threshold(value: float, threshold: float) -> str:
    """Format `value` with two decimals, or with as many as keep it on its side of `threshold`."""
    digit_counts = range(2, 3 + _MAX_EXTRA_DIGIT_COUNT)
    digit_count = next(
        (count for count in digit_counts if (round(value, count) < threshold) == (value < threshold)), 2
    )
    return format_number(value, f".{digit_count}f")
