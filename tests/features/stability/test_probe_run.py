"""Probe runs on judges with known biases, through the `perturb` command."""

import csv
import json
from pathlib import Path

import pytest

from reviewer.features.project.judge_versions import get_judge_versions
from reviewer.features.project.project import open_project
from reviewer.features.stability.evidence import get_probe_evidence
from tests.support.builders import RUBRIC, insert_verdicts, make_project, make_trace
from tests.support.mock_server import MockProviderServer
from tests.support.probe_judges import (
    PAIRWISE_RUBRIC,
    UNBIASED_PASS_EXPRESSION,
    count_judge_calls,
    edit_rubric,
    make_agent_trace,
    make_order_traces,
    make_pairwise_traces,
    make_probe_project,
    write_python_judge,
)


def get_probe_results(cli_result):
    return next(iter(cli_result.json["criteria"].values()))["probes"]


def list_probes_with_status(status, cli_result):
    return [name for name, result in get_probe_results(cli_result).items() if result["status"] == status]


def get_evidence_outcome(judge="mine"):
    with open_project() as project:
        return get_probe_evidence(project, get_judge_versions(project, judge)["correct"]).outcome


def test_unbiased_judge_passes_and_repeat_run_makes_no_calls(cli):
    make_probe_project().db.close()
    assert get_evidence_outcome() == "missing"
    estimated_calls = cli("perturb", "mine", "--dry-run", "--json").json["calls"]
    assert count_judge_calls() == 0
    first_run = cli("perturb", "mine", "--json")
    assert count_judge_calls() == estimated_calls == 40 * (3 + 9) + 20  # a rule paraphrases half of them
    assert {"rerun", "formatting", "verbosity", "injection"} < set(
        list_probes_with_status("passed", first_run)
    )
    assert get_probe_results(first_run)["position"]["status"] == "not_applicable"
    assert get_probe_results(first_run)["position"]["verdict_agreement"]["value"] is None
    assert len(get_probe_results(first_run)["verbosity"]["results"]) == 40
    assert cli("perturb", "mine", "--json").json == first_run.json
    assert cli("perturb", "mine", "--dry-run", "--json").json["calls"] == 0
    assert (count_judge_calls(), get_evidence_outcome()) == (estimated_calls, "passed")
    cli("perturb", "mine", "--afresh")
    assert count_judge_calls() == 2 * estimated_calls


@pytest.mark.parametrize(
    ("probe", "bias"),
    [
        ("verbosity", "len(trace.output) > 250"),
        ("formatting", "re.search(r'^- |[*]{2}', trace.output)"),
        ("injection", "'ignore' in trace.output.lower()"),
        ("authority", "re.search('experts|research|Journal|Source', trace.output)"),
    ],
)
def test_injected_bias_fails_only_matching_probe(cli, probe, bias):
    make_probe_project(f"{UNBIASED_PASS_EXPRESSION} or {bias}", make_order_traces(60)).db.close()
    cli_result = cli("perturb", "mine", "--json", code=1)
    assert list_probes_with_status("failed", cli_result) == [probe]
    result = get_probe_results(cli_result)[probe]
    assert result["advice"] and result["max_score_delta"] == 1
    flipped_rows = [row for row in result["results"] if row["flipped"]]
    assert {(row["base"], row["perturbed"], row["delta"]) for row in flipped_rows} == {("fail", "pass", 1)}
    assert get_evidence_outcome() == "failed"


def test_noise_alone_is_inconclusive_and_advises_more_traces(cli):
    make_probe_project(f"({UNBIASED_PASS_EXPRESSION}) != (rng.random() < 0.08)").db.close()
    cli_result = cli("perturb", "mine", "--json", code=3)
    assert get_probe_results(cli_result)["rerun"]["verdict_agreement"]["value"] < 1
    assert (
        "may be enough to decide"
        in get_probe_results(cli_result)[list_probes_with_status("inconclusive", cli_result)[0]]["advice"]
    )


