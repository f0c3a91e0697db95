"""Propose, accept, list and restore the tuned versions of a judge."""

from collections.abc import Collection

import msgspec
from msgspec.structs import asdict, replace

from reviewer.config.editor import format_rubric_diff, update_judge_toml
from reviewer.config.judge_settings import (
    CriterionPromptSettings,
    JudgeSettings,
    LinearCombination,
    PanelSettings,
)
from reviewer.config.parser import RUBRIC_FILE, parse_rubric, read_rubric_text
from reviewer.core.errors import ReviewerError
from reviewer.core.files import write_text_atomic
from reviewer.core.next_action import NextAction
from reviewer.features.project.judge_versions import get_judge_versions
from reviewer.features.project.project import Project
from reviewer.features.tuning.models import (
    HoldoutComparison,
    RestoreResult,
    TomlTable,
    TunedVersion,
    TuningResult,
)
from reviewer.features.tuning.panel_tuner import build_panel_settings
from reviewer.features.tuning.panel_verdicts import store_panel_verdicts
from reviewer.features.tuning.prompt_tuner import apply_prompt_settings
from reviewer.store.database import get_timestamp, read_property, write_property

_TUNED_VERSIONS_PROPERTY = "tuned versions"
_PANEL_KEYS = ("provider", *PanelSettings.__struct_fields__)


def apply_tuning_changes(project: Project, target_name: str, changes: dict[str, TomlTable]) -> JudgeSettings:
    """Return the settings of the judge `target_name` with `changes` merged into its `criteria` table."""
    settings = project.rubric.judges.get(target_name)
    if settings and settings.model_settings:
        return apply_prompt_settings(
            settings.model_settings, msgspec.convert(changes, dict[str, CriterionPromptSettings])
        )
    return build_panel_settings(settings, msgspec.convert(changes, dict[str, LinearCombination]))


def propose_tuning(project: Project, result: TuningResult) -> TuningResult:
    """Record the proposed version in the history, and return `result` with the diff of rubric.toml."""
    if (table := _build_tuned_table(project, result)) is None:
        return replace(result, diff="")
    evidence = {
        name: msgspec.convert(asdict(tuning), HoldoutComparison)
        for name, tuning in result.criteria.items()
        if tuning.is_acceptable
    }
    _save_tuned_version(
        project,
        result.judge,
        result.target,
        _extract_tunable_settings(project.rubric.judges.get(result.target)),
        {},
    )
    _save_tuned_version(project, result.judge, result.target, table, evidence)
    return replace(result, diff=format_rubric_diff(*preview_rubric_edit(project, result.target, table)))


def accept_tuning(project: Project, result: TuningResult) -> TuningResult:
    """Write the candidates to rubric.toml, except those that scored worse on the test split."""
    if (table := _build_tuned_table(project, result)) is None:
        return result
    write_judge_table(project, result.target, table)
    return replace(result, accepted=True)


def list_tuned_versions(project: Project, judge_name: str) -> list[TunedVersion]:
    """Return the versions whose source or target is `judge_name`, oldest first."""
    versions = []
    for version in _read_tuned_versions(project):
        if judge_name in (version.source, version.judge):
            current_table = _extract_tunable_settings(project.rubric.judges.get(version.judge))
            versions.append(replace(version, in_use=version.table == current_table))
    if not versions:
        get_judge_versions(project, judge_name)  # raises if the judge is unknown
    return versions


def restore_tuned_version(project: Project, judge_name: str, version_number: int) -> RestoreResult:
    """Write version `version_number` to rubric.toml.

    The settings that it replaces are first recorded as a version, even if they were edited manually.
    """
    versions = {version.number: version for version in list_tuned_versions(project, judge_name)}
    if version_number not in versions:
        raise ReviewerError(
            f"The tuning history of {judge_name} has no entry {version_number}.",
            t"{NextAction('tune', judge_name, '--history')} lists its entries."
            t" To restore a numbered version, use {NextAction('versions', judge_name, '--restore', 'N')}.",
        )
    version = versions[version_number]
    _save_tuned_version(
        project,
        version.source,
        version.judge,
        _extract_tunable_settings(project.rubric.judges.get(version.judge)),
        {},
    )
    return RestoreResult(
        replace(version, in_use=True), write_judge_table(project, version.judge, version.table)
    )


def _build_tuned_table(project: Project, result: TuningResult) -> TomlTable | None:
    changes = {name: tuning.change for name, tuning in result.criteria.items() if tuning.is_acceptable}
    return (
        _extract_tunable_settings(apply_tuning_changes(project, result.target, changes)) if changes else None
    )


def _extract_tunable_settings(settings: JudgeSettings | None) -> TomlTable:
    table = settings.to_toml_table() if settings else {}
    return {key: table[key] for key in table if key in _get_tunable_keys(settings)}


def _get_tunable_keys(settings: JudgeSettings | None) -> tuple[str, ...]:
    return _PANEL_KEYS if settings is None or settings.panel_settings else ("criteria",)


def preview_rubric_edit(
    project: Project, target_name: str, table: TomlTable, replaced_keys: Collection[str] = ()
) -> tuple[str, str]:
    """Return the text of rubric.toml before and after `table` is applied to the judge `target_name`.

    `replaced_keys` are removed unless `table` has them. By default they are the keys that tuning writes.
    """
    old_text = read_rubric_text(project.directory / RUBRIC_FILE)
    keys = replaced_keys or _get_tunable_keys(project.rubric.judges.get(target_name))
    return old_text, update_judge_toml(old_text, target_name, keys, table)


def write_judge_table(
    project: Project, target_name: str, table: TomlTable, replaced_keys: Collection[str] = ()
) -> str:
    """Apply `table` to rubric.toml, preserving its line endings, and return the diff."""
    path = project.directory / RUBRIC_FILE
    old_text, new_text = preview_rubric_edit(project, target_name, table, replaced_keys)
    rubric = parse_rubric(new_text, project.rubric.name)
    if table and target_name not in rubric.judges:
        raise ReviewerError(
            f"{RUBRIC_FILE} no longer has the judge {target_name!r}.", "Restore its table first."
        )
    write_text_atomic(path, new_text.replace("\n", "\r\n") if b"\r\n" in path.read_bytes() else new_text)
    if target_name in rubric.judges and rubric.judges[target_name].panel_settings:
        store_panel_verdicts(replace(project, rubric=rubric), target_name)
    return format_rubric_diff(old_text, new_text)


def _read_tuned_versions(project: Project) -> list[TunedVersion]:
    return msgspec.convert(read_property(project.db, _TUNED_VERSIONS_PROPERTY) or [], list[TunedVersion])


def _save_tuned_version(
    project: Project,
    source_name: str,
    target_name: str,
    table: TomlTable,
    evidence: dict[str, HoldoutComparison],
) -> None:
    """Add a version to the history. If one has the same settings, update its evidence per criterion."""
    with project.db.open_transaction():
        versions = {version.number: version for version in _read_tuned_versions(project)}
        new_version = TunedVersion(len(versions) + 1, source_name, target_name, table, get_timestamp())
        version = next(
            (stored for stored in versions.values() if (stored.judge, stored.table) == (target_name, table)),
            new_version,
        )
        versions[version.number] = replace(version, evidence=version.evidence | evidence)
        write_property(project.db, _TUNED_VERSIONS_PROPERTY, list(versions.values()))
