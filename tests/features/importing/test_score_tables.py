"""Tests of tables that hold scores of stored traces, in layouts that need inference or advice."""

import json

import pytest

from reviewer.formats.tables.column_mapping import ColumnMapping, infer_table_schema
from reviewer.formats.tables.remedies import Candidate, MappingError, find_remedies
from tests.features.importing.test_mappings import list_advised_commands
from tests.support.import_driver import to_jsonl

QUESTIONS = ["Who is it?", "Where is she?", "Why there?"]


@pytest.fixture
def project(empty_project):
    rows = ({"id": f"t{number}", "input": text, "output": "A"} for number, text in enumerate(QUESTIONS))
    empty_project.import_file("traces.jsonl", to_jsonl(*rows))
    return empty_project


def follow_first_advice(project, result):
    return project.cli(*list_advised_commands(result)[0])


def test_scores_without_ids_join_by_input(project):
    project.import_file("a.csv", "question,label\nWhy there? ,fail\nWho is it?,pass\n")
    assert sorted(project.export_value_tuples("labels")) == [
        ("t0", "human", "correct", "pass"),
        ("t2", "human", "correct", "fail"),
    ]
    assert len(project.export_traces()) == 3


def test_unknown_input_is_named(project):
    result = project.import_file("a.csv", "question,label\nWho is it?,pass\nWhen?,pass\n", code=2)
    assert "row 3: No trace has the input 'When?'" in result.err
    assert not project.export_value_tuples("labels")


def test_input_of_two_runs_needs_run_option(project):
    project.import_file("second.jsonl", to_jsonl({"id": "u0", "input": QUESTIONS[0], "output": "B"}))
    result = project.import_file("a.csv", "question,label\nWho is it?,pass\n", code=2)
    assert "The input 'Who is it?' is ambiguous" in result.err
    project.cli(*next(command for command in list_advised_commands(result) if "second" in command[-1]))
    assert project.export_value_tuples("labels") == [("u0", "human", "correct", "pass")]


def test_advice_joins_by_input_before_taking_prose_as_output(project):
    row = {"question": QUESTIONS[1], "key": "correct", "lesson": "Read it all first.", "human_score": 1}
    follow_first_advice(project, project.import_file("a.jsonl", to_jsonl(row), code=2))
    assert project.export_value_tuples("labels") == [("t1", "human_score", "correct", "pass")]
    assert len(project.export_traces()) == 3


def test_prefixed_columns_name_source_and_criterion(project):
    content = "id,human_valid,judge_valid,judge_model,human_judge_agreement\nt0,1,0,oak,0\nt1,0,0,oak,1\n"
    project.import_file("a.csv", content, "--score", "valid=correct")
    assert [answer[1:] for answer in project.export_value_tuples("labels")] == [
        ("human", "correct", "pass"),
        ("human", "correct", "fail"),
    ]
    assert [answer[1:] for answer in project.export_value_tuples("verdicts")] == [
        ("judge", "correct", "fail")
    ] * 2


def test_single_prefixed_column_beside_output_is_metadata(empty_project):
    empty_project.import_file("a.csv", "id,input,output,human_handoff\n1,Q,A,yes\n2,R,B,no\n")
    assert empty_project.export_traces()[0]["metadata"] == {"human_handoff": "yes"}


def test_object_of_labels_by_id_is_read(project):
    project.import_file("a.json", json.dumps({"t0": "yes", "t1": "no", "t2": "yes"}))
    assert [answer[3] for answer in project.export_value_tuples("labels")] == ["pass", "fail", "pass"]


def test_advice_reads_nested_scores_as_criteria_of_one_judge(project):
    rows = ({"id": f"t{number}", "scores": {"correct": number, "relevance": 4}} for number in range(2))
    follow_first_advice(project, project.import_file("a.jsonl", to_jsonl(*rows), code=2))
    assert ("t1", "scores", "correct", "pass") in project.export_value_tuples("verdicts")
    assert not project.export_value_tuples("labels")


def test_judge_file_without_author_gives_no_labels(project):
    result = project.import_file("judge_results.csv", "id,label\nt0,pass\nt1,fail\n", code=2)
    follow_first_advice(project, result)
    assert len(project.export_value_tuples("verdicts")) == 2
    assert not project.export_value_tuples("labels")


def test_error_lists_every_off_scale_value(project):
    result = project.import_file("a.csv", "id,correct,rater\nt0,ok,ana\nt1,meh,ana\nt2,nope,ana\n", code=2)
    assert "'ok' is not on the scale of 'correct'. Nor are 'meh', 'nope'." in result.err


