"""Export a project as a gold set, a directory of text files, and load it back to the same report."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.parser import (
    RUBRIC_FILE,
    find_bundled_gold_sets,
    parse_rubric,
    read_rubric,
    sanitize_shared_rubric,
)
from reviewer.core.errors import ReviewerError
from reviewer.core.files import create_directory, open_atomic, open_draft_directory, write_text_atomic
from reviewer.core.label import Label
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.redaction import ExportRedactor, RedactionCounts
from reviewer.core.text import normalize_text
from reviewer.core.trace import Trace
from reviewer.core.verdict import JudgeVersion
from reviewer.features.exporting.gold_manifest import (
    DATA_FILES,
    LABELS_FILE,
    MANIFEST_FILE,
    TRACES_FILE,
    VERDICTS_FILE,
    CorruptManifestError,
    GoldSetManifest,
    JudgeFingerprint,
    UnansweredRecord,
    find_modified_files,
    hash_file,
    read_manifest,
    write_manifest,
)
lazy from reviewer.features.exporting.data_files import (
    iter_verdict_scores,
    list_label_scores,
    list_unanswered_labels,
)
lazy from reviewer.features.exporting.overwrite import (
    SKIP_VALUE,
    ProjectContents,
    ScoreRow,
    describe_missing_records,
)
lazy from reviewer.features.gold.sampling_design import dump_sampling_design, restore_sampling_design
lazy from reviewer.features.importing.importer import import_files
lazy from reviewer.features.importing.models import ImportOptions
lazy from reviewer.features.project.judge_versions import list_current_judges
lazy from reviewer.features.project.project import DATABASE_FILE, Project, build_project, is_project
lazy from reviewer.features.project.redaction import collect_rule_metadata_keys, create_redactor
lazy from reviewer.features.project.version_history import is_cascade_to_raters
lazy from reviewer.features.stability.evidence import dump_stability_state, restore_stability_state
lazy from reviewer.formats.json_access import as_dict, as_list
lazy from reviewer.formats.native_format import write_labels_csv, write_traces_jsonl, write_verdicts_csv
lazy from reviewer.store.cascades import restore_cascade
lazy from reviewer.store.gold_sets import read_trace_statistics, set_total_cost, set_trace_statistics
lazy from reviewer.store.judge_files import add_judge_files, read_judge_files
lazy from reviewer.store.labels import (
    add_criterion_equivalence,
    add_criterion_versions,
    add_labels,
    read_criterion_equivalences,
    read_criterion_versions,
)
lazy from reviewer.store.samples import read_samples
lazy from reviewer.store.traces import (
    count_traces,
    find_trace_keys,
    read_trace_ids,
    read_trace_keys,
    read_traces,
    serialize_trace,
)
lazy from reviewer.store.verdicts import list_escalated_trace_keys, read_judge_versions, read_verdict_totals


class GoldExportResult(Struct, frozen=True):
    """The output directory and row counts of a gold set export."""

    folder: Path
    traces: int
    labels: int
    verdicts: int
    left_out: list[str]  # omitted rubric keys, which name code, an endpoint or an API key
    redacted: RedactionCounts


def export_gold_set(project: Project, output_directory: Path, *, redact: bool = True) -> GoldExportResult:
    """Write the project as a gold set to `output_directory`, replacing an earlier export.

    Raises `ReviewerError` if the directory contains a project, other files of the same names, or data that
    the project lacks.
    """
    _require_gold_set_directory(output_directory)
    _require_no_data_loss(project, output_directory)
    create_directory(output_directory)
    redactor = create_redactor(project, is_enabled=redact)
    rubric_text, omitted_keys = sanitize_shared_rubric(project.directory / RUBRIC_FILE)
    with open_draft_directory(output_directory) as draft_directory:
        counts = _GoldSetWriter(project, redactor).write_files(draft_directory)
        write_text_atomic(draft_directory / RUBRIC_FILE, redactor.redact_text(rubric_text))
        # A gold set does not load without its rubric. Removing that first and writing it last ensures that
        # a killed process cannot leave a loadable mix of old and new files.
        (output_directory / RUBRIC_FILE).unlink(missing_ok=True)
        for name in (MANIFEST_FILE, *DATA_FILES, RUBRIC_FILE):
            (draft_directory / name).replace(output_directory / name)
    return GoldExportResult(output_directory, *counts, omitted_keys, redactor.counts)


def _require_gold_set_directory(output_directory: Path) -> None:
    manifest_path = output_directory / MANIFEST_FILE
    if manifest_path.is_file():
        has_other_files = (
            b'"format_version"' not in manifest_path.read_bytes()
            and not (output_directory / TRACES_FILE).exists()
        )
    else:
        has_other_files = any((output_directory / name).exists() for name in (RUBRIC_FILE, *DATA_FILES))
    if has_other_files or is_project(output_directory):
        raise ReviewerError(
            f"{output_directory} contains files that `export gold` did not write.",
            "Choose another directory with -o.",
        )


def _require_no_data_loss(project: Project, gold_directory: Path) -> None:
    contents, missing_counts = ProjectContents(project), Counter[str]()
    for name in DATA_FILES:
        try:
            missing_counts += contents.count_missing_records(gold_directory / name)
        except ReviewerError:
            missing_counts["unreadable file"] += 1
    try:
        manifest = read_manifest(gold_directory)
    except CorruptManifestError:  # exporting again is the remedy
        manifest = GoldSetManifest()
    for records, value in ((manifest.skips, SKIP_VALUE), (manifest.notes, "")):
        scores = (
            ScoreRow((record.trace_id, record.rater, record.criterion, value), record.reason, record.tags)
            for record in records
        )
        missing_counts += contents.count_missing_scores("label", scores)
    missing_counts += _count_missing_evidence(project, manifest, gold_directory)
    if not missing_counts:
        return
    restore_action = NextAction("init", "--from", gold_directory)
    remedy = t"Run {restore_action} to restore the project from it."
    if count_traces(project.db):
        import_action = NextAction("import", gold_directory / LABELS_FILE)
        remedy = (
            t"{restore_action} restores it in a directory with no project, and {import_action} adds its"
            t" labels to this one. Or choose another directory with -o, or delete this one."
        )
    raise ReviewerError(
        f"{gold_directory} holds {describe_missing_records(missing_counts)} that this project lacks."
        " It was not replaced.",
        remedy,
    )


def _count_missing_evidence(
    project: Project, manifest: GoldSetManifest, gold_directory: Path
) -> Counter[str]:
    """Count the samples, and the probe and drift results, that only `manifest` has."""

    def identify_records(state: dict[str, Any] | None, name: str, *fields: str) -> set[tuple[str, ...]]:
        records = as_list((state or {}).get(name))
        return {tuple(str(as_dict(record).get(field)) for field in fields) for record in records}

    stored_samples = {(sample.drawn_at,) for sample in read_samples(project.db)}
    fields = ("records", "kind", "judge", "criterion")
    results = identify_records(manifest.stability, *fields) - identify_records(
        dump_stability_state(project), *fields
    )
    if results and find_modified_files(gold_directory, manifest):  # an edit has invalidated them
        results = set()
    samples = identify_records(manifest.design, "samples", "drawn_at") - stored_samples
    return Counter({"sample": len(samples), "probe or drift result": len(results)})


class _GoldSetWriter:
    """Writes the redacted data files and manifest of one export."""

    def __init__(self, project: Project, redactor: ExportRedactor) -> None:
        self._project, self._redactor = project, redactor
        self._redacted_traces: dict[str, tuple[str, int]] = {}
        self._criteria_by_hash = {
            criterion_hash: redactor.redact_content(criterion)
            for criterion_hash, criterion in read_criterion_versions(project.db).items()
        }
        self._exported_hashes = {
            criterion_hash: criterion.content_hash
            for criterion_hash, criterion in self._criteria_by_hash.items()
        }

    def write_files(self, directory: Path) -> tuple[int, int, int]:
        """Write to `directory`, and return the numbers of traces, labels and verdicts."""
        project, redactor = self._project, self._redactor
        labels = [
            replace(
                score,
                value=redactor.redact_content(score.value),
                explanation=redactor.redact_text(score.explanation),
                tags=redactor.redact_content(score.tags),
                wording=self._get_hash(score.wording),
            )
            for score in list_label_scores(project)
        ]
        verdicts = (
            replace(
                score,
                value=redactor.redact_content(score.value),
                explanation=redactor.redact_result(score.explanation),
                error=redactor.redact_text(score.error),
            )
            for score in iter_verdict_scores(project)
        )
        with open_atomic(directory / LABELS_FILE) as file:
            label_count = write_labels_csv(file, labels)
        with open_atomic(directory / VERDICTS_FILE) as file:
            verdict_count = write_verdicts_csv(file, verdicts)
        manifest = self._build_manifest({score.by for score in labels})
        # Traces are exported last, so that they cover all labels even if a concurrent import commits.
        with open_atomic(directory / TRACES_FILE) as file:
            trace_count = write_traces_jsonl(file, self._iter_redacted_traces())
        file_hashes = {name: hash_file(directory / name) for name in DATA_FILES}
        write_manifest(directory, replace(manifest, files=file_hashes, redacted_traces=self._redacted_traces))
        return trace_count, label_count, verdict_count

    def _get_hash(self, criterion_hash: str) -> str:
        return self._exported_hashes.get(criterion_hash, criterion_hash)

    def _iter_redacted_traces(self) -> Iterator[Trace]:
        """Yield the redacted traces, and record the group and length of those whose text gives others."""
        db, rubric = self._project.db, self._project.rubric
        content_keys, stored_statistics = collect_rule_metadata_keys(rubric), read_trace_statistics(db)
        required_keys = {*rubric.show, rubric.trust.group_by}
        for key, trace in read_traces(db, stored_statistics):
            redacted_trace = self._redactor.redact_trace(trace, content_keys, required_keys)
            serialized = serialize_trace(redacted_trace)
            if (serialized.group_hash, serialized.length) != stored_statistics[key]:
                self._redacted_traces[trace.id] = stored_statistics[key]
            yield redacted_trace

    def _redact_design(self, design: dict[str, Any], identifiers: set[str]) -> dict[str, Any]:
        """Redact the strata's names and sort them again, so that their order reveals nothing."""
        design = self._redactor.redact_result(design, identifiers)
        for sample in design["samples"]:
            sample["strata"] = dict(sorted(sample["strata"].items()))
        return design

    def _redact_stability_state(self, state: dict[str, Any], identifiers: set[str]) -> dict[str, Any]:
        """Redact paraphrases as text. A baseline's settings may quote metadata, in few-shot examples."""
        for body in (record["body"] for record in state["records"] if "settings" in record["body"]):
            body["settings"] = self._redactor.redact_content(body["settings"])
        rewrites = self._redactor.redact_content(state.pop("rewrites"))
        return self._redactor.redact_result(state, identifiers) | {"rewrites": rewrites}

    def _build_manifest(self, rater_names: set[str]) -> GoldSetManifest:
        project, redactor = self._project, self._redactor
        trace_ids_by_key, unanswered_labels = read_trace_ids(project.db), list_unanswered_labels(project)
        identifiers = {*trace_ids_by_key.values(), *rater_names, *map(normalize_text, rater_names)}

        def build_record(label: Label) -> UnansweredRecord:
            return UnansweredRecord(
                trace_ids_by_key[label.trace], label.rater, label.criterion, self._get_hash(label.wording),
                redactor.redact_text(label.comment), label.purpose, redactor.redact_content(label.tags),
                label.step, label.blind, label.at,
            )  # fmt: skip

        return GoldSetManifest(
            wordings=tuple(self._criteria_by_hash.values()),
            same_meanings=tuple(
                (name, *redactor.redact_content(pair))
                for name in project.rubric.criteria
                for pair in read_criterion_equivalences(project.db, name)
            ),
            fingerprints=tuple(
                _build_fingerprint(project, judge.judge, version, trace_ids_by_key)
                for judge in list_current_judges(project)
                if (version := judge.version)
            ),
            judge_files=read_judge_files(project.db),
            skips=tuple(build_record(label) for label in unanswered_labels if label.skipped),
            notes=tuple(build_record(label) for label in unanswered_labels if not label.skipped),
            design=self._redact_design(dump_sampling_design(project), identifiers),
            stability=self._redact_stability_state(dump_stability_state(project), identifiers),
        )


