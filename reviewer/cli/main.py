"""The `reviewer` command and its list of commands."""

import atexit
import gc
import os

import click

from reviewer.cli.error_handling import configure_process
from reviewer.cli.lazy_group import LazyGroup
lazy from reviewer.cli.home import run_default_command

COMMAND_SECTIONS = {
    "Start": {
        "demo": "Try everything on a bundled gold set, with no key.",
        "init": "Start a project in this directory.",
        "import": "Add traces, labels or verdicts from files.",
        "status": "Show progress and the next step.",
        "doctor": "Find what is wrong with this project or set-up.",
    },
    "Label": {
        "sample": "Draw traces and assign them to raters.",
        "label": "Label your traces, blind.",
        "assign": "Add a rater, or reassign the work of one who left.",
        "pack": "Write one rater's work to a file for another machine.",
        "merge": "Merge the labels in packs into the project.",
        "adjudicate": "Resolve the traces on which raters disagree.",
        "reword": "Say what a changed question means for its labels.",
    },
    "Measure a judge": {
        "judge": "Run a judge over the traces.",
        "report": "Say whether each judge can be trusted.",
        "kappa": "The same report from a spreadsheet, with no project.",
        "perturb": "Probe a judge for bias.",
        "drift": "Check whether a judge has drifted.",
        "check": "The CI gate: trust, probes and drift.",
        "diff": "Compare two judges, or two versions of one, against gold.",
        "versions": "List a judge's versions, or restore one.",
        "tune": "Improve a judge on dev and evaluate it on test.",
        "export": "Write traces, labels, verdicts, gold, tasks or a rubric.",
    },
    "Release an agent": {
        "signals": "Show how often users were unhappy, by period.",
        "run": "Run an agent over golden tasks.",
        "scorecard": "Show one system's success rate, cost and latency.",
        "compare": "Gate a release: compare two systems task by task.",
    },
}


@click.group(
    cls=LazyGroup,
    sections=COMMAND_SECTIONS,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="judge-reviewer", prog_name="reviewer")
@click.pass_context
def reviewer(context: click.Context) -> None:
    """Find out whether an LLM judge can be trusted. With no command, open the app.

    \b
    Example:
      reviewer demo
    """
    if context.invoked_subcommand is None:
        run_default_command()


def main() -> None:
    # Our arrays are small and our values hold no cycles, so BLAS threads and eager collection only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
    configure_process()
    reviewer(prog_name="reviewer")
