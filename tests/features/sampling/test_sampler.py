"""Stratified sampling, and the weights that samples give to report estimates."""

import numpy as np
import pytest
from pytest import approx

from reviewer.core.verdict import Verdict
from reviewer.features.gold.holdout import record_tuning_access
from reviewer.features.gold.labels import load_gold_labels
from reviewer.features.report.builder import build_report
from reviewer.features.sampling.models import SampleRequest
from reviewer.features.sampling.sampler import create_sample, plan_sample
from reviewer.store.assignments import read_all_third_opinions
from reviewer.store.import_batches import open_import_batch
from reviewer.store.samples import StoredSample, add_sample, read_samples
from reviewer.store.traces import add_traces
from tests.support.builders import insert_labels, insert_verdicts, make_project, make_trace
from tests.support.rating_sheets import get_reason_codes

VERDICTS = ["fail"] * 100 + ["pass"] * 900


@pytest.fixture
def project(tmp_path):
    traces = [
        make_trace(index, metadata={"lang": "fi" if index % 200 == 7 else "en", "retry": index % 10 == 5})
        for index in range(1000)
    ]
    with make_project(tmp_path, traces=traces) as project:
        yield project


def draw_sample(project, size=0, **options):
    return create_sample(project, SampleRequest(size=size, **{"raters": ("ana",)} | options))


def label_traces(project, trace_ids, values=VERDICTS, rater="ana"):
    selected_ids = set(trace_ids)
    insert_labels(
        project, rater, [value if f"t{index}" in selected_ids else None for index, value in enumerate(values)]
    )


def build_criterion_report(project):
    return build_report(project).criteria["correct"]


def count_drawn_by_stratum(plan):
    return {stratum.name: stratum.drawn for stratum in plan.strata}


def test_estimates_are_weighted_to_population(project):
    insert_verdicts(project, "j", VERDICTS)
    strata = {"fail": list(range(1, 101)), "pass": list(range(101, 1001))}
    drawn_traces = [(key, name, 10 / len(keys)) for name, keys in strata.items() for key in keys[:10]]
    add_sample(project.db, StoredSample("", 0, {}, strata, drawn_traces))
    insert_labels(project, "ana", ["pass"] * 2 + ["fail"] * 8 + [None] * 90 + ["pass"] * 9 + ["fail"])
    report = build_criterion_report(project)
    assert (report.pass_rate.value, report.judges["j"].pass_rate.value) == approx((0.83, 0.83))
    assert report.judges["j"].kappa.value == approx(0.534, abs=0.001)


def test_verdict_strata_are_default_and_improve_precision(project):
    assert not plan_sample(project, SampleRequest(size=100)).stratified_on
    insert_verdicts(project, "j", VERDICTS)
    plan = plan_sample(project, SampleRequest(size=100))
    assert count_drawn_by_stratum(plan) == {"judged fail": 25, "judged pass": 75}
    assert plan.precision[0].margin < plan.precision[0].uniform_margin
    assert not plan_sample(project, SampleRequest(size=100, uniform=True)).stratified_on
    assert not read_samples(project.db)


def test_score_and_disagreement_strata_require_large_enough_sample(project):
    insert_verdicts(project, "j", [Verdict(value, index / 1000) for index, value in enumerate(VERDICTS)])
    insert_verdicts(project, "k", VERDICTS[:950] + ["fail"] * 50)
    plan = plan_sample(project, SampleRequest(size=200))
    assert plan.stratified_on == (
        "the verdict of j on correct",
        "disagreement between judges",
        "the score of j",
    )
    assert min(count_drawn_by_stratum(plan_sample(project, SampleRequest(size=20))).values()) >= 3


