"""The report's estimators on synthetic ratings."""

import numpy as np
import pytest
from pytest import approx
lazy from scipy.stats import beta, rankdata, spearmanr
lazy from sklearn.metrics import cohen_kappa_score

from reviewer.core.criterion import Criterion
from reviewer.features.report.builder import build_report_from_columns
from reviewer.stats.bootstrap import Posterior
from reviewer.stats.distributions import compute_beta_quantile
from tests.support.rating_sheets import build_criterion_report, build_judge_report

TRUE_CODES = np.random.default_rng(0).integers(2, size=400)


def add_noise(true_codes, noise_rate, seed, class_count=2):
    """Replace each code in `truth` by a uniformly random one with probability `noise_rate`."""
    rng = np.random.default_rng(seed)
    return np.where(
        rng.random(len(true_codes)) < noise_rate, rng.integers(class_count, size=len(true_codes)), true_codes
    )


def get_interval_width(estimate):
    return estimate.high - estimate.low


def test_ordinal_metrics_match_scipy_and_scikit_learn():
    true_codes = np.random.default_rng(1).integers(5, size=200)
    first, second, verdicts = (add_noise(true_codes, 0.3, seed, 5) for seed in (2, 3, 4))
    options = {"values": range(5), "kind": "ordinal", "detail": True}
    one_rater_report = build_judge_report([first], verdicts, **options)
    two_rater_report = build_judge_report([first, second], verdicts, **options)

    def compute_reference_kappa(first_codes, second_codes):
        return cohen_kappa_score(first_codes, second_codes, labels=range(5), weights="quadratic")

    assert one_rater_report.kappa.value == approx(compute_reference_kappa(first, verdicts))
    assert one_rater_report.detail.spearman.value == approx(spearmanr(first, verdicts).statistic)
    assert one_rater_report.detail.leniency.value == approx((verdicts - first).mean())
    assert one_rater_report.detail.mean_error.value == approx(abs(verdicts - first).mean())
    expected_gap = (
        compute_reference_kappa(first, verdicts) + compute_reference_kappa(second, verdicts)
    ) / 2 - compute_reference_kappa(first, second)
    assert two_rater_report.ceiling_gap.value == approx(expected_gap)


def test_per_value_rates_match_confusion_counts():
    judge = build_judge_report(["ffffpppppp"], "fffpffpppp", detail=True)
    assert (judge.catch_rate.value, judge.false_alarm_rate.value) == approx((3 / 4, 2 / 6))
    assert judge.detail.by_value["f"].precision.value == approx(3 / 5)


@pytest.mark.parametrize("rater_count", [3, 12])
def test_inter_rater_kappa_is_pair_mean_in_small_and_large_teams(rater_count):
    labels = [add_noise(TRUE_CODES, 0.2, seed) for seed in range(1, rater_count + 1)]
    result = build_criterion_report(labels, add_noise(TRUE_CODES, 0.4, 99), values="01")
    judge = result.judges["judge"]
    mean_pair_kappa = np.mean([pair.cohen_kappa.value for pair in result.humans.pairs])
    assert judge.ceiling.value == approx(mean_pair_kappa, abs=0.002)
    mean_judge_kappa = np.mean([kappa.value for kappa in judge.raters.values()])
    assert judge.ceiling_gap.value == approx(mean_judge_kappa - mean_pair_kappa, abs=0.002)
    assert judge.ceiling_gap.high < 0


def test_duplicate_prompts_do_not_narrow_interval():
    gold, verdicts = TRUE_CODES[:60], add_noise(TRUE_CODES[:60], 0.3, 1)
    original_report = build_judge_report([gold], verdicts, values="01")
    duplicated_report = build_judge_report(
        [np.tile(gold, 5)], np.tile(verdicts, 5), values="01", groups=list(map(str, range(60))) * 5
    )
    assert get_interval_width(duplicated_report.kappa) == approx(
        get_interval_width(original_report.kappa), rel=0.15
    )


def test_bucketed_groups_give_same_interval_as_independent_traces():
    gold = np.tile(TRUE_CODES, 10)
    verdicts = add_noise(gold, 0.3, 1)
    grouped_report = build_judge_report(
        [np.tile(gold, 2)], np.tile(verdicts, 2), values="01", groups=list(map(str, range(4000))) * 2
    )
    assert get_interval_width(grouped_report.kappa) == approx(
        get_interval_width(build_judge_report([gold], verdicts, values="01").kappa), rel=0.1
    )


def test_tiebreak_labels_are_excluded_from_rater_agreement():
    first, second, third = (add_noise(TRUE_CODES, 0.25, seed) for seed in (1, 2, 3))
    tiebreak_labels = [
        label if first_label != second_label else None
        for first_label, second_label, label in zip(first, second, third, strict=True)
    ]
    result = build_criterion_report([tiebreak_labels, first, second], values="01")
    two_rater_result = build_criterion_report([first, second], values="01")
    assert result.humans.first_two_only and result.basis.ties == 0
    assert result.humans.krippendorff_alpha == two_rater_result.humans.krippendorff_alpha
    assert not build_criterion_report([first, second, third], values="01").humans.first_two_only


