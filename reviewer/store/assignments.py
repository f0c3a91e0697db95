"""Queries for raters and their assignments."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import astuple

from reviewer.config.rubric import Rubric
from reviewer.core.label import Assignment, LabelPurpose
from reviewer.core.text import normalize_text
from reviewer.store.database import Database, SqlRow, read_property, to_json, write_property

QUEUE_REVISION_PROPERTY = "queues_changed"  # project property, incremented on each assignment change
_ASSIGNMENT_COLUMNS = ", ".join(Assignment.__struct_fields__)


def list_raters(db: Database) -> list[str]:
    """List the raters who have an assignment or a rating, sorted by name."""
    has_rating_query = "SELECT 1 FROM labels WHERE rater = ? AND purpose = 'rating' LIMIT 1"
    labelling_raters = (
        name
        for name in _list_distinct_raters(db, "label_events")
        if db.fetch_value(has_rating_query, (name,))
    )
    return sorted({*_list_distinct_raters(db, "assignments"), *labelling_raters}, key=normalize_text)


def _list_distinct_raters(db: Database, table: str) -> list[str]:
    # Skip-scan the index from one name to the next. DISTINCT would read every row.
    rows = db.fetch_rows(
        f"WITH RECURSIVE hop (name) AS (SELECT min(rater) FROM {table} UNION ALL"
        f" SELECT (SELECT min(rater) FROM {table} WHERE rater > name) FROM hop WHERE name NOT NULL)"
        " SELECT name FROM hop WHERE name NOT NULL"
    )
    return [name for (name,) in rows]


def add_assignments(db: Database, assignments: Iterable[Assignment]) -> int:
    """Insert `assignments`, and return how many are new, reinstated or promoted to the `first` role.

    An existing assignment keeps its `swapped` flag and its token.
    """
    return _update_assignments(
        db,
        f"INSERT INTO assignments ({_ASSIGNMENT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET withdrawn = 0, seat = excluded.seat"
        " WHERE withdrawn OR (seat != 'first' AND excluded.seat = 'first')",
        map(astuple, assignments),
    )


def withdraw_assignments(db: Database, assignment_ids: Iterable[int]) -> None:
    _update_assignments(
        db,
        "UPDATE assignments SET withdrawn = 1 WHERE id = ?",
        [(assignment_id,) for assignment_id in assignment_ids],
    )


def _update_assignments(db: Database, sql: str, rows: Iterable[SqlRow]) -> int:
    with db.open_transaction():
        write_property(db, QUEUE_REVISION_PROPERTY, (read_property(db, QUEUE_REVISION_PROPERTY) or 0) + 1)
        return db.execute_many(sql, rows)


def read_assignment(db: Database, assignment_id: int) -> Assignment:
    [row] = db.fetch_rows(f"SELECT {_ASSIGNMENT_COLUMNS} FROM assignments WHERE id = ?", (assignment_id,))
    return Assignment(*row)


def read_assignments(db: Database, rater: str, *, practice: bool = False) -> dict[int, Assignment]:
    """Return the assignments of `rater` by id, including those that await a disagreement."""
    condition = "position < 0" if practice else "position >= 0"
    rows = db.fetch_rows(
        f"SELECT id, {_ASSIGNMENT_COLUMNS} FROM assignments"
        f" WHERE rater = ? AND {condition} AND NOT withdrawn ORDER BY position",
        (rater,),
    )
    return {row[0]: Assignment(*row[1:]) for row in rows}


def read_assignment_tokens(db: Database, rater: str) -> dict[int, str]:
    """Return the pack token of each assignment of `rater`, including withdrawn ones, by assignment id."""
    return dict(db.fetch_rows("SELECT id, token FROM assignments WHERE rater = ?", (rater,)))


def find_assignment_ids(
    db: Database, rater: str, trace_keys: Iterable[int]
) -> dict[tuple[int, LabelPurpose], int]:
    """Return the ids of the assignments of `rater` on `trace_keys`, by (trace key, purpose)."""
    rows = db.fetch_rows(
        "SELECT trace, purpose, id FROM assignments"
        " WHERE rater = ? AND trace IN (SELECT value FROM json_each(?))",
        (rater, to_json(list(trace_keys))),
    )
    return {(trace, purpose): assignment_id for trace, purpose, assignment_id in rows}


def get_next_queue_position(db: Database, rater: str) -> int:
    return int(
        db.fetch_value(
            "SELECT max(position, 0) + 1 FROM assignments WHERE rater = ? ORDER BY position DESC LIMIT 1",
            (rater,),
        )
        or 0
    )


def list_queued_assignment_ids(db: Database, rater: str, rubric: Rubric) -> list[int]:
    """List the assignment ids of `rater` in queue order, excluding traces with no applicable criterion."""
    excluded_is_pair = [is_pair for is_pair in (0, 1) if not rubric.list_applicable_criteria(bool(is_pair))]
    queue_query = (
        "SELECT id FROM queues WHERE rater = ? AND trace NOT IN"
        " (SELECT key FROM trace_rows WHERE is_pair = ?) ORDER BY position"
    )
    return msgspec.json.decode(
        db.fetch_value(
            f"SELECT json_group_array(id) FROM ({queue_query})", (rater, next(iter(excluded_is_pair), None))
        ),
        type=list[int],
    )


def read_completed_assignments(db: Database, rater: str, rubric: Rubric) -> dict[int, bool]:
    """Map the id of each assignment with an answer or a skip on every criterion to whether it has a skip."""
    single_names, pair_names = list_criterion_names(rubric)
    return dict(
        db.fetch_rows(
            "SELECT asked.id, given.skipped FROM ("
            "  SELECT trace, purpose, count(*) AS criteria, max(skipped) AS skipped FROM labels"
            "  WHERE rater = ?1 AND (value NOT NULL OR skipped)"
            "   AND +criterion IN (SELECT value FROM json_each(?2)) GROUP BY trace, purpose"
            " ) AS given CROSS JOIN assignments AS asked USING (trace, purpose)"
            " CROSS JOIN trace_rows ON key = given.trace"
            " WHERE asked.rater = ?1 AND criteria >= iif(is_pair, ?3, ?4)",
            (rater, to_json(single_names + pair_names), len(pair_names), len(single_names)),
        )
    )


def list_criterion_names(rubric: Rubric) -> tuple[list[str], list[str]]:
    """Return the names of the criteria for single traces, and of those for pairs."""
    return (
        [criterion.name for criterion in rubric.list_applicable_criteria(False)],
        [criterion.name for criterion in rubric.list_applicable_criteria(True)],
    )


def find_swapped_raters(db: Database, trace_key: int, raters: Iterable[str]) -> set[str]:
    """Return the subset of `raters` who see this trace with outputs A and B swapped."""
    rows = db.fetch_rows(
        "SELECT rater FROM assignments WHERE rater IN (SELECT value FROM json_each(?))"
        " AND trace = ? AND purpose = 'rating' AND swapped",
        (to_json(list(raters)), trace_key),
    )
    return {rater for (rater,) in rows}


def count_raters_by_trace(db: Database) -> dict[int, int]:
    """Return the number of assigned raters by trace key."""
    return dict(db.fetch_rows("SELECT trace, count(*) FROM queues WHERE purpose = 'rating' GROUP BY trace"))


def read_all_third_opinions(db: Database) -> set[tuple[int, str]]:
    """Return the (trace key, rater) of each third-rater assignment, including those from a gold set.

    Inter-rater agreement must exclude these labels.
    """
    restored_assignments = {(key, rater) for key, rater in read_property(db, "third_opinions") or []}
    return restored_assignments | set(
        db.fetch_rows("SELECT trace, rater FROM assignments WHERE seat != 'first'")
    )
