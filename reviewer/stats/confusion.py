"""Statistics of the weighted confusion matrix (gold by verdict), and stratified differences in means."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.stats.arrays import (
    BoolArray,
    FloatArray,
    GoldCodes,
    IntArray,
    RatingScale,
    SamplingDesign,
    compute_mid_ranks,
    encode_one_hot,
)
from reviewer.stats.bootstrap import (
    BootstrapSums,
    Posterior,
    bootstrap_feature_sums,
    build_rating_prior,
    build_uniform_prior,
    compute_ratio,
)
from reviewer.stats.distributions import compute_wilson_interval
from reviewer.stats.inter_rater import compute_gwet_chance_agreement

_NO_SCORED_TRACES_REASON = "no trace has both answers"
_ABSENT_VALUE_REASON = "gold never has this value"


@dataclass(frozen=True)
class WeightedConfusionMatrix:
    """The weighted confusion matrix, on the observed data and on each bootstrap draw.

    It covers the traces with both gold and a verdict. Every estimate is undefined if there are none. Only
    `cells` takes memory that is quadratic in the scale's size.
    """

    design: SamplingDesign
    gold: GoldCodes
    verdicts: IntArray
    scale: RatingScale

    @cached_property
    def sums(self) -> BootstrapSums:
        """The row totals, the column totals, the diagonal, and the summed distance in scale steps."""
        return self._resample(
            lambda gold, verdicts: np.column_stack(
                [gold, verdicts, gold * verdicts, (gold @ self.scale.step_distance * verdicts).sum(1)]
            )
        )

    @cached_property
    def cells(self) -> FloatArray:
        """The matrix, indexed by gold code, verdict code and draw."""
        sums = self._resample(
            lambda gold, verdicts: (gold[:, :, None] * verdicts[:, None]).reshape(len(gold), -1)
        )
        return sums.rows.reshape(self.scale.size, self.scale.size, -1)

    @property
    def gold_totals(self) -> FloatArray:
        return self.sums.rows[: self.scale.size]

    @property
    def verdict_totals(self) -> FloatArray:
        return self.sums.rows[self.scale.size : 2 * self.scale.size]

    @property
    def diagonal(self) -> FloatArray:
        return self.sums.rows[2 * self.scale.size : -1]

    @cached_property
    def total(self) -> FloatArray:
        return np.asarray(self.gold_totals.sum(0))

    def estimate_agreement(self) -> Estimate:
        """Estimate observed agreement: the sum of the diagonal divided by the total."""
        return self._estimate_proportion(self.diagonal.sum(0), self.total, _NO_SCORED_TRACES_REASON)

    def estimate_ac1(self) -> Estimate:
        """Estimate AC1 (Gwet 2008): (observed - chance) / (1 - chance), with Gwet's chance agreement."""
        chance_agreement = compute_gwet_chance_agreement(
            compute_ratio(self.gold_totals + self.verdict_totals, 2 * self.total)
        )
        return self._build_estimate(
            (compute_ratio(self.diagonal.sum(0), self.total) - chance_agreement) / (1 - chance_agreement),
            _NO_SCORED_TRACES_REASON,
        )

    def estimate_recall(self, value_code: int) -> Estimate:
        """Estimate P(verdict is `value_code` | gold is `value_code`). Undefined if gold never is."""
        return self._estimate_proportion(
            self.diagonal[value_code], self.gold_totals[value_code], _ABSENT_VALUE_REASON
        )

    def bootstrap_recall(self, value_code: int) -> Posterior:
        recall = compute_ratio(self.diagonal[value_code], self.gold_totals[value_code])
        return self.sums.build_posterior(recall, _ABSENT_VALUE_REASON)

    def estimate_conditional_rate(self, gold_code: int, verdict_code: int) -> Estimate:
        """Estimate P(verdict is `verdict_code` | gold is `gold_code`). Undefined if gold never is."""
        return self._estimate_proportion(
            self.cells[gold_code, verdict_code], self.gold_totals[gold_code], _ABSENT_VALUE_REASON
        )

    def estimate_precision(self, value_code: int) -> Estimate:
        """Estimate P(gold is `value_code` | verdict is `value_code`). Undefined if no verdict is."""
        return self._estimate_proportion(
            self.diagonal[value_code], self.verdict_totals[value_code], "the judge never gives this value"
        )

    def estimate_mean_absolute_error(self) -> Estimate:
        """Estimate the mean of |verdict - gold|, in scale steps."""
        return self._build_estimate(compute_ratio(self.sums.rows[-1], self.total), _NO_SCORED_TRACES_REASON)

    def bootstrap_offset(self, step_size: float = 1.0) -> Posterior:
        """Bootstrap the mean of verdict - gold, where one scale step measures `step_size`."""
        difference = np.arange(self.scale.size) @ (self.verdict_totals - self.gold_totals)
        return self.sums.build_posterior(
            step_size * compute_ratio(difference, self.total), _NO_SCORED_TRACES_REASON
        )

    def estimate_spearman(self) -> Estimate:
        """Estimate Spearman's rho: the Pearson correlation of mid-ranks.

        On a long scale, every draw uses the observed ranks. Undefined if gold or the verdicts are constant.
        """
        marginals = [compute_ratio(totals, self.total) for totals in (self.gold_totals, self.verdict_totals)]
        gold_ranks, verdict_ranks = ranks = [
            compute_mid_ranks(marginal[:, :1] if self.scale.is_long else marginal) - 0.5
            for marginal in marginals
        ]
        if self.scale.is_long:
            [products] = self._resample(
                lambda gold, verdicts: (gold @ gold_ranks) * (verdicts @ verdict_ranks)
            ).rows
        else:
            products = (self.cells * gold_ranks[:, None] * verdict_ranks).sum((0, 1))
        means, squares = ((np.array(marginals) * np.array(ranks) ** power).sum(1) for power in (1, 2))
        return self._build_estimate(
            compute_ratio(
                compute_ratio(products, self.total) - means.prod(0),
                np.sqrt(np.maximum(squares - means**2, 0).prod(0)),
            ),
            "one side always gives the same value",
        )

    @cached_property
    def _scored_mask(self) -> BoolArray:
        return (self.gold.codes >= 0) & (self.verdicts >= 0)

    def _resample(self, build_features: Callable[[FloatArray, FloatArray], FloatArray]) -> BootstrapSums:
        """Bootstrap `build_features` of the gold and verdict distributions. All calls share their draws."""
        return bootstrap_feature_sums(
            self.design,
            [self.gold.codes, self.verdicts],
            self._scored_mask,
            lambda patterns: build_features(
                self.gold.distributions[patterns[:, 0]], encode_one_hot(patterns[:, 1], self.scale.size)
            ),
            build_rating_prior(self.scale.size, 2),
        )

    def _estimate_proportion(self, numerator: FloatArray, denominator: FloatArray, reason: str) -> Estimate:
        if not self.design.is_simple:
            return self._build_estimate(compute_ratio(numerator, denominator), reason)
        success_count, trial_count = (
            round(float(row[0] * self._scored_mask.sum()), 9) for row in (numerator, denominator)
        )
        return (
            compute_wilson_interval(success_count, trial_count)
            if trial_count
            else make_undefined_estimate(reason)
        )

    def _build_estimate(self, values: FloatArray, reason: str) -> Estimate:
        return self.sums.build_posterior(values, reason).estimate


