"""Adding a provider takes one module (here, this one) and one entry in `PROVIDERS`."""

import json
import subprocess
import sys

import pytest

import reviewer
from reviewer.config.judge_settings import PROVIDERS, JudgeSettings, ModelSettings
from reviewer.core.verdict import Verdict
from reviewer.judges.llm_judge import ModelJudge
from reviewer.judges.protocol import Judge
from reviewer.judges.requests import ModelResponse
from tests.support.builders import make_trace
from tests.support.judging import (
    edit_rubric,
    get_current_judge,
    make_judge_project,
    read_stored_verdicts,
    read_verdict_values,
)


class LengthSettings(JudgeSettings, frozen=True, kw_only=True):
    provider = "length"

    max_length: int


class LengthJudge(Judge[LengthSettings]):
    settings_class = LengthSettings

    def get_fingerprint_inputs(self, criterion, show):
        return {"max_length": self.settings.max_length}

    async def evaluate(self, job):
        return Verdict("pass" if len(job.trace.output) <= self.settings.max_length else "fail")


class ConstantSettings(ModelSettings, frozen=True, kw_only=True):
    provider = "constant"

    verdict: str


class ConstantClient:
    def __init__(self, settings):
        self.settings = settings

    async def send(self, request):
        text = json.dumps({"verdict": self.settings.verdict})
        return ModelResponse(text, model=self.settings.model, input_tokens=1_000_000)

    async def check_model(self):
        return ""

    async def close(self):
        pass


class ConstantJudge(ModelJudge[ConstantSettings]):
    settings_class = ConstantSettings

    def build_request_body(self, request):
        return {"prompt": [request.system, request.user], "verdict": self.settings.verdict}

    def create_client(self):
        return ConstantClient(self.settings)


JUDGE_TABLES = """
[judges.short]
provider = "length"
max_length = 5

[judges.lenient]
provider = "constant"
model = "constant-1"
verdict = "pass"
price = { input = 2, output = 0 }

[judges.both]
provider = "panel"
members = ["short", "lenient"]
"""


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    monkeypatch.setitem(PROVIDERS, "length", f"{__name__}:LengthJudge")
    monkeypatch.setitem(PROVIDERS, "constant", f"{__name__}:ConstantJudge")
    make_judge_project(
        tmp_path, JUDGE_TABLES, [make_trace(0, output="Yes."), make_trace(1, output="Yes, of course.")]
    )
    return tmp_path


def test_registered_provider_gives_verdicts_versioned_by_its_settings(cli, project_directory):
    cli("judge", "short", "--all")
    assert read_verdict_values(project_directory, "short") == ["pass", "fail"]
    edit_rubric(project_directory, "max_length = 5", "max_length = 50")
    assert get_current_judge(project_directory, "short").stale


def test_registered_model_provider_is_priced_and_refuses_batches(cli, project_directory):
    cli("judge", "lenient", "--all")
    verdicts = read_stored_verdicts(project_directory, "lenient")
    assert [(verdict.value, verdict.cost) for verdict in verdicts] == [("pass", 2.0), ("pass", 2.0)]
    assert "cannot run in batches" in cli("judge", "lenient", "--all", "--batch", code=2).err


def test_registered_providers_pass_doctor_and_export_as_panel_members(cli, project_directory):
    assert cli("doctor", "--json").json["ok"]
    cli("judge", "both", "--all")
    assert read_verdict_values(project_directory, "both") == ["pass", None]
    cli("export", "rubric", "--judge", "both", "-o", "exported", "--allow-untrusted")
    assert reviewer.load_judge("exported").judge({"input": "Ready?", "output": "Yes."}).value == "pass"


def test_registered_provider_settings_are_validated(cli, project_directory):
    edit_rubric(project_directory, "max_length", "max_lenght")
    assert "Did you mean 'max_length'?" in cli("status", code=2).err


def test_importing_every_provider_loads_no_slow_module():
    script = """
import sys
from reviewer.config.judge_settings import PROVIDERS, load_judge_class
for provider in PROVIDERS:
    assert load_judge_class(provider).settings_class.provider == provider
slow_modules = {"anthropic", "openai", "httpx2", "asyncio", "regex", "jsonschema", "concurrent.futures"}
sys.exit(" ".join(slow_modules & set(sys.modules)) or 0)"""
    subprocess.run([sys.executable, "-c", script], check=True)
