"""The labelling and adjudication screens, driven by key presses and clicks."""

import sqlite3
from contextlib import closing

import pytest

from reviewer.core.trace import Message, ToolCall
from reviewer.features.labelling.queues import open_adjudication_session, open_labelling_session
from reviewer.store.labels import read_current_labels
from reviewer.tui.labelling.screen import AdjudicationScreen
from tests.features.labelling.test_session import PRACTICE_RUBRIC
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace
from tests.support.labelling import (
    TWO_CRITERIA_RUBRIC,
    get_question_number,
    make_assigned_project,
    open_rater_driver,
    read_label_values,
)

MARKUP = "[/INST] list[int] [@click=app.quit]x[/]"


async def test_one_key_labels_each_criterion_and_labels_can_be_revised(tmp_path):
    project = make_assigned_project(tmp_path, TWO_CRITERIA_RUBRIC, traces=2)
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.press("7")
        assert "7 is not on this scale" in driver.text
        await driver.press("2")
        assert "correct: pass  saved" in driver.text
        assert "Ten is warm." in driver.text
        await driver.press("x", "1", "0", "1")
        assert "All done" in driver.text
        assert read_label_values(project) == ["pass", "10", "fail", "0"]
        await driver.press("u", "5", "b", "up", "enter", "1")
    assert read_label_values(project) == ["10", "fail", "5", "fail"]


@pytest.mark.parametrize("size", [(130, 35), (70, 24), (40, 24)])
async def test_short_question_shows_every_value(tmp_path, size):
    project = make_assigned_project(tmp_path, '[criteria.ok]\nkind = "binary"\nquestion = "ok?"\n')
    async with open_rater_driver(open_labelling_session(project, "ana"), size) as driver:
        assert "1  fail   2  pass" in driver.text


async def test_annotations_are_stored_with_label(tmp_path):
    project = make_assigned_project(tmp_path, RUBRIC + '[desk]\ntags = ["invented", "rude"]')
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.press("c", *"quit 1x", "backspace", "enter", "!", "]", "m", "t", *"2, Slow", "enter")
        assert "went wrong here" in driver.text
        await driver.press("1", "C", *"!", "enter", "t")
        assert "3 Slow" in driver.text
        await driver.press("escape", "s", *"odd", "enter")
    label, skipped_label = read_current_labels(project.db)
    assert (label.value, label.comment, label.unsure, label.step) == ("fail", "quit 1!", True, 1)
    assert (label.tags, skipped_label.skipped, skipped_label.comment) == (("rude", "Slow"), True, "odd")
    assert label.seconds > 10


async def test_held_key_labels_one_trace_and_shows_notice(tmp_path):
    project = make_assigned_project(tmp_path)
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.press("2", "2", interval_seconds=0.5)
        await driver.press(*"222222", interval_seconds=0.03)
        assert "held down" in driver.text
        assert "1/5" in driver.text
    assert read_label_values(project) == ["pass"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("lock", "locked"), ("PRAGMA query_only = ON", "writable"), ("PRAGMA max_page_count = 1", "full")],
)
async def test_failed_save_shows_error_and_does_not_advance(tmp_path, fault, cause):
    project = make_assigned_project(tmp_path, RUBRIC + f'guidance = "{"Long. " * 5000}"')
    session = open_labelling_session(project, "ana")
    project.db.busy_timeout_seconds = 0.01
    async with open_rater_driver(session) as driver:
        with closing(sqlite3.connect(project.db.path)) as other_connection:
            other_connection.execute("BEGIN EXCLUSIVE") if fault == "lock" else project.db.execute(fault)
            await driver.press("2", "down")
        assert "NOT SAVED" in driver.text
        assert cause in driver.text
        assert (session.index, read_label_values(project)) == (0, [])
        project.db.execute("PRAGMA query_only = OFF")
        project.db.execute("PRAGMA max_page_count = 100000")
        await driver.press("2")
        assert "NOT SAVED" not in driver.text
    assert (session.index, read_label_values(project)) == (1, ["pass"])


