"""Combine several verdicts on one trace: repeats, the two orders of a pair, and the members of a panel.

These functions call no judge, so tuning can use them directly to fit a panel.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
lazy from statistics import fmean

from msgspec.structs import replace

from reviewer.config.judge_settings import LinearCombination, PanelSettings, StochasticJudgeSettings
from reviewer.core.criterion import Criterion, swap_pairwise_value
from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Trace
from reviewer.core.verdict import Verdict, make_failed_verdict, sum_costs
from reviewer.judges.protocol import Judge
from reviewer.judges.requests import JudgeJob

_PAIR_POSITIONS = {"a": 0.0, "tie": 0.5, "b": 1.0}
_CONFIDENCE_DECIMAL_PLACES = 6  # so that equal confidences compare equal on every machine

FAILED_VERDICT_KEY = "(failed)"  # in a blend's `distributions`
MISSING_IMPORTED_VERDICT = make_failed_verdict("it has no imported verdict on this trace")


def list_presentations(settings: StochasticJudgeSettings, job: JudgeJob) -> list[Trace]:
    """Return one trace per call: every repeat in the original order, then every repeat swapped."""
    should_swap = job.trace.is_pair and settings.both_orders and not job.skip_swap
    orders = [job.trace, job.trace.swapped()] if should_swap else [job.trace]
    return [trace for trace in orders for _ in range(settings.repeats)]


def aggregate_verdicts(
    settings: StochasticJudgeSettings, criterion: Criterion, verdicts: Sequence[Verdict]
) -> Verdict:
    """Combine `verdicts`, one for each trace of `list_presentations`, into a single verdict."""
    if len(verdicts) == 1:
        return verdicts[0]
    original_verdicts, swapped_verdicts = verdicts[: settings.repeats], verdicts[settings.repeats :]
    verdict = _aggregate_repeats(criterion, original_verdicts)
    if swapped_verdicts:
        verdict = _reconcile_pair_orders(criterion, verdict, _aggregate_repeats(criterion, swapped_verdicts))
    models = sorted({answer.model for answer in verdicts if answer.model})
    if len(models) > 1:
        verdict = make_failed_verdict(f"different models answered: {', '.join(models)}")
    last_model = next((answer.model for answer in reversed(verdicts) if answer.model), "")
    raw_text = "\n".join(answer.raw for answer in verdicts).strip()
    return replace(attach_total_usage(verdict, verdicts), raw=raw_text, model=last_model)


def _aggregate_repeats(criterion: Criterion, verdicts: Sequence[Verdict]) -> Verdict:
    if len(verdicts) == 1:
        return verdicts[0]
    combine_votes = compute_median_verdict if criterion.traits.is_graded else compute_majority_verdict
    verdict = combine_votes(criterion, verdicts)
    if verdict.failed:
        return next((repeat for repeat in verdicts if repeat.failed), verdict)
    return replace(
        verdict, explanation=next(repeat.explanation for repeat in verdicts if repeat.value == verdict.value)
    )


def _reconcile_pair_orders(criterion: Criterion, original: Verdict, swapped: Verdict) -> Verdict:
    if original.value is None or swapped.value is None:
        return original if original.failed else swapped
    if original.value == swap_pairwise_value(swapped.value):
        return original
    explanation = (
        f"As given ({original.value}): {original.explanation}\n"
        f"Swapped ({swapped.value}): {swapped.explanation}"
    )
    return replace(
        make_undecided_verdict(criterion, "the verdict did not survive swapping the answers"),
        explanation=explanation,
    )


class PanelJudge(Judge[PanelSettings]):
    """A judge that combines the verdicts of its members, which the runner evaluates."""

    settings_class = PanelSettings
    is_deterministic = True  # given its members' verdicts

    def get_fingerprint_inputs(self, criterion: Criterion, show: tuple[str, ...]) -> dict[str, object]:
        return {
            "combine": self.settings.criteria.get(criterion.name, self.settings.combine),
            "escalate_to": self.settings.escalate_to,
        }

    def validate_criteria(self, criteria: Mapping[str, Criterion]) -> None:
        for name, combination in self.settings.criteria.items():
            validate_linear_combination(combination, criteria[name])

    def check_setup(self, criteria: Mapping[str, Criterion]) -> str:
        return f"A panel of {', '.join(self.settings.members)}."


def combine_panel_votes(
    settings: PanelSettings, criterion: Criterion, votes: Mapping[str, Verdict]
) -> Verdict:
    """Return the panel's verdict from `votes`, which is keyed by member name.

    If `settings.escalate_to` is set, a disagreement or a failure gives a failed verdict marked `escalated`.
    """
    member_verdicts = list(votes.values())
    if combination := settings.criteria.get(criterion.name):
        verdict, has_disagreement = _apply_combination(combination, criterion, votes)
    else:
        use_median = settings.combine == "median" and criterion.is_ordered
        combine_votes = compute_median_verdict if use_median else compute_majority_verdict
        verdict = combine_votes(criterion, member_verdicts)
        has_disagreement = len({vote.value for vote in member_verdicts}) > 1
    if settings.escalate_to and (has_disagreement or verdict.failed):
        verdict = Verdict(None, error=f"the panel split: left to {settings.escalate_to}", escalated=True)
    explanation = "; ".join(
        f"{name}: {vote.value or f'failed ({vote.error})'}" for name, vote in votes.items()
    )
    return attach_total_usage(replace(verdict, explanation=explanation), member_verdicts)


def apply_escalation(panel_verdict: Verdict, judge_name: str, escalation_verdict: Verdict) -> Verdict:
    """Return the verdict of the escalation judge `judge_name`, with the panel's explanation and usage."""
    reason = escalation_verdict.explanation or escalation_verdict.value or escalation_verdict.error
    explanation = f"{panel_verdict.explanation}\n{judge_name} decided: {reason}"
    final_verdict = Verdict(
        escalation_verdict.value,
        escalation_verdict.score,
        explanation,
        escalation_verdict.error,
        escalated=True,
    )
    return attach_total_usage(final_verdict, [panel_verdict, escalation_verdict])


