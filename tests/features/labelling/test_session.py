"""Tests for labelling and adjudication sessions, key bindings and practice traces."""

import pytest

from reviewer.config.labelling_settings import Keymap, LabellingSettings
from reviewer.config.parser import parse_rubric
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.features.labelling.assignment import count_open_disagreements, record_exposure
from reviewer.features.labelling.queues import open_adjudication_session, open_labelling_session
from reviewer.features.project.project import open_project
from reviewer.store.labels import read_current_labels, read_labelled_trace_keys
from tests.support.builders import RUBRIC, insert_labels, make_project, make_trace
from tests.support.labelling import (
    PAIRWISE_RUBRIC,
    TWO_CRITERIA_RUBRIC,
    get_better_position,
    get_question_number,
    get_rater_progress,
    label_remaining_items,
    make_assigned_project,
    make_pairwise_traces,
    read_label_values,
    submit_labels,
)

PRACTICE_RUBRIC = f"""{RUBRIC}
[[desk.practice]]
trace = "t0"
answers = {{correct = "FAIL"}}
reason = "The sum is wrong."
"""


def test_finished_trace_stays_unlabelled_in_other_queues(tmp_path):
    project = make_assigned_project(tmp_path, traces=1)
    submit_labels(open_labelling_session(project, "ana"), "pass")
    ben_session = open_labelling_session(project, "ben")
    assert (ben_session.current_label.value, ben_session.current_item.history) == (None, ())
    submit_labels(ben_session, "fail")
    assert (read_label_values(project, "ana"), read_label_values(project, "ben")) == (["pass"], ["fail"])


def test_undo_works_across_traces_and_sessions(tmp_path):
    project = make_assigned_project(tmp_path, TWO_CRITERIA_RUBRIC)
    session = open_labelling_session(project, "ana")
    first_question_number = get_question_number(session.current_item)
    submit_labels(session, "pass", "7", "fail")
    assert [open_labelling_session(project, "ana").undo().value for _ in range(2)] == ["fail", "7"]
    session = open_labelling_session(project, "ana")
    assert (
        get_question_number(session.current_item),
        session.active_criterion_name,
        read_label_values(project),
    ) == (first_question_number, "tone", ["pass"])
    assert session.undo().value == "pass"
    assert session.undo() is None


def test_undo_restores_previous_answer_and_preserves_comment(tmp_path):
    project = make_assigned_project(tmp_path)
    session = open_labelling_session(project, "ana")
    submit_labels(session, "pass", "pass")
    session.open_item(0)
    session.annotate(comment="Close call")
    submit_labels(session, "fail")
    assert session.index == 2
    session.undo()
    assert (session.index, session.current_label.value, session.current_label.comment) == (
        0,
        "pass",
        "Close call",
    )


def test_skip_covers_pending_criteria_and_is_undone_in_one_step(tmp_path):
    project = make_assigned_project(tmp_path, TWO_CRITERIA_RUBRIC)
    session = open_labelling_session(project, "ana")
    session.skip("Not English", 4)
    session.advance()
    assert [(label.skipped, label.comment, label.seconds) for label in read_current_labels(project.db)] == [
        (True, "Not English", 2)
    ] * 2
    assert get_rater_progress(project, "ana").skipped == 1
    session.undo()
    assert (session.current_item.pending_criteria, session.current_label.comment) == (["correct", "tone"], "")


def test_swapped_pairs_map_to_stored_order_in_mixed_project(tmp_path):
    rubric = PAIRWISE_RUBRIC + '[criteria.grade]\nkind = "nominal"\nquestion = "Grade?"\nvalues = ["a", "b"]'
    project = make_assigned_project(
        tmp_path, rubric, [*make_pairwise_traces(8), *map(make_trace, range(8, 16))]
    )
    session, seen_positions = open_labelling_session(project, "ana"), set()
    while session.current_item:
        position = (
            get_better_position(session.current_item) if session.current_item.transcript.is_pair else "a"
        )
        seen_positions.add(position)
        session.annotate(step=1 + (position == "b"))
        submit_labels(session, position)
    assert seen_positions == {"a", "b"}
    assert [(label.value, label.step) for label in read_current_labels(project.db)] == [("a", 1)] * 16
    pair_items = [
        item
        for item in map(open_labelling_session(project, "ana").load_item, range(16))
        if item.transcript.is_pair
    ]
    assert all(item.get_current_label("better").value == get_better_position(item) for item in pair_items)


def test_practice_comes_first_shows_solution_and_is_excluded_from_statistics(tmp_path):
    project = make_assigned_project(tmp_path, PRACTICE_RUBRIC, traces=3)
    session = open_labelling_session(project, "ana")
    assert (
        get_question_number(session.current_item),
        session.practice_solution,
        session.practice_progress,
    ) == (
        0,
        None,
        (0, 1),
    )
    submit_labels(session, "pass")
    assert (session.practice_solution.answers, session.practice_solution.reason) == (
        {"correct": "fail"},
        "The sum is wrong.",
    )
    assert (read_labelled_trace_keys(project.db), get_rater_progress(project, "ana").done) == (set(), 0)
    session.resume()
    assert session.progress == (0, 3)
    label_remaining_items(session, lambda item: "pass")
    assert [label.trace for label in read_current_labels(project.db) if not label.blind] == [1]


def test_unknown_practice_trace_is_reported(tmp_path):
    with pytest.raises(ReviewerError, match=r"desk\.practice: There is no trace 'gone'"):
        open_labelling_session(make_assigned_project(tmp_path, PRACTICE_RUBRIC.replace("t0", "gone")), "ana")


