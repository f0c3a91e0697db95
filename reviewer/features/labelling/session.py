"""The state of a labelling session: the current item, and the operations that the screen performs on it."""

from collections.abc import Sequence
from secrets import token_hex
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.labelling_settings import Keymap, LabellingSettings
from reviewer.core.criterion import Criterion
from reviewer.core.labelling_item import BlindLabel, LabellingItem, PracticeSolution
from reviewer.store.database import Database, get_timestamp

MAX_UNDO_DEPTH = 2000
SESSION_BUSY_TIMEOUT_SECONDS = 1.5


class QueueState(Struct, frozen=True):
    """The item ids of a queue in order, and the subsets that are finished or for practice."""

    item_ids: list[int]
    finished_ids: set[int]
    practice_ids: set[int] = set()


class LabellingQueue(Protocol):
    """The source of items and the destination of labels: a project or a pack."""

    rater: str
    criteria: dict[str, Criterion]
    settings: LabellingSettings

    def get_state(self) -> QueueState: ...

    def load_item(self, item_id: int) -> LabellingItem: ...

    def list_recent_labels(self) -> list[tuple[int, BlindLabel]]:
        """List the rater's recent (item id, event) pairs, newest first.

        Pairwise values are not mapped to the displayed order.
        """

    def save(self, item_id: int, item: LabellingItem, labels: Sequence[BlindLabel]) -> list[BlindLabel]:
        """Commit the events, and return them with their revisions."""


class SavedLabel(Struct, frozen=True):
    """A saved label and the session index of its item."""

    index: int
    label: BlindLabel


