"""Render the result of a judge run, its cost estimate and its model usage."""

from collections.abc import Iterator

from reviewer.core.next_action import NextAction, format_advice
from reviewer.core.text import format_count
from reviewer.core.verdict import CostEstimate, ModelUsage, format_dollars
lazy from reviewer.features.judging.run import JudgeRunResult, VerdictCounts
lazy from reviewer.render.document import Block, Paragraph, TableBlock, TableColumn

DRY_RUN_ADVICE = "the same command without --dry-run."


def render_judge_run(run: JudgeRunResult) -> list[Block]:
    """Render the verdict counts per criterion, followed by errors and warnings."""
    columns = (
        TableColumn("Criterion"),
        TableColumn("Scored", is_numeric=True),
        TableColumn("Judge errors", is_numeric=True),
        TableColumn("Verdicts"),
    )
    rows = [
        (name, f"{counts.scored:,}", f"{counts.failed:,}", _format_value_counts(counts))
        for name, counts in run.criteria.items()
    ]
    summary = f"judged {run.judged:,} now" if run.judged else "nothing new was judged"
    notes = [
        note for name, counts in run.criteria.items() for note in _render_criterion_notes(name, counts, run)
    ]
    if run.calls_in_batches:
        notes.append(Paragraph(f"Still in a batch: {format_count(run.calls_in_batches, 'call')}."))
    return [Paragraph(f"{run.judge}: {summary}.", "strong"), TableBlock(columns, rows), *notes]


def format_judge_run_advice(run: JudgeRunResult, command: str) -> str:
    """Return the next step after running `command`, or an empty string if no job is pending or failed."""
    criterion_counts = run.criteria.values()
    if run.calls_in_batches or any(counts.missing for counts in criterion_counts):
        return f"`{command}` resumes the run."
    if any(counts.escalated and counts.failed >= counts.escalated for counts in criterion_counts):
        sample_action = NextAction("sample", "N", "--escalated", "--judge", run.judge, "--raters", "A,B")
        return format_advice(t"{sample_action} assigns the escalated traces to raters.")
    if any(counts.failed for counts in criterion_counts):
        return f"`{NextAction('report')}`, or retry the judge errors with `{command} --retry-failed`."
    return ""


def _format_value_counts(counts: VerdictCounts) -> str:
    return " · ".join(f"{value}: {count:,}" for value, count in counts.values.items() if count)


def _render_criterion_notes(
    criterion_name: str, counts: VerdictCounts, run: JudgeRunResult
) -> Iterator[Paragraph]:
    for cause, count in counts.causes.items():
        yield Paragraph(f"{criterion_name}: {count:,} failed: {cause:.300}", "warn")
    if counts.escalated:
        yield Paragraph(f"{criterion_name}: {format_count(counts.escalated, 'disagreement')} escalated.")
    if counts.earlier_model:
        yield Paragraph(
            f"{criterion_name}: {counts.model} now answers in place of {counts.earlier_model}."
            " That is a new version of the judge, and the earlier verdicts no longer count.",
            "warn",
        )
    if counts.missing and not run.calls_in_batches:
        yield Paragraph(f"{criterion_name}: {format_count(counts.missing, 'trace')} still to judge.", "warn")


def format_cost_estimate(estimate: CostEstimate) -> str:
    """Format the output of a dry run: the first prompts, and the expected calls, tokens and cost."""
    if not estimate.calls:
        return "This would make 0 calls to a model."
    notices = "".join(f"{notice}\n" for notice in estimate.notices)
    if not estimate.input_tokens:
        cost_note = " Their cost is unknown until the function reports it." if estimate.cost is None else ""
        return f"{notices}This would make {format_count(estimate.calls, 'call')}.{cost_note}"
    prompts = "".join(
        f"── First prompt of {prompt_name} ──\n{text}\n\n" for prompt_name, text in estimate.prompts.items()
    )
    cost = (
        "unknown (a model needs `price`, and a Python judge reports its own)"
        if estimate.cost is None
        else f"about {format_dollars(estimate.cost)}"
    )
    return (
        f"{prompts}{notices}This would make {format_count(estimate.calls, 'call')},"
        f" with about {estimate.input_tokens:,} tokens in and {estimate.output_tokens:,} out. Cost: {cost}.\n"
        "Caching lowers that, and a model's thinking raises it."
    )


def format_model_usage(usage: ModelUsage) -> str:
    """Format the calls, tokens, cost and latency of a run on one line."""
    cached_fraction = usage.cached_tokens / (usage.input_tokens or 1)
    metrics = [
        format_count(usage.calls, "call")
        + (f" and {format_count(usage.retries, 'retry', 'retries')}" if usage.retries else ""),
    ]
    if usage.input_tokens or usage.output_tokens:
        metrics.append(f"{usage.input_tokens:,} tokens in ({cached_fraction:.0%} from the cache)")
        metrics.append(f"{usage.output_tokens:,} out")
    metrics.append(f"cost {format_dollars(usage.cost)}")
    if usage.lost_replies:
        metrics[-1] += (
            f", with {format_count(usage.lost_replies, 'lost reply', 'lost replies')} at the worst case"
        )
    if usage.p50_seconds is not None:
        metrics.append(f"p50 {usage.p50_seconds:.2f} s, p95 {usage.p95_seconds:.2f} s")
    return " · ".join(metrics)
