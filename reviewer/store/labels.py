"""Queries for label events, current labels, and the criterion versions that labels refer to."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from reviewer.core.criterion import Criterion
from reviewer.core.label import Label, LabelPurpose
from reviewer.store.database import Database, SqlRow, from_json, get_timestamp, to_json

LABEL_PAGE_SOURCE = "label_events WHERE id IN (SELECT value FROM json_each(?))"
_LABELS_PER_PAGE = 20_000

_LABEL_FIELDS = Label.__struct_fields__
_LABEL_COLUMNS = ", ".join(_LABEL_FIELDS)
_TAGS_INDEX, _TIMESTAMP_INDEX = _LABEL_FIELDS.index("tags"), _LABEL_FIELDS.index("at")
_JSON_OBJECT_ARGUMENTS = ", ".join(
    f"'{name}', "
    + {"tags": "json(tags)"}.get(name, f"json(iif({name}, 'true', 'false'))" if field_type is bool else name)
    for name, field_type in Label.__annotations__.items()
)
_COMMITTED_CONDITION = "batch IS NOT (SELECT id FROM open_batch)"
_decode_labels = msgspec.json.Decoder(list[Label]).decode


def iter_label_pages(db: Database, condition: str, parameters: Sequence[object] = ()) -> Iterator[str]:
    """Yield the ids of the current labels that match `condition`, as JSON arrays, oldest first.

    Each array is the parameter of `LABEL_PAGE_SOURCE`. Events are immutable, so the pages form a consistent
    snapshot without a long read lock that would block a rater's save.
    """
    query = f"SELECT json_group_array(id) FROM labels WHERE {condition}"
    event_ids = sorted(from_json(db.fetch_value(query, parameters), list[int]))
    for start in range(0, len(event_ids), _LABELS_PER_PAGE):
        yield to_json(event_ids[start : start + _LABELS_PER_PAGE])


def add_labels(db: Database, labels: Iterable[Label], batch_id: int = 0) -> int:
    """Append `labels`, skipping those whose uid is stored, and return the number added.

    Call `add_criterion_versions` first for the criteria that they refer to.
    """
    timestamp = get_timestamp()
    return db.execute_many(
        f"INSERT INTO label_events ({_LABEL_COLUMNS}, batch) VALUES ({'?, ' * len(_LABEL_FIELDS)}?)"
        " ON CONFLICT (uid) WHERE uid != '' DO NOTHING",
        [_build_label_row(label, timestamp, batch_id) for label in labels],
    )


def _build_label_row(label: Label, timestamp: str, batch_id: int) -> SqlRow:
    row = [*astuple(label), batch_id]
    row[_TAGS_INDEX] = to_json(label.tags)
    row[_TIMESTAMP_INDEX] = label.at or timestamp
    return tuple(row)


def read_current_labels(
    db: Database,
    *,
    purpose: LabelPurpose | None = "rating",
    criterion_name: str | None = None,
    rater: str | None = None,
    trace_key: int | None = None,
) -> list[Label]:
    """Return the current event per trace, criterion and rater. Skipped and undone labels have no value.

    A filter that is None matches all labels.
    """
    arguments = {"purpose": purpose, "criterion": criterion_name, "rater": rater, "trace": trace_key}
    filters = {column: value for column, value in arguments.items() if value is not None}
    condition = " AND ".join(f"{column} = ?" for column in filters) or "1"
    pages = iter_label_pages(db, condition, list(filters.values()))
    return [
        label for page in pages for label in select_labels(db, f"{LABEL_PAGE_SOURCE} ORDER BY id", [page])
    ]


def select_labels(db: Database, from_clause: str, parameters: list[object]) -> list[Label]:
    """Return the labels selected by `from_clause`, the part of a query after FROM.

    They are fetched as one JSON array, which decodes faster than many rows.
    """
    return _decode_labels(
        db.fetch_value(
            f"SELECT json_group_array(json_object({_JSON_OBJECT_ARGUMENTS}))"
            f" FROM (SELECT * FROM {from_clause})",
            parameters,
        )
    )


def read_labelled_trace_keys(db: Database) -> set[int]:
    return {
        key
        for (key,) in db.fetch_rows(
            "SELECT DISTINCT trace FROM labels WHERE value NOT NULL AND purpose != 'practice'"
        )
    }


def read_rater_events(db: Database, rater: str, trace_key: int, purpose: LabelPurpose) -> list[Label]:
    """Return all events of `rater` on `trace_key` for `purpose`, oldest first."""
    from_clause = (
        f"label_events WHERE rater = ? AND trace = ? AND purpose = ? AND {_COMMITTED_CONDITION} ORDER BY id"
    )
    return select_labels(db, from_clause, [rater, trace_key, purpose])


def read_latest_events(db: Database, rater: str, purposes: Sequence[LabelPurpose], limit: int) -> list[Label]:
    """Return the last `limit` events of `rater`, newest first."""
    id_query = (
        "SELECT id FROM label_events WHERE rater = ? AND purpose IN (SELECT value FROM json_each(?))"
        f" AND {_COMMITTED_CONDITION} ORDER BY id DESC LIMIT ?"
    )
    from_clause = f"label_events WHERE id IN ({id_query}) ORDER BY id DESC"
    return select_labels(db, from_clause, [rater, to_json(purposes), limit])


def find_existing_uids(db: Database, uids: Iterable[str]) -> set[str]:
    query = "SELECT uid FROM label_events WHERE uid != '' AND uid IN (SELECT value FROM json_each(?))"
    return {uid for (uid,) in db.fetch_rows(query, (to_json(list(uids)),))}


class LabelColumns(Struct, frozen=True, array_like=True):
    """One rater's current labels for one criterion and purpose, as columns. The value of a skip is None."""

    criterion: str
    purpose: LabelPurpose
    rater: str
    traces: list[int]
    values: list[str | None]
    blind: list[int]
    seconds: list[float | None]
    at: list[str]

    def keep_blind(self, superseded_labels: Sequence[Label]) -> LabelColumns:
        """Return the blind labels, followed by the earlier blind `superseded_labels` of the same rater."""
        if all(self.blind) and not superseded_labels:
            return self
        rows = [
            *compress(zip(*astuple(self)[3:], strict=True), self.blind),
            *((label.trace, label.value, 1, label.seconds, label.at) for label in superseded_labels),
        ]
        columns = [[row[index] for row in rows] for index in range(len(astuple(self)) - 3)]
        return LabelColumns(self.criterion, self.purpose, self.rater, *columns)


