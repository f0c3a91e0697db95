"""Weak slice detection."""

import pytest

from reviewer.features.report.builder import build_report
from tests.support.builders import insert_labels, insert_verdicts, make_project, make_trace


@pytest.mark.parametrize(("false_positive_count", "expected"), [(8, []), (40, ["easy"])])
def test_all_pass_slice_is_weak_only_at_high_error_rate(tmp_path, false_positive_count, expected):
    traces = [make_trace(index, metadata={"kind": "easy" if index < 150 else "hard"}) for index in range(450)]
    labels = ["pass"] * 150 + ["pass", "fail"] * 150
    with make_project(tmp_path, traces=traces) as project:
        insert_labels(project, "ana", labels)
        insert_verdicts(project, "judge", ["fail"] * false_positive_count + labels[false_positive_count:])
        result = build_report(project).criteria["correct"].judges["judge"]
    assert [metrics.value for metrics in result.weak_slices] == expected
