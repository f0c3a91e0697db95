"""Project creation: empty, from a starter rubric, or from a gold set."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.parser import (
    RUBRIC_FILE,
    find_bundled_gold_sets,
    parse_rubric,
    read_rubric,
    read_rubric_text,
    sanitize_shared_rubric,
)
from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.files import open_draft_directory, write_text_atomic
from reviewer.core.label import LabelSelection
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.features.exporting.gold_set import load_gold_set
from reviewer.features.project.project import DATABASE_FILE, build_project, is_project, open_project
from reviewer.store.selections import declare_unknown_selections
from reviewer.store.traces import get_next_trace_key

DEFAULT_STARTER_NAME = "blank"
_IGNORED_PATTERNS = (
    DATABASE_FILE,
    f"{DATABASE_FILE}-*",
    f".{DATABASE_FILE}-*",
    "*.pack",
    "*.pack-journal",
    ".draft-*",
)


class InitResult(Struct, frozen=True):
    """The outcome of `init_project`."""

    created: bool
    kept_rubric: bool
    left_out: tuple[str, ...] = ()  # rubric keys omitted because they name code, an endpoint or an API key
    updated_gitignore: bool = False


def init_project(
    project_directory: Path,
    source: str | Path | None = None,
    progress: ProgressCallback = ignore_progress,
    selection: LabelSelection | None = None,
) -> InitResult:
    """Create a project in `project_directory`, preserving a rubric that is already there.

    `source` is a directory or the name of a bundled gold set, and `selection` is recorded for those of its
    labels that have none. An existing project is only opened; if it has traces, `source` raises
    `ReviewerError`. The database and packs are added to `.gitignore`.
    """
    project_directory.mkdir(parents=True, exist_ok=True)
    exists = is_project(project_directory)
    if source is None and (exists or (project_directory / RUBRIC_FILE).exists()):
        with open_project(project_directory, create=True):
            result = InitResult(created=not exists, kept_rubric=True)
    else:
        result = _create_from_source(
            project_directory, str(source or DEFAULT_STARTER_NAME), progress, selection
        )
    return replace(result, updated_gitignore=_update_gitignore(project_directory))


def _create_from_source(
    project_directory: Path, source: str, progress: ProgressCallback, selection: LabelSelection | None
) -> InitResult:
    _require_no_traces(project_directory)
    gold_directory, rubric_path = _resolve_source_directory(source), project_directory / RUBRIC_FILE
    database_path = project_directory / DATABASE_FILE
    starter_text = read_rubric_text(find_bundled_gold_sets()[DEFAULT_STARTER_NAME] / RUBRIC_FILE)
    has_rubric = rubric_path.exists() and read_rubric_text(rubric_path) != starter_text
    # Build in a temporary directory and rename, so that an invalid row or a crash leaves no partial project.
    with open_draft_directory(project_directory) as draft_directory:
        temporary_database = draft_directory / DATABASE_FILE
        load_gold_set(gold_directory, temporary_database, progress)
        rubric_text, omitted_keys = _read_source_rubric(gold_directory)
        rubric = read_rubric(rubric_path) if has_rubric else parse_rubric(rubric_text)
        with build_project(project_directory, rubric, temporary_database) as project:
            if selection:
                declare_unknown_selections(project.db, selection)
        _require_no_traces(project_directory)
        if not has_rubric:
            write_text_atomic(rubric_path, rubric_text)
        if database_path.exists():
            temporary_database.chmod(database_path.stat().st_mode)
        temporary_database.replace(database_path)
    return InitResult(
        created=True, kept_rubric=has_rubric, left_out=() if has_rubric else tuple(omitted_keys)
    )


def _require_no_traces(project_directory: Path) -> None:
    if not is_project(project_directory):
        return
    with open_project(project_directory, create=True) as project:
        if get_next_trace_key(project.db) > 1:  # this counts the traces of a running import too
            raise ReviewerError(
                f"{project_directory.resolve()} is a project already.",
                t"Add files to it with {NextAction('import')},"
                t" or run {NextAction('init')} in another directory.",
            )


def _update_gitignore(project_directory: Path) -> bool:
    """Append the missing `_IGNORED_PATTERNS` to `.gitignore`, and return whether there were any."""
    path = project_directory / ".gitignore"
    if path.is_symlink():  # git ignores a linked file, and a clone's link may point anywhere
        return False
    content = path.read_bytes() if path.exists() else b""
    listed_patterns = {line.strip().removeprefix(b"!") for line in content.splitlines()}
    lines = [pattern.encode() for pattern in _IGNORED_PATTERNS if pattern.encode() not in listed_patterns]
    if lines:
        newline = b"\r\n" if b"\r\n" in content else b"\n"
        separator = b"" if not content or content.endswith(b"\n") else newline
        with path.open("ab") as file:
            file.write(separator + newline.join([b"# reviewer: unredacted traces and labels", *lines, b""]))
    return bool(lines)


def _resolve_source_directory(source: str) -> Path:
    bundled_sets = find_bundled_gold_sets()
    if source in bundled_sets and not (Path(source) / RUBRIC_FILE).exists():
        return bundled_sets[source]
    if not Path(source).is_dir():
        raise make_unknown_name_error("directory or starter rubric", source, bundled_sets)
    return Path(source)


def _read_source_rubric(gold_directory: Path) -> tuple[str, list[str]]:
    """Return the rubric text and the keys removed from it. Only bundled rubrics are not sanitized."""
    if gold_directory in find_bundled_gold_sets().values():
        return read_rubric_text(gold_directory / RUBRIC_FILE), []
    return sanitize_shared_rubric(gold_directory / RUBRIC_FILE)
