"""Find a rater who is further from the other raters than they are from each other."""

import numpy as np

from reviewer.stats.arrays import IntArray, RatingScale, count_votes
from reviewer.stats.distributions import compute_bonferroni_z

_MIN_TRACE_COUNT = 10
_MIN_CRITICAL_VALUE = 2.4  # 2.5%, one-sided, for the highest of three raters


def find_outlier_rater(ratings: IntArray, scale: RatingScale) -> int | None:
    """Return the column of the rater with the highest t statistic if it is significant, else None.

    On each trace that a rater shares with at least two others, x is the rater's mean distance to the others
    minus their mean distance to each other: in steps if `scale` is ordinal, else 0 or 1. The statistic is
    mean(x) / (sd(x) / √n), over at least `_MIN_TRACE_COUNT` traces. Its critical value grows with the
    number of raters that are tested.
    """
    vote_counts = count_votes(ratings, scale.size)
    other_counts = vote_counts.sum(1) - 1
    distance_sums = vote_counts @ scale.step_distance
    rows, raters = np.nonzero((ratings >= 0) & (other_counts[:, None] > 1))
    own_distances = distance_sums[rows, ratings[rows, raters]]
    other_distances = (vote_counts * distance_sums).sum(1)[rows] / 2 - own_distances
    excess = (own_distances - 2 * other_distances / (other_counts[rows] - 1)) / other_counts[rows]
    trace_counts = np.bincount(raters)
    tested_raters = np.flatnonzero(trace_counts >= _MIN_TRACE_COUNT)
    if not len(tested_raters):
        return None
    trace_counts = trace_counts[tested_raters]
    means, mean_squares = (
        np.bincount(raters, excess**power)[tested_raters] / trace_counts for power in (1, 2)
    )
    statistics = means / np.sqrt(np.maximum(mean_squares - means**2, 1e-12) / (trace_counts - 1))
    critical_value = max(_MIN_CRITICAL_VALUE, compute_bonferroni_z(len(tested_raters)))
    return int(tested_raters[statistics.argmax()]) if statistics.max() > critical_value else None
