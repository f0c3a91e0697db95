"""Tests for editing a judge in the text of `rubric.toml`."""

import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.config.editor import update_judge_toml
from tests.support.tuning import COMMENTED_RUBRIC, make_scored_project

LAYOUTS = [
    '[judges.j]  # ours\nprovider = "anthropic"  # here\n\n# The bar.\n[trust]\nmin_kappa = 0.6',
    '[judges]\n# Ours.\nj = { provider = "anthropic" }  # here\n',
    '[judges]\nj.provider = "anthropic"  # here\nk.provider = "rules"\n',
    '[judges.j]\nprovider = "anthropic"\n[trust]\n# Apart.\n[judges.j.criteria.d]\nguidance = "x"  # mine\n',
    '[judges.j]\nprovider = "anthropic"\n[judges.j.criteria.c]\nguidance = "x"  # why\n\n# Bar.\n[trust]\n',
]


@pytest.mark.parametrize("text", LAYOUTS)
def test_edit_and_revert_preserve_comments_in_any_layout(text):
    original_criteria = tomllib.loads(text)["judges"]["j"].get("criteria", {})
    expected = original_criteria | {
        "c": {"guidance": "One.\nTwo.", "examples": [{"text": "a\nb", "value": "pass"}]}
    }
    edited = update_judge_toml(text, "j", ["criteria"], {"criteria": expected})
    reverted = update_judge_toml(
        edited, "j", ["criteria"], {"criteria": original_criteria} if original_criteria else {}
    )
    assert tomllib.loads(edited)["judges"]["j"]["criteria"] == expected
    assert ("# The bar.\n[trust]" in edited) == ("# The bar.\n[trust]" in text)
    assert tomllib.loads(reverted) == tomllib.loads(text)
    assert re.findall("#.*", edited) == re.findall("#.*", reverted) == re.findall("#.*", text)


@given(
    st.lists(
        st.sampled_from(['"', '"""', "\\", "\n", "\r", "\x1b", "\x7f", "# x", "[trust]", "é", " ", "'"])
    ).map("".join)
)
def test_edit_escapes_arbitrary_guidance_text(guidance):
    edited = update_judge_toml(LAYOUTS[0], "j", ["criteria"], {"criteria": {"c": {"guidance": guidance}}})
    assert tomllib.loads(edited)["judges"]["j"]["criteria"]["c"]["guidance"] == guidance


def test_edit_preserves_crlf_and_restore_removes_panel(cli, tmp_path):
    path = make_scored_project(tmp_path, 60) / "rubric.toml"
    path.write_bytes(COMMENTED_RUBRIC.replace("\n", "\r\n").encode())
    cli("tune", "lenient", "--accept")
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\r\n") > COMMENTED_RUBRIC.count("\n")
    cli("tune", "lenient", "--restore", "1")
    assert path.read_text().strip() == COMMENTED_RUBRIC.strip()
