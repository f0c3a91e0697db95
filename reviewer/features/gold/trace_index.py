"""Traces as array rows, with the groups of traces that are not independent.

Traces that share a prompt, a conversation, a task or a value of `[trust] group_by` form one group. A group is
resampled as a unit, and lies on one side of the dev/test split.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from msgspec.structs import replace

from reviewer.core.hashing import hash_values
from reviewer.core.signals import get_conversation_id
from reviewer.core.trace import IMPORT_PROBABILITY_KEY, TraceSummary
from reviewer.stats.arrays import (
    MISSING_CODE,
    BoolArray,
    FloatArray,
    IntArray,
    compute_dense_ranks,
    encode_names,
)
from reviewer.stats.stratification import SamplingRound
lazy from reviewer.config.rubric import TrustThresholds
lazy from reviewer.features.project.project import Project
lazy from reviewer.store.query_cache import get_cached_result, read_cached_trace_summaries
lazy from reviewer.store.samples import StoredSample, read_holdout_accesses, read_split_groups

_TASK_KEYS = ("task", "task_id")
_MAX_CATEGORY_COUNT = 9
_MIN_PROMPTS_PER_CATEGORY = 10  # on average


class TraceIndex:
    """Traces sorted by id, so that results do not depend on import order.

    `groups` holds the group codes. The `group` of each summary is the name whose hash decides its split,
    which is the same throughout a group unless the split was stored before the group was merged.
    """

    def __init__(
        self, summaries: Sequence[TraceSummary], groups: IntArray, grouped_by: tuple[str, ...] = ()
    ) -> None:
        order = sorted(range(len(summaries)), key=[summary.id for summary in summaries].__getitem__)
        self.summaries = [summaries[index] for index in order]
        self.keys = np.array([summary.key for summary in self.summaries], np.int64)
        self.groups = compute_dense_ranks(groups[order])
        self.grouped_by = grouped_by  # the metadata keys that joined traces with different prompts

    def filter_pairs(self, is_pair: bool) -> TraceIndex:
        """Return the index of the pairs if `is_pair`, else of the single traces."""
        rows = [row for row, summary in enumerate(self.summaries) if summary.is_pair == is_pair]
        if len(rows) == len(self.summaries):
            return self
        return TraceIndex([self.summaries[row] for row in rows], self.groups[rows], self.grouped_by)

    def build_column(self, keys: Sequence[int], values: IntArray | int) -> IntArray:
        """Return a column with `values` at the traces in `keys`, and `MISSING_CODE` elsewhere."""
        values_by_key = np.full(max(int(self.keys.max(initial=0)), max(keys, default=0)) + 1, MISSING_CODE)
        values_by_key[np.array(keys, np.int64)] = values
        return values_by_key[self.keys]

    def build_mask(self, keys: Iterable[int]) -> BoolArray:
        return self.build_column(list(keys), 1) > 0

    def build_stratum_column(self, keys_by_stratum: Mapping[str, Sequence[int]]) -> IntArray:
        """Return the index of each trace's stratum, or `MISSING_CODE` if it is in none."""
        sizes = [len(keys) for keys in keys_by_stratum.values()]
        return self.build_column(
            list(chain.from_iterable(keys_by_stratum.values())), np.repeat(np.arange(len(sizes)), sizes)
        )

    def build_sampling_round(self, sample: StoredSample[int]) -> SamplingRound:
        """Convert `sample` to arrays. Traces with no inclusion probability do not count as drawn.

        Strata are numbered by their first trace, so that no result depends on their names.
        """
        drawn_mask = self.build_mask(key for key, _, probability in sample.drawn if probability is not None)
        codes, names = self.build_stratum_column(sample.strata), list(sample.strata)
        ordered_codes = list(dict.fromkeys(codes[codes >= 0].tolist()))
        ranks = np.full(len(names) + 1, MISSING_CODE)
        ranks[ordered_codes] = np.arange(len(ordered_codes))
        return SamplingRound(ranks[codes], drawn_mask, [names[code] for code in ordered_codes])

    @cached_property
    def import_probabilities(self) -> FloatArray:
        """The probability with which `import --sample` kept each trace; 1 for a complete import."""
        values = [summary.metadata.get(IMPORT_PROBABILITY_KEY) for summary in self.summaries]
        if not any(values):
            return np.ones(len(values))
        return np.array([value if isinstance(value, float) and 0 < value < 1 else 1.0 for value in values])


