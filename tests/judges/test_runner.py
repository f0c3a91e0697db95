"""The judge runner: retries, fatal errors, cost limits, cancellation and resumption."""

import asyncio
import random
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from reviewer.core.progress import OperationCancelled
from reviewer.features.judging.run import create_project_runner, judge_traces, resolve_runnable_judge
from reviewer.features.project.judge_versions import get_current_version
from reviewer.features.project.project import open_project
from reviewer.judges.cost import compute_response_cost
from reviewer.judges.providers.anthropic import AnthropicSettings
from reviewer.judges.requests import JudgeJob, ModelRequest, ModelResponse, build_object_schema
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import resolve_judge
from reviewer.store.verdicts import read_verdicts
from tests.support.builders import RUBRIC, insert_labels, make_project, make_trace
from tests.support.judging import (
    PAIRWISE_RUBRIC,
    edit_rubric,
    make_judge_project,
    make_pairwise_traces,
    make_response_sequence,
    read_stored_verdicts,
    read_verdict_values,
)
from tests.support.mock_server import DROP_CONNECTION, MockError, MockResponse

RATE_LIMIT_ERROR = MockError(429, headers={"retry-after": 0})
SPEND_LIMIT_ERROR = MockError(429, "Limit.", code="enforced_spend_limit_reached")


def test_default_selection_is_sampled_and_labelled_traces(cli, tmp_path, server):
    with make_project(tmp_path, RUBRIC + server.format_judge_table()) as project:
        assert "--all" in cli("judge", "claude", code=2).err
        insert_labels(project, "ana", ["pass", None, "fail"])
    assert cli("judge", "claude", "--json").json["criteria"]["correct"]["scored"] == 2
    assert cli("judge", "claude", "--all", "--json").json["usage"]["calls"] == 8


def test_transient_errors_are_retried_and_wait_is_reported(cli, tmp_path, server):
    server.responder = make_response_sequence(
        RATE_LIMIT_ERROR, MockError(529), DROP_CONNECTION, MockError(500), "pass"
    )
    make_judge_project(tmp_path, server.format_judge_table(), 1)
    result = cli("judge", "claude", "--all")
    assert read_verdict_values(tmp_path) == ["pass"]
    assert "Waiting" in result.err
    assert "1 call and 4 retries" in result.err


def test_attempts_are_counted_per_error_kind(cli, tmp_path, server):
    server.responder = make_response_sequence(*[RATE_LIMIT_ERROR] * 6, DROP_CONNECTION, "pass")
    make_judge_project(tmp_path, server.format_judge_table(), 1)
    cli("judge", "claude", "--all")
    assert read_verdict_values(tmp_path) == ["pass"]


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (MockError(401), "key was refused"),
        (SPEND_LIMIT_ERROR, "spend limit"),
        (MockError(429, code="insufficient_quota"), "spend limit"),
        (MockError(400, "Your credit balance is too low"), "spend limit"),
        (MockError(429, code="project_spend_limit_exceeded"), "spend limit"),
        (MockError(429, "Monthly spend limit reached."), "spend limit"),
        (MockError(402), "spend limit"),
        (MockError(404), "does not know claude-haiku-5-5"),
        (MockError(429, headers={"retry-after": 86400}), "stays busy"),
        (MockError(400, "effort: not supported"), "effort: not supported"),
    ],
)
def test_configuration_error_stops_run_and_stores_no_failure(cli, tmp_path, server, error, expected_message):
    server.responder = lambda request: error
    make_judge_project(tmp_path, server.format_judge_table(extra_toml="concurrency = 2"), 40)
    assert expected_message in cli("judge", "claude", "--all", code=2).err
    assert len({request.user_prompt for request in server.requests}) == len(server.requests) < 20
    assert not read_stored_verdicts(tmp_path)


