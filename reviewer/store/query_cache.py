"""Per-connection query cache, invalidated by any database write."""

from collections.abc import Callable, Hashable
from typing import Any, cast
from weakref import WeakKeyDictionary

from reviewer.core.trace import TraceSummary
from reviewer.store.database import Database
from reviewer.store.traces import read_trace_summaries

_query_caches: WeakKeyDictionary[Database, tuple[object, dict[Hashable, Any]]] = WeakKeyDictionary()


def get_cached_result[ResultT](db: Database, key: Hashable, run_query: Callable[[], ResultT]) -> ResultT:
    """Return the result cached under `key`, calling `run_query` on a miss.

    `key` must identify every input of `run_query` other than the database.
    """
    if db.connection.in_transaction:  # the transaction may be rolled back
        return run_query()
    # data_version tracks writes by other connections, and total_changes tracks writes by this one.
    version = db.fetch_value("PRAGMA data_version"), db.connection.total_changes
    if db not in _query_caches or _query_caches[db][0] != version:
        _query_caches[db] = version, {}
    cache = _query_caches[db][1]
    if key not in cache:
        cache[key] = run_query()
    return cast(ResultT, cache[key])


def read_cached_trace_summaries(db: Database) -> tuple[TraceSummary, ...]:
    """Return the summaries of all traces, in import order."""
    return get_cached_result(db, "trace summaries", lambda: tuple(read_trace_summaries(db)))
