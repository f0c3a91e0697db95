"""Run a judge over a project's traces, with the project database as the runner's cache."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.judge_settings import JudgeSettings
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.verdict import CostEstimate, JudgeFileRecord, JudgeVersion, ModelUsage, RunOptions, Verdict
from reviewer.features.judging.variables import check_prompt_variables
from reviewer.features.project.judge_versions import (
    JudgeVersionResolver,
    get_current_version,
    resolve_project_judge,
)
from reviewer.features.project.project import Project
from reviewer.features.project.version_history import record_judge_definition
from reviewer.judges.cache import JobResult, VerdictCache
from reviewer.judges.cost import BATCH_PRICE_MULTIPLIER
from reviewer.judges.llm_judge import create_model_judge
from reviewer.judges.requests import JudgeJob, ModelResponse
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import JudgeSpec
from reviewer.store.database import Database, acquire_lock, to_json
from reviewer.store.judge_files import add_judge_files
from reviewer.store.labels import read_labelled_trace_keys
from reviewer.store.responses import (
    add_responses,
    delete_responses,
    discard_pending_submissions,
    list_pending_submissions,
    read_response,
)
from reviewer.store.samples import read_sampled_trace_keys
from reviewer.store.traces import count_traces, read_traces
from reviewer.store.verdicts import (
    add_verdicts,
    count_verdict_events,
    count_verdict_outcomes,
    ensure_judge_version,
    list_escalated_trace_keys,
    list_unjudged_trace_keys,
    read_verdict,
    set_version_model,
)
lazy from reviewer.features.judging.batch import run_batches

_MAX_REPORTED_ERROR_CAUSES = 5
type BatchMode = Literal["no", "wait", "submit"]
type _VerdictGroupKey = tuple[JudgeSpec, Criterion, str, str, str]  # the strings are model, probe and run


class VerdictCounts(Struct, frozen=True):
    """Counts of the current verdicts on the selected traces, including those of earlier runs."""

    values: dict[str, int]
    scored: int
    failed: int
    missing: int
    escalated: int
    causes: dict[str, int]  # the most common error messages
    model: str = ""
    earlier_model: str = ""  # set if the responding model changed during this run


class JudgeRunResult(Struct, frozen=True):
    """The result of `judge_traces`, with counts keyed by criterion name."""

    judge: str
    judged: int  # verdicts stored by this run
    criteria: dict[str, VerdictCounts]
    usage: ModelUsage
    calls_in_batches: int = 0  # submitted, and not collected yet


class DatabaseVerdictCache(VerdictCache):
    """The verdict cache of a project, which stores each verdict under its judge version."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._current_versions: dict[tuple[JudgeSpec, Criterion], JudgeVersion | None] = {}

    def get_verdict(self, judge: JudgeSpec, job: JudgeJob) -> Verdict | None:
        version = self._get_current_version(judge, job.criterion) if job.trace_key else None
        return read_verdict(self._db, version.id, job.trace_key, job.probe, job.run) if version else None

    def get_response(self, call_id: str) -> ModelResponse | None:
        response_json = read_response(self._db, call_id)
        return None if response_json is None else msgspec.json.decode(response_json, type=ModelResponse)

    def get_current_model(self, judge: JudgeSpec, criterion: Criterion) -> str:
        version = self._get_current_version(judge, criterion)
        return version.model if version else ""

    def save_file_records(self, records: Sequence[JudgeFileRecord]) -> None:
        add_judge_files(self._db, records)

    def save(self, results: Sequence[JobResult], responses: Sequence[tuple[str, ModelResponse]]) -> None:
        groups: dict[_VerdictGroupKey, list[tuple[int, Verdict]]] = defaultdict(list)
        for result in results:
            if (job := result.job).trace_key:
                group_key = (result.judge, job.criterion, result.verdict.model, job.probe, job.run)
                groups[group_key].append((job.trace_key, result.verdict))
        with self._db.open_transaction():
            add_responses(self._db, ((call_id, to_json(response)) for call_id, response in responses))
            delete_responses(
                self._db, (call_id for result in results for call_id in result.consumed_call_ids)
            )
            for (judge, criterion, model, probe, run), verdicts in groups.items():
                add_verdicts(
                    self._db, self._resolve_version_id(judge, criterion, model), verdicts, probe, run
                )

    def _get_current_version(self, judge: JudgeSpec, criterion: Criterion) -> JudgeVersion | None:
        if (judge, criterion) not in self._current_versions:
            self._current_versions[judge, criterion] = JudgeVersionResolver(self._db).get_current_version(
                judge, criterion
            )
        return self._current_versions[judge, criterion]

    def _resolve_version_id(self, judge: JudgeSpec, criterion: Criterion, model: str) -> int:
        """Return the id of the version for a verdict from `model`, creating the version if necessary.

        A failure with no responding model belongs to the current version.
        """
        current_version = self._get_current_version(judge, criterion)
        if current_version and model in ("", current_version.model):
            return current_version.id
        self._current_versions.clear()  # the versions of panels that contain this judge change too
        if current_version and not current_version.model:
            set_version_model(self._db, current_version.id, model)
            return current_version.id
        if judge.members:
            model = JudgeVersionResolver(self._db).describe_changed_models(judge, criterion)
        fingerprint_inputs = to_json(judge.build_fingerprint_inputs(criterion))
        version_id = ensure_judge_version(
            self._db,
            judge.name,
            criterion.name,
            judge.compute_fingerprint(criterion),
            model,
            fingerprint_inputs,
        )
        record_judge_definition(self._db, version_id, judge)
        return version_id


