"""Run tuning: search every criterion on the dev split, then evaluate each best candidate once on test."""

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import CostEstimate
from reviewer.features.gold.dataset import DatasetLoader
from reviewer.features.gold.holdout import (
    count_test_evaluations,
    filter_accesses_before_version,
    get_leaked_groups,
    read_effective_holdout_accesses,
    record_test_evaluation,
)
from reviewer.features.gold.labels import load_tuning_labels
from reviewer.features.judging.run import create_project_runner, resolve_runnable_judge
from reviewer.features.project.judge_versions import (
    get_current_version,
    get_judge_versions,
    list_current_judges,
    resolve_project_judge,
)
from reviewer.features.project.project import Project
from reviewer.features.tuning.evaluation import (
    DevTestSplit,
    SearchResult,
    compare_probe_results,
    estimate_probe_comparison_cost,
    evaluate_on_test,
    hash_test_evaluation,
)
from reviewer.features.tuning.guidance import (
    RATER_GUIDANCE_PROMPT,
    analyze_rater_disagreement,
    build_guidance_request,
)
from reviewer.features.tuning.history import apply_tuning_changes, propose_tuning
from reviewer.features.tuning.models import (
    CriterionTuning,
    ProbeChange,
    RaterDisagreementAnalysis,
    TomlTable,
    TuneOptions,
    TuningResult,
)
from reviewer.features.tuning.panel_tuner import PanelTuner
from reviewer.features.tuning.panel_verdicts import load_current_verdicts
from reviewer.features.tuning.prompt_tuner import PromptTuner
from reviewer.judges.llm_judge import require_model_settings
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import resolve_judge
from reviewer.store.database import read_property, write_property
from reviewer.store.judge_files import read_judge_files
from reviewer.store.samples import read_holdout_accesses
from reviewer.store.verdicts import get_last_verdict_id

_STALE_RESULT_NOTE = (
    f"The project has changed since this was measured. `{NextAction('report')}` shows the current metrics."
)


class _CachedTuningResult(Struct, frozen=True):
    """The last tuning result of a judge, as stored in the project database."""

    options: TuneOptions
    tuning: TuningResult
    basis: str  # a hash of the rubric, labels and verdicts
    judges: dict[str, str]  # by criterion, a hash of the judges that the candidate was derived from


def tune_judge(
    project: Project,
    judge_name: str,
    options: TuneOptions,
    runner: JudgeRunner | None = None,
    *,
    reuse_last_result: bool = False,
) -> TuningResult:
    """Tune the judge `judge_name` and return the proposal, without modifying rubric.toml.

    With `reuse_last_result`, return the last result even if labels or verdicts have changed since, provided
    that its source judges are unchanged and `options` does not conflict with its options.
    """
    tuning_run = _TuningRun(project, judge_name, options, runner or create_project_runner(project))
    return propose_tuning(project, tuning_run.get_cached_result(reuse_last_result) or tuning_run.run())


def estimate_tuning_cost(
    project: Project,
    judge_name: str,
    options: TuneOptions,
    runner: JudgeRunner | None = None,
    *,
    reuse_last_result: bool = False,
) -> CostEstimate:
    """Estimate the cost of the maximum number of calls that `tune_judge` would make."""
    tuning_run = _TuningRun(project, judge_name, options, runner or create_project_runner(project))
    return CostEstimate() if tuning_run.get_cached_result(reuse_last_result) else tuning_run.estimate_cost()


