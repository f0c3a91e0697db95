"""The blend, pruning, cascades with an error limit, and the ranking of label errors."""

import shutil

import numpy as np
import pytest
from scipy.stats import beta

from reviewer.features.gold.labels import load_gold_labels
from reviewer.features.project.project import open_project
from reviewer.features.tuning.label_errors import rank_label_errors
from reviewer.stats.blend import fit_blend
from reviewer.stats.selective import calibrate_min_confidence
from tests.features.tuning.test_panel_tuner import add_noise, make_rubric
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.tuning import get_judge_reports, make_scored_project, run_tune

VALUES = ["fail", "pass"]


def make_panel_project(project_directory, trace_count):
    gold = add_noise([None] * trace_count, VALUES, 0, 9)
    with make_project(project_directory, RUBRIC, trace_count) as project:
        insert_labels(project, "ana", gold)
        for seed in range(3):
            insert_verdicts(project, f"j{seed}", add_noise(gold, VALUES, 0.65, seed))
        insert_verdicts(project, "j2-copy", add_noise(gold, VALUES, 0.65, 2))
        insert_verdicts(project, "noise", add_noise(gold, VALUES, 0, 5))
        insert_verdicts(project, "constant", ["pass"] * trace_count)


def test_blend_smooths_counts_and_leaves_out_a_traces_group():
    verdicts = np.array([[0], [0], [0], [1], [-2]])
    gold = np.array([[1, 0], [1, 0], [0.5, 0.5], [0, 1], [0, 1]])
    blend = fit_blend(verdicts, gold, np.ones(5), np.array([0, 0, 1, 2, 3]))
    assert blend.prior == pytest.approx([0.5, 0.5])
    assert blend.distributions[0, :, 0] == pytest.approx([(2.5 + 4.25) / 8, 0.75 / 6, 2.5 / 6])
    assert blend.probabilities[0, 0] == pytest.approx(0.5 + blend.weights[0] * ((0.5 + 4.25) / 6 - 0.5))


def test_blend_follows_sampling_weights_at_any_scale():
    verdicts, gold = np.zeros((200, 1), np.int64), np.eye(2)[[0, 1] * 100]
    priors = [
        fit_blend(verdicts, gold, gold @ [1, 9] * scale, np.arange(200)).prior[0] for scale in (1, 1000)
    ]
    assert priors[0] == pytest.approx(priors[1]) == pytest.approx(0.1, abs=0.01)


def test_blend_prunes_useless_judges_and_is_validated_against_the_scale(cli, tmp_path):
    make_panel_project(tmp_path, 400)
    result = run_tune(cli, "j0", "--accept")
    assert list(result["change"]["weights"]) == ["j0", "j1", "j2"] and result["difference"]["value"] > 0
    rubric_path = tmp_path / "rubric.toml"
    rubric_path.write_text(rubric_path.read_text().replace("prior = {fail", "prior = {bad"))
    assert "prior must have the keys" in cli("judge", "j0-tuned", code=2).err


@pytest.mark.parametrize("max_error", [0.05, 0.1])
def test_threshold_is_the_order_statistic_that_the_beta_quantile_allows(max_error):
    rng = np.random.default_rng(0)
    confidences = rng.random(200)
    errors = (rng.random(200) > 0.5 + confidences / 2).astype(float)
    allowed_count = max(count for count in range(200) if beta.ppf(0.95, count + 1, 200 - count) <= max_error)
    expected = np.sort(confidences[errors > 0])[-allowed_count - 1]
    assert calibrate_min_confidence(confidences, errors, np.ones(200), np.arange(200), max_error) == expected
    repeated_columns = (
        np.repeat(column, 4) for column in (confidences, errors, np.ones(200), np.arange(200))
    )
    assert calibrate_min_confidence(*repeated_columns, max_error) == expected, "copies are no more evidence"


