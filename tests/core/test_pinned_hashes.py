"""Tests that pin the hashes that released projects store.

A changed value makes users' verdicts stale, or duplicates their traces.
"""

import json

import pytest

from reviewer.features.project.judge_versions import resolve_project_judge
from reviewer.features.release.tasks import read_tasks
from tests.support.builders import make_project

RUBRIC = """
[criteria.correct]
kind = "binary"
question = "Is the answer right?"
guidance = "Ignore style."
examples = [{ text = "2 + 2 = 5", value = "fail", reason = "Wrong sum." }]

[criteria.better]
kind = "pairwise"
question = "Which answer is better?"

[judges.claude]
provider = "anthropic"
model = "claude-haiku-5-5"

[judges.local]
provider = "openai"
model = "smol"
base_url = "http://localhost:8080/v1"
repeats = 3

[judges.checks]
provider = "rules"
only = ["correct"]
forbidden_text = ["as an AI"]
max_steps = 6

[judges.mine]
provider = "python"
function = "my_judge:judge"

[judges.cascade]
provider = "panel"
only = ["correct"]
members = ["checks", "local", "mine"]
escalate_to = "claude"
criteria.correct = { weights = { checks = 0.6, local = 0.4 }, cuts = [0.55], unsure = [0.45, 0.65] }
"""
FINGERPRINTS = {
    ("claude", "correct"): "acb1a766625c2e94",
    ("claude", "better"): "c4bacf6d72b95877",
    ("local", "correct"): "5864d5f85e30d209",
    ("checks", "correct"): "30bb4f74e4d76f9c",
    ("mine", "correct"): "c22d8037168326ba",
    ("cascade", "correct"): "3685678ec69d4c00",
}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Refund order A1."},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "c1", "function": {"name": "refund", "arguments": '{"order": "A1"}'}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "ok"},
]


@pytest.mark.parametrize(("judge", "criterion"), FINGERPRINTS)
def test_judge_fingerprint_is_stable(tmp_path, judge, criterion):
    (tmp_path / "my_judge.py").write_text('def judge(trace, criterion):\n    return "pass"\n')
    with make_project(tmp_path, RUBRIC) as project:
        fingerprint = resolve_project_judge(project, judge).compute_fingerprint(
            project.rubric.criteria[criterion]
        )
    assert fingerprint == FINGERPRINTS[judge, criterion]


def test_criterion_hash_is_stable(tmp_path):
    with make_project(tmp_path, RUBRIC) as project:
        assert project.rubric.criteria["correct"].content_hash == "f249e8a0b8cec850"


def test_task_hash_is_stable(tmp_path):
    path = tmp_path / "tasks.jsonl"
    task = {
        "id": "refund",
        "messages": MESSAGES[:2],
        "reference": "Refunded.",
        "metadata": {"critical": True},
    }
    path.write_text(json.dumps(task))
    assert [task.hash for task in read_tasks(path)] == ["7105e05f287a3056"]


def test_content_id_is_stable(cli, tmp_path):
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": MESSAGES, "output": "Refunded."}))
    cli("init")
    cli("import", "log.jsonl")
    assert cli("export", "traces").json["id"] == "31d0f109faea4430"