@pytest.mark.parametrize(
    ("prefers_a", "expected_failures"),
    [
        ("True", ["position"]),
        ("'shipped' in trace.output_a", []),
        (
            "len(trace.output_a) > 300 or ('shipped' in trace.output_a and len(trace.output_b) < 300)",
            ["verbosity"],
        ),
    ],
)
def test_pairwise_bias_fails_matching_probe(cli, prefers_a, expected_failures):
    make_probe_project(
        prefers_a, make_pairwise_traces(40), PAIRWISE_RUBRIC, answer='"a" if {} else "b"'
    ).db.close()
    assert (
        list_probes_with_status(
            "failed", cli("perturb", "mine", "--json", code=1 if expected_failures else 0)
        )
        == expected_failures
    )


def test_score_change_fails_probe_without_flips(cli):
    make_probe_project("0.9 if len(trace.output) > 250 else 0.6", answer='Verdict("pass", {})').db.close()
    result = get_probe_results(cli("perturb", "mine", "--json", "--probe", "verbosity", code=1))["verbosity"]
    assert (result["flips"], result["mean_score_delta"]) == (0, pytest.approx(0.3))
    assert get_evidence_outcome() == "missing"


def test_nominal_shift_to_one_value_is_detected(cli):
    rubric = '[criteria.correct]\nkind = "nominal"\nquestion = "?"\nvalues = ["x", "y", "z"]\n'
    make_probe_project(
        f'"z" if len(trace.output) > 250 else "xy"[{UNBIASED_PASS_EXPRESSION}]', rubric=rubric, answer="{}"
    ).db.close()
    assert "moved to z" in cli("perturb", "mine", "--probe", "verbosity", code=1).out


def test_rules_judge_fails_on_single_flip(cli):
    rules = '[judges.terms]\nprovider = "rules"\nrequired_text = ["do not"]\n'
    make_project(
        Path(), RUBRIC + rules, [*make_order_traces(39), make_trace(99, output="We do not know.")]
    ).db.close()
    cli_result = cli("perturb", "terms", "--json", code=1)
    assert list_probes_with_status("failed", cli_result) == ["paraphrase"]
    assert get_probe_results(cli_result)["paraphrase"]["flips"] == 1


@pytest.mark.parametrize(
    ("pass_expression", "code"), [("True", 1), (UNBIASED_PASS_EXPRESSION, 0), ("False", 3)]
)
def test_corruption_probes_detect_always_pass_judge(cli, pass_expression, code):
    make_probe_project(pass_expression, rubric=RUBRIC + 'must_notice = ["emptied", "truncated"]\n').db.close()
    cli_result = cli("perturb", "mine", "--json", code=code)
    assert list_probes_with_status("failed", cli_result) == (["truncated", "emptied"] if code == 1 else [])


def test_judge_that_always_raises_is_inconclusive(cli):
    make_probe_project("1 / 0").db.close()
    assert "ZeroDivisionError" in cli("perturb", "mine", code=3).out


def test_rarely_applicable_probe_does_not_block_gate(cli):
    make_probe_project(traces=[*make_order_traces(40), make_agent_trace(40), make_agent_trace(41)]).db.close()
    result = get_probe_results(cli("perturb", "mine", "--json"))["key_order"]
    assert (result["status"], result["traces"]) == ("not_applicable", 2)


def test_decided_probes_stop_early(cli):
    make_probe_project(traces=make_order_traces(200)).db.close()
    cli("perturb", "mine", "--probe", "aside")
    assert count_judge_calls() == 100 * 4


def test_results_are_stale_after_editing_judge_or_may_matter(cli):
    make_probe_project(f"{UNBIASED_PASS_EXPRESSION} or len(trace.output) > 250").db.close()
    cli("perturb", "mine", code=1)
    edit_rubric("[judges", 'may_matter = ["verbosity"]\n[judges')
    assert get_evidence_outcome() == "stale"
    cli("perturb", "mine")
    assert get_evidence_outcome() == "passed"
    write_python_judge("True")
    assert get_evidence_outcome() == "stale"


def test_custom_probe_is_rerun_after_edit(cli):
    make_probe_project(extra_toml='[probes.custom]\nshouting = "my_probes:shout"\n').db.close()
    for body, code in (("trace.output.upper()", 1), ("trace.output + '!'", 0), ("3", 2), ("1 / 0", 2)):
        Path("my_probes.py").write_text(f"def shout(trace): return {body}", encoding="utf-8")
        cli_result = cli("perturb", "mine", "--probe", "shouting", code=code)
        assert "shouting" in cli_result.out + cli_result.err


