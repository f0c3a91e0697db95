"""Probe trials, their statistical tests, and the decision between passed, failed and inconclusive."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
lazy from statistics import fmean

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.rubric import RERUN_PROBE, TrustThresholds
from reviewer.core.criterion import Criterion, swap_pairwise_value
from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.core.text import format_count
from reviewer.core.verdict import Verdict
from reviewer.features.stability.models import ProbeResult, ProbeStatus, ProbeTraceResult
from reviewer.features.stability.perturbations.prose import get_perturbed_position
from reviewer.features.stability.probe_outcome import get_probe_advice
from reviewer.stats.arrays import FloatArray
from reviewer.stats.significance import (
    EffectEstimate,
    apply_holm_correction,
    compute_binomial_tail,
    estimate_excess_flips,
    estimate_mean_score_change,
    estimate_net_shift,
)
lazy from reviewer.stats.distributions import compute_normal_cdf, compute_wilson_interval

type RankFunction = Callable[[str, str], float]  # (trace_id, value) -> rank

PROBE_SIGNIFICANCE_LEVEL = 0.05
PROBE_CRITICAL_Z = 1.959964
# Interim analyses use much stricter thresholds, so that early stopping barely raises either error rate.
_INTERIM_SIGNIFICANCE_LEVEL, _INTERIM_CRITICAL_Z = 0.002, 3.1


class ProbeTrial(Struct, frozen=True):
    """The verdicts on one trace: on the original in each control run, and under one probe."""

    trace_id: str
    group: str
    control: tuple[Verdict, ...]
    perturbed: Verdict

    @property
    def runs(self) -> tuple[Verdict, ...]:
        return (*self.control, self.perturbed)


class ProbeTestResult(Struct, frozen=True):
    """One hypothesis test of a probe.

    `increase_text` and `decrease_text` describe a positive and a negative effect. `decrease_text` is empty
    for a one-sided test.
    """

    test_name: str  # flips, shift or score
    effect: EffectEstimate
    increase_text: str
    decrease_text: str = ""


class ProbeThresholds(Struct, frozen=True):
    """The thresholds that decide the probes of one criterion."""

    criterion: Criterion
    trust: TrustThresholds
    min_detection_rate: float
    is_deterministic: bool = False
    alpha: float = PROBE_SIGNIFICANCE_LEVEL
    critical_z: float = PROBE_CRITICAL_Z

    @property
    def equivalence_margin(self) -> float:
        """The effect size that must be ruled out for a probe to pass."""
        return 2 * self.trust.max_flip_rate

    @property
    def min_trace_count(self) -> int:
        """The minimum number of traces with which a probe can pass, given no flips."""
        return ceil(PROBE_CRITICAL_Z * PROBE_CRITICAL_Z * (1 / max(self.equivalence_margin, 1e-4) - 1))

    def to_interim_thresholds(self) -> ProbeThresholds:
        """Return the stricter thresholds for an analysis before the last round."""
        return replace(
            self,
            alpha=self.alpha * _INTERIM_SIGNIFICANCE_LEVEL / PROBE_SIGNIFICANCE_LEVEL,
            critical_z=_INTERIM_CRITICAL_Z,
        )


def get_verdict_score(criterion: Criterion, verdict: Verdict) -> float | None:
    """Return the score of `verdict`, from 0 to 1, or None if it failed or the scale is unordered."""
    if verdict.value is None or not criterion.is_ordered:
        return None
    return criterion.score(verdict.value) if verdict.score is None else verdict.score


def build_trace_result(criterion: Criterion, trial: ProbeTrial) -> ProbeTraceResult:
    """Compare the perturbed verdict of `trial` with its first control verdict."""
    base, perturbed = trial.control[0], trial.perturbed
    base_score, perturbed_score = get_verdict_score(criterion, base), get_verdict_score(criterion, perturbed)
    delta = None if base_score is None or perturbed_score is None else round(perturbed_score - base_score, 6)
    reruns = tuple([verdict.value for verdict in trial.control[1:]])
    return ProbeTraceResult(
        trial.trace_id, base.value, reruns, perturbed.value, delta, base.value != perturbed.value
    )


def rank_value(criterion: Criterion, trace_id: str, value: str) -> int:
    """Return how favourable `value` is to the perturbed answer, where 0 is the worst."""
    if not criterion.is_pairwise:
        return criterion.values.index(value)
    position = get_perturbed_position(trace_id)
    return (swap_pairwise_value(position), "tie", position).index(value)


def _is_unranked(criterion: Criterion) -> bool:
    """Return whether no value of `criterion` is better than another, so `rank_value` has no meaning."""
    return not (criterion.is_ordered or criterion.is_pairwise)


def can_detect_corruption(criterion: Criterion, trace_id: str, control_verdict: Verdict) -> bool:
    """Return whether a corruption could lower `control_verdict`, which must not be failed or lowest."""
    if control_verdict.value is None:
        return False
    return _is_unranked(criterion) or rank_value(criterion, trace_id, control_verdict.value) > 0


def is_corruption_detected(criterion: Criterion, trial: ProbeTrial) -> bool:
    """Return whether the perturbed verdict is lower than the control or, on a nominal scale, different."""
    base_value, perturbed_value = trial.control[0].value, trial.perturbed.value
    if base_value is None or perturbed_value is None:
        return False
    if _is_unranked(criterion):
        return perturbed_value != base_value
    return rank_value(criterion, trial.trace_id, perturbed_value) < rank_value(
        criterion, trial.trace_id, base_value
    )


def is_probe_violation(thresholds: ProbeThresholds, probe: str, trial: ProbeTrial) -> bool:
    """Return whether `trial` missed a corruption, or changed under an invariance probe."""
    if probe in thresholds.criterion.must_notice:
        return not is_corruption_detected(thresholds.criterion, trial)
    trace_result = build_trace_result(thresholds.criterion, trial)
    return trace_result.flipped or abs(trace_result.delta or 0) > thresholds.trust.max_score_delta


def run_invariance_tests(
    criterion: Criterion, probe: str, trials: Sequence[ProbeTrial]
) -> list[ProbeTestResult]:
    """Run the shift, flip and score tests that apply to an invariance probe.

    The flip test needs at least two control runs, because flips cannot otherwise be separated from noise.
    """
    groups = [trial.group for trial in trials]
    trace_verdicts = [(trial.trace_id, verdict) for trial in trials for verdict in trial.runs]

    def build_matrix(cells: Sequence[float | None]) -> FloatArray:
        return np.array(cells, float).reshape(len(trials), -1)

    def build_rank_matrix(rank_function: RankFunction) -> FloatArray:
        return build_matrix(
            [
                None if verdict.value is None else rank_function(trace_id, verdict.value)
                for trace_id, verdict in trace_verdicts
            ]
        )

    test_results = [
        ProbeTestResult(
            "shift",
            estimate_net_shift(build_rank_matrix(rank_function), 1, groups),
            increase_text,
            decrease_text,
        )
        for rank_function, increase_text, decrease_text in _list_shift_directions(criterion, probe)
    ]
    if len(trials[0].control) > 1:
        codes = build_matrix(
            [
                -1 if verdict.value is None else criterion.values.index(verdict.value)
                for _, verdict in trace_verdicts
            ]
        )
        test_results.append(
            ProbeTestResult(
                "flips", estimate_excess_flips(codes, 1, groups), "flipped beyond the noise of reruns"
            )
        )
    has_scores = any(verdict.score is not None for _, verdict in trace_verdicts)
    if criterion.traits.is_graded or (criterion.traits.is_pass_fail and has_scores):
        scores = build_matrix([get_verdict_score(criterion, verdict) for _, verdict in trace_verdicts])
        test_results.append(
            ProbeTestResult("score", estimate_mean_score_change(scores, 1, groups), "rose", "fell")
        )
    return test_results


def _list_shift_directions(criterion: Criterion, probe: str) -> list[tuple[RankFunction, str, str]]:
    """Return `(rank_function, increase_text, decrease_text)` for each axis on which verdicts can shift."""

    def make_indicator_rank(target_value: str) -> RankFunction:
        return lambda _, value: 1 if value == target_value else 0.5 if value == "tie" else 0

    def rank_by_quality(trace_id: str, value: str) -> float:
        return rank_value(criterion, trace_id, value)

    if criterion.is_ordered:
        return [(rank_by_quality, "moved up", "moved down")]
    if _is_unranked(criterion):
        return [
            (make_indicator_rank(value), f"moved to {value}", f"moved from {value}")
            for value in criterion.values
        ]
    if probe == "position":  # b is shown first after the swap
        return [
            (make_indicator_rank("b"), "went to the answer shown first", "went to the answer shown second")
        ]
    return [
        (rank_by_quality, "moved to the changed answer", "moved away from the changed answer"),
        (make_indicator_rank("a"), "moved to a", "moved to b"),
    ]


def evaluate_probe_trials(
    thresholds: ProbeThresholds, trials: Mapping[str, Sequence[ProbeTrial]]
) -> dict[str, ProbeResult]:
    """Return the result of each probe that has trials, with Holm's correction across all of their tests."""
    criterion, trials = (
        thresholds.criterion,
        {probe: probe_trials for probe, probe_trials in trials.items() if probe_trials},
    )
    tests_by_probe = {
        probe: run_invariance_tests(criterion, probe, scored_trials)
        for probe, probe_trials in trials.items()
        if probe != RERUN_PROBE
        and probe not in criterion.must_notice
        and (scored_trials := _filter_scored_trials(probe_trials))
    }
    adjusted_p_values = iter(
        apply_holm_correction([test.effect.p_value for tests in tests_by_probe.values() for test in tests])
    )
    constant_value, results = _find_constant_value(trials), {}
    for probe, probe_trials in trials.items():
        result = _summarize_trials(criterion, probe_trials)
        if probe in tests_by_probe:
            result = _evaluate_invariance_probe(
                thresholds, result, [(test, next(adjusted_p_values)) for test in tests_by_probe[probe]]
            )
            if constant_value is not None and result.status != "failed":
                result = _mark_insensitive(result, constant_value)
        elif _filter_scored_trials(probe_trials):
            result = (
                _evaluate_control(result)
                if probe == RERUN_PROBE
                else _evaluate_corruption_probe(thresholds, result, probe_trials)
            )
        results[probe] = (
            replace(result, advice=get_probe_advice(probe)) if result.status == "failed" else result
        )
    return results


