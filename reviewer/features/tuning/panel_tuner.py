"""Tune a judge from stored verdicts, without model calls. The result is a panel of one or more members."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from reviewer.config.judge_settings import (
    ESCALATE_TO_RATERS,
    CriterionPromptSettings,
    JudgeSettings,
    LinearCombination,
    PanelSettings,
)
from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.features.gold.dataset import DatasetLoader
from reviewer.features.gold.holdout import record_tuning_access
from reviewer.features.gold.labels import GoldLabel
from reviewer.features.project.judge_versions import list_current_judges, resolve_project_judge
from reviewer.features.project.project import Project
from reviewer.features.tuning.evaluation import (
    DevTestSplit,
    SearchResult,
    VerdictsByTrace,
    build_candidate_results,
    compute_verdict_kappa,
    exclude_example_groups,
    list_trace_keys,
    split_dev_test,
)
from reviewer.features.tuning.models import TuneOptions
from reviewer.features.tuning.panel_verdicts import (
    VerdictsByJudge,
    compute_panel_verdicts,
    load_current_verdicts,
)
from reviewer.judges.spec import JudgeSpec
lazy from reviewer.features.tuning.escalation import calibrate_cascade, limit_escalation
lazy from reviewer.features.tuning.panel_fitting import (
    FittedCandidate,
    fit_candidates,
    select_best_fit,
    select_improved_fit,
)

_DEFAULT_ESCALATION_FRACTION = 0.2
_MIN_VERDICT_COVERAGE = 0.8  # the fraction of labelled traces that an imported member must cover


class PanelTuner:
    """A tuner that fits a panel to stored verdicts. `target_name` is the name of the resulting judge."""

    def __init__(self, project: Project, judge: JudgeSpec, options: TuneOptions) -> None:
        self._project, self._judge, self._options = project, judge, options
        self.target_name = judge.name if _is_tuned_panel(judge.settings) else f"{judge.name}-tuned"
        target_settings = project.rubric.judges.get(self.target_name)
        if target_settings is not None and not _is_tuned_panel(target_settings):
            raise ReviewerError(
                f"The tuned judge would be named {self.target_name!r}, but another judge has that name.",
                "Rename that judge in rubric.toml.",
            )
        self._candidate_members = self._list_candidate_members()
        self._member_verdicts_by_criterion: dict[str, VerdictsByJudge] = {}
        self._baseline_verdicts_by_criterion: dict[str, VerdictsByTrace] = {}

    def split_dataset(self, criterion: Criterion, gold_labels: Sequence[GoldLabel]) -> DevTestSplit:
        """Load the verdicts for `criterion`, and split the gold labels that have a baseline verdict.

        The groups of the members' few-shot examples are excluded. Call this before the other methods.
        """
        baseline_verdicts = self._load_baseline_verdicts(criterion)
        self._baseline_verdicts_by_criterion[criterion.name] = baseline_verdicts
        judged_keys = {label.key for label in gold_labels if label.key in baseline_verdicts}
        if gold_labels and not judged_keys:
            raise ReviewerError(
                "The current version of the judge has no verdict on a labelled trace.",
                t"Run {NextAction('judge', self._judge.name)}." if self._judge.settings else "",
            )
        member_verdicts = self._load_member_verdicts(criterion, judged_keys)
        self._member_verdicts_by_criterion[criterion.name] = member_verdicts
        example_trace_ids = {
            trace_id
            for member in self._candidate_members
            if member.name in member_verdicts
            for trace_id in member.collect_example_trace_ids(criterion)
        }
        eligible_labels = exclude_example_groups(gold_labels, example_trace_ids)
        judged_labels = [label for label in eligible_labels if label.key in judged_keys]
        return split_dev_test(criterion, judged_labels, self._judge)

    def search_candidates(self, dataset_split: DevTestSplit) -> SearchResult:
        """Fit candidates on the dev split, and select the best one."""
        criterion, dev_labels = dataset_split.criterion, dataset_split.dev
        member_verdicts = self._member_verdicts_by_criterion[criterion.name]
        baseline_verdicts = self._baseline_verdicts_by_criterion[criterion.name]
        record_tuning_access(self._project, criterion.name, self._judge.name)
        baseline_kappa = compute_verdict_kappa(criterion, dev_labels, baseline_verdicts)
        candidates = fit_candidates(criterion, dev_labels, member_verdicts, self._judge.name)
        selected_index = select_improved_fit(
            criterion, dev_labels, candidates, member_verdicts, baseline_verdicts
        )
        selected_fit = None if selected_index is None else candidates[selected_index].fit
        notes = []
        if (best_index := select_best_fit(candidates)) is not None:
            try:
                if cascade_fit := self._fit_cascade(dataset_split, candidates[best_index]):
                    selected_index, selected_fit = best_index, cascade_fit
            except ReviewerError as error:
                notes.append(str(error))
                if self._get_max_error(criterion) is not None:  # a fit without the guarantee is no substitute
                    selected_index = selected_fit = None
        candidate_kappas = [(candidate.description, candidate.kappa) for candidate in candidates]
        candidate_results = build_candidate_results(baseline_kappa, candidate_kappas, selected_index)
        return SearchResult(candidate_results, selected_fit, notes=tuple(notes))

    def _fit_cascade(
        self, dataset_split: DevTestSplit, candidate: FittedCandidate
    ) -> LinearCombination | None:
        """Return the candidate as a cascade, or None if none is requested. Raise if it cannot be built."""
        criterion, max_fraction = dataset_split.criterion, self._options.hand_over
        member_verdicts = self._member_verdicts_by_criterion[criterion.name]
        if (max_error := self._get_max_error(criterion)) is not None:
            if DatasetLoader(self._project).load_dataset(criterion).is_selection_unknown:
                declare_action = NextAction("import", "--selection", "random")
                raise ReviewerError(
                    "An error limit needs a random sample, and the selection of these labels is unknown.",
                    t"If it was random, run {declare_action}.",
                )
            return calibrate_cascade(candidate.fit, criterion, dataset_split.test, member_verdicts, max_error)
        if max_fraction is None and _has_human_escalation(self._judge.settings):
            max_fraction = _DEFAULT_ESCALATION_FRACTION
        if not max_fraction:
            return None
        fit = limit_escalation(candidate, criterion, dataset_split.dev, member_verdicts, max_fraction)
        if not _is_cascade(fit):
            raise ReviewerError(
                "Escalating that fraction of traces does not help.",
                "Detecting uncertain verdicts needs scores or more judges.",
            )
        return fit

    def _get_max_error(self, criterion: Criterion) -> float | None:
        """Return the requested error limit, or by default the one that the judge was last tuned for."""
        panel = self._judge.panel_settings
        if self._options.is_cascade_requested or not panel or criterion.name not in panel.criteria:
            return self._options.max_error
        return panel.criteria[criterion.name].max_error

    def judge_test_split(
        self, dataset_split: DevTestSplit, best_candidate: LinearCombination | CriterionPromptSettings | None
    ) -> tuple[VerdictsByTrace, VerdictsByTrace, list[int] | None]:
        """Return the baseline's verdicts, the candidate's unescalated, and a cascade's escalated keys."""
        criterion = dataset_split.criterion
        baseline_verdicts = self._baseline_verdicts_by_criterion[criterion.name]
        if not isinstance(best_candidate, LinearCombination):
            return baseline_verdicts, baseline_verdicts, None
        panel = build_panel_settings(None, {criterion.name: best_candidate})
        member_verdicts = self._member_verdicts_by_criterion[criterion.name]
        candidate_verdicts = compute_panel_verdicts(
            replace(panel, escalate_to=""), criterion, member_verdicts, list_trace_keys(dataset_split.test)
        )
        if not _is_cascade(best_candidate):
            return baseline_verdicts, candidate_verdicts, None
        cascade_verdicts = compute_panel_verdicts(panel, criterion, member_verdicts, candidate_verdicts)
        escalated_keys = [key for key, verdict in cascade_verdicts.items() if verdict.escalated]
        return baseline_verdicts, candidate_verdicts, escalated_keys

    def _list_candidate_members(self) -> list[JudgeSpec]:
        """Return the judges that the panel may include.

        By default a runnable judge is combined only with runnable judges, so that the panel is runnable.
        """
        project = self._project
        if self._options.members:
            members = [resolve_project_judge(project, name) for name in dict.fromkeys(self._options.members)]
            if panel_names := [member.name for member in members if member.members]:
                raise ReviewerError(f"{panel_names[0]!r} is a panel.", "Name its members instead.")
            return members
        is_runnable = all(member.settings for member in self._judge.walk_judges())
        judge_names = {
            current_judge.judge
            for current_judge in list_current_judges(project)
            if current_judge.version and current_judge.judge == current_judge.version.judge
        }
        judges = (resolve_project_judge(project, name) for name in sorted(judge_names - {self.target_name}))
        return [judge for judge in judges if not judge.members and (judge.settings or not is_runnable)]

    def _load_baseline_verdicts(self, criterion: Criterion) -> VerdictsByTrace:
        """Load the judge's verdicts. For a cascade to raters, recompute them without escalation."""
        judge = self._judge
        stored_verdicts = load_current_verdicts(self._project, judge, criterion)
        if not judge.panel_settings or not _has_human_escalation(judge.settings):
            return stored_verdicts
        member_verdicts = {
            member.name: load_current_verdicts(self._project, member, criterion)
            for member in judge.list_active_members(criterion)
        }
        return compute_panel_verdicts(
            replace(judge.panel_settings, escalate_to=""), criterion, member_verdicts, stored_verdicts
        )

    def _load_member_verdicts(self, criterion: Criterion, labelled_keys: set[int]) -> VerdictsByJudge:
        """Load the verdicts on `labelled_keys` of each candidate member that covers enough of them."""
        member_verdicts = {}
        for judge in self._candidate_members:
            verdicts = load_current_verdicts(self._project, judge, criterion)
            covered_keys = labelled_keys & verdicts.keys()
            min_coverage = 1 if judge.settings else _MIN_VERDICT_COVERAGE
            if len(covered_keys) >= len(labelled_keys) * min_coverage:
                member_verdicts[judge.name] = {key: verdicts[key] for key in covered_keys}
            elif self._options.members and judge.supports_criterion(criterion):
                raise ReviewerError(
                    f"{judge.name!r} has verdicts on too few of the labelled traces.",
                    t"Run it with {NextAction('judge', judge.name)}, or import the missing verdicts.",
                )
        return member_verdicts


def build_panel_settings(
    previous_settings: JudgeSettings | None, changes: Mapping[str, LinearCombination]
) -> PanelSettings:
    """Build a panel from the fits in `changes` and, for other criteria, those in `previous_settings`."""
    panel = previous_settings.panel_settings if previous_settings else None
    fits = {**(panel.criteria if panel else {}), **changes}
    return PanelSettings(
        members=tuple(sorted({name for fit in fits.values() for name in fit.weights})),
        escalate_to=ESCALATE_TO_RATERS if any(map(_is_cascade, fits.values())) else "",
        only=tuple(fits),
        criteria=fits,
    )


def _is_cascade(fit: LinearCombination) -> bool:
    return bool(fit.unsure) or fit.min_confidence is not None


def _is_tuned_panel(settings: JudgeSettings | None) -> bool:
    """Return whether `settings` has the form that tuning writes, so that a new fit may replace it."""
    panel = settings.panel_settings if settings else None
    return (
        panel is not None
        and panel.escalate_to in ("", ESCALATE_TO_RATERS)
        and set(panel.only) == set(panel.criteria) != set()
    )


def _has_human_escalation(settings: JudgeSettings | None) -> bool:
    return settings is not None and settings.escalation_target == ESCALATE_TO_RATERS
