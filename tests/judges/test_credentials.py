"""API keys are sent only to their own endpoint, and are never stored or displayed."""

import os
from functools import partialmethod
from itertools import count

import anthropic
import pytest

from tests.support.judging import make_judge_project, read_verdict_values
from tests.support.mock_server import MockError, MockResponse

DEFAULT_VARIABLE_SUFFIXES = ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID")


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize("key_setting", ["", 'api_key_env = "GATEWAY"'])
def test_base_url_receives_only_configured_key(cli, tmp_path, server, monkeypatch, provider, key_setting):
    for prefix in ("ANTHROPIC", "OPENAI"):
        for suffix in DEFAULT_VARIABLE_SUFFIXES:
            monkeypatch.setenv(f"{prefix}_{suffix}", "usual-secret")
        monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "Authorization: usual-secret\nX-Auth: usual-secret")
    monkeypatch.setenv("GATEWAY", "gateway-secret\n")
    make_judge_project(tmp_path, server.format_judge_table(provider=provider, extra_toml=key_setting), 1)
    cli("judge", "claude", "--all")
    sent_headers = str(server.requests[0].headers)
    assert "usual-secret" not in sent_headers
    assert ("gateway-secret" in sent_headers) == bool(key_setting)
    assert os.environ["ANTHROPIC_API_KEY"] == "usual-secret"


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_default_key_variable_is_used_and_named_when_missing(cli, tmp_path, server, monkeypatch, provider):
    variable = f"{provider.upper()}_API_KEY"
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    make_judge_project(tmp_path, f'[judges.claude]\nprovider = "{provider}"\nmodel = "m"', 1)
    message = cli("judge", "claude", "--all", code=2).err
    assert variable in message
    assert "`rules`" in message
    server.api_key = "the-right-key"
    monkeypatch.setenv(variable, server.api_key)
    cli("judge", "claude", "--all")
    assert read_verdict_values(tmp_path) == ["pass"]


@pytest.mark.parametrize("options", [(), ("--batch",)])
@pytest.mark.parametrize(("accepted_token", "exit_code"), [("token-1", 0), ("none", 2)])
def test_refused_token_is_refreshed_once(
    cli, tmp_path, server, monkeypatch, options, accepted_token, exit_code
):
    token_counter = count()
    client_class = anthropic.AsyncAnthropic
    init_with_profile = partialmethod(
        client_class.__init__, credentials=lambda **_: anthropic.AccessToken(f"token-{next(token_counter)}")
    )
    monkeypatch.setattr(client_class, "__init__", init_with_profile)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    server.api_key = accepted_token
    make_judge_project(tmp_path, '[judges.claude]\nprovider = "anthropic"\nmodel = "m"', 1)
    cli("judge", "claude", "--all", *options, code=exit_code)
    assert next(token_counter) == 2


def test_echoed_key_is_neither_shown_nor_stored(cli, tmp_path, server, monkeypatch):
    api_key = "echoed-secret"
    monkeypatch.setenv("GATEWAY", api_key)
    server.responder = lambda request: (
        MockError(400, f"Bad {api_key}") if "Answer 0" in request.user_prompt else MockResponse(api_key)
    )
    make_judge_project(tmp_path, server.format_judge_table(extra_toml='api_key_env = "GATEWAY"'))
    results = [cli("judge", "claude", "--all")]
    server.api_key = "another"
    results += [cli("judge", "claude", "--all", "--retry-failed", code=2), cli("doctor", "--connect", code=2)]
    assert api_key not in str(results)
    for private_text in (api_key, "GATEWAY", "127.0.0.1"):
        assert private_text.encode() not in (tmp_path / "reviewer.db").read_bytes()


@pytest.mark.parametrize(
    "line",
    ['region = "secret.test/"', 'api_key_env = "sk-ant-secret"', 'base_url = "http://me:secret@localhost"'],
)
def test_setting_that_could_leak_key_is_rejected_and_not_echoed(cli, tmp_path, line):
    make_judge_project(tmp_path, "")
    with (tmp_path / "rubric.toml").open("a", encoding="utf-8") as rubric_file:
        rubric_file.write(f'[judges.claude]\nprovider = "anthropic"\nmodel = "m"\n{line}')
    message = cli("judge", "claude", "--dry-run", code=2).err
    assert line.split()[0] in message
    assert "secret" not in message
