"""Tests of tuning from stored verdicts, without model calls."""

import random
import shutil
import statistics

import pytest

from reviewer.config.parser import read_rubric
from reviewer.features.gold.holdout import get_dataset_split
from reviewer.features.project.project import open_project
from reviewer.store.samples import read_holdout_accesses
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace
from tests.support.tuning import COMMENTED_RUBRIC, get_judge_reports, make_scored_project, run_tune


def make_rubric(kind, values):
    return f'[criteria.correct]\nkind = "{kind}"\nquestion = "Well?"\nvalues = {values}\n'


def add_noise(true_values, values, keep_probability, seed):
    """Keep each of `true_values` with `keep_probability`, and otherwise draw uniformly from `values`."""
    rng = random.Random(seed)
    return [value if rng.random() < keep_probability else rng.choice(values) for value in true_values]


def test_summeval_tuning_reaches_target_kappa_without_api_key(cli, shared):
    cli("init", "--from", shutil.copytree(shared / "data" / "summeval", "gold"))
    criteria = cli("tune", "gpt-4o", "--json").json["criteria"].values()
    assert statistics.mean(result["after"]["value"] for result in criteria) >= 0.58
    assert {result["outcome"] for result in criteria} == {"better"}


def test_rubric_changes_only_on_accept_and_test_evaluation_counts_once(cli, tmp_path):
    make_scored_project(tmp_path)
    initial_reports, result = get_judge_reports(cli), run_tune(cli, "lenient")
    assert (result["outcome"], result["candidate"]) == ("better", "lenient with a fitted threshold")
    assert 0.7 < result["change"]["cuts"][0] < 0.77 and result["after"]["value"] > 0.8
    assert run_tune(cli, "lenient") == result == run_tune(cli, "lenient", "--budget", "77")
    assert (tmp_path / "rubric.toml").read_text() == COMMENTED_RUBRIC
    assert get_judge_reports(cli) == {
        name: report | {"looks_at_test": 1} for name, report in initial_reports.items()
    }

    assert "+[judges.lenient-tuned]" in cli("tune", "lenient", "--accept").out
    assert (tmp_path / "rubric.toml").read_text().startswith(COMMENTED_RUBRIC)
    get_judge_reports(cli)
    tuned_report = get_judge_reports(cli)["lenient-tuned"]
    assert (tuned_report["scored_on"], tuned_report["scored"], tuned_report["looks_at_test"]) == (
        "test",
        result["test_traces"],
        1,
    )
    assert tuned_report["kappa"]["value"] == pytest.approx(result["after"]["value"])
    assert cli("judge", "lenient-tuned", "--json").json["judged"] == 0


def test_fit_ignores_test_labels_and_worse_candidate_is_not_accepted(cli, tmp_path):
    make_scored_project(tmp_path)
    first_result = run_tune(cli, "lenient")
    verdict_values = [
        row.split(",")[3] for row in cli("export", "verdicts").out.splitlines() if ",lenient," in row
    ]
    test_values = [
        value if get_dataset_split(make_trace(index).group_hash) == "test" else None
        for index, value in enumerate(verdict_values)
    ]
    with open_project(tmp_path) as project:
        insert_labels(project, "ana", test_values, revision=2)
    second_result = run_tune(cli, "lenient")
    cli("tune", "lenient", "--accept")
    assert (second_result["change"], second_result["outcome"]) == (first_result["change"], "worse")
    assert (tmp_path / "rubric.toml").read_text() == COMMENTED_RUBRIC


def test_lenient_scale_is_remapped_and_exact_judge_is_unchanged(cli, tmp_path):
    true_values = [1 + index % 4 for index in range(120)]
    with make_project(tmp_path, make_rubric("ordinal", [1, 2, 3, 4, 5]), 120) as project:
        insert_labels(project, "ana", true_values)
        insert_verdicts(project, "lenient", [value + 1 for value in true_values])
        insert_verdicts(project, "exact", true_values)
    assert run_tune(cli, "lenient", "--member", "lenient")["after"]["value"] == 1
    exact_result = run_tune(cli, "exact", "--accept")
    assert (exact_result["outcome"], exact_result["candidate"], exact_result["looks_at_test"]) == (
        "no_clear_difference",
        "",
        1,
    )
    assert not read_rubric(tmp_path / "rubric.toml").judges


@pytest.mark.parametrize(("kind", "values"), [("nominal", ["x", "y", "z"]), ("pairwise", ["a", "b", "tie"])])
def test_panel_outperforms_members_on_unordered_scales(cli, tmp_path, kind, values):
    true_values = add_noise([None] * 400, values, 0, 9)
    output_fields = {"output": "", "output_a": "A", "output_b": "B"} if kind == "pairwise" else {}
    with make_project(
        tmp_path, make_rubric(kind, values), [make_trace(index, **output_fields) for index in range(400)]
    ) as project:
        insert_labels(project, "ana", true_values)
        for seed in range(5):
            insert_verdicts(
                project, f"j{seed}", ["error", None, *add_noise(true_values, values, 0.65, seed)[2:]]
            )
    result = run_tune(cli, "j0", "--accept")
    assert result["outcome"] == "better"
    assert get_judge_reports(cli)["j0-tuned"]["kappa"]["value"] == pytest.approx(
        result["after"]["value"], abs=0.02
    )
    if kind == "pairwise":
        rows = result["change"]["distributions"]["j0"]
        assert (rows["a"]["a"], rows["tie"]["a"]) == (rows["b"]["b"], rows["tie"]["b"]), "no position bias"


