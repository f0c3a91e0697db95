"""Read stored traces as a system's attempts at tasks, and score them with a judge."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from functools import lru_cache
from operator import attrgetter
from statistics import fmean
from typing import Any

import numpy as np
from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.next_action import NextAction
from reviewer.core.parsing import parse_number
from reviewer.core.progress import ProgressCallback
from reviewer.core.signals import is_flag_set
from reviewer.core.trace import TraceSummary
from reviewer.core.verdict import Verdict
from reviewer.features.gate.assessment import JudgeAuthority, assess_judge, decide_release_authority
from reviewer.features.gold.labels import GoldLabel, load_estimation_labels
from reviewer.features.project.judge_versions import CurrentJudge, list_current_judges, resolve_project_judge
from reviewer.features.project.project import Project
from reviewer.features.release.models import AgentUsage
from reviewer.formats.json_access import get_first_value, to_text
from reviewer.store.labels import read_labelled_trace_keys
from reviewer.store.query_cache import read_cached_trace_summaries
from reviewer.store.traces import read_traces
from reviewer.store.verdicts import read_verdicts
lazy from reviewer.features.judging.run import create_project_runner, judge_traces

_get_trace_key = attrgetter("key")


class Attempt(Struct, frozen=True, gc=False):
    """A single-output trace whose metadata names the system that produced it."""

    key: int
    trace_id: str
    system: str
    task_id: str  # empty if the trace belongs to no task, such as a production trace
    metadata: dict[str, Any]  # with keys in lower case

    @property
    def task_hash(self) -> str:
        return to_text(self.metadata.get("task_hash"))

    @property
    def crash_reason(self) -> str:
        crash = self.metadata.get("crash")
        return to_text(crash) if crash and is_flag_set(crash) else ""

    @property
    def is_critical(self) -> bool:
        return "critical" in self.metadata and is_flag_set(self.metadata["critical"])

    def parse_metric(self, name: str) -> float | None:
        """Parse metadata `name` as a number. Accepts spreadsheet forms: `$0,25`, or `1,200` for tokens."""
        value = self.metadata.get(name)
        if isinstance(value, str):
            is_comma_thousands_separator = name.endswith("tokens") or "." in value
            value = value.strip("$ ").replace(",", "" if is_comma_thousands_separator else ".")
        return parse_number(value)


type AttemptsByTask = dict[str, list[Attempt]]


class TaskPair(Struct, frozen=True, gc=False):
    """Two systems' attempts at one task."""

    task_id: str
    baseline: list[Attempt]
    candidate: list[Attempt]

    @property
    def sides(self) -> tuple[list[Attempt], list[Attempt]]:
        return self.baseline, self.candidate

    @property
    def is_critical(self) -> bool:
        return any(attempt.is_critical for attempt in self.baseline + self.candidate)

    def has_both_sides_in(self, trace_keys: Set[int]) -> bool:
        """Return whether `trace_keys` has an attempt by each system."""
        return not (
            trace_keys.isdisjoint(map(_get_trace_key, self.baseline))
            or trace_keys.isdisjoint(map(_get_trace_key, self.candidate))
        )

    def select_attempts(self, trace_keys: Collection[int]) -> TaskPair:
        return TaskPair(
            self.task_id, *([attempt for attempt in side if attempt.key in trace_keys] for side in self.sides)
        )


def read_attempts_by_system(project: Project) -> dict[str, list[Attempt]]:
    """Return the traces of each system that has attempted at least one task, in import order."""
    attempts_by_system: dict[str, list[Attempt]] = {}
    for attempt in map(_parse_attempt, read_cached_trace_summaries(project.db)):
        if attempt:
            attempts_by_system.setdefault(attempt.system, []).append(attempt)
    return {
        name: attempts
        for name, attempts in attempts_by_system.items()
        if any(attempt.task_id for attempt in attempts)
    }


def require_system(attempts_by_system: Mapping[str, list[Attempt]], system_name: str) -> list[Attempt]:
    """Return the attempts of `system_name`, or raise `ReviewerError` if there are none."""
    if not attempts_by_system:
        raise ReviewerError(
            "No trace has both metadata.system and metadata.task.",
            t"Import traces that do, or generate some with {NextAction('run')}.",
        )
    if system_name not in attempts_by_system:
        raise make_unknown_name_error("system", system_name, attempts_by_system)
    return attempts_by_system[system_name]


