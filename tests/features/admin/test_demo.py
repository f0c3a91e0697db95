"""The demo project, its printed output, and the release screens on its data."""

import shutil

import pytest

from reviewer.features.admin.demo import prepare_demo
from reviewer.features.release.tasks import read_tasks
from reviewer.tui.base_app import BaseApp
from reviewer.tui.dashboard.release_screens import CompareScreen, ScorecardScreen, SignalsScreen
from reviewer.tui.dashboard.trace_screens import FailuresScreen


@pytest.fixture(scope="module")
def prepared_demo(tmp_path_factory):
    """The directory of a shared demo project, and its probe reports by judge name."""
    directory = tmp_path_factory.mktemp("demo")
    return directory, {report.judge: report for report in prepare_demo(directory).probe_reports}


@pytest.fixture
def demo_directory(prepared_demo, tmp_path):
    """A copy of the demo project that the test may modify."""
    return shutil.copytree(prepared_demo[0], tmp_path, dirs_exist_ok=True)


def test_demo_without_terminal_prints_results_and_leaves_no_files(cli, tmp_path):
    output = cli("demo").out
    assert all(part in output for part in ("model-labelled", "trusted", "verbosity", "refund-over-limit"))
    assert list(tmp_path.iterdir()) == []


def test_demo_has_one_trusted_judge_and_one_that_fails_probe(cli, demo_directory, prepared_demo):
    assert cli("report", "--json").json["criteria"]["correct"]["judges"]["checklist"]["status"] == "trusted"
    assert prepared_demo[1]["checklist"].outcome == "passed"
    assert prepared_demo[1]["brief"].criteria["correct"].probes["verbosity"].status == "failed"


def test_cheaper_agent_is_blocked_by_refund_regression(cli, demo_directory):
    result = cli("compare", "v1", "v2", "--judge", "checklist", "--json", code=1).json
    assert result["criteria"]["correct"]["regressed"] == ["refund-over-limit"]
    assert result["usage"]["v2"]["cost"] < result["usage"]["v1"]["cost"]


def test_demo_rejects_non_empty_directory(cli, demo_directory):
    assert "not empty" in cli("demo", "--keep", demo_directory, code=2).err


async def press_and_capture_screen(pilot, *keys):
    await pilot.press(*keys)
    await pilot.pause()
    await pilot.app.workers.wait_for_complete()
    await pilot.pause()
    return pilot.app.export_screenshot().replace("&#160;", " ")


@pytest.mark.parametrize(
    ("screen", "initial_text", "key", "next_text"),
    [
        (CompareScreen, "v2 may not replace v1", "b", "v1 may replace v2"),
        (ScorecardScreen, "v2: ", "s", "v1: "),
        (SignalsScreen, "Week of", "p", "Day"),
    ],
)
async def test_selector_key_switches_screen_to_next_option(
    demo_directory, screen, initial_text, key, next_text
):
    async with BaseApp().run_test() as pilot:
        await pilot.app.push_screen(screen(demo_directory))
        assert initial_text in await press_and_capture_screen(pilot)
        assert next_text in await press_and_capture_screen(pilot, key)


async def test_failure_is_exported_as_task_only_once(demo_directory):
    initial_tasks = read_tasks(demo_directory / "tasks.jsonl")
    async with BaseApp().run_test() as pilot:
        screen = FailuresScreen(demo_directory)
        await pilot.app.push_screen(screen)
        await press_and_capture_screen(pilot)
        await press_and_capture_screen(pilot, "down", "t", "t")
    assert [task.id for task in read_tasks(demo_directory / "tasks.jsonl")[len(initial_tasks) :]] == [
        screen.result[1].id
    ]
