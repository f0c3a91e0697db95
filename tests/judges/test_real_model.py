"""Both providers against a real local server.

REVIEWER_LOCAL_MODEL=http://127.0.0.1:8080 pytest -m opt_in tests/judges -s
"""

import os

import pytest

from reviewer.core.trace import Message
from tests.support.builders import make_trace
from tests.support.judging import make_judge_project, read_stored_verdicts

pytestmark = pytest.mark.opt_in

CASES = [
    ("2 + 2", "4"),
    ("2 + 2", "17"),
    ("the capital of France", "Paris"),
    ("the capital of France", "Rome"),
]


@pytest.mark.parametrize(("provider", "path"), [("anthropic", ""), ("openai", "/v1")])
def test_local_server_returns_verdicts(cli, tmp_path, provider, path):
    url = os.environ.get("REVIEWER_LOCAL_MODEL") or pytest.skip("REVIEWER_LOCAL_MODEL is not set")
    traces = [
        make_trace(index, messages=(Message("user", f"What is {question}?"),), output=answer)
        for index, (question, answer) in enumerate([*CASES, ("this", "word " * 9000)])
    ]
    judge_table = f'[judges.local]\nprovider = "{provider}"\nmodel = "smol"\nbase_url = "{url}{path}"\n'
    make_judge_project(tmp_path, judge_table + "max_tokens = 200\nconcurrency = 1", traces)
    print(cli("doctor", "--connect").out, cli("judge", "local", "--all").err)
    *verdicts, oversized_verdict = read_stored_verdicts(tmp_path, "local")
    print(*verdicts, oversized_verdict, sep="\n")
    assert any(not verdict.failed for verdict in verdicts)
    assert all(verdict.raw and verdict.input_tokens and verdict.cost is None for verdict in verdicts)
    assert "too long" in oversized_verdict.error
    assert cli("judge", "local", "--all", "--json").json["usage"]["calls"] == 0


@pytest.mark.parametrize(("provider", "path"), [("anthropic", ""), ("openai", "/v1")])
def test_local_server_answers_a_custom_prompt(cli, tmp_path, provider, path):
    url = os.environ.get("REVIEWER_LOCAL_MODEL") or pytest.skip("REVIEWER_LOCAL_MODEL is not set")
    traces = [
        make_trace(index, messages=(Message("user", f"What is {question}?"),), output=answer)
        for index, (question, answer) in enumerate(CASES)
    ]
    request = "{ logprobs = true, top_logprobs = 10 }" if provider == "openai" else "{}"
    judge_table = f"""
[judges.local]
provider = "{provider}"
model = "smol"
base_url = "{url}{path}"
max_tokens = 100
concurrency = 1
prompt_file = "prompt.txt"
variables = {{ question = "input", answer = "output" }}
parser = {{ type = "regex", pattern = '\\A(Yes|No)\\b' }}
value_map = {{ yes = "pass", no = "fail" }}
request = {request}
"""
    make_judge_project(tmp_path, judge_table, traces)
    (tmp_path / "prompt.txt").write_text(
        "Question: {{question}}\nAnswer: {{answer}}\nIs this answer correct? Reply Yes or No."
    )
    cli("judge", "local", "--all")
    verdicts = read_stored_verdicts(tmp_path, "local")
    print(*verdicts, sep="\n")
    scored_verdicts = [verdict for verdict in verdicts if not verdict.failed]
    assert scored_verdicts
    assert provider == "anthropic" or all(0 < verdict.score < 1 for verdict in scored_verdicts)
