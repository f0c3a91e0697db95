"""Synthetic gold sets of any size, as input for `init --from`."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

RUBRIC = """
[criteria.correct]
kind = "binary"
question = "Is the answer right?"
values = ["fail", "pass"]

[judges.rules]
provider = "rules"
forbidden_text = ["sorry"]
"""
_START_TIMESTAMP = datetime(2026, 1, 1, tzinfo=UTC)
_INTENTS = ("refund", "delivery", "account", "billing", "returns", "other")


@dataclass(frozen=True)
class GoldSetSpec:
    """The dimensions of a synthetic gold set.

    Two systems attempt each task. Every judge scores every trace, and each labelled trace has three raters.
    """

    trace_count: int
    rater_count: int = 3
    judge_count: int = 1
    labelled_fraction: float = 0.1  # of traces
    tool_calls_per_trace: int = 1
    words_per_message: int = 25


def write_synthetic_gold_set(output_directory: Path, spec: GoldSetSpec) -> None:
    """Create `output_directory` and write a seeded rubric, traces, labels and verdicts to it."""
    output_directory.mkdir(parents=True)
    rng = Random(0)
    is_correct_by_id = {f"{rng.getrandbits(64):016x}": rng.random() < 0.7 for _ in range(spec.trace_count)}
    (output_directory / "rubric.toml").write_text(RUBRIC, encoding="utf-8")
    with (output_directory / "traces.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(trace) + "\n" for trace in _generate_traces(is_correct_by_id, spec, rng))
    _write_csv(output_directory / "labels.csv", _generate_label_rows(is_correct_by_id, spec, rng))
    _write_csv(output_directory / "verdicts.csv", _generate_verdict_rows(is_correct_by_id, spec, rng))


def _generate_traces(is_correct_by_id: dict[str, bool], spec: GoldSetSpec, rng: Random) -> Iterator[dict]:
    words = ["".join(rng.choices("etaoinshdlu", k=rng.randint(2, 8))) for _ in range(3000)]
    texts = [" ".join(rng.choices(words, k=spec.words_per_message)) + "." for _ in range(500)]
    for index, (trace_id, is_correct) in enumerate(is_correct_by_id.items()):
        task_index = index // 2
        messages = [{"role": "user", "content": f"Order {task_index}: {texts[task_index % len(texts)]}"}]
        for call_index in range(spec.tool_calls_per_trace):
            call = {
                "id": f"c{call_index}",
                "function": {"name": "look_up", "arguments": f'{{"order": {task_index}}}'},
            }
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{call_index}", "content": rng.choice(texts)})
        answer = rng.choice(texts) + ("" if is_correct else " So sorry.")
        metadata = {
            "system": f"v{index % 2 + 1}",
            "task": f"task{task_index}",
            "intent": _INTENTS[task_index % len(_INTENTS)],
            "timestamp": (_START_TIMESTAMP + timedelta(days=365 * rng.random())).isoformat(),
            "latency": round(rng.expovariate(0.5), 2),
            "thumbs_down": rng.random() < 0.05,
        }
        yield {
            "id": trace_id,
            "messages": [*messages, {"role": "assistant", "content": answer}],
            "metadata": metadata,
        }


def _generate_label_rows(
    is_correct_by_id: dict[str, bool], spec: GoldSetSpec, rng: Random
) -> Iterator[tuple]:
    yield "trace_id", "rater", "criterion", "value"
    for trace_id in rng.sample(list(is_correct_by_id), int(spec.trace_count * spec.labelled_fraction)):
        for rater in rng.sample(range(spec.rater_count), 3):
            yield (
                trace_id,
                f"rater{rater}",
                "correct",
                _draw_noisy_value(is_correct_by_id[trace_id], 0.05, rng),
            )


def _generate_verdict_rows(
    is_correct_by_id: dict[str, bool], spec: GoldSetSpec, rng: Random
) -> Iterator[tuple]:
    """Yield the header and verdict rows, including a verbosity probe of the first judge on every trace."""
    yield "trace_id", "judge", "criterion", "value", "explanation", "probe"
    for judge, probe in [*((judge, "") for judge in range(spec.judge_count)), (0, "verbosity")]:
        for trace_id, is_correct in is_correct_by_id.items():
            value = _draw_noisy_value(is_correct, 0.08, rng)
            yield (
                trace_id,
                f"judge{judge}",
                "correct",
                value,
                f"The tool's result makes this a {value}.",
                probe,
            )


def _draw_noisy_value(is_correct: bool, error_rate: float, rng: Random) -> str:
    return "pass" if is_correct != (rng.random() < error_rate) else "fail"


def _write_csv(path: Path, rows: Iterator[tuple]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
