"""Entry points that build a report, from a project or from in-memory columns."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from reviewer.config.rubric import DEFAULT_MIN_KAPPA, TrustThresholds
from reviewer.core.criterion import Criterion
from reviewer.core.errors import make_unknown_name_error
from reviewer.core.label import LabelSelection
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.features.gold.dataset import (
    DatasetLoader,
    JudgeVerdictArray,
    encode_values,
)
from reviewer.features.gold.sheet_dataset import apply_sheet_selection, build_uniform_dataset
from reviewer.features.report.criterion_report import build_criterion_report
from reviewer.features.report.models import CriterionReport, ProjectReport, Report
from reviewer.features.report.options import DEFAULT_EPSILON, ReportOptions
from reviewer.stats.arrays import MISSING_CODE, encode_names, index_unique_rows
lazy from reviewer.features.gold.scored_versions import count_scored_versions
lazy from reviewer.features.importing.models import ImportResult
lazy from reviewer.features.importing.scores import resolve_pending_scores
lazy from reviewer.features.importing.views import render_import_result
lazy from reviewer.features.project.judge_versions import CurrentJudge
lazy from reviewer.features.project.project import Project
lazy from reviewer.features.report.judge_verdicts import load_judge_verdict_array, record_test_evaluations
lazy from reviewer.features.report.supplements import (
    build_judge_supplements,
    list_reported_judges,
    list_requested_judges,
)
lazy from reviewer.features.stability.evidence import get_current_probe_results
lazy from reviewer.features.stability.models import CriterionProbeResults
lazy from reviewer.store.assignments import list_raters
lazy from reviewer.store.import_batches import count_pending_scores_by_name

type RatingsByName = Mapping[str, Sequence[str | None]]


def build_project_report(
    project: Project,
    *,
    criteria: Sequence[str] = (),
    judges: Sequence[str] = (),
    epsilon: float = DEFAULT_EPSILON,
    detail: bool = False,
    by: Sequence[str] = (),
    progress: ProgressCallback = ignore_progress,
) -> ProjectReport:
    """Build the report that every front end shows, for the named `criteria` and `judges` or for all.

    Pending imported scores that now match a criterion are stored first, so that they count. `by` names
    metadata keys to slice by, and `epsilon` is the alt-test's margin.
    """
    resolved_scores = resolve_pending_scores(project) if count_pending_scores_by_name(project.db) else None
    report = build_report(
        project,
        criteria=criteria,
        judges=judges,
        epsilon=epsilon,
        detail=detail,
        slice_keys=by,
        progress=progress,
    )
    notices = list(render_import_result(ImportResult([resolved_scores], []))) if resolved_scores else []
    if pending_names := count_pending_scores_by_name(project.db):
        notices.append(
            f"Pending scores that match no criterion are excluded: {', '.join(pending_names)}."
            f" `{NextAction('import')}` with no file says how to use them."
        )
    if (excluded := project.rubric.trust.exclude_raters) and (
        unknown_names := sorted(set(excluded).difference(list_raters(project.db)))
    ):
        notices.append(f"exclude_raters in rubric.toml matches no rater: {', '.join(unknown_names)}.")
    return ProjectReport(report, build_judge_supplements(project, report), tuple(notices))


def build_report(
    project: Project,
    *,
    criteria: Sequence[str] = (),
    judges: Sequence[str] = (),
    epsilon: float = DEFAULT_EPSILON,
    detail: bool = False,
    slice_keys: Sequence[str] = (),
    progress: ProgressCallback = ignore_progress,
) -> Report:
    """Build the report for the named `criteria` and `judges`, or for all, and log its test-split evaluations.

    A judge may be a numbered version, such as `prod@1`. Every slice of the metadata keys in `slice_keys` is
    reported, however small, and they imply `detail`. Raises ReviewerError for an unknown criterion, judge or
    metadata key.
    """
    rubric = project.rubric
    loader = DatasetLoader(project)
    requested_judges = list_requested_judges(project, judges)
    requested_criteria = [rubric.get_criterion(name) for name in criteria or rubric.criteria]
    _require_known_names(
        "metadata key",
        slice_keys,
        (
            key
            for criterion in requested_criteria
            for summary in loader.get_trace_index(criterion).summaries
            for key in summary.metadata
        ),
    )
    reports_by_criterion = {}
    for completed_count, criterion in enumerate(requested_criteria):
        progress("Measuring agreement", completed_count, len(requested_criteria))
        include_detail = detail or bool(slice_keys)
        dataset = loader.load_dataset(criterion, include_activity=include_detail)
        verdict_arrays = [
            load_judge_verdict_array(loader, criterion, current_judge)
            for current_judge in requested_judges
            if current_judge.criterion == criterion.name
        ]
        options = ReportOptions(
            trust=rubric.trust,
            epsilon=epsilon,
            include_detail=include_detail,
            slice_keys=slice_keys,
            scored_version_count=max(count_scored_versions(loader, dataset), 1),
            test_scored_version_count=max(count_scored_versions(loader, dataset, is_test_only=True), 1)
            if any(judge.is_test_only for judge in verdict_arrays)
            else 1,
        )
        reports_by_criterion[criterion.name] = build_criterion_report(
            dataset, record_test_evaluations(project, dataset, verdict_arrays), options
        )
    return Report(
        name=rubric.name,
        min_kappa=rubric.trust.min_kappa,
        standard=rubric.trust.standard,
        criteria=reports_by_criterion,
    )


def _require_known_names(kind: str, names: Sequence[str], known_names: Iterable[str]) -> None:
    choices = sorted(set(known_names)) if names else []
    for name in names:
        if name not in choices:
            raise make_unknown_name_error(kind, name, choices)


def build_raters_report(project: Project, criterion_name: str) -> CriterionReport:
    """Build the detailed inter-rater report of one criterion, without the cost of scoring its judges."""
    dataset = DatasetLoader(project).load_dataset(
        project.rubric.get_criterion(criterion_name), include_activity=True
    )
    return build_criterion_report(dataset, [], ReportOptions(trust=project.rubric.trust, include_detail=True))


def list_report_probe_results(
    project: Project, report: Report
) -> list[tuple[CurrentJudge, CriterionProbeResults]]:
    """Return each judge in `report` whose current version has been probed, with its probe results."""
    return [
        (current_judge, probe_results)
        for current_judge in list_reported_judges(project, report)
        if (probe_results := get_current_probe_results(project, current_judge))
    ]


def build_report_from_columns(
    criterion: Criterion,
    labels: RatingsByName,
    verdicts: RatingsByName,
    *,
    name: str = "",
    min_kappa: float = DEFAULT_MIN_KAPPA,
    epsilon: float = DEFAULT_EPSILON,
    detail: bool = False,
    groups: Sequence[str] | None = None,
    metadata: Mapping[str, Sequence[object]] | None = None,
    selection: LabelSelection | None = None,
) -> Report:
    """Build a report without a project, from columns of `labels` by rater and `verdicts` by judge.

    A cell is a value of the scale, or None for a blank. Any other text in a judge's column is a failed
    verdict. `selection` states how the labelled rows were chosen, which matters if others have no label.
    """
    raters = sorted(labels)
    ratings = np.column_stack([encode_values(criterion, labels[rater]) for rater in raters])
    codes_by_judge = {judge: encode_values(criterion, cells) for judge, cells in verdicts.items()}
    group_codes = np.zeros(len(ratings), np.int64) if groups is None else encode_names(groups)[0]
    # Tie-break labels are allocated by row position, so sort by content to be independent of input order.
    order = np.argsort(
        index_unique_rows([*(codes_by_judge[judge] for judge in sorted(codes_by_judge)), group_codes])[0],
        kind="stable",
    )
    metadata_rows = list(zip(*metadata.values(), strict=True)) if metadata else []
    trace_metadata = (
        [dict(zip(metadata, metadata_rows[row], strict=True)) for row in order.tolist()] if metadata else []
    )
    sorted_groups = np.arange(len(ratings)) if groups is None else group_codes[order]
    dataset = build_uniform_dataset(criterion, raters, ratings[order], sorted_groups, trace_metadata)
    judges = [JudgeVerdictArray(name=judge, verdicts=codes[order]) for judge, codes in codes_by_judge.items()]
    dataset = apply_sheet_selection(dataset, {judge.name: judge.verdicts for judge in judges}, selection)
    options = ReportOptions(
        trust=TrustThresholds(min_kappa=min_kappa),
        epsilon=epsilon,
        include_detail=detail,
        in_project=False,
        scored_version_count=max(sum((judge.verdicts != MISSING_CODE).any().item() for judge in judges), 1),
    )
    return Report(
        name=name,
        min_kappa=min_kappa,
        criteria={criterion.name: build_criterion_report(dataset, judges, options)},
    )
