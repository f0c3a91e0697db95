"""The Python judge: return values, load errors, threads and timeouts."""

import signal
import subprocess
import sys

import pytest

from tests.support.judging import (
    PAIRWISE_RUBRIC,
    make_judge_project,
    make_pairwise_traces,
    read_stored_verdicts,
    read_verdict_values,
)

JUDGE_TABLE = '[judges.mine]\nprovider = "python"\nfunction = "mine:judge"\n'
RETURN_VALUE_CASES = [
    ('"PASS "', "pass", ""),
    ('Verdict("fail", 0.2, "Wrong unit.")', "fail", ""),
    ('asyncio.run(asyncio.sleep(0, "pass"))', "pass", ""),
    ('asyncio.sleep(0, "pass")', "pass", ""),
    ("1 / 0", None, "ZeroDivisionError"),
    ("sys.exit(1)", None, "SystemExit"),
    ('int(os.environ["MY_API_KEY"])', None, "'[secret]'"),
    ('print("noise")', None, "no value"),
    ("True", None, "not on the scale"),
    ('Verdict("pass", 7)', None, "not from 0 to 1"),
    ('Verdict("pass", "high")', None, "malformed"),
    ('Verdict("pass", error="timed out")', None, "timed out"),
]


def test_return_values_and_exceptions_are_converted_to_verdicts(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "a-long-secret")
    lambdas = ", ".join(f"lambda: {expression}" for expression, _, _ in RETURN_VALUE_CASES)
    source = "import asyncio, os, sys\nfrom reviewer import Verdict\n"
    source += f"def judge(trace, criterion): return [{lambdas}][int(trace.id[1:])]()"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    make_judge_project(tmp_path, JUDGE_TABLE, len(RETURN_VALUE_CASES))
    assert cli("judge", "mine", "--all", "--json").json["criteria"]["correct"]["scored"] == 4
    verdicts = read_stored_verdicts(tmp_path, "mine")
    for verdict, (_, value, cause) in zip(verdicts, RETURN_VALUE_CASES, strict=True):
        assert verdict.value == value
        assert cause in verdict.error
    assert (verdicts[1].score, verdicts[1].explanation) == (0.2, "Wrong unit.")


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [("", "Cannot load"), ("def judge(:", "SyntaxError"), ("judge = 3", "not a function"),
     ("def judge(trace): pass", "two arguments")],
)  # fmt: skip
def test_unusable_function_is_reported(cli, tmp_path, source, expected_message):
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    make_judge_project(tmp_path, JUDGE_TABLE)
    assert expected_message in cli("judge", "mine", "--all", code=2).err


@pytest.mark.parametrize(("setting", "expected"), [("", "tie"), ("both_orders = false", "a")])
def test_pair_is_judged_in_both_orders(cli, tmp_path, setting, expected):
    (tmp_path / "mine.py").write_text("def judge(trace, criterion): return 'a'", encoding="utf-8")
    make_judge_project(tmp_path, JUDGE_TABLE + setting, make_pairwise_traces(1), PAIRWISE_RUBRIC)
    cli("judge", "mine", "--all")
    assert read_verdict_values(tmp_path, "mine") == [expected]


@pytest.mark.parametrize(
    "source",
    [
        "import sqlite3; db = sqlite3.connect('')\ndef judge(*_): return db.cursor() and 'pass'",
        "import sqlite3; db = sqlite3.connect('')\nasync def judge(*_): return db.cursor() and 'pass'",
        "from signal import *; signal(SIGTERM, getsignal(SIGTERM))\ndef judge(*_): return 'pass'",
    ],
)
def test_module_can_hold_thread_bound_resources(cli, tmp_path, source):
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    make_judge_project(tmp_path, JUDGE_TABLE)
    cli("judge", "mine", "--all")
    assert read_verdict_values(tmp_path, "mine") == ["pass"] * 4


BLOCKING_JUDGE_SOURCE = """
import threading
def judge(trace, criterion):
    if trace.id == "t1":
        print("stuck", flush=True)
        threading.Event().wait()
    return "pass"
"""


def test_timeout_fails_only_the_blocked_call(cli, tmp_path):
    (tmp_path / "mine.py").write_text(BLOCKING_JUDGE_SOURCE, encoding="utf-8")
    make_judge_project(tmp_path, JUDGE_TABLE + "time_limit = 0.5")
    assert "time_limit of 0.5 s" in cli("judge", "mine", "--all").out
    assert read_verdict_values(tmp_path, "mine") == ["pass", None, "pass", "pass"]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_does_not_wait_for_blocked_call(tmp_path):
    (tmp_path / "mine.py").write_text(BLOCKING_JUDGE_SOURCE, encoding="utf-8")
    make_judge_project(tmp_path, JUDGE_TABLE)
    with subprocess.Popen(
        [sys.executable, "-m", "reviewer", "judge", "mine", "--all"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            assert any(b"stuck" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert read_verdict_values(tmp_path, "mine") == ["pass"]
