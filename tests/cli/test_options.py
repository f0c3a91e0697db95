"""Options that several commands share."""

from pathlib import Path

import pytest

from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project

RUBRIC_WITH_JUDGE = RUBRIC + '[judges.claude]\nprovider = "anthropic"\nmodel = "claude-haiku-5-5"\n'


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path, RUBRIC_WITH_JUDGE) as project:
        for rater in ("ana", "ben"):
            insert_labels(project, rater, ["pass", "fail"] * 5)
        insert_verdicts(project, "gpt", ["pass", "fail"] * 5)


@pytest.fixture
def complete(cli, monkeypatch):
    def list_completions(line):
        monkeypatch.setenv("_REVIEWER_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", f"reviewer {line}")
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ") + 1))
        return [item.removeprefix("plain,") for item in cli().out.split()]

    return list_completions


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("re", ["reword", "report"]),
        ("export t", ["traces", "tasks"]),
        ("--v", ["--version"]),
        ("check ", ["claude", "gpt"]),
        ("report --judge g", ["gpt"]),
        ("tune gpt --criterion ", ["correct"]),
        ("label --as ", ["ana", "ben"]),
        ("sample 5 --raters ana,b", ["ana,ben"]),
    ],
)
def test_shell_completes_commands_and_names(project, complete, line, names):
    assert complete(line) == names


def test_name_completion_is_empty_outside_project(complete):
    assert complete("judge ") == []


@pytest.mark.parametrize("command", [("report",), ("check", "gpt")], ids=" ".join)
def test_markdown_goes_to_stdout_or_file(cli, project, command):
    printed = cli(*command, "--markdown", code=None).out
    assert printed.startswith("#")
    assert cli(*command, "--markdown", "-", code=None).out == printed
    assert cli(*command, "--markdown", "out.md", "--json", code=None).json["criteria"]
    assert Path("out.md").read_text(encoding="utf-8") == printed
    assert "not both" in cli(*command, "--markdown", "--json", code=2).err


@pytest.mark.parametrize(("overlap", "message"), [("some", "Invalid overlap"), ("2+1", "needs 3 raters")])
def test_sample_dry_run_validates_overlap(cli, project, overlap, message):
    assert message in cli("sample", 3, "--raters", "a,b", "--overlap", overlap, "--dry-run", code=2).err