def _build_fingerprint(
    project: Project, judge_name: str, version: JudgeVersion, trace_ids_by_key: dict[int, str]
) -> JudgeFingerprint:
    escalated_ids = None
    if is_cascade_to_raters(version):
        escalated_ids = tuple(
            sorted(trace_ids_by_key[key] for key in list_escalated_trace_keys(project.db, version.id))
        )
    *_, cost = read_verdict_totals(project.db, version.id)
    return JudgeFingerprint(
        judge_name, version.criterion, version.fingerprint, version.model, escalated_ids, cost
    )


def load_gold_set(
    gold_directory: Path, database_path: Path, progress: ProgressCallback = ignore_progress
) -> list[str]:
    """Create a database at `database_path` from a gold set, and return the files modified since the export.

    The labels refer to the criteria as worded in the gold set's own rubric.
    """
    if not (gold_directory / RUBRIC_FILE).is_file():
        raise ReviewerError(
            f"{gold_directory} is not a gold set: it has no {RUBRIC_FILE}.",
            t"Write one with {NextAction('export', 'gold', '-o', 'DIR')}.",
        )
    _require_contained_files(gold_directory)
    manifest = read_manifest(gold_directory)
    modified_files = find_modified_files(gold_directory, manifest)
    if {TRACES_FILE, VERDICTS_FILE} & set(modified_files):
        # The verdicts can no longer be attributed to the recorded judge versions.
        manifest = replace(manifest, fingerprints=(), stability=None)
    rubric = parse_rubric(sanitize_shared_rubric(gold_directory / RUBRIC_FILE)[0])
    with build_project(database_path.parent, rubric, database_path, create=True) as project:
        add_criterion_versions(project.db, manifest.wordings)
        versions = {
            (entry.judge, entry.criterion): (entry.fingerprint, entry.model)
            for entry in manifest.fingerprints
        }
        _import_data_files(
            project, gold_directory, ImportOptions(versions=versions, has_exact_ids=True), progress
        )
        try:
            _restore_manifest_state(project, manifest)
        except ReviewerError as error:
            raise error.prepend_location(str(gold_directory / MANIFEST_FILE)) from None
    return modified_files


