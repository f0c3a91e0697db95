"""Queries for exposures: the traces on which a person has seen a verdict or another person's label."""

from collections.abc import Iterable

from msgspec import Struct

from reviewer.core.text import normalize_text
from reviewer.store.database import Database


class Exposure[TraceRef](Struct, frozen=True, array_like=True):
    """One person's exposure to one trace. `TraceRef` is a key in the store, and an id in a gold set."""

    person: str
    trace: TraceRef
    at: str
    saw_verdict: bool


def add_exposures(db: Database, exposures: Iterable[Exposure[int]]) -> None:
    """Store `exposures`. A stored one keeps its time, and `saw_verdict` is never reset."""
    db.execute_many(
        "INSERT INTO exposures VALUES (?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET saw_verdict = 1 WHERE excluded.saw_verdict AND NOT saw_verdict",
        [
            (normalize_text(exposure.person), exposure.trace, exposure.at, exposure.saw_verdict)
            for exposure in exposures
        ],
    )


def read_exposures(db: Database) -> list[Exposure[int]]:
    rows = db.fetch_rows("SELECT person, trace, at, saw_verdict FROM exposures")
    return [Exposure(person, trace, at, bool(saw_verdict)) for person, trace, at, saw_verdict in rows]


def is_exposed(db: Database, person: str, trace_key: int) -> bool:
    """Return whether `person` has seen a verdict or another person's label on `trace_key`."""
    query = "SELECT 1 FROM exposures WHERE person = ? AND trace = ?"
    return bool(db.fetch_value(query, (normalize_text(person), trace_key)))


def has_seen_verdict(db: Database, person: str, trace_key: int) -> bool:
    query = "SELECT saw_verdict FROM exposures WHERE person = ? AND trace = ?"
    return bool(db.fetch_value(query, (normalize_text(person), trace_key)))


def has_exposed_assignment(db: Database, rater: str) -> bool:
    """Return whether `rater` is exposed to an assigned trace that they have not labelled yet."""
    query = (
        "SELECT 1 FROM exposures CROSS JOIN queues USING (trace)"
        " WHERE person = ?1 AND rater = ?2 AND purpose = 'rating' AND NOT EXISTS ("
        "  SELECT 1 FROM labels WHERE trace = queues.trace AND +rater = ?2 AND purpose = 'rating'"
        "   AND (value NOT NULL OR skipped)) LIMIT 1"
    )
    return bool(db.fetch_value(query, (normalize_text(rater), rater)))
