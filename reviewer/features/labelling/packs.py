"""Write a rater's queue to a pack, and label a pack without a project."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.files import create_replacement_file, require_matching_suffix
from reviewer.core.labelling_item import BlindLabel, LabellingItem, sort_label_events
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.redaction import ExportRedactor, RedactionCounts
from reviewer.core.text import format_count, normalize_text
from reviewer.core.trace import Transcript, TranscriptPart, as_text
from reviewer.features.labelling.queues import (
    RaterQueue,
    make_no_assignments_error,
)
from reviewer.features.labelling.session import (
    MAX_UNDO_DEPTH,
    LabellingSession,
    QueueState,
    assign_revisions,
    start_session,
)
from reviewer.features.project.project import Project
from reviewer.store.assignments import read_assignment, read_assignment_tokens
from reviewer.store.labels import (
    add_criterion_versions,
    find_existing_uids,
    read_rater_events,
)
from reviewer.store.pack_file import PackFile, PackHeader, PackItemInfo, PackLabel, create_pack
from reviewer.store.traces import read_trace_summaries
lazy from reviewer.features.project.redaction import collect_rule_metadata_keys, create_redactor


class PackResult(Struct, frozen=True):
    """The result of writing a pack. `traces` and `left` exclude practice traces."""

    file: str
    rater: str
    traces: int
    left: int
    redacted: RedactionCounts


def write_pack(
    project: Project,
    rater_name: str,
    path: Path,
    progress: ProgressCallback = ignore_progress,
    *,
    redact: bool = True,
) -> PackResult:
    """Write the queue of `rater_name` to a pack at `path`.

    Raise `ReviewerError` if the queue is empty, or if `path` is a non-empty file other than a fully merged
    pack of this project.
    """
    queue = RaterQueue(project, rater_name)
    state = queue.get_state()
    if not state.item_ids:
        raise make_no_assignments_error(queue.rater)
    _require_replaceable(project, path)
    require_matching_suffix(path, ".pack")
    redactor = create_redactor(project, is_enabled=redact)
    with create_replacement_file(path) as temporary_path:
        _write_pack_file(project, queue, state.item_ids, temporary_path, redactor, progress)
        _require_replaceable(project, path)
    assigned_ids = set(state.item_ids) - state.practice_ids
    return PackResult(
        str(path), queue.rater, len(assigned_ids), len(assigned_ids - state.finished_ids), redactor.counts
    )


def _write_pack_file(
    project: Project,
    queue: RaterQueue,
    item_ids: list[int],
    path: Path,
    redactor: ExportRedactor,
    progress: ProgressCallback,
) -> None:
    tokens = read_assignment_tokens(project.db, queue.rater)
    item_infos, content_keys = [], collect_rule_metadata_keys(project.rubric)
    criteria = {
        name: redactor.redact_content(replace(criterion, may_matter=(), must_notice=()))
        for name, criterion in queue.criteria.items()
    }
    add_criterion_versions(project.db, (*queue.criteria.values(), *criteria.values()))
    with create_pack(path) as pack:
        for index, item_id in enumerate(item_ids):
            progress("Packing", index, len(item_ids))
            item, token = queue.load_item(item_id), tokens[item_id]
            assignment = read_assignment(project.db, item_id)
            events = read_rater_events(project.db, queue.rater, assignment.trace, assignment.purpose)
            unblinded_uids = {event.uid for event in events if not event.blind}
            metadata = read_trace_summaries(project.db, [assignment.trace])[0].metadata
            with redactor.track_field_secrets(metadata):
                # The uids are kept, so that labels given in a copy of the project reach the original.
                pack_labels = [
                    PackLabel(
                        token,
                        replace(
                            label,
                            comment=redactor.redact_text(label.comment),
                            tags=redactor.redact_content(label.tags),
                        ),
                        True,
                        label.uid not in unblinded_uids,
                    )
                    for label in map(item.get_current_label, item.criteria)
                    if label.revision
                ]
                pack.add_item(_redact_item(item, metadata, redactor, content_keys), pack_labels)
            item_infos.append(PackItemInfo(token, len(item.criteria), item.lesson is not None))
        settings = replace(queue.settings, practice=())
        pack.write_header(PackHeader(project.id, queue.rater, criteria, settings, tuple(item_infos)))


def _redact_item(
    item: LabellingItem, metadata: dict[str, Any], redactor: ExportRedactor, content_keys: set[str]
) -> LabellingItem:
    """Return `item` redacted, without its history. No part is omitted, because a marked step is an index."""

    def redact_part(part: TranscriptPart) -> TranscriptPart:
        if part.kind != "context":
            return replace(part, text=redactor.redact_text(part.text))
        [value] = redactor.redact_metadata(
            {part.name: metadata[part.name]}, content_keys, [part.name]
        ).values()
        return replace(part, text=as_text(value))

    transcript = Transcript(tuple(map(redact_part, item.transcript.parts)))
    return replace(item, transcript=transcript, history=(), lesson=redactor.redact_content(item.lesson))


def _require_replaceable(project: Project, path: Path) -> None:
    if not path.parent.is_dir():
        raise ReviewerError(f"There is no directory {path.parent}.", "Create it, or choose another path.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        with closing(PackFile(path)) as pack:
            is_project_pack = pack.header.project == project.id
            uids = {pack_label.answer.uid for pack_label in pack.read_labels()} - {""}
    except ReviewerError:
        is_project_pack = False
    if not is_project_pack:
        raise ReviewerError(f"{path} exists and is not a valid pack of this project.", "Choose another name.")
    if unmerged_uids := uids - find_existing_uids(project.db, uids):
        raise ReviewerError(
            f"{path} holds {format_count(len(unmerged_uids), 'answer')} not merged yet.",
            t"Run {NextAction('merge', path)} first, or choose another name.",
        )


@contextmanager
def open_pack(path: Path, name: str | None = None) -> Iterator[LabellingSession]:
    """Yield a labelling session on the pack at `path`. If `name` is given, it must be the pack's rater."""
    with closing(PackFile(path)) as pack:
        if name and normalize_text(name) != normalize_text(pack.header.rater):
            raise ReviewerError(f"{path} is {pack.header.rater}'s pack.", f"Ask for one written for {name}.")
        yield start_session(PackQueue(pack), pack.db)