class _TuningRun:
    """One tuning run of one judge, with a `PromptTuner` or a `PanelTuner`."""

    def __init__(self, project: Project, judge_name: str, options: TuneOptions, runner: JudgeRunner) -> None:
        self._project, self._options, self._runner = project, options, runner
        if judge_name in project.rubric.judges:
            self._judge = resolve_runnable_judge(project, judge_name)
        else:
            self._judge = resolve_project_judge(project, judge_name)
        versions_by_criterion = get_judge_versions(project, judge_name, options.criteria)
        self._criteria = [project.rubric.criteria[name] for name in versions_by_criterion]
        self._loader = DatasetLoader(project)
        self._gold_by_criterion = {
            criterion.name: load_tuning_labels(project, criterion) for criterion in self._criteria
        }
        self._guidance_model = resolve_runnable_judge(project, options.coach) if options.coach else None
        if self._guidance_model:
            require_model_settings(self._guidance_model)
        self._tuner: PromptTuner | PanelTuner
        is_fit_requested = options.fit or options.members or options.is_cascade_requested
        if self._judge.model_settings and not is_fit_requested:
            self._guidance_model = self._guidance_model or self._judge
            call_budget = options.budget // max(sum(map(bool, self._gold_by_criterion.values())), 1)
            self._tuner = PromptTuner(project, self._judge, self._guidance_model, runner, call_budget)
        else:
            self._tuner = PanelTuner(project, self._judge, options)

    def get_cached_result(self, reuse_last_result: bool) -> TuningResult | None:
        """Return the last result if its inputs and options are unchanged, otherwise None.

        With `reuse_last_result`, a stale result that still applies is returned too, with a note.
        """
        cached: _CachedTuningResult | None = msgspec.convert(
            read_property(self._project.db, self._cache_key), _CachedTuningResult | None
        )
        if cached is None or self._runner.options.retry_failed:
            return None
        tuning, is_current = cached.tuning, cached.basis == self._hash_inputs()
        if not reuse_last_result or not _matches_cached_options(self._options, cached):
            return tuning if is_current and cached.options == self._options else None
        requested_results = {
            name: tuning.criteria[name] for name in self._options.criteria or tuning.criteria
        }
        if any(
            cached.judges[name] != self._hash_source_judges(name, result)
            for name, result in requested_results.items()
        ):
            return None
        return replace(tuning, criteria=requested_results, note="" if is_current else _STALE_RESULT_NOTE)

    def estimate_cost(self) -> CostEstimate:
        total_cost = CostEstimate()
        for dataset_split in self._split_datasets()[0]:
            if isinstance(self._tuner, PromptTuner):
                total_cost += self._tuner.estimate_cost(dataset_split)
            if self._guidance_model:
                request = build_guidance_request(
                    self._project, RATER_GUIDANCE_PROMPT, dataset_split.criterion, "", (), ()
                )
                total_cost += replace(
                    self._runner.estimate_request_cost(self._guidance_model, [request]),
                    prompts={},
                    requests={},
                )
            if self._options.probe:
                total_cost += estimate_probe_comparison_cost(
                    self._project, dataset_split.criterion, self._judge, self._runner
                )
        return total_cost

    def run(self) -> TuningResult:
        """Search, evaluate and probe every criterion, and cache the result."""
        dataset_splits, skipped_criteria = self._split_datasets()
        search_results = [
            self._search_dev_split(dataset_split, index, len(dataset_splits))
            for index, dataset_split in enumerate(dataset_splits)
        ]
        results = {
            dataset_split.criterion.name: self._evaluate_test_split(dataset_split, *search_result)
            for dataset_split, search_result in zip(dataset_splits, search_results, strict=True)
        }
        criteria = {name: self._add_probe_comparison(name, result) for name, result in results.items()}
        tuning = TuningResult(
            judge=self._judge.name,
            target=self._tuner.target_name,
            criteria=criteria,
            left_out=skipped_criteria,
        )
        judge_hashes = {name: self._hash_source_judges(name, result) for name, result in criteria.items()}
        write_property(
            self._project.db,
            self._cache_key,
            _CachedTuningResult(self._options, tuning, self._hash_inputs(), judge_hashes),
        )
        return tuning

    @property
    def _cache_key(self) -> str:
        return f"last tuning of {self._judge.name}"

    def _hash_inputs(self) -> str:
        project, loader = self._project, self._loader
        version_ids = [judge.version.id for judge in list_current_judges(project) if judge.version]
        last_verdict_ids = [get_last_verdict_id(project.db, version_id) for version_id in version_ids]
        leaked_groups = sorted(get_leaked_groups(read_holdout_accesses(project.db)))
        return hash_values(
            project.rubric,
            loader.label_columns,
            len(loader.samples),
            leaked_groups,
            version_ids,
            last_verdict_ids,
        )

    def _hash_source_judges(self, criterion_name: str, result: CriterionTuning) -> str:
        rubric, project_directory = self._project.rubric, self._project.directory
        if (criterion := rubric.criteria.get(criterion_name)) is None:
            return ""
        judges = (
            resolve_judge(name, rubric, project_directory, file_records=read_judge_files(self._project.db))
            for name in (self._judge.name, *result.change.get("weights", ()))
        )
        return hash_values(criterion.content_hash, [judge.compute_fingerprint(criterion) for judge in judges])

    def _split_datasets(self) -> tuple[list[DevTestSplit], dict[str, str]]:
        """Return the splits, and an error message per criterion that has none. Raise if there is no split."""
        dataset_splits, errors = [], {}
        for criterion in self._criteria:
            try:
                dataset_splits.append(
                    self._tuner.split_dataset(criterion, self._gold_by_criterion[criterion.name])
                )
            except ReviewerError as error:
                errors[criterion.name] = error
        if not dataset_splits:
            name, first_error = next(iter(errors.items()))
            raise first_error.prepend_location(f"Cannot tune on {name}")
        return dataset_splits, {name: str(error) for name, error in errors.items()}

    def _search_dev_split(
        self, dataset_split: DevTestSplit, completed_count: int, total_count: int
    ) -> tuple[SearchResult, RaterDisagreementAnalysis | None]:
        self._runner.progress("Searching on the dev split", completed_count, total_count)
        search_result = self._tuner.search_candidates(dataset_split)
        analysis = analyze_rater_disagreement(self._loader, dataset_split, self._runner, self._guidance_model)
        return search_result, analysis

    def _evaluate_test_split(
        self,
        dataset_split: DevTestSplit,
        search_result: SearchResult,
        rater_disagreement: RaterDisagreementAnalysis | None,
    ) -> CriterionTuning:
        project, criterion_name = self._project, dataset_split.criterion.name
        baseline_verdicts, candidate_verdicts, escalated_keys = self._tuner.judge_test_split(
            dataset_split, search_result.best_candidate
        )
        change: TomlTable = msgspec.json.decode(msgspec.json.encode(search_result.best_candidate or {}))
        self._record_baseline_test_evaluation(dataset_split)
        if change:
            record_test_evaluation(
                project,
                criterion_name,
                self._tuner.target_name,
                hash_test_evaluation(dataset_split, candidate_verdicts, escalated_keys or ()),
            )
        comparison = evaluate_on_test(dataset_split, baseline_verdicts, candidate_verdicts, escalated_keys)
        if comparison.cascade and self._loader.load_dataset(dataset_split.criterion).is_selection_unknown:
            comparison = replace(comparison, cascade=None)  # its bound holds only for a random sample
        return CriterionTuning(
            **asdict(comparison),
            candidate=next(
                (result.description for result in search_result.candidate_results if result.chosen), ""
            ),
            change=change,
            dev_traces=len(dataset_split.dev),
            tried=search_result.candidate_results,
            probes=ProbeChange("Nothing would change.", ()),
            looks_at_test=count_test_evaluations(project, criterion_name),
            themes=search_result.error_clusters,
            raters=rater_disagreement,
            notes=search_result.notes,
        )

    def _record_baseline_test_evaluation(self, dataset_split: DevTestSplit) -> None:
        """Record a test evaluation, as the report does, if the baseline postdates a dev split access."""
        project, judge, criterion = self._project, self._judge, dataset_split.criterion
        version = get_current_version(project, judge, criterion)
        if version and filter_accesses_before_version(read_effective_holdout_accesses(project), version.id):
            evaluation_hash = hash_test_evaluation(
                dataset_split, load_current_verdicts(project, judge, criterion)
            )
            record_test_evaluation(project, criterion.name, judge.name, evaluation_hash)

    def _add_probe_comparison(self, criterion_name: str, result: CriterionTuning) -> CriterionTuning:
        if not result.candidate:
            return result
        project, target_name = self._project, self._tuner.target_name
        candidate = resolve_project_judge(
            project, target_name, apply_tuning_changes(project, target_name, {criterion_name: result.change})
        )
        criterion = project.rubric.criteria[criterion_name]
        probe_change = compare_probe_results(
            project, criterion, self._judge, candidate, self._runner, allow_model_calls=self._options.probe
        )
        return replace(result, probes=probe_change)


def _matches_cached_options(options: TuneOptions, cached: _CachedTuningResult) -> bool:
    """Return whether each option has its default or its cached value, and all criteria are cached."""
    requested, defaults, previous = (
        asdict(replace(tune_options, criteria=()))
        for tune_options in (options, TuneOptions(), cached.options)
    )
    is_compatible = all(value in (defaults[key], previous[key]) for key, value in requested.items())
    return is_compatible and set(options.criteria) <= cached.tuning.criteria.keys()