def test_cascade_is_trusted_for_the_share_that_it_decides_alone(cli, tmp_path):
    make_panel_project(tmp_path, 800)
    result = run_tune(cli, "j0", "--max-error", "0.04", "--accept")
    reports = get_judge_reports(cli)
    cascade = reports["j0-tuned"]["cascade"]
    assert (reports["j0"]["status"], reports["j0-tuned"]["status"]) == ("inconclusive", "trusted")
    assert 0.5 < cascade["decided_share"]["value"] < 0.95
    assert cascade["error_rate"]["value"] < cascade["guaranteed_error_rate"] <= 0.04
    assert cascade["guaranteed_error_rate"] == pytest.approx(result["cascade"]["guaranteed_error_rate"])
    assert reports["j0-tuned"]["looks_at_test"] == 1
    text = " ".join(cli("report").out.split())
    assert "that it decides alone" in text and "of true failures pass unseen" in text
    assert run_tune(cli, "j0-tuned")["change"]["max_error"] == 0.04, "tuning again keeps the limit"


def test_cascade_on_scores_needs_enough_labels(cli, tmp_path):
    make_scored_project(tmp_path)
    assert run_tune(cli, "lenient", "--max-error", "0.03")["change"]["min_confidence"] > 0
    result = run_tune(cli, "lenient", "--max-error", "0.01")
    assert not result["candidate"] and "at least 299 independent" in result["notes"][0]
    assert "Choose one" in cli("tune", "lenient", "--max-error", "0.1", "--hand-over", "0.1", code=2).err


def test_cascade_with_error_limit_is_accepted_even_if_its_overall_kappa_is_lower(cli, shared):
    cli("init", "--from", shutil.copytree(shared / "data" / "agentprocessbench", "gold"))
    tuning = cli("tune", "GPT-5.2", "--max-error", "0.15", "--accept", "--json").json
    assert (tuning["criteria"]["outcome"]["outcome"], tuning["accepted"]) == ("worse", True)


def test_no_error_rate_is_guaranteed_from_labels_of_unknown_selection(cli, tmp_path):
    true_values = add_noise([None] * 300, VALUES, 0, 9)
    with make_project(tmp_path, RUBRIC, 300) as project:
        insert_labels(project, "ana", true_values[:200], selection=None, action="import")
        for seed in range(3):
            insert_verdicts(project, f"j{seed}", add_noise(true_values, VALUES, 0.7, seed))
    result = run_tune(cli, "j0", "--max-error", "0.1")
    assert not result["candidate"] and "--selection random" in result["notes"][0]
    assert run_tune(cli, "j0", "--hand-over", "0.4", "--accept")["cascade"] is None
    assert get_judge_reports(cli)["j0-tuned"]["cascade"] is None


def test_blend_escalates_at_most_the_requested_fraction(cli, tmp_path):
    make_panel_project(tmp_path, 400)
    result = run_tune(cli, "j0", "--hand-over", "0.3")
    assert 0.1 < result["hand_over"]["share"] < 0.4
    assert result["hand_over"]["kappa"]["value"] > result["after"]["value"]


@pytest.mark.parametrize(("kind", "values"), [("binary", VALUES), ("ordinal", [1, 2, 3, 4])])
def test_planted_label_errors_are_ranked_first(tmp_path, kind, values):
    true_values = [values[0], values[-1]] * 3 + add_noise([None] * 144, values, 0, 1)
    with make_project(tmp_path, make_rubric(kind, values), 150) as project:
        insert_labels(project, "ana", [values[-1], values[0]] * 3 + true_values[6:])
        for seed in range(5):
            insert_verdicts(project, f"j{seed}", add_noise(true_values, values, 0.85, seed + 2))
    with open_project(tmp_path) as project:
        criterion = project.rubric.criteria["correct"]
        ranking = rank_label_errors(project, criterion, load_gold_labels(project, criterion), {})
    assert {label.id for label in ranking[:8]} >= {f"t{index}" for index in range(6)}
