"""Tests for corruption errors in projects, and for the integrity of exported gold sets."""

from pathlib import Path

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.features.exporting import gold_set
from reviewer.features.project.judge_versions import list_current_judges
from reviewer.store.import_batches import open_import_batch
from reviewer.store.traces import add_traces
from reviewer.store.verdicts import read_verdicts
from reviewer.tui.base_app import BaseApp
from tests.support.builders import insert_labels, insert_verdicts, make_trace


@pytest.mark.parametrize(
    ("corrupting_sql", "command"),
    [
        ("DROP TABLE assignments", ("status",)),
        ("UPDATE trace_bodies SET body = '{\"cut' WHERE key = 5", ("export", "traces")),
        ("UPDATE trace_rows SET metadata = 'x' WHERE key = 5", ("report", "--detail")),
    ],
)
def test_corrupt_row_or_table_is_reported(cli, project, corrupting_sql, command):
    project.db.execute(corrupting_sql)
    assert "is corrupt" in cli(*command, code=2).err
    assert "is corrupt" in cli("doctor", code=2).out


def test_truncated_gold_set_error_suggests_new_export(cli, project):
    cli("export", "gold")
    traces_path = Path("gold/traces.jsonl")
    traces_path.write_bytes(traces_path.read_bytes().splitlines()[0])
    error = cli("check", "short", "--gold", "gold", code=2).err
    assert "export the gold set again" in error
    assert "--skip-bad" not in error


def test_gold_set_of_empty_project_loads(cli):
    cli("init")
    cli("export", "gold")
    gold_set.load_gold_set(Path("gold"), Path("copy.db"))
    assert Path("copy.db").exists()


def test_gold_set_is_valid_when_import_finishes_during_export(cli, project, monkeypatch):
    list_label_scores = gold_set.list_label_scores

    def list_label_scores_after_import(*arguments):
        with open_import_batch(project.db, "late") as batch_id:
            add_traces(project.db, [make_trace(20)], batch_id)
        insert_labels(project, "cy", ["pass"] * 21)
        return list_label_scores(*arguments)

    monkeypatch.setattr(gold_set, "list_label_scores", list_label_scores_after_import)
    cli("export", "gold")
    cli("check", "short", "--gold", "gold", code=3)


def test_gold_set_separates_imported_verdicts_from_judge_with_same_name(cli, project):
    insert_verdicts(project, "short", ["fail"] * 20)
    cli("judge", "short", "--all")
    cli("export", "gold")
    with gold_set.open_gold_set_project(Path("gold")) as (gold_project, _):
        values_by_judge = {
            current.judge: {
                verdict.value for verdict in read_verdicts(gold_project.db, current.version.id).values()
            }
            for current in list_current_judges(gold_project)
        }
    assert values_by_judge == {"short": {"pass"}, "short (imported)": {"fail"}}


def test_app_exits_with_message_on_reviewer_error(capsys):
    class FailingApp(BaseApp):
        def on_mount(self):
            raise ReviewerError("It is corrupt.", "Restore it.")

    FailingApp().run(headless=True)
    assert capsys.readouterr().err.strip() == "Error: It is corrupt. Restore it."
