"""The probe and timeline screens, and the timeline's data."""

from pathlib import Path

from rich.console import Console
from textual.widgets import OptionList

from reviewer.features.report.timeline import build_timeline
from reviewer.features.stability.drift import accept_baseline, check_drift
from reviewer.features.stability.probe_run import run_probes
from reviewer.store.import_batches import open_import_batch
from reviewer.store.traces import add_traces
from reviewer.tui.base_app import BaseApp
from reviewer.tui.dashboard.probe_screens import ProbesScreen
from reviewer.tui.dashboard.report_screens import TimelineScreen
from tests.support.builders import insert_labels, insert_verdicts, make_project, make_trace
from tests.support.probe_judges import UNBIASED_PASS_EXPRESSION, make_probe_project


def get_screen_text(app):
    console = Console(width=app.size.width, color_system=None)
    with console.capture() as captured:
        console.print(app.screen._compositor.render_full_update())
    return captured.get()


async def open_screen(pilot, screen):
    await pilot.app.push_screen(screen)
    await pilot.app.workers.wait_for_complete()
    await pilot.pause()
    await pilot.pause()


async def test_failed_probe_opens_its_flips_with_both_explanations(cli):
    answer = 'Verdict("pass" if {} else "fail", None, f"[/why] {{len(trace.output) > 250}}")'
    with make_probe_project(
        f"{UNBIASED_PASS_EXPRESSION} or len(trace.output) > 250", answer=answer
    ) as project:
        run_probes(project, "mine")
    async with BaseApp().run_test(size=(120, 40)) as pilot:
        await open_screen(pilot, ProbesScreen(Path(), "mine"))
        assert "probes failed: verbosity" in get_screen_text(pilot.app)
        await pilot.press("enter")
        await pilot.press("down")
        assert pilot.app.screen.query_one(OptionList).option_count == 20
        for text in ("2 of 20 traces", "The order is lost.", "[/why] False", "[/why] True"):
            assert text in get_screen_text(pilot.app)
        await pilot.press("escape")
        assert isinstance(pilot.app.screen, ProbesScreen)


async def test_timeline_lists_baseline_and_checks(cli):
    with make_probe_project() as project:
        accept_baseline(project, "mine")
        check_drift(project, "mine")
    async with BaseApp().run_test(size=(100, 40)) as pilot:
        await open_screen(pilot, TimelineScreen(Path()))
        for text in ("baseline", "stable", "Did the traffic change?", "Did a rater change?"):
            assert text in get_screen_text(pilot.app)


def make_month_traces(first_index, date, topic):
    return [
        make_trace(index, metadata={"timestamp": date, "topic": topic})
        for index in range(first_index, first_index + 60)
    ]


def test_traffic_shift_is_not_attributed_to_judge(tmp_path):
    with make_project(tmp_path, traces=make_month_traces(0, "2026-01-05", "billing")) as project:
        insert_labels(project, "ana", ["pass"] * 60)
        with open_import_batch(project.db, "later") as batch_id:
            add_traces(project.db, make_month_traces(60, "2026-07-05T10:00:00Z", "returns"), batch_id)
        insert_verdicts(project, "far", ["pass"] * 75 + ["fail"] * 45)
        timeline = build_timeline(project)
    assert [shift.feature for shift in timeline.traffic.shifts[:2]] == ["topic = billing", "topic = returns"]
    [judge] = timeline.judges
    assert [(period.name, period.rate.value) for period in judge.periods] == [
        ("2026-01", 1),
        ("2026-07", 0.25),
    ]
    assert judge.checks == ()


def test_timeline_names_rater_who_drifted(tmp_path):
    values = ["pass", "fail"] * 40
    with make_project(tmp_path, traces=80) as project:
        for rater in ("ana", "ben", "cai", "dee"):
            for index, value in enumerate(values):
                label_value = "pass" if rater == "dee" and index >= 40 else value
                timestamp = f"2026-01-01T{index // 60:02}:{index % 60:02}:00+00:00"
                insert_labels(project, rater, [None] * index + [label_value], at=timestamp)
        assert [change.rater for change in build_timeline(project).raters if change.is_significant] == ["dee"]
