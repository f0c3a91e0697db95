"""The pack file format: one rater's items and labels in a separate SQLite file.

Each row is JSON with a checksum, to detect corruption in transit. A pack comes from another machine, so no
row is read until its schema is verified to match exactly.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from reviewer.config.labelling_settings import LabellingSettings
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.labelling_item import BlindLabel, LabellingItem
from reviewer.core.next_action import NextAction
from reviewer.store.database import Database

PACK_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RVWP")
_SCHEMA_STATEMENTS = (
    "CREATE TABLE cover (id INTEGER PRIMARY KEY, body BLOB NOT NULL, checksum BLOB NOT NULL)",
    "CREATE TABLE cards (id INTEGER PRIMARY KEY, body BLOB NOT NULL, checksum BLOB NOT NULL)",
    "CREATE TABLE answers (id INTEGER PRIMARY KEY, body BLOB NOT NULL, checksum BLOB NOT NULL)",
)
_ITEMS_PER_PAGE = 200


class PackItemInfo(Struct, frozen=True, array_like=True):
    """The header's entry for one item."""

    token: str
    criteria: int  # number of labels needed to complete the item
    is_practice: bool


class PackHeader(Struct, frozen=True):
    """The project, rater, criteria, settings and item index of a pack."""

    project: str  # a random id
    rater: str
    criteria: dict[str, Criterion]
    settings: LabellingSettings
    slots: tuple[PackItemInfo, ...]  # indexed by item id


class PackLabel(Struct, frozen=True, omit_defaults=True):
    """A label and the token of its item. One without a uid was imported or retracted, and is not merged."""

    token: str
    answer: BlindLabel
    is_inherited: bool = False  # it was in the project that wrote the pack
    blind: bool | None = None  # as that project stored it; None for a label that was given in the pack


class PackFile:
    """An open pack. The constructor raises `ReviewerError` if the file is not a valid pack."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ReviewerError(f"There is no pack at {path}.", "Check the name of the file.")
        self.db = Database(path)
        try:
            self._validate_schema()
            self.header = self._read_row("cover", 0, PackHeader)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.db.close()

    def read_item(self, item_id: int) -> LabellingItem:
        return self._read_row("cards", item_id, LabellingItem)

    def read_labels(self, offset: int = 0) -> list[PackLabel]:
        """Return the labels, oldest first, skipping the first `offset`."""
        return self._read_rows("answers", PackLabel, offset, None)

    def add_labels(self, labels: Iterable[PackLabel]) -> None:
        _append_rows(self.db, "answers", labels)

    def verify(self) -> None:
        """Check the file's integrity and every item's checksum. Raise `ReviewerError` on corruption."""
        with self._translate_corruption_errors():
            if self.db.fetch_value("PRAGMA integrity_check") != "ok":
                raise self.make_corruption_error()
        expected_count = len(self.header.slots)
        item_count = sum(
            len(self._read_rows("cards", LabellingItem, offset, _ITEMS_PER_PAGE))
            for offset in range(0, expected_count, _ITEMS_PER_PAGE)
        )
        if item_count != expected_count:
            raise self.make_corruption_error()

    def make_corruption_error(self) -> ReviewerError:
        return ReviewerError(f"{self.db.path} is corrupt.", "Ask for the pack to be sent again.")

    def _validate_schema(self) -> None:
        with self._translate_corruption_errors():
            application_id, version = (
                self.db.fetch_value(f"PRAGMA {pragma}") for pragma in ("application_id", "user_version")
            )
            schema = tuple(sql for (sql,) in self.db.fetch_rows("SELECT sql FROM sqlite_master"))
        if application_id != _APPLICATION_ID:
            raise ReviewerError(
                f"{self.db.path} is not a pack.",
                t"Create one with {NextAction('pack', 'NAME', '-o', 'FILE')}.",
            )
        if version > PACK_VERSION:
            raise ReviewerError(f"{self.db.path} is from a newer reviewer.", "Upgrade reviewer.")
        if schema != _SCHEMA_STATEMENTS:
            raise self.make_corruption_error()

    def _read_row[BodyT](self, table: str, index: int, body_type: type[BodyT]) -> BodyT:
        bodies = self._read_rows(table, body_type, index, 1)
        if not bodies:
            raise self.make_corruption_error()
        return bodies[0]

    def _read_rows[BodyT](
        self, table: str, body_type: type[BodyT], offset: int, limit: int | None
    ) -> list[BodyT]:
        with self._translate_corruption_errors():
            rows = self.db.fetch_rows(
                f"SELECT id, body, checksum FROM {table} WHERE id > ? ORDER BY id LIMIT ?",
                (offset, limit or -1),
            )
            for expected_id, (row_id, body, checksum) in enumerate(rows, offset + 1):
                if (
                    row_id != expected_id
                    or not isinstance(body, bytes)
                    or checksum != _compute_checksum(body)
                ):
                    raise self.make_corruption_error()
            return [msgspec.json.decode(body, type=body_type) for _, body, _ in rows]

    @contextmanager
    def _translate_corruption_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise self.make_corruption_error() from None


@contextmanager
def create_pack(path: Path) -> Iterator[PackWriter]:
    """Create a pack at `path` and yield its writer. All writes are in one transaction."""
    with closing(Database(path, create=True)) as db, db.open_transaction():
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {PACK_VERSION}")
        for statement in _SCHEMA_STATEMENTS:
            db.execute(statement)
        yield PackWriter(db)


class PackWriter:
    """The writer of a new pack."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add_item(self, item: LabellingItem, labels: Sequence[PackLabel]) -> None:
        _append_rows(self._db, "cards", [item])
        _append_rows(self._db, "answers", labels)

    def write_header(self, header: PackHeader) -> None:
        _append_rows(self._db, "cover", [header])


def _append_rows(db: Database, table: str, values: Iterable[Struct]) -> None:
    bodies = map(msgspec.json.encode, values)
    db.execute_many(
        f"INSERT INTO {table} VALUES (NULL, ?, ?)", [(body, _compute_checksum(body)) for body in bodies]
    )


def _compute_checksum(body: bytes) -> bytes:
    return sha256(body).digest()[:8]
