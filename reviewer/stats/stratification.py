"""Stratified sampling: build strata, allocate and draw a sample, and compute inclusion weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reviewer.stats.arrays import BoolArray, FloatArray, IntArray, index_unique_rows

_MIN_DRAWS_PER_STRATUM = 4
_UNCERTAIN_FRACTION = 0.2


@dataclass(frozen=True)
class Strata:
    """The stratum code of each trace, and the name of each stratum."""

    codes: IntArray
    names: list[str]

    @property
    def sizes(self) -> IntArray:
        return np.bincount(self.codes, minlength=len(self.names))

    def combine(self, other: Strata) -> Strata:
        """Return the nonempty cells of the cross-classification with `other`."""
        codes, representative_rows = index_unique_rows([self.codes, other.codes])
        name_pairs = [
            (self.names[self.codes[row]], other.names[other.codes[row]]) for row in representative_rows
        ]
        return Strata(codes, [", ".join(filter(None, name_pair)) for name_pair in name_pairs])

    def refine(self, other: Strata, sample_size: int) -> Strata:
        """Subdivide by `other` where a cell would get `_MIN_DRAWS_PER_STRATUM` of `sample_size` draws.

        The smaller cells of each stratum are merged into one.
        """
        crossed = self.combine(other)
        root_sizes = np.sqrt(crossed.sizes)
        is_large_enough = (
            np.minimum(crossed.sizes, sample_size * root_sizes / root_sizes.sum()) >= _MIN_DRAWS_PER_STRATUM
        )
        parents = np.empty(len(root_sizes), np.int64)
        parents[crossed.codes] = self.codes
        for parent in set(parents[~is_large_enough].tolist()):
            small_mask = (parents == parent) & ~is_large_enough
            large_indices = np.flatnonzero((parents == parent) & is_large_enough)
            remainder_size = crossed.sizes[small_mask].sum()
            if (
                len(large_indices)
                and min(remainder_size, sample_size * np.sqrt(remainder_size) / root_sizes.sum())
                < _MIN_DRAWS_PER_STRATUM
            ):
                is_large_enough[large_indices[crossed.sizes[large_indices].argmin()]] = False
        is_undivided = np.bincount(parents, is_large_enough) == 0
        codes = np.where(
            is_large_enough[crossed.codes], other.codes, len(other.names) + is_undivided[self.codes]
        )
        return self.combine(Strata(codes, [*other.names, "the rest", ""]))

    def merge_smallest(self, retained_count: int) -> Strata:
        """Retain the `retained_count` largest strata, and merge all others into one."""
        retained_codes = np.argsort(-self.sizes, kind="stable")[:retained_count]
        codes = np.where(np.isin(self.codes, retained_codes), self.codes, len(self.names))
        return make_single_stratum(len(codes)).combine(Strata(codes, [*self.names, "smaller cells"]))


def make_single_stratum(population_size: int) -> Strata:
    return Strata(np.zeros(population_size, np.int64), [""])


def select_most_uncertain(uncertainty: FloatArray, classes: IntArray) -> BoolArray:
    """Select about `_UNCERTAIN_FRACTION` of each class, by highest `uncertainty`.

    Traces with equal uncertainty are selected together, and NaN is never selected.
    """
    selected_mask = np.zeros(len(uncertainty), bool)
    for class_code in set(classes.tolist()):
        row_indices = np.flatnonzero((classes == class_code) & ~np.isnan(uncertainty))
        if len(row_indices) and np.ptp(uncertainty[row_indices]):
            threshold = np.sort(uncertainty[row_indices])[int(len(row_indices) * (1 - _UNCERTAIN_FRACTION))]
            at_or_above_mask = uncertainty[row_indices] >= threshold
            above_mask = uncertainty[row_indices] > threshold
            # On a coarse scale, including ties could select most of the class.
            selected_mask[row_indices] = (
                above_mask if at_or_above_mask.mean() > 0.5 and above_mask.any() else at_or_above_mask
            )
    return selected_mask


def allocate_sample(
    allocation_weights: FloatArray, previous_counts: IntArray, available_counts: IntArray, sample_size: int
) -> IntArray:
    """Return the number of new draws per stratum that makes the totals proportional to `allocation_weights`.

    Uses the Sainte-Laguë divisor method, after giving one draw to each stratum that has none.
    """
    capacities = np.minimum(available_counts, sample_size) * (allocation_weights > 0)
    strata = np.repeat(np.arange(len(capacities)), capacities)
    prior_draw_counts = (
        previous_counts[strata] + np.arange(len(strata)) - (np.cumsum(capacities) - capacities)[strata]
    )
    order = np.lexsort((-allocation_weights[strata] / (prior_draw_counts + 0.5), prior_draw_counts > 0))
    return np.bincount(strata[order[:sample_size]], minlength=len(capacities))


def draw_stratified_sample(
    strata: IntArray, available_mask: BoolArray, counts: IntArray, rng: np.random.Generator
) -> BoolArray:
    """Draw `counts[stratum]` available traces uniformly from each stratum, and return their mask."""
    row_indices = rng.permutation(np.flatnonzero(available_mask))
    row_indices = row_indices[np.argsort(strata[row_indices], kind="stable")]
    ranks_in_stratum = np.arange(len(row_indices)) - np.searchsorted(strata[row_indices], strata[row_indices])
    drawn_mask = np.zeros(len(available_mask), bool)
    drawn_mask[row_indices[ranks_in_stratum < counts[strata[row_indices]]]] = True
    return drawn_mask


@dataclass(frozen=True)
class SamplingRound:
    """One draw from the population. A trace that was not in its sampling frame has a negative stratum."""

    strata: IntArray
    drawn: BoolArray
    stratum_names: Sequence[str] = ()


@dataclass(frozen=True)
class InclusionWeights:
    """The inverse-probability weight and stratum of each trace in the population."""

    weights: FloatArray  # zero for an unlabelled trace
    strata: IntArray
    stratum_names: Sequence[str]  # empty if there is only one stratum
    covered: BoolArray  # the traces that the labelled sample represents


def compute_inclusion_weights(rounds: Sequence[SamplingRound], labelled: BoolArray) -> InclusionWeights:
    """Weight each trace by 1 / P(drawn and labelled in any round) (Horvitz and Thompson 1952).

    Only labelled draws count, so a partly labelled round is treated as a smaller one. The weights are then
    post-stratified: scaled to sum to the stratum sizes of the stratified round with the most labels.
    """
    exclusion_probabilities, included_mask = np.ones(len(labelled)), np.zeros(len(labelled), bool)
    stratified_label_counts = []
    for sampling_round in rounds:
        newly_included_mask = sampling_round.drawn & labelled & ~included_mask & (sampling_round.strata >= 0)
        exclusion_probabilities *= 1 - _compute_stratum_ratios(
            sampling_round.strata + 1, newly_included_mask, ~included_mask
        )
        included_mask |= newly_included_mask
        stratified_label_counts.append(
            int(newly_included_mask.sum()) if sampling_round.strata.max(initial=0) > 0 else 0
        )
    covered_mask = exclusion_probabilities < 1
    weights = np.divide(1, 1 - exclusion_probabilities, out=np.zeros(len(labelled)), where=included_mask)
    if not any(stratified_label_counts) or (included_mask == covered_mask).all():
        return InclusionWeights(weights, np.zeros(len(labelled), np.int64), (), covered_mask)
    reference_index = max(range(len(rounds)), key=lambda index: (stratified_label_counts[index], index))
    strata = rounds[reference_index].strata + 1
    scale_factors = _compute_stratum_ratios(strata, covered_mask, weights)
    names = ["imported later", *rounds[reference_index].stratum_names]
    return InclusionWeights(
        np.round(weights * scale_factors, 9), strata, names, covered_mask & (scale_factors > 0)
    )


def _compute_stratum_ratios(
    strata: IntArray, numerators: BoolArray, denominators: BoolArray | FloatArray
) -> FloatArray:
    """Return, for each trace, its stratum's sum of `numerators` over that of `denominators`; 0 if empty."""
    numerator_sums, denominator_sums = np.bincount(strata, numerators), np.bincount(strata, denominators)
    return np.asarray(
        np.divide(
            numerator_sums, denominator_sums, out=np.zeros(len(numerator_sums)), where=denominator_sums > 0
        )[strata]
    )
