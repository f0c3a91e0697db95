"""Builders that write small test projects directly to the store."""

from reviewer.core.label import Label
from reviewer.core.trace import Message, Trace
from reviewer.core.verdict import IMPORTED_FINGERPRINT, Verdict, make_failed_verdict
from reviewer.features.project.project import open_project
from reviewer.store.import_batches import open_import_batch
from reviewer.store.labels import add_criterion_versions, add_labels
from reviewer.store.samples import read_sampled_trace_keys
from reviewer.store.selections import add_selections
from reviewer.store.traces import add_traces, read_trace_keys
from reviewer.store.verdicts import add_verdicts, ensure_judge_version

RUBRIC = """
[criteria.correct]
kind = "binary"
question = "Is the answer right?"
values = ["fail", "pass"]
"""


def make_trace(index, **fields):
    defaults = {"messages": (Message("user", f"Question {index}"),), "output": f"Answer {index}."}
    return Trace(f"t{index}", **(defaults | fields))


def make_project(project_directory, rubric=RUBRIC, traces=10):
    """Create a project. `traces` is a count or a list of traces, whose keys start at 1."""
    project_directory.mkdir(parents=True, exist_ok=True)
    (project_directory / "rubric.toml").write_text(rubric, encoding="utf-8")
    project = open_project(project_directory, create=True)
    with open_import_batch(project.db, "test") as batch_id:
        add_traces(
            project.db,
            [make_trace(index) for index in range(traces)] if isinstance(traces, int) else traces,
            batch_id,
        )
    return project


def insert_labels(project, rater, values, criterion="correct", selection="random", batch_id=0, **fields):
    """Insert one label per trace, in import order. A value of None leaves that trace unlabelled.

    Traces that are in no sample are declared to have `selection`, or are left unknown if it is None.
    """
    definition = project.rubric.get_criterion(criterion)
    add_criterion_versions(project.db, [definition])
    pairs = zip(read_trace_keys(project.db).values(), values, strict=False)
    labels = [
        Label(key, rater, criterion, str(value), wording=definition.content_hash, **fields)
        for key, value in pairs
        if value is not None
    ]
    add_labels(project.db, labels, batch_id)
    if selection:
        unsampled_keys = {label.trace for label in labels} - read_sampled_trace_keys(project.db)
        add_selections(project.db, ((key, criterion) for key in unsampled_keys), selection)


def insert_verdicts(project, judge, values, criterion="correct", probe=""):
    """Insert one verdict per trace, in import order.

    Each of `values` is a scale value, a `Verdict`, "error" for a judge error, or None for no verdict.
    """

    def to_verdict(value):
        if isinstance(value, Verdict):
            return value
        return make_failed_verdict("error") if value == "error" else Verdict(str(value))

    version_id = ensure_judge_version(project.db, judge, criterion, IMPORTED_FINGERPRINT)
    pairs = zip(read_trace_keys(project.db).values(), values, strict=False)
    add_verdicts(
        project.db, version_id, [(key, to_verdict(value)) for key, value in pairs if value is not None], probe
    )
