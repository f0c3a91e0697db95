"""Reader for Harbor's Agent Trajectory Interchange Format (ATIF)."""

from collections.abc import Iterator

from reviewer.core.trace import Message, Trace
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    filter_dicts,
    get_first_value,
    get_nested,
    to_text,
)
from reviewer.formats.messages.content_blocks import format_content
from reviewer.formats.messages.parser import get_final_output, parse_messages
from reviewer.formats.records import ImportedTrace, ImportNotice, ImportRecord, InputFile, map_rows
from reviewer.formats.vendors.normalization import (
    build_metadata,
    compute_duration_seconds,
    format_iso_timestamp,
    parse_usage,
    sum_usage,
)

_CONTINUATION_NOTICE = ImportNotice(
    "A run continues in another file (continued_trajectory_ref). Each file is a separate trace, "
    "as the agent saw it after its context was summarised."
)


def read_atif(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per trajectory."""
    return map_rows(input_file.rows, _parse_trajectory)


def _parse_trajectory(document: JsonObject, location: str) -> Iterator[ImportRecord]:
    steps, agent = list(document["steps"]), as_dict(document.get("agent"))
    messages = tuple(message for step in steps for message in _parse_step(step))
    original_steps = [step for step in steps if not step.get("is_copied_context")]
    timestamps = [step["timestamp"] for step in original_steps if step.get("timestamp")]
    model = agent.get("model_name") or next(filter(None, (step.get("model_name") for step in steps)), None)
    metadata = build_metadata(
        model=model,
        system=" ".join(filter(None, (to_text(agent.get("name")), to_text(model)))),
        conversation=document.get("session_id"),
        time=format_iso_timestamp(timestamps[0]) if timestamps else None,
        latency=compute_duration_seconds(timestamps[0], timestamps[-1]) if timestamps else None,
        **_sum_trajectory_usage(original_steps, as_dict(document.get("final_metrics"))),
    )
    trace_id = to_text(get_first_value(document, "trajectory_id", "session_id"))
    tools = agent.get("tool_definitions")
    yield ImportedTrace(
        Trace(trace_id, messages, get_final_output(messages), tools=tools, metadata=metadata), location
    )
    if document.get("continued_trajectory_ref"):
        yield _CONTINUATION_NOTICE


def _sum_trajectory_usage(steps: list[JsonObject], final_metrics: JsonObject) -> dict[str, float]:
    """Return the usage summed over `steps`, falling back to `final_metrics`.

    The sums take precedence because the final metrics of a continuation include the earlier files.
    """
    step_usage = sum_usage(
        parse_usage(step.get("metrics"), get_nested(step, "metrics", "cost_usd")) for step in steps
    )
    totals = {name.removeprefix("total_"): value for name, value in final_metrics.items()}
    return parse_usage(totals, totals.get("cost_usd")) | step_usage


def _parse_step(step: JsonObject) -> Iterator[Message]:
    yield from parse_messages({**step, "role": step["source"]})
    for result in filter_dicts(get_nested(step, "observation", "results")):
        subagent_placeholders = map(_format_subagent_run, filter_dicts(result.get("subagent_trajectory_ref")))
        content = "\n".join(filter(None, [format_content(result.get("content")), *subagent_placeholders]))
        yield Message("tool", content, tool_call_id=to_text(result.get("source_call_id")))


def _format_subagent_run(reference: JsonObject) -> str:
    run_name = to_text(get_first_value(reference, "trajectory_path", "trajectory_id", "session_id"))
    return f"[subagent run: {run_name}]"
