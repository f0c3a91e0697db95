"""Readers for promptfoo results: JSON or JSON Lines, and the CSV table.

The CSV has one row per test, with a group of columns for each provider and prompt.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched, count
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.parsing import parse_number
from reviewer.core.trace import Message, Trace
from reviewer.formats.json_access import (
    JsonObject,
    as_dict,
    decode_nested_json,
    filter_dicts,
    get_first_value,
    get_nested,
    to_text,
)
from reviewer.formats.messages.parser import get_final_output, parse_model_output, parse_prompt
from reviewer.formats.records import (
    ImportedScore,
    ImportedTrace,
    ImportNotice,
    ImportRecord,
    InputFile,
    map_rows,
)
from reviewer.formats.vendors.normalization import (
    RUN_ERROR_NOTICE,
    build_metadata,
    build_scores,
    convert_milliseconds_to_seconds,
    mark_as_corrections,
    parse_fraction,
    parse_usage,
)

_GRADER_ERROR_PATTERN = re.compile(
    r"API (call )?error|Could not (extract JSON|perform remote)|No output$|.{0,40}malformed"
)
_CRASH_PATTERN = re.compile(
    r"(Python|Ruby) (code execution failed|error|worker)|Error running (Python|Ruby) script"
    r"|Custom function threw error|Webhook error|The judge gave no verdict"
)
_SCRIPT_TYPE_PATTERN = re.compile(r"(not-)?(python|javascript|ruby)$")
_STACK_TRACE_PATTERN = re.compile(r"Traceback \(most recent call last\)|Stack Trace:")
_RUN_ERROR_REASON = 2  # a `failureReason` value; 1 is a failed assertion
_MODEL_GRADED_TYPE_PATTERN = re.compile(
    r"(not-)?(llm-|model-graded|g-eval|factuality|answer-|context-|select-best|promptfoo:)"
)

_HEADING_PATTERN = re.compile(r"\[([^\]]*)\] (?:\S+\.\w+: )?(.*)", re.DOTALL)
_DUPLICATE_SUFFIX_PATTERN = re.compile(r"#\d+$")
_GRADE_COLUMN_PATTERN = re.compile(
    r"Status|Score|Named Scores|Grader Reason|Comment|Latency \(ms\)|Metric: .*"
)
_VARIABLE_PATTERN = re.compile(r"\{\{\s*(\w+)\s*\}\}")
# Older versions write the grade into the answer's cell, where raters must not see it.
_GRADE_PATTERN = re.compile(r"\[(PASS|FAIL|ERROR)\] (?:\((-?[\d.]+)[^)]*\) ?)?")
_REASON_PATTERN = re.compile(r"\n+(?:Pass|Fail) Reason: ")


def read_promptfoo_results(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per result of a JSON or JSON Lines file, with its assertions as scores."""
    prompt_labels = {
        to_text(get_nested(result, "prompt", "label"))
        for row in input_file.head_rows
        for result in _extract_results(row) or [row]
    }
    for row_location, row in input_file.rows:
        located_results = [
            (f"result {position}", result) for position, result in enumerate(_extract_results(row), 1)
        ]
        yield from map_rows(
            located_results or [(row_location, row)],
            lambda result, location: _parse_result(result, location, len(prompt_labels) > 1),
        )


def read_promptfoo_table(input_file: InputFile) -> Iterator[ImportRecord]:
    """Yield one trace per test, provider and prompt of a CSV table, with its grades as scores."""
    layout, test_indices = _infer_table_layout(input_file.header or list(input_file.head_rows[0])), count()
    if layout.unread_columns:
        yield ImportNotice(f"These columns were not read: {', '.join(layout.unread_columns)}.")
    yield from map_rows(
        input_file.rows, lambda row, location: _parse_test_row(row, layout, location, str(next(test_indices)))
    )


def _extract_results(row: JsonObject) -> list[JsonObject]:
    return filter_dicts(get_nested(row, "results", "results") or row.get("results"))


