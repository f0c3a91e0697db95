"""Check, before any call, that the traces have a value for each variable of a custom prompt."""

from collections import Counter
from collections.abc import Collection

from reviewer.core.errors import ReviewerError
from reviewer.core.text import format_count
from reviewer.features.project.project import Project
from reviewer.judges.llm_judge import require_model_judge
from reviewer.judges.spec import JudgeSpec
from reviewer.store.traces import read_traces

_MAX_LISTED_KEYS = 20


def check_prompt_variables(project: Project, judge: JudgeSpec, trace_keys: Collection[int]) -> list[str]:
    """Raise ReviewerError if a variable is empty in one of `trace_keys`.

    An empty answer is judged like any other, so it gives a notice instead. The notices are returned.
    """
    prompt = require_model_judge(judge).custom_prompt if judge.model_settings else None
    if prompt is None:
        return []
    criteria = filter(judge.supports_criterion, project.rubric.criteria.values())
    judged_shapes = {criterion.is_pairwise for criterion in criteria}
    empty_counts, first_ids, trace_count = Counter[str](), dict[str, str](), 0
    metadata_keys: dict[str, object] = {}
    for _, trace in read_traces(project.db, sorted(trace_keys)):
        if trace.is_pair not in judged_shapes:
            continue
        trace_count += 1
        if len(metadata_keys) < _MAX_LISTED_KEYS:
            metadata_keys |= dict.fromkeys(trace.metadata)
        for name in prompt.list_empty_variables(trace):
            empty_counts[name] += 1
            first_ids.setdefault(name, trace.id)
    descriptions = {
        name: f"The variable {prompt.describe_variable(name)} is empty in {count:,} of"
        f" {format_count(trace_count, 'trace')}, such as {first_ids[name]!r}."
        for name, count in empty_counts.items()
    }
    if names := [name for name in descriptions if not prompt.is_answer_variable(name)]:
        keys = ", ".join(list(metadata_keys)[:_MAX_LISTED_KEYS]) or "none"
        listed_names = ", ".join(f'"{name}"' for name in names)
        raise ReviewerError(
            f"judges.{judge.name}: {' '.join(descriptions[name] for name in names)}",
            f"Correct `variables` (metadata keys: {keys}),"
            f" or send it empty with allow_empty = [{listed_names}].",
        )
    return [f"{judge.name}: {description}" for description in descriptions.values()]