def test_units_row_is_skipped(project):
    result = project.import_file("a.csv", "id,rater,correct,seconds\n,,pass/fail,(s)\nt0,ana,pass,3\n")
    assert "The units in row 2 are skipped." in result.out
    assert project.export_value_tuples("labels") == [("t0", "ana", "correct", "pass")]


def test_ambiguous_metadata_date_is_kept_with_notice(empty_project):
    result = empty_project.import_file("a.csv", "id,input,output,date\n1,Q,A,04/03/2026\n")
    assert "--date-order" in result.out
    assert empty_project.export_traces()[0]["metadata"] == {"date": "04/03/2026"}


def test_typo_does_not_drop_rater_from_advice(empty_project):
    rows = "".join(f"{number},{number % 5 + 1 if number else 44},{number % 5 + 1}\n" for number in range(20))
    path = empty_project.write_file("a.csv", f"id,ana,ben\n{rows}")
    assert "--raters ana,ben --missing 44" in empty_project.cli("kappa", path, code=2).err


def test_advice_reads_criterion_columns_of_judge_file_as_verdicts(project):
    result = project.import_file("judge.csv", "id,relevance,accuracy\nt0,1,0\nt1,0,1\n", code=2)
    project.cli(*list_advised_commands(result)[0], "--score", "accuracy=correct")
    assert ("t1", "judge", "correct", "pass") in project.export_value_tuples("verdicts")
    assert not project.export_value_tuples("labels")


def test_advice_tries_other_id_columns(project):
    result = project.import_file("a.csv", "run_id,question_id,label\nnight,t1,pass\n", code=2)
    follow_first_advice(project, result)
    assert project.export_value_tuples("labels") == [("t1", "human", "correct", "pass")]


def test_comment_belongs_to_only_score_column(project):
    project.import_file("a.csv", "id,human_verdict,note\nt0,fail,Too vague\n")
    assert [row["comment"] for row in project.export_rows("labels")] == ["Too vague"]


def test_likely_input_does_not_become_metadata(empty_project):
    result = empty_project.import_file("a.csv", "customer_text,reply\nWhere is my order?,Soon.\n", code=2)
    follow_first_advice(empty_project, result)
    assert empty_project.export_traces()[0]["messages"][0]["content"] == "Where is my order?"


def test_blind_column_applies_to_rater_columns(empty_project):
    path = empty_project.write_file(
        "a.csv", "id,input,output,ana,ben,blind\n1,Q,A,pass,pass,no\n2,R,B,fail,fail,no\n"
    )
    empty_project.cli("import", path, "--raters", "ana,ben")
    assert [row["blind"] for row in empty_project.export_rows("labels")] == ["false"] * 4
    assert "marked as not blind" in empty_project.cli("kappa", path, "--raters", "ana,ben", code=2).err


def test_edited_comment_is_reported_and_stored_by_update(project):
    content = "id,annotator,label,comment\nt0,ana,pass,{}\n"
    project.import_file("a.csv", content.format("first"))
    assert "Not read" not in project.import_file("a.csv", content.format("first")).out
    assert "Not read: new comments" in project.import_file("a.csv", content.format("second")).out
    project.import_file("a.csv", content.format("second"), "--update")
    assert [row["comment"] for row in project.export_rows("labels")] == ["second"]


def test_quality_columns_beside_output_are_scores(empty_project):
    content = "id,input,output,human_politeness,human_handoff\n1,Q,A,4,yes\n2,R,B,2,no\n"
    empty_project.import_file("a.csv", content, "--score", "politeness=tone")
    assert empty_project.export_value_tuples("labels") == [
        ("1", "human", "tone", "4"),
        ("2", "human", "tone", "2"),
    ]
    assert empty_project.export_traces()[0]["metadata"] == {"human_handoff": "yes"}


def test_suffixed_columns_name_criterion_and_source(project):
    content = "id,warmth_human,warmth_judge,oak_judge,needs_human\nt0,4,2,pass,1\n"
    project.import_file("a.csv", content, "--score", "warmth=tone")
    assert project.export_value_tuples("labels") == [("t0", "human", "tone", "4")]
    assert sorted(project.export_value_tuples("verdicts")) == [
        ("t0", "judge", "tone", "2"),
        ("t0", "oak_judge", "correct", "pass"),
    ]


def test_rater_column_names_author_of_suffixed_columns(project):
    content = "id,clarity_human,clarity_judge,rater\nt0,4,2,ana\n"
    project.import_file("a.csv", content, "--score", "clarity=tone")
    assert project.export_value_tuples("labels") == [("t0", "ana", "tone", "4")]
    assert project.export_value_tuples("verdicts") == [("t0", "judge", "tone", "2")]


