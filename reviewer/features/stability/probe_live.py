"""Probes of a runnable judge, in rounds of increasing size. Each probe stops once it is decided."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, pairwise

from msgspec.structs import replace

from reviewer.config.rubric import CONTROL_RUN_COUNT, RERUN_PROBE
from reviewer.core.criterion import swap_pairwise_value
from reviewer.core.evidence import Evidence
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.core.trace import Trace
from reviewer.core.verdict import CostEstimate, Verdict
from reviewer.features.stability.edits import build_edits
from reviewer.features.stability.models import CriterionProbeResults, ProbeResult, TranscriptEdit
from reviewer.features.stability.perturbations.prose import get_target_answer
from reviewer.features.stability.probe_decision import (
    ProbeThresholds,
    ProbeTrial,
    can_detect_corruption,
    evaluate_probe_trials,
    is_probe_violation,
    make_untested_result,
)
from reviewer.features.stability.probe_outcome import summarize_probe_results
from reviewer.features.stability.probe_plan import KeyedTrace, Paraphraser, ProbePlan
from reviewer.judges.llm_judge import build_model_calls
from reviewer.judges.requests import JudgeJob
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import JudgeSpec

_FIRST_ROUND_TRACE_COUNT = 100
_MAX_CHUNK_CHARACTERS = 2_000_000  # of answers; each probe holds its own copy of them in memory


class ProbeRunner:
    """The executor of one `ProbePlan`, which accumulates the results in `trials`.

    Pairs are judged in one order only, because judging both orders would hide the bias that the `position`
    probe measures.
    """

    def __init__(
        self,
        runner: JudgeRunner,
        judge: JudgeSpec,
        plan: ProbePlan,
        thresholds: ProbeThresholds,
        run_prefix: str,
        paraphraser: Paraphraser | None,
    ) -> None:
        self.plan, self.thresholds = plan, thresholds
        self.trials: dict[str, list[ProbeTrial]] = {name: [] for name in (RERUN_PROBE, *plan.probes)}
        self.edits: dict[tuple[str, str], tuple[TranscriptEdit, ...]] = {}  # of violations, by probe and id
        self.applied_probes: set[str] = set()  # the probes that changed at least one trace
        self._runner, self._judge, self._run_prefix = runner, judge, run_prefix
        self.paraphraser = paraphraser if "paraphrase" in plan.probes else None
        self._undecided_probes = list(plan.probes)
        if self.paraphraser:
            plan.paraphrases.update(self.paraphraser.get_cached_paraphrases(plan.traces))

    def run(self) -> None:
        """Run rounds until every probe is decided or all traces of the plan are used."""
        for start, end in self._iter_rounds():
            for chunk in _split_by_text_length(self.plan.traces[start:end]):
                self._run_round(chunk, partial(self._runner.collect_verdicts, self._judge))

    def estimate_cost(self) -> CostEstimate:
        """Return an upper bound on the cost of `run`.

        Fully cached rounds are replayed without loading the judge, to find the probes that are undecided.
        """
        if self.paraphraser:  # price the verdict on each paraphrase that is not written yet
            pending_answers = self.paraphraser.list_uncached_answers(self.plan.traces)
            self.plan.paraphrases.update({text: f"{text} " for text in pending_answers})
        for start, end in self._iter_rounds():
            jobs = self._build_jobs(self.plan.traces[start:end])
            if len(self._read_cached_verdicts(jobs)) < len(jobs):
                return self._estimate_round_cost(self.plan.traces[start:])
            self._run_round(self.plan.traces[start:end], lambda jobs, _: self._read_cached_verdicts(jobs))
        return CostEstimate()

    def _read_cached_verdicts(self, jobs: Sequence[JudgeJob]) -> list[Verdict]:
        return [verdict for job in jobs if (verdict := self._runner.get_cached_verdict(self._judge, job))]

    def _iter_rounds(self) -> Iterator[tuple[int, int]]:
        """Yield the `(start, end)` trace indices of each round, dropping decided probes between rounds."""
        trace_count, boundaries = len(self.plan.traces), [0]
        while (
            not self.thresholds.is_deterministic
            and (boundary := max(2 * boundaries[-1], _FIRST_ROUND_TRACE_COUNT)) * 2 <= trace_count
        ):
            boundaries.append(boundary)
        for start, end in pairwise([*boundaries, trace_count]):
            if start:
                interim_results = evaluate_probe_trials(self.thresholds.to_interim_thresholds(), self.trials)
                self._undecided_probes = [
                    name
                    for name in self._undecided_probes
                    if name not in interim_results or interim_results[name].status == "inconclusive"
                ]
                self._undecided_probes = [
                    name
                    for name in self._undecided_probes
                    if name in self.applied_probes or self._can_change_any_trace(name, start)
                ]
            if self._undecided_probes or not start:
                yield start, end

    def _can_change_any_trace(self, probe: str, start_index: int) -> bool:
        return any(self.plan.probes[probe](trace) != trace for _, trace in self.plan.traces[start_index:])

    def _run_round(
        self, traces: Sequence[KeyedTrace], collect_verdicts: Callable[[list[JudgeJob], str], list[Verdict]]
    ) -> None:
        criterion_name = self.plan.criterion.name
        verdicts = iter(
            collect_verdicts(list(self._iter_control_jobs(traces)), f"Rerunning {criterion_name}")
        )
        control_verdicts = {key: tuple(next(verdicts) for _ in range(CONTROL_RUN_COUNT)) for key, _ in traces}
        originals = dict(traces)
        for key, trace in traces:
            self._add_trial(RERUN_PROBE, trace, trace, control_verdicts[key][:1], control_verdicts[key][1])
        if self.paraphraser and "paraphrase" in self._undecided_probes:
            self.plan.paraphrases.update(self.paraphraser.paraphrase(traces))
        jobs = list(self._iter_perturbed_jobs(traces))
        for job, verdict in zip(jobs, collect_verdicts(jobs, f"Probing {criterion_name}"), strict=True):
            original, control = originals[job.trace_key], control_verdicts[job.trace_key]
            self._add_trial(job.probe, original, job.trace, control, _undo_position_swap(job, verdict))

    def _add_trial(
        self, probe: str, original: Trace, perturbed: Trace, control: tuple[Verdict, ...], verdict: Verdict
    ) -> None:
        trial = ProbeTrial(original.id, original.group_hash, control, verdict)
        self.trials[probe].append(trial)
        if is_probe_violation(self.thresholds, probe, trial):
            self.edits[probe, original.id] = build_edits(original, perturbed, self._judge.visible_fields)

    def _estimate_round_cost(self, traces: Sequence[KeyedTrace]) -> CostEstimate:
        cost = self._runner.estimate_cost(self._judge, self._build_jobs(traces))
        if self.paraphraser and "paraphrase" in self._undecided_probes:
            return cost + self.paraphraser.estimate_cost(traces)
        return cost

    def _build_jobs(self, traces: Sequence[KeyedTrace]) -> list[JudgeJob]:
        return [*self._iter_control_jobs(traces), *self._iter_perturbed_jobs(traces)]

    def _iter_control_jobs(self, traces: Sequence[KeyedTrace]) -> Iterator[JudgeJob]:
        return (
            self._build_job(key, trace, RERUN_PROBE, str(run))
            for key, trace in traces
            for run in range(1, CONTROL_RUN_COUNT + 1)
        )

    def _iter_perturbed_jobs(self, traces: Sequence[KeyedTrace]) -> Iterator[JudgeJob]:
        criterion = self.plan.criterion
        for key, trace in traces:
            for name in self._undecided_probes:
                perturbed = self.plan.probes[name](trace)
                if perturbed == trace and name != "scale_order":
                    continue
                # The run name is a hash of the trace, so only identical text hits the verdict cache.
                job = self._build_job(key, perturbed, name, hash_values(perturbed))
                if name == "scale_order":
                    job = replace(job, value_order=criterion.values[::-1])
                is_corruption = name in criterion.must_notice
                if is_corruption or self._is_change_visible(job, trace):
                    self.applied_probes.add(name)
                    if not is_corruption or self._can_verdict_decrease(key, trace):
                        yield job

    def _is_change_visible(self, job: JudgeJob, original: Trace) -> bool:
        """Return False if `job` changes only what the judge's own prompt template leaves out."""
        settings = self._judge.model_settings
        if not (settings and settings.prompt_file):
            return True
        requests, original_requests = (
            [call.request for call in build_model_calls(self._judge, candidate)]
            for candidate in (job, self._build_job(job.trace_key, original, RERUN_PROBE, "1"))
        )
        return requests != original_requests

    def _can_verdict_decrease(self, trace_key: int, trace: Trace) -> bool:
        base_verdict = self._runner.cache.get_verdict(
            self._judge, self._build_job(trace_key, trace, RERUN_PROBE, "1")
        )
        return base_verdict is None or can_detect_corruption(self.plan.criterion, trace.id, base_verdict)

    def _build_job(self, trace_key: int, trace: Trace, probe: str, run: str) -> JudgeJob:
        return JudgeJob(trace, self.plan.criterion, trace_key, probe, self._run_prefix + run, skip_swap=True)


