"""Tests that a placeholder, a crash or a machine's suggestion never becomes a label or a fail."""

import pytest

from reviewer.core.errors import ReviewerError
from tests.formats.test_eval_logs import EVAL_SPEC, make_assertion_result, make_promptfoo_result, make_sample

PROVENANCE = {"author": "ana", "reason": "Checked"}


def read_inspect_score(read, score, **sample_fields):
    return read({"eval": EVAL_SPEC, "samples": [make_sample(scores={"ok": score}, **sample_fields)]})


def test_inspect_edit_is_a_targeted_correction(read):
    score = {"value": "C", "history": [{"value": "I"}, {"value": "C", "provenance": PROVENANCE}]}
    verdict, label = read_inspect_score(read, score).scores
    assert (verdict.value, label.value, label.selection, label.blind) == ("I", "C", "targeted", False)


@pytest.mark.parametrize("edit", [{"reason": "zeroed", "provenance": PROVENANCE}, {}])
def test_inspect_scripted_edit_is_not_a_label(read, edit):
    result = read_inspect_score(read, {"value": "I", "history": [{"value": "C"}, {"value": "I"} | edit]})
    assert result.score_tuples == [("ok", "C", "judge", "")]
    assert "zeroed" in result.notices


@pytest.mark.parametrize(
    ("reason", "expected_value"),
    [("grader_failed", "failed"), ("scoring_failed", "failed"), ("refusal", "I")],
)
def test_inspect_reason_separates_scorer_failure_from_fail(read, reason, expected_value):
    assert read_inspect_score(read, {"value": "I", "reason": reason}).score_tuples[0][1] == expected_value


def test_inspect_excluded_and_invalidated_samples_have_no_verdict(read):
    edit = {"value": None, "reason": "excluded", "provenance": PROVENANCE}
    for result in (
        read_inspect_score(read, {"value": None, "reason": "excluded", "history": [{"value": "C"}, edit]}),
        read_inspect_score(read, {"value": "C"}, invalidation=PROVENANCE),
    ):
        assert (len(result.traces), result.scores) == (1, [])
        assert "excluded or invalidated" in result.notices


@pytest.mark.parametrize(
    ("assertion_type", "fields", "expected_value"),
    [
        ("python", {"reason": "Python code execution failed: KeyError"}, "failed"),
        ("python", {"reason": "ValueError: x\nTraceback (most recent call last):"}, "failed"),
        ("javascript", {"reason": "Custom function threw error: x is not defined"}, "failed"),
        ("python", {"reason": "Timeout", "metadata": {"graderError": True}}, "failed"),
        ("python", {"reason": "Python code returned false"}, False),
        ("contains", {"reason": 'Expected output to contain "Stack Trace:"'}, False),
    ],
)
def test_promptfoo_crashed_assertion_is_a_failed_verdict(read, assertion_type, fields, expected_value):
    result = read(
        make_promptfoo_result(make_assertion_result(assertion_type, False) | fields) | {"success": False}
    )
    values = {name: value for name, value, _, _ in result.score_tuples}
    assert (values["success"], values[assertion_type]) == (expected_value, expected_value)


PROMPTFOO_CELLS = [
    ("name", "Ana"),
    ("[oak] Greet {{name}}", "Hello"), ("Status", "PASS"), ("Grader Reason", "Good"),
    ("[elm] Greet {{name}}", "Bye"), ("Status", "FAIL"), ("Grader Reason", "Webhook error: 500"),
]  # fmt: skip


def read_promptfoo_columns(read, order):
    return read(*zip(*(PROMPTFOO_CELLS[int(index)] for index in order), strict=True), name="results.csv")


