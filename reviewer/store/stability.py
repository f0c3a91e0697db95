"""Queries for probe results, drift baselines, drift checks and paraphrases."""

from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from reviewer.store.database import Database

StabilityRecordKind = Literal["probes", "flips", "baseline", "drift"]


class StabilityRecord(Struct, frozen=True):
    """One result for one judge version. `body` is JSON."""

    kind: StabilityRecordKind
    judge: str
    criterion: str
    fingerprint: str
    model: str
    basis: str
    at: str
    body: str

    def decode_body[BodyT](self, body_type: type[BodyT]) -> BodyT:
        return msgspec.json.decode(self.body, type=body_type)


_RECORD_COLUMNS = ", ".join(StabilityRecord.__struct_fields__)
_JUDGE_CONDITION = "kind = ? AND judge = ? AND criterion = ?"


def add_stability_records(db: Database, records: Iterable[StabilityRecord]) -> None:
    db.execute_many(
        f"INSERT INTO stability_records ({_RECORD_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        map(astuple, records),
    )


def replace_stability_records(db: Database, records: Iterable[StabilityRecord]) -> None:
    """Store `records`, deleting earlier ones of the same kind and judge version.

    Use it for results that are derived from stored verdicts.
    """
    with db.open_transaction():
        for record in records:
            db.execute(
                f"DELETE FROM stability_records WHERE {_JUDGE_CONDITION} AND fingerprint = ? AND model = ?",
                (record.kind, record.judge, record.criterion, record.fingerprint, record.model),
            )
            add_stability_records(db, [record])


def read_stability_records(
    db: Database, kind: StabilityRecordKind, judge_name: str, criterion_name: str
) -> list[StabilityRecord]:
    """Return the matching records, oldest first."""
    query = f"SELECT {_RECORD_COLUMNS} FROM stability_records WHERE {_JUDGE_CONDITION} ORDER BY id"
    return [StabilityRecord(*row) for row in db.fetch_rows(query, (kind, judge_name, criterion_name))]


def read_latest_stability_record(
    db: Database, kind: StabilityRecordKind, judge_name: str, criterion_name: str
) -> StabilityRecord | None:
    query = (
        f"SELECT {_RECORD_COLUMNS} FROM stability_records WHERE {_JUDGE_CONDITION} ORDER BY id DESC LIMIT 1"
    )
    return next(
        (StabilityRecord(*row) for row in db.fetch_rows(query, (kind, judge_name, criterion_name))), None
    )


def read_stability_records_by_kind(db: Database, kind: StabilityRecordKind) -> list[StabilityRecord]:
    query = f"SELECT {_RECORD_COLUMNS} FROM stability_records WHERE kind = ? ORDER BY id"
    return [StabilityRecord(*row) for row in db.fetch_rows(query, (kind,))]


def add_paraphrases(db: Database, paraphrases: Mapping[str, str]) -> None:
    db.execute_many("INSERT INTO rewrites VALUES (?, ?) ON CONFLICT DO NOTHING", paraphrases.items())


def read_paraphrases(db: Database) -> dict[str, str]:
    return dict(db.fetch_rows("SELECT original, text FROM rewrites ORDER BY original"))
