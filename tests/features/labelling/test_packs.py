"""Tests for writing, labelling and merging packs."""

import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from reviewer.core.errors import ReviewerError
from reviewer.features.labelling import session as session_module
from reviewer.features.labelling.assignment import list_rater_progress
from reviewer.features.labelling.merge import merge_packs
from reviewer.features.labelling.packs import open_pack, write_pack
from reviewer.features.labelling.queues import open_labelling_session
from reviewer.features.project.project import open_project
from reviewer.store.labels import read_current_labels, select_labels
from reviewer.store.pack_file import PackFile, PackLabel
from tests.support.labelling import (
    PAIRWISE_RUBRIC,
    get_better_position,
    get_question_number,
    label_remaining_items,
    make_assigned_project,
    make_pairwise_traces,
    read_label_values,
    submit_labels,
)


@pytest.fixture
def project(cli, tmp_path):
    """Return a project whose ana.pack holds two unmerged labels."""
    project = make_assigned_project(tmp_path)
    cli("pack", "ana", "-o", "ana.pack")
    with open_pack(tmp_path / "ana.pack") as session:
        submit_labels(session, "pass", "fail")
    return project


def test_merge_reports_added_labels_and_is_idempotent(cli, project):
    assert "added 2 labels. ana has 3 traces left" in cli("merge", "ana.pack").err
    assert "nothing new" in cli("merge", "ana.pack", "ana.pack").err
    assert [event.value for event in select_labels(project.db, "label_events", [])] == ["pass", "fail"]


def test_undo_after_merge_applies_despite_clock_skew(cli, project, tmp_path, monkeypatch):
    shutil.copy("ana.pack", "old.pack")
    cli("merge", "ana.pack")
    monkeypatch.setattr(session_module, "get_timestamp", lambda: "1999-01-01T00:00:00")
    with open_pack(tmp_path / "ana.pack") as session:
        session.undo()
    assert cli("merge", "ana.pack", "old.pack", "--json").json["packs"][0]["undos"] == 1
    assert read_label_values(project) == ["pass"]


def test_new_pack_resumes_at_rater_progress(cli, project, tmp_path):
    assert "not merged yet" in cli("pack", "ana", "-o", "ana.pack", code=2).err
    cli("merge", "ana.pack")
    assert "3 to do" in cli("pack", "ana", "-o", "ana.pack").err
    with open_pack(tmp_path / "ana.pack") as session:
        assert session.progress == (2, 5)
        session.undo()
        submit_labels(session, "pass")
    cli("merge", "ana.pack")
    assert read_label_values(project) == ["pass", "pass"]


@pytest.mark.parametrize("name", ["reviewer.db", "rubric.toml"])
def test_pack_does_not_overwrite_file_of_another_type(cli, project, tmp_path, name):
    original_bytes = (tmp_path / name).read_bytes()
    cli("pack", "ana", "-o", name, code=2)
    assert (tmp_path / name).read_bytes() == original_bytes


def test_pack_merges_after_its_traces_are_reassigned(cli, project):
    cli("assign", "cy", "--from", "ana")
    cli("merge", "ana.pack")
    assert read_label_values(project) == ["pass", "fail"]


def test_merge_maps_swapped_pairs_to_stored_order(tmp_path):
    project = make_assigned_project(tmp_path, PAIRWISE_RUBRIC, make_pairwise_traces(8))
    write_pack(project, "ana", tmp_path / "p")
    with open_pack(tmp_path / "p") as session:
        label_remaining_items(session, get_better_position)
    merge_packs(project, [tmp_path / "p"])
    assert read_label_values(project) == ["a"] * 8


def test_third_rater_assignments_appear_in_second_round_of_packs(tmp_path):
    project = make_assigned_project(tmp_path, traces=12, raters=["ana", "ben", "cy"], overlap="2+1")
    for _ in range(2):
        for name, value in (("ana", "fail"), ("ben", "pass"), ("cy", "pass")):
            write_pack(project, name, tmp_path / name)
            with open_pack(tmp_path / name) as session:
                label_remaining_items(session, lambda item, value=value: value)
        merge_packs(project, [tmp_path / name for name in ("ana", "ben", "cy")])
    assert not any(rater.remaining_count for rater in list_rater_progress(project))
    assert len(read_label_values(project, "ben")) == len(read_label_values(project, "cy")) == 12


def test_pack_of_another_project_aborts_whole_merge(cli, project, tmp_path):
    write_pack(make_assigned_project(tmp_path / "other"), "ana", tmp_path / "other.pack")
    assert "another project" in cli("merge", "ana.pack", "other.pack", code=2).err
    assert not read_label_values(project)


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-100],
        lambda data: b"",
        lambda data: b"trace_id,rater\n" * 50,
        lambda data: data.replace(b'"value":"fail"', b'"value":"pass"'),
        lambda data: data.replace(b"Question", b"Que\xff\xffion"),
        lambda data: data.replace(b"CREATE TABLE cards", b"CREATE T\xffBLE cards"),
        lambda data: data[:4096] + bytes(4096) + data[8192:],
    ],
)
def test_corrupt_pack_is_rejected(cli, project, tmp_path, corrupt_bytes):
    (tmp_path / "bad.pack").write_bytes(corrupt_bytes((tmp_path / "ana.pack").read_bytes()))
    assert "bad.pack" in cli("merge", "bad.pack", code=2).err
    assert not read_label_values(project)


