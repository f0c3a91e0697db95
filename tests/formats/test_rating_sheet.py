"""Tests of reading a rating sheet without a project."""

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.formats.rating_sheet import read_rating_sheet
from reviewer.formats.tables.rating_series import FAILED_VERDICT
from tests.support.import_driver import to_jsonl


@pytest.fixture
def read_sheet(tmp_path):
    def write_and_read(content, judges=("j",), **options):
        (tmp_path / "sheet").write_text(content, encoding="utf-8")
        return read_rating_sheet(tmp_path / "sheet", ["a", "b"], judges, **options)

    return write_and_read


@pytest.mark.parametrize(
    "rows, kind, values, verdicts",
    [
        ("1,2,5\n4.0,4,9", "ordinal", "1 2 3 4 5", ["5", FAILED_VERDICT]),
        ("8,9,10\n10,10,error", "ordinal", "8 9 10", ["10", FAILED_VERDICT]),
        ("Pass,PASS ,0.9\npass,,I", "binary", "fail pass", ["pass", "fail"]),
        ("yes,no,true\nn/a,no,", "binary", "no yes", ["yes", None]),
        ("none,Minor,none\nmajor,minor,huge", "nominal", "major minor none", ["none", FAILED_VERDICT]),
    ],
)
def test_scale_is_inferred_and_described(read_sheet, rows, kind, values, verdicts):
    sheet = read_sheet("a,b,j\n" + rows)
    assert (sheet.criterion.name, sheet.criterion.kind) == ("label", kind)
    assert list(sheet.criterion.values) == values.split()
    assert sheet.verdicts == {"j": verdicts}
    assert kind in sheet.description and ("threshold 0.5" in sheet.description) == ("0.9" in rows)


def test_explicit_values_define_ordinal_scale(read_sheet):
    sheet = read_sheet("a,b\nhigh,Low\n", judges=(), values=["low", "mid", "high"])
    assert (sheet.criterion.kind, sheet.labels) == ("ordinal", {"a": ["high"], "b": ["low"]})


@pytest.mark.parametrize(
    "content",
    [
        "Ratings\n\nid; A ;B;J\n1;1;2;3\n\n2;3;;1\nTotal;4;2;4\n",
        "id,rater,label\n1,a,1\n1,B,2\n1,j,3\n2,a,3\n2,j,1\n2,a,3\n",
        "id,annotator,rating,j\n1,a,1,3\n1,b,2,3\n2,a,3,1\n",
        to_jsonl({"a": 1, "b": 2.0, "j": 3}, {"a": 3, "j": 1}),
    ],
    ids=["column per rater", "row per label", "judge column", "JSON"],
)
def test_layouts_yield_identical_columns(read_sheet, content):
    sheet = read_sheet(content)
    assert (sheet.labels, sheet.verdicts) == ({"a": ["1", "3"], "b": ["2", None]}, {"j": ["3", "1"]})


def test_rows_with_same_prompt_are_grouped(read_sheet):
    assert read_sheet("prompt,a,b,j\nq,1,2,3\nq,1,1,1\nr,2,2,2\n").groups == ["q", "q", "r"]


@pytest.mark.parametrize(
    "content, message",
    [
        ("a,b,j\n1,2,3\n1,two,3\n", "row 3, b: 'two' is not a whole number"),
        ("a,c,j\n1,2,3\n", "Unknown field 'b'. Choose from: a, c, j."),
        (
            "id,rater,value\n1,a,1\n1,b,1\n1,j,1\n1,a,2\n",
            "row 5: a gives '2', but gave this trace '1' in row 2",
        ),
        ("id,criterion,a,b,j\n1,tone,1,2,3\n1,length,1,1,1\n", "several criteria: tone, length"),
    ],
)
def test_ambiguous_sheet_is_rejected_with_cause(read_sheet, content, message):
    with pytest.raises(ReviewerError) as exception_info:
        read_sheet(content)
    assert message in str(exception_info.value)
