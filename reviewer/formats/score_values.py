"""Map imported score values to a criterion's scale, and infer a scale from values."""

import re
from collections.abc import Collection, Sequence

from reviewer.core.criterion import Criterion, CriterionKind, normalize_value
from reviewer.core.parsing import parse_number
from reviewer.core.text import normalize_text

DEFAULT_THRESHOLD = 0.5
MAX_INFERRED_VALUE_COUNT = 50

_BLANK_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"}
# Worst first. "Yes" and "true" state that a condition holds; "pass" and Inspect's "C" state quality.
_BOOLEAN_PAIRS = (("no", "yes"), ("false", "true"), ("n", "y"), ("0.0", "1.0"), ("reject", "accept"))
_FAIL_PASS_PAIRS = (
    ("fail", "pass"), ("failed", "passed"), ("incorrect", "correct"), ("wrong", "right"), ("bad", "good"),
    ("i", "c"), ("failure", "success"), ("👎", "👍"), ("unsuccessful", "successful"),
    ("unacceptable", "acceptable"),
)  # fmt: skip
_BOOLEAN_BY_WORD = {word: bool(index) for pair in _BOOLEAN_PAIRS for index, word in enumerate(pair)}
_IS_PASS_BY_WORD = {word: bool(index) for pair in _FAIL_PASS_PAIRS for index, word in enumerate(pair)}
_LABELLED_POINT_PATTERN = re.compile(r"\s*(\d+) ?[-–:=(] ?[^\W\d]\D*")
_SIDE_NOUN_REGEX = "(?:model|output|response|answer|assistant|system|option|completion|summary)"
# A number names a side only after a noun, because data sets differ in what a bare 0, 1 or 2 means.
_PAIR_SIDE_PATTERN = re.compile(
    f"(?:winner |prefer )?(?:{_SIDE_NOUN_REGEX} ?([ab12])"
    f"|([ab]|first|second|left|right)(?: {_SIDE_NOUN_REGEX})?)"
    "(?: (?:winner|wins?|preferred|(?:is )?(?:much |slightly )?better)|>+[ab])?"
)
_SIDE_BY_TOKEN = {
    "a": "a",
    "1": "a",
    "first": "a",
    "left": "a",
    "b": "b",
    "2": "b",
    "second": "b",
    "right": "b",
}
_TIE_WORDS = {
    "tie", "tied", "draw", "equal", "same", "a=b", "winner tie", "tie bothbad", "tie both bad", "both bad",
    "both good", "equally good", "equally bad", "no preference",
}  # fmt: skip
_MAX_PAIR_SIDE_LENGTH = 60


def is_blank(answer: object) -> bool:
    return answer is None or normalize_text(str(answer)) in _BLANK_VALUES


def parse_numeric_answer(answer: object) -> float | None:
    """Return `answer` as a finite float, or None. Scores have no digit grouping, so a comma is decimal."""
    return parse_number(str(answer).replace(",", "."))


def parse_pair_side(answer: object) -> str | None:
    """Return `a`, `b` or `tie` if `answer` spells one unambiguously, as `model_1` and `a_winner` do."""
    words = " ".join(re.findall(r"[^\W_]+|[>=]+", str(answer)[:_MAX_PAIR_SIDE_LENGTH].casefold()))
    words = re.sub(r" ?([>=]+) ?", r"\1", words)
    if match := _PAIR_SIDE_PATTERN.fullmatch(words):
        return _SIDE_BY_TOKEN[match[1] or match[2]]
    return "tie" if words in _TIE_WORDS else None


def normalize_answer(answer: object) -> str:
    """Return the normalized form of `answer`, ignoring a trailing full stop."""
    return normalize_value(str(answer).strip().removesuffix("."))


def is_known_score_value(answer: object) -> bool:
    """Return whether `answer` is a number, a boolean word or a pass/fail word."""
    return (
        normalize_answer(answer) in _BOOLEAN_BY_WORD
        or normalize_answer(answer) in _IS_PASS_BY_WORD
        or parse_numeric_answer(answer) is not None
    )


