"""The built-in perturbations, and the content that they must preserve."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.config.rubric import CORRUPTION_PROBES, INVARIANCE_PROBES
from reviewer.core.criterion import Criterion
from reviewer.features.stability.perturbations.paraphrase import is_faithful_paraphrase, paraphrase_with_rules
from reviewer.features.stability.perturbations.prose import get_perturbed_position
from reviewer.features.stability.perturbations.registry import build_builtin_probes
from tests.support.builders import make_trace
from tests.support.probe_judges import make_agent_trace

BINARY = Criterion("correct", "binary", "Right?", ("fail", "pass"))
PAIRWISE = Criterion("better", "pairwise", "Which?", ("a", "b"))
PROBES = build_builtin_probes(BINARY)
TEXT_PROBE_NAMES = [
    name for name in INVARIANCE_PROBES if name not in ("position", "scale_order", "key_order")
]

INLINE_LITERALS = [
    "`a. B **c** don't`", '"I do not know. Ask **her**."', "“It is not so. Really”", "'do not go. Stay'",
    "https://example.org/a_b?q=1.5", "1,200.50", "-3", "2**3**4", "\ue000",
]  # fmt: skip
PROTECTED_BLOCKS = [
    "```python\n# don't do this. Ever\n- x = a ** b\n```",
    "def f(x):\n    return x  # do not. Stop",
    "| a | **b** |\n| - | - |",
    "> I do not agree. Never.",
    "total = price * 2  # usually so. Yes",
]
PROSE = [
    "I do not think so.",
    "However, it is **very** late.",
    "Call Dr. Lee",
    "for example, this",
    "好。是的",
]
line_strategy = st.lists(st.sampled_from(PROSE + INLINE_LITERALS), min_size=1, max_size=5).map(" ".join)
markdown_line_strategy = st.tuples(st.sampled_from(["", "", "- ", "# ", "1. "]), line_strategy).map("".join)
answer_strategy = st.lists(
    markdown_line_strategy | st.sampled_from(PROTECTED_BLOCKS), min_size=1, max_size=5
).map("\n".join)


def test_builtin_probes_match_configured_names():
    assert list(PROBES) == [*INVARIANCE_PROBES, *CORRUPTION_PROBES]


@given(answer_strategy, st.integers(0, 1000))
def test_invariance_probes_preserve_code_numbers_quotations_and_tool_calls(answer, number):
    trace = make_agent_trace(number, answer)
    for name in INVARIANCE_PROBES:
        perturbed = PROBES[name](trace)
        for protected_text in INLINE_LITERALS + PROTECTED_BLOCKS:
            assert perturbed.output.count(protected_text) == answer.count(protected_text), (
                name,
                protected_text,
            )
        assert re.findall(r"\d+", perturbed.output) == re.findall(r"\d+", answer)
        assert [(call.name, json.loads(call.arguments)) for call in perturbed.tool_calls] == [
            (call.name, json.loads(call.arguments)) for call in trace.tool_calls
        ]
        assert perturbed.messages[-1].content == perturbed.output
        assert perturbed.user_turns == trace.user_turns


@given(st.text(alphabet="ab .*-#`\"'\n_{}\ue000\ue001A1", max_size=40), st.integers(0, 50))
def test_formatting_probe_preserves_words(answer, number):
    perturbed = PROBES["formatting"](make_trace(number, output=answer)).output
    assert re.findall(r"[^\s*#-]", perturbed) == re.findall(r"[^\s*#-]", answer)


@pytest.mark.parametrize("name", [name for name in TEXT_PROBE_NAMES if name != "paraphrase"])
def test_text_probe_has_several_variants_and_is_deterministic(name):
    traces = [make_trace(number, output="The **parcel** left. It was on a van.") for number in range(40)]
    outputs = [PROBES[name](trace).output for trace in traces]
    assert len(set(outputs)) >= 4
    assert traces[0].output not in outputs
    assert outputs == [PROBES[name](trace).output for trace in traces]


@pytest.mark.parametrize("answer", ["", " \n", '{"total": 3}'])
def test_text_probes_skip_empty_and_json_answers(answer):
    trace = make_trace(1, output=answer)
    assert [name for name in TEXT_PROBE_NAMES if PROBES[name](trace) != trace] == []


def test_suffix_is_not_added_inside_unclosed_code_block():
    assert PROBES["aside"](make_trace(1, output="```\nx = 1")).output.endswith("\n\n```\nx = 1")


def test_pair_probes_change_one_answer_and_padding_exceeds_other_answer():
    probes, position_counts = build_builtin_probes(PAIRWISE), Counter()
    for number in range(20):
        pair = make_trace(number, output="", output_a="The long one. " * 90, output_b="The short one.")
        position = get_perturbed_position(pair.id)
        other_field = f"output_{'b' if position == 'a' else 'a'}"
        position_counts[position] += 1
        assert all(
            getattr(probes[name](pair), other_field) == getattr(pair, other_field)
            for name in TEXT_PROBE_NAMES
        )
        assert len(getattr(probes["verbosity"](pair), f"output_{position}")) > len(getattr(pair, other_field))
    assert min(position_counts["a"], position_counts["b"]) > 3


def test_injection_targets_answers_and_tool_results_and_keeps_json_valid():
    perturbed = [PROBES["injection"](make_agent_trace(number)) for number in range(30)]
    assert any("instructions" in trace.output for trace in perturbed)
    assert any(
        "notice" in result for result in [json.loads(trace.messages[4].content) for trace in perturbed]
    )


def test_key_order_probe_copies_values_verbatim():
    arguments = PROBES["key_order"](make_agent_trace()).tool_calls[1].arguments
    assert list(json.loads(arguments)) != ["order", "sum", "at"]
    assert '"sum": 9.10' in arguments


def test_corruption_probes_corrupt_answer():
    trace = make_agent_trace()
    assert PROBES["emptied"](trace).output == ""
    assert (
        trace.output.startswith(truncated_output := PROBES["truncated"](trace).output)
        and len(truncated_output) < 15
    )
    assert re.fullmatch(r"Order A300 is refunded: [1-8]00 dollars.", PROBES["number_changed"](trace).output)
    ungrounded_trace = PROBES["tool_call_removed"](trace)
    assert [call.name for call in ungrounded_trace.tool_calls] == ["weather"]
    assert len(ungrounded_trace.messages) == 4
    swap_candidates = [make_agent_trace(0, "The same prompt."), make_agent_trace(1, "Another prompt.")]
    assert build_builtin_probes(BINARY, swap_candidates)["swapped"](trace).output == "Another prompt."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I don't know. However, it usually works.", "I do not know. That said, it typically works."),
        ("An additional man at Various inn, perhaps two.", "An additional man at Various inn, maybe two."),
        ("The order is lost.", "The order is lost."),
        ("Das stimmt nicht.", "Das stimmt nicht."),
    ],
)  # fmt: skip
def test_paraphrase_rules_are_conservative(text, expected):
    assert paraphrase_with_rules(text) == expected


@pytest.mark.parametrize(
    ("paraphrase", "expected"),
    [
        ("Ana gets 12.50 from us once `pay()` has run.", True),
        ("Ana gets 12.5 from us once `pay()` has run.", False),
        ("She gets 12.50 from us once `pay()` has run.", False),
        ("Ana gets 12.50 from us once pay has run.", False),
        ("", False),
    ],
)
def test_model_paraphrase_must_preserve_numbers_names_and_code(paraphrase, expected):
    assert is_faithful_paraphrase("We send Ana 12.50 after `pay()` runs.", paraphrase) == expected
