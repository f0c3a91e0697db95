"""Find the stored trace that the id of a score refers to. An id that names several traces is an error."""

import re
from collections import Counter
from pathlib import PurePath

from msgspec.structs import replace

from reviewer.core.hashing import hash_values
from reviewer.core.text import format_count
from reviewer.formats.records import ImportedScore
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.remedies import Candidate, MappingError
from reviewer.store.database import Database
from reviewer.store.import_batches import (
    StoredTrace,
    find_stored_traces,
    find_suffixed_traces,
    iter_content_keys,
    read_batch_sources,
    resolve_trace_aliases,
)
from reviewer.store.traces import read_trace

type TraceMatch = tuple[str, StoredTrace]
"""(trace id, stored trace)"""

ID_SUFFIX_LENGTH = 10
_SUFFIXED_ID_PATTERN = re.compile(rf"(.*)~[0-9a-f]{{{ID_SUFFIX_LENGTH}}}", re.DOTALL)
_MAX_LISTED_ID_COUNT = 5
_MAX_QUOTED_LENGTH = 60


def has_id_suffix(trace_id: str) -> bool:
    """Return whether `trace_id` is `ID~HASH`, the id of a trace whose own id was taken."""
    return "~" in trace_id and bool(_SUFFIXED_ID_PATTERN.fullmatch(trace_id))


def describe_trace_key(score: ImportedScore) -> str:
    """Return what `score` identifies its trace by, such as `id 't1'`."""
    return f"input {score.input_text[:_MAX_QUOTED_LENGTH]!r}" if score.input_text else f"id {score.trace!r}"


def find_traces(db: Database, ids_or_aliases: set[str]) -> dict[str, TraceMatch]:
    """Return the trace that has each of `ids_or_aliases` as its exact id or alias."""
    stored_traces = find_stored_traces(db, ids_or_aliases)
    aliases = resolve_trace_aliases(db, ids_or_aliases - stored_traces.keys())
    stored_traces |= find_stored_traces(db, aliases.values())
    trace_ids = {name: aliases.get(name, name) for name in ids_or_aliases}
    return {
        name: (trace_id, stored_traces[trace_id])
        for name, trace_id in trace_ids.items()
        if trace_id in stored_traces
    }


def find_namesakes(db: Database, trace_ids: set[str]) -> dict[str, list[TraceMatch]]:
    """Return the `ID~HASH` traces of each of `trace_ids` that has any."""
    namesakes: dict[str, list[TraceMatch]] = {}
    for trace_id, stored_trace in find_suffixed_traces(db, trace_ids).items():
        if match := _SUFFIXED_ID_PATTERN.fullmatch(trace_id):
            namesakes.setdefault(match[1], []).append((trace_id, stored_trace))
    return namesakes


class InputIndex:
    """An index of the stored traces by their input text, for scores that have no trace id."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.keys_by_group: dict[str, list[int]] = {}
        for key, group_hash, _ in iter_content_keys(db):
            self.keys_by_group.setdefault(group_hash, []).append(key)

    def find_traces(self, input_text: str) -> list[TraceMatch]:
        """Return the traces whose only user message is `input_text`, with or without its outer whitespace."""
        keys = self.keys_by_group.get(hash_values([input_text])) or self.keys_by_group.get(
            hash_values([input_text.strip()]), []
        )
        return list(find_stored_traces(self.db, [read_trace(self.db, key).id for key in keys]).items())


class RunChooser:
    """A selector of one among the traces that share an id, by the file that each was imported from."""

    def __init__(self, db: Database, mapping: ColumnMapping, batch_id: int) -> None:
        self.mapping = mapping
        self.batch_id = batch_id
        sources = read_batch_sources(db)
        source_counts = Counter(sources.values())
        self.run_names = {
            run_id: source if source_counts[source] == 1 else f"{source}#{run_id}"
            for run_id, source in sources.items()
        }

    def choose_trace(self, score: ImportedScore, matches: list[TraceMatch]) -> TraceMatch:
        """Return the one of `matches` from the file of `mapping.run`, or from the file being imported."""
        chosen_matches = [match for match in matches if self._is_chosen_run(match[1].batch_id)]
        if len(chosen_matches) == 1:
            return chosen_matches[0]
        run_counts = Counter(self.run_names[trace.batch_id] for _, trace in matches)
        full_ids = ", ".join(match_id for match_id, _ in matches[:_MAX_LISTED_ID_COUNT])
        runs = [name for name, count in run_counts.items() if count == 1]
        raise MappingError(
            f"The {describe_trace_key(score)} is ambiguous: it names {format_count(len(matches), 'trace')},"
            f" from {' and '.join(run_counts)}.",
            ("Choose the run with --run FILE, or add" if runs else "Add")
            + f" the input and output columns, or use the full ids ({full_ids}).",
            [Candidate(replace(self.mapping, run=name), f"the ids refer to {name}") for name in runs],
        )

    def _is_chosen_run(self, batch_id: int) -> bool:
        if not self.mapping.run:
            return batch_id == self.batch_id
        run_path, requested_path = PurePath(self.run_names[batch_id]), PurePath(self.mapping.run)
        if str(requested_path) in self.run_names.values():
            return run_path == requested_path
        return requested_path.name in (run_path.name, run_path.stem)
