"""Rank gold labels by how likely they are to be wrong, and store corrections."""

from collections.abc import Sequence

from reviewer.core.criterion import Criterion
from reviewer.core.label import Label, normalize_rater_names
from reviewer.features.gold.labels import GoldLabel
from reviewer.features.project.judge_versions import list_current_judges
from reviewer.features.project.project import Project
from reviewer.features.tuning.panel_verdicts import VerdictsByJudge
from reviewer.store.assignments import list_raters
from reviewer.store.labels import add_criterion_versions, add_labels, read_current_labels
from reviewer.store.verdicts import read_verdicts
lazy from reviewer.features.tuning.panel_fitting import compute_label_error_scores


def rank_label_errors(
    project: Project, criterion: Criterion, gold_labels: Sequence[GoldLabel], fallback: VerdictsByJudge
) -> list[GoldLabel]:
    """Return `gold_labels`, the likeliest error first, according to a blend of all current judges.

    Panels are left out, because their members count already. `fallback` is used if no judge remains.
    """
    verdicts_by_judge = {
        judge.judge: read_verdicts(project.db, judge.version.id)
        for judge in list_current_judges(project)
        if judge.criterion == criterion.name
        and judge.version
        and not ((settings := project.rubric.judges.get(judge.judge)) and settings.panel_settings)
    }
    if len(gold_labels) < 2:
        return list(gold_labels)
    scores = compute_label_error_scores(criterion, gold_labels, verdicts_by_judge or fallback)
    return [gold_labels[index] for index in (-scores).argsort(kind="stable")]


def correct_gold(
    project: Project, criterion_name: str, trace_key: int, value: str, author: str, reason: str
) -> None:
    """Store `value` as a non-blind adjudication, which changes gold but enters no trust decision."""
    criterion = project.rubric.get_criterion(criterion_name)
    [rater] = normalize_rater_names([author], list_raters(project.db))
    with project.db.open_transaction():
        earlier_labels = read_current_labels(
            project.db,
            purpose="adjudication",
            criterion_name=criterion.name,
            rater=rater,
            trace_key=trace_key,
        )
        correction = Label(
            trace_key,
            rater,
            criterion.name,
            criterion.require(value),
            "adjudication",
            comment=reason.strip(),
            blind=False,
            wording=criterion.content_hash,
            revision=max((label.revision for label in earlier_labels), default=0) + 1,
        )
        add_criterion_versions(project.db, [criterion])
        add_labels(project.db, [correction])