def _require_contained_files(gold_directory: Path) -> None:
    """Raise `ReviewerError` for a special file, or a symbolic link that leaves `gold_directory`."""
    if gold_directory in find_bundled_gold_sets().values():  # an installer may link a package's files
        return
    for path in (gold_directory / name for name in (RUBRIC_FILE, MANIFEST_FILE, *DATA_FILES)):
        if path.exists() and not (path.is_file() and path.resolve().is_relative_to(gold_directory.resolve())):
            raise ReviewerError(
                f"{path} is not a regular file inside {gold_directory}.",
                "If it is a symbolic link to a file that you mean to import, replace it with a copy.",
            )


def _import_data_files(
    project: Project, gold_directory: Path, options: ImportOptions, progress: ProgressCallback
) -> None:
    files = [gold_directory / name for name in DATA_FILES if (gold_directory / name).exists()]
    if files and files[0].name == TRACES_FILE and not files[0].stat().st_size:  # a project with no traces yet
        del files[0]
    try:
        if files:
            import_files(project, files, options, progress)
    except ReviewerError as error:  # the last line of the remedy applies only to a persistent project
        remedy = error.remedy.rpartition("\n")[0] or error.remedy
        raise ReviewerError(error.problem, f"{remedy}\nOr export the gold set again.") from error


