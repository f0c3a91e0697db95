"""Mappings for the judgments of MT-Bench, Chatbot Arena, AlpacaEval and JUDGE-BENCH."""

import re
from itertools import takewhile
from typing import Any

from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import parse_number
from reviewer.core.trace import Message
from reviewer.formats.json_access import JsonObject, as_dict, as_list, format_cell, to_text
from reviewer.formats.messages.parser import parse_messages, to_chat_message
from reviewer.formats.score_values import parse_pair_side
from reviewer.formats.vendors.record_mapping import RecordMapping, ScoreMapping, select_value

_MODEL_NAME_PATTERN = re.compile(
    r"gpt|claude|gemini|llama|qwen|mi[sx]tral|deepseek|llm|_pair$", re.IGNORECASE
)
_HUMAN_NAME_PATTERN = re.compile(r"humans?(_?\d+)?", re.IGNORECASE)

# MT-Bench stores the question and the answers only inside the prompt that it sent to the judge.
_QUESTION_PATTERN = re.compile(r"\[(?:User )?Question\]\n(.*?)\n\n\[The Start of ", re.DOTALL)
_SECTION_PATTERN = re.compile(
    r"(?:\[|<\|)The Start of ([^\n]{1,60}?)(?:\]|\|>)\n(.*?)\n(?:\[|<\|)The End of \1", re.DOTALL
)
_TURN_PATTERN = re.compile(r"\n*### (User|Assistant [AB]):\n")


def _join_id(record: JsonObject, *keys: str) -> str:
    return "/".join(format_cell(record[key]) for key in keys if record.get(key) not in (None, ""))


def _parse_judge_prompt(prompt: str) -> tuple[list[tuple[Message, ...]], str | None]:
    """Return each assistant's conversation in an MT-Bench judge `prompt`, and the reference answer."""
    question = _QUESTION_PATTERN.search(prompt)
    conversations, reference = [], None
    for title, text in _SECTION_PATTERN.findall(prompt):
        if title == "Reference Answer":
            reference = text.strip()
        elif title.endswith("Conversation with User"):
            parts = _TURN_PATTERN.split(text.removesuffix("\n"))[1:]
            roles = ("user" if speaker == "User" else "assistant" for speaker in parts[::2])
            conversations.append(tuple(map(Message, roles, parts[1::2], strict=True)))
        elif question:
            conversations.append((Message("user", question[1]), Message("assistant", text)))
    if not conversations:
        raise ReviewerError(
            "The judge's prompt does not follow MT-Bench's templates, so its answers cannot be extracted.",
            "Add the fields question, answer_1 and answer_2 to each line.",
        )
    return conversations, reference


def _build_pair_fields(first: tuple[Message, ...], second: tuple[Message, ...]) -> JsonObject:
    """Return the shared start of two conversations as `messages`, and the rest of each as an output."""
    shared_count = len(list(takewhile(bool, map(Message.__eq__, first[:-1], second[:-1], strict=False))))
    fields: JsonObject = {"messages": [to_chat_message(message) for message in first[:shared_count]]}
    for role, conversation in (("output_a", first), ("output_b", second)):
        first_reply, *later_messages = conversation[shared_count:]
        later_texts = (f"[{message.role}]\n{message.content}" for message in later_messages)
        fields[role] = "\n\n".join((first_reply.content, *later_texts))
    return fields


def _normalize_pair_judgment(judgment: JsonObject) -> JsonObject:
    if "answer_1" in judgment or "g1_user_prompt" not in judgment:
        return judgment
    conversations, reference = _parse_judge_prompt(judgment["g1_user_prompt"])
    if len(conversations) == 1:  # each answer was graded alone, in its own prompt
        conversations += _parse_judge_prompt(judgment["g2_user_prompt"])[0]
    return judgment | _build_pair_fields(*conversations[:2]) | {"reference": reference}


def _get_side(winner: object) -> Any:
    return parse_pair_side(to_text(winner).partition(" (")[0]) or winner


def _combine_game_winners(judgment: JsonObject) -> Any:
    """Return the winner in both answer orders, or a tie if the order changed the verdict."""
    sides = {_get_side(judgment["g1_winner"]), _get_side(judgment["g2_winner"])}
    return None if not sides <= {"a", "b", "tie"} else sides.pop() if len(sides) == 1 else "tie"


MT_BENCH_PAIRS = RecordMapping(
    normalize=_normalize_pair_judgment,
    id=lambda judgment: _join_id(judgment, "question_id", "model_1", "model_2", "turn"),
    fields={"model_a": "model_1", "model_b": "model_2", "task": "question_id"},
    scores=(
        ScoreMapping(
            "judge", _combine_game_winners, by="judge.0|judge_model|judge|'judge'", explanation="g1_judgment"
        ),
    ),
    consumed=("g1_winner|g2_winner|g1_user_prompt|g2_user_prompt|g2_judgment|m1_score|m2_score|tstamp",),
    notices={
        "A pair whose winner changed with the order of its answers is a tie, as in MT-Bench.": (
            lambda judgment: judgment["g1_winner"] != judgment["g2_winner"]
        )
    },
)


