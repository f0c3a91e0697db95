"""Produce the documents of an exported judge: its card, a guide for raters, and adapter scripts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.text import format_count
from reviewer.core.verdict import format_dollars
from reviewer.features.exporting.judge_format import CriterionEvidence, JudgeCard
from reviewer.features.report.models import TrustStatus
from reviewer.features.report.views.judges import (
    format_judge_provenance,
    render_error_rates,
    render_slices_table,
    render_trust_reasons,
)
from reviewer.features.report.views.raters import render_estimate_metric
from reviewer.render.document import (
    Badge,
    Block,
    ConfusionMatrixBlock,
    Metric,
    MetricList,
    Paragraph,
    PreformattedText,
    Section,
    StatusList,
    StyledText,
    parse_inline_code,
)
from reviewer.render.html import render_html
from reviewer.render.markdown import render_markdown

_ADAPTER_FILE_BY_TOOL = {"inspect": "inspect_scorer.py", "promptfoo": "promptfoo_assertion.py"}
_PAIRWISE_VALUE_DESCRIPTIONS = {
    "a": "a (the first answer is better)",
    "b": "b (the second is)",
    "tie": "tie (neither is)",
}


def render_export_documents(judge_card: JudgeCard, criteria: Sequence[Criterion]) -> dict[str, str]:
    """Render the card and the rater guide as Markdown and HTML, and return the text by file name."""
    if judge_card.trusted:
        trust_status = "Trusted" if judge_card.check == "passed" else "Trusted on labels alone"
    elif any(evidence.stale for evidence in judge_card.criteria.values()):
        trust_status = "Stale and not trusted"
    else:
        trust_status = "Not trusted"
    documents = {
        "card": (
            f"{trust_status}: {judge_card.judge} on {judge_card.rubric}",
            list(_render_judge_card(judge_card)),
        ),
        "guide": (f"{judge_card.rubric}: a guide for raters", list(_render_rater_guide(criteria))),
    }
    renderers = {"md": render_markdown, "html": render_html}
    return {
        f"{name}.{extension}": render_document(title, blocks)
        for name, (title, blocks) in documents.items()
        for extension, render_document in renderers.items()
    }


def read_adapter_files(judge_card: JudgeCard, tools: Sequence[str]) -> dict[str, str]:
    """Return the adapter script of each of `tools`, by file name.

    A script loads the judge from its own directory, so no user input is interpolated into code. Raises
    `ReviewerError` if the judge uses imported verdicts or has only pairwise criteria.
    """
    if tools and judge_card.imported:
        imported_names = ", ".join(judge_card.imported)
        raise ReviewerError(
            f"{tools[0]} cannot run {judge_card.judge}: it uses the imported verdicts of {imported_names}.",
            "Define those judges in rubric.toml and measure them there. Or leave out --to, and pass their"
            " answers to `reviewer.load_judge(DIR).combine`.",
        )
    if tools and all(evidence.traits.is_pairwise for evidence in judge_card.criteria.values()):
        raise ReviewerError(
            f"{tools[0]} scores one answer at a time, and {judge_card.judge} compares two.", "Leave out --to."
        )
    template_directory = Path(__file__).with_name("templates")
    file_names = (_ADAPTER_FILE_BY_TOOL[tool] for tool in tools)
    return {name: (template_directory / f"{name}.txt").read_text(encoding="utf-8") for name in file_names}


def _render_judge_card(judge_card: JudgeCard) -> Iterator[Block]:
    yield from (
        Paragraph(parse_inline_code(warning), "warn" if judge_card.trusted else "bad")
        for warning in judge_card.warnings
    )
    yield StatusList(
        [
            (Badge(_get_card_status(evidence)), f"{name}: {evidence.question}")
            for name, evidence in judge_card.criteria.items()
        ]
    )
    yield Paragraph(
        f"Exported on {judge_card.date}, with fingerprint {judge_card.fingerprint}."
        f" Trust requires the lower bound of kappa to be above {judge_card.min_kappa:.2f},"
        f" and applies to this version and to traces like those of {judge_card.rubric}."
        " Brackets show 95% intervals.",
        "muted",
    )
    if judge_card.imported:
        yield Paragraph(
            f"This export cannot run: it uses the imported verdicts of {', '.join(judge_card.imported)}.",
            "warn",
        )
    for name, evidence in judge_card.criteria.items():
        yield Section(
            name, list(_render_criterion_evidence(evidence, judge_card.min_kappa)), evidence.question
        )


def _get_card_status(evidence: CriterionEvidence) -> TrustStatus:
    return "untrusted" if evidence.status == "trusted" and not evidence.is_trusted else evidence.status


def _render_criterion_evidence(evidence: CriterionEvidence, min_kappa: float) -> Iterator[Block]:
    yield render_trust_reasons(evidence)
    raters = ", ".join(f"{name} ({format_count(count, 'label')})" for name, count in evidence.labels.items())
    yield Paragraph(
        f"Scored on {format_count(evidence.scored, 'trace')} of a pool of {evidence.basis.pool:,}, with"
        f" {format_count(evidence.failed, 'failed verdict')}, against {raters or 'nobody'}."
    )
    if evidence.scored:
        yield MetricList(list(_render_metrics(evidence)))
        yield ConfusionMatrixBlock("raters", "judge", evidence.values, evidence.confusion)
        yield (
            render_slices_table(evidence.weak_slices, min_kappa)
            if evidence.weak_slices
            else Paragraph("No weak slice was found.")
        )
    checks = {"Probes. ": evidence.probes, "Drift. ": evidence.drift}
    yield StatusList(
        [
            (Badge(check.outcome), (StyledText(title, "strong"), *parse_inline_code(check.summary)))
            for title, check in checks.items()
        ]
    )
    yield Paragraph(
        parse_inline_code(" ".join((*evidence.notes, str(format_judge_provenance(evidence))))), "muted"
    )


def _render_metrics(evidence: CriterionEvidence) -> Iterator[Metric]:
    description = "against gold, with quadratic weights" if evidence.traits.is_graded else "against gold"
    yield render_estimate_metric("Kappa", evidence.kappa, description)
    if evidence.failed or evidence.missing:
        yield render_estimate_metric(
            "Strict kappa", evidence.strict_kappa, "failed and missing verdicts counted as wrong"
        )
    yield render_estimate_metric("Inter-rater kappa", evidence.ceiling, "agreement between raters")
    if evidence.ceiling.value is not None:
        yield render_estimate_metric(
            "Gap to inter-rater kappa", evidence.ceiling_gap, "0 is as good as a rater", "+.2f"
        )
    yield from render_error_rates(evidence)
    yield Metric("Cost per verdict", format_dollars(evidence.cost_per_verdict))


def _render_rater_guide(criteria: Sequence[Criterion]) -> Iterator[Block]:
    """Render the guide. It contains nothing from the judge, so that labelling stays blind."""
    yield Paragraph(
        "Read the whole trace, and answer each question on your own. Skip a trace that you cannot decide, and"
        " say why. Where this guide leaves you in doubt, add a comment: comments are how it improves."
    )
    for criterion in criteria:
        yield Section(criterion.name, list(_render_criterion_instructions(criterion)), criterion.question)


def _render_criterion_instructions(criterion: Criterion) -> Iterator[Block]:
    values = (
        _PAIRWISE_VALUE_DESCRIPTIONS[value] if criterion.is_pairwise else value for value in criterion.values
    )
    heading = "Answers, worst first: " if criterion.is_ordered else "Answers: "
    yield Paragraph((StyledText(heading, "strong"), ", ".join(values)))
    yield from (Paragraph(line) for line in criterion.guidance.splitlines() if line.strip())
    for example in criterion.examples:
        yield PreformattedText(example.text, f"Example: {example.value}" if example.value else "Example")
        if example.reason:
            yield Paragraph(example.reason)
