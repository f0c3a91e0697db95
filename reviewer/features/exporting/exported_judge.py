"""Load and run an exported judge without a project. This is the API that docs/python.md describes."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace
lazy import numpy as np

from reviewer.config.parser import RUBRIC_FILE, read_rubric
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.estimate import Estimate
from reviewer.core.trace import Trace
from reviewer.core.verdict import Verdict, make_failed_verdict
from reviewer.features.exporting.judge_format import (
    CalibrationData,
    JudgeCard,
    read_judge_card,
    read_judge_manifest,
)
from reviewer.formats.messages.parser import get_final_output, parse_model_output, parse_prompt
from reviewer.formats.tables import column_mapping
from reviewer.formats.tables.row_parser import parse_row_trace
from reviewer.judges import aggregation
from reviewer.judges.requests import JudgeJob
from reviewer.judges.runner import JudgeRunner
from reviewer.judges.spec import JudgeSpec, resolve_judge
lazy from reviewer.stats.batch_rate import estimate_labelled_batch_rate, widen_for_new_system
lazy from reviewer.stats.pass_rate import estimate_rogan_gladen_pass_rate

type TraceLike = Trace | Mapping[str, Any]
"""A `Trace`, or a row as in `traces.jsonl`, such as `{"input": …, "output": …}`."""
type VerdictLike = Verdict | str | float | None
"""A verdict, a value of the scale, or None for a failure."""
type LabelLike = str | float | None
"""A person's label as a value of the scale, or None for a trace without one."""

_EMPTY_CELL_TEXTS = ("", "nan", "<NA>")  # `str` of an empty cell from csv, NumPy or pandas


def load_judge(folder: str | os.PathLike[str]) -> ExportedJudge:
    """Load the judge that `reviewer export rubric` wrote to the directory `folder`.

    Raises `ReviewerError` if a file was edited, or if the judge's prompt or code differs from the export.
    """
    return ExportedJudge(Path(folder).resolve())


def trace_of(
    prompt: object, reply: object, *, reference: object = None, metadata: Mapping[str, Any] | None = None
) -> Trace:
    """Build a trace from one exchange. `prompt` is text or messages, and `reply` is text or tool calls."""
    reply_messages = parse_model_output(reply)
    messages = parse_prompt(prompt) + reply_messages
    return Trace(
        "", messages, get_final_output(reply_messages), reference=reference, metadata=dict(metadata or {})
    )


