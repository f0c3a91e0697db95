"""Turn a model's reply into a verdict: extract the answer, map it to the scale, and compute its score."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from reviewer.config.judge_settings import ReplyParser, ReplySettings
from reviewer.core.criterion import Criterion, normalize_value
from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import parse_number
from reviewer.core.trace import as_text
from reviewer.core.verdict import Verdict, format_off_scale_error, make_failed_verdict
from reviewer.judges.credentials import replace_surrogates
from reviewer.judges.reply_text import REPEATED_KEY, list_json_objects, strip_reasoning
from reviewer.judges.requests import ModelResponse
from reviewer.judges.rules.matching import (
    MATCH_TIMEOUT_SECONDS,
    RuleEvaluationError,
    compile_pattern,
    get_nested_value,
)

_EXPLANATION_KEYS = ("explanation", "reasoning", "reason", "reasons", "rationale", "feedback", "comment")
_NO_VERDICT_ERROR = "the reply holds no verdict"


def parse_verdict(
    response: ModelResponse, criterion: Criterion, settings: ReplySettings, *, is_custom_prompt: bool = False
) -> Verdict:
    """Parse `response`. An incomplete or unreadable reply, or conflicting answers, give a failed verdict."""
    verdict = (
        make_failed_verdict(response.error)
        if response.error
        else _parse_complete_reply(response, criterion, settings, is_custom_prompt)
    )
    return replace(
        verdict,
        explanation=replace_surrogates(verdict.explanation),
        error=replace_surrogates(verdict.error),
        raw="\n".join(filter(None, (response.text, *(call.arguments for call in response.tool_calls)))),
        model=response.model,
        input_tokens=response.input_tokens,
        cached_tokens=response.cached_tokens,
        output_tokens=response.output_tokens,
        cost=response.cost,
        seconds=response.seconds,
    )


def validate_reply_settings(settings: ReplySettings, criterion: Criterion) -> None:
    """Raise ReviewerError if the pattern is invalid, or if `settings` cannot give a value of `criterion`."""
    if settings.parser and settings.parser.pattern:
        try:
            compile_pattern(settings.parser.pattern, case_sensitive=True)
        except RuleEvaluationError as error:
            raise ReviewerError(f"parser: {error}.", "Correct the pattern.") from None
    if settings.threshold is not None and not criterion.traits.is_pass_fail:
        raise ReviewerError(
            f"threshold needs a binary criterion, and {criterion.name!r} is {criterion.kind}.",
            "Remove it, or set it under criteria.NAME for a binary criterion.",
        )
    for answer, value in settings.value_map.items():
        try:
            criterion.require(value)
        except ReviewerError as error:
            raise error.prepend_location(f"value_map.{answer}") from None


def split_json_path(path: str) -> list[str]:
    """Return the keys and indexes of a path such as `$.scores[0].value`."""
    return re.findall(r"[^.\[\]'\"]+", path.removeprefix("$"))


def _parse_complete_reply(
    response: ModelResponse, criterion: Criterion, settings: ReplySettings, is_custom_prompt: bool
) -> Verdict:
    text, parser = strip_reasoning(response.text).strip(), settings.parser
    explanation = text if "think" in response.text.casefold() and text else response.text.strip()
    if parser and parser.type in ("regex", "tag"):
        try:
            answers: list[Any] = _find_marked_answers(text, parser)
        except TimeoutError, MemoryError:
            return make_failed_verdict(f"the pattern took more than {MATCH_TIMEOUT_SECONDS:g} s")
    else:
        paths = [parser.path] if parser else ["verdict", criterion.name] if is_custom_prompt else ["verdict"]
        objects = _list_answer_objects(response, text, parser)
        answers, json_explanation = _find_json_answers(objects, paths)
        explanation = json_explanation or (explanation if is_custom_prompt else "")
        if is_custom_prompt and not parser and len(text.split()) in (1, 2, 3) and not objects:
            answers = [text.strip("*`\"' ").removesuffix(".")]
    if not answers:
        detail = f": the {parser.type} parser found none" if parser else ""
        hint = ": set `parser`" if is_custom_prompt and not parser else ""
        return Verdict(None, explanation=explanation, error=_NO_VERDICT_ERROR + detail + hint)
    verdict = _resolve_answers(answers, criterion, settings)
    if response.tokens and not verdict.failed:
        score = _compute_expected_score(response, answers[0], criterion, settings)
        verdict = verdict if score is None else replace(verdict, score=score)
    return replace(verdict, explanation=explanation)


def _find_marked_answers(text: str, parser: ReplyParser) -> list[str]:
    name = re.escape(parser.name)
    pattern = parser.pattern or rf"(?is)<{name}(?:\s[^<>]*)?>((?:(?!<{name}>).)*?)</{name}\s*>"
    matches = compile_pattern(pattern, case_sensitive=True).finditer(text, timeout=MATCH_TIMEOUT_SECONDS)
    answers = (next((group for group in match.groups() if group is not None), match[0]) for match in matches)
    return [answer.strip() for answer in answers if answer.strip()]


def _list_answer_objects(
    response: ModelResponse, text: str, parser: ReplyParser | None
) -> list[dict[str, Any]]:
    if not (parser and parser.type == "tool"):
        return list_json_objects(text)
    calls = (call for call in response.tool_calls if parser.name in ("", call.name))
    return [arguments for call in calls for arguments in list_json_objects(call.arguments)]


def _find_json_answers(objects: list[dict[str, Any]], paths: list[str]) -> tuple[list[Any], str]:
    """Return the values at `paths`, and the explanation that is nearest to the first of them."""
    answers, explanation = [], ""
    for keys in map(split_json_path, paths):
        # A path that starts with an index may address a top-level array, whose items are `objects`.
        for json_object in [*objects, objects] if "".join(keys[:1]).isdecimal() else objects:
            if (answer := get_nested_value(json_object, ".".join(keys))) is not None:
                answers.append(answer)
                parent = get_nested_value(json_object, ".".join(keys[:-1]))
                explanation = explanation or _get_explanation(parent) or _get_explanation(json_object)
    return answers, explanation or next(filter(None, map(_get_explanation, objects)), "")


def _get_explanation(json_object: object) -> str:
    if not isinstance(json_object, Mapping):
        return ""
    values = (json_object.get(key) for key in _EXPLANATION_KEYS)
    return next((str(value) for value in values if value and value is not REPEATED_KEY), "")


def _resolve_answers(answers: list[Any], criterion: Criterion, settings: ReplySettings) -> Verdict:
    if REPEATED_KEY in answers:
        return make_failed_verdict("the reply gives conflicting answers under one key")
    answers_by_verdict = {_map_answer(answer, criterion, settings): answer for answer in answers}
    if len(answers_by_verdict) > 1:
        listed_answers = ", ".join(f"{answer!r:.40}" for answer in list(answers_by_verdict.values())[:3])
        return make_failed_verdict(f"the reply gives conflicting answers: {listed_answers}")
    return next(iter(answers_by_verdict))


def _map_answer(answer: object, criterion: Criterion, settings: ReplySettings) -> Verdict:
    """Map one answer to the scale: by `value_map`, else by `threshold`, else as a value of the scale."""
    normalized_answer, number = normalize_value(answer), parse_number(answer)
    mapped_answer = next(
        (value for key, value in settings.value_map.items() if normalize_value(key) == normalized_answer),
        None,
    )
    if mapped_answer is None and number is not None and settings.threshold is not None:
        return _apply_threshold(number, settings.threshold, criterion, settings)
    if (value := criterion.match(answer if mapped_answer is None else mapped_answer)) is not None:
        return Verdict(value, criterion.score(value) if number is not None and settings.parser else None)
    if isinstance(answer, bool) and settings.parser and criterion.values == ("fail", "pass"):
        return Verdict(criterion.values[answer])
    setting_name = "threshold" if number is not None and criterion.traits.is_pass_fail else "value_map"
    hint = f": set `{setting_name}`" if settings.parser else ""
    return make_failed_verdict(format_off_scale_error(answer, criterion) + hint)


def _apply_threshold(
    number: float, threshold: float, criterion: Criterion, settings: ReplySettings
) -> Verdict:
    """Return the verdict for `number`. Its score is its position in `score_range`.

    The default range is from 0 to the first power of ten that is not below `threshold`.
    """
    worst, best = settings.score_range or (0.0, 10.0 ** math.ceil(math.log10(max(threshold, 1))))
    score = (number - worst) / (best - worst)
    if settings.score_range and not 0 <= score <= 1:
        return make_failed_verdict(f"{number:g} is outside score_range ({worst:g} to {best:g})")
    is_passing = number >= threshold if best > worst else number <= threshold
    return Verdict(criterion.values[is_passing], min(1.0, max(0.0, score)))


def _compute_expected_score(
    response: ModelResponse, answer: object, criterion: Criterion, settings: ReplySettings
) -> float | None:
    """Return the mean score of the answers that the model considered, weighted by their probabilities.

    They are the alternatives to the answer's first token. Return None if that token cannot be identified.
    """
    token_index = _find_answer_token(response, as_text(answer), settings.parser)
    if token_index is None or not criterion.is_ordered:
        return None
    token = response.tokens[token_index]
    known_answers = [*settings.value_map, *criterion.values]
    probability_by_score: dict[float, float] = defaultdict(float)
    for text, probability in (token.alternatives | {token.text: token.probability}).items():
        prefix = text.strip(" \n\"'[*:>").casefold()
        completions = [known for known in known_answers if prefix and known.casefold().startswith(prefix)]
        candidates = [
            prefix,
            {"true": True, "false": False}.get(prefix),
            *(completions if len(completions) == 1 else ()),
        ]
        for candidate in [answer] if text == token.text else candidates:
            if (verdict := _map_answer(candidate, criterion, settings)).value is not None:
                score = criterion.score(verdict.value) if verdict.score is None else verdict.score
                probability_by_score[score or 0.0] += probability
                break
    if criterion.traits.is_pass_fail and settings.threshold is None and len(probability_by_score) == 1:
        [(score, probability)] = probability_by_score.items()
        probability_by_score[1 - score] = max(0.0, 1 - probability)
    total = sum(probability_by_score.values())
    return sum(score * weight for score, weight in probability_by_score.items()) / total if total else None


def _find_answer_token(response: ModelResponse, answer: str, parser: ReplyParser | None) -> int | None:
    """Return the index of the token at which the answer starts, in its last marked occurrence."""
    text = "".join(token.text for token in response.tokens)
    if parser and parser.pattern:
        matches = compile_pattern(parser.pattern, case_sensitive=True).finditer(
            text, timeout=MATCH_TIMEOUT_SECONDS
        )
        offsets = [
            text.find(answer, max(match.start(), match.start(1 if match.groups() else 0)), match.end())
            for match in matches
        ]
    else:
        key = (
            (parser.name if parser.type == "tag" else split_json_path(parser.path)[-1])
            if parser
            else "verdict"
        )
        marker = rf"(?:{re.escape(key)}(?:\"\s*:|>)|\A)[\s\"*]*(?={re.escape(answer)})"
        offsets = [match.end() for match in re.finditer(marker, text)]
    if not offsets or offsets[-1] < 0:
        return None
    end_offsets = accumulate(len(token.text) for token in response.tokens)
    return next((index for index, end in enumerate(end_offsets) if end > offsets[-1]), None)
