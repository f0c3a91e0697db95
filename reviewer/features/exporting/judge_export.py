"""Collect a judge, its criteria and its evidence for use outside the project."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import compress
from typing import Any

import msgspec
import tomlkit
from msgspec import Struct
from msgspec.structs import asdict, replace

from reviewer.config.editor import to_readable_toml
from reviewer.config.parser import RUBRIC_FILE
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction
from reviewer.core.redaction import ExportRedactor
from reviewer.features.exporting.judge_format import (
    JUDGE_CARD_FILE,
    CalibrationData,
    CriterionEvidence,
    JudgeCard,
    JudgeManifest,
    format_json,
    is_safe_relative_path,
)
from reviewer.features.gate.assessment import (
    JudgeAssessment,
    assess_judge,
    decide_gate_status,
    is_exportable,
    iter_export_warnings,
)
from reviewer.features.gold.dataset import DatasetLoader
from reviewer.features.gold.holdout import (
    compute_evaluation_mask,
    filter_accesses_before_version,
    read_effective_holdout_accesses,
)
from reviewer.features.gold.labels import load_estimation_labels
from reviewer.features.project.judge_versions import (
    CurrentJudge,
    compute_judge_cost,
    list_current_judges,
    resolve_project_judge,
)
from reviewer.features.project.project import Project
from reviewer.features.project.redaction import create_redactor
from reviewer.formats.periods import choose_period_unit, extract_date, format_period
from reviewer.judges.spec import JudgeSpec
from reviewer.stats.arrays import encode_names
from reviewer.store.labels import read_verdict_values_by_trace

_REQUESTS_FILE = "requests.json"
_RESERVED_FILE_PATTERN = re.compile(
    r"(card|guide)\.(md|html)|(card|judge|requests)\.json|rubric\.toml|(inspect_scorer|promptfoo_assertion)\.py",
    re.IGNORECASE,
)
_SYSTEM_METADATA_KEYS = ("system", "model")


class JudgeExport(Struct, frozen=True):
    """The content of a judge export. `files` maps file names to their text."""

    card: JudgeCard
    criteria: list[Criterion]
    manifest: JudgeManifest
    files: dict[str, str]


def build_judge_export(
    project: Project,
    judge_name: str = "",
    criterion_names: Sequence[str] = (),
    *,
    allow_untrusted: bool = False,
    redactor: ExportRedactor | None = None,
) -> JudgeExport:
    """Build the export of `judge_name`, by default the only judge, without writing any file.

    The card passes through `redactor`. The files that shape a request cannot be changed, so a
    credential in one raises `ReviewerError`, unless `redactor` is disabled. So does a judge that is not
    trusted, unless `allow_untrusted` is true.
    """
    redactor = redactor or create_redactor(project)
    judge_name = judge_name or _get_default_judge_name(project)
    assessments = assess_judge(project, judge_name, criterion_names)
    criteria = [project.rubric.criteria[name] for name in assessments]
    judge = (
        resolve_project_judge(project, judge_name)
        if judge_name in project.rubric.judges
        else JudgeSpec(judge_name, None)
    )
    card = _build_judge_card(project, judge, criteria, assessments)
    if not card.trusted and not allow_untrusted:
        raise _make_untrusted_judge_error(card)
    calibration = {
        criterion.name: _build_calibration_data(
            project, judge, criterion, assessments[criterion.name].current
        )
        for criterion in criteria
        if criterion.traits.is_pass_fail
    }
    fingerprints = {criterion.name: judge.compute_fingerprint(criterion) for criterion in criteria}
    manifest = JudgeManifest(judge=judge_name, fingerprints=fingerprints, calibration=calibration)
    files = _build_export_files(project, judge, criteria)
    _require_no_credentials(files, redactor)
    card = _redact_card(card, redactor)
    return JudgeExport(card, criteria, manifest, files | {JUDGE_CARD_FILE: format_json(card)})


def _redact_card(card: JudgeCard, redactor: ExportRedactor) -> JudgeCard:
    """Redact `card`. A slice's value is redacted first, because only its key may show what it holds."""
    criteria = {
        name: replace(
            evidence,
            weak_slices=tuple(
                replace(metrics, value=redactor.redact_field(metrics.key, metrics.value))
                for metrics in evidence.weak_slices
            ),
        )
        for name, evidence in card.criteria.items()
    }
    return redactor.redact_result(replace(card, criteria=criteria))


