"""Redaction of every export, and refusal of exports that would lose data. All values are invented."""

import csv
import json
import shutil
from pathlib import Path
from random import Random

import pytest

from reviewer.core.label import Label
from reviewer.core.trace import Message
from reviewer.features.labelling.packs import open_pack
from reviewer.store.labels import add_labels
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace

API_KEY = "sk-ant-api03-q7Zk2Vw9Lx4Tb8Rn3Hs6Jd1Mf5Pc0Ga7Ye2Ui9Ko"
PRIVATE_VALUES = (API_KEY, "opaque-key-", "@customer.example", "415555010")
SHARING_RUBRIC = f"""name = "shared"
show = ["email"]
{RUBRIC}
[judges.short]
provider = "rules"
forbidden_text = ["wrong"]
"""


@pytest.fixture
def project(cli, tmp_path):
    """A project with secrets, a sample stratified by email, and a judge that is weak on one slice."""
    random = Random(1)
    values = [random.choice(["pass", "fail"]) for _ in range(120)]
    traces = [
        make_trace(
            index,
            messages=(Message("user", f"Question {index // 2}, key {API_KEY}"),),
            output=f"{'wrong' if value == 'fail' else 'right'} {API_KEY * (index % 2)}",
            metadata={
                "api_key": f"opaque-key-{index % 2}",
                "request": {"headers": {"Authorization": "Bearer opaque-key-9"}},
                "email": f"user{index % 4}@customer.example",
                "phone": 4155550100 + index % 4,
                "max_tokens": 256,
            },
        )
        for index, value in enumerate(values)
    ]
    with make_project(tmp_path, SHARING_RUBRIC, traces) as project:
        cli("sample", 100, "--raters", "ana@team.example,ben,cy", "--by", "email")
        for rater in ("ana@team.example", "ben"):
            insert_labels(
                project, rater, values, comment=f"it printed {API_KEY} and opaque-key-1.", tags=(API_KEY,)
            )
        insert_verdicts(
            project,
            "gpt",
            [random.choice(values) if index % 4 == 0 else value for index, value in enumerate(values)],
        )
        yield project


def find_private_values(path):
    content = b"".join(file.read_bytes() for file in (path, *path.rglob("*")) if file.is_file())
    return [value for value in PRIVATE_VALUES if value.encode() in content.replace(b"&#8203;", b"")]


def add_unanswered_labels(project):
    wording = project.rubric.criteria["correct"].content_hash
    skip = Label(
        1, "cy", "correct", None, action="skip", skipped=True, comment="not my field", wording=wording
    )
    note = Label(2, "cy", "correct", None, action="note", comment="ask legal", wording=wording)
    add_labels(project.db, [skip, note])


@pytest.mark.parametrize(
    "command",
    [
        ("export", "gold", "-o"),
        ("export", "tasks", "--slice", "phone", "-o"),
        ("export", "rubric", "--judge", "gpt", "--allow-untrusted", "-o"),
        ("pack", "ben", "-o"),
        ("report", "--html"),
        ("report", "--detail", "--markdown"),
        ("check", "gpt", "--junit"),
        ("perturb", "short", "--traces", "3", "--export"),
    ],
    ids=" ".join,
)
def test_shared_file_is_redacted_unless_turned_off(cli, project, command):
    assert "Redacted " in cli(*command, "redacted", code=None).err
    assert find_private_values(Path("redacted")) == []
    assert "Redacted " not in cli(*command, "verbatim", "--no-redact", code=None).err
    assert find_private_values(Path("verbatim"))


@pytest.mark.parametrize("author_column", ["rater", "judge"])
def test_pending_text_score_is_redacted_in_gold_set(cli, tmp_path, author_column):
    make_project(tmp_path).db.close()
    content = f"trace_id,{author_column},criterion,value\nt1,dee,remark,it printed {API_KEY}\n"
    Path("scores.csv").write_text(content, encoding="utf-8")
    cli("import", "scores.csv")
    for _ in range(2):
        assert "Redacted 1 credential." in cli("export", "gold").err
    assert find_private_values(Path("gold")) == []


def test_export_of_imported_judge_advises_pass_rate(cli, project):
    assert ".pass_rate`" in cli("export", "rubric", "--judge", "gpt", "--allow-untrusted").err