class LabellingSession:
    """A cursor over a queue, with finished items before pending ones.

    Past the last item, `current_item` is None. If a method fails to save, it raises and leaves the session
    unchanged.
    """

    def __init__(self, queue: LabellingQueue) -> None:
        self.queue = queue
        self.keymap = Keymap(queue.settings, queue.criteria.values())
        self.current_item: LabellingItem | None = None
        self.active_criterion_name = ""
        self.last_saved: SavedLabel | None = None
        self.index = self.max_visited_index = 0
        self._item_ids: list[int] = []
        self._finished_ids: set[int] = set()
        self._practice_ids: set[int] = set()
        self._first_pending_index = 0
        self._prefetched_items: dict[int, LabellingItem] = {}
        self._is_revising = False
        self.resume()

    @property
    def active_criterion(self) -> Criterion:
        return self.queue.criteria[self.active_criterion_name]

    @property
    def current_label(self) -> BlindLabel:
        return self._required_item.get_current_label(self.active_criterion_name)

    @property
    def progress(self) -> tuple[int, int]:
        """The (finished, total) item counts, excluding practice."""
        finished_practice_count, practice_count = self.practice_progress
        return len(self._finished_ids) - finished_practice_count, len(self._item_ids) - practice_count

    @property
    def practice_progress(self) -> tuple[int, int]:
        """The (finished, total) counts of practice items."""
        return len(self._practice_ids & self._finished_ids), len(self._practice_ids)

    @property
    def practice_solution(self) -> PracticeSolution | None:
        """The solution of the current practice item once the rater has answered it, otherwise None."""
        item = self.current_item
        return item.lesson if item and not item.pending_criteria else None

    @property
    def visited_count(self) -> int:
        return min(self.max_visited_index + 1, len(self._item_ids))

    def load_item(self, index: int) -> LabellingItem:
        return self._prefetched_items.get(index) or self.queue.load_item(self._item_ids[index])

    def open_item(self, index: int) -> None:
        item = self.load_item(index) if index < len(self._item_ids) else None
        self._prefetched_items.clear()
        self.current_item, self.index = item, index
        self.max_visited_index = max(self.max_visited_index, index)
        if item:
            self._is_revising = not item.pending_criteria
            self.active_criterion_name = (item.pending_criteria or item.criteria)[0]

    def resume(self) -> None:
        """Open the first pending item. If there is none, first load the items added to the queue since."""
        self._first_pending_index = self._find_pending_index(self._first_pending_index)
        if self._first_pending_index == len(self._item_ids):
            self._load_new_items()
        self.open_item(self._first_pending_index)

    def prefetch_next_item(self) -> LabellingItem | None:
        """Load and return the next pending item, so that advancing to it needs no read. None at the end."""
        index = self._find_pending_index(max(self._first_pending_index, self.index + 1))
        if index >= len(self._item_ids):
            return None
        self._prefetched_items = {index: self.load_item(index)}
        return self._prefetched_items[index]

    def switch_criterion(self, offset: int) -> None:
        names = self._required_item.criteria
        self.active_criterion_name = names[(names.index(self.active_criterion_name) + offset) % len(names)]

    def answer(self, value: str, seconds: float) -> None:
        """Save `value` for the active criterion, and add `seconds` to its labelling time."""
        label = replace(self.current_label, value=value, skipped=False, action="answer")
        if self.current_label.skipped:
            label = replace(label, comment="")
        self._submit_labels([label], seconds)

    def skip(self, reason: str, seconds: float) -> None:
        """Skip the pending criteria of the current item, or the active criterion if none is pending."""
        item = self._required_item
        current_labels = map(item.get_current_label, item.pending_criteria or [self.active_criterion_name])
        skips = [
            replace(label, value=None, skipped=True, action="skip", comment=reason or label.comment)
            for label in current_labels
        ]
        self._submit_labels(skips, seconds)

    def advance(self) -> None:
        """Move to the next criterion or item after an answer or a skip.

        A finished practice item remains open, to show its solution.
        """
        item = self._required_item
        later_names = item.criteria[item.criteria.index(self.active_criterion_name) + 1 :]
        if item.pending_criteria:
            self.active_criterion_name = next(
                (name for name in later_names if name in item.pending_criteria), item.pending_criteria[0]
            )
        elif self._is_revising and later_names:
            self.active_criterion_name = later_names[0]
        elif not item.lesson:
            self.resume()

    def annotate(self, **annotations: Any) -> None:
        """Set `comment`, `tags`, `step` or `unsure` on the label of the active criterion."""
        self._save_labels(self.index, [replace(self.current_label, action="note", **annotations)])

    def set_comment(self, saved_label: SavedLabel, comment: str) -> None:
        current_label = self._get_item(saved_label.index).get_current_label(saved_label.label.criterion)
        [saved] = self._save_labels(
            saved_label.index, [replace(current_label, action="note", comment=comment)]
        )
        self.last_saved = SavedLabel(saved_label.index, saved)

    def undo(self) -> BlindLabel | None:
        """Undo the last answer or skip on any item, preserving notes. Return the undone label, or None."""
        item_id, events = _find_undoable_events(
            self.queue.list_recent_labels(), set(self._item_ids), self.queue.criteria
        )
        if not events:
            return None
        index = self._item_ids.index(item_id)
        item = self._get_item(index)
        undone_label = item.get_current_label(events[-1].criterion)
        self._save_labels(index, [_make_undo_event(item, event.criterion) for event in events])
        self.open_item(index)
        self.last_saved = None
        if undone_label.criterion in item.criteria:
            self.active_criterion_name = undone_label.criterion
        return undone_label

    def list_known_tags(self) -> list[str]:
        """List the rubric's tags, then this rater's. Other raters' tags would reveal their labels."""
        rater_tags = (tag for _, event in reversed(self.queue.list_recent_labels()) for tag in event.tags)
        return list(dict.fromkeys([*self.queue.settings.tags, *rater_tags]))

    @property
    def _required_item(self) -> LabellingItem:
        assert self.current_item, "the queue is finished"
        return self.current_item

    def _get_item(self, index: int) -> LabellingItem:
        return self._required_item if index == self.index else self.load_item(index)

    def _submit_labels(self, labels: list[BlindLabel], seconds: float) -> None:
        seconds_per_label = seconds / len(labels)
        timed_labels = [
            replace(
                label,
                seconds=round((label.seconds or 0) + seconds_per_label, 2),
                wording=self._get_criterion_hash(label),
            )
            for label in labels
        ]
        self.last_saved = SavedLabel(self.index, self._save_labels(self.index, timed_labels)[0])

    def _get_criterion_hash(self, label: BlindLabel) -> str:
        return self.queue.criteria[label.criterion].content_hash

    def _save_labels(self, index: int, labels: list[BlindLabel]) -> list[BlindLabel]:
        # A note or an undo keeps the criterion hash under which the value was given.
        item, item_id, timestamp = self._get_item(index), self._item_ids[index], get_timestamp()
        events = [
            replace(
                label,
                at=timestamp,
                uid=token_hex(12),
                wording=label.wording if label.is_answered_or_skipped else self._get_criterion_hash(label),
            )
            for label in labels
        ]
        saved = self.queue.save(item_id, item, events)
        item = replace(item, history=(*item.history, *saved))
        self._prefetched_items.pop(index, None)
        if index == self.index:
            self.current_item = item
        if item.pending_criteria:
            self._finished_ids.discard(item_id)
            self._first_pending_index = min(self._first_pending_index, index)
        else:
            self._finished_ids.add(item_id)
        return saved

    def _find_pending_index(self, index: int) -> int:
        while index < len(self._item_ids) and self._item_ids[index] in self._finished_ids:
            index += 1
        return index

    def _load_new_items(self) -> None:
        state = self.queue.get_state()
        loaded_ids = set(self._item_ids)
        new_ids = [item_id for item_id in state.item_ids if item_id not in loaded_ids]
        finished_ids = [item_id for item_id in new_ids if item_id in state.finished_ids]
        self._first_pending_index = len(self._item_ids) + len(finished_ids)
        self._item_ids += finished_ids + [item_id for item_id in new_ids if item_id not in state.finished_ids]
        self._finished_ids.update(finished_ids)
        self._practice_ids |= state.practice_ids


