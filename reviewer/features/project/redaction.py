"""The redactor of a project's exports."""

from reviewer.config.judge_settings import RULE_NAMES
from reviewer.config.rubric import Rubric
from reviewer.core.redaction import ExportRedactor
from reviewer.core.sensitive_data import CREDENTIAL_NAME_PARTS
from reviewer.features.project.project import Project
from reviewer.store.assignments import list_raters
from reviewer.store.database import read_property
from reviewer.store.metadata_fields import iter_text_fields

EXPECTATION_KEYS = ("expected_state", "required_tools", "forbidden_tools", "max_steps")


def create_redactor(project: Project, *, is_enabled: bool = True) -> ExportRedactor:
    """Return a redactor whose pseudonyms are the same in every export of `project`."""
    key = bytes.fromhex(read_property(project.db, "redaction_key") or "")
    redactor = ExportRedactor(key, list_raters(project.db), is_enabled=is_enabled)
    if is_enabled:
        redactor.add_credential_fields(iter_text_fields(project.db, CREDENTIAL_NAME_PARTS))
    return redactor


def collect_rule_metadata_keys(rubric: Rubric) -> set[str]:
    """Return the metadata keys that rules judges read: the expectations, and the observed `end_state`."""
    referenced_keys = {
        path.removeprefix("metadata.")
        for settings in rubric.judges.values()
        for criterion in rubric.criteria
        for path in settings.list_expectation_paths(criterion)
    }
    return {
        *RULE_NAMES,
        *EXPECTATION_KEYS,
        *referenced_keys,
        *(key.partition(".")[0] for key in referenced_keys),
    }
