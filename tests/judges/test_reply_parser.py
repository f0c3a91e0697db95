"""Reading a verdict from a reply's text, tool calls and token probabilities."""

import pytest

from reviewer.config.judge_settings import ReplyParser, ReplySettings
from reviewer.core.criterion import Criterion
from reviewer.judges.reply_parser import parse_verdict
from reviewer.judges.requests import ModelResponse, ReplyToken

BINARY = Criterion("correct", "binary", "Right?", ("fail", "pass"))
ORDINAL = Criterion("tone", "ordinal", "Polite?", ("1", "2", "3", "4", "5"))
PASS, FAIL = '{"verdict": "pass"}', '{"verdict": "fail"}'
RATING = ReplyParser("regex", pattern=r"Rating: (-?[\d.]+)")
TAG = ReplyParser("tag", name="grade")


@pytest.mark.parametrize(
    ("text", "expected_value"),
    [
        (f"<think>maybe {PASS} but no</think>\n{FAIL}", "fail"),
        (f'<think>set {{a, b}} and {{"broken </think>{FAIL}', "fail"),
        (f"draft {PASS} no</think>\n{FAIL}", "fail"),
        (f"[THINK]{PASS}[/THINK]{FAIL}", "fail"),
        (f"thought\n{FAIL}\nHope that helps {{smile}}", "fail"),
        ('{"explanation": "It leaks </think> and <think>.", "verdict": "fail"}', "fail"),
        (f"{FAIL}\nOnce more: {FAIL}", "fail"),
        (f"<think>{PASS}</think>", None),
        (f"<think>{PASS}", None),
        (f"{PASS}\n{FAIL}", None),
        ('{"verdict": "pass", "verdict": "fail"}', None),
        (f'{{"explanation": "It says {PASS}", "verdict": "fail"}}', None),
        ('{"a": ' * 5000, None),
    ],
)
def test_default_parser_ignores_reasoning_and_refuses_conflicts(text, expected_value):
    assert parse_verdict(ModelResponse(text), BINARY, ReplySettings()).value == expected_value


@pytest.mark.parametrize(
    ("text", "settings", "criterion", "expected"),
    [
        ("Rating: 7", ReplySettings(RATING, 7), BINARY, ("pass", 0.7)),
        ("Rating: 0.25", ReplySettings(RATING, 0.5), BINARY, ("fail", 0.25)),
        ("Rating: 4", ReplySettings(RATING, 3, (1, 5)), BINARY, ("pass", 0.75)),
        ("Rating: 4", ReplySettings(RATING, 3, (5, 1)), BINARY, ("fail", 0.25)),
        ("Rating: 6", ReplySettings(RATING, 3, (1, 5)), BINARY, "outside score_range"),
        ("Rating: 4.0", ReplySettings(RATING), ORDINAL, ("4", 0.75)),
        ("Rating: 4", ReplySettings(RATING), BINARY, "set `threshold`"),
        ("Rating: 8, no, Rating: 9", ReplySettings(RATING, 7), BINARY, "conflicting"),
        ("<think>Rating: 2</think>Rating: 9", ReplySettings(RATING, 7), BINARY, ("pass", 0.9)),
        ("No rating.", ReplySettings(RATING, 7), BINARY, "regex parser found none"),
        (
            "In <grade> tags: <grade> OK </grade>",
            ReplySettings(TAG, value_map={"ok": "pass"}),
            BINARY,
            ("pass", None),
        ),
        ("<grade>fail</grade><reasoning>Why.</reasoning>", ReplySettings(TAG), BINARY, ("fail", None)),
        (
            "<grade>INCORRECT</grade>",
            ReplySettings(TAG, value_map={"CORRECT": "pass"}),
            BINARY,
            "`value_map`",
        ),
        ('[{"v": 1}, {"v": 2}]', ReplySettings(ReplyParser("json", path="$[1].v")), ORDINAL, ("2", 0.25)),
        ('{"s": [{"v": 2}]}', ReplySettings(ReplyParser("json", path="$.s[0].v")), ORDINAL, ("2", 0.25)),
        (
            '{"v": false}',
            ReplySettings(ReplyParser("json", path="v"), value_map={"false": "pass"}),
            BINARY,
            ("pass", None),
        ),
        ('{"v": NaN}', ReplySettings(ReplyParser("json", path="v"), 7), BINARY, "not on the scale"),
        ("**Pass**", ReplySettings(), BINARY, ("pass", None)),
        ("Does not pass", ReplySettings(), BINARY, "not on the scale"),
    ],
)
def test_answer_is_mapped_to_the_scale(text, settings, criterion, expected):
    verdict = parse_verdict(ModelResponse(text), criterion, settings, is_custom_prompt=True)
    if isinstance(expected, str):
        assert verdict.failed and expected in verdict.error
    else:
        assert (verdict.value, verdict.score) == expected


@pytest.mark.parametrize(
    ("tokens", "settings", "criterion", "expected_score"),
    [
        (
            ["4 flaws. Rating:", (" 4", {" 3": 0.2, "5": 0.1, "x": 0.2})],
            ReplySettings(RATING),
            ORDINAL,
            0.575 / 0.8,
        ),
        (
            ['{"explanation": "pass", "verdict": "', ("pa", {"f": 0.3}), 'ss"}'],
            ReplySettings(),
            BINARY,
            0.625,
        ),
        ([("fail", {})], ReplySettings(), BINARY, 0.5),
    ],
)
def test_score_is_weighted_by_the_probabilities_at_the_answer_token(
    tokens, settings, criterion, expected_score
):
    tokens = [
        ReplyToken(token, 1) if isinstance(token, str) else ReplyToken(token[0], 0.5, token[1])
        for token in tokens
    ]
    response = ModelResponse("".join(token.text for token in tokens), tokens=tuple(tokens))
    assert parse_verdict(response, criterion, settings, is_custom_prompt=True).score == pytest.approx(
        expected_score
    )
