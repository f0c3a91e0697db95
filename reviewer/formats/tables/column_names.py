"""Known column names by role, column name matching, and tracking of unassigned columns."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from reviewer.core.errors import make_unknown_name_error
from reviewer.core.text import normalize_text
from reviewer.formats.json_access import as_list, format_cell
from reviewer.formats.records import InputRow, ScoreSource
from reviewer.formats.score_values import is_blank, is_known_score_value, is_rating_list

# Column role to its known names, in descending priority.
TRACE_ROLES = {
    "id": "trace_id id item_id sample_id example_id row_id record_id uid uuid conversation_id qid run_id"
    " question_id task_id trace item response_id answer_id output_id summary_id pair_id instance_id case_id"
    " article_id document_id doc_id story_id prompt_id query_id problem_id",
    "messages": "messages conversation conversations chat dialogue dialog transcript turns",
    "system_prompt": "system_prompt system_message system_instruction",
    "instruction": "instruction",
    "input": "input prompt question query user_input user_message user_query user_prompt input_text request"
    " inputs problem user question_text prompt_text query_text user_question source_document source_text",
    # If a column with an earlier name exists, `answer` is the reference answer, not the output.
    "output": "output response completion actual_output model_output model_response model_answer llm_output"
    " llm_response llm_answer ai_response assistant_response agent_response generated_answer generated_text"
    " output_text answer prediction generation reply assistant outputs summary response_text answer_text"
    " generated_summary generated_response generated_output system_output system_response bot_response"
    " system_answer bot_answer agent_answer assistant_answer ai_answer rag_answer predicted_answer",
    "output_a": "output_a response_a answer_a completion_a output_1 response_1 answer_1"
    " completion_1 summary_a summary_1",
    "output_b": "output_b response_b answer_b completion_b output_2 response_2 answer_2"
    " completion_2 summary_b summary_2",
    "reference": "reference expected_output expected_answer expected_response reference_answer"
    " reference_output ground_truth gold_answer expected ideal target"
    " gt_answer ground_truth_answer golden_answer ideal_answer",
    "tools": "tools functions",
    "metadata": "metadata meta",
}
SCORE_ROLES = {
    "rater": "rater annotator labeler labeller reviewer coder worker rater_id annotator_id reviewer_id"
    " worker_id rater_name annotator_name reviewer_name labeled_by labelled_by evaluator_name"
    " evaluator_id assessor assessor_id",
    "rater_kind": "rater_kind rater_type annotator_kind annotator_type",
    "judge": "judge judge_name judge_id judge_model evaluator grader scorer",
    "criterion": "criterion criterion_name criteria metric metric_name dimension aspect",
    "value": "value label verdict rating grade annotation judgment judgement preference winner",
    "score": "score",
    "explanation": "explanation comment comments reason reasoning rationale critique note notes",
    "error": "error",
    "probe": "probe",
    "purpose": "purpose",
    "skipped": "skipped",
    "unsure": "unsure",
    "tags": "tags",
    "step": "step",
    "seconds": "seconds work_time_in_seconds",
    "blind": "blind",
    "at": "at labeled_at labelled_at annotated_at rated_at",
    "wording": "wording",
}
COLUMN_NAMES_BY_ROLE = {role: names.split() for role, names in (TRACE_ROLES | SCORE_ROLES).items()}

OUTPUT_ROLES = ("output", "messages", "output_a", "output_b")
TEXT_ROLES = ("input", "instruction", *OUTPUT_ROLES)
PAIR_MODEL_COLUMNS = {"a": ("model_a", "model_1"), "b": ("model_b", "model_2")}
MTURK_ANSWER_PREFIX = "Answer."  # Mechanical Turk's prefix for answer columns

CONTEXT_COLUMN_NAMES = (
    "context",
    "contexts",
    "retrieved_contexts",
    "retrieval_context",
    "documents",
    "article",
)

_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "average", "mean", "avg", "count"}
_JUDGE_FILE_WORDS = {"judge", "judged", "grader", "autograder", "autorater"}
_HUMAN_FILE_WORDS = {"human", "manual", "gold", "golden", "expert", "calibration", "labelled", "labeled"}
_KNOWN_COLUMN_NAMES = {name for names in COLUMN_NAMES_BY_ROLE.values() for name in names}
_SCORE_NOUN_REGEX = "(label|score|rating|verdict|grade)"
_SCORE_SUFFIX_REGEX = (
    "(_(label|score|rating|verdict|grade|judge?ment|judge|pass|passed|correct|ok|eval|evaluation|decision"
    "|preference))?"
)
_RATER_COLUMN_PATTERN = re.compile(
    f"(human|expert|rater|annotator|reviewer|labell?er|coder)(_(\\d+|[a-z]))?{_SCORE_SUFFIX_REGEX}"
    f"|{_SCORE_NOUN_REGEX}_(human|expert)(_\\d+)?"
)
_JUDGE_COLUMN_PATTERN = re.compile(
    f"(\\w+_)?judge(_(\\d+|[a-z]))?{_SCORE_SUFFIX_REGEX}|(llm|ai)_{_SCORE_NOUN_REGEX}"
    f"|{_SCORE_NOUN_REGEX}_(llm|ai)"
)
_SCORE_NOUN_SUFFIX_PATTERN = re.compile(f"_{_SCORE_NOUN_REGEX}$")
_PREDICTION_PREFIX_PATTERN = re.compile("(pred|predicted|prediction|generated)(_|$)")
# A bare "claude" or "gemma" is not matched, because it may be a person's name.
_MODEL_NAME_PATTERN = re.compile(
    r"(^|_)((chat_?)?gpt|llm|(claude|gemini|gemma|llama|mistral|mixtral|qwen|deepseek|grok)_"
    r"(v_|r_)?(\d|haiku|sonnet|opus|pro|flash|large|small|chat)\w*)(_|$)"
)
_MACHINE_WORD_PATTERN = re.compile(
    r"(^|_)(judge|model|ai|auto(matic|mated)?|machine|pred(icted|iction)?|suggest(ed|ion)|prefill(ed)?|claude"
    r"|gemini|llama)(_|$)"
)
_BOOKKEEPING_PATTERN = re.compile(
    r"(^|_)(id|idx|index|turn|epoch|round|batch|trial|seed|fold|split|version|position|order|count|number|num"
    r"|length|tokens|temperature)(_|$)"
)
# Columns that describe the act of labelling, and so differ between the rows of one trace.
_LABEL_EVENT_PATTERN = re.compile(
    r"(^|_)(time|timestamp|tstamp|date|at|duration|seconds|confidence|comments?|notes?|assignment|annotation"
    r"|approval|approve|reject|feedback|unnamed|index)(_|$)"
)
# Columns that compare two scores, and so are nobody's answer.
_COMPARISON_PATTERN = re.compile(r"(^|_)((dis)?agree[sd]?|(dis)?agreement|diff|difference|delta)(_|$)")
_RATINGS_PER_STRAY_VALUE = 10
_MAX_CATEGORY_COUNT = 10
_MAX_CATEGORY_LENGTH = 30
_WORD_BREAK_PATTERN = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)")
_SCALE_SUFFIX_PATTERN = re.compile(r"\([^()]*(/|\d ?[-–] ?\d)[^()]*\)$")
_COLUMN_AFFIX_PATTERN = re.compile(
    rf"^(inputs?|outputs?|data|vars)\.|{_SCALE_SUFFIX_PATTERN.pattern}", re.IGNORECASE
)


@lru_cache(maxsize=4096)
def normalize_column_name(column: str) -> str:
    """Return `column` in snake case, without a known prefix or a scale suffix.

    `Trace ID`, `traceId` and `inputs.trace-id` all become `trace_id`, and `Tone (1-5)` becomes `tone`.
    """
    return _WORD_BREAK_PATTERN.sub("_", _COLUMN_AFFIX_PATTERN.sub("", column)).strip("_").casefold()


def normalize_name(name: str) -> str:
    """Return a rater's, judge's or score's `name` without regard to case, spacing or a final full stop."""
    return normalize_text(name).rstrip(".")


