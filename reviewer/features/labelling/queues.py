"""Labelling and adjudication queues backed by a project.

They convert traces to blind items, and blind labels to stored labels.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from reviewer.config.labelling_settings import PracticeCase
from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.label import Assignment, Label, normalize_rater_names
from reviewer.core.labelling_item import (
    AdjudicationItem,
    AnonymousLabel,
    BlindLabel,
    LabellingItem,
    PracticeSolution,
)
from reviewer.core.next_action import NextAction
from reviewer.core.trace import Transcript, build_transcript
from reviewer.features.labelling.assignment import record_exposure, require_rater
from reviewer.features.labelling.session import (
    MAX_UNDO_DEPTH,
    LabellingSession,
    QueueState,
    assign_revisions,
    start_session,
)
from reviewer.features.project.project import Project
from reviewer.store import assignments
from reviewer.store.database import Database
from reviewer.store.disagreements import LabelDisagreement, list_adjudicators, read_label_disagreements
from reviewer.store.exposures import has_seen_verdict, is_exposed
from reviewer.store.labels import (
    add_criterion_versions,
    add_labels,
    read_current_labels,
    read_latest_events,
    read_rater_events,
)
from reviewer.store.traces import find_trace_keys, read_trace


def open_labelling_session(project: Project, rater_name: str) -> LabellingSession:
    """Open a session on the queue of `rater_name`. Raise `ReviewerError` if the queue is empty."""
    session = start_session(RaterQueue(project, rater_name), project.db)
    if not session.visited_count:
        raise make_no_assignments_error(session.queue.rater)
    return session


def open_adjudication_session(project: Project, adjudicator_name: str) -> LabellingSession:
    return start_session(AdjudicationQueue(project, adjudicator_name), project.db)


def make_no_assignments_error(rater: str) -> ReviewerError:
    return ReviewerError(
        f"No traces are assigned to {rater}.",
        t"Sample some with {NextAction('sample')}, or assign the sampled ones with {NextAction('assign')}.",
    )


class RaterQueue:
    """The `LabellingQueue` of one rater in a project. An item id is an assignment id."""

    def __init__(self, project: Project, rater_name: str) -> None:
        self._project, self._db = project, project.db
        self.rater = require_rater(project, rater_name)
        self.criteria = project.rubric.criteria
        self.settings = project.rubric.desk
        self._practice_solutions = _load_practice_solutions(project)
        self._sync_practice_assignments()

    def get_state(self) -> QueueState:
        item_ids = assignments.list_queued_assignment_ids(self._db, self.rater, self._project.rubric)
        completed_assignments = assignments.read_completed_assignments(
            self._db, self.rater, self._project.rubric
        )
        practice_assignments = assignments.read_assignments(self._db, self.rater, practice=True)
        return QueueState(item_ids, set(completed_assignments), set(practice_assignments))

    def load_item(self, item_id: int) -> LabellingItem:
        assignment = assignments.read_assignment(self._db, item_id)
        trace = read_trace(self._db, assignment.trace)
        transcript = build_transcript(
            trace.swapped() if assignment.swapped else trace, self._project.rubric.show
        )
        history = (
            apply_pair_swap(label, assignment, transcript)
            for label in read_assignment_labels(self._db, assignment)
        )
        solution = self._practice_solutions[assignment.trace] if assignment.purpose == "practice" else None
        criteria = self._project.rubric.list_applicable_criteria(trace.is_pair)
        return LabellingItem(
            transcript, tuple(criterion.name for criterion in criteria), tuple(history), solution
        )

    def list_recent_labels(self) -> list[tuple[int, BlindLabel]]:
        events = read_latest_events(self._db, self.rater, ("rating", "repeat", "practice"), MAX_UNDO_DEPTH)
        item_ids = assignments.find_assignment_ids(self._db, self.rater, {event.trace for event in events})
        return [(item_ids.get((event.trace, event.purpose), 0), to_blind_label(event)) for event in events]

    def save(self, item_id: int, item: LabellingItem, labels: Sequence[BlindLabel]) -> list[BlindLabel]:
        assignment = assignments.read_assignment(self._db, item_id)
        return save_labels(self._project, assignment, item, labels, blind=self.is_blind(assignment))

    def is_blind(self, assignment: Assignment) -> bool:
        """Return whether the trace is not a practice trace and the rater has not seen its results."""
        if assignment.trace in self._practice_solutions:
            return False
        return not is_exposed(self._db, self.rater, assignment.trace)

    def _sync_practice_assignments(self) -> None:
        """Update the rater's practice assignments to match the rubric."""
        assignments_by_id = assignments.read_assignments(self._db, self.rater, practice=True)
        if {assignment.trace for assignment in assignments_by_id.values()} == self._practice_solutions.keys():
            return
        positions = enumerate(self._practice_solutions, -len(self._practice_solutions))
        with self._db.open_transaction():
            assignments.withdraw_assignments(self._db, assignments_by_id)
            assignments.add_assignments(
                self._db,
                [Assignment(self.rater, trace, "practice", position) for position, trace in positions],
            )


