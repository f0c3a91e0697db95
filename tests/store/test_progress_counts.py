"""Tests for cached progress counts and for assignments written in several transactions."""

from reviewer.features.labelling import assignment
from reviewer.features.labelling.assignment import count_open_disagreements, list_rater_progress
from reviewer.features.labelling.queues import open_labelling_session
from reviewer.store import progress_counts
from reviewer.store.database import read_property
from tests.support.labelling import make_assigned_project, submit_labels


def read_counts(project):
    counts = {
        progress.rater: (progress.assigned, progress.done, progress.labelled)
        for progress in list_rater_progress(project)
    }
    return counts, count_open_disagreements(project)


def test_cached_counts_reflect_answers_undos_and_reassignments(tmp_path, monkeypatch):
    monkeypatch.setattr(progress_counts, "TRACES_PER_BLOCK", 2)
    monkeypatch.setattr(progress_counts, "MIN_BLOCKS_TO_CACHE", 2)
    project = make_assigned_project(tmp_path, traces=5)
    assert read_counts(project) == ({"ana": (5, 0, 0), "ben": (5, 0, 0)}, 0)
    assert read_property(project.db, "tallies")
    submit_labels(open_labelling_session(project, "ana"), *["pass"] * 5)
    submit_labels(open_labelling_session(project, "ben"), *["fail"] * 3)
    assert read_counts(project) == ({"ana": (5, 5, 5), "ben": (5, 3, 3)}, 3)
    open_labelling_session(project, "ben").undo()
    assert read_counts(project) == ({"ana": (5, 5, 5), "ben": (5, 2, 2)}, 2)
    assignment.reassign_traces(project, "ben", ["cy"])
    assert read_counts(project) == ({"ana": (5, 5, 5), "ben": (2, 2, 2), "cy": (3, 0, 0)}, 2)


def test_chunked_assignment_matches_single_transaction(tmp_path, monkeypatch):
    def create_assignment_rows(project_directory):
        project = make_assigned_project(
            project_directory, traces=12, raters=("ana", "ben", "cy"), overlap="2+1", repeat_fraction=0.2
        )
        return project.db.fetch_rows(
            "SELECT rater, position, trace, seat, swapped FROM assignments ORDER BY 1, 2"
        )

    expected_rows = create_assignment_rows(tmp_path / "one")
    monkeypatch.setattr(assignment, "ASSIGNMENTS_PER_TRANSACTION", 10)
    assert create_assignment_rows(tmp_path / "many") == expected_rows
