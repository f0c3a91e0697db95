"""Store the new traces of one file, detecting duplicates and id collisions."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.text import format_count, normalize_text
from reviewer.core.trace import IMPORT_PROBABILITY_KEY, Trace
from reviewer.features.importing.models import FileSummaryBuilder
from reviewer.features.importing.trace_lookup import ID_SUFFIX_LENGTH, find_namesakes
from reviewer.formats.containers import limits
from reviewer.formats.json_access import format_cell
from reviewer.formats.records import ImportedScore, ImportedTrace, InvalidRow
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.remedies import Candidate, MappingError
from reviewer.store.import_batches import StoredTrace, add_trace_aliases, iter_content_keys
from reviewer.store.traces import (
    ROWS_PER_STATEMENT,
    SerializedTrace,
    TraceWriter,
    read_trace,
    serialize_trace,
)

# Large enough for throughput, and small enough that the write lock does not noticeably block raters.
_BYTES_PER_TRANSACTION = 10 * limits.MEGABYTE
_MAX_COMPARED_TRACE_COUNT = 50
_MAX_LISTED_LOCATION_COUNT = 20
_JOINED_BY_TEXT_NOTICE = "Rows whose ids do not match the stored traces were joined to them by their text."
_FORMATTING_PATTERN = re.compile(r"[\s\"'“”‘’]+")
# Metadata keys that distinguish two runs with identical content.
_RUN_IDENTITY_KEYS = ("system", "model", "task", "epoch", "trial")


def compute_content_id(trace: Trace) -> str:
    """Return an id hashed from the content of `trace` and the metadata that identifies its run."""
    return hash_values(
        _get_content_fields(trace), [format_cell(trace.metadata.get(key)) for key in _RUN_IDENTITY_KEYS]
    )


def _get_content_fields(trace: Trace) -> tuple[object, ...]:
    return (
        trace.messages,
        trace.input,
        trace.output,
        trace.output_a,
        trace.output_b,
        trace.reference,
        trace.tools,
    )


class TraceImporter:
    """A buffer that deduplicates the traces of one import batch and passes new ones to a `TraceWriter`."""

    def __init__(self, writer: TraceWriter, summary_builder: FileSummaryBuilder) -> None:
        self.writer = writer
        self.summary_builder = summary_builder
        self.buffered_traces: list[tuple[ImportedTrace, SerializedTrace]] = []
        self.buffered_bytes = 0
        self.new_traces: dict[str, tuple[Trace, SerializedTrace]] = {}
        self.first_trace: Trace | None = None
        self.new_locations: list[str] = []
        self.unstored_keys: dict[str, None] = {}
        self.has_earlier_traces = writer.next_key > 1
        self.is_renumbered: bool | None = None  # decided from the first rows

    def add(self, imported_trace: ImportedTrace) -> bool:
        """Validate and buffer `imported_trace`. Return True if the buffer is full and should be flushed."""
        try:
            trace = imported_trace.trace
            if not trace.id or trace.id != trace.id.strip():
                imported_trace = replace(
                    imported_trace, trace=replace(trace, id=trace.id.strip() or compute_content_id(trace))
                )
            serialized_trace = serialize_trace(imported_trace.trace)
            _require_within_limits(trace, serialized_trace)
        except RecursionError:
            self.summary_builder.reject_row(
                InvalidRow(imported_trace.location, limits.make_depth_limit_error())
            )
        except ReviewerError as error:
            self.summary_builder.reject_row(InvalidRow(imported_trace.location, error))
        else:
            self.buffered_traces.append((imported_trace, serialized_trace))
            self.buffered_bytes += len(serialized_trace.body)
        return (
            self.buffered_bytes >= _BYTES_PER_TRANSACTION or len(self.buffered_traces) >= ROWS_PER_STATEMENT
        )

    def flush(self) -> list[ImportedScore]:
        """Store the buffered traces, and return their scores with the final trace ids."""
        self.first_trace = self.first_trace or next(
            (imported_trace.trace for imported_trace, _ in self.buffered_traces), None
        )
        stored_traces = self.writer.find(serialized_trace.id for _, serialized_trace in self.buffered_traces)
        joined_ids = self._join_by_content(stored_traces) if self.has_earlier_traces else {}
        scores: list[ImportedScore] = []
        aliases: list[tuple[str, str]] = []
        for index, (imported_trace, serialized_trace) in enumerate(self.buffered_traces):
            trace_id: str | None
            if index in joined_ids:
                trace_id = joined_ids[index]
                self.summary_builder.summary.known_traces += 1
            elif serialized_trace.id in stored_traces or serialized_trace.id in self.new_traces:
                trace_id = self._resolve_id_collision(
                    imported_trace, serialized_trace, stored_traces.get(serialized_trace.id)
                )
            else:
                trace_id = self._add_new_trace(
                    imported_trace.trace, serialized_trace, imported_trace.location
                )
            if trace_id and (imported_trace.scores or imported_trace.aliases):
                scores += _bind_scores_to_trace(imported_trace, trace_id)
                aliases += [(alias, trace_id) for alias in imported_trace.aliases]
        self._write_new_traces(aliases)
        return scores

    def add_notices(self) -> None:
        """Add notices for the rows that joined no stored trace, and for metadata that was not stored."""
        summary = self.summary_builder.summary
        if (
            summary.known_traces
            and summary.traces
            and summary.labels + summary.verdicts + summary.kept_scores
        ):
            other_count = summary.traces - len(self.new_locations)
            locations = [*self.new_locations, *([f"and {other_count:,} more"] if other_count else [])]
            self.summary_builder.add_notice(
                f"{format_count(summary.traces, 'row')} did not match a stored trace, unlike the others, and"
                f" became new traces: {'; '.join(locations)}."
            )
        if self.unstored_keys:
            self.summary_builder.add_notice(
                "Not read where a row is about an earlier trace, which keeps its own metadata:"
                f" {', '.join(self.unstored_keys)}."
            )

    def _join_by_content(self, stored_traces: dict[str, StoredTrace]) -> dict[int, str]:
        """Return the id of the stored trace with the same content, by index, for table rows with unknown ids.

        A row with its own trace id joins only if it has scores and most rows do the same: then the file
        numbers its rows differently. Otherwise two traces with the same text are two traces.
        """
        joined_ids: dict[int, str] = {}
        renumbered_ids: dict[int, str] = {}
        for index, (imported_trace, serialized_trace) in enumerate(self.buffered_traces):
            is_joinable = imported_trace.scores or not imported_trace.id_is_stable
            if not (imported_trace.is_table_row and is_joinable) or serialized_trace.id in stored_traces:
                continue
            if trace_id := self._find_by_content(imported_trace, serialized_trace):
                has_own_id = imported_trace.id_is_stable and serialized_trace.id != compute_content_id(
                    imported_trace.trace
                )
                (renumbered_ids if has_own_id else joined_ids)[index] = trace_id
        if self.is_renumbered is None:
            self.is_renumbered = 2 * len(renumbered_ids) > len(self.buffered_traces)
        if self.is_renumbered and renumbered_ids:
            self.summary_builder.add_notice(_JOINED_BY_TEXT_NOTICE)
            joined_ids |= renumbered_ids
        return joined_ids

    def _find_by_content(
        self, imported_trace: ImportedTrace, serialized_trace: SerializedTrace
    ) -> str | None:
        """Return the id of the one earlier trace that has the content of `imported_trace`, or None."""
        trace = imported_trace.trace
        keys = self.keys_by_content.get(hash((serialized_trace.group_hash, serialized_trace.length)), ())
        matches = [
            stored
            for stored in (read_trace(self.writer.db, key) for key in keys[:_MAX_COMPARED_TRACE_COUNT])
            if not _describe_difference(stored, trace, compare_metadata=False)
        ]
        # Scores tolerate other metadata, such as the time of judging. A trace alone does not.
        if len(matches) > 1 or not imported_trace.scores:
            matches = [
                stored for stored in matches if not _describe_difference(stored, trace, compare_metadata=True)
            ]
        if len(matches) != 1:
            return None
        self._record_unstored_metadata(matches[0], trace)
        return matches[0].id

    @cached_property
    def keys_by_content(self) -> dict[int, tuple[int, ...]]:
        """The keys of the traces of earlier batches, by the hash of their input and answer length."""
        keys: dict[int, tuple[int, ...]] = {}
        for key, group_hash, length in iter_content_keys(self.writer.db):
            content_key = hash((group_hash, length))
            keys[content_key] = (*keys.get(content_key, ()), key)[:_MAX_COMPARED_TRACE_COUNT]
        return keys

    def _add_new_trace(self, trace: Trace, serialized_trace: SerializedTrace, location: str) -> str:
        self.new_traces[trace.id] = trace, serialized_trace
        if len(self.new_locations) < _MAX_LISTED_LOCATION_COUNT:
            self.new_locations.append(location)
        return trace.id

    def _write_new_traces(self, aliases: list[tuple[str, str]]) -> None:
        if self.new_traces:
            self.writer.add([serialized_trace for _, serialized_trace in self.new_traces.values()])
        if aliases:
            self.writer.flush()
            add_trace_aliases(self.writer.db, aliases, self.writer.batch_id)
        self.summary_builder.summary.traces += len(self.new_traces)
        self.buffered_traces, self.buffered_bytes, self.new_traces = [], 0, {}

    def _resolve_id_collision(
        self, imported_trace: ImportedTrace, serialized_trace: SerializedTrace, stored: StoredTrace | None
    ) -> str | None:
        """Return the id to use for a trace whose id already exists, or None if the trace is rejected.

        A duplicate keeps the id. A different trace gets the id `ID~HASH`, if its format allows ids to repeat.
        """
        trace, is_earlier = imported_trace.trace, self._is_from_earlier_batch(stored)
        existing_trace = read_trace(self.writer.db, stored.key) if stored else self.new_traces[trace.id][0]
        if existing_trace == trace:
            return self._record_duplicate(trace.id, stored)
        is_whole_row = imported_trace.is_table_row and not imported_trace.is_partial_row
        compare_metadata = imported_trace.id_is_unique and not imported_trace.is_partial_row
        difference = _describe_difference(existing_trace, trace, compare_metadata=compare_metadata)
        # Whole rows of one table are duplicates only if all their metadata is equal.
        differs_in_metadata = not difference and is_whole_row and _list_changed_keys(existing_trace, trace)
        variant_id = ""
        if not imported_trace.id_is_unique and (difference or differs_in_metadata):
            variant_id = self._choose_variant_id(
                trace, has_other_content=bool(difference), is_whole_row=is_whole_row
            )
            if (
                stored_variant := self.writer.find([variant_id]).get(variant_id)
            ) or variant_id in self.new_traces:
                return self._record_duplicate(variant_id, stored_variant)
        if not difference and (is_earlier or not differs_in_metadata):
            self._record_unstored_metadata(existing_trace, trace)
            return self._record_duplicate(trace.id, stored)
        if (
            is_earlier
            and imported_trace.is_table_row
            and imported_trace.scores
            and not imported_trace.id_is_unique
        ):
            if trace_id := self._find_by_content(imported_trace, serialized_trace):
                self.summary_builder.add_notice(_JOINED_BY_TEXT_NOTICE)
                return self._record_duplicate(trace_id, stored)
            if trace_id := self._find_requoted_trace(trace, existing_trace):
                self.summary_builder.add_notice(
                    f"{imported_trace.location} differs from the stored trace {trace_id!r}"
                    " only in quotes or whitespace, and joins it."
                )
                return self._record_duplicate(trace_id, stored)
        if imported_trace.id_is_unique or (
            imported_trace.id_is_stable and is_earlier and not self._read_earlier_namesakes(trace.id)
        ):
            error = _make_id_collision_error(trace.id, difference, is_earlier, self.summary_builder.mapping)
            self.summary_builder.reject_row(InvalidRow(imported_trace.location, error))
            return None
        self.summary_builder.add_notice(
            "Some ids are shared by different traces. The later ones got a suffix: ID~HASH."
        )
        variant = replace(trace, id=variant_id)
        return self._add_new_trace(variant, serialize_trace(variant), imported_trace.location)

    def _choose_variant_id(self, trace: Trace, has_other_content: bool, is_whole_row: bool) -> str:
        """Return `ID~HASH` with the hash of the content or, if that is not enough, of the metadata too."""
        content_id = compute_content_id(trace)
        content_variant_id = f"{trace.id}~{content_id[:ID_SUFFIX_LENGTH]}"
        metadata = sorted(
            (normalize_text(key), format_cell(value))
            for key, value in trace.metadata.items()
            if key != IMPORT_PROBABILITY_KEY
        )
        metadata_variant_id = f"{trace.id}~{hash_values(content_id, metadata)[:ID_SUFFIX_LENGTH]}"
        if not has_other_content:
            return metadata_variant_id
        stored = self.writer.find([content_variant_id, metadata_variant_id])
        if metadata_variant_id in stored or metadata_variant_id in self.new_traces:
            return metadata_variant_id
        if content_variant_id in self.new_traces:
            variant = self.new_traces[content_variant_id][0]
        elif content_variant_id in stored and not self._is_from_earlier_batch(stored[content_variant_id]):
            variant = read_trace(self.writer.db, stored[content_variant_id].key)
        else:
            return content_variant_id
        return (
            metadata_variant_id if is_whole_row and _list_changed_keys(variant, trace) else content_variant_id
        )

    def _read_earlier_namesakes(self, trace_id: str) -> list[Trace]:
        """Return the `ID~HASH` traces of earlier batches, which show that ids are not unique."""
        namesakes = find_namesakes(self.writer.db, {trace_id}).get(trace_id, [])
        return [
            read_trace(self.writer.db, stored.key)
            for _, stored in namesakes
            if self._is_from_earlier_batch(stored)
        ]

    def _find_requoted_trace(self, trace: Trace, existing_trace: Trace) -> str | None:
        """Return the one trace with the id of `trace` whose text differs only as spreadsheets alter text."""
        matches = [
            stored
            for stored in (existing_trace, *self._read_earlier_namesakes(trace.id))
            if _strip_formatting(stored) == _strip_formatting(trace)
            and not _list_changed_keys(stored, trace, _RUN_IDENTITY_KEYS)
        ]
        return matches[0].id if len(matches) == 1 else None

    def _record_unstored_metadata(self, stored: Trace, trace: Trace) -> None:
        new_keys = [
            key for key in trace.metadata if key not in stored.metadata and key != IMPORT_PROBABILITY_KEY
        ]
        self.unstored_keys |= dict.fromkeys((*_list_changed_keys(stored, trace), *new_keys))

    def _is_from_earlier_batch(self, stored: StoredTrace | None) -> bool:
        return stored is not None and stored.batch_id != self.writer.batch_id

    def _record_duplicate(self, trace_id: str, stored: StoredTrace | None) -> str:
        if self._is_from_earlier_batch(stored):
            self.summary_builder.summary.known_traces += 1
        else:
            self.summary_builder.summary.repeated_traces += 1
        return trace_id


def _bind_scores_to_trace(imported_trace: ImportedTrace, trace_id: str) -> Iterator[ImportedScore]:
    return (
        replace(score, trace=trace_id, place=score.place or imported_trace.location)
        for score in imported_trace.scores
    )


def _require_within_limits(trace: Trace, serialized_trace: SerializedTrace) -> None:
    if "\0" in trace.id:
        raise ReviewerError(f"The id {trace.id!r} contains a NUL character.", "Remove it.")
    if len(serialized_trace.body) > limits.MAX_TRACE_BYTES:
        raise limits.make_size_limit_error("This trace", limits.MAX_TRACE_BYTES)
    if trace.tools or trace.reference or len(serialized_trace.metadata) > limits.MAX_NESTING_DEPTH:
        limits.check_nesting_depth([trace.metadata, trace.tools, trace.reference])


def _describe_difference(stored: Trace, new: Trace, *, compare_metadata: bool) -> str:
    """Describe how `new` differs from `stored`, or return "" if they are the same trace.

    Metadata keys that only one has are ignored. Unless `compare_metadata` is true, only `_RUN_IDENTITY_KEYS`
    are compared.
    """
    if _get_content_fields(stored) != _get_content_fields(new):
        return "different content"
    changed_keys = _list_changed_keys(stored, new, None if compare_metadata else _RUN_IDENTITY_KEYS)
    return f"different content in its metadata {changed_keys[0]!r}" if changed_keys else ""


def _list_changed_keys(stored: Trace, new: Trace, keys: Iterable[str] | None = None) -> list[str]:
    """Return the metadata keys, among `keys` if given, that both traces have with different values."""
    shared_keys = stored.metadata.keys() & new.metadata.keys() - {IMPORT_PROBABILITY_KEY}
    return [
        key
        for key in sorted(shared_keys if keys is None else shared_keys.intersection(keys))
        if stored.metadata[key] != new.metadata[key]
        and format_cell(stored.metadata[key]).casefold() != format_cell(new.metadata[key]).casefold()
    ]


def _strip_formatting(trace: Trace) -> list[str]:
    texts = (*(message.content for message in trace.messages), trace.output, trace.output_a, trace.output_b)
    return [_FORMATTING_PATTERN.sub("", text or "") for text in texts]


def _make_id_collision_error(
    trace_id: str, difference: str, is_from_earlier_batch: bool, mapping: ColumnMapping
) -> MappingError:
    id_owner = "a stored trace" if is_from_earlier_batch else "an earlier row"
    return MappingError(
        f"The id {trace_id!r} belongs to {id_owner} with {difference}.",
        "Give this trace a unique id, or ignore the file's ids with --map id=.",
        [Candidate(mapping.add_fields(id=""), "traces are identified by their text")],
    )
