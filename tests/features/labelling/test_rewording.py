"""Tests for the effect of criterion edits on existing labels."""

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.features.labelling.rewording import assess_criterion_edit
from reviewer.features.project.project import open_project
from reviewer.store.labels import read_current_labels
from tests.support.builders import RUBRIC, insert_labels, make_project

REWORDED_RUBRIC = RUBRIC.replace("Is the answer right?", "Is the answer true?")


@pytest.fixture
def edit_rubric(tmp_path):
    insert_labels(make_project(tmp_path), "ana", ["pass", "fail", "pass"])

    def write_and_reopen(text):
        (tmp_path / "rubric.toml").write_text(text)
        return open_project(tmp_path)

    return write_and_reopen


def count_predating_labels(project):
    impact = assess_criterion_edit(project, project.rubric.get_criterion("correct"))
    return impact.predate_guidance, impact.predate_question


def test_new_guidance_keeps_labels_and_counts_them(edit_rubric):
    assert count_predating_labels(edit_rubric(RUBRIC + 'guidance = "Be strict."')) == (3, 0)


def test_new_question_outdates_labels_until_same_meaning_is_confirmed(edit_rubric, cli):
    project = edit_rubric(REWORDED_RUBRIC)
    assert count_predating_labels(project) == (0, 3)
    cli("reword", "correct", "--same-meaning")
    assert count_predating_labels(project) == (3, 0)
    assert count_predating_labels(edit_rubric(REWORDED_RUBRIC.replace("true", "polite"))) == (0, 3)


def test_relabelling_retracts_labels_and_keeps_their_history(edit_rubric, cli):
    project = edit_rubric(REWORDED_RUBRIC)
    cli("reword", "correct", "--relabel")
    assert count_predating_labels(project) == (0, 0)
    assert [label.value for label in read_current_labels(project.db)] == [None] * 3
    assert project.db.fetch_value("SELECT count(value) FROM label_events") == 3


def test_removing_value_in_use_raises_error_with_remedy(edit_rubric):
    with pytest.raises(
        ReviewerError, match=r"no longer has 'pass', the value of 2 labels\. Restore the value"
    ):
        edit_rubric(RUBRIC.replace('"pass"', '"fine"'))
