"""`diff`, `versions`, and tuning a judge that has its own prompt."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from sklearn.metrics import cohen_kappa_score

from reviewer.features.gold.holdout import get_dataset_split
from reviewer.features.judging.run import judge_traces
from reviewer.features.project.project import open_project
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.mock_server import MockProviderServer
from tests.support.tuning import get_judge_reports, run_tune
from tests.support.workbench import (
    FIRST_PROMPT,
    SECOND_PROMPT,
    make_template_project,
    simulate_template_judge,
)


@pytest.fixture(scope="module")
def server():
    with MockProviderServer(simulate_template_judge) as mock_server:
        yield mock_server


@pytest.fixture(scope="module")
def judged_project(tmp_path_factory, server):
    """The directory and traces of a project in which `prod` has run with two prompts."""
    directory = tmp_path_factory.mktemp("judged")
    traces = make_template_project(directory, server)
    for prompt in (FIRST_PROMPT, SECOND_PROMPT):
        (directory / "prompt.txt").write_text(prompt)
        with open_project(directory) as project:
            judge_traces(project, "prod")
    return directory, traces


@pytest.fixture
def traces(tmp_path, judged_project):
    """The traces of `judged_project`, which is copied to `tmp_path`."""
    directory, traces = judged_project
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    return traces


def list_versions(cli, name="prod"):
    return [
        (version["reference"], version["in_use"])
        for version in cli("versions", name, "--json").json["versions"]
    ]


def test_diff_matches_scikit_learn_and_lists_only_dev_traces(cli, traces):
    def list_failures(*defects):
        return [any(defect in trace.output for defect in defects) for trace in traces]

    diff = cli("diff", "prod@1", "prod@2", "--json").json
    result, gold = diff["criteria"]["correct"], list_failures("broken", "invented", "rude")
    before, after = (
        cohen_kappa_score(gold, list_failures(*names)) for names in (["broken"], ["invented", "rude"])
    )
    assert [result[key]["value"] for key in ("before", "after", "difference")] == pytest.approx(
        [before, after, after - before]
    )
    assert (result["fixed"], result["broken"], result["scored_on"]) == (20, 10, "all")
    dev_traces = [trace for trace in traces if get_dataset_split(trace.group_hash) == "dev"]
    assert set(result["dev_broken"]) == {trace.id for trace in dev_traces if "broken" in trace.output}
    assert set(result["dev_fixed"]) < {trace.id for trace in dev_traces}
    assert "-Fail what is broken.\n+Fail what is invented or rude." in diff["prompt_diff"]
    assert "20 fixed, 10 broken" in cli("diff", "prod@1", "prod").out


def test_version_written_after_diff_is_scored_on_test_and_counted_once(cli, tmp_path, traces):
    cli("diff", "prod@1", "prod@2")
    (tmp_path / "prompt.txt").write_text("Also broken. " + SECOND_PROMPT)
    assert "reviewer judge prod" in cli("diff", "prod@1", "prod", code=2).err
    cli("judge", "prod")
    cli("diff", "prod@1", "prod@3")
    report = get_judge_reports(cli)["prod"]
    result = cli("diff", "prod@2", "prod@3", "--json").json["criteria"]["correct"]
    assert (result["scored_on"], result["looks_at_test"], result["scored"]) == ("test", 1, report["scored"])
    assert result["after"] == report["kappa"]


def test_restore_returns_prompt_and_verdicts_and_keeps_an_edit_that_never_ran(cli, tmp_path, server, traces):
    prompt_path, rubric_text = tmp_path / "prompt.txt", (tmp_path / "rubric.toml").read_text()
    prompt_path.write_bytes(b"A draft.\r\n{output}\r\n")
    assert "kept as prod@3" in cli("versions", "prod", "--restore", "1").out
    assert prompt_path.read_bytes() == FIRST_PROMPT.replace("\n", "\r\n").encode()
    assert (tmp_path / "rubric.toml").read_text() == rubric_text
    assert list_versions(cli) == [("prod@1", True), ("prod@2", False), ("prod@3", False)]
    assert cli("judge", "prod", "--json").json["judged"] == 0
    cli("versions", "prod", "--restore", "3")
    assert prompt_path.read_bytes() == b"A draft.\r\n{output}\r\n"


def test_restore_replaces_a_deleted_or_invalid_prompt(cli, tmp_path, traces):
    prompt_path = tmp_path / "prompt.txt"
    prompt_path.unlink()
    cli("versions", "prod", "--restore", "2")
    assert prompt_path.read_text() == SECOND_PROMPT
    prompt_path.write_bytes(b"\xff\x00 draft")
    assert cli("versions", "prod", "--restore", "1", "--json").json["backups"] == ["prompt.txt.1.bak"]
    assert (tmp_path / "prompt.txt.1.bak").read_bytes() == b"\xff\x00 draft"


def test_restore_never_redirects_a_local_judge_to_the_default_host(cli, tmp_path, traces):
    (tmp_path / "rubric.toml").write_text(RUBRIC)
    assert "base_url" in cli("versions", "prod", "--restore", "1", code=2).err
    assert (tmp_path / "prompt.txt").read_text() == SECOND_PROMPT


def test_version_without_definition_keeps_its_number_and_is_restorable_only_if_in_use(cli, tmp_path, traces):
    with closing(sqlite3.connect(tmp_path / "reviewer.db")) as connection, connection:
        connection.execute("DELETE FROM judge_definitions")
    versions = cli("versions", "prod", "--json").json["versions"]
    assert [version["restorable"] for version in versions] == [False, True]
    assert "no settings to restore" in cli("versions", "prod", "--restore", "1", code=2).err
    assert "invented or rude" in cli("diff", "prod@1", "prod@2", "--json").json["prompt_diff"]


def test_version_includes_criteria_that_an_edit_left_unchanged(cli, tmp_path):
    rubric = (
        RUBRIC + RUBRIC.replace("correct", "tone") + '[judges.checks]\nprovider = "rules"\nmax_words = 9\n'
    )
    with make_project(tmp_path, rubric, 20) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 10)
    for addition in ("", '[judges.checks.criteria.tone]\nrequired_text = ["1"]\n'):
        (tmp_path / "rubric.toml").write_text(rubric + addition)
        cli("judge", "checks")
    assert list(cli("diff", "checks@1", "checks@2", "--json").json["criteria"]) == ["correct", "tone"]
    cli("versions", "checks", "--restore", "1")
    assert list_versions(cli, "checks") == [("checks@1", True), ("checks@2", False)]
    assert "required_text" not in (tmp_path / "rubric.toml").read_text()


def test_python_judge_is_restored_except_for_a_file_with_a_key(cli, tmp_path):
    key = "sk-ant-api03-" + "Zq7x" * 12
    with make_project(
        tmp_path, RUBRIC + '[judges.own]\nprovider = "python"\nfunction = "own:judge"\n'
    ) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 5)
    (tmp_path / "own_key.py").write_text(f'KEY = "{key}"\n')
    for value in ("pass", "fail"):
        (tmp_path / "own.py").write_text(
            f"import own_key\n\ndef judge(trace, criterion):\n    return {value!r}\n"
        )
        cli("judge", "own")
    assert cli("versions", "own", "--restore", "1", "--json").json["in_use"]
    assert "'pass'" in (tmp_path / "own.py").read_text()
    assert key.encode() not in (tmp_path / "reviewer.db").read_bytes()


def test_diff_pairs_imported_judges_and_counts_failures_as_wrong(cli, tmp_path):
    gold = ["pass", "fail"] * 20
    with make_project(tmp_path, RUBRIC, 40) as project:
        insert_labels(project, "ana", gold)
        insert_verdicts(project, "gpt@2024", gold)
        insert_verdicts(project, "other", ["error", None, *gold[2:]])
    result = cli("diff", "gpt@2024", "other", "--json").json["criteria"]["correct"]
    assert [result[key] for key in ("fixed", "broken", "scored", "missing")] == [0, 1, 39, 1]
    assert result["before"]["value"] == 1 > result["after"]["value"]
    assert "The latest is other@1" in cli("diff", "other@2", "other", code=2).err
    assert "Did you mean 'other'" in cli("diff", "othr@1", "other", code=2).err
    assert "was imported" in cli("versions", "other", "--restore", "1", code=2).err


def test_tuning_a_template_changes_its_request_only_when_accepted(cli, tmp_path, server):
    make_template_project(tmp_path, server)
    assert run_tune(cli, "prod")["outcome"] == "better"
    with open_project(tmp_path) as project:
        assert not project.rubric.judges["prod"].criteria
    server.requests.clear()
    cli("judge", "prod", "--all")
    assert not server.requests, "the baseline's verdicts are still current"
    cli("tune", "prod", "--accept")
    assert get_judge_reports(cli)["prod"]["kappa"]["value"] == 1
    assert (tmp_path / "prompt.txt").read_text() == FIRST_PROMPT
