"""Tests of container decoding: JSON, CSV, workbooks, Parquet, gzip and size limits."""

import gzip
import io
import json
import zipfile

import pytest
lazy import pyarrow
lazy from pyarrow.parquet import write_table

from reviewer.formats.containers import limits
from reviewer.formats.rating_sheet import read_rating_sheet
from tests.support.import_driver import make_trace_row, to_jsonl

ROWS = [make_trace_row("007", output='Said "yes", then\nleft: café'), make_trace_row("8")]
CSV = 'id,input,output\n007,Question 007,"Said ""yes"", then\nleft: café"\n8,Question 8,Answer 8\n'


def build_workbook(**sheets):
    """Return a minimal XLSX file. Each keyword is a sheet name, and its value is the list of rows."""

    def format_cell_xml(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    buffer = io.BytesIO()
    numbered_sheets = list(enumerate(sheets, 1))
    namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="r" Type="{namespace}/officeDocument"'
            ' Target="xl/workbook.xml"/>'
            "</Relationships>",
        )
        sheet_elements = "".join(
            f'<sheet name="{name}" sheetId="{sheet_id}" r:id="r{sheet_id}"/>'
            for sheet_id, name in numbered_sheets
        )
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{namespace}"><sheets>{sheet_elements}</sheets></workbook>'
        )
        relationships = "".join(
            f'<Relationship Id="r{sheet_id}" Type="{namespace}/worksheet"'
            f' Target="worksheets/{sheet_id}.xml"/>'
            for sheet_id, _ in numbered_sheets
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{relationships}</Relationships>")
        for sheet_id, name in numbered_sheets:
            rows = "".join(f"<row>{''.join(map(format_cell_xml, row))}</row>" for row in sheets[name])
            archive.writestr(
                f"xl/worksheets/{sheet_id}.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
            )
    return buffer.getvalue()


def build_parquet():
    buffer = io.BytesIO()
    write_table(pyarrow.Table.from_pylist(ROWS), buffer)
    return buffer.getvalue()


CONTENT_FACTORIES = {
    "a.jsonl": lambda: to_jsonl(*ROWS),
    "blank lines.jsonl": lambda: "\ufeff" + to_jsonl(*ROWS).replace("\n", "\r\n\r\n"),
    "array.json": lambda: json.dumps(ROWS),
    "array.jsonl": lambda: json.dumps(ROWS, indent=2),
    "lines.json": lambda: to_jsonl(*ROWS),
    "pretty.jsonl": lambda: "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
    "wrapped.json": lambda: json.dumps({"version": 1, "data": ROWS}),
    "a.jsonl.gz": lambda: gzip.compress(to_jsonl(*ROWS).encode()),
    "a.csv": lambda: CSV,
    "titled.csv": lambda: "Our traces\nExported by,Ana\n\n" + CSV.replace("id,input", " ID ,Prompt") + ",,\n",
    "tabs.txt": lambda: CSV.replace(",", "\t").replace("\t then", ", then"),
    "semicolons.csv": lambda: CSV.replace(",", ";").replace("; then", ", then"),
    "wide.csv": lambda: CSV.encode("utf-16"),
    "windows.csv": lambda: CSV.encode("cp1252"),
    "a.xlsx": lambda: build_workbook(
        notes=[["Read me"]],
        data=[["id", "input", "output"], list(ROWS[0].values()), [8.0, "Question 8", "Answer 8"]],
    ),
    "a.parquet": build_parquet,
}


@pytest.mark.parametrize("name", CONTENT_FACTORIES)
def test_containers_yield_identical_traces(empty_project, name):
    empty_project.import_file(name, CONTENT_FACTORIES[name]())
    assert [
        (trace["id"], trace["messages"][0]["content"], trace["output"])
        for trace in empty_project.export_traces()
    ] == [tuple(row.values()) for row in ROWS]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.xlsx", "a.parquet", "wide.csv"])
def test_standard_input_container_is_detected_from_content(empty_project, name):
    empty_project.cli("import", "-", stdin=CONTENT_FACTORIES[name]())
    assert len(empty_project.export_traces()) == 2


def test_directory_import_reads_traces_first_and_skips_unrecognized_files(empty_project):
    empty_project.write_file("set/a.csv", "trace_id,rater,criterion,value\n8,ana,correct,pass\n")
    empty_project.write_file("set/manifest.json", '{"format": 1}')
    empty_project.write_file("set/z.jsonl", to_jsonl(*ROWS))
    assert "Skipped." in empty_project.cli("import", "set").out
    assert empty_project.export_value_tuples("labels") == [("8", "ana", "correct", "pass")]


def test_tsv_cell_may_start_with_quote(empty_project):
    empty_project.import_file("a.tsv", 'id\tinput\toutput\n1\t"Hi" he said\t"unclosed\n2\tq\ta\n')
    assert [trace["output"] for trace in empty_project.export_traces()] == ['"unclosed', "a"]


def test_sheet_name_is_used_as_rater(populated_project):
    populated_project.import_file(
        "a.xlsx", build_workbook(ana=[["id", "tone"], ["t1", 4.0]], ben=[["id", "tone"], ["t1", 2]])
    )
    assert populated_project.export_value_tuples("labels") == [
        ("t1", "ana", "tone", "4"),
        ("t1", "ben", "tone", "2"),
    ]


def test_similar_sheets_are_merged_and_skipped_sheet_is_reported(populated_project):
    sheets = {
        "ana": [["ID", "Tone"], ["t1", 4]],
        "ben": [["id", "tone", "comment"], ["t1", 2, "curt"]],
        "mini": [["id", "tone"], ["t1", 3]],
        "old": [["prompt", "size", "colour"], ["Q", 1, "red"]],
    }
    assert (
        "Not read: the sheet 'old'"
        in populated_project.import_file("a.xlsx", build_workbook(**sheets), "--judge", "mini").out
    )
    assert [(row["rater"], row["comment"]) for row in populated_project.export_rows("labels")] == [
        ("ana", ""),
        ("ben", "curt"),
    ]
    assert populated_project.export_value_tuples("verdicts") == [("t1", "mini", "tone", "3")]
    assert read_rating_sheet(populated_project.project_directory / "a.xlsx", ["ana", "ben"]).labels == {
        "ana": ["4"],
        "ben": ["2"],
    }


@pytest.mark.parametrize("name, template", [("a.jsonl", "{}\n"), ("a.json", "[{}]")])
def test_lone_surrogate_and_nan_are_replaced(empty_project, name, template):
    empty_project.import_file(
        name, template.format(r'{"id": "1", "output": "\ud83d \ud83d\ude00 \\ud83d", "cost": NaN}')
    )
    assert empty_project.export_traces()[0]["output"] == "\ufffd 😀 \\ud83d"


def test_array_longer_than_buffer_is_streamed(empty_project):
    empty_project.import_file(
        "a.json",
        json.dumps([make_trace_row(str(index), output="é" * 9000 + str(index)) for index in range(60)]),
    )
    assert [trace["output"] for trace in empty_project.export_traces()] == [
        "é" * 9000 + str(index) for index in range(60)
    ]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.jsonl", "", "The file is empty"),
        ("a.jsonl", to_jsonl(make_trace_row("1")) + '{"id": "2", "outp', "line 2: This is not valid JSON"),
        ("a.json", json.dumps(ROWS)[:-1], "before its closing ]"),
        ("a.csv", 'id,output\n1,"open\n2,b\n', "cannot be parsed"),
        ("a.csv", "id,output\n1,a,b\n", "row 2: The row has 3 cells"),
        ("a.gz", gzip.compress(to_jsonl(*ROWS).encode())[:-12], "corrupt"),
        ("a.xlsx", build_workbook(a=[["id"]])[:200], "workbook cannot be read"),
        ("a.parquet", b"PAR1 nothing more", "corrupt"),
        ("a.jsonl", '{"id": "1", "output": "a", "x": ' + "[" * 300 + "]" * 300 + "}", "limit of 200 levels"),
        ("a.json", "[" * 100_000, "limit of 200 levels"),
    ],
    ids=range(10),
)
def test_corrupt_file_is_named_and_stores_nothing(empty_project, name, content, message):
    error = empty_project.import_file(name, content, code=2).err
    assert name in error and message in error
    assert empty_project.export_traces() == []


def test_size_limits_are_enforced(empty_project, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TRACE_BYTES", 1000)
    monkeypatch.setattr(limits, "MIN_BYTES_FOR_RATIO_CHECK", 1000)
    rows = [make_trace_row("1", output="x" * 5000), make_trace_row("2")]
    assert (
        "line 1: This line is over the limit"
        in empty_project.import_file("a.jsonl", to_jsonl(*rows), "--skip-bad").out
    )
    assert (
        "item 1: This trace is over the limit"
        in empty_project.import_file("a.json", json.dumps(rows), code=2).err
    )
    assert (
        "compression ratio is over the limit"
        in empty_project.import_file("a.json.gz", gzip.compress(b" " * 3_000_000), code=2).err
    )
    assert (
        "compression ratio is over the limit"
        in empty_project.cli("import", "-", stdin=gzip.compress(b"{" + b" " * 3_000_000), code=2).err
    )
    assert [trace["id"] for trace in empty_project.export_traces()] == ["2"]
