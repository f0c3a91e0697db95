"""`python -m tests.docs.reference` writes docs/commands.md from each command's own help."""

from pathlib import Path

import click

from reviewer.cli.main import reviewer

REFERENCE_PATH = Path(__file__).parents[2] / "docs" / "commands.md"
INTRODUCTION = """# Commands

Commands use the project in the current directory. Data goes to stdout; progress, messages and the next step
go to stderr. Plain `reviewer` opens the app. This page is each command's `--help`.

| exit | meaning |
|---|---|
| 0 | done, or passed |
| 1 | a gate failed: `check`, `perturb`, `drift` or `compare` |
| 2 | bad input, or a broken run |
| 3 | a gate is inconclusive |
| 130, 141 | stopped with Ctrl-C; the reader of its output went away |

For shell completion, put this in your shell's start-up file; write `zsh_source` for zsh, and for fish pipe
`fish_source` to `source`:

```sh
eval "$(_REVIEWER_COMPLETE=bash_source reviewer)"
```
"""


def iter_command_contexts(group=reviewer, parent=None):
    """Yield the click context of every leaf command."""
    parent = parent or click.Context(
        group, info_name="reviewer", terminal_width=110, **group.context_settings
    )
    for name in group.list_commands(parent):
        context = click.Context(group.get_command(parent, name), parent, info_name=name)
        yield from (
            iter_command_contexts(context.command, context)
            if isinstance(context.command, click.Group)
            else [context]
        )


def render_command_reference():
    sections = []
    for context in iter_command_contexts():
        lines = [line for line in context.get_help().splitlines() if not line.startswith("  -h, --help")]
        sections.append(
            "\n".join([f"## {context.command_path.removeprefix('reviewer ')}", "", "```", *lines, "```"])
        )
    return "\n".join([INTRODUCTION, "\n\n".join(sections), ""])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_command_reference(), encoding="utf-8")
