"""Tests for the declared formats: annotation tools, evaluation frameworks and benchmarks."""

import json
from collections import Counter

import pytest

from tests.support.import_driver import to_jsonl


def make_prodigy_task(number, answer, **fields):
    return {
        "text": f"Reply {number}",
        "_input_hash": number,
        "_task_hash": -number,
        "answer": answer,
    } | fields


def test_prodigy_answer_is_the_label_and_ignore_is_none(empty_project):
    answers = ("accept", "reject", "ignore", "accept")
    tasks = [make_prodigy_task(number, answer, label="correct") for number, answer in enumerate(answers)]
    output = empty_project.import_file("db.jsonl", to_jsonl(*tasks)).out
    assert [trace["output"] for trace in empty_project.export_traces()] == [f"Reply {n}" for n in range(4)]
    assert [(row[0], row[3]) for row in empty_project.export_value_tuples("labels")] == [
        ("0", "pass"), ("1", "fail"), ("3", "pass"),
    ]  # fmt: skip
    assert "ignored in Prodigy" in output


def test_prodigy_choice_uses_option_text_for_codes_and_needs_accept(read):
    options = [{"id": 0, "text": "Rude"}, {"id": 1, "text": "Polite"}]
    result = read(
        make_prodigy_task(1, "accept", options=options, accept=[1], _annotator_id="ana", user_input="Warm"),
        make_prodigy_task(1, "reject", options=options, accept=[0], _annotator_id="ben"),
        make_prodigy_task(1, "accept", options=options, accept=[], _annotator_id="cho"),
    )
    assert result.score_tuples == [("label", "Polite", "human", "ana")]
    assert result.scores[0].explanation == "Warm"
    assert {(trace.id, trace.input) for trace in result.traces} == {("1", "")}


def test_prodigy_comparison_is_a_pair(read):
    options = [{"id": "B", "text": "Rook"}, {"id": "A", "text": "Wren"}]
    result = read(make_prodigy_task(1, "accept", options=options, accept=["B"]))
    assert (result.trace.input, result.trace.output_a, result.trace.output_b) == ("Reply 1", "Wren", "Rook")
    assert result.scores[0].value == "B"


def test_prodigy_review_gives_raters_labels_and_an_adjudication(read):
    versions = [{"answer": "accept", "sessions": ["ana", "ben"]}, {"answer": "reject", "sessions": ["cho"]}]
    scores = read(make_prodigy_task(1, "accept", label="ok", versions=versions, _session_id="lead")).scores
    assert [(score.by, score.value, score.purpose, score.blind) for score in scores] == [
        ("ana", "accept", "rating", True), ("ben", "accept", "rating", True),
        ("cho", "reject", "rating", True), ("lead", "accept", "adjudication", False),
    ]  # fmt: skip


def test_prodigy_submitted_spans_are_no_label_and_active_learning_is_targeted(read):
    result = read(
        make_prodigy_task(1, "accept", spans=[{"start": 0, "end": 5}], _view_id="ner_manual"),
        make_prodigy_task(2, "accept", label="ok", score=0.5, priority=0.5, meta={"score": 0.5}),
    )
    assert [(score.name, score.selection, score.blind) for score in result.scores] == [
        ("ok", "targeted", False)
    ]
    assert "Spans" in result.notices
    assert "Not read: score" in result.notices


ARGILLA_FIELDS = {"question": "Is it wet?", "answer": "It is."}
ARGILLA_RESPONSES = [
    {"value": "yes", "user_id": "u1", "status": "submitted"},
    {"value": "no", "user_id": "u2", "status": "draft"},
]
ARGILLA_LAYOUTS = {
    "nested": {
        "id": "r1",
        "fields": ARGILLA_FIELDS,
        "responses": {"ok": ARGILLA_RESPONSES},
        "suggestions": {"ok": {"value": "no", "score": 0.9, "agent": "gpt"}},
    },
    "flattened": {
        "id": "r1",
        **ARGILLA_FIELDS,
        "ok.responses": ["yes", "no"],
        "ok.responses.users": ["u1", "u2"],
        "ok.responses.status": ["submitted", "discarded"],
        "ok.suggestion": "no",
        "ok.suggestion.score": 0.9,
        "ok.suggestion.agent": "gpt",
    },
    "version 1 records": {
        "external_id": "r1",
        "fields": ARGILLA_FIELDS,
        "responses": [
            {
                "user_id": entry["user_id"],
                "status": entry["status"],
                "values": {"ok": {"value": entry["value"]}},
            }
            for entry in ARGILLA_RESPONSES
        ],
        "suggestions": [{"question_name": "ok", "value": "no", "agent": "gpt"}],
    },
    "version 1 table": {
        "external_id": "r1",
        **ARGILLA_FIELDS,
        "ok": ARGILLA_RESPONSES,
        "ok-suggestion": "no",
        "ok-suggestion-metadata": {"agent": "gpt"},
    },
}