class ExportedJudge:
    """An exported judge. If it has several criteria, each method requires the name of one."""

    def __init__(self, directory: Path) -> None:
        self._manifest, rubric = read_judge_manifest(directory), read_rubric(directory / RUBRIC_FILE)
        self.name: str = self._manifest.judge
        self.criteria: dict[str, Criterion] = rubric.criteria
        self.card: JudgeCard = read_judge_card(directory)
        self._spec, self._runner = resolve_judge(self.name, rubric, directory), JudgeRunner()
        fingerprints = {
            name: self._spec.compute_fingerprint(criterion) for name, criterion in self.criteria.items()
        }
        if fingerprints != self._manifest.fingerprints:
            raise ReviewerError(
                f"The prompt or code of {self.name!r} differs from the version that was measured.",
                "Use the versions of reviewer and of the judge's package that exported it, or export again.",
            )

    def criterion(self, name: str | None = None) -> Criterion:
        """Return the criterion `name`, or the only criterion if `name` is None."""
        if name is None and len(self.criteria) > 1:
            raise ReviewerError(
                f"{self.name!r} has several criteria.", f"Name one of: {', '.join(self.criteria)}."
            )
        if name is not None and name not in self.criteria:
            raise make_unknown_name_error("criterion", name, self.criteria)
        return self.criteria[name or next(iter(self.criteria))]

    def judge(self, trace: TraceLike, criterion: str | None = None) -> Verdict:
        """Return the verdict on `trace`."""
        return self.judge_many([trace], criterion)[0]

    __call__ = judge

    def judge_many(self, traces: Iterable[TraceLike], criterion: str | None = None) -> list[Verdict]:
        """Return a verdict for each trace, in order. Calls are concurrent.

        Warns if a model other than the measured one responds.
        """
        selected_criterion = self.criterion(criterion)
        _require_runnable(self._spec, selected_criterion)
        verdicts = self._runner.collect_verdicts(
            self._spec,
            [JudgeJob(_coerce_trace(trace, selected_criterion), selected_criterion) for trace in traces],
        )
        if mismatch := self._describe_model_mismatch(selected_criterion, verdicts):
            warnings.warn(f"{mismatch}.", stacklevel=2)
        return verdicts

    def _describe_model_mismatch(self, criterion: Criterion, verdicts: list[Verdict]) -> str:
        measured_model = self.card.criteria[criterion.name].model
        other_models = {verdict.model for verdict in verdicts} - {"", measured_model}
        if other_models and measured_model and self._spec.model_settings:
            return f"{min(other_models)} answered, but the evidence is for {measured_model}"
        return ""

    def combine(self, answers: Mapping[str, VerdictLike], criterion: str | None = None) -> Verdict:
        """Return a panel's verdict from its members' `answers` on one trace, without calling any judge."""
        selected_criterion, settings = self.criterion(criterion), self._spec.panel_settings
        if settings is None:
            raise ReviewerError(
                f"{self.name!r} is not a panel, so it cannot combine answers.", "Use `judge`."
            )
        voters = settings.list_voters(selected_criterion.name)
        if missing_voters := [name for name in voters if name not in answers]:
            raise ReviewerError(
                f"There is no answer from {', '.join(missing_voters)}.", "Give None where a judge failed."
            )
        verdict = aggregation.combine_panel_votes(
            settings,
            selected_criterion,
            {name: _coerce_member_verdict(answers[name], selected_criterion) for name in voters},
        )
        if verdict.escalated and (escalation_target := settings.escalate_to) in answers:
            return aggregation.apply_escalation(
                verdict,
                escalation_target,
                _coerce_member_verdict(answers[escalation_target], selected_criterion),
            )
        return verdict

    def pass_rate(
        self,
        verdicts: Iterable[VerdictLike],
        criterion: str | None = None,
        *,
        labels: Iterable[LabelLike] | Mapping[int, LabelLike] | None = None,
    ) -> Estimate:
        """Estimate the true pass rate of a batch.

        `labels` are people's blind labels on a random subset of the batch: one per verdict, with None where
        there is none, or a mapping from a verdict's index. With them the estimate holds for any judge.
        Without them it needs a trusted judge, and allows for error rates that differ from the measured ones.
        """
        selected_criterion = self.criterion(criterion)
        if not selected_criterion.traits.is_pass_fail:
            raise ReviewerError(
                f"{selected_criterion.name!r} is {selected_criterion.kind}.",
                "A pass rate needs a binary criterion.",
            )
        batch = [_coerce_verdict(verdict, selected_criterion) for verdict in verdicts]
        passes = [verdict.value == selected_criterion.values[-1] for verdict in batch]
        if labels is not None and (gold := _parse_batch_labels(labels, len(batch), selected_criterion)):
            return estimate_labelled_batch_rate(passes, gold)
        if reason := self._explain_unusable_calibration(selected_criterion, batch):
            return Estimate(None, reason=f"{reason}: give labels= for a random part of the batch")
        calibration = self._manifest.calibration[selected_criterion.name]
        rate = _estimate_calibrated_rate(calibration, passes)
        evidence = self.card.criteria[selected_criterion.name]
        measured_fraction = evidence.failed / max(evidence.scored + evidence.failed, 1)
        failed_count = sum(verdict.failed for verdict in batch)
        if rate.value is None or failed_count <= measured_fraction * len(batch):
            return rate
        # The measured error rates do not allow for this many failed verdicts, which may all hide passes.
        best_case_passes = [verdict.value != selected_criterion.values[0] for verdict in batch]
        return replace(rate, high=_estimate_calibrated_rate(calibration, best_case_passes).high)

    def _explain_unusable_calibration(self, criterion: Criterion, batch: list[Verdict]) -> str:
        """Return why the measured error rates do not apply to `batch`, or an empty string if they do."""
        evidence = self.card.criteria[criterion.name]
        if not evidence.is_trusted or not self._manifest.calibration[criterion.name].gold:
            return "the judge is not trusted"
        if evidence.cascade:
            return "the judge leaves some traces to raters"
        if batch and all(verdict.failed for verdict in batch):
            return "every verdict failed"
        return self._describe_model_mismatch(criterion, batch)