def is_known_column_name(column: str) -> bool:
    return len(column) < 60 and normalize_column_name(column) in _KNOWN_COLUMN_NAMES


def is_summary_label(first_cell: str) -> bool:
    """Return whether `first_cell` marks a summary row, such as "Total" or "Average"."""
    return len(first_cell) < 20 and first_cell.strip().rstrip(":").casefold() in _SUMMARY_WORDS


def infer_score_source(column: str) -> ScoreSource | None:
    """Return the score source that a name such as `rater_1` or `llm_judge` implies, or None."""
    name = normalize_column_name(column)
    if _RATER_COLUMN_PATTERN.fullmatch(name):
        return "human"
    return "judge" if _JUDGE_COLUMN_PATTERN.fullmatch(name) else None


def is_model_name(name: str) -> bool:
    """Return whether `name` is unambiguously a language model's, such as `gpt-4o` or `claude-3-haiku`."""
    return bool(_MODEL_NAME_PATTERN.search(normalize_column_name(name)))


def is_machine_name(column: str) -> bool:
    """Return whether `column` is named like a machine's output, and so is never assumed to hold labels."""
    return is_model_name(column) or bool(_MACHINE_WORD_PATTERN.search(normalize_column_name(column)))


def has_score_suffix(column: str) -> bool:
    """Return whether `column` ends in a word for a score, as `second_label` does."""
    return bool(_SCORE_NOUN_SUFFIX_PATTERN.search(normalize_column_name(column)))


def is_prediction_column(column: str) -> bool:
    """Return whether `column` is named like a model's output and not like a score, as `pred_text` is."""
    has_prefix = _PREDICTION_PREFIX_PATTERN.match(normalize_column_name(column))
    return bool(has_prefix) and not (has_score_suffix(column) or is_bookkeeping_column(column))