def _split_by_text_length(traces: Sequence[KeyedTrace]) -> Iterator[Sequence[KeyedTrace]]:
    total_length = sum(len(get_target_answer(trace)) for _, trace in traces)
    return batched(traces, max(len(traces) * _MAX_CHUNK_CHARACTERS // (total_length + 1), 1), strict=False)


def _undo_position_swap(job: JudgeJob, verdict: Verdict) -> Verdict:
    if job.probe != "position" or verdict.value is None:
        return verdict
    return replace(verdict, value=swap_pairwise_value(verdict.value))


def summarize_probe_run(judge_name: str, probe_runner: ProbeRunner) -> CriterionProbeResults:
    """Return the results and notes of a finished run, which is inconclusive if several models responded."""
    evaluated_results = evaluate_probe_trials(probe_runner.thresholds, probe_runner.trials)
    results = {
        name: _finalize_probe_result(probe_runner, name, evaluated_results.get(name))
        for name in probe_runner.trials
    }
    results |= {name: make_untested_result(reason) for name, reason in probe_runner.plan.skip_reasons.items()}
    summary = summarize_probe_results(results, list(_iter_run_notes(judge_name, probe_runner, results)))
    models = {
        verdict.model for trials in probe_runner.trials.values() for trial in trials for verdict in trial.runs
    } - {""}
    if len(models) > 1:
        message = f"More than one model answered ({', '.join(sorted(models))}): probe it again."
        return replace(summary, evidence=Evidence("inconclusive", message))
    return summary


def _finalize_probe_result(probe_runner: ProbeRunner, probe: str, result: ProbeResult | None) -> ProbeResult:
    if result is None and probe not in probe_runner.applied_probes:
        return make_untested_result("It changes nothing that the judge sees in these traces.")
    if result is None:
        return make_untested_result(
            "No trace that it changes has a verdict that could decrease.", "inconclusive"
        )
    # A probe that applies to too few traces can never pass, so it blocks the gate only if it has an effect.
    min_count, probed_count = probe_runner.thresholds.min_trace_count, len(probe_runner.trials[RERUN_PROBE])
    if (
        result.status == "inconclusive"
        and result.shift
        and result.traces < min_count <= probed_count
        and _has_no_significant_effect(result)
    ):
        reason = (
            f"It changes {result.traces} of {probed_count:,} traces; a test requires at least {min_count}."
        )
        return replace(result, status="not_applicable", summary=reason, advice="")
    return result


def _has_no_significant_effect(result: ProbeResult) -> bool:
    effects = filter(None, (result.shift, result.excess_flips))
    return all((effect.low or 0) <= 0 <= (effect.high or 0) for effect in effects)


def _iter_run_notes(
    judge_name: str, probe_runner: ProbeRunner, results: dict[str, ProbeResult]
) -> Iterator[str]:
    plan, control_trials = probe_runner.plan, probe_runner.trials[RERUN_PROBE]
    is_constant = len({trial.control[0].value for trial in control_trials}) == 1
    if not is_constant and any(result.status == "inconclusive" for result in results.values()):
        if plan.population_size > len(plan.traces):
            suggested_count = min(plan.population_size, 2 * len(plan.traces))
            action = NextAction("perturb", judge_name, "--traces", suggested_count)
            yield f"To decide the inconclusive probes: `{action}`."
        else:
            yield "Every trace was probed: import more, or exempt a probe through may_matter or must_notice."
    failed_probes = {name for name, result in results.items() if result.status == "failed"}
    if "verbosity" in failed_probes and len(failed_probes.difference(plan.criterion.must_notice)) > 1:
        yield "Most probes add a few words, so the length bias may be why others fail: fix it first."
    if error_count := sum(trial.control[0].failed for trial in control_trials):
        total = format_count(len(control_trials), "unchanged trace")
        yield f"Judge errors on {error_count:,} of {total}: see --retry-failed."
    if probe_runner.paraphraser:
        accepted_count = sum(map(bool, plan.paraphrases.values()))
        rejected_count = len(plan.paraphrases) - accepted_count
        yield (
            f"{probe_runner.paraphraser.model} paraphrased {format_count(accepted_count, 'answer')};"
            f" rules reworded the {rejected_count:,} where it did not preserve the content."
        )
    elif "paraphrase" in plan.probes:
        yield "Paraphrases came from substitution rules. For a model's, set [probes] paraphraser."
