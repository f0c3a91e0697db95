"""Projects whose traces are attempts at tasks."""

from reviewer.core.trace import Message, Trace
from tests.support.builders import RUBRIC, make_project

RULES_RUBRIC = RUBRIC + '[judges.checks]\nprovider = "rules"\nrequired_text = ["right"]\n'


def make_attempt_traces(system, outcomes, **metadata):
    """Create the attempts of `system`.

    `outcomes` has one word per task and one letter per epoch, `p` for pass or `f` for fail: `"pp pf"`.
    A `-` is a task that was not run.
    """
    return [
        Trace(
            f"{system}-{task_index}-{epoch}",
            (Message("user", f"Question {task_index}"),),
            "right" if outcome == "p" else "wrong",
            metadata={"system": system, "task": f"task{task_index}", "epoch": epoch} | metadata,
        )
        for task_index, task_outcomes in enumerate(outcomes.split())
        for epoch, outcome in enumerate(task_outcomes.strip("-"))
    ]


def make_two_system_project(project_directory, baseline_outcomes, candidate_outcomes, rubric=RULES_RUBRIC):
    """Create a project with a baseline, `old`, and a candidate, `new`, that costs half as much."""
    make_project(
        project_directory,
        rubric,
        make_attempt_traces("old", baseline_outcomes, cost=0.02)
        + make_attempt_traces("new", candidate_outcomes, cost=0.01),
    ).db.close()


def get_gold_values(traces):
    return ["pass" if trace.output == "right" else "fail" for trace in traces]
