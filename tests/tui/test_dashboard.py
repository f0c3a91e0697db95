"""The dashboard app, driven by real key presses."""

import asyncio
import re
import threading

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.features.admin.status import get_project_status
from reviewer.features.gold.labels import load_gold_labels
from reviewer.features.project.project import open_project
from reviewer.store.exposures import read_exposures
from reviewer.store.labels import read_current_labels
from reviewer.tui.dashboard.actions import HANDLERS_BY_MENU_KEY
from reviewer.tui.dashboard.menu import MENU_ITEMS_BY_KEY
from reviewer.tui.dashboard.workers import JobScreen
from tests.support.builders import RUBRIC, insert_labels, make_project
from tests.support.mock_server import MockProviderServer
from tests.support.report_projects import make_judged_project
from tests.tui.driver import open_dashboard


def get_exposed_raters(project_directory):
    with open_project(project_directory) as project:
        return {exposure.person for exposure in read_exposures(project.db)}


def get_blindness_by_rater(project_directory):
    with open_project(project_directory) as project:
        return {rater.rater: rater.blind for rater in get_project_status(project).raters}


def test_command_without_terminal_prints_usage_or_status(cli, tmp_path):
    assert "reviewer demo" in cli().out
    make_judged_project(tmp_path)
    assert cli().out == cli("status").out


async def test_traces_open_only_after_viewer_is_identified(tmp_path):
    async with open_dashboard(make_judged_project(tmp_path)) as driver:
        assert "90 verdicts" in driver.text and not re.search("✓|✗|untrusted|Kappa|%", driver.text)
        await driver.press("r", until="sharp can be trusted")
        assert "sharp can be trusted" in driver.text
        await driver.press("down enter", until="judge: pass")
        await driver.press("enter", until="Who is viewing?")
        await driver.press("enter escape", until="Open these traces")
        assert "SAYS" not in driver.text and not get_exposed_raters(tmp_path)

        await driver.press("enter", until="Who is viewing?")
        await driver.press("down down enter", until="LAX-SAYS [/b]")
        assert "ANA-SAYS [/b]" in driver.text and "raters said fail, gpt-lax said pass" in driver.text
        assert get_exposed_raters(tmp_path) == {"ana"}

        await driver.press("right", until="2 of")
        await driver.press("escape tab tab", until="team a")
        await driver.press("escape r", until="ana · ben")


async def test_sample_is_previewed_drawn_and_labelled(tmp_path):
    make_project(tmp_path).db.close()
    async with open_dashboard(tmp_path, banner="A note") as driver:
        assert "A note" in driver.text
        await driver.press("l", until="Nobody has traces to label yet.")
        await driver.press("enter s", until="Raters per trace")
        await driver.press("3 enter", until="No rater is named.")
        await driver.press("tab a l enter", until="Draw this sample?")
        assert get_blindness_by_rater(tmp_path) == {}
        await driver.press("left enter", until="0/3")
        await driver.press("l", until="Who is labelling?")
        await driver.press("enter", until="Is the answer right?")
        await asyncio.sleep(0.3)  # an immediate key press would be debounced
        await driver.press("2", until="1/3")
        await driver.press("q", until="has 2 traces to go")
    with open_project(tmp_path) as project:
        assert [(label.rater, label.value, label.blind) for label in read_current_labels(project.db)] == [
            ("al", "pass", True)
        ]


async def test_paid_calls_wait_for_cost_confirmation(tmp_path):
    with MockProviderServer(responder=lambda request: "pass") as server:
        with make_project(tmp_path, RUBRIC + server.format_judge_table("paid")) as project:
            insert_labels(project, "ana", ["pass"] * 4)
        async with open_dashboard(tmp_path) as driver:
            await driver.press("p", until="Make these calls")
            await driver.press("enter j", until="What should paid judge?")
            await driver.press("enter", until="This would make 4 calls")
            assert not server.requests
            await driver.press("left enter", until="judged 4 now")
            assert len(server.requests) == 4


async def test_job_shows_progress_and_can_be_stopped(tmp_path):
    make_project(tmp_path).db.close()
    job_ended = threading.Event()

    def run_until_stopped(project, progress):
        try:
            while not job_ended.wait(0.01):
                progress("Counting", 1, 2)
        finally:
            job_ended.set()

    async with open_dashboard(tmp_path) as driver:
        driver.pilot.app.push_screen(JobScreen("A job", tmp_path, run_until_stopped))
        await driver.press("", until="Counting: 1 of 2")
        await driver.press("escape", until="")
        assert await asyncio.to_thread(job_ended.wait, 10)


async def test_opening_test_split_requires_confirmation_and_retires_it(tmp_path):
    def get_dataset_splits():
        with open_project(tmp_path) as project:
            return {
                gold_label.split
                for gold_label in load_gold_labels(project, project.rubric.get_criterion("correct"))
            }

    async with open_dashboard(make_judged_project(tmp_path), rater="ana") as driver:
        await driver.press("r", until="sharp can be trusted")
        await driver.press("down enter", until="judge: pass")
        await driver.press("T", until="This cannot be undone")
        await driver.press("enter", until="Open these traces")
        assert get_dataset_splits() == {"dev", "test"}
        await driver.press("T", until="This cannot be undone")
        await driver.press("down enter", until="raters differ")
        assert get_dataset_splits() == {"dev"}


def test_menu_items_have_handlers_and_name_existing_commands(cli):
    assert HANDLERS_BY_MENU_KEY.keys() == MENU_ITEMS_BY_KEY.keys()
    help_text = cli("--help").out
    for item in MENU_ITEMS_BY_KEY.values():
        assert item.command_name is None or f"\n  {item.command_name} " in help_text


async def test_next_step_shows_key_and_title_of_its_menu_item(tmp_path):
    make_project(tmp_path).db.close()
    async with open_dashboard(tmp_path) as driver:
        assert "Next: `s` Draw a sample" in driver.text and "reviewer sample" not in driver.text
        await driver.press("s", until="Raters per trace")
        await driver.press("3 tab a l enter", until="Draw this sample?")
        await driver.press("left enter", until="Next: `l` Label traces")
        await driver.press("enter", until="Who is labelling?")


async def test_next_step_without_menu_item_shows_its_command(tmp_path):
    make_project(tmp_path, traces=0).db.close()
    async with open_dashboard(tmp_path) as driver:
        assert "Next: `reviewer import FILE`" in driver.text
        make_project(tmp_path).db.close()
        await driver.press("f5", until="Next: `s` Draw a sample")


async def test_error_dialog_shows_home_key_of_its_action(tmp_path):
    make_project(tmp_path).db.close()
    async with open_dashboard(tmp_path) as driver:
        await driver.press("l", until="On the home screen: `s` Draw a sample")
        assert "`reviewer sample`" in driver.text
        await driver.press("enter s", until="Raters per trace")


@pytest.mark.parametrize(
    ("remedy", "expected_text"),
    [(t"Run {NextAction('doctor')}.", "Run `reviewer doctor`."), ("Try again.", "Try again.")],
)
async def test_error_dialog_omits_home_key_without_menu_item(tmp_path, remedy, expected_text):
    def raise_error(project, progress):
        raise ReviewerError("The job failed.", remedy)

    make_project(tmp_path).db.close()
    async with open_dashboard(tmp_path) as driver:
        driver.pilot.app.push_screen(JobScreen("A job", tmp_path, raise_error))
        await driver.press("", until=expected_text)
        assert "On the home screen" not in driver.text
        await driver.press("enter", until="Progress")
