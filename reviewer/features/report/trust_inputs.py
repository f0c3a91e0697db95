"""The estimates and bounds on which the trust decision rests."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reviewer.core.estimate import AltTestResult, Estimate
from reviewer.features.gold.dataset import JudgeVerdictArray, WeightedSample
from reviewer.features.report.models import InterRaterAgreement, SampleSummary, TrustReasonCode
from reviewer.features.report.options import DEFAULT_EPSILON, ReportOptions
from reviewer.stats.alt_test import run_alt_test
from reviewer.stats.arrays import FAILED_CODE, MISSING_CODE, BoolArray, GoldCodes, IntArray, SamplingDesign
from reviewer.stats.bootstrap import Posterior
from reviewer.stats.confusion import WeightedConfusionMatrix, build_weighted_confusion_matrix
from reviewer.stats.kappa import compute_cohen_kappa, find_worst_case_codes

_KAPPA_TAIL_PROBABILITY = 0.01  # smaller than the others, to allow for reevaluation as labels are added
_TAIL_PROBABILITY = 0.05


class ThresholdTest(NamedTuple):
    """One statistic against its threshold, oriented so that higher is better."""

    cause: TrustReasonCode
    value: float
    lower_bound: float  # of the worst case
    upper_bound: float  # of the 95% interval
    threshold: float
    value_code: int = 0  # for recall: the value of the scale

    @property
    def is_met(self) -> bool:
        return self.lower_bound >= self.threshold

    @property
    def is_refuted(self) -> bool:
        return self.upper_bound < self.threshold


class _WorstCase(NamedTuple):
    """The labelled and the skipped traces, with gold on each skipped one that makes its verdict wrong."""

    design: SamplingDesign
    gold: GoldCodes
    verdicts: IntArray
    skipped_mask: BoolArray
    row_indices: IntArray


@dataclass(frozen=True)
class TrustInputs:
    """The inputs of the trust decision for one judge on one criterion. Statistics are computed on demand."""

    judge: JudgeVerdictArray
    sample: WeightedSample
    sample_summary: SampleSummary
    rater_agreement: InterRaterAgreement
    options: ReportOptions
    domain_mask: BoolArray | None = None  # the traces that a cascade decides alone

    @property
    def labelled_count(self) -> int:
        return len(self.sample.row_indices)

    @property
    def comparison_count(self) -> int:
        """The number of judges and versions from which this one may have been chosen as the best."""
        options = self.options
        return options.test_scored_version_count if self.judge.is_test_only else options.scored_version_count

    @cached_property
    def verdict_codes(self) -> IntArray:
        return self.judge.verdicts[self.sample.row_indices]

    @property
    def failed_verdict_count(self) -> int:
        return int((self.verdict_codes == FAILED_CODE).sum())

    @property
    def missing_verdict_count(self) -> int:
        return int((self.verdict_codes == MISSING_CODE).sum())

    @property
    def skipped_count(self) -> int:
        return int(self._worst_case.skipped_mask.sum())

    @cached_property
    def confusion_matrix(self) -> WeightedConfusionMatrix:
        sample = self.sample
        return build_weighted_confusion_matrix(sample.design, sample.gold, self.verdict_codes, sample.scale)

    @cached_property
    def scored_kappa(self) -> Estimate:
        """Kappa over the traces with a valid verdict."""
        if not self.failed_verdict_count:
            return self.judged_kappa
        return self._bootstrap_kappa(self.verdict_codes >= 0).estimate

    @cached_property
    def judged_kappa(self) -> Estimate:
        """Kappa over the judged traces, with failed verdicts counted as wrong."""
        if not self.missing_verdict_count:
            return self.strict_kappa
        return self._bootstrap_kappa(self.verdict_codes != MISSING_CODE).estimate

    @cached_property
    def strict_kappa(self) -> Estimate:
        """Kappa over all labelled traces, with failed and missing verdicts counted as wrong."""
        return self._strict_posterior.estimate

    @cached_property
    def kappa_lower_bound(self) -> float | None:
        """The lower bound of kappa, with skipped traces also counted as wrong."""
        if not self.skipped_count or not self._strict_posterior.is_defined:
            return self._compute_kappa_lower_bound(self._strict_posterior)
        design, gold, verdicts, *_ = self._worst_case
        return self._compute_kappa_lower_bound(
            compute_cohen_kappa(design, gold, verdicts, self.sample.scale, gold.codes >= 0)
        )

    @cached_property
    def kappa_without_outliers(self) -> Estimate | None:
        if not (outliers := self.rater_agreement.outlier_raters):
            return None
        dataset = self.sample.dataset.exclude_raters(outliers)
        sample = WeightedSample(dataset, self.judge.eligible_mask, self.domain_mask)
        verdicts = self.judge.verdicts[sample.row_indices]
        return compute_cohen_kappa(
            sample.design, sample.gold, verdicts, sample.scale, verdicts != MISSING_CODE
        ).estimate

    @cached_property
    def extended_inputs(self) -> TrustInputs | None:
        """The inputs with a census weighted to the verdicts of all traces, if later ones differ from it."""
        dataset = self.sample.dataset
        if (extended_round := dataset.selection.extended_round) is None:
            return None
        extended_dataset = replace(dataset, sampling_rounds=[extended_round])
        sample = WeightedSample(extended_dataset, self.judge.eligible_mask, self.domain_mask)
        return replace(self, sample=sample)

    @cached_property
    def offset(self) -> Posterior | None:
        """On a graded scale, the mean of verdict - gold as a fraction of the range."""
        scale = self.sample.scale
        return self.confusion_matrix.bootstrap_offset(1 / (scale.size - 1)) if scale.is_ordinal else None

    @cached_property
    def alt_test(self) -> AltTestResult:
        """The alt-test as published, over the scored traces."""
        sample = self.sample
        return run_alt_test(
            sample.design.weights, sample.ratings, self.verdict_codes, sample.scale, self.options.epsilon
        )

    @cached_property
    def strict_alt_test(self) -> AltTestResult:
        """The alt-test for a trust decision.

        The judge loses on each skipped trace and each failed or missing verdict, the error rate is divided by
        `comparison_count`, and the margin is at most the one that `check` uses.
        """
        worst_case = self._worst_case
        return run_alt_test(
            worst_case.design.weights,
            self.sample.dataset.peer_ratings[worst_case.row_indices],
            worst_case.verdicts,
            self.sample.scale,
            min(self.options.epsilon, DEFAULT_EPSILON),
            comparison_count=self.comparison_count,
            forfeit_mask=worst_case.skipped_mask | (worst_case.verdicts < 0),
        )

    @cached_property
    def threshold_tests(self) -> list[ThresholdTest]:
        """The tests of kappa, offset and recall that apply to the scale and are defined."""
        return [*self._test_kappa(), *self._test_offset(), *self._test_recalls()]

    @property
    def is_limited_by_failed_verdicts(self) -> bool:
        """Whether it has failed verdicts, and its kappa is proven on the other traces."""
        return bool(self.failed_verdict_count) and self.is_kappa_proven_on(self.verdict_codes != FAILED_CODE)

    def is_kappa_proven_on(self, mask: BoolArray) -> bool:
        """Return whether the labelled traces in `mask` alone give a lower bound that meets `min_kappa`."""
        lower_bound = self._compute_kappa_lower_bound(self._bootstrap_kappa(mask))
        return lower_bound is not None and lower_bound >= self.options.min_kappa

    def _test_kappa(self) -> list[ThresholdTest]:
        kappa, lower_bound = self.judged_kappa, self.kappa_lower_bound
        if kappa.value is None or kappa.high is None or lower_bound is None:
            return []
        return [ThresholdTest("below_bar", kappa.value, lower_bound, kappa.high, self.options.min_kappa)]

    def _test_offset(self) -> list[ThresholdTest]:
        if self.offset is None or not self.offset.is_defined:
            return []
        magnitude = abs(round(float(self.offset.values[0]), 12))
        largest = max(
            magnitude, *map(abs, self.offset.compute_bounds(_TAIL_PROBABILITY / self.comparison_count))
        )
        low, high = self.offset.compute_bounds(0.025)
        smallest = min(magnitude, max(low, -high, 0))
        return [ThresholdTest("offset", -magnitude, -largest, -smallest, -self.options.trust.max_offset)]

    def _test_recalls(self) -> list[ThresholdTest]:
        if not self.sample.dataset.criterion.traits.is_pass_fail:
            return []
        design, gold, verdicts, *_ = self._worst_case
        worst_case_matrix = self.confusion_matrix
        if self.skipped_count or (verdicts < 0).any():
            wrong_verdicts = gold.trace_distributions.argmin(1)
            worst_case_matrix = build_weighted_confusion_matrix(
                design, gold, np.where(verdicts < 0, wrong_verdicts, verdicts), self.sample.scale
            )
        tests = []
        for code in range(self.sample.scale.size):
            recall = self.confusion_matrix.estimate_recall(code)
            if recall.value is not None and recall.high is not None:
                lower_bound = worst_case_matrix.bootstrap_recall(code).compute_lower_bound(
                    _TAIL_PROBABILITY, self.comparison_count
                )
                min_recall = self.options.trust.min_recall
                tests.append(
                    ThresholdTest(
                        "low_recall", recall.value, max(lower_bound, 0), recall.high, min_recall, code
                    )
                )
        return tests

    @cached_property
    def _strict_posterior(self) -> Posterior:
        return self._bootstrap_kappa(self.sample.full_mask)

    def _bootstrap_kappa(self, mask: BoolArray) -> Posterior:
        sample = self.sample
        return compute_cohen_kappa(sample.design, sample.gold, self.verdict_codes, sample.scale, mask)

    def _compute_kappa_lower_bound(self, posterior: Posterior) -> float | None:
        if not posterior.is_defined:
            return None
        return posterior.compute_lower_bound(_KAPPA_TAIL_PROBABILITY, self.comparison_count)

    @cached_property
    def _worst_case(self) -> _WorstCase:
        sample, dataset = self.sample, self.sample.dataset
        presented_mask = dataset.labelled_mask | dataset.find_unanswered_traces(self.judge.verdicts)
        if self.judge.eligible_mask is not None:
            presented_mask &= self.judge.eligible_mask
        rows = np.flatnonzero(
            presented_mask if self.domain_mask is None else presented_mask & self.domain_mask
        )
        skipped_mask, verdicts = ~dataset.labelled_mask[rows], self.judge.verdicts[rows]
        if not skipped_mask.any():
            return _WorstCase(sample.design, sample.gold, verdicts, skipped_mask, rows)
        inclusion = dataset.compute_inclusion(presented_mask)
        wrong_gold = find_worst_case_codes(sample.gold, sample.scale)[
            np.where(verdicts < 0, sample.gold.value_counts.argmax(), verdicts)
        ]
        return _WorstCase(
            SamplingDesign(inclusion.weights[rows], inclusion.strata[rows], dataset.groups[rows]),
            GoldCodes(
                np.where(skipped_mask, wrong_gold, dataset.gold.codes[rows]), dataset.gold.distributions
            ),
            verdicts,
            skipped_mask,
            rows,
        )