@pytest.mark.parametrize("order", ["0123456", "0142356", "0213546", "1234560", "2356014"])
def test_promptfoo_table_is_read_alike_with_moved_columns(read, order):
    result = read_promptfoo_columns(read, order)
    assert [(trace.input, trace.output) for trace in result.traces] == [
        ("Greet Ana", "Hello"),
        ("Greet Ana", "Bye"),
    ]
    assert [score[1] for score in result.score_tuples] == ["PASS", "failed"]
    assert result.traces == read_promptfoo_columns(read, "0123456").traces


def test_promptfoo_table_with_interleaved_grades_is_refused(read):
    with pytest.raises(ReviewerError, match="reordered"):
        read_promptfoo_columns(read, "0142536")


def test_mlflow_edit_of_an_earlier_assessment_wins(read):
    def make_assessment(value, created_day, updated_day):
        return {
            "assessment_name": "ok",
            "feedback": {"value": value},
            "source": {"source_type": "HUMAN", "source_id": "ana"},
            "create_time": f"2026-01-0{created_day}T00:00:00Z",
            "last_update_time": f"2026-01-0{updated_day}T00:00:00Z",
        }

    assessments = [make_assessment("edited", 1, 3), make_assessment("second", 2, 2)]
    result = read({"info": {"trace_id": "t", "request_preview": "Hi", "assessments": assessments}})
    assert [score.value for score in result.scores] == ["second", "edited"]


def make_langfuse_score(**fields):
    return {"id": "s", "projectId": "p", "name": "correct", "dataType": "CATEGORICAL"} | fields


def test_langfuse_annotation_without_author_is_not_a_label(read):
    result = read(
        {"data": [make_langfuse_score(traceId="t", source="ANNOTATION", value=1, stringValue="pass")]}
    )
    assert result.scores == []
    assert "no author" in result.notices


@pytest.mark.parametrize("fields", [{"value": 0}, {"value": "0", "stringValue": ""}])
def test_langfuse_categorical_placeholder_is_no_value(read, fields):
    result = read(
        make_langfuse_score(traceId="t", source="EVAL", **fields),
        make_langfuse_score(traceId="t", source="ANNOTATION", authorUserId="u", **fields),
    )
    assert [(score.kind, score.value) for score in result.scores] == [("judge", None)]


def test_langfuse_v3_scores_find_their_trace_through_the_subject(read):
    result = read(
        {
            "data": [
                make_langfuse_score(
                    source="ANNOTATION", authorUserId="u", value="0", subject={"kind": "trace", "id": "t1"}
                ),
                make_langfuse_score(
                    source="EVAL",
                    dataType="BOOLEAN",
                    value=False,
                    subject={"kind": "observation", "id": "g", "traceId": "t2"},
                ),
            ]
        }
    )
    assert [(score.trace, score.kind, score.value) for score in result.scores] == [
        ("t1", "human", "0"), ("t2", "judge", False),
    ]  # fmt: skip


def test_langfuse_v3_score_without_subject_names_the_missing_field_group(read):
    [invalid_row] = read({"data": [make_langfuse_score(source="EVAL", value="pass")]}).invalid_rows
    assert "subject" in invalid_row.error.remedy


def test_label_studio_result_copied_from_a_prediction_is_not_blind(read):
    result = {"from_name": "ok", "value": {"choices": ["yes"]}, "origin": "prediction"}
    assert not read({"data": {"output": "Hi"}, "annotations": [{"result": [result]}]}).scores[0].blind


def test_score_of_the_root_span_is_applied_after_a_later_score_of_an_inner_span(read):
    def make_score(span_id, day):
        subject = {"kind": "observation", "id": span_id, "traceId": "t"}
        return make_langfuse_score(source="EVAL", value=span_id, subject=subject, timestamp=f"2026-01-0{day}")

    span = {"traceId": "t", "type": "SPAN", "startTime": "2026-01-01", "input": "Hi", "output": "Hello"}
    spans = span | {"id": "root"}, span | {"id": "inner", "parentObservationId": "root"}
    result = read(*spans, make_score("root", 1), make_score("inner", 2))
    assert [score.value for score in result.scores] == ["inner", "root"]
