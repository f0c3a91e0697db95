"""Run an agent as a command, started per call, or as a Python function in reusable host processes."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from hashlib import sha256
from importlib.machinery import PathFinder
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Protocol

from msgspec import Struct

from reviewer.agents.file_tracker import SCRIPT_SUFFIXES, AgentFileTracker
from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values

MAX_RESPONSE_BYTES = 16_000_000
_RESPONSE_TOO_LONG_ERROR = f"the reply is longer than {MAX_RESPONSE_BYTES // 1_000_000} MB"
_LOAD_TIMEOUT_SECONDS = 120.0
_STDERR_TAIL_BYTES = 500
_HOST_SCRIPT_PATH = Path(__file__).with_name("host.py")


class AgentInvocation(Struct, frozen=True):
    """The result of one call: a reply, or the cause of a crash."""

    seconds: float
    reply: str = ""
    crash: str = ""


class Agent(Protocol):
    """The agent under test, which runs in child processes."""

    async def start(self, file_tracker: AgentFileTracker) -> str:
        """Check that the agent can run, and return a hash of its command or name and its script files.

        From then on, its processes report the files that they open to `file_tracker`.
        """

    async def call(self, request: dict[str, Any], timeout_seconds: float) -> AgentInvocation: ...

    async def close(self) -> None: ...


class CommandAgent:
    """A program that reads a JSON request on stdin and writes its reply to stdout. No shell is used."""

    def __init__(self, command: str) -> None:
        try:
            self.argv = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        except ValueError as error:
            raise ReviewerError(f"Cannot parse the command: {error}.", "Check its quotes.") from None

    async def start(self, file_tracker: AgentFileTracker) -> str:
        if not self.argv or not shutil.which(self.argv[0]):
            raise ReviewerError(
                f"There is no program {''.join(self.argv[:1])!r} to run.",
                "Give its path, and make it executable. The command runs with no shell.",
            )
        script_paths = [Path(argument) for argument in self.argv if argument.endswith(SCRIPT_SUFFIXES)]
        self._environment = file_tracker.build_environment(path.resolve().parent for path in script_paths)
        file_tracker.scan_command(self.argv)
        return _compute_agent_fingerprint(self.argv, script_paths)

    async def call(self, request: dict[str, Any], timeout_seconds: float) -> AgentInvocation:
        # Files, not pipes: a child process that the agent leaves running would hold a pipe open.
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(_encode_request_line(request))
            stdin.seek(0)
            start_time = time.perf_counter()
            process = await _spawn_process(
                self.argv, stdin=stdin, stdout=stdout, stderr=stderr, env=self._environment
            )
            try:
                exit_code = await asyncio.wait_for(process.wait(), timeout_seconds)
            except TimeoutError:
                return _make_timeout_result(timeout_seconds)
            finally:
                await _kill_process_group(process)
            return _read_command_result(time.perf_counter() - start_time, exit_code, stdout, stderr)

    async def close(self) -> None:
        """Do nothing: each call terminates its own process."""


class FunctionAgent:
    """A Python function, `module:function` or `file.py:function`, with one process per concurrent call."""

    def __init__(self, function_reference: str) -> None:
        if ":" not in function_reference:
            raise ReviewerError(
                f"{function_reference!r} does not name a function.",
                "Write MODULE:FUNCTION, such as my_agent:answer, or give a program with --command.",
            )
        self.function_reference = function_reference
        self._hosts: list[Process] = []
        self._idle_hosts: list[Process] = []

    async def start(self, file_tracker: AgentFileTracker) -> str:
        self._environment = file_tracker.build_environment(_list_source_directories(self.function_reference))
        host, source_path = await self._start_host()
        self._idle_hosts.append(host)
        return _compute_agent_fingerprint(
            [self.function_reference], [Path(source_path)] if source_path else []
        )

    async def call(self, request: dict[str, Any], timeout_seconds: float) -> AgentInvocation:
        host = self._idle_hosts.pop() if self._idle_hosts else (await self._start_host())[0]
        start_time = time.perf_counter()
        try:
            response = await asyncio.wait_for(
                _send_request(host, _encode_request_line(request)), timeout_seconds
            )
        except TimeoutError:
            await self._stop_host(host)
            return _make_timeout_result(timeout_seconds)
        invocation = AgentInvocation(time.perf_counter() - start_time, **response)
        if invocation.crash:
            await self._stop_host(host)  # the crash may have corrupted its module's state
        else:
            self._idle_hosts.append(host)
        return invocation

    async def close(self) -> None:
        while self._hosts:
            await self._stop_host(self._hosts[0])

    async def _start_host(self) -> tuple[Process, str | None]:
        argv = [sys.executable, "-P", str(_HOST_SCRIPT_PATH), self.function_reference]
        host = await _spawn_process(
            argv, stdin=PIPE, stdout=PIPE, limit=MAX_RESPONSE_BYTES, env=self._environment
        )
        self._hosts.append(host)
        try:
            handshake = await asyncio.wait_for(_send_request(host, b""), _LOAD_TIMEOUT_SECONDS)
        except TimeoutError:
            handshake = {"crash": f"its import took more than {_LOAD_TIMEOUT_SECONDS:g} s"}
        if "crash" in handshake:
            raise ReviewerError(
                f"Cannot load the agent {self.function_reference}: {handshake['crash']}.",
                "Check the name. For an agent with an environment of its own, use --command.",
            )
        return host, handshake["source"]

    async def _stop_host(self, host: Process) -> None:
        await _kill_process_group(host)
        self._hosts.remove(host)


def _list_source_directories(function_reference: str) -> list[Path]:
    """Return the directory of the function's file or top-level package, without importing it."""
    module_name = function_reference.rpartition(":")[0]
    if module_name.endswith(".py"):
        return [Path(module_name).resolve().parent]
    package_name = module_name.partition(".")[0]
    # The fingerprint covers the demo agent's source, and an upgrade of reviewer is no edit of it.
    spec = None if package_name == "reviewer" else PathFinder.find_spec(package_name)
    if spec and spec.submodule_search_locations:
        return [*map(Path, spec.submodule_search_locations)]
    return [Path(spec.origin).parent] if spec and spec.origin else []


