"""The runner's cache of verdicts and responses, and the buffer that batches writes to it."""

import asyncio
import time
from collections.abc import Sequence

from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import JudgeFileRecord, Verdict
from reviewer.judges.requests import NO_RESPONSE_ERROR_PREFIX, JudgeJob, ModelResponse
from reviewer.judges.spec import JudgeSpec

_FLUSH_INTERVAL_SECONDS = 0.1
_MAX_CONSECUTIVE_CALL_FAILURES = 16


class JobResult(Struct, frozen=True):
    """The verdict of one judge on one job, ready to be stored."""

    judge: JudgeSpec
    job: JudgeJob
    verdict: Verdict
    consumed_call_ids: Sequence[str] = ()  # cached responses that the verdict replaces


class VerdictCache:
    """A no-op cache, for a judge with no project. `DatabaseVerdictCache` overrides each method."""

    def get_verdict(self, judge: JudgeSpec, job: JudgeJob) -> Verdict | None:
        return None

    def get_response(self, call_id: str) -> ModelResponse | None:
        return None

    def get_current_model(self, judge: JudgeSpec, criterion: Criterion) -> str:
        """Return the model that answers for the judge's current version, or "" if none has yet."""
        return ""

    def save_file_records(self, records: Sequence[JudgeFileRecord]) -> None:
        """Store which project files a judge has opened."""

    def save(self, results: Sequence[JobResult], responses: Sequence[tuple[str, ModelResponse]]) -> None:
        """Store `results` and `responses` (pairs of call id and response) atomically."""


class VerdictWriteBuffer:
    """A group-commit buffer: jobs that finish together share a transaction, and paid calls wait for it."""

    def __init__(self, cache: VerdictCache) -> None:
        self._cache = cache
        self._results: list[JobResult] = []
        self._responses: list[tuple[str, ModelResponse]] = []
        self._deferred_failures: dict[str, list[JobResult]] = {}
        self._responsive_judges: set[str] = set()
        self._flushed_at = time.monotonic()

    async def add_response(self, call_id: str, response: ModelResponse) -> None:
        self._responses.append((call_id, response))
        await self._commit()

    async def add_result(self, result: JobResult, *, defer_commit: bool) -> None:
        """Buffer `result` and commit. With `defer_commit`, commit only if the flush interval has elapsed."""
        self._results.append(result)
        if not defer_commit or time.monotonic() - self._flushed_at > _FLUSH_INTERVAL_SECONDS:
            await self._commit()

    async def add_model_result(self, result: JobResult) -> None:
        """Commit `result`, but defer a call with no response until another call of that judge gets one.

        Until then the fault may be in the configuration. Raises ReviewerError after too many consecutive
        failures.
        """
        judge_name = result.judge.name
        if result.verdict.error.startswith(NO_RESPONSE_ERROR_PREFIX):
            self._deferred_failures.setdefault(judge_name, []).append(result)
            if len(self._deferred_failures[judge_name]) >= _MAX_CONSECUTIVE_CALL_FAILURES:
                raise _make_repeated_failure_error(result)
        else:
            self._responsive_judges.add(judge_name)
            self._results += self._deferred_failures.pop(judge_name, ())
            await self.add_result(result, defer_commit=False)

    def finish(self) -> None:
        """Buffer the deferred failures, or raise ReviewerError if their judge never got a response."""
        for judge_name, failures in self._deferred_failures.items():
            if judge_name not in self._responsive_judges:
                raise _make_repeated_failure_error(failures[-1])
            self._results += failures

    def flush(self) -> None:
        if self._results or self._responses:
            self._cache.save(self._results, self._responses)
            self._results, self._responses = [], []
            self._flushed_at = time.monotonic()

    async def _commit(self) -> None:
        await asyncio.sleep(0)  # lets other completed calls add to this transaction
        self.flush()


def _make_repeated_failure_error(last_result: JobResult) -> ReviewerError:
    cause = last_result.verdict.error.removeprefix(NO_RESPONSE_ERROR_PREFIX)
    return ReviewerError(
        f"Calls of {last_result.judge.name!r} keep failing ({cause}).",
        t"Check the judge with {NextAction('doctor', '--connect')}."
        t" The failures were not stored, so the same command retries them.",
    )
