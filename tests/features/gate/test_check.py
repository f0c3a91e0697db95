"""`export gold` and `check`, including a checkout that has the gold set but no database."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from reviewer.store.labels import add_labels, read_current_labels
from tests.support.builders import RUBRIC, insert_labels, make_project, make_trace

JUDGE_TABLE = """
[judges.mine]
provider = "python"
function = "gate_judge:judge"
"""
ACCURATE_JUDGE_SOURCE = (
    'def judge(trace, criterion):\n    return "pass" if "4711" in trace.output else "fail"\n'
)
ALWAYS_PASS_JUDGE_SOURCE = 'def judge(trace, criterion):\n    return "pass"\n'
GOLD_VALUES = ["pass", "fail"] * 50


def make_gate_project(directory, judge_source=ACCURATE_JUDGE_SOURCE):
    answers = {"pass": "The code is 4711. It is valid today.", "fail": "The code is 1234. It is valid today."}
    traces = [
        make_trace(index, output=answers[value], metadata={"shop": index % 3})
        for index, value in enumerate(GOLD_VALUES)
    ]
    project = make_project(directory, RUBRIC + JUDGE_TABLE, traces)
    (directory / "gate_judge.py").write_text(judge_source)
    return project


def collect_evidence(cli, project):
    for rater in ("ana", "ben"):
        insert_labels(project, rater, GOLD_VALUES)
    cli("judge", "mine")
    cli("perturb", "mine", code=None)
    cli("drift", "mine", "--accept")


@pytest.fixture
def repository(cli, tmp_path, monkeypatch):
    """A working directory with only the rubric, the judge's source and an exported gold set."""
    collect_evidence(cli, make_gate_project(tmp_path))
    cli("check", "mine")
    cli("export", "gold", "-o", "clone/gold")
    for name in ("rubric.toml", "gate_judge.py"):
        shutil.copy(name, "clone")
    monkeypatch.chdir("clone")
    return tmp_path / "clone"


def replace_in_file(path, old_text, new_text):
    path.write_text(path.read_text().replace(old_text, new_text))


def test_gate_passes_without_database(cli, repository):
    result = cli("check", "mine", "--gold", "gold", "--json", "--junit", "j.xml", "--markdown", "s.md").json
    assert {evidence["outcome"] for evidence in result["criteria"]["correct"]["checks"].values()} == {
        "passed"
    }
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert [suite.get(attribute) for attribute in ("tests", "failures", "errors")] == ["3", "0", "0"]
    assert "passed" in (repository / "s.md").read_text()
    assert not (repository / "reviewer.db").exists()


@pytest.mark.parametrize(
    ("name", "old_text", "new_text"),
    [
        ("gate_judge.py", '"4711" in', '"471" in'),
        ("rubric.toml", "Is the answer right?", "Is the answer kind?"),
        ("rubric.toml", "[judges.mine]", 'guidance = "Be strict."\n[judges.mine]'),
        ("rubric.toml", JUDGE_TABLE, ""),
        ("gold/traces.jsonl", "Question 7", "Question seven"),
        ("gold/labels.csv", "t0,ana,correct,pass", "t0,ana,correct,fail"),
        ("gold/verdicts.csv", "t0,mine,correct,pass", "t0,mine,correct,fail"),
    ],
)
def test_stale_evidence_never_passes(cli, repository, name, old_text, new_text):
    replace_in_file(repository / name, old_text, new_text)
    cli("check", "mine", "--gold", "gold", "--junit", "j.xml", code=3)
    assert ElementTree.parse("j.xml").find("*/*/error") is not None


def test_crlf_line_endings_do_not_count_as_edit(cli, repository):
    for path in repository.rglob("*.*"):
        path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert cli("check", "mine", "--gold", "gold", "--json").json["status"] == "passed"


