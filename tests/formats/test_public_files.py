"""Tests that import and export real vendor files, and compare the results with `expected.json`."""

import csv
import io
import json
from pathlib import Path

import pytest

from tests.conftest import SHARED_DIRECTORY
from tests.support.format_reader import ReadResult

VENDORS = (
    "anthropic", "atif", "inspect", "label_studio", "langfuse", "langsmith", "mlflow", "openai", "otel",
    "phoenix", "promptfoo", "sharegpt", "tau_bench",
)  # fmt: skip


def normalize_value(value):
    """Return a canonical spelling of `value`, so that equivalent score values compare equal."""
    aliases = {"True": "1", "False": "0", "1.0": "1", "0.0": "0"}
    return aliases.get(str(value), str(value)).casefold().removesuffix(".")


def init_project(cli, values_by_name):
    """Initialize a project with one criterion per score name, so that every score can be exported."""
    with Path("rubric.toml").open("w", encoding="utf-8") as rubric_file:
        for name, values in values_by_name.items():
            scale = json.dumps(sorted({*map(normalize_value, values), "other"}))
            rubric_file.write(f'[criteria."{name}"]\nkind = "nominal"\nquestion = "?"\nvalues = {scale}\n')
    cli("init")


def export_records(cli, record_type):
    output = cli("export", record_type).out
    if record_type == "traces":
        return [json.loads(line) for line in output.split("\n") if line]
    return [row | {"value": normalize_value(row["value"])} for row in csv.DictReader(io.StringIO(output))]


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "formats" / "expected.json").read_text(encoding="utf-8"))


def list_sample_names(*patterns):
    directory = SHARED_DIRECTORY / "formats"
    paths = (path for pattern in patterns for path in sorted(directory.glob(f"{pattern}/**/*.*")))
    return [path.relative_to(directory).as_posix() for path in paths if "annotations" not in path.name]


@pytest.fixture
def get_sample_path(shared):
    def get_path(name):
        path = shared / "formats" / name
        if not path.is_file() or not path.stat().st_size:
            pytest.skip(f"the sample {name} is absent or empty")
        return path

    return get_path


@pytest.mark.parametrize("name", list_sample_names(*VENDORS))
def test_vendor_file_yields_expected_traces(cli, get_sample_path, expected, name):
    cli("init")
    cli("import", get_sample_path(name))
    traces, expected_trace = export_records(cli, "traces"), expected[name]["first_trace"]
    first_trace = traces[0]
    first_user_message = next(
        message["content"] for message in first_trace["messages"] if message["role"] == "user"
    )
    tool_names = [
        call["function"]["name"]
        for message in first_trace["messages"]
        for call in message.get("tool_calls", [])
    ]
    assert len(traces) == expected[name]["n_traces"]
    assert expected_trace["id"] in (None, first_trace["id"].partition("/")[0])
    assert first_user_message.startswith(expected_trace["first_user_message_start"])
    assert first_trace.get("output", first_trace.get("output_a"))[:60] == (
        expected_trace["final_output_start"] or ""
    )
    assert tool_names == expected_trace["tool_calls"]
    assert "nothing new" in cli("import", get_sample_path(name)).out


@pytest.mark.parametrize(
    "name", list_sample_names("inspect", "label_studio", "lang*", "mlflow", "promptfoo", "tau*")
)
def test_vendor_file_yields_expected_scores(get_sample_path, expected, name):
    imported_trace = ReadResult(get_sample_path(name)).imported_traces[0]
    expected_scores = [
        score for score in expected[name]["first_trace"]["scores"] if score.get("kind") != "expectation"
    ]
    assert {(score.name, normalize_value(score.value)) for score in imported_trace.scores} >= {
        (score["name"], normalize_value(score["value"])) for score in expected_scores
    }
    actual_sources = {(score.name, score.kind, score.by) for score in imported_trace.scores}
    for score in (score for score in expected_scores if "by" in score):
        kind = "human" if score["kind"] == "human" else "judge"
        assert (score["name"], kind, score["by"]) in actual_sources


