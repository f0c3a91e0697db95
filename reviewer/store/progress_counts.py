"""Counts of rater progress and open disagreements, cached per block of traces.

Only blocks with new labels are recounted. Each block is read in a short query of its own, so that counting a
large project never blocks a rater's save.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from reviewer.config.rubric import Rubric
from reviewer.core.errors import ReviewerError
from reviewer.store.assignments import QUEUE_REVISION_PROPERTY, list_criterion_names
from reviewer.store.database import Database, read_property, to_json, write_property
from reviewer.store.disagreements import count_unadjudicated_traces

TRACES_PER_BLOCK = 64
MIN_BLOCKS_TO_CACHE = 20  # recounting fewer blocks is faster than writing the cache
_PROGRESS_CACHE_PROPERTY = "tallies"

_QUEUE_PROGRESS_QUERY = """
WITH asked AS MATERIALIZED (
    SELECT rater, (
        SELECT iif(count(*) >= iif(is_pair, ?4, ?5), max(skipped), NULL) FROM labels
        WHERE trace = queues.trace AND +rater = queues.rater AND purpose = queues.purpose
            AND (value NOT NULL OR skipped) AND +criterion IN (SELECT value FROM json_each(?3))
    ) AS skipped -- NULL until the trace is finished
    FROM queues CROSS JOIN trace_rows ON key = queues.trace
    WHERE trace BETWEEN ?1 AND ?2 AND position >= 0 AND iif(is_pair, ?4, ?5)
)
SELECT rater, count(*), count(skipped), coalesce(sum(skipped), 0) FROM asked GROUP BY rater
"""
_LABELLED_COUNT_QUERY = """
SELECT rater, count(DISTINCT trace) FROM labels
WHERE trace BETWEEN ? AND ? AND purpose = 'rating' AND value NOT NULL GROUP BY +rater
"""

RaterCounts = tuple[int, int, int, int]  # traces assigned, done, skipped and labelled
EMPTY_RATER_COUNTS: RaterCounts = (0, 0, 0, 0)


class ProgressCounts(Struct, frozen=True, array_like=True):
    """The trace counts of each rater, and the number of open disagreements."""

    raters: dict[str, RaterCounts]
    splits: int  # traces with an unadjudicated disagreement


class _CachedProgress(Struct):
    basis: str  # cache key: every input of the counts except labels
    last_event: int
    blocks: dict[int, ProgressCounts]


def count_progress(db: Database, rubric: Rubric) -> ProgressCounts:
    """Return the project's progress counts, recounting only the blocks whose cached counts are stale."""
    # Read these first, so that events written during the count are recounted by the next call.
    cache_key, last_event_id = _build_cache_key(db, rubric), _get_last_event_id(db)
    cached = _read_progress_cache(db)
    blocks, stale_blocks = (
        (cached.blocks, _list_modified_blocks(db, cached.last_event))
        if cached.basis == cache_key
        else ({}, _list_all_blocks(db))
    )
    blocks |= {block: _count_block_progress(db, rubric, block) for block in stale_blocks}
    if len(stale_blocks) >= MIN_BLOCKS_TO_CACHE:
        _write_progress_cache(db, _CachedProgress(cache_key, last_event_id, blocks))
    return _sum_progress_counts(list(blocks.values()))


def _build_cache_key(db: Database, rubric: Rubric) -> str:
    criterion_names = list_criterion_names(rubric)
    last_batch_id = db.fetch_value("SELECT max(id) FROM batches WHERE finished_at NOT NULL")
    return to_json(
        [TRACES_PER_BLOCK, criterion_names, last_batch_id, read_property(db, QUEUE_REVISION_PROPERTY)]
    )


def _get_last_event_id(db: Database) -> int:
    # An open batch may be discarded, and its ids reused.
    committed_query = "SELECT id FROM label_events WHERE batch IS NOT (SELECT id FROM open_batch)"
    return int(db.fetch_value(f"{committed_query} ORDER BY id DESC LIMIT 1") or 0)


def _list_all_blocks(db: Database) -> list[int]:
    return list(range((db.fetch_value("SELECT max(key) FROM trace_rows") or 0) // TRACES_PER_BLOCK + 1))


def _list_modified_blocks(db: Database, after_event_id: int) -> list[int]:
    rows = db.fetch_rows(
        "SELECT DISTINCT trace / ? FROM label_events NOT INDEXED WHERE id > ?",
        (TRACES_PER_BLOCK, after_event_id),
    )
    return [block for (block,) in rows]


def _count_block_progress(db: Database, rubric: Rubric, block_index: int) -> ProgressCounts:
    key_range = (block_index * TRACES_PER_BLOCK, (block_index + 1) * TRACES_PER_BLOCK - 1)
    single_names, pair_names = list_criterion_names(rubric)
    parameters = (*key_range, to_json(single_names + pair_names), len(pair_names), len(single_names))
    rows = db.fetch_rows(_QUEUE_PROGRESS_QUERY, parameters)
    labelled_counts: dict[str, int] = dict(db.fetch_rows(_LABELLED_COUNT_QUERY, key_range))
    raters = {rater: (0, 0, 0, labelled) for rater, labelled in labelled_counts.items()}
    for rater, assigned, done, skipped in rows:
        raters[rater] = (assigned, done, skipped, labelled_counts.get(rater, 0))
    return ProgressCounts(raters, count_unadjudicated_traces(db, rubric.criteria, key_range))


def _sum_progress_counts(block_counts: list[ProgressCounts]) -> ProgressCounts:
    counts_by_rater: dict[str, list[RaterCounts]] = {}
    for block in block_counts:
        for rater, counts in block.raters.items():
            counts_by_rater.setdefault(rater, []).append(counts)
    raters = {rater: tuple(map(sum, zip(*counts, strict=True))) for rater, counts in counts_by_rater.items()}
    return ProgressCounts(
        msgspec.convert(raters, dict[str, RaterCounts]), sum(block.splits for block in block_counts)
    )


def _read_progress_cache(db: Database) -> _CachedProgress:
    cache_json = db.fetch_value("SELECT value FROM project WHERE name = ?", (_PROGRESS_CACHE_PROPERTY,))
    return msgspec.json.decode(cache_json, type=_CachedProgress) if cache_json else _CachedProgress("", 0, {})


def _write_progress_cache(db: Database, cached_progress: _CachedProgress) -> None:
    """Write the cache without waiting. If the database is locked or read-only, the next call recounts."""
    previous_timeout, db.busy_timeout_seconds = db.busy_timeout_seconds, 0
    with suppress(ReviewerError):
        write_property(db, _PROGRESS_CACHE_PROPERTY, cached_progress)
    db.busy_timeout_seconds = previous_timeout
