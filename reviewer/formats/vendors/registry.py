"""The list of third-party formats, and the predicates that recognize their rows."""

import re
from collections.abc import Callable
from importlib import import_module

from reviewer.core.parsing import parse_number
from reviewer.formats.json_access import JsonObject, as_dict, as_list, filter_dicts, get_nested, to_text
from reviewer.formats.messages.parser import is_api_response
from reviewer.formats.records import InputFile, InputFormat
from reviewer.formats.tables.column_names import find_column_by_role, is_score_column

RAGAS_METRIC_PATTERN = re.compile(
    r"(faithfulness|faithful_rate|relevance_rate|answer_(accuracy|correctness|relevancy|similarity)"
    r"|(\w+_)?context_(entity_recall|precision|recall|relevance|relevancy|utilization)|nv_accuracy"
    r"|(nv_)?response_groundedness|factual_correctness|noise_sensitivity|semantic_similarity|topic_adherence"
    r"|(bleu|chrf|rouge|summary|data_compare)_score|tool_call_(accuracy|f1)|agent_goal_accuracy|exact_match"
    r"|string_present|non_llm_string_similarity|domain_specific_rubrics|instance_rubrics)"
    r"(_with(out)?_(reference|hhem)|_relevant|_irrelevant)?(\(mode=\w+\))?"
)
"""The column names of Ragas's built-in metrics."""

_MODULES_WITH_CUSTOM_FIELD_NAMES = {"label_studio", "annotation_tools", "eval_frameworks", "benchmarks"}
_OTLP_KEYS = {"resourceSpans", "resource_spans", "resourceLogs", "resource_logs", "batches"}
_MULTI_FILE_READERS = {
    "api_logs:read_api_batch",
    "otlp:read_otlp",
    "phoenix:read_phoenix",
    "langsmith:read_langsmith_runs",
    "langfuse:read_langfuse",
}
_REQUEST_ONLY_KEYS = {"system", "instructions", "functions", "max_tokens", "tool_choice", "anthropic_version"}
_REQUEST_KEYS = _REQUEST_ONLY_KEYS | {
    "id", "messages", "input", "model", "metadata", "tools", "temperature", "top_p", "top_k", "stream",
    "thinking", "reasoning", "stop_sequences", "output_config", "function_call", "max_output_tokens",
    "parallel_tool_calls", "response_format", "store", "include", "text", "n", "seed", "stop", "betas",
}  # fmt: skip


def detect_vendor_format(input_file: InputFile) -> InputFormat | None:
    """Return the third-party format of `input_file`, or None for a plain table.

    A vendor module is imported only after its format is detected.
    """
    for name, reader_path, matches_row in _VENDOR_FORMATS:
        if any(map(matches_row, input_file.head_rows)):
            module_name, function_name = reader_path.split(":")
            read_records = getattr(import_module(f"reviewer.formats.vendors.{module_name}"), function_name)
            return InputFormat(
                name,
                read_records,
                reader_path in _MULTI_FILE_READERS,
                has_custom_field_names=module_name in _MODULES_WITH_CUSTOM_FIELD_NAMES,
            )
    return None


def _has_keys(row: JsonObject, *keys: str) -> bool:
    return all(name in row for name in keys)


def _make_page_predicate(
    matches_row: Callable[[JsonObject], bool], *keys: str
) -> Callable[[JsonObject], bool]:
    """Extend `matches_row` to an API response page, whose rows are in a list under one of `keys`."""
    return lambda row: (
        matches_row(row)
        or any(matches_row(page_row) for key in keys for page_row in filter_dicts(row.get(key))[:1])
    )


def _is_otlp(row: JsonObject) -> bool:
    if any(
        isinstance(container.get(key), list)
        for container in (row, as_dict(row.get("trace")))
        for key in _OTLP_KEYS
    ):
        return "batches" not in row or any("resource" in batch for batch in filter_dicts(row["batches"]))
    is_span = _has_keys(row, "traceId", "spanId", "attributes") or _has_keys(
        row, "trace_id", "start_time_unix_nano"
    )
    return is_span or _has_keys(row, "traceID", "spans")


