"""Resolve judges by name, and find the current version of each. Loads no SDK and runs no user code."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.judge_settings import JudgeSettings
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import IMPORTED_FINGERPRINT, JudgeFileRecord, JudgeVersion
from reviewer.features.project.project import Project
from reviewer.judges.spec import JudgeSpec, detect_model_family, resolve_judge
from reviewer.store.assignments import list_raters
from reviewer.store.database import Database
from reviewer.store.judge_files import backfill_judge_files, read_judge_files, read_untracked_version_ids
from reviewer.store.traces import has_traces
from reviewer.store.verdicts import get_last_verdict_id, read_judge_versions, read_verdict_totals


class CurrentJudge(Struct, frozen=True):
    """A judge on one criterion. `version` is None until its current configuration has given a verdict."""

    judge: str
    criterion: str
    version: JudgeVersion | None
    stale: bool = False  # it has verdicts, but only from an earlier version
    runnable: bool = False  # the rubric defines it; otherwise it has only imported verdicts

    @property
    def is_missing_from_rubric(self) -> bool:
        """Whether it has fingerprinted verdicts from a gold set, but no definition in the rubric."""
        return (
            not self.runnable
            and self.version is not None
            and self.version.fingerprint != IMPORTED_FINGERPRINT
        )


class JudgeCost(Struct, frozen=True):
    """The cost of a judge's current verdicts on one criterion."""

    verdict_count: int
    cost: float | None  # dollars; None if any price is unknown
    cost_per_verdict: float | None
    escalated_fraction: float | None  # None unless the judge is a cascade


class JudgeVersionResolver:
    """A snapshot of the stored judge versions, keyed by judge name and criterion name."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.stored_versions: dict[tuple[str, str], list[JudgeVersion]] = defaultdict(list)
        for version in read_judge_versions(db):
            self.stored_versions[version.judge, version.criterion].append(version)

    def get_current_version(self, judge: JudgeSpec, criterion: Criterion) -> JudgeVersion | None:
        """Return the version with the current fingerprint and the model that responded last, or None."""
        candidates = self.list_matching_versions(judge, criterion)
        if judge.members:
            models = self.describe_changed_models(judge, criterion)
            return next((version for version in candidates if version.model == models), None)
        if len(candidates) > 1:
            return max(candidates, key=lambda version: get_last_verdict_id(self._db, version.id))
        return next(iter(candidates), None)

    def describe_changed_models(self, panel: JudgeSpec, criterion: Criterion) -> str:
        """Return the `model` of a panel's version, which lists the members whose model has changed.

        Unchanged members are omitted, because a member may not have responded yet.
        """
        changes = []
        for member in panel.list_active_members(criterion):
            if member.members:
                changes.append(self.describe_changed_models(member, criterion))
                continue
            current_version = self.get_current_version(member, criterion)
            if current_version and current_version != self.list_matching_versions(member, criterion)[0]:
                changes.append(f"{member.name}: {current_version.model or current_version.fingerprint}")
        return ", ".join(filter(None, changes))

    def list_matching_versions(self, judge: JudgeSpec, criterion: Criterion) -> list[JudgeVersion]:
        """List the versions of the current configuration, one per responding model, oldest first."""
        versions = self.stored_versions.get((judge.name, criterion.name), [])
        if judge.settings is None:  # local versions do not count once the rubric no longer defines the judge
            return [version for version in versions if not version.is_local]
        return [
            version for version in versions if version.fingerprint == judge.compute_fingerprint(criterion)
        ]


def list_current_judges(project: Project) -> list[CurrentJudge]:
    """List every configured or imported judge, once for each criterion that it judges.

    Verdicts imported without a fingerprint cannot be attributed to the rubric's judge of the same name, so
    they are listed as a separate judge, `NAME (imported)`.
    """
    resolver = JudgeVersionResolver(project.db)
    file_records = _load_file_records(project)
    current_judges = []
    for name in dict.fromkeys([*project.rubric.judges, *(judge for judge, _ in resolver.stored_versions)]):
        judge = resolve_judge(name, project.rubric, project.directory, file_records=file_records)
        is_runnable = judge.settings is not None
        for criterion in project.rubric.criteria.values():
            stored_versions = resolver.stored_versions.get((name, criterion.name), [])
            if judge.supports_criterion(criterion) and (
                (version := resolver.get_current_version(judge, criterion)) or is_runnable
            ):
                current_judges.append(
                    CurrentJudge(
                        name, criterion.name, version, bool(stored_versions and not version), is_runnable
                    )
                )
            if is_runnable and (
                imported_versions := [
                    stored_version
                    for stored_version in stored_versions
                    if stored_version.fingerprint == IMPORTED_FINGERPRINT
                ]
            ):
                current_judges.append(
                    CurrentJudge(f"{name} (imported)", criterion.name, imported_versions[-1])
                )
    return current_judges


def resolve_project_judge(
    project: Project, judge_name: str, settings: JudgeSettings | None = None
) -> JudgeSpec:
    """Resolve a configured or imported judge. `settings` replaces its configuration, to try a candidate."""
    rubric = project.rubric
    if settings is not None:
        rubric = replace(rubric, judges=rubric.judges | {judge_name: settings})
    return resolve_judge(
        judge_name,
        rubric,
        project.directory,
        list_imported_judges(project),
        file_records=_load_file_records(project),
    )


def _load_file_records(project: Project) -> tuple[JudgeFileRecord, ...]:
    """Read the files of the project's Python judges, after backfilling those of versions from format 1."""
    if untracked_ids := read_untracked_version_ids(project.db):
        resolver = JudgeVersionResolver(project.db)
        for name in project.rubric.judges:
            judge = resolve_judge(name, project.rubric, project.directory, file_records=())
            if judge.runs_project_code and (
                versions := [
                    version
                    for criterion in project.rubric.criteria.values()
                    for version in resolver.list_matching_versions(judge, criterion)
                    if version.id in untracked_ids
                ]
            ):
                records = judge.implementation.infer_file_records(versions)
                backfill_judge_files(project.db, {version.id for version in versions}, records)
    return read_judge_files(project.db)


