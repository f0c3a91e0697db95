"""Count the judges and versions that have been scored on a criterion's labels.

The best of many attempts is optimistically biased, so the trust decision allows for this count. A gold set
holds only current versions, and therefore carries the count itself.
"""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from reviewer.features.gold.dataset import CriterionDataset, DatasetLoader
from reviewer.features.gold.holdout import get_dataset_split, get_leaked_groups
from reviewer.features.project.project import Project
from reviewer.store.database import read_property, write_property
from reviewer.store.samples import read_holdout_accesses
from reviewer.store.scored_versions import count_versions_with_verdicts

_ABSENT_COUNTS_PROPERTY = "absent_scored_versions"


class ScoredVersionCounts(Struct, frozen=True):
    """The number of versions with a verdict on any labelled trace, and on one of the test split."""

    overall: int
    test: int


def count_scored_versions(
    loader: DatasetLoader, dataset: CriterionDataset, *, is_test_only: bool = False
) -> int:
    """Count the stored versions, and those that the source project of a gold set had in addition."""
    db, name = loader.project.db, dataset.criterion.name
    trace_index, rows = (
        loader.get_trace_index(dataset.criterion),
        np.flatnonzero(dataset.labelled_mask).tolist(),
    )
    if is_test_only:
        leaked_groups = get_leaked_groups(read_holdout_accesses(db))
        rows = [
            row
            for row in rows
            if get_dataset_split(trace_index.summaries[row].group, leaked_groups) == "test"
        ]
    absent_count, absent_test_count = (read_property(db, _ABSENT_COUNTS_PROPERTY) or {}).get(name, (0, 0))
    stored_count = count_versions_with_verdicts(db, name, trace_index.keys[rows].tolist())
    return stored_count + int(absent_test_count if is_test_only else absent_count)


def count_all_scored_versions(project: Project) -> dict[str, ScoredVersionCounts]:
    loader = DatasetLoader(project)
    return {
        dataset.criterion.name: ScoredVersionCounts(
            count_scored_versions(loader, dataset), count_scored_versions(loader, dataset, is_test_only=True)
        )
        for dataset in map(loader.load_dataset, project.rubric.criteria.values())
    }


def restore_scored_version_counts(project: Project, source_counts: Mapping[str, ScoredVersionCounts]) -> None:
    """Record how many versions the source project had scored that `project` does not hold."""
    if not source_counts:
        return
    absent_counts = {
        name: (max(source.overall - stored.overall, 0), max(source.test - stored.test, 0))
        for name, stored in count_all_scored_versions(project).items()
        if (source := source_counts.get(name))
    }
    write_property(project.db, _ABSENT_COUNTS_PROPERTY, absent_counts)
