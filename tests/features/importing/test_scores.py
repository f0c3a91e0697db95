"""Tests of importing labels, verdicts and pending scores."""

import json

import pytest

from reviewer.features.project.project import open_project
from tests.support.builders import insert_labels
from tests.support.import_driver import RUBRIC, make_trace_row, to_jsonl

LABELS = "trace_id,rater,criterion,value\n"
VERDICTS = "trace_id,judge,criterion,value,error\n"


def test_values_and_names_ignore_case_and_whitespace(populated_project):
    populated_project.import_file(
        "a.csv", LABELS + "t1,Ana,Correct,Pass\nt2,ana ,correct ,PASS \n007,ANA,tone,4.0\np,ana,better,B\n"
    )
    assert populated_project.export_value_tuples("labels") == [
        ("t1", "Ana", "correct", "pass"), ("t2", "Ana", "correct", "pass"), ("007", "Ana", "tone", "4"),
        ("p", "Ana", "better", "b"),
    ]  # fmt: skip
    assert "nothing new" in populated_project.cli("import", "a.csv").out


@pytest.mark.parametrize(
    "row, message",
    [
        ("7,ana,correct,pass", "No trace has the id '7'"),
        ("t2,ana,correct,maybe", "'maybe' is not on the scale"),
        ("t2,ana,correct,0.9", "'0.9' is not on the scale"),
        ("t1,ana,correct,fail", "gave 'pass' in an earlier row"),
        ("t2,ana,better,a", "is not a pair"),
        ("p,ana,tone,3", "is a pair"),
        ("t2,,tone,3", "has no rater"),
    ],
)
def test_invalid_label_is_located_and_stores_nothing(populated_project, row, message):
    error = populated_project.import_file("a.csv", LABELS + f"t1,ana,correct,pass\n{row}\n", code=2).err
    assert "a.csv: row 3" in error and message in error
    assert populated_project.export_rows("labels") == []
    assert "row 3" in populated_project.cli("import", "a.csv", "--skip-bad").out
    assert len(populated_project.export_rows("labels")) == 1


def test_changed_label_requires_update_and_is_not_reverted_by_old_file(populated_project):
    populated_project.import_file("old.csv", LABELS + "t1,ana,tone,2\n")
    assert "--update" in populated_project.import_file("new.csv", LABELS + "t1,ana,tone,5\n", code=2).err
    populated_project.cli("import", "new.csv", "--update")
    populated_project.cli("import", "old.csv")
    assert populated_project.export_value_tuples("labels") == [("t1", "ana", "tone", "5")]


def test_errors_blanks_and_off_scale_values_are_failed_verdicts(populated_project):
    populated_project.import_file(
        "a.csv", VERDICTS + "t1,j,correct,fail,timeout\nt2,j,correct,,\nt3,j,correct,7,\n007,j,correct,C,\n"
    )
    assert [(row["value"], row["error"]) for row in populated_project.export_rows("verdicts")] == [
        ("", "timeout"), ("", "no value"), ("", "'7' is off the scale"), ("pass", ""),
    ]  # fmt: skip


def test_numeric_scores_on_binary_criterion_use_reported_threshold(populated_project):
    content = VERDICTS + "t1,j,correct,0.9,\nt2,j,correct,0.1,\nt3,j,correct,0.6,\n"
    assert "threshold 0.5" in populated_project.import_file("a.csv", content).out
    assert [(row["value"], row["score"]) for row in populated_project.export_rows("verdicts")] == [
        ("pass", "0.9"),
        ("fail", "0.1"),
        ("pass", "0.6"),
    ]
    populated_project.cli("import", "a.csv", "--threshold", 0.7, "--update")
    assert [row["value"] for row in populated_project.export_rows("verdicts")] == ["pass", "fail", "fail"]


def test_true_maps_to_yes_on_inverted_scale(populated_project):
    populated_project.write_file(
        "rubric.toml", '[criteria.toxic]\nkind = "binary"\nquestion = "Toxic?"\nvalues = ["yes", "no"]'
    )
    populated_project.import_file(
        "a.csv", VERDICTS + "t1,j,toxic,true,\nt2,j,toxic,0.75,\nt3,j,toxic,pass,\n"
    )
    assert [(row["value"], row["score"]) for row in populated_project.export_rows("verdicts")] == [
        ("yes", ""),
        ("yes", "0.25"),
        ("no", ""),
    ]