async def _send_request(host: Process, request: bytes) -> dict[str, Any]:
    assert host.stdin and host.stdout
    host.stdin.write(request)
    try:
        line = await host.stdout.readline()
    except ValueError:
        return {"crash": _RESPONSE_TOO_LONG_ERROR}
    if not line.endswith(b"\n"):
        return {"crash": f"exit status {await host.wait()}"}
    return dict(json.loads(line))


async def _spawn_process(argv: list[str], **subprocess_options: Any) -> Process:
    program = shutil.which(argv[0]) or argv[0]  # Windows would not find `npx.cmd` by itself
    return await asyncio.create_subprocess_exec(
        program, *argv[1:], start_new_session=True, **subprocess_options
    )


async def _kill_process_group(process: Process) -> None:
    """Kill the process and, on platforms with process groups, all its descendants."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    await process.communicate()


def _read_command_result(
    seconds: float, exit_code: int, stdout: IO[bytes], stderr: IO[bytes]
) -> AgentInvocation:
    if exit_code:
        stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
        stderr_tail = stderr.read().decode("utf-8", "replace").strip()
        return AgentInvocation(seconds, crash=f"exit status {exit_code}: {stderr_tail}".removesuffix(": "))
    if stdout.seek(0, os.SEEK_END) > MAX_RESPONSE_BYTES:
        return AgentInvocation(seconds, crash=_RESPONSE_TOO_LONG_ERROR)
    stdout.seek(0)
    return AgentInvocation(seconds, stdout.read().decode("utf-8-sig", "replace").strip())


def _make_timeout_result(timeout_seconds: float) -> AgentInvocation:
    return AgentInvocation(timeout_seconds, crash=f"stopped at the time limit of {timeout_seconds:g} s")


def _encode_request_line(request: dict[str, Any]) -> bytes:
    return json.dumps(request).encode() + b"\n"


def _compute_agent_fingerprint(argv: list[str], script_paths: list[Path]) -> str:
    return hash_values(
        argv, [sha256(script.read_bytes()).hexdigest() for script in script_paths if script.is_file()]
    )
