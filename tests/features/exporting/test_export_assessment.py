"""Tests of what an exported judge may claim: its card, its pass rate, and its promptfoo assertion."""

import json
import runpy

import numpy as np
import pytest

import reviewer
from tests.features.gate.test_check import ACCURATE_JUDGE_SOURCE, collect_evidence, make_gate_project
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace

LENGTH_BIASED_JUDGE_SOURCE = ACCURATE_JUDGE_SOURCE.replace(
    '"4711" in trace.output', '"4711" in trace.output or len(trace.output) > 50'
)
GOLD_VALUES = ["pass", "fail"] * 200
BATCH = ["pass"] * 300 + ["fail"] * 300


def export_imported_judge(cli, directory, wrong_indices, get_metadata=lambda index: {}, **label_fields):
    """Export a judge that is wrong on the traces at `wrong_indices`, and load it."""
    traces = [make_trace(index, metadata=get_metadata(index)) for index in range(len(GOLD_VALUES) * 2)]
    with make_project(directory, RUBRIC, traces) as project:
        insert_labels(project, "ana", GOLD_VALUES, **label_fields)
        verdicts = [GOLD_VALUES[(index + (index in wrong_indices)) % 2] for index in range(len(traces))]
        insert_verdicts(project, "model", verdicts)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        cli("export", "rubric", "-o", "out", "--allow-untrusted")
    return reviewer.load_judge(directory / "out")


def test_judge_that_fails_check_is_not_exported_as_trusted(cli, tmp_path):
    collect_evidence(cli, make_gate_project(tmp_path, LENGTH_BIASED_JUDGE_SOURCE))
    assert cli("check", "mine", "--json", code=1).json["criteria"]["correct"]["trust_status"] == "trusted"
    assert "probes failed" in cli("export", "rubric", code=2).err
    card = cli("export", "rubric", "--allow-untrusted", "--json").json
    assert (card["trusted"], card["check"]) == (False, "failed")
    assert reviewer.load_judge("judge").pass_rate(BATCH).value is None

    with (tmp_path / "rubric.toml").open("a") as rubric:
        rubric.write("[trust]\nmax_flip_rate = 0.11\n")
    assert "probes stale" in cli("export", "rubric", code=2).err


def test_card_says_whether_the_gate_passed(cli, tmp_path):
    project = make_gate_project(tmp_path)
    insert_labels(project, "cy", GOLD_VALUES)
    cli("judge", "mine")
    card = cli("export", "rubric", "--json").json
    assert (card["trusted"], card["check"], len(card["warnings"])) == (True, "inconclusive", 2)
    collect_evidence(cli, project)
    card = cli("export", "rubric", "--json").json
    assert (card["trusted"], card["check"], card["warnings"]) == (True, "passed", [])


def test_untrusted_judge_has_pass_rate_only_with_batch_labels(cli, tmp_path):
    judge = export_imported_judge(cli, tmp_path, range(100))
    assert "not trusted" in judge.pass_rate(BATCH).reason
    labels = {index: "pass" if index < 150 else "fail" for index in range(0, 600, 5)}
    rate = judge.pass_rate(BATCH, labels=labels)
    assert 0.15 < rate.low < rate.value == pytest.approx(0.25) and rate.high < 0.35
    assert judge.pass_rate(BATCH, labels=[labels.get(index, float("nan")) for index in range(600)]) == rate
    for invalid_labels in (["pass"], {600: "pass"}, {0: "maybe"}):
        with pytest.raises(reviewer.ReviewerError):
            judge.pass_rate(BATCH, labels=invalid_labels)


def test_provenance_travels_and_unknown_selection_gives_no_rate(cli, tmp_path):
    judge = export_imported_judge(cli, tmp_path, (), selection=None)
    assert judge.card.criteria["correct"].basis.selection == "unknown" and not judge.card.trusted
    assert judge.pass_rate(BATCH).value is None


@pytest.mark.parametrize("key", ["system", "time"])
def test_error_rates_that_vary_between_groups_widen_the_rate(cli, tmp_path, key):
    def get_metadata(index):
        return {key: f"2026-{index // 100 + 1:02}-01"}

    evenly_wrong_indices = [index for index in range(400) if index % 100 < 4]
    even, uneven = (
        export_imported_judge(cli, tmp_path / name, indices, get_metadata).pass_rate(BATCH)
        for name, indices in (("even", evenly_wrong_indices), ("uneven", range(16)))
    )
    assert even.value == pytest.approx(uneven.value) and uneven.low < even.low < even.high < uneven.high


def test_batch_with_many_failed_verdicts_has_higher_upper_bound(cli, tmp_path):
    judge = export_imported_judge(cli, tmp_path, range(16))
    rate, lowest, highest = (judge.pass_rate(BATCH + [value] * 100) for value in (None, "fail", "pass"))
    assert (rate.value, rate.low, rate.high) == (lowest.value, lowest.low, highest.high)
    assert judge.pass_rate([None] * 100).value is None


@pytest.mark.parametrize("empty_label", [np.nan, np.float32("nan"), "", reviewer.Verdict(None, error="x")])
def test_pass_rate_accepts_data_frame_cells(cli, tmp_path, empty_label):
    judge = export_imported_judge(cli, tmp_path, range(16))
    passes = np.array(BATCH) == "pass"
    labels = [empty_label if index % 10 else passes[index] for index in range(len(BATCH))]
    expected = judge.pass_rate(BATCH, labels={index: BATCH[index] for index in range(0, len(BATCH), 10)})
    assert judge.pass_rate(passes, labels=labels) == expected


def test_export_has_no_contact_details_and_is_as_private_as_the_database(cli, tmp_path):
    def get_metadata(index):
        return {"user": f"customer{index // 80}@shop.org", "phone": f"415555010{index // 80}"}

    judge = export_imported_judge(cli, tmp_path, range(40), get_metadata)
    assert {metrics.key for metrics in judge.card.criteria["correct"].weak_slices} == {"user", "phone"}
    (tmp_path / "reviewer.db").chmod(0o600)
    cli("export", "rubric", "-o", "private", "--allow-untrusted")
    for path in (tmp_path / "private").iterdir():
        assert "@shop.org" not in path.read_text() and "415555010" not in path.read_text(), path.name
        assert not path.stat().st_mode & 0o077


def test_promptfoo_assertion_marks_judge_errors(cli, tmp_path):
    source = 'def judge(trace, criterion):\n    return {"yes": "pass", "no": "fail"}[trace.output]\n'
    make_gate_project(tmp_path, source).db.close()
    cli("export", "rubric", "--to", "promptfoo", "--allow-untrusted")
    get_assert = runpy.run_path(str(tmp_path / "judge/promptfoo_assertion.py"))["get_assert"]
    results = [get_assert(output, {"prompt": "Well?"}) for output in ("yes", "no", "maybe")]
    assert [(result["pass"], result.get("metadata")) for result in json.loads(json.dumps(results))] == [
        (True, None),
        (False, None),
        (False, {"graderError": True}),
    ]