def test_cascade_escalates_uncertain_traces_to_raters(cli, tmp_path):
    make_scored_project(tmp_path)
    result = run_tune(cli, "lenient", "--hand-over", "0.25")
    low, high = result["change"]["unsure"]
    assert low < 0.735 < high and 0 < result["hand_over"]["share"] < 0.35
    assert result["hand_over"]["kappa"]["value"] > result["after"]["value"]
    assert "Escalated to raters" in cli("tune", "lenient", "--accept").out
    assert read_rubric(tmp_path / "rubric.toml").judges["lenient-tuned"].escalate_to == "people"
    cascade = get_judge_reports(cli)["lenient-tuned"]["cascade"]
    assert cascade["decided_share"]["value"] == pytest.approx(1 - result["hand_over"]["share"])
    assert run_tune(cli, "lenient-tuned")["before"] == result["after"]


def test_imported_probe_regression_is_reported(cli, tmp_path):
    true_values = add_noise([None] * 200, ["fail", "pass"], 0, 1)
    with make_project(tmp_path, RUBRIC, 200) as project:
        insert_labels(project, "ana", true_values)
        for probe in ("", "verbosity"):
            insert_verdicts(project, "weak", add_noise(true_values, ["fail", "pass"], 0.3, 2), probe=probe)
            insert_verdicts(project, "swayed", ["pass"] * 200 if probe else true_values, probe=probe)
    assert run_tune(cli, "weak")["probes"]["worse"] == ["verbosity"]
    assert "a probe got worse" in cli("tune", "weak").out


def test_rules_judge_is_probed_by_default_and_combined_only_with_runnable_judges(cli, tmp_path):
    rules = '[judges.checks]\nprovider = "rules"\nrequired_text = ["refund", "sorry"]\n'
    traces = [
        make_trace(index, output=("No.", "A refund.", "Sorry, a refund.")[index % 3]) for index in range(60)
    ]
    true_values = ["pass" if index % 3 else "fail" for index in range(60)]
    with make_project(tmp_path, RUBRIC + rules, traces) as project:
        insert_labels(project, "ana", true_values)
        insert_verdicts(project, "imported", true_values)
    assert "reviewer judge checks" in cli("tune", "checks", code=2).err
    cli("judge", "checks")
    result = run_tune(cli, "checks")
    assert (result["change"]["weights"], result["after"]["value"], result["probes"]["worse"]) == (
        {"checks": 1},
        1,
        [],
    )
    assert set(get_judge_reports(cli)) == {"checks", "imported"}


def test_rater_disagreements_are_clustered_from_dev_split_only(cli, tmp_path):
    splits = [get_dataset_split(make_trace(index).group_hash) for index in range(90)]
    with make_project(tmp_path, RUBRIC, 90) as project:
        insert_labels(project, "ana", ["fail" if index % 9 == 0 else "pass" for index in range(90)])
        insert_verdicts(project, "judge", ["pass"] * 90)
        for remainder, comment in enumerate(("", "rounded price", "curt greeting")):
            for split in ("dev", "test"):
                label_values = [
                    ("fail" if remainder else "pass")
                    if index % 3 == remainder and splits[index] == split
                    else None
                    for index in range(90)
                ]
                insert_labels(project, "ben", label_values, comment=comment if split == "dev" else "SECRET")
    analysis = run_tune(cli, "judge")["raters"]
    assert {"price, rounded", "curt, greeting"} <= {cluster["name"] for cluster in analysis["themes"]}
    assert "price, rounded" in analysis["guidance"] and "secret" not in cli("tune", "judge").out.lower()


def test_usage_errors_include_remedy(cli, tmp_path):
    make_scored_project(tmp_path, trace_count=12)
    assert "reviewer sample" in cli("tune", "lenient", code=2).err
    assert "Did you mean 'lenient'" in cli("tune", "lenent", code=2).err
    assert "Choose from: correct" in cli("tune", "lenient", "--criterion", "tone", code=2).err
    error = cli("tune", "lenient", "--restore", "3", code=2).err
    assert "has no entry 3" in error and "reviewer versions lenient --restore" in error


def test_dry_run_without_calls_says_so_and_suggests_no_run(cli, tmp_path):
    make_scored_project(tmp_path, trace_count=40)
    dry_run = cli("tune", "lenient", "--dry-run")
    assert "makes no call" in dry_run.out and not dry_run.err
    assert cli("tune", "lenient", "--dry-run", "--json").json["calls"] == 0


def test_tuning_revised_imported_judge_counts_as_test_evaluation(cli, tmp_path):
    def count_test_accesses():
        with open_project() as project:
            return sum(
                (access.kind, access.judge) == ("test", "noise")
                for access in read_holdout_accesses(project.db)
            )

    make_scored_project(tmp_path, 60)
    cli("tune", "noise")
    assert count_test_accesses() == 0
    with open_project() as project:
        insert_verdicts(project, "noise", ["pass", "fail"] * 30)
    cli("tune", "noise")
    assert count_test_accesses() == 1