def create_project_runner(
    project: Project,
    options: RunOptions | None = None,
    progress: ProgressCallback = ignore_progress,
    on_wait: Callable[[str], None] = lambda reason: None,
) -> JudgeRunner:
    """Create a runner that stores verdicts and responses in the database of `project`."""
    return JudgeRunner(DatabaseVerdictCache(project.db), options, progress, on_wait)


def resolve_runnable_judge(
    project: Project, judge_name: str, settings: JudgeSettings | None = None
) -> JudgeSpec:
    """Like `resolve_project_judge`, but raise ReviewerError unless the judge can run on this rubric."""
    if not project.rubric.judges and settings is None:
        raise ReviewerError(
            f"There is no [judges.{judge_name}] in rubric.toml, nor any other judge to run.",
            'Add that table, with provider = "anthropic" and model = "claude-haiku-5-5".'
            ' With no key, use provider = "rules" or "python".',
        )
    judge = resolve_project_judge(project, judge_name, settings)
    if judge.settings is None:
        raise ReviewerError(
            f"{judge_name!r} has only imported verdicts, so it cannot be run.",
            f"Run one of: {', '.join(project.rubric.judges)}. Or add it to rubric.toml.",
        )
    for member in judge.walk_judges():
        try:
            _validate_judge_settings(project, member)
        except ReviewerError as error:
            raise error.prepend_location(f"judges.{member.name}") from None
    return judge


def _validate_judge_settings(project: Project, judge: JudgeSpec) -> None:
    settings, criteria = judge.settings, project.rubric.criteria
    for name in settings.referenced_criteria if settings else ():
        if name not in criteria:
            raise make_unknown_name_error("criterion", name, criteria)
    if not any(map(judge.supports_criterion, criteria.values())):
        raise ReviewerError("It judges no criterion.", "Check `only`; rules cannot judge a nominal scale.")
    if settings:
        judge.implementation.validate_criteria(criteria)


