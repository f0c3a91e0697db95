"""Detect a sample that was drawn at different rates within the classes of a known variable."""

from collections.abc import Mapping
from math import log

import numpy as np

from reviewer.stats.arrays import BoolArray, FloatArray, IntArray
from reviewer.stats.stratification import Strata, make_single_stratum

SIGNIFICANCE_LEVEL = 0.001
UNCLASSIFIED_CODE = 0


def compute_hypergeometric_log_p_value(
    population_size: int, class_size: int, sample_size: int, observed_count: int
) -> float:
    """Return the log of Fisher's exact two-sided p-value for `observed_count` class members in a sample.

    The p-value sums the counts that are no more likely than the observed one. Its logarithm still ranks
    p-values that would underflow.
    """
    other_size = population_size - class_size
    counts = np.arange(max(0, sample_size - other_size), min(class_size, sample_size) + 1, dtype=np.float64)
    previous_counts = counts[:-1]
    ratios = ((class_size - previous_counts) * (sample_size - previous_counts)) / (
        (previous_counts + 1) * (other_size - sample_size + previous_counts + 1)
    )
    log_masses: FloatArray = np.concatenate([[0.0], np.cumsum(np.log(ratios))])
    extreme_mask = log_masses <= log_masses[observed_count - int(counts[0])] + 1e-7
    return float(np.logaddexp.reduce(log_masses[extreme_mask]) - np.logaddexp.reduce(log_masses))


def compute_imbalance_log_p_value(classes: IntArray, strata: IntArray, sample_mask: BoolArray) -> float:
    """Test that `sample_mask` has the population's class fractions within each stratum.

    Returns the log of the smallest exact p-value, Bonferroni-adjusted. Traces whose class is
    `UNCLASSIFIED_CODE` are ignored.
    """
    log_p_values = []
    for stratum in np.flatnonzero(np.bincount(strata)):
        mask = (strata == stratum) & (classes != UNCLASSIFIED_CODE)
        class_sizes = np.bincount(classes[mask])
        sample_counts = np.bincount(classes[mask & sample_mask], minlength=len(class_sizes))
        class_codes = np.flatnonzero(class_sizes)
        # The two tests of a variable with two classes are identical.
        log_p_values += [
            compute_hypergeometric_log_p_value(
                int(class_sizes.sum()),
                int(class_sizes[code]),
                int(sample_counts.sum()),
                int(sample_counts[code]),
            )
            for code in (class_codes if len(class_codes) > 2 else class_codes[1:])
        ]
    return min(0.0, min(log_p_values) + log(len(log_p_values))) if log_p_values else 0.0


def infer_selection_strata[KeyT](
    variables: Mapping[KeyT, Strata], frame_mask: BoolArray, sample_mask: BoolArray
) -> tuple[Strata, list[KeyT]]:
    """Return the strata within which `sample_mask` is consistent with a uniform draw from `frame_mask`.

    The strata cross the `variables` on which the sample is imbalanced, most significant first. The keys of
    those variables are returned too.
    """
    strata, used_keys = make_single_stratum(len(frame_mask)), list[KeyT]()
    while log_p_values := {
        key: compute_imbalance_log_p_value(
            variable.codes[frame_mask], strata.codes[frame_mask], sample_mask[frame_mask]
        )
        for key, variable in variables.items()
        if key not in used_keys
    }:
        key = min(log_p_values, key=log_p_values.__getitem__)
        if log_p_values[key] >= log(SIGNIFICANCE_LEVEL):
            break
        strata = strata.combine(variables[key])
        used_keys.append(key)
    return strata, used_keys
