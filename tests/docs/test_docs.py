"""The docs' commands, options, links and reference pages match the product."""

import re
import shlex
from pathlib import Path

import click
import pytest

from reviewer.cli.main import reviewer
from reviewer.config.parser import parse_rubric
from tests.docs import reference
from tests.support.builders import make_project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def select_pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if find_code_blocks(p, language)], ids=lambda page: page.name
    )


def split_command_lines(block):
    return block.replace("\\\n", " ").splitlines()


@select_pages_with("console")
def test_console_blocks_run_in_order_in_empty_directory(page, cli, monkeypatch):
    lines = [
        line[2:]
        for block in find_code_blocks(page, "console")
        for line in split_command_lines(block)
        if line[:2] == "$ "
    ]
    assert lines
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            assert program == "reviewer"
            exit_code_match = re.search(r"# exits (\d)", line)
            cli(*arguments, code=int(exit_code_match[1]) if exit_code_match else 0)


def require_known_options(line):
    words = shlex.split(line, comments=True)[1:]
    command, context = reviewer, click.Context(reviewer, **reviewer.context_settings)
    while isinstance(command, click.Group) and words:
        command = command.get_command(context, words.pop(0))
        assert command, line
    known_options = {
        name for option in command.get_params(context) for name in (*option.opts, *option.secondary_opts)
    }
    assert {word for word in words if re.match(r"--?[a-z]", word)} <= known_options, line


@select_pages_with("(?:sh|yaml)")
def test_shell_examples_use_existing_options(page):
    for block in find_code_blocks(page, "(?:sh|yaml)"):
        for line in split_command_lines(block):
            if command := re.match(r"(?: *- run: )?(reviewer [^|>]*)", line):
                require_known_options(command[1])


@pytest.mark.parametrize(
    "context", list(reference.iter_command_contexts()), ids=lambda context: context.command_path
)
def test_help_examples_use_existing_options(context):
    examples = re.findall(r"^ +(reviewer [^|>\n]*)", context.get_help().partition("Example")[2], re.M)
    assert examples
    for example in examples:
        require_known_options(example)


def test_command_reference_is_current():
    assert (
        reference.REFERENCE_PATH.read_text(encoding="utf-8").splitlines()
        == reference.render_command_reference().splitlines()
    ), "run: python -m tests.docs.reference"


def test_schema_page_names_every_table_and_view(tmp_path):
    query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE '%sqlite_%'"
    text = (ROOT / "docs" / "schema.md").read_text(encoding="utf-8")
    assert [name for (name,) in make_project(tmp_path).db.fetch_rows(query) if f"`{name}`" not in text] == []


def test_rubric_page_example_is_valid():
    assert list(parse_rubric(find_code_blocks(ROOT / "docs" / "rubric.md", "toml")[0]).criteria) == [
        "grounded",
        "concise",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
