"""Projects with known report results."""

from reviewer.core.verdict import Verdict
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace

GOLD_VALUES = ["fail", "pass", "pass"] * 30


def make_judged_project(project_directory, rubric=RUBRIC):
    """Create a project with two raters who agree, a judge that matches them, and one that always passes."""
    traces = [
        make_trace(index, metadata={"model": "gpt-4o", "team": "ab"[index % 2]})
        for index in range(len(GOLD_VALUES))
    ]
    with make_project(project_directory, rubric, traces) as project:
        insert_labels(project, "ana", GOLD_VALUES, comment="ANA-SAYS [/b]")
        insert_labels(project, "ben", GOLD_VALUES)
        insert_verdicts(project, "sharp", GOLD_VALUES)
        insert_verdicts(project, "gpt-lax", [Verdict("pass", explanation="LAX-SAYS [/b]")] * len(GOLD_VALUES))
    return project_directory
