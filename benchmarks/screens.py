"""`python screens.py KEY…`: open the dashboard and press each KEY once the app is idle.

A timer writes to stderr every 0.1 s, so a gap in the output means that the event loop was blocked.
"""

import asyncio
import gc
import os
import sys
from pathlib import Path

from reviewer.tui.app import ReviewerApp
from reviewer.tui.dashboard.base_screens import ResultScreen
from reviewer.tui.dashboard.workers import JobScreen


def is_busy(app: ReviewerApp) -> bool:
    if isinstance(app.screen, ResultScreen):
        return app.screen.result is None
    return isinstance(app.screen, JobScreen)


async def press_keys(keys: list[str]) -> None:
    app = ReviewerApp(Path(), rater="rater0")
    async with app.run_test(size=(120, 40)) as pilot:
        app.set_interval(0.1, lambda: os.write(2, b"."))
        for key in [None, *keys]:
            previous_screen = app.screen
            if key:
                await pilot.press(key)
            async with asyncio.timeout(60):
                while (key not in (None, "down") and app.screen is previous_screen) or is_busy(app):
                    await asyncio.sleep(0.05)
            await pilot.pause()


if __name__ == "__main__":
    # The same process settings as the CLI entry point.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000, 20, 20)
    asyncio.run(press_keys(sys.argv[1:]))
