"""Templates in the styles of five other tools are sent as those tools render them.

One opt-in test needs a local model, as in test_real_model.py. The other compares with the real renderers, in
an environment that has openevals, langfuse, mlflow-skinny, autoevals and arize-phoenix-evals:

    REVIEWER_PEER_PYTHON=peers/bin/python pytest -m opt_in tests/judges/test_peer_templates.py
"""

import json
import os
import subprocess
from typing import NamedTuple

import pytest

from reviewer.core.trace import Message
from tests.support.builders import make_trace
from tests.support.judging import (
    make_judge_project,
    make_template_project,
    read_stored_verdicts,
    read_verdict_values,
)
from tests.support.mock_server import MockBody, MockResponse, make_chat_body

QUESTION = 'Is 3 < 5 & "so"?'
ANSWER = "Yes: {input}, {{ output }} and \\1 stay.\nÇa va."
REFERENCE = "Yes."
TRACE = make_trace(
    0,
    messages=(Message("user", QUESTION),),
    output=ANSWER,
    reference=REFERENCE,
    metadata={"doc": {"title": "Maths"}},
)


class PeerCase(NamedTuple):
    template: str
    settings: str
    reply: str
    expected_text: str
    values: dict
    renderer: str  # code that sets `text` from `template` and `values`


CASES = {
    "openevals": PeerCase(
        '<q>{inputs}</q>\n<a>{outputs}</a>\nTruth: {reference_outputs}\nAs {{"score": {{"ok": true}}}}\n',
        'variables = { inputs = "input", outputs = "output", reference_outputs = "reference" }\n'
        'parser = { type = "json", path = "score" }',
        '{"reasoning": "It matches.", "score": true}',
        f'<q>{QUESTION}</q>\n<a>{ANSWER}</a>\nTruth: Yes.\nAs {{"score": {{"ok": true}}}}\n',
        {"inputs": QUESTION, "outputs": ANSWER, "reference_outputs": REFERENCE},
        """
from types import SimpleNamespace as Namespace
from openevals.llm import create_llm_as_judge
def create(messages, **_):
    global text
    text = messages[-1]["content"]
    return Namespace(choices=[Namespace(message=Namespace(content='{"score": true, "reasoning": ""}'))])
client = Namespace(chat=Namespace(completions=Namespace(create=create)))
create_llm_as_judge(prompt=template, judge=client, model="m")(**values)
""",
    ),
    "langfuse": PeerCase(
        'Query: {{query}}\nGeneration: {{ generation }}\nReturn {"result": {"score": 0.5}} and no {prose}.',
        'variables = { query = "input", generation = "output" }\n'
        'parser = { type = "json", path = "result.score" }\nthreshold = 0.5',
        '```json\n{"result": {"score": 0.9}}\n```',
        f'Query: {QUESTION}\nGeneration: {ANSWER}\nReturn {{"result": {{"score": 0.5}}}} and no {{prose}}.',
        {"query": QUESTION, "generation": ANSWER},
        "from langfuse.model import TemplateParser\ntext = TemplateParser.compile_template(template, values)",
    ),
    "mlflow": PeerCase(
        "Does {{ outputs }} answer {{ inputs }}?\n\nWrite <result>yes</result> or <result>no</result>.\n",
        'variables = { inputs = "input", outputs = "output" }\n'
        'parser = { type = "tag", name = "result" }\nvalue_map = { yes = "pass", no = "fail" }',
        "It does.\n<result>\nYes\n</result>",
        f"Does {ANSWER} answer {QUESTION}?\n\nWrite <result>yes</result> or <result>no</result>.\n",
        {"inputs": QUESTION, "outputs": ANSWER},
        "from mlflow.genai.prompts.utils import format_prompt\ntext = format_prompt(template, **values)",
    ),
    "autoevals": PeerCase(
        "Task: {{{input}}}\nExpert: {{{expected}}}\nCandidate: {{{output}}}\n(A) same facts (B) other facts",
        'variables = { expected = "reference" }\nparser = { type = "tool", path = "choice" }\n'
        'value_map = { A = "pass", B = "fail" }\nrequest = { tools = [{ name = "select_choice" }] }',
        '{"choice": "A"}',
        f"Task: {QUESTION}\nExpert: Yes.\nCandidate: {ANSWER}\n(A) same facts (B) other facts",
        {"input": QUESTION, "output": ANSWER, "expected": REFERENCE},
        """
from autoevals import LLMClassifier
classifier = LLMClassifier("n", template, {"A": 1, "B": 0}, use_cot=False)
classifier.messages = [{"role": "user", "content": template}]  # without the suffix that it adds
text = classifier._render_messages(**values)[0]["content"]
""",
    ),
    "phoenix": PeerCase(
        "Source: {{metadata.doc.title}}\nUser: {{input}}\nBot: {{output}}\nEnd with Rating: [[1]] to [[10]].",
        "parser = { type = 'regex', pattern = 'Rating: \\[\\[(\\d+)\\]\\]' }\nthreshold = 7",
        "Good enough.\nRating: [[7]]",
        f"Source: Maths\nUser: {QUESTION}\nBot: {ANSWER}\nEnd with Rating: [[1]] to [[10]].",
        {"input": QUESTION, "output": ANSWER, "metadata": TRACE.metadata},
        "from phoenix.evals.llm.prompts import MustacheFormatter\n"
        "text = MustacheFormatter().render(template, values)",
    ),
}


