"""The app records exposure for each trace whose results it shows, and draws fresh traces to label."""

from reviewer.features.gold.holdout import get_dataset_split
from reviewer.features.gold.trace_index import load_trace_index
from reviewer.features.labelling.assignment import list_rater_progress
from reviewer.features.labelling.queues import open_labelling_session
from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.features.sampling.models import SampleRequest
from reviewer.features.sampling.sampler import create_sample
from reviewer.store.exposures import read_exposures
from reviewer.store.samples import read_sampled_trace_keys
from tests.support.builders import insert_labels, insert_verdicts, make_project
from tests.support.labelling import label_remaining_items
from tests.tui.driver import open_dashboard


async def test_lead_reads_errors_and_then_labels_fresh_traces_blind(tmp_path):
    with make_project(tmp_path, traces=100) as project:
        insert_labels(project, "ana", ["fail", "pass"] * 30)
        insert_verdicts(project, "lax", ["pass"] * 100)
    async with open_dashboard(tmp_path) as driver:
        await driver.press("r", until="lax")
        await driver.press("enter", until="judge: pass")
        await driver.press("enter", until="Who is viewing?")
        await driver.press("down down enter", until="1 of")
        await driver.press("right", until="2 of")
    with open_project(tmp_path) as project:
        assert [(row.person, row.saw_verdict) for row in read_exposures(project.db)] == [("ana", True)] * 2
        create_sample(project, SampleRequest(size=10, raters=("ana",)))
        assert [rater.blind for rater in list_rater_progress(project)] == [True]
        label_remaining_items(open_labelling_session(project, "ana"), lambda _: "pass")
        basis = build_report(project).criteria["correct"].basis
    assert (basis.labelled, basis.not_blind) == (70, 0)


async def test_sample_form_draws_test_traces_only(tmp_path):
    make_project(tmp_path, traces=40).db.close()
    async with open_dashboard(tmp_path) as driver:
        await driver.press("s", until="Raters per trace")
        await driver.press("9 tab a l tab tab x enter", until="Split must be all or test, got 'x'.")
        await driver.press("backspace t e s t enter", until="Draw this sample?")
        await driver.press("left enter", until="0/9")
    with open_project(tmp_path) as project:
        drawn_keys = read_sampled_trace_keys(project.db)
        traces = [trace for trace in load_trace_index(project).summaries if trace.key in drawn_keys]
    assert [get_dataset_split(trace.group) for trace in traces] == ["test"] * 9
