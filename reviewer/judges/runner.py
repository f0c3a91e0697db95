"""The runner through which all verdicts and other model responses are obtained, and its worker pool."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from copy import copy
from typing import Any
from weakref import WeakValueDictionary
lazy from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from reviewer.config.judge_settings import PanelSettings
from reviewer.core.errors import ReviewerError
from reviewer.core.progress import OperationCancelled, ProgressCallback, ignore_progress
from reviewer.core.verdict import CostEstimate, ModelUsage, RunOptions, Verdict
from reviewer.judges.aggregation import (
    MISSING_IMPORTED_VERDICT,
    apply_escalation,
    combine_panel_votes,
    list_presentations,
)
from reviewer.judges.cache import JobResult, VerdictCache, VerdictWriteBuffer
from reviewer.judges.client import ModelClient, describe_custom_endpoint
from reviewer.judges.cost import CostTracker, compute_response_cost, estimate_typical_response
from reviewer.judges.llm_judge import (
    aggregate_responses,
    build_model_calls,
    build_request_call,
    parse_response,
    require_model_judge,
    require_model_settings,
)
from reviewer.judges.protocol import Judge
from reviewer.judges.requests import JudgeJob, ModelCall, ModelRequest, ModelResponse
from reviewer.judges.spec import JudgeSpec

_COMMIT_THRESHOLD_SECONDS = 0.005
_POLL_INTERVAL_SECONDS = 0.25
_SHUTDOWN_GRACE_SECONDS = 20.0  # lets in-flight calls finish after a fatal error


class JudgeRunner:
    """Runs judges with caching and a budget.

    Create one per command: `max_cost` and `usage` cover everything that it runs.
    """

    def __init__(
        self,
        cache: VerdictCache | None = None,
        options: RunOptions | None = None,
        progress: ProgressCallback = ignore_progress,
        on_wait: Callable[[str], None] = lambda reason: None,
    ) -> None:
        self.cache = cache or VerdictCache()
        self.options = options or RunOptions()
        self.progress = progress
        self.on_wait = on_wait
        self.cost_tracker = CostTracker(self.options.max_cost)
        self.received_call_ids: set[str] = set()  # the calls of custom prompts that this runner has made
        self._loaded_judges: dict[JudgeSpec, Judge[Any]] = {}

    @property
    def usage(self) -> ModelUsage:
        return self.cost_tracker.usage

    def collect_verdicts(
        self, judge: JudgeSpec, jobs: Iterable[JudgeJob], activity: str = ""
    ) -> list[Verdict]:
        """Return a verdict for each job, in order. Cached ones are reused, and new ones stored on arrival."""
        verdicts_by_index: dict[int, Verdict] = {}
        self.stream_verdicts(
            judge,
            jobs,
            verdicts_by_index.__setitem__,
            len(jobs) if isinstance(jobs, Sized) else None,
            activity,
        )
        return [verdicts_by_index[index] for index in range(len(verdicts_by_index))]

    def stream_verdicts(
        self,
        judge: JudgeSpec,
        jobs: Iterable[JudgeJob],
        on_verdict: Callable[[int, Verdict], None],
        total: int | None = None,
        activity: str = "",
    ) -> None:
        """Like `collect_verdicts` in constant memory: pass each job's index and verdict to `on_verdict`."""
        for member in judge.walk_judges():
            if member.settings:
                self.load_judge(member)  # loaded outside the event loop, since a module may start its own
        pool = _WorkerPool(self, judge, activity or f"Judging with {judge.name}", total)

        async def process_job(indexed_job: tuple[int, JudgeJob]) -> None:
            index, job = indexed_job
            on_verdict(index, await pool.evaluate_job(judge, job))

        run_coroutine(pool.process_items(enumerate(jobs), process_job))

    def send_requests(
        self,
        judge: JudgeSpec,
        requests: Sequence[ModelRequest],
        run: str = "",
        activity: str = "Asking the model",
    ) -> list[ModelResponse]:
        """Send arbitrary `requests` to the model of `judge`, and return the responses in order.

        Complete responses are cached. A different `run` bypasses those of earlier runs.
        """
        calls = [build_request_call(judge, request, run) for request in requests]
        unique_calls = {call.id: call for call in calls}
        responses: dict[str, ModelResponse] = {}
        pool = _WorkerPool(self, judge, activity, len(unique_calls))

        async def process_call(call: ModelCall) -> None:
            responses[call.id] = await pool.fetch_response(judge, call)

        run_coroutine(pool.process_items(iter(unique_calls.values()), process_call))
        return [responses[call.id] for call in calls]

    def estimate_cost(self, judge: JudgeSpec, jobs: Iterable[JudgeJob]) -> CostEstimate:
        """Estimate the calls of `collect_verdicts`, assuming that every undecided panel job is escalated.

        No API key is needed.
        """
        total, shared_call_ids = CostEstimate(), set()
        for job in jobs:
            for member, call in self.iter_pending_calls(judge, job):
                if call.id in shared_call_ids:
                    continue
                if require_model_settings(member).prompt_file and job.trace_key:
                    shared_call_ids.add(call.id)
                total += self._estimate_call_cost(member, call, f"{member.name}: {job.criterion.name}", total)
            if function_call_count := self._count_function_calls(judge, job):
                total += CostEstimate(function_call_count, cost=None)
        return total

    def estimate_request_cost(
        self, judge: JudgeSpec, requests: Iterable[ModelRequest], run: str = ""
    ) -> CostEstimate:
        """Estimate the calls that `send_requests` would make."""
        calls = {call.id: call for call in (build_request_call(judge, request, run) for request in requests)}
        pending_calls = (call for call in calls.values() if self.cache.get_response(call.id) is None)
        total = CostEstimate()
        for call in pending_calls:
            total += self._estimate_call_cost(judge, call, judge.name, total)
        return total

    def iter_pending_calls(self, judge: JudgeSpec, job: JudgeJob) -> Iterator[tuple[JudgeSpec, ModelCall]]:
        """Yield each uncached model call that `job` may need, with the judge or member that makes it."""
        if judge.model_settings and self.get_cached_verdict(judge, job) is None:
            yield from (
                (judge, call)
                for call in build_model_calls(judge, job)
                if self.get_cached_response(judge, job, call) is None
            )
        elif judge.panel_settings:
            for member in self._list_pending_members(judge, judge.panel_settings, job):
                yield from self.iter_pending_calls(member, job)

    def get_cached_verdict(self, judge: JudgeSpec, job: JudgeJob) -> Verdict | None:
        """Return the cached verdict, or None if there is none or it is a failure that must be retried."""
        verdict = None if job.is_pending else self.cache.get_verdict(judge, job)
        return (
            None if verdict and verdict.failed and self.options.retry_failed and judge.settings else verdict
        )

    def get_cached_response(self, judge: JudgeSpec, job: JudgeJob, call: ModelCall) -> ModelResponse | None:
        """Return the response that makes `call` unnecessary, or None.

        A custom prompt's responses outlive their verdicts. One is not reused after another model has
        answered, or if it is unreadable and `retry_failed` is set.
        """
        if call.error:
            return ModelResponse(error=call.error)
        response = self.cache.get_response(call.id)
        if (
            response is None
            or not require_model_settings(judge).prompt_file
            or call.id in self.received_call_ids
        ):
            return response
        is_outdated = response.model and self.cache.get_current_model(judge, job.criterion) not in (
            "",
            response.model,
        )
        must_retry = self.options.retry_failed and parse_response(judge, job.criterion, response).failed
        return None if is_outdated or must_retry else response

    def load_judge(self, judge: JudgeSpec) -> Judge[Any]:
        """Return this runner's own instance of `judge`, loading it on first use."""
        if judge not in self._loaded_judges:
            self.save_opened_files(judge)  # creates the tracker, which the copy shares with `judge`
            implementation = copy(judge.implementation)
            implementation.load()
            self.save_opened_files(judge)
            self._loaded_judges[judge] = implementation
        return self._loaded_judges[judge]

    def save_opened_files(self, judge: JudgeSpec) -> None:
        """Store the files that the code of `judge` has opened, before the verdicts that depend on them."""
        if (tracker := judge.implementation.data_files) and (records := tracker.take_new_records()):
            self.cache.save_file_records(records)

    def _list_pending_members(
        self, judge: JudgeSpec, settings: PanelSettings, job: JudgeJob
    ) -> list[JudgeSpec]:
        voters = [judge.members[name] for name in settings.list_voters(job.criterion.name)]
        votes = {voter.name: vote for voter in voters if (vote := self.get_cached_verdict(voter, job))}
        is_decided = (
            len(votes) == len(voters) and not combine_panel_votes(settings, job.criterion, votes).escalated
        )
        return [] if is_decided else judge.list_active_members(job.criterion)

    def _count_function_calls(self, judge: JudgeSpec, job: JudgeJob) -> int:
        """Count the calls of project code that `job` may need, without importing it."""
        if panel := judge.panel_settings:
            if not any(member.runs_project_code for member in judge.walk_judges()):
                return 0
            members = self._list_pending_members(judge, panel, job)
            return sum(self._count_function_calls(member, job) for member in members)
        if judge.runs_project_code and self.get_cached_verdict(judge, job) is None:
            return len(list_presentations(judge.implementation.settings, job))
        return 0

    @staticmethod
    def _estimate_call_cost(
        judge: JudgeSpec, call: ModelCall, prompt_name: str, total: CostEstimate
    ) -> CostEstimate:
        """Estimate `call`. The result includes its request if `total` has none under `prompt_name`."""
        model_judge = require_model_judge(judge)
        response = estimate_typical_response(model_judge.settings, call.request)
        cost = compute_response_cost(model_judge.settings, response)
        estimate = CostEstimate(1, response.input_tokens, response.output_tokens, cost)
        if prompt_name in total.prompts:
            return estimate
        return replace(
            estimate,
            prompts={prompt_name: model_judge.format_request(call.request)},
            requests={prompt_name: model_judge.build_request_body(call.request)},
            notices=tuple(list_judge_notices(judge)),
        )


