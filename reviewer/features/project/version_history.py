"""Number the versions of a judge, and resolve references such as `prod@2`.

The store has one `JudgeVersion` per criterion. A numbered version groups those with one definition. Numbers
follow the order of storage, so they never change.
"""

import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from reviewer.config.judge_settings import ESCALATE_TO_RATERS
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import JudgeVersion
from reviewer.features.project.judge_versions import (
    CurrentJudge,
    get_judge_versions,
    list_current_judges,
)
from reviewer.features.project.project import Project
from reviewer.judges.spec import JudgeSpec
from reviewer.store.database import Database
from reviewer.store.judge_definitions import JudgeDefinition, add_judge_definition, read_judge_definitions
from reviewer.store.verdicts import read_judge_versions
lazy from reviewer.core.sensitive_data import find_credentials

CONNECTION_KEYS = ("base_url", "api_key_env")


class NumberedVersion(Struct, frozen=True):
    """One version of a judge, over all criteria."""

    number: int
    added: list[JudgeVersion]  # the stored versions that it introduced
    versions_by_criterion: dict[str, JudgeVersion]  # includes those unchanged from an earlier number
    definition: JudgeDefinition | None  # None for imported verdicts, and for superseded ones from format 1

    @property
    def reference(self) -> str:
        return f"{self.added[0].judge}@{self.number}"


def build_judge_definition(judge: JudgeSpec) -> JudgeDefinition:
    """Return the definition of `judge`, without its connection settings, or code or data that holds a key."""
    assert judge.settings is not None
    table, files = judge.settings.to_toml_table(), judge.implementation.read_source_files()
    return JudgeDefinition(
        {key: value for key, value in table.items() if key not in CONNECTION_KEYS},
        {
            path: text
            for path, text in files.items()
            if judge.model_settings or not any(find_credentials(text))
        },
        "base_url" in table,
    )


def record_judge_definition(db: Database, version_id: int, judge: JudgeSpec) -> None:
    """Store the definition of `judge` for the new version `version_id`."""
    if judge.settings is not None:
        add_judge_definition(db, version_id, build_judge_definition(judge))


def is_cascade_to_raters(version: JudgeVersion) -> bool:
    """Return whether `version` is a panel that leaves its uncertain traces to raters."""
    return bool(msgspec.json.decode(version.settings).get("escalate_to") == ESCALATE_TO_RATERS)


def list_numbered_versions(db: Database, judge_name: str) -> list[NumberedVersion]:
    """Return the versions of `judge_name`, oldest first."""
    stored_versions = [version for version in read_judge_versions(db) if version.judge == judge_name]
    definitions = read_judge_definitions(db)
    numbered_versions: list[NumberedVersion] = []
    groups = _group_versions(stored_versions, read_judge_definitions(db, include_backfilled=False))
    for number, added in enumerate(groups, 1):
        definition = definitions.get(added[0].id)
        inherited = [
            version
            for earlier in numbered_versions
            for version in earlier.added
            if _is_unchanged(version.criterion, earlier.definition, definition)
            and version.is_local == added[0].is_local
        ]
        versions_by_criterion = {version.criterion: version for version in (*inherited, *added)}
        numbered_versions.append(NumberedVersion(number, added, versions_by_criterion, definition))
    return numbered_versions


def _group_versions(
    versions: Sequence[JudgeVersion], definitions: dict[int, JudgeDefinition]
) -> list[list[JudgeVersion]]:
    """Add each version to the latest group with its definition, unless that group has its criterion."""
    groups: list[list[JudgeVersion]] = []
    for version in versions:
        group = next(
            (
                group
                for group in reversed(groups)
                if definitions.get(group[0].id) == definitions.get(version.id)
                and group[0].is_local == version.is_local
            ),
            None,
        )
        if group is None or any(member.criterion == version.criterion for member in group):
            groups.append([version])
        else:
            group.append(version)
    return groups


def _is_unchanged(criterion_name: str, before: JudgeDefinition | None, after: JudgeDefinition | None) -> bool:
    """Return whether two definitions differ only in the settings of other criteria."""
    if before is None or after is None:
        return True
    before_table, after_table = (
        table | {"criteria": table.get("criteria", {}).get(criterion_name)}
        for table in (before.table, after.table)
    )
    return before_table == after_table and before.files == after.files


def get_numbered_version(db: Database, judge_name: str, number: int) -> NumberedVersion:
    """Return version `number` of `judge_name`. Raise ReviewerError if there is none."""
    versions = list_numbered_versions(db, judge_name)
    if not 1 <= number <= len(versions):
        latest = f"The latest is {versions[-1].reference}" if versions else "It has none yet"
        raise ReviewerError(
            f"There is no version {judge_name}@{number}. {latest}.",
            t"A version is numbered at its first verdict. {NextAction('versions', judge_name)} lists them.",
        )
    return versions[number - 1]


def parse_version_reference(project: Project, reference: str) -> NumberedVersion | None:
    """Return the version that `reference` names as `NAME@N`, or None if it is only a judge's name."""
    known_names = {*project.rubric.judges, *(version.judge for version in read_judge_versions(project.db))}
    match = re.fullmatch(r"(.+)@([0-9]{1,9})", reference)
    if match is None or reference in known_names:
        return None
    if match[1] not in known_names:
        raise make_unknown_name_error("judge", match[1], sorted(known_names))
    return get_numbered_version(project.db, match[1], int(match[2]))


def resolve_judge_reference(project: Project, reference: str) -> dict[str, CurrentJudge]:
    """Return a `CurrentJudge` per criterion for `reference`, which is a judge's name or `NAME@N`.

    Raises ReviewerError if the judge or the version is unknown.
    """
    numbered_version = parse_version_reference(project, reference)
    if numbered_version is None:
        return get_judge_versions(project, reference)
    return {
        name: CurrentJudge(reference, name, version)
        for name, version in numbered_version.versions_by_criterion.items()
        if name in project.rubric.criteria
    }


def find_current_version(project: Project, judge_name: str) -> NumberedVersion | None:
    """Return the first numbered version that has all current verdicts of `judge_name`, or None."""
    current_ids = {
        current_judge.version.id
        for current_judge in list_current_judges(project)
        if current_judge.judge == judge_name and current_judge.version
    }
    return next(
        (
            numbered
            for numbered in list_numbered_versions(project.db, judge_name)
            if current_ids
            and current_ids <= {version.id for version in numbered.versions_by_criterion.values()}
        ),
        None,
    )


def collect_version_example_ids(db: Database, version: JudgeVersion) -> set[str]:
    """Return the ids of the traces that `version` had as few-shot examples, which it is never scored on."""
    definition = read_judge_definitions(db).get(version.id)
    criterion_table = definition.table.get("criteria", {}).get(version.criterion, {}) if definition else {}
    return {example["trace"] for example in criterion_table.get("examples", ()) if example.get("trace")}
