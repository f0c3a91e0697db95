"""The tuning screen, driven by real key presses."""

from tests.support.tuning import COMMENTED_RUBRIC, make_scored_project
from tests.tui.driver import open_dashboard


async def test_tuning_result_is_rejected_accepted_and_restored(tmp_path):
    rubric_path = make_scored_project(tmp_path, 100) / "rubric.toml"
    async with open_dashboard(tmp_path, rater="ana") as driver:
        await driver.press("u", until="Which judge?")
        await driver.press("enter", until="+[judges.lenient-tuned]")
        await driver.press("r", until="Progress")
        assert rubric_path.read_text() == COMMENTED_RUBRIC
        await driver.press("u", until="Which judge?")
        await driver.press("enter", until="Accepting would change")
        await driver.press("a", until="Written to rubric.toml")
        assert "lenient-tuned" in rubric_path.read_text()
        await driver.press("v", until="in use")
        await driver.press("down enter", until="Entry 1 is in use")
        assert "lenient-tuned" not in rubric_path.read_text()
