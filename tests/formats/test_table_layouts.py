"""Tests of tables that do not have one trace per row or one score per cell."""

import json

import pytest

from tests.support.import_driver import RUBRIC, make_trace_row, to_jsonl

USER_MESSAGE = {"role": "user", "content": "Q"}
ASSISTANT_MESSAGE = {"role": "assistant", "content": "A"}


def list_turns(trace):
    return [(message["role"], message["content"]) for message in trace["messages"]]


@pytest.mark.parametrize(
    "name, content",
    [
        ("pandas.json", json.dumps({"input": {"0": "Q", "1": "R"}, "output": {"0": "A", "1": "B"}})),
        ("lists.json", json.dumps({"question": ["Q", "R"], "answer": ["A", "B"]})),
        ("turns.csv", "session_id,role,content\n1,user,Q\n2,user,R\n1,assistant,A\n2,assistant,B\n"),
        ("totals.csv", "id,input,output,rater 1\n1,Q,A,4\n2,R,B,5\n\nAverage,,,4.5\n"),
    ],
)
def test_alternative_layouts_yield_same_traces(empty_project, name, content):
    empty_project.import_file(name, content)
    assert [(list_turns(trace)[0][1], trace["output"]) for trace in empty_project.export_traces()] == [
        ("Q", "A"),
        ("R", "B"),
    ]


def test_responses_api_items_in_table_become_messages(empty_project):
    call = {"type": "function_call", "call_id": "1", "name": "add", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "1", "output": "3"}
    output = [{"type": "reasoning", "summary": []}, {"type": "message", **ASSISTANT_MESSAGE}]
    empty_project.import_file(
        "a.jsonl",
        to_jsonl({"instructions": "Be brief.", "input": [USER_MESSAGE, call, result], "output": output}),
    )
    [trace] = empty_project.export_traces()
    assert [role for role, _ in list_turns(trace)] == ["system", "user", "assistant", "tool", "assistant"]
    assert trace["output"] == "A"


def test_scores_next_to_request_and_response_are_imported(empty_project):
    exchange = {
        "request": {"system": "S", "messages": [USER_MESSAGE]},
        "response": {"choices": [{"message": ASSISTANT_MESSAGE}]},
    }
    empty_project.import_file(
        "a.jsonl", to_jsonl({"id": "t", **exchange, "human_label": "pass", "judge_score": 0.3})
    )
    assert list_turns(empty_project.export_traces()[0]) == [
        ("system", "S"),
        ("user", "Q"),
        ("assistant", "A"),
    ]
    assert empty_project.export_value_tuples("labels") == [("t", "human_label", "correct", "pass")]
    assert empty_project.export_value_tuples("verdicts") == [("t", "judge_score", "correct", "fail")]


def test_score_object_yields_label_per_criterion_and_unread_scores_are_reported(empty_project):
    row = make_trace_row("t", human={"correct": "pass", "tone": 4}, scores={"gpt": 1})
    assert (
        "Not read as labels or verdicts: scores.gpt"
        in empty_project.import_file("a.jsonl", to_jsonl(row)).out
    )
    assert empty_project.export_value_tuples("labels") == [
        ("t", "human", "correct", "pass"),
        ("t", "human", "tone", "4"),
    ]


def test_nested_score_uses_last_path_segment_as_criterion(empty_project):
    empty_project.import_file(
        "a.jsonl",
        to_jsonl(make_trace_row("t", gpt={"correct": 1, "tone": 1})),
        "--judge",
        "gpt.correct,gpt.tone",
    )
    assert empty_project.export_value_tuples("verdicts") == [
        ("t", "gpt", "correct", "pass"),
        ("t", "gpt", "tone", "1"),
    ]


def test_last_score_in_message_rows_applies_to_trace(empty_project):
    empty_project.import_file(
        "a.csv", "chat_id,role,text,label\nc,user,Q,\nc,assistant,A,fail\nc,user,Bye,\n"
    )
    assert empty_project.export_value_tuples("labels") == [("c", "human", "correct", "fail")]


def test_role_column_alone_does_not_imply_conversation(populated_project):
    populated_project.import_file("a.csv", "id,rater,role,value\nt1,ana,user,pass\n")
    assert populated_project.export_value_tuples("labels") == [("t1", "ana", "correct", "pass")]


def test_numeric_judge_scores_default_to_sole_binary_criterion(populated_project):
    populated_project.import_file("a.csv", "id,judge,score\nt1,gpt,0.9\nt2,gpt,0.2\n")
    assert populated_project.export_value_tuples("verdicts") == [
        ("t1", "gpt", "correct", "pass"),
        ("t2", "gpt", "correct", "fail"),
    ]


