"""A project's progress and suggested next step, for `status` and the home screen.

It includes no results, so raters may see it. It does not import Rich, which would double the run time of
`status`.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, starmap

from msgspec import Struct, field

from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.labelling.assignment import RaterProgress, count_progress_and_disagreements
from reviewer.features.labelling.rewording import (
    assess_criterion_edit,
    count_orphaned_labels,
    describe_orphaned_labels,
)
from reviewer.features.project.judge_versions import CurrentJudge, list_current_judges
from reviewer.features.project.project import Project, find_gold_set
from reviewer.store.import_batches import count_pending_scores_by_name
from reviewer.store.traces import count_traces
from reviewer.store.verdicts import count_verdicts, has_missing_verdicts
lazy from reviewer.render.document import Line, StyledText, format_progress_bar, to_plain_text

_PROGRESS_BAR_WIDTH = 12


class JudgeProgress(Struct, frozen=True):
    """The verdict counts of one judge on one criterion."""

    judge: str
    criterion: str
    judged: int
    failed: int
    stale: bool  # its verdicts are from an earlier version
    due: bool  # it can be run, and has sampled or labelled traces to judge


class NextStep(Struct, frozen=True):
    """A suggested action. `why` completes a sentence that starts with the command."""

    action: NextAction = field(name="command")
    why: str

    def __str__(self) -> str:
        return f"`{self.action}` {self.why}"


class ProjectStatus(Struct, frozen=True):
    """The progress of a project. This is the JSON output of `status`."""

    name: str
    criteria: tuple[str, ...]
    traces: int
    raters: tuple[RaterProgress, ...]
    splits: int  # traces on which raters disagree, not yet adjudicated
    judges: tuple[JudgeProgress, ...]
    reworded: tuple[str, ...]  # criteria whose question changed after labelling
    kept_scores: dict[str, int]  # imported scores that match no criterion, by name
    next_step: NextStep
    orphaned_labels: dict[str, int] = {}  # labels of criteria that the rubric no longer has, by name


def get_project_status(project: Project) -> ProjectStatus:
    """Count the project's traces, labels and verdicts, and suggest the next step."""
    criteria = project.rubric.criteria
    trace_count = count_traces(project.db)
    rater_progress, disagreement_count = count_progress_and_disagreements(project)
    raters = tuple(rater_progress)
    judges = tuple(
        _get_judge_progress(project, current, trace_count) for current in list_current_judges(project)
    )
    reworded_criteria = tuple(
        name
        for name, criterion in criteria.items()
        if assess_criterion_edit(project, criterion).predate_question
    )
    pending_score_counts = count_pending_scores_by_name(project.db)
    next_step = _suggest_next_step(trace_count, raters, judges, reworded_criteria)
    if not trace_count and (gold_directory := find_gold_set(project.directory)):
        next_step = NextStep(
            NextAction("init", "--from", gold_directory), "restores the gold set's traces and labels."
        )
    return ProjectStatus(
        project.rubric.name,
        tuple(criteria),
        trace_count,
        raters,
        disagreement_count,
        judges,
        reworded_criteria,
        pending_score_counts,
        next_step,
        count_orphaned_labels(project),
    )


def _get_judge_progress(project: Project, current_judge: CurrentJudge, trace_count: int) -> JudgeProgress:
    if current_judge.version is None:
        return JudgeProgress(
            current_judge.judge, current_judge.criterion, 0, 0, current_judge.stale, current_judge.runnable
        )
    is_pair = project.rubric.get_criterion(current_judge.criterion).is_pairwise
    verdict_count, error_count = count_verdicts(project.db, current_judge.version.id)
    may_be_incomplete = current_judge.runnable and verdict_count < trace_count
    has_pending_traces = may_be_incomplete and has_missing_verdicts(
        project.db, current_judge.version.id, current_judge.criterion, is_pair
    )
    return JudgeProgress(
        current_judge.judge,
        current_judge.criterion,
        verdict_count,
        error_count,
        current_judge.stale,
        has_pending_traces,
    )