def _get_default_judge_name(project: Project) -> str:
    names = list(dict.fromkeys(current_judge.judge for current_judge in list_current_judges(project)))
    if len(names) != 1:
        remedy = f"Name one with --judge: {', '.join(names)}." if names else "There is none yet."
        raise ReviewerError("Which judge should be exported?", remedy)
    return names[0]


def _build_judge_card(
    project: Project, judge: JudgeSpec, criteria: list[Criterion], assessments: dict[str, JudgeAssessment]
) -> JudgeCard:
    evidence_by_criterion = {
        criterion.name: _build_criterion_evidence(project, judge, criterion, assessments[criterion.name])
        for criterion in criteria
    }
    return JudgeCard(
        warnings=tuple(
            warning for assessment in assessments.values() for warning in iter_export_warnings(assessment)
        ),
        trusted=all(map(is_exportable, assessments.values())),
        check=decide_gate_status(assessments.values()),
        judge=judge.name,
        rubric=project.rubric.name,
        date=date.today().isoformat(),
        fingerprint=hash_values(
            {name: evidence.fingerprint for name, evidence in evidence_by_criterion.items()}
        ),
        min_kappa=project.rubric.trust.min_kappa,
        imported=tuple(
            sorted(
                {
                    member.name
                    for member in _iter_judge_and_members(judge, criteria)
                    if member.settings is None
                }
            )
        ),
        criteria=evidence_by_criterion,
    )


def _build_criterion_evidence(
    project: Project, judge: JudgeSpec, criterion: Criterion, assessment: JudgeAssessment
) -> CriterionEvidence:
    criterion_report, judge_report = assessment.criterion_report, assessment.judge_report
    return CriterionEvidence(
        **asdict(
            replace(
                judge_report, fingerprint=judge_report.fingerprint or judge.compute_fingerprint(criterion)
            )
        ),
        question=criterion.question,
        kind=criterion.kind,
        values=criterion.values,
        labels=criterion_report.humans.raters,
        raters_alpha=criterion_report.humans.krippendorff_alpha,
        basis=criterion_report.basis,
        notes=criterion_report.notes,
        probes=assessment.probes,
        drift=assessment.drift,
        cost_per_verdict=compute_judge_cost(project, assessment.current).cost_per_verdict,
    )


def _make_untrusted_judge_error(judge_card: JudgeCard) -> ReviewerError:
    criterion_options = " ".join(
        f"--criterion {shlex.quote(name)}"
        for name, evidence in judge_card.criteria.items()
        if evidence.is_trusted
    )
    partial_export_hint = (
        f" Export the trusted criteria with {criterion_options}." if criterion_options else ""
    )
    return ReviewerError(
        "\n".join((f"{judge_card.judge} was not exported.", *judge_card.warnings)),
        t"{NextAction('check', judge_card.judge)} gives the reasons.{partial_export_hint}"
        t" --allow-untrusted exports it with a warning on its card.",
    )


def _build_calibration_data(
    project: Project, judge: JudgeSpec, criterion: Criterion, current_judge: CurrentJudge
) -> CalibrationData:
    """Collect calibration data from the traces that the report scores. A failed verdict is not a pass."""
    verdict_values = (
        read_verdict_values_by_trace(project.db, current_judge.version.id) if current_judge.version else {}
    )
    pass_value = criterion.values[-1]
    trace_summaries = DatasetLoader(project).get_trace_index(criterion).summaries
    accesses = (
        filter_accesses_before_version(read_effective_holdout_accesses(project), current_judge.version.id)
        if current_judge.version
        else []
    )
    evaluation_mask = compute_evaluation_mask(
        trace_summaries, judge.collect_example_trace_ids(criterion), accesses
    )
    scored_keys = verdict_values.keys() & {
        summary.key for summary in compress(trace_summaries, evaluation_mask)
    }
    scored_labels = [
        label for label in load_estimation_labels(project, criterion) if label.key in scored_keys
    ]
    metadata_by_key = {summary.key: summary.metadata for summary in trace_summaries}
    return CalibrationData(
        [label.value_fractions.get(pass_value, 0.0) for label in scored_labels],
        [verdict_values[label.key] == pass_value for label in scored_labels],
        [label.weight for label in scored_labels],
        encode_names([label.group if label.cluster < 0 else str(label.cluster) for label in scored_labels])[
            0
        ].tolist(),
        _encode_groupings([metadata_by_key[label.key] for label in scored_labels]),
    )


