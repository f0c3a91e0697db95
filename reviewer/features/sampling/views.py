"""Document view of a drawn or previewed sample."""

from collections.abc import Iterator, Sequence

from reviewer.core.text import format_count
from reviewer.features.sampling.models import ExpectedMargin, LabelBudget, SamplePlan
from reviewer.render.document import Block, Paragraph, TableBlock, TableColumn, parse_inline_code

_MAX_DISPLAYED_STRATUM_COUNT = 12


def render_sample_plan(plan: SamplePlan) -> list[Block]:
    """Render the summary, strata table, expected margins, label budgets and notes of `plan`."""
    blocks: list[Block] = [Paragraph(_format_sample_summary(plan), "strong")]
    if len(plan.strata) > 1:
        blocks.append(_render_strata_table(plan))
    if plan.precision:
        blocks.append(Paragraph(_describe_expected_margins(plan)))
    if plan.budget:
        blocks += _render_label_budgets(plan.budget)
    return blocks + [Paragraph(parse_inline_code(note), "muted") for note in plan.notes]


def _format_sample_summary(plan: SamplePlan) -> str:
    verb = "Drew" if plan.traces else "Would draw"
    raters = f" for {', '.join(plan.raters)}" if plan.raters else ""
    design = f", stratified on {'; '.join(plan.stratified_on)}" if plan.stratified_on else ""
    return f"{verb} {plan.size:,} of {format_count(plan.pool, 'trace')}{raters}{design}."


def _render_strata_table(plan: SamplePlan) -> TableBlock:
    columns = [
        TableColumn("Stratum"),
        *(TableColumn(title, is_numeric=True) for title in ("Pool", "Earlier", "Drawn")),
    ]
    displayed_strata = [stratum for stratum in plan.strata if stratum.drawn][:_MAX_DISPLAYED_STRATUM_COUNT]
    rows = [
        [stratum.name, f"{stratum.pool:,}", f"{stratum.earlier:,}", f"{stratum.drawn:,}"]
        for stratum in displayed_strata
    ]
    omitted_count = len(plan.strata) - len(rows)
    return TableBlock(
        columns, rows, f"And {omitted_count:,} more: --json lists all." if omitted_count else ""
    )


def _render_label_budgets(budgets: Sequence[LabelBudget]) -> Iterator[Block]:
    if budgets[0].needed:
        titles = (
            "Rarer values",
            *(f"Kappa {count.kappa:.2f}" for count in budgets[0].needed),
            "Will be scored",
        )
        rows = [
            [
                budget.criterion,
                "unknown" if budget.minority_fraction is None else f"{budget.minority_fraction:.0%}",
                *(f"{count.traces:,}" for count in budget.needed),
                f"{budget.scored_total:,}",
            ]
            for budget in budgets
        ]
        is_assumed = any(budget.minority_fraction is None for budget in budgets)
        yield Paragraph("Labelled traces needed for an 80% chance of trust, by the judge's true kappa:")
        yield TableBlock(
            [TableColumn("Criterion"), *(TableColumn(title, is_numeric=True) for title in titles)],
            rows,
            "These assume balanced values. Rare failures need several times as many." if is_assumed else "",
        )
    budget = max(budgets, key=lambda budget: budget.drawn - budget.scored)
    if budget.scored < budget.drawn:
        yield Paragraph(
            parse_inline_code(
                f"Only {budget.scored:,} of these {budget.drawn:,} are in the test split, and will be scored"
                f" for {', '.join(budget.test_only_judges)}. With `--test-only`, all are."
            )
        )


def _describe_expected_margins(plan: SamplePlan) -> str:
    margins, previous_count = (
        ", ".join(map(_format_margin, plan.precision)),
        sum(stratum.earlier for stratum in plan.strata),
    )
    prefix = (
        f"Together with the {previous_count:,} labelled or drawn before"
        if previous_count
        else "Once labelled"
    )
    return f"{prefix}, a kappa near {plan.precision[0].assumed_kappa:g} will be known to about {margins}."


def _format_margin(expected_margin: ExpectedMargin) -> str:
    differs_from_uniform = abs(expected_margin.uniform_margin - expected_margin.margin) > 0.01
    uniform_note = (
        f" (a uniform sample: ±{expected_margin.uniform_margin:.2f})" if differs_from_uniform else ""
    )
    return f"±{expected_margin.margin:.2f} on {expected_margin.criterion}{uniform_note}"
