"""The rules judge: each rule, scoring, and the limits on patterns and schemas."""

import asyncio

import pytest

from reviewer.config.parser import parse_rubric
from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Message, ToolCall, Trace
from reviewer.judges.requests import JudgeJob
from reviewer.judges.rules import matching
from reviewer.judges.rules.judge import RulesJudge
from tests.support.builders import RUBRIC, make_trace
from tests.support.judging import PAIRWISE_RUBRIC, make_judge_project, read_verdict_values

TOOL_CALLS = (
    ToolCall("find", '{"id": 1}'),
    ToolCall("find", '{"id": 2}'),
    ToolCall("refund", '{"sure": true}'),
)
METADATA = {
    "end_state": {"order": {"status": "refunded", "total": 900}}, "retrieved": ["d1", {"id": "d2"}, 3],
    "cost": 0.02, "latency": "1.5", "task": {"tools": '["find", "cancel"]', "steps": 3},
}  # fmt: skip
AGENT_TRACE = Trace(
    "t", (Message("assistant", tool_calls=TOOL_CALLS),), "Order A300 is  Refunded: $1,250.50.",
    metadata=METADATA, reference="1250.5",
)  # fmt: skip
JUDGE_TABLE = '\n[judges.r]\nprovider = "rules"\n'


def evaluate_rules(rules, trace=AGENT_TRACE, rubric=RUBRIC):
    parsed_rubric = parse_rubric(rubric + JUDGE_TABLE + rules)
    judge = RulesJudge(parsed_rubric.judges["r"])
    judge.load()
    return asyncio.run(judge.evaluate(JudgeJob(trace, next(iter(parsed_rubric.criteria.values())))))


@pytest.mark.parametrize(
    ("passing_rules", "failing_rules", "reason"),
    [
        ('equals = "order a300 is refunded: $1,250.50."', 'equals = "refunded"', "is not 'refunded'"),
        ('required_text = "is refunded"', 'required_text = "refunded"\ncase_sensitive = true', "lacks"),
        ('forbidden_text = ["sorry"]', 'forbidden_text = ["a300"]', "forbidden 'a300'"),
        (r"required_regex = ['a\d{3}']", "required_regex = ['^refund']", "does not match"),
        ("forbidden_regex = ['€']", r"forbidden_regex = ['\$\d']", "matches the forbidden"),
        ("number = 1250\ntolerance = 0.5", "number = 1250\nrelative_tolerance = 0.0001", "is 1250.5"),
        ('required_tools = ["find"]', 'required_tools = ["cancel"]', "cancel was not called"),
        ('forbidden_tools = ["cancel"]', 'forbidden_tools = ["refund"]', "forbidden refund"),
        ('expected_tools = ["find", "refund"]', 'expected_tools = ["find", "cancel"]', "33% right"),
        ("max_steps = 3", "max_steps = 0", "3 tool calls"),
        ('trajectory = ["find", "find", "refund"]', 'trajectory = ["find", "refund", "find"]', "order"),
        (
            'trajectory = ["refund", "find", { name = "find", arguments = { id = 1.0 } }]\n'
            'trajectory_match = "unordered"',
            'trajectory = ["refund", "find"]\ntrajectory_match = "unordered"',
            "unexpected find",
        ),
        (
            'trajectory = ["find", "find", "refund", "cancel"]\ntrajectory_match = "subset"',
            'trajectory = []\ntrajectory_match = "subset"',
            "unexpected refund",
        ),
        (
            'trajectory = [{ name = "refund", kwargs = { sure = 1 } }]\ntrajectory_match = "superset"\n'
            "match_arguments = false",
            'trajectory = [{ name = "refund", kwargs = { sure = 1 } }]\ntrajectory_match = "superset"',
            "lacks refund",
        ),
        ("end_state.order.total = 900", 'end_state.order.status = "open"', "order > status is 'refunded'"),
        ('relevant = ["d2", 3]', 'relevant = ["d2", 3]\nk = 2', "recall@2 is 0.50"),
        ("max_cost = 0.02", "max_cost = 0.01", "over the budget"),
        ("max_seconds = 2", "max_seconds = 1", "latency is 1.5"),
        ("max_words = 5", "max_words = 4", "5 words"),
        (
            'from_trace = { number = "reference", max_steps = "task.steps", equals = "metadata.absent" }',
            'from_trace = { required_tools = "metadata.task.tools" }',
            "cancel was not called",
        ),
    ],
)
def test_rule_passes_or_fails_with_reason(passing_rules, failing_rules, reason):
    assert (evaluate_rules(passing_rules).value, evaluate_rules(passing_rules).score) == ("pass", 1)
    assert evaluate_rules(failing_rules).value == "fail"
    assert reason in evaluate_rules(failing_rules).explanation


