"""Decide which labelled traces form a probability sample of the pool, from how each was selected."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.stats.arrays import FAILED_CODE, MISSING_CODE, BoolArray, IntArray
from reviewer.stats.stratification import SamplingRound, Strata
lazy from reviewer.stats.selection_bias import UNCLASSIFIED_CODE, infer_selection_strata

CENSUS_PERCENTAGE = 95  # labels on this percentage of a pool represent it, however they were selected
IMPORT_ORDER = "import order"  # takes the place of a judge name in `VerdictStrata`

type VerdictStrata = Mapping[tuple[str, int], Strata]  # by judge name and a serial number


@dataclass(frozen=True, kw_only=True)
class SelectionEvidence:
    """What is known about the selection of each trace of one criterion."""

    drawn_rounds: Sequence[SamplingRound] = ()
    pool_mask: BoolArray  # the traces that existed when labels were imported
    labelled_mask: BoolArray  # has blind gold
    skipped_mask: BoolArray
    random_mask: BoolArray  # declared random
    targeted_mask: BoolArray  # declared targeted, or selected manually


@dataclass(frozen=True, kw_only=True)
class LabelSelectionDesign:
    """The traces of one criterion that lie outside its sampling rounds, or that count as skips."""

    targeted_mask: BoolArray
    unknown_mask: BoolArray  # labelled, with no known selection
    remainder_mask: BoolArray  # the unlabelled traces of a census
    is_unknown: bool = False  # no label has a known random selection, so the last round is `unknown_mask`
    weighted_by: tuple[str, ...] = ()  # judges whose verdicts stratify the last round, or IMPORT_ORDER
    # The census as a sample by verdict of all traces. None unless later traces differ from it in a verdict.
    extended_round: SamplingRound | None = None


def resolve_label_selection(
    evidence: SelectionEvidence, load_verdict_strata: Callable[[], VerdictStrata]
) -> tuple[list[SamplingRound], LabelSelectionDesign]:
    """Return the drawn rounds followed by one for the imported labels, and the design.

    `load_verdict_strata` is called only if labels are declared random, or traces came after a census.
    """
    empty_mask = np.zeros(len(evidence.pool_mask), bool)
    undrawn_mask = ~np.any([empty_mask, *(drawn.drawn for drawn in evidence.drawn_rounds)], axis=0)
    imported_mask = evidence.labelled_mask & undrawn_mask & ~evidence.targeted_mask
    evidence = replace(evidence, pool_mask=evidence.pool_mask | imported_mask)
    frame_strata = np.where(evidence.pool_mask, 0, MISSING_CODE)
    if _is_census(evidence, undrawn_mask):
        census_round = SamplingRound(frame_strata, undrawn_mask & evidence.pool_mask)
        is_all_labelled_in_pool = not (evidence.labelled_mask & ~undrawn_mask & ~evidence.pool_mask).any()
        return [*evidence.drawn_rounds, census_round], LabelSelectionDesign(
            targeted_mask=evidence.targeted_mask & undrawn_mask & ~evidence.pool_mask,
            unknown_mask=empty_mask,
            remainder_mask=evidence.pool_mask & ~evidence.labelled_mask & ~evidence.skipped_mask,
            extended_round=_extend_census(evidence.pool_mask, load_verdict_strata())
            if is_all_labelled_in_pool and not evidence.pool_mask.all()
            else None,
        )
    targeted_mask = evidence.targeted_mask & undrawn_mask
    random_mask = evidence.random_mask & evidence.pool_mask & undrawn_mask & ~targeted_mask
    unknown_mask = imported_mask & ~random_mask
    is_unknown = bool(
        unknown_mask.any() and not (evidence.labelled_mask & (random_mask | ~undrawn_mask)).any()
    )
    imported_round, judges = SamplingRound(frame_strata, unknown_mask if is_unknown else random_mask), []
    if (random_mask & evidence.labelled_mask).any():
        strata, versions = infer_selection_strata(
            load_verdict_strata(), evidence.pool_mask, evidence.random_mask & ~targeted_mask
        )
        # The strata that a gold set brings have a single key, which lists all names.
        judges = [name for names, _ in versions for name in names.split(", ")]
        imported_round = SamplingRound(
            np.where(evidence.pool_mask, strata.codes, MISSING_CODE), random_mask, strata.names
        )
    return [*evidence.drawn_rounds, imported_round], LabelSelectionDesign(
        targeted_mask=targeted_mask,
        unknown_mask=unknown_mask,
        remainder_mask=empty_mask,
        is_unknown=is_unknown,
        weighted_by=tuple(dict.fromkeys(judges)),
    )


def _extend_census(census_mask: BoolArray, verdict_strata: VerdictStrata) -> SamplingRound | None:
    """Return the census as a stratified sample of all traces, or None if it has their verdict fractions.

    A sheet that was selected by verdict is a census until the rest of its pool is imported.
    """
    variables = {key: strata for key, strata in verdict_strata.items() if key[0] != IMPORT_ORDER}
    strata, versions = infer_selection_strata(variables, np.ones(len(census_mask), bool), census_mask)
    return SamplingRound(strata.codes, census_mask, strata.names) if versions else None


def _is_census(evidence: SelectionEvidence, undrawn_mask: BoolArray) -> bool:
    """Return whether labels from outside the drawn samples complete `CENSUS_PERCENTAGE` of the pool.

    A pool that consists of targeted traces is itself a targeted selection, and is no census.
    """
    return (
        bool((evidence.labelled_mask & undrawn_mask).any())
        and covers_pool(evidence.labelled_mask | evidence.skipped_mask, evidence.pool_mask)
        and not covers_pool(evidence.targeted_mask & undrawn_mask, evidence.pool_mask)
    )


def covers_pool(mask: BoolArray, pool_mask: BoolArray) -> bool:
    return bool(100 * (mask & pool_mask).sum() >= CENSUS_PERCENTAGE * pool_mask.sum())


def build_verdict_strata(criterion: Criterion, judge_name: str, verdicts: IntArray) -> Strata:
    """Return a stratum for each verdict code, with the missing verdicts in `UNCLASSIFIED_CODE`."""
    codes = np.select(
        [verdicts == MISSING_CODE, verdicts == FAILED_CODE], [UNCLASSIFIED_CODE, 1], verdicts + 2
    )
    names = ["no verdict", "failed verdict", *(f"judged {value}" for value in criterion.values)]
    return Strata(codes, [f"{name} by {judge_name}" for name in names])
