"""Every call that may be billed counts towards the cost and `--max-cost`, and a run can be cancelled."""

import threading

import pytest

from reviewer.core.progress import OperationCancelled
from reviewer.features.judging.run import create_project_runner, judge_traces
from reviewer.features.project.project import open_project
from reviewer.judges.cost import compute_response_cost
from reviewer.judges.providers.anthropic import AnthropicSettings
from reviewer.judges.providers.openai import OpenAISettings
from reviewer.judges.requests import ModelResponse
from tests.support.judging import make_judge_project, make_response_sequence, read_stored_verdicts
from tests.support.mock_server import DROP_CONNECTION, MockError, make_chat_body

FIVE_CENTS_AT_WORST = "max_tokens = 1000\nprice = { input = 0, output = 50 }"


def make_python_project(directory, expression, extra_toml=""):
    make_judge_project(
        directory, f'[judges.mine]\nprovider = "python"\nfunction = "paid:judge"\n{extra_toml}', 10
    )
    (directory / "paid.py").write_text(
        f"from reviewer import Verdict\ndef judge(trace, criterion):\n    return {expression}\n"
    )


@pytest.mark.parametrize("lost_reply", [DROP_CONNECTION, MockError(504)])
def test_lost_replies_count_against_max_cost(cli, tmp_path, server, lost_reply):
    server.responder = lambda request: lost_reply
    make_judge_project(tmp_path, server.format_judge_table(extra_toml=FIVE_CENTS_AT_WORST), 20)
    error = cli("judge", "claude", "--all", "--max-cost", "0.2", code=2).err
    assert len(server.requests) == 4
    assert "cost $0.20, with 4 lost replies" in error


def test_overload_is_free_and_a_lost_reply_is_in_the_cost(cli, tmp_path, server):
    server.responder = make_response_sequence(MockError(429), MockError(529), DROP_CONNECTION, "pass")
    make_judge_project(tmp_path, server.format_judge_table(extra_toml=FIVE_CENTS_AT_WORST), 1)
    usage = cli("judge", "claude", "--all", "--json").json["usage"]
    assert (usage["lost_replies"], usage["cost"]) == (1, pytest.approx(0.051))


@pytest.mark.parametrize(
    ("usage", "expected_tokens"),
    [
        ({"total_tokens": 1020}, 920),
        ({"completion_tokens_details": {"reasoning_tokens": 900}}, 920),
        ({"total_tokens": 130, "completion_tokens_details": {"reasoning_tokens": 10}}, 30),
        ({"total_tokens": 120, "completion_tokens_details": {"reasoning_tokens": 10}}, 20),
    ],
)
def test_reasoning_tokens_are_counted_once(cli, tmp_path, server, usage, expected_tokens):
    usage = {"prompt_tokens": 100, "completion_tokens": 20} | usage
    server.responder = lambda request: make_chat_body('{"verdict": "pass"}', usage=usage)
    make_judge_project(
        tmp_path, server.format_judge_table(provider="openai", extra_toml=FIVE_CENTS_AT_WORST), 1
    )
    assert cli("judge", "claude", "--all", "--json").json["usage"]["cost"] == pytest.approx(
        expected_tokens * 50e-6
    )


@pytest.mark.parametrize(
    ("settings", "expected_cost"),
    [
        (OpenAISettings(model="gpt-4o-2024-08-06"), 0.00225),
        (OpenAISettings(model="gpt-4o", base_url="http://gateway/v1"), 0.00225),
        (AnthropicSettings(model="claude-sonnet-5-5"), 0.0011),
        (OpenAISettings(model="smol"), None),
    ],
)
def test_cost_uses_published_prices(settings, expected_cost):
    response = ModelResponse(input_tokens=1000, cached_tokens=1000, output_tokens=100)
    assert compute_response_cost(settings, response) == pytest.approx(expected_cost)


def test_python_judge_calls_are_counted(cli, tmp_path):
    make_python_project(tmp_path, 'Verdict("pass", cost=0.01)', "repeats = 3")
    estimate = cli("judge", "mine", "--all", "--dry-run", "--json").json
    assert (estimate["calls"], estimate["cost"]) == (30, None)
    usage = cli("judge", "mine", "--all", "--json").json["usage"]
    assert (usage["calls"], usage["cost"]) == (30, pytest.approx(0.3))


@pytest.mark.parametrize(
    ("expression", "max_cost", "expected_count", "expected_message"),
    [
        ('Verdict("pass", cost=0.05)', "0.2", 4, "Stopped at $0.20"),
        ('Verdict("pass", cost=0.05)', "0", 0, "Stopped at $0.00"),
        ('"pass"', "0.2", 1, "reported no cost"),
    ],
)
def test_max_cost_stops_a_python_judge(cli, tmp_path, expression, max_cost, expected_count, expected_message):
    make_python_project(tmp_path, expression, "concurrency = 8")
    assert expected_message in cli("judge", "mine", "--all", "--max-cost", max_cost, code=2).err
    assert len(read_stored_verdicts(tmp_path, "mine")) == expected_count


@pytest.mark.parametrize("batch_mode", ["no", "wait"])
def test_run_is_cancelled_while_it_waits_for_the_server(tmp_path, server, batch_mode):
    is_waiting, is_released = threading.Event(), threading.Event()

    def hang(request):
        is_waiting.set()
        is_released.wait(60)
        return "pass"

    def cancel_when_waiting(activity, completed, total):
        if is_waiting.is_set():
            raise OperationCancelled

    if batch_mode == "wait":
        server.should_end_batches, server.before_poll = False, is_waiting.set
    else:
        server.responder = hang
    make_judge_project(tmp_path, server.format_judge_table(), 1)
    with open_project(tmp_path) as project, pytest.raises(OperationCancelled):
        runner = create_project_runner(project, progress=cancel_when_waiting)
        judge_traces(project, "claude", runner, all_traces=True, batch_mode=batch_mode)
    is_released.set()
    assert not read_stored_verdicts(tmp_path)
