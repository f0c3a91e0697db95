"""Draw a uniform sample of traces while they are read."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count

from msgspec.structs import replace

from reviewer.core.hashing import hash_values
from reviewer.core.trace import IMPORT_PROBABILITY_KEY
from reviewer.features.importing.models import FileSummaryBuilder, ImportSampleInfo
from reviewer.features.importing.traces import compute_content_id
from reviewer.formats.records import ImportedTrace, ImportRecord


class ReservoirSampler:
    """A uniform sample of `size` traces from a stream. Only the sampled traces are held in memory.

    It retains the traces with the lowest seeded hashes, so the sample is independent of row order, and the
    rows of one trace are retained or evicted together.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.size = size
        self.seed = seed
        self.priority_heap: list[int] = []  # negated hashes, so the root is the next to be evicted
        self.rows_by_priority: dict[int, list[tuple[int, int, ImportedTrace]]] = {}
        self.seen_row_count = 0
        self.sequence_numbers = count()
        self.files: list[tuple[FileSummaryBuilder, list[ImportRecord]]] = []

    def add_records(self, summary_builder: FileSummaryBuilder, records: Iterable[ImportRecord]) -> None:
        """Sample the traces of one file, and retain all its other records."""
        other_records: list[ImportRecord] = []
        for record in records:
            if isinstance(record, ImportedTrace):
                self._sample_trace(record)
            else:
                other_records.append(record)
        self.files.append((summary_builder, other_records))

    def _sample_trace(self, imported_trace: ImportedTrace) -> None:
        self.seen_row_count += 1
        identity = (
            imported_trace.trace.id
            if imported_trace.id_is_unique and imported_trace.trace.id
            else (imported_trace.trace.id, compute_content_id(imported_trace.trace))
        )
        priority = -int(hash_values(self.seed, identity), 16)
        if priority not in self.rows_by_priority:
            if len(self.priority_heap) < self.size:
                heapq.heappush(self.priority_heap, priority)
            elif priority > self.priority_heap[0]:
                del self.rows_by_priority[heapq.heapreplace(self.priority_heap, priority)]
            else:
                return
        self.rows_by_priority.setdefault(priority, []).append(
            (len(self.files), next(self.sequence_numbers), imported_trace)
        )

    @property
    def sample_info(self) -> ImportSampleInfo:
        """The population size and inclusion probability.

        If traces span several rows, the size is estimated from the rows per sampled trace.
        """
        probability = (
            sum(map(len, self.rows_by_priority.values())) / self.seen_row_count
            if self.seen_row_count
            else 1.0
        )
        return ImportSampleInfo(round(len(self.rows_by_priority) / probability), probability)

    def iter_sampled_files(self) -> Iterator[tuple[FileSummaryBuilder, list[ImportRecord]]]:
        """Return each file's summary builder with its sampled traces, in input order, and its other records.

        Each trace has the inclusion probability in its metadata.
        """
        sample_metadata = {IMPORT_PROBABILITY_KEY: self.sample_info.probability}
        traces_by_file: list[list[ImportRecord]] = [[] for _ in self.files]
        for file_index, _, imported_trace in sorted(
            row for rows in self.rows_by_priority.values() for row in rows
        ):
            traces_by_file[file_index].append(
                replace(
                    imported_trace,
                    trace=replace(
                        imported_trace.trace, metadata=imported_trace.trace.metadata | sample_metadata
                    ),
                )
            )
        return (
            (summary_builder, sampled_traces + other_records)
            for (summary_builder, other_records), sampled_traces in zip(
                self.files, traces_by_file, strict=True
            )
        )
