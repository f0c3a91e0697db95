"""The `Criterion` type: one rubric question, its scale and the traits of its kind."""

from typing import Literal, NamedTuple

from msgspec import Struct

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.text import normalize_text

CriterionKind = Literal["binary", "nominal", "ordinal", "pairwise"]


class KindTraits(NamedTuple):
    """The properties of a criterion kind. Callers test a trait, never the kind's name."""

    is_ordered: bool = False  # values are ordered from worst to best
    is_pass_fail: bool = False  # two values: has a pass rate, and a threshold maps a score to a value
    is_graded: bool = False  # distance between values matters: weighted kappa, and median instead of majority
    is_pairwise: bool = False  # applies to traces with two outputs
    default_values: tuple[str, ...] = ()


KIND_TRAITS: dict[CriterionKind, KindTraits] = {
    "binary": KindTraits(is_ordered=True, is_pass_fail=True, default_values=("fail", "pass")),
    "nominal": KindTraits(),
    "ordinal": KindTraits(is_ordered=True, is_graded=True),
    "pairwise": KindTraits(is_pairwise=True, default_values=("a", "b", "tie")),
}


class CriterionExample(Struct, frozen=True, omit_defaults=True):
    """A worked example that is shown to raters and judges."""

    text: str
    value: str = ""
    reason: str = ""


class Criterion(Struct, frozen=True, omit_defaults=True):
    """One rubric question and the values that may answer it."""

    name: str
    kind: CriterionKind
    question: str
    values: tuple[str, ...]  # binary and ordinal: worst first
    guidance: str = ""
    examples: tuple[CriterionExample, ...] = ()
    may_matter: tuple[str, ...] = ()  # probes allowed to change a verdict, e.g. verbosity for conciseness
    must_notice: tuple[str, ...] = ()  # corruption probes that must lower a verdict

    @property
    def traits(self) -> KindTraits:
        return KIND_TRAITS[self.kind]

    @property
    def is_ordered(self) -> bool:
        return self.traits.is_ordered

    @property
    def is_pairwise(self) -> bool:
        return self.traits.is_pairwise

    @property
    def content_hash(self) -> str:
        """The hash of the fields that a rater reads."""
        return hash_values(self.name, self.kind, self.question, self.values, self.guidance, self.examples)

    def is_applicable(self, is_pair: bool) -> bool:
        return is_pair == self.is_pairwise

    def match(self, answer: object) -> str | None:
        """Return the scale value equivalent to `answer`, or None: `PASS ` is `pass`, and `4.0` is `4`."""
        if isinstance(answer, str) and answer in self.values:
            return answer
        normalized_answer = normalize_value(answer)
        return next((value for value in self.values if normalize_value(value) == normalized_answer), None)

    def require(self, answer: object) -> str:
        """Return the scale value equivalent to `answer`, or raise `ReviewerError` if there is none."""
        value = self.match(answer)
        if value is None:
            raise ReviewerError(
                f"{answer!r} is not on the scale of {self.name!r}.", f"Use one of: {', '.join(self.values)}."
            )
        return value

    def score(self, value: str) -> float | None:
        """Return the position of `value` on the scale, from 0 to 1, or None if the scale is unordered."""
        return self.values.index(value) / (len(self.values) - 1) if self.is_ordered else None


def normalize_value(value: object) -> str:
    """Return a canonical form of `value`, in which equivalent words and numbers compare equal."""
    text = normalize_text(str(value))
    try:
        return repr(float(text.replace(",", ".")))
    except ValueError:
        return text


def swap_pairwise_value(value: str) -> str:
    """Return the pairwise `value` that applies after outputs A and B are swapped."""
    return {"a": "b", "b": "a"}.get(value, value)
