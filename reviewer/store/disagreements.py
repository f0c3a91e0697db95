"""Queries for disagreements between raters."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.json import decode

from reviewer.store.database import Database, to_json

_FULL_KEY_RANGE = (0, 2**62)

# The first pass reads raw events, which is faster than the view and excludes most traces.
_DISAGREEMENTS_CTE = """
WITH doubtful AS MATERIALIZED (
    SELECT trace, criterion FROM label_events
    WHERE purpose = 'rating' AND +criterion IN (SELECT value FROM json_each(?)) AND trace BETWEEN ? AND ?
    GROUP BY trace, criterion HAVING min(value) != max(value)
), splits AS (
    SELECT trace, criterion,
        json_group_array(value) FILTER (WHERE purpose = 'rating') AS given,
        coalesce(
            max(rater) FILTER (WHERE purpose = 'adjudication' AND blind),
            max(rater) FILTER (WHERE purpose = 'adjudication')
        ) AS settled_by,
        max(blind) FILTER (WHERE purpose = 'adjudication') AS is_blind
    FROM doubtful CROSS JOIN labels USING (trace, criterion) WHERE value NOT NULL
    GROUP BY trace, criterion HAVING count(DISTINCT value) FILTER (WHERE purpose = 'rating') > 1
)
"""


class LabelDisagreement(Struct, frozen=True):
    """The differing ratings of one trace on one criterion. `adjudicator` is None until it is adjudicated."""

    trace_key: int
    criterion: str
    values: tuple[str, ...]
    adjudicator: str | None
    is_blind: bool  # has an adjudication that estimates use


def read_label_disagreements(db: Database, criterion_names: Iterable[str]) -> list[LabelDisagreement]:
    rows = db.fetch_rows(
        f"{_DISAGREEMENTS_CTE} SELECT * FROM splits", (to_json(list(criterion_names)), *_FULL_KEY_RANGE)
    )
    return [
        LabelDisagreement(trace, criterion, tuple(decode(values_json)), adjudicator, bool(is_blind))
        for trace, criterion, values_json, adjudicator, is_blind in rows
    ]


def count_unadjudicated_traces(
    db: Database, criterion_names: Iterable[str], key_range: tuple[int, int]
) -> int:
    """Count the traces with an unadjudicated disagreement whose key is in the inclusive `key_range`."""
    count_query = "SELECT count(DISTINCT trace) FROM splits WHERE settled_by IS NULL"
    return int(
        db.fetch_value(f"{_DISAGREEMENTS_CTE} {count_query}", (to_json(list(criterion_names)), *key_range))
    )


def list_adjudicators(db: Database) -> list[str]:
    return [
        name
        for (name,) in db.fetch_rows(
            "SELECT DISTINCT +rater FROM label_events WHERE purpose = 'adjudication'"
        )
    ]