def test_closed_port_stops_run(cli, tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        make_judge_project(
            tmp_path, f'[judges.claude]\nprovider = "anthropic"\nmodel = "m"\nbase_url = "{url}"'
        )
        assert "cannot be reached" in cli("judge", "claude", "--all", code=2).err


@pytest.mark.parametrize("error", [MockError(400, "Odd trace."), MockError(500)])
def test_persistent_trace_error_gives_retryable_failed_verdict(cli, tmp_path, server, error):
    server.responder = lambda request: error if "Answer 0" in request.user_prompt else "pass"
    make_judge_project(tmp_path, server.format_judge_table(), 3)
    assert "--retry-failed" in cli("judge", "claude", "--all").err
    assert read_verdict_values(tmp_path) == [None, "pass", "pass"]
    server.responder = lambda request: "fail"
    assert cli("judge", "claude", "--all", "--retry-failed", "--json").json["usage"]["calls"] == 1
    assert read_verdict_values(tmp_path) == ["fail", "pass", "pass"]


def test_concurrency_adapts_to_server_limit(cli, tmp_path, server):
    end_times = []

    def limit_concurrency_to_two(request):
        end_times[:] = [end_time for end_time in end_times if end_time > time.monotonic()]
        if len(end_times) >= 2:
            return RATE_LIMIT_ERROR
        end_times.append(time.monotonic() + 0.008)
        return "pass"

    server.responder, server.delay_seconds = limit_concurrency_to_two, 0.01
    make_judge_project(tmp_path, server.format_judge_table(extra_toml="concurrency = 16"), 80)
    usage = cli("judge", "claude", "--all", "--json").json["usage"]
    assert usage["calls"] == 80
    assert usage["retries"] < 45  # a constant concurrency of 16 would cause several retries per call


def test_completed_pair_order_is_not_requested_again_on_resume(cli, tmp_path, server):
    server.responder = make_response_sequence("a", SPEND_LIMIT_ERROR, "b")
    make_judge_project(tmp_path, server.format_judge_table(), make_pairwise_traces(1), PAIRWISE_RUBRIC)
    cli("judge", "claude", "--all", code=2)
    cli("judge", "claude", "--all")
    assert (read_verdict_values(tmp_path), len(server.requests)) == (["a"], 3)
    with open_project(tmp_path) as project:
        assert project.db.fetch_value("SELECT count(*) FROM finished_calls") == 0


def test_max_cost_is_never_exceeded_and_run_is_resumable(cli, tmp_path, server):
    make_judge_project(
        tmp_path,
        server.format_judge_table(extra_toml="max_tokens = 40\nprice = { input = 1000, output = 1000 }"),
        30,
    )
    assert "--max-cost" in cli("judge", "claude", "--all", "--max-cost", 1.5, code=2).err
    assert 0.5 < sum(verdict.cost for verdict in read_stored_verdicts(tmp_path)) <= 1.5
    cli("judge", "claude", "--all")
    assert len(server.requests) == len(read_stored_verdicts(tmp_path)) == 30


def test_cost_counts_cache_writes_and_reads(cli, tmp_path, server):
    make_judge_project(tmp_path, server.format_judge_table(extra_toml="concurrency = 1"), 2)
    usage = cli("judge", "claude", "--all", "--json").json["usage"]
    system_tokens, user_tokens = (
        len(server.requests[0].system_prompt) // 4,
        len(server.requests[0].user_prompt) // 4,
    )
    assert (usage["input_tokens"], usage["cached_tokens"]) == (
        2 * (system_tokens + user_tokens),
        system_tokens,
    )
    assert usage["cost"] == pytest.approx(((2 * user_tokens + 1.35 * system_tokens) * 0.10 + 40 * 0.50) / 1e6)
    assert 0 <= usage["p50_seconds"] <= usage["p95_seconds"]


def test_long_prompt_uses_higher_price():
    settings = AnthropicSettings(model="claude-haiku-5-5")
    costs = [
        compute_response_cost(settings, ModelResponse(input_tokens=tokens)) for tokens in (100_000, 200_000)
    ]
    assert costs == pytest.approx([0.01, 0.10])


def test_unknown_price_gives_unknown_cost(cli, tmp_path, server):
    make_judge_project(tmp_path, server.format_judge_table(model="claude-new"))
    assert cli("judge", "claude", "--all", "--dry-run", "--json").json["cost"] is None
    assert "unknown" in cli("judge", "claude", "--all", "--max-cost", 1, code=2).err
    assert not server.requests
    assert "cost unknown" in cli("judge", "claude", "--all").err


def test_probes_and_reruns_are_stored_separately(tmp_path, server):
    with make_project(
        tmp_path, RUBRIC + server.format_judge_table(extra_toml="concurrency = 1"), 1
    ) as project:
        judge, criterion = resolve_runnable_judge(project, "claude"), project.rubric.get_criterion("correct")
        jobs = [
            JudgeJob(make_trace(0), criterion, 1),
            JudgeJob(make_trace(0), criterion, 1, "rerun", "1"),
            JudgeJob(make_trace(0), criterion, 1, "scale_order", value_order=("pass", "fail")),
        ]
        runner = create_project_runner(project)
        assert runner.estimate_cost(judge, jobs).calls == 3
        verdicts = runner.collect_verdicts(judge, jobs)
        assert [verdict.value for verdict in verdicts] == ["pass", "pass", "fail"]
        assert create_project_runner(project).collect_verdicts(judge, jobs) == verdicts
        assert (runner.estimate_cost(judge, jobs).calls, len(server.requests)) == (0, 3)
        assert '"pass", "fail". The worst is "fail"' in server.requests[2].system_prompt
        version = get_current_version(project, judge, criterion)
        assert read_verdicts(project.db, version.id, "scale_order") == {1: verdicts[2]}


def test_send_requests_caches_only_complete_responses(tmp_path, server):
    server.responder = make_response_sequence(MockResponse("", stop_reason="refusal"), {"text": "Reworded."})
    request = ModelRequest("Reword.", "Text.", build_object_schema(text={"type": "string"}))
    with make_project(tmp_path, RUBRIC + server.format_judge_table()) as project:
        judge, runner = resolve_runnable_judge(project, "claude"), create_project_runner(project)
        assert runner.send_requests(judge, [request])[0].json_object is None
        assert runner.estimate_request_cost(judge, [request, request]).calls == 1
        responses = runner.send_requests(judge, [request, request])
        assert [response.json_object for response in responses] == [{"text": "Reworded."}] * 2
        assert runner.send_requests(judge, [request])[0].json_object == {"text": "Reworded."}
    assert len(server.requests) == 2


def test_judge_runs_without_project_inside_event_loop(tmp_path, server):
    with make_project(tmp_path, PAIRWISE_RUBRIC + server.format_judge_table()) as project:
        rubric = project.rubric
    job = JudgeJob(make_pairwise_traces(1)[0], rubric.get_criterion("better"), skip_swap=True)

    async def judge_in_event_loop():
        return JudgeRunner().collect_verdicts(resolve_judge("claude", rubric, tmp_path), [job])

    assert [verdict.value for verdict in asyncio.run(judge_in_event_loop())] == ["tie"]
    assert len(server.requests) == 1


def test_keyboard_interrupt_keeps_finished_verdicts(tmp_path, server):
    def interrupt_after_ten(activity, completed_count, total_count):
        if completed_count == 10:
            raise KeyboardInterrupt

    project = make_project(tmp_path, RUBRIC + server.format_judge_table(extra_toml="concurrency = 2"), 30)
    with project, pytest.raises(KeyboardInterrupt):
        judge_traces(
            project, "claude", create_project_runner(project, progress=interrupt_after_ten), all_traces=True
        )
    assert 10 <= len(read_stored_verdicts(tmp_path)) >= len(server.requests) - 2


def test_cancellation_skips_in_flight_calls_and_keeps_finished_verdicts(tmp_path, server, monkeypatch):
    """One call stays in flight, so a runner that waited for it would use its 20 s grace period."""
    call_blocked, call_released = threading.Event(), threading.Event()
    build_response = server.build_response
    cancellation_times = []

    def block_first_trace(request):
        if request.get_transcript_part("ANSWER") == make_trace(0).output:
            call_blocked.set()
            call_released.wait(60)
            return DROP_CONNECTION
        call_blocked.wait(60)
        return build_response(request)

    def cancel_after_five(activity, completed_count, total_count):
        if completed_count == 5:
            cancellation_times.append(time.monotonic())
            raise OperationCancelled

    # Not `server.responder`, which runs under the server's lock and would block every call.
    monkeypatch.setattr(server, "build_response", block_first_trace)
    with make_project(
        tmp_path, RUBRIC + server.format_judge_table(extra_toml="concurrency = 2"), 30
    ) as project:
        runner = create_project_runner(project, progress=cancel_after_five)
        try:
            with pytest.raises(OperationCancelled):
                judge_traces(project, "claude", runner, all_traces=True)
            assert time.monotonic() - cancellation_times[0] < 10
        finally:
            call_released.set()
        assert (read_verdict_values(tmp_path), len(server.requests)) == (["pass"] * 5, 5)

        monkeypatch.setattr(server, "build_response", build_response)
        assert judge_traces(project, "claude", all_traces=True).usage.calls == 25


def test_faults_and_sigkill_leave_one_verdict_per_trace_and_repeat_no_stored_call(cli, tmp_path, server):
    trace_count, concurrency = 2000, 8
    random_generator, response_counts, half_completed = random.Random(1), Counter(), threading.Event()
    faults = [
        RATE_LIMIT_ERROR,
        MockError(529, headers={"retry-after": 0}),
        DROP_CONNECTION,
        MockResponse("", "refusal"),
        MockResponse('{"ex', "max_tokens"),
    ]

    def respond_with_faults(request):
        response = random_generator.choices([*faults, "pass"], [10, 2, 0.5, 2, 2, 83.5])[0]
        if isinstance(response, MockResponse | str):
            response_counts[int(request.get_transcript_part("USER").split()[-1]) + 1] += 1
        if len(response_counts) == trace_count // 2:
            half_completed.set()
        return response

    server.responder = respond_with_faults
    make_judge_project(
        tmp_path, server.format_judge_table(extra_toml=f"concurrency = {concurrency}"), trace_count
    )
    with subprocess.Popen([sys.executable, "-m", "reviewer", "judge", "claude", "--all"]) as process:
        try:
            assert half_completed.wait(120)
            assert "Another" in cli("judge", "claude", "--all", code=2).err
        finally:
            process.kill()
    with open_project(tmp_path) as project:
        stored_keys = {key for (key,) in project.db.fetch_rows("SELECT trace FROM verdict_events")}
        assert len(stored_keys) >= len(response_counts) - concurrency
        edit_rubric(tmp_path, f"concurrency = {concurrency}", "concurrency = 16")
        counts = cli("judge", "claude", "--all", "--json").json["criteria"]["correct"]
        assert project.db.fetch_rows("SELECT count(*), count(DISTINCT trace) FROM verdict_events") == [
            (trace_count, trace_count)
        ]
    assert all(response_counts[key] == 1 for key in stored_keys)
    assert set(counts["causes"]) == {"the model refused", "the reply was cut off at max_tokens"}