def test_rotating_third_rater_preserves_disagreements_of_every_pair():
    first, second, third = (add_noise(np.tile(TRUE_CODES, 3), 0.25, seed) for seed in (1, 2, 3))
    labels_by_role = [first, second, np.where(first != second, third, None)]
    raters = [
        [labels_by_role[(rater + index) % 3][index] for index in range(len(first))] for rater in range(3)
    ]
    result = build_criterion_report(raters, first, values="01")
    for pair in result.humans.pairs:
        assert pair.cohen_kappa.value == approx(result.humans.fleiss_kappa.value, abs=0.1)
    reversed_result = build_criterion_report([labels[::-1] for labels in raters], first[::-1], values="01")
    assert reversed_result.judges["judge"].ceiling_gap == result.judges["judge"].ceiling_gap


def test_corrected_pass_rate_removes_leniency_and_narrows_interval():
    true_codes = np.tile(TRUE_CODES, 10)
    verdicts = true_codes | (np.random.default_rng(5).random(len(true_codes)) < 0.2)
    result = build_criterion_report(
        [[*true_codes[:150], *[None] * 3850]], verdicts, values="01", selection="random"
    )
    judge = result.judges["judge"]
    assert judge.pass_rate.low < true_codes.mean() < judge.pass_rate.high < judge.raw_pass_rate
    assert get_interval_width(judge.pass_rate) < 0.75 * get_interval_width(result.pass_rate)


def test_pass_rate_is_uncorrected_when_population_is_partly_judged():
    result = build_criterion_report(
        ["pf" * 20 + "-" * 60], "pf" * 18 + "-" * 4 + "ppf" * 20, selection="random"
    )
    assert result.pass_rate.value == 0.5 and result.judges["judge"].pass_rate == result.pass_rate


def test_weak_slice_is_flagged_and_uniform_noise_is_not():
    topics = [f"topic {index % 10}" for index in range(400)]
    verdicts = np.where(np.arange(400) % 10 == 3, add_noise(TRUE_CODES, 1, 1), TRUE_CODES)
    judge = build_judge_report([TRUE_CODES], verdicts, values="01", metadata={"topic": topics}, detail=True)
    assert judge.status == "trusted" and [flag.kind for flag in judge.flags] == ["slice"]
    assert judge.detail.slices[0].value == "topic 3" and judge.detail.slices[0].pass_rate.value
    assert not build_judge_report(
        [TRUE_CODES], add_noise(TRUE_CODES, 0.35, 2), values="01", metadata={"topic": topics}
    ).flags


def test_judges_are_ranked_with_paired_differences():
    columns = {
        "poor": add_noise(TRUE_CODES, 0.5, 1),
        "good": add_noise(TRUE_CODES, 0.1, 2),
        "twin": add_noise(TRUE_CODES, 0.1, 2),
    }
    verdicts = {name: list(map(str, cells)) for name, cells in columns.items()}
    criterion = Criterion("label", "binary", "?", ("0", "1"))
    judges = (
        build_report_from_columns(criterion, {"ana": list(map(str, TRUE_CODES))}, verdicts)
        .criteria["label"]
        .judges
    )
    assert list(judges) == ["good", "twin", "poor"] and judges["good"].behind_best is None
    assert judges["twin"].behind_best.low <= judges["twin"].behind_best.value == 0
    assert judges["poor"].behind_best.high < 0


def test_position_bias_is_detected():
    judge = build_judge_report(["ab" * 50], "ab" * 30 + "aa" * 20, values="ab", kind="pairwise", detail=True)
    [bias] = judge.detail.biases
    assert (bias.kind, bias.clear, bias.effect.value) == ("position", True, approx(0.4))


def test_long_scale_metrics_match_their_definitions():
    rng = np.random.default_rng(1)
    first, second = np.clip(rng.integers(101, size=150) + rng.integers(-25, 26, size=(2, 150)), 0, 100)
    options = {"values": range(101), "kind": "ordinal"}
    spearman = build_judge_report([first], second, detail=True, **options).detail.spearman
    assert spearman.low < spearman.value == approx(spearmanr(first, second).statistic)
    ranks = rankdata(np.concatenate([first, second])).reshape(2, -1)
    expected_alpha = 1 - ((ranks[0] - ranks[1]) ** 2).mean() / (2 * ranks.var(ddof=1))
    alpha = build_criterion_report([first, second], **options).humans.krippendorff_alpha
    assert alpha.low < alpha.value == approx(expected_alpha)


@pytest.mark.parametrize("error_count", [1, 10, 60])
def test_divided_tail_matches_the_exact_quantile(error_count):
    distribution = beta(300 - error_count, error_count)
    draws = distribution.ppf((np.arange(2000) + 0.5) / 2000)
    posterior = Posterior(np.concatenate([[distribution.mean()], draws]), 10_000, "")
    tail = distribution.cdf(posterior.compute_lower_bound(0.01, 100))
    assert 0.5e-4 < tail < 1.2e-4


@pytest.mark.parametrize(("p", "a", "b"), [(0.95, 1, 59), (0.05, 3.5, 0.7)])
def test_beta_quantile_matches_scipy(p, a, b):
    assert compute_beta_quantile(p, a, b) == approx(beta(a, b).ppf(p))