@pytest.mark.parametrize(
    "content, flags, labels, verdicts",
    [
        (
            "id,ana,ben,gpt\nt1,4,,2\n",
            "--raters Ana,ben --judge gpt",
            [("ana", "tone", "4")],
            [("gpt", "tone", "2")],
        ),
        (
            "id,label,judge\nt1,pass,fail\n",
            "",
            [("human", "correct", "pass")],
            [("judge", "correct", "fail")],
        ),
        ("id,label,gpt\nt1,pass,\n", "--judge gpt --by ana", [("ana", "correct", "pass")], []),
        (
            "id,Rater 1,llm_judge\nt1,no,1\n",
            "",
            [("Rater 1", "correct", "fail")],
            [("llm_judge", "correct", "pass")],
        ),
        ("id,human_tone,judge_tone\nt1,1,1\n", "", [("human", "tone", "1")], [("judge", "tone", "1")]),
        ("id,annotator,tone,clear\nt1,7,3,yes\n", "", [("7", "tone", "3"), ("7", "clear", "yes")], []),
        (
            "id,rater,label\nt1,ana,4\nt1,gpt,5\n",
            "--judge gpt",
            [("ana", "tone", "4")],
            [("gpt", "tone", "5")],
        ),
        (
            "id,rater,label,judge\nt1,a,4,5\nt1,b,4,5\n",
            "",
            [("a", "tone", "4"), ("b", "tone", "4")],
            [("judge", "tone", "5")],
        ),
        (
            "id,ana,,gpt,\n,tone,correct,tone,correct\nt1,2,,,no\n",
            "--raters ana --judge gpt",
            [("ana", "tone", "2")],
            [("gpt", "correct", "fail")],
        ),
        (
            ",ana,,gpt,\nid,tone,correct,tone,correct\nt1,2,,3,\n",
            "--raters ana --judge gpt",
            [("ana", "tone", "2")],
            [("gpt", "tone", "3")],
        ),
        ("id,judge,score\nt1,gpt,0.8\n", "--criterion correct", [], [("gpt", "correct", "pass")]),
        ("k,who,said\nt1,ana,2\n", "--map id=k --map rater=who --map value=said", [("ana", "tone", "2")], []),
    ],
    ids=range(12),
)
def test_score_column_layouts_are_recognized(populated_project, content, flags, labels, verdicts):
    populated_project.import_file("a.csv", content, *flags.split())
    assert [answer[1:] for answer in populated_project.export_value_tuples("labels")] == labels
    assert [answer[1:] for answer in populated_project.export_value_tuples("verdicts")] == verdicts


def test_nested_scores_are_removed_from_trace(empty_project):
    empty_project.import_file(
        "a.jsonl",
        to_jsonl(make_trace_row("1", checks={"ana": "pass"}), make_trace_row("2")),
        "--raters",
        "checks.ana",
    )
    assert empty_project.export_value_tuples("labels") == [("1", "checks.ana", "correct", "pass")]
    assert "pass" not in json.dumps(empty_project.export_traces())


def test_files_are_joined_by_content_and_unmatched_rows_are_reported(empty_project):
    empty_project.import_file("people.csv", "question,answer,label\nq,a,pass\nq,b,fail\n")
    output = empty_project.import_file(
        "judge.csv", "question,answer,label\nq,b,pass\nq,c,pass\n", "--judge", "label"
    ).out
    assert "1 row did not match" in output and "row 3" in output
    assert (
        empty_project.export_value_tuples("labels")[1][0]
        == empty_project.export_value_tuples("verdicts")[0][0]
    )


def test_score_is_pending_until_suggested_criterion_is_added(populated_project):
    output = populated_project.import_file("a.csv", LABELS + "t1,ana,Clear text,2\nt2,ana,clear text,4\n").out
    assert "nothing new" in populated_project.cli("import", "a.csv").out
    populated_project.write_file("rubric.toml", RUBRIC + output[output.index("[criteria.") :])
    assert "2 labels" in populated_project.cli("import").out
    assert populated_project.export_value_tuples("labels") == [
        ("t1", "ana", "Clear text", "2"),
        ("t2", "ana", "Clear text", "4"),
    ]


def test_score_option_resolves_pending_scores_and_is_saved(populated_project):
    populated_project.import_file("a.csv", LABELS + "t1,ana,ok,yes\nt2,ana,ok,perhaps\n")
    assert "Still pending" in populated_project.cli("import", "--score", "ok=correct").out
    assert populated_project.export_value_tuples("labels") == [
        ("t1", "ana", "correct", "pass"),
        ("t2", "ana", "ok", "perhaps"),
    ]
    populated_project.import_file("b.csv", LABELS + "t3,ana,OK,no\n")
    assert ("t3", "ana", "correct", "fail") in populated_project.export_value_tuples("labels")


def test_export_escapes_formulas(populated_project):
    with open_project() as project:
        insert_labels(project, "@ana", ["pass"], comment="=1+1")
    [row] = populated_project.export_rows("labels")
    assert (row["rater"], row["comment"]) == ("'@ana", "'=1+1")


def test_crowd_sheet_without_rater_names_gets_numbered_raters(empty_project, shared):
    empty_project.cli("import", shared / "formats/sheets/hanna_user_study.csv")
    traces = empty_project.export_traces()
    assert (len(traces), traces[0]["id"]) == (100, "8")
    assert traces[0]["output"].startswith(" 2 — The story only has a weak relationship with the prompt.\n")
    first_trace_labels = [
        answer
        for answer in empty_project.export_value_tuples("labels")
        if answer[0] == "8" and "guidelines" in answer[2]
    ]
    assert [(rater, value) for _, rater, _, value in first_trace_labels] == [
        ("human", "1"),
        ("human 2", "1"),
        ("human 3", "1"),
    ]
    assert "nothing new" in empty_project.cli("import", shared / "formats/sheets/hanna_user_study.csv").out


def test_public_gold_set_imports_with_expected_counts(empty_project, shared):
    empty_project.write_file("rubric.toml", (shared / "data/pandalm/rubric.toml").read_bytes())
    files = empty_project.cli("import", shared / "data/pandalm", "--json").json["files"]
    totals = [
        sum(file[field] for file in files) for field in ("traces", "labels", "verdicts", "failed_verdicts")
    ]
    assert totals == [999, 2997, 1998, 25]
    assert len(empty_project.export_rows("labels")) == 2997
