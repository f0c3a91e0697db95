"""The label provenance that a gold set carries besides its labels and samples."""

from collections.abc import Mapping
from typing import Literal, get_args

from msgspec import Struct

from reviewer.core.errors import ReviewerError
from reviewer.core.label import Label, LabelSelection
from reviewer.features.gold.dataset import DatasetLoader
from reviewer.features.project.project import Project
from reviewer.store import selections
from reviewer.store.database import Database
from reviewer.store.exposures import Exposure, add_exposures, read_exposures
from reviewer.store.labels import add_labels, read_criterion_versions, read_superseded_blind_labels
from reviewer.store.samples import add_split_groups, read_split_groups, restore_format_1_split_groups
from reviewer.store.traces import read_trace_ids

type VerdictWeighting = tuple[str, dict[str, list[str]]]  # judge names, and trace ids by stratum


class SupersededLabel(Struct, frozen=True):
    """A blind label that estimates use in place of its rater's current label, which is not blind."""

    trace_id: str
    rater: str
    criterion: str
    purpose: Literal["rating", "adjudication"]
    value: str
    wording: str
    at: str


class ProvenanceState(Struct, frozen=True):
    """The serialized provenance, which identifies traces by id."""

    selections: dict[str, dict[LabelSelection, list[str]]] = {}  # by criterion
    # By criterion. The verdicts behind these strata may belong to a judge version that is not exported.
    verdict_strata: dict[str, VerdictWeighting] = {}
    superseded_labels: list[SupersededLabel] = []
    split_groups: dict[str, str] = {}
    exposures: list[Exposure[str]] = []


def dump_provenance(project: Project) -> ProvenanceState:
    db, ids_by_key = project.db, read_trace_ids(project.db)
    ids_by_selection = {
        name: {
            selection: sorted(ids_by_key[key] for key in keys)
            for selection in get_args(LabelSelection)
            if (keys := selections.read_selected_traces(db, name, selection))
        }
        for name in project.rubric.criteria
    }
    return ProvenanceState(
        ids_by_selection,
        {
            name: weighting
            for name, trace_ids in ids_by_selection.items()
            if "random" in trace_ids and (weighting := _dump_verdict_weighting(project, name))
        },
        [
            SupersededLabel(
                ids_by_key[label.trace], label.rater, label.criterion,
                "rating" if label.purpose == "rating" else "adjudication", label.value or "", label.wording,
                label.at,
            )
            for label in read_superseded_blind_labels(db)
        ],
        dict(sorted((ids_by_key[key], group) for key, group in read_split_groups(db).items())),
        [
            Exposure(exposure.person, ids_by_key[exposure.trace], exposure.at, exposure.saw_verdict)
            for exposure in read_exposures(db)
        ],
    )  # fmt: skip


def _dump_verdict_weighting(project: Project, criterion_name: str) -> VerdictWeighting | None:
    loader, criterion = DatasetLoader(project), project.rubric.criteria[criterion_name]
    dataset = loader.load_dataset(criterion)
    design = dataset.selection
    if not design.weighted_by:
        return None
    imported_round = dataset.sampling_rounds[-1]
    ids_by_stratum: dict[str, list[str]] = {name: [] for name in imported_round.stratum_names}
    for trace, code in zip(loader.get_trace_index(criterion).summaries, imported_round.strata, strict=True):
        if code >= 0:
            ids_by_stratum[imported_round.stratum_names[code]].append(trace.id)
    return ", ".join(design.weighted_by), ids_by_stratum


def restore_provenance(db: Database, state: ProvenanceState | None, keys_by_id: Mapping[str, int]) -> None:
    """Store `state`, or what format 1 implies if it is None. Call this after restoring samples and accesses.

    Raises ReviewerError if `state` names an unknown trace or criterion version.
    """
    if state is None:
        restore_format_1_split_groups(db)
        return
    try:
        _store_provenance(db, state, keys_by_id)
    except KeyError as error:
        raise ReviewerError(
            f"The label provenance names an unknown trace or criterion version, {error}.",
            "Export the gold set again, and keep its files together.",
        ) from error


def _store_provenance(db: Database, state: ProvenanceState, keys_by_id: Mapping[str, int]) -> None:
    for name, ids_by_selection in state.selections.items():
        for selection, trace_ids in ids_by_selection.items():
            selections.add_selections(db, [(keys_by_id[trace_id], name) for trace_id in trace_ids], selection)
    selections.write_selection_strata(
        db,
        {
            name: (judges, {stratum: [keys_by_id[id_] for id_ in ids] for stratum, ids in strata.items()})
            for name, (judges, strata) in state.verdict_strata.items()
        },
    )
    criteria_by_hash = read_criterion_versions(db)
    # With revision 0, the label in labels.csv remains the current one.
    labels = [
        Label(
            keys_by_id[label.trace_id], label.rater, criteria_by_hash[label.wording].name, label.value,
            label.purpose, "import", wording=label.wording, revision=0, at=label.at,
        )
        for label in state.superseded_labels
    ]  # fmt: skip
    add_labels(db, labels)
    add_split_groups(db, [(keys_by_id[trace_id], group) for trace_id, group in state.split_groups.items()])
    add_exposures(
        db,
        [
            Exposure(exposure.person, keys_by_id[exposure.trace], exposure.at, exposure.saw_verdict)
            for exposure in state.exposures
        ],
    )