def test_pack_with_different_schema_is_rejected(cli, project):
    with closing(sqlite3.connect("ana.pack")) as pack:
        pack.executescript("ALTER TABLE answers RENAME TO a; CREATE VIEW answers AS SELECT * FROM a")
    assert "corrupt" in cli("merge", "ana.pack", code=2).err


@pytest.mark.parametrize(
    "overrides",
    [{"value": "maybe"}, {"criterion": "tone"}, {"action": "import"}, {"wording": ""}, {"revision": 2**62}],
)
def test_pack_with_invalid_label_is_rejected(cli, project, tmp_path, overrides):
    with closing(PackFile(tmp_path / "ana.pack")) as pack:
        pack_label = pack.read_labels()[0]
        pack.add_labels([PackLabel(pack_label.token, replace(pack_label.answer, uid="new", **overrides))])
    cli("merge", "ana.pack", code=2)
    assert not read_label_values(project)


def test_pack_cannot_label_for_another_rater(cli, project, tmp_path):
    cli("pack", "ben")
    with closing(PackFile(tmp_path / "ana.pack")) as ana, closing(PackFile(tmp_path / "ben.pack")) as ben:
        ben.add_labels(ana.read_labels())
    assert "never assigned to ben" in cli("merge", "ben.pack", code=2).err
    assert "ana's pack" in cli("label", "ana.pack", "--as", "ben", code=2).err


MACHINES = ("ana-laptop", "ana-desktop", "ben")
OPERATIONS = st.tuples(
    st.sampled_from(MACHINES),
    st.sampled_from(["pass", "fail", "undo", "skip", "note", "back"]),
    st.integers(0, 3),
)


def apply_operation(session, operation):
    if operation == "back" or not session.current_item:
        session.open_item(0)
    match operation:
        case "undo":
            session.undo()
        case "skip":
            session.skip("", 1)
        case "note":
            session.annotate(comment=f"on {get_question_number(session.current_item)}")
        case _:
            session.answer("fail" if operation == "back" else operation, 1)


def merge_and_read_state(directory, packs):
    with open_project(directory) as project:
        for pack in packs:
            merge_packs(project, [pack])
        events = select_labels(project.db, "label_events", [])
        return (
            set(map(astuple, read_current_labels(project.db))),
            sorted(event.uid for event in events),
            list_rater_progress(project),
        )


@settings(max_examples=25)
@given(st.lists(OPERATIONS, min_size=2, max_size=10), st.randoms(use_true_random=False))
def test_merge_is_order_independent_and_idempotent(tmp_path_factory, operations, random):
    directory = tmp_path_factory.mktemp("merges")
    with make_assigned_project(directory / "one", traces=2) as project:
        submit_labels(open_labelling_session(project, "ana"), "pass")
        for machine in MACHINES:
            write_pack(project, machine[:3], directory / machine)
    shutil.copytree(directory / "one", directory / "two")
    copies = []
    for machine, operation, year_digit in operations:
        with pytest.MonkeyPatch.context() as patch, open_pack(directory / machine) as session:
            patch.setattr(session_module, "get_timestamp", lambda year_digit=year_digit: f"200{year_digit}")
            apply_operation(session, operation)
        copies.append(directory / f"copy{len(copies)}")
        shutil.copy(directory / machine, copies[-1])
    shuffled_copies = copies + random.choices(copies, k=3)
    random.shuffle(shuffled_copies)
    assert merge_and_read_state(
        directory / "one", [directory / machine for machine in MACHINES]
    ) == merge_and_read_state(directory / "two", shuffled_copies)


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced there")
def test_session_cannot_save_to_replaced_pack(cli, project, tmp_path):
    cli("merge", "ana.pack")
    with open_pack(tmp_path / "ana.pack") as session:
        cli("pack", "ana")
        with pytest.raises(ReviewerError):
            submit_labels(session, "pass")


def test_merge_counts_third_rater_assignments_activated_by_later_pack(cli, tmp_path):
    names = ("ana", "ben", "cy")
    make_assigned_project(tmp_path, traces=3, raters=names, overlap="2+1")
    for name, value in zip(names, ("pass", "pass", "fail"), strict=True):
        cli("pack", name)
        with open_pack(tmp_path / f"{name}.pack") as session:
            label_remaining_items(session, lambda item, value=value: value)
    result = cli("merge", *(f"{name}.pack" for name in names))
    assert "ana has 1 trace left" in result.err
    assert "reviewer pack ana" in result.err
