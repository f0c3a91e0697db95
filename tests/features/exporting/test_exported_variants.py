"""`export rubric`, `load_judge` and `check --gold` with prompt templates, blends and cascades."""

import random
import shutil

import pytest

import reviewer
from tests.features.gate.test_check import GOLD_VALUES, make_gate_project
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.mock_server import MockProviderServer, MockResponse

PROMPT = 'Grade it, as in {"example": 1}.\r\nQ: {input}\r\nA: {{ output }}\r\nÉnd with no newline'
TEMPLATE_SETTINGS = """
prompt_file = "prompts/user.txt"
system_file = "prompts/system.txt"
parser = { type = "regex", pattern = 'Rating: \\[\\[(\\d+)\\]\\]' }
threshold = 7
request = { top_p = 0.9 }
"""


@pytest.fixture
def template_server(cli, tmp_path):
    """The provider of the measured judge `prod`, whose prompt is a template."""

    def respond(request):
        return MockResponse(f"Rating: [[{9 if '4711' in request.user_prompt else 2}]]")

    with MockProviderServer(respond) as server:
        with make_gate_project(tmp_path) as project:
            insert_labels(project, "ana", GOLD_VALUES)
        table = server.format_judge_table("prod", "openai", "local", TEMPLATE_SETTINGS)
        (tmp_path / "rubric.toml").write_text(RUBRIC + table)
        (tmp_path / "prompts").mkdir()
        (tmp_path / "prompts/user.txt").write_bytes(PROMPT.encode())
        (tmp_path / "prompts/system.txt").write_text("Be strict. Questions go to evals@shop.org.\n")
        cli("judge", "prod")
        yield server


def test_exported_template_is_sealed_and_sent_unchanged(cli, tmp_path, tmp_path_factory, template_server):
    measured_bodies = [request.body for request in template_server.requests]
    cli("export", "rubric", "-o", "out")
    directory = shutil.move(tmp_path / "out", tmp_path_factory.mktemp("elsewhere") / "out")
    shutil.rmtree(tmp_path / "prompts")
    verdict = reviewer.load_judge(directory).judge(
        {"input": "Question 0", "output": "The code is 4711. It is valid today."}
    )
    assert verdict.value == "pass" and len(template_server.requests) == len(measured_bodies) + 1
    assert template_server.requests[-1].body in measured_bodies
    (directory / "prompts/user.txt").write_text("{output}")
    with pytest.raises(reviewer.ReviewerError, match=r"user\.txt was edited"):
        reviewer.load_judge(directory)


def test_template_with_credential_is_not_exported(cli, tmp_path, template_server):
    (tmp_path / "prompts/system.txt").write_text(f"Be strict.\nThe key is sk-ant-api03-{'aB3' * 20}\n")
    assert "system.txt, line 2" in cli("export", "rubric", "--allow-untrusted", code=2).err
    assert not (tmp_path / "judge").exists()


def test_check_on_gold_set_detects_template_edit(cli, tmp_path, monkeypatch, template_server):
    cli("drift", "prod", "--accept")
    expected = cli("check", "prod", "--json", code=None).json
    assert expected["criteria"]["correct"]["checks"]["trust"]["outcome"] == "passed"
    cli("export", "gold", "-o", "clone/gold")
    shutil.copy("rubric.toml", "clone")
    shutil.copytree("prompts", "clone/prompts")
    monkeypatch.chdir("clone")
    assert cli("check", "prod", "--gold", "gold", "--json", code=None).json == expected
    (tmp_path / "clone/prompts/system.txt").write_text("Be kind.")
    checks = cli("check", "prod", "--gold", "gold", "--json", code=3).json["criteria"]["correct"]["checks"]
    assert checks["trust"]["outcome"] == checks["drift"]["outcome"] == "stale"


@pytest.mark.parametrize("options", [(), ("--max-error", 0.03)], ids=["blend", "cascade"])
def test_tuned_panel_is_exported_and_checked_as_measured(cli, tmp_path, monkeypatch, options):
    rng = random.Random(0)
    gold = rng.choices(["fail", "pass"], k=900)
    answers = {
        name: [value if rng.random() < 0.8 else rng.choice(["fail", "pass"]) for value in gold]
        for name in ("a", "b", "c")
    }
    with make_project(tmp_path, RUBRIC, len(gold)) as project:
        insert_labels(project, "ana", gold)
        for name, values in answers.items():
            insert_verdicts(project, name, values)
    cli("tune", "a", *options, "--accept")
    card = cli("export", "rubric", "--judge", "a-tuned", "--json").json
    judge = reviewer.load_judge("judge")
    verdicts = [
        judge.combine(dict(zip(answers, row, strict=True))) for row in zip(*answers.values(), strict=True)
    ]
    rows = [line.split(",") for line in cli("export", "verdicts").out.splitlines()]
    stored_values = {row[0]: row[3] for row in rows if row[1] == "a-tuned"}
    assert {f"t{index}": verdict.value or "" for index, verdict in enumerate(verdicts)} == stored_values
    assert any(verdict.escalated for verdict in verdicts) == bool(options)
    assert (judge.pass_rate(verdicts).value is None) == bool(options)
    assert bool(card["criteria"]["correct"]["cascade"]) == bool(options)

    expected = cli("check", "a-tuned", "--json", code=None).json
    cli("export", "gold", "-o", "clone/gold")
    shutil.copy("rubric.toml", "clone")
    monkeypatch.chdir("clone")
    assert cli("check", "a-tuned", "--gold", "gold", "--json", code=None).json == expected


def test_one_criterion_of_a_template_that_answers_two_is_exported(cli, tmp_path, template_server):
    rubric = (tmp_path / "rubric.toml").read_text()
    (tmp_path / "rubric.toml").write_text(
        RUBRIC.replace("correct", "superb")
        + rubric
        + 'only = ["correct", "superb"]\n[judges.prod.criteria.superb]\nthreshold = 10\n'
    )
    cli("judge", "prod")
    assert "--criterion correct" in cli("export", "rubric", code=2).err
    cli("export", "rubric", "--criterion", "correct")
    assert reviewer.load_judge("judge").judge({"input": "Code?", "output": "4711"}).value == "pass"