def judge_traces(
    project: Project,
    judge_name: str,
    runner: JudgeRunner | None = None,
    trace_keys: Collection[int] | None = None,
    all_traces: bool = False,
    batch_mode: BatchMode = "no",
    *,
    criterion_names: Collection[str] = (),
    on_verdict: Callable[[JudgeJob, Verdict], None] | None = None,
) -> JudgeRunResult:
    """Compute and store the missing verdicts of the judge `judge_name`.

    The traces are `trace_keys` if it is not None, every trace with `all_traces`, and otherwise the sampled
    and labelled ones. `batch_mode` is "no" for live calls, "wait" to submit batches and wait for them, or
    "submit" not to wait. `criterion_names` limits the criteria. `on_verdict` receives each new verdict.
    """
    runner = runner or create_project_runner(project)
    with acquire_lock(project.db, f"run of the judge {judge_name!r}"):
        plan = _JudgeRunPlan(project, judge_name, runner, trace_keys, all_traces, batch_mode, criterion_names)
        plan.on_verdict = on_verdict
        for notice in plan.notices:
            runner.on_wait(notice)
        initial_versions = {criterion.name: plan.get_version(criterion) for criterion in plan.criteria}
        initial_count = count_verdict_events(project.db, judge_name)
        if batch_mode == "no":
            plan.judge_live()
        else:
            plan.judge_in_batches(wait=batch_mode == "wait")
        judged_count = count_verdict_events(project.db, judge_name) - initial_count
    counts = {
        criterion.name: plan.count_verdicts(criterion, initial_versions[criterion.name])
        for criterion in plan.criteria
    }
    pending_call_count = sum(
        submission.size for submission in list_pending_submissions(project.db, judge_name)
    )
    return JudgeRunResult(judge_name, judged_count, counts, runner.usage, pending_call_count)


def estimate_judging_cost(
    project: Project,
    judge_name: str,
    runner: JudgeRunner | None = None,
    trace_keys: Collection[int] | None = None,
    all_traces: bool = False,
    batch_mode: BatchMode = "no",
    *,
    criterion_names: Collection[str] = (),
) -> CostEstimate:
    """Estimate the calls, tokens and cost of `judge_traces` with the same arguments."""
    runner = runner or create_project_runner(project)
    plan = _JudgeRunPlan(project, judge_name, runner, trace_keys, all_traces, batch_mode, criterion_names)
    makes_calls = plan.judge.models or any(member.runs_project_code for member in plan.judge.walk_judges())
    estimate = runner.estimate_cost(plan.judge, plan.iter_jobs("Counting tokens") if makes_calls else ())
    estimate += CostEstimate(notices=tuple(plan.notices))
    if batch_mode == "no":
        return estimate
    return replace(estimate, cost=estimate.cost and estimate.cost * BATCH_PRICE_MULTIPLIER)


def abandon_batches(project: Project, judge_name: str) -> int:
    """Discard the judge's uncollected batches, and return the number of calls that are pending again."""
    return discard_pending_submissions(project.db, judge_name)