def test_inspect_score_edit_is_label_and_preserves_verdict(cli, shared):
    init_project(cli, {"model_graded_qa": "CIP"})
    cli("import", shared / "formats/inspect/bookshop_edited_score.json")
    [label] = export_records(cli, "labels")
    assert (label["trace_id"], label["rater"], label["value"]) == ("reserve-book", "reviewer-a", "p")
    verdicts = {row["trace_id"]: row["value"] for row in export_records(cli, "verdicts")}
    assert verdicts == {"cancel-order": "i", "order-status": "c", "reserve-book": "c"}


@pytest.mark.parametrize(
    ("name", "criterion", "values"),
    [
        ("inspect/bookshop_2epochs_zstd.eval", "includes", "CI"),
        ("inspect/popularity_2epochs_deflate.eval", "match", "CI"),
        ("tau_bench/gpt-4o-airline.json", "reward", "01"),
    ],
)
def test_epochs_and_trials_have_separate_verdicts(cli, shared, expected, name, criterion, values):
    init_project(cli, {criterion: values})
    cli("import", shared / "formats" / name)
    assert {row["trace_id"]: row["value"] for row in export_records(cli, "verdicts")} == {
        key: normalize_value(value[criterion] if isinstance(value, dict) else value)
        for key, value in expected[name]["all_scores"].items()
    }


def test_phoenix_annotations_attach_to_previously_imported_spans_in_both_layouts(cli, shared, expected):
    init_project(cli, {"grounded": ["fail", "pass"]})
    for name in ("spans_rest.json", "spans_dataframe.csv", "span_annotations_rest.json"):
        cli("import", shared / "formats/phoenix" / name)
    rows = export_records(cli, "labels") + export_records(cli, "verdicts")
    scores_by_trace = expected["phoenix/span_annotations_rest.json"]["scores_by_trace"]
    assert len(export_records(cli, "traces")) == 4
    assert sorted(
        (row["trace_id"], row.get("rater") or row["judge"], row["value"]) for row in rows
    ) == sorted(
        (trace_id, score["by"], score["value"])
        for trace_id, scores in scores_by_trace.items()
        for score in scores
    )


@pytest.mark.parametrize("reimport_extension", ["json", "csv"])
def test_label_studio_ignores_skips_and_imports_predictions_as_verdicts(
    cli, get_sample_path, reimport_extension
):
    init_project(cli, {"verdict": ["fail", "pass"]})
    cli("import", get_sample_path("label_studio/three_annotators.json"))
    cli("import", get_sample_path(f"label_studio/three_annotators.{reimport_extension}"))
    assert len(export_records(cli, "traces")) == 3
    assert sum(row["criterion"] == "verdict" for row in export_records(cli, "labels")) == 7
    assert [(row["judge"], row["value"]) for row in export_records(cli, "verdicts")] == [
        ("scripted-judge-1", "pass")
    ] * 3


@pytest.mark.parametrize("name", ["results.json", "results.csv"])
def test_promptfoo_provider_errors_have_no_verdict(get_sample_path, name):
    imported_traces = ReadResult(get_sample_path(f"promptfoo/{name}")).imported_traces
    assert [not imported_trace.scores for imported_trace in imported_traces] == [
        "error" in imported_trace.trace.metadata for imported_trace in imported_traces
    ]
    assert sum(not imported_trace.scores for imported_trace in imported_traces) == 2


def test_vendor_traces_round_trip_through_export_and_import(cli, shared, tmp_path, monkeypatch):
    cli("init")
    paths = [shared / "formats" / name for name in list_sample_names(*VENDORS)]
    cli("import", *(path for path in paths if path.stat().st_size))
    first_export = cli("export", "traces").out
    assert "pk-lf-" not in first_export and "base64," not in first_export
    (tmp_path / "again").mkdir()
    monkeypatch.chdir(tmp_path / "again")
    cli("init")
    cli("import", "-", stdin=first_export.encode())
    assert cli("export", "traces").out == first_export