def read_label_columns(db: Database) -> list[LabelColumns]:
    """Return the current answers and skips, excluding practice, with only the fields that statistics use."""
    aggregates = ", ".join(
        f"json_group_array({name})" for name in ("trace", "value", "blind", "seconds", "at")
    )
    group_columns = "criterion, purpose, rater"
    query = (
        f"SELECT json_array({group_columns}, {aggregates}) FROM {LABEL_PAGE_SOURCE} GROUP BY {group_columns}"
    )
    groups: dict[tuple[str, str, str], LabelColumns] = {}
    for page in iter_label_pages(db, "(value NOT NULL OR skipped) AND purpose != 'practice'"):
        for (row,) in db.fetch_rows(query, (page,)):
            columns = from_json(row, LabelColumns)
            key = columns.criterion, columns.purpose, columns.rater
            groups[key] = _concatenate_label_columns(groups[key], columns) if key in groups else columns
    return [groups[key] for key in sorted(groups)]


def read_superseded_blind_labels(db: Database) -> list[Label]:
    """Return the last blind answer behind each current label that is not blind, unless it was retracted."""
    last_blind_id = (
        "SELECT id FROM label_events WHERE trace = labels.trace AND criterion = labels.criterion"
        f" AND +rater = labels.rater AND purpose = labels.purpose AND {_COMMITTED_CONDITION}"
        " AND (blind OR action = 'retract') ORDER BY revision DESC, at DESC, uid DESC, id DESC LIMIT 1"
    )
    return select_labels(
        db,
        f"label_events WHERE value NOT NULL AND id IN (SELECT ({last_blind_id}) FROM labels"
        " WHERE NOT blind AND purpose IN ('rating', 'adjudication') AND (value NOT NULL OR skipped))"
        " ORDER BY id",
        [],
    )


def _concatenate_label_columns(first: LabelColumns, second: LabelColumns) -> LabelColumns:
    columns = (
        earlier + later for earlier, later in zip(astuple(first)[3:], astuple(second)[3:], strict=True)
    )
    return LabelColumns(first.criterion, first.purpose, first.rater, *columns)


def read_verdict_values_by_trace(db: Database, version_id: int) -> dict[int, str | None]:
    """Return the current verdict value by trace key, with None for a judge error."""
    # Reading raw events, where the last one per trace wins, takes a third of the time of the view.
    [columns] = db.fetch_rows(
        "SELECT json_group_array(trace), json_group_array(value) FROM ("
        " SELECT trace, value FROM verdict_events WHERE version = ? AND probe = '' AND run = ''"
        " AND batch IS NOT (SELECT id FROM open_batch) ORDER BY trace, id)",
        (version_id,),
    )
    return dict(zip(*map(msgspec.json.decode, columns), strict=True))


def add_criterion_versions(db: Database, criteria: Iterable[Criterion]) -> None:
    db.execute_many(
        "INSERT INTO wordings VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [
            (criterion.content_hash, criterion.name, criterion.question, to_json(criterion))
            for criterion in criteria
        ],
    )


def read_criterion_versions(db: Database) -> dict[str, Criterion]:
    """Return the stored criterion versions by content hash."""
    rows = db.fetch_rows("SELECT hash, body FROM wordings")
    return {criterion_hash: from_json(body, Criterion) for criterion_hash, body in rows}


def count_labels_by_value(db: Database, criterion_hash: str) -> dict[str, int]:
    """Count the current labels given under `criterion_hash`, by value, excluding practice."""
    return dict(
        db.fetch_rows(
            "SELECT value, count(*) FROM labels"
            " WHERE wording = ? AND value NOT NULL AND purpose != 'practice' GROUP BY value",
            (criterion_hash,),
        )
    )


def list_event_trace_keys(db: Database, criterion_hashes: Iterable[str]) -> list[int]:
    """List the trace key of each label event under `criterion_hashes`, sorted, with duplicates."""
    query = "SELECT trace FROM label_events NOT INDEXED WHERE wording IN (SELECT value FROM json_each(?))"
    return sorted(trace for (trace,) in db.fetch_rows(query, (to_json(list(criterion_hashes)),)))


def add_criterion_equivalence(
    db: Database, criterion_name: str, old_question: str, new_question: str
) -> None:
    """Record that two question texts of `criterion_name` have the same meaning."""
    db.execute_many(
        "INSERT INTO same_meanings VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(criterion_name, old_question, new_question, get_timestamp())],
    )


def read_criterion_equivalences(db: Database, criterion_name: str) -> list[tuple[str, str]]:
    """Return the (earlier, later) question texts that are recorded as having the same meaning."""
    return db.fetch_rows("SELECT earlier, later FROM same_meanings WHERE criterion = ?", (criterion_name,))