def sort_values_by_position(criterion: Criterion) -> list[str]:
    """Return the values in ascending order of the weighted sum that selects them."""
    return sorted(criterion.values, key=lambda value: _get_value_position(criterion, value))


def compute_vote_feature(criterion: Criterion, vote: Verdict, feature_kind: str) -> float | None:
    """Return `vote` as the number from 0 to 1 that its weight multiplies, or None if it failed."""
    if vote.value is None:
        return None
    has_score = feature_kind == "score" and criterion.is_ordered and vote.score is not None
    return vote.score if has_score else _get_value_position(criterion, vote.value)


def validate_linear_combination(combination: LinearCombination, criterion: Criterion) -> None:
    """Raise ReviewerError if `combination` does not match the scale of `criterion`."""
    if combination.prior or combination.distributions:
        _validate_blend(combination, criterion)
        return
    expected_count = len(criterion.values) - 1 if _has_value_positions(criterion) else 0
    if len(combination.cuts) != expected_count:
        raise ReviewerError(
            f"cuts has length {len(combination.cuts)}: {list(combination.cuts)}.",
            f"The scale of {criterion.name!r} needs {expected_count}.",
        )


def _validate_blend(blend: LinearCombination, criterion: Criterion) -> None:
    rows = {"prior": blend.prior} | {
        f"distributions.{name}.{key}": blend.distributions.get(name, {}).get(key, {})
        for name in blend.weights
        for key in (*criterion.values, FAILED_VERDICT_KEY)
    }
    for location, row in rows.items():
        if row.keys() != set(criterion.values):
            raise ReviewerError(
                f"{location} must have the keys {list(criterion.values)}, got {list(row)}.",
                f"Tune the judge again if the scale of {criterion.name!r} has changed.",
            )


def _has_value_positions(criterion: Criterion) -> bool:
    """Return whether the values lie on a numeric axis, so that a weighted sum maps to one of them."""
    return criterion.is_ordered or criterion.is_pairwise


def _get_value_position(criterion: Criterion, value: str) -> float:
    return _PAIR_POSITIONS[value] if criterion.is_pairwise else criterion.score(value) or 0.0


def compute_confidence(
    combination: LinearCombination, criterion: Criterion, votes: Mapping[str, Verdict]
) -> float:
    """Return the margin of a fitted panel's verdict, or 0 if its members' votes are insufficient.

    For a blend it is the highest probability minus the second. For a weighted sum it is the distance to the
    nearest cut.
    """
    if all(vote.failed for vote in votes.values()):
        return 0.0
    if combination.prior:
        *_, second, highest = sorted(compute_blend_probabilities(combination, votes).values())
        margin = highest - second
    elif (
        combination.cuts and (weighted_sum := compute_weighted_sum(combination, criterion, votes)) is not None
    ):
        margin = min(abs(weighted_sum - cut) for cut in combination.cuts)
    else:
        margin = 0.0
    return round(margin, _CONFIDENCE_DECIMAL_PLACES)


def compute_blend_probabilities(blend: LinearCombination, votes: Mapping[str, Verdict]) -> dict[str, float]:
    """Return the probability of each value. An extrapolated one may lie slightly outside 0 to 1."""
    probabilities = dict(blend.prior)
    for name, weight in blend.weights.items():
        distribution = blend.distributions.get(name, {}).get(votes[name].value or FAILED_VERDICT_KEY, {})
        for value, prior in blend.prior.items():
            probabilities[value] += weight * (distribution.get(value, prior) - prior)
    return probabilities


def compute_weighted_sum(
    combination: LinearCombination, criterion: Criterion, votes: Mapping[str, Verdict]
) -> float | None:
    """Return the sum that `combination.cuts` apply to, or None if a member without a `fill` failed."""
    weighted_sum = combination.intercept
    for name, weight in combination.weights.items():
        feature = compute_vote_feature(criterion, votes[name], combination.use)
        if feature is None and name not in combination.fill:
            return None
        weighted_sum += weight * (combination.fill[name] if feature is None else feature)
    return weighted_sum


