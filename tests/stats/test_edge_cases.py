"""Edge cases that common statistics libraries handle incorrectly."""

import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.support.builders import make_project
from tests.support.rating_sheets import build_criterion_report, build_judge_report, get_reason_codes

SHEET_ROWS = st.lists(
    st.tuples(*[st.sampled_from("123-")] * 3, st.sampled_from("123-!")), min_size=1, max_size=12
)


def test_kappa_is_undefined_when_all_labels_pass():
    rater_agreement = build_criterion_report(["pppppp"] * 2).humans
    [pair] = rater_agreement.pairs
    for coefficient in (pair.cohen_kappa, rater_agreement.fleiss_kappa, rater_agreement.krippendorff_alpha):
        assert coefficient.value is None and "no failures seen" in coefficient.reason
    for agreement in (pair.agreement, rater_agreement.agreement):
        assert (agreement.value, agreement.low, agreement.high) == approx((1, 0.61, 1), abs=0.005)


def test_high_agreement_on_single_value_is_inconclusive():
    judge = build_judge_report(["p" * 20], "p" * 19 + "f")
    assert (judge.kappa.value, judge.agreement.value, judge.ac1.value) == approx((0, 0.95, 0.947), abs=0.001)
    assert judge.status == "inconclusive" and "too few failures to decide" in judge.reasons[0].text.lower()


def test_unused_value_keeps_its_scale_index():
    [pair] = build_criterion_report(["122445", "124245"], values="12345", kind="ordinal").humans.pairs
    assert pair.weighted_kappa.value == approx(0.667, abs=0.001)


@pytest.mark.parametrize("values", [("low", "mid", "high"), ("8", "9", "10")])
def test_value_order_comes_from_rubric(values):
    columns = [[values[int(index)] for index in indices] for indices in ("001122", "011221")]
    [pair] = build_criterion_report(columns, values=values, kind="ordinal").humans.pairs
    assert pair.weighted_kappa.value == approx(0.571, abs=0.001)


def test_group_agreement_handles_unequal_label_counts():
    rater_agreement = build_criterion_report(["pfpfp", "pfpff", "pff--"]).humans
    assert (rater_agreement.fleiss_kappa.value, rater_agreement.krippendorff_alpha.value) == approx(
        (0.321, 0.429), abs=0.001
    )


def test_blank_cell_is_treated_as_missing():
    assert build_criterion_report(["pfpf-p", "pf-ffp", "-fp-fp"]).humans.krippendorff_alpha.value == 1


def test_failed_verdicts_are_counted_and_not_trusted():
    judge = build_judge_report(["pppppfffff"], "pppppff!!!")
    assert (judge.scored, judge.failed, judge.kappa.value, judge.strict_kappa.value) == (7, 3, 1, approx(0.4))
    assert judge.status != "trusted" and "failed_verdicts" in get_reason_codes(judge)


@pytest.mark.parametrize("raters", [["ppffpf", "ppfffp"], ["ppfffp", "ppffpf"]])
def test_tie_counts_fractionally_for_each_value(raters):
    result = build_criterion_report(raters, "ppffpf")
    assert result.judges["judge"].kappa.value == approx(2 / 3)
    assert result.judges["judge"].confusion == ((2.5, 0.5), (0.5, 2.5))
    assert result.basis.ties == 2


def test_ordinal_gold_is_median_label():
    assert build_judge_report(["15", "25", "51"], "25", values="12345", kind="ordinal").kappa.value == 1
    assert build_judge_report(["1", "3"], "1", values="123", kind="ordinal").confusion == (
        (0.5, 0, 0),
        (0, 0, 0),
        (0.5, 0, 0),
    )


def test_perfect_agreement_has_nonzero_interval_width():
    kappa = build_judge_report(["pf" * 10], "pf" * 10).kappa
    assert kappa.low < 0.8 and kappa.value == kappa.high == 1


def test_small_sample_is_inconclusive_and_constant_judge_has_zero_kappa():
    gold = "p" * 10 + "f" * 6 + "ppff"
    judge = build_judge_report([gold], "p" * 10 + "f" * 6 + "ffpp")
    constant_judge = build_judge_report([gold], "p" * 20)
    assert (judge.kappa.value, judge.status) == (approx(0.583, abs=0.001), "inconclusive")
    assert (constant_judge.agreement.value, constant_judge.kappa.value) == (approx(0.6), 0)


@given(SHEET_ROWS, st.sampled_from(["nominal", "ordinal"]))
def test_metrics_are_finite_and_independent_of_row_order(rows, kind):
    def build_sheet_report(rows):
        *labels, judge = zip(*rows, strict=True)
        return build_criterion_report(labels, judge, values="123", kind=kind, detail=True)

    with np.errstate(all="raise", under="ignore"):
        original_json = json.dumps(
            msgspec.to_builtins(build_sheet_report(rows), enc_hook=str), allow_nan=False
        )
    assert original_json == json.dumps(msgspec.to_builtins(build_sheet_report(rows[::-1]), enc_hook=str))


def test_repeated_label_import_leaves_report_unchanged(cli, tmp_path):
    make_project(tmp_path, traces=20).db.close()
    rows = [
        f"t{index},{rater},correct,{'pass' if index % fail_period else 'fail'}"
        for index in range(20)
        for rater, fail_period in (("a", 2), ("b", 4))
    ]
    (tmp_path / "labels.csv").write_text(
        "\n".join(["trace_id,rater,criterion,value", *rows]), encoding="utf-8"
    )
    reports = []
    for _ in range(2):
        cli("import", "labels.csv")
        reports.append(cli("report", "--json").json)
    assert reports[0] == reports[1] and reports[0]["criteria"]["correct"]["basis"]["labelled"] == 20
