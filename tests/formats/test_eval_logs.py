"""Tests for the Inspect, promptfoo and Label Studio readers."""

import json
import struct
import zipfile
import zlib
from compression import zstd

import pytest

from reviewer.core.errors import ReviewerError
from tests.support.format_reader import ReadResult

EVAL_SPEC = {"task": "quiz", "model": "m"}
MESSAGES = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def make_sample(**overrides):
    return {"id": 1, "epoch": 1, "messages": MESSAGES, "scores": {"match": {"value": "C"}}} | overrides


def write_eval_archive(path, *members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in members:
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))


def test_inspect_parses_all_score_types_and_missing_grade(read):
    scores = {
        "parts": {"value": {"a": 1, "b": False}},
        "unscored": {"value": float("nan")},
        "lost": {"value": "I", "explanation": "Grade not found in model output: Hm"},
        "reworded": {
            "value": "C",
            "history": [{"value": "C"}, {"value": "UNCHANGED", "provenance": {"author": "ana"}}],
        },
        "added": {"value": "I", "history": [{"value": "I", "provenance": {"author": "ana"}}]},
    }
    assert read({"eval": EVAL_SPEC, "samples": [make_sample(scores=scores)]}).score_tuples == [
        ("parts.a", 1, "judge", ""), ("parts.b", False, "judge", ""), ("unscored", "failed", "judge", ""),
        ("lost", "failed", "judge", ""), ("reworded", "C", "judge", ""), ("added", "I", "human", "ana"),
    ]  # fmt: skip


def test_inspect_runs_with_identical_messages_are_separate_traces(cli, tmp_path):
    cli("init")
    for model in "ab":
        log = {"eval": EVAL_SPEC | {"model": model}, "samples": [make_sample()]}
        (tmp_path / "log.json").write_text(json.dumps(log), encoding="utf-8")
        cli("import", "log.json")
    trace_metadata = [json.loads(line)["metadata"] for line in cli("export", "traces").out.splitlines()]
    assert [(metadata["system"], metadata["task"]) for metadata in trace_metadata] == [("a", "1"), ("b", "1")]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_unfinished_inspect_archive_is_sorted_and_deduplicated(tmp_path):
    members = [
        (f"samples/{sample_id}_epoch_1.json", make_sample(id=sample_id, target=str(index)))
        for index, sample_id in enumerate((10, 9, 10))
    ]
    write_eval_archive(tmp_path / "a.eval", ("_journal/start.json", {"eval": EVAL_SPEC}), *members)
    assert [(trace.id, trace.reference) for trace in ReadResult(tmp_path / "a.eval").traces] == [
        ("9", "1"),
        ("10", "2"),
    ]


def test_inspect_archive_member_may_have_several_zstd_frames(tmp_path):
    path, sample_json = tmp_path / "a.eval", json.dumps(make_sample()).encode()
    frames = zstd.compress(sample_json[:20]) + zstd.compress(sample_json[20:])
    write_eval_archive(path, ("header.json", {"eval": EVAL_SPEC}), ("samples/1_epoch_1.json", frames))
    data = bytearray(path.read_bytes())
    # Patch the central directory header: compression method 93 (zstd), CRC and sizes.
    header_offset = data.rindex(b"PK\x01\x02")
    struct.pack_into("<H", data, header_offset + 10, 93)
    struct.pack_into("<III", data, header_offset + 16, zlib.crc32(sample_json), len(frames), len(sample_json))
    path.write_bytes(data)
    assert ReadResult(tmp_path / "a.eval").trace.output == "Hello"


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        (["header.json", "samples/1_epoch_1/sample.json"], "convert-chunked"),
        (["header.json"], "no samples"),
        (["notes.json"], "not an Inspect log"),
    ],
)
def test_unsupported_zip_error_names_the_cause(tmp_path, names, expected_message):
    write_eval_archive(tmp_path / "a.eval", *((name, {}) for name in names))
    with pytest.raises(ReviewerError, match=expected_message):
        ReadResult(tmp_path / "a.eval")