def _estimate_calibrated_rate(calibration: CalibrationData, passes: list[bool]) -> Estimate:
    gold, judged, weights = calibration.gold, calibration.judged, calibration.weights
    rate = estimate_rogan_gladen_pass_rate(gold, judged, passes, weights, calibration.groups)
    return widen_for_new_system(rate, gold, judged, weights, [*calibration.groupings.values()])


def _parse_batch_labels(
    labels: Iterable[LabelLike] | Mapping[int, LabelLike], batch_size: int, criterion: Criterion
) -> dict[int, bool]:
    """Return whether each labelled trace passes, by index. An empty cell of a data frame is no label."""
    labels_by_index = dict(labels) if isinstance(labels, Mapping) else dict(enumerate(labels))
    if not isinstance(labels, Mapping) and len(labels_by_index) != batch_size:
        raise ReviewerError(
            f"labels must have one entry per verdict, got {len(labels_by_index):,} for {batch_size:,}.",
            "Give None for a trace without a label, or a mapping from a verdict's index to its label.",
        )
    if invalid_indices := [index for index in labels_by_index if index not in range(batch_size)]:
        raise ReviewerError(
            f"labels has the key {invalid_indices[0]!r}, which is not the index of a verdict.",
            f"Use indices from 0 to {batch_size - 1}.",
        )
    answers = {index: _coerce_verdict(label, criterion) for index, label in labels_by_index.items()}
    return {
        index: answer.value == criterion.values[-1] for index, answer in answers.items() if not answer.failed
    }


def _require_runnable(judge: JudgeSpec, criterion: Criterion) -> None:
    if judge.settings is None:
        raise ReviewerError(
            f"{judge.name!r} has only imported verdicts, so it cannot be run here.",
            "Run it in the tool that gave those verdicts. Then `combine({JUDGE: answer})` applies a tuned"
            " judge's mapping, and `pass_rate(verdicts)` corrects a batch.",
        )
    for member in judge.list_active_members(criterion):
        _require_runnable(member, criterion)


def _coerce_trace(trace: TraceLike, criterion: Criterion) -> Trace:
    if not isinstance(trace, Trace | Mapping):
        raise ReviewerError(
            f"trace must be a Trace or a mapping, got {type(trace).__name__}.",
            'Give {"input": …, "output": …}.',
        )
    if not isinstance(trace, Trace):
        row = dict(trace)
        trace = parse_row_trace(
            row,
            column_mapping.infer_table_schema(list(row), [row], column_mapping.ColumnMapping(), ()),
            has_text_cells=False,
        )
    if not criterion.is_applicable(trace.is_pair):
        required_fields = "output_a and output_b" if criterion.is_pairwise else "one output"
        raise ReviewerError(f"This trace does not fit {criterion.name!r}.", f"It needs {required_fields}.")
    return trace


def _coerce_member_verdict(answer: VerdictLike, criterion: Criterion) -> Verdict:
    """Convert `answer` to a verdict. On a pass/fail scale, a number from 0 to 1 is a score."""
    may_be_score = criterion.traits.is_pass_fail and criterion.match(answer) is None
    if may_be_score and isinstance(answer, int | float) and 0 <= answer <= 1:
        return Verdict(criterion.values[answer >= 0.5], float(answer))
    return _coerce_verdict(answer, criterion)


def _coerce_verdict(answer: VerdictLike, criterion: Criterion) -> Verdict:
    if isinstance(answer, Verdict):
        return answer if answer.failed else replace(answer, value=criterion.require(answer.value))
    if isinstance(answer, bool | np.bool_) and criterion.traits.is_pass_fail:
        return Verdict(criterion.values[bool(answer)])
    is_empty = answer is None or (str(answer) in _EMPTY_CELL_TEXTS and criterion.match(answer) is None)
    return make_failed_verdict("no answer was given") if is_empty else Verdict(criterion.require(answer))
