"""Helpers that create a project with judges and read its stored verdicts."""

from reviewer.features.project.judge_versions import list_current_judges
from reviewer.features.project.project import open_project
from reviewer.store.verdicts import read_verdicts
from tests.support.builders import RUBRIC, make_project, make_trace

PAIRWISE_RUBRIC = '[criteria.better]\nkind = "pairwise"\nquestion = "Which is better?"\n'


def make_judge_project(project_directory, judge_tables, traces=4, rubric=RUBRIC):
    make_project(project_directory, rubric + judge_tables, traces).db.close()


def make_template_project(
    project_directory, server, template, extra_toml, traces=2, provider="openai", rubric=RUBRIC
):
    """Create a project whose judge `prod` sends `template` to the mock `server`."""
    table = server.format_judge_table(
        "prod", provider, extra_toml=f'prompt_file = "prompt.txt"\n{extra_toml}'
    )
    make_judge_project(project_directory, table, traces, rubric)
    (project_directory / "prompt.txt").write_text(template, encoding="utf-8")


def make_pairwise_traces(count):
    return [
        make_trace(index, output="", output_a=f"good {index}", output_b=f"poor {index}")
        for index in range(count)
    ]


def edit_rubric(project_directory, old, new):
    path = project_directory / "rubric.toml"
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def get_current_judge(project_directory, judge):
    with open_project(project_directory) as project:
        return next(
            current_judge for current_judge in list_current_judges(project) if current_judge.judge == judge
        )


def read_stored_verdicts(project_directory, judge="claude"):
    """Return the verdicts of the judge's current version, in trace order."""
    version = get_current_judge(project_directory, judge).version
    if version is None:
        return []
    with open_project(project_directory) as project:
        return [verdict for _, verdict in sorted(read_verdicts(project.db, version.id).items())]


def read_verdict_values(project_directory, judge="claude"):
    return [verdict.value for verdict in read_stored_verdicts(project_directory, judge)]


def make_response_sequence(*responses):
    """Return a responder that gives `responses` in order, and then repeats the last one."""
    remaining = list(responses)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]
