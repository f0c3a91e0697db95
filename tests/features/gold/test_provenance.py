"""Which labels enter an estimate, and with what weight: selection, blindness and import rates."""

import shutil
import sqlite3
from functools import partial
from pathlib import Path

import pytest
from pytest import approx

from benchmarks.sim_provenance import BELOW_THRESHOLD_SCENARIOS, build_planned_sample, measure_status_rate
from reviewer.core.trace import IMPORT_PROBABILITY_KEY
from reviewer.core.verdict import Verdict
from reviewer.features.gold.dataset import DatasetLoader
from reviewer.features.gold.labels import load_estimation_labels, load_gold_labels, load_tuning_labels
from reviewer.features.labelling.assignment import record_exposure
from reviewer.features.labelling.queues import open_adjudication_session
from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.features.sampling.models import SampleRequest
from reviewer.features.sampling.sampler import create_sample
from reviewer.store.database import get_timestamp
from reviewer.store.exposures import is_exposed
from reviewer.store.import_batches import open_import_batch
from reviewer.store.samples import StoredSample, add_sample
from reviewer.store.selections import add_selections, read_selected_traces
from reviewer.store.traces import add_traces
from reviewer.store.verdicts import add_verdicts, ensure_judge_version
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace
from tests.support.labelling import submit_labels

BALANCED_VALUES = ["fail", "pass"] * 100
# The judge flags 75 of 1,000. Of 75 flagged traces 69 fail, and of 75 passed traces 6 do.
FLAGGED_VERDICTS = ["fail"] * 75 + ["pass"] * 925
FLAGGED_LABELS = ["fail"] * 69 + ["pass"] * 75 + ["fail"] * 6
FLAGGED_POOL_PASS_RATE = (6 + 925 * 69 / 75) / 1000


def get_criterion_report(project):
    return build_report(project).criteria["correct"]


def get_criterion(project):
    return project.rubric.criteria["correct"]


def make_flagged_project(directory, selection):
    project = make_project(directory, traces=1000)
    insert_verdicts(project, "judge", FLAGGED_VERDICTS)
    insert_labels(project, "ana", FLAGGED_LABELS, selection=selection)
    return project


def make_balanced_project(directory, labelled_count=200, **label_options):
    project = make_project(directory, traces=200)
    insert_verdicts(project, "judge", BALANCED_VALUES)
    insert_labels(project, "ana", BALANCED_VALUES[:labelled_count], **label_options)
    return project


def label_drawn_sample(project, size, values, rater="ben"):
    drawn_ids = set(create_sample(project, SampleRequest(size=size, raters=(rater,))).traces)
    insert_labels(
        project, rater, [value if f"t{row}" in drawn_ids else None for row, value in enumerate(values)]
    )
    return drawn_ids


def test_unknown_selection_gives_agreement_but_no_decision_or_rate(tmp_path):
    with make_flagged_project(tmp_path, None) as project:
        report = get_criterion_report(project)
        assert load_estimation_labels(project, get_criterion(project)) == []
    judge = report.judges["judge"]
    assert (report.basis.selection, judge.status, judge.kappa.value) == (
        "unknown",
        "inconclusive",
        approx(0.84),
    )
    assert all(rate is None or rate.value is None for rate in (report.pass_rate, judge.pass_rate))
    assert judge.reasons[0].command == "reviewer import --selection random"


def test_declaring_random_selection_weights_by_verdict(cli, tmp_path):
    make_flagged_project(tmp_path, None).db.close()
    cli("import", "--selection", "random")
    report = cli("report", "--json").json["criteria"]["correct"]
    assert report["basis"]["weighted_by"] == ["judge"]
    assert report["pass_rate"]["value"] == approx(FLAGGED_POOL_PASS_RATE)
    # The pool's cells are 69, 6, 74 and 851, so the observed and chance disagreements are 0.08 and 0.19655.
    assert report["judges"]["judge"]["kappa"]["value"] == approx(1 - 0.08 / 0.19655)
    assert report["judges"]["judge"]["status"] != "trusted"


def test_uniform_random_labels_are_not_reweighted(tmp_path):
    with make_balanced_project(tmp_path, 100) as project:
        report = get_criterion_report(project)
    assert (report.basis.weighted_by, report.basis.weighted, report.judges["judge"].status) == (
        (),
        False,
        "trusted",
    )


