"""Cluster disagreements by the comments and tags on their labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from textwrap import shorten

from msgspec import Struct

from reviewer.core.label import Label
from reviewer.features.tuning.models import ErrorCluster
lazy from reviewer.stats.clustering import assign_cluster_names

_MAX_CLUSTER_COUNT = 6
_MAX_QUOTES_PER_CLUSTER = 3
_WORD_PATTERN = r"\w\w+"


class ErrorExample(Struct, frozen=True):
    """A dev trace on which the judge disagrees with the gold label, or raters disagree with each other."""

    key: int
    id: str
    confusion: str
    labels: Sequence[Label]

    @property
    def comments(self) -> list[str]:
        """The non-empty comments on the labels, adjudicators' first."""
        sorted_labels = sorted(self.labels, key=lambda label: label.purpose != "adjudication")
        return [label.comment.strip() for label in sorted_labels if label.comment.strip()]

    @property
    def annotation_text(self) -> str:
        return " ".join([*self.comments, *(tag for label in self.labels for tag in label.tags)])


def cluster_errors(examples: Sequence[ErrorExample]) -> tuple[ErrorCluster, ...]:
    """Cluster `examples` by their annotation text, and return the clusters, largest first.

    Examples without annotation text are grouped by `confusion`. Those groups are dropped first when there
    are more than `_MAX_CLUSTER_COUNT` clusters.
    """
    examples_by_cluster: dict[str, list[ErrorExample]] = defaultdict(list)
    annotated_examples = [
        example for example in examples if re.search(_WORD_PATTERN, example.annotation_text)
    ]
    cluster_name_by_key = dict(
        zip(
            (example.key for example in annotated_examples),
            _assign_cluster_names(annotated_examples),
            strict=True,
        )
    )
    for example in examples:
        examples_by_cluster[cluster_name_by_key.get(example.key) or example.confusion].append(example)
    ranked_clusters = sorted(
        examples_by_cluster.items(),
        key=lambda cluster: (cluster[1][0].key not in cluster_name_by_key, -len(cluster[1])),
    )
    retained_clusters = sorted(ranked_clusters[:_MAX_CLUSTER_COUNT], key=lambda cluster: -len(cluster[1]))
    return tuple(_build_error_cluster(name, members) for name, members in retained_clusters)


def _assign_cluster_names(examples: Sequence[ErrorExample]) -> list[str]:
    if not examples:
        return []
    return assign_cluster_names([example.annotation_text for example in examples], _MAX_CLUSTER_COUNT - 1)


def _build_error_cluster(name: str, examples: Sequence[ErrorExample]) -> ErrorCluster:
    quotes = _sort_by_frequency(
        shorten(comment, 200, placeholder="…") for example in examples for comment in example.comments
    )
    confusion = _sort_by_frequency(example.confusion for example in examples)[0]
    return ErrorCluster(
        name, tuple(example.id for example in examples), confusion, tuple(quotes[:_MAX_QUOTES_PER_CLUSTER])
    )


def _sort_by_frequency(texts: Iterable[str]) -> list[str]:
    return [text for text, _ in Counter(texts).most_common()]


def select_examples_round_robin(
    clusters: Sequence[ErrorCluster], examples: Sequence[ErrorExample], max_count: int
) -> list[ErrorExample]:
    """Return up to `max_count` examples: the first of each cluster, then the second of each, and so on."""
    cluster_index_by_trace_id = {
        trace_id: index for index, cluster in enumerate(clusters) for trace_id in cluster.traces
    }
    counts_by_cluster, sort_keys = Counter[int](), {}
    for example in examples:
        cluster_index = cluster_index_by_trace_id.get(example.id, len(clusters))
        sort_keys[example.key] = (counts_by_cluster[cluster_index], cluster_index)
        counts_by_cluster[cluster_index] += 1
    return sorted(examples, key=lambda example: sort_keys[example.key])[:max_count]
