"""Project builders and a simulated judge for tuning tests, with known ground truth."""

import random
import re

from reviewer.core.trace import Message
from reviewer.core.verdict import Verdict
from reviewer.features.gold.holdout import get_dataset_split
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace

COMMENTED_RUBRIC = "# Our rubric.\n" + RUBRIC.replace('"binary"', '"binary"  # keep it simple')
EXPECTED_GUIDANCE = "An invented fact fails.\nSo does a rude answer."
DEFECT_CYCLE = ("", "", "", "broken", "invented", "rude")


def make_scored_project(project_directory, trace_count=240, rubric=COMMENTED_RUBRIC):
    """Create a project with two imported judges.

    The scores of `lenient` separate the classes, but it passes nearly every trace. `noise` is random.
    """
    rng = random.Random(0)
    pass_flags = [rng.random() < 0.5 for _ in range(trace_count)]
    scores = [min(1.0, rng.gauss(0.85 if is_pass else 0.62, 0.07)) for is_pass in pass_flags]
    with make_project(project_directory, rubric, trace_count) as project:
        insert_labels(project, "ana", ["pass" if is_pass else "fail" for is_pass in pass_flags])
        insert_verdicts(
            project, "lenient", [Verdict("pass" if score >= 0.5 else "fail", score) for score in scores]
        )
        insert_verdicts(project, "noise", [rng.choice(["pass", "fail"]) for _ in pass_flags])
    return project_directory


def make_defective_trace(index):
    """Create a trace with the defect for `index`. In the test split, its output contains `MARKER`."""
    trace = make_trace(index, messages=(Message("user", f"Question {index}"),))
    marker = " MARKER" if get_dataset_split(trace.group_hash) == "test" else ""
    return trace.with_output(f"Answer {index} {DEFECT_CYCLE[index % len(DEFECT_CYCLE)]}{marker}.")


def make_defective_project(
    project_directory, judge_table, trace_count=120, defects=("broken", "invented", "rude")
):
    """Create a project in which a rater fails each trace with one of `defects`, and names it in a comment."""
    traces = [make_defective_trace(index) for index in range(trace_count)]
    rubric = f"{COMMENTED_RUBRIC}\n# The judge.{judge_table}\n# The threshold.\n[trust]\nmin_kappa = 0.6\n"
    with make_project(project_directory, rubric, traces) as project:
        insert_labels(project, "ana", ["pass"] * trace_count)
        for defect in defects:
            for split, marker in (("dev", ""), ("test", " MARKER")):
                label_values = [
                    "fail"
                    if defect in trace.output and get_dataset_split(trace.group_hash) == split
                    else None
                    for trace in traces
                ]
                insert_labels(project, "ana", label_values, comment=f"It is {defect}{marker}", revision=2)
    return traces


def simulate_guided_judge(request):
    """Respond as a judge that detects only "broken" outputs, plus the defects that its guidance names."""
    if "guidance" in request.schema["properties"]:
        return {
            "guidance": EXPECTED_GUIDANCE
            if "invented" in request.user_prompt and "rude" in request.user_prompt
            else "Be careful."
        }
    guidance_match = re.search(r"Guidance:\n(.*?)\n\n", request.system_prompt, re.S)
    detected_defects = [
        defect
        for defect in DEFECT_CYCLE[3:]
        if defect == "broken" or (guidance_match and defect in guidance_match[1])
    ]
    return (
        "fail"
        if any(defect in request.get_transcript_part("ANSWER") for defect in detected_defects)
        else "pass"
    )


def run_tune(cli, *arguments, criterion="correct"):
    """Run `reviewer tune --json` and return the result for `criterion`."""
    return cli("tune", *arguments, "--json").json["criteria"][criterion]


def get_judge_reports(cli, criterion="correct"):
    return cli("report", "--json").json["criteria"][criterion]["judges"]