def build_weighted_confusion_matrix(
    design: SamplingDesign, gold: GoldCodes, verdicts: IntArray, scale: RatingScale
) -> WeightedConfusionMatrix:
    """Return the confusion matrix of the traces that have both gold and a verdict. It resamples on demand."""
    return WeightedConfusionMatrix(design, gold, verdicts, scale)


def estimate_agreement(design: SamplingDesign, first: IntArray, second: IntArray) -> Estimate:
    """Estimate the fraction of traces on which `first` equals `second`, among those with both codes.

    A simple random sample gets Wilson's interval. Undefined if no trace has both codes.
    """
    paired_mask, matches = (first >= 0) & (second >= 0), (first == second).astype(np.int64)
    if design.is_simple:
        return compute_wilson_interval(int(matches[paired_mask].sum()), int(paired_mask.sum()))
    prior = replace(build_uniform_prior(2), by_verdict=False)
    sums = bootstrap_feature_sums(
        design, [matches], paired_mask, lambda patterns: encode_one_hot(patterns[:, 0], 2), prior
    )
    return sums.build_posterior(
        compute_ratio(sums.rows[1], sums.rows.sum(0)), _NO_SCORED_TRACES_REASON
    ).estimate


def estimate_stratified_difference(
    design: SamplingDesign,
    control_codes: IntArray,
    treatment_codes: IntArray,
    outcomes: IntArray,
    scores: FloatArray,
) -> Estimate:
    """Estimate the mean of `scores[outcomes]` at treatment code 1 minus the mean at treatment code 0.

    The difference is taken within each stratum of `control_codes`, and strata are combined with
    Mantel-Haenszel weights, n₁n₀ / (n₁ + n₀). Traces with a negative code are excluded. Undefined if no
    stratum has both treatment codes.
    """
    stratum_count = int(control_codes.max(initial=0)) + 1

    def build_features(patterns: IntArray) -> FloatArray:
        cells = encode_one_hot(patterns[:, 1] * stratum_count + patterns[:, 0], 2 * stratum_count)
        return np.hstack([cells, cells * scores[patterns[:, 2], None]])

    complete_mask = (control_codes >= 0) & (treatment_codes >= 0) & (outcomes >= 0)
    sums = bootstrap_feature_sums(
        design,
        [control_codes, treatment_codes, outcomes],
        complete_mask,
        build_features,
        build_uniform_prior(1, 2, len(scores)),
    )
    untreated_weight, treated_weight, untreated_score, treated_score = np.split(sums.rows, 4)
    stratum_weight = np.maximum(untreated_weight + treated_weight, 1e-12)
    difference = ((treated_score * untreated_weight - untreated_score * treated_weight) / stratum_weight).sum(
        0
    )
    reason = "no two traces differ in this alone"
    return sums.build_posterior(
        compute_ratio(difference, (treated_weight * untreated_weight / stratum_weight).sum(0)), reason
    ).estimate
