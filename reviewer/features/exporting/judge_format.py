"""The directory format of an exported judge: its evidence card, and a manifest that detects edits."""

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import KIND_TRAITS, CriterionKind, KindTraits
from reviewer.core.errors import ReviewerError
from reviewer.core.estimate import Estimate
from reviewer.core.evidence import Evidence
from reviewer.core.files import write_text_atomic
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction
from reviewer.features.report.models import JudgeReport, SampleSummary

JUDGE_MANIFEST_FILE = "judge.json"
JUDGE_CARD_FILE = "card.json"
_FORMAT_VERSION = 2
_REEXPORT_REMEDY = (
    t"Its evidence applies only to the files as exported. Restore them,"
    t" or run {NextAction('export', 'rubric')} again."
)


class CriterionEvidence(JudgeReport, frozen=True, kw_only=True):
    """The judge's report on one criterion, with the criterion, sample, probes and drift status."""

    question: str
    kind: CriterionKind
    values: tuple[str, ...]
    labels: dict[str, int]  # the label count by rater
    raters_alpha: Estimate
    basis: SampleSummary
    notes: tuple[str, ...]
    probes: Evidence
    drift: Evidence
    cost_per_verdict: float | None

    @property
    def traits(self) -> KindTraits:
        return KIND_TRAITS[self.kind]

    @property
    def is_trusted(self) -> bool:
        """Whether the judge was exported as trusted on this criterion."""
        outcomes = {self.probes.outcome, self.drift.outcome}
        return self.status == "trusted" and not self.flags and outcomes.isdisjoint(("failed", "stale"))


class JudgeCard(Struct, frozen=True, kw_only=True):
    """`card.json`: the evidence that accompanies an exported judge."""

    warnings: tuple[str, ...]  # displayed before the evidence
    trusted: bool  # on every criterion: trusted, and no check of the gate has failed or is stale
    check: Literal["passed", "failed", "inconclusive"] = "inconclusive"  # what `check` gave at the export
    judge: str
    rubric: str
    date: str
    fingerprint: str  # a hash of the per-criterion fingerprints
    min_kappa: float
    imported: tuple[str, ...]  # which of the judge and its members have only imported verdicts
    criteria: dict[str, CriterionEvidence]


class CalibrationData(Struct, frozen=True, omit_defaults=True):
    """Parallel lists by scored trace: its gold pass fraction, whether the judge passed it, its weight."""

    gold: list[float]
    judged: list[bool]
    weights: list[float]
    groups: list[int] = []  # traces with the same code are not independent
    groupings: dict[str, list[int]] = {}  # by system, model or period: each trace's group code


class JudgeManifest(Struct, frozen=True, kw_only=True):
    """`judge.json`: the fingerprints, the calibration data and a hash of each exported file."""

    format: int = _FORMAT_VERSION
    judge: str
    fingerprints: dict[str, str]  # by criterion
    calibration: dict[str, CalibrationData]
    files: dict[str, str] = {}
    seal: str = ""  # a hash of the other fields


def format_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode() + "\n"


def write_judge_directory(
    directory: Path,
    manifest: JudgeManifest,
    hashed_files: Mapping[str, str],
    editable_files: Mapping[str, str],
) -> None:
    """Write an exported judge to `directory`. Only `hashed_files` are verified when it is loaded.

    Raises `ReviewerError` if `directory` contains visible files and is not an earlier export.
    """
    _require_export_directory(directory)
    previous_manifest = _try_decode_manifest(directory / JUDGE_MANIFEST_FILE)
    for name, previous_hash in (previous_manifest.files if previous_manifest else {}).items():
        is_obsolete = name not in hashed_files and is_safe_relative_path(name)
        if is_obsolete and _has_hash(directory / name, previous_hash):
            (directory / name).unlink()
    manifest = replace(manifest, files={name: _hash_text(text) for name, text in hashed_files.items()})
    # Write the manifest first, so that an interrupted export fails to load but can be overwritten.
    write_text_atomic(
        directory / JUDGE_MANIFEST_FILE,
        msgspec.json.encode(replace(manifest, seal=hash_values(manifest))).decode() + "\n",
    )
    for name, text in {**hashed_files, **editable_files}.items():
        write_text_atomic(directory / name, text)


def read_judge_manifest(directory: Path) -> JudgeManifest:
    """Read the manifest in `directory` and verify the hash of each file that it lists.

    Raises `ReviewerError` if it is missing or has a newer format, or if any file was edited or removed.
    """
    if not (directory / JUDGE_MANIFEST_FILE).is_file():
        raise ReviewerError(
            f"{directory} is not an exported judge: it has no {JUDGE_MANIFEST_FILE}.",
            t"Write one with {NextAction('export', 'rubric', '--judge', 'NAME', '-o', 'DIR')}.",
        )
    manifest = _try_decode_manifest(directory / JUDGE_MANIFEST_FILE)
    if manifest and manifest.format > _FORMAT_VERSION:
        raise ReviewerError(f"{directory} was exported by a newer reviewer.", "Upgrade reviewer.")
    if not manifest or manifest.seal != hash_values(replace(manifest, seal="")):
        raise ReviewerError(
            f"{directory / JUDGE_MANIFEST_FILE} was edited after the export.", _REEXPORT_REMEDY
        )
    for name, expected_hash in manifest.files.items():
        path = directory / name
        if not is_safe_relative_path(name) or not _has_hash(path, expected_hash):
            raise ReviewerError(f"{path} was edited or removed after the export.", _REEXPORT_REMEDY)
    return manifest


def read_judge_card(directory: Path) -> JudgeCard:
    """Read the card in `directory`. A flagged judge is never trusted, although format 1 said so."""
    card = msgspec.json.decode(
        (directory / JUDGE_CARD_FILE).read_bytes(),
        type=JudgeCard,
        dec_hook=lambda _, command: NextAction.parse(command),
    )
    return replace(
        card, trusted=card.trusted and not any(evidence.flags for evidence in card.criteria.values())
    )


def _try_decode_manifest(path: Path) -> JudgeManifest | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=JudgeManifest)
    except FileNotFoundError, msgspec.MsgspecError, UnicodeDecodeError, RecursionError:
        return None


def _hash_text(text: str) -> str:
    """Hash `text` without carriage returns, because git may convert line endings."""
    return hash_values(text.replace("\r", ""))


def _has_hash(path: Path, expected_hash: str) -> bool:
    return path.is_file() and _hash_text(path.read_bytes().decode(errors="replace")) == expected_hash


def is_safe_relative_path(name: str) -> bool:
    """Return whether `name` stays inside the directory that it is joined to, on any platform."""
    path = PureWindowsPath(name)  # splits on both separators
    return not path.anchor and ".." not in path.parts


def _require_export_directory(directory: Path) -> None:
    is_previous_export = (
        (directory / JUDGE_MANIFEST_FILE).is_file()
        and _try_decode_manifest(directory / JUDGE_MANIFEST_FILE)
        and not any(directory.glob("*.db"))
    )
    if (
        directory.exists()
        and not is_previous_export
        and any(not path.name.startswith(".") for path in directory.iterdir())
    ):
        raise ReviewerError(
            f"{directory} contains files that `export rubric` did not write.",
            "Choose a new or empty directory with -o.",
        )
