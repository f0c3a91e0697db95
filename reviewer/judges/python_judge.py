"""The judge that calls a user-defined Python function, and the daemon threads that it runs in."""

import math
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any
lazy import asyncio
lazy import inspect
lazy import threading
lazy from concurrent.futures import Future
lazy from datetime import datetime
lazy from queue import SimpleQueue

import msgspec
from msgspec.structs import asdict, replace

from reviewer.config.judge_settings import PythonSettings
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Trace
from reviewer.core.verdict import (
    JudgeFileRecord,
    JudgeVersion,
    Verdict,
    format_off_scale_error,
    make_failed_verdict,
)
from reviewer.judges.protocol import Judge
from reviewer.judges.requests import JudgeJob
lazy from reviewer.core.hashing import hash_values
lazy from reviewer.judges.aggregation import aggregate_verdicts, list_presentations
lazy from reviewer.judges.credentials import Redactor
lazy from reviewer.judges.data_files import WORKER_THREAD_NAME, DataFileTracker
lazy from reviewer.judges.named_files import iter_named_files
lazy from reviewer.judges.user_code import is_installed, load_function, read_module_sources

type _WorkItem = tuple[Callable[[], Any], Future[Any]]

_MAX_DEFINITION_FILE_COUNT, _MAX_DEFINITION_FILE_BYTES = 20, 200_000  # stored with every version
_MAX_EXPORTED_FILE_BYTES = 50_000_000


