"""Tests of workbooks with several tables, Google Forms responses and Mechanical Turk batches."""

import csv
import io
import json
import random

import pytest

from reviewer.formats.containers.workbooks import read_workbook_sheets
from reviewer.formats.rating_sheet import read_rating_sheet
from tests.support.workbooks import build_xlsx

TEXTS = [["article", "source_document", "generated_summary"], ["R1", "Q1", "A1"], ["R2", "Q2", "A2"]]
TEXTS_WITH_IDS = [["id", "input", "output"], ["t1", "Q1", "A1"], ["t2", "Q2", "A2"]]
EXPECTED_LABELS = [("A1", "ana", "4"), ("A1", "ben", "3"), ("A2", "ana", "2"), ("A2", "ben", "1")]


def list_labels(project):
    outputs = {trace["id"]: trace["output"] for trace in project.export_traces()}
    return sorted(
        (outputs[trace_id], rater, value)
        for trace_id, rater, _, value in project.export_value_tuples("labels")
    )


@pytest.mark.parametrize(
    "sheets",
    [
        {"Text": TEXTS, "ana": [["tone"], [4], [2]], "ben": [["tone"], [3], [1]]},
        {
            "ana": [["article", "tone"], ["R2", 2], ["R1", 4]],
            "ben": [["article", "tone"], ["R1", 3], ["R2", 1]],
            "Text": TEXTS,
        },
        {
            "Text": TEXTS_WITH_IDS,
            "ana": [["id", "tone"], ["t2", 2], ["t1", 4]],
            "ben": [["id", "tone"], ["t1", 3], ["t2", 1]],
        },
        {
            "labels": [
                ["trace_id", "rater", "criterion", "value"],
                ["t1", "ana", "tone", 4],
                ["t2", "ana", "tone", 2],
                ["t1", "ben", "tone", 3],
                ["t2", "ben", "tone", 1],
            ],
            "traces": TEXTS_WITH_IDS,
        },
        {"Text": TEXTS, "Ratings": [["ana", "ben"], [4, 3], [2, 1]]},
    ],
    ids=["by position", "by a shared column", "by id", "native tables", "rater columns"],
)
def test_import_and_kappa_join_rater_sheets_to_the_text_sheet(empty_project, sheets):
    content = build_xlsx(sheets | {"Read me": [["Rate each summary."]]})
    output = empty_project.import_file("a.xlsx", content, "--raters", "ana,ben").out
    assert list_labels(empty_project) == EXPECTED_LABELS and "Not read: the sheet 'Read me'" in output
    labels = read_rating_sheet(empty_project.project_directory / "a.xlsx", ["ana", "ben"]).labels
    assert sorted(zip(*labels.values(), strict=True)) == [("2", "1"), ("4", "3")]


def test_rater_sheet_of_another_length_is_named_and_not_joined(empty_project):
    output = empty_project.import_file("a.xlsx", build_xlsx({"Text": TEXTS, "ana": [["tone"], [4]]})).out
    assert "Not read: the sheet 'ana'" in output and list_labels(empty_project) == []


def test_records_option_selects_one_sheet(empty_project):
    content = build_xlsx({"old": TEXTS_WITH_IDS[:2], "new": TEXTS_WITH_IDS[::2]})
    empty_project.import_file("a.xlsx", content, "--records", "new")
    assert [trace["id"] for trace in empty_project.export_traces()] == ["t2"]


@pytest.mark.parametrize("column", ["Z", "XFD"])
def test_stray_cell_is_named_and_does_not_widen_the_sheet(empty_project, column):
    stray_row = f'<row r="1048576"><c r="{column}1048576" t="inlineStr"><is><t>oops</t></is></c></row>'
    content = build_xlsx({"Text": TEXTS_WITH_IDS}, stray_row)
    [(_, rows)] = read_workbook_sheets(content)
    assert sum(map(len, rows)) == 16
    output = empty_project.import_file("a.xlsx", content).out
    assert "2 traces" in output and "row 1048576, whose cells are outside the table" in output


