"""The fixed dev/test split, and the log of accesses to each split."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, Protocol

from msgspec.structs import replace

from reviewer.core.hashing import hash_values
from reviewer.features.gold.trace_index import is_test_group, load_trace_index
from reviewer.features.project.project import Project
from reviewer.store.database import get_timestamp
from reviewer.store.labels import read_labelled_trace_keys
from reviewer.store.samples import (
    HoldoutAccess,
    HoldoutAccessKind,
    add_holdout_access,
    add_split_groups,
    read_holdout_accesses,
)
from reviewer.store.verdicts import read_judge_versions, read_last_revision_times

DatasetSplit = Literal["dev", "test"]


class GroupedTrace(Protocol):
    """The trace attributes that determine its split."""

    @property
    def id(self) -> str: ...

    @property
    def group(self) -> str: ...


def compute_evaluation_mask(
    traces: Sequence[GroupedTrace],
    example_ids: Collection[str],
    prior_accesses: Sequence[HoldoutAccess[int]] = (),
) -> list[bool]:
    """Return, for each of `traces`, whether a judge may be scored on it.

    The groups of the few-shot examples `example_ids` are always excluded. `prior_accesses` are the holdout
    accesses that the judge's author may have learnt from; with any, only the test split remains.
    """
    leaked_groups = get_leaked_groups(prior_accesses) | {
        trace.group for trace in traces if trace.id in example_ids
    }
    return [
        trace.group not in leaked_groups and (not prior_accesses or get_dataset_split(trace.group) == "test")
        for trace in traces
    ]


def get_dataset_split(group: str, leaked_groups: frozenset[str] = frozenset()) -> DatasetSplit:
    """Return the split of `group` by its hash, so that dependent traces share a split.

    A group in `leaked_groups` is always dev.
    """
    return "test" if is_test_group(group) and group not in leaked_groups else "dev"


def get_leaked_groups(accesses: Iterable[HoldoutAccess[int]]) -> frozenset[str]:
    """Return the groups that `accesses` have removed from the test split."""
    return frozenset(group for access in accesses for group in access.spent_groups)


def read_effective_holdout_accesses(project: Project) -> list[HoldoutAccess[int]]:
    """Return the holdout accesses, with `earlier_versions` limited to versions not revised since.

    An imported judge whose verdicts were replaced after an access may have learnt from it.
    """
    accesses = read_holdout_accesses(project.db)
    revision_times = read_last_revision_times(project.db) if accesses else {}
    return [
        replace(
            access,
            earlier_versions=[
                version_id
                for version_id in access.earlier_versions
                if revision_times.get(version_id, "") <= access.at
            ],
        )
        for access in accesses
    ]


def filter_accesses_before_version(
    accesses: Iterable[HoldoutAccess[int]], version_id: int
) -> list[HoldoutAccess[int]]:
    """Return the accesses that the author of `version_id` may have learnt from.

    If there are any, the version is scored on the test split only.
    """
    return [
        access for access in accesses if access.kind != "test" and version_id not in access.earlier_versions
    ]


def record_dev_access(project: Project, criterion_name: str, judge_name: str, subject: str) -> None:
    _record_access(project, "dev", criterion_name, judge_name, subject)


def record_tuning_access(project: Project, criterion_name: str, judge_name: str) -> None:
    """Log that tuning read the dev split. Call this before storing a candidate's version."""
    _record_access(project, "tuning", criterion_name, judge_name)


def record_example_access(
    project: Project, criterion_name: str, judge_name: str, trace_keys: Iterable[int]
) -> None:
    """Log that `trace_keys` became few-shot examples, so no later version is scored on their groups."""
    groups = _read_trace_groups(project, trace_keys)
    _record_access(project, "examples", criterion_name, judge_name, hash_values(groups), groups)


def record_test_evaluation(project: Project, criterion_name: str, judge_name: str, subject: str) -> None:
    _record_access(project, "test", criterion_name, judge_name, subject)


def count_test_evaluations(project: Project, criterion_name: str) -> int:
    """Count the evaluations on the test split for one criterion, over all judges.

    Evaluating many judges on one test split biases the best result upward.
    """
    return sum(
        access.kind == "test" and access.criterion == criterion_name
        for access in read_holdout_accesses(project.db)
    )


def retire_test_split(project: Project) -> None:
    """Move every group labelled so far to dev, so that later judge versions need new labels."""
    groups = _read_trace_groups(project, read_labelled_trace_keys(project.db))
    _record_access(project, "retirement", "", "", hash_values(groups), groups)


def _read_trace_groups(project: Project, trace_keys: Iterable[int]) -> list[str]:
    return sorted({group for _, group in _list_split_groups(project, trace_keys)})


def _list_split_groups(project: Project, trace_keys: Iterable[int]) -> list[tuple[int, str]]:
    keys = set(trace_keys)
    return [(trace.key, trace.group) for trace in load_trace_index(project).summaries if trace.key in keys]


def _record_access(
    project: Project,
    kind: HoldoutAccessKind,
    criterion_name: str,
    judge_name: str,
    subject: str = "",
    leaked_groups: Iterable[str] = (),
) -> None:
    """Log the access, and store the split of the labelled traces so that regrouping cannot move them."""
    split_groups = _list_split_groups(project, read_labelled_trace_keys(project.db))
    with project.db.open_transaction():
        add_split_groups(project.db, split_groups)
        version_ids = [] if kind == "test" else [version.id for version in read_judge_versions(project.db)]
        add_holdout_access(
            project.db,
            HoldoutAccess(
                kind, criterion_name, judge_name, subject, version_ids, list(leaked_groups), get_timestamp()
            ),
        )
