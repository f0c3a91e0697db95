"""Queries for judge versions and their verdicts."""

from collections.abc import Iterable

from msgspec.structs import astuple

from reviewer.core.verdict import IMPORTED_FINGERPRINT, JudgeVersion, Verdict
from reviewer.store.database import Database, SqlRow, get_timestamp, to_json
from reviewer.store.query_cache import get_cached_result

_VERDICT_COLUMNS = ", ".join(Verdict.__struct_fields__)
_VERSION_COLUMNS = ", ".join(JudgeVersion.__struct_fields__)
_FROM_UNPERTURBED_VERDICTS = "FROM verdicts WHERE version = ? AND probe = '' AND run = ''"
_TRACE_FILTER_CONDITION = "is_pair = ? AND (? OR key IN (SELECT value FROM json_each(?)))"

# The CTE finds the few traces with more than one verdict from the index alone.
_LAST_REVISION_QUERY = """
WITH again AS MATERIALIZED (
    SELECT version, probe, run, trace FROM verdict_events WHERE version = ? AND probe = ''
    GROUP BY run, trace HAVING count(*) > 1
)
SELECT max(new.at) FROM again
CROSS JOIN verdicts AS new USING (version, probe, run, trace)
CROSS JOIN verdict_events AS old USING (version, probe, run, trace)
WHERE old.id < new.id AND old.value != new.value
"""


def ensure_judge_version(
    db: Database,
    judge_name: str,
    criterion_name: str,
    fingerprint: str,
    model: str = "",
    settings: str = "{}",
    batch_id: int = 0,
) -> int:
    """Return the id of this judge version, inserting the version if it is new."""
    identity = (judge_name, criterion_name, fingerprint, model)
    with db.open_transaction():
        db.execute(
            "INSERT INTO judge_versions (judge, criterion, fingerprint, model, first_stored, settings, batch)"
            " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (*identity, get_timestamp(), settings, batch_id),
        )
        condition = "judge = ? AND criterion = ? AND fingerprint = ? AND model = ?"
        return int(db.fetch_value(f"SELECT id FROM judge_versions WHERE {condition}", identity))


def read_judge_versions(db: Database) -> list[JudgeVersion]:
    """Return all versions of all judges, oldest first."""
    committed_condition = "batch IS NOT (SELECT id FROM open_batch)"
    rows = db.fetch_rows(
        f"SELECT {_VERSION_COLUMNS} FROM judge_versions WHERE {committed_condition} ORDER BY id"
    )
    return [JudgeVersion(*row) for row in rows]


def set_version_model(db: Database, version_id: int, model: str) -> None:
    """Set the model of a version that has none because its first verdicts were judge errors."""
    db.execute_many("UPDATE judge_versions SET model = ? WHERE id = ? AND model = ''", [(model, version_id)])


def get_last_verdict_id(db: Database, version_id: int) -> int:
    """Return the id of the version's latest verdict event, or 0. Ids increase over time."""
    return int(
        db.fetch_value("SELECT coalesce(max(id), 0) FROM verdict_events WHERE version = ?", (version_id,))
    )


def add_verdicts(
    db: Database,
    version_id: int,
    verdicts: Iterable[tuple[int, Verdict]],
    probe: str = "",
    run: str = "",
    batch_id: int = 0,
) -> int:
    """Append (trace key, verdict) pairs, and return the number added."""
    timestamp = get_timestamp()
    return db.execute_many(
        f"INSERT INTO verdict_events (version, probe, run, trace, {_VERDICT_COLUMNS}, at, batch)"
        f" VALUES ({'?, ' * (len(Verdict.__struct_fields__) + 5)}?)",
        [
            (version_id, probe, run, trace, *astuple(verdict), timestamp, batch_id)
            for trace, verdict in verdicts
        ],
    )


def read_verdicts(db: Database, version_id: int, probe: str = "", run: str = "") -> dict[int, Verdict]:
    """Return the current verdicts by trace key."""
    rows = db.fetch_rows(
        f"SELECT trace, {_VERDICT_COLUMNS} FROM verdicts WHERE version = ? AND probe = ? AND run = ?",
        (version_id, probe, run),
    )
    return {row[0]: _decode_verdict_row(row[1:]) for row in rows}


def read_verdict(
    db: Database, version_id: int, trace_key: int, probe: str = "", run: str = ""
) -> Verdict | None:
    rows = db.fetch_rows(
        f"SELECT {_VERDICT_COLUMNS} FROM verdicts WHERE version = ? AND probe = ? AND run = ? AND trace = ?",
        (version_id, probe, run, trace_key),
    )
    return _decode_verdict_row(rows[0]) if rows else None


def _decode_verdict_row(row: SqlRow) -> Verdict:
    return Verdict(*row[:-1], escalated=bool(row[-1]))  # type: ignore[misc]


def read_verdict_values_and_scores(
    db: Database, version_id: int, probe: str = ""
) -> list[tuple[int, str | None, float | None]]:
    """Return (trace key, value, score) rows, the only fields that statistics use."""
    return db.fetch_rows(
        "SELECT trace, value, score FROM verdicts WHERE version = ? AND probe = ? AND run = ''",
        (version_id, probe),
    )


def read_verdict_totals(db: Database, version_id: int) -> SqlRow:
    """Return (count, escalated count, cost) of the current verdicts. Cost is None if any cost is unknown."""
    cost_expression = "iif(count(cost) = count(*), total(cost), NULL)"
    return db.fetch_rows(
        f"SELECT count(*), coalesce(sum(escalated), 0), {cost_expression} {_FROM_UNPERTURBED_VERDICTS}",
        (version_id,),
    )[0]


