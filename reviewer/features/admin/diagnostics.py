"""The checks of `doctor`, which find problems in a project without modifying it or incurring cost."""

import asyncio
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from reviewer.config.judge_settings import JudgeSettings, ModelSettings
from reviewer.config.parser import RUBRIC_FILE, read_rubric
from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.progress import ProgressCallback, ignore_progress
from reviewer.core.text import format_count
from reviewer.features.judging.run import resolve_runnable_judge
from reviewer.features.judging.variables import check_prompt_variables
from reviewer.features.project.judge_versions import list_current_judges
from reviewer.features.project.project import Project, open_project
from reviewer.judges.client import ModelClient, describe_custom_endpoint
from reviewer.judges.cost import CostTracker, is_price_known
from reviewer.judges.credentials import resolve_api_key
from reviewer.judges.requests import ProviderError
from reviewer.judges.rules.matching import get_trace_field
from reviewer.judges.runner import run_coroutine
from reviewer.judges.spec import JudgeSpec
from reviewer.store.labels import read_labelled_trace_keys
from reviewer.store.responses import list_pending_submissions
from reviewer.store.samples import read_sampled_trace_keys
from reviewer.store.schema import check_integrity
from reviewer.store.traces import count_traces, read_traces

DiagnosticStatus = Literal["passed", "warning", "failed"]
type DiagnosticMessages = Iterator[tuple[DiagnosticStatus, str]]

_CONNECTION_TIMEOUT_SECONDS = 15
_CONNECT_HINT = f"`{NextAction('doctor', '--connect')}` tests it."


class Diagnostic(Struct, frozen=True):
    """The result of one check."""

    subject: str
    status: DiagnosticStatus
    message: str


class DiagnosticReport(Struct, frozen=True):
    """The results of all checks. `ok` is false if any failed; warnings do not affect it."""

    ok: bool
    checks: tuple[Diagnostic, ...]


def diagnose_project(
    project_directory: Path = Path(), progress: ProgressCallback = ignore_progress, *, connect: bool = False
) -> DiagnosticReport:
    """Check the rubric, database, judges and verdicts of the project in `project_directory`.

    Only with `connect` are Python judges imported and API keys sent to each endpoint.
    """
    checks = list(_iter_diagnostics(project_directory, progress, connect))
    return DiagnosticReport(all(check.status != "failed" for check in checks), tuple(checks))


def _iter_diagnostics(
    project_directory: Path, progress: ProgressCallback, connect: bool
) -> Iterator[Diagnostic]:
    if (project_directory / RUBRIC_FILE).exists():
        rubric_diagnostics = _collect_diagnostics("rubric", partial(_check_rubric, project_directory))
        yield from rubric_diagnostics
        if rubric_diagnostics[0].status == "failed":
            return
    try:
        project = open_project(project_directory)
    except ReviewerError as error:
        yield Diagnostic("project", "failed", str(error))
        return
    with project:
        yield from _collect_diagnostics("database", partial(_check_database, project))
        for index, name in enumerate(project.rubric.judges):
            progress(f"Checking {name}", index, len(project.rubric.judges))
            yield from _collect_diagnostics(f"judge {name}", partial(_check_judge, project, name, connect))
        yield from _collect_diagnostics("verdicts", partial(_check_stale_verdicts, project))


def _collect_diagnostics(subject: str, run_check: Callable[[], DiagnosticMessages]) -> list[Diagnostic]:
    """Collect the messages of `run_check`. A `ReviewerError` ends it and becomes a failed diagnostic."""
    diagnostics = []
    try:
        for status, message in run_check():
            diagnostics.append(Diagnostic(subject, status, message))
    except ReviewerError as error:
        diagnostics.append(Diagnostic(subject, "failed", str(error)))
    return diagnostics


def _check_rubric(project_directory: Path) -> DiagnosticMessages:
    rubric = read_rubric(project_directory / RUBRIC_FILE)
    criteria = format_count(len(rubric.criteria), "criterion", "criteria")
    yield "passed", f"{criteria}, {format_count(len(rubric.judges), 'judge')}."


