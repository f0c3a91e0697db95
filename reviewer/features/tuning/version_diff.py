"""Compare two judges, or two versions of one, against gold. `JudgeDiff` is the output of `diff --json`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import unified_diff
from typing import Literal

import msgspec
import numpy as np
import tomlkit
from msgspec import Struct

from reviewer.config.editor import to_readable_toml
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.estimate import Estimate
from reviewer.core.next_action import NextAction
from reviewer.core.verdict import JudgeVersion, Verdict, sum_costs
from reviewer.features.gold.dataset import DatasetLoader, WeightedSample
from reviewer.features.gold.holdout import record_dev_access
from reviewer.features.gold.labels import GoldLabel, load_gold_labels
from reviewer.features.project.judge_versions import CurrentJudge
from reviewer.features.project.project import Project
from reviewer.features.project.version_history import resolve_judge_reference
from reviewer.features.report.judge_verdicts import load_judge_verdict_array, record_test_evaluations
from reviewer.features.tuning.evaluation import VerdictsByTrace, classify_difference
from reviewer.features.tuning.models import TuningOutcome
from reviewer.stats.arrays import MISSING_CODE, encode_one_hot
from reviewer.stats.kappa import compute_cohen_kappa, compute_kappa_difference
from reviewer.store.judge_definitions import JudgeDefinition, read_judge_definitions
from reviewer.store.verdicts import read_verdicts


class CriterionDiff(Struct, frozen=True, kw_only=True):
    """Two judges' kappa on the labelled traces that both judged. Failed verdicts count as wrong."""

    outcome: TuningOutcome
    before: Estimate
    after: Estimate
    difference: Estimate
    fixed: int  # scored traces on which only `after` matches gold
    broken: int
    scored: int
    missing: int  # labelled traces that could be scored, but lack a verdict from either judge
    scored_on: Literal["all", "test"]
    looks_at_test: int
    cost_before: float | None  # dollars per trace
    cost_after: float | None
    dev_fixed: tuple[str, ...]  # trace ids; the test split is never listed
    dev_broken: tuple[str, ...]


class JudgeDiff(Struct, frozen=True, kw_only=True):
    """The comparison of the judges `before` and `after`, by criterion name."""

    before: str
    after: str
    criteria: dict[str, CriterionDiff]
    prompt_diff: str  # a unified diff of the settings and source files


def compare_judges(
    project: Project, before_reference: str, after_reference: str, criterion_names: Sequence[str] = ()
) -> JudgeDiff:
    """Compare two judges, each given as `NAME` or `NAME@N`, and log the accesses to the dev and test splits.

    As in the report, only the test split is scored if either judge postdates an access to the dev split.
    """
    before, after = (_resolve_judged_criteria(project, name) for name in (before_reference, after_reference))
    common_names = [name for name in project.rubric.criteria if name in before and name in after]
    if not common_names:
        raise ReviewerError(
            f"{before_reference} and {after_reference} have verdicts on no common criterion.",
            t"Run them with {NextAction('judge', 'NAME')}.",
        )
    for name in criterion_names:
        if name not in common_names:
            raise make_unknown_name_error("criterion of both judges", name, common_names)
    loader, names = DatasetLoader(project), criterion_names or common_names
    return JudgeDiff(
        before=before_reference,
        after=after_reference,
        criteria={
            name: _compare_on_criterion(loader, project.rubric.criteria[name], before[name], after[name])
            for name in names
        },
        prompt_diff=_format_prompt_diff(project, [(before[name], after[name]) for name in names]),
    )


def matches_gold(label: GoldLabel, verdict: Verdict) -> bool:
    """Return whether `verdict` is the gold value, or one of its tied values."""
    return verdict.value in label.value_fractions


def _resolve_judged_criteria(project: Project, reference: str) -> dict[str, CurrentJudge]:
    judges = resolve_judge_reference(project, reference)
    if judges and not any(judge.version for judge in judges.values()):
        raise ReviewerError(
            f"The current version of {reference} has no verdicts.",
            t"Run {NextAction('judge', reference)}, or name one from {NextAction('versions', reference)}.",
        )
    return {name: judge for name, judge in judges.items() if judge.version}


def _get_version(judge: CurrentJudge) -> JudgeVersion:
    assert judge.version is not None
    return judge.version


