"""Measure the gain from tuning without model calls on public data, and its two error rates.

Those are how often it reports a false improvement, and how often a cascade exceeds its error limit.
"""

import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, product, starmap
from pathlib import Path
from statistics import fmean, median

import numpy as np
from msgspec.structs import replace

from benchmarks.harness import SHARED_DIRECTORY, BenchmarkResult
from reviewer.config.judge_settings import LinearCombination
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.verdict import Verdict
from reviewer.features.admin.init import init_project
from reviewer.features.gold.labels import GoldLabel, load_gold_labels
from reviewer.features.project.judge_versions import list_current_judges, resolve_project_judge
from reviewer.features.project.project import open_project
from reviewer.features.tuning.escalation import calibrate_cascade
from reviewer.features.tuning.evaluation import (
    DevTestSplit,
    compute_verdict_kappa,
    evaluate_on_test,
    list_trace_keys,
)
from reviewer.features.tuning.panel_fitting import (
    fit_candidates,
    predict_verdicts,
    select_best_fit,
    select_improved_fit,
)
from reviewer.features.tuning.panel_tuner import build_panel_settings
from reviewer.features.tuning.panel_verdicts import (
    VerdictsByJudge,
    compute_panel_verdicts,
    load_current_verdicts,
)

RUN_COUNT, SPLIT_COUNT, DEV_SIZE, CALIBRATIONS_PER_SPLIT = 400, 30, 100, 2
# The mean test kappa of the tuner in version 0.1 on the same splits, for each of STARTING_JUDGES.
RELEASED_KAPPAS_BY_DATASET = {
    "summeval": (0.5699, 0.5604),
    "agentprocessbench": (0.6129, 0.6536),
    "pandalm": (0.4469, 0.4497),
    "llmbar": (0.6433, 0.6468),
}
STARTING_JUDGES = ("each judge in turn", "the best judge on dev")
MIN_MEAN_GAIN, MAX_LOSS = 0.01, 0.01
MAX_ERRORS = (0.05, 0.1)
BINARY_CRITERION = Criterion("correct", "binary", "Is it right?", ("fail", "pass"))


type TuningTask = tuple[Criterion, list[GoldLabel], VerdictsByJudge]


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    tasks_by_dataset = {name: load_tasks(temp_directory / name, name) for name in RELEASED_KAPPAS_BY_DATASET}
    for index in range(len(STARTING_JUDGES)):
        yield from measure_gains(tasks_by_dataset, index)
    yield from measure_cascades([task for tasks in tasks_by_dataset.values() for task in tasks])
    for trace_count, group_size in ((60, 1), (300, 1), (300, 5)):
        yield from _simulate_false_improvements(trace_count, group_size)


def load_tasks(project_directory: Path, dataset_name: str) -> list[TuningTask]:
    project_directory.mkdir()
    init_project(project_directory, str(SHARED_DIRECTORY / "data" / dataset_name))
    with open_project(project_directory) as project:
        names = sorted({current_judge.judge for current_judge in list_current_judges(project)})
        judges = [resolve_project_judge(project, name) for name in names]
        return [
            (
                criterion,
                load_gold_labels(project, criterion),
                {judge.name: load_current_verdicts(project, judge, criterion) for judge in judges},
            )
            for criterion in project.rubric.criteria.values()
        ]


