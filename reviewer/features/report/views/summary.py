"""The report document: status lines, the suggested next step, then an overview or a section per criterion."""

from collections import defaultdict
from collections.abc import Iterator

from reviewer.core.text import format_count
from reviewer.features.report.formatting import format_rate
from reviewer.features.report.models import CriterionReport, JudgeReport, ProjectReport, Report
from reviewer.features.report.views.judges import (
    MAX_DISPLAYED_SLICE_COUNT,
    format_judge_provenance,
    render_additional_metrics,
    render_class_metrics_table,
    render_family_warnings,
    render_judge_costs,
    render_judge_heading,
    render_judge_overview,
    render_per_rater_kappa_table,
    render_slices_table,
)
from reviewer.features.report.views.next_step import suggest_report_next_step
from reviewer.features.report.views.ranking import (
    render_kappa_differences_table,
    render_overview_tables,
    render_ranking_table,
    select_best_judge,
)
from reviewer.features.report.views.raters import (
    render_estimate_metric,
    render_rater_agreement,
)
from reviewer.features.report.views.status_lines import (
    render_criterion_status_lines,
    render_judge_status_lines,
    render_short_status_lines,
)
from reviewer.render.document import Block, Metric, MetricList, Paragraph, Section, StatusList, StyledText

_MAX_EXPANDED_RESULT_COUNT = 4  # with more judge results, their sections require `detail`
_MAX_LISTED_JUDGE_COUNT = 3  # with more judges on one criterion, it gets one status line


def render_report(
    result: Report | ProjectReport, *, detail: bool = False, all_slices: bool = False
) -> list[Block]:
    """Render the complete report.

    `detail` adds the detailed tables and the method notes. With `all_slices`, slice tables are not limited to
    `MAX_DISPLAYED_SLICE_COUNT` rows.
    """
    project_report = result if isinstance(result, ProjectReport) else ProjectReport(result)
    report = project_report.report
    blocks = [*render_report_summary(project_report), *render_family_warnings(project_report)]
    if not detail and is_overview(report):
        return [*blocks, *_render_overview(report)]
    sections = (
        Section(
            name,
            list(_render_criterion_section(project_report, name, detail, all_slices)),
            criterion.question,
        )
        for name, criterion in report.criteria.items()
    )
    return [*blocks, render_kappa_legend(report), *sections]


def format_report_title(report: Report) -> str:
    judges = {judge for criterion in report.criteria.values() for judge in criterion.judges}
    if not judges:
        return "Do the raters agree?"
    return "Can the judges be trusted?" if len(judges) > 1 else "Can the judge be trusted?"


def render_report_summary(project_report: ProjectReport) -> list[Block]:
    """Render the status lines and the next step.

    With many judges there is one line per criterion, so that the next step stays on the first screen.
    """
    render_status_lines = (
        render_criterion_status_lines
        if _should_summarize_by_criterion(project_report.report)
        else render_judge_status_lines
    )
    advice, action = suggest_report_next_step(project_report)
    parts = (f"{advice}: ", StyledText(str(action), "code")) if action else (f"{advice}.",)
    next_step = Paragraph((StyledText("Next: ", "strong"), *parts), "accent")
    return [StatusList(render_status_lines(project_report.report)), next_step]


def is_overview(report: Report) -> bool:
    """Return whether the default report has one table for all criteria, instead of a section for each."""
    return _has_many_results(report) and len(report.criteria) > 1


def _should_summarize_by_criterion(report: Report) -> bool:
    return _has_many_results(report) and any(
        len(criterion.judges) > _MAX_LISTED_JUDGE_COUNT for criterion in report.criteria.values()
    )


def _has_many_results(report: Report) -> bool:
    return sum(len(criterion.judges) for criterion in report.criteria.values()) > _MAX_EXPANDED_RESULT_COUNT


def render_kappa_legend(report: Report) -> Paragraph:
    requirement = (
        "The alt-test decides trust."
        if report.standard == "alt_test"
        else f"Trust needs its 99% lower bound to meet the threshold of {report.min_kappa:.2f}."
    )
    return Paragraph(
        f"Kappa is agreement beyond chance: 0 is guessing and 1 is perfect. {requirement}"
        " Brackets hold 95% intervals.",
        "muted",
    )


def _render_overview(report: Report) -> Iterator[Block]:
    """Yield the kappas and pass rates of all criteria, then each distinct note once."""
    yield from render_overview_tables(report)
    criteria_by_note: dict[str, list[str]] = defaultdict(list)
    rate_metrics: list[Metric] = []
    for name, criterion in report.criteria.items():
        rate_metrics += _render_pass_rates(criterion, f", {name}")
        notes = [*_list_sample_notes(criterion, detail=False), *_list_cascade_notes(criterion)]
        for note in notes + _list_rater_notes(report, criterion):
            criteria_by_note[note].append(name)
    if rate_metrics:
        yield MetricList(rate_metrics)
    sentences = (
        note if len(names) == len(report.criteria) else f"{note.removesuffix('.')} ({', '.join(names)})."
        for note, names in sorted(criteria_by_note.items(), key=lambda item: -len(item[1]))
    )
    yield Paragraph(" ".join(sentences), "muted")