class AdjudicationQueue:
    """The `LabellingQueue` of disagreements. An item id is a trace key.

    Ties come first, because they have no gold label until they are adjudicated. A decision is stored as a
    label with the purpose `adjudication`, so the raters' labels are unchanged. The adjudicator sees anonymous
    labels and no verdict, so a decision is blind unless they have seen a verdict on that trace elsewhere.
    """

    def __init__(self, project: Project, adjudicator_name: str) -> None:
        self._project, self._db = project, project.db
        [self.rater] = normalize_rater_names(
            [adjudicator_name], [*list_adjudicators(self._db), *assignments.list_raters(self._db)]
        )
        self.criteria = project.rubric.criteria
        self.settings = project.rubric.desk
        self._disagreements_by_trace: dict[int, list[LabelDisagreement]] = {}

    def get_state(self) -> QueueState:
        pending_keys = self._get_pending_trace_keys()
        by_trace: dict[int, list[LabelDisagreement]] = defaultdict(list)
        for disagreement in map(self._reopen_unblinded, read_label_disagreements(self._db, self.criteria)):
            if disagreement.adjudicator in (None, self.rater) and disagreement.trace_key not in pending_keys:
                by_trace[disagreement.trace_key].append(disagreement)
        self._disagreements_by_trace |= by_trace
        item_ids = sorted(
            by_trace, key=lambda trace: (min(map(_compute_vote_margin, by_trace[trace])), hash_values(trace))
        )
        finished_keys = {
            key for key in item_ids if all(disagreement.adjudicator for disagreement in by_trace[key])
        }
        return QueueState(item_ids, finished_keys)

    def load_item(self, item_id: int) -> LabellingItem:
        disputed_names = {disagreement.criterion for disagreement in self._disagreements_by_trace[item_id]}
        history = tuple(read_assignment_labels(self._db, self._make_assignment(item_id)))
        record_exposure(self._project, self.rater, [item_id], saw_verdict=False)
        return AdjudicationItem(
            build_transcript(read_trace(self._db, item_id), self._project.rubric.show),
            tuple(name for name in self.criteria if name in disputed_names),
            history,
            anonymous_labels=self._read_anonymous_labels(item_id),
        )

    def list_recent_labels(self) -> list[tuple[int, BlindLabel]]:
        events = read_latest_events(self._db, self.rater, ("adjudication",), MAX_UNDO_DEPTH)
        return [(event.trace, to_blind_label(event)) for event in events]

    def save(self, item_id: int, item: LabellingItem, labels: Sequence[BlindLabel]) -> list[BlindLabel]:
        is_blind = not has_seen_verdict(self._db, self.rater, item_id)
        return save_labels(self._project, self._make_assignment(item_id), item, labels, blind=is_blind)

    def _reopen_unblinded(self, disagreement: LabelDisagreement) -> LabelDisagreement:
        """Clear the adjudicator of a decision that is not blind, if this adjudicator's would be."""
        if disagreement.adjudicator in (None, self.rater) or disagreement.is_blind:
            return disagreement
        has_seen = has_seen_verdict(self._db, self.rater, disagreement.trace_key)
        return disagreement if has_seen else replace(disagreement, adjudicator=None)

    def _make_assignment(self, item_id: int) -> Assignment:
        return Assignment(self.rater, item_id, "adjudication")

    def _get_pending_trace_keys(self) -> set[int]:
        """Return the traces that the adjudicator has yet to label as a rater.

        They are withheld, so that the adjudicator does not see other raters' labels before labelling.
        """
        rubric = self._project.rubric
        pending_ids = set(assignments.list_queued_assignment_ids(self._db, self.rater, rubric))
        pending_ids -= assignments.read_completed_assignments(self._db, self.rater, rubric).keys()
        assignments_by_id = assignments.read_assignments(self._db, self.rater)
        return {
            assignment.trace for item_id, assignment in assignments_by_id.items() if item_id in pending_ids
        }

    def _read_anonymous_labels(self, trace_key: int) -> tuple[AnonymousLabel, ...]:
        labels = [
            label
            for label in read_current_labels(self._db, trace_key=trace_key)
            if label.value is not None or label.skipped
        ]
        swapped_raters = assignments.find_swapped_raters(
            self._db, trace_key, (label.rater for label in labels if label.uid)
        )
        # Sort by content, so that the order does not identify the raters.
        labels.sort(key=lambda label: (label.value or "", label.comment, label.tags, label.unsure))
        return tuple(
            AnonymousLabel(
                label.criterion,
                label.value,
                label.unsure,
                label.comment,
                label.tags,
                label.step,
                label.rater in swapped_raters,
            )
            for label in labels
        )


