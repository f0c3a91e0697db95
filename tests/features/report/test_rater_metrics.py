"""Inter-rater agreement with tie-breakers, outliers and uneven workloads."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.rating_sheets import build_criterion_report

TRUE_CODES = np.random.default_rng(0).integers(2, size=300)


def flip_codes(rate, seed):
    return TRUE_CODES ^ (np.random.default_rng(seed).random(len(TRUE_CODES)) < rate)


def test_tie_breaker_case_has_expected_figures(cli, shared):
    shutil.copy(shared / "cases/ceiling.csv", "ceiling.csv")
    [criterion] = (
        cli("kappa", "ceiling.csv", "--raters", "ana,ben,cho", "--judge", "judge", "--json")
        .json["criteria"]
        .values()
    )
    [pair], judge = criterion["humans"]["pairs"], criterion["judges"]["judge"]
    assert (pair["traces"], pair["cohen_kappa"]["value"]) == (300, approx(0.8))
    assert (criterion["humans"]["tie_breakers"], criterion["humans"]["outlier_raters"]) == (["cho"], [])
    assert {name: kappa["value"] for name, kappa in judge["raters"].items()} == approx(
        {"ana": 0.633, "ben": 0.633}, abs=0.001
    )
    assert (judge["ceiling"]["value"], judge["ceiling_gap"]["value"]) == approx((0.8, -0.167), abs=0.001)


@pytest.mark.parametrize("spot_check_count", [0, 20, 90])
def test_third_rater_never_costs_the_usual_pair_an_agreement(spot_check_count):
    first, second = flip_codes(0.06, 1), flip_codes(0.06, 2)
    third = np.where(first != second, TRUE_CODES, None)
    spot_checks = np.flatnonzero(first == second)[:spot_check_count]
    third[spot_checks] = 1 - first[spot_checks]
    result = build_criterion_report([first, second, third], values="01")
    assert result.humans.pairs == build_criterion_report([first, second], values="01").humans.pairs


def test_raters_of_a_hard_task_are_not_tie_breakers():
    labels = np.random.default_rng(0).integers(5, size=(4, 400)).astype(object)
    labels[np.arange(400) % 4, np.arange(400)] = None
    assert not build_criterion_report(labels, values=range(5), kind="ordinal").humans.first_two_only


def test_few_careless_labels_barely_move_inter_rater_kappa():
    labels, verdicts = [flip_codes(0.03, seed) for seed in (1, 2, 3)], flip_codes(0.15, 4)
    careless_labels = [*(TRUE_CODES[:15] ^ (np.arange(15) % 3 > 0)), *[None] * 285]
    before, after = (
        build_criterion_report(columns, verdicts, values="01")
        for columns in (labels, [*labels, careless_labels])
    )
    assert after.judges["judge"].ceiling.value == approx(before.judges["judge"].ceiling.value, abs=0.07)
    assert after.judges["judge"].ceiling_gap.high < 0
    assert (before.humans.outlier_raters, after.humans.outlier_raters) == ((), ("r03",))


def test_random_rater_is_named_and_can_be_excluded(cli):
    values = np.array(["fail", "pass"])
    with make_project(Path(), traces=300) as project:
        for seed, (rater, rate) in enumerate({"ana": 0.03, "ben": 0.03, "cy": 0.5}.items(), 1):
            insert_labels(project, rater, values[flip_codes(rate, seed)])
        insert_verdicts(project, "j", values[flip_codes(0.03, 4)])
    before = cli("report", "--json").json["criteria"]["correct"]
    text = " ".join(cli("report").out.split())
    assert before["humans"]["outlier_raters"] == ["cy"] and before["judges"]["j"]["status"] == "inconclusive"
    assert 'exclude_raters = ["cy"]' in text and "fix the rubric" not in text

    Path("rubric.toml").write_text(RUBRIC + '[trust]\nexclude_raters = ["cy", "dan"]\n', encoding="utf-8")
    assert "matches no rater: dan." in cli("report").err
    after = cli("report", "--json").json["criteria"]["correct"]
    assert after["judges"]["j"]["status"] == "trusted"
    assert after["judges"]["j"]["kappa"] == before["judges"]["j"]["kappa_without_outliers"]
    assert after["humans"]["krippendorff_alpha"] == before["humans"]["without_outliers"]["krippendorff_alpha"]
