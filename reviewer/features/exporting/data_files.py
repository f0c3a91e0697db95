"""Export a project's traces, labels and verdicts in formats that import reads back unchanged."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from reviewer.core.files import open_atomic, require_replaceable
from reviewer.core.label import Label
from reviewer.core.verdict import JudgeVersion
from reviewer.features.exporting.overwrite import require_no_data_loss
from reviewer.features.importing.score_writer import get_pending_score_key
from reviewer.features.importing.scores import iter_pending_scores
from reviewer.features.project.judge_versions import list_current_judges
from reviewer.features.project.project import Project
from reviewer.formats.native_format import (
    get_delimiter,
    write_labels_csv,
    write_traces_json,
    write_traces_jsonl,
    write_verdicts_csv,
)
from reviewer.formats.records import ImportedScore, ScoreSource
from reviewer.store.import_batches import count_pending_scores_by_name
from reviewer.store.labels import read_current_labels
from reviewer.store.traces import read_trace_ids, read_traces
from reviewer.store.verdicts import list_imported_probes, read_verdicts

_TRACE_SUFFIXES = (".jsonl", ".json")
_SCORE_SUFFIXES = (".csv", ".tsv")


def export_traces(project: Project, path: Path | None = None) -> int:
    """Write all traces, unredacted, to `path`, or to stdout if it is None, and return the row count.

    The format is JSON Lines, or an array if `path` ends in `.json`.
    """
    write_traces = write_traces_json if path and path.suffix.lower() == ".json" else write_traces_jsonl
    with _open_data_file(project, path, _TRACE_SUFFIXES) as file:
        return write_traces(file, (trace for _, trace in read_traces(project.db)))


def export_labels(project: Project, path: Path | None = None, *, include_unanswered: bool = False) -> int:
    """Write the current labels as CSV to `path`, or to stdout if it is None, and return the row count.

    `include_unanswered` adds skips, and comments without an answer. Practice labels are excluded.
    """
    with _open_data_file(project, path, _SCORE_SUFFIXES) as file:
        scores = list_label_scores(project, include_unanswered=include_unanswered)
        return write_labels_csv(file, scores, get_delimiter(path))


def export_verdicts(project: Project, path: Path | None = None) -> int:
    """Write the current verdicts as CSV to `path`, or to stdout if it is None, and return the row count."""
    with _open_data_file(project, path, _SCORE_SUFFIXES) as file:
        return write_verdicts_csv(file, iter_verdict_scores(project), get_delimiter(path))


def _open_data_file(
    project: Project, path: Path | None, suffixes: tuple[str, ...]
) -> AbstractContextManager[BinaryIO]:
    if path and path != Path("-"):
        require_replaceable(path, *suffixes)
        require_no_data_loss(project, path)
    return open_atomic(path, *suffixes)


def list_unanswered_labels(project: Project) -> list[Label]:
    """List the current skips, and the comments, tags and marked steps that have no answer."""
    return list(filter(_is_unanswered, _read_exported_labels(project)))


def _is_unanswered(label: Label) -> bool:
    return label.value is None and bool(
        label.skipped or label.comment or label.tags or label.step is not None
    )


def _read_exported_labels(project: Project) -> list[Label]:
    return [label for label in read_current_labels(project.db, purpose=None) if label.purpose != "practice"]


def list_label_scores(project: Project, *, include_unanswered: bool = False) -> list[ImportedScore]:
    """List the rows of labels.csv: the current labels, then the raters' pending scores."""
    labels = _read_exported_labels(project)
    trace_ids_by_key = read_trace_ids(project.db)
    scores = [
        _convert_label_to_score(label, trace_ids_by_key)
        for label in labels
        if label.value is not None or (include_unanswered and _is_unanswered(label))
    ]
    return [*scores, *_iter_pending_scores(project, "human", include_unanswered=include_unanswered)]


def _convert_label_to_score(label: Label, trace_ids_by_key: dict[int, str]) -> ImportedScore:
    return ImportedScore(
        trace_ids_by_key[label.trace], label.criterion, label.value, "human", label.rater,
        explanation=label.comment, purpose=label.purpose, unsure=label.unsure, tags=label.tags,
        step=label.step, seconds=label.seconds, blind=label.blind, at=label.at, wording=label.wording,
        skipped=label.skipped,
    )  # fmt: skip


def iter_verdict_scores(project: Project) -> Iterator[ImportedScore]:
    """Yield the rows of verdicts.csv: the current verdicts, then the judges' pending scores."""
    versions = [
        replace(judge.version, judge=judge.judge) for judge in list_current_judges(project) if judge.version
    ]
    trace_ids_by_key = read_trace_ids(project.db)
    for version in sorted(versions, key=lambda version: (version.judge, version.criterion)):
        for probe in ("", *sorted(list_imported_probes(project.db, version.id))):
            yield from _iter_version_scores(project, version, probe, trace_ids_by_key)
    yield from _iter_pending_scores(project, "judge")


def _iter_version_scores(
    project: Project, version: JudgeVersion, probe: str, trace_ids_by_key: dict[int, str]
) -> Iterator[ImportedScore]:
    for key, verdict in sorted(read_verdicts(project.db, version.id, probe).items()):
        error = (verdict.error or "failed") if verdict.failed else ""
        yield ImportedScore(
            trace_ids_by_key[key], version.criterion, verdict.value, "judge", version.judge, verdict.score,
            verdict.explanation, error, probe=probe,
        )  # fmt: skip


def _iter_pending_scores(
    project: Project, score_source: ScoreSource, *, include_unanswered: bool = False
) -> Iterator[ImportedScore]:
    """Yield the scores that have no criterion yet, under their imported names, so that none is lost."""
    for name in count_pending_scores_by_name(project.db):
        latest_scores = {
            get_pending_score_key(score): score
            for score in iter_pending_scores(project.db, name)
            if score.kind == score_source
        }
        yield from (
            score
            for score in latest_scores.values()
            if (not score.skipped and (score.value or score_source == "judge"))
            or (include_unanswered and (score.skipped or score.explanation))
        )
