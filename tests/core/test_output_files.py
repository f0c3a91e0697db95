"""Tests that no output path overwrites an unrelated file or leaves a partial one."""

import csv
import json
import os
import stat
from pathlib import Path

import pytest

from reviewer.core.files import open_draft_directory

OUTPUT_COMMANDS = [
    ("export", "traces", "-o"),
    ("export", "labels", "-o"),
    ("export", "verdicts", "-o"),
    ("export", "tasks", "-o"),
    ("report", "--html"),
    ("perturb", "short", "--export"),
    ("check", "short", "--junit"),
    ("check", "short", "--markdown"),
    ("pack", "ben", "-o"),
]


@pytest.mark.parametrize("command", OUTPUT_COMMANDS, ids=" ".join)
def test_output_does_not_replace_file_of_another_type(cli, project, command):
    cli("sample", 3, "--raters", "ben")
    Path("agent.py").write_text("def answer(task): ...\n", encoding="utf-8")
    Path("backup").write_bytes(Path("reviewer.db").read_bytes())
    for name in ("reviewer.db", "rubric.toml", "agent.py", "backup"):
        header = Path(name).read_bytes()[:16]
        assert name in cli(*command, name, code=2).err
        assert Path(name).read_bytes()[:16] == header


def test_output_does_not_replace_pack_with_matching_suffix(cli, project):
    cli("sample", 3, "--raters", "ben")
    cli("pack", "ben")
    Path("ben.pack").rename("ben.csv")
    assert "another kind of file" in cli("export", "labels", "-o", "ben.csv", code=2).err


@pytest.mark.parametrize("kind", ["gold", "rubric"])
def test_directory_export_refuses_name_of_a_file(cli, project, kind):
    assert "writes a directory" in cli("export", kind, "-o", "shared.zip", code=2).err
    assert not Path("shared.zip").exists()


def test_output_does_not_follow_link_to_another_kind_of_file(cli, project):
    Path("profile").write_text("settings", encoding="utf-8")
    Path("report.html").symlink_to("profile")
    assert "another kind of file" in cli("report", "--html", "report.html", code=2).err
    assert Path("profile").read_text("utf-8") == "settings"


@pytest.mark.parametrize("name", ["labels.csv", "LABELS.CSV", "out", "a #b? é/labels.txt"])
def test_export_replaces_previous_export(cli, project, name):
    for _ in range(2):
        cli("export", "labels", "-o", name)
    assert Path(name).read_text(encoding="utf-8") == cli("export", "labels").out


@pytest.mark.parametrize("command", OUTPUT_COMMANDS, ids=" ".join)
def test_output_refuses_suffix_of_another_format(cli, project, command):
    cli("sample", 3, "--raters", "ben")
    for name in ("new.xlsx", "new.csv.gz", "new.PDF", "new.arrow"):
        assert "this command writes" in cli(*command, name, code=2).err
        assert not Path(name).exists()


def test_data_exports_follow_json_and_tsv_suffixes(cli, project):
    for _ in range(2):
        cli("export", "traces", "-o", "traces.json")
        cli("export", "labels", "-o", "labels.tsv")
    assert len(json.loads(Path("traces.json").read_bytes())) == 20
    rows = list(csv.DictReader(Path("labels.tsv").read_text("utf-8").splitlines(), delimiter="\t"))
    assert (len(rows), rows[0]["rater"]) == (20, "ana")
    summaries = cli("import", "traces.json", "labels.tsv", "--json").json["files"]
    assert [(file["known_traces"], file["known_scores"]) for file in summaries] == [(20, 0), (0, 20)]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
@pytest.mark.parametrize("database_mode", [0o600, 0o640])
def test_derived_files_are_no_more_permissive_than_database(cli, project, database_mode):
    cli("sample", 3, "--raters", "ben")
    cli("judge", "short")
    cli("export", "labels", "-o", "replaced.csv")
    Path("reviewer.db").chmod(database_mode)
    cli("export", "labels", "-o", "replaced.csv")
    cli("export", "gold", "-o", "out/gold")
    cli("export", "rubric", "--allow-untrusted", "-o", "out/judge")
    for index, command in enumerate(OUTPUT_COMMANDS):
        cli(*command, f"out/{index}", code=None)
    files = [Path("replaced.csv"), *(path for path in Path("out").rglob("*") if path.is_file())]
    assert len(files) > 20
    assert {path for path in files if stat.S_IMODE(path.stat().st_mode) & ~database_mode} == set()


@pytest.mark.skipif(os.name == "nt", reason="needs a test for live processes")
def test_export_removes_only_abandoned_drafts(cli, project, process):
    kill_script = "import os, pathlib; pathlib.Path.replace = lambda *paths: os._exit(9)"
    assert process("export", "gold", before=kill_script).returncode == 9
    assert list(Path("gold").glob(".draft-*"))
    Path("gold/.draft-k2x_9abc").mkdir()
    Path("gold/.draft-k2x_9abc/labels.csv").touch()
    Path("gold/.draft-notes").write_text("mine", encoding="utf-8")
    with open_draft_directory(Path("gold")) as live_draft:
        cli("export", "gold")
        assert set(Path("gold").glob(".draft-*")) == {live_draft, Path("gold/.draft-notes")}


def test_output_does_not_replace_read_only_file(cli, project, monkeypatch):
    Path("existing.csv").write_text("existing", encoding="utf-8")
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root ignores real modes
    assert "read-only" in cli("export", "labels", "-o", "existing.csv", code=2).err


def test_task_export_rejects_json_array_file(cli, project):
    Path("tasks.json").write_text('[{"input": "Hi"}]', encoding="utf-8")
    assert "not JSON Lines" in cli("export", "tasks", "-o", "tasks.json", code=2).err


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
@pytest.mark.parametrize("command", [("export", "traces", "-o", "t.jsonl"), ("export", "gold")], ids=" ".join)
def test_export_preserves_previous_files_when_disk_is_full(cli, project, process, command):
    cli(*command)
    original_files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    completed = process(*command, before="from resource import *; setrlimit(RLIMIT_FSIZE, (500, 500))")
    assert completed.returncode == 2
    assert b"free space" in completed.stderr
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == original_files
