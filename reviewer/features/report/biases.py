"""Estimate a judge's biases from its stored verdicts, comparing traces that have the same gold value."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from reviewer.core.estimate import Estimate
from reviewer.features.gold.dataset import JudgeVerdictArray, WeightedSample
from reviewer.features.report.models import BiasEstimate
from reviewer.judges.spec import detect_model_family
from reviewer.stats.arrays import MISSING_CODE, IntArray
from reviewer.stats.confusion import estimate_stratified_difference

_PAIRWISE_VALUE_SCORES = {"a": 1.0, "b": 0.0}
_get_cached_model_family = lru_cache(maxsize=1024)(detect_model_family)


def estimate_biases(sample: WeightedSample, judge: JudgeVerdictArray) -> tuple[BiasEstimate, ...]:
    """Estimate the judge's model-family, length and position biases.

    A bias is omitted if the scale, the metadata or the sample leaves it undefined.
    """
    criterion, verdicts = sample.dataset.criterion, judge.verdicts[sample.row_indices]
    if not (criterion.is_ordered or criterion.is_pairwise) or not len(verdicts):
        return ()
    is_pair = criterion.is_pairwise
    scores = np.array(
        [
            _PAIRWISE_VALUE_SCORES.get(value, 0.5) if is_pair else criterion.score(value)
            for value in criterion.values
        ]
    )

    def estimate_effect(feature_codes: IntArray) -> Estimate:
        return estimate_stratified_difference(
            sample.design, sample.gold.codes, feature_codes, verdicts, scores
        )

    biases = [
        BiasEstimate("family", estimate_effect(_encode_same_family_feature(sample, judge, is_pair)), False)
    ]
    if sample.dataset.lengths is not None:
        length_codes = _encode_length_feature(sample.dataset.lengths[sample.row_indices], is_pair)
        biases.append(BiasEstimate("length", estimate_effect(length_codes), False))
    if is_pair:
        biases.append(BiasEstimate("position", _estimate_position_bias(sample, verdicts), False))
    return tuple(_mark_significant_biases(biases))


def _mark_significant_biases(bias_estimates: list[BiasEstimate]) -> Iterator[BiasEstimate]:
    """Drop undefined estimates, and set `clear` on those whose interval excludes zero."""
    for bias in bias_estimates:
        if bias.effect.low is not None and bias.effect.high is not None:
            yield BiasEstimate(bias.kind, bias.effect, bias.effect.low > 0 or bias.effect.high < 0)


def _encode_length_feature(lengths: IntArray, is_pair: bool) -> IntArray:
    """Encode whether each answer is longer than the median; for a pair, whether A is longer than B."""
    if is_pair:
        return np.where(lengths == 0, MISSING_CODE, lengths > 0)
    return (lengths > np.median(lengths)).astype(np.int64)


def _estimate_position_bias(sample: WeightedSample, verdicts: IntArray) -> Estimate:
    """Estimate P(verdict is a | gold is b) - P(verdict is b | gold is a)."""
    code_a, code_b = map(sample.dataset.criterion.values.index, "ab")
    gold = sample.gold.codes
    gold_is_b = np.where((gold == code_a) | (gold == code_b), gold == code_b, MISSING_CODE)
    opposite_verdicts = np.where(
        verdicts < 0, MISSING_CODE, verdicts == np.where(gold == code_a, code_b, code_a)
    )
    return estimate_stratified_difference(
        sample.design, gold * 0, gold_is_b, opposite_verdicts, np.arange(2.0)
    )


def _encode_same_family_feature(sample: WeightedSample, judge: JudgeVerdictArray, is_pair: bool) -> IntArray:
    """Encode whether the judge's model family wrote the answer; for a pair, whether it wrote A and not B."""
    if not judge.model_families or not sample.metadata:
        return np.full(len(sample.row_indices), MISSING_CODE)

    def encode_family_match(key_suffix: str) -> IntArray:
        model_names = [
            metadata.get(f"model{key_suffix}") or metadata.get(f"system{key_suffix}")
            for metadata in sample.metadata
        ]
        return np.array(
            [
                _get_cached_model_family(str(name)) in judge.model_families if name else MISSING_CODE
                for name in model_names
            ],
            np.int64,
        )

    return (
        np.where(
            encode_family_match("_a") + encode_family_match("_b") == 1,
            encode_family_match("_a"),
            MISSING_CODE,
        )
        if is_pair
        else encode_family_match("")
    )
