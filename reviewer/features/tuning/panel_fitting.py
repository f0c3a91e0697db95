"""Fit candidates from stored verdicts: a threshold, a remapped scale, a weighted panel or a blend."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import sqrt
from typing import Literal

import numpy as np
from msgspec import Struct

from reviewer.config.judge_settings import LinearCombination, PanelSettings
from reviewer.core.criterion import Criterion, swap_pairwise_value
from reviewer.core.verdict import Verdict
from reviewer.features.gold.dataset import build_rating_scale, encode_values
from reviewer.features.gold.labels import GoldLabel, compute_judge_kappa_value
from reviewer.features.tuning.evaluation import (
    MIN_DEV_KAPPA_GAIN,
    VerdictsByTrace,
    compute_verdict_kappa,
    extract_verdict_values,
    list_trace_keys,
)
from reviewer.features.tuning.panel_verdicts import VerdictsByJudge, compute_panel_verdicts
from reviewer.judges.aggregation import FAILED_VERDICT_KEY, MISSING_IMPORTED_VERDICT, compute_vote_feature
from reviewer.stats import regression
from reviewer.stats.arrays import FloatArray, encode_names
from reviewer.stats.blend import Blend, fit_blend

_DECIMAL_PLACES = 4

type FitFunction = Callable[[Criterion, Sequence[GoldLabel], VerdictsByJudge], LinearCombination]


class FittedCandidate(Struct, frozen=True):
    """A fit to the whole dev split, with its cross-validated kappa."""

    description: str
    fit: LinearCombination
    out_of_fold_values: dict[int, str | None]  # by dev trace key, from a fit that excluded its group
    kappa: float


def predict_verdicts(
    fit: LinearCombination,
    criterion: Criterion,
    verdicts_by_judge: VerdictsByJudge,
    trace_keys: Sequence[int],
) -> dict[int, Verdict]:
    """Return the verdicts that a panel with `fit` gives on `trace_keys`."""
    panel = PanelSettings(members=tuple(fit.weights), criteria={criterion.name: fit})
    return compute_panel_verdicts(panel, criterion, verdicts_by_judge, trace_keys)


def fit_candidates(
    criterion: Criterion, dev_labels: Sequence[GoldLabel], verdicts_by_judge: VerdictsByJudge, judge_name: str
) -> list[FittedCandidate]:
    """Fit a panel of all useful judges, then the judge `judge_name` alone, in order of preference.

    A panel comes first, because averaging is the most robust choice. Members are selected independently in
    each cross-validation fold.
    """
    member_sets = [verdicts_by_judge] if verdicts_by_judge else []
    if judge_name in verdicts_by_judge and len(verdicts_by_judge) > 1:
        member_sets.append({judge_name: verdicts_by_judge[judge_name]})
    candidates_by_description: dict[str, FittedCandidate] = {}
    for members in member_sets:
        for fit_function in list_fit_functions(criterion, members):
            candidate = _evaluate_with_cross_validation(criterion, dev_labels, members, fit_function)
            candidates_by_description.setdefault(candidate.description, candidate)
    return list(candidates_by_description.values())


def list_fit_functions(criterion: Criterion, verdicts_by_judge: VerdictsByJudge) -> list[FitFunction]:
    """List the models that suit the scale, the preferred one first. A blend ignores scores."""
    if criterion.traits.is_graded:
        return [_fit_weighted_sum]
    has_continuous_scores = criterion.is_ordered and any(
        verdict.score not in (None, 0, 1)
        for verdicts in verdicts_by_judge.values()
        for verdict in verdicts.values()
    )
    if not has_continuous_scores:
        return [_fit_blend]
    return [_fit_weighted_sum, _fit_blend] if len(verdicts_by_judge) > 1 else [_fit_weighted_sum]


def select_best_fit(candidates: Sequence[FittedCandidate]) -> int | None:
    """Return the index of the first candidate that no other clearly outperforms; None if there is none."""
    kappas = [candidate.kappa for candidate in candidates]
    return next(
        (
            index
            for index, kappa in enumerate(kappas)
            if kappa >= max(kappas) - _compute_margin(candidates[index])
        ),
        None,
    )


def select_improved_fit(
    criterion: Criterion,
    dev_labels: Sequence[GoldLabel],
    candidates: Sequence[FittedCandidate],
    verdicts_by_judge: VerdictsByJudge,
    baseline_verdicts: VerdictsByTrace,
) -> int | None:
    """Return the index of the best candidate, or None if the baseline should stay.

    A judge is often tuned because it looked best on these labels, so its dev kappa is optimistic. A panel
    that changes some verdicts is therefore selected unless the baseline clearly outperforms it.
    """
    if (index := select_best_fit(candidates)) is None:
        return None
    candidate, trace_keys = candidates[index], list_trace_keys(dev_labels)
    gain = candidate.kappa - compute_verdict_kappa(criterion, dev_labels, baseline_verdicts)
    min_gain = -_compute_margin(candidate) if len(candidate.fit.weights) > 1 else MIN_DEV_KAPPA_GAIN
    verdicts = predict_verdicts(candidate.fit, criterion, verdicts_by_judge, trace_keys)
    changes_verdicts = any(verdicts[key].value != baseline_verdicts[key].value for key in trace_keys)
    return index if changes_verdicts and gain >= min_gain else None


def _compute_margin(candidate: FittedCandidate) -> float:
    """Return about the standard error of a cross-validated kappa. A smaller lead is mostly noise."""
    return 1 / sqrt(len(candidate.out_of_fold_values))


def compute_label_error_scores(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts_by_judge: VerdictsByJudge
) -> FloatArray:
    """Return a score per label that is higher where the judges make it more likely to be wrong.

    On a graded scale it is the size of the residual. Otherwise it is the blend's highest probability minus
    twice that of the label, which the blend's distributions do not count.
    """
    if not criterion.traits.is_graded:
        data, fit_columns = _prepare_blend(criterion, gold_labels, verdicts_by_judge)
        probabilities = fit_columns(list(range(len(verdicts_by_judge)))).probabilities
        return np.asarray(probabilities.max(1) - 2 * (probabilities * data.gold_distributions).sum(1))
    features, _ = _impute_features(_build_feature_matrix(criterion, gold_labels, verdicts_by_judge, "score"))
    return np.abs(regression.compute_residuals(_build_training_data(criterion, gold_labels, features)))


def _evaluate_with_cross_validation(
    criterion: Criterion,
    dev_labels: Sequence[GoldLabel],
    verdicts_by_judge: VerdictsByJudge,
    fit_function: FitFunction,
) -> FittedCandidate:
    out_of_fold_values: dict[int, str | None] = {}
    for training_rows, validation_rows in regression.iter_group_folds([label.group for label in dev_labels]):
        fold_fit = fit_function(criterion, [dev_labels[row] for row in training_rows], verdicts_by_judge)
        validation_keys = [dev_labels[row].key for row in validation_rows]
        fold_verdicts = predict_verdicts(fold_fit, criterion, verdicts_by_judge, validation_keys)
        out_of_fold_values |= extract_verdict_values(fold_verdicts)
    kappa = compute_judge_kappa_value(criterion, dev_labels, out_of_fold_values)
    fit = fit_function(criterion, dev_labels, verdicts_by_judge)
    return FittedCandidate(_describe_fit(criterion, fit), fit, out_of_fold_values, kappa)


def _describe_fit(criterion: Criterion, fit: LinearCombination) -> str:
    first_member, *other_members = fit.weights
    if other_members:
        return f"a {'blend' if fit.prior else 'panel'} of {len(fit.weights)} judges"
    has_threshold = criterion.traits.is_pass_fail and not fit.prior
    return f"{first_member} with {'a fitted threshold' if has_threshold else 'its scale remapped'}"


def _prepare_blend(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts_by_judge: VerdictsByJudge
) -> tuple[regression.TrainingData, Callable[[list[int]], Blend]]:
    """Return the training data, and a function that fits a blend of the judges at some indices."""
    verdict_codes = np.column_stack(
        [
            encode_values(
                criterion, [verdicts.get(label.key, MISSING_IMPORTED_VERDICT).value for label in gold_labels]
            )
            for verdicts in verdicts_by_judge.values()
        ]
    )
    data = _build_training_data(criterion, gold_labels, verdict_codes.astype(np.float64))
    groups = encode_names([label.group for label in gold_labels])[0]
    swapped_codes = (
        encode_values(criterion, list(map(swap_pairwise_value, criterion.values)))
        if criterion.is_pairwise
        else None
    )

    def fit_columns(columns: list[int]) -> Blend:
        return fit_blend(
            verdict_codes[:, columns], data.gold_distributions, data.weights, groups, swapped_codes
        )

    return data, fit_columns


def _fit_blend(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts_by_judge: VerdictsByJudge
) -> LinearCombination:
    """Fit a blend of the judges that remain after pruning."""
    data, fit_columns = _prepare_blend(criterion, gold_labels, verdicts_by_judge)

    def name_values(probabilities: FloatArray) -> dict[str, float]:
        return dict(zip(criterion.values, probabilities.round(_DECIMAL_PLACES).tolist(), strict=True))

    columns = regression.prune_members(
        data,
        fit_columns(list(range(len(verdicts_by_judge)))).weights,
        lambda columns: fit_columns(columns).probabilities,
    )
    blend, names = fit_columns(columns), [list(verdicts_by_judge)[column] for column in columns]
    return LinearCombination(
        dict(zip(names, round_parameters(blend.weights.tolist()), strict=True)),
        prior=name_values(blend.prior),
        distributions={
            name: dict(zip((*criterion.values, FAILED_VERDICT_KEY), map(name_values, rows), strict=True))
            for name, rows in zip(names, blend.distributions, strict=True)
        },
        prior_discount=round(blend.prior_discount, _DECIMAL_PLACES),
    )


def _fit_weighted_sum(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts_by_judge: VerdictsByJudge
) -> LinearCombination:
    """Fit the weights of the judges that remain after pruning, and the thresholds on their sum."""
    has_scores = any(
        verdict.score is not None for verdicts in verdicts_by_judge.values() for verdict in verdicts.values()
    )
    feature_kind: Literal["score", "value"] = "score" if has_scores else "value"
    features = _build_feature_matrix(criterion, gold_labels, verdicts_by_judge, feature_kind)
    features, fill_values = _impute_features(features)
    data = _build_training_data(criterion, gold_labels, features)

    def fit_weights(columns: list[int]) -> FloatArray:
        return regression.fit_member_weights(replace(data, features=features[:, columns]))

    def predict_standardized(columns: list[int]) -> FloatArray:
        scores = features[:, columns] @ fit_weights(columns)
        return np.asarray((scores - scores.mean()) / max(scores.std(), 1e-9))

    importances = regression.fit_member_weights(data) * features.std(0)
    columns = regression.prune_members(data, importances, predict_standardized)
    names = [list(verdicts_by_judge)[column] for column in columns]
    weights = fit_weights(columns).round(_DECIMAL_PLACES)
    return LinearCombination(
        dict(zip(names, weights.tolist(), strict=True)),
        round_parameters(regression.fit_thresholds(data, features[:, columns] @ weights).tolist()),
        use=feature_kind,
        fill=dict(zip(names, fill_values[columns].tolist(), strict=True)) if len(names) > 1 else {},
    )


def _build_feature_matrix(
    criterion: Criterion,
    gold_labels: Sequence[GoldLabel],
    verdicts_by_judge: VerdictsByJudge,
    feature_kind: str,
) -> FloatArray:
    """Return a matrix with a row per gold label and a column per judge. A missing feature is NaN."""
    rows = [
        [
            compute_vote_feature(criterion, verdicts.get(label.key, MISSING_IMPORTED_VERDICT), feature_kind)
            for verdicts in verdicts_by_judge.values()
        ]
        for label in gold_labels
    ]
    return np.array(rows, np.float64)


def _impute_features(features: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return `features` with each NaN replaced by the mean of its column, and those means."""
    column_means = np.ma.masked_invalid(features).mean(0).filled(0.5).round(_DECIMAL_PLACES)
    return np.where(np.isnan(features), column_means, features), column_means


def _build_training_data(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], features: FloatArray
) -> regression.TrainingData:
    gold_distributions = np.array(
        [[label.value_fractions.get(value, 0.0) for value in criterion.values] for label in gold_labels]
    )
    return regression.TrainingData(
        features,
        gold_distributions,
        np.array([label.weight for label in gold_labels]),
        build_rating_scale(criterion),
    )


def round_parameters(parameters: Sequence[float]) -> tuple[float, ...]:
    return tuple(round(parameter, _DECIMAL_PLACES) for parameter in parameters)
