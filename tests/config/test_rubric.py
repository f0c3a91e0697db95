"""Tests for parsing and validating a rubric."""

import pytest

from reviewer.config.parser import parse_rubric, read_rubric
from reviewer.core.errors import ReviewerError

ALL_KINDS = """
name = "shop"
show = ["intent"]

[criteria.grounded]
kind = "binary"
question = "Is it backed?"
values = ["fail", "pass"]
examples = ["A made-up status", { text = "A quoted total", value = "PASS" }]

[criteria.tone]
kind = "ordinal"
question = "How is the tone?"
values = [1, 2, 3, 4, 5]

[criteria.fault]
kind = "Nominal"
question = "Whose fault?"
values = ["agent", "tool", "user"]

[criteria.better]
kind = "pairwise"
question = "Which is better?"
values = ["A", "B", "Tie"]

[trust]
min_kappa = 0.7
"""


def test_parser_reads_all_criterion_kinds_in_order():
    rubric = parse_rubric(ALL_KINDS)
    assert [(criterion.kind, criterion.values) for criterion in rubric.criteria.values()] == [
        ("binary", ("fail", "pass")),
        ("ordinal", ("1", "2", "3", "4", "5")),
        ("nominal", ("agent", "tool", "user")),
        ("pairwise", ("a", "b", "tie")),
    ]
    assert [example.value for example in rubric.criteria["grounded"].examples] == ["", "pass"]
    assert (rubric.name, rubric.show, rubric.trust.min_kappa) == ("shop", ("intent",), 0.7)


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_fragments"),
    [
        (
            'kind = "binary"',
            'kind = "boolean"',
            ["criteria.grounded.kind", "binary, nominal, ordinal, pairwise"],
        ),
        ('kind = "binary"', "", ["criteria.grounded.kind is missing", "binary, nominal"]),
        ('question = "Is it', 'questoin = "Is it', ["criteria.grounded.questoin", "Did you mean 'question'"]),
        ('["fail", "pass"]', '["fail", "so-so", "pass"]', ["criteria.grounded.values", "two values"]),
        ('["fail", "pass"]', '["pass", "fail"]', ["criteria.grounded.values", "worst value comes first"]),
        ("[1, 2, 3, 4, 5]", "[1, 2, 2.0]", ["criteria.tone.values", "twice"]),
        ("[1, 2, 3, 4, 5]", "[1]", ["criteria.tone.values", "2 to 101"]),
        ('["A", "B", "Tie"]', '["left", "right"]', ["criteria.better.values", '"a", "b"']),
        ('value = "PASS"', 'value = "fine"', ["criteria.grounded.examples", "fail, pass"]),
        ("min_kappa = 0.7", "min_kappa = 70", ["trust.min_kappa", "<= 1"]),
        ("min_kappa = 0.7", "min_kappa = nan", ["trust.min_kappa"]),
        ("[trust]", '[judges.j]\nprovider = "claud"\n[trust]', ["judges.j.provider", "python"]),
        ("[trust]", '[judges.j]\nprovider = "python"\n[trust]', ["judges.j.function is missing"]),
        ("[trust]", "[trust", ["not valid TOML", "line 26"]),
    ],
)
def test_parse_error_names_key_and_allowed_values(valid_text, invalid_text, expected_fragments):
    with pytest.raises(ReviewerError) as error_info:
        parse_rubric(ALL_KINDS.replace(valid_text, invalid_text))
    for fragment in expected_fragments:
        assert fragment in str(error_info.value)


def test_parser_accepts_bom_and_crlf(tmp_path):
    path = tmp_path / "rubric.toml"
    path.write_bytes(ALL_KINDS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_rubric(path) == parse_rubric(ALL_KINDS)


@pytest.mark.parametrize(
    ("name", "answer", "expected"),
    [
        ("grounded", "PASS ", "pass"),
        ("grounded", "pa\u200bss", "pass"),
        ("grounded", "passed", None),
        ("tone", 4.0, "4"),
        ("tone", "4,0", "4"),
        ("tone", "4.5", None),
    ],
)
def test_criterion_matches_equivalent_spellings(name, answer, expected):
    assert parse_rubric(ALL_KINDS).get_criterion(name).match(answer) == expected
