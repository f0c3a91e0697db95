"""Give a project that an import has just started the criteria of the imported scores."""

import re

from msgspec.structs import replace

from reviewer.config.parser import RUBRIC_FILE
from reviewer.core.files import write_text_atomic
from reviewer.features.importing.models import ImportOptions, ImportResult
from reviewer.features.importing.scores import resolve_pending_scores, summarize_pending_scores
from reviewer.features.importing.views import format_criterion_toml
from reviewer.features.project.project import Project, open_project

_CRITERION_TABLE_PATTERN = re.compile(r"^\[criteria\..+\n(?:.+\n)*", re.MULTILINE)


def adopt_pending_criteria(project: Project, result: ImportResult, options: ImportOptions) -> ImportResult:
    """Add the criteria that `result` suggests to the rubric, and resolve their scores.

    They replace the starter criterion, unless that received labels or verdicts.
    """
    criteria = [score.criterion for score in result.waiting if score.criterion]
    if not criteria:
        return result
    rubric_path = project.directory / RUBRIC_FILE
    tables = "\n".join(map(format_criterion_toml, criteria)) + "\n"
    is_starter_used = result.label_count or result.verdict_count
    text = _CRITERION_TABLE_PATTERN.sub(
        lambda match: match[0] + tables if is_starter_used else tables.lstrip(),
        rubric_path.read_text(encoding="utf-8"),
        count=1,
    )
    write_text_atomic(rubric_path, text, ".toml")
    with open_project(project.directory) as updated_project:
        summary = resolve_pending_scores(updated_project, ImportOptions(threshold=options.threshold))
        waiting = summarize_pending_scores(updated_project)
    if summary:
        names = ", ".join(criterion.name for criterion in criteria)
        summary.notices.insert(0, f"Added to {RUBRIC_FILE}: {names}. Write your own question for each.")
    return replace(result, files=[*result.files, *filter(None, [summary])], waiting=waiting)
