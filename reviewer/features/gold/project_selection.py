"""Read the evidence on the selection of a project's traces, and resolve it for one criterion."""

from collections.abc import Callable, Mapping

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.features.gold.selection import (
    IMPORT_ORDER,
    LabelSelectionDesign,
    SelectionEvidence,
    VerdictStrata,
    build_verdict_strata,
    covers_pool,
    resolve_label_selection,
)
from reviewer.features.gold.trace_index import TraceIndex
from reviewer.stats.arrays import BoolArray, IntArray
from reviewer.stats.stratification import SamplingRound, Strata
from reviewer.store.database import Database
from reviewer.store.labels import read_verdict_values_by_trace
from reviewer.store.samples import (
    MANUAL_STRATUM,
    group_traces_by_label_import,
    list_ineligible_traces,
    list_traces_after_imported_labels,
    read_samples,
)
from reviewer.store.selections import iter_replaced_verdicts, read_selected_traces, read_selection_strata
from reviewer.store.verdicts import read_judge_versions, read_last_revision_times


class SelectionReader:
    """Reads a project's samples once. `encode_verdicts` converts values by trace key to a code column."""

    def __init__(
        self, db: Database, encode_verdicts: Callable[[Criterion, Mapping[int, str | None]], IntArray]
    ) -> None:
        self._db, self._encode_verdicts = db, encode_verdicts
        self.samples = read_samples(db)
        self._later_imported_keys = list_traces_after_imported_labels(db)

    def resolve_selection(
        self, criterion: Criterion, trace_index: TraceIndex, labelled_mask: BoolArray, skipped_mask: BoolArray
    ) -> tuple[list[SamplingRound], LabelSelectionDesign]:
        declared_targeted_mask = trace_index.build_mask(
            read_selected_traces(self._db, criterion.name, "targeted")
        )
        # A draw from a pool that consists of targeted traces is as targeted as that pool.
        rounds = [
            (sample, sampling_round)
            for sample in self.samples
            if (sampling_round := trace_index.build_sampling_round(sample)).drawn.any()
            and not covers_pool(declared_targeted_mask & labelled_mask, sampling_round.strata >= 0)
        ]
        manual_keys = [
            key for sample in self.samples for key, stratum, _ in sample.drawn if stratum == MANUAL_STRATUM
        ]
        evidence = SelectionEvidence(
            drawn_rounds=[sampling_round for _, sampling_round in rounds],
            pool_mask=~trace_index.build_mask(self._later_imported_keys),
            labelled_mask=labelled_mask,
            skipped_mask=skipped_mask,
            random_mask=trace_index.build_mask(read_selected_traces(self._db, criterion.name, "random")),
            targeted_mask=declared_targeted_mask | trace_index.build_mask(manual_keys),
        )
        resolved_rounds, design = resolve_label_selection(
            evidence, lambda: self._load_verdict_strata(criterion, trace_index)
        )
        represented_mask = trace_index.build_mask(manual_keys) | np.logical_or.reduce(
            [sampling_round.drawn for sampling_round in resolved_rounds]
        )
        for index, (sample, _) in enumerate(rounds):
            ineligible_mask = trace_index.build_mask(list_ineligible_traces(self._db, sample))
            resolved_rounds[index] = _isolate_traces(
                resolved_rounds[index], ineligible_mask & ~represented_mask
            )
        return resolved_rounds, design

    def _load_verdict_strata(self, criterion: Criterion, trace_index: TraceIndex) -> VerdictStrata:
        """Return the variables on which the selection of imported labels may depend.

        They include every version and revision, since a replaced one may have selected the traces, and the
        import order, since each import of labels could select only among the traces that existed.
        """
        strata_by_version = {}
        if keys_by_stratum := group_traces_by_label_import(self._db):
            codes = trace_index.build_stratum_column(keys_by_stratum)
            strata_by_version[IMPORT_ORDER, 0] = Strata(codes + 2, ["", "imported first", *keys_by_stratum])
        if restored := read_selection_strata(self._db, criterion.name):
            judge_names, keys_by_stratum = restored
            codes = trace_index.build_stratum_column(keys_by_stratum)
            strata_by_version[judge_names, 0] = Strata(codes + 1, ["imported later", *keys_by_stratum])
        for version in sorted(read_judge_versions(self._db), key=lambda version: version.judge):
            if version.criterion != criterion.name:
                continue
            is_revised = version.id in read_last_revision_times(self._db)
            replaced_values = iter_replaced_verdicts(self._db, version.id) if is_revised else ()
            for values_by_key in (*replaced_values, read_verdict_values_by_trace(self._db, version.id)):
                strata_by_version[version.judge, len(strata_by_version) + 1] = build_verdict_strata(
                    criterion, version.judge, self._encode_verdicts(criterion, values_by_key)
                )
        return strata_by_version


def _isolate_traces(sampling_round: SamplingRound, mask: BoolArray) -> SamplingRound:
    """Move the traces in `mask` to a stratum of their own, so that no drawn trace represents them."""
    names, mask = sampling_round.stratum_names, mask & (sampling_round.strata >= 0)
    if not mask.any():
        return sampling_round
    strata = np.where(mask, len(names), sampling_round.strata)
    return SamplingRound(strata, sampling_round.drawn, [*names, "labelled before the draw"])
