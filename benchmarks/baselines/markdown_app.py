"""Baseline Textual app: `python markdown_app.py [TEXTS_JSON]`.

Each key press shows the next text in a Markdown widget. Without a file, the app is empty.
"""

import json
import sys
from pathlib import Path

from textual.app import App
from textual.widgets import Static
lazy from textual.widgets import Markdown  # the empty app must not load it


class EmptyApp(App):
    def compose(self):
        yield Static("ready")


def create_markdown_app(texts):
    class MarkdownApp(App):
        def compose(self):
            yield Markdown(next(texts))

        async def on_key(self):
            await self.query_one(Markdown).update(next(texts))

    return MarkdownApp()


(create_markdown_app(iter(json.loads(Path(sys.argv[1]).read_bytes()))) if sys.argv[1:] else EmptyApp()).run()
