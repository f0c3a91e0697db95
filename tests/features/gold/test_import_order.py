"""Imported labels beside traces that were imported after them."""

from pathlib import Path

import pytest
from pytest import approx

from tests.support.builders import RUBRIC

# (verdict, label) pairs. The judge has a kappa of 0.84 on the sheet, and of 0.59 on the whole pool.
FLAGGED_SHEET = (
    [("fail", "fail")] * 69 + [("fail", "pass")] * 6 + [("pass", "fail")] * 6 + [("pass", "pass")] * 69
)


@pytest.fixture(autouse=True)
def initialize_project(cli):
    Path("rubric.toml").write_text(RUBRIC, encoding="utf-8")
    cli("init")


def import_sheet(cli, prefix, rows, *options):
    lines = [
        f"{prefix}{index},Q {prefix}{index},A,{verdict},{label}"
        for index, (verdict, label) in enumerate(rows)
    ]
    Path(f"{prefix}.csv").write_text("\n".join(["id,input,output,gpt,ana", *lines]), encoding="utf-8")
    cli("import", f"{prefix}.csv", "--raters", "ana", "--judge", "gpt", "--criterion", "correct", *options)


def get_report_after_round_trip(cli, monkeypatch):
    """Return the criterion's report, after checking that a copy made from a gold set has the same."""
    report = cli("report", "--json").json["criteria"]["correct"]
    cli("export", "gold", "-o", "gold")
    Path("copy").mkdir()
    monkeypatch.chdir("copy")
    cli("init", "--from", "../gold")
    assert cli("report", "--json").json["criteria"]["correct"] == report
    return report


@pytest.mark.parametrize("options", [(), ("--selection", "random")])
def test_flagged_sheet_imported_before_its_pool_is_not_trusted(cli, monkeypatch, options):
    import_sheet(cli, "sheet", FLAGGED_SHEET, *options)
    import_sheet(cli, "pool", [("pass", "")] * 850)
    judge = get_report_after_round_trip(cli, monkeypatch)["judges"]["gpt"]
    assert (judge["status"], judge["reasons"][0]["cause"]) == ("inconclusive", "unrepresentative")
    assert "its kappa is 0.59" in judge["reasons"][0]["text"]
    assert judge["reasons"][0]["command"] == "reviewer sample 50 --raters ana"


@pytest.mark.parametrize(
    ("sheet", "later_fail_count"), [(FLAGGED_SHEET, 300), ([("fail", "fail"), ("pass", "pass")] * 150, 120)]
)
def test_census_stays_trusted_if_later_verdicts_cast_no_doubt(cli, sheet, later_fail_count):
    import_sheet(cli, "sheet", sheet)
    import_sheet(cli, "pool", [("fail", "")] * later_fail_count + [("pass", "")] * (600 - later_fail_count))
    assert "can be trusted on correct, except for 600 unsampled traces" in " ".join(cli("report").out.split())


def test_random_labels_of_two_imports_are_weighted_by_their_own_rates(cli, monkeypatch):
    unlabelled_rows = [("fail", ""), ("pass", "")]
    import_sheet(
        cli, "old", [("fail", "fail"), ("pass", "pass")] * 100 + unlabelled_rows * 50, "--selection", "random"
    )
    import_sheet(
        cli, "new", [("fail", "pass"), ("pass", "pass")] * 5 + unlabelled_rows * 345, "--selection", "random"
    )
    report = get_report_after_round_trip(cli, monkeypatch)
    assert report["pass_rate"]["value"] == approx((150 + 700) / 1000)
    assert report["judges"]["gpt"]["status"] != "trusted"


def test_sample_from_a_pool_of_targeted_traces_supports_no_trust(cli):
    import_sheet(cli, "sheet", FLAGGED_SHEET, "--selection", "targeted")
    cli("sample", "150", "--raters", "ana")
    judge = cli("report", "--json").json["criteria"]["correct"]["judges"]["gpt"]
    assert (judge["status"], judge["reasons"][0]["cause"]) == ("inconclusive", "targeted")
    assert judge["reasons"][0]["command"].startswith("reviewer import FILE")


def test_verdict_weights_outlive_an_update_of_the_verdicts(cli, monkeypatch):
    rows = [*FLAGGED_SHEET, *[("pass", "")] * 850]
    import_sheet(cli, "pool", rows, "--selection", "random")
    updated_rows = [("pass" if index % 2 else "fail", label) for index, (_, label) in enumerate(rows)]
    import_sheet(cli, "pool", updated_rows, "--update")
    report = get_report_after_round_trip(cli, monkeypatch)
    assert report["pass_rate"]["value"] == approx((6 + 925 * 69 / 75) / 1000)
