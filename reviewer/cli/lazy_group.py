"""A command group that imports only the command that runs."""

from importlib import import_module
from typing import Any

import click
lazy from click.shell_completion import CompletionItem

from reviewer.cli.error_handling import handle_errors

# Command name, with its group's prefix -> (module in reviewer.cli.commands, function).
_COMMAND_FUNCTIONS = {
    "adjudicate": ("labelling", "run_adjudicate_command"),
    "assign": ("labelling", "run_assign_command"),
    "check": ("gate", "run_check_command"),
    "compare": ("release", "run_compare_command"),
    "demo": ("admin", "run_demo_command"),
    "diff": ("versions", "run_diff_command"),
    "doctor": ("admin", "run_doctor_command"),
    "drift": ("stability", "run_drift_command"),
    "export": ("exporting", "run_export_command"),
    "export_gold": ("exporting", "run_export_gold_command"),
    "export_labels": ("exporting", "run_export_labels_command"),
    "export_rubric": ("exporting", "run_export_rubric_command"),
    "export_tasks": ("export_tasks", "run_export_tasks_command"),
    "export_traces": ("exporting", "run_export_traces_command"),
    "export_verdicts": ("exporting", "run_export_verdicts_command"),
    "import": ("importing", "run_import_command"),
    "init": ("admin", "run_init_command"),
    "judge": ("judging", "run_judge_command"),
    "kappa": ("kappa", "run_kappa_command"),
    "label": ("labelling", "run_label_command"),
    "merge": ("packs", "run_merge_command"),
    "pack": ("packs", "run_pack_command"),
    "perturb": ("stability", "run_perturb_command"),
    "report": ("report", "run_report_command"),
    "reword": ("labelling", "run_reword_command"),
    "run": ("release", "run_run_command"),
    "sample": ("sampling", "run_sample_command"),
    "scorecard": ("release", "run_scorecard_command"),
    "signals": ("release", "run_signals_command"),
    "status": ("admin", "run_status_command"),
    "tune": ("tuning", "run_tune_command"),
    "versions": ("versions", "run_versions_command"),
}


class LazyGroup(click.Group):
    """A click group that loads commands on demand. `sections` maps headings to command summaries."""

    def __init__(
        self, *args: Any, sections: dict[str, dict[str, str]], prefix: str = "", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.sections = sections
        self.prefix = prefix

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in self.sections.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module, function_name = _COMMAND_FUNCTIONS[self.prefix + cmd_name]
        command: click.Command = getattr(import_module(f"reviewer.cli.commands.{module}"), function_name)
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(10), summary) for name, summary in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Complete from `sections`, because click would import every command to read its summary."""
        return [
            CompletionItem(name, help=summary)
            for section in self.sections.values()
            for name, summary in section.items()
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        with handle_errors():
            return super().invoke(ctx)
