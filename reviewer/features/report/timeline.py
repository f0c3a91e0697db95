"""The project timeline: changes in judges, in traffic and in raters, each reported separately.

It is built from stored data, and calls no judge.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from random import Random
lazy from statistics import quantiles

from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.estimate import Estimate
from reviewer.core.evidence import Evidence
from reviewer.core.trace import Trace, TraceSummary
from reviewer.features.stability.models import CriterionDrift
from reviewer.formats.periods import choose_period_unit, extract_date, format_period, is_timestamp_key
lazy from reviewer.features.project.judge_versions import CurrentJudge, list_current_judges
lazy from reviewer.features.project.project import Project
lazy from reviewer.features.report.builder import build_raters_report
lazy from reviewer.features.stability.evidence import get_drift_evidence
lazy from reviewer.stats.distributions import Z_95, compute_bonferroni_z, compute_wilson_interval
lazy from reviewer.store.labels import read_labelled_trace_keys, read_verdict_values_by_trace
lazy from reviewer.store.query_cache import read_cached_trace_summaries
lazy from reviewer.store.samples import read_sampled_trace_keys
lazy from reviewer.store.stability import read_stability_records
lazy from reviewer.store.traces import read_import_times, read_traces

_TOPIC_WORD_PATTERN = re.compile(r"[^\W\d_]{4,}")
_MAX_TOPIC_CHARACTERS = 2000  # length of the request prefix that is searched for topic words
_MIN_COMPARED_TRACE_COUNT = 20
_MIN_PROPORTION_SHIFT = 0.1
_MAX_REPORTED_SHIFT_COUNT = 6
_MAX_COMPARED_TRACE_COUNT = 1000  # each for the population and the new traces


class DriftCheckRecord(Struct, frozen=True):
    """One stored drift check."""

    timestamp: str
    model: str
    result: CriterionDrift


class PeriodRate(Struct, frozen=True):
    """The rate of a judge's tracked value in one period."""

    name: str
    verdict_count: int
    rate: Estimate


class JudgeHistory(Struct, frozen=True):
    """One judge's drift checks and verdict rates over time, on one criterion."""

    judge: str
    criterion: str
    evidence: Evidence
    checks: tuple[DriftCheckRecord, ...]
    value: str  # the verdict value whose rate `periods` tracks
    periods: tuple[PeriodRate, ...]


class TrafficShift(Struct, frozen=True):
    """A feature whose frequency in the new traces differs from that in the sampled population."""

    feature: str
    population_fraction: float
    new_fraction: float


class TrafficSummary(Struct, frozen=True):
    """A comparison of newly imported traces with the sampled population."""

    population_size: int
    new_trace_count: int  # traces imported after the last import that has a sampled or labelled trace
    shifts: tuple[TrafficShift, ...] = ()


class RaterChange(Struct, frozen=True):
    """The change in one rater's agreement with the others, on one criterion."""

    rater: str
    criterion: str
    change: Estimate  # agreement with the other raters: later labels minus earlier labels
    is_significant: bool


class ProjectTimeline(Struct, frozen=True):
    """The changes over time in a project's judges, traffic and raters."""

    judges: tuple[JudgeHistory, ...]
    traffic: TrafficSummary
    raters: tuple[RaterChange, ...]


def build_timeline(project: Project, judge_name: str = "") -> ProjectTimeline:
    """Build the timeline for the judge `judge_name`, or for all judges if it is empty."""
    trace_summaries = read_cached_trace_summaries(project.db)
    import_timestamps = read_import_times(project.db)
    periods_by_trace = _assign_periods(trace_summaries, import_timestamps)
    histories = [
        _build_judge_history(project, current_judge, periods_by_trace)
        for current_judge in list_current_judges(project)
        if judge_name in ("", current_judge.judge)
    ]
    return ProjectTimeline(
        tuple(histories),
        _summarize_traffic(project, trace_summaries, import_timestamps),
        _detect_rater_changes(project),
    )


def _assign_periods(
    trace_summaries: Sequence[TraceSummary], import_timestamps: list[tuple[int, str]]
) -> dict[int, str]:
    """Return each trace's period by trace key, from the date in its metadata or else its import date."""
    dates_by_trace = {
        summary.key: extract_date(summary.metadata)
        or date.fromisoformat(import_timestamps[bisect_left(import_timestamps, (summary.key,))][1][:10])
        for summary in trace_summaries
    }
    period_unit = choose_period_unit(dates_by_trace.values())
    periods_by_date = {day: format_period(day, period_unit) for day in set(dates_by_trace.values())}
    return {key: periods_by_date[day] for key, day in dates_by_trace.items()}


def _build_judge_history(
    project: Project, current_judge: CurrentJudge, periods_by_trace: dict[int, str]
) -> JudgeHistory:
    records = read_stability_records(project.db, "drift", current_judge.judge, current_judge.criterion)
    checks = tuple(
        DriftCheckRecord(record.at, record.model, record.decode_body(CriterionDrift)) for record in records
    )
    tracked_value = _get_tracked_value(project.rubric.criteria[current_judge.criterion])
    matches_by_period: dict[str, list[bool]] = defaultdict(list)
    version = current_judge.version
    values_by_trace = read_verdict_values_by_trace(project.db, version.id) if version else {}
    for key, value in values_by_trace.items():
        if value is not None and key in periods_by_trace:
            matches_by_period[periods_by_trace[key]].append(value == tracked_value)
    rates = tuple(
        PeriodRate(period, len(matches), compute_wilson_interval(sum(matches), len(matches)))
        for period, matches in sorted(matches_by_period.items())
    )
    return JudgeHistory(
        current_judge.judge,
        current_judge.criterion,
        get_drift_evidence(project, current_judge),
        checks,
        tracked_value,
        rates,
    )


