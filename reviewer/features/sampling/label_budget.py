"""Compare the labels that a trust decision is likely to need with those of a sample that will be scored."""

from collections.abc import Iterator

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.features.gold.dataset import DatasetLoader, WeightedSample
from reviewer.features.gold.holdout import filter_accesses_before_version, read_effective_holdout_accesses
from reviewer.features.project.judge_versions import list_current_judges
from reviewer.features.sampling.models import LabelBudget, RequiredLabelCount
from reviewer.features.sampling.strata import SamplingFrame
from reviewer.stats.arrays import BoolArray
from reviewer.stats.planning import MIN_PLANNED_LABEL_COUNT, estimate_required_label_count

# The assumed kappas, as fractions of the distance from `min_kappa` to 1: 0.7, 0.75 and 0.8 by default.
_KAPPA_MARGIN_FRACTIONS = (0.25, 0.375, 0.5)


def iter_label_budgets(frame: SamplingFrame, drawn_mask: BoolArray) -> Iterator[LabelBudget]:
    """Yield the budget of each criterion that applies to a trace in `drawn_mask`."""
    project = frame.project
    min_kappa, accesses = project.rubric.trust.min_kappa, read_effective_holdout_accesses(project)
    kappas = [round(min_kappa + fraction * (1 - min_kappa), 3) for fraction in _KAPPA_MARGIN_FRACTIONS]
    # A judge with no current version gets a new one, which is later than every access.
    test_only_judges = [
        current
        for current in (list_current_judges(project) if accesses else ())
        if filter_accesses_before_version(accesses, current.version.id if current.version else -1)
    ]
    for criterion in project.rubric.criteria.values():
        applicable_mask = frame.pair_mask == criterion.is_pairwise
        if not (drawn_mask & applicable_mask).any():
            continue
        judge_names = tuple(
            current.judge for current in test_only_judges if current.criterion == criterion.name
        )
        scored_mask = applicable_mask & frame.test_mask if judge_names else applicable_mask
        minority_fraction = _estimate_minority_fraction(frame, criterion)
        is_stratified = not frame.request.uniform and any(
            verdicts.criterion == criterion for verdicts in frame.primary_judge_verdicts
        )
        required_counts = (
            estimate_required_label_count(
                0.5 if minority_fraction is None else minority_fraction,
                kappa,
                min_kappa,
                is_stratified=is_stratified,
            )
            for kappa in kappas
        )
        yield LabelBudget(
            criterion=criterion.name,
            minority_fraction=minority_fraction,
            needed=tuple(
                RequiredLabelCount(kappa, count)
                for kappa, count in zip(kappas, required_counts, strict=True)
                if count
            ),
            drawn=int((drawn_mask & applicable_mask).sum()),
            scored=int((drawn_mask & scored_mask).sum()),
            scored_total=int(((drawn_mask | frame.previous_mask) & scored_mask).sum()),
            test_only_judges=judge_names,
        )


def _estimate_minority_fraction(frame: SamplingFrame, criterion: Criterion) -> float | None:
    """Return the fraction of the pool outside its most common value: from labels, verdicts, or else None."""
    value_counts = np.zeros(1)
    if frame.labelled_mask.sum() >= MIN_PLANNED_LABEL_COUNT:
        sample = WeightedSample(DatasetLoader(frame.project).load_dataset(criterion))
        value_counts = sample.design.weights @ sample.gold.trace_distributions
    for verdicts in frame.primary_judge_verdicts:
        if verdicts.criterion == criterion and not value_counts.any():
            value_counts = np.bincount(verdicts.values[verdicts.values >= 0]).astype(np.float64)
    return round(float(1 - value_counts.max() / value_counts.sum()), 4) if value_counts.any() else None