def _check_database(project: Project) -> DiagnosticMessages:
    path = project.db.path
    if integrity_errors := check_integrity(project.db):
        raise ReviewerError(f"{path} is corrupt: {'; '.join(integrity_errors)}.", "Restore it from a backup.")
    if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        raise ReviewerError(
            f"{path} or its directory is read-only.", "Nothing can be saved until both are writable."
        )
    yield "passed", f"Intact, with {format_count(count_traces(project.db), 'trace')}."
    for key in _find_missing_fields(project, set(project.rubric.show)):
        yield "warning", f"`show` names {key!r}, which no trace has."


def _find_missing_fields(project: Project, field_paths: set[str]) -> list[str]:
    """Return the `field_paths` that no trace has. The result is empty if the project has no traces."""
    if not field_paths or not count_traces(project.db):
        return []
    for _, trace in read_traces(project.db):
        field_paths = {path for path in field_paths if get_trace_field(trace, path) is None}
        if not field_paths:
            break
    return sorted(field_paths)


def _check_judge(project: Project, judge_name: str, connect: bool) -> DiagnosticMessages:
    judge = resolve_runnable_judge(project, judge_name)
    if judge.model_settings:
        yield from _check_model(judge.model_settings, connect)
        yield from _check_prompt(project, judge)
        if pending := list_pending_submissions(project.db, judge_name):
            batches = format_count(len(pending), "batch", "batches")
            yield "warning", f"{batches} to collect: `{NextAction('judge', judge_name, '--batch')}`."
    elif connect and judge.implementation.runs_project_code:
        judge.implementation.load()
        yield "passed", "Its code loads."
    else:
        hint = f" {_CONNECT_HINT}" if judge.runs_project_code else ""
        yield "passed", judge.implementation.check_setup(project.rubric.criteria) + hint
    yield from _check_expectation_paths(project, project.rubric.judges[judge_name])


def _check_model(settings: ModelSettings, connect: bool) -> DiagnosticMessages:
    if not connect:
        resolve_api_key(settings)
        endpoint = describe_custom_endpoint(settings) or f"Calls go to {settings.model}."
        yield "passed", f"{endpoint} Nothing was sent. {_CONNECT_HINT}"
    elif warning := run_coroutine(_check_connection(settings)):
        yield "warning", warning
    else:
        yield (
            "passed",
            f"The server responds and serves {settings.model}. {describe_custom_endpoint(settings)}".strip(),
        )
    if not is_price_known(settings):
        yield (
            "warning",
            f"The price of {settings.model} is unknown. Add `price` to see costs and use --max-cost.",
        )


def _check_prompt(project: Project, judge: JudgeSpec) -> DiagnosticMessages:
    for warning in judge.implementation.iter_visibility_warnings(judge.visible_fields):
        yield "warning", warning
    for warning in check_prompt_variables(
        project, judge, read_sampled_trace_keys(project.db) | read_labelled_trace_keys(project.db)
    ):
        yield "warning", warning


async def _check_connection(settings: ModelSettings) -> str:
    """Look up the model, and return a warning or "". Raise `ReviewerError` if the model is unusable."""
    client = ModelClient(settings, 1, CostTracker(None), lambda reason: None)
    try:
        return await asyncio.wait_for(client.provider.check_model(), _CONNECTION_TIMEOUT_SECONDS)
    except TimeoutError:
        raise client.make_fatal_error(
            ProviderError("unreachable", f"no response in {_CONNECTION_TIMEOUT_SECONDS} s")
        ) from None
    except ProviderError as error:
        if settings.base_url and error.kind in ("not_found", "rejected", "flaky"):
            detail = client.redact(str(error))
            return f"The server responds, but the lookup of {settings.model} failed ({detail:.100})."
        raise client.make_fatal_error(error) from None
    finally:
        await client.provider.close()


def _check_expectation_paths(project: Project, settings: JudgeSettings) -> DiagnosticMessages:
    criterion_names = [
        criterion.name
        for criterion in project.rubric.criteria.values()
        if settings.supports_criterion(criterion)
    ]
    paths = {path for name in criterion_names for path in settings.list_expectation_paths(name)}
    for path in _find_missing_fields(project, paths):
        yield "warning", f"`from_trace` names {path!r}, which no trace has, so that rule is never checked."


def _check_stale_verdicts(project: Project) -> DiagnosticMessages:
    for name in dict.fromkeys(judge.judge for judge in list_current_judges(project) if judge.stale):
        action = NextAction("judge", name)
        yield "warning", f"{name} has changed since its verdicts were given. Run `{action}`."
