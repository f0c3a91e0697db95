"""Servers that depart from OpenAI's or Anthropic's API, through the real SDKs."""

import json
import math

import pytest

from reviewer.judges.providers.openai import OpenAIJudge, OpenAISettings
from reviewer.judges.requests import ModelRequest
from tests.support.builders import make_trace
from tests.support.judging import edit_rubric, make_judge_project, read_stored_verdicts, read_verdict_values
from tests.support.mock_server import MockBody, MockError, make_chat_body

REPLY = '{"explanation": "Wrong.", "verdict": "fail"}'


def judge_replies(cli, directory, server, replies, extra_toml=""):
    server.responder = lambda request: replies[int(request.get_transcript_part("USER").split()[-1])]
    make_judge_project(
        directory, server.format_judge_table(provider="openai", extra_toml=extra_toml), len(replies)
    )
    cli("judge", "claude", "--all")
    return read_stored_verdicts(directory)


def test_other_finish_reasons_and_content_parts_are_read(cli, tmp_path, server):
    draft = {"type": "thinking", "thinking": [{"type": "text", "text": '{"verdict": "pass"}'}]}
    replies = [make_chat_body(REPLY, "eos"), make_chat_body([draft, {"type": "text", "text": REPLY}])]
    assert [verdict.value for verdict in judge_replies(cli, tmp_path, server, replies)] == ["fail", "fail"]


def test_shared_replies_all_fail_the_trace(cli, tmp_path, server, shared):
    contents = json.loads((shared / "cases" / "judge_replies.json").read_text()).values()
    verdicts = judge_replies(cli, tmp_path, server, [make_chat_body(content) for content in contents])
    assert [verdict.value for verdict in verdicts] == ["fail"] * 6


def test_error_about_one_input_fails_only_that_trace_and_keeps_its_message(cli, tmp_path, server):
    replies = [
        MockError(403, "This model requires moderation. Your input was flagged for harassment."),
        MockError(400, "The response was filtered.", "content_filter"),
        MockBody({"error": {"code": 502, "message": "Upstream is down."}}),
        MockBody({"choices": [{"message": {}, "error": {"code": 400, "message": "Bad image."}}]}),
        "pass",
    ]
    *failures, verdict = judge_replies(cli, tmp_path, server, replies)
    assert verdict.value == "pass"
    for failure, cause in zip(
        failures, ["harassment", "was filtered", "Upstream is down", "Bad image"], strict=True
    ):
        assert cause in failure.error


@pytest.mark.parametrize(
    ("provider", "parameter", "message", "setting"),
    [
        (
            "openai",
            "response_format",
            "This response_format type is unavailable now",
            'structured_output = "none"',
        ),
        (
            "anthropic",
            "output_config",
            "output_config.format: Extra inputs are not permitted",
            'structured_output = "none"',
        ),
        (
            "openai",
            "max_completion_tokens",
            "max_completion_tokens: extra_forbidden",
            "request = { max_tokens = 4096 }",
        ),
    ],
)
def test_rejected_parameter_names_a_setting_that_works(
    cli, tmp_path, server, provider, parameter, message, setting
):
    server.responder = lambda request: MockError(400, message) if parameter in request.body else "pass"
    make_judge_project(tmp_path, server.format_judge_table(provider=provider), 1)
    error = cli("judge", "claude", "--all", code=2).err
    assert message in error and all(word in error for word in setting.split())
    edit_rubric(tmp_path, "base_url", f"{setting}\nbase_url")
    cli("judge", "claude", "--all")
    assert read_verdict_values(tmp_path) == ["pass"]


def test_rejected_request_parameter_is_named(cli, tmp_path, server):
    make_judge_project(tmp_path, server.format_judge_table(extra_toml="request = { min_p = 0.1 }"), 1)
    assert "request.min_p" in cli("judge", "claude", "--all", code=2).err


@pytest.mark.parametrize("base_url", ["http://localhost:11434/v1", "https://api.mistral.ai/v1"])
def test_token_limit_has_its_older_name_for_known_servers(base_url):
    body = OpenAIJudge(OpenAISettings(model="m", base_url=base_url)).build_request_body(
        ModelRequest("", "", {})
    )
    assert body["max_tokens"] == 4096 and "max_completion_tokens" not in body


@pytest.mark.parametrize("path", ["", "/openai", "/openai/deployments/prod/chat/completions"])
def test_azure_deployment_is_called_with_its_key_and_version(cli, tmp_path, server, monkeypatch, path):
    monkeypatch.setenv("AZURE_KEY", "azure-key-1")
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "another-credential")
    extra_toml = 'api_version = "2024-10-21"\napi_key_env = "AZURE_KEY"'
    make_judge_project(tmp_path, server.format_judge_table("azure", "openai", "prod", extra_toml), 1)
    edit_rubric(tmp_path, "/v1", path)
    notices = cli("judge", "azure", "--all").err
    [request] = server.requests
    assert request.path == "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == "azure-key-1" and "another-credential" not in str(request.headers)
    assert f"go to 127.0.0.1:{server.server_port}, with the key in AZURE_KEY" in notices


def test_token_probabilities_become_the_score(cli, tmp_path, server):
    alternatives = [{"token": "pass", "logprob": math.log(0.7)}, {"token": "fail", "logprob": math.log(0.3)}]
    tokens = [
        {"token": '{"verdict": "', "logprob": 0},
        {**alternatives[0], "top_logprobs": alternatives},
        {"token": '"}', "logprob": 0},
    ]
    reply = make_chat_body('{"verdict": "pass"}', logprobs={"content": tokens})
    [verdict] = judge_replies(
        cli, tmp_path, server, [reply], "request = { logprobs = true, top_logprobs = 5 }"
    )
    assert (verdict.value, verdict.score) == ("pass", pytest.approx(0.7))


def test_silently_truncated_prompt_is_a_judge_error(cli, tmp_path, server):
    server.responder = lambda request: make_chat_body(REPLY, usage={"prompt_tokens": 2048})
    traces = [make_trace(index, output="word " * count) for index, count in enumerate((1500, 5000))]
    make_judge_project(tmp_path, server.format_judge_table(provider="openai"), traces)
    cli("judge", "claude", "--all")
    complete_verdict, truncated_verdict = read_stored_verdicts(tmp_path)
    assert complete_verdict.value == "fail"
    assert truncated_verdict.failed and "context size" in truncated_verdict.error
