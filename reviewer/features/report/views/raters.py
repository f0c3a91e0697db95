"""Document blocks for inter-rater agreement, and for the labels and verdict of one trace."""

from collections.abc import Sequence

from reviewer.core.estimate import Estimate
from reviewer.core.label import Label
from reviewer.core.text import format_count
from reviewer.core.verdict import Verdict
from reviewer.features.report.formatting import select_rate_format
from reviewer.render.document import (
    Block,
    FormattedEstimate,
    Inline,
    IntervalPlot,
    Metric,
    MetricList,
    Paragraph,
    PreformattedText,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
)
lazy from reviewer.features.report.models import CriterionReport, InterRaterAgreement, RaterPair, RaterReport
lazy from reviewer.features.report.views.ranking import build_kappa_axis, get_threshold_style
lazy from reviewer.stats.kappa import MIN_SHARED_TRACE_COUNT

_MAX_SUMMARY_PAIR_COUNT = 10
_MAX_LISTED_DISAGREEMENT_COUNT = 3


def render_estimate_metric(
    label: str, estimate: Estimate, description: str, format_spec: str = ".2f"
) -> Metric:
    """Render `estimate` as a metric. An undefined estimate shows its reason instead of `description`."""
    format_spec = select_rate_format(estimate.value) if format_spec == ".0%" else format_spec
    return Metric(
        label,
        FormattedEstimate(estimate, format_spec),
        estimate.reason if estimate.value is None else description,
    )


def format_rate_estimate(rate: Estimate) -> FormattedEstimate:
    return FormattedEstimate(rate, select_rate_format(rate.value))


def describe_rater_roles(rater_agreement: InterRaterAgreement) -> list[str]:
    """Return a sentence each for the outlier, tie-breaking and excluded raters, if there are any."""
    sentences = []
    if others := rater_agreement.without_outliers:
        figures = (
            f" Without them, alpha is {FormattedEstimate(others.krippendorff_alpha).text}"
            f" and Fleiss' kappa {FormattedEstimate(others.fleiss_kappa).text}."
        )
        names = " and ".join(rater_agreement.outlier_raters)
        sentences.append(f"Furthest from the other raters: {names}.{figures}")
    if rater_agreement.tie_breakers:
        names = ", ".join(rater_agreement.tie_breakers)
        sentences.append(f"Tie-breaking labels make gold, and enter no agreement figure: {names}.")
    if rater_agreement.excluded_raters:
        sentences.append(f"Excluded by exclude_raters: {', '.join(rater_agreement.excluded_raters)}.")
    return sentences


def render_rater_agreement(criterion: CriterionReport, min_kappa: float, detail: bool) -> list[Block]:
    """Render group and pairwise agreement. `detail` adds the disagreements and a table of raters."""
    rater_agreement = criterion.humans
    role_paragraphs = list(map(Paragraph, describe_rater_roles(rater_agreement)))
    if not rater_agreement.overlap:
        text = "No trace has labels from two raters, so their agreement is unknown."
        return [Paragraph(text, "muted"), *role_paragraphs]
    blocks: list[Block] = [
        _render_group_agreement(criterion, detail),
        *_render_rater_pairs(criterion, min_kappa, detail),
        *role_paragraphs,
    ]
    if rater_agreement.splits and (detail or rater_agreement.unclear):
        descriptions = (
            f"{' and '.join(disagreement.values)} ({format_count(disagreement.traces, 'trace')})"
            for disagreement in rater_agreement.splits[:_MAX_LISTED_DISAGREEMENT_COUNT]
        )
        blocks.append(Paragraph(f"They disagree most between {'; '.join(descriptions)}."))
    if detail and rater_agreement.detail:
        blocks.append(_render_rater_detail_table(rater_agreement.detail))
    return blocks


def _render_group_agreement(criterion: CriterionReport, detail: bool) -> MetricList:
    rater_agreement, is_graded = criterion.humans, criterion.traits.is_graded
    rater_count = len(rater_agreement.raters) - len(rater_agreement.tie_breakers)
    metrics = [
        render_estimate_metric(
            "Krippendorff's alpha",
            rater_agreement.krippendorff_alpha,
            "allows for near misses" if is_graded else "agreement beyond chance",
        ),
        render_estimate_metric(
            "Fleiss' kappa", rater_agreement.fleiss_kappa, f"{rater_count:,} raters, exact matches"
        ),
        render_estimate_metric(
            "Exact matches" if is_graded else "Agreement",
            rater_agreement.agreement,
            f"over {format_count(rater_agreement.overlap, 'shared trace')}",
            ".0%",
        ),
    ]
    if detail:
        metrics.append(render_estimate_metric("Gwet's AC1", rater_agreement.ac1, "informational"))
    return MetricList(metrics)