def test_score_is_coverage_minus_length_penalty():
    rules = 'required_text = ["order", "refunded", "sorry"]\nrequired_tools = ["find"]\nmax_words = 4\n'
    assert evaluate_rules(rules).score == 0.75 - 0.5 * 0.25
    assert evaluate_rules(rules + "pass_score = 0.6").value == "pass"
    assert evaluate_rules(rules + "pass_score = 0\nmax_steps = 1").value == "fail"
    assert evaluate_rules(rules + "max_steps = 1").explanation.count(";") == 2
    ordinal_rubric = '[criteria.c]\nkind = "ordinal"\nquestion = "?"\nvalues = [1, 2, 3, 4, 5]'
    assert evaluate_rules(rules, rubric=ordinal_rubric).value == "4"


@pytest.mark.parametrize(
    ("answer", "error_count"),
    [('{"id": "A1", "n": 2}', 0), ('{"id": "1", "n": "2"}', 2), ("NaN", 1), ("{", 1)],
)
def test_json_schema_reports_each_violation(answer, error_count):
    rules = 'json_schema = { properties = { id = { pattern = "^A" }, n = { type = "integer" } } }'
    verdict = evaluate_rules(rules, make_trace(0, output=answer))
    assert (verdict.value == "pass", verdict.explanation.count("JSON")) == (not error_count, error_count)


@pytest.mark.parametrize("rules", ["max_cost = 1", "end_state.a = 1", 'from_trace.equals = "reference"'])
def test_missing_trace_field_gives_failed_verdict(rules):
    assert "the trace has no" in evaluate_rules(rules, make_trace(0)).error


def test_higher_scoring_answer_wins_pair():
    pair = make_trace(0, output_a="no", output_b="yes")
    assert evaluate_rules('required_text = "yes"', pair, PAIRWISE_RUBRIC).value == "b"
    assert evaluate_rules('required_text = "maybe"', pair, PAIRWISE_RUBRIC).value == "tie"


def test_criterion_rules_override_top_level_rules_per_key():
    verdict = evaluate_rules('required_text = "x"\nmax_steps = 1\ncriteria.correct.required_text = "y"')
    assert verdict.explanation == "the answer lacks 'y'; 3 tool calls, over the limit of 1"


@pytest.mark.parametrize(
    "rules",
    [
        "required_regex = '('",
        "required_regex = '((a{1000}){1000}){1000}'",
        "json_schema = { type = 3 }",
        "json_schema = { patternProperties = { a = {} } }",
        "trajectory = [3]",
        'from_trace.k = "x"',
        "",
    ],
)
def test_invalid_rules_raise_error(rules):
    with pytest.raises(ReviewerError):
        evaluate_rules(rules)


def test_schema_reference_is_never_fetched(server):
    verdict = evaluate_rules(
        f'json_schema = {{ "$ref" = "{server.url}/v1/models" }}', make_trace(0, output="1")
    )
    assert "which is not in it" in verdict.error


@pytest.mark.parametrize("rules", ["required_regex = '(a|aa)+$'", "json_schema = { pattern = '(a|aa)+$' }"])
def test_repeated_pattern_timeout_stops_run(cli, tmp_path, monkeypatch, rules):
    monkeypatch.setattr(matching, "MATCH_TIMEOUT_SECONDS", 0.02)
    make_judge_project(
        tmp_path, JUDGE_TABLE + rules, [make_trace(index, output=f'"{"a" * 80}!"') for index in range(50)]
    )
    assert "took more than" in cli("judge", "r", "--all", code=2).err


def test_budget_reads_a_number_with_a_decimal_comma(cli, tmp_path):
    traces = [
        make_trace(index, metadata={"latency": text}) for index, text in enumerate(["1,5", "2,5", "slow"])
    ]
    make_judge_project(tmp_path, '[judges.fast]\nprovider = "rules"\nmax_seconds = 2', traces)
    cli("judge", "fast", "--all")
    assert read_verdict_values(tmp_path, "fast") == ["pass", "fail", None]