@pytest.mark.parametrize("layout", ARGILLA_LAYOUTS)
@pytest.mark.parametrize("is_csv", [False, True])
def test_argilla_suggestion_is_a_verdict_and_draft_is_nothing(read, layout, is_csv):
    record = ARGILLA_LAYOUTS[layout]
    result = read(record, map(str, record.values()), name="records.csv") if is_csv else read(record)
    assert (result.trace.id, result.trace.input, result.trace.output) == ("r1", "Is it wet?", "It is.")
    assert result.score_tuples == [("ok", "yes", "human", "u1"), ("ok", "no", "judge", "gpt")]
    assert not result.scores[0].blind
    assert result.trace.metadata == {}


def test_doccano_file_name_is_the_rater_unless_by_is_given(empty_project):
    def write_export(name, *labels):
        rows = [
            {"id": n, "text": f"Reply {n}", "label": label, "Comments": []} for n, label in enumerate(labels)
        ]
        return empty_project.write_file(name, to_jsonl(*rows))

    empty_project.cli(
        "import",
        write_export("ana.jsonl", ["pass"], []),
        write_export("ben.jsonl", ["fail"], ["pass"]),
        "--score",
        "label=correct",
    )
    empty_project.cli("import", write_export("all.jsonl", ["pass"], []), "--by", "cho")
    assert len(empty_project.export_traces()) == 2
    assert {(row[0], row[1], row[3]) for row in empty_project.export_value_tuples("labels")} == {
        ("0", "ana", "pass"), ("0", "ben", "fail"), ("1", "ben", "pass"), ("0", "cho", "pass"),
    }  # fmt: skip


def test_doccano_spans_are_named_as_unread(read):
    result = read({"id": 1, "text": "Oslo", "label": [[0, 4, "CITY"]], "Comments": []})
    assert (result.trace.output, result.scores) == ("Oslo", [])
    assert "Spans" in result.notices


def make_deepeval_case(name, **metric):
    metric = {"name": "Faithfulness", "threshold": 0.7, "evaluationModel": "gpt"} | metric
    return {"name": name, "input": f"Q {name}", "actualOutput": f"A {name}", "metricsData": [metric]}


def test_deepeval_uses_each_metric_threshold_and_an_error_is_not_a_fail(read):
    test_cases = [
        make_deepeval_case("a", success=True, score=0.9),
        make_deepeval_case("b", success=False, score=0.6),
        make_deepeval_case("c", success=False, error="Rate limit"),
        make_deepeval_case("d", success=True, score=0.1) | {"retrievalContext": ["Passage"]},
    ]
    result = read({"testRunData": {"testCases": test_cases}}, name="run.json")
    assert [(trace.id, trace.output) for trace in result.traces] == [(name, f"A {name}") for name in "abcd"]
    assert [score[1] for score in result.score_tuples] == ["pass", "fail", "failed", "pass"]
    assert [score.score for score in result.scores] == [0.9, 0.6, None, None]
    assert 'show = ["retrieval_context"]' in result.notices


