"""Statistical tests of new anchor verdicts against a baseline, and a description of changes to the judge."""

import json
from collections.abc import Mapping, Sequence
from math import nan
from typing import Any, Literal

from msgspec.structs import replace
lazy import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.core.estimate import Estimate
from reviewer.core.text import format_count
from reviewer.core.verdict import JudgeVersion
lazy from reviewer.features.stability.models import (
    AnchorTrace,
    ChangedVerdict,
    CriterionDrift,
    DriftStatus,
    DriftTest,
)
lazy from reviewer.features.stability.probe_decision import PROBE_CRITICAL_Z, PROBE_SIGNIFICANCE_LEVEL
lazy from reviewer.stats.distributions import compute_wilson_interval
lazy from reviewer.stats.significance import (
    EffectEstimate,
    estimate_excess_flips,
    estimate_mean_score_change,
    estimate_net_shift,
)

DRIFT_CHECKS_PER_YEAR = 12
MIN_ANCHOR_COUNT = 20
# Published judges flip up to 14% of their verdicts between unchanged runs.
_MAX_NOISE_FLIP_RATE = 0.2

type RerunVerdicts = Sequence[Mapping[str, str | None]]
"""For each rerun, the verdict value by trace id."""

_SETTING_DISPLAY_NAMES = {
    "system": "prompt", "messages": "prompt", "response_format": "reply format",
    "output_config": "reply format or effort", "wording": "criterion", "values": "scale",
    "source": "source code", "host": "server", "show": "shown metadata",
}  # fmt: skip


def describe_baseline(anchors: Sequence[AnchorTrace]) -> CriterionDrift:
    """Return the result that is reported when `anchors` are recorded as a baseline."""
    run_count = len(anchors[0].verdicts)
    anchor_text = format_count(len(anchors), "anchor")
    return CriterionDrift(
        "baseline",
        f"Recorded {format_count(run_count, 'run')} on {anchor_text} as the baseline.",
        anchors=len(anchors),
        runs=run_count,
        agreement=_compute_gold_agreement(
            anchors, {anchor.trace_id: anchor.verdicts[0] for anchor in anchors}
        ),
        notes=_list_limitations(anchors),
    )


def needs_confirmation_run(result: CriterionDrift) -> bool:
    """Return whether any test is significant at the uncorrected level, which calls for a second run."""
    return any(test.p < PROBE_SIGNIFICANCE_LEVEL for test in result.tests)


def compare_with_baseline(
    criterion: Criterion, anchors: Sequence[AnchorTrace], reruns: RerunVerdicts, criterion_count: int = 1
) -> CriterionDrift:
    """Test `reruns` against the baseline verdicts of `anchors`.

    The false-alarm probability is divided among a year of checks, all tests, and the judge's
    `criterion_count` criteria. Flips and agreement are counted on the first rerun.
    """
    new_values = reruns[0]
    flipped_anchors = [anchor for anchor in anchors if new_values[anchor.trace_id] != anchor.modal_verdict]
    agreement_deltas = [
        _score_against_gold(anchor, new_values[anchor.trace_id])
        - _score_against_gold(anchor, anchor.modal_verdict)
        for anchor in flipped_anchors
    ]
    tests = _run_drift_tests(criterion, anchors, reruns)
    alpha = PROBE_SIGNIFICANCE_LEVEL / (DRIFT_CHECKS_PER_YEAR * len(tests) * criterion_count)
    result = CriterionDrift(
        "inconclusive",
        "",
        flips=len(flipped_anchors),
        anchors=len(anchors),
        runs=len(reruns),
        worse=sum(delta < 0 for delta in agreement_deltas),
        better=sum(delta > 0 for delta in agreement_deltas),
        agreement=_compute_gold_agreement(anchors, new_values),
        tests=tuple(replace(test, alarm=test.p < alpha) for test in tests),
        notes=_list_limitations(anchors),
        flipped=tuple(
            ChangedVerdict(anchor.trace_id, anchor.modal_verdict, new_values[anchor.trace_id])
            for anchor in flipped_anchors
        ),
    )
    status, explanation = _decide_drift_status(
        result, scored_count=sum(new_values[anchor.trace_id] is not None for anchor in anchors)
    )
    gold_summary = f" ({result.worse:,} worse, {result.better:,} better)" if any(agreement_deltas) else ""
    flip_summary = f"{result.flips:,} of {format_count(len(anchors), 'verdict')} flipped{gold_summary}"
    return replace(result, status=status, summary=f"{flip_summary}: {explanation}.")


def _decide_drift_status(result: CriterionDrift, scored_count: int) -> tuple[DriftStatus, str]:
    """Return the status of `result` and the clause that explains it."""
    if alarms := [test for test in result.tests if test.alarm]:
        return "drifted", "; ".join(map(_describe_drift_test, alarms))
    if scored_count < MIN_ANCHOR_COUNT:
        return "inconclusive", f"ruling out drift requires at least {MIN_ANCHOR_COUNT} scored anchors"
    if needs_confirmation_run(result) and result.runs == 1:
        return "inconclusive", "this may be drift, and there is no second run to confirm it"
    has_control = any(test.name == "flips" for test in result.tests)
    if not has_control and result.flips > _MAX_NOISE_FLIP_RATE * result.anchors:
        return "inconclusive", "they have no net direction, but are too many to treat as noise without reruns"
    return "stable", "no sign of drift"


