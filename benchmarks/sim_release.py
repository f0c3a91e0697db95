"""Simulate a judge on another system: `compare` with labelled pairs, and an exported judge's pass rate.

Both run on real projects, and the first also on its estimator alone, which allows more runs. The second needs
the SummEval data set.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.harness import SHARED_DIRECTORY, BenchmarkResult
from reviewer import Estimate, Message, Trace, load_judge
from reviewer.features.exporting.judge_export import build_judge_export
from reviewer.features.exporting.judge_format import write_judge_directory
from reviewer.features.release.compare import compare_systems
from reviewer.features.release.pair_sample import sample_task_pairs
from reviewer.features.sampling.models import SampleRequest
from reviewer.stats.labelled_difference import PairedDifferences, estimate_gold_difference, plan_pair_count
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project

PROJECT_RUN_COUNT = 100
ESTIMATOR_RUN_COUNT = 1000
MARGIN = 0.1
TASK_COUNT = 400
BASELINE_PASS_RATE = 0.8
JUDGE_ERROR_RATE = 0.03
# By scenario: the fraction of tasks that fail unseen by the judge, and that change in each direction.
SCENARIOS = {
    "10-point drop that the judge cannot see": (0.1, 0.0),
    "equal system": (0.0, 0.02),
    "10-point drop that the judge cannot see, erratic agent": (0.1, 0.08),
    "equal system, erratic agent": (0.0, 0.08),
}
PROJECT_SCENARIO_COUNT = 2
SUMMEVAL_CRITERION = "consistency"  # no judge is near the threshold on the others
SUMMEVAL_PASS_THRESHOLDS = (3, 4)
BATCH_LABEL_COUNT = 30
RELAXED_TRUST_TABLE = "[trust]\nmin_kappa = 0.3\nmin_recall = 0.2\n"  # so that more rates are defined

type ReleaseOutcome = tuple[bool, int, int]  # whether it passed, the labelled pairs, and the draws


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    yield from _simulate_releases(temp_directory / "releases")
    if (SHARED_DIRECTORY / "data/summeval").is_dir():
        yield from _measure_held_out_systems(temp_directory / "summeval")


def _simulate_releases(directory: Path) -> Iterator[BenchmarkResult]:
    for name, scenario in SCENARIOS.items():
        outcomes = [_run_estimator(seed, *scenario) for seed in range(ESTIMATOR_RUN_COUNT)]
        yield _summarize_outcomes(f"{name}, estimator", outcomes, has_drop=bool(scenario[0]))
    for name, scenario in list(SCENARIOS.items())[:PROJECT_SCENARIO_COUNT]:
        outcomes = [
            _run_project(directory / name / str(seed), seed, *scenario) for seed in range(PROJECT_RUN_COUNT)
        ]
        yield _summarize_outcomes(f"{name}, projects", outcomes, has_drop=bool(scenario[0]))


def _summarize_outcomes(name: str, outcomes: list[ReleaseOutcome], *, has_drop: bool) -> BenchmarkResult:
    pass_rate = fmean(is_passed for is_passed, _, _ in outcomes)
    first_pass_rate = fmean(is_passed and draw_count == 1 for is_passed, _, draw_count in outcomes)
    pair_count = median(pair_count for _, pair_count, _ in outcomes)
    return BenchmarkResult(
        f"{name}, passed",
        f"{len(outcomes)} runs of {TASK_COUNT} tasks, median {pair_count:.0f} pairs",
        f"{first_pass_rate:.1%} after one draw",
        f"{pass_rate:.1%}",
        "<= 5%" if has_drop else ">= 80%",
        pass_rate <= 0.05 if has_drop else pass_rate >= 0.8,
    )


def _generate_systems(
    rng: np.random.Generator, drop: float, change_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gold passes and the judged passes, each with a row per system and a column per task."""
    pass_count, change_count = round(BASELINE_PASS_RATE * TASK_COUNT), round(change_rate * TASK_COUNT)
    apparent = np.tile(np.arange(TASK_COUNT) < pass_count, (2, 1))
    apparent[1, pass_count - change_count : pass_count + change_count] ^= True
    gold = apparent.copy()
    gold[1, : round(drop * TASK_COUNT)] = False
    return gold, apparent ^ (rng.random(apparent.shape) < JUDGE_ERROR_RATE)


def _run_estimator(seed: int, drop: float, change_rate: float) -> ReleaseOutcome:
    """Label the planned number of pairs until the interval decides, or no task is left."""
    rng = np.random.default_rng(seed)
    gold, verdicts = _generate_systems(rng, drop, change_rate)
    order = rng.permutation(TASK_COUNT)
    true_differences, judged = (
        np.diff(passes.astype(float), axis=0)[0, order] for passes in (gold, verdicts)
    )
    differences = PairedDifferences(np.full(TASK_COUNT, np.nan), judged, np.ones(TASK_COUNT), 2)
    draw_count = 0
    while True:
        draw_count += 1
        pair_count = min(plan_pair_count(differences, MARGIN), TASK_COUNT)
        differences.gold[:pair_count] = true_differences[:pair_count]
        estimate = estimate_gold_difference(differences)
        if estimate.high < 0 or estimate.low > -MARGIN or pair_count == TASK_COUNT:
            return estimate.high >= 0 and estimate.low > -MARGIN, pair_count, draw_count


