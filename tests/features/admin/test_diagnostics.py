"""The checks of the `doctor` command."""

import pytest

from tests.support.builders import RUBRIC
from tests.support.judging import edit_rubric, make_judge_project


def get_check_statuses(cli_result):
    return {(check["subject"], check["status"]) for check in cli_result.json["checks"]}


def test_valid_project_passes_without_model_calls(cli, tmp_path, server):
    make_judge_project(tmp_path, server.format_judge_table() + server.format_judge_table("other", "openai"))
    assert {status for _, status in get_check_statuses(cli("doctor", "--connect", "--json"))} == {"passed"}
    assert not server.requests


@pytest.mark.parametrize(
    ("model_metadata", "code", "expected_message"),
    [
        ({"lifecycle": "deprecated", "retires_at": "2030-01-22T00:00:00Z"}, 0, "retires on 2030-01-22"),
        ({"lifecycle": "retired"}, 2, "is retired"),
        ({"max_tokens": 1000}, 2, "up to 1000"),
        ({"capabilities": {"structured_outputs": {"supported": False}}}, 2, "no structured output"),
        ({"capabilities": {"effort": {"max": {"supported": False}}}}, 2, "no effort 'max'"),
    ],
)
def test_model_limitations_are_reported(cli, tmp_path, server, model_metadata, code, expected_message):
    server.model_metadata = model_metadata
    make_judge_project(tmp_path, server.format_judge_table(extra_toml='effort = "max"'))
    assert expected_message in cli("doctor", "--connect", "--json", code=code).json["checks"][-1]["message"]


def test_doctor_lists_all_problems(cli, tmp_path, server):
    tables = server.format_judge_table(extra_toml='api_key_env = "UNSET"') + (
        '[judges.mine]\nprovider = "python"\nfunction = "absent:judge"\n'
        '[judges.r]\nprovider = "rules"\nmax_steps = 1\nfrom_trace.equals = "metadata.typo"'
    )
    make_judge_project(tmp_path, tables, rubric='show = ["absent"]\n' + RUBRIC)
    cli("judge", "r", "--all")
    edit_rubric(tmp_path, "max_steps = 1", "max_steps = 2")
    assert get_check_statuses(cli("doctor", "--json", code=2)) >= {
        ("database", "warning"), ("judge claude", "failed"), ("judge mine", "failed"), ("judge r", "warning"),
        ("verdicts", "warning"),
    }  # fmt: skip


def test_doctor_reports_missing_project_corrupt_database_and_invalid_rubric(cli, tmp_path):
    assert "reviewer init" in cli("doctor", code=2).out
    make_judge_project(tmp_path, "", 300)
    path = tmp_path / "reviewer.db"
    path.write_bytes(path.read_bytes()[:-8192] + b"\xff" * 8192)
    assert "corrupt" in cli("doctor", code=2).out
    edit_rubric(tmp_path, "binary", "boolean")
    assert get_check_statuses(cli("doctor", "--json", code=2)) == {("rubric", "failed")}


@pytest.mark.parametrize(
    "name", ["helpfulness", "correctness", "faithfulness", "trajectory", "safety", "pairwise"]
)
def test_starter_rubric_passes_doctor(cli, name):
    cli("init", "--from", name)
    assert cli("doctor", "--json").json["ok"]


def test_only_connect_runs_project_code_and_sends_the_key(cli, tmp_path, server, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "a-private-value")
    server.api_key = "another"
    tables = server.format_judge_table(extra_toml='api_key_env = "DEPLOY_TOKEN"')
    make_judge_project(tmp_path, tables + '[judges.mine]\nprovider = "python"\nfunction = "mine:judge"')
    (tmp_path / "mine.py").write_text('open("ran", "w").close()\njudge = lambda trace, criterion: "pass"\n')
    connections = []
    server.verify_request = lambda request, address: connections.append(address) or True
    message = cli("doctor", "--json").json["checks"][2]["message"]
    assert "DEPLOY_TOKEN" in message and server.url.removeprefix("http://") in message
    for judge_name in ("mine", "claude"):
        for command in (("judge", judge_name, "--all"), ("perturb", judge_name)):
            cli(*command, "--dry-run")
    assert not connections and not (tmp_path / "ran").exists()
    assert "The key was refused" in cli("doctor", "--connect", code=2).out
    assert connections and (tmp_path / "ran").exists()
