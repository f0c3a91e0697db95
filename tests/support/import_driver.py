"""A command-line driver and project fixtures for import tests."""

import csv
import io
import json

import pytest

from tests.support.builders import make_project

RUBRIC = """
[criteria.correct]
kind = "binary"
question = "Is the answer right?"

[criteria.tone]
kind = "ordinal"
question = "How polite is it?"
values = [1, 2, 3, 4, 5]

[criteria.better]
kind = "pairwise"
question = "Which is better?"
"""


def to_jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def make_trace_row(trace_id, **fields):
    return {"id": trace_id, "input": f"Question {trace_id}", "output": f"Answer {trace_id}"} | fields


class ImportDriver:
    """A driver that runs import and export commands on a project in the current directory."""

    def __init__(self, cli, project_directory):
        self.cli = cli
        self.project_directory = project_directory

    def write_file(self, name, content):
        path = self.project_directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def import_file(self, name, content, *flags, code=0):
        return self.cli("import", self.write_file(name, content), *flags, code=code)

    def export_traces(self):
        return [json.loads(line) for line in self.cli("export", "traces").out.split("\n") if line]

    def export_rows(self, kind):
        return list(csv.DictReader(io.StringIO(self.cli("export", kind).out, newline="")))

    def export_value_tuples(self, kind):
        """Return `(trace id, author, criterion, value)` for each exported label or verdict."""
        return [tuple(row.values())[:4] for row in self.export_rows(kind)]


@pytest.fixture
def empty_project(cli, tmp_path):
    """An `ImportDriver` for a project with `RUBRIC` and no traces."""
    make_project(tmp_path, RUBRIC, traces=0).db.close()
    return ImportDriver(cli, tmp_path)


@pytest.fixture
def populated_project(empty_project):
    """An `ImportDriver` for a project with the traces t1, t2, t3 and 007, and the pair p."""
    pair = {"id": "p", "input": "Choose", "output_a": "A", "output_b": ""}
    empty_project.import_file("traces.jsonl", to_jsonl(*map(make_trace_row, ("t1", "t2", "t3", "007")), pair))
    return empty_project