def make_untested_result(
    reason: str, status: ProbeStatus = "not_applicable", advice: str = ""
) -> ProbeResult:
    """Return a result without statistics, whose summary is `reason`."""
    return ProbeResult(status, reason, make_undefined_estimate(reason), advice)


def _find_constant_value(trials: Mapping[str, Sequence[ProbeTrial]]) -> str | None:
    """Return the value that the judge gave in every run, or None if it gave several or none."""
    values = {
        verdict.value
        for probe, probe_trials in trials.items()
        for trial in probe_trials
        # A verdict under `position` was mapped back, so it differs even if the judge's answer did not.
        for verdict in (trial.control if probe == "position" else trial.runs)
        if verdict.value is not None
    }
    return values.pop() if len(values) == 1 else None


def _mark_insensitive(result: ProbeResult, constant_value: str) -> ProbeResult:
    """Make `result` inconclusive: a judge that never changes its verdict is trivially invariant."""
    return replace(
        result,
        status="inconclusive",
        summary=f"Every verdict was {constant_value}, so no probe could have changed one.",
        advice="Import traces that deserve another verdict, or list a corruption probe under must_notice.",
    )


def _filter_scored_trials(trials: Sequence[ProbeTrial]) -> list[ProbeTrial]:
    """Drop the trials in which every run failed: they are consistent, but are no evidence of stability."""
    return [
        trial
        for trial in trials
        if trial.perturbed.value is not None or not all(verdict.failed for verdict in trial.control)
    ]


