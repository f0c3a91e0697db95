"""List the numbered versions of a judge, and restore one with its source files."""

from contextlib import suppress
from difflib import unified_diff
from itertools import count
from pathlib import Path

from msgspec import Struct

from reviewer.config.parser import RUBRIC_FILE, read_rubric
from reviewer.core.errors import ReviewerError
from reviewer.core.files import require_replaceable, write_text_atomic
from reviewer.features.project.judge_versions import get_judge_versions, resolve_project_judge
from reviewer.features.project.project import Project
from reviewer.features.project.version_history import (
    CONNECTION_KEYS,
    NumberedVersion,
    build_judge_definition,
    find_current_version,
    get_numbered_version,
    list_numbered_versions,
    record_judge_definition,
)
from reviewer.features.tuning.history import preview_rubric_edit, write_judge_table
from reviewer.features.tuning.models import TomlTable
from reviewer.store.database import to_json
from reviewer.store.judge_definitions import JudgeDefinition, add_judge_definition, read_judge_definitions
from reviewer.store.verdicts import count_verdicts, ensure_judge_version


class VersionSummary(Struct, frozen=True, kw_only=True):
    """One row of `reviewer versions`."""

    number: int
    reference: str
    at: str
    model: str
    verdicts: dict[str, int]  # by criterion
    in_use: bool
    restorable: bool


class VersionRestoration(Struct, frozen=True, kw_only=True):
    """The result of restoring a version."""

    reference: str
    in_use: bool  # false if a criterion, a member or the responding model has changed since
    replaced: str  # the reference under which the replaced settings are kept; empty if there were none
    backups: tuple[str, ...]  # copies of replaced files whose text is in no version
    diff: str


def list_judge_versions(project: Project, judge_name: str) -> list[VersionSummary]:
    """Return the versions of `judge_name`, oldest first. Raise ReviewerError if the judge is unknown."""
    if not list_numbered_versions(project.db, judge_name):
        get_judge_versions(project, judge_name)
    current = None
    with suppress(ReviewerError):  # a judge whose prompt file is lost must still list the versions to restore
        current = find_current_version(project, judge_name)
        backfill_definition(project, current)
    return [
        VersionSummary(
            number=numbered.number,
            reference=numbered.reference,
            at=numbered.added[0].first_stored,
            model=numbered.added[-1].model,
            verdicts={
                name: count_verdicts(project.db, version.id)[0]
                for name, version in numbered.versions_by_criterion.items()
            },
            in_use=current is not None and numbered.number == current.number,
            restorable=numbered.definition is not None,
        )
        for numbered in list_numbered_versions(project.db, judge_name)
    ]


def backfill_definition(project: Project, current: NumberedVersion | None) -> None:
    """Store the definition of the version in use if it has none, as in a project upgraded from format 1."""
    if current and current.definition is None and current.added[0].judge in project.rubric.judges:
        definition = build_judge_definition(resolve_project_judge(project, current.added[0].judge))
        for version in current.added:
            add_judge_definition(project.db, version.id, definition, is_backfilled=True)


def record_current_version(project: Project, judge_name: str) -> NumberedVersion | None:
    """Make the current settings of `judge_name` restorable, even if they have given no verdict yet."""
    if judge_name not in project.rubric.judges:
        return None
    judge, current_judges = (
        resolve_project_judge(project, judge_name),
        get_judge_versions(project, judge_name),
    )
    with project.db.open_transaction():
        for name, current_judge in current_judges.items():
            if current_judge.version is None:
                criterion = project.rubric.criteria[name]
                fingerprint, inputs = (
                    judge.compute_fingerprint(criterion),
                    judge.build_fingerprint_inputs(criterion),
                )
                version_id = ensure_judge_version(
                    project.db, judge_name, name, fingerprint, "", to_json(inputs)
                )
                record_judge_definition(project.db, version_id, judge)
    current = find_current_version(project, judge_name)
    backfill_definition(project, current)
    return current