class PythonJudge(Judge[PythonSettings]):
    """A judge that calls `settings.function(trace, criterion)`, which may be synchronous or async."""

    settings_class = PythonSettings
    runs_project_code = True

    @property
    def concurrency(self) -> int:
        return self.settings.concurrency

    @cached_property
    def data_files(self) -> DataFileTracker:
        records, path = self.file_records, self._records_path
        if records is None:
            records = (
                msgspec.json.decode(path.read_bytes(), type=list[JudgeFileRecord]) if path.is_file() else ()
            )
        return DataFileTracker(self.directory, self._source_id, records, self._module_sources_by_path.keys())

    def get_fingerprint_inputs(self, criterion: Criterion, show: tuple[str, ...]) -> dict[str, object]:
        inputs = self.settings.get_repetition_inputs(criterion) | {
            "function": self.settings.function,
            "source": hash_values(self._module_sources),
            "wording": criterion.content_hash,
        }
        return inputs | {"files": self.data_files.revision} if self.data_files.revision else inputs

    @cached_property
    def _module_sources(self) -> dict[str, str]:
        return read_module_sources(self.settings.function, self.directory)

    @property
    def _source_id(self) -> str:
        return hash_values(self.settings.function, self._module_sources)

    @property
    def _module_sources_by_path(self) -> dict[str, str]:
        """The function's modules in `directory`, without installed packages."""
        return {
            relative_path: source
            for module_name, source in self._module_sources.items()
            for relative_path in (
                module_name.replace(".", "/") + suffix for suffix in ("/__init__.py", ".py")
            )
            if (self.directory / relative_path).is_file()
        }

    def read_source_files(self) -> dict[str, str]:
        """Read the function's modules, and those of its data files that are small and are text."""
        texts = {
            path: _try_read_text(self.directory / path, _MAX_DEFINITION_FILE_BYTES)
            for path in self.data_files.list_existing_paths()[:_MAX_DEFINITION_FILE_COUNT]
        }
        return self._module_sources_by_path | {path: text for path, text in texts.items() if text is not None}

    def infer_file_records(self, versions: Sequence[JudgeVersion]) -> list[JudgeFileRecord]:
        criterion_names = {version.criterion for version in versions}
        return self.data_files.build_backfill_records(
            iter_named_files(self.directory, self._module_sources.values(), criterion_names),
            min(datetime.fromisoformat(version.first_stored) for version in versions),
        )

    def read_export_files(self) -> dict[str, str]:
        files = self._module_sources_by_path
        for path in self.data_files.list_existing_paths():
            if (text := _try_read_text(self.directory / path, _MAX_EXPORTED_FILE_BYTES)) is None:
                raise ReviewerError(
                    f"{self.settings.function} reads {path}, which is not UTF-8 text of at most"
                    f" {_MAX_EXPORTED_FILE_BYTES:,} bytes, so it cannot be exported.",
                    "Ship that file in an installed package, and read it from there.",
                )
            files[path] = text
        if records := self.data_files.list_records():
            files[self._records_path.name] = msgspec.json.format(msgspec.json.encode(records)).decode() + "\n"
        return files

    @property
    def _records_path(self) -> Path:
        """The file that replaces the database's `judge_files` in an export."""
        return self.directory / f"judge_files.{self._source_id}.json"

    def check_setup(self, criteria: Mapping[str, Criterion]) -> str:
        module_name = self.settings.function.partition(":")[0]
        if module_name not in self._module_sources and not is_installed(module_name):
            raise ReviewerError(
                f"There is no module {module_name}.",
                f"Put {module_name.replace('.', '/')}.py in {self.directory.resolve()},"
                " or install its package.",
            )
        return f"The module of {self.settings.function} exists. It was not imported."

    def load(self) -> None:
        self._record_call = partial(self.data_files.record_call, set(threading.enumerate()))
        self._idle_workers = [DaemonWorker()]
        self._function = self._load_function(self.directory)
        self._redact = Redactor()
        try:
            inspect.signature(self._function).bind(None, None)
        except TypeError:
            raise ReviewerError(
                f"{self.settings.function} does not take two arguments.",
                "Define it as judge(trace, criterion).",
            ) from None

    async def evaluate(self, job: JudgeJob) -> Verdict:
        verdicts = [
            await self._evaluate_trace(trace, job.criterion)
            for trace in list_presentations(self.settings, job)
        ]
        self.data_files.require_unedited()
        return aggregate_verdicts(self.settings, job.criterion, verdicts)

    def _load_function(self, module_directory: Path) -> Callable[..., Any]:
        """Import the function in the worker that will call it.

        The module may open thread-bound resources, such as a SQLite connection.
        """

        def load() -> Callable[..., Any]:
            with self._record_call():
                return load_function(self.settings.function, module_directory)

        try:
            return self._idle_workers[0].submit(load).result()
        except ReviewerError:
            return load()  # a module that sets a signal handler loads only in the main thread

    async def _evaluate_trace(self, trace: Trace, criterion: Criterion) -> Verdict:
        start_time = time.perf_counter()
        try:
            async with asyncio.timeout(self.settings.time_limit):
                result = await self._call_function(trace, criterion)
        except TimeoutError:
            result = make_failed_verdict(f"no answer within the time_limit of {self.settings.time_limit:g} s")
        verdict = _coerce_to_verdict(result, criterion)
        redacted_fields = {
            name: self._redact(getattr(verdict, name)) for name in ("explanation", "error", "raw")
        }
        return replace(verdict, seconds=time.perf_counter() - start_time, **redacted_fields)

    async def _call_function(self, trace: Trace, criterion: Criterion) -> object:
        """Call the function in a worker thread, so that it may block or start its own event loop."""
        worker = self._acquire_worker()
        result = await asyncio.wrap_future(
            worker.submit(
                partial(_call_user_function, partial(self._function, trace, criterion), self._record_call())
            )
        )
        self._idle_workers.append(worker)  # not reached on a timeout, so a blocked worker is not reused
        if inspect.isawaitable(result):
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(
                    _await_user_result(result, self._record_call()), self._event_loop
                )
            )
        return result

    def _acquire_worker(self) -> DaemonWorker:
        return self._idle_workers.pop() if self._idle_workers else DaemonWorker()

    @cached_property
    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """The loop shared by all calls, since an async client is bound to the loop that first used it."""
        return self._acquire_worker().start_event_loop(self)


