"""Tests of `reviewer export rubric` and `load_judge`."""

import json
import shutil
import subprocess
import sys

import pytest

import reviewer
from tests.support.builders import RUBRIC, insert_labels, make_project, make_trace
from tests.support.tuning import make_defective_project, make_scored_project, run_tune

PYTHON_JUDGE_TABLE = '[judges.custom]\nprovider = "python"\nfunction = "custom_judge:judge"\n'


@pytest.fixture
def project_directory(cli, tmp_path):
    """A project with a trusted Python judge whose source is in two modules."""
    with make_project(
        tmp_path,
        RUBRIC + PYTHON_JUDGE_TABLE,
        [make_trace(index, output=("no", "yes")[index % 2]) for index in range(80)],
    ) as project:
        insert_labels(project, "ana", ["fail", "pass"] * 40)
    (tmp_path / "custom_constants.py").write_text('GOOD = "yes"\n')
    source = 'def judge(trace, _):\n    return "pass" if trace.output == GOOD else "fail"\n'
    (tmp_path / "custom_judge.py").write_text(f"from custom_constants import GOOD\n{source}")
    cli("judge", "custom")
    return tmp_path


def test_exported_judge_sends_measured_requests(cli, tmp_path, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "a-secret-of-ours")
    make_defective_project(
        tmp_path, server.format_judge_table(extra_toml='api_key_env = "MY_KEY"'), trace_count=110
    )
    run_tune(cli, "claude", "--budget", "90", "--accept")
    measured_bodies = [request.body for request in server.requests]
    cli("export", "rubric", "--judge", "claude", "-o", "out", "--to", "inspect", "--to", "promptfoo")
    assert not any("a-secret-of-ours" in path.read_text() for path in (tmp_path / "out").iterdir())
    assert "An invented fact" in (tmp_path / "out/requests.json").read_text()
    assert "An invented fact" not in (tmp_path / "out/guide.html").read_text()

    rows = [json.loads(line) for line in cli("export", "traces").out.splitlines() if "MARKER" in line][:6]
    judge = reviewer.load_judge("out")
    verdicts = [judge(rows[0]), *judge.judge_many(rows[1:])]
    assert (
        all(request.body in measured_bodies for request in server.requests[-6:])
        and len(server.requests) == len(measured_bodies) + 6
    )
    assert [verdict.value == "pass" for verdict in verdicts] == [int(row["id"][1:]) % 6 < 3 for row in rows]
    server.model_override = "another"
    with pytest.warns(match="another answered"):
        verdict = judge.judge({"input": "Hello", "output": "Hi"})
    assert "another answered" in judge.pass_rate([verdict]).reason


def test_exported_judge_runs_without_project_or_heavy_imports(cli, project_directory, tmp_path_factory):
    cli("export", "rubric", "-o", "out")
    moved_directory = shutil.move(project_directory / "out", tmp_path_factory.mktemp("elsewhere"))
    script = (
        "import sys, reviewer; judge = reviewer.load_judge('.');"
        "print(judge.judge({'input': 'q', 'output': 'yes'}).value, judge.card.trusted,"
        " {'textual', 'sqlite3', 'numpy', 'sklearn'} & sys.modules.keys())"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=moved_directory, text=True)
        == "pass True set()\n"
    )


def test_card_contains_evidence_in_json_markdown_and_html(cli, project_directory):
    card = cli("export", "rubric", "-o", "out", "--json").json
    assert card == json.loads((project_directory / "out/card.json").read_text()) and card["trusted"]
    for extension in ("md", "html"):
        text = (project_directory / f"out/card.{extension}").read_text()
        expected_fragments = (
            "Trusted on labels alone: custom",
            "80 traces of a pool of 80",
            "ana",
            "Inter-rater kappa",
            "weak slice",
            "Probes",
            card["date"],
            card["fingerprint"],
        )
        assert [fragment for fragment in expected_fragments if fragment not in text] == []


@pytest.mark.parametrize("name", ["rubric.toml", "custom_constants.py", "card.md", "judge.json"])
def test_load_judge_detects_edits_but_ignores_line_endings(cli, project_directory, name):
    cli("export", "rubric", "-o", "out")
    path = project_directory / "out" / name
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert reviewer.load_judge("out").name == "custom"
    path.write_text(path.read_text().replace("right", "wrong").replace("yes", "no").replace("true", "false"))
    with pytest.raises(reviewer.ReviewerError, match=f"{name} was edited"):
        reviewer.load_judge("out")


def test_stale_judge_requires_allow_untrusted_and_is_marked_on_card(cli, project_directory):
    (project_directory / "custom_constants.py").write_text('GOOD = "sure"\n')
    assert (
        "--allow-untrusted" in cli("export", "rubric", "-o", "out", code=2).err
        and not (project_directory / "out").exists()
    )
    cli("export", "rubric", "-o", "out", "--allow-untrusted")
    assert (project_directory / "out/card.md").read_text().startswith("## Stale and not trusted")
    assert reviewer.load_judge("out").pass_rate(["pass"]).value is None


def test_export_rejects_project_directory_and_embedded_api_key(cli, project_directory):
    assert "did not write" in cli("export", "rubric", "-o", ".", code=2).err
    (project_directory / "custom_constants.py").write_text(f'GOOD = "sk-{"x" * 30}"\n')
    assert "appears to contain an API key" in cli("export", "rubric", "--allow-untrusted", code=2).err


def test_imported_judge_cannot_run_but_supports_combine_and_pass_rate(cli, tmp_path):
    make_scored_project(tmp_path)
    assert "Not trusted on correct (untrusted)" in cli("export", "rubric", "--judge", "lenient", code=2).err
    cli("tune", "lenient", "--accept")
    assert (
        "imported verdicts"
        in cli("export", "rubric", "--judge", "lenient-tuned", "--to", "inspect", code=2).err
    )
    cli("export", "rubric", "--judge", "lenient-tuned")
    judge = reviewer.load_judge("judge")
    with pytest.raises(reviewer.ReviewerError, match=r"cannot be run here.*combine"):
        judge.judge({"input": "q", "output": "a"})
    assert [judge.combine({"lenient": score}).value for score in (0.65, 0.8, None)] == ["fail", "pass", None]

    (true_fails, false_passes), (false_fails, true_passes) = judge.card.criteria["correct"].confusion
    false_pass_rate, true_pass_rate = (
        false_passes / (true_fails + false_passes),
        true_passes / (false_fails + true_passes),
    )
    rate = judge.pass_rate(["pass"] * 800 + ["fail"] * 200)
    assert (
        rate.low < rate.value == pytest.approx((0.8 - false_pass_rate) / (true_pass_rate - false_pass_rate))
        and rate.value < rate.high
    )