def _is_phoenix(row: JsonObject) -> bool:
    is_annotation = "annotator_kind" in row and bool(row.keys() & {"name", "annotation_name"})
    return is_annotation or "context.trace_id" in row or "span_id" in as_dict(row.get("context"))


def _is_mlflow(row: JsonObject) -> bool:
    info = as_dict(row.get("info") or row.get("trace_info") or get_nested(row, "trace", "trace_info"))
    is_dataframe = _has_keys(row, "trace", "spans") or _has_keys(row, "spans", "request", "response")
    return is_dataframe or (bool(info.keys() & {"trace_id", "request_id"}) and "traj" not in row)


def _is_langfuse(row: JsonObject) -> bool:
    names = {name.replace("_", "").lower() for name in row}
    return (
        ("observations" in row and bool(row.keys() & {"trace", "scores", "timestamp"}))
        or any("traceId" in observation for observation in filter_dicts(row.get("observations"))[:1])
        or {"traceid", "starttime", "type"} <= names
        or ({"datatype", "name"} <= names and bool(names & {"traceid", "subject", "projectid"}))
        or ({"id", "timestamp", "name"} <= names and bool(names & {"bookmarked", "htmlpath"}))
        or {"id", "timestamp", "name", "release", "sessionid"} <= names
    )  # fmt: skip


def _is_langsmith(row: JsonObject) -> bool:
    is_run = "run_type" in row and bool(row.keys() & {"id", "run_id"})
    return is_run or "dotted_order" in row or _has_keys(row, "run_id", "key", "feedback_source")


def _is_langsmith_experiment(row: JsonObject) -> bool:
    key_prefixes = {name.partition(".")[0] for name in row if "." in name}
    is_dataframe = "inputs" in key_prefixes and (
        "feedback" in key_prefixes or _has_keys(row, "execution_time", "example_id")
    )
    return is_dataframe or _has_keys(row, "inputs", "outputs", "run", "status")


def _is_promptfoo(row: JsonObject) -> bool:
    is_result = _has_keys(row, "prompt", "success") and bool(
        row.keys() & {"vars", "testCase", "gradingResult"}
    )
    return is_result or any(map(_is_promptfoo, filter_dicts(get_nested(row, "results", "results"))[:1]))


def _is_promptfoo_table(row: JsonObject) -> bool:
    status_prefixes = ("[PASS] ", "[FAIL] ", "[ERROR] ")
    output_cells = [value for name, value in row.items() if name.startswith("[") and "] " in name]
    return bool(output_cells) and (
        "Grader Reason" in row or any(to_text(cell).startswith(status_prefixes) for cell in output_cells)
    )


def _is_label_studio(row: JsonObject) -> bool:
    list_keys = ("annotations", "completions", "predictions")
    return isinstance(row.get("data"), dict) and any(isinstance(row.get(key), list) for key in list_keys)


def _is_tau2(row: JsonObject) -> bool:
    is_results = _has_keys(row, "info", "tasks") and bool(row.keys() & {"simulations", "simulation_index"})
    return is_results or _has_keys(row, "task_id", "termination_reason", "reward_info")


def _is_sharegpt(row: JsonObject) -> bool:
    """Return whether `row` is ShareGPT data. Rows with possible label fields are left to `TableReader`."""
    has_standard_fields = row.keys() <= {"id", "conversations", "tools"} or "system" in row
    has_turns = any("from" in turn for turn in filter_dicts(row.get("conversations"))[:1])
    is_pair = _has_keys(row, "chosen", "rejected") or "preferred_output" in row
    return is_pair or (has_turns and has_standard_fields and not any(map(is_score_column, row)))


