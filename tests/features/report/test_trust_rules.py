"""The trust rules beyond kappa: offset, recall, skips, multiplicity, provenance and the alt-test standard."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from reviewer.core.label import Label
from reviewer.features.report.builder import build_report
from reviewer.store.labels import add_labels
from reviewer.store.selections import add_selections
from reviewer.store.verdicts import add_verdicts, ensure_judge_version, read_judge_versions, read_verdicts
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.rating_sheets import build_judge_report, get_reason_codes

FIVE_POINT_RUBRIC = '[criteria.correct]\nkind = "ordinal"\nquestion = "How good?"\nvalues = [1, 2, 3, 4, 5]\n'
ALT_TEST_RUBRIC = RUBRIC + '[trust]\nstandard = "alt_test"\n'
GOLD_VALUES = ["pass", "fail"] * 100


def flip_values(values, indices):
    opposites = {"pass": "fail", "fail": "pass"}
    return [opposites[value] if index in indices else value for index, value in enumerate(values)]


def flip_at_random(values, rate, seed):
    return flip_values(values, set(np.flatnonzero(np.random.default_rng(seed).random(len(values)) < rate)))


def write_project(labels_by_rater, verdicts, rubric=RUBRIC, **label_options):
    with make_project(Path(), rubric, len(verdicts)) as project:
        for rater, labels in labels_by_rater.items():
            insert_labels(project, rater, labels, **label_options)
        insert_verdicts(project, "j", verdicts)


def get_judge_json(cli, *options):
    return cli("report", "--json", *options).json["criteria"]["correct"]["judges"]["j"]


def get_report_text(cli, *options):
    return " ".join(cli("report", *options).out.split())


@pytest.mark.parametrize(
    ("trust_table", "status"), [("", "untrusted"), ("[trust]\nmax_offset = 0.3", "trusted")]
)
def test_constant_offset_is_untrusted_unless_max_offset_allows_it(cli, trust_table, status):
    gold = [1, 2, 3, 4, 5] * 40
    write_project({"ana": gold}, [min(value + 1, 5) for value in gold], FIVE_POINT_RUBRIC + trust_table)
    judge = get_judge_json(cli)
    assert (judge["status"], judge["mean_offset"]["value"]) == (status, approx(0.2))
    text = get_report_text(cli)
    assert ("it scores 0.80 steps too high" in text and "reviewer tune j" in text) == (status == "untrusted")


@pytest.mark.parametrize(
    ("miss_count", "min_recall", "status"),
    [(42, 0.6, "inconclusive"), (42, 0.4, "trusted"), (42, 0.8, "untrusted")],
)
def test_recall_of_failures_must_clear_min_recall(cli, miss_count, min_recall, status):
    gold = ["fail"] * 200 + ["pass"] * 1800
    write_project(
        {"ana": gold}, flip_values(gold, range(2 * miss_count)), f"{RUBRIC}[trust]\nmin_recall = {min_recall}"
    )
    assert get_judge_json(cli)["status"] == status
    assert ("it misses 42% of real failures" in get_report_text(cli)) == (status != "trusted")


def test_skipped_traces_count_as_errors_in_the_lower_bound_only(tmp_path):
    with make_project(tmp_path, traces=400) as project:
        insert_labels(project, "ana", GOLD_VALUES)
        insert_verdicts(project, "j", flip_values(GOLD_VALUES * 2, range(24)))
        before = build_report(project).criteria["correct"].judges["j"]
        wording = project.rubric.get_criterion("correct").content_hash
        add_labels(
            project.db,
            [Label(key, "ana", "correct", None, skipped=True, wording=wording) for key in range(201, 211)],
        )
        add_selections(project.db, [(key, "correct") for key in range(201, 211)], "random")
        after = build_report(project).criteria["correct"].judges["j"]
    assert (before.status, after.status, after.reasons[0].cause) == ("trusted", "inconclusive", "skipped")
    assert after.kappa == before.kappa and after.kappa_floor < 0.6 < before.kappa_floor


@pytest.mark.parametrize("is_same_judge", [False, True])
def test_other_judges_and_versions_lower_the_bound_whatever_is_filtered(
    cli, tmp_path, monkeypatch, is_same_judge
):
    with make_project(Path(), traces=200) as project:
        insert_labels(project, "ana", GOLD_VALUES)
        insert_verdicts(project, "j", flip_values(GOLD_VALUES, range(26)))
        before = get_judge_json(cli)
        verdicts = read_verdicts(project.db, read_judge_versions(project.db)[0].id).items()
        for index in range(19):
            identity = (
                ("j", "correct", f"old{index}", "", '{"a": 1}')
                if is_same_judge
                else (f"other{index}", "correct", "imported")
            )
            add_verdicts(project.db, ensure_judge_version(project.db, *identity), verdicts)
    after = get_judge_json(cli, "--judge", "j")
    assert (before["status"], after["status"], after["judges_scored"]) == ("trusted", "inconclusive", 20)
    assert after["kappa"] == before["kappa"]
    cli("export", "gold", "-o", str(tmp_path / "gold"))
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir(tmp_path / "copy")
    cli("init", "--from", str(tmp_path / "gold"))
    assert get_judge_json(cli)["kappa_floor"] == after["kappa_floor"]


def test_each_update_of_imported_verdicts_counts_as_a_version(cli):
    write_project({"ana": GOLD_VALUES}, GOLD_VALUES)
    for error_count in (4, 8):
        rows = (
            f"t{index},{value}" for index, value in enumerate(flip_values(GOLD_VALUES, range(error_count)))
        )
        Path("verdicts.csv").write_text("\n".join(["id,j", *rows]), encoding="utf-8")
        cli("import", "verdicts.csv", "--judge", "j", "--update")
    assert get_judge_json(cli)["judges_scored"] == 3


def test_unknown_selection_gives_agreement_but_no_decision_or_pool_rate(cli):
    write_project({"ana": GOLD_VALUES[:100]}, ["pass"] * 200, selection=None)
    judge = get_judge_json(cli)
    assert (judge["status"], judge["agreement"]["value"], judge["pass_rate"]["value"]) == (
        "inconclusive",
        0.5,
        None,
    )
    text = get_report_text(cli)
    assert "on 50% of these 100 traces" in text and text.count("reviewer import --selection random") == 1


@pytest.mark.parametrize(
    ("options", "cause"), [({"blind": False}, "not_blind"), ({"selection": "targeted"}, "targeted")]
)
def test_labels_that_cannot_count_are_named_as_the_cause(cli, options, cause):
    write_project({"ana": GOLD_VALUES[:100]}, GOLD_VALUES, **options)
    judge = get_judge_json(cli)
    assert (judge["status"], judge["reasons"][0]["cause"]) == ("inconclusive", cause)
    assert judge["reasons"][0]["command"].startswith("reviewer sample")


def make_noisy_labels():
    return {
        name: flip_at_random(GOLD_VALUES * 2, 0.17, seed) for seed, name in enumerate(("ana", "ben", "cy"))
    }


def test_raters_below_threshold_and_passed_alt_test_share_one_sentence(cli):
    write_project(make_noisy_labels(), flip_at_random(GOLD_VALUES * 2, 0.17, 9))
    text = get_report_text(cli)
    assert "agree too little with each other, though the alt-test finds it as good as they are." in text
    assert 'standard = "alt_test"' in text and "reviewer tune" not in text


@pytest.mark.parametrize(
    ("error_rate", "failed_count", "status"),
    [(0.17, 0, "trusted"), (0.5, 0, "untrusted"), (0.17, 100, "inconclusive")],
)
def test_alt_test_standard_decides_and_counts_failed_verdicts(cli, error_rate, failed_count, status):
    verdicts = ["error"] * failed_count + flip_at_random(GOLD_VALUES * 2, error_rate, 9)[failed_count:]
    write_project(make_noisy_labels(), verdicts, ALT_TEST_RUBRIC)
    assert get_judge_json(cli)["status"] == status


def test_alt_test_standard_rejects_a_judge_that_never_finds_a_failure(cli):
    gold = ["fail"] * 16 + ["pass"] * 384
    write_project(dict.fromkeys(("ana", "ben", "cy"), gold), ["pass"] * 400, ALT_TEST_RUBRIC)
    judge = get_judge_json(cli)
    assert (judge["alt_test"]["winning_rate"], judge["status"]) == (1, "untrusted")


def test_alt_test_standard_rejects_a_constant_judge_on_a_skewed_scale(cli):
    gold = [4] * 20 + [5] * 380
    rubric = FIVE_POINT_RUBRIC + '[trust]\nstandard = "alt_test"\n'
    write_project(dict.fromkeys(("ana", "ben", "cy"), gold), [5] * 400, rubric)
    judge = get_judge_json(cli)
    assert (judge["alt_test"]["winning_rate"], judge["status"]) == (1, "untrusted")


@pytest.mark.parametrize(("error_count", "command"), [(30, "reviewer sample"), (36, "reviewer tune j")])
def test_next_step_is_labelling_only_where_few_labels_suffice(cli, error_count, command):
    write_project({"ana": GOLD_VALUES}, flip_values(GOLD_VALUES * 10, range(error_count)))
    assert command in get_report_text(cli)


def test_ties_that_alone_prevent_trust_come_before_more_labels():
    gold = "pf" * 50
    verdicts = gold[:94] + "fp" * 3
    judge_report = build_judge_report([gold, "fp" * 7 + gold[14:]], verdicts)
    assert get_reason_codes(judge_report)[:2] == ["ties", "near_bar"]


@pytest.mark.parametrize("failed_count", [18, 40])
def test_failed_verdicts_that_alone_prevent_trust_are_retried_first(failed_count):
    judge_report = build_judge_report(["pf" * 50], "!" * failed_count + ("pf" * 50)[failed_count:])
    assert judge_report.reasons[0].advice == "run judge again where its verdicts failed"
