"""Assign traces to raters, reassign unfinished traces, and report rater progress."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, cycle
from math import comb
from random import Random

from msgspec import Struct

from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.label import (
    DECOY_FRACTION,
    Assignment,
    AssignmentRole,
    LabelPurpose,
    Overlap,
    count_initial_raters,
    normalize_rater_names,
)
from reviewer.core.next_action import NextAction
from reviewer.features.project.project import Project
from reviewer.store import assignments
from reviewer.store.database import get_timestamp
from reviewer.store.exposures import Exposure, add_exposures, has_exposed_assignment
from reviewer.store.progress_counts import EMPTY_RATER_COUNTS, count_progress
from reviewer.store.samples import read_sampled_trace_keys

type RaterGroup = tuple[str, ...]
type RaterAllocation = dict[int, AssignmentRole]  # one rater's role by trace key

ASSIGNMENTS_PER_TRANSACTION = 10_000
_TRANSACTION_PAUSE_SECONDS = 0.02  # lets a blocked rater acquire the write lock
_MAX_RATER_GROUP_COUNT = 500


class RaterProgress(Struct, frozen=True):
    """One rater's trace counts. Practice is excluded, and hidden repeats count as separate traces."""

    rater: str
    assigned: int
    done: int  # of those assigned, answered or skipped on every criterion
    skipped: int
    labelled: int  # with a value from this rater, including imported labels
    blind: bool  # has seen results for no trace that they have yet to label

    @property
    def remaining_count(self) -> int:
        return self.assigned - self.done


def list_raters(project: Project) -> list[str]:
    return assignments.list_raters(project.db)


def list_rater_progress(project: Project) -> list[RaterProgress]:
    return count_progress_and_disagreements(project)[0]


def count_progress_and_disagreements(project: Project) -> tuple[list[RaterProgress], int]:
    """Return each rater's progress and the number of open disagreements, from one pass over the labels."""
    db, counts = project.db, count_progress(project.db, project.rubric)
    raters = [
        RaterProgress(
            rater, *counts.raters.get(rater, EMPTY_RATER_COUNTS), blind=not has_exposed_assignment(db, rater)
        )
        for rater in list_raters(project)
    ]
    return raters, counts.splits


def count_open_disagreements(project: Project) -> int:
    """Count the traces with a disagreement that has not been adjudicated."""
    return count_progress(project.db, project.rubric).splits


def require_rater(project: Project, rater_name: str) -> str:
    """Return the stored spelling of `rater_name`. Raise `ReviewerError` if the rater is unknown."""
    known_raters = list_raters(project)
    if not known_raters:
        raise ReviewerError(
            f"Unknown rater {rater_name!r}: this project has no raters yet.",
            t"Sample and assign traces with {NextAction('sample', 100, '--raters', 'ana,ben')}.",
        )
    [rater] = normalize_rater_names([rater_name], known_raters)
    if rater not in known_raters:
        raise make_unknown_name_error("rater", rater_name, known_raters)
    return rater


def record_exposure(
    project: Project, rater_name: str, trace_keys: Iterable[int], *, saw_verdict: bool = True
) -> None:
    """Record that `rater_name` has seen results for `trace_keys`, so that later labels there are not blind.

    Call it before showing the results. Without `saw_verdict`, they are only labels, and an adjudication
    remains blind.
    """
    timestamp = get_timestamp()
    add_exposures(project.db, (Exposure(rater_name, key, timestamp, saw_verdict) for key in trace_keys))


class ReassignmentResult(Struct, frozen=True):
    """The result of adding raters or reassigning traces."""

    assigned: dict[str, int]  # new traces, by rater
    dropped: int = 0  # unfinished traces that every target rater already has


def assign_traces(
    project: Project,
    trace_keys: Sequence[int],
    raters: Sequence[str],
    *,
    overlap: Overlap = "all",
    repeat_fraction: float = 0.0,
    seed: int = 0,
    on_first_transaction: Callable[[], None] = lambda: None,
) -> dict[str, int]:
    """Assign `trace_keys` to `raters`, and return the number of new traces by rater.

    `repeat_fraction` is the fraction of traces that a rater gets twice. Large assignments are written in
    several transactions, between which raters can save. Each holds all assignments for a random subset of the
    traces. `on_first_transaction` is called inside the first one.
    """
    db, random = project.db, Random(f"assign {seed}")
    names = normalize_rater_names(raters, assignments.list_raters(db))
    allocations = _allocate_traces(trace_keys, names, overlap, random)
    new_assignments = [
        assignment
        for name in names
        for assignment in _build_assignments(project, name, allocations[name], repeat_fraction, random)
    ]
    added_counts: Counter[str] = Counter()
    for index, chunk in enumerate(_partition_assignments(new_assignments, random)):
        if index:
            time.sleep(_TRANSACTION_PAUSE_SECONDS)
        with db.open_transaction():
            if not index:
                on_first_transaction()
            for name in names:
                rater_assignments = [assignment for assignment in chunk if assignment.rater == name]
                added_counts[name] += _save_assignments(project, rater_assignments)
    return {name: added_counts[name] for name in names}


