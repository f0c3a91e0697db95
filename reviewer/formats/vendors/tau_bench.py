"""Readers for tau-bench and tau2 results."""

from collections.abc import Iterator
from pathlib import Path

from reviewer.core.errors import ReviewerError
from reviewer.core.parsing import parse_number
from reviewer.core.trace import Message, Trace
from reviewer.formats.containers.sources import read_json_document
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    as_list,
    filter_dicts,
    get_first_value,
    get_nested,
    to_text,
)
from reviewer.formats.messages.parser import get_final_output, parse_messages, prepend_system_message
from reviewer.formats.records import ImportedTrace, ImportRecord, InputFile, map_rows
from reviewer.formats.vendors.normalization import (
    RUN_ERROR_NOTICE,
    build_metadata,
    build_scores,
    format_iso_timestamp,
    parse_usage,
    sum_usage,
)

_EXTERNAL_ERROR_REASONS = ("infrastructure_error", "unexpected_error", "user_error")


def read_tau_bench(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per task and trial, with the file name as its system and the reward as a score."""
    system = input_file.path.name.removesuffix(".gz").rpartition(".")[0] if input_file.path else ""
    return map_rows(input_file.rows, lambda row, location: _parse_trajectory(row, location, system))


def read_tau2(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per simulation, with the reward as a score."""
    for location, document in input_file.rows:
        yield from _parse_results(document, location, input_file.path)


def _parse_trajectory(row: JsonObject, location: str, system: str) -> Iterator[ImportRecord]:
    task_id, trial, error = to_text(row["task_id"]), row.get("trial", 0), get_nested(row, "info", "error")
    messages = parse_messages(row["traj"])
    metadata = build_metadata(system=system, task=task_id, epoch=trial, error=error)
    reference = get_nested(row, "info", "task", "actions")
    trace = Trace(
        f"{task_id}/{trial}", messages, get_final_output(messages), reference=reference, metadata=metadata
    )
    return _attach_reward(trace, location, row.get("reward"))


def _attach_reward(trace: Trace, location: str, reward: object) -> Iterator[ImportRecord]:
    if "error" in trace.metadata:
        reward = None
        yield RUN_ERROR_NOTICE
    yield ImportedTrace(
        trace, location, () if reward is None else tuple(build_scores("reward", reward, "judge"))
    )


def _parse_results(document: JsonObject, location: str, path: Path | None) -> Iterator[ImportRecord]:
    """Parse a results `document`, or a single simulation.

    A voice run is a directory with results.json and one file per simulation in simulations/.
    """
    if "task_id" in document:
        results_path = path.parent.parent / "results.json" if path else None
        simulations = iter([(location, document)])
        document = read_json_document(results_path) if results_path and results_path.is_file() else {}
    elif inline_simulations := as_list(document.get("simulations")):
        simulations = (
            (f"simulation {position}", simulation)
            for position, simulation in enumerate(inline_simulations, 1)
        )
    elif simulation_paths := sorted((path.parent / "simulations").glob("*.json")) if path else []:
        simulations = (
            (f"simulations/{simulation_path.name}", read_json_document(simulation_path))
            for simulation_path in simulation_paths
        )
    else:
        raise ReviewerError(
            "These results contain no simulations.",
            "Keep the simulations directory next to the results file.",
        )
    tasks_by_id = {to_text(task.get("id")): task for task in filter_dicts(document.get("tasks"))}
    info = as_dict(document.get("info"))
    return map_rows(
        simulations,
        lambda simulation, simulation_location: _parse_simulation(
            simulation, simulation_location, info, tasks_by_id
        ),
    )


def _parse_simulation(
    simulation: JsonObject, location: str, info: JsonObject, tasks_by_id: dict[str, JsonObject]
) -> Iterator[ImportRecord]:
    turns = filter_dicts(simulation.get("messages")) or _merge_ticks(filter_dicts(simulation.get("ticks")))
    policy = simulation.get("policy") or get_nested(info, "environment_info", "policy")
    messages = prepend_system_message(
        policy, tuple(message for turn in turns for message in _parse_turn(turn))
    )
    task_id = to_text(simulation["task_id"])
    model = get_nested(info, "agent_info", "llm")
    termination_reason = simulation.get("termination_reason")
    metadata = build_metadata(
        model=model,
        system=model,
        task=task_id,
        epoch=simulation.get("trial"),
        time=format_iso_timestamp(get_first_value(simulation, "start_time", "timestamp")),
        latency=parse_number(simulation.get("duration")),
        error=termination_reason if termination_reason in _EXTERNAL_ERROR_REASONS else None,
        **sum_usage(parse_usage(turn.get("usage")) for turn in turns if turn.get("role") == "assistant"),
        **parse_usage(None, simulation.get("agent_cost")),
    )
    reference = get_nested(tasks_by_id, task_id, "evaluation_criteria")
    trace = Trace(
        to_text(simulation.get("id")),
        messages,
        get_final_output(messages),
        reference=reference,
        metadata=metadata,
    )
    return _attach_reward(trace, location, get_nested(simulation, "reward_info", "reward"))


def _parse_turn(turn: JsonObject) -> Iterator[Message]:
    """Yield the messages of `turn`, giving the simulated user's tool use roles distinct from the agent's."""
    for entry in filter_dicts(turn.get("tool_messages")) or [turn]:
        for message in parse_messages(entry):
            if message.role == "tool" and entry.get("requestor") == "user":
                yield Message("user's tool result", message.content, is_error=message.is_error)
            elif message.role == "user" and message.tool_calls:
                yield from [Message("user", message.content)] if message.content else []
                for call in message.tool_calls:
                    yield Message("user's tool call", f"{call.name}({call.arguments})")
            else:
                yield message


def _merge_ticks(ticks: list[JsonObject]) -> list[JsonObject]:
    """Merge each speaker's consecutive speech `ticks` into one turn."""
    turns: list[JsonObject] = []
    open_turns: dict[str, JsonObject] = {}
    for tick in ticks:
        for speaker, role in (("user", "user"), ("agent", "assistant")):
            if chunk_text := to_text(get_nested(tick, f"{speaker}_chunk", "content")):
                if role not in open_turns:
                    turns.append(open_turns.setdefault(role, {"role": role, "content": ""}))
                open_turns[role]["content"] += chunk_text
            elif turns and open_turns.get(role) is not turns[-1]:
                open_turns.pop(role, None)
            if tool_calls := tick.get(f"{speaker}_tool_calls"):
                turns.append({"role": role, "tool_calls": tool_calls})
                open_turns.pop(role, None)
            turns += filter_dicts(tick.get(f"{speaker}_tool_results"))
    return turns
