"""Merge labels from packs, and from copies of the project, and report what changed.

A pack is untrusted input, so each of its labels is validated before the merge.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.label import Label
from reviewer.core.labelling_item import BlindLabel
from reviewer.core.next_action import NextAction
from reviewer.core.trace import build_transcript
from reviewer.features.labelling.assignment import list_rater_progress
from reviewer.features.labelling.queues import RaterQueue, apply_pair_swap, to_stored_label
from reviewer.features.project.project import DATABASE_FILE, Project
from reviewer.store.assignments import read_assignment, read_assignment_tokens
from reviewer.store.database import Database, read_property
from reviewer.store.import_batches import copy_database
from reviewer.store.label_history import is_project_database, read_label_events
from reviewer.store.labels import (
    add_criterion_versions,
    add_labels,
    find_existing_uids,
    read_criterion_versions,
)
from reviewer.store.pack_file import PackFile, PackLabel
from reviewer.store.schema import open_database
from reviewer.store.traces import read_trace, read_trace_ids, read_trace_keys

type LabelKey = tuple[int, str, str, str]  # trace key, criterion, rater, purpose

_EVENTS_PER_TRANSACTION = 2000  # a partial merge is a valid state, so raters can save between transactions


class LabelChange(Struct, frozen=True):
    """An answer on which a merged file and the project differed. A skip is "skipped"; no answer is None."""

    trace_id: str
    rater: str
    criterion: str
    stored: str | None  # the project's answer before the merge
    incoming: str | None
    current: str | None


class MergeResult(Struct, frozen=True):
    """The number of events, by action, that merging one file added, and their effect on stored answers."""

    file: str
    rater: str  # empty for a copy of the project
    labels: int
    skips: int
    notes: int
    undos: int
    known: int  # events that were already merged
    left: int  # traces that the rater still has to label
    changed: tuple[LabelChange, ...] = ()  # stored answers that the rater revised afterwards
    conflicts: tuple[LabelChange, ...] = ()  # answers that were given independently on two machines
    not_merged: int = 0  # labels that a copy of the project imported, or gave on traces that only it has
    orphaned_labels: dict[str, int] = {}  # merged labels of criteria that the rubric no longer has, by name


class _MergeSource(Struct, frozen=True):
    """The validated contents of one file."""

    path: Path
    rater: str
    labels: list[Label]  # events with a uid
    inherited_uids: frozenset[str] = frozenset()
    unmergeable_count: int = 0
    criteria: tuple[Criterion, ...] = ()


def merge_packs(project: Project, paths: Sequence[Path]) -> list[MergeResult]:
    """Merge the labels of the packs or project copies at `paths`. If any file is invalid, merge nothing."""
    sources = [_read_source(project, path) for path in paths]
    results = [_merge_source(project, source) for source in sources]
    # Count after all merges, because a later pack can activate third-rater assignments.
    remaining_counts = {progress.rater: progress.remaining_count for progress in list_rater_progress(project)}
    return [replace(result, left=remaining_counts.get(result.rater, 0)) for result in results]


def _merge_source(project: Project, source: _MergeSource) -> MergeResult:
    existing_uids = find_existing_uids(project.db, (label.uid for label in source.labels))
    new_labels = [label for label in source.labels if label.uid not in existing_uids]
    changed, conflicts = _find_changes(project, source.labels, new_labels)
    add_criterion_versions(project.db, source.criteria)
    for start in range(0, len(new_labels), _EVENTS_PER_TRANSACTION):
        add_labels(project.db, new_labels[start : start + _EVENTS_PER_TRANSACTION])
    action_counts = Counter(label.action for label in new_labels)
    orphaned_counts = Counter(
        label.criterion
        for label in _get_current_labels(new_labels).values()
        if label.value is not None and label.criterion not in project.rubric.criteria
    )
    return MergeResult(
        str(source.path), source.rater, action_counts["answer"], action_counts["skip"], action_counts["note"],
        action_counts["undo"], len(existing_uids - source.inherited_uids), 0, changed, conflicts,
        source.unmergeable_count, dict(orphaned_counts),
    )  # fmt: skip


def _find_changes(
    project: Project, source_labels: list[Label], new_labels: list[Label]
) -> tuple[tuple[LabelChange, ...], tuple[LabelChange, ...]]:
    """Return the stored answers that `new_labels` revise, and those that they contradict.

    A new event whose revision is not above the stored one was made without knowledge of the stored one.
    """
    stored_labels = _get_current_labels(read_label_events(project.db, {label.trace for label in new_labels}))
    incoming_labels = _get_current_labels(source_labels)
    first_revisions = {
        _get_label_key(label): label.revision
        for label in sorted(new_labels, key=lambda label: -label.revision)
    }
    trace_ids_by_key = read_trace_ids(project.db) if stored_labels else {}
    changed: list[LabelChange] = []
    conflicts: list[LabelChange] = []
    for key in sorted(first_revisions.keys() & stored_labels.keys()):
        stored, incoming = stored_labels[key], incoming_labels[key]
        current = max(stored, incoming, key=_get_precedence)
        is_concurrent = first_revisions[key] <= stored.revision
        answers = _get_answer(stored), _get_answer(incoming), _get_answer(current)
        if (
            answers[0] != answers[1]
            and (answers[0] is not None or current is stored)
            and key[3] != "practice"
        ):
            change = LabelChange(trace_ids_by_key[stored.trace], stored.rater, stored.criterion, *answers)
            (conflicts if is_concurrent else changed).append(change)
    return tuple(changed), tuple(conflicts)


def _get_label_key(label: Label) -> LabelKey:
    return label.trace, label.criterion, label.rater, label.purpose


def _get_precedence(label: Label) -> tuple[int, str, str]:
    return label.revision, label.at, label.uid


def _get_current_labels(events: Iterable[Label]) -> dict[LabelKey, Label]:
    return {_get_label_key(event): event for event in sorted(events, key=_get_precedence)}


def _get_answer(label: Label) -> str | None:
    return "skipped" if label.skipped else label.value


def _count_unknown_labels(project: Project, labels: list[Label]) -> int:
    """Count the `labels`, which have no uid, whose answer `project` has never stored."""
    events = read_label_events(project.db, {label.trace for label in labels})
    stored_answers = {(_get_label_key(event), _get_answer(event)) for event in events}
    return sum(
        _get_answer(label) is not None and (_get_label_key(label), _get_answer(label)) not in stored_answers
        for label in labels
    )


def _read_source(project: Project, path: Path) -> _MergeSource:
    database_path = path / DATABASE_FILE if path.is_dir() else path
    if is_project_database(database_path):
        return _read_project_copy(project, database_path)
    return _read_pack(project, path)


def _read_project_copy(project: Project, path: Path) -> _MergeSource:
    with TemporaryDirectory() as temporary_directory:
        # Opening a database may migrate it, and the original must not change.
        with closing(Database(path)) as original_db:
            copy_database(original_db, Path(temporary_directory, DATABASE_FILE))
        with closing(open_database(Path(temporary_directory, DATABASE_FILE))) as db:
            if read_property(db, "id") != project.id:
                raise ReviewerError(
                    f"{path} is another project, not a copy of this one.",
                    t"Run {NextAction('export', 'labels', '-o', 'FILE')} there,"
                    t" and {NextAction('import', 'FILE')} here.",
                )
            local_keys_by_id = read_trace_keys(project.db)
            trace_ids_by_key = read_trace_ids(db)
            events = read_label_events(db, trace_ids_by_key)
            # Both copies may have imported different traces under one id.
            local_keys = {
                key: local_key
                for key in {event.trace for event in events}
                if (local_key := local_keys_by_id.get(trace_ids_by_key[key]))
                and read_trace(db, key) == read_trace(project.db, local_key)
            }
            criteria_by_hash = read_criterion_versions(db)
    labels = [replace(event, trace=local_keys[event.trace]) for event in events if event.trace in local_keys]
    foreign_labels = _get_current_labels(event for event in events if event.trace not in local_keys).values()
    imported_labels = [label for label in _get_current_labels(labels).values() if not label.uid]
    unmergeable_count = sum(label.value is not None for label in foreign_labels) + _count_unknown_labels(
        project, imported_labels
    )
    labels = [label for label in labels if label.uid]
    existing_uids = find_existing_uids(project.db, (label.uid for label in labels))
    try:
        for label in labels:
            if label.uid not in existing_uids:
                _require_value_on_scale(project, label.criterion, label.value)
    except ReviewerError as error:
        raise error.prepend_location(str(path)) from None
    criteria = tuple(criteria_by_hash[wording] for wording in {label.wording for label in labels})
    return _MergeSource(path, "", labels, frozenset(), unmergeable_count, criteria)


def _read_pack(project: Project, path: Path) -> _MergeSource:
    with closing(PackFile(path)) as pack:
        if pack.header.project != project.id:
            raise ReviewerError(f"{path} is a pack of another project.", "Merge it where it was written.")
        pack.verify()
        pack_labels = pack.read_labels()
    queue = RaterQueue(project, pack.header.rater)
    # If a copy of the project wrote the pack, the current criteria may not be stored here yet.
    criteria_by_hash = {
        criterion.content_hash: criterion for criterion in queue.criteria.values()
    } | read_criterion_versions(project.db)
    item_ids_by_token = {
        token: item_id for item_id, token in read_assignment_tokens(project.db, queue.rater).items()
    }
    if not all(pack_label.token in item_ids_by_token for pack_label in pack_labels):
        raise ReviewerError(
            f"{path} has answers on traces that this project never assigned to {queue.rater}.",
            t"Merge it into the copy of the project that wrote it,"
            t" then run {NextAction('merge', 'COPY')} here.",
        )
    existing_uids = find_existing_uids(project.db, (pack_label.answer.uid for pack_label in pack_labels))
    labels: list[Label] = []
    imported_labels: list[Label] = []
    try:
        for pack_label in pack_labels:
            uid = pack_label.answer.uid
            label = _convert_pack_label(
                project, queue, item_ids_by_token[pack_label.token], pack_label,
                criteria_by_hash if uid and uid not in existing_uids else None,
            )  # fmt: skip
            (labels if uid else imported_labels).append(label)
    except ReviewerError as error:
        raise error.prepend_location(str(path)) from None
    inherited_uids = frozenset(pack_label.answer.uid for pack_label in pack_labels if pack_label.is_inherited)
    return _MergeSource(
        path,
        queue.rater,
        labels,
        inherited_uids,
        _count_unknown_labels(project, imported_labels),
        tuple(queue.criteria.values()),
    )


def _convert_pack_label(
    project: Project,
    queue: RaterQueue,
    item_id: int,
    pack_label: PackLabel,
    criteria_by_hash: dict[str, Criterion] | None,
) -> Label:
    """Return `pack_label` as it is stored. Validate it unless `criteria_by_hash` is None."""
    assignment, blind_label = read_assignment(project.db, item_id), pack_label.answer
    transcript = build_transcript(read_trace(project.db, assignment.trace), project.rubric.show)
    if criteria_by_hash is not None:
        criterion = criteria_by_hash.get(blind_label.wording)
        if not (
            criterion
            and criterion.is_applicable(transcript.is_pair)
            and _is_valid_label(blind_label, criterion)
        ):
            raise ReviewerError(
                "It has an invalid answer.",
                t"Ask for the pack again."
                t" If a copy of the project wrote it, run {NextAction('merge', 'COPY')}.",
            )
        _require_value_on_scale(project, blind_label.criterion, blind_label.value)
    is_blind = queue.is_blind(assignment) and pack_label.blind is not False
    return to_stored_label(apply_pair_swap(blind_label, assignment, transcript), assignment, is_blind)


def _require_value_on_scale(project: Project, criterion_name: str, value: str | None) -> None:
    criterion = project.rubric.criteria.get(criterion_name)
    if criterion and value is not None and value not in criterion.values:
        raise ReviewerError(
            f"It has the label {value!r}, which is no longer on the scale of {criterion_name!r}.",
            "Put that value back in rubric.toml, and merge again.",
        )


def _is_valid_label(label: BlindLabel, criterion: Criterion) -> bool:
    return (
        label.criterion == criterion.name
        and label.action in ("answer", "skip", "note", "undo")
        and label.value in ((None,) if label.skipped else (None, *criterion.values))
        and bool(label.revision and label.at)
    )
