"""The files that a Python judge opens are part of its version."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

import reviewer
from reviewer.features.project.project import open_project
from reviewer.judges.data_files import DataFileTracker
from reviewer.store.schema import MIGRATIONS_DIRECTORY
from tests.support.builders import insert_labels
from tests.support.judging import get_current_judge, make_judge_project, read_verdict_values

TABLES = """
[judges.mine]
provider = "python"
function = "mine:judge"

[judges.all]
provider = "panel"
members = ["mine"]
"""
HEADER = 'from pathlib import Path\nPATH = Path(__file__).with_name("prompt.txt")\n'
SOURCES = {
    "import": "TEXT = PATH.read_text()\ndef judge(trace, criterion):\n    return TEXT",
    "call": "def judge(trace, criterion):\n    return PATH.read_text()",
    "coroutine": "async def judge(trace, criterion):\n    return PATH.read_text()",
    "thread": "from concurrent.futures import ThreadPoolExecutor\ndef judge(trace, criterion):\n"
    "    return ThreadPoolExecutor().submit(PATH.read_text).result()",
}


def make_project_with_data_file(directory, source):
    make_judge_project(directory, TABLES, 2)
    (directory / "mine.py").write_text(HEADER + source)
    (directory / "prompt.txt").write_text("pass")


@pytest.mark.parametrize("reader", SOURCES)
def test_edit_makes_a_new_version_and_undoing_it_restores_the_old(cli, tmp_path, reader):
    make_project_with_data_file(tmp_path, SOURCES[reader])
    cli("judge", "all", "--all")
    initial_fingerprint = get_current_judge(tmp_path, "mine").version.fingerprint
    (tmp_path / "prompt.txt").write_text("fail")
    assert get_current_judge(tmp_path, "mine").stale and get_current_judge(tmp_path, "all").stale
    cli("judge", "all", "--all")
    assert read_verdict_values(tmp_path, "mine") == read_verdict_values(tmp_path, "all") == ["fail"] * 2
    (tmp_path / "prompt.txt").write_text("pass")
    assert get_current_judge(tmp_path, "mine").version.fingerprint == initial_fingerprint
    assert read_verdict_values(tmp_path, "mine") == ["pass"] * 2


def test_own_cache_and_environment_file_are_not_part_of_the_version(cli, tmp_path):
    source = (
        "def judge(trace, criterion):\n    PATH.with_name('.env.local').read_text()\n"
        "    PATH.write_text(PATH.read_text() + '.')\n    return 'pass'"
    )
    make_project_with_data_file(tmp_path, source)
    (tmp_path / ".env.local").write_text("A=1")
    cli("judge", "mine", "--all")
    (tmp_path / ".env.local").unlink()
    assert not get_current_judge(tmp_path, "mine").stale


def test_edit_during_a_run_stops_it(cli, tmp_path):
    source = (
        "import os\ndef judge(trace, criterion):\n    text = PATH.read_text()\n"
        "    os.system(f'echo fail > {PATH}')\n    return text"
    )
    make_project_with_data_file(tmp_path, source)
    assert "prompt.txt was edited during the run" in cli("judge", "mine", "--all", code=2).err
    (tmp_path / "prompt.txt").write_text("pass")
    assert read_verdict_values(tmp_path, "mine") == ["pass"]


@pytest.mark.parametrize("texts", [["pass"], ["fail", "pass"]])
def test_gold_set_and_export_detect_an_edit_without_running_code(cli, tmp_path, monkeypatch, texts):
    make_project_with_data_file(tmp_path, SOURCES["call"])
    with open_project(tmp_path) as project:
        insert_labels(project, "ana", ["pass", "fail"])
    for text in texts:
        (tmp_path / "prompt.txt").write_text(text)
        cli("judge", "mine", "--all")
    cli("export", "rubric", "--judge", "mine", "-o", "exported", "--allow-untrusted")
    assert reviewer.load_judge("exported").judge({"input": "Q", "output": "A"}).value == "pass"
    (tmp_path / "exported" / "prompt.txt").write_text("fail")
    with pytest.raises(reviewer.ReviewerError, match=r"prompt\.txt was edited"):
        reviewer.load_judge("exported")

    cli("export", "gold", "-o", "clone/gold")
    for name in ("rubric.toml", "mine.py", "prompt.txt"):
        shutil.copy(tmp_path / name, tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")

    def get_trust_evidence_status():
        result = cli("check", "mine", "--gold", "gold", "--json", code=None).json
        return result["criteria"]["correct"]["checks"]["trust"]["outcome"]

    assert get_trust_evidence_status() != "stale"
    (tmp_path / "clone" / "prompt.txt").write_text("edited")
    assert get_trust_evidence_status() == "stale"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
@pytest.mark.parametrize(
    "arguments", ["DATABASE", "'my facts.db'", "DATABASE.as_uri() + '?mode=ro', uri=True"]
)
def test_edit_of_a_sqlite_file_makes_a_new_version(cli, tmp_path, arguments, journal_mode):
    source = (
        "import sqlite3\nfrom contextlib import closing\nDATABASE = PATH.with_name('my facts.db')\n"
        f"def judge(trace, criterion):\n    with closing(sqlite3.connect({arguments})) as connection:\n"
        "        return connection.execute('SELECT value FROM facts').fetchone()[0]"
    )
    make_project_with_data_file(tmp_path, source)
    path = tmp_path / "my facts.db"
    run_sql(path, f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE facts AS SELECT 'pass' AS value")
    cli("judge", "mine", "--all")
    assert read_verdict_values(tmp_path, "mine") == ["pass"] * 2
    run_sql(path, "UPDATE facts SET value = 'fail'")
    assert get_current_judge(tmp_path, "mine").stale
    cli("judge", "mine", "--all")
    assert read_verdict_values(tmp_path, "mine") == ["fail"] * 2


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
@pytest.mark.parametrize("name", ["cache.db", ":memory:"])
def test_own_sqlite_cache_is_not_part_of_the_version(cli, tmp_path, name, journal_mode):
    source = (
        f"import sqlite3\nCACHE = sqlite3.connect({name!r}, autocommit=True)\n"
        "def judge(trace, criterion):\n"
        "    CACHE.execute('CREATE TABLE IF NOT EXISTS calls (id)')\n"
        "    CACHE.execute('INSERT INTO calls VALUES (?)', (trace.id,))\n"
        "    if trace.output.endswith('1'):\n        CACHE.close()\n    return 'pass'"
    )
    make_project_with_data_file(tmp_path, source)
    run_sql(tmp_path / "cache.db", f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE calls (id)")
    cli("judge", "mine", "--all")
    run_sql(tmp_path / "cache.db", "DELETE FROM calls")
    assert read_verdict_values(tmp_path, "mine") == ["pass"] * 2


def test_revision_id_is_not_reused_for_other_contents(tmp_path):
    def record_reads(contents, read_names):
        for name, text in zip("ab", contents, strict=True):
            (tmp_path / name).write_text(text)
        tracker = DataFileTracker(tmp_path, "source", records, ())
        for name in read_names:
            tracker.add_path(tmp_path / name)
        records.extend(tracker.take_new_records())
        return tracker.revision

    records = []
    record_reads("11", "ab")
    record_reads("12", "a")  # interrupted before it read b
    assert record_reads("13", "ab") != record_reads("12", "ab")


FORMAT_1_SOURCES = {
    "prompt.txt": SOURCES["call"],
    "texts/strict.md": "def judge(trace, criterion):\n    name = 'strict'\n"
    "    return (PATH.parent / f'texts/{name}.md').read_text()",
    "correct.md": "def judge(trace, criterion):\n"
    "    return PATH.with_name(criterion.name + '.md').read_text()",
}


@pytest.mark.parametrize("is_edited_before_upgrade", [True, False])
@pytest.mark.parametrize("name", FORMAT_1_SOURCES)
def test_edit_is_detected_for_verdicts_from_format_1(cli, tmp_path, name, is_edited_before_upgrade):
    make_project_with_data_file(tmp_path, FORMAT_1_SOURCES[name])
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("pass")
    cli("judge", "mine", "--all")
    migration = (MIGRATIONS_DIRECTORY / "2" / "51_untracked_judge_versions.sql").read_text()
    run_sql(tmp_path / "reviewer.db", f"DELETE FROM judge_files; {migration}")
    (tmp_path / "notes.md").write_text("The judge does not read this.")
    if not is_edited_before_upgrade:
        assert read_verdict_values(tmp_path, "mine") == ["pass"] * 2
        os.utime(path)
        assert not get_current_judge(tmp_path, "mine").stale
    path.write_text("fail")
    assert get_current_judge(tmp_path, "mine").stale
    cli("judge", "mine", "--all")
    assert read_verdict_values(tmp_path, "mine") == ["fail"] * 2


def test_copying_a_format_1_project_does_not_make_verdicts_stale(cli, tmp_path):
    make_project_with_data_file(tmp_path, FORMAT_1_SOURCES["prompt.txt"])
    (tmp_path / "prompt.txt").write_text("pass")
    cli("judge", "mine", "--all")
    migration = (MIGRATIONS_DIRECTORY / "2" / "51_untracked_judge_versions.sql").read_text()
    run_sql(tmp_path / "reviewer.db", f"DELETE FROM judge_files; {migration}")
    for path in (*tmp_path.glob("*.py"), tmp_path / "prompt.txt"):
        os.utime(path)
    assert not get_current_judge(tmp_path, "mine").stale