@pytest.mark.parametrize(
    "content",
    [
        "Timestamp,Email Address,Trace ID,How polite is it?,Any comments?\n"
        "1/2/2026 9:00:00,ana,t1,4 - Warm,nice\n1/2/2026 9:01:00,ana,t2,2,\n"
        "1/2/2026 9:02:00,ben,t1,3,\n1/2/2026 9:03:00,ben,t2,1,\n",
        "Timestamp,Your name,Rate the tone [t1],Rate the tone [t2],Team\n"
        "1/2/2026 9:00:00,ana,4,2,red\n1/2/2026 9:02:00,ben,3,1,blue\n",
        "Timestamp,Username,t1: tone,t2: tone\n1/2/2026 9:00:00,ana,4,2\n1/2/2026 9:02:00,ben,3,1\n",
        "HITId,Title,WorkerId,AssignmentStatus,Input.id,Answer.tone\n"
        "h,Rate,ana,Approved,t1,4\nh,Rate,ben,Approved,t1,3\nh,Rate,cy,Rejected,t1,5\n"
        "g,Rate,ana,Approved,t2,2\ng,Rate,ben,Submitted,t2,1\n",
        "WorkerId,Input.id,Answer.tone.1,Answer.tone.2,Answer.tone.3,Answer.tone.4\n"
        "ana,t1,false,false,false,true\nben,t1,false,false,true,false\n"
        "ana,t2,false,true,false,false\nben,t2,true,false,false,false\n",
    ],
    ids=["form per trace", "form grid", "form questions", "MTurk", "MTurk radio buttons"],
)
def test_survey_exports_yield_the_same_labels(empty_project, content):
    empty_project.import_file("traces.xlsx", build_xlsx({"Text": TEXTS_WITH_IDS}))
    empty_project.import_file("a.csv", content)
    assert list_labels(empty_project) == EXPECTED_LABELS
    labels = read_rating_sheet(empty_project.project_directory / "a.csv").labels
    assert labels == {"ana": ["4", "2"], "ben": ["3", "1"]}


def test_mturk_task_answers_are_expanded(empty_project):
    answers = json.dumps([{"correct": {"pass": False, "fail": True}, "comments": "Wrong city."}])
    empty_project.import_file(
        "a.csv",
        to_csv(
            [["HITId", "WorkerId", "Input.text", "Answer.taskAnswers"], ["h", "W1", "It is Oslo.", answers]]
        ),
    )
    [label] = empty_project.export_rows("labels")
    assert list(label.values())[:5] == ["h", "W1", "correct", "fail", "Wrong city."]


def to_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


LAYOUTS = [
    [["id", "question", "answer", "rater_1", "rater_2"], ["t1", "Q1", "A1", 4, 3], ["t2", "Q2", "A2", 2, 1]],
    [
        ["item_id", "prompt", "response", "annotator", "tone"],
        *(
            [f"t{output[1]}", f"Q{output[1]}", output, rater, value]
            for output, rater, value in EXPECTED_LABELS
        ),
    ],
]
UNRELATED_COLUMNS = {
    "region": lambda index: "north", "batch": lambda index: 1,
    "Unnamed: 0": lambda index: index, "": lambda index: "x",
    "updated_at": lambda index: f"2026-03-0{index + 1}", "model_suggestion": lambda index: 5,
}  # fmt: skip


def build_variant(rng):
    """Return the name and content of a file with one of `LAYOUTS`, changed in ways that keep its meaning."""
    header, *rows = rng.choice(LAYOUTS)
    columns = list(zip(header, *rows, strict=True))
    columns += [
        (name, *map(UNRELATED_COLUMNS[name], range(len(rows))))
        for name in rng.sample(sorted(UNRELATED_COLUMNS), 2)
    ]
    rng.shuffle(columns)
    change_case = rng.choice([str.lower, str.upper, str.title])
    header, *rows = zip(*((change_case(name), *cells) for name, *cells in columns), strict=True)
    records = [dict(zip(header, row, strict=True)) for row in rows]
    sheets = [
        ("Data", [header, *rows]),
        ("Notes", [["Due on Friday"]]),
        ("Hours", [["week", "total"], [1, 7], [2, 3]]),
    ]
    rng.shuffle(sheets)
    return rng.choice(
        [
            ("a.csv", to_csv([header, *rows])),
            ("a.xlsx", build_xlsx(dict(sheets))),
            ("a.json", json.dumps({"version": 2, "data": records})),
            ("a.json", json.dumps({"export": {"owners": [{"team": "x"}], "items": records}})),
        ]
    )


@pytest.mark.parametrize("seed", range(30))
def test_rearranged_file_gives_the_same_result_or_an_error(empty_project, seed):
    name, content = build_variant(random.Random(seed))
    expected_values = [(output, value) for output, _, value in EXPECTED_LABELS]
    result = empty_project.import_file(name, content, code=None)
    flags = []
    if result.code:
        assert "--records export.items`" in result.err and empty_project.export_traces() == []
        flags = ["--records", "export.items"]
        empty_project.cli("import", name, *flags)
    assert len(empty_project.export_traces()) == 2
    assert [(output, value) for output, _, value in list_labels(empty_project)] == expected_values
    [report] = empty_project.cli("kappa", name, *flags, "--json").json["criteria"].values()
    assert report["humans"]["pairs"][0]["weighted_kappa"]["value"] == pytest.approx(2 / 3)
