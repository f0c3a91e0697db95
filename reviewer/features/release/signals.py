"""Count the conversations with negative user signals, by period."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

from msgspec import Struct

from reviewer.core.estimate import Estimate
from reviewer.core.signals import SIGNAL_NAMES, extract_negative_signals, get_conversation_id
from reviewer.features.project.project import Project
from reviewer.formats.periods import PeriodUnit, choose_period_unit, extract_date, format_period
from reviewer.stats.distributions import compute_wilson_interval
from reviewer.store.traces import read_trace_summaries

UNDATED_PERIOD = "undated"


class SignalCounts(Struct, frozen=True):
    """Negative signal counts for a set of conversations."""

    conversations: int
    unhappy: int  # conversations with any signal
    share: Estimate
    signals: dict[str, int]  # the number of conversations, by signal name


class SignalReport(Struct, frozen=True):
    """Negative signal counts, overall and by period."""

    by: PeriodUnit
    overall: SignalCounts
    periods: dict[str, SignalCounts]  # chronological; a conversation counts in its first period


def build_signal_report(project: Project, period_unit: PeriodUnit | None = None) -> SignalReport:
    """Count negative signals by `period_unit`, which by default is chosen from the range of dates.

    A trace with no conversation id is one conversation. Traces from `reviewer run` have no user, and are
    excluded.
    """
    signals_by_conversation: dict[str | int, set[str]] = {}
    start_dates: dict[str | int, date] = {}
    for summary in read_trace_summaries(project.db):
        if "task_hash" in summary.metadata:
            continue
        conversation_id = get_conversation_id(summary.metadata) or summary.key
        signals_by_conversation.setdefault(conversation_id, set()).update(
            extract_negative_signals(summary.metadata)
        )
        if trace_date := extract_date(summary.metadata):
            start_dates[conversation_id] = min(trace_date, start_dates.get(conversation_id, trace_date))
    period_unit = period_unit or choose_period_unit(start_dates.values())
    signals_by_period: dict[str, list[set[str]]] = {}
    for conversation_id, signals in signals_by_conversation.items():
        period = (
            format_period(start_dates[conversation_id], period_unit)
            if conversation_id in start_dates
            else UNDATED_PERIOD
        )
        signals_by_period.setdefault(period, []).append(signals)
    return SignalReport(
        period_unit,
        _count_signals(list(signals_by_conversation.values())),
        {name: _count_signals(signals_by_period[name]) for name in sorted(signals_by_period)},
    )


def _count_signals(signals_per_conversation: Sequence[set[str]]) -> SignalCounts:
    negative_count = sum(map(bool, signals_per_conversation))
    counts = Counter(signal for signals in signals_per_conversation for signal in signals)
    return SignalCounts(
        len(signals_per_conversation),
        negative_count,
        compute_wilson_interval(negative_count, len(signals_per_conversation)),
        {name: counts[name] for name in SIGNAL_NAMES},
    )