class PackQueue:
    """A `LabellingQueue` backed by a pack file. An item id is an index into the pack."""

    def __init__(self, pack: PackFile) -> None:
        self._pack = pack
        self.rater = pack.header.rater
        self.criteria = pack.header.criteria
        self.settings = pack.header.settings
        self._item_infos = pack.header.slots
        self._item_ids_by_token = {
            item_info.token: item_id for item_id, item_info in enumerate(self._item_infos)
        }
        self._events: list[tuple[int, BlindLabel]] = []
        self._events_by_item: dict[int, list[BlindLabel]] = defaultdict(list)

    def get_state(self) -> QueueState:
        self._load_new_events()
        current_labels = {
            (item_id, label.criterion): label
            for item_id, events in self._events_by_item.items()
            for label in sort_label_events(events)
        }
        label_counts = Counter(
            item_id for (item_id, _), label in current_labels.items() if label.is_answered_or_skipped
        )
        return QueueState(
            item_ids=list(range(len(self._item_infos))),
            finished_ids={
                item_id
                for item_id, count in label_counts.items()
                if count >= self._item_infos[item_id].criteria
            },
            practice_ids={
                item_id for item_id, item_info in enumerate(self._item_infos) if item_info.is_practice
            },
        )

    def load_item(self, item_id: int) -> LabellingItem:
        self._load_new_events()
        item = self._pack.read_item(item_id)
        if not item.criteria or not set(item.criteria) <= self.criteria.keys():
            raise self._pack.make_corruption_error()
        return replace(item, history=tuple(self._events_by_item[item_id]))

    def list_recent_labels(self) -> list[tuple[int, BlindLabel]]:
        self._load_new_events()
        return self._events[: -MAX_UNDO_DEPTH - 1 : -1]

    def save(self, item_id: int, item: LabellingItem, labels: Sequence[BlindLabel]) -> list[BlindLabel]:
        with self._pack.db.open_transaction():
            self._load_new_events()
            saved = assign_revisions(labels, self._events_by_item[item_id])
            self._pack.add_labels(PackLabel(self._item_infos[item_id].token, label) for label in saved)
        return saved

    def _load_new_events(self) -> None:
        """Load the events that this or another process has saved since the last call."""
        for pack_label in self._pack.read_labels(offset=len(self._events)):
            if pack_label.token not in self._item_ids_by_token:
                raise self._pack.make_corruption_error()
            self._events.append((self._item_ids_by_token[pack_label.token], pack_label.answer))
            self._events_by_item[self._item_ids_by_token[pack_label.token]].append(pack_label.answer)
