"""Tests of `reviewer run` with function and command agents."""

import json
import shlex
import sys
import time

import pexpect
import pytest

from reviewer.features.release.run import parse_agent_response
from tests.support.builders import RUBRIC, make_project

RULES_RUBRIC = RUBRIC + '[judges.checks]\nprovider = "rules"\nfrom_trace = { equals = "reference" }\n'
AGENT_SOURCE = """
import json, os, sys, time

def answer(request):
    print("chatter")
    with open("calls.log", "a") as log:
        log.write(json.dumps(request) + "\\n")
    if request["input"] == "raise":
        raise ValueError("no good")
    if request["input"] == "exit":
        os._exit(7)
    while request["input"] == "hang" and not os.path.exists("release"):
        time.sleep(0.02)
    if request["input"] == "hang":
        open("survived", "w").close()
    return {"output": request["input"].upper(), "cost": 0.5, "usage": {"prompt_tokens": 3}, "system": "x"}

async def answer_async(request):
    return answer(request)

if __name__ == "__main__":
    stdout, sys.stdout = sys.stdout, sys.stderr
    json.dump(answer(json.load(sys.stdin)), stdout)
"""
FUNCTION_OPTIONS = ("--function", "agent:answer")
COMMAND_OPTIONS = ("--command", shlex.join([sys.executable, "-S", "agent.py"]))
parametrize_agent_kinds = pytest.mark.parametrize(
    "agent", [FUNCTION_OPTIONS, COMMAND_OPTIONS], ids=["function", "command"]
)


@pytest.fixture(autouse=True)
def project(tmp_path):
    make_project(tmp_path, RULES_RUBRIC, 0).db.close()
    (tmp_path / "agent.py").write_text(AGENT_SOURCE, encoding="utf-8")


def write_tasks(project_directory, *inputs, **fields):
    lines = (json.dumps({"id": text, "input": text, "target": text.upper()} | fields) for text in inputs)
    (project_directory / "tasks.jsonl").write_text("\n".join(lines), encoding="utf-8")


def read_call_log(project_directory):
    return (project_directory / "calls.log").read_text(encoding="utf-8").splitlines()


def read_stored_traces(cli):
    return [json.loads(line) for line in cli("export", "traces").out.splitlines()]


@pytest.mark.parametrize(
    "agent", [FUNCTION_OPTIONS, COMMAND_OPTIONS, ("--function", "agent.py:answer_async")]
)
def test_agent_receives_no_reference_and_its_usage_is_stored(cli, tmp_path, agent):
    write_tasks(tmp_path, "hi; touch shell", target="SECRET", metadata={"required_tools": ["SECRET"]})
    cli("run", "--system", "v1", *agent)
    [trace] = read_stored_traces(cli)
    assert "SECRET" not in read_call_log(tmp_path)[0] and not (tmp_path / "shell").exists()
    assert (trace["output"], trace["reference"]) == ("HI; TOUCH SHELL", "SECRET")
    expected = {"system": "v1", "epoch": 1, "cost": 0.5, "input_tokens": 3, "required_tools": ["SECRET"]}
    assert trace["metadata"].items() >= expected.items() and trace["metadata"]["latency"] > 0


@parametrize_agent_kinds
def test_crashes_and_timeouts_are_recorded_and_agent_is_terminated(cli, tmp_path, agent):
    write_tasks(tmp_path, "raise", "exit", "hang", "fine")
    result = cli("run", "--system", "v1", *agent, "--time-limit", 1.5, "--concurrency", 2, "--json").json
    causes = {trace_id.split("/")[1]: cause for trace_id, cause in result["crashes"].items()}
    assert causes.keys() == {"raise", "exit", "hang"}
    assert "no good" in causes["raise"] and "status 7" in causes["exit"] and "time limit" in causes["hang"]
    (tmp_path / "release").touch()
    assert cli("scorecard", "--json").json["criteria"]["correct"]["success_rate"]["value"] == 0.25
    time.sleep(0.1)
    assert not (tmp_path / "survived").exists()


