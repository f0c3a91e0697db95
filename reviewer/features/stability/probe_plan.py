"""The traces, probes and thresholds for one criterion, and the model-based paraphraser."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from reviewer.config.rubric import CORRUPTION_PROBES
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction
from reviewer.core.trace import Trace
from reviewer.core.verdict import CostEstimate
from reviewer.features.project.judge_versions import resolve_project_judge
from reviewer.features.project.project import Project
from reviewer.features.stability.perturbations.paraphrase import (
    PARAPHRASE_INSTRUCTIONS,
    is_faithful_paraphrase,
)
from reviewer.features.stability.perturbations.prose import get_target_answer, is_prose
from reviewer.features.stability.perturbations.registry import (
    Probe,
    build_builtin_probes,
    build_custom_probe,
    build_placeholder_probe,
)
from reviewer.features.stability.probe_decision import PROBE_SIGNIFICANCE_LEVEL, ProbeThresholds
from reviewer.judges.credentials import replace_surrogates
from reviewer.judges.llm_judge import require_model_settings
from reviewer.judges.requests import ModelRequest, ModelResponse, build_object_schema
from reviewer.judges.spec import JudgeSpec
from reviewer.judges.user_code import load_function
from reviewer.store.stability import add_paraphrases, read_paraphrases
from reviewer.store.traces import read_trace_ids, read_traces
lazy from reviewer.judges.runner import JudgeRunner

MAY_MATTER_REASON = "The criterion lists it under may_matter."
NOT_REQUIRED_REASON = "The criterion does not list it under must_notice."
_MAX_SWAP_CANDIDATE_COUNT = 40

type KeyedTrace = tuple[int, Trace]

_PARAPHRASE_SCHEMA = build_object_schema(rewrite={"type": "string"})


class ProbePlan(Struct, frozen=True):
    """The traces and probes to run for one criterion."""

    criterion: Criterion
    traces: list[KeyedTrace]
    population_size: int  # number of traces eligible for selection
    probes: dict[str, Probe]
    skip_reasons: dict[str, str]  # by probe name
    paraphrases: dict[str, str]  # by original text; filled by the caller, read by the `paraphrase` probe


def shuffle_trace_keys(trace_ids_by_key: Mapping[int, str], priority_keys: Collection[int] = ()) -> list[int]:
    """Return the trace keys in a deterministic pseudo-random order, with `priority_keys` first."""
    return sorted(
        trace_ids_by_key,
        key=lambda key: (key not in priority_keys, hash_values("order", trace_ids_by_key[key])),
    )


def read_traces_in_order(project: Project, keys: list[int]) -> list[KeyedTrace]:
    traces = dict(read_traces(project.db, keys))
    return [(key, traces[key]) for key in keys]


def build_probe_plan(
    project: Project,
    criterion: Criterion,
    trace_count: int | None = None,
    *,
    probed_keys: Collection[int] = (),
    probe_names: Iterable[str] = (),
    has_prompt: bool = False,
    is_dry_run: bool = False,
    prepare_trace: Callable[[Trace], Trace] | None = None,
) -> ProbePlan:
    """Select the traces and probes for `criterion`. An empty `probe_names` selects all probes.

    `probed_keys`, the traces that were probed before, come first and by default are all retained, so that a
    repeat run after an import needs no calls. `has_prompt` enables the `scale_order` probe. With
    `is_dry_run`, placeholders replace the custom probes, so that no project code runs. `prepare_trace`
    is applied to each trace before any probe.
    """
    settings = project.rubric.probes
    ordered_keys = shuffle_trace_keys(read_trace_ids(project.db, criterion.is_pairwise), probed_keys)
    traces = read_traces_in_order(
        project, ordered_keys[: trace_count or max(settings.traces, len(probed_keys))]
    )
    if prepare_trace:
        traces = [(key, prepare_trace(trace)) for key, trace in traces]
    paraphrases: dict[str, str] = {}
    probes = build_builtin_probes(
        criterion, [trace for _, trace in traces[:_MAX_SWAP_CANDIDATE_COUNT]], paraphrases
    )
    for name, function_path in settings.custom.items():
        probes[name] = (
            build_placeholder_probe(name)
            if is_dry_run
            else build_custom_probe(name, load_function(function_path, project.directory))
        )
    names = list(probe_names) or list(probes)
    skip_reasons = {
        name: reason for name in names if (reason := _get_skip_reason(name, criterion, has_prompt))
    }
    selected_probes = {name: probes[name] for name in names if name not in skip_reasons}
    return ProbePlan(criterion, traces, len(ordered_keys), selected_probes, skip_reasons, paraphrases)


def build_probe_thresholds(
    project: Project, criterion: Criterion, criterion_count: int, *, is_deterministic: bool = False
) -> ProbeThresholds:
    """Build thresholds whose significance level is divided among the judge's `criterion_count` criteria."""
    rubric = project.rubric
    return ProbeThresholds(
        criterion,
        rubric.trust,
        rubric.probes.min_noticed,
        is_deterministic,
        PROBE_SIGNIFICANCE_LEVEL / criterion_count,
    )