def _normalize_single_judgment(judgment: JsonObject) -> JsonObject:
    conversations, reference = _parse_judge_prompt(judgment["user_prompt"])
    return judgment | {"messages": list(map(to_chat_message, conversations[0])), "reference": reference}


MT_BENCH_GRADES = RecordMapping(
    normalize=_normalize_single_judgment,
    id=lambda judgment: _join_id(judgment, "question_id", "model", "turn"),
    fields={"system": "model", "task": "question_id"},
    scores=(
        ScoreMapping(
            "judge",
            "score",
            by="judge.0",
            explanation="judgment",
            error=lambda judgment: judgment["score"] == -1 and "no rating in the judge's reply",
        ),
    ),
    consumed=("user_prompt|tstamp",),
)


def _normalize_vote(vote: JsonObject) -> JsonObject:
    """Add the pair's fields to `vote`. Its conversations may continue past the turn that was judged."""
    turn = parse_number(vote.get("turn"))
    conversations = []
    for key in ("conversation_a", "conversation_b"):
        messages = parse_messages(vote[key])
        reply_ends = [index + 1 for index, message in enumerate(messages) if message.role == "assistant"]
        conversations.append(
            messages[: reply_ends[int(turn) - 1]] if turn and turn < len(reply_ends) else messages
        )
    return vote | _build_pair_fields(*conversations)


def _is_model_vote(vote: JsonObject) -> bool:
    return isinstance(vote.get("judge"), list) or bool(_MODEL_NAME_PATTERN.search(to_text(vote.get("judge"))))


PAIR_VOTES = RecordMapping(
    normalize=_normalize_vote,
    id=lambda vote: _join_id(vote, "question_id", "model_a", "model_b", "turn"),
    fields={"task": "question_id"},
    scores=(
        ScoreMapping(
            "judge", lambda vote: _get_side(vote["winner"]), by="judge.0|judge", when=_is_model_vote
        ),
        ScoreMapping(
            "human",
            lambda vote: _get_side(vote["winner"]),
            by="judge",
            when=lambda vote: not _is_model_vote(vote),
            at="tstamp",
        ),
    ),
    consumed=("winner|conversation_a|conversation_b",),
)


def _get_alpaca_side(annotation: JsonObject) -> Any:
    """Decode a preference: from 1 for the first output to 2 for the second, with 1.5 or 0 for a draw."""
    preference = parse_number(annotation["preference"])
    if preference in (0, 1.5):
        return "tie"
    return None if preference is None or not 1 <= preference <= 2 else "a" if preference < 1.5 else "b"


def _is_alpaca_human(annotation: JsonObject) -> bool:
    annotator = to_text(annotation.get("annotator"))
    return bool(_HUMAN_NAME_PATTERN.fullmatch(annotator)) if annotator else "annotator_index" in annotation


ALPACA_EVAL = RecordMapping(
    fields={
        "input": lambda annotation: "\n\n".join(
            filter(None, (annotation["instruction"], annotation.get("input")))
        ),
        "output_a": "output_1",
        "output_b": "output_2",
        "model_a": "generator_1",
        "model_b": "generator_2",
    },
    scores=(
        ScoreMapping(
            "judge",
            _get_alpaca_side,
            by="annotator|$by|'alpaca_eval'",
            when=lambda annotation: not _is_alpaca_human(annotation),
        ),
        ScoreMapping("human", _get_alpaca_side, by="annotator_index", when=_is_alpaca_human),
    ),
    consumed=(
        "instruction|input|preference|raw_completion|price_per_example|time_per_example",
        "preference_raw_completion|preference_price_per_example|preference_time_per_example",
        "preference_version|preference_date|referenced_models",
    ),
)


def _has_individual_scores(entry: JsonObject) -> bool:
    return bool(as_list(entry.get("individual_human_scores")))


JUDGE_BENCH = RecordMapping(
    records=("instances",),
    fields={
        "instance": lambda record: None if as_dict(record["instance"]) else select_value(record, "instance")
    },
    user_fields=("instance",),
    text_field="instance",
    scores=(
        ScoreMapping(
            "human",
            "$value",
            name="$key",
            each="annotations.*.individual_human_scores.*",
            by=lambda entry: f"rater {entry['$number']}",
        ),
        ScoreMapping(
            "human",
            "majority_human",
            name="$key",
            each="annotations.*",
            by="'majority'",
            when=lambda entry: not _has_individual_scores(entry),
        ),
    ),
    notices={
        "JUDGE-BENCH names no raters, so they are numbered by their position in each list.": "annotations"
    },
)
