"""Judge fingerprints and versions: evidence for an old version is never shown as current."""

import subprocess
import sys

import pytest

from reviewer.config.parser import parse_rubric
from reviewer.features.project.judge_versions import get_judge_model_families, list_current_judges
from reviewer.judges.spec import detect_model_family, resolve_judge
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project
from tests.support.judging import edit_rubric, get_current_judge, make_judge_project, read_verdict_values

JUDGE_TABLES = """
[judges.claude]
provider = "anthropic"
model = "claude-haiku-5-5"
[judges.panel]
provider = "panel"
members = ["claude", "imported"]
"""
PYTHON_JUDGE_TABLE = '[judges.mine]\nprovider = "python"\nfunction = "mine:judge"\n'


def compute_fingerprints(rubric_text, module_directory):
    rubric = parse_rubric(rubric_text)
    return [
        resolve_judge(name, rubric, module_directory).compute_fingerprint(rubric.get_criterion("correct"))
        for name in rubric.judges
    ]


@pytest.mark.parametrize(
    ("old", "new", "is_new_version"),
    [
        ("right?", "true?", True),
        ("kind =", 'guidance = "Be strict."\nkind =', True),
        ("kind =", 'examples = ["An example."]\nkind =', True),
        ("[criteria", 'show = ["reference"]\n[criteria', True),
        ("haiku", "opus", True),
        ("model =", 'effort = "low"\nmodel =', True),
        ("model =", "repeats = 3\nmodel =", True),
        ("model =", 'base_url = "http://localhost"\nmodel =', True),
        ("model =", 'criteria.correct.guidance = "Tuned."\nmodel =', True),
        ("model =", 'criteria.other.guidance = "Tuned."\nmodel =', False),
        ("model =", 'concurrency = 3\napi_key_env = "K"\nprice = { input = 1, output = 1 }\nmodel =', False),
        ("kind =", 'may_matter = ["verbosity"]\nkind =', False),
        ('["claude", "imported"]', '["imported", "claude"]', False),
    ],
)
def test_judge_and_panel_fingerprints_cover_settings_that_affect_verdicts(tmp_path, old, new, is_new_version):
    before, after = (
        compute_fingerprints(rubric_text, tmp_path)
        for rubric_text in (RUBRIC + JUDGE_TABLES, (RUBRIC + JUDGE_TABLES).replace(old, new))
    )
    assert [
        old_fingerprint != new_fingerprint
        for old_fingerprint, new_fingerprint in zip(before, after, strict=True)
    ] == [is_new_version] * 2


def test_verdicts_are_stale_after_edit_and_current_after_revert(cli, tmp_path, server):
    make_judge_project(tmp_path, server.format_judge_table())
    cli("judge", "claude", "--all")
    edit_rubric(tmp_path, "right?", "true?")
    assert (get_current_judge(tmp_path, "claude").stale, read_verdict_values(tmp_path)) == (True, [])
    edit_rubric(tmp_path, "true?", "right?")
    assert read_verdict_values(tmp_path) == ["pass"] * 4


def test_model_change_behind_alias_creates_new_judge_and_panel_versions(cli, tmp_path, server):
    panel_table = '[judges.panel]\nprovider = "panel"\nmembers = ["claude"]'
    with make_project(tmp_path, RUBRIC + server.format_judge_table() + panel_table, 3) as project:
        insert_labels(project, "ana", ["pass", "pass"])
    cli("judge", "panel")
    server.model_override, server.responder = "claude-next", lambda request: "fail"
    assert "claude-next now answers" in cli("judge", "claude", "--all").out
    assert read_verdict_values(tmp_path) == ["fail"]
    assert get_current_judge(tmp_path, "panel").stale
    cli("judge", "panel", "--all")
    assert read_verdict_values(tmp_path, "panel") == ["fail"] * 3


def test_python_judge_fingerprint_covers_local_imports(cli, tmp_path):
    (tmp_path / "mine.py").write_text("from limits import VALUE\ndef judge(t, c): return VALUE\n", "utf-8")
    (tmp_path / "limits.py").write_bytes(b"VALUE = 'pass'\n")
    make_judge_project(tmp_path, PYTHON_JUDGE_TABLE, 1)
    cli("judge", "mine", "--all")
    (tmp_path / "limits.py").write_bytes(b"VALUE = 'pass'\r\n")
    assert read_verdict_values(tmp_path, "mine") == ["pass"]
    (tmp_path / "limits.py").write_bytes(b"VALUE = 'fail'\n")
    assert get_current_judge(tmp_path, "mine").stale
    cli("judge", "mine", "--all")
    assert read_verdict_values(tmp_path, "mine") == ["fail"]


def test_imported_verdicts_are_not_attributed_to_configured_judge(tmp_path):
    with make_project(tmp_path, RUBRIC + JUDGE_TABLES) as project:
        insert_verdicts(project, "claude", ["pass"])
        insert_verdicts(project, "gpt-4o", ["pass"])
        judges = {judge.judge: judge for judge in list_current_judges(project)}
        assert (judges["claude"].version, judges["claude"].stale) == (None, True)
        assert judges["claude (imported)"].version.fingerprint == "imported"
        assert [get_judge_model_families(project, judges[name]) for name in ("panel", "gpt-4o")] == [
            {"Claude"},
            {"GPT"},
        ]


def test_version_lookup_loads_no_slow_module_and_runs_no_user_code(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit(9)", encoding="utf-8")
    with make_project(tmp_path, RUBRIC + JUDGE_TABLES + PYTHON_JUDGE_TABLE) as project:
        insert_verdicts(project, "mine", ["pass"])
    script = """
import sys
from reviewer.features.project.project import open_project
from reviewer.features.project.judge_versions import list_current_judges
list_current_judges(open_project())
sys.exit(" ".join({"anthropic", "openai", "numpy", "asyncio", "regex"} & set(sys.modules)) or 0)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("us.anthropic.claude-haiku-5-5-v1:0", "Claude"),
        ("ChatGPT/Vanilla", "GPT"),
        ("o3-mini", "GPT"),
        ("meta-llama/Llama-3.1-8B", "Llama"),
        ("Qwen2.5-7B", "Qwen"),
        ("cerebras-gpt-6.7B", None),
        ("gpt-j-6b", None),
        ("dolphin-corpus", None),
    ],
)
def test_model_family_is_detected_from_name(model, family):
    assert detect_model_family(model) == family


def test_installed_judge_fingerprint_covers_its_package(tmp_path, monkeypatch):
    package = tmp_path / "site" / "installed_judge"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from .logic import judge", encoding="utf-8")
    monkeypatch.syspath_prepend(package.parent)
    fingerprints = set()
    for value in ("pass", "fail"):
        (package / "logic.py").write_text(f"def judge(t, c): return {value!r}", encoding="utf-8")
        fingerprints.update(
            compute_fingerprints(RUBRIC + PYTHON_JUDGE_TABLE.replace("mine:", "installed_judge:"), tmp_path)
        )
    assert len(fingerprints) == 2


def test_model_change_during_first_run_is_reported(cli, tmp_path, server):
    def switch_model(request):
        server.model_override = "old" if len(server.requests) < 3 else "new"
        return "pass"

    server.responder = switch_model
    make_judge_project(tmp_path, server.format_judge_table(extra_toml="concurrency = 1"))
    counts = cli("judge", "claude", "--all", "--json").json["criteria"]["correct"]
    assert (counts["earlier_model"], counts["model"], counts["missing"]) == ("old", "new", 2)
    assert not cli("judge", "claude", "--all", "--json").json["criteria"]["correct"]["earlier_model"]
