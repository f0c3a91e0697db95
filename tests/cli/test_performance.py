"""Lazy imports, caches and paging give the same results as the direct code."""

import subprocess
import sys
import time

import pytest

from reviewer.cli import progress
from reviewer.core.verdict import Verdict
from reviewer.features.labelling import rewording
from reviewer.features.project.project import open_project
from reviewer.store import labels, traces
from reviewer.store.import_batches import open_import_batch
from reviewer.store.labels import read_current_labels, read_label_columns, read_verdict_values_by_trace
from reviewer.store.query_cache import get_cached_result
from reviewer.store.verdicts import add_verdicts, count_verdicts
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace

ALWAYS_DEFERRED_MODULES = {"scipy", "sklearn", "anthropic", "openai", "sqlite_utils", "jinja2"}


@pytest.mark.parametrize(
    ("arguments", "deferred_modules"),
    [
        (["--help"], {"numpy", "textual", "rich", "msgspec"}),
        (["status"], {"numpy", "textual", "rich"}),
        (["label", "--as", "ana"], {"numpy"}),
        (["export", "labels"], {"numpy", "textual"}),
        (["check", "gpt"], {"textual"}),
    ],
)
def test_common_commands_do_not_import_heavy_libraries(tmp_path, arguments, deferred_modules):
    with make_project(tmp_path) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 5)
        insert_verdicts(project, "gpt", ["pass", "fail"] * 5)
    # With no terminal `label` stops short of its screen, so that is imported here.
    screen_import = "import reviewer.tui.labelling.app, reviewer.tui.labelling.screen; " * (
        arguments[0] == "label"
    )
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        f"{screen_import}import reviewer.__main__",
        *arguments,
    ]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    loaded_modules = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "reviewer.cli.main" in loaded_modules and "Traceback" not in completed.stderr
    assert not loaded_modules & (ALWAYS_DEFERRED_MODULES | deferred_modules)


def test_query_cache_is_invalidated_by_write(tmp_path):
    with make_project(tmp_path) as project, open_project(tmp_path) as other_project:

        def read_cached_labels():
            return get_cached_result(project.db, "labels", lambda: read_current_labels(project.db))

        assert read_cached_labels() is read_cached_labels()
        insert_labels(other_project, "ana", ["pass"])
        assert len(read_cached_labels()) == 1
        insert_labels(project, "ben", ["pass"])
        assert len(read_cached_labels()) == 2


def test_verdict_reads_use_latest_retry_and_skip_unfinished_import(tmp_path):
    with make_project(tmp_path) as project:
        insert_verdicts(project, "gpt", ["error", "pass", "error"])
        insert_verdicts(project, "gpt", ["fail", "error"])
        with open_import_batch(project.db, "later") as batch_id:
            add_verdicts(project.db, 1, [(3, Verdict("pass")), (4, Verdict("pass"))], batch_id=batch_id)
            assert read_verdict_values_by_trace(project.db, 1) == {1: "fail", 2: None, 3: None}
            assert count_verdicts(project.db, 1) == (3, 2)
        assert read_verdict_values_by_trace(project.db, 1) == {1: "fail", 2: None, 3: "pass", 4: "pass"}
        assert count_verdicts(project.db, 1) == (4, 1)


def test_paged_label_reads_equal_unpaged_reads(tmp_path, monkeypatch):
    with make_project(tmp_path) as project:
        insert_labels(project, "ben", ["pass", "fail"] * 4)
        insert_labels(project, "ana", ["fail"] * 5)
        insert_labels(project, "ben", ["fail"] * 3, revision=2)
        unpaged = read_label_columns(project.db), read_current_labels(project.db)
        monkeypatch.setattr(labels, "_LABELS_PER_PAGE", 3)
        assert (read_label_columns(project.db), read_current_labels(project.db)) == unpaged
        assert [len(columns.traces) for columns in unpaged[0]] == [5, 8]


def test_trace_pages_limited_by_size_return_every_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_MAX_CHARACTERS_PER_PAGE", 250)
    with make_project(tmp_path) as project:
        assert [trace.id for _, trace in traces.read_traces(project.db)] == [f"t{n}" for n in range(10)]
        assert [key for key, _ in traces.read_traces(project.db, [99, 9, 2, 2, 5, 7, 1])] == [1, 2, 5, 7, 9]


def test_compare_truncates_long_transcript_in_terminal_only(cli, tmp_path):
    long_text = "First. " + "word " * 3000 + "Middle. " + "word " * 3000 + "Last."
    system_traces = [
        make_trace(n, output=long_text, metadata={"system": f"v{n}", "task": "a"}) for n in (1, 2)
    ]
    with make_project(tmp_path, traces=system_traces) as project:
        insert_verdicts(project, "gpt", ["pass", "fail"])
    output = cli("compare", "v1", "v2", code=3).out
    assert "First." in output and "Last." in output and "Middle." not in output and "--html" in output
    cli("compare", "v1", "v2", "--html", "page.html", code=3)
    assert "Middle." in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_relabel_in_chunks_retracts_each_outdated_label_once(tmp_path, monkeypatch):
    monkeypatch.setattr(rewording, "_LABELS_PER_TRANSACTION", 3)
    with make_project(tmp_path) as project:
        for rater in ("ana", "ben"):
            insert_labels(project, rater, ["pass"] * 4)
    (tmp_path / "rubric.toml").write_text(RUBRIC.replace("right", "kind"), encoding="utf-8")
    with open_project(tmp_path) as project:
        insert_labels(project, "cy", ["fail"])
        assert (
            rewording.retract_outdated_labels(
                project, project.rubric.get_criterion("correct")
            ).predate_question
            == 8
        )
        assert [label.rater for label in read_current_labels(project.db) if label.value] == ["cy"]
        assert project.db.fetch_value("SELECT count(*) FROM label_events") == 17


def test_progress_bar_appears_without_progress_updates(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    output, deadline = "", time.monotonic() + 30
    with progress.show_progress("Counting"):
        while "Counting" not in output and time.monotonic() < deadline:
            time.sleep(0.01)
            output += capsys.readouterr().err
    assert "Counting" in output
