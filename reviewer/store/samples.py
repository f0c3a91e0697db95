"""Queries for samples and their designs, and the access log of the dev and test splits."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from reviewer.store.database import Database, from_json, read_property, to_json, write_property

MANUAL_STRATUM = "hand-picked"
MANUAL_ALREADY_LABELLED_STRATUM = "hand-picked, already labelled"

HoldoutAccessKind = Literal["dev", "tuning", "examples", "retirement", "test"]


class StoredSample[TraceRef](Struct, frozen=True):
    """One sample. `TraceRef` is a trace key in the store, and a trace id in a gold set."""

    drawn_at: str
    seed: int
    design: dict[str, Any]
    strata: dict[str, list[TraceRef]]  # the population at sampling time; empty for a manual sample
    drawn: list[tuple[TraceRef, str, float | None]]  # trace, stratum, inclusion probability


def add_sample(db: Database, sample: StoredSample[int]) -> None:
    with db.open_transaction():
        sample_id = db.fetch_value(
            "INSERT INTO samples (drawn_at, seed, design) VALUES (?, ?, ?) RETURNING id",
            (sample.drawn_at, sample.seed, to_json(sample.design)),
        )
        db.execute_many(
            "INSERT INTO sample_strata VALUES (?, ?, ?)",
            [(sample_id, name, to_json(members)) for name, members in sample.strata.items()],
        )
        db.execute_many(
            "INSERT INTO sampled_traces VALUES (?, ?, ?, ?)", [(sample_id, *row) for row in sample.drawn]
        )


def read_samples(db: Database) -> list[StoredSample[int]]:
    """Return all samples, oldest first."""
    strata_query = "SELECT name, members FROM sample_strata WHERE sample = ? ORDER BY name"
    traces_query = "SELECT trace, stratum, probability FROM sampled_traces WHERE sample = ? ORDER BY trace"
    return [
        StoredSample(
            drawn_at,
            seed,
            from_json(design, dict),
            {
                name: from_json(members, list[int])
                for name, members in db.fetch_rows(strata_query, (sample_id,))
            },
            db.fetch_rows(traces_query, (sample_id,)),
        )
        for sample_id, drawn_at, seed, design in db.fetch_rows("SELECT * FROM samples ORDER BY id")
    ]


def list_ineligible_traces(db: Database, sample: StoredSample[int]) -> list[int]:
    """List the keys of the traces that `sample` could not draw, although they are in its strata.

    A format 1 sample, whose design has no `test_only` key, excluded every trace that was already labelled.
    """
    if not sample.design or "test_only" in sample.design:
        return []
    query = (
        "SELECT DISTINCT trace FROM label_events"
        " WHERE action = 'import' AND value NOT NULL AND at < ? AND batch IS NOT (SELECT id FROM open_batch)"
    )
    return [key for (key,) in db.fetch_rows(query, (sample.drawn_at,))]


def count_samples(db: Database) -> int:
    return int(db.fetch_value("SELECT count(*) FROM samples"))


def read_sampled_trace_keys(db: Database) -> set[int]:
    return {key for (key,) in db.fetch_rows("SELECT trace FROM sampled_traces")}


def list_traces_after_imported_labels(db: Database) -> list[int]:
    """List the keys of the traces imported after the unsampled labels, which do not represent them."""
    batch_id = _get_last_unsampled_label_batch(db)
    if not batch_id:
        return []
    later_keys = [key for (key,) in db.fetch_rows("SELECT key FROM traces WHERE batch > ?", (batch_id,))]
    restored = read_property(db, "later_than_imported_labels")
    return later_keys + restored["traces"] if restored and restored["batch"] >= batch_id else later_keys


def restore_traces_after_imported_labels(db: Database, trace_keys: list[int]) -> None:
    """Record `trace_keys` as imported after the unsampled labels.

    A gold set loads all its traces in one batch, so the original import order is stored separately.
    """
    restored = {"batch": _get_last_unsampled_label_batch(db), "traces": trace_keys}
    write_property(db, "later_than_imported_labels", restored)


def group_traces_by_label_import(db: Database) -> dict[str, list[int]]:
    """Return the keys of the traces imported between two imports of unsampled labels, by stratum name."""
    batch_ids, keys_by_stratum = _list_unsampled_label_batches(db), dict[str, list[int]]()
    if len(batch_ids) > 1:
        query = "SELECT key, batch FROM traces WHERE batch > ? AND batch <= ? ORDER BY batch"
        for key, batch_id in db.fetch_rows(query, (batch_ids[0], batch_ids[-1])):
            name = f"imported after label import {bisect_left(batch_ids, batch_id)}"
            keys_by_stratum.setdefault(name, []).append(key)
    return keys_by_stratum


def _get_last_unsampled_label_batch(db: Database) -> int:
    return max(_list_unsampled_label_batches(db), default=0)


def _list_unsampled_label_batches(db: Database) -> list[int]:
    """List, in ascending order, the batches that gave an unsampled trace its first blind label."""
    rows = db.fetch_rows(
        "SELECT DISTINCT first FROM (SELECT min(batch) AS first FROM label_events"
        " WHERE purpose = 'rating' AND blind AND batch IS NOT (SELECT id FROM open_batch)"
        " AND trace NOT IN (SELECT trace FROM label_selections"
        "  GROUP BY trace HAVING min(selection) = 'targeted')"
        " AND trace NOT IN (SELECT trace FROM sampled_traces WHERE stratum != ?) GROUP BY trace)",
        (MANUAL_ALREADY_LABELLED_STRATUM,),
    )
    return sorted(batch_id for (batch_id,) in rows if batch_id)


class HoldoutAccess[VersionRef](Struct, frozen=True):
    """One logged access to the dev or test split.

    `VersionRef` is a judge version's id in the store, and its judge and criterion in a gold set.
    """

    kind: HoldoutAccessKind
    criterion: str
    judge: str
    subject: str
    earlier_versions: list[VersionRef]
    spent_groups: list[str]
    at: str


def add_holdout_access(db: Database, access: HoldoutAccess[int]) -> None:
    json_columns = to_json(access.earlier_versions), to_json(access.spent_groups)
    db.execute_many(
        "INSERT INTO looks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(access.kind, access.criterion, access.judge, access.subject, *json_columns, access.at)],
    )


def read_holdout_accesses(db: Database) -> list[HoldoutAccess[int]]:
    return [
        HoldoutAccess(
            kind,
            criterion,
            judge,
            subject,
            from_json(versions, list[int]),
            from_json(groups, list[str]),
            timestamp,
        )
        for _, kind, criterion, judge, subject, versions, groups, timestamp in db.fetch_rows(
            "SELECT * FROM looks ORDER BY id"
        )
    ]


def add_split_groups(db: Database, groups: Iterable[tuple[int, str]]) -> None:
    """Store the (trace key, group) pairs that fix the split of traces. A stored pair is never replaced."""
    db.execute_many("INSERT OR IGNORE INTO split_groups VALUES (?, ?)", groups)


def restore_format_1_split_groups(db: Database) -> None:
    """Fix the split that format 1 data implies, as the migration to format 2 does."""
    add_split_groups(db, db.fetch_rows("SELECT * FROM format_1_split_groups"))


def read_split_groups(db: Database) -> dict[int, str]:
    return dict(db.fetch_rows("SELECT trace, group_hash FROM split_groups"))
