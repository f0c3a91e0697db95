"""List the traces on which a judge differs from gold.

This is the only code that shows gold beside a verdict. It returns the dev split only, and logs the access.
"""

from msgspec import Struct

from reviewer.core.label import Label
from reviewer.core.verdict import Verdict
from reviewer.features.gold.holdout import record_dev_access
from reviewer.features.gold.labels import GoldLabel, load_gold_labels
from reviewer.features.project.judge_versions import get_judge_versions
from reviewer.features.project.project import Project
from reviewer.store.labels import read_current_labels
from reviewer.store.verdicts import read_verdicts

type ConfusionCell = tuple[str, str]  # gold value, verdict value


class JudgeDisagreement(Struct, frozen=True):
    """One trace's gold value fractions, the judge's verdict and the raters' labels."""

    key: int
    id: str
    gold: dict[str, float]
    verdict: Verdict
    labels: tuple[Label, ...]  # ratings and adjudications


def list_judge_disagreements(
    project: Project, criterion: str, judge_name: str, cell: ConfusionCell | None = None
) -> list[JudgeDisagreement]:
    """Return the dev traces in one `cell` of the confusion matrix.

    By default, return all dev traces whose verdict failed or differs from gold. A dev access is logged if the
    result contains a disagreement.
    """
    rubric_criterion = project.rubric.get_criterion(criterion)
    version = get_judge_versions(project, judge_name, [criterion])[criterion].version
    verdicts = read_verdicts(project.db, version.id) if version else {}
    matches = [
        gold_label
        for gold_label in load_gold_labels(project, rubric_criterion)
        if gold_label.split == "dev"
        and gold_label.key in verdicts
        and _is_in_cell(cell, gold_label, verdicts[gold_label.key])
    ]
    if any(
        gold_label.value is None or gold_label.value != verdicts[gold_label.key].value
        for gold_label in matches
    ):
        record_dev_access(project, criterion, judge_name, " as ".join(cell or ()))
    labels_by_trace = read_labels_by_trace(project, criterion)
    return [
        JudgeDisagreement(
            gold_label.key,
            gold_label.id,
            gold_label.value_fractions,
            verdicts[gold_label.key],
            tuple(labels_by_trace[gold_label.key]),
        )
        for gold_label in matches
    ]


def _is_in_cell(cell: ConfusionCell | None, gold_label: GoldLabel, verdict: Verdict) -> bool:
    if cell is None:
        return verdict.failed or verdict.value != gold_label.value
    return cell[0] in gold_label.value_fractions and cell[1] == verdict.value


def read_labels_by_trace(project: Project, criterion_name: str) -> dict[int, list[Label]]:
    """Return, by trace key, the current ratings and adjudications that have a value or a comment.

    Skips are excluded: their reasons are no evidence about a trace.
    """
    labels: dict[int, list[Label]] = {}
    for label in read_current_labels(project.db, purpose=None, criterion_name=criterion_name):
        if (
            label.purpose in ("rating", "adjudication")
            and not label.skipped
            and (label.value is not None or label.comment)
        ):
            labels.setdefault(label.trace, []).append(label)
    return labels