def test_labels_on_flagged_traces_alone_leave_the_passed_ones_uncovered(tmp_path):
    with make_project(tmp_path, traces=1000) as project:
        insert_verdicts(project, "judge", FLAGGED_VERDICTS)
        insert_labels(project, "ana", FLAGGED_LABELS[:75])
        assert get_criterion_report(project).basis.uncovered == 925


def test_verdict_weights_outlive_the_judge_version_and_travel_in_a_gold_set(cli, tmp_path, monkeypatch):
    with make_flagged_project(tmp_path, "random") as project:
        version_id = ensure_judge_version(project.db, "judge", "correct", "edited")
        add_verdicts(project.db, version_id, [(key, Verdict("pass")) for key in range(1, 151)], "")
    cli("export", "gold", "-o", "gold")
    (tmp_path / "copy").mkdir()
    for directory in (tmp_path, tmp_path / "copy"):
        monkeypatch.chdir(directory)
        if directory != tmp_path:
            cli("init", "--from", "../gold")
        report = cli("report", "--json").json["criteria"]["correct"]
        assert report["pass_rate"]["value"] == approx(FLAGGED_POOL_PASS_RATE)


@pytest.mark.parametrize(
    ("labelled_count", "expected"),
    [(200, ("trusted", 0)), (190, ("trusted", 10)), (189, ("inconclusive", 0))],
)
def test_labels_on_95_percent_represent_the_pool_and_the_rest_are_skips(tmp_path, labelled_count, expected):
    with make_balanced_project(tmp_path, labelled_count, selection=None) as project:
        report = get_criterion_report(project)
    assert (report.judges["judge"].status, report.basis.skipped) == expected


def test_unknown_labels_beside_a_drawn_sample_are_excluded_and_their_traces_stay_eligible(tmp_path):
    with make_flagged_project(tmp_path, None) as project:
        drawn_ids = label_drawn_sample(project, 100, FLAGGED_VERDICTS, rater="cho")
        basis = get_criterion_report(project).basis
    redrawn_count = sum(int(trace_id[1:]) < 150 for trace_id in drawn_ids)
    assert redrawn_count > 0
    assert (basis.selection, basis.labelled, basis.pool) == ("known", 100, 1000)
    assert basis.unknown_selection == 150 - redrawn_count


def test_drawing_a_sample_does_not_validate_the_labels_that_it_happens_to_contain(tmp_path):
    with make_balanced_project(tmp_path, 160, selection=None) as project:
        create_sample(project, SampleRequest(size=120, raters=("ana",)))
        report = get_criterion_report(project)
    assert (report.judges["judge"].status, report.basis.uncovered) == ("inconclusive", 40)


@pytest.mark.parametrize("labelled_count", [120, 200])
def test_targeted_labels_serve_only_tuning(tmp_path, labelled_count):
    with make_balanced_project(tmp_path, labelled_count, selection="targeted") as project:
        report = get_criterion_report(project)
        tuning_labels = load_tuning_labels(project, get_criterion(project))
    assert (report.basis.labelled, report.basis.hand_picked.traces) == (0, labelled_count)
    assert report.judges["judge"].status == "inconclusive"
    assert {(label.split, label.weight) for label in tuning_labels} == {("dev", 1)}


def test_targeting_part_of_a_random_sample_leaves_it_whole(tmp_path):
    with make_balanced_project(tmp_path, 100) as project:
        add_selections(project.db, [(key, "correct") for key in (1, 2, 150)], "targeted")
        assert len(read_selected_traces(project.db, "correct", "random")) == 100
        assert read_selected_traces(project.db, "correct", "targeted") == [150]
        add_selections(project.db, [(key, "correct") for key in range(1, 101)], "targeted")
        assert read_selected_traces(project.db, "correct", "random") == []


def test_edited_inspect_scores_enter_no_estimate(cli, shared, tmp_path):
    cli("init")
    (tmp_path / "rubric.toml").write_text(RUBRIC, encoding="utf-8")
    cli(
        "import",
        "--score",
        "ok=correct",
        shutil.copy(shared / "cases/inspect-16-of-400-scores-edited.json", tmp_path),
    )
    report = cli("report", "--json").json["criteria"]["correct"]
    assert (report["basis"]["labelled"], report["basis"]["not_blind"]) == (0, 16)
    assert [judge["status"] for judge in report["judges"].values()] == ["inconclusive"]


