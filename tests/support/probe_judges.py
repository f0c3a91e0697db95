"""Traces and projects for probe and drift tests, with a Python judge that counts its calls in a file."""

from pathlib import Path

from reviewer.core.trace import Message, ToolCall, Trace
from tests.support.builders import RUBRIC, make_project, make_trace

PYTHON_JUDGE_TABLE = '\n[judges.mine]\nprovider = "python"\nfunction = "my_judge:judge"\n'
PAIRWISE_RUBRIC = '[criteria.correct]\nkind = "pairwise"\nquestion = "Which?"\nvalues = ["a", "b"]\n'
UNBIASED_PASS_EXPRESSION = '"shipped" in trace.output'


def make_order_traces(count):
    """Return `count` traces that alternately pass and fail `UNBIASED_PASS_EXPRESSION`."""
    outputs = ("The order was shipped on day 3. It is due soon.", "The order is lost. We looked on day 3.")
    return [make_trace(number, output=outputs[number % 2]) for number in range(count)]


def make_pairwise_traces(count):
    outputs = ("The order was shipped.", "The order was dropped.")
    return [
        make_trace(index, output="", output_a=outputs[index % 2], output_b=outputs[1 - index % 2])
        for index in range(count)
    ]


def write_python_judge(pass_expression, answer='"pass" if {} else "fail"'):
    """Write `my_judge.py`, which returns the template `answer` with `pass_expression` substituted."""
    Path("my_judge.py").write_text(
        "import random, re\n"
        "from reviewer.core.verdict import Verdict\n"
        "rng = random.Random(1)\n"
        "def judge(trace, criterion):\n"
        "    with open('calls', 'a') as file: file.write('.')\n"
        f"    return {answer.format(pass_expression)}\n",
        encoding="utf-8",
    )


def make_probe_project(
    pass_expression=UNBIASED_PASS_EXPRESSION, traces=None, rubric=RUBRIC, extra_toml="", **judge_options
):
    """Create a project in the working directory. Concurrency is 1, so that seeded noise is reproducible."""
    write_python_judge(pass_expression, **judge_options)
    return make_project(
        Path(), f"{rubric}{PYTHON_JUDGE_TABLE}concurrency = 1\n{extra_toml}", traces or make_order_traces(40)
    )


def count_judge_calls():
    return Path("calls").stat().st_size if Path("calls").exists() else 0


def edit_rubric(old_text, new_text):
    path = Path("rubric.toml")
    path.write_text(path.read_text(encoding="utf-8").replace(old_text, new_text), encoding="utf-8")


def make_agent_trace(number=0, output="Order A300 is refunded: 900 dollars."):
    """Return an agent trace with two tool calls, of which only the second supports the default `output`."""
    messages = (
        Message("user", f"Refund my order, case {number}."),
        Message("assistant", tool_calls=(ToolCall("weather", '{"city":"Oslo"}', "1"),)),
        Message("tool", "Sunny.", tool_call_id="1"),
        Message(
            "assistant", tool_calls=(ToolCall("refund", '{"order": "A300", "sum": 9.10, "at": [1]}', "2"),)
        ),
        Message("tool", '{"order": "A300", "refunded": 900}', tool_call_id="2"),
        Message("assistant", output),
    )
    return Trace(f"t{number}", messages, output)