def test_terminated_run_stores_completed_attempts_and_resumes(cli, tmp_path):
    write_tasks(tmp_path, "a", "b", "hang")
    (tmp_path / "calls.log").touch()
    arguments = ["run", "--system", "v1", *FUNCTION_OPTIONS, "--concurrency", "1"]
    child = pexpect.spawn(sys.executable, ["-m", "reviewer", *arguments], cwd=tmp_path)
    while len(read_call_log(tmp_path)) < 3 and child.isalive():
        time.sleep(0.02)
    child.kill(15)
    child.expect("Stopped")
    child.wait()
    (tmp_path / "release").touch()
    assert cli(*arguments, "--json").json["new"] == 1
    assert [json.loads(call)["input"] for call in read_call_log(tmp_path)] == ["a", "b", "hang", "hang"]


def test_additional_epochs_run_only_new_attempts(cli, tmp_path):
    write_tasks(tmp_path, "a", "b")
    new_counts = [
        cli("run", "--system", "v1", *FUNCTION_OPTIONS, "--epochs", epoch_count, "--json").json["new"]
        for epoch_count in (1, 3, 3)
    ]
    assert new_counts == [2, 4, 0] and len(read_call_log(tmp_path)) == 6


def test_edited_agent_cannot_reuse_system_name(cli, tmp_path):
    write_tasks(tmp_path, "a")
    cli("run", "--system", "v1", *FUNCTION_OPTIONS)
    (tmp_path / "agent.py").write_text(AGENT_SOURCE + "# edited", encoding="utf-8")
    assert "--system" in cli("run", "--system", "v1", *FUNCTION_OPTIONS, code=2).err


def test_edited_task_is_compared_only_after_both_systems_run_it(cli, tmp_path):
    write_tasks(tmp_path, "a", "b")
    cli("run", "--system", "v1", *FUNCTION_OPTIONS)
    tasks_path = tmp_path / "tasks.jsonl"
    tasks_path.write_text(tasks_path.read_text(encoding="utf-8").replace('"B"', '"C"'), encoding="utf-8")
    cli("run", "--system", "v2", *FUNCTION_OPTIONS)
    assert cli("compare", "v1", "v2", "--json", code=3).json["missing"] == {"v1": ["b"]}
    cli("run", "--system", "v1", *FUNCTION_OPTIONS)
    cli("compare", "v1", "v2", "--tasks", tasks_path)


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (("--function", "absent:answer"), "No module named 'absent'"),
        (("--function", "agent:absent"), "no attribute"),
        (("--function", "agent"), "MODULE:FUNCTION"),
        (("--command", "no-such-program x"), "no program"),
    ],
)
def test_agent_startup_failure_stores_no_traces(cli, tmp_path, agent, cause):
    write_tasks(tmp_path, "a")
    assert cause in cli("run", "--system", "v1", *agent, code=2).err
    assert read_stored_traces(cli) == []


@pytest.mark.parametrize("second_line", ['{"id": "a", "input": "y"}', '{"id": "b"}', "{broken"])
def test_invalid_task_error_includes_line_number(cli, tmp_path, second_line):
    (tmp_path / "tasks.jsonl").write_text(f'{{"id": "a", "input": "x"}}\n{second_line}\n', encoding="utf-8")
    assert "tasks.jsonl: line 2" in cli("run", "--system", "v1", *FUNCTION_OPTIONS, code=2).err


@pytest.mark.parametrize(
    ("response_text", "expected_output"),
    [
        ("4", "4"),
        ('{"total": 4}', '{"total": 4}'),
        ('{"output": "a\\ud83d", "cost": NaN}', "a\ufffd"),
        ('[{"role": "assistant", "content": "Hi"}]', "Hi"),
    ],
)
def test_agent_response_is_parsed_as_object_messages_or_plain_text(response_text, expected_output):
    assert parse_agent_response(response_text).output == expected_output


READING_AGENT_SOURCE = """
import json, pathlib, sys
import helper

def answer(request):
    directory = pathlib.Path(__file__).parent
    cache = directory / "cache.txt"
    cache.write_text((cache.read_text() if cache.exists() else "") + "x")
    if request["input"] == "edit":
        __import__("subprocess").run(["sh", "-c", "sleep 0.5; echo edited > prompt.txt"])
    return helper.PREFIX + (directory / "prompt.txt").read_text()

if __name__ == "__main__":
    print(answer(json.load(sys.stdin)))
"""