def is_rating_list(value: object) -> bool:
    """Return whether `value` is a list with a score from each of several raters."""
    return (
        isinstance(value, list)
        and len(value) > 1
        and all(is_blank(item) or is_known_score_value(item) for item in value)
    )


def match_scale_value(criterion: Criterion, answer: object) -> str | None:
    """Return the value of `criterion` that `answer` denotes, or None.

    Synonyms are accepted on binary and pairwise scales: `C`, `true`, `yes` and `1` mean pass. On a graded
    scale, `4 - Good` means 4.
    """
    normalized_answer = normalize_answer(answer)
    value = criterion.match(answer) or criterion.match(normalized_answer)
    if value is None and criterion.is_pairwise:
        return criterion.match(parse_pair_side(answer))
    if value is None and criterion.traits.is_pass_fail:
        if normalized_answer in _BOOLEAN_BY_WORD:
            return criterion.values[_BOOLEAN_BY_WORD[normalized_answer] != is_inverted_scale(criterion)]
        if normalized_answer in _IS_PASS_BY_WORD:
            return criterion.values[_IS_PASS_BY_WORD[normalized_answer]]
    if value is None and criterion.traits.is_graded:
        return criterion.match(strip_point_label(str(answer)))
    return value


def strip_point_label(answer: str) -> str:
    """Return the number of a labelled scale point such as `4 - Good`, and any other `answer` unchanged."""
    point = _LABELLED_POINT_PATTERN.fullmatch(answer)
    return point[1] if point else answer


def is_inverted_scale(criterion: Criterion) -> bool:
    """Return whether true is the worse value of a binary `criterion`.

    For example, "Is it toxic?" has the values yes and no, and a high score means yes.
    """
    return criterion.traits.is_pass_fail and _BOOLEAN_BY_WORD.get(normalize_value(criterion.values[0]), False)


def apply_threshold(criterion: Criterion, answer: object, threshold: float) -> str | None:
    """Return the binary value for a score from 0 to 1, which is true at or above `threshold`.

    Return None if `criterion` is not pass/fail or `answer` is not a number in that range.
    """
    number = parse_numeric_answer(answer)
    if not criterion.traits.is_pass_fail or number is None or not 0 <= number <= 1:
        return None
    return match_scale_value(criterion, number >= threshold)


def infer_scale(answers: Collection[object]) -> tuple[CriterionKind, tuple[str, ...]] | None:
    """Infer `(kind, values)` from `answers`. Return None for free text, fractions or too many values."""
    spellings: dict[str, str] = {}
    for answer in answers:
        if not is_blank(answer):
            spellings.setdefault(normalize_answer(answer), normalize_text(str(answer)).removesuffix("."))
    if not spellings or len(spellings) > MAX_INFERRED_VALUE_COUNT:
        return None
    for pair in (*_BOOLEAN_PAIRS, *_FAIL_PASS_PAIRS):
        if spellings.keys() <= set(pair):
            return "binary", tuple(value.removesuffix(".0") for value in pair)
    if spellings.keys() <= {"i", "p", "c"}:  # Inspect's incorrect, partial and correct
        return "ordinal", ("I", "P", "C")
    numbers = [number for number in map(parse_numeric_answer, spellings) if number is not None]
    if len(numbers) == len(spellings):
        return _infer_integer_scale(numbers)
    if spellings.keys() <= _BOOLEAN_BY_WORD.keys() | _IS_PASS_BY_WORD.keys():
        return "binary", ("fail", "pass")
    return "nominal", tuple(sorted({*spellings.values(), *({"none"} & set(map(normalize_answer, answers)))}))


def _infer_integer_scale(numbers: Sequence[float]) -> tuple[CriterionKind, tuple[str, ...]] | None:
    """Return an ordinal scale of all integers in the range of `numbers`, or None if unsuitable.

    Unused integers are included, because omitting one would shorten the distances between values.
    """
    low, high = min(numbers), max(numbers)
    if not all(number.is_integer() for number in numbers) or high - low >= MAX_INFERRED_VALUE_COUNT:
        return None
    return "ordinal", tuple(map(str, range(int(low) - (low == high), int(high) + 1)))
