"""Property tests: any input is imported or rejected with a clear error, and exports round-trip."""

import csv
import io
import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.label import Label
from reviewer.core.trace import Message, ToolCall, Trace
from reviewer.core.verdict import IMPORTED_FINGERPRINT, Verdict
from reviewer.features.exporting.data_files import export_labels, export_traces, export_verdicts
from reviewer.features.importing.importer import import_files
from reviewer.features.project.project import open_project
from reviewer.formats.rating_sheet import read_rating_sheet
from reviewer.formats.tables.column_names import COLUMN_NAMES_BY_ROLE
from reviewer.store.import_batches import open_import_batch
from reviewer.store.labels import add_criterion_versions, add_labels, read_current_labels
from reviewer.store.traces import add_traces, count_traces, read_traces
from reviewer.store.verdicts import add_verdicts, ensure_judge_version, read_verdicts
from tests.support.builders import make_project
from tests.support.import_driver import RUBRIC, to_jsonl

EDGE_CASE_STRINGS = [
    "",
    " ",
    "=1+1",
    "'=x",
    "'",
    "-",
    "\t@",
    "a,b",
    '"',
    "\r\n",
    "007",
    "4.0",
    "pass",
    "[1]",
    "{}",
    "```",
]
texts = st.sampled_from(EDGE_CASE_STRINGS) | st.text(max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
field_names = st.sampled_from(
    [*COLUMN_NAMES_BY_ROLE, "role", "content", "tone", "correct", "rater_1", "Answer.x"]
)
values = st.recursive(
    scalars,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(field_names, children, max_size=3),
    max_leaves=4,
)
rows = st.builds(
    dict.__or__,
    st.sampled_from([{}, {"output": "a"}, {"id": "1", "output": "a"}]),
    st.dictionaries(field_names, values, max_size=4),
)


def encode_csv(header, cell_rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([header, *(row[: len(header)] for row in cell_rows)])
    return buffer.getvalue().encode()


tables = st.builds(
    encode_csv,
    st.lists(field_names, max_size=3).map(lambda extra_names: ["output", "rater_1", "tone", *extra_names]),
    st.lists(st.lists(texts, min_size=5, max_size=6), max_size=3),
)
files = (
    st.binary(max_size=40)
    | tables
    | st.lists(rows, max_size=3).map(lambda json_rows: to_jsonl(*json_rows).encode())
)


@pytest.fixture(scope="module")
def new_project(tmp_path_factory):
    template = tmp_path_factory.mktemp("template")
    make_project(template, RUBRIC, traces=0).db.close()

    @contextmanager
    def open_project_copy():
        with TemporaryDirectory() as directory:
            shutil.copytree(template, directory, dirs_exist_ok=True)
            with open_project(Path(directory)) as project:
                project.db.execute("PRAGMA synchronous = OFF")
                yield project

    return open_project_copy


@given(files, files)
def test_import_is_idempotent_or_rejects_whole_file(new_project, first_content, second_content):
    with new_project() as project:
        path = project.directory / "file"
        for content in (first_content, second_content):
            path.write_bytes(content)
            initial_count = count_traces(project.db)
            try:
                imported_count = import_files(project, [path]).trace_count
            except ReviewerError as error:
                assert str(path) in error.problem and count_traces(project.db) == initial_count
            else:
                [second_summary] = import_files(project, [path]).files
                assert (
                    second_summary.traces,
                    second_summary.labels,
                    second_summary.verdicts,
                    second_summary.kept_scores,
                ) == (0, 0, 0, 0)
                assert count_traces(project.db) == initial_count + imported_count


@given(files)
def test_rating_sheet_returns_columns_or_raises_clear_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "sheet"
    path.write_bytes(content)
    try:
        sheet = read_rating_sheet(path, ["rater_1"], ["tone"])
    except ReviewerError as error:
        assert error.remedy
    else:
        assert len(sheet.labels["rater_1"]) == len(sheet.verdicts["tone"])
        assert set(sheet.labels["rater_1"]) <= {None, *sheet.criterion.values}


identifiers = st.sampled_from(["ana", "=ben", "'@x", "007", "4.0", "a, b", "-", "é 😀"])
messages = (
    st.builds(Message, st.sampled_from(["user", "system", "critic"]), texts)
    | st.builds(
        Message,
        st.just("assistant"),
        texts,
        st.tuples(st.builds(ToolCall, identifiers, texts, texts)),
        thinking=texts,
    )
    | st.builds(Message, st.just("tool"), texts, tool_call_id=texts, name=texts, is_error=st.booleans())
)
traces = st.builds(
    Trace, identifiers, st.lists(messages, max_size=3).map(tuple), texts, reference=values, tools=values,
    metadata=st.dictionaries(texts, values, max_size=2),
)  # fmt: skip
labels = st.builds(
    Label, st.just(1), identifiers, st.just("tone"), st.sampled_from("135"),
    st.sampled_from(["rating", "adjudication", "repeat"]), st.just("import"), unsure=st.booleans(),
    comment=texts, tags=st.lists(identifiers, max_size=2).map(tuple), step=st.none() | st.integers(0, 9),
    seconds=st.none() | st.floats(0, 1e4), blind=st.booleans(),
)  # fmt: skip
verdicts = st.builds(Verdict, st.sampled_from("135"), st.none() | st.floats(0, 1), texts) | st.builds(
    Verdict, st.none(), explanation=texts, error=st.sampled_from(["refused", "=cut, off"])
)


def read_project_data(project, probe):
    stored_verdicts = read_verdicts(project.db, 1, probe)
    return list(read_traces(project.db)), read_current_labels(project.db, purpose=None), stored_verdicts


@given(traces, texts, labels, identifiers, verdicts, st.sampled_from(["", "position"]))
def test_export_then_import_preserves_data(new_project, trace, output_a, label, judge, verdict, probe):
    with new_project() as source, new_project() as target:
        tone = source.rubric.get_criterion("tone")
        pair = replace(
            trace, id="pair", output="", output_a=output_a, output_b=trace.output, stated_input="Which one?"
        )
        with open_import_batch(source.db, "test") as batch_id:
            add_traces(source.db, [trace, pair], batch_id)
        add_criterion_versions(source.db, [tone])
        add_labels(source.db, [replace(label, wording=tone.content_hash)])
        add_verdicts(
            source.db,
            ensure_judge_version(source.db, judge, "tone", IMPORTED_FINGERPRINT),
            [(1, verdict)],
            probe,
        )
        expected = read_project_data(source, probe)
        paths = [source.directory / name for name in ("traces.jsonl", "labels.csv", "verdicts.csv")]
        for export, path in zip((export_traces, export_labels, export_verdicts), paths, strict=True):
            export(source, path)
        assert {"id", "messages", "output", "metadata"} <= json.loads(
            paths[0].read_bytes().split(b"\n")[0]
        ).keys()
        for project in (target, source):
            import_files(project, paths)
            assert read_project_data(project, probe) == expected