@pytest.mark.parametrize(
    ("options", "expected_kappa"),
    [
        ((), approx(0.84)),
        (("--selection", "random"), approx(1 - 0.08 / 0.19655)),
        (("--selection", "targeted"), None),
    ],
)
def test_sheet_whose_judge_covers_unlabelled_rows_needs_a_selection(cli, options, expected_kappa):
    rows = [
        f"{label},{verdict}"
        for label, verdict in zip(FLAGGED_LABELS + [""] * 850, FLAGGED_VERDICTS, strict=True)
    ]
    Path("sheet.csv").write_text("\n".join(["ana,gpt", *rows]), encoding="utf-8")
    [report] = (
        cli("kappa", "sheet.csv", "--raters", "ana", "--judge", "gpt", "--json", *options)
        .json["criteria"]
        .values()
    )
    assert report["judges"]["gpt"]["kappa"]["value"] == expected_kappa
    assert report["judges"]["gpt"]["status"] != "trusted"


def test_labels_that_are_not_blind_make_gold_but_no_estimate(cli, tmp_path):
    with make_balanced_project(tmp_path, blind=False) as project:
        report = get_criterion_report(project)
        assert len(load_gold_labels(project, get_criterion(project))) == 200
    assert (report.basis.labelled, report.basis.not_blind, report.judges["judge"].status) == (
        0,
        200,
        "inconclusive",
    )
    assert cli("check", "judge", code=None).code != 0


@pytest.mark.parametrize("purpose", ["rating", "adjudication"])
def test_conceding_errors_changes_gold_but_not_kappa(cli, tmp_path, monkeypatch, purpose):
    with make_project(tmp_path, traces=200) as project:
        insert_verdicts(project, "judge", BALANCED_VALUES)
        insert_labels(project, "ana", BALANCED_VALUES[1:51] + BALANCED_VALUES[50:])
        insert_labels(project, "ana", BALANCED_VALUES[:50], purpose=purpose, blind=False, revision=2)
        gold_values = {label.id: label.value for label in load_gold_labels(project, get_criterion(project))}
        assert gold_values == {f"t{row}": value for row, value in enumerate(BALANCED_VALUES)}
        assert get_criterion_report(project).judges["judge"].kappa.value == approx(0.5)
    cli("export", "gold", "-o", "gold")
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir("copy")
    cli("init", "--from", "../gold")
    assert cli("report", "--json").json["criteria"]["correct"]["judges"]["judge"]["kappa"]["value"] == approx(
        0.5
    )


def test_unblinding_only_the_errors_does_not_raise_the_lower_bound(tmp_path):
    with make_project(tmp_path, traces=200) as project:
        insert_verdicts(project, "judge", BALANCED_VALUES)
        insert_labels(project, "ana", BALANCED_VALUES[1:51], blind=False)
        insert_labels(project, "ana", [None] * 50 + BALANCED_VALUES[50:])
        judge = get_criterion_report(project).judges["judge"]
    assert (judge.kappa.value, judge.status) == (1, "inconclusive")


def test_adjudication_counts_unless_its_author_saw_the_verdict(tmp_path):
    def count_ties():
        return DatasetLoader(project).load_dataset(get_criterion(project)).gold.tie_count

    with make_project(tmp_path, traces=2) as project:
        insert_labels(project, "ana", ["pass", "pass"])
        insert_labels(project, "ben", ["fail", "fail"])
        record_exposure(project, "lead", [1])
        submit_labels(open_adjudication_session(project, "lead"), "pass", "pass")
        assert count_ties() == 1
        session = open_adjudication_session(project, "cho")
        assert session.progress == (0, 1)
        submit_labels(session, "fail")
        assert count_ties() == 0


def test_excluded_rater_enters_neither_gold_nor_agreement(tmp_path):
    with make_project(tmp_path, RUBRIC + '[trust]\nexclude_raters = ["Cy"]', 2) as project:
        insert_labels(project, "ana", ["pass", "pass"])
        insert_labels(project, "cy", ["fail", "fail"])
        dataset = DatasetLoader(project).load_dataset(get_criterion(project))
    assert (dataset.raters, dataset.excluded_raters, dataset.gold.codes.tolist()) == (
        ["ana"],
        ("cy",),
        [1, 1],
    )


