"""The Bayesian bootstrap (Rubin 1981) over distinct rating patterns, which gives the agreement intervals.

A statistic is a function of weighted sums of per-trace features. `bootstrap_feature_sums` returns those sums
for the observed data in column 0, and for each draw of Dirichlet weights in the remaining columns. The result
is deterministic and independent of trace order.

A unit is a set of traces that share one random weight. Weights are seeded by the unit's size and rank alone,
so different statistics share their draws.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import cbrt, sqrt

import numpy as np
from numpy.typing import NDArray

from reviewer.stats.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    SamplingDesign,
    compute_dense_ranks,
    count_votes,
    index_unique_rows,
)
lazy from reviewer.core.estimate import Estimate, make_undefined_estimate
lazy from reviewer.stats.distributions import compute_normal_cdf, compute_t_quantile

BOOTSTRAP_DRAW_COUNT = 2000
_MAX_DISAGREEMENT_PATTERNS = 64
_MAX_UNIT_COUNT = 1024
_FEATURES_PER_CHUNK = 64  # bounds memory on long scales
_ZERO_TOLERANCE = 1e-12

type WeightArray = NDArray[np.float32]
type FeatureFunction = Callable[[IntArray], FloatArray]  # a row per pattern -> a feature row per pattern


@lru_cache(maxsize=8)
def draw_unit_weights(unit_sizes: tuple[int, ...], stream: int) -> WeightArray:
    """Return a row of Gamma draws with mean 1 for each unit, which represents `size` independent traces."""
    count_by_size: Counter[int] = Counter()
    weights = np.empty((len(unit_sizes), BOOTSTRAP_DRAW_COUNT), np.float32)
    for unit, size in enumerate(unit_sizes):
        weights[unit] = _draw_gamma_weights(size, count_by_size[size], stream)
        count_by_size[size] += 1
    return weights


@lru_cache(maxsize=4096)
def _draw_gamma_weights(unit_size: int, rank: int, stream: int) -> WeightArray:
    rng = np.random.default_rng([1, stream, unit_size, rank])
    return np.asarray(rng.standard_gamma(unit_size, BOOTSTRAP_DRAW_COUNT, np.float32) / unit_size, np.float32)


@lru_cache(maxsize=64)
def draw_prior_weights(mass: tuple[float, ...], stream: int) -> WeightArray:
    """Return a row of Gamma draws for each prior pattern, with its `mass` as the shape parameter."""
    shapes = np.array(mass)[:, None]
    return (
        np.random.default_rng([2, stream])
        .standard_gamma(shapes, (len(mass), BOOTSTRAP_DRAW_COUNT))
        .astype(np.float32)
    )


@dataclass(frozen=True)
class Prior:
    """Pseudo-traces, as rating patterns with a mass each.

    They keep an interval from collapsing where a type of disagreement has not been observed. With
    `by_verdict`, the last column of a pattern is a verdict, and determines which strata receive its mass.
    """

    patterns: IntArray
    mass: FloatArray
    by_verdict: bool = True


@lru_cache(maxsize=64)
def build_rating_prior(class_count: int, column_count: int) -> Prior:
    """Return a prior with mass 1 over the unanimous patterns and mass 1 over the others."""
    agreement_patterns = np.repeat(np.arange(class_count)[:, None], column_count, axis=1)
    if class_count**column_count <= _MAX_DISAGREEMENT_PATTERNS:
        disagreement_patterns = np.array(list(product(range(class_count), repeat=column_count)))
    else:
        balanced_codes = np.tile(
            np.arange(_MAX_DISAGREEMENT_PATTERNS) * class_count // _MAX_DISAGREEMENT_PATTERNS,
            (column_count, 1),
        )
        disagreement_patterns = np.random.default_rng(0).permuted(balanced_codes, axis=1).T
    disagreement_patterns = disagreement_patterns[disagreement_patterns.min(1) < disagreement_patterns.max(1)]
    mass = [
        np.full(len(patterns), 1 / max(1, len(patterns)))
        for patterns in (agreement_patterns, disagreement_patterns)
    ]
    return Prior(np.vstack([agreement_patterns, disagreement_patterns]), np.concatenate(mass))


def build_vote_count_prior(class_count: int, rater_count: int) -> Prior:
    """Return the rating prior as vote counts, for statistics that read only the label count per value."""
    prior = build_rating_prior(class_count, rater_count)
    return replace(prior, patterns=count_votes(prior.patterns, class_count), by_verdict=False)


def build_uniform_prior(*class_counts: int, mass: float = 2.0) -> Prior:
    """Spread `mass` evenly over all code combinations, for columns that do not rate the same quantity."""
    patterns = np.array(list(product(*map(range, class_counts))))
    return Prior(patterns, np.full(len(patterns), mass / len(patterns)))


@dataclass(frozen=True)
class Posterior:
    """A statistic on the observed data (`values[0]`) and on each bootstrap draw (the other values).

    The statistic is undefined if `values[0]` is not finite, and `reason` then explains why.
    """

    values: FloatArray
    group_count: int
    reason: str

    @property
    def is_defined(self) -> bool:
        return bool(np.isfinite(self.values[0]))

    @property
    def estimate(self) -> Estimate:
        """The point estimate with its 95% interval, which is widened to contain it if necessary."""
        if not self.is_defined:
            return make_undefined_estimate(self.reason)
        value = round(float(self.values[0]), 12) + 0.0
        low, high = self.compute_bounds(0.025)
        return Estimate(value, min(low, value), max(high, value))

    def compute_bounds(self, tail_probability: float) -> tuple[float, float]:
        """Return the percentiles that exclude `tail_probability` on each side.

        For small samples the tail is reduced to Φ(-t), where t is Student's quantile with `group_count` - 1
        degrees of freedom. With one group, the bounds are the extreme draws.
        """
        draws = np.sort(self.values[1:][np.isfinite(self.values[1:])])
        adjusted_tail = (
            compute_normal_cdf(-compute_t_quantile(1 - tail_probability, min(self.group_count - 1, 1000)))
            if self.group_count > 1
            else 0.0
        )
        index = int(adjusted_tail * len(draws))
        return round(float(draws[index]), 6), round(float(draws[-1 - index]), 6)

    def compute_lower_bound(self, tail_probability: float, comparison_count: int = 1) -> float:
        """Return the lower bound of a coefficient of at most 1, at `tail_probability` / `comparison_count`.

        The draws do not resolve a divided tail, so the bound at `tail_probability` is extrapolated from the
        median on the scale ∛(1 - x). On that scale, a Gamma-distributed error mass is close to normal (Wilson
        and Hilferty 1931). The bound never exceeds the point estimate.
        """
        lower_bound = self.compute_bounds(tail_probability)[0]
        if comparison_count > 1 and self.group_count > 1:
            degrees_of_freedom = min(self.group_count - 1, 1000)
            factor = compute_t_quantile(
                tail_probability / comparison_count, degrees_of_freedom
            ) / compute_t_quantile(tail_probability, degrees_of_freedom)
            median_root, bound_root = cbrt(1 - self.compute_bounds(0.499)[0]), cbrt(1 - lower_bound)
            lower_bound = round(max(1 - (median_root + factor * (bound_root - median_root)) ** 3, -1), 6)
        return min(lower_bound, float(self.values[0]))


@dataclass(frozen=True)
class BootstrapSums:
    """A row per feature: its normalized weighted sum on the observed data, then on each draw."""

    rows: FloatArray
    group_count: int

    def build_posterior(self, values: FloatArray, reason: str) -> Posterior:
        return Posterior(
            values, self.group_count, reason if self.group_count else "there are no traces to compare"
        )


def compute_ratio(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide elementwise, giving NaN where `denominator` is zero."""
    return numerator / np.where(np.abs(denominator) > _ZERO_TOLERANCE, denominator, np.nan)


