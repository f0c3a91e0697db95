"""Tests for `NextAction` and its use in error remedies."""

import shlex

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NO_ACTION, NextAction


@pytest.mark.parametrize("judge_name", ["claude", "my judge", "it's; rm -rf $HOME", "&&"])
def test_command_quotes_arguments(judge_name):
    action = NextAction("judge", judge_name, "--all")
    assert shlex.split(str(action)) == ["reviewer", "judge", judge_name, "--all"]
    assert NextAction.parse(str(action)).arguments == (judge_name, "--all")


def test_sequence_of_actions_round_trips():
    action = NextAction("import", "FILE", then=NextAction("sample", 50))
    assert str(action) == "reviewer import FILE && reviewer sample 50"
    assert NextAction.parse(str(action)).then == NextAction("sample", 50)


def test_empty_action_is_false_and_formats_as_empty_string():
    assert (bool(NO_ACTION), str(NO_ACTION), NextAction.parse("")) == (False, "", NO_ACTION)


def test_error_exposes_the_action_in_its_remedy():
    action = NextAction("judge", "my judge")
    error = ReviewerError("No verdicts.", t"Run {action} on {1200:,} traces.")
    assert error.remedy == "Run `reviewer judge 'my judge'` on 1,200 traces."
    assert error.prepend_location("rubric.toml").action == action