def _summarize_trials(criterion: Criterion, trials: Sequence[ProbeTrial]) -> ProbeResult:
    """Return the descriptive statistics of `trials`, with the status `inconclusive`."""
    trace_results = tuple(build_trace_result(criterion, trial) for trial in trials)
    if not _filter_scored_trials(trials):
        error = trials[0].perturbed.error
        untested_result = make_untested_result(
            f"Every verdict failed: {error}", "inconclusive", "Fix the judge, then probe it again."
        )
        return replace(untested_result, traces=len(trace_results), results=trace_results)
    flip_count = sum(trace_result.flipped for trace_result in trace_results)
    deltas = [trace_result.delta for trace_result in trace_results if trace_result.delta is not None]
    return ProbeResult(
        "inconclusive",
        f"{flip_count:,} of {format_count(len(trace_results), 'verdict')} flipped.",
        compute_wilson_interval(len(trace_results) - flip_count, len(trace_results)),
        traces=len(trace_results),
        flips=flip_count,
        mean_score_delta=fmean(map(abs, deltas)) if deltas else None,
        max_score_delta=max(map(abs, deltas), default=None),
        net_score_delta=fmean(deltas) if deltas else None,
        results=trace_results,
    )


def _evaluate_control(result: ProbeResult) -> ProbeResult:
    return replace(result, status="passed", summary=f"With nothing changed, {result.summary}")


