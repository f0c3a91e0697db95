"""Count the judge versions that have verdicts on a set of traces."""

from collections.abc import Iterable

from reviewer.store.database import Database, to_json
from reviewer.store.verdicts import read_judge_versions, read_last_revision_times

_VERSION_CONDITION = "version = ?1 AND probe = '' AND run = ''"
# CROSS JOIN fixes the join order, so that the scan stops at the first trace with a verdict.
_HAS_VERDICT_QUERY = f"""
SELECT EXISTS (
    SELECT 1 FROM json_each(?2) AS traces CROSS JOIN verdict_events
    WHERE {_VERSION_CONDITION} AND trace = traces.value
)
"""
_REVISION_COUNT_QUERY = f"""
SELECT count(DISTINCT batch) FROM (
    SELECT batch, value, lag(value) OVER (PARTITION BY trace ORDER BY id) AS previous_value
    FROM verdict_events WHERE {_VERSION_CONDITION} AND trace IN (SELECT value FROM json_each(?2))
    AND batch IS NOT (SELECT id FROM open_batch)
) WHERE value != previous_value
"""


def count_versions_with_verdicts(db: Database, criterion_name: str, trace_keys: Iterable[int]) -> int:
    """Count the versions of all judges of one criterion that have a verdict on any of `trace_keys`.

    Each import that changed an imported judge's verdicts on those traces counts as another version.
    """
    keys, revision_times, version_count = to_json(list(trace_keys)), read_last_revision_times(db), 0
    for version in read_judge_versions(db):
        if version.criterion != criterion_name:
            continue
        version_count += db.fetch_value(_HAS_VERDICT_QUERY, (version.id, keys))
        if version.id in revision_times:
            version_count += db.fetch_value(_REVISION_COUNT_QUERY, (version.id, keys))
    return version_count
