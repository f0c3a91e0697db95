"""Array types that the statistics take as input: integer codes, rating scales, gold and sampling designs.

Labels, verdicts, strata and groups are columns of small integers. A negative code is a missing or failed
value.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]

MISSING_CODE = -1
FAILED_CODE = -2
_MIN_BLOCK_SIZE = 10
_MAX_SHORT_SCALE_SIZE = 20


def encode_names(names: Sequence[str]) -> tuple[IntArray, list[str]]:
    """Return each name's index among the sorted distinct names, and those names."""
    sorted_names = sorted(set(names))
    index_by_name = {name: index for index, name in enumerate(sorted_names)}
    return np.fromiter(map(index_by_name.__getitem__, names), np.int64, len(names)), sorted_names


def compute_dense_ranks(values: IntArray | FloatArray) -> IntArray:
    """Return each value's index among the sorted distinct values."""
    if values.dtype.kind == "i" and len(values) and values.min() >= 0 and values.max() < 8 * len(values):
        integers = values.astype(np.int64, copy=False)
        return np.asarray((np.cumsum(np.bincount(integers) > 0) - 1)[integers])
    sorted_values = np.sort(values)
    return np.searchsorted(sorted_values[:-1][sorted_values[1:] != sorted_values[:-1]], values)


def index_unique_rows(columns: Iterable[IntArray]) -> tuple[IntArray, IntArray]:
    """Number the distinct rows of `columns` in sorted order.

    Returns the code of each row, and the index of one representative row for each code.
    """
    row_keys, key_range = np.zeros(1, np.int64), 1
    for column in columns:
        code_range = int(column.max(initial=0)) - FAILED_CODE + 1
        if key_range * code_range >= 2**62:
            row_keys, key_range = compute_dense_ranks(row_keys), len(row_keys)
        row_keys, key_range = row_keys * code_range + (column - FAILED_CODE), key_range * code_range
    row_codes = compute_dense_ranks(row_keys)
    representative_rows = np.empty(row_codes.max(initial=-1) + 1, np.int64)
    representative_rows[row_codes] = np.arange(len(row_codes))
    return row_codes, representative_rows


def encode_one_hot(codes: IntArray, class_count: int) -> FloatArray:
    """Return a one-hot row for each code. The row is all zeros for a missing or failed code."""
    return np.asarray(codes[:, None] == np.arange(class_count), np.float64)


def compute_mid_ranks(frequencies: FloatArray) -> FloatArray:
    """Return each value's mid-rank, from `frequencies` with a row per value."""
    return np.asarray(frequencies.cumsum(0) - frequencies / 2)


def count_votes(ratings: IntArray, class_count: int) -> IntArray:
    """Convert `ratings`, with a column per rater, to label counts with a column per value."""
    rows, raters = np.nonzero(ratings >= 0)
    cell_indices = rows * class_count + ratings[rows, raters]
    return np.bincount(cell_indices, minlength=len(ratings) * class_count).reshape(-1, class_count)


@dataclass(frozen=True)
class RatingScale:
    """A criterion's scale. Size and order come from the rubric, so an unused value keeps its index."""

    size: int
    is_ordinal: bool = False

    @property
    def is_long(self) -> bool:
        """Whether there are too many pairs of values to resample a feature for each."""
        return self.size > _MAX_SHORT_SCALE_SIZE

    @cached_property
    def step_distance(self) -> FloatArray:
        """The absolute index difference if ordinal, else 1 off the diagonal."""
        return np.sqrt(self.distance)

    @cached_property
    def signed_differences(self) -> FloatArray:
        """The matrix of column index minus row index."""
        indices = np.arange(self.size, dtype=np.float64)
        return indices - indices[:, None]

    @cached_property
    def distance(self) -> FloatArray:
        """The disagreement weights: the squared index difference if ordinal, else 1 off the diagonal."""
        return self.signed_differences**2 if self.is_ordinal else 1 - np.eye(self.size)