def test_trace_export_is_lossless(cli, project):
    cli("export", "traces", "-o", "traces.jsonl")
    assert find_private_values(Path("traces.jsonl")) == list(PRIVATE_VALUES)


def test_redacted_gold_set_reproduces_report_gate_and_itself(cli, project, tmp_path, monkeypatch):
    add_unanswered_labels(project)
    cli("judge", "short", "--all")
    cli("perturb", "short", "--traces", 20, code=None)
    cli("drift", "short", "--accept")
    report, gate = cli("report", "--detail", "--json").out, cli("check", "short", "--json", code=None).json
    counts = cli("export", "gold", "--json").json["redacted"]
    assert (counts["credential_fields"], counts["phone_numbers"]) == (240, 120)
    assert cli("check", "short", "--gold", "gold", "--json", code=None).json == gate
    rows = [
        json.loads(line)["metadata"] for line in Path("gold/traces.jsonl").read_text("utf-8").splitlines()
    ]
    for index in range(4):
        report = report.replace(f"user{index}@customer.example", rows[index]["email"])
        report = report.replace(str(4155550100 + index), rows[index]["phone"])
    files = {path.name: path.read_bytes() for path in Path("gold").iterdir()}
    cli("export", "gold")
    assert {path.name: path.read_bytes() for path in Path("gold").iterdir()} == files
    shutil.copytree("gold", "clone/gold")
    monkeypatch.chdir("clone")
    cli("init", "--from", "gold")
    assert cli("report", "--detail", "--json").json == json.loads(report)
    assert "Redacted" not in cli("export", "gold").err
    assert {path.name: path.read_bytes() for path in Path("gold").iterdir()} == files


def test_redacted_pack_merges(cli, project):
    cli("pack", "cy")
    with open_pack(Path("cy.pack")) as session:
        assert session.current_item.transcript.parts[0].text.startswith("email-")
        session.answer("pass", 1.0)
    assert "added 1 label" in cli("merge", "cy.pack").err


def test_fresh_clone_is_restored_and_never_overwrites_gold_set(cli, project, monkeypatch):
    cli("export", "gold", "-o", "clone/gold")
    shutil.copy("rubric.toml", "clone")
    monkeypatch.chdir("clone")
    labels = Path("gold/labels.csv").read_bytes()
    assert "reviewer init --from gold" in cli("status", code=2).err
    assert "reviewer init --from gold" in cli().out
    assert "reviewer init --from gold" in cli("init").err
    error = cli("export", "gold", code=2).err
    assert "120 traces, 240 labels, 120 verdicts, 1 sample" in error and "reviewer init --from gold" in error
    assert Path("gold/labels.csv").read_bytes() == labels
    assert cli("init", "--from", "gold", "--json").json["traces"] == 120
    cli("export", "gold")


def test_gold_set_with_teammate_baseline_is_not_replaced(cli, project, monkeypatch):
    cli("export", "gold")
    Path("clone").mkdir()
    monkeypatch.chdir("clone")
    cli("init", "--from", "../gold")
    cli("drift", "short", "--accept")
    cli("export", "gold", "-o", "../gold")
    monkeypatch.chdir("..")
    assert "probe or drift result" in cli("export", "gold", code=2).err


def test_gold_set_with_teammate_label_is_replaced_only_after_import(cli, project):
    cli("export", "gold")
    rows = list(csv.reader(Path("gold/labels.csv").read_text("utf-8").splitlines()))
    with Path("gold/labels.csv").open("a", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow([rows[1][0], "dee", *rows[1][2:]])
    assert "holds 1 label that" in cli("export", "gold", code=2).err
    cli("import", "gold/labels.csv")
    cli("export", "gold")


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("labels", "labels.csv", "trace_id,rater,criterion,value\nt1,Dee,correct,YES\n"),
        ("labels", "labels.csv", "criterion,value,annotator,trace_id\ncorrect,pass,dee,t1\n"),
        ("labels", "labels.csv", "trace_id,judge,criterion,value\nt1,other,correct,pass\n"),
        ("verdicts", "verdicts.csv", "trace_id,judge,criterion,value\nt1,other,correct,pass\n"),
        ("traces", "traces.jsonl", '{"id": "new", "input": "Hi", "output": "Hello"}\n'),
    ],
)
def test_data_file_is_replaced_only_after_import(cli, tmp_path, kind, name, content):
    make_project(tmp_path).db.close()
    Path(name).write_text(content, encoding="utf-8")
    assert f"reviewer import {name}" in cli("export", kind, "-o", name, code=2).err
    assert Path(name).read_text("utf-8") == content
    cli("import", name)
    cli("export", kind, "-o", name)


