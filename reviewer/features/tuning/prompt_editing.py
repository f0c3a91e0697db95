"""Read and save the texts that define a judge: its prompt files, its guidance, or the rubric."""

from msgspec import Struct
from msgspec.structs import replace

from reviewer.config.judge_settings import CriterionPromptSettings
from reviewer.config.parser import RUBRIC_FILE
from reviewer.core.errors import ReviewerError
from reviewer.core.files import write_text_atomic
from reviewer.features.judging.run import resolve_runnable_judge
from reviewer.features.project.project import Project, open_project
from reviewer.features.tuning.history import write_judge_table
from reviewer.features.tuning.prompt_tuner import apply_prompt_settings


class EditableText(Struct, frozen=True):
    """A project file, or with an empty `path` the guidance that only the judge reads."""

    title: str
    path: str
    text: str


def list_editable_texts(project: Project, judge_name: str, criterion_name: str) -> list[EditableText]:
    """Return the judge's source files; else a model judge's guidance; else rubric.toml."""
    judge = resolve_runnable_judge(project, judge_name)
    paths = list(judge.implementation.read_source_files())
    if judge.model_settings and not paths:
        guidance = judge.model_settings.criteria.get(criterion_name, CriterionPromptSettings()).guidance
        return [EditableText(f"Guidance for {judge_name} on {criterion_name}", "", guidance)]
    return [EditableText(path, path, _read_file(project, path)) for path in paths or [RUBRIC_FILE]]


def save_edited_text(
    project: Project, judge_name: str, criterion_name: str, original: EditableText, text: str
) -> None:
    """Replace `original` with `text`.

    Raises ReviewerError, and changes nothing, if the judge would be invalid or the file changed meanwhile.
    """
    if not original.path:
        _save_guidance(project, judge_name, criterion_name, text)
        return
    if _read_file(project, original.path) != original.text:
        raise ReviewerError(
            f"{original.path} has changed on disk since it was opened.", "Copy your text, and open it again."
        )
    path = project.directory / original.path
    write_text_atomic(path, text)
    try:
        with open_project(project.directory) as edited_project:
            resolve_runnable_judge(edited_project, judge_name)
    except ReviewerError:
        write_text_atomic(path, original.text)
        raise


def _save_guidance(project: Project, judge_name: str, criterion_name: str, guidance: str) -> None:
    settings = resolve_runnable_judge(project, judge_name).model_settings
    assert settings is not None
    current = settings.criteria.get(criterion_name, CriterionPromptSettings())
    edited = apply_prompt_settings(settings, {criterion_name: replace(current, guidance=guidance.strip())})
    write_judge_table(project, judge_name, {"criteria": edited.to_toml_table()["criteria"]})


def _read_file(project: Project, path: str) -> str:
    try:
        return (project.directory / path).read_bytes().decode()
    except UnicodeDecodeError:
        raise ReviewerError(f"{path} is not UTF-8 text.", "Edit it in your own editor.") from None
