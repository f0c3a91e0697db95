"""Run an agent on each golden task, parse its responses, and store them as the traces of a system."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO
lazy import asyncio

import msgspec
from msgspec import Struct

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.parsing import parse_number
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.trace import Message, Trace
from reviewer.features.project.project import Project
from reviewer.features.release.models import Task
from reviewer.features.release.tasks import hash_tasks, read_tasks
from reviewer.formats.containers.json_stream import decode_json, is_json
from reviewer.formats.containers.limits import check_nesting_depth
from reviewer.formats.json_access import JsonObject, as_dict, get_first_value, to_text
from reviewer.formats.messages.parser import get_final_output, is_message, parse_messages, to_chat_message
from reviewer.store.database import acquire_lock, read_property, write_property
from reviewer.store.import_batches import open_import_batch
from reviewer.store.traces import add_traces, read_trace_summaries
lazy from reviewer.agents.file_tracker import AgentFiles, AgentFileTracker
lazy from reviewer.agents.processes import Agent, AgentInvocation

_FLUSH_INTERVAL_SECONDS = 0.2
_MAX_LISTED_FILE_COUNT = 5
_NEW_SYSTEM_REMEDY = "Give this version a new name with --system, so that results do not mix the two."
# Keys that are never copied from a task's metadata to a trace.
_RESERVED_METADATA_KEYS = ("hash", "crash", "end_state", "input_tokens", "output_tokens", "cost")
_USAGE_KEYS = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cost": ("cost",),
}


class AgentResponse(Struct, frozen=True):
    """The parsed response of an agent."""

    output: str = ""
    messages: tuple[Message, ...] = ()
    metadata: JsonObject = {}  # only tokens, cost and end state, so an agent cannot set its expectations


def parse_agent_response(response_text: str) -> AgentResponse:
    """Parse a JSON list of messages, or a JSON object with `output` or `messages`.

    Any other text is the output itself, so an agent's answer may be JSON.
    """
    value = decode_json(response_text) if is_json(response_text.encode()) else None
    if isinstance(value, list) and value and all(map(is_message, value)):
        value = {"messages": value}
    if not (isinstance(value, dict) and value.keys() & {"output", "messages"}):
        return AgentResponse(response_text)
    check_nesting_depth(value)
    messages = parse_messages(value.get("messages"))
    usage = as_dict(value.get("usage")) | value
    metadata = {name: parse_number(get_first_value(usage, *keys)) for name, keys in _USAGE_KEYS.items()}
    metadata["end_state"] = get_first_value(value, "end_state", "state")
    present_metadata = {
        key: metadata_value for key, metadata_value in metadata.items() if metadata_value is not None
    }
    return AgentResponse(
        to_text(value.get("output")) or get_final_output(messages), messages, present_metadata
    )


class AgentRunRequest(Struct, frozen=True):
    """The parameters of an agent run. `timeout_seconds` applies to each attempt."""

    system: str
    tasks_path: Path
    epochs: int = 1
    concurrency: int = 4
    timeout_seconds: float = 120.0


class AgentRunResult(Struct, frozen=True):
    """The summary of an agent run."""

    system: str
    tasks: int
    tasks_hash: str
    epochs: int
    new: int  # attempts made by this run
    earlier: int  # attempts that were stored already
    crashes: dict[str, str]  # the cause by trace id, earlier attempts included


class _AgentJob(Struct, frozen=True):
    system: str
    task: Task
    epoch: int

    @property
    def trace_id(self) -> str:
        return f"{self.system}/{self.task.id}/{self.epoch}/{self.task.hash[:8]}"


def run_agent(
    project: Project, agent: Agent, request: AgentRunRequest, progress: ProgressCallback = ignore_progress
) -> AgentRunResult:
    """Run the attempts that are not yet stored, so that repeating the call resumes an interrupted run.

    Raises `ReviewerError` if there are no tasks, or if the system has traces from a different agent,
    or from this one before an edit of a file that it reads.
    """
    tasks = _require_tasks(request.tasks_path)
    jobs = [
        _AgentJob(request.system, task, epoch) for epoch in range(1, request.epochs + 1) for task in tasks
    ]
    with (
        acquire_lock(project.db, f"run of {request.system!r}"),
        NamedTemporaryFile("rb", delete_on_close=False) as log,
    ):
        writer = _AttemptWriter(project, request, log)
        new_count = asyncio.run(_run_pending_jobs(writer, agent, request, jobs, progress))
    trace_ids = {job.trace_id for job in jobs}
    crashes = {
        summary.id: summary.metadata["crash"]
        for summary in read_trace_summaries(project.db)
        if summary.id in trace_ids and "crash" in summary.metadata
    }
    return AgentRunResult(
        request.system,
        len(tasks),
        hash_tasks(tasks),
        request.epochs,
        new_count,
        len(jobs) - new_count,
        crashes,
    )


def _require_tasks(path: Path) -> list[Task]:
    tasks = read_tasks(path) if path.exists() else []
    if not tasks:
        raise ReviewerError(
            f"There are no tasks in {path}.",
            t"Name the file with --tasks,"
            t" or create it from confirmed failures with {NextAction('export', 'tasks')}.",
        )
    return tasks


class _AttemptWriter:
    """Buffers one system's attempts, and stores them while the files that its agent reads are unchanged."""

    def __init__(self, project: Project, request: AgentRunRequest, opened_files_log: IO[bytes]) -> None:
        self.buffer: list[Trace] = []
        self._db, self._system = project.db, request.system
        self._property_name = f"agent files of {request.system}"
        stored_files = msgspec.convert(read_property(self._db, self._property_name) or {}, AgentFiles)
        self.file_tracker = AgentFileTracker(project.directory, stored_files, opened_files_log)
        self.file_tracker.ignore_file(request.tasks_path)  # each task has a hash of its own

    def read_stored_trace_ids(self, fingerprint: str) -> set[str]:
        """Return all trace ids. Raise `ReviewerError` if the system has one with another `fingerprint`."""
        summaries = read_trace_summaries(self._db)
        if any(
            summary.metadata.get("system") == self._system and summary.metadata.get("agent") != fingerprint
            for summary in summaries
        ):
            raise ReviewerError(
                f"The traces of {self._system!r} come from another agent,"
                " or from this one before it was edited.",
                _NEW_SYSTEM_REMEDY,
            )
        return {summary.id for summary in summaries}

    def require_unchanged_files(self) -> None:
        if names := self.file_tracker.list_changed_files():
            raise ReviewerError(
                f"The agent of {self._system!r} reads {', '.join(names[:_MAX_LISTED_FILE_COUNT])},"
                " which changed after its first attempt.",
                f"{_NEW_SYSTEM_REMEDY} Or undo the edit, to resume.",
            )

    def flush_traces(self) -> int:
        """Store the buffered attempts with the hashes of the agent's files, and return their count."""
        traces, self.buffer[:] = self.buffer[:], []
        self.require_unchanged_files()
        if traces:
            self.store_file_hashes()
            with open_import_batch(self._db, "run") as batch_id:
                add_traces(self._db, traces, batch_id)
        return len(traces)

    def store_file_hashes(self) -> None:
        write_property(self._db, self._property_name, self.file_tracker.files)


