"""What a merge reports, and labels that were given in a copy of the project."""

import shutil
from pathlib import Path

import pytest

from reviewer.features.labelling.packs import open_pack
from reviewer.features.labelling.queues import open_labelling_session
from reviewer.features.project.project import open_project
from reviewer.store.exposures import Exposure, add_exposures
from reviewer.store.labels import read_current_labels
from tests.support.builders import insert_labels
from tests.support.labelling import make_assigned_project, read_label_values, submit_labels


@pytest.fixture
def project(cli, tmp_path, monkeypatch):
    with make_assigned_project(tmp_path / "original") as project:
        monkeypatch.chdir("original")
        yield project


def label_pack(path, *values):
    with open_pack(Path(path)) as session:
        submit_labels(session, *values)


@pytest.mark.parametrize(("order", "changed_count"), [(("laptop", "desktop"), 2), (("desktop", "laptop"), 0)])
def test_pack_labelled_on_two_machines_reports_conflicts(cli, project, order, changed_count):
    for machine, values in (("laptop", ["pass"] * 3), ("desktop", ["fail", "fail", "pass"])):
        cli("pack", "ana", "-o", machine)
        label_pack(machine, *values)
    cli("merge", order[0])
    message = cli("merge", order[1]).err
    assert (
        f"2 conflicts between answers given on two machines, which changed {changed_count} stored" in message
    )
    assert message.count("; fail counts") == 2
    assert "conflict" not in cli("merge", *order).err


def test_revised_answer_is_a_change_and_not_a_conflict(cli, project):
    cli("pack", "ana")
    label_pack("ana.pack", "pass")
    cli("merge", "ana.pack")
    with open_pack(Path("ana.pack")) as session:
        session.undo()
        submit_labels(session, "fail")
    [result] = cli("merge", "ana.pack", "--json").json["packs"]
    assert [(change["stored"], change["current"]) for change in result["changed"]] == [("pass", "fail")]
    assert result["conflicts"] == []


@pytest.mark.parametrize("source", ["../copy/ana.pack", "../copy/reviewer.db", "../copy"])
def test_labels_of_copied_project_are_merged_with_their_blindness(cli, project, monkeypatch, source):
    shutil.copytree(".", "../copy")
    monkeypatch.chdir("../copy")
    with open_project() as copy:
        insert_labels(copy, "ana", ["pass"], action="import")
        submit_labels(open_labelling_session(copy, "ana"), "pass")
        add_exposures(copy.db, [Exposure("ana", trace_key, "2020-01-01", True) for trace_key in range(1, 6)])
        submit_labels(open_labelling_session(copy, "ana"), "fail")
    cli("pack", "ana")
    monkeypatch.chdir("../original")
    message = cli("merge", source).err
    assert "added 2 labels" in message and "Not merged: 1 label" in message
    assert {(label.value, label.blind) for label in read_current_labels(project.db)} == {
        ("pass", True),
        ("fail", False),
    }
    assert "nothing new" in cli("merge", source).err


def test_other_project_is_not_merged(cli, project, tmp_path):
    with make_assigned_project(tmp_path / "other") as other:
        submit_labels(open_labelling_session(other, "ana"), "pass")
    assert "another project" in cli("merge", "../other", code=2).err
    assert not read_label_values(project)


def test_labels_of_renamed_criterion_are_reported_as_not_counted(cli, project):
    cli("pack", "ana")
    label_pack("ana.pack", "pass", "fail")
    rubric_path = Path("rubric.toml")
    rubric_path.write_text(
        rubric_path.read_text("utf-8").replace("criteria.correct", "criteria.right"), "utf-8"
    )
    assert "Not counted: 2 labels of 'correct'" in cli("merge", "ana.pack").err
    assert "Not counted: 2 labels of 'correct'" in cli("status").out
    assert cli("status", "--json").json["orphaned_labels"] == {"correct": 2}