class _WorkerPool:
    """Concurrent workers for one pass over a stream of items, inside one event loop."""

    def __init__(self, runner: JudgeRunner, judge: JudgeSpec, activity: str, total: int | None) -> None:
        self._runner = runner
        self._activity, self._completed_count, self._total_count = activity, 0, total
        self._status = activity
        self._unpriced_error: ReviewerError | None = None
        self._call_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._write_buffer = VerdictWriteBuffer(runner.cache)
        self._worker_count = max(map(self._get_concurrency, judge.walk_judges()))
        self._clients: dict[str, ModelClient] = {}
        self._semaphores = {
            member.name: asyncio.Semaphore(self._get_concurrency(member)) for member in judge.walk_judges()
        }

    async def process_items[ItemT](
        self, items: Iterator[ItemT], handler: Callable[[ItemT], Awaitable[None]]
    ) -> None:
        """Run `handler` on each item. Workers pull from `items` on demand, so memory use is constant.

        The first error stops the pool. In-flight calls get a grace period, except after `OperationCancelled`.
        Finished results are flushed in every case.
        """
        is_stopping = False

        async def run_worker() -> None:
            for item in items:
                await handler(item)
                self._completed_count += 1
                self._status = self._activity
                self._runner.progress(self._activity, self._completed_count, self._total_count)
                if is_stopping:
                    return

        workers = [asyncio.create_task(run_worker()) for _ in range(self._worker_count)]
        try:
            if error := await self._wait_for_first_error(workers):
                is_stopping = True
                if not isinstance(error, OperationCancelled):
                    await asyncio.wait(workers, timeout=_SHUTDOWN_GRACE_SECONDS)
                raise error
            self._write_buffer.finish()
        finally:
            await self._close(workers)

    async def evaluate_job(self, judge: JudgeSpec, job: JudgeJob) -> Verdict:
        if settings := judge.panel_settings:
            return await self._evaluate_with_panel(judge, settings, job)
        if cached_verdict := self._runner.get_cached_verdict(judge, job):
            return cached_verdict
        if judge.settings is None:
            return MISSING_IMPORTED_VERDICT
        if judge.model_settings:
            return await self._evaluate_with_model(judge, job)
        async with self._semaphores[judge.name]:
            implementation = self._runner.load_judge(judge)
            if implementation.runs_project_code:
                return await self._evaluate_with_function(judge, implementation, job)
            verdict = await implementation.evaluate(job)
        await self._store_verdict(judge, job, verdict)
        return verdict

    async def _store_verdict(self, judge: JudgeSpec, job: JudgeJob, verdict: Verdict) -> None:
        is_fast = (verdict.seconds or 0) < _COMMIT_THRESHOLD_SECONDS
        await self._write_buffer.add_result(JobResult(judge, job, verdict), defer_commit=is_fast)

    async def _evaluate_with_function(self, judge: JudgeSpec, function: Judge[Any], job: JudgeJob) -> Verdict:
        """Call project code, which may call a paid API. The budget is enforced from `Verdict.cost`."""
        tracker, source = self._runner.cost_tracker, f"judges.{judge.name}"
        async with tracker.reserve(source) as reserved_cost:
            if tracker.remaining_budget <= 0 and not tracker.has_reported_cost(source):
                raise tracker.make_budget_error()
            if self._unpriced_error:
                raise self._unpriced_error
            verdict = await function.evaluate(job)
            self._runner.save_opened_files(judge)
            tracker.record(source, verdict, reserved_cost, len(list_presentations(function.settings, job)))
            is_unpriced = verdict.cost is None and not (verdict.failed and tracker.has_reported_cost(source))
            if tracker.max_cost is not None and is_unpriced:
                self._unpriced_error = ReviewerError(
                    f"{judge.name!r} reported no cost{f' ({verdict.error})' if verdict.error else ''},"
                    " so --max-cost cannot be enforced.",
                    "Return Verdict(value, cost=DOLLARS) from its function, with 0 if it is free,"
                    " or leave out --max-cost.",
                )
        await self._store_verdict(judge, job, verdict)
        if self._unpriced_error:
            raise self._unpriced_error
        return verdict

    async def fetch_response(self, judge: JudgeSpec, call: ModelCall) -> ModelResponse:
        """Return the cached response to `call`, or send it and cache a complete response permanently."""
        if cached_response := self._runner.cache.get_response(call.id):
            return cached_response
        response = await self._get_client(judge).call(call.request)
        if response.json_object is not None:
            await self._write_buffer.add_response(call.id, response)
        return response

    async def _wait_for_first_error(self, workers: list[asyncio.Task[None]]) -> BaseException | None:
        """Return the first exception of a worker, or None when all have finished.

        It polls, so that a call that hangs delays neither the flush of finished results nor cancellation.
        """
        while True:
            finished, running = await asyncio.wait(
                workers, timeout=_POLL_INTERVAL_SECONDS, return_when=asyncio.FIRST_EXCEPTION
            )
            error = next(filter(None, (worker.exception() for worker in finished)), None)
            if error or not running:
                return error
            self._write_buffer.flush()
            try:
                self._runner.progress(self._status, self._completed_count, self._total_count)
            except OperationCancelled as cancellation:
                return cancellation

    async def _evaluate_with_model(self, judge: JudgeSpec, job: JudgeJob) -> Verdict:
        calls = build_model_calls(judge, job)
        is_reusable = bool(require_model_settings(judge).prompt_file)
        responses, has_called = [], False
        for call in calls:
            # Jobs of several criteria may share a call. The first sends it, and the others read the cache.
            async with (
                self._call_locks.setdefault(call.id, asyncio.Lock())
                if is_reusable and job.trace_key
                else nullcontext()
            ):
                if (response := self._runner.get_cached_response(judge, job, call)) is None:
                    response, has_called = await self._get_client(judge).call(call.request), True
                    if response.model and job.trace_key and (is_reusable or call is not calls[-1]):
                        if is_reusable:
                            self._runner.received_call_ids.add(call.id)
                        await self._write_buffer.add_response(call.id, response)
            responses.append(response)
        verdict = aggregate_responses(judge, job, responses)
        result = JobResult(judge, job, verdict, [] if is_reusable else [call.id for call in calls])
        if has_called:
            await self._write_buffer.add_model_result(result)
        else:
            await self._write_buffer.add_result(result, defer_commit=True)
        return verdict

    async def _evaluate_with_panel(self, judge: JudgeSpec, settings: PanelSettings, job: JudgeJob) -> Verdict:
        """Recompute the panel's verdict, since a member's verdict may have been retried or imported."""
        voters = settings.list_voters(job.criterion.name)
        votes = {name: await self.evaluate_job(judge.members[name], job) for name in voters}
        verdict = combine_panel_votes(settings, job.criterion, votes)
        if verdict.escalated and (escalation_judge := judge.members.get(settings.escalate_to)):
            verdict = apply_escalation(
                verdict, escalation_judge.name, await self.evaluate_job(escalation_judge, job)
            )
        if verdict != self._runner.cache.get_verdict(judge, job):
            await self._write_buffer.add_result(JobResult(judge, job, verdict), defer_commit=True)
        return verdict

    def _get_concurrency(self, judge: JudgeSpec) -> int:
        if judge.settings and (default := judge.implementation.concurrency):
            return self._runner.options.concurrency or default
        return 1

    def _get_client(self, judge: JudgeSpec) -> ModelClient:
        if judge.name not in self._clients:
            try:
                self._clients[judge.name] = ModelClient(
                    require_model_settings(judge),
                    self._get_concurrency(judge),
                    self._runner.cost_tracker,
                    self._report_wait,
                )
            except ReviewerError as error:
                raise error.prepend_location(f"judges.{judge.name}") from None
            for notice in list_judge_notices(judge):
                self._runner.on_wait(notice)
        return self._clients[judge.name]

    def _report_wait(self, reason: str) -> None:
        self._runner.on_wait(reason)
        self._status = f"{self._activity} (waiting for the server)"
        self._runner.progress(self._status, self._completed_count, self._total_count)

    async def _close(self, workers: list[asyncio.Task[None]]) -> None:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        try:
            self._write_buffer.flush()
        finally:
            for client in self._clients.values():
                await client.provider.close()


def list_judge_notices(judge: JudgeSpec) -> list[str]:
    """List what the user is told before the first call of a model judge."""
    notices = (
        describe_custom_endpoint(require_model_settings(judge)),
        *judge.implementation.iter_visibility_warnings(judge.visible_fields),
    )
    return [f"{judge.name}: {notice}" for notice in notices if notice]


def run_coroutine[ResultT](coroutine: Coroutine[Any, Any, ResultT]) -> ResultT:
    """Run `coroutine` to completion, even when called from a running event loop, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)
