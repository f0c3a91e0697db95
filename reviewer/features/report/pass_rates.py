"""The pass rates in a report: over the population that the labels represent, and over the other traces."""

from reviewer.core.estimate import Estimate, make_undefined_estimate
from reviewer.features.gold.dataset import WeightedSample
from reviewer.features.gold.selection import covers_pool
from reviewer.features.report.models import UnsampledTraffic
from reviewer.stats.arrays import BoolArray, IntArray
from reviewer.stats.pass_rate import (
    compute_raw_pass_rate,
    estimate_corrected_pass_rate,
    estimate_labelled_pass_rate,
)

_UNKNOWN_SELECTION_ESTIMATE = make_undefined_estimate("it is not known how the labelled traces were chosen")


def estimate_gold_pass_rate(sample: WeightedSample) -> Estimate:
    """Estimate the pass rate of the traces that `sample` represents, from the labels alone."""
    if sample.dataset.is_selection_unknown:
        return _UNKNOWN_SELECTION_ESTIMATE
    return estimate_labelled_pass_rate(sample.design, sample.gold, sample.full_mask)


def estimate_population_pass_rate(
    sample: WeightedSample, verdicts: IntArray, slice_mask: BoolArray | None = None
) -> Estimate:
    """Estimate the corrected pass rate of the traces that `sample` represents, within `slice_mask`."""
    dataset, covered_mask = sample.dataset, _restrict_mask(sample.inclusion.covered, slice_mask)
    if dataset.is_selection_unknown:
        return _UNKNOWN_SELECTION_ESTIMATE
    if 0 < len(sample.row_indices) < dataset.labelled_mask.sum() and covers_pool(
        dataset.labelled_mask, sample.inclusion.covered
    ):
        sample = WeightedSample(dataset)  # a labelled pool has one rate, whichever split scores the judge
    return estimate_corrected_pass_rate(
        sample.design,
        sample.gold,
        verdicts[sample.row_indices],
        sample.full_mask if slice_mask is None else slice_mask[sample.row_indices],
        verdicts[covered_mask],
        dataset.groups[covered_mask],
        population_weights=None if dataset.import_weights is None else dataset.import_weights[covered_mask],
    )


def compute_population_raw_pass_rate(
    sample: WeightedSample, verdicts: IntArray, slice_mask: BoolArray | None = None
) -> float | None:
    """Return the judge's own pass rate on the traces that `sample` represents, or on all if it is empty."""
    covered_mask = sample.inclusion.covered
    population_mask = covered_mask if covered_mask.any() else ~covered_mask
    return _compute_masked_raw_pass_rate(sample, verdicts, _restrict_mask(population_mask, slice_mask))


def summarize_unsampled_traffic(
    sample: WeightedSample, verdicts: IntArray, slice_mask: BoolArray | None = None
) -> UnsampledTraffic | None:
    """Summarize the verdicts on traces that `sample` does not represent. None if there are none."""
    unsampled_mask = _restrict_mask(~sample.inclusion.covered, slice_mask)
    if not len(sample.row_indices) or not unsampled_mask.any() or sample.dataset.is_selection_unknown:
        return None
    return UnsampledTraffic(
        int(unsampled_mask.sum()),
        int((verdicts[unsampled_mask] >= 0).sum()),
        _compute_masked_raw_pass_rate(sample, verdicts, unsampled_mask)
        if sample.dataset.criterion.traits.is_pass_fail
        else None,
    )


def _compute_masked_raw_pass_rate(
    sample: WeightedSample, verdicts: IntArray, mask: BoolArray
) -> float | None:
    weights = sample.dataset.import_weights
    return compute_raw_pass_rate(verdicts[mask], None if weights is None else weights[mask])


def _restrict_mask(mask: BoolArray, slice_mask: BoolArray | None) -> BoolArray:
    return mask if slice_mask is None else mask & slice_mask