def save_labels(
    project: Project,
    assignment: Assignment,
    item: LabellingItem,
    labels: Sequence[BlindLabel],
    *,
    blind: bool,
) -> list[BlindLabel]:
    """Store `labels` in one transaction, and return them with their revisions."""
    with project.db.open_transaction():
        saved = assign_revisions(labels, read_assignment_labels(project.db, assignment))
        add_criterion_versions(project.db, (project.rubric.criteria[label.criterion] for label in labels))
        add_labels(
            project.db,
            [
                to_stored_label(apply_pair_swap(label, assignment, item.transcript), assignment, blind)
                for label in saved
            ],
        )
    return saved


def read_assignment_labels(db: Database, assignment: Assignment) -> list[BlindLabel]:
    return [
        to_blind_label(event)
        for event in read_rater_events(db, assignment.rater, assignment.trace, assignment.purpose)
    ]


def to_blind_label(label: Label) -> BlindLabel:
    return BlindLabel(*(getattr(label, field) for field in BlindLabel.__struct_fields__))


def to_stored_label(blind_label: BlindLabel, assignment: Assignment, blind: bool) -> Label:
    return Label(
        assignment.trace, assignment.rater, purpose=assignment.purpose, blind=blind, **asdict(blind_label)
    )


def apply_pair_swap(
    label: BlindLabel, assignment: Assignment, displayed_transcript: Transcript
) -> BlindLabel:
    """Convert `label` between the stored and the displayed order of a pair, in either direction."""
    return (
        label.swap_pair(displayed_transcript)
        if assignment.swapped and displayed_transcript.is_pair
        else label
    )


def _load_practice_solutions(project: Project) -> dict[int, PracticeSolution]:
    cases = project.rubric.desk.practice
    trace_keys_by_id = find_trace_keys(project.db, (case.trace for case in cases))
    try:
        return dict(_build_practice_solution(project, case, trace_keys_by_id) for case in cases)
    except ReviewerError as error:
        raise error.prepend_location("rubric.toml: desk.practice") from None


def _build_practice_solution(
    project: Project, case: PracticeCase, trace_keys_by_id: dict[str, int]
) -> tuple[int, PracticeSolution]:
    if case.trace not in trace_keys_by_id:
        raise ReviewerError(f"There is no trace {case.trace!r}.", "Import it, or correct the id.")
    answers = {
        name: project.rubric.get_criterion(name).require(value) for name, value in case.answers.items()
    }
    return trace_keys_by_id[case.trace], PracticeSolution(answers, case.reason)


def _compute_vote_margin(disagreement: LabelDisagreement) -> int:
    (_, top_count), (_, second_count) = Counter(disagreement.values).most_common(2)
    return top_count - second_count