class _JudgeRunPlan:
    """The pending jobs of one run, and the two ways to execute them: live or in batches."""

    def __init__(
        self,
        project: Project,
        judge_name: str,
        runner: JudgeRunner,
        trace_keys: Collection[int] | None,
        all_traces: bool,
        batch_mode: BatchMode,
        criterion_names: Collection[str],
    ) -> None:
        self.on_verdict: Callable[[JudgeJob, Verdict], None] | None = None
        self._project, self._runner = project, runner
        self.judge = resolve_runnable_judge(project, judge_name)
        if batch_mode != "no":
            _require_batch_support(self.judge)
        self.criteria = [
            criterion
            for criterion in project.rubric.criteria.values()
            if self.judge.supports_criterion(criterion)
            and (not criterion_names or criterion.name in criterion_names)
        ]
        self._trace_keys = (
            trace_keys if trace_keys is not None or all_traces else _read_sampled_or_labelled_keys(project)
        )
        if not count_traces(project.db):
            raise ReviewerError(
                "There are no traces to judge.", t"Add some with {NextAction('import', 'FILE')}."
            )
        self._pending_keys_by_criterion = {
            criterion.name: self._list_pending_keys(criterion) for criterion in self.criteria
        }
        self._job_count = sum(map(len, self._pending_keys_by_criterion.values()))
        pending_keys = set().union(*self._pending_keys_by_criterion.values())
        self.notices = [
            notice
            for member in self.judge.walk_judges()
            for notice in check_prompt_variables(project, member, pending_keys)
        ]

    def iter_jobs(self, activity: str = "") -> Iterator[JudgeJob]:
        """Yield the jobs one criterion at a time, which keeps its prompt in the provider's prompt cache."""
        jobs = (
            JudgeJob(trace, criterion, trace_key, is_pending=not self.judge.members)
            for criterion in self.criteria
            for trace_key, trace in read_traces(
                self._project.db, self._pending_keys_by_criterion[criterion.name]
            )
        )
        for completed_count, job in enumerate(jobs):
            if activity:
                self._runner.progress(activity, completed_count, self._job_count)
            yield job

    def judge_live(self) -> None:
        for member in self.judge.walk_judges() if self._job_count else ():
            if list_pending_submissions(self._project.db, member.name):
                collect_action = NextAction("judge", member.name, "--batch")
                raise ReviewerError(
                    f"{member.name!r} has a pending batch, and its calls would be paid for twice.",
                    t"Collect it with {collect_action}, or use --abandon-batches.",
                )
        self._run_jobs(self.iter_jobs())

    def judge_in_batches(self, *, wait: bool) -> None:
        if not self._job_count and not list_pending_submissions(self._project.db, self.judge.name):
            return
        incomplete_error = run_batches(
            self._project.db, self.judge, self._runner, partial(self.iter_jobs, "Submitting"), wait=wait
        )
        self._run_jobs(
            job for job in self.iter_jobs() if not any(self._runner.iter_pending_calls(self.judge, job))
        )
        if incomplete_error:
            raise incomplete_error

    def get_version(self, criterion: Criterion) -> JudgeVersion | None:
        return get_current_version(self._project, self.judge, criterion)

    def count_verdicts(self, criterion: Criterion, initial_version: JudgeVersion | None) -> VerdictCounts:
        db, current_version = self._project.db, self.get_version(criterion)
        version_id = current_version.id if current_version else None
        value_counts, cause_counts, missing_count = dict.fromkeys(criterion.values, 0), Counter[str](), 0
        for value, cause, count in count_verdict_outcomes(
            db, version_id, criterion.is_pairwise, self._trace_keys
        ):
            if value is not None:
                value_counts[value] += count
            elif cause is not None:
                cause_counts[cause] += count
            else:
                missing_count += count
        escalated_keys = (
            list_escalated_trace_keys(db, version_id) if version_id and self.judge.members else []
        )
        first_version = initial_version or next(
            iter(JudgeVersionResolver(db).list_matching_versions(self.judge, criterion)), None
        )
        return VerdictCounts(
            value_counts,
            sum(value_counts.values()),
            cause_counts.total(),
            missing_count,
            sum(self._trace_keys is None or key in self._trace_keys for key in escalated_keys),
            dict(cause_counts.most_common(_MAX_REPORTED_ERROR_CAUSES)),
            current_version.model if current_version else "",
            first_version.model if first_version and first_version.id != version_id else "",
        )

    def _run_jobs(self, jobs: Iterator[JudgeJob]) -> None:
        running_jobs: dict[int, JudgeJob] = {}

        def report_verdict(index: int, verdict: Verdict) -> None:
            job = running_jobs.pop(index)
            if self.on_verdict:
                self.on_verdict(job, verdict)

        tracked_jobs = (running_jobs.setdefault(index, job) for index, job in enumerate(jobs))
        self._runner.stream_verdicts(self.judge, tracked_jobs, report_verdict, self._job_count)

    def _list_pending_keys(self, criterion: Criterion) -> list[int]:
        version = None if self.judge.members else self.get_version(criterion)  # a panel is always recomputed
        is_pair = criterion.is_pairwise
        return list_unjudged_trace_keys(
            self._project.db,
            version.id if version else None,
            is_pair,
            self._trace_keys,
            self._runner.options.retry_failed,
        )


def _read_sampled_or_labelled_keys(project: Project) -> set[int]:
    keys = read_sampled_trace_keys(project.db) | read_labelled_trace_keys(project.db)
    if not keys and count_traces(project.db):
        raise ReviewerError(
            "No trace is sampled or labelled yet.",
            t"Judge every trace with --all, or draw a sample first with {NextAction('sample')}.",
        )
    return keys


def _require_batch_support(judge: JudgeSpec) -> None:
    if not (judge.model_settings and create_model_judge(judge.model_settings).supports_batches):
        raise ReviewerError(
            f"{judge.name!r} cannot run in batches: only Anthropic's own API has them.",
            "Leave out --batch. For a panel, run its members with --batch first.",
        )
