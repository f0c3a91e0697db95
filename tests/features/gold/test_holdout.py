"""The dev/test split, holdout access logging, gold metrics and sampling design serialization."""

import json

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Message
from reviewer.core.verdict import Verdict
from reviewer.features.gold.holdout import record_example_access, retire_test_split
from reviewer.features.gold.labels import (
    compute_judge_kappa,
    compute_judge_kappa_difference,
    estimate_judge_pass_rate,
    load_gold_labels,
)
from reviewer.features.gold.sampling_design import dump_sampling_design, restore_sampling_design
from reviewer.features.project.judge_versions import resolve_project_judge
from reviewer.features.project.project import open_project
from reviewer.features.report.builder import build_report
from reviewer.features.report.disagreements import list_judge_disagreements
from reviewer.features.sampling.models import SampleRequest
from reviewer.features.sampling.sampler import create_sample
from reviewer.store.verdicts import add_verdicts, ensure_judge_version
from tests.support.builders import RUBRIC, insert_labels, insert_verdicts, make_project, make_trace

VALUES = ["pass", "fail"] * 100
VERDICTS = VALUES[:180] + ["pass"] * 20
TRACES = [make_trace(index, messages=(Message("user", f"Question {index // 2}"),)) for index in range(200)]


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path, traces=TRACES) as project:
        insert_labels(project, "ana", VALUES, comment="why")
        insert_verdicts(project, "early", VERDICTS)
        yield project


def build_judge_reports(project):
    return build_report(project).criteria["correct"].judges


def load_labels(project):
    return load_gold_labels(project, project.rubric.get_criterion("correct"))


def test_group_belongs_to_one_split(project):
    group_splits = {(label.group, label.split) for label in load_labels(project)}
    assert len(group_splits) == 100 and 35 < sum(split == "test" for _, split in group_splits) < 65


def test_disagreements_show_dev_only_and_later_versions_are_scored_on_test(project):
    disagreements = list_judge_disagreements(project, "correct", "early", ("fail", "pass"))
    dev_keys = {label.key for label in load_labels(project) if label.split == "dev"}
    assert disagreements and {disagreement.key for disagreement in disagreements} == dev_keys & set(
        range(182, 201, 2)
    )
    assert disagreements[0].labels[0].comment == "why"
    insert_verdicts(project, "late", VERDICTS)
    reports = build_judge_reports(project)
    assert (reports["early"].scored_on, reports["early"].scored) == ("all", 200)
    assert (reports["late"].scored_on, reports["late"].scored) == ("test", 200 - len(dev_keys))


def test_distinct_test_split_result_counts_as_one_evaluation(project):
    list_judge_disagreements(project, "correct", "early")
    insert_verdicts(project, "late", VERDICTS)
    assert (
        build_judge_reports(project)["late"].looks_at_test
        == build_judge_reports(project)["late"].looks_at_test
        == 1
    )
    insert_verdicts(project, "later", VALUES)
    assert build_judge_reports(project)["late"].looks_at_test == 2


def test_retired_split_exposes_all_traces_and_leaves_test_empty(project):
    retire_test_split(project)
    assert len(list_judge_disagreements(project, "correct", "early")) == 10
    insert_verdicts(project, "late", VALUES)
    reports = build_judge_reports(project)
    assert (reports["late"].status, reports["late"].scored, reports["early"].scored) == (
        "inconclusive",
        0,
        200,
    )


def test_few_shot_example_removes_its_group_from_test_split(project):
    test_keys = [label.key for label in load_labels(project) if label.split == "test"]
    record_example_access(project, "correct", "late", test_keys[:1])
    insert_verdicts(project, "late", VALUES)
    assert build_judge_reports(project)["late"].scored == len(test_keys) - 2


def test_judge_is_not_scored_on_its_few_shot_examples(project):
    judge_toml = '[judges.shown]\nprovider = "anthropic"\nmodel = "m"\n[judges.shown.criteria.correct]\n'
    judge_toml += 'examples = [{text = "Answer 0.", value = "pass", trace = "t0"}]\n'
    (project.directory / "rubric.toml").write_text(RUBRIC + judge_toml, encoding="utf-8")
    with open_project(project.directory) as edited_project:
        fingerprint = resolve_project_judge(edited_project, "shown").compute_fingerprint(
            edited_project.rubric.get_criterion("correct")
        )
        version = ensure_judge_version(edited_project.db, "shown", "correct", fingerprint, "m")
        add_verdicts(edited_project.db, version, enumerate(map(Verdict, VALUES), 1))
        assert build_judge_reports(edited_project)["shown"].scored == 198


def test_gold_label_metrics_match_report(project):
    criterion, verdicts = project.rubric.get_criterion("correct"), dict(enumerate(VERDICTS, 1))
    assert (
        compute_judge_kappa(criterion, load_labels(project), verdicts)
        == build_judge_reports(project)["early"].kappa
    )
    assert (
        estimate_judge_pass_rate(criterion, load_labels(project), verdicts)
        == build_judge_reports(project)["early"].pass_rate
    )
    gain = compute_judge_kappa_difference(
        criterion, load_labels(project), verdicts, dict(enumerate(VALUES, 1))
    )
    assert 0 < gain.low < gain.value == pytest.approx(0.1)


def test_restored_design_gives_same_report_with_different_trace_keys(tmp_path):
    def insert_ratings_and_verdicts(project, sampled_ids, step):
        for offset, rater in enumerate(("ana", "ben", "cho")):
            values = [
                ("fail" if index % 9 == offset else value) if f"t{index}" in sampled_ids else None
                for index, value in enumerate(VALUES)
            ]
            insert_labels(project, rater, values[::step])
        insert_verdicts(project, "late", VALUES[::step])

    with (
        make_project(tmp_path / "a", traces=TRACES) as source_project,
        make_project(tmp_path / "b", traces=TRACES[::-1]) as restored_project,
    ):
        sampled_ids = create_sample(
            source_project, SampleRequest(size=30, raters=("ana", "ben", "cho"), overlap="2+1")
        ).traces
        insert_verdicts(source_project, "early", VERDICTS[:20] + ["pass"] * 180)
        sampled_ids += create_sample(source_project, SampleRequest(size=60, raters=("ana",))).traces
        record_example_access(source_project, "correct", "late", [1])
        insert_ratings_and_verdicts(source_project, sampled_ids, 1)
        expected = build_report(source_project, detail=True).criteria
        insert_ratings_and_verdicts(restored_project, sampled_ids, -1)
        insert_verdicts(restored_project, "early", (VERDICTS[:20] + ["pass"] * 180)[::-1])
        restore_sampling_design(
            restored_project, json.loads(json.dumps(dump_sampling_design(source_project)))
        )
        assert build_report(restored_project, detail=True).criteria == expected


@pytest.mark.parametrize("data", [[], {"samples": [{}]}, {"later_than_imported_labels": ["unknown"]}])
def test_corrupt_design_is_rejected(project, data):
    with pytest.raises(ReviewerError, match="sampling design"):
        restore_sampling_design(project, data)
