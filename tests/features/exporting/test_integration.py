"""Run an exported judge in real Inspect and promptfoo, against the mock provider.

promptfoo sends telemetry, so run these tests in a network namespace that has only loopback:

REVIEWER_INSPECT=ENV/bin/inspect REVIEWER_PROMPTFOO=node_modules/.bin/promptfoo \\
    unshare -n sh -c 'ip link set lo up && pytest -m opt_in tests/features/exporting/test_integration.py'

Inspect's environment needs reviewer too.
"""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support.tuning import make_defective_project

pytestmark = pytest.mark.opt_in

INSPECT_TASK_SOURCE = """
import json

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.solver import solver

from out.inspect_scorer import reviewer_judge


@solver
def replay_answer():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("recorded", state.metadata["answer"])
        state.messages.append(state.output.message)
        return state

    return solve


@task
def grade_answers():
    cases = json.load(open("cases.json"))
    samples = [Sample(case["question"], id=index + 1, metadata=case) for index, case in enumerate(cases)]
    return Task(samples, solver=replay_answer(), scorer=reviewer_judge())
"""
PROMPTFOO_PROVIDER_SOURCE = (
    'def call_api(prompt, options, context):\n    return {"output": context["vars"]["answer"]}\n'
)


@pytest.fixture
def cases(tool_path, cli, tmp_path, server):
    """Traces with their expected verdicts. Teardown checks that each request equals a measured one."""
    traces = make_defective_project(
        tmp_path, server.format_judge_table(), trace_count=60, defects=["broken"]
    )[:8]
    cli("judge", "claude")
    cli("export", "rubric", "-o", "out", "--to", "inspect", "--to", "promptfoo", "--allow-untrusted")
    measured_bodies = [request.body for request in server.requests]
    server.requests.clear()
    yield [
        {"question": trace.input, "answer": trace.output, "passes": "broken" not in trace.output}
        for trace in traces
    ]
    assert len(server.requests) >= len(traces) and all(
        request.body in measured_bodies for request in server.requests
    )


@pytest.fixture
def tool_path(request):
    return os.environ.get(request.param) or pytest.skip(f"{request.param} is not set")


@pytest.mark.parametrize("tool_path", ["REVIEWER_INSPECT"], indirect=True)
def test_inspect_scorer_reproduces_verdicts(cases, tool_path, tmp_path):
    inspect, expected = tool_path, ["C" if case["passes"] else "I" for case in cases]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    (tmp_path / "task.py").write_text(INSPECT_TASK_SOURCE)
    subprocess.run(
        [inspect, "eval", "task.py", "--model", "mockllm/model", "--log-format", "json"], check=True
    )
    [log_path] = (tmp_path / "logs").glob("2*.json")
    scorer_options = ["--scorer", "out/inspect_scorer.py", "-S", "criterion=correct"]
    subprocess.run(
        [inspect, "score", log_path, *scorer_options, "--action", "append", "--overwrite"], check=True
    )
    samples = json.loads(log_path.read_text())["samples"]
    assert [[score["value"] for score in sample["scores"].values()] for sample in samples] == [
        [grade, grade] for grade in expected
    ]


@pytest.mark.parametrize("tool_path", ["REVIEWER_PROMPTFOO"], indirect=True)
def test_promptfoo_assertion_reproduces_verdicts(cases, tool_path, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this with loopback alone"
    assertion = {
        "type": "python",
        "value": "file://out/promptfoo_assertion.py",
        "config": {"criterion": "correct"},
    }
    tests = [{"vars": case, "assert": [assertion]} for case in cases]
    config = {"prompts": ["{{question}}"], "providers": ["file://recorded.py"], "tests": tests}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "recorded.py").write_text(PROMPTFOO_PROVIDER_SOURCE)
    settings = {
        "PYTHON": sys.executable,
        "CONFIG_DIR": str(tmp_path),
        "DISABLE_TELEMETRY": "1",
        "DISABLE_UPDATE": "1",
    }
    environment = os.environ | {f"PROMPTFOO_{name}": value for name, value in settings.items()}
    subprocess.run(
        [tool_path, "eval", "-c", "config.json", "-o", "results.json"], env=environment, check=False
    )
    results = json.loads((tmp_path / "results.json").read_text())["results"]["results"]
    outcomes_by_answer = {
        result["vars"]["answer"]: (
            result["success"],
            result["gradingResult"]["componentResults"][0]["reason"],
        )
        for result in results
    }
    assert outcomes_by_answer == {
        case["answer"]: (case["passes"], f"{'pass' if case['passes'] else 'fail'}: A stand-in.")
        for case in cases
    }
