"""The `report` command's text, Markdown, JSON and HTML output."""

import os
import shutil
import subprocess
import sys

import pytest

from reviewer.features.gold.holdout import record_dev_access
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.report_projects import GOLD_VALUES, make_judged_project

CASCADE_JUDGES_TOML = """
[judges.left]
provider = "rules"
required_text = ["Answer"]
[judges.right]
provider = "rules"
forbidden_text = ["Answer 1"]
[judges.both]
provider = "panel"
members = ["left", "right"]
escalate_to = "left"
"""
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"),
]
MEASURING_PAGE_HTML = """<title></title><iframe src="report.html" width="400" onload="
const page = this.contentDocument, rows = [...page.querySelector('tbody').rows];
const getPosition = shape => {
  const box = shape.getBoundingClientRect(), chart = shape.ownerSVGElement.getBoundingClientRect();
  return Math.abs((box.x + box.width / 2 - chart.x) / chart.width).toFixed(2);
};
document.title = [
  ...rows.map(row => row.cells[0].innerText.split(' ')[1] + ' ' + getPosition(row.querySelector('circle'))),
  'threshold ' + getPosition(rows[0].querySelector('.reference-line')),
  'fits ' + (page.documentElement.scrollWidth <= 400),
].join(', ')"></iframe>"""


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def collapse_whitespace(output):
    return " ".join(output.split())


def test_report_starts_with_status_lines_and_next_step(cli, tmp_path):
    make_judged_project(tmp_path)
    status_text, next_step = map(collapse_whitespace, cli("report").out.split("\n\n")[:2])

    assert "sharp can be trusted on correct: it agrees with the raters on 100% of traces." in status_text
    assert "gpt-lax cannot be trusted on correct: it misses 100% of real failures." in status_text
    assert "kappa" not in status_text.lower()
    assert next_step.startswith("Next:") and next_step.rstrip("`").endswith("reviewer perturb sharp")


def test_options_select_detail_slices_and_judges(cli, tmp_path):
    make_judged_project(tmp_path)
    assert "Precision" not in cli("report").out
    assert "Precision" in cli("report", "--detail").out
    assert "team a" in cli("report", "--by", "team").out
    assert "gpt-lax" not in cli("report", "--judge", "sharp").out
    assert "sharp" in cli("report", "--judge", "sharpe", code=2).err


def test_judge_from_evaluated_model_family_gets_warning(cli, tmp_path):
    make_judged_project(tmp_path)
    assert "same model family, GPT: gpt-lax." in collapse_whitespace(cli("report").out)
    judges = cli("report", "--json").json["criteria"]["correct"]["judges"]
    assert judges["gpt-lax"]["shared_families"] == ["GPT"]
    assert "shared_families" not in judges["sharp"]


def test_cascade_row_shows_agreement_escalation_and_cost(cli, tmp_path):
    with make_project(tmp_path, RUBRIC + CASCADE_JUDGES_TOML) as project:
        insert_labels(project, "ana", ["pass"] * 8 + ["fail"] * 2)
    cli("judge", "both")
    [row] = [line for line in cli("report").out.splitlines() if line.startswith("both") and "$" in line]
    assert row.split()[1] == "80%" and row.split()[-3:] == ["10%", "$0.00", "$0.00"]


def test_label_shortage_suggests_sample_size_and_command(cli, tmp_path):
    with make_project(tmp_path, traces=200) as project:
        insert_labels(project, "ana", GOLD_VALUES[:30])
        insert_verdicts(project, "sharp", GOLD_VALUES[:30])
    additional_count = cli("report", "--json").json["criteria"]["correct"]["judges"]["sharp"]["more_labels"]
    assert (
        f"label about {additional_count} more traces: `reviewer sample {additional_count} --raters ana`"
        in collapse_whitespace(cli("report").out)
    )


@pytest.mark.parametrize("labels", [[], ["pass"] * 6])
@pytest.mark.parametrize("verdicts", [[], ["error"] * 6, ["pass"] * 6])
def test_undefined_metrics_are_not_printed_as_nan(cli, tmp_path, labels, verdicts):
    with make_project(tmp_path) as project:
        insert_labels(project, "ana", labels)
        insert_labels(project, "ben", labels)
        if verdicts:
            insert_verdicts(project, "judge", verdicts)
    output = cli("report", "--detail").out + cli("report", "--json").out
    assert "Next:" in output
    assert not {"nan", "NaN", "None", "nan%"} & set(output.split())