def test_live_check_measures_edited_judge(cli, repository):
    (repository / "gate_judge.py").write_text(ALWAYS_PASS_JUDGE_SOURCE)
    assert cli("check", "mine", "--gold", "gold", "--live", "--dry-run", "--json").json["calls"] > 0
    checks = cli("check", "mine", "--gold", "gold", "--live", "--json", code=1).json["criteria"]["correct"][
        "checks"
    ]
    assert (checks["trust"]["outcome"], checks["drift"]["outcome"]) == ("failed", "failed")


def test_always_pass_judge_fails_gate(cli, tmp_path):
    collect_evidence(cli, make_gate_project(tmp_path, ALWAYS_PASS_JUDGE_SOURCE))
    assert cli("check", "mine", "--json", code=1).json["criteria"]["correct"]["trust_status"] == "untrusted"


def test_missing_evidence_is_inconclusive_and_names_commands(cli, tmp_path):
    insert_labels(make_gate_project(tmp_path), "ana", GOLD_VALUES)
    cli("judge", "mine")
    output = " ".join(cli("check", "mine", code=3).out.split())
    assert "reviewer perturb mine" in output
    assert "reviewer drift mine --accept" in output


def test_gold_set_round_trip_preserves_report(cli, tmp_path, monkeypatch):
    project = make_gate_project(tmp_path)
    cli("judge", "mine", "--all")
    cli("sample", 60, "--raters", "ana,ben,cy", "--overlap", "2+1", "--seed", 1)
    insert_labels(project, "ana", GOLD_VALUES[:80])
    insert_labels(project, "ben", ["pass"] * 9 + GOLD_VALUES[9:80])
    insert_labels(project, "dee", ["fail"], purpose="adjudication", comment="=1+1")
    labels_to_skip = [label for label in read_current_labels(project.db) if label.trace > 70]
    add_labels(project.db, [replace(label, value=None, skipped=True, revision=2) for label in labels_to_skip])
    replace_in_file(tmp_path / "rubric.toml", "right?", "true?")
    cli("judge", "mine", "--all")
    cli("perturb", "mine", code=None)
    original_report = cli("report", "--json", "--detail").json
    cli("export", "gold", "-o", "gold")
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir("copy")
    cli("init", "--from", "../gold")
    assert original_report["criteria"]["correct"]["basis"]["predate_question"]
    assert cli("report", "--json", "--detail").json == original_report


def test_export_does_not_overwrite_project_or_unrelated_files(cli, tmp_path):
    make_gate_project(tmp_path)
    assert "another directory" in cli("export", "gold", "-o", ".", code=2).err
    cli("export", "gold")
    cli("export", "gold")
    (tmp_path / "gold" / "manifest.json").unlink()
    cli("export", "gold", code=2)


@pytest.mark.parametrize(
    ("content", "expected_message"), [(json.dumps({"format_version": 99}), "newer"), ("{", "corrupt")]
)
def test_newer_or_corrupt_manifest_is_rejected(cli, tmp_path, content, expected_message):
    make_gate_project(tmp_path)
    cli("export", "gold")
    (tmp_path / "gold" / "manifest.json").write_text(content)
    assert expected_message in cli("check", "mine", "--gold", "gold", code=2).err


def test_advice_for_gold_set_of_unknown_selection_works(cli, tmp_path, monkeypatch):
    with make_gate_project(tmp_path) as project:
        insert_labels(project, "ana", GOLD_VALUES[:80], selection=None)
    cli("judge", "mine", "--all")
    cli("export", "gold", "-o", "clone/gold")
    for name in ("rubric.toml", "gate_judge.py"):
        shutil.copy(name, "clone")
    monkeypatch.chdir("clone")
    advice = cli("check", "mine", "--gold", "gold", code=3).err
    for command in advice.split("`")[3].split("&&"):
        cli(*command.split()[1:])
    result = cli("check", "mine", "--gold", "gold", "--json", code=3).json
    assert result["criteria"]["correct"]["trust_status"] == "trusted"
