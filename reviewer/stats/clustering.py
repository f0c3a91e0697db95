"""K-means clustering of texts. Importing this module loads scikit-learn."""

import re
import warnings
from collections.abc import Iterable, Sequence
from math import isqrt

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import (
    ENGLISH_STOP_WORDS,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)

from reviewer.stats.arrays import IntArray, compute_dense_ranks

_MAX_TRAINING_TEXTS = 5000
_WORDS_PER_CLUSTER_NAME = 3


def cluster_texts(texts: Iterable[str], max_cluster_count: int) -> IntArray:
    """Return a cluster code for each text, by k-means on TF-IDF vectors.

    There are fewer than `max_cluster_count` clusters if there are fewer distinct texts.
    """
    word_counts = HashingVectorizer(n_features=2**14, alternate_sign=False, norm=None).transform(texts)
    vectors = TfidfTransformer(sublinear_tf=True).fit_transform(word_counts)
    training_vectors = vectors[np.random.default_rng(0).permutation(vectors.shape[0])[:_MAX_TRAINING_TEXTS]]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(min(max_cluster_count, training_vectors.shape[0]), n_init=3, random_state=0).fit(
            training_vectors
        )
    return compute_dense_ranks(model.predict(vectors).astype(np.int64))


def assign_cluster_names(texts: Sequence[str], max_cluster_count: int) -> list[str]:
    """Cluster a few short texts, and return for each the highest-weighted keywords of its cluster.

    Every text must contain a word.
    """
    vectorizer = TfidfVectorizer(analyzer=_extract_keywords, binary=True)
    vectors = vectorizer.fit_transform(texts)
    distinct_count = len({frozenset(_extract_keywords(text)) for text in texts})
    model = KMeans(min(isqrt(len(texts)), distinct_count, max_cluster_count), n_init=5, random_state=0).fit(
        vectors
    )
    words = vectorizer.get_feature_names_out()
    names = [
        ", ".join(
            words[index]
            for index in np.argsort(-centroid, kind="stable")[:_WORDS_PER_CLUSTER_NAME]
            if centroid[index] > 1e-9
        )
        for centroid in model.cluster_centers_
    ]
    return [names[cluster] for cluster in model.labels_]


def _extract_keywords(text: str) -> list[str]:
    words = re.findall(r"\w\w+", text.casefold())
    return [word for word in words if word not in ENGLISH_STOP_WORDS] or words