def write_reading_agent(directory):
    directory.mkdir(exist_ok=True)
    (directory / "reader.py").write_text(READING_AGENT_SOURCE)
    (directory / "helper.py").write_text('PREFIX = "a"\n')
    (directory / "prompt.txt").write_text("Be brief.")


@pytest.mark.parametrize("kind", ["function", "command", "function outside the project"])
def test_edit_of_module_or_file_that_agent_reads_is_detected(cli, tmp_path, tmp_path_factory, kind):
    directory = tmp_path_factory.mktemp("agent") if "outside" in kind else tmp_path
    write_reading_agent(directory)
    script = str(directory / "reader.py")
    agent = (
        ("--command", shlex.join([sys.executable, script]))
        if kind == "command"
        else ("--function", f"{script}:answer")
    )
    write_tasks(tmp_path, "a")
    assert cli("run", "--system", "v1", *agent, "--json").json["crashes"] == {}
    for name in ("helper.py", "prompt.txt"):
        original_text = (directory / name).read_text()
        (directory / name).write_text(original_text + "# edited")
        error = cli("run", "--system", "v1", *agent, "--epochs", 2, code=2).err
        assert name in error and "--system" in error
        (directory / name).write_text(original_text)
    assert cli("run", "--system", "v1", *agent, "--epochs", 2, "--json").json["new"] == 1


def test_edit_during_run_stops_it_and_keeps_earlier_attempts(cli, tmp_path):
    write_reading_agent(tmp_path)
    write_tasks(tmp_path, "a", "edit", "b")
    assert (
        "prompt.txt"
        in cli("run", "--system", "v1", "--function", "reader:answer", "--concurrency", 1, code=2).err
    )
    assert [trace["output"] for trace in read_stored_traces(cli)] == ["aBe brief."]


def test_edit_of_file_that_shell_script_names_is_detected(cli, tmp_path):
    (tmp_path / "agent.sh").write_text('. "$(dirname "$0")/lib.sh"\necho call >> calls.log\n')
    (tmp_path / "lib.sh").write_text("cat prompt.txt\n")
    (tmp_path / "prompt.txt").write_text("Be brief.")
    write_tasks(tmp_path, "a")
    arguments = ("run", "--system", "v1", "--command", "sh agent.sh", "--epochs")
    for epoch_count in (1, 2, 2, 3):
        cli(*arguments, epoch_count)
    (tmp_path / "prompt.txt").write_text("Be thorough.")
    assert "prompt.txt" in cli(*arguments, 4, code=2).err


def test_interpreters_own_sitecustomize_still_runs(cli, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('customized')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    write_tasks(tmp_path, "a")
    cli("run", "--system", "v1", "--command", shlex.join([sys.executable, "-c", "pass"]))
    assert read_stored_traces(cli)[0]["output"] == "customized"


@pytest.mark.parametrize(
    "listing", ["glob.glob('*.txt')", "[name for name in os.listdir() if '.txt' in name]"]
)
def test_new_file_in_directory_that_agent_lists_is_detected(cli, tmp_path, listing):
    (tmp_path / "lister.py").write_text(
        "import glob, os\ndef answer(request):\n    open('log.txt', 'a').close()\n"
        f"    return ''.join(open(name).read() for name in {listing})\n"
    )
    (tmp_path / "first.txt").write_text("Be brief.")
    write_tasks(tmp_path, "a")
    arguments = ("run", "--system", "v1", "--function", "lister:answer", "--epochs")
    cli(*arguments, 1)
    (tmp_path / "notes.md").write_text("Not an input.")
    cli(*arguments, 2)
    (tmp_path / "second.txt").write_text("Be thorough.")
    assert "second.txt" in cli(*arguments, 3, code=2).err


def test_import_does_not_count_as_listing_a_directory(cli, tmp_path):
    write_reading_agent(tmp_path)
    write_tasks(tmp_path, "a")
    arguments = ("run", "--system", "v1", "--function", "reader:answer", "--epochs")
    cli(*arguments, 1)
    for name in ("notes.txt", "analysis.py"):
        (tmp_path / name).write_text("# Not an input.")
    assert cli(*arguments, 2, "--json").json["new"] == 1
