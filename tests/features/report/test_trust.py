"""The trust decision, and the labels and traces that enter a project's report."""

import pytest

from reviewer.core.label import Label
from reviewer.core.trace import Trace
from reviewer.core.verdict import Verdict
from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.store.labels import add_labels
from reviewer.store.selections import add_selections
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace
from tests.support.rating_sheets import build_judge_report, get_reason_codes

GOLD = "pf" * 50
VALUES = ["pass", "fail"] * 50


@pytest.mark.parametrize(
    ("labels", "verdicts", "status", "cause"),
    [
        ([GOLD, GOLD], GOLD, "trusted", "clears_bar"),
        ([GOLD], GOLD, "trusted", "one_rater"),
        ([GOLD[:48]], GOLD[:48], "inconclusive", "few_labels"),
        ([GOLD], "ppff" * 25, "untrusted", "below_bar"),
        ([GOLD, "ppff" * 25], "!" * 100, "rubric_unclear", "raters_disagree"),
        ([GOLD], GOLD[:84] + "!" * 16, "inconclusive", "failed_verdicts"),
        ([GOLD], GOLD[:60] + "!" * 40, "untrusted", "failed_verdicts"),
        ([GOLD], GOLD[:60] + "-" * 40, "inconclusive", "missing_verdicts"),
        ([GOLD], "-" * 100, "inconclusive", "never_run"),
        (["-" * 100], GOLD, "inconclusive", "no_labels"),
        (["p" * 500], "p" * 500, "inconclusive", "one_value"),
        ([GOLD, GOLD, GOLD[:66] + "fp" * 17], GOLD, "inconclusive", "outlier_rater"),
        ([GOLD, GOLD[:78] + "fp" * 11], GOLD, "inconclusive", "raters_below_bar"),
        ([GOLD[:50] + "-" * 50, "-" * 50 + GOLD[50:]], GOLD, "inconclusive", "no_overlap"),
    ],
)
def test_trust_decision_gives_expected_status_and_reason(labels, verdicts, status, cause):
    judge_report = build_judge_report(labels, verdicts)
    assert judge_report.status == status and cause in get_reason_codes(judge_report)


def test_suggested_label_count_is_enough_for_trust():
    verdicts = GOLD[:86] + "fp" * 7
    repeat_count = 1 + -(-build_judge_report([GOLD], verdicts).more_labels // 100)
    assert (
        2 < repeat_count < 6
        and build_judge_report([GOLD * repeat_count], verdicts * repeat_count).status == "trusted"
    )


def test_single_prompt_sample_is_inconclusive():
    judge_report = build_judge_report([GOLD], GOLD, groups=["same"] * 100)
    assert judge_report.status == "inconclusive" and "1 prompt" in judge_report.reasons[0].text


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path, traces=120) as project:
        insert_labels(project, "ana", VALUES)
        insert_verdicts(project, "j", VALUES)
        yield project


def build_project_criterion_report(project, **options):
    return build_report(project, **options).criteria["correct"]


@pytest.mark.parametrize(("skip_count", "status"), [(5, "trusted"), (6, "inconclusive")])
def test_skipped_fraction_above_limit_prevents_trust(project, skip_count, status):
    criterion_hash = project.rubric.get_criterion("correct").content_hash
    add_labels(
        project.db,
        [
            Label(101 + index, "ana", "correct", None, skipped=True, wording=criterion_hash)
            for index in range(skip_count)
        ],
    )
    add_selections(project.db, [(101 + index, "correct") for index in range(skip_count)], "random")
    assert build_project_criterion_report(project).judges["j"].status == status


def test_changed_question_prevents_trust(project):
    (project.directory / "rubric.toml").write_text(RUBRIC.replace("right", "polite"), encoding="utf-8")
    with open_project(project.directory) as reworded_project:
        judge_report = build_project_criterion_report(reworded_project).judges["j"]
    assert (judge_report.status, judge_report.reasons[0].command) == (
        "inconclusive",
        "reviewer reword correct --same-meaning",
    )


def test_agreement_uses_ratings_only_and_adjudication_sets_gold(project):
    insert_labels(project, "ben", ["fail", *VALUES[1:]])
    insert_labels(project, "cho", ["fail"] * 100, purpose="practice")
    insert_labels(project, "ana", ["fail", "fail"], purpose="repeat")
    before = build_project_criterion_report(project, detail=True)
    insert_labels(project, "lead", ["pass"], purpose="adjudication")
    after = build_project_criterion_report(project, detail=True)
    assert (before.basis.ties, after.basis.ties, after.basis.adjudicated) == (1, 0, 1)
    assert after.humans == before.humans and list(after.humans.raters) == ["ana", "ben"]
    assert after.humans.detail["ana"].self_agreement.value == 0.5
    assert after.judges["j"].kappa.value == 1


def test_rater_drift_is_detected(project):
    criterion_hash = project.rubric.get_criterion("correct").content_hash
    values = VALUES[:50] + ["pass"] * 50
    labels = [
        Label(
            index + 1,
            "ben",
            "correct",
            value,
            wording=criterion_hash,
            seconds=4.0,
            at=f"2027-01-01T00:00:00.{index:03}",
        )
        for index, value in enumerate(values)
    ]
    add_labels(project.db, labels)
    rater_reports = build_project_criterion_report(project, detail=True).humans.detail
    assert rater_reports["ben"].change.high < -0.2 and rater_reports["ana"].change.value is None
    assert (rater_reports["ben"].seconds, rater_reports["ben"].leniency.value) == (4, 0.25)


def test_length_and_family_biases_control_for_gold(tmp_path):
    def make_varied_trace(index):
        return make_trace(
            index,
            output="x" * (99 if index % 4 < 2 else 9),
            metadata={"model": "gpt-5" if index % 8 < 4 else "qwen3"},
        )

    with make_project(tmp_path, traces=[make_varied_trace(index) for index in range(200)]) as project:
        insert_labels(project, "ana", VALUES * 2)
        insert_verdicts(project, "gpt-4o", ["pass", "pass", "pass", "fail"] * 50)
        biases = build_project_criterion_report(project, detail=True).judges["gpt-4o"].detail.biases
    assert {bias.kind: (bias.effect.value, bias.clear) for bias in biases} == {
        "length": (0.5, True),
        "family": (0, False),
    }


def test_criterion_population_contains_only_applicable_traces(tmp_path):
    rubric = RUBRIC + '[criteria.better]\nkind = "pairwise"\nquestion = "Which?"\nvalues = ["a", "b"]\n'
    traces = [make_trace(0), make_trace(1), Trace("pair", output_a="a", output_b="b")]
    with make_project(tmp_path, rubric, traces) as project:
        insert_verdicts(project, "j", [Verdict("pass")])
        assert [
            criterion_report.basis.pool for criterion_report in build_report(project).criteria.values()
        ] == [2, 1]
