"""A probe run passes only on real evidence, runs no code in a dry run, and stores bounded excerpts."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.features.stability.edits import excerpt_edit
from reviewer.features.stability.models import TranscriptEdit
from tests.support.builders import RUBRIC, insert_verdicts, make_project, make_trace
from tests.support.mock_server import MockProviderServer
from tests.support.probe_judges import (
    PAIRWISE_RUBRIC,
    UNBIASED_PASS_EXPRESSION,
    make_agent_trace,
    make_order_traces,
    make_pairwise_traces,
    make_probe_project,
)


def get_statuses(cli_result):
    probes = cli_result.json["criteria"]["correct"]["probes"]
    return {name: result["status"] for name, result in probes.items() if name != "rerun"}


@pytest.mark.parametrize("pass_expression", ["True", "False"])
def test_constant_judge_passes_no_probe(cli, pass_expression):
    make_probe_project(pass_expression).db.close()
    assert set(get_statuses(cli("perturb", "mine", "--json", code=3)).values()) == {
        "inconclusive",
        "not_applicable",
    }
    assert "must_notice" in cli("perturb", "mine", code=3).out


def test_judge_that_always_picks_first_answer_passes_no_probe(cli):
    make_probe_project(traces=make_pairwise_traces(40), rubric=PAIRWISE_RUBRIC, answer='"a"').db.close()
    statuses = get_statuses(cli("perturb", "mine", "--json", code=1))
    assert statuses["position"] == "failed" and "passed" not in statuses.values()


def test_detected_corruption_validates_probes_on_all_passing_traces(cli):
    rubric = RUBRIC + 'must_notice = ["emptied"]\n'
    make_probe_project(traces=make_order_traces(80)[::2], rubric=rubric).db.close()
    assert get_statuses(cli("perturb", "mine", "--json"))["verbosity"] == "passed"


def test_answer_that_no_rule_changes_is_not_counted_as_paraphrased(cli):
    outputs = ("The order was shipped.", "The order was lost.")
    make_probe_project(
        traces=[make_trace(index, output=outputs[index % 2]) for index in range(40)]
    ).db.close()
    assert get_statuses(cli("perturb", "mine", "--json"))["paraphrase"] == "not_applicable"


def test_model_judge_paraphrases_with_its_own_model_by_default(cli):
    def make_response(request):
        if "rewrite" in request.schema["properties"]:
            return {"rewrite": request.user_prompt.replace("shipped", "sent")}
        return "pass" if "shipped" in request.user_prompt else "fail"

    with MockProviderServer(make_response) as server:
        make_project(Path(), RUBRIC + server.format_judge_table("mine"), make_order_traces(20)).db.close()
        command = ("perturb", "mine", "--probe", "paraphrase", "--json")
        estimated_calls = cli(*command, "--dry-run").json["calls"]
        assert get_statuses(cli(*command, code=1)) == {"paraphrase": "failed"}
    assert len(server.requests) <= estimated_calls


def test_dry_run_counts_custom_probe_without_running_it(cli):
    make_probe_project(extra_toml='[probes.custom]\nshouting = "my_probes:shout"\n').db.close()
    Path("my_probes.py").write_text("open('executed', 'w').close()\nshout = str\n", encoding="utf-8")
    assert cli("perturb", "mine", "--probe", "shouting", "--dry-run", "--json").json["calls"] == 40 * (3 + 1)
    assert not Path("executed").exists()


def test_probe_option_filters_imported_judge_results(cli):
    with make_project(Path(), traces=60) as project:
        for probe, values in (
            ("", ["pass", "fail"]),
            ("aside", ["pass", "fail"]),
            ("verbosity", ["pass"] * 2),
        ):
            insert_verdicts(project, "far", values * 30, probe=probe)
    cli("perturb", "far", code=1)
    assert get_statuses(cli("perturb", "far", "--probe", "aside", "--json")) == {"aside": "passed"}
    assert "Unknown probe" in cli("perturb", "far", "--probe", "asid", code=2).err


def test_flips_of_long_answers_are_stored_and_rendered_as_excerpts(cli):
    filler = "We will look into the order today. " * 1500
    traces = [make_trace(index, output=filler + ("Lost.", "It shipped.")[index % 2]) for index in range(12)]
    bias = f"{UNBIASED_PASS_EXPRESSION} or trace.output.count('.') > 1502"
    with make_probe_project(bias, traces=traces) as project:
        cli("perturb", "mine", "--html", "probes.html", code=None)
        flips_length = project.db.fetch_value(
            "SELECT length(body) FROM stability_records WHERE kind = 'flips'"
        )
    assert flips_length < 2 * len(filler)
    assert "unchanged characters" in Path("probes.html").read_text(encoding="utf-8")


@given(*[st.integers(0, 3000)] * 4)
def test_excerpt_is_bounded_and_contains_start_of_change(
    prefix_length, removed_length, added_length, suffix_length
):
    prefix, suffix = "p" * prefix_length, "s" * suffix_length
    edit = TranscriptEdit(
        "Answer", f"{prefix}<{'r' * removed_length}{suffix}", f"{prefix}>{'a' * added_length}{suffix}"
    )
    excerpt = excerpt_edit(edit)
    assert "<" in excerpt.before and ">" in excerpt.after
    assert max(len(excerpt.before), len(excerpt.after)) <= 2480
    assert edit.before[excerpt.omitted_prefix_length :].startswith(excerpt.before)
    assert excerpt_edit(excerpt) == excerpt


def test_credential_reaches_neither_export_nor_page(cli):
    key = "sk-ant-api03-" + "Zx9Qw7" * 12
    # The excerpt of the padded answer starts inside the key.
    outputs = [f"{'word ' * 600}{key} {'word ' * 40}{ending}" for ending in ("lost.", "shipped.")]
    traces = [make_trace(index, output=outputs[index % 2]) for index in range(12)]
    make_probe_project(f"{UNBIASED_PASS_EXPRESSION} or len(trace.output) > 4000", traces=traces).db.close()
    cli("perturb", "mine", "--html", "probes.html", code=None)
    assert "Redacted 12 credentials" in cli("perturb", "mine", "--export", "out.jsonl").err
    assert "Under verbosity" in Path("probes.html").read_text(encoding="utf-8")
    assert all(
        "Zx9Qw7" not in Path(name).read_text(encoding="utf-8") for name in ("probes.html", "out.jsonl")
    )


def test_export_replaces_only_an_earlier_export(cli):
    make_probe_project().db.close()
    Path("log.jsonl").write_text('{"input": "Hi", "output": "Hello"}\n', encoding="utf-8")
    assert "did not write" in cli("perturb", "mine", "--export", "log.jsonl", code=2).err
    assert "Hello" in Path("log.jsonl").read_text(encoding="utf-8")
    for _ in range(2):
        cli("perturb", "mine", "--export", "out.jsonl")


def test_probe_of_text_that_template_omits_is_not_applicable(cli):
    traces = [make_agent_trace(index, ("It shipped.", "It is lost.")[index % 2]) for index in range(6)]
    template_settings = 'prompt_file = "prompt.txt"\nparser = { type = "regex", pattern = "pass|fail" }\n'
    Path("prompt.txt").write_text("Is this right? {output}", encoding="utf-8")
    with MockProviderServer(lambda request: "pass" if "shipped" in request.user_prompt else "fail") as server:
        make_project(
            Path(), RUBRIC + server.format_judge_table("mine") + template_settings, traces
        ).db.close()
        statuses = get_statuses(cli("perturb", "mine", "--json", code=3))
        assert cli("drift", "mine", "--accept", "--json").json["outcome"] == "passed"
    assert (statuses["key_order"], statuses["scale_order"], statuses["aside"]) == (
        "not_applicable",
        "not_applicable",
        "inconclusive",
    )


def test_dry_run_over_cached_verdicts_does_not_load_python_judge(cli):
    make_probe_project().db.close()
    with Path("my_judge.py").open("a", encoding="utf-8") as file:
        file.write("open('loaded', 'w').close()\n")
    cli("perturb", "mine")
    Path("loaded").unlink()
    assert cli("perturb", "mine", "--dry-run", "--json").json["calls"] == 0
    assert not Path("loaded").exists()
