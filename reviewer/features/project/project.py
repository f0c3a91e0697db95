"""Open a project: a directory with a rubric and a database."""

import os
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Self

from msgspec import Struct

from reviewer.config.parser import RUBRIC_FILE, read_rubric
from reviewer.config.rubric import Rubric
from reviewer.core.errors import ReviewerError
from reviewer.core.files import inherit_permissions
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.store.database import Database, read_property, write_property
from reviewer.store.labels import count_labels_by_value, read_criterion_versions
from reviewer.store.schema import open_database

DATABASE_FILE = "reviewer.db"
_GOLD_SET_FILES = ("manifest.json", RUBRIC_FILE, "traces.jsonl")


class Project(Struct, frozen=True):
    """A rubric and an open database connection, for use in one thread. Each worker thread opens its own."""

    directory: Path
    rubric: Rubric
    db: Database

    @property
    def id(self) -> str:
        return str(read_property(self.db, "id"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()


def is_project(directory: Path) -> bool:
    return (directory / DATABASE_FILE).exists()


def find_gold_set(directory: Path) -> Path | None:
    """Return the relative path of an exported gold set with traces below `directory`, or None."""
    for candidate in chain(
        [directory / "gold"], sorted(directory.glob("[!.]*/")), directory.glob("[!.]*/gold/")
    ):
        with suppress(OSError):
            if all((candidate / name).stat().st_size for name in _GOLD_SET_FILES):
                return candidate.relative_to(directory)
    return None


def open_project(directory: Path = Path(), *, create: bool = False) -> Project:
    """Open the project in `directory`. With `create`, create the database if there is only a rubric.

    Raises ReviewerError if the database or the rubric is missing or invalid.
    """
    if not create and not is_project(directory):
        raise _make_no_project_error(directory)
    if not (directory / RUBRIC_FILE).exists():
        raise ReviewerError(
            f"{directory / RUBRIC_FILE} is missing.", "Restore it: the labels belong to its criteria."
        )
    return build_project(
        directory, read_rubric(directory / RUBRIC_FILE), directory / DATABASE_FILE, create=create
    )


def _make_no_project_error(directory: Path) -> ReviewerError:
    init_action = NextAction("init")
    if gold_directory := find_gold_set(directory):
        check_action = NextAction("check", "NAME", "--gold", gold_directory)
        restore_action = NextAction("init", "--from", gold_directory)
        remedy = t"{restore_action} restores it from the gold set. In CI, use {check_action}."
    elif (directory / RUBRIC_FILE).exists():
        check_action = NextAction("check", "NAME", "--gold", "DIR")
        remedy = t"{init_action} starts one from {RUBRIC_FILE}. In CI, use {check_action}."
    else:
        remedy = t"Start one with {init_action}, or try {NextAction('demo')}."
    return ReviewerError(f"There is no project in {directory.resolve()}.", remedy)


def build_project(directory: Path, rubric: Rubric, database_path: Path, *, create: bool = False) -> Project:
    """Open a project from `rubric` and the database at `database_path`, which may be anywhere.

    User code is imported from `directory`. Files written afterwards are no more permissive than the database.
    """
    db = open_database(database_path, create=create)
    try:
        if create:
            with db.open_transaction():
                write_property(db, "id", read_property(db, "id") or os.urandom(16).hex())
        _require_labelled_values_on_scale(rubric, db)
        inherit_permissions(database_path)
    except BaseException:
        db.close()
        raise
    return Project(directory, rubric, db)


def _require_labelled_values_on_scale(rubric: Rubric, db: Database) -> None:
    """Raise ReviewerError if a stored label has a value that the rubric no longer lists."""
    for criterion_hash, stored_criterion in read_criterion_versions(db).items():
        criterion = rubric.criteria.get(stored_criterion.name)
        if criterion is None or set(stored_criterion.values) <= set(criterion.values):
            continue
        for value, label_count in count_labels_by_value(db, criterion_hash).items():
            if value not in criterion.values:
                raise ReviewerError(
                    f"{RUBRIC_FILE}: criteria.{criterion.name}.values no longer has {value!r},"
                    f" the value of {format_count(label_count, 'label')}.",
                    "Restore the value, or rename the criterion to label it again. No label is lost.",
                )
