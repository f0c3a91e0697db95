"""Tests of importing traces: ids, duplicates, invalid rows, dry runs and sampling."""

import json
import sqlite3

import pytest

from reviewer.features.importing import traces as traces_module
from tests.support.import_driver import make_trace_row, to_jsonl

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def test_importing_twice_adds_nothing(populated_project):
    expected = populated_project.export_traces()
    assert "nothing new" in populated_project.cli("import", "traces.jsonl").out
    assert populated_project.export_traces() == expected


@pytest.mark.parametrize(
    "name, content, location",
    [
        ("a.jsonl", to_jsonl(make_trace_row("new"), make_trace_row("t1", output="Other")), "line 2"),
        ("a.jsonl", to_jsonl(make_trace_row("new"), make_trace_row("new", output="Other")), "line 2"),
        ("a.csv", "id,input,output\nnew,q,a\nt1,q,a\n", "row 3"),
    ],
    ids=["stored", "same file", "table"],
)
def test_id_collision_stores_nothing(populated_project, name, content, location):
    error = populated_project.import_file(name, content, code=2).err
    assert f"{location}: The id" in error and "different content" in error
    assert len(populated_project.export_traces()) == 5


def test_late_error_rolls_back_rows_already_written(empty_project, monkeypatch):
    monkeypatch.setattr(traces_module, "ROWS_PER_STATEMENT", 3)
    rows = [make_trace_row(str(index), label="x") for index in range(200)]
    assert (
        "line 201"
        in empty_project.import_file(
            "a.jsonl", to_jsonl(*rows, make_trace_row("199", output="Other")), code=2
        ).err
    )
    connection = sqlite3.connect("reviewer.db")
    for table in ("trace_rows", "trace_bodies", "kept_scores"):
        assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)
    connection.close()
    empty_project.import_file(
        "a.jsonl",
        to_jsonl(
            *(make_trace_row(str(index % 200)) for index in sorted(range(400), key=lambda index: index % 200))
        ),
    )
    assert [trace["output"] for trace in empty_project.export_traces()] == [
        f"Answer {index}" for index in range(200)
    ]


def test_skip_bad_stores_valid_rows_and_lists_skipped_rows(empty_project):
    content = (
        to_jsonl(make_trace_row("1"))
        + "oops\n"
        + to_jsonl({"id": "2"}, 7, make_trace_row("3", messages=[{"no": "role"}]), make_trace_row("4"))
    )
    assert "--skip-bad" in empty_project.import_file("a.jsonl", content, code=2).err
    output = empty_project.import_file("a.jsonl", content, "--skip-bad").out
    assert all(f"line {line_number}:" in output for line_number in (2, 3, 4, 5))
    assert [trace["id"] for trace in empty_project.export_traces()] == ["1", "4"]


def test_missing_or_duplicate_ids_are_derived_from_content(empty_project):
    rows = ["8,q,first", "8,q,second", "8,q,first", ",q,third"]
    empty_project.import_file("a.csv", "\n".join(["id,question,answer", *rows]))
    empty_project.import_file("b.csv", "\n".join(["id,question,answer", *reversed(rows)]))
    assert [trace["output"] for trace in empty_project.export_traces()] == ["first", "second", "third"]


def test_identical_outputs_of_two_systems_are_separate_traces(empty_project):
    empty_project.import_file("a.csv", "task_id,system,input,output\n1,old,q,a\n1,new,q,a\n")
    assert [
        (trace["metadata"]["system"], trace["metadata"]["task"]) for trace in empty_project.export_traces()
    ] == [
        ("old", "1"),
        ("new", "1"),
    ]


def test_unrecognized_file_lists_its_fields_for_map_option(empty_project):
    content = to_jsonl({"key": 7, "call": {"turns": [{"text": "Hi"}], "said": "Hello", "lang": "en"}})
    error = empty_project.import_file("a.jsonl", content, code=2).err
    assert "call.turns.0.text" in error and "--map" in error
    empty_project.cli(
        "import", "a.jsonl", "--map=id=key", "--map=input=call.turns.0.text", "--map=output=call.said"
    )
    [trace] = empty_project.export_traces()
    assert (trace["id"], trace["messages"][0]["content"], trace["output"]) == ("7", "Hi", "Hello")
    assert trace["metadata"]["call"]["lang"] == "en"
    assert "Unknown field 'nope'" in empty_project.cli("import", "a.jsonl", "--map=output=nope", code=2).err


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.jsonl", to_jsonl({"messages": CHAT})),
        ("a.jsonl", to_jsonl({"prompt": CHAT[:1], "completion": CHAT[1:]})),
        ("a.jsonl", to_jsonl(CHAT, CHAT)),
        ("a.json", json.dumps(CHAT)),
        ("a.csv", 'id,messages\n1,"' + json.dumps(CHAT).replace('"', '""') + '"\n'),
        ("a.csv", f'id,conversation\n1,"{CHAT}"\n'),
    ],
    ids=range(6),
)
def test_conversation_is_parsed_from_any_layout(empty_project, name, content):
    empty_project.import_file(name, content)
    assert [(trace["messages"], trace["output"]) for trace in empty_project.export_traces()] == [
        (CHAT, "Hello")
    ]


def test_dry_run_prints_preview_and_changes_nothing(empty_project):
    expected = (empty_project.project_directory / "reviewer.db").read_bytes()
    empty_project.write_file("labels.csv", "id,tone\n1,4\n")
    output = empty_project.import_file(
        "a.csv", "id,prompt,reply\n1,Hi there,Hello\n", "labels.csv", "--dry-run"
    ).out
    for fragment in ("(table): 1 trace", "prompt as input", "USER: Hi there", "ANSWER: Hello", "1 label"):
        assert fragment in output
    assert (empty_project.project_directory / "reviewer.db").read_bytes() == expected


def test_sample_covers_all_files_and_records_its_probability(empty_project):
    empty_project.write_file(
        "b.jsonl", to_jsonl(*(make_trace_row(f"b{index}", tone=3) for index in range(100)))
    )
    content = to_jsonl(*(make_trace_row(f"a{index}") for index in range(100)))
    result = empty_project.import_file("a.jsonl", content, "b.jsonl", "--sample", 50, "--json").json
    assert result["pool"] == {"size": 200, "probability": 0.25}
    traces = empty_project.export_traces()
    assert len(traces) == 50 and {trace["metadata"]["import_probability"] for trace in traces} == {0.25}
    assert (
        15 < len(empty_project.export_rows("labels")) == sum(trace["id"][0] == "b" for trace in traces) < 35
    )
    empty_project.cli("import", "b.jsonl", "a.jsonl", "--sample", 50)
    assert empty_project.export_traces() == traces
    notes = empty_project.cli("report", "--json").json["criteria"]["tone"]["notes"]
    assert any("probability 0.25" in note for note in notes)


def test_export_does_not_overwrite_project_database(populated_project):
    assert (
        "another kind of file" in populated_project.cli("export", "traces", "-o", "reviewer.db", code=2).err
    )
    assert len(populated_project.export_traces()) == 5
