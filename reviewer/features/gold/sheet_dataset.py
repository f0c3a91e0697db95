"""Build the dataset of a rating sheet, which has no project."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.core.label import LabelSelection
from reviewer.features.gold.dataset import CriterionDataset
from reviewer.features.gold.selection import (
    LabelSelectionDesign,
    SelectionEvidence,
    build_verdict_strata,
    resolve_label_selection,
)
from reviewer.stats.arrays import MISSING_CODE, IntArray
from reviewer.stats.stratification import SamplingRound


def build_uniform_dataset(
    criterion: Criterion,
    raters: list[str],
    ratings: IntArray,
    groups: IntArray,
    metadata: Sequence[Mapping[str, Any]] = (),
) -> CriterionDataset:
    """Build a dataset whose labelled traces are treated as a simple random sample."""
    empty_mask = np.zeros(len(groups), bool)
    return CriterionDataset(
        criterion=criterion,
        groups=groups,
        raters=raters,
        ratings=ratings,
        tiebreak_mask=np.zeros(ratings.shape, bool),
        adjudications=np.full(len(groups), MISSING_CODE),
        skipped_mask=empty_mask,
        sampling_rounds=[SamplingRound(np.zeros(len(groups), np.int64), ~empty_mask)],
        selection=LabelSelectionDesign(
            targeted_mask=empty_mask,
            unknown_mask=empty_mask,
            remainder_mask=empty_mask,
        ),
        metadata=metadata,
    )


def apply_sheet_selection(
    dataset: CriterionDataset, verdicts_by_judge: Mapping[str, IntArray], selection: LabelSelection | None
) -> CriterionDataset:
    """Apply the selection rules to a rating sheet, whose pool is the rows with a label or a verdict."""
    labelled_mask = dataset.gold.codes >= 0
    judged_masks = (verdicts != MISSING_CODE for verdicts in verdicts_by_judge.values())
    evidence = SelectionEvidence(
        pool_mask=np.logical_or.reduce([labelled_mask, *judged_masks]),
        labelled_mask=labelled_mask,
        skipped_mask=dataset.skipped_mask,
        random_mask=labelled_mask & (selection == "random"),
        targeted_mask=labelled_mask & (selection == "targeted"),
    )
    verdict_strata = {
        (judge, 0): build_verdict_strata(dataset.criterion, judge, verdicts)
        for judge, verdicts in sorted(verdicts_by_judge.items())
    }
    rounds, design = resolve_label_selection(evidence, lambda: verdict_strata)
    return replace(dataset, sampling_rounds=rounds, selection=design)