def _suggest_next_step(
    trace_count: int,
    raters: tuple[RaterProgress, ...],
    judges: tuple[JudgeProgress, ...],
    reworded_criteria: tuple[str, ...],
) -> NextStep:
    if not trace_count:
        return NextStep(NextAction("import", "FILE"), "adds traces. Put your own questions in rubric.toml.")
    if reworded_criteria:
        action = NextAction("reword", reworded_criteria[0], "--same-meaning")
        return NextStep(action, "keeps the labels of a changed question; --relabel asks again.")
    if not raters and judges and not any(judge.judged for judge in judges):
        explanation = "judges them first, so that sampling needs fewer labels. --dry-run shows any cost."
        return NextStep(NextAction("judge", judges[0].judge, "--all"), explanation)
    if not raters:
        return NextStep(
            NextAction("sample", min(trace_count, 100), "--raters", "ana,ben"), "draws traces to label."
        )
    if unfinished_raters := [rater for rater in raters if rater.remaining_count]:
        name, remaining_traces = (
            unfinished_raters[0].rater,
            format_count(unfinished_raters[0].remaining_count, "trace"),
        )
        pack = NextAction("pack", name)
        explanation = f"opens the queue: {name} has {remaining_traces} to go. For another machine: `{pack}`."
        return NextStep(NextAction("label", "--as", name), explanation)
    if pending_judges := [judge for judge in judges if judge.due]:
        return NextStep(NextAction("judge", pending_judges[0].judge), "judges the traces that raters label.")
    if not judges:
        return NextStep(
            NextAction("report"), "shows how well raters agree. Add a judge to rubric.toml to measure it."
        )
    return NextStep(NextAction("report"), "says whether each judge can be trusted.")


def format_status_lines(status: ProjectStatus) -> Iterator[str]:
    """Yield the plain-text output of `status`."""
    yield f"{status.name}: {format_count(status.traces, 'trace')} · criteria: {', '.join(status.criteria)}"
    for heading, lines in render_status_sections(status).items():
        width = max(map(len, lines))
        yield from (
            "",
            heading,
            *(f"  {name:<{width}}  {to_plain_text(line)}" for name, line in lines.items()),
        )
    if notes := format_status_notes(status):
        yield from ("", *notes)


def render_status_sections(status: ProjectStatus) -> dict[str, dict[str, Line]]:
    """Return one progress line per rater and judge, by section heading and then by name."""
    progress_by_judge = groupby(
        sorted(status.judges, key=lambda judge: judge.judge), key=lambda judge: judge.judge
    )
    sections = {
        "Raters": {rater.rater: _render_rater_progress(rater) for rater in status.raters},
        "Judges": {name: _render_judge_progress(list(criteria)) for name, criteria in progress_by_judge},
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def format_status_notes(status: ProjectStatus) -> list[str]:
    """Return notes on reworded and removed criteria, open disagreements and pending scores."""
    notes = [f"The question of {name} changed after labelling." for name in status.reworded]
    notes += starmap(describe_orphaned_labels, status.orphaned_labels.items())
    if status.splits:
        action = NextAction("adjudicate", "--as", "NAME")
        notes.append(f"Raters disagree on {format_count(status.splits, 'trace')}: `{action}`.")
    if status.kept_scores:
        names = ", ".join(status.kept_scores)
        action = NextAction("import")
        notes.append(f"Imported scores match no criterion ({names}): `{action}` says how to use them.")
    return notes


def _render_judge_progress(criterion_progress: Sequence[JudgeProgress]) -> Line:
    verdict_count, error_count = (
        sum(progress.judged for progress in criterion_progress),
        sum(progress.failed for progress in criterion_progress),
    )
    stale_criteria = [progress.criterion for progress in criterion_progress if progress.stale]
    parts = (
        format_count(verdict_count, "verdict") if verdict_count else "" if stale_criteria else "not run yet",
        format_count(error_count, "judge error") if error_count else "",
        f"changed since it judged {', '.join(stale_criteria)}" if stale_criteria else "",
        "more to judge" if any(progress.due and progress.judged for progress in criterion_progress) else "",
    )
    return StyledText(" · ".join(filter(None, parts)), "muted")


def _render_rater_progress(rater: RaterProgress) -> Line:
    if not rater.assigned:
        return StyledText(f"{format_count(rater.labelled, 'trace')} labelled", "muted")
    filled, unfilled = format_progress_bar(rater.done, rater.assigned, _PROGRESS_BAR_WIDTH)
    skipped_note = f" · {rater.skipped:,} skipped" if rater.skipped else ""
    blinding_note = "" if rater.blind else " · not blind"
    return (
        StyledText(filled, "accent" if unfilled else "good"),
        StyledText(unfilled, "muted"),
        f" {rater.done:,}/{rater.assigned:,}",
        StyledText(skipped_note + blinding_note, "muted"),
    )
