"""The workbench, driven by real key presses."""

import asyncio
import threading

from textual import events

from reviewer.features.gold.holdout import count_test_evaluations
from reviewer.features.gold.labels import load_gold_labels
from reviewer.features.judging.run import judge_traces
from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.store.exposures import read_exposures
from reviewer.store.labels import read_current_labels
from tests.support.mock_server import MockProviderServer
from tests.support.tuning import make_defective_project, make_scored_project, simulate_guided_judge
from tests.support.workbench import FIRST_PROMPT, make_template_project, simulate_template_judge
from tests.tui.driver import open_dashboard


def run_judge(project_directory, name):
    with open_project(project_directory) as project:
        judge_traces(project, name)


async def test_prompt_is_edited_rerun_on_dev_evaluated_on_test_and_restored(tmp_path):
    reply_permits = threading.Semaphore(60 + 20)  # the first run, and part of the rerun

    def respond_when_permitted(request):
        reply_permits.acquire(timeout=30)
        return simulate_template_judge(request)

    with MockProviderServer(respond_when_permitted) as server:
        make_template_project(tmp_path, server)
        await asyncio.to_thread(run_judge, tmp_path, "prod")
        server.requests.clear()
        async with open_dashboard(tmp_path, rater="ana") as driver:
            await driver.press("w", until="I found no defect")
            assert "“It is " in driver.text and "MARKER" not in driver.text
            await driver.press("e", until="Ctrl+S save")
            await driver.press("{ x y } ctrl+s", until="Not saved")
            assert (tmp_path / "prompt.txt").read_text() == FIRST_PROMPT
            await driver.press("backspace backspace backspace backspace r u d e ctrl+s", until="not run yet")
            await driver.press("r", until="This would make")
            assert not server.requests
            await driver.press("left enter", until="of 20 wrong")
            assert "✓ fixed" in driver.text and "pending" in driver.text
            reply_permits.release(100)
            await driver.press("", until="prod@1 → prod@2")
            assert not any("MARKER" in request.user_prompt for request in server.requests)
            for _ in range(2):
                await driver.press("t", until="Do it once")
                await driver.press("left enter", until="Kappa after")
                await driver.press("escape", until="Disagreements on dev")
            with open_project(tmp_path) as project:
                assert count_test_evaluations(project, "correct") == 1
            await driver.press("v", until="Which version")
            await driver.press("down enter", until="kept as prod@2")
            assert (tmp_path / "prompt.txt").read_text() == FIRST_PROMPT


async def test_stopped_rerun_keeps_its_verdicts_and_records_exposure(tmp_path):
    reply_permits = threading.Semaphore(3)

    def respond_when_permitted(request):
        reply_permits.acquire(timeout=60)
        return simulate_template_judge(request)

    with MockProviderServer(respond_when_permitted) as server:
        traces = make_template_project(tmp_path, server, 20)
        async with open_dashboard(tmp_path, rater="ana") as driver:
            await driver.press("w", until="not run yet")
            await driver.press("r", until="This would make")
            await driver.press("left enter", until="of 3 wrong")
            await driver.press("s", until="prod@1")
            assert "of 3 wrong" in driver.text
            reply_permits.release(100)
    with open_project(tmp_path) as project:
        assert {exposure.trace for exposure in read_exposures(project.db)} == {
            key for key, trace in enumerate(traces, 1) if "MARKER" not in trace.output
        }


async def test_default_prompt_is_edited_through_its_guidance(tmp_path):
    with MockProviderServer(simulate_guided_judge) as server:
        make_defective_project(tmp_path, server.format_judge_table("claude"), 30)
        async with open_dashboard(tmp_path, rater="ana") as driver:
            await driver.press("w", until="not run yet")
            await driver.press("e", until="Guidance for claude")
            await driver.press("r u d e escape", until="Discard the edit?")
            await driver.press("escape", until="Ctrl+S save")
            for key in (
                *"nx",
                "backspace",
                *"ess",
                "home",
                *"no ",
                "ctrl+s",
            ):  # in one burst, as over a slow connection
                driver.pilot.app.post_message(events.Key(key, key if len(key) == 1 else None))
            await driver.press("", until="Disagreements on dev")
            await driver.press("r", until="This would make")
            await driver.press("left enter", until="claude@1")
    assert 'guidance = "no rudeness"' in (tmp_path / "rubric.toml").read_text()


async def test_correction_changes_gold_but_no_trust_decision(tmp_path):
    def read_state():
        with open_project(tmp_path) as project:
            gold = load_gold_labels(project, project.rubric.criteria["correct"])
            kappa = build_report(project).criteria["correct"].judges["lenient"].kappa
            return {label.key: label.value for label in gold}, kappa

    make_scored_project(tmp_path, 100)
    gold_before, kappa_before = read_state()
    async with open_dashboard(tmp_path, rater="ana") as driver:
        await driver.press("w", until="Which judge?")
        await driver.press("enter", until="Disagreements on dev")
        await driver.press("l", until="Likeliest label errors")
        await driver.press("c", until="gold now")
        await driver.press("down enter t y p o enter", until="adjudicated")
    with open_project(tmp_path) as project:
        [correction] = read_current_labels(project.db, purpose="adjudication")
    assert (correction.rater, correction.blind, correction.comment) == ("ana", False, "typo")
    assert correction.value != gold_before[correction.trace]
    assert read_state() == (gold_before | {correction.trace: correction.value}, kappa_before)