def list_imported_judges(project: Project) -> list[str]:
    return list(
        dict.fromkeys(version.judge for version in read_judge_versions(project.db) if not version.is_local)
    )


def get_current_version(project: Project, judge: JudgeSpec, criterion: Criterion) -> JudgeVersion | None:
    return JudgeVersionResolver(project.db).get_current_version(judge, criterion)


def get_judge_model_families(project: Project, current_judge: CurrentJudge) -> set[str]:
    """Return the model families of a judge or a panel's members. An imported judge's name is matched."""
    spec = resolve_judge(current_judge.judge, project.rubric, project.directory)
    names = [*spec.models, *(member.name for member in spec.walk_judges() if member.settings is None)]
    if current_judge.version and not spec.members:
        names.append(current_judge.version.model)
    return {family for name in names if (family := detect_model_family(name))}


def compute_judge_cost(project: Project, current_judge: CurrentJudge) -> JudgeCost:
    """Return the cost of the current verdicts. A panel's includes its members', even from earlier runs."""
    if current_judge.version is None:
        return JudgeCost(0, None, None, None)
    verdict_count, escalated_count, cost = read_verdict_totals(project.db, current_judge.version.id)
    settings = project.rubric.judges.get(current_judge.judge)
    is_cascade = escalated_count or (settings and settings.escalation_target)
    return JudgeCost(
        verdict_count,
        cost,
        cost / verdict_count if verdict_count and cost is not None else None,
        escalated_count / verdict_count if verdict_count and is_cascade else None,
    )


def get_judge_versions(
    project: Project, judge_name: str, criterion_names: Sequence[str] = ()
) -> dict[str, CurrentJudge]:
    """Return the judge's `CurrentJudge` for each of `criterion_names`, or for all that it judges.

    Raises ReviewerError if the judge is unknown or does not judge one of the named criteria.
    """
    all_judges = list_current_judges(project)
    judges_by_criterion = {
        current_judge.criterion: current_judge
        for current_judge in all_judges
        if current_judge.judge == judge_name
    }
    if not judges_by_criterion:
        raise _make_missing_judge_error(project, judge_name, all_judges)
    for criterion_name in criterion_names:
        if criterion_name not in judges_by_criterion:
            raise make_unknown_name_error(f"criterion of {judge_name}", criterion_name, judges_by_criterion)
    return {
        criterion_name: judges_by_criterion[criterion_name] for criterion_name in criterion_names
    } or judges_by_criterion


def _make_missing_judge_error(
    project: Project, judge_name: str, all_judges: list[CurrentJudge]
) -> ReviewerError:
    if judge_name in project.rubric.judges:
        return ReviewerError(f"{judge_name!r} judges no criterion of the rubric.", "Check its `only`.")
    if any(version.judge == judge_name for version in read_judge_versions(project.db)):
        return ReviewerError(
            f"rubric.toml no longer has the judge {judge_name!r}, or any criterion that it judged.",
            "Restore it, and its verdicts count again.",
        )
    return make_unknown_name_error(
        "judge", judge_name, dict.fromkeys(current_judge.judge for current_judge in all_judges)
    )


def list_rerunnable_criteria(project: Project, judge: JudgeSpec) -> list[Criterion]:
    """List the criteria for probes and drift checks: those that `judge` supports and that have traces.

    Raises ReviewerError if there are none, or if the judge cannot be rerun.
    """
    if error := get_rerun_error(project, judge.name):
        raise error
    supported_criteria = filter(judge.supports_criterion, project.rubric.criteria.values())
    if criteria := [
        criterion for criterion in supported_criteria if has_traces(project.db, criterion.is_pairwise)
    ]:
        return criteria
    raise ReviewerError(
        f"There is no trace for {judge.name!r} to judge.", t"Add some with {NextAction('import')}."
    )


def get_rerun_error(project: Project, judge_name: str) -> ReviewerError | None:
    """Return an error if the judge is a panel with imported members, or None.

    Those members cannot be rerun, and without their votes the panel would be a different judge.
    """
    _, *members = resolve_judge(judge_name, project.rubric, project.directory).walk_judges()
    imported_names = list(dict.fromkeys(member.name for member in members if member.settings is None))
    if not imported_names:
        return None
    return ReviewerError(
        f"{judge_name} cannot be probed or checked for drift: it rests on imported verdicts of"
        f" {', '.join(imported_names)}, which cannot be rerun.",
        t'To gate it, define each in rubric.toml (provider = "python" can call another tool), then judge and'
        t" tune again. Until then, {NextAction('perturb', imported_names[0])} tests a member alone.",
    )


def list_completion_names(project: Project) -> dict[str, list[str]]:
    """Return the criterion, judge and rater names for shell completion, which must be fast."""
    return {
        "criterion": list(project.rubric.criteria),
        "judge": list(dict.fromkeys([*project.rubric.judges, *list_imported_judges(project)])),
        "rater": list_raters(project.db),
    }
