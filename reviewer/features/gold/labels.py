"""Gold labels per trace, and the judge metrics that other features compute from them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.estimate import Estimate
from reviewer.features.gold.dataset import DatasetLoader, build_rating_scale, encode_values
from reviewer.features.gold.holdout import DatasetSplit, get_dataset_split, get_leaked_groups
from reviewer.features.project.project import Project
from reviewer.stats.arrays import (
    MISSING_CODE,
    FloatArray,
    GoldCodes,
    IntArray,
    RatingScale,
    SamplingDesign,
    compute_majority_labels,
    encode_names,
)
from reviewer.stats.kappa import compute_cohen_kappa, compute_kappa_difference, compute_kappa_point_estimates
from reviewer.stats.pass_rate import estimate_corrected_pass_rate
from reviewer.store.samples import read_holdout_accesses

type VerdictValues = Mapping[int, str | None]  # a judge's value by trace key; None for a failed verdict


class GoldLabel(Struct, frozen=True):
    """One trace's gold value, with its sampling weight and split."""

    key: int
    id: str
    group: str  # decides the split
    value_fractions: dict[str, float]  # one value, or an equal fraction for each tied value
    weight: float  # number of population traces that it represents; 0 if it enters no estimate
    stratum: int
    adjudicated: bool
    split: DatasetSplit
    cluster: int = -1  # the code of its group of dependent traces, if that is wider than `group`
    is_targeted: bool = False  # selected manually, or declared targeted

    @property
    def value(self) -> str | None:
        """The gold value, or None for a tie."""
        return next(iter(self.value_fractions)) if len(self.value_fractions) == 1 else None


def load_gold_labels(project: Project, criterion: Criterion) -> list[GoldLabel]:
    """Return the gold label of every labelled trace, ordered by trace id.

    Gold is the adjudicated value, else the raters' majority, or their median on an ordinal scale. It includes
    labels that are not blind, so estimates must use `load_estimation_labels`.
    """
    reader = _GoldLabelReader(project, criterion)
    return reader.build_labels(reader.dataset.working_gold, reader.pool_weights)


def load_estimation_labels(project: Project, criterion: Criterion) -> list[GoldLabel]:
    """Return the blind gold of the traces with a known random selection, ordered by trace id."""
    reader = _GoldLabelReader(project, criterion)
    return [label for label in reader.build_labels(reader.dataset.gold, reader.pool_weights) if label.weight]


def load_tuning_labels(project: Project, criterion: Criterion) -> list[GoldLabel]:
    """Return all gold of the dev split, and the labels of the test split that the report scores.

    A dev trace outside the sample gets the smallest weight in the sample.
    """
    reader = _GoldLabelReader(project, criterion)
    weights = reader.inclusion.weights
    dev_weights = np.where(weights > 0, weights, weights[weights > 0].min() if weights.any() else 1.0)
    dev_labels = reader.build_labels(reader.dataset.working_gold, dev_weights)
    test_labels = reader.build_labels(reader.dataset.gold, weights)
    return sorted(
        [
            *(label for label in dev_labels if label.split == "dev"),
            *(label for label in test_labels if label.split == "test" and label.weight),
        ],
        key=lambda label: label.id,
    )


class _GoldLabelReader:
    """Converts the arrays of one criterion's dataset to `GoldLabel`s."""

    def __init__(self, project: Project, criterion: Criterion) -> None:
        loader = DatasetLoader(project)
        self.dataset = dataset = loader.load_dataset(criterion)
        self.inclusion = dataset.compute_inclusion(dataset.labelled_mask)
        self.pool_weights = self.inclusion.weights * (not dataset.is_selection_unknown)
        self._summaries = loader.get_trace_index(criterion).summaries
        self._leaked_groups = get_leaked_groups(read_holdout_accesses(project.db))

    def build_labels(self, gold: GoldCodes, weights: FloatArray) -> list[GoldLabel]:
        dataset, summaries = self.dataset, self._summaries
        adjudications = dataset.adjudications if gold is dataset.gold else dataset.all_adjudications
        fractions_by_code = [
            {
                value: fraction
                for value, fraction in zip(dataset.criterion.values, row, strict=True)
                if fraction
            }
            for row in gold.distributions.tolist()
        ]
        return [
            GoldLabel(
                summaries[row].key,
                summaries[row].id,
                summaries[row].group,
                dict(fractions_by_code[gold.codes[row]]),
                float(weights[row]),
                int(self.inclusion.strata[row]),
                adjudications is not None and bool(adjudications[row] >= 0),
                get_dataset_split(summaries[row].group, self._leaked_groups),
                int(dataset.groups[row]) if dataset.grouped_by else -1,
                bool(dataset.selection.targeted_mask[row]),
            )
            for row in np.flatnonzero(gold.codes >= 0)
        ]