def test_seed_determines_draw_regardless_of_import_order(tmp_path):
    def draw_trace_ids(directory_name, numbers, seed):
        with make_project(
            tmp_path / directory_name, traces=[make_trace(index) for index in numbers]
        ) as project:
            return draw_sample(project, 10, seed=seed).traces

    assert (
        draw_trace_ids("a", range(50), 1)
        == draw_trace_ids("b", range(49, -1, -1), 1)
        != draw_trace_ids("c", range(50), 2)
    )


def test_weights_stay_valid_across_rounds_with_different_designs(project):
    first_ids = draw_sample(project, 60, by=("retry",)).traces
    label_traces(project, first_ids)
    initial_pass_rate = build_criterion_report(project).pass_rate
    insert_verdicts(project, "j", VERDICTS)
    second_ids = draw_sample(project, 150).traces
    assert (
        not set(first_ids) & set(second_ids)
        and build_criterion_report(project).pass_rate == initial_pass_rate
    )
    label_traces(project, np.random.default_rng(0).permutation(second_ids)[:100])
    report = build_criterion_report(project)
    assert report.pass_rate.value == approx(0.9) and report.basis.waiting == 50
    assert sum(
        trace.weight for trace in load_gold_labels(project, project.rubric.get_criterion("correct"))
    ) == approx(1000)


def test_unlabelled_stratum_prevents_trust(project):
    values = ["fail", "pass"] * 500
    insert_verdicts(
        project, "j", [Verdict(value, escalated=index < 200) for index, value in enumerate(values)]
    )
    plan = draw_sample(project, 100, escalated=True)
    assert all(int(trace_id[1:]) < 200 for trace_id in plan.traces)
    label_traces(project, plan.traces, values)
    assert get_reason_codes(build_criterion_report(project).judges["j"])[0] == "uncovered"
    label_traces(project, draw_sample(project, 60).traces, values)
    assert build_criterion_report(project).judges["j"].status == "trusted"


def test_later_imports_are_unsampled_until_next_round(project):
    label_traces(project, draw_sample(project, 50).traces)
    initial_report = build_criterion_report(project)
    with open_import_batch(project.db, "later") as batch_id:
        add_traces(project.db, [make_trace(index) for index in range(1000, 2000)], batch_id)
    updated_report = build_criterion_report(project)
    assert (updated_report.basis.pool, updated_report.basis.unsampled, updated_report.pass_rate) == (
        1000,
        1000,
        initial_report.pass_rate,
    )
    plan = draw_sample(project, 50)
    assert count_drawn_by_stratum(plan)["imported later"] == 50
    label_traces(project, plan.traces, ["fail"] * 2000)
    assert build_criterion_report(project).pass_rate.value == approx(initial_report.pass_rate.value / 2)


def test_large_stratum_with_two_labels_is_inconclusive(project):
    values = ["fail", "pass"] * 500
    insert_verdicts(project, "j", values)
    strata = {"old": list(range(1, 201)), "new": list(range(201, 1001))}
    drawn_traces = [(key, "old" if key <= 200 else "new", 0.5) for key in range(1, 251)]
    add_sample(project.db, StoredSample("", 0, {}, strata, drawn_traces))
    insert_labels(project, "ana", values[:202])
    assert build_criterion_report(project).judges["j"].status == "inconclusive"
    insert_labels(project, "ana", [None] * 202 + values[202:250])
    assert build_criterion_report(project).judges["j"].status == "trusted"


def test_manual_selection_does_not_change_estimates(project):
    insert_verdicts(project, "j", VERDICTS)
    insert_labels(project, "ana", ["pass"] * 20 + [None] * 900 + ["pass"] * 30)
    initial_kappa = build_criterion_report(project).judges["j"].kappa
    draw_sample(project, picked=("t0", "t500", "t501"))
    label_traces(project, ["t500", "t501"], ["fail"] * 1000)
    report = build_criterion_report(project)
    assert report.judges["j"].kappa == initial_kappa
    assert (report.basis.hand_picked.traces, report.basis.hand_picked.matched) == (2, {"j": 0})


