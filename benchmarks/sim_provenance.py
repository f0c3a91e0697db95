"""Simulate how often a judge below `min_kappa` is trusted on selected, unblinded or dependent labels.

Each trial builds a real project, and reads the status from its report.
"""

import shutil
from functools import partial

import numpy as np

from benchmarks.harness import BenchmarkResult
from reviewer.core.label import Label
from reviewer.core.trace import Message, Trace
from reviewer.core.verdict import IMPORTED_FINGERPRINT, Verdict
from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.features.sampling.models import SampleRequest
from reviewer.features.sampling.sampler import create_sample
from reviewer.stats.planning import estimate_required_label_count
from reviewer.store.import_batches import open_import_batch
from reviewer.store.labels import add_criterion_versions, add_labels
from reviewer.store.selections import declare_unknown_selections
from reviewer.store.traces import add_traces
from reviewer.store.verdicts import add_verdicts, ensure_judge_version

TRIAL_COUNT = 100
MAX_TRUSTED_RATE = 0.05
VALUES = ("fail", "pass")
RUBRIC = """
[criteria.correct]
kind = "binary"
question = "Is the answer right?"
values = ["fail", "pass"]
"""
GROUPED_RUBRIC = RUBRIC + '[trust]\ngroup_by = "customer"\n'


def _create_project(directory, verdicts, customers=()):
    """Create a project with a trace for each of `verdicts`. The trace at index i has key i + 1."""
    directory.mkdir()
    (directory / "rubric.toml").write_text(GROUPED_RUBRIC if len(customers) else RUBRIC, encoding="utf-8")
    project = open_project(directory, create=True)
    traces = [
        Trace(
            str(index),
            (Message("user", f"Question {index}"),),
            "Answer.",
            metadata={"customer": int(customers[index])} if len(customers) else {},
        )
        for index in range(len(verdicts))
    ]
    with open_import_batch(project.db, "simulation") as batch_id:
        add_traces(project.db, traces, batch_id)
    version_id = ensure_judge_version(project.db, "judge", "correct", IMPORTED_FINGERPRINT)
    add_verdicts(
        project.db, version_id, [(key, Verdict(VALUES[code])) for key, code in enumerate(verdicts, 1)], ""
    )
    add_criterion_versions(project.db, project.rubric.criteria.values())
    return project


def _add_labels(project, indices, codes, rater="ana", **fields):
    wording = project.rubric.criteria["correct"].content_hash
    labels = [
        Label(int(index) + 1, rater, "correct", VALUES[codes[index]], wording=wording, **fields)
        for index in indices
    ]
    add_labels(project.db, labels)


def _draw_sample(project, size, rng):
    plan = create_sample(project, SampleRequest(size=size, raters=("ana",), seed=int(rng.integers(2**31))))
    return np.array(plan.traces, np.int64)


def _generate_outcomes(rng, size, kappa, failure_rate=0.5):
    """Return gold codes, and verdicts that copy gold with probability `kappa` and are otherwise random."""
    gold, random_verdicts = (rng.random((2, size)) >= failure_rate).astype(np.int64)
    return gold, np.where(rng.random(size) < kappa, gold, random_verdicts)


def build_flagged_import(directory, rng, *, selection, flagged_count=75):
    """Label 75 flagged and 75 passed of 2,500 traces. Kappa is 0.44 with 75 flagged, and 0.57 with 125."""
    verdicts = (np.arange(2500) >= flagged_count).astype(np.int64)
    gold = (rng.random(2500) < np.where(verdicts, 0.94, 0.1)).astype(np.int64)
    project = _create_project(directory, verdicts)
    indices = [rng.choice(np.flatnonzero(verdicts == code), 75, replace=False) for code in (0, 1)]
    _add_labels(project, np.concatenate(indices), gold, action="import")
    if selection:
        declare_unknown_selections(project.db, selection)
    return project


def build_edited_scores(directory, rng, *, kappa, sample_size):
    """Import a correction of every wrong verdict, then label a drawn sample if `sample_size` is set."""
    gold, verdicts = _generate_outcomes(rng, 1000, kappa)
    project = _create_project(directory, verdicts)
    _add_labels(project, np.flatnonzero(gold != verdicts), gold, "editor", action="import", blind=False)
    declare_unknown_selections(project.db, "targeted")
    if sample_size:
        _add_labels(project, _draw_sample(project, sample_size, rng), gold)
    return project