def _run_project(directory: Path, seed: int, drop: float, change_rate: float) -> ReleaseOutcome:
    """Label the pairs that `compare` asks for, until it stops asking."""
    gold, verdicts = _generate_systems(np.random.default_rng(seed), drop, change_rate)
    traces = [
        Trace(
            f"{system}-{index}",
            (Message("user", f"Question {index}"),),
            f"Answer of {system}",
            metadata={"system": system, "task": index},
        )
        for system in ("old", "new")
        for index in range(TASK_COUNT)
    ]
    gold_values = _format_values(gold.ravel())
    with make_project(directory, RUBRIC, traces) as project:
        project.db.fetch_rows("PRAGMA synchronous = OFF")
        insert_verdicts(project, "model", _format_values(verdicts.ravel()))
        draw_count = 0
        while (result := compare_systems(project, "old", "new").criteria["correct"]).labelled.more_pairs:
            request = SampleRequest(
                size=result.labelled.more_pairs, raters=("ana",), seed=seed, compare=("old", "new")
            )
            drawn_ids = set(sample_task_pairs(project, request).traces)
            labels = zip(traces, gold_values, strict=True)
            insert_labels(
                project, "ana", [value if trace.id in drawn_ids else None for trace, value in labels]
            )
            draw_count += 1
    return result.status == "passed", result.labelled.pairs, draw_count


def _format_values(pass_flags: np.ndarray) -> list[str]:
    return ["pass" if is_pass else "fail" for is_pass in pass_flags]


def _measure_held_out_systems(directory: Path) -> Iterator[BenchmarkResult]:
    """Export each judge with one system left out of the gold, and estimate that system's pass rate."""
    ratings, verdicts_by_judge = _read_ratings("labels.csv", "rater"), _read_ratings("verdicts.csv", "judge")
    trace_ids = sorted(next(iter(ratings.values())))
    gold_scores = np.array(
        [median(scores[trace_id] for scores in ratings.values()) for trace_id in trace_ids]
    )
    documents, systems = np.array([trace_id.split("-") for trace_id in trace_ids]).T
    rng = np.random.default_rng(0)
    estimates: dict[str, list[tuple[Estimate, float]]] = defaultdict(list)
    for threshold in SUMMEVAL_PASS_THRESHOLDS:
        gold = gold_scores >= threshold
        passes_by_judge = {
            judge: np.array([scores.get(trace_id, 0) >= threshold for trace_id in trace_ids])
            for judge, scores in verdicts_by_judge.items()
        }
        for system in sorted(set(systems)):
            kept_mask = systems != system
            traces = [
                Trace(
                    f"{document}-{name}",
                    (Message("user", str(document)),),
                    str(name),
                    metadata={"system": str(name)},
                )
                for document, name in zip(documents[kept_mask], systems[kept_mask], strict=True)
            ]
            batch_gold = gold[~kept_mask].tolist()
            project_directory = directory / f"{threshold}-{system}"
            with make_project(project_directory, RUBRIC + RELAXED_TRUST_TABLE, traces) as project:
                insert_labels(project, "experts", _format_values(gold[kept_mask]))
                for judge, passes in passes_by_judge.items():
                    insert_verdicts(project, judge, _format_values(passes[kept_mask]))
                    export = build_judge_export(project, judge, allow_untrusted=True)
                    write_judge_directory(project_directory / judge, export.manifest, export.files, {})
                    exported_judge, batch = load_judge(project_directory / judge), passes[~kept_mask].tolist()
                    indices = rng.choice(len(batch), BATCH_LABEL_COUNT, replace=False).tolist()
                    labels = {index: batch_gold[index] for index in indices}
                    for name, batch_labels in (("no labels", None), (f"{BATCH_LABEL_COUNT} labels", labels)):
                        rate = exported_judge.pass_rate(batch, labels=batch_labels)
                        estimates[name].append((rate, fmean(batch_gold)))
    for name, cases in estimates.items():
        defined = [(rate, truth) for rate, truth in cases if rate.value is not None]
        coverage = fmean(rate.low <= truth <= rate.high for rate, truth in defined)
        yield BenchmarkResult(
            f"exported pass rate on a held-out SummEval system, {name}, covered",
            f"defined in {len(defined)} of {len(cases)}",
            f"mean width {fmean(rate.high - rate.low for rate, _ in defined):.2f}",
            f"{coverage:.1%}",
            ">= 90%",
            coverage >= 0.9,
        )


def _read_ratings(file_name: str, source_column: str) -> dict[str, dict[str, int]]:
    ratings: dict[str, dict[str, int]] = defaultdict(dict)
    with (SHARED_DIRECTORY / "data/summeval" / file_name).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["criterion"] == SUMMEVAL_CRITERION and row["value"]:
                ratings[row[source_column]][row["trace_id"]] = int(row["value"])
    return ratings