def list_escalated_trace_keys(db: Database, version_id: int) -> list[int]:
    return [
        trace
        for (trace,) in db.fetch_rows(
            f"SELECT trace {_FROM_UNPERTURBED_VERDICTS} AND escalated", (version_id,)
        )
    ]


def list_unjudged_trace_keys(
    db: Database, version_id: int | None, is_pair: bool, trace_keys: Iterable[int] | None, retry_failed: bool
) -> list[int]:
    """List the traces among `trace_keys` (all traces if None) that have no verdict from this version.

    With `retry_failed`, also list those whose verdict is a judge error.
    """
    return [
        key
        for (key,) in db.fetch_rows(
            f"SELECT key FROM traces WHERE {_TRACE_FILTER_CONDITION} AND NOT EXISTS"
            f" (SELECT 1 {_FROM_UNPERTURBED_VERDICTS} AND trace = traces.key AND (value NOT NULL OR NOT ?))",
            (*_build_trace_filter_parameters(is_pair, trace_keys), version_id, retry_failed),
        )
    ]


def count_verdict_outcomes(
    db: Database, version_id: int | None, is_pair: bool, trace_keys: Iterable[int] | None
) -> list[SqlRow]:
    """Return (value, error, count) rows for `trace_keys` (all traces if None).

    Both value and error are None for traces without a verdict.
    """
    return db.fetch_rows(
        "SELECT value, error, count(*) FROM (SELECT key FROM traces WHERE " + _TRACE_FILTER_CONDITION + ")"
        " LEFT JOIN verdict_events AS verdict ON verdict.id ="
        f" (SELECT id {_FROM_UNPERTURBED_VERDICTS} AND trace = key)"
        " GROUP BY value, error ORDER BY count(*) DESC",
        (*_build_trace_filter_parameters(is_pair, trace_keys), version_id),
    )


def _build_trace_filter_parameters(is_pair: bool, trace_keys: Iterable[int] | None) -> SqlRow:
    return is_pair, trace_keys is None, to_json(list(trace_keys or ()))


def count_verdict_events(db: Database, judge_name: str) -> int:
    """Count the verdict events of all versions of `judge_name`."""
    version_query = "SELECT id FROM judge_versions WHERE judge = ?"
    return int(
        db.fetch_value(
            f"SELECT count(*) FROM verdict_events WHERE version IN ({version_query})", (judge_name,)
        )
    )


def list_imported_probes(db: Database, version_id: int) -> list[str]:
    """List the probes for which verdicts of this version were imported."""
    query = (
        "SELECT DISTINCT probe FROM verdict_events"
        " WHERE version = ? AND probe > '' AND run = '' AND batch IS NOT (SELECT id FROM open_batch)"
    )
    return [probe for (probe,) in db.fetch_rows(query, (version_id,))]


def find_traces_judged_since(db: Database, version_id: int, timestamp: str) -> set[int]:
    query = "SELECT trace FROM verdicts WHERE version = ? AND probe = '' AND run = '' AND at > ?"
    return {trace for (trace,) in db.fetch_rows(query, (version_id, timestamp))}


def find_probed_trace_keys(db: Database, version_id: int, probe: str) -> set[int]:
    query = "SELECT DISTINCT trace FROM verdict_events WHERE version = ? AND probe = ?"
    return {trace for (trace,) in db.fetch_rows(query, (version_id, probe))}


def count_verdicts(db: Database, version_id: int) -> tuple[int, int]:
    """Return (traces with a verdict, judge errors) for a version, using only indexes where possible."""
    condition = "version = ?1 AND probe = '' AND run = ''"
    table = "verdicts" if db.fetch_value("SELECT id FROM open_batch") else "verdict_events"
    [(verdict_count, error_count)] = db.fetch_rows(
        f"SELECT (SELECT count(DISTINCT trace) FROM {table} WHERE {condition}),"
        f" (SELECT count(*) FROM verdicts WHERE {condition} AND value IS NULL)",
        (version_id,),
    )
    return verdict_count, error_count


def has_missing_verdicts(db: Database, version_id: int, criterion_name: str, is_pair: bool) -> bool:
    """Return whether a trace that is sampled, or labelled on `criterion_name`, has no verdict."""
    return bool(
        db.fetch_value(
            "SELECT 1 FROM traces WHERE is_pair = ?3 AND NOT EXISTS ("
            "  SELECT 1 FROM verdict_events WHERE version = ?1 AND probe = '' AND run = '' AND trace = key)"
            " AND key IN (SELECT trace FROM sampled_traces UNION ALL SELECT trace FROM label_events"
            "  WHERE criterion = ?2 AND purpose = 'rating') LIMIT 1",
            (version_id, criterion_name, is_pair),
        )
    )


def read_last_revision_times(db: Database) -> dict[int, str]:
    """Return when a verdict last changed its value, by version id, for imported versions only."""

    def run_query() -> dict[int, str]:
        rows = db.fetch_rows("SELECT id FROM judge_versions WHERE fingerprint = ?", (IMPORTED_FINGERPRINT,))
        return {
            version_id: revised_at
            for (version_id,) in rows
            if (revised_at := db.fetch_value(_LAST_REVISION_QUERY, (version_id,)))
        }

    return get_cached_result(db, "last revised", run_query)