def bootstrap_feature_sums(
    design: SamplingDesign,
    columns: Sequence[IntArray],
    mask: BoolArray,
    feature_function: FeatureFunction,
    prior: Prior,
    stream: int = 0,
) -> BootstrapSums:
    """Return the weighted feature sums of the traces in `mask`, on the observed data and on each draw.

    A trace's pattern is its row of `columns`, and `feature_function` maps patterns to features. Sums are
    divided by the total weight. Calls with different `stream` values use independent draws. If `mask` selects
    no trace, all sums are zero.
    """
    prior_features = _append_ones_column(feature_function(prior.patterns))
    selected_rows = np.flatnonzero(mask)
    if not len(selected_rows):
        return BootstrapSums(np.zeros((prior_features.shape[1] - 1, 1 + BOOTSTRAP_DRAW_COUNT)), 0)
    selected_columns = [column[selected_rows] for column in columns]
    pattern_codes, representative_rows = index_unique_rows(selected_columns)
    pattern_features = feature_function(
        np.column_stack([column[representative_rows] for column in selected_columns])
    )
    # Traces outside `mask` have zero features, but determine the fraction of a stratum that is inside it.
    trace_patterns = np.full(len(mask), len(pattern_features))
    trace_patterns[selected_rows] = pattern_codes
    row_indices = np.arange(len(mask)) if design.blocks.any() else selected_rows
    weighted_features = _aggregate_features(
        design,
        row_indices,
        trace_patterns[row_indices],
        _append_ones_column(np.vstack([pattern_features, np.zeros(pattern_features.shape[1])])),
    )
    group_count = int(np.count_nonzero(np.bincount(design.groups[selected_rows])))
    prior_fractions = _allocate_prior_mass(
        prior,
        selected_columns[-1],
        design.blocks[selected_rows],
        design.weights[selected_rows],
        len(weighted_features.block_sizes),
    )
    sums = _draw_sums(
        weighted_features,
        prior_features,
        prior,
        prior_fractions * sqrt(len(selected_rows) / group_count),
        stream,
    )
    return BootstrapSums(sums[:-1] / sums[-1], group_count)


def _append_ones_column(features: FloatArray) -> FloatArray:
    return np.column_stack([features, np.ones(len(features))])