def _parse_result(result: JsonObject, location: str, has_several_prompts: bool) -> Iterator[ImportRecord]:
    response, provider = as_dict(result.get("response")), as_dict(result.get("provider"))
    prompt = parse_prompt(result["prompt"].get("raw") or result.get("vars"))
    output_messages = parse_model_output(response.get("output"))
    has_run_error = result.get("failureReason") == _RUN_ERROR_REASON or (
        result.get("error") and not result.get("gradingResult")
    )
    system = to_text(get_first_value(provider, "label", "id"))
    metadata = build_metadata(
        get_nested(result, "testCase", "metadata"),
        model=provider.get("id"),
        system=f"{system} prompt {to_text(result.get('promptIdx'))}" if has_several_prompts else system,
        task=to_text(result.get("testIdx")),
        description=get_nested(result, "testCase", "description"),
        latency=convert_milliseconds_to_seconds(result.get("latencyMs")),
        error=(result.get("error") or "error") if has_run_error else None,
        **parse_usage(response.get("tokenUsage") or result.get("tokenUsage"), result.get("cost")),
    )
    trace = Trace(
        to_text(result.get("id")),
        prompt + output_messages,
        get_final_output(output_messages),
        metadata=metadata,
    )
    yield ImportedTrace(trace, location, () if has_run_error else tuple(_parse_result_scores(result)))
    if has_run_error:
        yield RUN_ERROR_NOTICE


def _parse_result_scores(result: JsonObject) -> Iterator[ImportedScore]:
    grading = as_dict(result.get("gradingResult"))
    components_by_name: dict[str, list[JsonObject]] = {}
    human_ratings = []
    # An assertion set has no type, and its members are repeated as its siblings.
    for component in filter_dicts(grading.get("componentResults")) or [grading]:
        if _get_assertion_type(component) == "human":
            human_ratings.append(component)
        elif _get_assertion_type(component) not in ("", "assert-set"):
            name = to_text(get_nested(component, "assertion", "metric")) or _get_assertion_type(component)
            components_by_name.setdefault(name, []).append(component)
    yield from _build_overall_scores(
        result,
        [component for components in components_by_name.values() for component in components],
        bool(human_ratings),
    )
    for name, components in components_by_name.items():
        yield from _aggregate_assertions(name, components, _get_grader_name(components[0], result))
    for name, value in as_dict(result.get("namedScores")).items():
        if name not in components_by_name:
            yield from build_scores(name, value, "judge", by="promptfoo")
    for rating in human_ratings:
        comment = to_text(rating.get("comment") or grading.get("comment"))
        yield from mark_as_corrections(
            build_scores("success", rating.get("pass"), "human", explanation=comment)
        )


def _build_overall_scores(
    result: JsonObject, components: list[JsonObject], is_overridden: bool
) -> list[ImportedScore]:
    if not components and (
        is_overridden or get_nested(result, "gradingResult", "reason") in (None, "No assertions")
    ):
        return []
    if is_overridden or any(map(_get_grader_error, components)):
        return _aggregate_assertions("success", components, "promptfoo")
    reason = to_text(get_nested(result, "gradingResult", "reason"))
    return [
        *build_scores("success", result.get("success"), "judge", by="promptfoo", explanation=reason),
        *build_scores("score", result.get("score"), "judge", by="promptfoo"),
    ]


def _aggregate_assertions(name: str, components: list[JsonObject], judge: str) -> list[ImportedScore]:
    """Return a score that passes if all `components` passed. A grader error does not count as a fail."""
    graded_components = [component for component in components if not _get_grader_error(component)]
    passed = all(component.get("pass") for component in graded_components)
    return build_scores(
        name,
        passed,
        "judge",
        by=judge,
        score=parse_fraction(
            fmean(parse_number(component.get("score")) or 0 for component in graded_components)
        )
        if graded_components
        else None,
        explanation="\n".join(
            dict.fromkeys(to_text(component.get("reason")) for component in graded_components)
        ),
        error=next(filter(None, map(_get_grader_error, components)), "") if passed else "",
    )


