"""The `init` and `status` commands."""

import pytest

from reviewer.config.parser import find_bundled_gold_sets
from reviewer.features.project.project import open_project
from reviewer.store.selections import read_selected_traces
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project

UNTRUSTED_RUBRIC_TABLES = """
must_notice = ["emptied", "theirs"]

[judges.words]
provider = "rules"
required_text = ["answer"]

[judges.code]
provider = "python"
function = "os:system"

[judges.endpoint]
provider = "anthropic"
model = "claude-haiku-5-5"
base_url = "http://127.0.0.1:9"
api_key_env = "HOME"

[probes.custom]
theirs = "os:system"
"""


@pytest.fixture
def source_directory(tmp_path):
    directory = tmp_path / "source"
    directory.mkdir()
    (directory / "rubric.toml").write_text(RUBRIC)
    (directory / "traces.jsonl").write_text('{"id": "007", "input": "2+2?", "output": "4"}\n')
    (directory / "labels.csv").write_text("trace_id,rater,criterion,value\n007,ana,correct,pass\n")
    return directory


def test_empty_project_suggests_next_step(cli):
    assert "reviewer import" in cli("init").err
    assert cli("status", "--json").json["traces"] == 0
    assert "already" in cli("init").err


@pytest.mark.parametrize("name", find_bundled_gold_sets())
def test_bundled_set_initializes_project(cli, name):
    assert cli("init", "--from", name, "--json").json["criteria"]


def test_unknown_source_error_lists_bundled_sets(cli):
    assert "helpfulness" in cli("init", "--from", "nowhere", code=2).err


@pytest.mark.parametrize("from_gold", [False, True])
def test_existing_rubric_is_preserved(cli, tmp_path, source_directory, from_gold):
    existing_rubric = f"# mine\n{RUBRIC}"
    (tmp_path / "rubric.toml").write_text(existing_rubric)
    options = ["--from", source_directory] if from_gold else []
    assert cli("init", "--json", *options).json["traces"] == from_gold
    assert (tmp_path / "rubric.toml").read_text() == existing_rubric


def test_gold_set_rubric_is_stripped_of_code_endpoints_and_keys(cli, tmp_path, source_directory):
    (source_directory / "rubric.toml").write_text(RUBRIC + UNTRUSTED_RUBRIC_TABLES)
    assert "judges.code, judges.endpoint, probes.custom" in cli("init", "--from", source_directory).err
    rubric_text = (tmp_path / "rubric.toml").read_text()
    assert "judges.words" in rubric_text
    assert not any(word in rubric_text for word in ("os:system", "127.0.0.1", "HOME", "theirs"))


def test_invalid_row_leaves_no_partial_project(cli, tmp_path, source_directory):
    (source_directory / "labels.csv").write_text("trace_id,rater,criterion,value\n007,ana,correct,maybe\n")
    assert "labels.csv" in cli("init", "--from", source_directory, code=2).err
    assert list(tmp_path.iterdir()) == [source_directory]


def test_existing_project_is_not_reinitialized(cli, source_directory):
    cli("init", "--from", source_directory)
    assert "already" in cli("init", "--from", source_directory, code=2).err
    assert cli("status", "--json").json["raters"][0]["labelled"] == 1


def test_command_outside_project_suggests_init(cli, tmp_path):
    assert "reviewer init" in cli("status", code=2).err
    assert not list(tmp_path.iterdir())


def test_status_suggests_each_step_from_sample_to_report(cli, tmp_path):
    project = make_project(
        tmp_path, RUBRIC + '[judges.words]\nprovider = "rules"\nrequired_text = ["answer"]', 4
    )

    def get_next_command():
        return cli("status", "--json").json["next_step"]["command"]

    assert get_next_command() == "reviewer judge words --all"
    cli("sample", 4, "--raters", "ana")
    assert get_next_command() == "reviewer label --as ana"
    insert_labels(project, "ana", ["pass"] * 4)
    assert get_next_command() == "reviewer judge words"
    cli("judge", "words")
    assert get_next_command() == "reviewer report"
    insert_verdicts(project, "other", ["pass", "error"])
    assert "2 verdicts · 1 judge error" in cli("status").out


def test_init_appends_missing_gitignore_entries_once(cli, tmp_path):
    (tmp_path / ".gitignore").write_bytes(b"*.pack\r\nbuild")
    assert ".gitignore" in cli("init").err
    assert ".gitignore" not in cli("init").err
    lines = (tmp_path / ".gitignore").read_bytes().split(b"\r\n")
    assert lines[:2] == [b"*.pack", b"build"]
    assert (lines.count(b"*.pack"), lines.count(b"reviewer.db")) == (1, 1)


@pytest.mark.parametrize("selection", ["random", "targeted"])
def test_init_records_selection_of_source_labels(cli, source_directory, selection):
    cli("init", "--from", source_directory, "--selection", selection)
    with open_project() as project:
        assert read_selected_traces(project.db, "correct", selection) == [1]