async def test_markup_and_tags_are_shown_verbatim(tmp_path):
    messages = (
        Message("user", MARKUP),
        Message("assistant", "<answer>\nParis\n</answer>", (ToolCall("[/b]", "{}"),)),
    )
    rubric = f'[criteria."[/c]"]\nkind = "nominal"\nquestion = "{MARKUP}"\nvalues = ["[red]", "[/]"]'
    project = make_assigned_project(
        tmp_path, rubric, [make_trace(0, messages=messages, output="")], raters=["[/ana]"]
    )
    async with open_rater_driver(open_labelling_session(project, "[/ana]"), (170, 30)) as driver:
        await driver.press("c", *"[/x]", "enter")
        assert driver.text.count(MARKUP) == 2
        for text in (
            "<answer>",
            "Paris",
            "</answer>",
            "[/b]",
            "[/c]",
            "[red]",
            "[/ana]",
            "[/x]",
            "answer is empty",
        ):
            assert text in driver.text
        await driver.press("2", "b")
        assert MARKUP in driver.text


async def test_remapped_keys_work_and_appear_in_help(tmp_path):
    project = make_assigned_project(tmp_path, RUBRIC + '[desk.keys]\nundo = "backspace"\npass = "j"')
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.press("j", "2", "u", "backspace", "?")
        assert "backspace  Undo" in driver.text
    assert read_label_values(project) == ["pass"]


async def test_mouse_answers_unfolds_and_undoes(tmp_path):
    traces = [make_trace(0, messages=(Message("system", "rule\n" * 8 + "the last rule"),))]
    project = make_assigned_project(tmp_path, traces=traces)
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.click("11 words")
        assert "the last rule" in driver.text
        await driver.click("pass")
        assert read_label_values(project) == ["pass"]
        await driver.click("undo")
    assert read_label_values(project) == []


async def test_scale_too_long_for_keys_is_typed(tmp_path):
    rubric = f'[criteria.score]\nkind = "ordinal"\nquestion = "Score?"\nvalues = {list(range(101))}'
    project = make_assigned_project(tmp_path, rubric)
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.press(*"855", "enter")
        assert "not on the scale" in driver.text
        await driver.press("backspace", "enter")
    assert read_label_values(project) == ["85"]


async def test_practice_solution_is_shown_only_after_answer(tmp_path):
    session = open_labelling_session(make_assigned_project(tmp_path, PRACTICE_RUBRIC), "ana")
    async with open_rater_driver(session) as driver:
        assert "The sum is wrong." not in driver.text
        await driver.press("2")
        assert "You differ" in driver.text
        assert "The sum is wrong." in driver.text
        await driver.press("enter", "/", *f"answer {get_question_number(session.load_item(1))}", "enter")
        assert "0/5" in driver.text
        assert "match 1 of" in driver.text


async def test_adjudicator_sees_labels_and_comments_but_no_name_or_verdict(tmp_path):
    project = make_project(tmp_path)
    insert_labels(project, "rater-one", ["pass"])
    insert_labels(project, "rater-two", ["fail"], comment="Wrong sum", step=1)
    insert_verdicts(project, "the-judge", ["pass"])
    async with open_rater_driver(
        open_adjudication_session(project, "lead"), screen_class=AdjudicationScreen
    ) as driver:
        for text in ("1 rater said fail", "1 rater said pass", "Wrong sum", "marked by a rater"):
            assert text in driver.text
        assert not any(name in driver.text for name in ("rater-", "judge"))
        await driver.press("1")
    assert read_label_values(project, "lead", purpose="adjudication") == ["fail"]


async def test_undo_restores_viewport(tmp_path):
    messages = (Message("system", "rule\n" * 8 + "the last rule"),)
    project = make_assigned_project(
        tmp_path, traces=[make_trace(index, messages=messages) for index in range(2)]
    )
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.press("o", "2")
        assert "the last rule" not in driver.text
        await driver.press("u")
        assert "the last rule" in driver.text
        await driver.press("2", "left")
        assert "Trace 1 · done" in driver.text


async def test_long_criterion_name_is_not_truncated_and_guidance_shows_other_criteria(tmp_path):
    project = make_assigned_project(tmp_path, TWO_CRITERIA_RUBRIC.replace("correct", "honest_report"))
    async with open_rater_driver(open_labelling_session(project, "ana")) as driver:
        await driver.press("2", "u")
        assert "undid honest_report: pass  saved" in driver.text
        await driver.press("g")
        await driver.pilot.pause()
        assert "Ten is warm." in driver.text


async def test_answer_is_ignored_while_window_is_too_small(tmp_path):
    project = make_assigned_project(tmp_path)
    async with open_rater_driver(open_labelling_session(project, "ana"), (20, 5)) as driver:
        await driver.press("2")
        assert "Too small" in driver.text
    assert read_label_values(project) == []