def test_markdown_contains_status_lines_and_tables(cli, tmp_path):
    make_judged_project(tmp_path)
    text = cli("report", "--markdown").out
    assert "- **✓ trusted**: **sharp** can be trusted" in text
    assert "| raters ↓ judge → | fail | pass |\n| --- | --: | --: |\n| fail | 0 | 30 |" in text


def test_pandalm_report_shows_published_metrics_by_default(cli, shared):
    cli("init", "--from", shared / "data/pandalm")
    text = collapse_whitespace(cli("report").out)
    for pair, kappa in (("12", 0.85), ("13", 0.88), ("23", 0.86)):
        assert f"annotator{pair[0]} · annotator{pair[1]} {kappa}" in text
    assert "Fleiss' kappa 0.86" in text and "Krippendorff's alpha 0.86" in text
    assert "25 failed" in text and text.count("cannot be trusted") == 2


def test_twenty_judges_get_one_row_each_below_summary(cli, shared):
    cli("init", "--from", shared / "data/agentprocessbench")
    lines = cli("report").out.splitlines()
    assert "of 20 judges" in lines[0] and any(line.startswith("Next:") for line in lines[:5])
    assert sum("●" in line and "[" in line for line in lines) == 20
    assert max(map(len, lines)) <= 80 and len(lines) < 80


def test_headless_report_does_not_import_heavy_modules(tmp_path):
    make_judged_project(tmp_path)

    def list_imported_modules(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "reviewer", *arguments]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=True)
        return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}

    heavy_modules = {"textual", "jinja2", "scipy", "sklearn", "anthropic", "sqlite_utils"}
    assert not list_imported_modules("report", "--json") & (heavy_modules | {"rich"})
    assert list_imported_modules("report") & (heavy_modules | {"rich"}) == {"rich"}


def test_html_report_renders_charts_in_chromium_and_omits_traces(cli, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    make_judged_project(tmp_path)
    cli("report", "--html", "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not any(
        text in page for text in ("http:", "https:", "<script", "src=", "url(", "-SAYS", "Question 1")
    )

    # The page forbids scripts, so a parent page loads it in an iframe and measures it.
    (tmp_path / "frame.html").write_text(MEASURING_PAGE_HTML, encoding="utf-8")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [*CHROMIUM_FLAGS, "--no-sandbox"] if is_root else CHROMIUM_FLAGS
    command = [
        chromium,
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "frame.html").as_uri(),
    ]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90, check=True)
    assert "<title>sharp 1.00, gpt-lax 0.00, threshold 0.60, fits true</title>" in process.stdout


def test_summeval_report_fits_one_screen(cli, shared):
    cli("init", "--from", shared / "data/summeval")
    result = cli("report")
    lines = (result.out + result.err).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert (result.out + result.err).count("Next:") == 1 and "reviewer tune" not in result.out


def test_method_notes_appear_only_in_detail(cli, tmp_path):
    make_judged_project(tmp_path)
    assert "are imported" not in collapse_whitespace(cli("report").out)
    assert "are imported" in collapse_whitespace(cli("report", "--detail").out)


def test_unsampled_traffic_is_shown_beside_the_rate_and_in_slices(cli, tmp_path):
    make_project(tmp_path, traces=0).db.close()
    rows = (f"old{index},p{index},a,gpt,{value},{value}" for index, value in enumerate(GOLD_VALUES))
    (tmp_path / "old.csv").write_text("\n".join(["id,input,output,model,ana,sharp", *rows]), encoding="utf-8")
    cli("import", "old.csv", "--raters", "ana", "--judge", "sharp")
    rows = (f"new{index},q{index},a,claude,{'pass' if index % 10 else 'fail'}" for index in range(60))
    (tmp_path / "new.csv").write_text("\n".join(["id,input,output,model,sharp", *rows]), encoding="utf-8")
    cli("import", "new.csv", "--judge", "sharp")
    text = collapse_whitespace(cli("report").out)
    assert "of the 90 in the sampled pool" in text and "Unsampled 90% of 60 other traces" in text
    assert "model claude 0 no labels 90% of 60" in collapse_whitespace(cli("report", "--by", "model").out)


