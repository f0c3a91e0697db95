"""Judging through the batch API: submission, resumption, error handling and cost."""

import pytest

from reviewer.features.judging import batch as batch_module
from reviewer.features.project.project import open_project
from reviewer.judges.providers import anthropic
from reviewer.judges.requests import ProviderError
from reviewer.store import responses
from tests.support.judging import (
    PAIRWISE_RUBRIC,
    make_judge_project,
    make_pairwise_traces,
    make_response_sequence,
    read_stored_verdicts,
    read_verdict_values,
)
from tests.support.mock_server import DROP_CONNECTION, MockError, MockResponse

BATCH_COMMAND = ("judge", "claude", "--all", "--batch")


def test_batch_results_match_their_traces_in_any_order_at_half_price(cli, tmp_path, server, monkeypatch):
    monkeypatch.setattr(anthropic, "MAX_REQUESTS_PER_BATCH", 3)
    server.responder = lambda request: (
        "a" if request.get_transcript_part("ANSWER A") in ("good 0", "poor 1") else "b"
    )
    make_judge_project(tmp_path, server.format_judge_table(), make_pairwise_traces(2), PAIRWISE_RUBRIC)
    full_cost = cli("judge", "claude", "--all", "--dry-run", "--json").json["cost"]
    assert cli(*BATCH_COMMAND, "--dry-run", "--json").json["cost"] == pytest.approx(full_cost / 2)
    usage = cli(*BATCH_COMMAND, "--json").json["usage"]
    assert (read_verdict_values(tmp_path), len(server.batches)) == (["a", "b"], 2)
    system_tokens, user_tokens = (
        len(server.requests[0].system_prompt) // 4,
        len(server.requests[0].user_prompt) // 4,
    )
    assert usage["cost"] == pytest.approx(((4 * user_tokens + 1.55 * system_tokens) * 0.10 + 80 * 0.50) / 2e6)


def test_batches_are_split_by_size(cli, tmp_path, server, monkeypatch):
    monkeypatch.setattr(anthropic, "MAX_BYTES_PER_BATCH", 3000)
    make_judge_project(tmp_path, server.format_judge_table(), 4)
    cli(*BATCH_COMMAND)
    assert [len(batch["results"]) for batch in server.batches.values()] == [2, 2]


def test_pending_batch_is_resumed_and_blocks_live_run(cli, tmp_path, server):
    server.should_end_batches = False
    make_judge_project(tmp_path, server.format_judge_table())
    for _ in range(2):
        assert cli(*BATCH_COMMAND, "--no-wait", "--json").json["calls_in_batches"] == 4
    assert "paid for twice" in cli("judge", "claude", "--all", code=2).err
    server.should_end_batches = True
    cli(*BATCH_COMMAND)
    assert (read_verdict_values(tmp_path), len(server.requests)) == (["pass"] * 4, 4)


@pytest.mark.parametrize(
    "response", [DROP_CONNECTION, MockError(503), MockError(500, headers={"x-should-retry": "false"})]
)
def test_batch_with_lost_response_is_found_and_not_resubmitted(cli, tmp_path, server, response):
    listings = iter([{"data": [], "has_more": False}])
    server.after_batch, server.before_listing = lambda: response, lambda: next(listings, None)
    make_judge_project(tmp_path, server.format_judge_table())
    cli(*BATCH_COMMAND)
    assert (read_verdict_values(tmp_path), len(server.batches)) == (["pass"] * 4, 1)


def test_batch_stays_pending_while_listing_fails(cli, tmp_path, server):
    server.after_batch, server.before_listing = lambda: DROP_CONNECTION, lambda: MockError(500)
    make_judge_project(tmp_path, server.format_judge_table())
    cli(*BATCH_COMMAND, code=2)
    server.before_listing = lambda: None
    cli(*BATCH_COMMAND)
    assert (read_verdict_values(tmp_path), len(server.batches)) == (["pass"] * 4, 1)


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [(MockError(402), "spend limit"), (MockError(404), "does not know"), (MockError(400, "Odd."), "Odd.")],
)
def test_configuration_error_is_reported_and_calls_stay_pending(
    cli, tmp_path, server, error, expected_message
):
    server.responder = lambda request: error
    make_judge_project(tmp_path, server.format_judge_table())
    assert expected_message in cli(*BATCH_COMMAND, code=2).err
    server.responder = lambda request: "pass"
    cli(*BATCH_COMMAND)
    assert read_verdict_values(tmp_path) == ["pass"] * 4