@dataclass(frozen=True)
class _WeightedFeatures:
    """The weighted feature sums of each unit in each block, ordered by block."""

    features: FloatArray
    units: IntArray
    blocks: IntArray
    unit_sizes: tuple[int, ...]  # number of independent traces that each unit represents
    block_sizes: IntArray  # number of traces in each block


def _aggregate_features(
    design: SamplingDesign, rows: IntArray, patterns: IntArray, features: FloatArray
) -> _WeightedFeatures:
    blocks = design.blocks[rows]
    pattern_codes, _ = index_unique_rows([design.classes[rows], patterns])
    groups = design.groups[rows]
    units, unit_sizes = (
        _assign_keyed_units(groups)
        if design.is_keyed_by_group
        else _assign_units(groups, pattern_codes, design.is_grouped)
    )
    entry_codes, representative_rows = index_unique_rows([blocks, units, pattern_codes])
    weights = np.bincount(entry_codes) * design.weights[rows[representative_rows]]
    blocks, units, block_sizes = blocks[representative_rows], units[representative_rows], np.bincount(blocks)
    segment_starts = np.flatnonzero(np.diff(blocks * len(unit_sizes) + units, prepend=-1))
    chunks = np.array_split(features, 1 + features.shape[1] // _FEATURES_PER_CHUNK, axis=1)
    feature_sums = np.hstack(
        [
            np.add.reduceat(chunk[patterns[representative_rows]] * weights[:, None], segment_starts)
            for chunk in chunks
        ]
    )
    return _WeightedFeatures(
        feature_sums, units[segment_starts], blocks[segment_starts], tuple(unit_sizes.tolist()), block_sizes
    )


def _assign_units(groups: IntArray, pattern_codes: IntArray, is_grouped: bool) -> tuple[IntArray, IntArray]:
    """Return each trace's unit, and each unit's size.

    A unit is either one group of several traces, or all single-trace groups with the same pattern code.
    """
    singleton_mask = np.bincount(groups)[groups] == 1 if is_grouped else np.ones(len(groups), bool)
    units = (
        compute_dense_ranks(np.where(singleton_mask, pattern_codes, groups + len(pattern_codes)))
        if is_grouped
        else pattern_codes
    )
    unit_sizes = np.maximum(1, np.bincount(units[singleton_mask], minlength=units.max() + 1))
    if len(unit_sizes) <= _MAX_UNIT_COUNT:
        return units, unit_sizes
    # Random buckets of independent groups are also independent, and bound the computation.
    order = np.argsort(units)
    group_codes = np.empty_like(units)
    group_codes[order] = np.cumsum(singleton_mask[order] | (np.diff(units[order], prepend=-1) > 0)) - 1
    buckets = np.random.default_rng(0).permutation(group_codes.max() + 1) % _MAX_UNIT_COUNT
    return buckets[group_codes], np.ones(_MAX_UNIT_COUNT, np.int64)


def _assign_keyed_units(groups: IntArray) -> tuple[IntArray, IntArray]:
    return groups % _MAX_UNIT_COUNT, np.ones(min(_MAX_UNIT_COUNT, int(groups.max()) + 1), np.int64)


def _allocate_prior_mass(
    prior: Prior, verdicts: IntArray, blocks: IntArray, weights: FloatArray, block_count: int
) -> FloatArray:
    """Return each block's fraction of each prior pattern's mass.

    It is the block's fraction of the population with the pattern's verdict, or else of the whole population.
    A large stratum with few labels therefore receives most of the uncertainty.
    """
    block_weights = np.bincount(blocks, weights, block_count)
    allocations = np.tile(block_weights[:, None], len(prior.mass))
    if prior.by_verdict and block_count > 1:
        for verdict in set(prior.patterns[:, -1].tolist()):
            if (verdict_weights := np.bincount(blocks, weights * (verdicts == verdict), block_count)).any():
                allocations[:, prior.patterns[:, -1] == verdict] = verdict_weights[:, None]
    return np.asarray(allocations / allocations.sum(0))


def _draw_sums(
    weighted_features: _WeightedFeatures,
    prior_features: FloatArray,
    prior: Prior,
    prior_fractions: FloatArray,
    stream: int,
) -> FloatArray:
    """Sum the features over blocks, rescaling each draw so that every block keeps its total weight."""
    unit_weights = draw_unit_weights(weighted_features.unit_sizes, stream)
    prior_weights = draw_prior_weights(tuple(prior.mass.tolist()), stream)
    sums = np.zeros((weighted_features.features.shape[1], 1 + BOOTSTRAP_DRAW_COUNT))
    for block, trace_count in enumerate(weighted_features.block_sizes):
        block_mask = weighted_features.blocks == block
        features = weighted_features.features[block_mask].T
        block_weight = features[-1].sum()
        draws = features.astype(np.float32) @ (
            unit_weights
            if block_mask.sum() == len(unit_weights)
            else unit_weights[weighted_features.units[block_mask]]
        )
        draws += (prior_features.T * prior_fractions[block] * block_weight / trace_count).astype(
            np.float32
        ) @ prior_weights
        sums[:, 0] += features.sum(1)
        sums[:, 1:] += draws * (block_weight / draws[-1])
    return sums