def test_space_after_separator_is_skipped_when_header_contains_separator(empty_project):
    empty_project.import_file(
        "a.csv", 'q,"[gpt] Say,then: {{q}}", Status, Grader Reason\nQ, "A, B", PASS, fine\n'
    )
    assert list_turns(empty_project.export_traces()[0]) == [("user", "Say,then: Q"), ("assistant", "A, B")]


def test_report_lists_pending_scores_and_resolves_them_once_criterion_exists(populated_project):
    populated_project.import_file("a.csv", "id,rater,criterion,value\nt1,ana,safe,yes\nt2,ana,safe,no\n")
    assert "excluded: safe" in populated_project.cli("report").err
    populated_project.write_file(
        "rubric.toml", RUBRIC + '[criteria.safe]\nkind = "binary"\nquestion = "Is it safe?"\n'
    )
    result = populated_project.cli("report", "--criterion", "safe")
    assert "2 labels" in result.err and "left out" not in result.err
    assert populated_project.export_value_tuples("labels") == [
        ("t1", "ana", "safe", "pass"),
        ("t2", "ana", "safe", "fail"),
    ]


def make_label_studio_task(task_id, data, *results):
    label_result = {"from_name": "correct", "type": "choices", "value": {"choices": ["Pass"]}}
    return {
        "id": task_id,
        "data": data,
        "annotations": [{"completed_by": 1, "result": [*results, label_result]}],
    }


def test_label_studio_field_roles_are_inferred_once_and_exclude_judge_explanation(empty_project):
    judge_fields = {"judge_reason": "This is a long account of why the answer fails."}
    first_fields, second_fields = (
        {"frage": "Is it so?", "antwort": "It is."},
        {"frage": "Say it all.", "antwort": "No."},
    )
    empty_project.import_file(
        "a.json",
        json.dumps(
            [
                make_label_studio_task(1, first_fields | judge_fields),
                make_label_studio_task(2, second_fields | judge_fields),
            ]
        ),
    )
    assert [trace["output"] for trace in empty_project.export_traces()] == ["It is.", "No."]


def test_label_studio_field_mapping_preserves_labels(empty_project):
    tasks = json.dumps([make_label_studio_task(1, {"q": "Capital of France?", "llm": "Paris"})])
    empty_project.import_file("a.json", tasks, "--map", "input=q", "--map", "output=data.llm")
    assert [(list_turns(trace), trace["output"]) for trace in empty_project.export_traces()] == [
        ([("user", "Capital of France?")], "Paris")
    ]
    assert empty_project.export_value_tuples("labels") == [("1", "1", "correct", "pass")]


def test_label_studio_chat_is_imported_as_trace_not_label(empty_project):
    chat = [
        {"from_name": "chat", "value": {"chatmessage": turn}} for turn in (USER_MESSAGE, ASSISTANT_MESSAGE)
    ]
    empty_project.import_file("a.json", json.dumps([make_label_studio_task(1, {"chat": []}, *chat)]))
    assert list_turns(empty_project.export_traces()[0]) == [("user", "Q"), ("assistant", "A")]
    assert empty_project.export_value_tuples("labels") == [("1", "1", "correct", "pass")]


@pytest.mark.parametrize("column", ["model_answer", "prediction"])
def test_reference_answer_is_not_used_as_output(empty_project, column):
    empty_project.import_file("a.csv", f"question,answer,{column}\nQ,gold,given\n")
    assert empty_project.export_traces()[0]["output"] == "given"


def test_scale_suffix_in_header_is_ignored(populated_project):
    populated_project.import_file("a.csv", "id,annotator,Tone (1-5),Correct (pass/fail)\nt1,ana,4,pass\n")
    assert sorted(populated_project.export_value_tuples("labels")) == [
        ("t1", "ana", "correct", "pass"),
        ("t1", "ana", "tone", "4"),
    ]


def test_judge_in_rater_column_yields_verdicts(populated_project):
    rows = "t1,Judge 2,HUMAN,pass\nt1,mini,LLM,fail\nt1,llm_judge,,fail\n"
    populated_project.import_file("a.csv", "id,annotator,annotator_kind,label\n" + rows)
    assert [answer[1] for answer in populated_project.export_value_tuples("labels")] == ["Judge 2"]
    assert {answer[1] for answer in populated_project.export_value_tuples("verdicts")} == {
        "mini",
        "llm_judge",
    }


def test_paired_unescaped_quotes_do_not_merge_rows(empty_project):
    empty_project.import_file("a.tsv", 'id\tinput\toutput\n1\t"Q\tA\n2\tR\t5"\n')
    assert [trace["output"] for trace in empty_project.export_traces()] == ["A", '5"']