def _encode_groupings(all_metadata: Sequence[Mapping[str, Any]]) -> dict[str, list[int]]:
    """Return each trace's code by system, by model and by period, where it varies. Names are not exported."""
    lowercase_metadata = [
        {key.strip().lower(): value for key, value in metadata.items()} for metadata in all_metadata
    ]
    names_by_grouping = {
        key: [str(metadata.get(key, "")) for metadata in lowercase_metadata] for key in _SYSTEM_METADATA_KEYS
    }
    days = [extract_date(metadata) for metadata in all_metadata]
    unit = choose_period_unit(filter(None, days))
    names_by_grouping["period"] = [format_period(day, unit) if day else "" for day in days]
    return {
        grouping: encode_names(names)[0].tolist()
        for grouping, names in names_by_grouping.items()
        if len(set(names)) > 1
    }


def _iter_judge_and_members(judge: JudgeSpec, criteria: Sequence[Criterion]) -> Iterator[JudgeSpec]:
    yield judge
    for criterion in criteria:
        for member in judge.list_active_members(criterion):
            yield from _iter_judge_and_members(member, [criterion])


def _build_export_files(project: Project, judge: JudgeSpec, criteria: list[Criterion]) -> dict[str, str]:
    """Return the rubric, the judges' source files and `requests.json`, by file name."""
    judges_by_name = {
        member.name: member for member in _iter_judge_and_members(judge, criteria) if member.settings
    }
    files = {RUBRIC_FILE: _serialize_rubric(project, list(judges_by_name.values()), criteria)}
    for member in judges_by_name.values():
        for name, text in member.implementation.read_export_files().items():
            _require_exportable_path(member.name, name)
            files[name] = text
    fingerprint_inputs = {
        name: {
            criterion.name: member.build_fingerprint_inputs(criterion)
            for criterion in criteria
            if member.supports_criterion(criterion)
        }
        for name, member in judges_by_name.items()
    }
    return files | {_REQUESTS_FILE: format_json(fingerprint_inputs)}


def _require_exportable_path(judge_name: str, name: str) -> None:
    if not is_safe_relative_path(name):
        raise ReviewerError(
            f"{judge_name} reads {name}, which is not a path inside the project, so nothing was exported.",
            "Move the file into the project's directory, and name it by its relative path.",
        )
    if _RESERVED_FILE_PATTERN.fullmatch(name):
        raise ReviewerError(
            f"{judge_name} reads {name}, and an export has a file of its own with that name.",
            "Rename the file.",
        )


def _require_no_credentials(files: Mapping[str, str], redactor: ExportRedactor) -> None:
    for name, text in files.items():
        redacted_lines = redactor.redact_text(text).split("\n")
        line_pairs = enumerate(zip(text.split("\n"), redacted_lines, strict=False), 1)
        if line_number := next((number for number, (line, redacted) in line_pairs if line != redacted), 0):
            location = name if name == RUBRIC_FILE else f"{name}, line {line_number},"
            raise ReviewerError(
                f"{location} appears to contain an API key, so nothing was exported.",
                "Remove it, and read it from an environment variable instead."
                " If it is not a secret, --no-redact exports it.",
            )


def _serialize_rubric(project: Project, judges: list[JudgeSpec], criteria: list[Criterion]) -> str:
    """Serialize a rubric with only `judges` and `criteria`, and without rater or probe settings."""
    tables = {
        criterion.name: msgspec.json.decode(
            msgspec.json.encode(replace(criterion, may_matter=(), must_notice=()))
        )
        for criterion in criteria
    }
    document = {
        "name": project.rubric.name,
        "show": list(project.rubric.show),
        "criteria": {
            name: {key: value for key, value in table.items() if key != "name"}
            for name, table in tables.items()
        },
        "judges": {judge.name: judge.settings.to_toml_table() for judge in judges if judge.settings},
    }
    return tomlkit.dumps(to_readable_toml(document))