def _restore_manifest_state(project: Project, manifest: GoldSetManifest) -> None:
    for criterion_name, earlier_hash, later_hash in manifest.same_meanings:
        add_criterion_equivalence(project.db, criterion_name, earlier_hash, later_hash)
    add_judge_files(project.db, manifest.judge_files)
    _restore_verdict_details(project, manifest.fingerprints)
    set_trace_statistics(
        project.db, [(*statistics, trace_id) for trace_id, statistics in manifest.redacted_traces.items()]
    )
    _restore_unanswered_labels(project, manifest.skips, skipped=True)
    _restore_unanswered_labels(project, manifest.notes, skipped=False)
    if manifest.design:
        restore_sampling_design(project, manifest.design)
    if manifest.stability:
        restore_stability_state(project, manifest.stability)


def _restore_verdict_details(project: Project, fingerprints: tuple[JudgeFingerprint, ...]) -> None:
    """Restore the costs and escalations, which verdicts.csv has no columns for."""
    version_ids = {
        (version.judge, version.criterion): version.id for version in read_judge_versions(project.db)
    }
    for entry in fingerprints:
        if (version_id := version_ids.get((entry.judge, entry.criterion))) is None:
            continue
        if entry.cost is not None:
            set_total_cost(project.db, version_id, entry.cost)
        if entry.escalated is not None:
            restore_cascade(project.db, version_id, find_trace_keys(project.db, entry.escalated).values())


