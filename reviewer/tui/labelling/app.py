"""The labelling app. It has a single screen, so a rater reaches their queue without seeing any results."""

import gc

from reviewer.features.labelling.session import LabellingSession
from reviewer.tui.base_app import BASE_STYLESHEET_PATH, BaseApp
from reviewer.tui.labelling.screen import LabelScreen


class LabellingApp(BaseApp):
    """An app that shows `screen_class` for `session`, and exits when that screen is dismissed."""

    # Load labelling.tcss at start-up: loading it when the screen is pushed would reparse every stylesheet.
    CSS_PATH = [BASE_STYLESHEET_PATH, "labelling.tcss"]  # noqa: RUF012

    def __init__(self, screen_class: type[LabelScreen], session: LabellingSession) -> None:
        super().__init__()
        self._screen_class, self._session = screen_class, session

    def on_mount(self) -> None:
        self.push_screen(self._screen_class(self._session), self.exit)

    def on_ready(self) -> None:
        if not gc.isenabled():
            gc.freeze()  # exclude start-up objects from later collections, which would delay key presses
            gc.enable()