def _is_api_log(row: JsonObject) -> bool:
    if "response" in row and row.keys() & {"request", "messages"} and any(map(is_score_column, row)):
        return False  # TableReader extracts both the messages and the labels
    bodies = [as_dict(row.get(key)) for key in ("request", "response", "body", "params", "result")]
    bodies += [as_dict(body.get(key)) for body in bodies if body for key in ("body", "message")]
    if any(body.keys() & {"messages", "contents"} or _has_keys(body, "model", "input") for body in bodies):
        return True
    is_request = "messages" in row or bool(as_list(row.get("input"))) or _has_keys(row, "model", "input")
    if is_request and row.keys() <= _REQUEST_KEYS and row.keys() & _REQUEST_ONLY_KEYS:
        return True
    return any(map(is_api_response, (row, *bodies)))


def _is_api_batch(row: JsonObject) -> bool:
    """Return whether `row` is a batch request without its result, or a result without its request."""
    is_request, is_result = (
        bool(row.keys() & {"body", "params", "request"}),
        bool(row.keys() & {"response", "result"}),
    )
    is_failure = bool(
        row.get("error") or get_nested(row, "response", "body", "error") or get_nested(row, "result", "error")
    )
    return "custom_id" in row and is_request != is_result and (is_failure or _is_api_log(row))


def _is_claude_code(row: JsonObject) -> bool:
    is_turn = row.get("type") in ("user", "assistant") and "content" in as_dict(row.get("message"))
    return (is_turn and bool(row.keys() & {"sessionId", "session_id", "uuid"})) or "leafUuid" in row


def _is_codex(row: JsonObject) -> bool:
    is_rollout = row.get("type") in ("session_meta", "response_item") and isinstance(row.get("payload"), dict)
    return is_rollout or (row.get("type") == "thread.started" and "thread_id" in row)


def _is_deepeval(row: JsonObject) -> bool:
    test_run = as_dict(row.get("testRunData")) or row
    keys = ("testCases", "test_cases", "conversationalTestCases", "conversational_test_cases", "test_results")
    test_cases = [row, *(test_case for key in keys for test_case in filter_dicts(test_run.get(key))[:1])]
    return any(
        test_case.keys() & {"metricsData", "metrics_data", "classifications"}
        and test_case.keys() & {"actualOutput", "actual_output", "turns"}
        for test_case in test_cases
    )


def normalize_ragas_column(column: str) -> str:
    """Return `column` as Ragas spells it: in lower case, with underscores."""
    return "_".join(column.lower().split())


def _is_ragas(row: JsonObject) -> bool:
    """Return whether `row` has a Ragas sample and metric, as opposed to a person's rating of faithfulness."""
    row = {normalize_ragas_column(column): cell for column, cell in row.items()}
    has_sample = "user_input" in row or _has_keys(row, "question", "answer", "contexts")
    if not has_sample or find_column_by_role(list(row), "rater"):
        return False
    scores = {name: parse_number(row[name]) for name in row if RAGAS_METRIC_PATTERN.fullmatch(name)}
    return any(
        score is not None
        and (0 < score < 1 or (0 <= score <= 1 and ("retrieved_contexts" in row or "_" in name)))
        for name, score in scores.items()
    )


def _is_argilla(row: JsonObject) -> bool:
    return _has_keys(row, "fields", "responses", "suggestions") or any(
        name.endswith((".responses.users", ".suggestion.agent", "-suggestion-metadata")) for name in row
    )


def _is_doccano(row: JsonObject) -> bool:
    """Return whether `row` is a doccano example. Versions before 1.8 have no `Comments` field."""
    if row.keys() in ({"id", "text", "label"}, {"id", "data", "label"}):
        return isinstance(row["label"], list)
    return _has_keys(row, "id", "text", "Comments") and bool(row.keys() & {"label", "cats", "entities"})


def _is_alpaca_eval(row: JsonObject) -> bool:
    """Return whether `row` is AlpacaEval's, by its own fields. Other sets code a preference differently."""
    return _has_keys(row, "instruction", "output_1", "output_2", "preference") and bool(
        row.keys() & {"generator_2", "price_per_example", "annotator_index", "raw_completion"}
    )


