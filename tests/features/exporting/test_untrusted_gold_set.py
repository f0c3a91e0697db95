"""A gold set from someone else carries data only: it cannot read, write or run the user's files."""

import json
from pathlib import Path

import pytest

from reviewer.core.opened_files import hash_file
from tests.support.builders import RUBRIC, insert_labels, make_project

PRIVATE_TEXT = "private-notes"
PYTHON_JUDGE = '[judges.own]\nprovider = "python"\nfunction = "own:judge"\n'
JUDGE_SOURCE = """from pathlib import Path

def judge(trace, criterion):
    return Path(__file__).with_name("answer.txt").read_text()
"""
UNSAFE_SETTINGS = """
[judges.template]
provider = "openai"
model = "m"
prompt_file = "private.txt"
system_file = "../private.txt"
[judges.code]
provider = "python"
function = "marker:run"
[probes.custom]
extra = "marker:run"
"""


def write_user_files(directory):
    (directory / "own.py").write_text(JUDGE_SOURCE, encoding="utf-8")
    (directory / "answer.txt").write_text("pass", encoding="utf-8")
    (directory / "private.txt").write_text(PRIVATE_TEXT, encoding="utf-8")


@pytest.fixture
def gold_directory(cli, tmp_path, monkeypatch):
    """A gold set with a Python judge's evidence. The working directory is a new one beside it."""
    write_user_files(tmp_path)
    with make_project(tmp_path, RUBRIC + PYTHON_JUDGE) as project:
        insert_labels(project, "ana", ["pass", "fail"])
    cli("judge", "own", "--all")
    cli("export", "gold")
    (tmp_path / "clone").mkdir()
    write_user_files(tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    return tmp_path / "gold"


def test_prompt_files_and_code_references_are_ignored(cli, gold_directory):
    with (gold_directory / "rubric.toml").open("a", encoding="utf-8") as file:
        file.write(UNSAFE_SETTINGS)
    for directory in (gold_directory, Path()):
        (directory / "marker.py").write_text("open('ran', 'w').close()", encoding="utf-8")
    assert "judges.template, judges.code, probes.custom" in cli("init", "--from", gold_directory).err
    cli("doctor", "--connect")
    assert not {"private.txt", "marker:run"} & set(Path("rubric.toml").read_text("utf-8").split('"'))
    assert PRIVATE_TEXT.encode() not in Path("reviewer.db").read_bytes()
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["private.txt", "../private.txt", "{parent}/private.txt", "new.txt"])
def test_judge_file_records_cannot_export_or_create_a_file(cli, gold_directory, name):
    manifest_path = gold_directory / "manifest.json"
    manifest = json.loads(manifest_path.read_bytes())
    # Even the right hash, which the sender cannot know, must not reach a file outside the project.
    file_hash = hash_file(Path("private.txt")) if "/" in name else "0" * 16
    record = {"path": name.format(parent=gold_directory.parent), "hash": file_hash}
    manifest["judge_files"].append(manifest["judge_files"][0] | record)
    manifest_path.write_text(json.dumps(manifest), encoding="utf-8")
    Path("rubric.toml").write_text(RUBRIC + PYTHON_JUDGE, encoding="utf-8")
    cli("init", "--from", gold_directory)
    cli("judge", "own", "--all")
    cli("export", "rubric", "--judge", "own", "--allow-untrusted", "-o", "exported")
    assert Path("exported/answer.txt").exists()
    for path in (*Path("exported").iterdir(), Path("reviewer.db")):
        assert PRIVATE_TEXT.encode() not in path.read_bytes()
    assert not Path("new.txt").exists()


@pytest.mark.parametrize("name", ["traces.jsonl", "labels.csv", "manifest.json"])
def test_link_to_outside_file_is_refused(cli, gold_directory, name):
    (gold_directory / name).unlink()
    (gold_directory / name).symlink_to("../private.txt")
    error = cli("init", "--from", gold_directory, code=2).err
    assert "is not a regular file inside" in error and PRIVATE_TEXT not in error
    assert not Path("reviewer.db").exists()
