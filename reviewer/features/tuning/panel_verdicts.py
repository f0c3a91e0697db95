"""Compute a panel's verdicts from its members' stored verdicts."""

from collections.abc import Iterable, Mapping

from reviewer.config.judge_settings import PanelSettings
from reviewer.core.criterion import Criterion
from reviewer.core.trace import Trace
from reviewer.core.verdict import Verdict
from reviewer.features.judging.run import DatabaseVerdictCache
from reviewer.features.project.judge_versions import get_current_version, resolve_project_judge
from reviewer.features.project.project import Project
from reviewer.judges.aggregation import MISSING_IMPORTED_VERDICT, combine_panel_votes
from reviewer.judges.cache import JobResult
from reviewer.judges.requests import JudgeJob
from reviewer.judges.spec import JudgeSpec
from reviewer.store.verdicts import read_verdicts

type VerdictsByJudge = Mapping[str, Mapping[int, Verdict]]  # by judge name, then by trace key

_PLACEHOLDER_TRACE = Trace("")
_ROWS_PER_COMMIT = 5000


def load_current_verdicts(project: Project, judge: JudgeSpec, criterion: Criterion) -> dict[int, Verdict]:
    """Return the stored verdicts of the current version of `judge`, by trace key."""
    version = get_current_version(project, judge, criterion) if judge.supports_criterion(criterion) else None
    return read_verdicts(project.db, version.id) if version else {}


def compute_panel_verdicts(
    settings: PanelSettings,
    criterion: Criterion,
    verdicts_by_judge: VerdictsByJudge,
    trace_keys: Iterable[int],
) -> dict[int, Verdict]:
    """Combine the members' verdicts on each of `trace_keys`. A missing verdict counts as failed."""
    voters = settings.list_voters(criterion.name)
    return {
        key: combine_panel_votes(settings, criterion, collect_votes(voters, verdicts_by_judge, key))
        for key in trace_keys
    }


def collect_votes(
    names: Iterable[str], verdicts_by_judge: VerdictsByJudge, trace_key: int
) -> dict[str, Verdict]:
    """Return the verdicts of the judges `names` on one trace. A missing verdict counts as failed."""
    return {name: verdicts_by_judge[name].get(trace_key, MISSING_IMPORTED_VERDICT) for name in names}


def store_panel_verdicts(project: Project, panel_name: str) -> None:
    """Store each verdict of a tuned panel that needs no judge call, so that the next report includes it."""
    panel, cache = resolve_project_judge(project, panel_name), DatabaseVerdictCache(project.db)
    assert panel.panel_settings
    for criterion in filter(panel.supports_criterion, project.rubric.criteria.values()):
        members = panel.list_active_members(criterion)
        member_verdicts = {
            member.name: load_current_verdicts(project, member, criterion) for member in members
        }
        judged_keys = {key for verdicts in member_verdicts.values() for key in verdicts}
        complete_keys = judged_keys.intersection(
            *(member_verdicts[member.name] for member in members if member.settings)
        )
        stored_verdicts = load_current_verdicts(project, panel, criterion)
        results = [
            JobResult(panel, JudgeJob(_PLACEHOLDER_TRACE, criterion, key), verdict)
            for key, verdict in compute_panel_verdicts(
                panel.panel_settings, criterion, member_verdicts, sorted(complete_keys)
            ).items()
            if verdict != stored_verdicts.get(key)
        ]
        for start in range(0, len(results), _ROWS_PER_COMMIT):
            cache.save(results[start : start + _ROWS_PER_COMMIT], ())