def _describe_drift_test(test: DriftTest) -> str:
    change = test.change.value or 0
    return f"{test.what} {'rose' if change > 0 else 'fell'} by {abs(change) * 100:.0f} points"


def _run_drift_tests(
    criterion: Criterion, anchors: Sequence[AnchorTrace], reruns: RerunVerdicts
) -> list[DriftTest]:
    """Test agreement with gold, the distribution of values, and the flip rate, where each applies.

    The tests are complementary: a judge can become stricter at equal agreement, or noisier with both
    agreement and distribution unchanged.
    """
    trace_ids = [anchor.trace_id for anchor in anchors]
    verdict_rows = [(*anchor.verdicts, *(run[anchor.trace_id] for run in reruns)) for anchor in anchors]
    tests = []
    if labelled_rows := [
        (anchor, row) for anchor, row in zip(anchors, verdict_rows, strict=True) if anchor.gold
    ]:
        gold_scores = np.array(
            [[_score_against_gold(anchor, value) for value in row] for anchor, row in labelled_rows]
        )
        effect = estimate_mean_score_change(
            gold_scores, len(reruns), [anchor.trace_id for anchor, _ in labelled_rows]
        )
        tests.append(_build_drift_test("agreement", {"agreement with gold": effect}))
    # The scale may have changed since the baseline, and a failed verdict is a separate outcome.
    observed_values = {value for row in verdict_rows for value in row}
    outcomes = [*criterion.values, *sorted(observed_values.difference(criterion.values), key=str)]
    codes = np.array([[outcomes.index(value) for value in row] for row in verdict_rows], float)
    fraction_effects = {
        f"the share of {value or 'failed verdicts'}": estimate_mean_score_change(
            1.0 * (codes == code), len(reruns), trace_ids
        )
        for code, value in enumerate(outcomes)
        # With two outcomes, one fraction determines the other.
        if (value in observed_values or code == 1) and (code or len(outcomes) > 2)
    }
    if criterion.traits.is_graded:
        ranks = np.where(codes < len(criterion.values), codes, nan)
        fraction_effects["the balance of higher over lower verdicts"] = estimate_net_shift(
            ranks, len(reruns), trace_ids
        )
    tests.append(_build_drift_test("shares", fraction_effects))
    if len(anchors[0].verdicts) > 1:
        tests.append(
            _build_drift_test(
                "flips", {"the flip rate": estimate_excess_flips(codes, len(reruns), trace_ids)}
            )
        )
    return tests


def _build_drift_test(
    name: Literal["agreement", "shares", "flips"], effects: Mapping[str, EffectEstimate]
) -> DriftTest:
    """Build a test from the effect with the smallest p-value, Bonferroni-corrected for `len(effects)`."""
    description, effect = min(effects.items(), key=lambda item: item[1].p_value)
    return DriftTest(
        name,
        description,
        Estimate(effect.value, *effect.compute_interval(PROBE_CRITICAL_Z)),
        min(effect.p_value * len(effects), 1.0),
    )


def _score_against_gold(anchor: AnchorTrace, value: str | None) -> float:
    return 0.0 if value is None else anchor.gold.get(value, 0.0)


def _compute_gold_agreement(
    anchors: Sequence[AnchorTrace], values: Mapping[str, str | None]
) -> Estimate | None:
    gold_scores = [_score_against_gold(anchor, values[anchor.trace_id]) for anchor in anchors if anchor.gold]
    return compute_wilson_interval(sum(gold_scores), len(gold_scores)) if gold_scores else None


def _list_limitations(anchors: Sequence[AnchorTrace]) -> tuple[str, ...]:
    """Return a note for each test that the baseline does not support."""
    notes = []
    if not any(anchor.gold for anchor in anchors):
        notes.append("No anchor has labels, so agreement with gold is not tested.")
    if len(anchors[0].verdicts) == 1:
        notes.append("There was no control: without reruns, flips beyond noise are not tested.")
    return tuple(notes)


def describe_judge_changes(
    previous_model: str, previous_settings: dict[str, Any], version: JudgeVersion
) -> tuple[str, ...]:
    """Return sentences that describe how `version` differs from an earlier version of the judge.

    `previous_model` is the model that responded then, and `previous_settings` are the inputs of its
    fingerprint.
    """
    changes = []
    if previous_model != version.model:
        old_model, new_model = previous_model or "unnamed", version.model or "unnamed"
        changes.append(f"The responding model changed from {old_model} to {new_model}.")
    old_settings, new_settings = (
        _flatten_settings(previous_settings),
        _flatten_settings(json.loads(version.settings)),
    )
    changed_names = sorted(
        {
            _SETTING_DISPLAY_NAMES.get(key, key)
            for key in old_settings | new_settings
            if old_settings.get(key) != new_settings.get(key)
        }
    )
    if changed_names and old_settings and new_settings:
        changes.append(f"The judge changed in its {', '.join(changed_names)}.")
    return tuple(changes)


def _flatten_settings(settings: dict[str, Any]) -> dict[str, Any]:
    request = settings.get("request")
    return settings | request | {"request": None} if isinstance(request, dict) else settings