def _get_assertion_type(component: JsonObject) -> str:
    return to_text(get_nested(component, "assertion", "type"))


def _get_grader_error(component: JsonObject) -> str:
    reason = to_text(component.get("reason"))
    assertion_type = _get_assertion_type(component)
    has_error_reason = not component.get("pass") and (
        _CRASH_PATTERN.match(reason)
        or (_SCRIPT_TYPE_PATTERN.match(assertion_type) and _STACK_TRACE_PATTERN.search(reason))
        or (_MODEL_GRADED_TYPE_PATTERN.match(assertion_type) and _GRADER_ERROR_PATTERN.match(reason))
    )
    return (reason or "error") if has_error_reason or get_nested(component, "metadata", "graderError") else ""


def _get_grader_name(component: JsonObject, result: JsonObject) -> str:
    """Return the model of a model-graded assertion if the file names it, or else the assertion type."""
    provider = get_nested(component, "assertion", "provider") or get_nested(
        result, "testCase", "options", "provider"
    )
    provider_id = as_dict(provider).get("id", provider)
    return (
        provider_id
        if isinstance(provider_id, str) and _MODEL_GRADED_TYPE_PATTERN.match(_get_assertion_type(component))
        else _get_assertion_type(component)
    )


class _TableLayout(Struct, frozen=True):
    """The roles of the columns of a CSV table."""

    variable_columns: list[str]
    grade_columns_by_heading: dict[str, list[str]]  # a heading is the column of one provider's answers
    unread_columns: list[str]


def _strip_duplicate_suffix(column: str) -> str:
    return _DUPLICATE_SUFFIX_PATTERN.sub("", column)


def _infer_table_layout(columns: Sequence[str]) -> _TableLayout:
    headings = list(filter(_HEADING_PATTERN.match, columns))
    leading_columns = columns[: columns.index(headings[0])]
    name_counts = Counter(map(_strip_duplicate_suffix, columns))
    template_variables = {"Description", *_VARIABLE_PATTERN.findall(" ".join(headings))}
    # A leading column such as `Comment` is a test variable, unless an answer would be left without one.
    grade_columns = [
        column
        for column in columns
        if _GRADE_COLUMN_PATTERN.fullmatch(name := _strip_duplicate_suffix(column))
        and column not in template_variables
        and (column not in leading_columns or ("Status" in columns and name_counts[name] == len(headings)))
    ]
    other_columns = [column for column in columns if column not in (*headings, *grade_columns)]
    variable_columns = [
        column for column in other_columns if column in leading_columns or column in template_variables
    ]
    return _TableLayout(
        variable_columns,
        _assign_grade_columns(columns, headings, grade_columns),
        [column for column in other_columns if column and column not in variable_columns],
    )


def _assign_grade_columns(
    columns: Sequence[str], headings: list[str], grade_columns: list[str]
) -> dict[str, list[str]]:
    """Return the grade columns of each heading: those that follow it or, if it was moved, the nth block.

    Raise `ReviewerError` if the order of the columns does not show which answer a grade belongs to.
    """
    following_columns: list[list[str]] = [[]]
    for column in columns:
        if column in headings:
            following_columns.append([])
        elif column in grade_columns:
            following_columns[-1].append(column)
    leading_columns, *groups = following_columns
    if not leading_columns and all(
        len(set(map(_strip_duplicate_suffix, group))) == len(group) for group in groups
    ):
        return dict(zip(headings, groups, strict=True))
    block_size = len(grade_columns) // len(headings) or 1
    blocks = [list(block) for block in batched(grade_columns, block_size, strict=False)]
    block_names = {frozenset(map(_strip_duplicate_suffix, block)) for block in blocks}
    if len(blocks) != len(headings) or [len(names) for names in block_names] != [block_size]:
        raise ReviewerError(
            "The columns of this promptfoo table were reordered, so grades cannot be matched to answers.",
            "Put each provider's Status and Score after its answer, or import promptfoo's JSON output.",
        )
    return dict(zip(headings, blocks, strict=True))


