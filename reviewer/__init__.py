"""Measure whether an LLM judge can be trusted.

The public names are imported lazily, to keep CLI start-up fast.
"""

lazy from reviewer.core.criterion import Criterion
lazy from reviewer.core.errors import ReviewerError
lazy from reviewer.core.estimate import Estimate
lazy from reviewer.core.trace import Message, ToolCall, Trace
lazy from reviewer.core.verdict import Verdict
lazy from reviewer.features.exporting.exported_judge import ExportedJudge, load_judge, trace_of

__all__ = [
    "Criterion", "Estimate", "ExportedJudge", "Message", "ReviewerError", "ToolCall", "Trace", "Verdict",
    "load_judge", "trace_of",
]  # fmt: skip
