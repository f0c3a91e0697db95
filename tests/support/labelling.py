"""Builders for projects with assignments, and drivers for labelling sessions and screens."""

from contextlib import asynccontextmanager

from textual import events

from reviewer.features.labelling.assignment import assign_traces, list_rater_progress
from reviewer.store.labels import read_current_labels
from reviewer.store.traces import read_trace_keys
from reviewer.tui.labelling.app import LabellingApp
from reviewer.tui.labelling.screen import LabelScreen
from tests.support.builders import RUBRIC, make_project, make_trace

TWO_CRITERIA_RUBRIC = f"""{RUBRIC}
[criteria.tone]
kind = "ordinal"
question = "How is the tone?"
values = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
guidance = "Ten is warm."
"""
PAIRWISE_RUBRIC = """
[criteria.better]
kind = "pairwise"
question = "Which is better?"
"""


def make_pairwise_traces(count):
    return [
        make_trace(index, output="", output_a=f"good {index}", output_b=f"poor {index}")
        for index in range(count)
    ]


def make_assigned_project(
    project_directory, rubric=RUBRIC, traces=5, raters=("ana", "ben"), **assignment_options
):
    project = make_project(project_directory, rubric, traces)
    assign_traces(project, list(read_trace_keys(project.db).values()), raters, **assignment_options)
    return project


def submit_labels(session, *values):
    for value in values:
        session.answer(value, 1.0)
        session.advance()


def label_remaining_items(session, choose_value):
    """Answer every pending item with `choose_value(item)`."""
    while session.current_item:
        submit_labels(session, choose_value(session.current_item))


def get_question_number(item):
    """Return N from the "Question N" message of `item`."""
    return int(item.transcript.parts[0].text.split()[-1])


def get_better_position(item):
    """Return the displayed position, "a" or "b", of the better output from `make_pairwise_traces`."""
    return "a" if item.transcript.parts[-2].text.startswith("good") else "b"


def read_label_values(project, rater="ana", **filters):
    return [
        label.value
        for label in read_current_labels(project.db, rater=rater, **filters)
        if label.value is not None
    ]


class RaterDriver:
    """A driver for the labelling screen in a headless app. Key events are `interval_seconds` apart."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app
        self._last_event_time = 0.0

    async def press(self, *keys, interval_seconds=1.0):
        for key in keys:
            event = events.Key(key, key if len(key) == 1 else None)
            event.time = self._last_event_time = max(self._last_event_time, event.time) + interval_seconds
            self.app.post_message(event)
            await self.pilot.pause(0)
        await self.pilot.pause(0)

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def click(self, text):
        row, line = next((row, line) for row, line in enumerate(self.text.splitlines()) if text in line)
        await self.pilot.click(offset=(line.index(text), row))


@asynccontextmanager
async def open_rater_driver(session, size=(80, 24), screen_class=LabelScreen):
    async with LabellingApp(screen_class, session).run_test(size=size) as pilot:
        await pilot.pause(0)
        yield RaterDriver(pilot)


def get_rater_progress(project, rater):
    return next(progress for progress in list_rater_progress(project) if progress.rater == rater)
