"""The installed command in a real pty."""

import re
import sys

import pytest

from reviewer.core.trace import Message, Trace
from reviewer.core.verdict import Verdict
from reviewer.store.labels import select_labels
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_trace
from tests.support.labelling import make_assigned_project, read_label_values
from tests.support.terminal import KEY_INTERVAL_SECONDS, PtyDriver

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")

LABEL_ARGUMENTS = ["label", "--as", "ana"]
SECRET_RUBRIC = f"""name = "SECRET-project"
show = ["intent"]
{RUBRIC}may_matter = ["verbosity"]
[judges.SECRET-judge]
provider = "anthropic"
model = "SECRET-model"
[[desk.practice]]
trace = "SECRET-id-0"
answers = {{correct = "pass"}}
"""
CRASHING_APP_SOURCE = """
from reviewer.tui.base_app import BaseApp

class Crashing(BaseApp):
    def on_mount(self):
        verdict = "sec" + "ret"
        raise ValueError("broken")

Crashing().run()
"""


def get_question_number(terminal):
    return re.search(r"Question (\d+)", terminal.text)[1]


def test_saved_labels_survive_sigkill_and_are_not_asked_again(tmp_path):
    project, question_numbers = make_assigned_project(tmp_path, traces=6), []
    for initial_count in (0, 3):
        with PtyDriver(LABEL_ARGUMENTS, tmp_path) as terminal:
            terminal.wait_for("q quit")
            for completed_count in range(initial_count + 1, initial_count + 4):
                terminal.wait_for("Question")
                terminal.pause(KEY_INTERVAL_SECONDS)
                question_numbers.append(int(get_question_number(terminal)))
                terminal.press("2", delay_seconds=0)
                terminal.wait_for(f"{completed_count}/6")
            assert "saved" in terminal.text
    assert sorted(question_numbers) == list(range(6))
    assert [(label.trace - 1, label.value) for label in select_labels(project.db, "label_events", [])] == [
        (index, "pass") for index in question_numbers
    ]


def test_hidden_fields_reach_neither_screen_nor_pack(cli, tmp_path, tmp_path_factory, monkeypatch):
    metadata = {"intent": "refund", "model": "SECRET-model", "SECRET-key": 1}
    messages = (Message("user", "Question"), Message("assistant", "Hello", name="SECRET-speaker"))
    traces = [
        Trace(f"SECRET-id-{index}", messages, "Hello", reference="SECRET-ref", metadata=metadata)
        for index in range(2)
    ]
    project_directory = tmp_path / "SECRET-folder"
    project = make_assigned_project(project_directory, SECRET_RUBRIC, traces, raters=["ana", "SECRET-rater"])
    insert_labels(project, "SECRET-rater", ["pass"] * 2, comment="SECRET-comment", tags=("SECRET-tag",))
    insert_verdicts(project, "SECRET-judge", [Verdict("fail", explanation="SECRET-why")] * 2)
    pack_directory = tmp_path_factory.mktemp("laptop")
    monkeypatch.chdir(project_directory)
    cli("pack", "ana", "-o", pack_directory / "ana.pack")
    for working_directory, arguments in (
        (project_directory, LABEL_ARGUMENTS),
        (pack_directory, ["label", "ana.pack"]),
    ):
        with PtyDriver(arguments, working_directory, (160, 50)) as terminal:
            terminal.wait_for("refund")
            terminal.press("2")
            terminal.wait_for("Known")
            for keys, expected_text in (
                ("\r", "0/2"),
                ("Ot", "Tags:"),
                ("\rb", "Your traces"),
                ("\r", "Rubric"),
            ):
                terminal.press(keys, delay_seconds=0.05)
                terminal.wait_for(expected_text)
            terminal.press("1")
            terminal.wait_for("1/2")
            assert terminal.quit() == 0
        assert b"secret" not in terminal.raw_output.lower()
    assert not re.search(rb"(?i)secret|swapped|verbosity|repeat", (pack_directory / "ana.pack").read_bytes())
    assert [path.name for path in pack_directory.iterdir()] == ["ana.pack"]
    cli("merge", pack_directory / "ana.pack")
    assert read_label_values(project) == ["fail"]


def test_terminal_receives_no_trace_control_sequence_and_no_colour_under_no_color(tmp_path):
    make_assigned_project(
        tmp_path, traces=[make_trace(0, output="\x1b]0;owned\x07 \x1b[31mred \u202eflip \x9b2J 漢字")]
    )
    with PtyDriver(LABEL_ARGUMENTS, tmp_path, (120, 24), NO_COLOR="1") as terminal:
        terminal.wait_for("␛]0;owned␇ ␛[31mred <U+202E>flip <U+009B>2J 漢字")
    assert not any(text.encode() in terminal.raw_output for text in ("\x1b]0;owned", "\u202e", "\x9b"))
    assert not re.search(rb"\x1b\[(\d+;)*(3[0-8]|4[0-8])[;m]", terminal.raw_output)


def test_crash_report_omits_local_variables(tmp_path):
    with PtyDriver(["-c", CRASHING_APP_SOURCE], tmp_path, program=sys.executable) as terminal:
        terminal.pause(60)
    assert b"ValueError: broken" in terminal.raw_output
    assert b"secret" not in terminal.raw_output
