"""The child process that hosts a Python agent: one JSON line per request on stdin, and per reply on stdout.

It runs as a script and uses only the standard library, so that it starts quickly.
"""

import json
import os
import sys
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO
lazy import asyncio


def serve_requests(function_reference: str) -> None:
    """Load the agent, report its source path or the load error, and then answer requests until EOF."""
    requests, replies = _detach_standard_streams()
    try:
        agent, source_path = _load_agent(function_reference)
    except Exception as error:  # noqa: BLE001 - the user's module may raise anything
        print(json.dumps(_build_crash_response(error)), file=replies, flush=True)
        return
    print(json.dumps({"source": source_path}), file=replies, flush=True)
    for line in requests:
        print(_call_agent(agent, json.loads(line)), file=replies, flush=True)


def _detach_standard_streams() -> tuple[TextIO, TextIO]:
    """Return private copies of stdin and stdout, so that the agent's own I/O cannot corrupt the protocol."""
    streams = (
        os.fdopen(os.dup(0), encoding="utf-8"),
        os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace"),
    )
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return streams


def _load_agent(function_reference: str) -> tuple[Any, str | None]:
    module_name, _, function_name = function_reference.rpartition(":")
    sys.path.insert(0, str(Path.cwd()))
    if module_name.endswith(".py"):
        sys.path.insert(0, str(Path(module_name).resolve().parent))
        module_name = Path(module_name).stem
    module = import_module(module_name)
    agent = getattr(module, function_name)
    if not callable(agent):
        raise TypeError(f"{function_name} is not a function")
    return agent, module.__file__


def _call_agent(agent: Any, request: object) -> str:
    try:
        reply = agent(request)
        if isinstance(reply, Coroutine):
            reply = _get_event_loop().run_until_complete(reply)
        if not isinstance(reply, str | None):
            reply = json.dumps(reply, default=_to_serializable, ensure_ascii=False)
        return json.dumps({"reply": reply or ""}, ensure_ascii=False)
    except Exception as error:  # noqa: BLE001 - an exception in the user's agent is recorded as a crash
        return json.dumps(_build_crash_response(error), ensure_ascii=False)


@cache
def _get_event_loop() -> Any:
    """Return the loop shared by all calls, since an async client is bound to the loop that first used it."""
    return asyncio.new_event_loop()


def _to_serializable(value: Any) -> object:
    """Convert a pydantic model, such as an SDK's message object, to a dict, and anything else to a string."""
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _build_crash_response(error: Exception) -> dict[str, str]:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_internal_frame = frame.filename == __file__ or frame.filename.startswith("<")
    location = "" if is_internal_frame else f" ({Path(frame.filename).name}, line {frame.lineno})"
    return {"crash": f"{type(error).__name__}: {error}{location}"}


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the parent process was killed
        serve_requests(sys.argv[1])