def make_promptfoo_result(*components, output="Hello", success=False):
    grading = {"reason": "Because", "componentResults": list(components)}
    return {
        "prompt": {"raw": "Hi"},
        "vars": {},
        "response": {"output": output},
        "success": success,
        "score": 0,
        "gradingResult": grading,
    }


def make_assertion_result(assertion_type, passed, reason=""):
    return {"assertion": {"type": assertion_type}, "pass": passed, "score": int(passed), "reason": reason}


def test_promptfoo_grader_error_is_judge_error(read):
    result = read(
        make_promptfoo_result(
            make_assertion_result("llm-rubric", False, "API error: 500"),
            make_assertion_result("contains", True),
        )
    )
    assert [score[:2] for score in result.score_tuples] == [
        ("success", "failed"),
        ("llm-rubric", "failed"),
        ("contains", True),
    ]


def test_promptfoo_human_rating_is_label_and_preserves_verdict(read):
    result = read(
        make_promptfoo_result(
            make_assertion_result("llm-rubric", True), make_assertion_result("human", False)
        )
    )
    assert [score[1:3] for score in result.score_tuples if score[0] == "success"] == [
        (True, "judge"),
        (False, "human"),
    ]


@pytest.mark.parametrize(
    "output", ['{"message": "Hi",  "text": "x"}', '"Quoted"', '{"type": "text", "text": "x"}']
)
def test_promptfoo_json_output_is_kept_verbatim(read, output):
    assert read(make_promptfoo_result(output=output)).trace.output == output


def test_legacy_promptfoo_table_strips_grade_from_output(read):
    rows = ["name", "[gpt] Greet {{name}}"], ['Ana "A"', "[FAIL] (0.50) Hello\n\nFail Reason: Too short"]
    result = read(*rows, name="results.csv")
    assert result.message_tuples == [("user", 'Greet Ana "A"'), ("assistant", "Hello")]
    assert [score[:2] for score in result.score_tuples] == [("Status", "FAIL"), ("Score", 0.5)]


def make_annotation(value, **overrides):
    return {
        "completed_by": {"id": 1, "email": "a@b.test"},
        "result": [{"from_name": "q", "value": value}],
    } | overrides


def test_label_studio_pairwise_task_has_labels_and_predictions(read):
    prediction = {
        "model_version": "v1",
        "score": 0.9,
        "result": [{"from_name": "q", "value": {"selected": "left"}}],
    }
    task = {"id": 1, "data": {"prompt": "Hi", "answer1": "A", "answer2": "B"}, "predictions": [prediction]}
    result = read(
        task
        | {"annotations": [make_annotation({"selected": "right"}), make_annotation({}, was_cancelled=True)]}
    )
    assert (result.trace.input, result.trace.output_a, result.trace.output_b) == ("Hi", "A", "B")
    assert result.score_tuples == [("q", "b", "human", "a@b.test"), ("q", "a", "judge", "v1")]
    assert result.scores[1].score is None


def test_label_studio_drops_empty_padding_messages(read):
    data = {
        "turn1": [{"author": "user", "text": "Hi"}, {"author": "bot", "text": "Hello"}],
        "turn2": [{"role": "user", "content": ""}],
    }
    assert read({"id": 1, "data": data, "annotations": []}).message_tuples == [
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]


def test_label_studio_reports_inferred_fields(read):
    result = read(
        {"id": 1, "data": {"frage": "Wie geht's?", "antwort": "Danke, mir geht es gut."}, "annotations": []}
    )
    assert (result.trace.input, result.trace.output) == ("Wie geht's?", "Danke, mir geht es gut.")
    assert "'antwort' was used as the output" in result.notices


def test_label_studio_json_min_separates_answers_from_data_by_key_order(read):
    answers = {"ok": "Yes", "flaws": {"choices": ["a", "b"]}, "stars": [{"rating": 2}]}
    result = read(
        {
            "answer": "Hello",
            "topic": "x",
            "id": 1,
            **answers,
            "annotator": 3,
            "annotation_id": 1,
            "lead_time": 2,
        }
    )
    assert result.trace.metadata == {"topic": "x"}
    assert result.score_tuples == [
        ("ok", "Yes", "human", "3"),
        ("flaws", ["a", "b"], "human", "3"),
        ("stars", 2, "human", "3"),
    ]