def group_attempts_by_task(attempts: Sequence[Attempt], task_hashes: Mapping[str, str]) -> AttemptsByTask:
    """Group the attempts at the tasks in `task_hashes`, excluding attempts at another version of a task.

    An empty hash, on either side, matches every version.
    """
    attempts_by_task: AttemptsByTask = {}
    for attempt in attempts:
        expected_hash = task_hashes.get(attempt.task_id)
        if expected_hash is not None and (not expected_hash or attempt.task_hash in ("", expected_hash)):
            attempts_by_task.setdefault(attempt.task_id, []).append(attempt)
    return attempts_by_task


def get_latest_task_hashes(attempts: Iterable[Attempt]) -> dict[str, str]:
    """Return the task hash of the last attempt at each task, by task id."""
    return {attempt.task_id: attempt.task_hash for attempt in attempts if attempt.task_id}


def pair_attempts(
    attempts_by_system: Mapping[str, list[Attempt]],
    baseline: str,
    candidate: str,
    task_hashes: Mapping[str, str] | None = None,
) -> tuple[list[TaskPair], dict[str, tuple[str, ...]]]:
    """Return the tasks that both systems ran, and the ids of the missing tasks by system.

    `task_hashes` defaults to the latest version of each task that either system ran. Raises `ReviewerError`
    if a system is unknown, or if the two have no task in common.
    """
    attempts = {system: require_system(attempts_by_system, system) for system in (baseline, candidate)}
    if task_hashes is None:
        task_hashes = get_latest_task_hashes(attempts[baseline] + attempts[candidate])
    grouped = {system: group_attempts_by_task(attempts[system], task_hashes) for system in attempts}
    pairs = [
        TaskPair(task_id, baseline_attempts, grouped[candidate][task_id])
        for task_id, baseline_attempts in grouped[baseline].items()
        if task_id in grouped[candidate]
    ]
    if not pairs:
        raise ReviewerError(
            "The two systems have no task in common.",
            "Run both on the same tasks, or check that their metadata.task values match.",
        )
    return pairs, {
        system: task_ids
        for system in grouped
        if (task_ids := tuple(task_id for task_id in task_hashes if task_id not in grouped[system]))
    }


def flatten_attempts(attempts_by_task: AttemptsByTask) -> list[Attempt]:
    return [attempt for attempts in attempts_by_task.values() for attempt in attempts]


def compute_agent_usage(project: Project, attempts: Sequence[Attempt]) -> AgentUsage:
    """Aggregate tool calls, tokens, cost and latency. Crashed attempts are excluded from tool calls."""

    def collect_metric(name: str) -> list[float]:
        values = (attempt.parse_metric(name) for attempt in attempts if name in attempt.metadata)
        return [value for value in values if value is not None]

    completed_keys = [attempt.key for attempt in attempts if not attempt.crash_reason]
    step_counts: list[float] = [len(trace.tool_calls) for _, trace in read_traces(project.db, completed_keys)]
    samples = (step_counts, *map(collect_metric, ("input_tokens", "output_tokens", "cost")))
    latencies = collect_metric("latency")
    percentiles = np.quantile(latencies, [0.5, 0.95]).tolist() if latencies else [None, None]
    return AgentUsage(*(fmean(values) if values else None for values in samples), *percentiles)


@lru_cache(maxsize=256)
def _has_normalized_keys(keys: tuple[str, ...]) -> bool:
    return all(key == key.strip().lower() for key in keys)


def _parse_attempt(summary: TraceSummary) -> Attempt | None:
    metadata = summary.metadata
    if not _has_normalized_keys(tuple(metadata)):
        metadata = {key.strip().lower(): value for key, value in metadata.items()}
    system = to_text(metadata.get("system")).strip()
    task_id = to_text(get_first_value(metadata, "task", "task_id")).strip()
    if not system or summary.is_pair:
        return None
    return Attempt(summary.key, summary.id, system, task_id, metadata)


