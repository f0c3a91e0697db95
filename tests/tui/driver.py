"""A driver for the dashboard app in headless mode."""

import asyncio
from contextlib import asynccontextmanager

from reviewer.tui.app import ReviewerApp


class DashboardDriver:
    """A wrapper of a Textual pilot. `text` is the screen's content with whitespace collapsed."""

    def __init__(self, pilot):
        self.pilot = pilot

    @property
    def text(self):
        strips = self.pilot.app.screen._compositor.render_strips()
        return " ".join(word for strip in strips for word in strip.text.split())

    async def press(self, keys, until):
        """Press the space-separated `keys`, then wait until the screen contains the text `until`."""
        await self.pilot.press(*keys.split())
        for _ in range(300):
            if until in self.text:
                return
            await asyncio.sleep(0.05)
        raise AssertionError(f"{until!r} did not appear in: {self.text}")


@asynccontextmanager
async def open_dashboard(project_directory, **options):
    app = ReviewerApp(project_directory, **options)
    app.animation_level = "none"  # a progress bar would redraw the screen 15 times a second
    async with app.run_test(size=(100, 30)) as pilot:
        driver = DashboardDriver(pilot)
        await driver.press("", until="Progress")
        yield driver
