"""How the traces of imported labels were selected."""

from collections.abc import Iterable, Iterator

from reviewer.core.label import LabelSelection
from reviewer.store.database import Database, read_property, write_property
from reviewer.store.samples import MANUAL_STRATUM

type KeysByStratum = dict[str, list[int]]

_INSERT = "INSERT OR IGNORE INTO label_selections (trace, criterion, selection, batch)"
_UNDECLARED_LABELS = f"""
SELECT DISTINCT trace, criterion FROM labels
WHERE purpose IN ('rating', 'adjudication') AND (value NOT NULL OR skipped)
    AND NOT EXISTS (
        SELECT 1 FROM label_selections WHERE criterion = labels.criterion AND trace = labels.trace
    )
    AND trace NOT IN (
        SELECT trace FROM sampled_traces WHERE probability NOT NULL OR stratum = '{MANUAL_STRATUM}'
    )
"""
_STRATA_PROPERTY = "selection_strata"


def add_selections(
    db: Database, trace_criteria: Iterable[tuple[int, str]], selection: LabelSelection, batch_id: int = 0
) -> int:
    """Record `selection` for each (trace key, criterion name), and return the number of new rows."""
    rows = ((trace_key, criterion, selection, batch_id) for trace_key, criterion in trace_criteria)
    return db.execute_many(f"{_INSERT} VALUES (?, ?, ?, ?)", rows)


def declare_unknown_selections(db: Database, selection: LabelSelection) -> int:
    """Record `selection` for the imported labels that have none, and return the number of new rows."""
    return add_selections(db, db.fetch_rows(_UNDECLARED_LABELS), selection)


def read_selected_traces(db: Database, criterion: str, selection: LabelSelection) -> list[int]:
    """Return the keys of the traces whose imported labels on `criterion` have `selection`.

    A trace of a random sample stays in it when it is also targeted, or a second look at the judge's errors
    would remove them from the sample. Only declaring all traces of that import targeted revokes it.
    """
    rows = db.fetch_rows(
        "SELECT trace, selection, batch FROM label_selections"
        " WHERE criterion = ? AND batch IS NOT (SELECT id FROM open_batch) ORDER BY rowid",
        (criterion,),
    )
    latest_selections = {trace_key: row_selection for trace_key, row_selection, _ in rows}
    random_batches = {
        batch_id
        for trace_key, row_selection, batch_id in rows
        if row_selection == latest_selections[trace_key] == "random"
    }
    random_keys = {
        trace_key
        for trace_key, row_selection, batch_id in rows
        if row_selection == "random" and batch_id in random_batches
    }
    return sorted(random_keys if selection == "random" else latest_selections.keys() - random_keys)


def iter_replaced_verdicts(db: Database, version_id: int) -> Iterator[dict[int, str | None]]:
    """Yield a version's verdict values by trace key, as they were before each import that changed some."""
    values_by_key, revising_batch_id = dict[int, str | None](), None
    for key, value, batch_id in db.fetch_rows(
        "SELECT trace, value, batch FROM verdict_events WHERE version = ? AND probe = '' AND run = ''"
        " AND batch IS NOT (SELECT id FROM open_batch) ORDER BY id",
        (version_id,),
    ):
        if batch_id != revising_batch_id and values_by_key.get(key, value) != value:
            revising_batch_id = batch_id
            yield dict(values_by_key)
        values_by_key[key] = value


def read_selection_strata(db: Database, criterion: str) -> tuple[str, KeysByStratum] | None:
    """Return the judge names and verdict strata that a gold set brought for `criterion`, if any."""
    stored = (read_property(db, _STRATA_PROPERTY) or {}).get(criterion)
    return (stored[0], dict(stored[1])) if stored else None


def write_selection_strata(db: Database, strata_by_criterion: dict[str, tuple[str, KeysByStratum]]) -> None:
    write_property(db, _STRATA_PROPERTY, strata_by_criterion)