def _apply_combination(
    combination: LinearCombination, criterion: Criterion, votes: Mapping[str, Verdict]
) -> tuple[Verdict, bool]:
    """Return the verdict, and whether it is uncertain enough to escalate."""
    if all(vote.failed for vote in votes.values()):
        return make_failed_verdict("no member gave a value"), True
    is_unsure = (
        combination.min_confidence is not None
        and compute_confidence(combination, criterion, votes) <= combination.min_confidence
    )
    if combination.prior:
        return _compute_blend_verdict(combination, criterion, votes), is_unsure
    if not _has_value_positions(criterion):
        return _compute_weighted_vote(combination, criterion, votes), is_unsure
    if (weighted_sum := compute_weighted_sum(combination, criterion, votes)) is None:
        name = next(
            name for name in combination.weights if votes[name].failed and name not in combination.fill
        )
        return make_failed_verdict(f"{name} gave no value"), True
    value = sort_values_by_position(criterion)[bisect_right(combination.cuts, weighted_sum)]
    score = min(1.0, max(0.0, weighted_sum)) if criterion.is_ordered else None
    is_unsure |= bool(combination.unsure) and combination.unsure[0] <= weighted_sum <= combination.unsure[1]
    return Verdict(value, score), is_unsure


def _compute_blend_verdict(
    blend: LinearCombination, criterion: Criterion, votes: Mapping[str, Verdict]
) -> Verdict:
    probabilities = compute_blend_probabilities(blend, votes)
    utilities = {
        value: round(probability - blend.prior_discount * blend.prior[value], _CONFIDENCE_DECIMAL_PLACES)
        for value, probability in probabilities.items()
    }
    verdict = _select_top_value(criterion, utilities)
    if verdict.failed or not criterion.traits.is_pass_fail:
        return verdict
    return replace(verdict, score=min(1.0, max(0.0, probabilities.get(criterion.values[-1], 0.0))))


def _compute_weighted_vote(
    combination: LinearCombination, criterion: Criterion, votes: Mapping[str, Verdict]
) -> Verdict:
    weight_by_value: dict[str, float] = defaultdict(float)
    for name, vote in votes.items():
        if vote.value is not None:
            weight_by_value[vote.value] += combination.weights[name]
    return _select_top_value(criterion, weight_by_value)


def _select_top_value(criterion: Criterion, weight_by_value: Mapping[str, float]) -> Verdict:
    top_values = [
        value for value, weight in weight_by_value.items() if weight == max(weight_by_value.values())
    ]
    return (
        Verdict(top_values[0])
        if len(top_values) == 1
        else make_undecided_verdict(criterion, "the vote was tied")
    )


def make_undecided_verdict(criterion: Criterion, error: str) -> Verdict:
    """Return a tie if the scale has one, and otherwise a failed verdict with `error`."""
    return (
        Verdict("tie") if criterion.is_pairwise and "tie" in criterion.values else make_failed_verdict(error)
    )


def compute_majority_verdict(criterion: Criterion, votes: Sequence[Verdict]) -> Verdict:
    """Return the most common value, provided that the failed votes could not have changed it."""
    counts = Counter(vote.value for vote in votes)
    failed_count = counts.pop(None, 0)
    (value, top_count), (_, second_count), *_ = *counts.most_common(), (None, 0), (None, 0)
    if top_count > second_count + failed_count:
        return Verdict(value, _compute_mean_score(criterion, votes))
    return (
        make_failed_verdict("too many votes failed")
        if failed_count
        else make_undecided_verdict(criterion, "the vote was tied")
    )


def compute_median_verdict(criterion: Criterion, votes: Sequence[Verdict]) -> Verdict:
    """Return the median value (the worse of the middle two), provided that most votes have a value."""
    values = sorted((vote.value for vote in votes if vote.value is not None), key=criterion.values.index)
    if 2 * len(values) <= len(votes):
        return make_failed_verdict("too many votes failed")
    return Verdict(values[(len(values) - 1) // 2], _compute_mean_score(criterion, votes))


def _compute_mean_score(criterion: Criterion, votes: Sequence[Verdict]) -> float | None:
    scores = [
        criterion.score(vote.value) if vote.score is None else vote.score
        for vote in votes
        if vote.value is not None
    ]
    return fmean(score for score in scores if score is not None) if criterion.is_ordered else None


def attach_total_usage(verdict: Verdict, component_verdicts: Sequence[Verdict]) -> Verdict:
    """Return `verdict` with the summed tokens, cost and duration of `component_verdicts`."""
    return replace(
        verdict,
        input_tokens=sum(component.input_tokens for component in component_verdicts),
        cached_tokens=sum(component.cached_tokens for component in component_verdicts),
        output_tokens=sum(component.output_tokens for component in component_verdicts),
        cost=sum_costs(*(component.cost for component in component_verdicts)),
        seconds=sum(component.seconds or 0 for component in component_verdicts) or None,
    )