def _partition_assignments(new_assignments: list[Assignment], random: Random) -> list[list[Assignment]]:
    chunks: list[list[Assignment]] = [
        [] for _ in range(len(new_assignments) // ASSIGNMENTS_PER_TRANSACTION + 1)
    ]
    chunk_by_trace = dict(
        zip(_shuffle_items({assignment.trace for assignment in new_assignments}, random), cycle(chunks))
    )
    for assignment in new_assignments:
        chunk_by_trace[assignment.trace].append(assignment)
    return chunks


def add_raters(project: Project, raters: Sequence[str], trace_count: int | None = None) -> ReassignmentResult:
    """Assign to each of `raters` all sampled traces, or the `trace_count` that have the fewest raters."""
    added_counts = {}
    with project.db.open_transaction():
        for name in normalize_rater_names(raters, assignments.list_raters(project.db)):
            rater_counts = Counter(assignments.count_raters_by_trace(project.db))
            population = read_sampled_trace_keys(project.db) | rater_counts.keys()
            if not population:
                raise ReviewerError(
                    "No traces are sampled yet.",
                    t"Sample some with {NextAction('sample', 100, '--raters', name)}.",
                )
            random = Random(f"add {name}")
            assigned_keys = {
                trace for trace, role in _read_allocation(project, name).items() if role == "first"
            }
            selected_keys = sorted(
                _shuffle_items(sorted(population - assigned_keys), random), key=rater_counts.__getitem__
            )[:trace_count]
            added_counts[name] = _enqueue_allocation(
                project, name, dict.fromkeys(selected_keys, "first"), random
            )
    return ReassignmentResult(added_counts)


def reassign_traces(project: Project, source_rater: str, target_raters: Sequence[str]) -> ReassignmentResult:
    """Distribute the unfinished traces of `source_rater` among `target_raters`. Existing labels remain."""
    db = project.db
    with db.open_transaction():
        source_rater = require_rater(project, source_rater)
        names = normalize_rater_names(target_raters, assignments.list_raters(db))
        if source_rater in names:
            raise ReviewerError(
                f"Cannot reassign traces from {source_rater} to the same rater.", "Name another rater."
            )
        completed = assignments.read_completed_assignments(db, source_rater, project.rubric)
        unfinished = {
            assignment_id: assignment
            for assignment_id, assignment in assignments.read_assignments(db, source_rater).items()
            if assignment_id not in completed
        }
        assignments.withdraw_assignments(db, unfinished)
        ratings = [assignment for assignment in unfinished.values() if assignment.purpose == "rating"]
        allocations = _distribute_assignments(
            ratings, {name: _read_allocation(project, name) for name in names}
        )
        random = Random(f"hand on {source_rater}")
        added_counts = {name: _enqueue_allocation(project, name, allocations[name], random) for name in names}
    required_keys = {assignment.trace for assignment in ratings if assignment.seat == "first"}
    return ReassignmentResult(added_counts, len(required_keys.difference(*allocations.values())))


def _read_allocation(project: Project, rater: str) -> RaterAllocation:
    rater_assignments = assignments.read_assignments(project.db, rater).values()
    return {
        assignment.trace: assignment.seat
        for assignment in rater_assignments
        if assignment.purpose == "rating"
    }


def _distribute_assignments(
    unfinished_assignments: Iterable[Assignment], current_allocations: dict[str, RaterAllocation]
) -> dict[str, RaterAllocation]:
    allocations: dict[str, RaterAllocation] = {name: {} for name in current_allocations}
    for assignment in unfinished_assignments:
        candidates = [
            name for name in current_allocations if assignment.trace not in current_allocations[name]
        ]
        if not candidates and assignment.seat == "first":
            candidates = [
                name for name in current_allocations if current_allocations[name][assignment.trace] != "first"
            ]
        if candidates:
            least_loaded_rater = min(candidates, key=lambda name: len(allocations[name]))
            allocations[least_loaded_rater][assignment.trace] = assignment.seat
    return allocations


def _allocate_traces(
    trace_keys: Sequence[int], raters: list[str], overlap: Overlap, random: Random
) -> dict[str, RaterAllocation]:
    group_size = count_initial_raters(overlap, len(raters))
    allocations: dict[str, RaterAllocation] = defaultdict(dict)
    third_rater_counts: Counter[str] = Counter()
    for trace, group in zip(
        _shuffle_items(trace_keys, random), cycle(_order_rater_groups(raters, group_size, random))
    ):
        for name in group:
            allocations[name][trace] = "first"
        if overlap == "2+1":
            third_rater = min(
                (name for name in raters if name not in group), key=third_rater_counts.__getitem__
            )
            third_rater_counts[third_rater] += 1
            allocations[third_rater][trace] = "decoy" if random.random() < DECOY_FRACTION else "third"
    return allocations


def _order_rater_groups(raters: list[str], group_size: int, random: Random) -> list[RaterGroup]:
    """Return each rater group once, ordered so that the load is balanced in every prefix."""
    remaining_groups = _shuffle_items(_list_rater_groups(raters, group_size, random), random)
    load: Counter[str] = Counter()
    ordered_groups = []
    while remaining_groups:
        group = min(remaining_groups, key=lambda group: sum(map(load.__getitem__, group)))
        remaining_groups.remove(group)
        load.update(group)
        ordered_groups.append(group)
    return ordered_groups


def _list_rater_groups(raters: list[str], group_size: int, random: Random) -> list[RaterGroup]:
    if comb(len(raters), group_size) <= _MAX_RATER_GROUP_COUNT:
        return list(combinations(raters, group_size))
    # Too many combinations to list. All rotations of a random group still give each rater the same load.
    patterns = [
        random.sample(range(len(raters)), group_size)
        for _ in range(_MAX_RATER_GROUP_COUNT // len(raters) + 1)
    ]
    offsets = range(len(raters))
    return [
        tuple(raters[(index + offset) % len(raters)] for index in pattern)
        for pattern in patterns
        for offset in offsets
    ]


def _enqueue_allocation(project: Project, rater: str, allocation: RaterAllocation, random: Random) -> int:
    return _save_assignments(project, _build_assignments(project, rater, allocation, 0, random))


def _build_assignments(
    project: Project, rater: str, allocation: RaterAllocation, repeat_fraction: float, random: Random
) -> list[Assignment]:
    """Build assignments for the end of the queue of `rater`, in random order, with half the pairs swapped."""
    order = _order_with_repeats(allocation, repeat_fraction, random)
    swap_flags = _shuffle_items([bool(index % 2) for index in range(len(order) + 1)], random)
    first_position = assignments.get_next_queue_position(project.db, rater)
    return [
        Assignment(rater, trace, purpose, first_position + index, swap_flags[index], allocation[trace])
        for index, (trace, purpose) in enumerate(order)
    ]


def _save_assignments(project: Project, new_assignments: list[Assignment]) -> int:
    """Store `new_assignments`, and return the number added with the `first` role, which are pending now."""
    new_assignments.sort(key=lambda assignment: assignment.trace)  # inserts are faster in index order
    deferred = (assignment for assignment in new_assignments if assignment.seat != "first")
    immediate = (assignment for assignment in new_assignments if assignment.seat == "first")
    assignments.add_assignments(project.db, deferred)
    return assignments.add_assignments(project.db, immediate)


def _order_with_repeats(
    allocation: RaterAllocation, repeat_fraction: float, random: Random
) -> list[tuple[int, LabelPurpose]]:
    """Shuffle the traces, and repeat the earliest ones, each at least a third of the queue later."""
    order = _shuffle_items(allocation, random)
    repeatable = [(index, trace) for index, trace in enumerate(order) if allocation[trace] == "first"]
    repeat_count = max(1, round(repeat_fraction * len(repeatable))) if repeat_fraction else 0
    entries: list[tuple[float, int, LabelPurpose]] = [
        (index, trace, "rating") for index, trace in enumerate(order)
    ]
    for index, trace in repeatable[:repeat_count]:
        min_position = index + len(order) / 3
        entries.append((random.uniform(min_position, max(min_position, len(order))), trace, "repeat"))
    return [(trace, purpose) for _, trace, purpose in sorted(entries)]


def _shuffle_items[ItemT](items: Iterable[ItemT], random: Random) -> list[ItemT]:
    shuffled = list(items)
    random.shuffle(shuffled)
    return shuffled
