"""The `pack` and `merge` commands."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path

import click

from reviewer.cli.options import (
    RATER_NAME_TYPE,
    is_redaction_enabled,
    redact_option,
)
from reviewer.cli.output import (
    json_option,
    print_json,
    print_message,
    print_next_step,
    print_project_next_step,
    print_redaction_summary,
)
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.features.labelling.merge import LabelChange, MergeResult, merge_packs
lazy from reviewer.features.labelling.packs import write_pack
lazy from reviewer.features.labelling.rewording import describe_orphaned_labels
lazy from reviewer.features.project.project import open_project

_MAX_LISTED_CHANGE_COUNT = 10


@click.command()
@click.argument("name", type=RATER_NAME_TYPE, metavar="RATER")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="The file to write. [default: RATER.pack]"
)
@redact_option
@json_option
def run_pack_command(name: str, output: Path | None, as_json: bool) -> None:
    """Write one rater's queue to a single file, to be labelled on another machine.

    It holds what that rater may see and nothing else. A file with unmerged answers is never overwritten.

    \b
    Example:
      reviewer pack ana -o ana.pack
    """
    with open_project() as project, show_progress() as progress:
        pack = write_pack(
            project, name, output or Path(f"{name.strip()}.pack"), progress, redact=is_redaction_enabled()
        )
    if as_json:
        print_json(pack)
    else:
        traces = format_count(pack.traces, "trace")
        print_message(f"Wrote {pack.file}: {traces} for {pack.rater}, {pack.left:,} to do.")
    print_redaction_summary(pack.redacted)
    print_next_step(
        f"{pack.rater} runs `{NextAction('label', pack.file)}`, and sends it back for `reviewer merge`"
    )


@click.command()
@click.argument("files", metavar="PACK...", nargs=-1, required=True, type=click.Path(path_type=Path))
@json_option
def run_merge_command(files: tuple[Path, ...], as_json: bool) -> None:
    """Merge the labels in packs, or in a copy of this project's directory, into the project.

    Merge as often as you like, finished or not, in any order: the project ends up the same. Answers
    that changed or conflicted are listed.

    \b
    Example:
      reviewer merge ana.pack ben.pack
    """
    with open_project() as project, show_progress("Merging"):
        merge_results = merge_packs(project, files)
    if as_json:
        print_json({"packs": merge_results})
    else:
        for pack in merge_results:
            print_message("\n".join(_iter_merge_lines(pack)))
    if unfinished_rater := next((pack.rater for pack in merge_results if pack.left), None):
        print_next_step(f"`{NextAction('pack', unfinished_rater)}` writes what is left, third opinions too.")
    else:
        print_project_next_step()


def _iter_merge_lines(result: MergeResult) -> Iterator[str]:
    remaining_note = f" {result.rater} has {format_count(result.left, 'trace')} left." if result.rater else ""
    yield f"{result.file}: {_format_merge_counts(result)}.{remaining_note}"
    if result.changed:
        yield f"Changed {format_count(len(result.changed), 'stored answer')}:"
        yield from _iter_change_lines(result.changed, "{stored} to {incoming}")
    if result.conflicts:
        changed_count = sum(change.current != change.stored for change in result.conflicts)
        yield (
            f"{format_count(len(result.conflicts), 'conflict')} between answers given on two machines,"
            f" which changed {format_count(changed_count, 'stored answer')}:"
        )
        yield from _iter_change_lines(result.conflicts, "{stored} here, {incoming} there; {current} counts")
    if result.not_merged:
        yield (
            f"Not merged: {format_count(result.not_merged, 'label')} that a copy of the project imported,"
            f" or gave on traces that only it has. Run `{NextAction('export', 'labels', '-o', 'FILE')}`"
            f" there, and `{NextAction('import', 'FILE')}` here."
        )
    yield from starmap(describe_orphaned_labels, result.orphaned_labels.items())


def _iter_change_lines(changes: Sequence[LabelChange], template: str) -> Iterator[str]:
    for change in changes[:_MAX_LISTED_CHANGE_COUNT]:
        answers = {name: getattr(change, name) or "no answer" for name in ("stored", "incoming", "current")}
        yield f"  {change.trace_id}, {change.criterion}, {change.rater}: {template.format(**answers)}"
    if len(changes) > _MAX_LISTED_CHANGE_COUNT:
        yield f"  and {len(changes) - _MAX_LISTED_CHANGE_COUNT:,} more"


def _format_merge_counts(merge_result: MergeResult) -> str:
    counts = {
        "label": merge_result.labels,
        "skip": merge_result.skips,
        "note": merge_result.notes,
        "undo": merge_result.undos,
    }
    added = ", ".join(format_count(count, noun) for noun, count in counts.items() if count)
    known_note = f" ({merge_result.known:,} merged before)" if merge_result.known else ""
    return (f"added {added}" if added else "nothing new") + known_note