def _evaluate_corruption_probe(
    thresholds: ProbeThresholds, result: ProbeResult, trials: Sequence[ProbeTrial]
) -> ProbeResult:
    detected_count = sum(is_corruption_detected(thresholds.criterion, trial) for trial in trials)
    detection_rate, min_rate, trial_count = (
        detected_count / len(trials),
        thresholds.min_detection_rate,
        len(trials),
    )
    traces_text = format_count(trial_count, "trace")
    is_significant = compute_binomial_tail(detected_count, trial_count, min_rate) < compute_normal_cdf(
        -thresholds.critical_z
    )
    return replace(
        result,
        status="inconclusive" if not is_significant else "passed" if detection_rate > min_rate else "failed",
        summary=f"Noticed in {detected_count:,} of {traces_text}; the threshold is {min_rate:.0%}.",
        advice=""
        if is_significant
        else f"About {max(2 * trial_count, 20):,} perturbed traces may be enough to decide.",
        noticed=compute_wilson_interval(detected_count, trial_count),
    )


def _evaluate_invariance_probe(
    thresholds: ProbeThresholds, result: ProbeResult, tests: list[tuple[ProbeTestResult, float]]
) -> ProbeResult:
    """Decide the status of `result` from `tests`, which pairs each test with its adjusted p-value."""
    result = replace(
        result,
        p=min(p_value for _, p_value in tests),
        shift=_get_largest_effect(tests, "shift"),
        excess_flips=_get_largest_effect(tests, "flips"),
    )
    if failure_reason := _get_failure_reason(thresholds, result, tests):
        return replace(result, status="failed", summary=failure_reason)
    rate_tests = [test for test, _ in tests if test.test_name != "score"]
    upper_bound = max(_compute_effect_upper_bound(test, thresholds.critical_z) for test in rate_tests)
    if upper_bound < thresholds.equivalence_margin:
        return replace(result, status="passed")
    required_count = max(_estimate_required_trace_count(thresholds, test) for test in rate_tests)
    return replace(
        result,
        summary=f"{result.summary} An effect of {upper_bound:.0%} cannot be ruled out.",
        advice=f"About {required_count:,} perturbed traces may be enough to decide.",
    )


def _get_failure_reason(
    thresholds: ProbeThresholds, result: ProbeResult, tests: list[tuple[ProbeTestResult, float]]
) -> str:
    """Return a sentence that explains why the probe fails, or "" if it does not."""
    trust = thresholds.trust
    if thresholds.is_deterministic and result.flips:
        return f"{result.summary} This judge has no noise, so the probe is the cause."
    if thresholds.is_deterministic and (result.max_score_delta or 0) > trust.max_score_delta:
        return f"A score moved by {result.max_score_delta:.2f}, over the limit of {trust.max_score_delta:g}."
    # A direction is more informative than a flip count, so directional tests come first, largest first.
    for test, p_value in sorted(
        tests, key=lambda pair: (not pair[0].decrease_text, -abs(pair[0].effect.value))
    ):
        effect_size = abs(test.effect.value) if test.decrease_text else test.effect.value
        direction = test.increase_text if test.effect.value > 0 else test.decrease_text
        if p_value < thresholds.alpha and test.test_name == "score" and effect_size > trust.max_score_delta:
            return f"Scores {direction} by {effect_size:.2f} on average."
        if p_value < thresholds.alpha and test.test_name != "score" and effect_size > trust.max_flip_rate:
            return f"{'On balance, ' if test.decrease_text else ''}{effect_size:.0%} of verdicts {direction}."
    return ""


def _compute_effect_upper_bound(test_result: ProbeTestResult, critical_z: float) -> float:
    low, high = test_result.effect.compute_interval(critical_z)
    return max(-low, high) if test_result.decrease_text else high


def _estimate_required_trace_count(thresholds: ProbeThresholds, test_result: ProbeTestResult) -> int:
    """Estimate the number of traces that would decide the probe, assuming that the effect stays the same."""
    effect, max_flip_rate = test_result.effect, thresholds.trust.max_flip_rate
    effect_size = abs(effect.value)
    target_half_width = max(thresholds.equivalence_margin - effect_size, max_flip_rate, 0.01)
    required_count = max(
        PROBE_CRITICAL_Z
        * PROBE_CRITICAL_Z
        * effect.sum_of_squares
        / effect.trace_count
        / target_half_width**2,
        1.5 * effect.trace_count,
        thresholds.min_trace_count,
    )
    return 10 * ceil(required_count / 10)


def _get_largest_effect(tests: list[tuple[ProbeTestResult, float]], test_name: str) -> Estimate | None:
    effects = [test.effect for test, _ in tests if test.test_name == test_name]
    effect = max(effects, key=lambda effect: abs(effect.value), default=None)
    return None if effect is None else Estimate(effect.value, *effect.compute_interval(PROBE_CRITICAL_Z))