def _draw_split(task: TuningTask, seed: int) -> tuple[DevTestSplit, str]:
    """Return `DEV_SIZE` traces from half of the groups, the other half, and the best judge on the former."""
    criterion, labels, verdicts_by_judge = task
    rng, groups = random.Random(seed), sorted({label.group for label in labels})
    dev_groups = set(rng.sample(groups, len(groups) // 2))
    dev = rng.sample([label for label in labels if label.group in dev_groups], DEV_SIZE)
    judge = max(
        verdicts_by_judge, key=lambda name: compute_verdict_kappa(criterion, dev, verdicts_by_judge[name])
    )
    return DevTestSplit(criterion, dev, [label for label in labels if label.group not in dev_groups]), judge


def measure_gains(
    tasks_by_dataset: dict[str, list[TuningTask]], start_index: int
) -> Iterator[BenchmarkResult]:
    """Yield the mean test kappa after tuning `STARTING_JUDGES[start_index]`."""

    def compute_tuned_kappa(task: TuningTask, seed: int) -> float:
        (criterion, _, verdicts_by_judge), (split, best_judge) = task, _draw_split(task, seed)
        judge = (list(verdicts_by_judge)[seed % len(verdicts_by_judge)], best_judge)[start_index]
        return compute_verdict_kappa(
            criterion, split.test, _predict_tuned_verdicts(split, verdicts_by_judge, judge)
        )

    gains = []
    for name, tasks in tasks_by_dataset.items():
        kappa = fmean(starmap(compute_tuned_kappa, product(tasks, range(SPLIT_COUNT))))
        released_kappa = RELEASED_KAPPAS_BY_DATASET[name][start_index]
        gains.append(kappa - released_kappa)
        yield BenchmarkResult(
            f"{name}, fitted on {DEV_SIZE} traces",
            f"kappa {kappa:.3f} over {SPLIT_COUNT} splits",
            f"version 0.1: {released_kappa:.3f}",
            f"{gains[-1]:+.3f}",
            f">= {-MAX_LOSS}",
            gains[-1] >= -MAX_LOSS,
        )
    gain = fmean(gains)
    yield BenchmarkResult(
        "mean gain",
        STARTING_JUDGES[start_index],
        "",
        f"{gain:+.4f}",
        f">= {MIN_MEAN_GAIN}",
        gain >= MIN_MEAN_GAIN,
    )


def measure_cascades(tasks: list[TuningTask]) -> Iterator[BenchmarkResult]:
    """Yield how often a cascade's error rate on the held-out groups exceeds its limit.

    Those groups are the population. Each calibration set is drawn from them with replacement.
    """
    outcomes: dict[float, list[tuple[float, float]]] = {max_error: [] for max_error in MAX_ERRORS}
    for task, seed in product(tasks, range(SPLIT_COUNT)):
        (criterion, _, verdicts_by_judge), (split, judge) = task, _draw_split(task, seed)
        candidates = fit_candidates(criterion, split.dev, verdicts_by_judge, judge)
        fit, rng = candidates[select_best_fit(candidates) or 0].fit, random.Random(seed)
        groups = [list(group) for _, group in groupby(sorted(split.test, key=_get_group), _get_group)]
        for max_error, _ in product(MAX_ERRORS, range(CALIBRATIONS_PER_SPLIT)):
            labels = [
                replace(label, group=str(index))
                for index, group in enumerate(rng.choices(groups, k=len(groups)))
                for label in group
            ]
            with suppress(ReviewerError):  # a refusal gives no guarantee, so it is not a run
                cascade = calibrate_cascade(fit, criterion, labels, verdicts_by_judge, max_error)
                outcomes[max_error].append(_measure_cascade(cascade, split, verdicts_by_judge))
    for max_error, runs in outcomes.items():
        violation_rate = fmean(error_rate > max_error for _, error_rate in runs)
        yield BenchmarkResult(
            f"cascade exceeds --max-error {max_error}",
            f"{len(runs)} runs; median share decided alone {median(share for share, _ in runs):.0%}",
            "",
            f"{violation_rate:.1%}",
            "<= 5%",
            violation_rate <= 0.05,
        )


def _get_group(label: GoldLabel) -> str:
    return label.group


def _measure_cascade(
    cascade: LinearCombination, split: DevTestSplit, verdicts_by_judge: VerdictsByJudge
) -> tuple[float, float]:
    """Return the fractions of the test split that `cascade` decides alone, and decides alone wrongly."""
    panel = build_panel_settings(None, {split.criterion.name: cascade})
    verdicts = compute_panel_verdicts(panel, split.criterion, verdicts_by_judge, list_trace_keys(split.test))
    errors = [
        1 - label.value_fractions.get(value, 0.0)
        for label in split.test
        if (value := verdicts[label.key].value)
    ]
    return len(errors) / len(split.test), sum(errors) / len(split.test)


def _predict_tuned_verdicts(
    split: DevTestSplit, verdicts_by_judge: VerdictsByJudge, judge: str
) -> dict[int, Verdict]:
    """Return the best fit's verdicts on the test split, or those of `judge` if no fit is selected."""
    candidates = fit_candidates(split.criterion, split.dev, verdicts_by_judge, judge)
    best_candidate = select_improved_fit(
        split.criterion, split.dev, candidates, verdicts_by_judge, verdicts_by_judge[judge]
    )
    if best_candidate is None:
        return dict(verdicts_by_judge[judge])
    return predict_verdicts(
        candidates[best_candidate].fit, split.criterion, verdicts_by_judge, list_trace_keys(split.test)
    )


def _simulate_false_improvements(trace_count: int, group_size: int) -> Iterator[BenchmarkResult]:
    """Yield how often tuning reports "better" for a judge that cannot be improved.

    The worst case is a rewritten prompt of equal quality, which here is always evaluated on the test split.
    """
    rng, improvement_counts = np.random.default_rng(0), {"fitted": 0, "an equivalent prompt": 0}
    for _ in range(RUN_COUNT):
        split, verdicts_by_judge, equivalent_verdicts = _generate_optimal_judge_data(
            rng, trace_count, group_size
        )
        for method, tuned_verdicts in zip(
            improvement_counts,
            (_predict_tuned_verdicts(split, verdicts_by_judge, "judge"), equivalent_verdicts),
            strict=True,
        ):
            improvement_counts[method] += (
                evaluate_on_test(split, verdicts_by_judge["judge"], tuned_verdicts).outcome == "better"
            )
    for method, count in improvement_counts.items():
        title = f"falsely better: {method}, {trace_count} traces in groups of {group_size}"
        yield BenchmarkResult(
            title, f"{RUN_COUNT} runs", "", f"{count / RUN_COUNT:.1%}", "<= 5%", count / RUN_COUNT <= 0.05
        )


def _generate_optimal_judge_data(
    rng: np.random.Generator, trace_count: int, group_size: int
) -> tuple[DevTestSplit, VerdictsByJudge, dict[int, Verdict]]:
    """Return a dev/test split, verdicts by judge, and the verdicts of an independent, equally good judge.

    The judge named "judge" uses the optimal score threshold, and the others are noisy copies of it.
    """

    def draw_noise() -> np.ndarray:
        return (
            np.repeat(rng.normal(size=trace_count // group_size), group_size) + rng.normal(size=trace_count)
        ) / 2**0.5

    def make_verdicts(signal: np.ndarray) -> dict[int, Verdict]:
        return {
            index: Verdict(BINARY_CRITERION.values[score >= 0.5], score)
            for index, score in enumerate((1 / (1 + np.exp(-signal))).tolist())
        }

    quality = draw_noise()
    signal = quality + 0.6 * draw_noise()
    gold_labels = [
        GoldLabel(
            index,
            str(index),
            str(index // group_size),
            {BINARY_CRITERION.values[is_pass]: 1.0},
            1.0,
            0,
            False,
            "dev",
        )
        for index, is_pass in enumerate((quality > 0).tolist())
    ]
    verdicts_by_judge = {"judge": make_verdicts(signal)} | {
        f"copy {index}": make_verdicts(signal + 0.5 * draw_noise()) for index in range(3)
    }
    return (
        DevTestSplit(BINARY_CRITERION, gold_labels[: trace_count // 2], gold_labels[trace_count // 2 :]),
        verdicts_by_judge,
        make_verdicts(quality + 0.6 * draw_noise()),
    )
