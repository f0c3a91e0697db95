"""The rules judge: resolve the rules for a trace, score it, and map the score to a verdict."""

import json
from collections.abc import Mapping
from typing import Any
lazy from statistics import fmean

import msgspec
from msgspec.structs import fields, replace

from reviewer.config.judge_settings import Rules, RulesSettings
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import parse_number
from reviewer.core.trace import Trace, as_text
from reviewer.core.verdict import Verdict, make_failed_verdict
from reviewer.judges.protocol import Judge
from reviewer.judges.requests import JudgeJob
lazy from reviewer.judges.aggregation import make_undecided_verdict
lazy from reviewer.judges.rules import checks
lazy from reviewer.judges.rules.matching import (
    RuleEvaluationError,
    RuleTimeoutError,
    compile_pattern,
    get_schema_validator,
    get_trace_field,
    try_parse_json,
)

_TYPE_BY_RULE_NAME = {rule.name: rule.type for rule in fields(Rules)}
_MAX_TIMEOUT_COUNT = 3


class RulesJudge(Judge[RulesSettings]):
    """A deterministic judge that checks the rules in rubric.toml. Repeated rule timeouts stop the run."""

    settings_class = RulesSettings
    is_deterministic = True

    def get_fingerprint_inputs(self, criterion: Criterion, show: tuple[str, ...]) -> dict[str, object]:
        return {"rules": self.settings.resolve_rules(criterion.name)}

    def check_setup(self, criteria: Mapping[str, Criterion]) -> str:
        supported_names = [
            name for name, criterion in criteria.items() if self.settings.supports_criterion(criterion)
        ]
        for name in supported_names:
            validate_rules(self.settings.resolve_rules(name))
        return f"Has rules for {', '.join(supported_names)}."

    def load(self) -> None:
        self._rules_by_criterion: dict[str, Rules] = {}
        self._timeout_count = 0

    async def evaluate(self, job: JudgeJob) -> Verdict:
        name = job.criterion.name
        if name not in self._rules_by_criterion:
            self._rules_by_criterion[name] = validate_rules(self.settings.resolve_rules(name))
        compute_verdict = _compare_pair if job.trace.is_pair else _evaluate_trace
        try:
            verdict = compute_verdict(self._rules_by_criterion[name], job.trace, job.criterion)
        except (RuleEvaluationError, RecursionError) as error:
            self._timeout_count += isinstance(error, RuleTimeoutError)
            if self._timeout_count >= _MAX_TIMEOUT_COUNT:
                raise ReviewerError(
                    f"Stopped because {error} on several traces.", "Simplify the pattern or schema."
                ) from None
            verdict = make_failed_verdict(str(error))
        return replace(verdict, cost=0.0)


def validate_rules(rules: Rules) -> Rules:
    """Return `rules`, or raise ReviewerError if a pattern, the schema or the trajectory is invalid.

    An invalid rule in the rubric thus stops the run instead of failing every trace.
    """
    try:
        for pattern in (*rules.required_regex, *rules.forbidden_regex):
            compile_pattern(pattern, rules.case_sensitive)
        if rules.json_schema is not None:
            get_schema_validator(json.dumps(try_parse_json(rules.json_schema), default=str))
        if rules.trajectory is not None:
            checks.parse_expected_steps(rules)
    except RuleEvaluationError as error:
        raise ReviewerError(f"Invalid rule: {error}.", "Correct it in rubric.toml.") from None
    return rules


def _evaluate_trace(rules: Rules, trace: Trace, criterion: Criterion) -> Verdict:
    score, has_hard_failure, explanation = _score_trace(rules, trace)
    best_index = len(criterion.values) - 1
    passed = score >= rules.pass_score and not has_hard_failure
    return Verdict(
        criterion.values[best_index if passed else min(best_index - 1, int(score * best_index + 0.5))],
        score,
        explanation,
    )


def _compare_pair(rules: Rules, pair: Trace, criterion: Criterion) -> Verdict:
    score_a, _, explanation_a = _score_trace(rules, replace(pair, output=pair.output_a or ""))
    score_b, _, explanation_b = _score_trace(rules, replace(pair, output=pair.output_b or ""))
    verdict = (
        make_undecided_verdict(criterion, "both answers score the same")
        if score_a == score_b
        else Verdict("a" if score_a > score_b else "b")
    )
    return replace(
        verdict,
        explanation=f"A scores {score_a:.2f}: {explanation_a}\nB scores {score_b:.2f}: {explanation_b}",
    )


def _score_trace(rules: Rules, trace: Trace) -> tuple[float, bool, str]:
    """Return the score, whether any rule is a hard failure, and the explanation."""
    rules, missing_fields = _resolve_trace_rules(rules, trace)
    check_functions = (
        checks.check_text, checks.check_json, checks.check_number, checks.check_tools,
        checks.check_trajectory, checks.check_end_state, checks.check_recall, checks.check_budgets,
    )  # fmt: skip
    results = [result for check in check_functions for result in check(rules, trace)]
    has_hard_failure = any(result.is_hard_failure for result in results)
    coverage = 0.0 if has_hard_failure else fmean([result.score for result in results] or [1.0])
    penalty, length_reason = checks.compute_length_penalty(rules, trace)
    reasons = [result.reason for result in results if result.score < 1]
    if penalty:
        reasons.append(length_reason)
    explanation = "; ".join(reasons) or "every rule holds"
    # Mention skipped rules only if they could have changed the verdict.
    if missing_fields and not has_hard_failure and coverage >= rules.pass_score:
        explanation += f" (the trace has no {', '.join(missing_fields)})"
    return round(max(0.0, coverage - penalty), 9), has_hard_failure, explanation


def _resolve_trace_rules(rules: Rules, trace: Trace) -> tuple[Rules, list[str]]:
    """Return `rules` with the values that `from_trace` reads from `trace`, and the fields that it lacks."""
    if not rules.from_trace:
        return rules, []
    values = {rule_name: get_trace_field(trace, path) for rule_name, path in rules.from_trace.items()}
    overrides = {
        rule_name: _coerce_rule_value(rule_name, value)
        for rule_name, value in values.items()
        if value not in (None, "")
    }
    missing_fields = [
        path
        for rule_name, path in rules.from_trace.items()
        if rule_name not in overrides and rule_name not in rules.configured_rule_names
    ]
    if not overrides and not rules.configured_rule_names:
        raise RuleEvaluationError(f"no rule applies: the trace has no {', '.join(missing_fields)}")
    return replace(rules, **overrides), missing_fields


def _coerce_rule_value(rule_name: str, value: Any) -> Any:
    if rule_name == "equals":
        return as_text(value)
    if _TYPE_BY_RULE_NAME[rule_name] == tuple[str, ...]:
        items = try_parse_json(value)
        return tuple(map(as_text, items if isinstance(items, list) else [value]))
    if (
        rule_name == "number"
        and isinstance(value, str)
        and (number := checks.extract_last_number(value)) is not None
    ):
        return number
    if rule_name in ("max_cost", "max_seconds") and (limit := parse_number(value)) is not None:
        value = limit
    try:
        return msgspec.convert(value, _TYPE_BY_RULE_NAME[rule_name], strict=False)
    except msgspec.ValidationError:
        raise RuleEvaluationError(f"{value!r:.80} does not fit the rule {rule_name}") from None