async def _run_pending_jobs(
    writer: _AttemptWriter,
    agent: Agent,
    request: AgentRunRequest,
    jobs: list[_AgentJob],
    progress: ProgressCallback,
) -> int:
    """Run the jobs that have no stored trace, and return their count."""
    try:
        fingerprint = await agent.start(writer.file_tracker)
        stored_trace_ids = writer.read_stored_trace_ids(fingerprint)
        writer.require_unchanged_files()
        pending_jobs = [job for job in jobs if job.trace_id not in stored_trace_ids]

        async def run_worker(queue: Iterator[_AgentJob]) -> None:
            for job in queue:
                invocation = await agent.call(_build_agent_request(job), request.timeout_seconds)
                writer.buffer.append(_build_attempt_trace(job, invocation, fingerprint))

        queue = iter(pending_jobs)
        workers = {
            asyncio.create_task(run_worker(queue)) for _ in range(min(request.concurrency, len(pending_jobs)))
        }
        await _flush_until_complete(writer, workers, len(pending_jobs), progress)
        return len(pending_jobs)
    finally:
        await agent.close()


async def _flush_until_complete(
    writer: _AttemptWriter, workers: set[asyncio.Task[None]], total_count: int, progress: ProgressCallback
) -> None:
    """Flush `writer` periodically until `workers` finish, and once more on error or cancellation."""
    completed_count = 0
    try:
        while workers:
            finished_workers, workers = await asyncio.wait(workers, timeout=_FLUSH_INTERVAL_SECONDS)
            completed_count += writer.flush_traces()
            progress("Running the agent", completed_count, total_count)
            await asyncio.gather(*finished_workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        if completed_count + writer.flush_traces():
            writer.file_tracker.add_scanned_files()
            writer.store_file_hashes()


def _build_agent_request(job: _AgentJob) -> dict[str, object]:
    """Build the agent's entire input. It excludes the reference and the expectations."""
    messages = [to_chat_message(message) for message in job.task.messages]
    return {"task": job.task.id, "epoch": job.epoch, "input": job.task.input, "messages": messages}


def _build_attempt_trace(job: _AgentJob, invocation: AgentInvocation, fingerprint: str) -> Trace:
    try:
        response = (
            AgentResponse(metadata={"crash": invocation.crash})
            if invocation.crash
            else parse_agent_response(invocation.reply)
        )
    except ReviewerError as error:
        response = AgentResponse(metadata={"crash": f"the reply cannot be read: {error}"})
    task = job.task
    includes_prompt = any(message.role == "user" for message in response.messages)
    attempt_metadata = {"system": job.system, "task": task.id, "epoch": job.epoch, "task_hash": task.hash}
    return Trace(
        job.trace_id,
        response.messages if includes_prompt else task.messages + response.messages,
        response.output,
        reference=task.reference,
        metadata={key: value for key, value in task.metadata.items() if key not in _RESERVED_METADATA_KEYS}
        | response.metadata
        | attempt_metadata
        | {"agent": fingerprint, "latency": round(invocation.seconds, 4)},
    )