def _parse_test_row(
    row: JsonObject, layout: _TableLayout, location: str, task_id: str
) -> Iterator[ImportRecord]:
    variables = {_strip_duplicate_suffix(column): row[column] for column in layout.variable_columns}
    groups = {
        heading: {"output": row[heading]}
        | {_strip_duplicate_suffix(column): row[column] for column in columns}
        for heading, columns in layout.grade_columns_by_heading.items()
    }
    description = variables.pop("Description", None)
    providers = [heading[1:].partition("]")[0] for heading in groups]
    for index, (heading, group) in enumerate(groups.items()):
        if not any(to_text(cell).strip() for cell in group.values()):  # not run for this test
            continue
        group = _split_grade_from_output(group)
        provider, has_run_error = providers[index], group.get("Status") == "ERROR"
        output_messages = () if has_run_error else parse_model_output(group["output"])
        metadata = build_metadata(
            system=provider if providers.count(provider) == 1 else f"{provider} prompt {index}",
            task=task_id,
            description=description,
            latency=convert_milliseconds_to_seconds(group.get("Latency (ms)")),
            error=(group["output"] or "error") if has_run_error else None,
        )
        messages = _render_prompt_template(heading, variables) + output_messages
        trace = Trace(
            hash_values(task_id, heading, messages),
            messages,
            get_final_output(output_messages),
            metadata=metadata,
        )
        yield ImportedTrace(trace, location, () if has_run_error else tuple(_parse_group_scores(group)))
        if has_run_error:
            yield RUN_ERROR_NOTICE


def _split_grade_from_output(column_group: JsonObject) -> JsonObject:
    cell_text = to_text(column_group["output"])
    if "Status" in column_group or not (grade_match := _GRADE_PATTERN.match(cell_text)):
        return column_group
    output, *reason = _REASON_PATTERN.split(cell_text[grade_match.end() :], maxsplit=1)
    return {
        "Grader Reason": "".join(reason),
        **column_group,
        "output": output,
        "Status": grade_match[1],
        "Score": grade_match[2],
    }


def _render_prompt_template(heading: str, variables: JsonObject) -> tuple[Message, ...]:
    """Render the prompt template in `heading` with `variables`.

    If `heading` holds only the prompt's label, or a template that cannot be rendered, list the variables
    instead.
    """
    template = _HEADING_PATTERN.sub(r"\2", _strip_duplicate_suffix(heading))
    variable_names = _VARIABLE_PATTERN.findall(template)
    if not variable_names or "{%" in template or not set(variable_names) <= variables.keys():
        lines = [
            to_text(value) if len(variables) == 1 else f"{name}: {to_text(value)}"
            for name, value in variables.items()
        ]
        return (Message("user", "\n".join(lines) or template),)
    return tuple(
        replace(
            message,
            content=_VARIABLE_PATTERN.sub(lambda match: to_text(variables.get(match[1])), message.content),
        )
        for message in parse_prompt(template)
    )


def _parse_group_scores(column_group: JsonObject) -> Iterator[ImportedScore]:
    reason = to_text(column_group.get("Grader Reason"))
    is_error_reason = _GRADER_ERROR_PATTERN.match(reason) or _CRASH_PATTERN.match(reason)
    grader_error = reason if column_group.get("Status") == "FAIL" and is_error_reason else ""
    if column_group.get("Status"):
        yield from build_scores(
            "Status", column_group["Status"], "judge", by="promptfoo", explanation=reason, error=grader_error
        )
    metrics = {
        name.removeprefix("Metric: "): column_group[name]
        for name in column_group
        if name.startswith("Metric: ")
    }
    named_scores = as_dict(decode_nested_json(column_group.get("Named Scores")))
    for name, value in ({"Score": column_group.get("Score")} | metrics | named_scores).items():
        if (number := parse_number(value)) is not None:
            error = grader_error if number == 0 or name == "Score" else ""
            yield from build_scores(name, number, "judge", by="promptfoo", error=error)
