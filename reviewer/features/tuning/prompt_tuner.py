"""Tune a model judge's prompt with few-shot examples from its errors and with model-written guidance."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from reviewer.config.judge_settings import (
    CriterionPromptSettings,
    FewShotExample,
    LinearCombination,
    ModelSettings,
)
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.trace import build_transcript
from reviewer.core.verdict import CostEstimate
from reviewer.features.gold.holdout import record_example_access, record_tuning_access
from reviewer.features.gold.labels import GoldLabel
from reviewer.features.project.judge_versions import resolve_project_judge
from reviewer.features.project.project import Project
from reviewer.features.report.disagreements import JudgeDisagreement, list_judge_disagreements
from reviewer.features.tuning.error_clusters import ErrorExample, cluster_errors, select_examples_round_robin
from reviewer.features.tuning.evaluation import (
    BASELINE_DESCRIPTION,
    MIN_TRACES_PER_SPLIT,
    DevTestSplit,
    SearchResult,
    VerdictsByTrace,
    build_candidate_results,
    compute_verdict_kappa,
    exclude_example_groups,
    list_trace_keys,
    select_best_candidate,
    split_dev_test,
)
from reviewer.features.tuning.guidance import JUDGE_GUIDANCE_PROMPT, build_guidance_request, request_guidance
from reviewer.features.tuning.models import ErrorCluster
from reviewer.judges.llm_judge import require_model_settings
from reviewer.judges.requests import JudgeJob
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import JudgeSpec
from reviewer.store.traces import read_trace, read_traces

_PROMPT_VARIANT_COUNT = 4  # the baseline and three candidates
_GUIDANCE_CALL_COUNT = 2  # one for the judge's guidance and one for the raters'
_MAX_NEW_EXAMPLE_COUNT = 4
_MAX_EXAMPLE_COUNT = 8
_MAX_EXAMPLE_CHARACTERS = 6000  # a longer trace is skipped, never truncated


class PromptTuner:
    """A tuner that scores variants of a model judge's prompt.

    `call_budget` is the maximum number of model calls per criterion on the dev split. Cached verdicts count
    toward it, so that a repeated run selects the same traces.
    """

    def __init__(
        self,
        project: Project,
        judge: JudgeSpec,
        guidance_model: JudgeSpec,
        runner: JudgeRunner,
        call_budget: int,
    ) -> None:
        self._project = project
        self._judge = judge
        self._guidance_model = guidance_model
        self._runner = runner
        self._settings = require_model_settings(judge)
        self._call_budget = call_budget
        self.target_name = judge.name

    def split_dataset(self, criterion: Criterion, gold_labels: Sequence[GoldLabel]) -> DevTestSplit:
        """Split `gold_labels`, and subsample the dev split deterministically to fit the call budget."""
        dataset_split = split_dev_test(criterion, gold_labels, self._judge)
        order_count = 2 if criterion.is_pairwise and self._settings.both_orders else 1
        calls_per_trace = _PROMPT_VARIANT_COUNT * self._settings.repeats * order_count
        max_dev_count = (self._call_budget - _GUIDANCE_CALL_COUNT) // calls_per_trace
        if max_dev_count < MIN_TRACES_PER_SPLIT:
            min_call_count = MIN_TRACES_PER_SPLIT * calls_per_trace + _GUIDANCE_CALL_COUNT
            raise ReviewerError(
                f"The budget must be at least {min_call_count} calls per criterion, got {self._call_budget}.",
                "Raise --budget.",
            )
        shuffled_labels = sorted(dataset_split.dev, key=lambda label: hash_values("tune", label.id))
        return replace(dataset_split, dev=shuffled_labels[:max_dev_count])

    def estimate_cost(self, dataset_split: DevTestSplit) -> CostEstimate:
        """Estimate the cost of tuning. Each candidate is priced as the current prompt, which is shorter."""
        criterion, dev_labels, test_labels = dataset_split.criterion, dataset_split.dev, dataset_split.test
        uncached_judge = self._build_candidate_spec(
            criterion, replace(self._get_prompt_settings(criterion), guidance="…")
        )
        candidate_jobs = self._build_jobs(criterion, dev_labels * (_PROMPT_VARIANT_COUNT - 1) + test_labels)
        candidate_cost = self._runner.estimate_cost(uncached_judge, candidate_jobs)
        request = build_guidance_request(self._project, JUDGE_GUIDANCE_PROMPT, criterion, "", (), ())
        guidance_cost = self._runner.estimate_request_cost(self._guidance_model, [request])
        baseline_jobs = self._build_jobs(criterion, dev_labels + test_labels)
        baseline_cost = self._runner.estimate_cost(self._judge, baseline_jobs)
        return baseline_cost + replace(candidate_cost + guidance_cost, prompts={}, requests={})

    def search_candidates(self, dataset_split: DevTestSplit) -> SearchResult:
        """Build candidate prompts from the judge's errors on the dev split, and select the best one."""
        criterion = dataset_split.criterion
        baseline_verdicts = self._run_judge(self._judge, criterion, dataset_split.dev, BASELINE_DESCRIPTION)
        # Record the access after the baseline's verdicts, which do not depend on the dev split, and before
        # any candidate's.
        record_tuning_access(self._project, criterion.name, self.target_name)
        error_examples = [
            _build_error_example(disagreement)
            for disagreement in list_judge_disagreements(self._project, criterion.name, self._judge.name)
            if disagreement.key in baseline_verdicts and not disagreement.verdict.failed
        ]
        clusters = cluster_errors(error_examples)
        new_examples = self._select_few_shot_examples(dataset_split, clusters, error_examples)
        guidance, guidance_error = (
            self._propose_guidance(criterion, clusters, error_examples) if error_examples else ("", "")
        )
        scored_labels = exclude_example_groups(dataset_split.dev, {example.trace for example in new_examples})
        candidates = dict(self._iter_candidates(criterion, guidance, new_examples))
        kappas = {}
        for description, prompt_settings in candidates.items():
            candidate_judge = self._build_candidate_spec(criterion, prompt_settings)
            verdicts = self._run_judge(candidate_judge, criterion, scored_labels, description)
            kappas[description] = compute_verdict_kappa(criterion, scored_labels, verdicts)
        baseline_kappa = compute_verdict_kappa(criterion, scored_labels, baseline_verdicts)
        selected_index = select_best_candidate(list(kappas.values()), baseline_kappa)
        best_candidate = None if selected_index is None else list(candidates.values())[selected_index]
        if best_candidate and (example_trace_ids := {example.trace for example in best_candidate.examples}):
            example_keys = [label.key for label in dataset_split.dev if label.id in example_trace_ids]
            record_example_access(self._project, criterion.name, self.target_name, example_keys)
        return SearchResult(
            build_candidate_results(baseline_kappa, list(kappas.items()), selected_index),
            best_candidate,
            clusters,
            (guidance_error,) if guidance_error else (),
        )

    def judge_test_split(
        self, dataset_split: DevTestSplit, best_candidate: LinearCombination | CriterionPromptSettings | None
    ) -> tuple[VerdictsByTrace, VerdictsByTrace, None]:
        """Return the baseline's verdicts, the candidate's, and None, because a prompt escalates no trace."""
        criterion, test_labels = dataset_split.criterion, dataset_split.test
        baseline_verdicts = self._run_judge(
            self._judge, criterion, test_labels, f"{BASELINE_DESCRIPTION}, test split"
        )
        if not isinstance(best_candidate, CriterionPromptSettings):
            return baseline_verdicts, baseline_verdicts, None
        candidate_judge = self._build_candidate_spec(criterion, best_candidate)
        candidate_verdicts = self._run_judge(candidate_judge, criterion, test_labels, "candidate, test split")
        return baseline_verdicts, candidate_verdicts, None

    def _propose_guidance(
        self, criterion: Criterion, clusters: Sequence[ErrorCluster], examples: Sequence[ErrorExample]
    ) -> tuple[str, str]:
        current_guidance = self._get_prompt_settings(criterion).guidance
        request = build_guidance_request(
            self._project, JUDGE_GUIDANCE_PROMPT, criterion, current_guidance, clusters, examples
        )
        return request_guidance(self._runner, self._guidance_model, request)

    def _select_few_shot_examples(
        self,
        dataset_split: DevTestSplit,
        clusters: Sequence[ErrorCluster],
        error_examples: Sequence[ErrorExample],
    ) -> list[FewShotExample]:
        """Select short errors with an unambiguous gold label, spread across `clusters`.

        At least half of the errors, and half of the dev split, remain available for scoring.
        """
        project, dev_labels = self._project, dataset_split.dev
        gold_by_key = {label.key: label for label in dev_labels}
        unambiguous_errors = [
            error for error in error_examples if _has_unambiguous_gold(gold_by_key[error.key], error)
        ]
        transcripts = {
            error.key: build_transcript(read_trace(project.db, error.key), project.rubric.show).text
            for error in unambiguous_errors
        }
        short_errors = sorted(
            (error for error in unambiguous_errors if len(transcripts[error.key]) <= _MAX_EXAMPLE_CHARACTERS),
            key=lambda error: (not error.comments, len(transcripts[error.key])),
        )
        max_count = min(_MAX_NEW_EXAMPLE_COUNT, len(error_examples) // 2)
        examples: list[FewShotExample] = []
        for error in select_examples_round_robin(clusters, short_errors, max_count):
            example_trace_ids = {error.id, *(example.trace for example in examples)}
            if 2 * len(exclude_example_groups(dev_labels, example_trace_ids)) >= len(dev_labels):
                gold_value = gold_by_key[error.key].value or ""
                agreeing_labels = [label for label in error.labels if label.value == gold_value]
                reason = next(iter(replace(error, labels=agreeing_labels).comments), "")
                examples.append(FewShotExample(transcripts[error.key], gold_value, reason, error.id))
        return examples

    def _iter_candidates(
        self, criterion: Criterion, guidance: str, new_examples: list[FewShotExample]
    ) -> Iterator[tuple[str, CriterionPromptSettings]]:
        """Yield `(description, settings)` for each variant that differs from the current prompt."""
        current_settings = self._get_prompt_settings(criterion)
        examples = (
            *current_settings.examples,
            *new_examples[: max(_MAX_EXAMPLE_COUNT - len(current_settings.examples), 0)],
        )
        has_new_guidance = guidance not in ("", current_settings.guidance)
        if has_new_guidance:
            yield "new guidance", replace(current_settings, guidance=guidance)
        if examples != current_settings.examples:
            yield "new examples", replace(current_settings, examples=examples)
        if has_new_guidance and examples != current_settings.examples:
            yield "new guidance and examples", replace(current_settings, guidance=guidance, examples=examples)

    def _get_prompt_settings(self, criterion: Criterion) -> CriterionPromptSettings:
        return self._settings.criteria.get(criterion.name, CriterionPromptSettings())

    def _build_candidate_spec(
        self, criterion: Criterion, prompt_settings: CriterionPromptSettings
    ) -> JudgeSpec:
        return resolve_project_judge(
            self._project,
            self.target_name,
            apply_prompt_settings(self._settings, {criterion.name: prompt_settings}),
        )

    def _build_jobs(self, criterion: Criterion, gold_labels: Sequence[GoldLabel]) -> list[JudgeJob]:
        traces_by_key = dict(read_traces(self._project.db, set(list_trace_keys(gold_labels))))
        return [JudgeJob(traces_by_key[label.key], criterion, label.key) for label in gold_labels]

    def _run_judge(
        self, judge: JudgeSpec, criterion: Criterion, gold_labels: Sequence[GoldLabel], description: str
    ) -> VerdictsByTrace:
        verdicts = self._runner.collect_verdicts(
            judge, self._build_jobs(criterion, gold_labels), f"{criterion.name}: {description}"
        )
        return dict(zip(list_trace_keys(gold_labels), verdicts, strict=True))


def apply_prompt_settings(
    settings: ModelSettings, changes: Mapping[str, CriterionPromptSettings]
) -> ModelSettings:
    """Return `settings` with the per-criterion prompt settings in `changes` replacing its own."""
    return replace(settings, criteria={**settings.criteria, **changes})


def _build_error_example(disagreement: JudgeDisagreement) -> ErrorExample:
    return ErrorExample(
        disagreement.key,
        disagreement.id,
        f"judge: {disagreement.verdict.value}, raters: {' or '.join(disagreement.gold)}",
        disagreement.labels,
    )


def _has_unambiguous_gold(gold_label: GoldLabel, example: ErrorExample) -> bool:
    """Return whether the gold value was adjudicated, or was given by a strict majority of raters."""
    label_values = [label.value for label in example.labels if label.value is not None]
    return gold_label.adjudicated or 2 * label_values.count(gold_label.value or "") > len(label_values)
