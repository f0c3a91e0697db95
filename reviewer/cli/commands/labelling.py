"""The `label`, `adjudicate`, `assign` and `reword` commands."""

import gc
from pathlib import Path

import click

from reviewer.cli.options import (
    CRITERION_NAME_TYPE,
    RATER_NAME_TYPE,
    parse_comma_list,
)
from reviewer.cli.output import (
    is_interactive_terminal,
    json_option,
    print_json,
    print_message,
    print_next_step,
    print_project_next_step,
)
from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
lazy from reviewer.cli.progress import show_progress
lazy from reviewer.features.labelling import rewording
lazy from reviewer.features.labelling.assignment import (
    add_raters,
    count_open_disagreements,
    list_raters,
    reassign_traces,
)
lazy from reviewer.features.labelling.packs import open_pack
lazy from reviewer.features.labelling.queues import open_adjudication_session, open_labelling_session
lazy from reviewer.features.labelling.session import LabellingSession
lazy from reviewer.features.project.project import open_project
lazy from reviewer.tui.labelling.app import LabellingApp
lazy from reviewer.tui.labelling.screen import AdjudicationScreen, LabelScreen


def _require_terminal(activity: str) -> None:
    if not is_interactive_terminal():
        raise ReviewerError(
            f"{activity} needs a terminal, and input or output is redirected.",
            "Run it in one. Labels from a file come in with `reviewer import FILE`.",
        )


def _run_labelling_app(session: LabellingSession, *, is_adjudication: bool = False) -> None:
    gc.disable()  # collection takes a sixth of Textual's load time; the app enables it again
    screen = AdjudicationScreen if is_adjudication else LabelScreen
    app = LabellingApp(screen, session)
    app.run()
    if app.return_code:
        raise ReviewerError("The screen stopped on the error above.", "All that it showed as saved is saved.")
    completed_count, total_count = session.progress
    total = format_count(total_count, screen.ITEM_NOUN)
    print_message(f"{session.queue.rater}: {completed_count:,} of {total} done.")


@click.command()
@click.argument("pack", required=False, type=click.Path(path_type=Path))
@click.option("--as", "name", type=RATER_NAME_TYPE, help="The rater whose queue to open.")
def run_label_command(pack: Path | None, name: str | None) -> None:
    """Label your traces, blind: in this project, or in a PACK, which needs none.

    A digit answers, u undoes, ? lists the keys and q quits. Each answer is saved as you give it.

    \b
    Example:
      reviewer label --as ana
      reviewer label ana.pack
    """
    if pack:
        if not name and not pack.suffix and not pack.exists():
            raise ReviewerError(
                f"There is no pack at {pack}.", f"For a rater, use `{NextAction('label', '--as', pack)}`."
            )
        with open_pack(pack, name) as session:
            _run_interactive_labelling(session)
        resume_advice = (
            f"`{NextAction('label', pack)}` continues from here. Then " if _has_pending_items(session) else ""
        )
        print_next_step(f"{resume_advice}send {pack} back, to be merged with `reviewer merge`")
    else:
        with open_project() as project:
            if name is None:
                raters = ", ".join(list_raters(project)) or "none yet"
                raise ReviewerError(
                    "Say who is labelling with --as NAME, or give a pack.", f"Raters: {raters}."
                )
            session = open_labelling_session(project, name)
            _run_interactive_labelling(session)
        print_next_step(
            f"`{NextAction('label', '--as', session.queue.rater)}` continues from here."
            if _has_pending_items(session)
            else "`reviewer status` shows how far the team is."
        )


def _has_pending_items(session: LabellingSession) -> bool:
    completed_count, total_count = session.progress
    return completed_count < total_count


def _run_interactive_labelling(session: LabellingSession) -> None:
    _require_terminal("Labelling")
    _run_labelling_app(session)


@click.command()
@click.option(
    "--as", "name", type=RATER_NAME_TYPE, required=True, help="Who decides. It need not be a rater."
)
def run_adjudicate_command(name: str) -> None:
    """Resolve the traces on which raters disagree, ties first.

    You see their labels and comments without names, and no judge's verdict. Your decision and its reason
    become gold; the raters' own labels stay for the agreement figures.

    \b
    Example:
      reviewer adjudicate --as lead
    """
    with open_project() as project:
        disagreement_count = count_open_disagreements(project)
        if disagreement_count:
            _require_terminal("Adjudicating")
        session = open_adjudication_session(project, name)
        if session.visited_count and is_interactive_terminal():
            _run_labelling_app(session, is_adjudication=True)
        elif disagreement_count:
            print_message(
                f"The remaining disagreements are on traces that {session.queue.rater} has yet to label."
            )
        else:
            print_message("There are no disagreements to adjudicate.")
    print_project_next_step()


@click.command()
@click.argument(
    "raters", type=RATER_NAME_TYPE, metavar="RATER...", nargs=-1, required=True, callback=parse_comma_list
)
@click.option(
    "--from", "source_rater", type=RATER_NAME_TYPE, help="Reassign what this rater has not finished."
)
@click.option(
    "--count", type=click.IntRange(min=1), help="Only this many traces: those with the fewest raters."
)
@json_option
def run_assign_command(
    raters: tuple[str, ...], source_rater: str | None, count: int | None, as_json: bool
) -> None:
    """Give the sampled traces to a further rater, or reassign the work of one who left.

    Existing labels stay, and nobody gets a trace twice.

    \b
    Example:
      reviewer assign dee
      reviewer assign dee,eli --from ben
    """
    if source_rater and count:
        raise click.UsageError("Give --from or --count, not both.")
    with open_project() as project, show_progress("Assigning"):
        result = (
            reassign_traces(project, source_rater, raters)
            if source_rater
            else add_raters(project, raters, count)
        )
    if as_json:
        print_json(result)
    else:
        for rater, trace_count in result.assigned.items():
            print_message(f"{rater} has {format_count(trace_count, 'more trace')} to label.")
        if result.dropped:
            dropped = format_count(result.dropped, "trace")
            print_message(f"{dropped} now with one rater fewer: those named have them already.")
    print_project_next_step()


@click.command()
@click.argument("name", type=CRITERION_NAME_TYPE, metavar="CRITERION")
@click.option("--same-meaning", is_flag=True, help="The new question means the same: keep the labels.")
@click.option("--relabel", is_flag=True, help="It means something else: ask the raters again.")
@json_option
def run_reword_command(name: str, same_meaning: bool, relabel: bool, as_json: bool) -> None:
    """Say what a changed question means for the labels given before the change.

    Until you do, no judge is trusted on that criterion. Relabelling keeps the old labels in the history.

    \b
    Example:
      reviewer reword grounded --same-meaning
    """
    if same_meaning == relabel:
        raise click.UsageError("Give either --same-meaning or --relabel.")
    operation = rewording.confirm_same_meaning if same_meaning else rewording.retract_outdated_labels
    with open_project() as project, show_progress("Updating labels"):
        rewording_status = operation(project, project.rubric.get_criterion(name))
    if as_json:
        print_json(rewording_status)
    elif not rewording_status.predate_question:
        print_message(f"No label of {name!r} answers an earlier question, so there is nothing to decide.")
    else:
        verb = "Kept" if same_meaning else "Retracted"
        print_message(f"{verb} {format_count(rewording_status.predate_question, 'label')} of {name!r}.")
    print_project_next_step()