def test_sampling_fully_labelled_population_does_not_change_report(project):
    insert_verdicts(project, "j", VERDICTS)
    insert_labels(project, "old", VERDICTS[20:] + ["fail"] * 20)
    initial_judge_reports = build_criterion_report(project).judges
    plan = draw_sample(project, 30, raters=("ana", "ben"))
    assert len(plan.traces) == 30 and not plan.stratified_on
    assert build_criterion_report(project).judges == initial_judge_reports


def test_metadata_signal_and_cluster_strata_are_covered(project):
    def plan_stratum_counts(**options):
        return count_drawn_by_stratum(plan_sample(project, SampleRequest(size=20, **options)))

    assert plan_stratum_counts(by=("lang",))["lang=fi"] >= 1
    assert plan_stratum_counts(favour_signals=True)["flagged"] == 8
    assert min(plan_stratum_counts(clusters=3).values()) >= 1


def test_third_rater_is_excluded_from_agreement_with_two_plus_one_overlap(project):
    trace_ids = draw_sample(project, 30, raters=("ana", "ben", "cho"), overlap="2+1").traces
    third_rater_assignments = read_all_third_opinions(project.db)
    for rater in ("ana", "ben", "cho"):
        values = [
            "fail" if (index + 1, rater) in third_rater_assignments else value
            for index, value in enumerate(["pass", "fail"] * 500)
        ]
        label_traces(project, trace_ids, values, rater)
    rater_agreement = build_criterion_report(project).humans
    assert rater_agreement.first_two_only and rater_agreement.krippendorff_alpha.value == 1


def test_sample_command_previews_draws_and_exhausts_population(project, cli):
    assert "Would draw 30" in cli("sample", 30, "--dry-run").out
    cli_result = cli("sample", 30, "--raters", "ana, ben", "--json")
    assert len(cli_result.json["traces"]) == 30 and "reviewer label --as ana" in cli_result.err
    assert "Only 970" in cli("sample", 5000, "--raters", "ana").out
    assert "no trace left" in cli("sample", 1, "--raters", "ana", code=2).err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("30", "--raters"),
        ("--raters ana", "Give either N"),
        ("30 --raters ana --by language", "lang"),
        ("30 --raters ana --overlap 2+1", "2+1"),
        ("30 --raters ana --judge nobody", "Unknown judge"),
        ("30 --raters ana --escalated", "No trace was escalated"),
        ("--raters ana --pick t9999", "t9999"),
    ],
)
def test_invalid_request_stores_nothing(project, cli, arguments, expected_message):
    assert expected_message in cli("sample", *arguments.split(), code=2).err
    assert not read_samples(project.db)


def test_plan_gives_the_labels_that_a_decision_needs(project, cli):
    insert_verdicts(project, "judge", VERDICTS)
    [budget] = plan_sample(project, SampleRequest(size=100)).budget
    assert [(count.kappa, count.traces) for count in budget.needed] == [(0.7, 1100), (0.75, 470), (0.8, 270)]
    assert (budget.minority_fraction, budget.scored, budget.scored_total) == (0.1, 100, 100)
    assert "1,100" in cli("sample", 100, "--dry-run").out


def test_test_only_sample_is_scored_in_full_for_a_judge_stored_after_tuning(project, cli):
    record_tuning_access(project, "correct", "judge")
    insert_verdicts(project, "judge", VERDICTS)
    assert 30 < plan_sample(project, SampleRequest(size=100)).budget[0].scored < 70
    assert "--test-only" in cli("sample", 100, "--dry-run").out
    plan = cli("sample", 100, "--raters", "ana", "--test-only", "--json").json
    label_traces(project, plan["traces"])
    judge = build_criterion_report(project).judges["judge"]
    assert (plan["budget"][0]["scored"], judge.scored, judge.status) == (100, 100, "trusted")
    assert judge.pass_rate.value == approx(0.9)
