"""Mappings for the results of DeepEval and Ragas."""

import re
from typing import Any

from reviewer.core.parsing import parse_number
from reviewer.formats.json_access import JsonObject, filter_dicts, to_text
from reviewer.formats.score_values import is_blank
from reviewer.formats.tables.column_names import infer_score_source, is_score_column
from reviewer.formats.vendors.record_mapping import RecordMapping, ScoreMapping, select_value
from reviewer.formats.vendors.registry import RAGAS_METRIC_PATTERN, normalize_ragas_column

_METRIC_CLASS_SUFFIX_PATTERN = re.compile(r" [\[(](Conversational )?(GEval|DAG)[\])]$")
_RAGAS_SAMPLE_COLUMNS = (
    "id",
    "trace_id",
    "response",
    "answer",
    "reference",
    "ground_truth",
    "retrieved_contexts",
)
_RAGAS_ASPECT_NAMES = ("harmfulness", "maliciousness", "coherence", "correctness", "conciseness")


def _build_deepeval_messages(test_case: JsonObject) -> list[JsonObject] | None:
    """Return the conversation of a test case that has turns or tool calls, or else None."""
    turns = filter_dicts(test_case.get("turns"))
    if not turns and (tools := select_value(test_case, "toolsCalled")):
        turns = [
            {"role": "user", "content": test_case.get("input")},
            {"role": "assistant", "content": select_value(test_case, "actualOutput"), "toolsCalled": tools},
        ]
    messages: list[JsonObject] = []
    for turn in turns:
        for tool in filter_dicts(select_value(turn, "toolsCalled")):
            call = {"name": tool.get("name"), "arguments": select_value(tool, "inputParameters")}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            if tool.get("output") is not None:
                messages.append(
                    {"role": "tool", "name": tool.get("name"), "content": to_text(tool["output"])}
                )
        messages.append({"role": turn["role"], "content": to_text(turn.get("content"))})
    return messages or None


def _get_deepeval_value(entry: JsonObject) -> Any:
    """Return the outcome under the metric's own threshold, or the score of a metric that has none."""
    metric = entry["$value"]
    if metric.get("success") is None or metric.get("score") is None:
        return metric.get("score")
    return "pass" if metric["success"] else "fail"


def _get_deepeval_score(entry: JsonObject) -> float | None:
    """Return the score if higher is better. Older versions pass toxicity and bias below the threshold."""
    metric = entry["$value"]
    score, threshold = parse_number(metric.get("score")), parse_number(metric.get("threshold"))
    if score is None or threshold is None:
        return None
    return score if (score >= threshold) == metric.get("success") else None


DEEPEVAL = RecordMapping(
    records=(
        "testRunData.testCases",
        "testRunData.conversationalTestCases",
        "testCases",
        "conversationalTestCases",
        "testResults",
    ),
    id="name",
    fields={
        "messages": _build_deepeval_messages,
        "input": "input",
        "output": "actualOutput",
        "reference": "expectedOutput|expectedOutcome",
        "retrieval_context": "retrievalContext",
        "task": "name",
        "latency": "completionTime",
        "cost": "tokenCost",
    },
    user_fields=("additionalMetadata", "metadata"),
    scores=(
        ScoreMapping(
            "judge",
            _get_deepeval_value,
            name=lambda metric: _METRIC_CLASS_SUFFIX_PATTERN.sub("", metric["$value"]["name"]),
            each="metricsData.*",
            by="evaluationModel|'deepeval'",
            score=_get_deepeval_score,
            explanation="reason",
            error="error",
        ),
        ScoreMapping(
            "judge",
            "label",
            name="name",
            each="classifications.*",
            by="evaluationModel|'deepeval'",
            explanation="reason",
            error="error",
        ),
    ),
    consumed=(
        "turns|toolsCalled|success|order|index|flaky|runDuration|evaluationCost|conversational|multimodal",
    ),
    notices={
        "DeepEval's traces of components, and their metrics, were not imported.": "trace",
    },
)


def _normalize_ragas_row(row: JsonObject) -> JsonObject:
    """Separate the metric columns of `row`, and any raters' or judges' columns that were added to it."""
    normalized_row: JsonObject = {"$metrics": {}, "$human": {}, "$judge": {}}
    for column, cell in row.items():
        name = normalize_ragas_column(column)
        if RAGAS_METRIC_PATTERN.fullmatch(name) or name in _RAGAS_ASPECT_NAMES:
            normalized_row["$metrics"][name.partition("(")[0]] = None if is_blank(cell) else cell
        elif is_score_column(column):
            if not is_blank(cell):
                normalized_row[f"${infer_score_source(column) or 'human'}"][column] = cell
        else:
            normalized_row[name if name in _RAGAS_SAMPLE_COLUMNS else column] = cell
    return normalized_row


RAGAS = RecordMapping(
    normalize=_normalize_ragas_row,
    id="trace_id|id",
    fields={"output": "response|answer", "reference": "reference|ground_truth|ground_truths"},
    scores=(
        ScoreMapping("judge", "$value", name="$key", each="$metrics.*", by="'ragas'"),
        ScoreMapping("judge", "$value", each="$judge.*", by="$key"),
        ScoreMapping("human", "$value", each="$human.*", by="$key"),
    ),
)