def _compare_on_criterion(
    loader: DatasetLoader, criterion: Criterion, before: CurrentJudge, after: CurrentJudge
) -> CriterionDiff:
    project, dataset = loader.project, loader.load_dataset(criterion)
    arrays = [load_judge_verdict_array(loader, criterion, judge) for judge in (before, after)]
    arrays = record_test_evaluations(project, dataset, arrays)
    eligible_masks = [array.eligible_mask for array in arrays if array.eligible_mask is not None]
    sample = WeightedSample(dataset, np.all(eligible_masks, 0) if eligible_masks else None)
    design, gold, scale = sample.design, sample.gold, sample.scale
    before_codes, after_codes = (array.verdicts[sample.row_indices] for array in arrays)
    paired_mask = (before_codes != MISSING_CODE) & (after_codes != MISSING_CODE)
    before_matches, after_matches = (
        paired_mask & (gold.trace_distributions * encode_one_hot(codes, scale.size)).any(1)
        for codes in (before_codes, after_codes)
    )
    difference = compute_kappa_difference(
        design, gold, before_codes, after_codes, scale, paired_mask
    ).estimate

    before_verdicts, after_verdicts = (
        read_verdicts(project.db, _get_version(judge).id) for judge in (before, after)
    )
    common_keys = before_verdicts.keys() & after_verdicts.keys()
    changed_labels = [
        label
        for label in load_gold_labels(project, criterion)
        if label.split == "dev"
        and label.key in common_keys
        and matches_gold(label, before_verdicts[label.key]) != matches_gold(label, after_verdicts[label.key])
    ]
    if changed_labels:
        with suppress(ReviewerError):  # a read-only project cannot gain a later version
            record_dev_access(project, criterion.name, _get_version(after).judge, "diff")
    return CriterionDiff(
        outcome=classify_difference(difference),
        before=compute_cohen_kappa(design, gold, before_codes, scale, paired_mask).estimate,
        after=compute_cohen_kappa(design, gold, after_codes, scale, paired_mask).estimate,
        difference=difference,
        fixed=int((after_matches & ~before_matches).sum()),
        broken=int((before_matches & ~after_matches).sum()),
        scored=int(paired_mask.sum()),
        missing=int((~paired_mask).sum()),
        scored_on="test" if any(array.is_test_only for array in arrays) else "all",
        looks_at_test=arrays[0].test_evaluation_count,
        cost_before=_compute_mean_cost(before_verdicts, common_keys),
        cost_after=_compute_mean_cost(after_verdicts, common_keys),
        dev_fixed=tuple(
            label.id for label in changed_labels if matches_gold(label, after_verdicts[label.key])
        ),
        dev_broken=tuple(
            label.id for label in changed_labels if matches_gold(label, before_verdicts[label.key])
        ),
    )


def _compute_mean_cost(verdicts: VerdictsByTrace, trace_keys: set[int]) -> float | None:
    total_cost = sum_costs(*(verdicts[key].cost for key in trace_keys))
    return total_cost / len(trace_keys) if trace_keys and total_cost is not None else None


def _format_prompt_diff(project: Project, judge_pairs: Sequence[tuple[CurrentJudge, CurrentJudge]]) -> str:
    """Return the diff of the definitions, or of the fingerprint inputs where no definition differs.

    The inputs show a reworded criterion, a changed member and a model that changed behind an alias.
    """
    definitions = read_judge_definitions(project.db)
    before_versions, after_versions = (
        list(map(_get_version, side)) for side in zip(*judge_pairs, strict=True)
    )
    if not all(version.is_local for version in (*before_versions, *after_versions)):
        return ""
    before, after = (
        definitions.get(max(version.id for version in versions))
        for versions in (before_versions, after_versions)
    )
    if before and after and before != after:
        before_lines, after_lines = _format_definition(before), _format_definition(after)
    else:
        before_lines, after_lines = (
            [line for version in versions for line in _format_fingerprint_inputs(version)]
            for versions in (before_versions, after_versions)
        )
    names = [judge.judge for judge in judge_pairs[0]]
    return "\n".join(unified_diff(before_lines, after_lines, names[0], names[1], n=2, lineterm=""))


def _format_definition(definition: JudgeDefinition) -> list[str]:
    lines = tomlkit.dumps(to_readable_toml(definition.table)).splitlines()
    for path, text in definition.files.items():
        lines += ["", f"# {path}", *text.splitlines()]
    return lines


def _format_fingerprint_inputs(version: JudgeVersion) -> Iterator[str]:
    inputs = {"responding_model": version.model, **msgspec.json.decode(version.settings)}
    return _flatten_value(version.criterion, inputs)


def _flatten_value(path: str, value: object) -> Iterator[str]:
    """Yield a `path: value` line per leaf of `value`. Multi-line text keeps its line breaks."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_value(f"{path}.{key}", item)
    else:
        yield from f"{path}: {value}".splitlines()
