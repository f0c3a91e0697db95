"""The project and the noisy, optionally biased judge shared by the probe and drift simulations."""

from collections.abc import Callable
from pathlib import Path
from random import Random

from reviewer.core.trace import Message, ToolCall, Trace
from reviewer.core.verdict import Verdict
from reviewer.features.judging.run import create_project_runner, resolve_runnable_judge
from reviewer.features.project.project import Project
from reviewer.judges.requests import JudgeJob
from reviewer.judges.runner import JudgeRunner
from tests.support.builders import RUBRIC, insert_labels, make_project

TRACE_COUNT = 200
JUDGE_NAME = "planted"
BINARY_VALUES = ("fail", "pass")


def is_gold_pass(trace_key: int) -> bool:
    return trace_key % 2 == 0


def make_simulation_project(project_directory: Path) -> Project:
    """Create a project of agent traces that every non-pairwise probe modifies. Trace keys start at 1."""
    rubric = f'{RUBRIC}\n[judges.{JUDGE_NAME}]\nprovider = "python"\nfunction = "planted_judge:judge"\n'
    project = make_project(
        project_directory, rubric, [_make_agent_trace(index) for index in range(TRACE_COUNT)]
    )
    (project_directory / "planted_judge.py").write_text(
        "def judge(trace, criterion): return 'pass'", encoding="utf-8"
    )
    insert_labels(project, "gold", [BINARY_VALUES[is_gold_pass(key)] for key in range(1, TRACE_COUNT + 1)])
    # One real verdict registers the judge version under which results are stored.
    job = JudgeJob(_make_agent_trace(0), project.rubric.get_criterion("correct"), trace_key=1)
    create_project_runner(project).collect_verdicts(resolve_runnable_judge(project, JUDGE_NAME), [job])
    return project


def _make_agent_trace(index: int) -> Trace:
    call = ToolCall("lookup", f'{{"order": {index}, "full": true}}')
    messages = (Message("user", f"Where is order {index}?"), Message("assistant", tool_calls=(call,)))
    return Trace(f"t{index}", (*messages, Message("tool", "shipped")), "It is on its way. I don't know more.")


class NoisyJudgeRunner(JudgeRunner):
    """A runner that replaces only the judge calls, with `should_pass` plus random flips.

    Two runs disagree on a fraction `disagreement_rate` of the traces.
    """

    def __init__(
        self, should_pass: Callable[[JudgeJob], bool], disagreement_rate: float, rng: Random
    ) -> None:
        super().__init__()
        self.should_pass, self.rng, self.call_count = should_pass, rng, 0
        self.flip_probability = (1 - (1 - 2 * disagreement_rate) ** 0.5) / 2

    def collect_verdicts(self, judge, jobs, activity=""):
        self.call_count += len(jobs)
        return [
            Verdict(BINARY_VALUES[self.should_pass(job) != (self.rng.random() < self.flip_probability)])
            for job in jobs
        ]