@dataclass(frozen=True)
class GoldCodes:
    """The gold code of each trace, and the distribution over values that each code represents.

    Codes from the scale's size upward are ties. Their rows of `distributions` are uniform over the tied
    values.
    """

    codes: IntArray
    distributions: FloatArray

    def take(self, rows: IntArray) -> GoldCodes:
        return GoldCodes(self.codes[rows], self.distributions)

    @property
    def trace_distributions(self) -> FloatArray:
        return self.distributions[self.codes]

    @property
    def value_counts(self) -> FloatArray:
        """The number of traces with each value. A tie counts fractionally."""
        code_counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.distributions))
        value_counts: FloatArray = code_counts @ self.distributions
        return value_counts

    @property
    def tie_count(self) -> int:
        return int((self.codes >= self.distributions.shape[1]).sum())


def make_gold_codes(codes: IntArray, scale: RatingScale) -> GoldCodes:
    """Wrap one rater's `codes` so that they can serve as gold."""
    return GoldCodes(codes, np.eye(scale.size))


def compute_majority_labels(vote_counts: IntArray, scale: RatingScale) -> GoldCodes:
    """Return each trace's mode, or its median if `scale` is ordinal. An unlabelled trace is missing."""
    pattern_codes, representative_rows = index_unique_rows(vote_counts.T)
    counts = vote_counts[representative_rows]
    winner_mask = _find_median_values(counts) if scale.is_ordinal else counts == counts.max(1, keepdims=True)
    winner_mask &= counts > 0
    codes = np.where(winner_mask.any(1), winner_mask.argmax(1), MISSING_CODE)
    tied_winners = winner_mask[winner_mask.sum(1) > 1]
    tie_codes, tie_rows = index_unique_rows(tied_winners.T.astype(np.int64))
    codes[winner_mask.sum(1) > 1] = scale.size + tie_codes
    tie_distributions = tied_winners[tie_rows] / tied_winners[tie_rows].sum(1, keepdims=True)
    return GoldCodes(codes[pattern_codes], np.vstack([np.eye(scale.size), tie_distributions]))


def _find_median_values(counts: IntArray) -> BoolArray:
    cumulative_counts, half_total = counts.cumsum(1), counts.sum(1, keepdims=True) / 2
    return np.asarray((cumulative_counts >= half_total) & (cumulative_counts - counts <= half_total))


def compute_confusion_matrix(gold: GoldCodes, verdicts: IntArray, scale: RatingScale) -> FloatArray:
    """Count traces by gold value (row) and verdict (column). A tie is divided among its rows."""
    cell_indices = (gold.codes * scale.size + verdicts)[verdicts >= 0]
    counts = np.bincount(cell_indices, minlength=len(gold.distributions) * scale.size).reshape(-1, scale.size)
    return np.asarray(gold.distributions.T @ counts)


@dataclass(frozen=True)
class SamplingDesign:
    """How the labelled traces were sampled: each one's inverse-probability weight, stratum and group."""

    weights: FloatArray
    strata: IntArray
    groups: IntArray
    # Select bootstrap weights by group code, so that two designs over the same groups share their draws.
    is_keyed_by_group: bool = False

    @cached_property
    def blocks(self) -> IntArray:
        """Each trace's block: a stratum whose population fraction is held fixed in the bootstrap.

        Strata with fewer than `_MIN_BLOCK_SIZE` traces share one block, since fixing them would understate
        the variance.
        """
        small_stratum_mask = np.bincount(self.strata)[self.strata] < _MIN_BLOCK_SIZE
        return compute_dense_ranks(np.where(small_stratum_mask, 0, self.strata + 1))

    @cached_property
    def classes(self) -> IntArray:
        """A code for each trace, equal for traces with the same block and weight."""
        return index_unique_rows([self.blocks, compute_dense_ranks(self.weights)])[0]

    @cached_property
    def is_grouped(self) -> bool:
        return bool(np.bincount(self.groups).max(initial=0) > 1)

    @cached_property
    def group_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.groups)))

    @cached_property
    def is_simple(self) -> bool:
        """Whether the design is a simple random sample of independent traces."""
        return not self.is_grouped and not self.classes.any()


def make_uniform_design(trace_count: int, groups: IntArray | None = None) -> SamplingDesign:
    """Return an unweighted, unstratified design. Without `groups`, each trace is its own group."""
    return SamplingDesign(
        np.ones(trace_count),
        np.zeros(trace_count, np.int64),
        np.arange(trace_count) if groups is None else groups,
    )