def test_one_error_is_not_rounded_to_perfect_agreement(cli, tmp_path):
    with make_project(tmp_path, traces=360) as project:
        insert_labels(project, "ana", GOLD_VALUES * 4)
        insert_verdicts(project, "sharp", ["pass", *(GOLD_VALUES * 4)[1:]])
    text = collapse_whitespace(cli("report").out)
    assert "on 99.7% of traces" in text and "Agreement 99.7%" in text


def test_undefined_difference_is_not_called_no_clear_difference(cli, tmp_path):
    with make_project(tmp_path, traces=90) as project:
        insert_labels(project, "ana", GOLD_VALUES)
        insert_verdicts(project, "early", GOLD_VALUES[:45])
        insert_verdicts(project, "late", [None] * 45 + GOLD_VALUES[45:])
    text = collapse_whitespace(cli("report", "--detail").out)
    assert "undefined there are no traces to compare" in text and "no clear difference" not in text


def test_numbered_version_is_reported_with_its_own_verdicts(cli, tmp_path):
    rubric = RUBRIC + '[judges.prod]\nprovider = "rules"\nrequired_text = ["Answer"]\n'
    with make_project(tmp_path, rubric) as project:
        insert_labels(project, "ana", ["pass"] * 8 + ["fail"] * 2)
    cli("judge", "prod")
    (tmp_path / "rubric.toml").write_text(rubric.replace('"Answer"', '"Absent"'), encoding="utf-8")
    cli("judge", "prod")
    judges = cli("report", "--judge", "prod@1", "--judge", "prod", "--json").json["criteria"]["correct"][
        "judges"
    ]
    assert {name: judge["agreement"]["value"] for name, judge in judges.items()} == {
        "prod@1": 0.8,
        "prod": 0.2,
    }
    assert "prod@1" in cli("report", "--judge", "prod@1", "--html", "report.html").out
    assert "prod@2" in cli("report", "--judge", "prod@3", code=2).err


@pytest.mark.parametrize(
    "options",
    [
        ("--raters", "ana,ben"),
        ("--raters", "ana,ben", "--judge", "gpt"),
        ("--raters", "ana,ben,cy", "--judge", "gpt"),
    ],
)
def test_rating_sheet_is_never_told_to_use_a_project(cli, tmp_path, options):
    rows = (
        f"{value},{value},{'pass' if index % 2 else 'fail'},{value}"
        for index, value in enumerate(GOLD_VALUES)
    )
    (tmp_path / "sheet.csv").write_text("\n".join(["ana,ben,cy,gpt", *rows]), encoding="utf-8")
    result = cli("kappa", "sheet.csv", *options)
    text = result.out + result.err
    assert text.count("Next:") == 1 and not any(
        word in text for word in ("rubric.toml", "reviewer ", "probe")
    )


def test_labelled_pool_has_one_pass_rate_for_a_judge_scored_on_the_test_split(cli, tmp_path):
    with make_project(tmp_path, traces=100) as project:
        insert_labels(project, "ana", ["fail"] * 37 + ["pass"] * 63)
        record_dev_access(project, "correct", "judge", "")
        insert_verdicts(project, "judge", ["fail", "pass"] * 50)
    judge = cli("report", "--json").json["criteria"]["correct"]["judges"]["judge"]
    assert (judge["scored_on"], judge["pass_rate"]["value"]) == ("test", pytest.approx(0.63))


def test_default_report_omits_a_rater_with_one_label_and_an_empty_error_column(cli, tmp_path):
    with make_project(tmp_path, traces=100) as project:
        for rater in ("ana", "ben"):
            insert_labels(project, rater, ["fail", "pass"] * 50)
        insert_labels(project, "cy", ["pass"])
        insert_verdicts(project, "judge", ["fail", "pass"] * 50)
    text = collapse_whitespace(cli("report").out)
    assert "With each rater 1.00 the same" in text
    assert "ana · cy" not in text and "Errors" not in text
    assert "ana · cy" in cli("report", "--detail").out
