"""Get a judge's responses through the provider's batch API, at half price and with no process left running.

A submission is recorded before it is sent. Its results are stored as cached responses, from which the runner
builds verdicts as usual.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.core.verdict import BatchSubmission
from reviewer.judges.client import ModelClient
from reviewer.judges.cost import BATCH_PRICE_MULTIPLIER, estimate_max_cost
from reviewer.judges.llm_judge import create_model_judge, require_model_settings
from reviewer.judges.requests import JudgeJob, ModelCall, ModelResponse, ProviderError
from reviewer.judges.runner import JudgeRunner, list_judge_notices, run_coroutine
from reviewer.judges.spec import JudgeSpec
from reviewer.store.database import Database
from reviewer.store.responses import (
    add_submission,
    close_submission,
    is_call_submitted,
    list_pending_submissions,
    read_remote_ids,
    read_submitted_call_ids,
    set_remote_id,
)

INITIAL_POLL_INTERVAL_SECONDS = 0.5
_MAX_POLL_INTERVAL_SECONDS = 60.0
_CANCELLATION_POLL_SECONDS = 0.25
_MAX_CLOCK_SKEW = timedelta(hours=1)
_RESPONSES_PER_COMMIT = 500
_MAX_BATCH_LOOKUP_ATTEMPTS = 5  # a batch may be slow to appear in the list
_HTTP_STATUS_OVERLOADED = 529  # sent by the API itself, so the request was not processed


def run_batches(
    db: Database,
    judge: JudgeSpec,
    runner: JudgeRunner,
    iter_jobs: Callable[[], Iterable[JudgeJob]],
    *,
    wait: bool,
) -> ReviewerError | None:
    """Collect earlier batches, then submit the pending calls and, with `wait`, collect those too.

    An error that left the run incomplete is returned instead of raised, so that the caller can first turn the
    collected responses into verdicts.
    """

    async def run_coordinator() -> ReviewerError | None:
        client = ModelClient(require_model_settings(judge), 1, runner.cost_tracker, runner.on_wait)
        for notice in list_judge_notices(judge):
            runner.on_wait(notice)
        try:
            return await _BatchCoordinator(db, judge, runner, client, wait).run(iter_jobs)
        except ProviderError as error:
            raise client.make_fatal_error(error) from None
        finally:
            await client.provider.close()

    return run_coroutine(run_coordinator())


class _BatchCoordinator:
    def __init__(
        self, db: Database, judge: JudgeSpec, runner: JudgeRunner, client: ModelClient, wait: bool
    ) -> None:
        self._db, self._judge, self._runner, self._client, self._should_wait = db, judge, runner, client, wait
        self._batch_client = create_model_judge(client.settings).create_batch_client(client.provider)
        self._is_budget_exhausted = False
        self._fatal_error: ProviderError | None = None  # an error that resubmitting would not fix
        self._missing_submissions: list[BatchSubmission] = []

    async def run(self, iter_jobs: Callable[[], Iterable[JudgeJob]]) -> ReviewerError | None:
        await self._collect_all(wait=False)
        while not self._fatal_error:
            # Calls cost less than their reservation, so each round may leave budget for another.
            self._is_budget_exhausted, initial_call_count = False, self._runner.usage.calls
            await self._submit_all(iter_jobs())
            if self._should_wait:
                await self._collect_all(wait=True)
            if not self._is_budget_exhausted or self._runner.usage.calls == initial_call_count:
                break
        return self._get_incomplete_error()

    def _get_incomplete_error(self) -> ReviewerError | None:
        if self._fatal_error:
            return self._client.make_fatal_error(self._fatal_error)
        if self._missing_submissions:
            return _make_missing_batch_error(self._missing_submissions[0], self._judge.name)
        return self._runner.cost_tracker.make_budget_error() if self._is_budget_exhausted else None

    async def _submit_all(self, jobs: Iterable[JudgeJob]) -> None:
        for calls in self._batch_client.partition_calls(self._iter_calls_within_budget(jobs)):
            if not await self._client.call_with_retries(partial(self._submit_batch, calls)):
                return

    async def _collect_all(self, *, wait: bool) -> None:
        for submission in list_pending_submissions(self._db, self._judge.name):
            if submission not in self._missing_submissions:
                await self._collect_submission(submission, wait=wait)

    def _iter_calls_within_budget(self, jobs: Iterable[JudgeJob]) -> Iterator[ModelCall]:
        """Yield the calls to submit. A batch cannot be stopped midway, so each counts at its maximum cost."""
        remaining_budget = self._runner.cost_tracker.remaining_budget
        yielded_ids: set[str] = set()  # the jobs of several criteria may share a call
        for job in jobs:
            calls = (call for _, call in self._runner.iter_pending_calls(self._judge, job))
            unsubmitted_calls = [
                call
                for call in calls
                if call.id not in yielded_ids and not is_call_submitted(self._db, call.id)
            ]
            if self._runner.options.max_cost is not None:
                remaining_budget -= BATCH_PRICE_MULTIPLIER * sum(
                    estimate_max_cost(self._client.settings, call.request) for call in unsubmitted_calls
                )
            if unsubmitted_calls and remaining_budget < 0:
                self._is_budget_exhausted = True
                return
            yielded_ids.update(call.id for call in unsubmitted_calls)
            yield from unsubmitted_calls

    async def _submit_batch(self, calls: list[ModelCall]) -> bool:
        """Submit `calls`, and return whether the batch is known to have arrived.

        ProviderError, which allows a retry, is raised only if it is known not to have arrived.
        """
        submission = add_submission(self._db, self._judge.name, [call.id for call in calls])
        try:
            set_remote_id(self._db, submission.id, await self._batch_client.submit(calls))
        except ProviderError as error:
            if error.is_possibly_processed and await self._find_remote_batch_ids(submission):
                return True  # the batch arrived, and only the HTTP response was lost
            if error.is_possibly_processed and error.http_status != _HTTP_STATUS_OVERLOADED:
                self._runner.on_wait(f"Batch submission failed: {self._client.redact(str(error)):.200}")
                self._missing_submissions.append(submission)
                return False
            close_submission(self._db, submission.id)
            raise
        return True

    async def _find_remote_batch_ids(self, submission: BatchSubmission) -> list[str]:
        """Return the ids of the remote batches that may be `submission`. Only their results identify it."""
        if submission.remote_id:
            return [submission.remote_id]
        start_time = datetime.fromisoformat(submission.started_at) - _MAX_CLOCK_SKEW
        list_batch_ids = partial(self._batch_client.list_created_since, start_time, submission.size)
        known_ids = read_remote_ids(self._db)
        self._runner.on_wait("Looking for a batch that may have been sent.")
        for _ in range(_MAX_BATCH_LOOKUP_ATTEMPTS):
            await self._sleep(4 * INITIAL_POLL_INTERVAL_SECONDS, "Looking for a batch")
            try:
                listed_ids = await self._client.call_with_retries(list_batch_ids)
            except ProviderError as error:
                # Fatal, so that the caller does not resend a batch whose state is unknown.
                raise self._client.make_fatal_error(error) from None
            if candidate_ids := [batch_id for batch_id in listed_ids if batch_id not in known_ids]:
                return candidate_ids
        return []

    async def _collect_submission(self, submission: BatchSubmission, *, wait: bool) -> None:
        for batch_id in await self._find_remote_batch_ids(submission):
            state = await self._poll_batch_state(batch_id, submission, wait=wait)
            if state == "running":
                return
            if state == "ended" and await self._client.call_with_retries(
                partial(self._download_results, batch_id, submission)
            ):
                set_remote_id(self._db, submission.id, batch_id)
                close_submission(self._db, submission.id)
                return
        self._missing_submissions.append(submission)

    async def _poll_batch_state(self, batch_id: str, submission: BatchSubmission, *, wait: bool) -> str:
        interval_seconds = INITIAL_POLL_INTERVAL_SECONDS
        fetch_state = partial(self._batch_client.fetch_state, batch_id)
        while (state := await self._client.call_with_retries(fetch_state)) == "running" and wait:
            if interval_seconds == INITIAL_POLL_INTERVAL_SECONDS:
                self._runner.on_wait(
                    f"Waiting for {batch_id} ({format_count(submission.size, 'call')}), for up to 24 hours."
                    " You can stop now: the same command resumes it."
                )
            await self._sleep(interval_seconds, f"Waiting for {batch_id}")
            interval_seconds = min(_MAX_POLL_INTERVAL_SECONDS, interval_seconds * 1.5)
        return state

    async def _sleep(self, seconds: float, activity: str) -> None:
        """Sleep in short steps, between which the progress callback can cancel the run."""
        step_count = math.ceil(seconds / _CANCELLATION_POLL_SECONDS)
        for _ in range(step_count):
            self._runner.progress(activity, 0, None)
            await asyncio.sleep(seconds / step_count)

    async def _download_results(self, batch_id: str, submission: BatchSubmission) -> bool:
        """Store the results, and return whether the batch is `submission`. Unprocessed calls stay pending."""
        submitted_ids = read_submitted_call_ids(self._db, submission.id)
        responses: list[tuple[str, ModelResponse]] = []
        errors: dict[str, ProviderError] = {}
        received_ids: set[str] = set()

        def handle_result(call_id: str, result: ModelResponse | ProviderError) -> bool:
            if call_id not in submitted_ids:
                return False
            received_ids.add(call_id)
            if isinstance(result, ProviderError):
                errors[call_id] = result
            elif self._runner.cache.get_response(call_id) is None:
                responses.append((call_id, self._client.finalize_response(result, BATCH_PRICE_MULTIPLIER)))
                self._runner.cost_tracker.record(self._client.settings.model, responses[-1][1])
                self._runner.received_call_ids.add(call_id)
            if len(responses) == _RESPONSES_PER_COMMIT:
                self._runner.cache.save((), responses)
                responses.clear()
            self._runner.progress(f"Collecting {batch_id}", len(received_ids), submission.size)
            return True

        try:
            if matches_submission := await self._batch_client.read_results(batch_id, handle_result):
                responses.extend(
                    self._iter_permanent_failures(
                        batch_id, errors, any_succeeded=len(received_ids) > len(errors)
                    )
                )
        finally:
            self._runner.cache.save((), responses)
        return matches_submission

    def _iter_permanent_failures(
        self, batch_id: str, errors: dict[str, ProviderError], *, any_succeeded: bool
    ) -> Iterator[tuple[str, ModelResponse]]:
        """Yield a failed response for each error that its trace caused. The other calls stay pending."""
        transient_errors = []
        for call_id, error in errors.items():
            if error.kind in ("too_long", "refused") or (error.kind == "rejected" and any_succeeded):
                yield call_id, self._client.make_error_response(error)
            elif error.kind in ("busy", "flaky"):
                transient_errors.append(self._client.redact(str(error)))
            else:
                self._fatal_error = error
        if transient_errors:
            pending_calls = format_count(len(transient_errors), "call")
            self._runner.on_wait(f"{batch_id} left {pending_calls} pending: {transient_errors[0]:.200}")


def _make_missing_batch_error(submission: BatchSubmission, judge_name: str) -> ReviewerError:
    abandon_action = NextAction("judge", judge_name, "--abandon-batches")
    if submission.remote_id:
        return ReviewerError(
            f"The batch {submission.remote_id} is gone, or belongs to another key's workspace.",
            t"Use the key that sent it. Otherwise {abandon_action} discards all uncollected batches.",
        )
    return ReviewerError(
        f"A batch of {format_count(submission.size, 'call')} may have been sent at"
        f" {submission.started_at:.16} UTC, but the provider does not list it."
        " It was not sent again, to avoid paying twice.",
        t"The same command looks for it again. If the provider's console has no such batch,"
        t" {abandon_action} discards all uncollected batches.",
    )