def restore_judge_version(project: Project, judge_name: str, number: int) -> VersionRestoration:
    """Write the table and source files of version `number`. What they replace is kept as a version first."""
    list_judge_versions(project, judge_name)
    version = get_numbered_version(project.db, judge_name, number)
    if (definition := version.definition) is None:
        origin = (
            "was superseded before definitions were stored" if version.added[0].is_local else "was imported"
        )
        raise ReviewerError(
            f"{version.reference} {origin}, so it has no settings to restore.",
            "Its verdicts can still be compared.",
        )
    table = _add_connection_settings(project, judge_name, definition)
    replaced_keys = [*table, *_list_setting_names(project, judge_name)]
    preview_rubric_edit(project, judge_name, table, replaced_keys)  # fails before any file changes
    old_texts = {name: _read_replaceable_text(project, name) for name in definition.files}
    replaced = None
    with suppress(ReviewerError):  # invalid settings are no version, and their files get a backup below
        replaced = record_current_version(project, judge_name)
    stored_texts = {
        text for stored in read_judge_definitions(project.db).values() for text in stored.files.values()
    }
    backups: list[str] = []
    diffs: list[str] = []
    for name, text in definition.files.items():
        if (old_text := old_texts[name]) == text:
            continue
        if old_text and old_text not in stored_texts:
            backups.append(_back_up_file(project.directory / name).name)
        uses_crlf = old_text and b"\r\n" in (project.directory / name).read_bytes()
        write_text_atomic(project.directory / name, text.replace("\n", "\r\n") if uses_crlf else text)
        diffs += unified_diff((old_text or "").splitlines(), text.splitlines(), name, name, n=2, lineterm="")
    rubric_diff = write_judge_table(project, judge_name, table, replaced_keys)
    restored_project = Project(project.directory, read_rubric(project.directory / RUBRIC_FILE), project.db)
    current = find_current_version(restored_project, judge_name)
    return VersionRestoration(
        reference=version.reference,
        in_use=current is not None and current.number == number,
        replaced=replaced.reference if replaced and replaced.number != number else "",
        backups=tuple(backups),
        diff="\n".join([*rubric_diff.splitlines(), *diffs]),
    )


def _add_connection_settings(project: Project, judge_name: str, definition: JudgeDefinition) -> TomlTable:
    """Return the definition's table with the current endpoint and key variable, where they apply to it."""
    settings = project.rubric.judges.get(judge_name)
    current_table = settings.to_toml_table() if settings else {}
    if (current_table.get("provider"), "base_url" in current_table) == (
        definition.table["provider"],
        definition.has_endpoint,
    ):
        return definition.table | {key: current_table[key] for key in CONNECTION_KEYS if key in current_table}
    if definition.has_endpoint:  # without it, traces would be sent to the provider's default host
        raise ReviewerError(
            "That version had a base_url, which is not stored. Nothing was changed.",
            f'First set provider = "{definition.table["provider"]}" and base_url in [judges.{judge_name}].',
        )
    return definition.table


def _list_setting_names(project: Project, judge_name: str) -> tuple[str, ...]:
    settings = project.rubric.judges.get(judge_name)
    return settings.__struct_encode_fields__ if settings else ()


def _read_replaceable_text(project: Project, name: str) -> str | None:
    """Return the text of the project's file `name`, or None if it is absent. Raise if it must not change."""
    path = project.directory / name
    if not path.resolve().is_relative_to(project.directory.resolve()):
        raise ReviewerError(f"{name} is outside the project, so it is not replaced.", "Nothing was changed.")
    require_replaceable(path)
    return path.read_text("utf-8-sig", "replace") if path.exists() else None


def _back_up_file(path: Path) -> Path:
    candidates = (path.with_name(f"{path.name}.{index}.bak") for index in count(1))
    return path.copy(next(candidate for candidate in candidates if not candidate.exists()))