def _get_tracked_value(criterion: Criterion) -> str:
    return criterion.values[-1 if criterion.is_ordered else 0]


def _summarize_traffic(
    project: Project, trace_summaries: Sequence[TraceSummary], import_timestamps: list[tuple[int, str]]
) -> TrafficSummary:
    last_sampled_key = max(
        read_sampled_trace_keys(project.db) | read_labelled_trace_keys(project.db), default=None
    )
    if last_sampled_key is None:
        return TrafficSummary(len(trace_summaries), 0)
    last_population_key = import_timestamps[bisect_left(import_timestamps, (last_sampled_key,))][0]
    population = [summary for summary in trace_summaries if summary.key <= last_population_key]
    new_summaries = [summary for summary in trace_summaries if summary.key > last_population_key]
    shifts = (
        detect_traffic_shifts(
            _sample_independent_traces(project, population),
            _sample_independent_traces(project, new_summaries),
        )
        if new_summaries
        else ()
    )
    return TrafficSummary(len(population), len(new_summaries), shifts)


def _sample_independent_traces(project: Project, trace_summaries: list[TraceSummary]) -> list[Trace]:
    """Sample at most one trace per group, since the z-tests assume independent traces."""
    shuffled_summaries = Random(0).sample(trace_summaries, len(trace_summaries))
    keys = list({summary.group: summary.key for summary in shuffled_summaries}.values())
    return [trace for _, trace in read_traces(project.db, keys[:_MAX_COMPARED_TRACE_COUNT])]


def detect_traffic_shifts(
    population_traces: Sequence[Trace], new_traces: Sequence[Trace]
) -> tuple[TrafficShift, ...]:
    """Return the largest significant differences in answer length, tool calls, metadata and request words.

    Each is a two-proportion z-test, with Bonferroni's correction for the number of features. The result is
    empty if either set has fewer than `_MIN_COMPARED_TRACE_COUNT` traces.
    """
    if min(len(population_traces), len(new_traces)) < _MIN_COMPARED_TRACE_COUNT:
        return ()
    lower_quartile, _, upper_quartile = quantiles(map(_get_answer_length, population_traces))
    population_counts, new_counts = (
        Counter(
            feature
            for trace in traces
            for feature in set(_extract_features(trace, lower_quartile, upper_quartile))
        )
        for traces in (population_traces, new_traces)
    )
    frequent_features = sorted(
        feature
        for feature, count in (population_counts + new_counts).items()
        if count >= _MIN_COMPARED_TRACE_COUNT / 2
    )
    critical_z = compute_bonferroni_z(len(frequent_features))
    shifts = []
    for feature in frequent_features:
        shift = TrafficShift(
            feature,
            population_counts[feature] / len(population_traces),
            new_counts[feature] / len(new_traces),
        )
        pooled_fraction = (population_counts[feature] + new_counts[feature]) / (
            len(population_traces) + len(new_traces)
        )
        standard_error = (
            pooled_fraction * (1 - pooled_fraction) * (1 / len(population_traces) + 1 / len(new_traces))
        ) ** 0.5
        if abs(shift.new_fraction - shift.population_fraction) > max(
            _MIN_PROPORTION_SHIFT, critical_z * standard_error
        ):
            shifts.append(shift)
    shifts.sort(key=lambda shift: -abs(shift.new_fraction - shift.population_fraction))
    return tuple(shifts[:_MAX_REPORTED_SHIFT_COUNT])


def _get_answer_length(trace: Trace) -> int:
    return len(trace.output_a or trace.output)


def _extract_features(
    trace: Trace, lower_quartile_length: float, upper_quartile_length: float
) -> Iterator[str]:
    if _get_answer_length(trace) < lower_quartile_length:
        yield f"an answer under {lower_quartile_length:,.0f} characters"
    if _get_answer_length(trace) > upper_quartile_length:
        yield f"an answer over {upper_quartile_length:,.0f} characters"
    yield from (f"a call to {call.name}" for call in trace.tool_calls)
    yield from (
        f"“{word}” in the request"
        for word in _TOPIC_WORD_PATTERN.findall(trace.input[:_MAX_TOPIC_CHARACTERS].casefold())
    )
    for key, value in trace.metadata.items():
        if not is_timestamp_key(key) and isinstance(value, str | int):
            yield f"{key} = {value}"


def _detect_rater_changes(project: Project) -> tuple[RaterChange, ...]:
    changes = list(_iter_rater_change_estimates(project))
    bonferroni_factor = compute_bonferroni_z(len(changes)) / Z_95
    return tuple(
        RaterChange(rater, criterion, change, _is_significant_change(change, bonferroni_factor))
        for rater, criterion, change in changes
    )


def _iter_rater_change_estimates(project: Project) -> Iterator[tuple[str, str, Estimate]]:
    for criterion in project.rubric.criteria:
        rater_agreement = build_raters_report(project, criterion).humans
        for rater, report in (rater_agreement.detail or {}).items():
            if report.change.value is not None:
                yield rater, criterion, report.change


def _is_significant_change(change: Estimate, interval_scale: float) -> bool:
    """Return whether the interval of `change` excludes zero when widened by `interval_scale`."""
    value = change.value or 0.0
    inner_bound = (change.low if value > 0 else change.high) or 0.0
    return abs(value) > interval_scale * abs(value - inner_bound)