def _is_judge_bench(row: JsonObject) -> bool:
    annotations = as_dict(row.get("annotations")).values()
    return "instance" in row and any("individual_human_scores" in as_dict(entry) for entry in annotations)


# (format name, "module:name" of its reader in `vendors`, row predicate). The first match is used.
_VENDOR_FORMATS: list[tuple[str, str, Callable[[JsonObject], bool]]] = [
    (
        "Inspect",
        "inspect_log:read_inspect_json",
        lambda row: {"task", "model"} <= as_dict(row.get("eval")).keys(),
    ),
    ("Harbor ATIF", "atif:read_atif", lambda row: to_text(row.get("schema_version")).startswith("ATIF")),
    ("tau-bench", "tau_bench:read_tau_bench", lambda row: _has_keys(row, "traj", "task_id")),
    ("tau2", "tau_bench:read_tau2", _is_tau2),
    ("promptfoo", "promptfoo:read_promptfoo_results", _make_page_predicate(_is_promptfoo, "results")),
    ("promptfoo", "promptfoo:read_promptfoo_table", _is_promptfoo_table),
    ("MLflow", "mlflow:read_mlflow", _make_page_predicate(_is_mlflow, "traces")),
    ("OpenTelemetry", "otlp:read_otlp", _make_page_predicate(_is_otlp, "data")),
    ("Phoenix", "phoenix:read_phoenix", _make_page_predicate(_is_phoenix, "data", "spans")),
    (
        "LangSmith",
        "langsmith:read_langsmith_runs",
        _make_page_predicate(_is_langsmith, "items", "runs", "post", "patch"),
    ),
    ("LangSmith", "langsmith:read_langsmith_experiment", _is_langsmith_experiment),
    ("Langfuse", "langfuse:read_langfuse", _make_page_predicate(_is_langfuse, "data")),
    ("Label Studio", "label_studio:read_label_studio_tasks", _is_label_studio),
    (
        "Label Studio",
        "label_studio:read_label_studio_rows",
        lambda row: _has_keys(row, "annotation_id", "annotator", "lead_time"),
    ),
    ("Claude Code", "agent_sessions:read_claude_code", _is_claude_code),
    ("Codex CLI", "agent_sessions:read_codex", _is_codex),
    ("Gemini CLI", "agent_sessions:read_gemini_cli", lambda row: _has_keys(row, "sessionId", "projectHash")),
    (
        "Prodigy",
        "annotation_tools:PRODIGY",
        lambda row: _has_keys(row, "_input_hash", "_task_hash", "answer"),
    ),
    ("Argilla", "annotation_tools:ARGILLA", _is_argilla),
    ("doccano", "annotation_tools:DOCCANO", _is_doccano),
    ("DeepEval", "eval_frameworks:DEEPEVAL", _is_deepeval),
    ("Ragas", "eval_frameworks:RAGAS", _is_ragas),
    (
        "MT-Bench",
        "benchmarks:MT_BENCH_PAIRS",
        lambda row: _has_keys(row, "g1_winner", "g2_winner", "model_1"),
    ),
    (
        "MT-Bench",
        "benchmarks:MT_BENCH_GRADES",
        lambda row: _has_keys(row, "question_id", "user_prompt", "judgment", "score", "judge", "turn"),
    ),
    (
        "MT-Bench or Arena votes",
        "benchmarks:PAIR_VOTES",
        lambda row: _has_keys(row, "conversation_a", "conversation_b", "winner"),
    ),
    ("AlpacaEval", "benchmarks:ALPACA_EVAL", _is_alpaca_eval),
    ("JUDGE-BENCH", "benchmarks:JUDGE_BENCH", _make_page_predicate(_is_judge_bench, "instances")),
    ("ShareGPT", "sharegpt:read_sharegpt", _is_sharegpt),
    ("API batch", "api_logs:read_api_batch", _is_api_batch),
    ("API requests and responses", "api_logs:read_api_log", _is_api_log),
]