@pytest.mark.parametrize("sample_size", [60, 200])
def test_traces_imported_at_different_rates_are_weighted_by_their_probability(tmp_path, sample_size):
    traces = [
        make_trace(row, metadata={IMPORT_PROBABILITY_KEY: 0.01 if row < 100 else 0.49}) for row in range(200)
    ]
    values = ["pass"] * 100 + ["fail"] * 100
    with make_project(tmp_path, traces=traces) as project:
        insert_verdicts(project, "judge", values)
        label_drawn_sample(project, sample_size, values)
        report = get_criterion_report(project)
    judge = report.judges["judge"]
    assert [report.pass_rate.value, judge.pass_rate.value, judge.raw_pass_rate] == approx([0.98] * 3)


def test_corrections_on_later_traces_leave_a_census_intact(tmp_path):
    with make_project(tmp_path, traces=0) as project:
        for first_row in (0, 200):
            with open_import_batch(project.db, "traces") as batch_id:
                add_traces(project.db, [make_trace(first_row + row) for row in range(200)], batch_id)
            insert_labels(
                project, "ana", [None] * 200 + ["fail"] if first_row else BALANCED_VALUES,
                selection="targeted" if first_row else None, batch_id=batch_id,
            )  # fmt: skip
        basis = get_criterion_report(project).basis
    assert (basis.selection, basis.labelled, basis.unsampled) == ("known", 200, 200)


def test_format_1_exposure_to_every_trace_covers_only_those_that_could_be_shown(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "frozen/format-1.zip", tmp_path)
    connection = sqlite3.connect(tmp_path / "project/reviewer.db")
    with connection:
        connection.execute("INSERT INTO exposures VALUES ('lead', 0, '2027-01-03')")
        connection.execute("INSERT INTO trace_rows VALUES (81, 'fresh', 'fresh', 0, 1, '{}', 1)")
        connection.executemany(
            "INSERT INTO label_events SELECT NULL, trace, ?, criterion, value, 'adjudication', 'answer',"
            " skipped, unsure, comment, tags, step, seconds, 0, wording, 1, ?, ?, 0"
            " FROM label_events WHERE id = 1",
            [
                ("Lead", "2027-01-02", "before"),
                ("Lead", "2027-01-04", "after"),
                ("cho", "2027-01-04", "other"),
            ],
        )
    [(labelled_key,)] = connection.execute("SELECT trace FROM label_events WHERE id = 1")
    connection.close()
    with open_project(tmp_path / "project") as project:
        assert [is_exposed(project.db, "lead", key) for key in (labelled_key, 81)] == [True, False]
        rows = project.db.fetch_rows("SELECT uid, blind FROM label_events WHERE purpose = 'adjudication'")
    assert dict(rows) == {"before": 1, "after": 0, "other": 1}


def test_format_1_sample_does_not_represent_the_corrected_traces_that_it_could_not_draw(tmp_path):
    with make_project(tmp_path, traces=200) as project:
        insert_verdicts(project, "judge", BALANCED_VALUES)
        insert_labels(project, "editor", BALANCED_VALUES[1:61], selection=None, action="import", blind=False)
        draws = [(key, "all", 0.5) for key in range(101, 201)]
        add_sample(
            project.db, StoredSample(get_timestamp(), 0, {"size": 100}, {"all": [*range(1, 201)]}, draws)
        )
        insert_labels(project, "ana", [None] * 100 + BALANCED_VALUES[100:])
        report = get_criterion_report(project)
    assert (report.judges["judge"].status, report.basis.uncovered) == ("inconclusive", 60)


@pytest.mark.parametrize("scenario", BELOW_THRESHOLD_SCENARIOS)
def test_judge_below_the_threshold_is_not_trusted_in_simulation(tmp_path, scenario):
    assert measure_status_rate(tmp_path, BELOW_THRESHOLD_SCENARIOS[scenario], "trusted", 3) == 0


def test_simulated_project_trusts_good_judge(tmp_path):
    """Without this control, a fault that blocks all trust would pass every scenario above."""
    build_project = partial(build_planned_sample, kappa=0.95, failure_rate=0.5)
    assert measure_status_rate(tmp_path, build_project, "trusted", 3) > 0
