"""Serialize samples, label provenance and holdout accesses, so that a gold set gives its project's report."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.features.gold.holdout import read_effective_holdout_accesses
from reviewer.features.gold.provenance import ProvenanceState, dump_provenance, restore_provenance
from reviewer.features.gold.scored_versions import (
    ScoredVersionCounts,
    count_all_scored_versions,
    restore_scored_version_counts,
)
from reviewer.features.project.judge_versions import list_current_judges
from reviewer.features.project.project import Project
from reviewer.store.assignments import read_all_third_opinions
from reviewer.store.database import write_property
from reviewer.store.samples import (
    HoldoutAccess,
    StoredSample,
    add_holdout_access,
    add_sample,
    list_traces_after_imported_labels,
    read_samples,
    restore_traces_after_imported_labels,
)
from reviewer.store.traces import read_trace_ids, read_trace_keys
from reviewer.store.verdicts import read_judge_versions

_CORRUPT_DESIGN_REMEDY = "Export the gold set again, and keep its files together."


class _SamplingDesignState(Struct, frozen=True):
    """The serialized form, which identifies traces by id and judge versions by (judge, criterion)."""

    samples: list[StoredSample[str]] = []
    later_than_imported_labels: list[str] = []
    third_opinions: list[tuple[str, str]] = []
    looks: list[HoldoutAccess[tuple[str, str]]] = []
    provenance: ProvenanceState | None = None  # None in format 1
    scored_versions: dict[str, ScoredVersionCounts] = {}  # by criterion


def dump_sampling_design(project: Project) -> dict[str, Any]:
    """Return the project's samples, third-rater assignments and holdout accesses as JSON-compatible data."""
    db = project.db
    ids_by_key = read_trace_ids(db)
    names_by_version = {
        current_judge.version.id: (current_judge.judge, current_judge.criterion)
        for current_judge in list_current_judges(project)
        if current_judge.version
    }
    state = _SamplingDesignState(
        [_remap_sample_traces(sample, ids_by_key) for sample in read_samples(db)],
        sorted(ids_by_key[key] for key in list_traces_after_imported_labels(db)),
        sorted((ids_by_key[key], rater) for key, rater in read_all_third_opinions(project.db)),
        [
            _replace_earlier_versions(
                access,
                sorted(
                    names_by_version[version_id]
                    for version_id in access.earlier_versions
                    if version_id in names_by_version
                ),
            )
            for access in read_effective_holdout_accesses(project)
        ],
        dump_provenance(project),
        count_all_scored_versions(project),
    )
    return dict(msgspec.json.decode(msgspec.json.encode(state)))


def restore_sampling_design(project: Project, data: object) -> None:
    """Store `data` from `dump_sampling_design`. Call this after importing the traces, labels and verdicts.

    Raises ReviewerError if `data` is malformed or names an unknown trace.
    """
    db, keys_by_id = project.db, read_trace_keys(project.db)
    try:
        state = msgspec.convert(data, _SamplingDesignState)
        samples = [_validate_sample(_remap_sample_traces(sample, keys_by_id)) for sample in state.samples]
        later_keys = [keys_by_id[trace_id] for trace_id in state.later_than_imported_labels]
        third_opinions = [(keys_by_id[trace_id], rater) for trace_id, rater in state.third_opinions]
    except msgspec.ValidationError as error:
        raise ReviewerError(f"The sampling design is corrupt: {error}.", _CORRUPT_DESIGN_REMEDY) from error
    except KeyError as error:
        raise ReviewerError(
            f"The sampling design names an unknown trace, {error}.", _CORRUPT_DESIGN_REMEDY
        ) from error
    with db.open_transaction():
        for sample in samples:
            add_sample(db, sample)
        restore_traces_after_imported_labels(db, later_keys)
        write_property(db, "third_opinions", third_opinions)
        for access in state.looks:
            earlier_version_ids = [
                version.id
                for version in read_judge_versions(db)
                if (version.judge, version.criterion) in access.earlier_versions
            ]
            add_holdout_access(db, _replace_earlier_versions(access, earlier_version_ids))
        restore_provenance(db, state.provenance, keys_by_id)
    restore_scored_version_counts(project, state.scored_versions)


def _remap_sample_traces[SourceT, TargetT](
    sample: StoredSample[SourceT], trace_mapping: Mapping[SourceT, TargetT]
) -> StoredSample[TargetT]:
    strata = {name: [trace_mapping[trace] for trace in members] for name, members in sample.strata.items()}
    draws = [(trace_mapping[trace], stratum, probability) for trace, stratum, probability in sample.drawn]
    return StoredSample(sample.drawn_at, sample.seed, sample.design, strata, draws)


def _validate_sample(sample: StoredSample[int]) -> StoredSample[int]:
    drawn_keys = [key for key, _, _ in sample.drawn]
    population_keys = {key for members in sample.strata.values() for key in members}
    if (
        len(set(drawn_keys)) < len(drawn_keys)
        or (population_keys and not population_keys.issuperset(drawn_keys))
        or abs(sample.seed) >= 2**63
    ):
        raise ReviewerError(
            "The sampling design is corrupt: a sample has an invalid seed, a duplicate trace"
            " or a trace outside its strata.",
            _CORRUPT_DESIGN_REMEDY,
        )
    return sample


def _replace_earlier_versions[TargetT](
    access: HoldoutAccess[Any], versions: list[TargetT]
) -> HoldoutAccess[TargetT]:
    return replace(access, earlier_versions=versions)