def compute_judge_kappa(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts: VerdictValues
) -> Estimate:
    """Return the kappa of `verdicts` against gold. A failed or missing verdict counts as wrong."""
    design, gold, scale = _encode_gold_labels(criterion, gold_labels)
    return compute_cohen_kappa(
        design, gold, _encode_verdicts(criterion, gold_labels, verdicts), scale, design.weights > 0
    ).estimate


def compute_judge_kappa_value(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts: VerdictValues
) -> float:
    """Return the value of `compute_judge_kappa` without the costly interval, or 0 where it is undefined."""
    design, gold, scale = _encode_gold_labels(criterion, gold_labels)
    verdict_codes = _encode_verdicts(
        criterion, gold_labels, {label.key: verdicts.get(label.key) for label in gold_labels}
    )
    return float(
        np.nan_to_num(compute_kappa_point_estimates(design, gold, verdict_codes, scale, verdict_codes * 0)[0])
    )


def compute_judge_kappa_difference(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], before: VerdictValues, after: VerdictValues
) -> Estimate:
    """Return the kappa of `after` minus the kappa of `before`, paired by trace.

    A failed or missing verdict counts as wrong.
    """
    design, gold, scale = _encode_gold_labels(criterion, gold_labels)
    codes_before, codes_after = (
        _encode_verdicts(criterion, gold_labels, verdicts) for verdicts in (before, after)
    )
    return compute_kappa_difference(
        design, gold, codes_before, codes_after, scale, design.weights > 0
    ).estimate


def estimate_judge_pass_rate(
    criterion: Criterion,
    gold_labels: Sequence[GoldLabel],
    verdicts: VerdictValues,
    groups: Mapping[int, str] | None = None,
) -> Estimate:
    """Estimate the corrected pass rate of all traces in `verdicts`, from the labelled ones among them.

    `groups` maps a trace key to its group. By default, each trace is its own group.
    """
    design, gold, _ = _encode_gold_labels(criterion, gold_labels)
    verdict_codes = _encode_verdicts(criterion, gold_labels, verdicts)
    population_codes = encode_values(criterion, [value or "" for value in verdicts.values()])
    group_names = [groups[key] if groups else str(key) for key in verdicts]
    group_codes = encode_names([*group_names, *(label.group for label in gold_labels if label.weight)])[0]
    design = replace(design, groups=group_codes[len(group_names) :])
    return estimate_corrected_pass_rate(
        design,
        gold,
        verdict_codes,
        verdict_codes != MISSING_CODE,
        population_codes,
        group_codes[: len(group_names)],
    )


def _encode_gold_labels(
    criterion: Criterion, gold_labels: Sequence[GoldLabel]
) -> tuple[SamplingDesign, GoldCodes, RatingScale]:
    sampled_labels, scale = [label for label in gold_labels if label.weight], build_rating_scale(criterion)
    design = SamplingDesign(
        np.array([label.weight for label in sampled_labels], np.float64),
        np.array([label.stratum for label in sampled_labels], np.int64),
        encode_names([label.group if label.cluster < 0 else str(label.cluster) for label in sampled_labels])[
            0
        ],
    )
    vote_counts = np.array(
        [[value in label.value_fractions for value in criterion.values] for label in sampled_labels], np.int64
    )
    return (
        design,
        compute_majority_labels(vote_counts.reshape(-1, scale.size), RatingScale(scale.size)),
        scale,
    )


def _encode_verdicts(
    criterion: Criterion, gold_labels: Sequence[GoldLabel], verdicts: VerdictValues
) -> IntArray:
    keys = [label.key for label in gold_labels if label.weight]
    return encode_values(criterion, [verdicts[key] or "" if key in verdicts else None for key in keys])