def test_batch_is_identified_after_interrupt_following_submission(cli, tmp_path, server, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    make_judge_project(tmp_path, server.format_judge_table())
    with monkeypatch.context() as patch:
        patch.setattr(batch_module, "set_remote_id", raise_interrupt)
        cli(*BATCH_COMMAND, code=130)
    submitted_batch = server.batches["msgbatch_0"]
    other_batch = submitted_batch | {
        "results": [
            line | {"custom_id": f"x{index}"} for index, line in enumerate(submitted_batch["results"])
        ]
    }
    server.batches, server.page_size = (
        {"earlier": other_batch, "msgbatch_0": submitted_batch, "later": other_batch},
        1,
    )
    cli(*BATCH_COMMAND)
    assert (read_verdict_values(tmp_path), len(server.requests)) == (["pass"] * 4, 4)


def test_unsent_submission_does_not_block_other_calls(cli, tmp_path, server):
    make_judge_project(tmp_path, server.format_judge_table())
    with open_project(tmp_path) as project:
        responses.add_submission(project.db, "claude", ["never-sent"])
    assert "--abandon-batches" in cli(*BATCH_COMMAND, code=2).err
    assert read_verdict_values(tmp_path) == ["pass"] * 4
    cli("judge", "claude", "--abandon-batches")
    assert cli(*BATCH_COMMAND, "--json").json["calls_in_batches"] == 0


def test_unlisted_batch_is_never_resubmitted(cli, tmp_path, server):
    server.after_batch, server.before_listing = (
        lambda: DROP_CONNECTION,
        lambda: {"data": [], "has_more": False},
    )
    make_judge_project(tmp_path, server.format_judge_table())
    for _ in range(2):
        assert "not sent again" in cli(*BATCH_COMMAND, code=2).err
    server.before_listing = lambda: None
    cli(*BATCH_COMMAND)
    assert (read_verdict_values(tmp_path), len(server.batches)) == (["pass"] * 4, 1)


def test_rejected_batch_is_resubmitted(cli, tmp_path, server):
    next_response = make_response_sequence(MockError(529), MockError(429), None)
    server.after_batch = lambda: (response := next_response(None)) and (server.batches.clear() or response)
    make_judge_project(tmp_path, server.format_judge_table())
    cli(*BATCH_COMMAND)
    assert (read_verdict_values(tmp_path), len(server.batches)) == (["pass"] * 4, 1)


def test_batch_polling_survives_network_outage(cli, tmp_path, server, monkeypatch):
    original_fetch_state = anthropic.AnthropicBatchClient.fetch_state
    is_network_up = make_response_sequence(*[False] * 5, True)

    async def fetch_state_after_outage(batch_client, batch_id):
        if not is_network_up(None):
            raise ProviderError("unreachable", "no network")
        return await original_fetch_state(batch_client, batch_id)

    monkeypatch.setattr(anthropic.AnthropicBatchClient, "fetch_state", fetch_state_after_outage)
    faults = iter([DROP_CONNECTION, MockError(500), MockError(529)])
    server.before_poll = lambda: next(faults, None)
    make_judge_project(tmp_path, server.format_judge_table())
    assert cli(*BATCH_COMMAND, "--json").json["usage"]["retries"] == 8
    assert (read_verdict_values(tmp_path), len(server.batches)) == (["pass"] * 4, 1)


def test_expired_calls_stay_pending_and_rejected_calls_fail(cli, tmp_path, server):
    server.responder = make_response_sequence(
        DROP_CONNECTION, MockError(529), MockError(400, "Odd."), MockResponse("", "refusal"), "pass"
    )
    make_judge_project(tmp_path, server.format_judge_table(), 5)
    result = cli(*BATCH_COMMAND, "--json")
    assert "left 2 calls pending" in result.err
    counts = result.json["criteria"]["correct"]
    assert (counts["scored"], counts["failed"], counts["missing"]) == (1, 2, 2)
    cli(*BATCH_COMMAND)
    assert (read_verdict_values(tmp_path), len(server.requests)) == (["pass", "pass", None, None, "pass"], 7)


def test_max_cost_limits_submitted_calls(cli, tmp_path, server):
    make_judge_project(
        tmp_path,
        server.format_judge_table(extra_toml="max_tokens = 40\nprice = { input = 1000, output = 1000 }"),
        30,
    )
    cli(*BATCH_COMMAND, "--max-cost", 1, code=2)
    assert 0.7 < sum(verdict.cost for verdict in read_stored_verdicts(tmp_path)) <= 1
    assert len(server.batches) > 1


def test_missing_batch_can_be_abandoned(cli, tmp_path, server):
    make_judge_project(tmp_path, server.format_judge_table())
    cli(*BATCH_COMMAND, "--no-wait")
    server.batches.clear()
    assert "--abandon-batches" in cli(*BATCH_COMMAND, code=2).err
    cli("judge", "claude", "--abandon-batches")
    cli("judge", "claude", "--all")
    assert read_verdict_values(tmp_path) == ["pass"] * 4
