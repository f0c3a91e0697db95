"""Tests of judges that are removed from the rubric, and of panels whose members are imported."""

import pytest

from reviewer.features.project.project import open_project
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.tuning import get_judge_reports, make_scored_project

RULES_JUDGE_TABLE = '[judges.short]\nprovider = "rules"\nmax_steps = 1\n'


@pytest.fixture
def rubric_path(cli, tmp_path):
    """The rubric.toml of a project in which the judge `short` has run."""
    with make_project(tmp_path, RUBRIC + RULES_JUDGE_TABLE) as project:
        insert_labels(project, "ana", ["pass", "fail"] * 5)
    cli("judge", "short")
    return tmp_path / "rubric.toml"


def test_restoring_untuned_version_removes_panel_from_report(cli, tmp_path):
    make_scored_project(tmp_path, 60)
    cli("tune", "lenient", "--accept")
    tuned_report = get_judge_reports(cli)["lenient-tuned"]
    cli("tune", "lenient", "--restore", "1")
    assert set(get_judge_reports(cli)) == {"lenient", "noise"}
    cli("tune", "lenient", "--restore", "2")
    assert get_judge_reports(cli)["lenient-tuned"] == tuned_report


def test_removed_judge_is_hidden_until_restored(cli, rubric_path):
    initial_reports = get_judge_reports(cli)
    rubric_path.write_text(RUBRIC)
    assert not get_judge_reports(cli) and not cli("status", "--json").json["judges"]
    for command in ("check", "perturb", "drift"):
        assert "no longer has the judge 'short'" in cli(command, "short", code=2).err
    rubric_path.write_text(RUBRIC + RULES_JUDGE_TABLE)
    assert get_judge_reports(cli) == initial_reports


def test_imported_verdicts_remain_after_judge_of_same_name_is_removed(cli, rubric_path):
    with open_project() as project:
        insert_verdicts(project, "short", ["pass", "fail"] * 5)
    rubric_path.write_text(RUBRIC + RULES_JUDGE_TABLE.replace("1", "2"))
    cli("judge", "short")
    rubric_path.write_text(RUBRIC)
    assert get_judge_reports(cli)["short"]["kappa"]["value"] == 1


def test_exported_verdicts_of_removed_judge_can_be_imported(cli, rubric_path):
    cli("export", "verdicts", "-o", "verdicts.csv")
    rubric_path.write_text(RUBRIC)
    cli("import", "verdicts.csv")
    assert get_judge_reports(cli)["short"]["scored"] == 10


def test_panel_of_imported_judges_reports_why_gate_is_inconclusive(cli, tmp_path):
    make_scored_project(tmp_path)
    cli("tune", "lenient", "--accept")
    expected_reason = "it rests on imported verdicts of lenient"
    for command in (["perturb"], ["drift"], ["drift", "--accept"]):
        error_text = " ".join(cli(*command, "lenient-tuned", code=2).err.split())
        assert expected_reason in error_text and "define each in rubric.toml" in error_text
    for live_options in ([], ["--live"]):
        checks = cli("check", "lenient-tuned", *live_options, "--json", code=3).json["criteria"]["correct"][
            "checks"
        ]
        assert checks["trust"]["outcome"] == "passed"
        assert expected_reason in checks["drift"]["summary"] and "define each" in checks["probes"]["summary"]