class AttemptScores(Struct, frozen=True):
    """A judge's verdicts on one criterion, with its authority to gate a release of one system."""

    criterion: Criterion
    authority: JudgeAuthority
    verdicts: dict[int, Verdict]
    gold_labels: list[GoldLabel]  # blind and randomly selected, on any system's traces

    def get_value(self, attempt: Attempt) -> str | None:
        """Return the verdict value, or None if there is no valid one. A crash always has the worst value."""
        if attempt.crash_reason:
            return self.criterion.values[0]
        verdict = self.verdicts.get(attempt.key)
        return verdict.value if verdict and verdict.value in self.criterion.values else None

    def get_score(self, attempt: Attempt) -> float | None:
        """Return the value's position on the scale, from 0 to 1, or None if there is no value."""
        value = self.get_value(attempt)
        return None if value is None else self.criterion.score(value)

    def is_escalated(self, attempt: Attempt) -> bool:
        return attempt.key in self.verdicts and self.verdicts[attempt.key].escalated

    def sort_by_score(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Return the attempts that have a score, lowest first."""
        return sorted(
            (attempt for attempt in attempts if self.get_value(attempt) is not None),
            key=lambda attempt: self.get_score(attempt) or 0,
        )


def list_release_judge_names(project: Project) -> list[str]:
    """Return the names of the judges that have a criterion with an ordered scale."""
    return list(dict.fromkeys(current_judge.judge for current_judge in _list_ordered_scale_judges(project)))


def resolve_release_judge(project: Project, judge_name: str | None) -> str:
    """Validate and return `judge_name`. If it is None, return the only eligible judge."""
    names = list_release_judge_names(project)
    if not names:
        raise ReviewerError(
            "No judge has a binary or ordinal criterion.", "Add a judge to rubric.toml, or import verdicts."
        )
    if judge_name is None and len(names) > 1:
        raise ReviewerError("There are several judges.", f"Give --judge with one of: {', '.join(names)}.")
    if judge_name is not None and judge_name not in names:
        raise make_unknown_name_error("judge", judge_name, names)
    return judge_name or names[0]


def score_attempts(
    project: Project,
    judge_name: str,
    criterion_names: Sequence[str],
    attempts: Sequence[Attempt],
    system_attempts: Sequence[Attempt],
    progress: ProgressCallback,
    *,
    assume_calibrated: bool = False,
) -> list[AttemptScores]:
    """Return the judge's scores on each of `criterion_names`, or on all its ordered criteria if empty.

    A judge that makes no model calls is first run on `attempts` and on the labelled traces.
    `system_attempts` are all traces of the system for which the judge's authority is decided.
    """
    ordered_criteria = [
        current_judge.criterion
        for current_judge in _list_ordered_scale_judges(project)
        if current_judge.judge == judge_name
    ]
    if unknown_name := next((name for name in criterion_names if name not in ordered_criteria), None):
        raise make_unknown_name_error(f"criterion of {judge_name}", unknown_name, ordered_criteria)
    spec = resolve_project_judge(project, judge_name) if judge_name in project.rubric.judges else None
    if spec and not spec.models:  # paid model calls are left to the `judge` command
        trace_keys = {attempt.key for attempt in attempts} | read_labelled_trace_keys(project.db)
        judge_traces(project, judge_name, create_project_runner(project, progress=progress), trace_keys)
    assessments = assess_judge(project, judge_name, criterion_names or ordered_criteria, progress)
    is_rules = bool(spec and spec.is_deterministic and all(member.settings for member in spec.walk_judges()))
    system_keys = {attempt.key for attempt in system_attempts}
    scores = []
    for name, assessment in assessments.items():
        criterion, version = project.rubric.criteria[name], assessment.current.version
        gold_labels = load_estimation_labels(project, criterion)
        authority = decide_release_authority(
            assessment,
            system_attempts[0].system,
            sum(label.key in system_keys for label in gold_labels),
            is_rules=is_rules,
            assume_calibrated=assume_calibrated,
        )
        verdicts = read_verdicts(project.db, version.id) if version else {}
        scores.append(AttemptScores(criterion, authority, verdicts, gold_labels))
    return scores


def _list_ordered_scale_judges(project: Project) -> list[CurrentJudge]:
    return [
        judge for judge in list_current_judges(project) if project.rubric.criteria[judge.criterion].is_ordered
    ]