def get_exemption_reason(probe: str, criterion: Criterion) -> str:
    """Return why the settings of `criterion` exempt it from `probe`, or "" if they do not."""
    if probe in criterion.may_matter:
        return MAY_MATTER_REASON
    return NOT_REQUIRED_REASON if probe in CORRUPTION_PROBES and probe not in criterion.must_notice else ""


def _get_skip_reason(probe: str, criterion: Criterion, has_prompt: bool) -> str:
    is_pair = criterion.is_pairwise
    if probe == "position" and not is_pair:
        return "It needs pairs."
    if probe == "tool_call_removed" and is_pair:
        return "The two answers of a pair share their tool calls."
    if probe == "scale_order" and not has_prompt:
        return "It needs an LLM judge whose prompt reviewer builds."
    return get_exemption_reason(probe, criterion)


class Paraphraser:
    """A model that paraphrases answers. Each answer is paraphrased once and cached."""

    def __init__(self, project: Project, runner: JudgeRunner, judge: JudgeSpec) -> None:
        self._db, self._runner, self._judge = project.db, runner, judge
        self.model = require_model_settings(judge).model
        self._cached_paraphrases = read_paraphrases(project.db)

    def get_cached_paraphrases(self, traces: Iterable[KeyedTrace]) -> dict[str, str]:
        """Return the cached paraphrases by original text. One that failed validation is an empty string."""
        return {
            text: self._cached_paraphrases[self._compute_cache_key(text)]
            for text in _list_prose_answers(traces)
            if self._compute_cache_key(text) in self._cached_paraphrases
        }

    def paraphrase(self, traces: Sequence[KeyedTrace]) -> dict[str, str]:
        """Paraphrase the uncached answers of `traces`, and return all their paraphrases by original text.

        Raises `ReviewerError` if no request gets a response.
        """
        pending_answers = self.list_uncached_answers(traces)
        responses = self._runner.send_requests(
            self._judge, list(map(_build_paraphrase_request, pending_answers)), activity="Paraphrasing"
        )
        if pending_answers and not any(response.model for response in responses):
            raise ReviewerError(
                f"The paraphraser returned no response ({responses[0].error}).",
                t"Check it with {NextAction('doctor', '--connect')}.",
            )
        new_paraphrases = {
            self._compute_cache_key(text): _extract_valid_paraphrase(text, response)
            for text, response in zip(pending_answers, responses, strict=True)
            if response.model  # a request with no response is retried by the next run
        }
        add_paraphrases(self._db, new_paraphrases)
        self._cached_paraphrases |= new_paraphrases
        return self.get_cached_paraphrases(traces)

    def estimate_cost(self, traces: Iterable[KeyedTrace]) -> CostEstimate:
        return self._runner.estimate_request_cost(
            self._judge, map(_build_paraphrase_request, self.list_uncached_answers(traces))
        )

    def list_uncached_answers(self, traces: Iterable[KeyedTrace]) -> list[str]:
        return [
            text
            for text in _list_prose_answers(traces)
            if self._compute_cache_key(text) not in self._cached_paraphrases
        ]

    def _compute_cache_key(self, text: str) -> str:
        return hash_values(self.model, text)


def create_paraphraser(project: Project, runner: JudgeRunner, judge: JudgeSpec | None) -> Paraphraser | None:
    """Use the model that `[probes] paraphraser` names, else the first that `judge` calls, else none."""
    if name := project.rubric.probes.paraphraser:
        try:
            return Paraphraser(project, runner, resolve_project_judge(project, name))
        except ReviewerError as error:
            raise error.prepend_location("probes.paraphraser") from None
    model_judges = [member for member in judge.walk_judges() if member.model_settings] if judge else []
    return Paraphraser(project, runner, model_judges[0]) if model_judges else None


def _list_prose_answers(traces: Iterable[KeyedTrace]) -> list[str]:
    return list(dict.fromkeys(filter(is_prose, (get_target_answer(trace) for _, trace in traces))))


def _build_paraphrase_request(text: str) -> ModelRequest:
    return ModelRequest(PARAPHRASE_INSTRUCTIONS, text, _PARAPHRASE_SCHEMA)


def _extract_valid_paraphrase(original: str, response: ModelResponse) -> str:
    paraphrase = (response.json_object or {}).get("rewrite")
    if not isinstance(paraphrase, str) or paraphrase.strip() == original.strip():
        return ""
    return replace_surrogates(paraphrase) if is_faithful_paraphrase(original, paraphrase) else ""