def _list_rater_notes(report: Report, criterion: CriterionReport) -> list[str]:
    """Name the excluded raters, and the outliers if the raters' agreement is below the threshold."""
    rater_agreement, notes = criterion.humans, []
    if rater_agreement.outlier_raters and rater_agreement.is_below_threshold(report.min_kappa):
        notes.append(f"Outlier: {', '.join(rater_agreement.outlier_raters)}.")
    if rater_agreement.excluded_raters:
        notes.append(f"Excluded: {', '.join(rater_agreement.excluded_raters)}.")
    return notes


def _render_criterion_section(
    project_report: ProjectReport, criterion_name: str, detail: bool, all_slices: bool
) -> Iterator[Block]:
    report = project_report.report
    criterion, min_kappa = report.criteria[criterion_name], report.min_kappa
    has_many_results = _has_many_results(report)
    if criterion.judges:
        yield render_ranking_table(criterion, min_kappa)
    if (
        detail
        and _should_summarize_by_criterion(report)
        and criterion.judges
        and not criterion.humans.unclear
    ):
        yield StatusList(render_short_status_lines(report, criterion))
    yield from render_judge_costs(project_report, criterion_name)
    if has_many_results:
        yield from map(Paragraph, _list_cascade_notes(criterion))
    yield from render_sample_summary(criterion, detail)
    if len(criterion.humans.raters) > 1 or criterion.humans.excluded_raters:
        yield Section("Raters", render_rater_agreement(criterion, min_kappa, detail))
    if detail and len(criterion.judges) > 1:
        yield Section(
            "Is the first judge clearly ahead?",
            [render_kappa_differences_table(criterion)],
            is_collapsed=has_many_results,
        )
    if detail or not has_many_results:
        max_slice_count = None if all_slices else MAX_DISPLAYED_SLICE_COUNT
        for judge, result in criterion.judges.items():
            blocks = list(_render_judge_section(criterion, result, min_kappa, max_slice_count))
            yield Section(render_judge_heading(judge, result), blocks, is_collapsed=has_many_results)


def render_sample_summary(criterion: CriterionReport, detail: bool = False) -> Iterator[Block]:
    """Yield the pass rates, if any, and the sample's size and notes. `detail` adds the method notes."""
    if rate_metrics := _render_pass_rates(criterion):
        yield MetricList(rate_metrics)
    yield Paragraph(" ".join(_list_sample_notes(criterion, detail)), "muted")


def _list_sample_notes(criterion: CriterionReport, detail: bool) -> list[str]:
    basis, raters_text = criterion.basis, format_count(len(criterion.humans.raters), "rater")
    coverage_text = f"{basis.labelled:,} of {format_count(basis.pool, 'trace')} labelled, by {raters_text}."
    return [
        coverage_text,
        *(note for note in criterion.notes if detail or note not in criterion.method_notes),
    ]


def _list_cascade_notes(criterion: CriterionReport) -> list[str]:
    return [
        f"{judge} decides {format_rate(result.cascade.decided_share.value or 0)} of traces alone."
        f" {reason.text}"
        for judge, result in criterion.judges.items()
        for reason in result.reasons
        if result.cascade and reason.cause == "cascade"
    ]


def _render_pass_rates(criterion: CriterionReport, label_suffix: str = "") -> list[Metric]:
    """Render the pass rate with its population, and the best judge's own rate on the unsampled traces."""
    if not criterion.pass_rate or not criterion.basis.labelled:
        return []
    label, basis = f"True pass rate{label_suffix}", criterion.basis
    population = (
        f"of the {basis.pool:,} in the sampled pool"
        if basis.unsampled or basis.uncovered
        else f"of all {format_count(basis.pool, 'trace')}"
    )
    judge = select_best_judge(criterion) if criterion.judges else ""
    result = criterion.judges.get(judge)
    if result and result.pass_rate and result.raw_pass_rate is not None:
        description = f"{population}; {judge} says {format_rate(result.raw_pass_rate)}"
        if result.pool_verdicts < basis.pool:
            description += f" of {result.pool_verdicts:,}"
        metrics = [render_estimate_metric(label, result.pass_rate, description, ".0%")]
    else:
        metrics = [
            render_estimate_metric(label, criterion.pass_rate, f"{population}, from the labels", ".0%")
        ]
    if result and (unsampled := result.unsampled) and unsampled.raw_pass_rate is not None:
        judged_text = "" if unsampled.scored == unsampled.traces else f"{unsampled.scored:,} judged of "
        description = (
            f"of {judged_text}{format_count(unsampled.traces, 'other trace')}, says {judge}; uncorrected"
        )
        metrics.append(Metric(f"Unsampled{label_suffix}", format_rate(unsampled.raw_pass_rate), description))
    return metrics


def _render_judge_section(
    criterion: CriterionReport, result: JudgeReport, min_kappa: float, max_slice_count: int | None
) -> Iterator[Block]:
    yield from render_judge_overview(criterion, result)
    detail = result.detail if result.scored else None
    if detail:
        yield render_class_metrics_table(detail)
    if slices := detail.slices if detail else result.weak_slices:
        yield render_slices_table(slices, min_kappa, max_slice_count)
    if detail:
        detail_blocks: list[Block] = [render_additional_metrics(criterion, result, detail)]
        if len(result.raters) > 1:
            detail_blocks.append(render_per_rater_kappa_table(criterion, result, min_kappa))
        yield Section("More metrics", detail_blocks, is_collapsed=True)
    if provenance := format_judge_provenance(result):
        yield Paragraph(provenance, "muted")