def load_trace_index(project: Project, is_pair: bool | None = None) -> TraceIndex:
    """Return the index of the project's pairs or single traces, or of both if `is_pair` is None."""
    db, trust = project.db, project.rubric.trust
    return get_cached_result(
        db,
        ("trace index", trust.group_by, trust.ungrouped_keys, is_pair),
        lambda: (
            _build_trace_index(project)
            if is_pair is None
            else load_trace_index(project).filter_pairs(is_pair)
        ),
    )


def is_test_group(group: str) -> bool:
    """Return whether the hash of `group` puts it in the test split."""
    return bool(int(hash_values("split", group), 16) % 2)


def _build_trace_index(project: Project) -> TraceIndex:
    summaries = read_cached_trace_summaries(project.db)
    prompt_codes, prompt_hashes = encode_names([summary.group for summary in summaries])
    link_columns = _encode_link_columns(summaries, project.rubric.trust)
    groups = merge_linked_groups(prompt_codes, link_columns.values())
    grouped_by = tuple(
        name
        for name, column in link_columns.items()
        if (merge_linked_groups(prompt_codes, [column]) != prompt_codes).any()
    )
    stored_groups = read_split_groups(project.db)
    if grouped_by or stored_groups:
        names = dict(enumerate(prompt_hashes)) | _select_stored_group_names(
            project, summaries, groups, stored_groups
        )
        split_groups = (
            stored_groups.get(summary.key) or names[code]
            for summary, code in zip(summaries, groups.tolist(), strict=True)
        )
        summaries = tuple(
            summary if summary.group == group else replace(summary, group=group)
            for summary, group in zip(summaries, split_groups, strict=True)
        )
    return TraceIndex(summaries, groups, grouped_by)


def _select_stored_group_names(
    project: Project, summaries: Sequence[TraceSummary], groups: IntArray, stored_groups: Mapping[int, str]
) -> dict[int, str]:
    """Return, by group code, the stored name that new members inherit: that of a dev member, if any."""
    leaked_groups = {group for access in read_holdout_accesses(project.db) for group in access.spent_groups}
    candidates: dict[int, set[str]] = {}
    for summary, code in zip(summaries, groups.tolist(), strict=True):
        if name := stored_groups.get(summary.key):
            candidates.setdefault(code, set()).add(name)
    return {
        code: names.pop()
        if len(names) == 1
        else min(names, key=lambda name: (name not in leaked_groups, is_test_group(name), name))
        for code, names in candidates.items()
    }


def _encode_link_columns(summaries: Sequence[TraceSummary], trust: TrustThresholds) -> dict[str, IntArray]:
    """Return a code column for each metadata key that links traces, with `MISSING_CODE` for no value."""
    present_keys = set(chain.from_iterable(summary.metadata for summary in summaries))
    link_keys = (
        key
        for key in present_keys
        if key == trust.group_by
        or (key not in trust.ungrouped_keys and (key in _TASK_KEYS or get_conversation_id({key: key})))
    )
    columns = {}
    for key in sorted(link_keys):
        values = (summary.metadata.get(key) for summary in summaries)
        codes, names = encode_names(["" if value is None else str(value).strip() for value in values])
        if key != "task" or key == trust.group_by or not _is_task_category(summaries, names):
            columns[key] = codes if names[0] else codes - 1
    return columns


def _is_task_category(summaries: Sequence[TraceSummary], task_names: Sequence[str]) -> bool:
    """Return whether `task_names` are a few categories, such as "summarization", instead of task ids."""
    names = list(filter(None, task_names))
    if len(names) > _MAX_CATEGORY_COUNT or any(name[-1].isdigit() for name in names):
        return False
    prompts = {summary.group for summary in summaries if summary.metadata.get("task")}
    return len(prompts) >= _MIN_PROMPTS_PER_CATEGORY * len(names)


def merge_linked_groups(groups: IntArray, link_columns: Iterable[IntArray]) -> IntArray:
    """Join the `groups` that share a non-negative code in a link column, transitively.

    Returns, for each trace, the smallest group code in its connected component.
    """
    roots = np.arange(groups.max(initial=-1) + 1)
    for column in link_columns:
        linked_groups, link_codes = groups[column >= 0], column[column >= 0]
        representatives = np.zeros(column.max(initial=-1) + 1, np.int64)
        representatives[link_codes] = linked_groups
        edges = np.stack([linked_groups, representatives[link_codes]])
        while np.ptp(edge_roots := roots[edges], axis=0).any():
            np.minimum.at(roots, edge_roots.max(0), edge_roots.min(0))
            while (roots[roots] != roots).any():
                roots = roots[roots]
    return roots[groups]