def test_own_export_is_replaced_after_changes_but_not_after_manual_edits(cli, tmp_path):
    with make_project(tmp_path) as project:
        insert_labels(project, "ana", ["pass"], comment="fine")
        cli("export", "labels", "-o", "labels.csv")
        cli("export", "traces", "-o", "traces.jsonl")
        insert_labels(project, "ana", ["fail"], revision=2, comment="poor")
    cli("export", "labels", "-o", "labels.csv")
    for kind, path, text in (
        ("labels", Path("labels.csv"), "poor"),
        ("traces", Path("traces.jsonl"), "Answer 3"),
    ):
        path.write_text(path.read_text("utf-8").replace(text, "edited"), encoding="utf-8")
        assert "that this project lacks" in cli("export", kind, "-o", path, code=2).err


@pytest.mark.parametrize(
    ("column", "cell", "noun"),
    [("my_remarks", "check", "unimported column"), ("tags", "rude", "tag"), ("comment", "fine", "comment")],
)
def test_export_with_added_annotation_is_not_replaced(cli, tmp_path, column, cell, noun):
    with make_project(tmp_path) as project:
        insert_labels(project, "ana", ["pass"], comment="fine", tags=("rude",))
        insert_labels(project, "ben", ["pass", "fail"])
    content = f"trace_id,rater,criterion,value,{column}\nt1,ben,correct,fail,{cell}\n"
    Path("labels.csv").write_text(content, encoding="utf-8")
    assert f"holds 1 {noun} that" in cli("export", "labels", "-o", "labels.csv", code=2).err
    assert Path("labels.csv").read_text("utf-8") == content


def test_imported_sheet_is_not_replaced_after_a_comment_is_edited(cli, tmp_path):
    make_project(tmp_path).db.close()
    content = "id;annotator;criterion;label;comment\nt1;dee;correct;pass;first\nt2;dee;correct;fail;\n"
    Path("sheet.csv").write_text(content, encoding="utf-8")
    cli("import", "sheet.csv")
    Path("sheet.csv").write_text(content.replace("first", "second"), encoding="utf-8")
    assert "holds 1 comment that" in cli("export", "labels", "-o", "sheet.csv", code=2).err
    Path("sheet.csv").write_text(content, encoding="utf-8")
    cli("export", "labels", "-o", "sheet.csv")


def test_gold_set_with_edited_metadata_is_not_replaced(cli, project):
    cli("export", "gold")
    cli("export", "gold", "--no-redact")
    cli("export", "gold")
    path = Path("gold/traces.jsonl")
    path.write_bytes(path.read_bytes().replace(b'"max_tokens":256', b'"max_tokens":512', 1))
    assert "holds 1 trace that" in cli("export", "gold", code=2).err


def test_skips_and_comments_are_exported_on_request_and_import_back(cli, project, tmp_path, monkeypatch):
    add_unanswered_labels(project)
    assert "not my field" not in cli("export", "labels").out
    cli("export", "labels", "--include-unanswered", "-o", "all.csv")
    cli("export", "traces", "-o", "traces.jsonl")
    make_project(tmp_path / "other", traces=0).db.close()
    monkeypatch.chdir("other")
    cli("import", "../traces.jsonl", "../all.csv")
    rows = csv.DictReader(cli("export", "labels", "--include-unanswered").out.splitlines())
    assert [(row["value"], row["skipped"], row["comment"]) for row in rows if row["rater"] == "cy"] == [
        ("", "true", "not my field"),
        ("", "false", "ask legal"),
    ]


def test_task_comment_comes_only_from_failing_labels(cli, tmp_path):
    with make_project(tmp_path) as project:
        for rater, value, comment in (
            ("ana", "fail", "wrong sum"),
            ("ben", "fail", ""),
            ("dee", "pass", "fine"),
        ):
            insert_labels(project, rater, [value], comment=comment)
        add_unanswered_labels(project)
    cli("export", "tasks")
    assert json.loads(Path("tasks.jsonl").read_bytes())["metadata"]["comment"] == "wrong sum"
