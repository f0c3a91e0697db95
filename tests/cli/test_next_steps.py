"""The next step that each command suggests."""

from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project

RULES = RUBRIC + '[judges.checks]\nprovider = "rules"\nrequired_text = ["Answer"]\n'


def test_judge_run_without_labels_suggests_sample(cli, tmp_path):
    make_project(tmp_path, RULES).db.close()
    assert "Next: `reviewer sample 10" in cli("judge", "checks", "--all").err


def test_import_of_new_traces_suggests_top_up_for_same_raters(cli, tmp_path):
    make_project(tmp_path).db.close()
    cli("sample", "5", "--raters", "uma,vic")
    (tmp_path / "new.csv").write_text("input,output\nq1,a1\nq2,a2\n", encoding="utf-8")
    assert "`reviewer sample 2 --raters uma,vic`" in cli("import", "new.csv").err


def test_sample_dry_run_counts_existing_labels(cli, tmp_path):
    with make_project(tmp_path, traces=100) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 40)
    assert "Together with the 80 labelled" in cli("sample", "5", "--dry-run").out


def test_report_marks_values_without_colour(cli, tmp_path):
    with make_project(tmp_path, traces=60) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 30)
        insert_verdicts(project, "lax", ["pass"] * 60)
    assert "is `pass` where the raters say `fail`" in " ".join(cli("report").out.split())


def test_missing_database_error_suggests_gold_set(cli, tmp_path):
    (tmp_path / "rubric.toml").write_text(RULES, encoding="utf-8")
    assert "--gold DIR" in cli("check", "checks", code=2).err


def test_demo_project_passes_the_gate(cli, tmp_path, monkeypatch):
    printed = " ".join(cli("demo", "--keep", "shop").out.split())
    assert "Next: export checklist for use" in printed and "imported later" not in printed
    monkeypatch.chdir(tmp_path / "shop")
    assert "checklist passes" in cli("check", "checklist").out
    assert "brief can be trusted" not in printed and "brief agrees with the raters on correct, but" in printed
    assert list(cli("report", "--json").json["criteria"]["correct"]["judges"]) == ["checklist", "brief"]
