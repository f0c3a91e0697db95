"""Tests that the adapter scripts use only the public API, because users keep copies of them."""

import re
from pathlib import Path

import pytest

import reviewer

TEMPLATE_DIRECTORY = Path(reviewer.__file__).parent / "features" / "exporting" / "templates"


@pytest.mark.parametrize("name", ["inspect_scorer", "promptfoo_assertion"])
def test_exported_script_uses_only_public_names(name):
    used_names = set(
        re.findall(
            r"\breviewer\.([A-Za-z_]+)", (TEMPLATE_DIRECTORY / f"{name}.py.txt").read_text(encoding="utf-8")
        )
    )
    assert "load_judge" in used_names
    assert used_names <= set(reviewer.__all__)


def test_trace_of_builds_trace_from_logged_exchange():
    trace = reviewer.trace_of('[{"role": "user", "content": "2 + 2?"}]', "4", reference="4")
    assert (trace.input, trace.output, trace.reference) == ("2 + 2?", "4", "4")
