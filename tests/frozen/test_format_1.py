"""Files as the first release wrote them. Every later version must open them, so never regenerate the archive.

Its sums and their labels are scripted, and its model judge is a stand-in server.
"""

import csv
import runpy
import shutil
from pathlib import Path

import pytest

from reviewer import load_judge
from reviewer.features.labelling.packs import open_pack


@pytest.fixture(autouse=True)
def frozen(cli, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)


def rows(cli, kind):
    return list(csv.DictReader(cli("export", kind).out.splitlines()))


def assert_whole(cli):
    assert len(cli("export", "traces").out.splitlines()) == 80
    assert (len(rows(cli, "labels")), len(rows(cli, "verdicts"))) == (140, 160)
    # The changelog's upgrade step: format 1 did not record how imported labels were selected.
    assert cli("report", "--json").json["criteria"]["correct"]["judges"]["exact"]["status"] == "inconclusive"
    cli("import", "--selection", "random")
    judges = cli("report", "--json").json["criteria"]["correct"]["judges"]
    assert {name: (judge["status"], judge["scored"]) for name, judge in judges.items()} == {
        "exact": ("trusted", 70),
        "stand_in": ("trusted", 70),
    }
    checks = cli("check", "exact", "--json", code=None).json["criteria"]["correct"]["checks"]
    assert (checks["probes"]["outcome"], checks["drift"]["outcome"]) == ("passed", "passed")


def test_the_project_opens_whole(cli, monkeypatch):
    monkeypatch.chdir("project")
    assert_whole(cli)


def test_the_gold_set_opens_whole(cli):
    cli("init", "--from", "gold")
    assert_whole(cli)


def test_the_pack_resumes_and_merges(cli, monkeypatch):
    with open_pack(Path("rater.pack")) as desk:
        assert desk.progress == (3, 6)
        desk.answer("fail", seconds=1.0)
    monkeypatch.chdir("project")
    cli("merge", "../rater.pack")
    merged = [row["value"] for row in rows(cli, "labels") if row["rater"] == "script-c"]
    assert sorted(merged) == ["fail", "fail", "pass", "pass"]


def test_the_exported_rubrics_load_and_judge():
    answers = [{"input": "2 + 2?", "output": output, "reference": "4"} for output in ("It is 4.", "It is 5.")]
    assert [verdict.value for verdict in load_judge("rules-judge").judge_many(answers)] == ["pass", "fail"]
    assert load_judge("model-judge").card.trusted  # it refuses to load if today's prompt would differ


def test_the_exported_assertion_runs():
    check = runpy.run_path("rules-judge/promptfoo_assertion.py")["get_assert"]
    context = {"prompt": "2 + 2?", "vars": {"reference": "4"}}
    assert [check(output, context)["pass"] for output in ("It is 4.", "It is 5.")] == [True, False]
