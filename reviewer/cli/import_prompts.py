"""The questions that `import` and `kappa` ask at a terminal."""

import click

from reviewer.core.next_action import NextAction
from reviewer.features.importing.selection import find_undeclared_labels
from reviewer.features.project.project import Project


def ask_for_selection(project: Project, after_batch_id: int) -> None:
    """Ask how the traces were chosen, if the labels stored after `after_batch_id` cover part of the pool."""
    labels = find_undeclared_labels(project, after_batch_id)
    if labels is None:
        return
    click.echo(
        f"\nThese labels cover {labels.trace_count:,} of {labels.pool_size:,} traces. How were they chosen?\n"
        "  random    at random, overall or within each verdict of a judge\n"
        "  targeted  by hand or by a filter, such as complaints or suspected errors\n"
        "  unknown   decide later; until then the labels cannot show that a judge is trusted"
    )
    answer = click.prompt("Selection", "unknown", type=click.Choice(["random", "targeted", "unknown"], False))
    if answer == "unknown":
        click.echo(f"To declare it later: `{NextAction('import', '--selection', 'random')}`, or targeted.")
    else:
        labels.declare_selection(project, "random" if answer == "random" else "targeted")
        click.echo(f"Recorded. In a script, add --selection {answer}.")
