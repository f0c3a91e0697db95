"""Find the newly imported labels whose selection has to be declared."""

from msgspec import Struct

from reviewer.core.label import LabelSelection
from reviewer.features.project.project import Project
from reviewer.store.import_batches import count_labelled_traces, read_undeclared_labels
from reviewer.store.selections import add_selections

_MIN_FULL_COVERAGE = 0.95  # labels on this fraction of the pool represent it, however they were selected


class UndeclaredLabels(Struct, frozen=True):
    """Imported labels that cover part of the pool and have no selection."""

    trace_criteria: list[tuple[int, str]]
    pool_size: int

    @property
    def trace_count(self) -> int:
        return len({trace_key for trace_key, _ in self.trace_criteria})

    def declare_selection(self, project: Project, selection: LabelSelection) -> None:
        add_selections(project.db, self.trace_criteria, selection)


def find_undeclared_labels(project: Project, after_batch_id: int) -> UndeclaredLabels | None:
    """Return the labels stored after `after_batch_id` that need a selection, or None if there are none."""
    rows = read_undeclared_labels(project.db, after_batch_id)
    pool_sizes = {}
    for name in {name for _, name in rows} & project.rubric.criteria.keys():
        is_pair = project.rubric.criteria[name].is_pairwise
        labelled_count, pool_size = count_labelled_traces(project.db, name, is_pair)
        if labelled_count < _MIN_FULL_COVERAGE * pool_size:
            pool_sizes[name] = pool_size
    trace_criteria = [(trace_key, name) for trace_key, name in rows if name in pool_sizes]
    return UndeclaredLabels(trace_criteria, max(pool_sizes.values())) if trace_criteria else None
