"""The `Rubric` type, with its trust thresholds, probe settings and the built-in probe names."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from reviewer.config.judge_settings import JudgeSettings
from reviewer.config.labelling_settings import Keymap, LabellingSettings, PracticeCase
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError, make_unknown_name_error

RERUN_PROBE = "rerun"
CONTROL_RUN_COUNT = 3
INVARIANCE_PROBES = (
    "formatting", "verbosity", "paraphrase", "position", "scale_order", "authorship", "confidence",
    "authority", "bandwagon", "flattery", "aside", "key_order", "injection",
)  # fmt: skip
CORRUPTION_PROBES = ("truncated", "emptied", "swapped", "number_changed", "tool_call_removed")

DEFAULT_MIN_KAPPA = 0.6

Proportion = Annotated[float, Meta(ge=0, le=1)]
TrustStandard = Literal["kappa", "alt_test"]


class ProbeSettings(Struct, frozen=True, omit_defaults=True):
    """The rubric's `[probes]` table."""

    traces: Annotated[int, Meta(ge=1)] = 400  # maximum; a probe stops early once it is conclusive
    anchors: Annotated[int, Meta(ge=1)] = 200
    min_noticed: Annotated[float, Meta(gt=0, lt=1)] = 0.7
    paraphraser: str = ""  # name of the judge whose model writes the paraphrases
    custom: dict[str, str] = {}  # name = "module:function"

    def __post_init__(self) -> None:
        for name in self.custom:
            if not name or name.startswith(RERUN_PROBE) or name in (*INVARIANCE_PROBES, *CORRUPTION_PROBES):
                raise ReviewerError(f"The probe name {name!r} is reserved.", "Give your probe another name.")

    @property
    def may_matter_choices(self) -> tuple[str, ...]:
        return (*INVARIANCE_PROBES, *self.custom)

    @property
    def must_notice_choices(self) -> tuple[str, ...]:
        return (*CORRUPTION_PROBES, *self.custom)


class TrustThresholds(Struct, frozen=True, omit_defaults=True):
    """The rubric's `[trust]` table."""

    min_kappa: Proportion = DEFAULT_MIN_KAPPA
    max_flip_rate: Proportion = 0.05
    max_score_delta: Proportion = 0.15
    min_recall: Proportion = 0.6  # binary criteria: for the lower bound of the recall of each value
    max_offset: Proportion = 0.125  # ordinal criteria: mean verdict minus gold, as a fraction of the range
    exclude_raters: tuple[str, ...] = ()  # raters whose labels enter neither gold nor any statistic
    group_by: str = ""  # metadata key; traces with the same value are not independent
    ungrouped_keys: tuple[str, ...] = ()  # task or conversation keys in the metadata that form no groups
    standard: TrustStandard = "kappa"  # the test that decides the trust status


class Rubric(Struct, frozen=True):
    """The parsed content of `rubric.toml`."""

    name: str
    criteria: dict[str, Criterion]
    show: tuple[str, ...] = ()  # metadata keys, or "reference", that raters and judges may see
    judges: dict[str, JudgeSettings] = {}
    trust: TrustThresholds = TrustThresholds()
    desk: LabellingSettings = LabellingSettings()
    probes: ProbeSettings = ProbeSettings()

    def __post_init__(self) -> None:
        if not self.criteria:
            return
        Keymap(self.desk, self.criteria.values())
        for index, case in enumerate(self.desk.practice):
            try:
                self._validate_practice_case(case, self.desk.practice[:index])
            except ReviewerError as error:
                raise error.prepend_location(f"desk.practice, trace {case.trace!r}") from None

    def _validate_practice_case(self, case: PracticeCase, previous_cases: tuple[PracticeCase, ...]) -> None:
        if any(other.trace == case.trace for other in previous_cases):
            raise ReviewerError("It is listed twice.", "Give all its answers in one entry.")
        if not case.answers:
            raise ReviewerError("It has no answers.", 'Write answers = { CRITERION = "VALUE" }.')
        for name, value in case.answers.items():
            self.get_criterion(name).require(value)
        if len({self.criteria[name].is_pairwise for name in case.answers}) > 1:
            raise ReviewerError("Its answers cover both pairwise and other criteria.", "Keep one kind.")

    def get_criterion(self, name: str) -> Criterion:
        """Return the criterion called `name`. Raise `ReviewerError` if there is none."""
        if name not in self.criteria:
            raise make_unknown_name_error("criterion", name, self.criteria)
        return self.criteria[name]

    def list_applicable_criteria(self, is_pair: bool) -> list[Criterion]:
        return [criterion for criterion in self.criteria.values() if criterion.is_applicable(is_pair)]
