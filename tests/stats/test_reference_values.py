"""Statistics checked against published values and against other libraries' results."""

import json

import numpy as np
import pytest
from pytest import approx

from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.stats.arrays import make_uniform_design
from reviewer.stats.distributions import (
    compute_normal_quantile,
    compute_t_cdf,
    compute_t_quantile,
    compute_wilson_interval,
)
from reviewer.stats.inter_rater import compute_group_agreement
from reviewer.stats.pass_rate import estimate_rogan_gladen_pass_rate
from tests.support.rating_sheets import build_criterion_report


@pytest.fixture(scope="module")
def get_reference_entries(shared):
    entries = json.loads((shared / "reference-values.json").read_text(encoding="utf-8"))
    return lambda kind: [entry for entry in entries if entry["kind"] == kind]


def assert_reference_values(entry, actual):
    """Assert that each value in both `actual` and `entry` is within tolerance, and return their count."""
    names = actual.keys() & entry["expected"].keys()
    for name in names:
        assert actual[name] == approx(entry["expected"][name], abs=entry["tolerance"][name]), entry["name"]
    return len(names)


def test_cohen_kappa_matches_published_values(get_reference_entries):
    checked_count = 0
    for entry in get_reference_entries("contingency_table"):
        cells = [
            cell for cell, cell_count in np.ndenumerate(entry["data"]["table"]) for _ in range(cell_count)
        ]
        [pair] = build_criterion_report(
            list(zip(*cells, strict=True)), values=range(3), kind="nominal"
        ).humans.pairs
        checked_count += assert_reference_values(
            entry, {"cohen_kappa": pair.cohen_kappa.value, "observed_agreement": pair.agreement.value}
        )
    assert checked_count == 15


def test_fleiss_kappa_and_ac1_match_published_values(get_reference_entries):
    checked_count = 0
    for entry in get_reference_entries("counts_items_by_category"):
        vote_counts = np.array(entry["data"]["counts"])
        actual = compute_group_agreement(make_uniform_design(len(vote_counts)), vote_counts)
        checked_count += assert_reference_values(
            entry, {"fleiss_kappa": actual.fleiss_kappa.value, "ac1": actual.ac1.value}
        )
    assert checked_count == 4


def test_coefficients_with_unequal_rater_counts_match_published_values(get_reference_entries):
    checked_count = 0
    for entry in get_reference_entries("ratings_items_by_rater"):
        columns = list(zip(*entry["data"]["ratings"], strict=True))
        values = sorted({cell for cells in columns for cell in cells} - {None})
        nominal, ordinal = (
            build_criterion_report(columns, values=values, kind=kind).humans
            for kind in ("nominal", "ordinal")
        )
        actual = {
            "alpha_nominal": nominal.krippendorff_alpha.value,
            "alpha_ordinal": ordinal.krippendorff_alpha.value,
            "fleiss_kappa": nominal.fleiss_kappa.value,
            "ac1": nominal.ac1.value,
        }
        checked_count += assert_reference_values(entry, actual)
    assert checked_count == 8


def test_wilson_interval_matches_published_values(get_reference_entries):
    for entry in get_reference_entries("proportion"):
        actual = compute_wilson_interval(entry["data"]["successes"], entry["data"]["n"])
        assert assert_reference_values(entry, {"wilson_low": actual.low, "wilson_high": actual.high}) == 2


def test_new_batch_pass_rate_uses_rogan_gladen_correction():
    gold, verdicts = [1] * 70 + [0] * 30, [True] * 63 + [False] * 7 + [True] * 6 + [False] * 24
    rate = estimate_rogan_gladen_pass_rate(gold, verdicts, [True] * 720 + [False] * 280)
    assert rate.value == approx(0.74285714) and rate.low < 0.7 < 0.8 < rate.high
    assert estimate_rogan_gladen_pass_rate(gold, verdicts, [True] * 100).value == 1
    assert estimate_rogan_gladen_pass_rate(gold, [True] * 100, [True] * 100).value is None


@pytest.mark.parametrize(
    ("df", "expected"), [(1, 12.7062047), (4, 2.7764451), (29, 2.0452296), (1000, 1.9623391)]
)
def test_t_quantiles_match_published_values(df, expected):
    assert compute_t_quantile(0.975, df) == approx(expected)
    assert compute_t_cdf(-expected, df) == approx(0.025)


def test_normal_quantile_matches_published_value():
    assert compute_normal_quantile(0.01) == approx(-2.3263479)


@pytest.mark.parametrize("name", ["pandalm", "summeval"])
def test_real_gold_sets_match_other_libraries(cli, shared, name):
    cli("init", "--from", shared / "data" / name)
    with open_project() as project:
        criteria = build_report(project).criteria
    for criterion, expected in json.loads((shared / "data" / name / "expected.json").read_bytes()).items():
        rater_agreement, judges = criteria[criterion].humans, criteria[criterion].judges
        alpha = expected.get("krippendorff_alpha_ordinal", expected["krippendorff_alpha_nominal"])
        assert rater_agreement.krippendorff_alpha.value == approx(alpha)
        assert rater_agreement.fleiss_kappa.value == approx(expected["fleiss_kappa"])
        kappas = {"|".join(pair.raters): pair.cohen_kappa.value for pair in rater_agreement.pairs}
        if name == "pandalm":
            kappas |= {
                f"{rater}|{judge_name}": kappa.value
                for judge_name, judge in judges.items()
                for rater, kappa in judge.raters.items()
            }
            assert [(judge.status, judge.failed) for judge in judges.values()] == [
                ("untrusted", 25),
                ("untrusted", 0),
            ]
        assert kappas == approx({pair: expected["cohen_kappa"][pair] for pair in kappas})
        for judge, result in expected["alt_test_epsilon_0.2"].items():
            actual = judges[judge].alt_test
            assert {key: getattr(actual, key) for key in result} == approx(result)
