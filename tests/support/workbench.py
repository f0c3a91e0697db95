"""A project whose judge is a team's own prompt, and a simulated model that follows that prompt."""

from tests.support.mock_server import MockResponse
from tests.support.tuning import DEFECT_CYCLE, make_defective_project, simulate_guided_judge

FIRST_PROMPT = "Fail what is broken.\n<answer>{output}</answer>\n"
SECOND_PROMPT = "Fail what is invented or rude.\n<answer>{output}</answer>\n"
_TEMPLATE_SETTINGS = """prompt_file = "prompt.txt"
parser = { type = "tag", name = "verdict" }
"""


def simulate_template_judge(request):
    """Fail an answer if it has a defect that the instructions name."""
    if request.schema:
        return simulate_guided_judge(request)
    instructions, _, answer = request.user_prompt.partition("<answer>")
    if request.system_prompt != request.user_prompt:
        instructions += request.system_prompt
    defects = [defect for defect in DEFECT_CYCLE if defect and defect in instructions and defect in answer]
    return MockResponse(
        f"I found {defects or 'no defect'}. <verdict>{'fail' if defects else 'pass'}</verdict>"
    )


def make_template_project(project_directory, server, trace_count=60):
    """Create the project with the judge `prod`, and return its traces."""
    (project_directory / "prompt.txt").write_text(FIRST_PROMPT)
    table = server.format_judge_table("prod").rstrip() + "\n" + _TEMPLATE_SETTINGS
    return make_defective_project(project_directory, table, trace_count)
