"""The status of probes and drift checks for the current version of a judge."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

EvidenceStatus = Literal["passed", "failed", "inconclusive", "missing", "stale"]


class Evidence(Struct, frozen=True, omit_defaults=True):
    """The outcome of probes or drift checks. Only `passed` passes a gate.

    `summary` is one sentence, and includes the next step if there is one.
    """

    outcome: EvidenceStatus
    summary: str
    names: tuple[str, ...] = ()  # the failed probes or drift tests, or else the inconclusive ones
    at: str = ""


class TrustFlag(Struct, frozen=True):
    """A warning that is always displayed with the trust status, and that fails `check`."""

    kind: Literal["probe", "drift", "slice"]
    text: str


def combine_evidence_statuses(
    statuses: Iterable[EvidenceStatus],
) -> Literal["passed", "failed", "inconclusive"]:
    """Return `failed` if any status is, `passed` if all are, else `inconclusive` (also for no statuses)."""
    distinct = set(statuses)
    return "failed" if "failed" in distinct else "passed" if distinct == {"passed"} else "inconclusive"
