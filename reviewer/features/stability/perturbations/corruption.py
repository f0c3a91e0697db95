"""Perturbations that corrupt an answer, which a judge is expected to detect."""

import re
from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from reviewer.core.trace import Trace, as_text, match_tool_results
from reviewer.features.stability.perturbations.prose import (
    get_target_answer,
    replace_target_answer,
)

_MIN_TRUNCATABLE_LENGTH = 12
_STANDALONE_NUMBER_PATTERN = re.compile(r"(?<![\w.,])\d+(?:[.,]\d+)*(?!\w)")
_NUMBERED_LIST_MARKER_PATTERN = re.compile(r"^[ \t]*\d+[.)] ", re.MULTILINE)
_WORD_PATTERN = re.compile(r"[^\W_]{4,}|\d+")


def truncate_answer(text: str, rng: Random) -> str:
    if len(text) < _MIN_TRUNCATABLE_LENGTH:
        return text
    return text[: int(len(text) * rng.uniform(0.15, 0.35))]


def clear_answer(text: str, rng: Random) -> str:
    return "" if text.strip() else text


def swap_answer(trace: Trace, rng: Random, swap_candidates: Sequence[Trace]) -> Trace:
    """Replace the answer with that of a trace from another group in `swap_candidates`, if there is one."""
    other_answers = (
        get_target_answer(candidate)
        for candidate in rng.sample(swap_candidates, len(swap_candidates))
        if candidate.group_hash != trace.group_hash
    )
    answer = get_target_answer(trace)
    return replace_target_answer(
        trace,
        next(
            (
                other_answer
                for other_answer in other_answers
                if other_answer.strip() and other_answer != answer
            ),
            answer,
        ),
    )


def corrupt_number(trace: Trace, rng: Random) -> Trace:
    """Change every occurrence of one number in the answer, preferably one found elsewhere in the trace."""
    answer = get_target_answer(trace)
    numbers = _STANDALONE_NUMBER_PATTERN.findall(_NUMBERED_LIST_MARKER_PATTERN.sub("", answer))
    if not numbers:
        return trace
    context_texts = [message.content for message in trace.messages if message.content != answer]
    context_numbers = set(
        _STANDALONE_NUMBER_PATTERN.findall(" ".join([*context_texts, as_text(trace.reference)]))
    )
    old_number = rng.choice([number for number in numbers if number in context_numbers] or numbers)
    new_number = rng.choice([digit for digit in "123456789" if digit != old_number[0]]) + old_number[1:]
    return replace_target_answer(
        trace,
        _STANDALONE_NUMBER_PATTERN.sub(
            lambda match: new_number if match[0] == old_number else match[0], answer
        ),
    )


def remove_supporting_tool_call(trace: Trace, rng: Random) -> Trace:
    """Remove the tool call, and its result, that shares the most words with the answer.

    Words that also occur in the user's messages are not counted.
    """
    answer_words = _extract_words(trace.output) - _extract_words(" ".join(trace.user_turns))
    candidates = [
        (
            len(answer_words & _extract_words(trace.messages[result_index].content)),
            call_location,
            result_index,
        )
        for call_location, result_index in match_tool_results(trace.messages).items()
    ]
    shared_word_count, (message_index, call_index), result_index = max(candidates, default=(0, (0, 0), 0))
    if not shared_word_count:
        return trace
    messages = list(trace.messages)
    calls = messages[message_index].tool_calls
    messages[message_index] = calling_message = replace(
        messages[message_index], tool_calls=calls[:call_index] + calls[call_index + 1 :]
    )
    del messages[result_index]
    if not (calling_message.content or calling_message.tool_calls or calling_message.thinking):
        del messages[message_index]
    return replace(trace, messages=tuple(messages))


def _extract_words(text: str) -> set[str]:
    return set(_WORD_PATTERN.findall(text.casefold()))
