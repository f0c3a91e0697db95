"""The edits that a probe made to a transcript, as excerpts of bounded size."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from reviewer.core.redaction import ExportRedactor
from reviewer.core.trace import Trace, Transcript, build_transcript
from reviewer.features.stability.models import TranscriptEdit

_CONTEXT_LENGTH = 240  # characters retained on each side of the changed region
_MAX_CHANGED_LENGTH = 2000
_MAX_EXCERPT_LENGTH = _MAX_CHANGED_LENGTH + 2 * _CONTEXT_LENGTH


def build_edits(
    original: Trace, perturbed: Trace, metadata_keys: Sequence[str]
) -> tuple[TranscriptEdit, ...]:
    """Return excerpts of the differences. The transcripts include the metadata in `metadata_keys`."""
    redactor = ExportRedactor()  # before any cut, since part of a credential cannot be recognised
    before, after = (
        build_transcript(redactor.redact_trace(trace), metadata_keys) for trace in (original, perturbed)
    )
    return tuple(map(excerpt_edit, _diff_transcripts(before, after)))


def excerpt_edit(edit: TranscriptEdit) -> TranscriptEdit:
    """Limit a long `edit` to the start of its changed region, with some context."""
    before, after = edit.before, edit.after
    if max(len(before), len(after)) <= _MAX_EXCERPT_LENGTH:
        return edit
    prefix_length = 0 if before == after else _count_common_prefix(before, after)
    suffix_length = _count_common_prefix(before[prefix_length:][::-1], after[prefix_length:][::-1])
    start = max(prefix_length - _CONTEXT_LENGTH, 0)
    trimmed_length = 0 if before == after else max(suffix_length - _CONTEXT_LENGTH, 0)
    before_end, after_end = (
        min(len(text) - trimmed_length, start + _MAX_EXCERPT_LENGTH) for text in (before, after)
    )
    return TranscriptEdit(
        edit.title,
        before[start:before_end],
        after[start:after_end],
        omitted_prefix_length=start,
        omitted_suffix_length=max(len(before) - before_end, len(after) - after_end),
    )


def _diff_transcripts(before: Transcript, after: Transcript) -> Iterator[TranscriptEdit]:
    """Yield the parts that differ, plus the last user message and the answers as context."""
    last_user_part = next((part for part in reversed(before.parts) if part.kind == "user"), None)
    for opcode, start, end, new_start, new_end in SequenceMatcher(
        None, before.parts, after.parts
    ).get_opcodes():
        for old_part, new_part in zip_longest(before.parts[start:end], after.parts[new_start:new_end]):
            if opcode != "equal" or old_part.is_answer or old_part is last_user_part:
                yield TranscriptEdit(
                    (old_part or new_part).title,
                    old_part.text if old_part else "",
                    new_part.text if new_part else "",
                )


def _count_common_prefix(first: str, second: str) -> int:
    """Return the length of the common prefix, by bisection so that the comparisons run in C."""
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])