def test_only_labels_on_exposed_traces_are_not_blind(tmp_path):
    project = make_assigned_project(tmp_path, traces=3)
    record_exposure(project, "ANA", [2])
    for rater in ("ana", "ben"):
        submit_labels(open_labelling_session(project, rater), "pass", "pass", "pass")
    labels = read_current_labels(project.db)
    assert (len(labels), [(label.rater, label.trace) for label in labels if not label.blind]) == (
        6,
        [("ana", 2)],
    )


def test_retracted_labels_become_pending_including_imported_ones(cli, tmp_path):
    project = make_assigned_project(tmp_path, traces=2, raters=["ana"])
    submit_labels(open_labelling_session(project, "ana"), "pass", "pass")
    insert_labels(project, "imported", ["fail"])
    (tmp_path / "rubric.toml").write_text(RUBRIC.replace("right", "kind"), encoding="utf-8")
    cli("reword", "correct", "--relabel")
    project = open_project(tmp_path)
    assert [get_rater_progress(project, name).remaining_count for name in ("ana", "imported")] == [2, 1]
    assert open_labelling_session(project, "ana").undo() is None


def test_adjudication_orders_ties_first_and_preserves_ratings(tmp_path):
    project = make_project(tmp_path, traces=3)
    insert_labels(project, "ana", ["pass", "pass", "pass"])
    insert_labels(project, "ben", ["pass", "fail", "fail"], comment="Wrong sum")
    insert_labels(project, "cy", ["pass", "fail", None])
    original_labels = read_current_labels(project.db)
    session = open_adjudication_session(project, "lead")
    assert (count_open_disagreements(project), get_question_number(session.current_item)) == (2, 2)
    assert [(label.value, label.comment) for label in session.current_item.anonymous_labels] == [
        ("fail", "Wrong sum"),
        ("pass", ""),
    ]
    session.annotate(comment="It is 4")
    submit_labels(session, "fail")
    [decision] = read_current_labels(project.db, purpose="adjudication")
    assert (decision.trace, decision.value, decision.comment) == (3, "fail", "It is 4")
    assert (read_current_labels(project.db), count_open_disagreements(project)) == (original_labels, 1)
    assert open_adjudication_session(project, "other").progress == (0, 1)
    open_adjudication_session(project, "Lead").undo()
    assert count_open_disagreements(project) == 2


def test_adjudication_excludes_traces_pending_for_adjudicator(tmp_path):
    project = make_assigned_project(tmp_path, traces=1, raters=["ana", "ben", "cy"])
    submit_labels(open_labelling_session(project, "ana"), "pass")
    submit_labels(open_labelling_session(project, "ben"), "fail")
    assert open_adjudication_session(project, "cy").current_item is None
    assert open_adjudication_session(project, "ana").current_item
    session = open_labelling_session(project, "ana")
    session.open_item(0)
    submit_labels(session, "fail")
    assert not read_current_labels(project.db, rater="ana")[0].blind


@pytest.mark.parametrize(
    ("scale", "keys"),
    [
        ("fail pass", "1 2"),
        ("0 1", "0 1"),
        ("5 4 3", "5 4 3"),
        ("1 2 3 4 5 6 7 8 9 10", "1 2 3 4 5 6 7 8 9 0"),
        ("0 1 2 3 4 5 6 7 8 9 10", "0 1 2 3 4 5 6 7 8 9 x"),
        ("-1 0 1", "- 0 1"),
        ("0 0.5 1.0", "0 x 1"),
        ("0 50 100", "1 2 3"),
    ],
)
def test_digit_key_selects_numeric_value_or_position(scale, keys):
    keymap = Keymap(LabellingSettings(), [Criterion("c", "ordinal", "?", tuple(scale.split()))])
    assert [keymap.get_value_key("c", value) for value in scale.split()] == keys.split()


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ('undo = "3"', "digits are reserved"),
        ('undo = "z"\nskip = "z"', "both"),
        ('undo = "bakspace"', "backspace"),
        ('undoo = "z"', "'undo'"),
    ],
)
def test_invalid_key_binding_is_reported(keys, expected_message):
    with pytest.raises(ReviewerError, match=expected_message):
        parse_rubric(f"{RUBRIC}[desk.keys]\n{keys}")


@pytest.mark.parametrize(
    ("answers", "expected_message"),
    [
        ('{corect = "pass"}', "Did you mean 'correct'"),
        ('{correct = "yes please"}', "not on the scale"),
        ("{}", "no answers"),
        ('{correct = "pass", better = "a"}', "both pairwise"),
        ('{correct = "pass"}\n[[desk.practice]]\ntrace = "t0"\nanswers = {correct = "fail"}', "twice"),
    ],
)
def test_invalid_practice_case_is_reported_on_parse(answers, expected_message):
    with pytest.raises(ReviewerError, match=f"desk.practice, trace 't0'.*{expected_message}"):
        parse_rubric(f'{RUBRIC}{PAIRWISE_RUBRIC}[[desk.practice]]\ntrace = "t0"\nanswers = {answers}')


def test_labelling_commands_report_errors_without_terminal(cli, tmp_path):
    project = make_assigned_project(tmp_path)
    assert "Choose from: ana, ben" in cli("label", "--as", "anna", code=2).err
    assert "needs a terminal" in cli("label", "--as", "ana", code=2).err
    assert "Raters: ana, ben" in cli("label", code=2).err
    assert "--as ana" in cli("label", "ana", code=2).err
    assert "no disagreements" in cli("adjudicate", "--as", "lead").err
    insert_labels(project, "ana", ["pass"])
    insert_labels(project, "cy", ["fail"])
    assert "needs a terminal" in cli("adjudicate", "--as", "lead", code=2).err
    assert "No traces are assigned to cy" in cli("label", "--as", "cy", code=2).err