def infer_file_source(file_name: str) -> ScoreSource | None:
    """Return the score source that `file_name` implies, or None. A word for human work takes precedence."""
    words = set(normalize_column_name(file_name).split("_"))
    if words & _HUMAN_FILE_WORDS:
        return "human"
    return "judge" if words & _JUDGE_FILE_WORDS else None


def is_bookkeeping_column(column: str) -> bool:
    """Return whether `column` is named like a counter, an index or a comparison, which are not ratings."""
    name = normalize_column_name(column)
    return bool(_BOOKKEEPING_PATTERN.search(name) or _COMPARISON_PATTERN.search(name))


def strip_scale_suffix(column: str) -> str:
    """Return `column` without the scale that it ends in, as `Tone (1-5)` and `Correct (yes/no)` do."""
    return _SCALE_SUFFIX_PATTERN.sub("", column).strip()


def is_label_event_column(column: str) -> bool:
    return bool(_LABEL_EVENT_PATTERN.search(normalize_column_name(column)))


def is_score_column(column: str) -> bool:
    return normalize_column_name(column) in COLUMN_NAMES_BY_ROLE["value"] or bool(infer_score_source(column))


def find_column_by_role(columns: Sequence[str], *roles: str) -> str | None:
    """Return the column with the highest-priority name for the first of `roles` that has one, or None."""
    columns_by_name = {normalize_column_name(column): column for column in reversed(columns)}
    names = (
        name
        for role in roles
        for name in COLUMN_NAMES_BY_ROLE[role]
        if normalize_column_name(name) in columns_by_name
    )
    return next((find_column(name, columns) for name in names), None)


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the column that matches `name` exactly or, failing that, after normalization, or None."""
    for normalize in (str, normalize_text, normalize_column_name):
        expected = normalize(name)
        for column in columns if expected else ():
            if normalize(column) == expected:
                return column
    return None


class UnassignedColumns:
    """The columns of a table that have no role yet, with sample rows for inferring their roles."""

    def __init__(
        self,
        columns: Sequence[str],
        sample_rows: list[InputRow],
        disabled_roles: set[str],
        map_value: Callable[[str], str] = str,
    ) -> None:
        self.all_names = columns
        self.names = [column for column in columns if column.partition("#")[0]]
        self.sample_rows = sample_rows
        self.disabled_roles = disabled_roles
        self.map_value = map_value  # applies --value and --missing

    def get_sample_cells(self, column: str) -> list[str]:
        return [format_cell(row[column]) for row in self.sample_rows if not is_blank(row.get(column))]

    def get_sample_scores(self, column: str) -> list[str]:
        """Return the sample cells of `column` as scores: after `map_value`, and without blanks."""
        values = (row.get(column) for row in self.sample_rows)
        cells = (item for value in values for item in (as_list(value) if is_rating_list(value) else [value]))
        return [
            score for cell in cells if not is_blank(cell) and (score := self.map_value(format_cell(cell)))
        ]

    def has_ratings(self, column: str) -> bool:
        """Return whether the sample cells of `column` are 0 to 10, boolean words or pass/fail words.

        A rare other value is tolerated, so that a typo is reported and does not hide its column.
        """
        cells = [cell.strip().removesuffix(".0") for cell in self.get_sample_scores(column)]
        rating_count = sum(
            is_known_score_value(cell) and (cell.isalpha() or len(cell) == 1 or cell == "10")
            for cell in cells
        )
        return bool(cells) and len(cells) - rating_count <= len(cells) // _RATINGS_PER_STRAY_VALUE

    def has_categories(self, column: str) -> bool:
        """Return whether the sample cells of `column` are a few short values, of which some recur."""
        cells = self.get_sample_cells(column)
        distinct_cells = set(cells)
        return len(distinct_cells) < min(len(cells), _MAX_CATEGORY_COUNT) and all(
            len(cell) <= _MAX_CATEGORY_LENGTH for cell in distinct_cells
        )

    def find(self, *names: str) -> str | None:
        return next(filter(None, (find_column(name, self.names) for name in names)), None)

    def find_by_role(self, role: str) -> str | None:
        return None if role in self.disabled_roles else find_column_by_role(self.names, role)

    def take(self, column: str | None) -> str | None:
        """Mark `column` as assigned, unless it is None, and return it."""
        if column:
            self.names.remove(column)
        return column

    def take_all(self, columns: Iterable[str]) -> list[str]:
        assigned_columns = list(columns)
        self.names = [column for column in self.names if column not in assigned_columns]
        return assigned_columns

    def assign_roles(self, roles: Iterable[str], fields_by_role: dict[str, str]) -> dict[str, str]:
        """Return `fields_by_role` plus a column with a known name for each of `roles` that it lacks."""
        return fields_by_role | {
            role: column
            for role in roles
            if role not in fields_by_role and (column := self.take(self.find_by_role(role)))
        }

    def require(self, name: str) -> str:
        """Assign and return the column `name`, even if already assigned. Raise `ReviewerError` if unknown."""
        column = self.take(self.find(name)) or find_column(name, self.all_names)
        if column is None:
            raise make_unknown_name_error("field", name, self.all_names)
        return column