def _render_rater_pairs(criterion: CriterionReport, min_kappa: float, detail: bool) -> list[Block]:
    """Render a table of pairs. Of many, the default shows the lowest that share enough traces to compare."""
    pairs, caption = list(criterion.humans.pairs), ""
    pair_count = len(pairs) + criterion.humans.omitted_pairs
    if pair_count > _MAX_SUMMARY_PAIR_COUNT:
        pairs.sort(key=lambda pair: (_get_pair_kappa(pair).value is None, _get_pair_kappa(pair).value))
        if not detail:
            pairs = [pair for pair in pairs if pair.traces >= MIN_SHARED_TRACE_COUNT][
                :_MAX_SUMMARY_PAIR_COUNT
            ]
            caption = f"The {len(pairs)} lowest of {pair_count:,} pairs; --detail lists more."
        elif criterion.humans.omitted_pairs:
            caption = f"The {len(pairs):,} of {pair_count:,} pairs that share the most traces."
    elif not detail and (comparable := [pair for pair in pairs if pair.traces >= MIN_SHARED_TRACE_COUNT]):
        if omitted_count := len(pairs) - len(comparable):
            caption = (
                f"--detail adds {format_count(omitted_count, 'pair')}"
                f" with under {MIN_SHARED_TRACE_COUNT} shared traces."
            )
        pairs = comparable
    if not pairs:
        return []
    weighted_columns = [TableColumn("Weighted kappa")] if criterion.traits.is_graded else []
    plot_column = TableColumn("", axis=build_kappa_axis(map(_get_pair_kappa, pairs), min_kappa))
    columns = (
        TableColumn("Pair"),
        TableColumn("Cohen's kappa"),
        *weighted_columns,
        plot_column,
        TableColumn("Traces", is_numeric=True),
    )
    return [TableBlock(columns, [_render_rater_pair_row(pair, min_kappa) for pair in pairs], caption)]


def _get_pair_kappa(pair: RaterPair) -> Estimate:
    return pair.weighted_kappa or pair.cohen_kappa


def _render_rater_pair_row(pair: RaterPair, min_kappa: float) -> tuple[TableCell, ...]:
    kappa_cells = (FormattedEstimate(kappa) for kappa in (pair.cohen_kappa, pair.weighted_kappa) if kappa)
    plot = IntervalPlot(_get_pair_kappa(pair), get_threshold_style(_get_pair_kappa(pair), min_kappa))
    return (" · ".join(pair.raters), *kappa_cells, plot, f"{pair.traces:,}")


def _render_rater_detail_table(reports_by_rater: dict[str, RaterReport]) -> TableBlock:
    """Render a row per rater, omitting columns that are empty for all raters."""
    reports = reports_by_rater.values()
    columns: dict[TableColumn, list[TableCell | None]] = {
        TableColumn("Rater"): list(reports_by_rater),
        TableColumn("Labels", is_numeric=True): [f"{report.labels:,}" for report in reports],
        TableColumn("Kappa to the rest"): [FormattedEstimate(report.kappa) for report in reports],
        TableColumn("Leniency"): [_format_if_defined(report.leniency, "+.2f") for report in reports],
        TableColumn("With self"): [_format_if_defined(report.self_agreement, ".0%") for report in reports],
        TableColumn("Change"): [_format_if_defined(report.change, "+.0%") for report in reports],
        TableColumn("Pace", is_numeric=True): [
            f"{report.seconds:.1f} s" if report.seconds else None for report in reports
        ],
    }
    descriptions = {
        "Leniency": "steps of the scale above the others",
        "With self": "the same answer on a hidden repeat",
        "Change": "agreement with the others, later labels minus earlier",
    }
    visible_columns = {column: cells for column, cells in columns.items() if any(cells)}
    rows = [
        [cell or StyledText("–", "muted") for cell in row]
        for row in zip(*visible_columns.values(), strict=True)
    ]
    caption = " ".join(
        f"{column.title}: {descriptions[column.title]}."
        for column in visible_columns
        if column.title in descriptions
    )
    return TableBlock(list(visible_columns), rows, caption)


def _format_if_defined(estimate: Estimate | None, format_spec: str) -> FormattedEstimate | None:
    return None if estimate is None or estimate.value is None else FormattedEstimate(estimate, format_spec)


def render_labels(labels: Sequence[Label]) -> list[Block]:
    """Render the labels of one trace that have a value, a skip or a comment."""
    visible_labels = [label for label in labels if label.value is not None or label.skipped or label.comment]
    return [
        PreformattedText(
            tuple(part for label in visible_labels for part in ("\n", *_render_label(label)))[1:]
        )
    ]


def _render_label(label: Label) -> list[Inline]:
    flags = {
        "adjudicated": label.purpose == "adjudication",
        "unsure": label.unsure,
        "not blind": not label.blind,
    }
    remarks = [*(name for name, is_set in flags.items() if is_set), *label.tags]
    return [
        StyledText(label.value or ("skipped" if label.skipped else "no answer"), "accent"),
        f"  {label.rater}",
        StyledText("".join(f" · {remark}" for remark in remarks), "muted"),
        f"\n“{label.comment}”" if label.comment else "",
    ]


def render_verdict(verdict: Verdict) -> list[Block]:
    """Render a verdict's value, score and explanation, or the error and raw response if it failed."""
    if verdict.value is None:
        return [Paragraph(StyledText(f"failed: {verdict.error}", "bad")), PreformattedText(verdict.raw)]
    score = "" if verdict.score is None else f"  score {verdict.score:.2f}"
    explanation = verdict.explanation or StyledText("It gave no explanation.", "muted")
    return [
        PreformattedText((StyledText(verdict.value, "accent"), StyledText(score, "muted"), "\n", explanation))
    ]