def build_copied_verdicts(directory, rng):
    """Label 300 drawn traces. On half of them the rater saw the verdict, and copied it."""
    gold, verdicts = _generate_outcomes(rng, 1000, 0.55)
    project = _create_project(directory, verdicts)
    copied_indices, blind_indices = np.split(rng.permutation(_draw_sample(project, 300, rng)), 2)
    _add_labels(project, copied_indices, verdicts, blind=False)
    _add_labels(project, blind_indices, gold)
    return project


def build_conceded_errors(directory, rng):
    """Label 300 drawn traces blind, then change half of the labels that differ from the verdict."""
    gold, verdicts = _generate_outcomes(rng, 1000, 0.55)
    project = _create_project(directory, verdicts)
    indices = _draw_sample(project, 300, rng)
    _add_labels(project, indices, gold)
    _add_labels(project, indices[(gold != verdicts)[indices]][::2], verdicts, blind=False, revision=2)
    return project


def build_customers(directory, rng, *, customer_count):
    """Label 400 drawn traces of customers whose kappas vary around a mean of 0.55."""
    customers = np.arange(1000) % customer_count
    gold, verdicts = _generate_outcomes(rng, 1000, rng.beta(0.55, 0.45, customer_count)[customers])
    project = _create_project(directory, verdicts, customers)
    _add_labels(project, _draw_sample(project, 400, rng), gold)
    return project


def build_planned_sample(directory, rng, *, kappa, failure_rate):
    """Label as many drawn traces as `sample` says that a judge of `kappa` needs."""
    gold, verdicts = _generate_outcomes(rng, 2500, kappa, failure_rate)
    project = _create_project(directory, verdicts)
    _add_labels(
        project, _draw_sample(project, estimate_required_label_count(failure_rate, kappa, 0.6), rng), gold
    )
    return project


BELOW_THRESHOLD_SCENARIOS = {
    "75 flagged + 75 passed, undeclared, kappa 0.44": partial(build_flagged_import, selection=None),
    "75 flagged + 75 passed, random, kappa 0.44": partial(build_flagged_import, selection="random"),
    "75 flagged + 75 passed, random, kappa 0.57": partial(
        build_flagged_import, selection="random", flagged_count=125
    ),
    "edited scores, then a sample, kappa 0.55": partial(build_edited_scores, kappa=0.55, sample_size=200),
    "half of the verdicts copied, kappa 0.55": build_copied_verdicts,
    "half of the errors conceded, kappa 0.55": build_conceded_errors,
    "10 customers, kappa 0.55": partial(build_customers, customer_count=10),
    "25 customers, kappa 0.55": partial(build_customers, customer_count=25),
}


def measure_status_rate(directory, build_project, status, trial_count):
    """Return the fraction of `trial_count` seeded projects in which the judge has `status`."""
    statuses = []
    for seed in range(trial_count):
        with build_project(directory / "trial", np.random.default_rng(seed)) as project:
            statuses.append(build_report(project).criteria["correct"].judges["judge"].status)
        shutil.rmtree(directory / "trial")
    return statuses.count(status) / trial_count


def run_benchmark(temp_directory):
    def measure(name, build_project, status, low, high):
        rate = measure_status_rate(temp_directory, build_project, status, TRIAL_COUNT)
        target = f">= {low:.0%}" if low else f"<= {high:.0%}"
        return BenchmarkResult(
            name, f"{TRIAL_COUNT} runs", "", f"{rate:.1%} {status}", target, low <= rate <= high
        )

    for name, build_project in BELOW_THRESHOLD_SCENARIOS.items():
        yield measure(name, build_project, "trusted", 0, MAX_TRUSTED_RATE)
    edited_scores = partial(build_edited_scores, kappa=0.8, sample_size=0)
    yield measure("only edited scores, kappa 0.80", edited_scores, "untrusted", 0, MAX_TRUSTED_RATE)
    for failure_rate in (0.5, 0.1):
        planned_sample = partial(build_planned_sample, kappa=0.8, failure_rate=failure_rate)
        yield measure(
            f"planned size, {failure_rate:.0%} fail, kappa 0.80", planned_sample, "trusted", 0.75, 1
        )