def test_deepeval_conversation_in_snake_case_has_its_tool_calls(read):
    tool = {"name": "count", "input_parameters": {"shelf": 2}, "output": 7}
    turns = [
        {"role": "user", "content": "Jars?"},
        {"role": "assistant", "content": "7", "tools_called": [tool]},
    ]
    metric = {"name": "Tone [Conversational GEval]", "success": True, "score": 1}
    result = read({"test_results": [{"name": "c", "turns": turns, "metrics_data": [metric]}]})
    assert result.message_tuples == [
        ("user", "Jars?"), ("assistant", 'count({"shelf": 2})'), ("tool", "7"), ("assistant", "7"),
    ]  # fmt: skip
    assert result.score_tuples == [("Tone", "pass", "judge", "deepeval")]


def test_ragas_metrics_are_verdicts_beside_a_human_column(read):
    header = ["user_input", "retrieved_contexts", "response", "factual_correctness(mode=f1)", "human_label"]
    result = read(
        header, ["Q1", "['P']", "A1", "0.25", "fail"], ["Q2", "['P']", "A2", "", ""], name="ragas.csv"
    )
    assert result.score_tuples == [
        ("factual_correctness", "0.25", "judge", "ragas"), ("label", "fail", "human", "human_label"),
        ("factual_correctness", "failed", "judge", "ragas"),
    ]  # fmt: skip
    assert [(trace.input, trace.output, trace.metadata) for trace in result.traces] == [
        (f"Q{n}", f"A{n}", {"retrieved_contexts": "['P']"}) for n in (1, 2)
    ]


def test_ratings_of_faithfulness_on_a_scale_are_not_ragas(read):
    assert (
        read(
            ["user_input", "response", "faithfulness"], ["Q", "A", "1"], ["R", "B", "4"], name="a.csv"
        ).format
        == "table"
    )


def make_pair_prompt(question):
    sections = (
        f"[The Start of Assistant {side}'s Answer]\n{side} text\n[The End of Assistant {side}'s Answer]"
        for side in "AB"
    )
    return "\n\n".join((f"[User Question]\n{question}", *sections))


def test_mt_bench_pair_takes_text_from_the_prompt_and_combines_both_orders(read):
    winners = [("model_1", "model_1"), ("model_2", "model_2"), ("model_1", "model_2"), ("model_1", "error")]
    result = read(
        *(
            {"question_id": n, "model_1": "oak", "model_2": "elm", "g1_winner": first, "g2_winner": second}
            | {"judge": ["gpt-4", "pair-v2"], "g1_user_prompt": make_pair_prompt(f"Q{n}"), "turn": 1}
            for n, (first, second) in enumerate(winners)
        )
    )
    trace = result.traces[0]
    assert (trace.id, trace.input, trace.output_a, trace.output_b) == (
        "0/oak/elm/1",
        "Q0",
        "A text",
        "B text",
    )
    assert result.score_tuples == [
        ("label", value, "judge", "gpt-4") for value in ("a", "b", "tie", "failed")
    ]


def test_mt_bench_grade_of_minus_one_is_a_failed_verdict(read):
    turns = "### User:\nQ1\n\n### Assistant A:\nA1\n\n### User:\nQ2\n\n### Assistant A:\nA2\n\n"
    title = "Assistant A's Conversation with User"
    judgment = {"question_id": 1, "model": "oak", "judge": ["gpt-4", "single"], "judgment": "Hm", "score": -1}
    result = read(
        judgment | {"turn": 2, "user_prompt": f"<|The Start of {title}|>\n\n{turns}<|The End of {title}|>"}
    )
    assert [text for _, text in result.message_tuples] == ["Q1", "A1", "Q2", "A2"]
    assert result.score_tuples == [("label", "failed", "judge", "gpt-4")]


def test_pair_votes_stop_at_the_judged_turn_and_separate_models_from_raters(read):
    def make_vote(judge, turn, winner):
        conversations = {
            f"conversation_{side}": [
                {"role": role, "content": text}
                for role, text in zip(
                    ["user", "assistant"] * 2, ["Q1", f"{side}1", "Q2", f"{side}2"], strict=True
                )
            ]
            for side in "ab"
        }
        return {"question_id": 1, "judge": judge, "turn": turn, "winner": winner} | conversations

    result = read(make_vote("expert_0", 1, "model_b"), make_vote("gpt4_pair", 2, "tie (inconsistent)"))
    assert [(trace.input, trace.output_a) for trace in result.traces] == [
        ("Q1", "a1"), ("Q1", "a1\n\n[user]\nQ2\n\n[assistant]\na2"),
    ]  # fmt: skip
    assert result.score_tuples == [
        ("label", "b", "human", "expert_0"),
        ("label", "tie", "judge", "gpt4_pair"),
    ]


