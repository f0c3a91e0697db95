"""Tests for assigning and reassigning traces."""

from collections import Counter
from itertools import combinations

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.core.label import parse_overlap
from reviewer.features.labelling.assignment import assign_traces, list_rater_progress
from reviewer.features.labelling.queues import open_labelling_session
from reviewer.store.assignments import read_all_third_opinions, read_assignments
from tests.support.builders import RUBRIC, insert_labels, make_project, make_trace
from tests.support.labelling import (
    PAIRWISE_RUBRIC,
    get_question_number,
    get_rater_progress,
    label_remaining_items,
    make_assigned_project,
    make_pairwise_traces,
    read_label_values,
    submit_labels,
)


def list_assigned_trace_keys(project, rater):
    return [assignment.trace for assignment in read_assignments(project.db, rater).values()]


@pytest.mark.parametrize(("raters", "overlap", "traces"), [(4, 2, 60), (5, 2, 23), (5, 3, 40), (30, 2, 435)])
def test_overlap_spreads_traces_evenly_over_rater_pairs(tmp_path, raters, overlap, traces):
    names = [f"r{index}" for index in range(raters)]
    project = make_assigned_project(tmp_path, traces=traces, raters=names, overlap=overlap)
    keys_by_rater = {name: set(list_assigned_trace_keys(project, name)) for name in names}
    shared_counts = [
        len(keys_by_rater[first] & keys_by_rater[second]) for first, second in combinations(names, 2)
    ]
    loads = list(map(len, keys_by_rater.values()))
    assert set(Counter(trace for trace_keys in keys_by_rater.values() for trace in trace_keys).values()) == {
        overlap
    }
    assert max(shared_counts) - min(shared_counts) <= 1
    assert max(loads) - min(loads) <= 1


def test_loads_are_balanced_when_rater_groups_exceed_limit(tmp_path):
    project = make_assigned_project(
        tmp_path, traces=300, raters=[f"r{index}" for index in range(30)], overlap=3
    )
    loads = [rater.assigned for rater in list_rater_progress(project)]
    assert sum(loads) == 900
    assert max(loads) - min(loads) <= 3


def test_order_and_swaps_differ_by_rater_and_are_fixed_by_seed(tmp_path):
    project, same_seed_project = (
        make_assigned_project(tmp_path / name, PAIRWISE_RUBRIC, make_pairwise_traces(20), seed=7)
        for name in "12"
    )
    ana, ben = (list(read_assignments(project.db, name).values()) for name in ("ana", "ben"))
    assert ana == list(read_assignments(same_seed_project.db, "ana").values())
    assert [assignment.trace for assignment in ana] != [assignment.trace for assignment in ben]
    assert {assignment.trace for assignment in ana if assignment.swapped} != {
        assignment.trace for assignment in ben if assignment.swapped
    }
    assert sum(assignment.swapped for assignment in ana) in (9, 10, 11)


def test_names_that_differ_by_case_or_spaces_are_one_rater(tmp_path):
    project = make_assigned_project(tmp_path, raters=["Ana Li", " ana  li"])
    assert assign_traces(project, [1, 2], ["ANA LI"]) == {"Ana Li": 0}
    assert open_labelling_session(project, "ana li ").queue.rater == "Ana Li"


def test_overlap_is_parsed_and_validated(tmp_path):
    assert [parse_overlap(text) for text in ("All", "2 + 1", "3")] == ["all", "2+1", 3]
    with pytest.raises(ReviewerError, match="Invalid overlap"):
        parse_overlap("0")
    with pytest.raises(ReviewerError, match="needs 3 raters"):
        make_assigned_project(tmp_path, overlap="2+1")


def test_third_rater_gets_all_disagreements_and_some_decoys(tmp_path):
    names = ("ana", "ben", "cy")
    project = make_assigned_project(tmp_path, traces=150, raters=names, overlap="2+1")
    assert [rater.assigned for rater in list_rater_progress(project)] == [100, 100, 100]
    third_rater_by_key = dict(read_all_third_opinions(project.db))
    disputed_keys = {
        key for key, third_rater in third_rater_by_key.items() if key <= 30 and third_rater != "ana"
    }
    for name in names:
        values = ["fail" if name == "ana" and key <= 30 else "pass" for key in range(1, 151)]
        insert_labels(
            project,
            name,
            [None if third_rater_by_key[key] == name else value for key, value in enumerate(values, 1)],
        )
    presented_keys = set()
    for name in names:
        label_remaining_items(
            open_labelling_session(project, name),
            lambda item: presented_keys.add(get_question_number(item) + 1) or "pass",
        )
    assert disputed_keys < presented_keys
    assert len(presented_keys - disputed_keys) < 30


def test_hidden_repeats_are_spaced_apart_and_have_no_history(tmp_path):
    project = make_assigned_project(tmp_path, traces=30, raters=["ana"], repeat_fraction=0.1)
    presentations = []
    label_remaining_items(
        open_labelling_session(project, "ana"),
        lambda item: presentations.append((get_question_number(item), item.history)) or "pass",
    )
    indices_per_trace = [
        [index for index, (number, _) in enumerate(presentations) if number == question_number]
        for question_number in range(30)
    ]
    assert all(indices[1] - indices[0] >= 10 for indices in indices_per_trace if len(indices) == 2)
    assert not any(history for _, history in presentations)
    assert (len(read_label_values(project)), len(read_label_values(project, purpose="repeat"))) == (30, 3)


def test_trace_without_applicable_criteria_is_not_queued(tmp_path):
    project = make_assigned_project(tmp_path, RUBRIC, [*make_pairwise_traces(2), make_trace(2)])
    assert get_rater_progress(project, "ana").assigned == 1


def test_adding_raters_and_reassigning_preserve_labels(cli, tmp_path):
    project = make_assigned_project(tmp_path, traces=6)
    submit_labels(open_labelling_session(project, "ben"), "pass", "fail")
    assert cli("assign", "cy,dee", "--from", "Ben", "--json").json["assigned"] == {"cy": 2, "dee": 2}
    assert "6 more traces" in cli("assign", "eli").err
    assert "0 more traces" in cli("assign", "eli").err
    assert "1 more trace " in cli("assign", "cy", "--count", 1).err
    progress = {rater.rater: (rater.done, rater.assigned) for rater in list_rater_progress(project)}
    assert progress == {"ana": (0, 6), "ben": (2, 2), "cy": (0, 3), "dee": (0, 2), "eli": (0, 6)}
    assert read_label_values(project, "ben") == ["pass", "fail"]
    assert "one rater fewer" in cli("assign", "eli", "--from", "ana").err


def test_assign_without_sample_suggests_sample_command(cli, tmp_path):
    make_project(tmp_path)
    assert "reviewer sample" in cli("assign", "ana", code=2).err
