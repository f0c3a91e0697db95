"""The rule checks: on the answer's text, and on an agent's tool calls, end state, retrieval and budgets.

Each `check_*` function yields a `RuleResult` for each scored or violated rule.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from reviewer.config.judge_settings import Rules
from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import require_number
from reviewer.core.text import format_count, normalize_text
from reviewer.core.trace import Trace, as_text
from reviewer.judges.rules.matching import (
    RuleEvaluationError,
    RuleResult,
    list_schema_errors,
    make_coverage_result,
    make_rule_violation,
    matches_pattern,
    require_trace_field,
    try_parse_json,
)

_NUMBER_PATTERN = re.compile(
    r"(?<![\w.])(?P<sign>[-−]?)[$€£]?(?P<digits>(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)"
)
_ROUNDING_TOLERANCE = 1e-9


class TrajectoryStep(Struct, frozen=True):
    """A tool call, either expected or actual."""

    name: str
    arguments: Any = None  # in an expected step, None matches any arguments

    def __str__(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({as_text(self.arguments):.200})"


def check_text(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    normalize = _collapse_whitespace if rules.case_sensitive else normalize_text
    answer = normalize(trace.output)
    if rules.equals is not None and answer != normalize(rules.equals):
        yield make_rule_violation(f"the answer is not {rules.equals!r}")
    for text in rules.required_text:
        yield make_coverage_result(normalize(text) in answer, f"the answer lacks {text!r}")
    for pattern in rules.required_regex:
        yield make_coverage_result(
            matches_pattern(pattern, trace.output, rules.case_sensitive),
            f"the answer does not match /{pattern}/",
        )
    for text in rules.forbidden_text:
        if normalize(text) in answer:
            yield make_rule_violation(f"the answer has the forbidden {text!r}")
    for pattern in rules.forbidden_regex:
        if matches_pattern(pattern, trace.output, rules.case_sensitive):
            yield make_rule_violation(f"the answer matches the forbidden /{pattern}/")


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def check_json(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    if rules.json_schema is None:
        return
    try:
        value = json.loads(trace.output, parse_constant=_reject_json_constant)
    except ValueError, RecursionError:
        yield make_rule_violation("the answer is not JSON")
    else:
        yield from (
            make_rule_violation(f"the JSON is off the schema at {schema_error}")
            for schema_error in list_schema_errors(rules.json_schema, value)
        )


def _reject_json_constant(constant: str) -> None:
    raise ValueError(constant)


def check_number(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    if rules.number is None:
        return
    number = extract_last_number(trace.output)
    margin = max(rules.tolerance, rules.relative_tolerance * abs(rules.number))
    if number is None:
        yield make_rule_violation(f"the answer has no number; expected {rules.number:.15g}")
    elif abs(number - rules.number) > margin * (1 + _ROUNDING_TOLERANCE):
        yield make_rule_violation(
            f"the answer's last number is {number:.15g}, not within {margin:g} of {rules.number:.15g}"
        )


def extract_last_number(text: str) -> float | None:
    """Return the last number in `text`, allowing a currency symbol and thousands separators, or None."""
    matches = _NUMBER_PATTERN.findall(text)
    if not matches:
        return None
    sign, digits = matches[-1]
    return float(digits.replace(",", "")) * (-1 if sign else 1)


def compute_length_penalty(rules: Rules, trace: Trace) -> tuple[float, str]:
    """Return the amount to subtract from the score for exceeding `max_words`, and the reason."""
    if rules.max_words is None or (word_count := len(trace.output.split())) <= rules.max_words:
        return 0.0, ""
    penalty = rules.length_penalty * min(1.0, word_count / rules.max_words - 1)
    return penalty, f"the answer has {word_count:,} words, over {rules.max_words:,}"


def check_tools(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    calls = trace.tool_calls
    called_tools = {call.name for call in calls}
    yield from (
        make_coverage_result(tool in called_tools, f"{tool} was not called") for tool in rules.required_tools
    )
    yield from (
        make_rule_violation(f"the forbidden {tool} was called")
        for tool in rules.forbidden_tools
        if tool in called_tools
    )
    if expected_tools := set(rules.expected_tools):
        accuracy = len(called_tools & expected_tools) / len(called_tools | expected_tools)
        mismatches = [f"{tool} is missing" for tool in sorted(expected_tools - called_tools)] + [
            f"{tool} is extra" for tool in sorted(called_tools - expected_tools)
        ]
        yield RuleResult(f"tool selection is {accuracy:.0%} right: {', '.join(mismatches)}", accuracy)
    if rules.max_steps is not None and len(calls) > rules.max_steps:
        yield make_rule_violation(
            f"{format_count(len(calls), 'tool call')}, over the limit of {rules.max_steps}"
        )


def check_trajectory(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    if rules.trajectory is None:
        return
    expected = parse_expected_steps(rules)
    actual = [
        TrajectoryStep(call.name, try_parse_json(call.arguments or "{}") if rules.match_arguments else None)
        for call in trace.tool_calls
    ]
    missing, extra = _find_unmatched_steps(expected, actual)
    if rules.trajectory_match != "subset":
        yield from (make_rule_violation(f"the trajectory lacks {step}") for step in missing)
    if rules.trajectory_match != "superset":
        yield from (make_rule_violation(f"the trajectory has the unexpected {step}") for step in extra)
    if rules.trajectory_match == "strict" and not (
        missing or extra or all(map(_matches_step, expected, actual, strict=False))
    ):
        yield make_rule_violation(
            f"the trajectory is not in the order {', '.join(step.name for step in expected)}"
        )


def parse_expected_steps(rules: Rules) -> list[TrajectoryStep]:
    """Parse `rules.trajectory`. Raises RuleEvaluationError if a step is malformed."""
    steps = try_parse_json(rules.trajectory)
    return [
        _parse_step(step, rules.match_arguments) for step in (steps if isinstance(steps, list) else [steps])
    ]


def _parse_step(step: Any, include_arguments: bool) -> TrajectoryStep:
    if isinstance(step, str):
        return TrajectoryStep(step)
    step = step.get("function", step) if isinstance(step, dict) else step
    if not isinstance(step, dict) or not isinstance(step.get("name"), str):
        raise RuleEvaluationError("a step of trajectory is neither a tool's name nor a table with a name")
    arguments = next((step[key] for key in ("arguments", "args", "kwargs", "input") if key in step), None)
    return TrajectoryStep(step["name"], try_parse_json(arguments) if include_arguments else None)


def _matches_step(expected: TrajectoryStep, actual: TrajectoryStep) -> bool:
    return expected.name == actual.name and (
        expected.arguments is None or _is_json_equal(expected.arguments, actual.arguments)
    )


def _find_unmatched_steps(
    expected: Sequence[TrajectoryStep], actual: Sequence[TrajectoryStep]
) -> tuple[list[TrajectoryStep], list[TrajectoryStep]]:
    """Return the expected steps that are missing and the actual steps that are extra.

    Steps with arguments are matched first; otherwise a bare name could consume the only call that matches
    one.
    """
    missing, extra = [], list(actual)
    for step in sorted(expected, key=lambda step: step.arguments is None):
        match_index = next((index for index, call in enumerate(extra) if _matches_step(step, call)), None)
        if match_index is None:
            missing.append(step)
        else:
            del extra[match_index]
    return missing, extra


def _is_json_equal(left: Any, right: Any) -> bool:
    """Compare with JSON semantics: 1 equals 1.0, but not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            _is_json_equal(value, right[key]) for key, value in left.items()
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_is_json_equal, left, right, strict=False))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def check_end_state(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    if rules.end_state is not None:
        yield from _diff_state(
            try_parse_json(rules.end_state), require_trace_field(trace, rules.state_field), "the end state"
        )


def _diff_state(expected: Any, actual: Any, location: str) -> Iterator[RuleResult]:
    """Yield a violation for each difference. Extra keys are ignored, unless `expected` is an empty table."""
    if expected and isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from _diff_state(value, actual.get(key), f"{location} > {key}")
    elif not _is_json_equal(expected, actual):
        yield make_rule_violation(f"{location} is {actual!r:.200}, not {expected!r:.200}")


def check_recall(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    if not rules.relevant:
        return
    retrieved = require_trace_field(trace, rules.retrieved_field)
    if not isinstance(retrieved, list):
        raise RuleEvaluationError(f"{rules.retrieved_field} is not a list")
    top_ids = {as_text(item.get("id") if isinstance(item, dict) else item) for item in retrieved[: rules.k]}
    missed_ids = sorted(set(rules.relevant) - top_ids)
    recall = 1 - len(missed_ids) / len(set(rules.relevant))
    yield RuleResult(f"recall@{rules.k} is {recall:.2f}: missed {', '.join(missed_ids)}", recall)


def check_budgets(rules: Rules, trace: Trace) -> Iterator[RuleResult]:
    for limit, path in ((rules.max_cost, rules.cost_field), (rules.max_seconds, rules.seconds_field)):
        if limit is None:
            continue
        try:
            amount = require_number(require_trace_field(trace, path), path)
        except ReviewerError as error:
            raise RuleEvaluationError(error.problem.removesuffix(".")) from None
        if not amount <= limit:
            yield make_rule_violation(f"{path} is {amount:g}, over the budget of {limit:g}")