def test_alpaca_eval_annotator_is_a_judge_unless_it_is_an_index(read):
    pair = {
        "instruction": "Q",
        "output_1": "Wren",
        "output_2": "",
        "generator_1": "oak",
        "generator_2": "elm",
    }
    result = read(
        *(pair | {"annotator": "gpt4_fn", "preference": value} for value in (1.0, 1.98, 1.5, 0, None)),
        pair | {"annotator_index": 0, "preference": 2},
    )
    assert [score[1:] for score in result.score_tuples] == [
        *((value, "judge", "gpt4_fn") for value in ("a", "b", "tie", "tie", "failed")),
        ("b", "human", "0"),
    ]
    assert (result.traces[0].output_b, result.traces[0].metadata["model_b"]) == ("", "elm")


def test_judge_bench_gives_each_position_a_rater_and_never_imports_the_mean(empty_project):
    instances = [
        {
            "id": 0,
            "instance": "Snails",
            "annotations": {"Tone": {"mean_human": 3.5, "individual_human_scores": [3, 4]}},
        },
        {
            "id": 1,
            "instance": {"user_prompt": "Hi", "response": "Go away"},
            "annotations": {"Tone": {"majority_human": 1, "individual_human_scores": []}},
        },
    ]
    empty_project.import_file(
        "set.json", json.dumps({"annotations": [{"metric": "Tone"}], "instances": instances})
    )
    assert [trace["output"] for trace in empty_project.export_traces()] == ["Snails", "Go away"]
    assert Counter(empty_project.export_value_tuples("labels")) == Counter(
        [("0", "rater 1", "tone", "3"), ("0", "rater 2", "tone", "4"), ("1", "majority", "tone", "1")]
    )


def test_map_names_a_user_field_of_a_declared_format(empty_project):
    task = make_prodigy_task(1, "accept", label="correct", draft="Short")
    empty_project.import_file("db.jsonl", to_jsonl(task), "--map", "output=draft", "--map", "input=text")
    [trace] = empty_project.export_traces()
    assert (trace["messages"][0]["content"], trace["output"]) == ("Reply 1", "Short")
    assert len(empty_project.export_rows("labels")) == 1


def test_ragas_table_is_the_same_in_any_header_case_and_order(read):
    columns = [("user_input", "Q"), ("response", "A"), ("reference", "R"), ("context_recall", "0.5")]
    expected = read(*zip(*columns, strict=True), name="ragas.csv")
    renamed_columns = [(name.replace("_", " ").title(), cell) for name, cell in reversed(columns)]
    result = read(*zip(*renamed_columns, strict=True), name="ragas.csv")
    assert (result.trace, result.scores) == (expected.trace, expected.scores)
    assert result.score_tuples == [("context_recall", "0.5", "judge", "ragas")]


@pytest.mark.parametrize(
    "row",
    [
        make_prodigy_task(1, "accept", label="correct", run="v2", case=7),
        {"id": 1, "data": {"output": "Reply 1", "run": "v2", "case": 7}, "annotations": []},
    ],
)
def test_map_names_the_id_without_changing_the_format(empty_project, row):
    empty_project.import_file("export.jsonl", to_jsonl(row), "--map", "id=run+case")
    assert [(trace["id"], trace["output"]) for trace in empty_project.export_traces()] == [
        ("v2/7", "Reply 1")
    ]


@pytest.mark.parametrize("status, label_count", [("pending", 0), ("completed", 1)])
def test_argilla_response_without_status_needs_completed_record(read, status, label_count):
    responses = {"ok": [{"value": "yes", "user_id": "u1"}]}
    record = {"id": "r1", "status": status, "fields": ARGILLA_FIELDS, "responses": responses}
    result = read(record | {"suggestions": {}})
    assert len(result.scores) == label_count
    assert ("may be drafts" in result.notices) == (status == "pending")
