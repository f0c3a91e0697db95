"""A judge with its own prompt: placeholders, checks before the first call, versions and stored replies."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reviewer
from reviewer.core.errors import ReviewerError
from reviewer.features.project.project import open_project
from reviewer.judges.template import detect_syntax, parse_template, read_prompt_file
from tests.support.builders import RUBRIC, make_trace
from tests.support.judging import (
    PAIRWISE_RUBRIC,
    edit_rubric,
    get_current_judge,
    make_pairwise_traces,
    make_response_sequence,
    make_template_project,
    read_stored_verdicts,
    read_verdict_values,
)
from tests.support.mock_server import MockResponse

VALUES = {"input": "Q {output}", "output": "A {{input}}"}
RATING = "parser = { type = 'regex', pattern = '\\[\\[(\\d+)\\]\\]' }\nthreshold = 7"
TONE_RUBRIC = RUBRIC + '[criteria.tone]\nkind = "ordinal"\nquestion = "How polite?"\nvalues = [1, 2, 3]\n'
TWO_PARSERS = (
    'criteria.correct.parser = { type = "json", path = "ok" }\n'
    'criteria.tone.parser = { type = "json", path = "tone" }'
)


def render(text):
    syntax = detect_syntax(text, VALUES.__contains__)
    return parse_template(text, syntax, VALUES.__contains__).render(VALUES)


@pytest.fixture
def rating_server(server):
    server.responder = lambda request: MockResponse("[[8]]" if "Answer 0" in request.user_prompt else "[[6]]")
    return server


@pytest.mark.parametrize(
    ("template", "expected_text"),
    [
        ('{input} {"a": {"b": 1}} {}', 'Q {output} {"a": {"b": 1}} {}'),
        ('{input} {{"a": {{"b": 1}}}}', 'Q {output} {"a": {"b": 1}}'),
        ('{"q": {"text": {input}}}', '{"q": {"text": Q {output}}}'),
        ("{input} {{score}} {score: 1} {a, b}", "Q {output} {score} {score: 1} {a, b}"),
        (
            '{{ input }} {{"a": 1}} {"b": {"c": {{output}}}}',
            'Q {output} {{"a": 1}} {"b": {"c": A {{input}}}}',
        ),
        ("{{input}} {input} {other}", "Q {output} {input} {other}"),
        ("{input} {{ output }}", "Q {output} A {{input}}"),
    ],
)
def test_literal_braces_survive_and_values_are_not_expanded(template, expected_text):
    assert render(template) == expected_text


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from(["{input}", "{{", "}}", '"k": ', " ", "\n", "{output}"])))
def test_single_syntax_equals_str_format(segments):
    text = "".join(segments)
    assert parse_template(text, "single", VALUES.__contains__).render(VALUES) == text.format(**VALUES)


@pytest.mark.parametrize(
    "logic",
    [
        "{{ 7*7 }}",
        "{{ input | upper }}",
        "{% if input %}",
        "{{#each input}}",
        "{{ ''.__class__ }}",
        "{# a note #}",
    ],
)
def test_template_logic_is_refused_with_its_line(logic):
    with pytest.raises(ReviewerError, match=r"Line 2: .* not a plain placeholder"):
        render("{{output}}\n" + logic)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_prompt_saved_on_windows_reads_as_a_clean_one(tmp_path, encoding):
    (tmp_path / "prompt.txt").write_bytes("Ça\r\n{output}".encode(encoding))
    assert read_prompt_file(tmp_path, "prompt.txt") == "Ça\n{output}"


@pytest.mark.parametrize(
    "path", ["../outside.txt", "ABSOLUTE", "link.txt", ".env", "reviewer.db", "absent.txt"]
)
def test_prompt_file_is_confined_to_visible_text_in_the_project(cli, tmp_path, server, monkeypatch, path):
    project_directory, outside_path = tmp_path / "project", tmp_path / "outside.txt"
    path = path.replace("ABSOLUTE", str(outside_path))
    make_template_project(project_directory, server, "{output}", f"system_file = '{path}'")
    for private_path in (outside_path, project_directory / ".env"):
        private_path.write_text("private")
    (project_directory / "link.txt").symlink_to(outside_path)
    monkeypatch.chdir(project_directory)
    assert path in cli("judge", "prod", "--all", code=2).err
    assert not server.requests
    cli("status")


def test_gold_set_cannot_bring_a_prompt_file(cli, tmp_path, server, monkeypatch):
    make_template_project(tmp_path, server, "{output}", "")
    cli("export", "gold", "-o", "gold")
    (tmp_path / "gold" / "rubric.toml").write_text((tmp_path / "rubric.toml").read_text())
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir(tmp_path / "copy")
    cli("init", "--from", "../gold")
    assert "prompt_file" not in (tmp_path / "copy" / "rubric.toml").read_text()


@pytest.mark.parametrize(
    ("template", "extra_toml", "expected_message"),
    [
        ("{question} {output}", "", "unknown variable 'question'"),
        ("{{ output }} {{ context }}", "", "unknown variable 'context'"),
        ("{q}", 'variables = { q = "inputs" }', "Did you mean 'input'"),
        ("{output} {c}", 'variables = { c = "metadata.docs" }', "'c' (metadata.docs) is empty in 2 of 2"),
        ("{output} {reference}", "", "'reference' is empty in 1 of 2 traces, such as 't1'"),
        ("Grade it.", "", "no placeholder"),
        ("{output_a}", "", "traces of 'correct' have output"),
        ("{output}", 'parser = { type = "regex", pattern = "(" }', "not valid"),
        ("{output}", 'parser = { type = "json", pth = "a" }', "Did you mean 'path'"),
        ("{output}", 'parser = { type = "tool", path = "a" }', "request.tools"),
        ("{output}", 'value_map = { A = "good" }', "value_map.A"),
        ("{output}", "request = { stream = true }", "request.stream"),
    ],
)
def test_faulty_settings_are_named_before_any_call(
    cli, tmp_path, server, template, extra_toml, expected_message
):
    make_template_project(tmp_path, server, template, "", [make_trace(0, reference="R"), make_trace(1)])
    edit_rubric(tmp_path, "prompt_file", f"{extra_toml}\nprompt_file")
    for options in ((), ("--dry-run",)):
        assert expected_message in cli("judge", "prod", "--all", *options, code=2).err
    assert not server.requests


def test_hidden_and_empty_variables_are_named_and_judged(cli, tmp_path, rating_server):
    traces = [make_trace(0, metadata={"docs": ["a", "é"]}), make_trace(1, output="")]
    extra_toml = f'{RATING}\nallow_empty = ["metadata.docs"]'
    make_template_project(tmp_path, rating_server, "{output}|{metadata.docs}", extra_toml, traces)
    notices = cli("judge", "prod", "--all").err
    assert "'metadata.docs', which raters cannot see" in notices and "'output' is empty in 1 of 2" in notices
    assert {request.user_prompt for request in rating_server.requests} == {'Answer 0.|["a", "é"]', "|"}
    edit_rubric(tmp_path, "[criteria.correct]", 'show = ["docs"]\n[criteria.correct]')
    assert "cannot see" not in cli("doctor").out
    assert not get_current_judge(tmp_path, "prod").stale


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_dry_run_gives_the_exact_request(cli, tmp_path, rating_server, provider):
    extra_toml = f'{RATING}\nsystem_file = "system.txt"\nrequest = {{ metadata = {{ user_id = "u" }} }}'
    extra_toml = (
        extra_toml
        if provider == "anthropic"
        else extra_toml.replace('metadata = { user_id = "u" }', "top_k = 4")
    )
    make_template_project(tmp_path, rating_server, "{transcript}", extra_toml, 1, provider)
    (tmp_path / "system.txt").write_text("Decide: {criterion.question}")
    estimate = cli("judge", "prod", "--all", "--dry-run", "--json").json
    assert (
        "SYSTEM\nDecide: Is the answer right?\n\nUSER\nUSER\nQuestion 0"
        in estimate["prompts"]["prod: correct"]
    )
    cli("judge", "prod", "--all")
    assert [request.body for request in rating_server.requests] == list(estimate["requests"].values())


def test_changed_parser_rereads_replies_and_changed_prompt_calls_again(cli, tmp_path, rating_server):
    make_template_project(tmp_path, rating_server, "{output}", RATING)
    cli("judge", "prod", "--all")
    verdicts = read_stored_verdicts(tmp_path, "prod")
    assert [(verdict.value, verdict.score) for verdict in verdicts] == [("pass", 0.8), ("fail", 0.6)]
    edit_rubric(tmp_path, "threshold = 7", "threshold = 5")
    assert get_current_judge(tmp_path, "prod").stale
    assert cli("judge", "prod", "--all", "--dry-run", "--json").json["calls"] == 0
    cli("judge", "prod", "--all")
    assert read_verdict_values(tmp_path, "prod") == ["pass", "pass"]
    assert len(rating_server.requests) == 2
    (tmp_path / "prompt.txt").write_text("Be strict. {output}")
    assert get_current_judge(tmp_path, "prod").stale
    cli("judge", "prod", "--all")
    assert len(rating_server.requests) == 4


@pytest.mark.parametrize("options", [(), ("--batch",)])
def test_one_call_answers_several_criteria(cli, tmp_path, server, options):
    server.responder, server.delay_seconds = lambda request: {"ok": True, "tone": 2}, 0.01
    make_template_project(tmp_path, server, "{output}", TWO_PARSERS, 3, "anthropic", TONE_RUBRIC)
    assert cli("judge", "prod", "--all", "--dry-run", "--json").json["calls"] == 3
    criteria = cli("judge", "prod", "--all", "--json", *options).json["criteria"]
    assert (criteria["correct"]["values"]["pass"], criteria["tone"]["values"]["2"]) == (3, 3)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("extra_toml", "call_count"), [("", 3), ('criteria.tone.guidance = "Be strict."', 6)]
)
def test_verdict_costs_sum_to_the_cost_of_the_run(cli, tmp_path, server, extra_toml, call_count):
    server.responder = lambda request: {"ok": True, "tone": 2}
    settings_toml = f"{TWO_PARSERS}\n{extra_toml}"
    make_template_project(tmp_path, server, "Rate this: {output}", settings_toml, 3, rubric=TONE_RUBRIC)
    usage = cli("judge", "prod", "--all", "--json").json["usage"]
    with open_project(tmp_path) as project:
        [totals] = project.db.fetch_rows(
            "SELECT sum(cost), sum(input_tokens), sum(output_tokens) FROM verdicts"
        )
    assert usage["calls"] == call_count
    assert totals == pytest.approx((usage["cost"], usage["input_tokens"], usage["output_tokens"]))


def test_one_answer_is_not_spread_over_several_criteria(cli, tmp_path, server):
    make_template_project(tmp_path, server, "{output}", RATING, rubric=TONE_RUBRIC)
    assert 'only = ["correct"]' in cli("judge", "prod", "--all", code=2).err


@pytest.mark.parametrize("options", [(), ("--batch",)])
def test_retry_replaces_an_unreadable_reply(cli, tmp_path, server, options):
    server.responder = make_response_sequence(MockResponse("Hmm."), MockResponse("[[9]]"))
    make_template_project(tmp_path, server, "{output}", RATING, 1, "anthropic")
    cli("judge", "prod", "--all", *options)
    assert read_verdict_values(tmp_path, "prod") == [None]
    cli("judge", "prod", "--all", "--retry-failed", *options)
    assert read_verdict_values(tmp_path, "prod") == ["pass"]
    assert len(server.requests) == 2


def test_replies_of_a_replaced_model_are_not_reused(cli, tmp_path, rating_server):
    make_template_project(tmp_path, rating_server, "{output}", RATING)
    cli("judge", "prod", "--all")
    rating_server.model_override = "successor"
    (tmp_path / "more.jsonl").write_text(json.dumps({"input": "Q", "output": "A"}))
    cli("import", "more.jsonl")
    cli("judge", "prod", "--all")
    cli("judge", "prod", "--all")
    assert [verdict.model for verdict in read_stored_verdicts(tmp_path, "prod")] == ["successor"] * 3


def test_pair_is_judged_in_both_orders(cli, tmp_path, server):
    server.responder = lambda request: MockResponse(
        "[[A]]" if request.user_prompt.startswith("good") else "[[B]]"
    )
    extra_toml = "parser = { type = 'regex', pattern = '\\[\\[(.)\\]\\]' }\nvalue_map = { C = 'tie' }"
    make_template_project(
        tmp_path,
        server,
        "{output_a} / {output_b}",
        extra_toml,
        make_pairwise_traces(1),
        rubric=PAIRWISE_RUBRIC,
    )
    cli("judge", "prod", "--all")
    assert [request.user_prompt for request in server.requests] == ["good 0 / poor 0", "poor 0 / good 0"]
    assert read_verdict_values(tmp_path, "prod") == ["a"]


def test_exported_judge_sends_the_measured_request(cli, tmp_path, rating_server):
    make_template_project(tmp_path, rating_server, "{input} {output}", RATING, 1)
    cli("judge", "prod", "--all")
    cli("export", "rubric", "--judge", "prod", "-o", "exported", "--allow-untrusted")
    verdict = reviewer.load_judge("exported").judge({"input": "Question 0", "output": "Answer 0."})
    assert verdict.value == "pass"
    assert rating_server.requests[0].body == rating_server.requests[1].body


def test_prompt_and_labelled_sheet_reach_a_report_in_three_commands(cli, tmp_path, rating_server):
    rows = [f"Question {index},Answer {index % 2}.,{('pass', 'fail')[index % 2]}" for index in range(20)]
    (tmp_path / "sheet.csv").write_text("\n".join(["input,output,ana", *rows]))
    (tmp_path / "prompt.txt").write_text("{input}\n{output}")
    cli("import", "sheet.csv", "--raters", "ana", "--selection", "random")
    with (tmp_path / "rubric.toml").open("a") as file:
        file.write(
            rating_server.format_judge_table("prod", extra_toml=f'prompt_file = "prompt.txt"\n{RATING}')
        )
    cli("judge", "prod")
    [criterion] = cli("report", "--json").json["criteria"].values()
    assert criterion["judges"]["prod"]["kappa"]["value"] == 1