def _try_read_text(path: Path, max_bytes: int) -> str | None:
    try:
        return path.read_bytes().decode() if path.stat().st_size <= max_bytes else None
    except OSError, UnicodeDecodeError:
        return None


def _call_user_function(function: Callable[[], object], recording: AbstractContextManager[None]) -> object:
    try:
        with recording:
            return function()
    except (Exception, SystemExit) as error:  # noqa: BLE001 - user code may raise anything
        return _make_exception_verdict(error)


async def _await_user_result(awaitable: Awaitable[object], recording: AbstractContextManager[None]) -> object:
    try:
        with recording:
            return await awaitable
    except (Exception, SystemExit) as error:  # noqa: BLE001 - user code may raise anything
        return _make_exception_verdict(error)


def _make_exception_verdict(error: BaseException) -> Verdict:
    return make_failed_verdict(f"{type(error).__name__}: {error}")


def _coerce_to_verdict(result: object, criterion: Criterion) -> Verdict:
    """Convert the function's return value to a verdict on the scale of `criterion`, or to a failed one."""
    raw_verdict = result if isinstance(result, Verdict) else Verdict(None if result is None else str(result))
    try:
        coerced_fields = {
            "value": None if raw_verdict.value is None else str(raw_verdict.value),
            "score": None if raw_verdict.score is None else float(raw_verdict.score),
            "explanation": str(raw_verdict.explanation or ""),
        }
        verdict = msgspec.convert(asdict(raw_verdict) | coerced_fields, Verdict)
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        return make_failed_verdict(f"the function's Verdict is malformed: {error}")
    if verdict.cost is not None and not 0 <= verdict.cost < math.inf:
        return make_failed_verdict(f"the function's Verdict is malformed: its cost is {verdict.cost}")
    if verdict.value is None or verdict.error:
        return replace(verdict, value=None, score=None, error=verdict.error or "the function gave no value")
    if (value := criterion.match(verdict.value)) is None:
        return replace(
            verdict, value=None, score=None, error=format_off_scale_error(verdict.value, criterion)
        )
    if verdict.score is not None and not 0 <= verdict.score <= 1:
        return replace(verdict, value=None, score=None, error=f"the score {verdict.score} is not from 0 to 1")
    return replace(verdict, value=value)


class DaemonWorker:
    """A daemon thread that runs functions in order, and exits when this object is garbage collected.

    User code may never return. Unlike an executor's threads, this one does not block interpreter exit.
    """

    def __init__(self) -> None:
        self._work_queue: SimpleQueue[_WorkItem | None] = SimpleQueue()
        threading.Thread(
            target=_process_work_queue, args=(self._work_queue,), name=WORKER_THREAD_NAME, daemon=True
        ).start()
        weakref.finalize(self, self._work_queue.put, None)

    def submit[ResultT](self, function: Callable[[], ResultT]) -> Future[ResultT]:
        future: Future[ResultT] = Future()
        future.set_running_or_notify_cancel()
        self._work_queue.put((function, future))
        return future

    def start_event_loop(self, owner: object) -> asyncio.AbstractEventLoop:
        """Dedicate the thread to a new event loop, which stops when `owner` is garbage collected."""
        loop = asyncio.new_event_loop()
        self.submit(lambda: _run_event_loop(loop))
        weakref.finalize(owner, loop.call_soon_threadsafe, loop.stop)
        return loop


def _process_work_queue(work_queue: SimpleQueue[_WorkItem | None]) -> None:
    for function, future in iter(work_queue.get, None):
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 - re-raised by the future's consumer
            future.set_exception(error)
        del function, future  # otherwise an idle thread would keep its owner alive


def _run_event_loop(loop: asyncio.AbstractEventLoop) -> None:
    with closing(loop):
        loop.run_forever()