def _restore_unanswered_labels(
    project: Project, records: tuple[UnansweredRecord, ...], *, skipped: bool
) -> None:
    if not records:
        return
    trace_keys_by_id, criterion_versions = read_trace_keys(project.db), read_criterion_versions(project.db)
    labels = []
    for record in records:
        if record.trace_id not in trace_keys_by_id or record.wording not in criterion_versions:
            raise ReviewerError(
                f"The {'skip' if skipped else 'comment'} of {record.trace_id!r}"
                " refers to an unknown trace or criterion.",
                "Export the gold set again.",
            )
        # With revision 0, a label that was added to labels.csv after the export takes precedence.
        label = Label(
            trace_keys_by_id[record.trace_id], record.rater, record.criterion, None, record.purpose, "import",
            skipped, comment=record.reason, tags=record.tags, step=record.step, blind=record.blind,
            wording=record.wording, revision=0, at=record.at,
        )  # fmt: skip
        labels.append(label)
    add_labels(project.db, labels)


@contextmanager
def open_gold_set_project(
    gold_directory: Path, project_directory: Path = Path(), progress: ProgressCallback = ignore_progress
) -> Iterator[tuple[Project, list[str]]]:
    """Load a gold set as a temporary project that uses the current rubric in `project_directory`.

    Yields the project and the names of the gold set's files that were modified since the export.
    """
    if not (project_directory / RUBRIC_FILE).is_file():
        raise ReviewerError(
            f"There is no {RUBRIC_FILE} in {project_directory.resolve()}.",
            "Run this in the directory of the rubric that defines the judge.",
        )
    rubric = read_rubric(project_directory / RUBRIC_FILE)
    with TemporaryDirectory() as temporary_directory:
        database_path = Path(temporary_directory) / DATABASE_FILE
        modified_files = load_gold_set(gold_directory, database_path, progress)
        with build_project(project_directory, rubric, database_path) as project:
            yield project, modified_files