def start_session(queue: LabellingQueue, db: Database) -> LabellingSession:
    """Create a session, then shorten the busy timeout of `db` so that the screen reports a lock promptly."""
    session = LabellingSession(queue)
    db.busy_timeout_seconds = SESSION_BUSY_TIMEOUT_SECONDS
    return session


def _find_undoable_events(
    recent_labels: list[tuple[int, BlindLabel]], item_ids: set[int], criteria: dict[str, Criterion]
) -> tuple[int, list[BlindLabel]]:
    """Return the item id and the events of the last answer or skip that has not been undone.

    One skip can write several events, which share a timestamp.
    """
    undo_counts: dict[tuple[int, str], int] = {}
    for item_id, event in recent_labels:
        key = (item_id, event.criterion)
        if item_id not in item_ids or event.criterion not in criteria or event.action == "note":
            continue
        if event.action in ("import", "retract"):
            undo_counts[key] = MAX_UNDO_DEPTH
        elif event.action == "undo":
            undo_counts[key] = undo_counts.get(key, 0) + 1
        elif undo_counts.get(key):
            undo_counts[key] -= 1
        elif event.action == "skip":
            return item_id, [
                other
                for other_id, other in recent_labels
                if (other_id, other.at, other.action) == (item_id, event.at, "skip")
            ]
        else:
            return item_id, [event]
    return 0, []


def _make_undo_event(item: LabellingItem, criterion_name: str) -> BlindLabel:
    current, previous = item.get_current_label(criterion_name), item.get_undo_target(criterion_name)
    comment = previous.comment if current.skipped or previous.skipped else current.comment
    return replace(
        current,
        action="undo",
        value=previous.value,
        skipped=previous.skipped,
        comment=comment,
        wording=previous.wording,
    )


def assign_revisions(labels: Sequence[BlindLabel], history: Sequence[BlindLabel]) -> list[BlindLabel]:
    """Return `labels`, each with the next revision of its criterion after those in `history`."""
    return [
        replace(
            label,
            revision=1
            + max((event.revision for event in history if event.criterion == label.criterion), default=0),
        )
        for label in labels
    ]
