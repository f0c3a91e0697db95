"""Assess and resolve the effect of a criterion edit on existing labels."""

import time
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.label import Label
from reviewer.core.text import format_count, normalize_text
from reviewer.features.project.project import Project
from reviewer.store.labels import (
    add_criterion_equivalence,
    add_labels,
    count_labels_by_value,
    list_event_trace_keys,
    read_criterion_equivalences,
    read_criterion_versions,
    read_current_labels,
)

_LABELS_PER_TRANSACTION = 2000
_TRANSACTION_PAUSE_SECONDS = 0.01  # lets a blocked rater acquire the write lock


class CriterionEditImpact(Struct, frozen=True):
    """The number of current labels that were given under earlier versions of a criterion."""

    criterion: str
    predate_guidance: int = 0  # labels that still count, but predate a change of guidance, examples or scale
    predate_question: int = 0  # labels for an earlier question; trust is withheld while there are any
    earlier_questions: tuple[str, ...] = ()


def assess_criterion_edit(project: Project, criterion: Criterion) -> CriterionEditImpact:
    """Count the labels that predate the current guidance or question of `criterion`."""
    equivalent_questions = _find_equivalent_questions(project, criterion)
    predate_guidance_count = 0
    counts_by_question: dict[str, int] = {}
    for criterion_hash, version in read_criterion_versions(project.db).items():
        if version.name != criterion.name or criterion_hash == criterion.content_hash:
            continue
        label_count = sum(count_labels_by_value(project.db, criterion_hash).values())
        if normalize_text(version.question) in equivalent_questions:
            predate_guidance_count += label_count
        elif label_count:
            counts_by_question[version.question] = counts_by_question.get(version.question, 0) + label_count
    return CriterionEditImpact(
        criterion.name, predate_guidance_count, sum(counts_by_question.values()), tuple(counts_by_question)
    )


def count_orphaned_labels(project: Project) -> dict[str, int]:
    """Count the current labels of each criterion that was renamed or removed from the rubric."""
    label_counts: Counter[str] = Counter()
    for criterion_hash, version in read_criterion_versions(project.db).items():
        if version.name not in project.rubric.criteria:
            label_counts[version.name] += sum(count_labels_by_value(project.db, criterion_hash).values())
    return dict(+label_counts)


def describe_orphaned_labels(criterion_name: str, label_count: int) -> str:
    return (
        f"Not counted: {format_count(label_count, 'label')} of {criterion_name!r}, a criterion that"
        " rubric.toml no longer has. Restore that name to count them."
    )


def confirm_same_meaning(project: Project, criterion: Criterion) -> CriterionEditImpact:
    """Count labels for earlier questions as labels for the current one. Return the prior impact."""
    impact = assess_criterion_edit(project, criterion)
    with project.db.open_transaction():
        for question in impact.earlier_questions:
            add_criterion_equivalence(project.db, criterion.name, question, criterion.question)
    return impact


def retract_outdated_labels(project: Project, criterion: Criterion) -> CriterionEditImpact:
    """Retract the labels for earlier questions, so that raters label again. Return the prior impact.

    Labels are retracted in several transactions, between which raters can save. After an interruption, the
    remaining labels are still reported as outdated.
    """
    db, impact = project.db, assess_criterion_edit(project, criterion)
    outdated_hashes = {
        criterion_hash
        for criterion_hash, version in read_criterion_versions(db).items()
        if version.name == criterion.name and version.question in impact.earlier_questions
    }
    trace_keys = list_event_trace_keys(db, outdated_hashes)
    for start in range(0, len(trace_keys), _LABELS_PER_TRANSACTION):
        with db.open_transaction():
            labels = chain.from_iterable(
                read_current_labels(db, purpose=None, criterion_name=criterion.name, trace_key=trace_key)
                for trace_key in dict.fromkeys(trace_keys[start : start + _LABELS_PER_TRANSACTION])
            )
            add_labels(db, _make_retractions(label for label in labels if label.wording in outdated_hashes))
        time.sleep(_TRANSACTION_PAUSE_SECONDS)
    return impact


def _make_retractions(labels: Iterable[Label]) -> list[Label]:
    return [
        replace(
            label, value=None, skipped=False, action="retract", revision=label.revision + 1, at="", uid=""
        )
        for label in labels
        if label.value is not None or label.skipped
    ]


def _find_equivalent_questions(project: Project, criterion: Criterion) -> set[str]:
    """Return the normalized questions that are transitively equivalent to the current one."""
    links = [
        {normalize_text(earlier), normalize_text(later)}
        for earlier, later in read_criterion_equivalences(project.db, criterion.name)
    ]
    equivalent_questions = {normalize_text(criterion.question)}
    for _ in links:
        equivalent_questions = equivalent_questions.union(
            *(link for link in links if link & equivalent_questions)
        )
    return equivalent_questions
