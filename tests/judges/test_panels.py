"""Panels: vote aggregation, linear combinations and escalation."""

import pytest

from reviewer.config.judge_settings import LinearCombination, PanelSettings
from reviewer.core.criterion import Criterion
from reviewer.core.verdict import Verdict
from reviewer.features.project.judge_versions import compute_judge_cost
from reviewer.features.project.project import open_project
from reviewer.judges.aggregation import combine_panel_votes
from tests.support.builders import RUBRIC, insert_verdicts, make_project
from tests.support.judging import get_current_judge, read_stored_verdicts, read_verdict_values

BINARY = Criterion("c", "binary", "?", ("fail", "pass"))
ORDINAL = Criterion("c", "ordinal", "?", ("8", "9", "10"))
PAIR = Criterion("c", "pairwise", "?", ("a", "b", "tie"))
NOMINAL = Criterion("c", "nominal", "?", ("x", "y", "z"))


def combine_votes(criterion, votes, combination=None, **settings):
    votes_by_member = {
        name: vote if isinstance(vote, Verdict) else Verdict(vote)
        for name, vote in zip("pqrs", votes, strict=False)
    }
    return combine_panel_votes(
        PanelSettings(
            members=tuple(votes_by_member), criteria={"c": combination} if combination else {}, **settings
        ),
        criterion,
        votes_by_member,
    )


@pytest.mark.parametrize(
    ("criterion", "method", "votes", "expected"),
    [
        (BINARY, "majority", ["pass", "fail", "pass"], "pass"),
        (BINARY, "majority", ["pass", "fail"], None),
        (BINARY, "majority", ["pass", "pass", None], "pass"),
        (BINARY, "majority", ["pass", None, None], None),
        (PAIR, "majority", ["a", "b"], "tie"),
        (PAIR, "majority", ["a", "b", None], None),
        (ORDINAL, "median", ["10", "8", "9"], "9"),
        (ORDINAL, "median", ["10", "9"], "9"),
        (ORDINAL, "median", ["10", None], None),
    ],
)
def test_votes_are_combined_regardless_of_order(criterion, method, votes, expected):
    assert combine_votes(criterion, votes, combine=method).value == expected
    assert combine_votes(criterion, votes[::-1], combine=method).value == expected


@pytest.mark.parametrize(
    ("criterion", "combination", "votes", "expected"),
    [
        (BINARY, LinearCombination({"p": 1}, (0.8,)), [Verdict("pass", 0.7)], "fail"),
        (BINARY, LinearCombination({"p": 1}, (0.8,), use="value"), [Verdict("pass", 0.7)], "pass"),
        (ORDINAL, LinearCombination({"p": 1}, (0.75, 2)), ["10"], "9"),
        (ORDINAL, LinearCombination({"p": 2, "q": 1}, (9, 10.5), intercept=8), ["10", "9"], "10"),
        (BINARY, LinearCombination({"p": 1, "q": 1}, (1.2,)), ["pass", None], None),
        (BINARY, LinearCombination({"p": 1, "q": 1}, (1.2,), fill={"q": 0.5}), ["pass", None], "pass"),
        (PAIR, LinearCombination({"p": 0.5, "q": 0.5}, (0.4, 0.6)), ["a", "b"], "tie"),
        (NOMINAL, LinearCombination({"p": 3, "q": 1, "r": 1}), ["x", "y", "y"], "x"),
    ],
)
def test_linear_combination_maps_votes_to_value(criterion, combination, votes, expected):
    assert combine_votes(criterion, votes, combination).value == expected


def test_sum_in_unsure_range_is_escalated_to_raters():
    combination = LinearCombination({"p": 1}, (0.5,), unsure=(0.4, 0.6))
    verdicts = [
        combine_votes(BINARY, [Verdict("pass", score)], combination, escalate_to="people")
        for score in (0.55, 0.9)
    ]
    assert [(verdict.value, verdict.escalated) for verdict in verdicts] == [(None, True), ("pass", False)]


def make_cascade_project(project_directory, extra_toml):
    panel_table = '[judges.cascade]\nprovider = "panel"\nmembers = ["one", "two"]\n'
    with make_project(project_directory, RUBRIC + panel_table + extra_toml, 4) as project:
        insert_verdicts(project, "one", ["pass", "fail", "fail", "fail"])
        insert_verdicts(project, "two", ["pass", "fail", "pass", "error"])


def test_escalation_judge_gets_only_disagreements_and_shares_its_verdicts(cli, tmp_path, server):
    make_cascade_project(tmp_path, 'escalate_to = "claude"' + server.format_judge_table())
    assert cli("judge", "cascade", "--all", "--dry-run", "--json").json["calls"] == 2
    cli("judge", "cascade", "--all")
    assert read_verdict_values(tmp_path, "cascade") == ["pass", "fail", "pass", "pass"]
    assert cli("judge", "cascade", "--all", "--json").json["judged"] == 0
    with open_project(tmp_path) as project:
        assert compute_judge_cost(project, get_current_judge(tmp_path, "cascade")).escalated_fraction == 0.5
    cli("judge", "claude", "--all")
    assert len(server.requests) == 4


def test_disagreements_escalated_to_raters_have_no_value(cli, tmp_path):
    make_cascade_project(tmp_path, 'escalate_to = "people"')
    assert "--escalated" in cli("judge", "cascade", "--all").err
    states = [(verdict.failed, verdict.escalated) for verdict in read_stored_verdicts(tmp_path, "cascade")]
    assert states == [(False, False)] * 2 + [(True, True)] * 2


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('escalate_to = "cascade"', "its own member"),
        ('escalate_to = "tow"', "Did you mean 'two'"),
        ('only = ["corect"]', "Did you mean 'correct'"),
        ("criteria.correct = { weights = { one = 1 }, cuts = [0.1, 0.2] }", "needs 1"),
    ],
)
def test_invalid_panel_setting_is_reported(cli, tmp_path, line, expected_message):
    make_cascade_project(tmp_path, line)
    assert expected_message in cli("judge", "cascade", "--all", code=2).err
