"""A judge's kappa and the pass rate by metadata value, and detection of weak slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from msgspec.structs import replace

from reviewer.core.estimate import make_undefined_estimate
from reviewer.core.sensitive_data import is_credential_field
from reviewer.features.gold.dataset import WeightedSample, format_metadata_values
from reviewer.features.report.models import SliceMetrics
from reviewer.features.report.pass_rates import (
    compute_population_raw_pass_rate,
    estimate_population_pass_rate,
    summarize_unsampled_traffic,
)
from reviewer.stats.arrays import MISSING_CODE, BoolArray, IntArray, encode_names, index_unique_rows
from reviewer.stats.bootstrap import Posterior
from reviewer.stats.distributions import Z_95, compute_bonferroni_z
from reviewer.stats.kappa import compute_cohen_kappa, compute_kappa_point_estimates

_MIN_TRACES_PER_SLICE = 10
_MIN_GROUPS_PER_SLICE = 3
_MAX_SLICES_PER_KEY = 100
# A slice whose minority labels are below both limits is too imbalanced for kappa.
_MIN_MINORITY_LABEL_COUNT = 5
_MIN_MINORITY_LABEL_FRACTION = 0.1


@dataclass(frozen=True)
class _SliceCandidate:
    key: str
    value: str
    code: int
    is_testable: bool


class SliceAnalyzer:
    """Computes metrics per slice: the labelled traces with one value of one metadata key.

    The candidates are all slices that are large enough to test, and all slices of `slice_keys`.
    """

    def __init__(self, sample: WeightedSample, slice_keys: Sequence[str]) -> None:
        self.sample = sample
        keys = {
            key
            for key in set(chain.from_iterable(sample.metadata))
            if any(
                isinstance(value := metadata.get(key), str | int) and not is_credential_field(key, value)
                for metadata in sample.metadata
            )
        }
        self.slice_keys = slice_keys
        self.candidates = [
            candidate for key in sorted(keys.union(slice_keys)) for candidate in self._iter_candidates(key)
        ]
        self.bonferroni_factor = (
            compute_bonferroni_z(sum(candidate.is_testable for candidate in self.candidates)) / Z_95
        )
        self._population_codes_by_key: dict[str, tuple[IntArray, dict[str, int]]] = {}

    def find_weak_slices(self, verdicts: IntArray, kappa_threshold: float) -> tuple[SliceMetrics, ...]:
        """Return the slices whose kappa is significantly below `kappa_threshold`, worst first.

        Intervals are computed only for slices whose point estimate is below it.
        """
        sample = self.sample
        verdict_codes = verdicts[sample.row_indices]
        point_estimates = {
            key: compute_kappa_point_estimates(
                sample.design, sample.gold, verdict_codes, sample.scale, sample.encode_metadata(key)[0]
            )
            for key in {candidate.key for candidate in self.candidates}
        }
        low_candidates = (
            candidate
            for candidate in self.candidates
            if candidate.is_testable and point_estimates[candidate.key][candidate.code] < kappa_threshold
        )
        return _sort_slices_by_kappa(
            [
                metrics
                for candidate in low_candidates
                if (metrics := self._evaluate_slice(candidate, verdict_codes, kappa_threshold)).weak
            ]
        )

    def evaluate_all_slices(self, verdicts: IntArray, kappa_threshold: float) -> tuple[SliceMetrics, ...]:
        """Return the metrics of each slice of `slice_keys`, or else of each candidate, worst first.

        For `slice_keys`, that includes the values that no labelled trace has.
        """
        verdict_codes = verdicts[self.sample.row_indices]
        slices = [
            self._evaluate_slice(candidate, verdict_codes, kappa_threshold)
            for candidate in self.candidates
            if not self.slice_keys or candidate.key in self.slice_keys
        ]
        labelled_values = {(metrics.key, metrics.value) for metrics in slices}
        slices += [
            SliceMetrics(key, value, 0, make_undefined_estimate("no trace is labelled"), weak=False)
            for key in dict.fromkeys(self.slice_keys)
            for value in self._encode_population_metadata(key)[1]
            if (key, value) not in labelled_values
        ]
        return _sort_slices_by_kappa([self._add_population_rates(metrics, verdicts) for metrics in slices])

    def _iter_candidates(self, key: str) -> Iterator[_SliceCandidate]:
        if not self.sample.metadata:
            return
        value_codes, values = self.sample.encode_metadata(key)
        group_counts = np.bincount(
            value_codes[index_unique_rows([value_codes, self.sample.design.groups])[1]]
        )
        testable_mask = (
            (np.bincount(value_codes) >= _MIN_TRACES_PER_SLICE)
            & (group_counts >= _MIN_GROUPS_PER_SLICE)
            & (len(values) > 1)
        )
        testable_mask &= key in self.slice_keys or testable_mask.sum() <= _MAX_SLICES_PER_KEY
        # In order of first appearance, which a gold set's pseudonyms preserve.
        for code in dict.fromkeys(value_codes.tolist()):
            if testable_mask[code] or key in self.slice_keys:
                yield _SliceCandidate(key, values[code], code, bool(testable_mask[code]))

    def _get_slice_mask(self, candidate: _SliceCandidate) -> BoolArray:
        return np.asarray(self.sample.encode_metadata(candidate.key)[0] == candidate.code)

    def _evaluate_slice(
        self, candidate: _SliceCandidate, verdict_codes: IntArray, kappa_threshold: float
    ) -> SliceMetrics:
        sample = self.sample
        judged_mask = self._get_slice_mask(candidate) & (verdict_codes != MISSING_CODE)
        posterior = compute_cohen_kappa(sample.design, sample.gold, verdict_codes, sample.scale, judged_mask)
        is_weak = (
            candidate.is_testable
            and posterior.is_defined
            and self._compute_adjusted_upper_bound(posterior) < kappa_threshold
        )
        is_weak = is_weak and not self._is_imbalanced_but_accurate(
            verdict_codes, judged_mask, kappa_threshold
        )
        return SliceMetrics(
            candidate.key, candidate.value, int(judged_mask.sum()), posterior.estimate, is_weak
        )

    def _is_imbalanced_but_accurate(
        self, verdict_codes: IntArray, slice_mask: BoolArray, kappa_threshold: float
    ) -> bool:
        """Return whether the slice has almost one gold value and an acceptable error rate.

        On such a slice a few errors reduce any judge's kappa to zero. Its mean disagreement is therefore
        compared with the disagreement that `kappa_threshold` allows over all traces.
        """
        gold, distance, weights = self.sample.gold, self.sample.scale.distance, self.sample.design.weights
        counts = gold.take(np.flatnonzero(slice_mask)).value_counts
        if counts.sum() - counts.max() >= min(
            _MIN_MINORITY_LABEL_COUNT, _MIN_MINORITY_LABEL_FRACTION * counts.sum()
        ):
            return False
        proportions = np.average(gold.trace_distributions, axis=0, weights=weights)
        distances = gold.trace_distributions[slice_mask] @ distance
        errors = np.where(
            verdict_codes[slice_mask] >= 0,
            distances[np.arange(len(distances)), verdict_codes[slice_mask].clip(0)],
            distances.max(1),
        )
        return bool(
            np.average(errors, weights=weights[slice_mask])
            <= (1 - kappa_threshold) * proportions @ distance @ proportions
        )

    def _compute_adjusted_upper_bound(self, posterior: Posterior) -> float:
        """Return the Bonferroni-adjusted upper bound of `posterior`.

        There are too few draws to resolve the adjusted tail, so the 95% bound is scaled as for a normal
        distribution.
        """
        median, upper_bound = posterior.compute_bounds(0.499)[1], posterior.compute_bounds(0.025)[1]
        return max(float(posterior.values[0]), median + (upper_bound - median) * self.bonferroni_factor)

    def _encode_population_metadata(self, key: str) -> tuple[IntArray, dict[str, int]]:
        """Return the code of every trace's value of `key`, labelled or not, and the code of each value."""
        if key not in self._population_codes_by_key:
            codes, values = encode_names(format_metadata_values(self.sample.dataset.metadata, key))
            self._population_codes_by_key[key] = codes, {value: code for code, value in enumerate(values)}
        return self._population_codes_by_key[key]

    def _add_population_rates(self, metrics: SliceMetrics, verdicts: IntArray) -> SliceMetrics:
        sample = self.sample
        value_codes, code_by_value = self._encode_population_metadata(metrics.key)
        slice_mask = value_codes == code_by_value[metrics.value]
        metrics = replace(metrics, unsampled=summarize_unsampled_traffic(sample, verdicts, slice_mask))
        if not sample.dataset.criterion.traits.is_pass_fail:
            return metrics
        return replace(
            metrics,
            pass_rate=estimate_population_pass_rate(sample, verdicts, slice_mask),
            raw_pass_rate=compute_population_raw_pass_rate(sample, verdicts, slice_mask),
        )


def _sort_slices_by_kappa(slices: list[SliceMetrics]) -> tuple[SliceMetrics, ...]:
    return tuple(sorted(slices, key=lambda metrics: (metrics.kappa.value is None, metrics.kappa.value or 0)))