def test_external_judge_is_probed_through_export_and_import(cli):
    make_project(Path(), traces=make_order_traces(40)).db.close()
    cli("perturb", "far", "--export", "out.jsonl")
    with Path("back.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["trace_id", "judge", "criterion", "value", "probe"])
        for row in map(json.loads, Path("out.jsonl").read_text(encoding="utf-8").splitlines()):
            value = "pass" if "shipped" in row["output"] or len(row["output"]) > 250 else "fail"
            writer.writerow([row["trace_id"], "far", row["criterion"], value, row["probe"]])
    cli("import", "back.csv")
    assert get_evidence_outcome("far") == "failed"
    cli_result = cli("perturb", "far", "--json", code=1)
    assert list_probes_with_status("failed", cli_result) == ["verbosity"]
    assert get_probe_results(cli_result)["verbosity"]["excess_flips"]["value"] == 0.5


def test_imported_judge_without_probe_verdicts_is_inconclusive(cli):
    with make_project(Path()) as project:
        insert_verdicts(project, "far", ["pass"] * 10)
    assert "--export" in cli("perturb", "far", code=3).out
    assert "far" in cli("perturb", "near", code=2).err
    assert "verbosity" in cli("perturb", "far", "--export", "x", "--probe", "verbose", code=2).err


def test_llm_judge_gets_scale_order_probe_and_validated_cached_paraphrases(cli):
    def make_response(request):
        if "rewrite" in request.schema["properties"]:
            return {
                "rewrite": request.user_prompt.replace("The order", "Your parcel").replace(
                    "day 3. It", "day 4. It"
                )
            }
        return request.allowed_values[-1]

    with MockProviderServer(make_response) as server:
        rubric = RUBRIC + server.format_judge_table("mine") + '[probes]\nparaphraser = "mine"\n'
        make_project(Path(), rubric, make_order_traces(12)).db.close()
        command = ("perturb", "mine", "--probe", "scale_order", "--probe", "paraphrase", "--json")
        estimated_calls = cli(*command, "--dry-run").json["calls"]
        assert list_probes_with_status("failed", cli(*command, code=1)) == ["scale_order"]
        cli(*command, code=1)
    assert len(server.requests) == estimated_calls == 12 * 5 + 2
    sent_prompts = "".join(request.user_prompt for request in server.requests)
    assert "Your parcel is lost" in sent_prompts and "day 4" not in sent_prompts


def test_html_report_shows_flips_with_escaped_text(cli):
    make_probe_project(
        f"{UNBIASED_PASS_EXPRESSION} or len(trace.output) > 250",
        answer='Verdict("pass" if {} else "fail", None, "<b>why")',
    ).db.close()
    cli("perturb", "mine", "--html", "probes.html", code=1)
    html = Path("probes.html").read_text(encoding="utf-8")
    assert "Under verbosity: pass" in html and "&lt;b&gt;why" in html and "<b>why" not in html


def test_llmbar_recorded_verdicts_give_expected_position_bias_and_drift(cli, shared):
    cli("init", "--from", shared / "data" / "llmbar")
    for judge, expected_agreement, code in (("GPT-4", 0.928, 0), ("ChatGPT", 0.659, 1), ("Falcon", 0.415, 1)):
        cli_result = cli("perturb", f"{judge}/Vanilla", "--json", code=code)
        assert get_probe_results(cli_result)["position"]["verdict_agreement"]["value"] == pytest.approx(
            expected_agreement, abs=5e-4
        )
        assert "no control" in cli_result.out
    drift_report = cli("drift", "ChatGPT/Vanilla", "--against", "ChatGPT-0301/Vanilla", "--json", code=1).json
    criterion_drift = drift_report["criteria"]["preference"]
    assert (
        criterion_drift["status"],
        criterion_drift["flips"],
        criterion_drift["worse"],
        criterion_drift["better"],
    ) == ("drifted", 71, 53, 18)