def make_tool_reply(provider, arguments):
    if provider == "openai":
        tool_call = {"type": "function", "function": {"name": "select_choice", "arguments": arguments}}
        return make_chat_body(None, "tool_calls", tool_calls=[tool_call])
    block = {"type": "tool_use", "name": "select_choice", "input": json.loads(arguments)}
    return MockBody({"content": [block], "stop_reason": "tool_use"})


def send_template(cli, directory, server, case, provider):
    is_tool_call = '"tool"' in case.settings
    server.responder = lambda request: (
        make_tool_reply(provider, case.reply) if is_tool_call else MockResponse(case.reply)
    )
    make_template_project(directory, server, case.template, case.settings, [TRACE], provider)
    cli("judge", "prod", "--all")
    [request] = server.requests
    return request.body


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize("peer", CASES)
def test_request_holds_only_the_rendered_template(cli, tmp_path, server, peer, provider):
    body = send_template(cli, tmp_path, server, CASES[peer], provider)
    assert body["messages"] == [{"role": "user", "content": CASES[peer].expected_text}]
    assert body.keys() <= {"model", "messages", "max_tokens", "max_completion_tokens", "tools"}
    assert read_verdict_values(tmp_path, "prod") == ["pass"]


@pytest.mark.opt_in
@pytest.mark.parametrize("peer", CASES)
def test_sent_text_equals_that_of_the_real_renderer(cli, tmp_path, server, peer):
    python = os.environ.get("REVIEWER_PEER_PYTHON") or pytest.skip("REVIEWER_PEER_PYTHON is not set")
    case = CASES[peer]
    inputs = f"template, values = {case.template!r}, {case.values!r}"
    code = f"import json\n{inputs}\n{case.renderer}\nprint(json.dumps(text))"
    environment = {
        "DO_NOT_TRACK": "1", "MLFLOW_DISABLE_TELEMETRY": "true", "LANGSMITH_TRACING": "false",
        "LANGFUSE_TRACING_ENABLED": "false", "PHOENIX_TELEMETRY_ENABLED": "false",
        "OTEL_SDK_DISABLED": "true",
    }  # fmt: skip
    rendered_text = json.loads(subprocess.check_output([python, "-c", code], env=environment))
    body = send_template(cli, tmp_path, server, case, "openai")
    assert body["messages"] == [{"role": "user", "content": rendered_text}]


@pytest.mark.opt_in
def test_local_model_answers_the_openevals_template(cli, tmp_path):
    url = os.environ.get("REVIEWER_LOCAL_MODEL") or pytest.skip("REVIEWER_LOCAL_MODEL is not set")
    case = CASES["openevals"]  # like that tool, it asks the server for a boolean `score`
    judge_table = f"""
[judges.prod]
provider = "openai"
model = "smol"
base_url = "{url}/v1"
max_tokens = 100
prompt_file = "prompt.txt"
{case.settings}

[judges.prod.request.response_format]
type = "json_schema"
json_schema.name = "score"
json_schema.schema = {{ type = "object", properties.score.type = "boolean", required = ["score"] }}
"""
    make_judge_project(tmp_path, judge_table, [TRACE])
    (tmp_path / "prompt.txt").write_text(case.template, encoding="utf-8")
    [body] = cli("judge", "prod", "--all", "--dry-run", "--json").json["requests"].values()
    assert body["messages"] == [{"role": "user", "content": case.expected_text}]
    cli("judge", "prod", "--all")
    [verdict] = read_stored_verdicts(tmp_path, "prod")
    print(verdict)
    assert verdict.value == ("pass" if json.loads(verdict.raw)["score"] else "fail")
    assert verdict.input_tokens > len(case.expected_text.split())
