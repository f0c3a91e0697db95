"""The files of a gold set, and its manifest."""

from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.files import write_text_atomic
from reviewer.core.label import LabelPurpose
from reviewer.core.verdict import JudgeFileRecord

DATA_FILES = TRACES_FILE, LABELS_FILE, VERDICTS_FILE = ("traces.jsonl", "labels.csv", "verdicts.csv")
MANIFEST_FILE = "manifest.json"
FORMAT_VERSION = 2

_AnswerLength = Annotated[int, Meta(ge=-(2**31), le=2**31)]


class JudgeFingerprint(Struct, frozen=True):
    """The judge version that produced the exported verdicts on one criterion."""

    judge: str
    criterion: str
    fingerprint: str
    model: str = ""
    escalated: tuple[str, ...] | None = None  # for a cascade to raters, the ids of the traces left to them
    cost: Annotated[float, Meta(ge=0)] | None = None  # of the exported verdicts, in dollars


class UnansweredRecord(Struct, frozen=True, omit_defaults=True):
    """A rater's skip, or comment without an answer. `wording` is the criterion's content hash."""

    trace_id: str
    rater: str
    criterion: str
    wording: str
    reason: str = ""  # the comment
    purpose: LabelPurpose = "rating"
    tags: tuple[str, ...] = ()
    step: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    blind: bool = True
    at: str = ""


class ManifestHeader(Struct, frozen=True):
    """The part of the manifest that every format version has."""

    format_version: int = FORMAT_VERSION


class GoldSetManifest(ManifestHeader, frozen=True):
    """`manifest.json`: the inputs of the report other than traces, labels and verdicts."""

    files: dict[str, str] = {}  # the hash of each data file as it was exported
    wordings: tuple[Criterion, ...] = ()  # every version of each criterion
    same_meanings: tuple[tuple[str, str, str], ...] = ()  # equivalent versions: criterion, earlier, later
    fingerprints: tuple[JudgeFingerprint, ...] = ()
    judge_files: tuple[JudgeFileRecord, ...] = ()  # the hashes of the files that Python judges read
    skips: tuple[UnansweredRecord, ...] = ()
    notes: tuple[UnansweredRecord, ...] = ()
    redacted_traces: dict[
        str, tuple[str, _AnswerLength]
    ] = {}  # by id: the group and answer length before redaction
    design: dict[str, Any] | None = None  # samples and their weights, the split, test evaluations
    stability: dict[str, Any] | None = None  # probe results, drift baselines and checks


class CorruptManifestError(ReviewerError):
    """A manifest that cannot be decoded."""


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file with normalized line endings, which git may convert on checkout."""
    hasher = sha256()
    with path.open("rb") as file:
        for line in file:
            hasher.update(line.rstrip(b"\r\n") + b"\n")
    return hasher.hexdigest()


def find_modified_files(directory: Path, manifest: GoldSetManifest) -> list[str]:
    """Return the names of the data files that were removed or edited after the export."""
    paths_by_name = {path.name: path for path in directory.iterdir() if path.is_file()}
    return [
        name
        for name, expected_hash in manifest.files.items()
        if name not in paths_by_name or hash_file(paths_by_name[name]) != expected_hash
    ]


def read_manifest(directory: Path) -> GoldSetManifest:
    """Read the manifest in `directory`, or return an empty one if there is no file.

    Raises `ReviewerError` if the file is invalid or has a newer format version.
    """
    path = directory / MANIFEST_FILE
    if not path.exists():
        return GoldSetManifest()
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(content, type=ManifestHeader).format_version
        if version > FORMAT_VERSION:
            raise ReviewerError(f"{path} has format {version}, from a newer reviewer.", "Upgrade reviewer.")
        return msgspec.json.decode(content, type=GoldSetManifest)
    except (ValueError, RecursionError) as error:
        raise CorruptManifestError(
            f"{path} is corrupt: {error}.", "Restore it, or export the gold set again."
        ) from None


def write_manifest(directory: Path, manifest: GoldSetManifest) -> None:
    write_text_atomic(
        directory / MANIFEST_FILE,
        msgspec.json.format(msgspec.json.encode(manifest), indent=1).decode() + "\n",
    )