def test_score_word_may_precede_source(project):
    project.import_file("a.csv", "id,label_human,label_llm\nt0,pass,fail\n")
    assert project.export_value_tuples("labels") == [("t0", "label_human", "correct", "pass")]
    assert project.export_value_tuples("verdicts") == [("t0", "label_llm", "correct", "fail")]


def test_correctness_column_is_not_second_rater_of_other_criterion():
    row = {"id": "1", "human_correct": "1", "human_useful": "0"}
    schema = infer_table_schema(list(row), [row], ColumnMapping(), [])
    assert [(column.author, column.score_name) for column in schema.score_columns] == [
        ("human", "correct"),
        ("human", "useful"),
    ]


def test_advice_reads_nested_scores_of_human_file_as_labels(project):
    content = to_jsonl(*({"id": f"t{number}", "scores": {"tone": number + 1}} for number in range(2)))
    follow_first_advice(project, project.import_file("manual_review.jsonl", content, code=2))
    assert ("t1", "human", "tone", "2") in project.export_value_tuples("labels")
    assert not project.export_value_tuples("verdicts")


@pytest.mark.parametrize("reference_column", ["gt_answer", "answer_truth"])
def test_advice_never_reads_ground_truth_as_output(empty_project, reference_column):
    content = f"qid,question,{reference_column},pred_text,human_label\n1,Who?,Ana Lee,Ben,fail\n"
    follow_first_advice(empty_project, empty_project.import_file("a.csv", content, code=2))
    assert empty_project.export_traces()[0]["output"] == "Ben"


def test_answer_of_named_system_is_output(empty_project):
    empty_project.import_file("a.csv", "question,golden_answer,bot_answer\nWho?,Ana,Ben\n")
    [trace] = empty_project.export_traces()
    assert (trace["output"], trace["reference"]) == ("Ben", "Ana")


def test_unread_column_of_categorical_labels_is_named(empty_project):
    result = empty_project.import_file("a.csv", "input,output,second_label\nQ,A,vague\nR,B,vague\n")
    assert "Not read as labels or verdicts: second_label." in result.out


def test_empty_list_is_missing_score(project):
    result = project.import_file("a.jsonl", to_jsonl({"id": "t0", "human": {"tone": 3, "claims": []}}))
    assert "claims" not in result.out
    assert project.export_value_tuples("labels") == [("t0", "human", "tone", "3")]


def test_first_advice_has_composite_key_and_value_mapping(empty_project):
    rows = "".join(f"7,{turn},Q,A,B,ana,{turn - 1}\n" for turn in (1, 2))
    result = empty_project.import_file(
        "a.csv", f"task_id,turn,input,output_a,output_b,rater,label\n{rows}", code=2
    )
    [command] = list_advised_commands(result)
    assert command[2:] == ["--map", "id=task_id+turn", "--value", "0=VALUE", "--value", "1=VALUE"]
    assert "Replace each VALUE with one of: a, b, tie." in result.err
    empty_project.cli(*command, code=2)
    empty_project.cli(*({"0=VALUE": "0=b", "1=VALUE": "1=a"}.get(argument, argument) for argument in command))
    assert empty_project.export_value_tuples("labels") == [
        ("7/1", "ana", "better", "b"),
        ("7/2", "ana", "better", "a"),
    ]


def test_remedy_for_unmapped_values_includes_key_of_later_error():
    def try_mapping(mapping):
        if not mapping.fields_by_role:
            raise MappingError("Repeated key.", "", [Candidate(mapping.add_fields(id="task+turn"))])
        return "2 labels", {}

    [remedy] = find_remedies(
        MappingError("Off scale.", "", unmapped_values=["0"], scale=["a", "b"]), try_mapping
    )
    assert (remedy.mapping, remedy.unmapped_values) == (ColumnMapping({"id": "task+turn"}), ("0",))


def test_single_quality_judge_column_is_judge_name(project):
    project.import_file("a.csv", "id,human_label,safety_judge\nt0,pass,fail\n")
    assert project.export_value_tuples("verdicts") == [("t0", "safety_judge", "correct", "fail")]


@pytest.mark.parametrize("keys, is_id", [(["case-1", "case-2"], True), (["tone", "clarity"], False)])
def test_key_column_is_id_only_with_numbered_tokens(empty_project, keys, is_id):
    empty_project.import_file("a.csv", f"key,input,output\n{keys[0]},Q,A\n{keys[1]},R,B\n")
    assert ([trace["id"] for trace in empty_project.export_traces()] == keys) is is_id
