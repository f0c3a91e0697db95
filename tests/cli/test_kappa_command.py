"""The `kappa` command, which reports on a rating sheet without a project."""

import re
import shlex

import pytest


@pytest.fixture
def write_sheet(tmp_path):
    """Return a function that writes columns of space-separated cells to a CSV file, and returns its name."""

    def write_columns(**columns):
        rows = [columns, *zip(*(cells.split() for cells in columns.values()), strict=True)]
        (tmp_path / "sheet.csv").write_text("\n".join(map(",".join, rows)), encoding="utf-8")
        return "sheet.csv"

    return write_columns


def get_first_pair(result):
    return result.json["criteria"]["label"]["humans"]["pairs"][0]


def test_integer_values_are_reported_as_ordinal(cli, write_sheet):
    result = cli("kappa", write_sheet(a="1 2 2 4 4 5", b="1 2 4 2 4 5"), "--raters", "a,b", "--json")
    assert get_first_pair(result)["weighted_kappa"]["value"] == pytest.approx(0.667, abs=1e-3)
    assert "ordinal" in result.err


def test_values_option_orders_text_values(cli, write_sheet):
    path = write_sheet(a="low low mid mid high high", b="low mid mid high high mid")
    assert "nominal" in cli("kappa", path, "--raters", "a,b").err
    result = cli("kappa", path, "--raters", "a,b", "--values", "low,mid,high", "--json")
    assert get_first_pair(result)["weighted_kappa"]["value"] == pytest.approx(0.571, abs=1e-3)


def test_two_raters_are_compared_without_judge(cli, write_sheet):
    text = cli("kappa", write_sheet(a="yes no " * 30, b="yes no " * 30), "--raters", "a,b").out
    assert text.startswith("✓ raters agree")


def test_single_rater_is_named_and_no_project_command_is_suggested(cli, write_sheet):
    path = write_sheet(ana="pass fail " * 40, bot="pass fail " * 40)
    text = " ".join(cli("kappa", path, "--raters", "ana", "--judge", "bot").out.split())
    assert "bot can be trusted on label: it agrees with ana, the only rater," in text
    assert "reviewer " not in text


def test_undefined_kappa_shows_reason(cli, write_sheet):
    path = write_sheet(a="pass " * 6, b="pass " * 6)
    kappa = get_first_pair(cli("kappa", path, "--raters", "a,b", "--json"))["cohen_kappa"]
    assert kappa["value"] is None
    text = " ".join(cli("kappa", path, "--raters", "a,b").out.split())
    assert kappa["reason"] in text and "that tests nothing" in text


def test_single_column_is_rejected(cli, write_sheet):
    assert "Give at least two raters" in cli("kappa", write_sheet(a="1 2"), "--raters", "a", code=2).err


def test_html_output_cannot_overwrite_input_sheet(cli, write_sheet, tmp_path):
    path = write_sheet(a="1 2", b="1 2")
    cli("kappa", path, "--raters", "a,b", "--html", path, code=2)
    cli("kappa", path, "--raters", "a,b", "--html", "page.html")
    assert (tmp_path / path).read_text(encoding="utf-8").startswith("a,b")
    assert "Do the raters agree?" in (tmp_path / "page.html").read_text(encoding="utf-8")


def run_advised_command(cli, result):
    return cli(*shlex.split(re.search(r"`reviewer (kappa .*?)`", result.err)[1]), "--json")


@pytest.mark.parametrize("code, count", [("9", 8), ("44", 1), ("-1", 3)])
def test_code_outside_the_scale_is_refused_and_missing_option_removes_it(cli, write_sheet, code, count):
    columns = {"a": "1 2 3 4 5 " * 4, "b": "1 3 3 5 4 " * 4}
    expected = get_first_pair(cli("kappa", write_sheet(**columns), "--raters", "a,b", "--json"))
    path = write_sheet(**{name: cells + f"{code} " * count for name, cells in columns.items()})
    error = cli("kappa", path, "--raters", "a,b", code=2)
    assert f"row 22, a: '{code}'" in error.err and "--values" in error.err
    assert get_first_pair(run_advised_command(cli, error)) == expected


@pytest.mark.parametrize("cells", ["1 2 5 5", "1 2 4 5", "3 4 5 10", "1 7 8 9", "-1 0 1 1", "0 5 10 5"])
def test_small_sheet_may_leave_points_unused(cli, write_sheet, cells):
    assert "ordinal" in cli("kappa", write_sheet(a=cells, b=cells), "--raters", "a,b").err


@pytest.mark.parametrize("typo", ["pas", "**pass**"])
def test_misspelt_word_does_not_become_a_category(cli, write_sheet, typo):
    error = cli(
        "kappa",
        write_sheet(a="pass fail " * 5, b="pass fail " * 4 + f"{typo} fail"),
        "--raters",
        "a,b",
        code=2,
    )
    assert get_first_pair(run_advised_command(cli, error))["cohen_kappa"]["value"] == 1


def test_repeated_key_advises_the_composite_key(cli, write_sheet):
    path = write_sheet(
        annotator="A A A A B B B B", task_id="1 1 2 2 " * 2, model_name="oak elm " * 4,
        success="Won Lost Won Lost Won Lost Won Won", looping="yes no " * 4,
    )  # fmt: skip
    error = cli("kappa", path, "--criterion", "success", code=2)
    assert "--map id=task_id+model_name" in error.err
    assert get_first_pair(run_advised_command(cli, error))["cohen_kappa"]["value"] == 0.5


def test_criterion_column_is_chosen_from_several(cli, write_sheet):
    path = write_sheet(response_id="1 1 2 2", reviewer="a b a b", accuracy="1 1 2 2", clarity="1 2 2 1")
    assert get_first_pair(run_advised_command(cli, cli("kappa", path, code=2)))["cohen_kappa"]["value"] == 1
    assert (
        get_first_pair(cli("kappa", path, "--criterion", "clarity", "--json"))["cohen_kappa"]["value"] == -1
    )


def test_unnamed_raters_are_guessed_in_the_advice(cli, write_sheet):
    error = cli("kappa", write_sheet(id="x y", ana="1 2", ben="1 2", gpt="2 1"), code=2)
    assert "--raters ana,ben --judge gpt`" in error.err
    assert get_first_pair(run_advised_command(cli, error))["cohen_kappa"]["value"] == 1


def test_judge_that_is_mostly_off_the_scale_is_refused_until_mapped(cli, write_sheet):
    arguments = (
        "kappa",
        write_sheet(a="pass fail " * 2, j="SAFE RISKY " * 2),
        "--raters",
        "a",
        "--judge",
        "j",
    )
    assert "4 of the 4 values of the judge j" in cli(*arguments, code=2).err
    cli(*arguments, "--value", "SAFE=pass", "--value", "RISKY=fail")


def test_rater_names_ignore_case_and_a_final_full_stop(cli, write_sheet):
    path = write_sheet(id="1 1 2 2", rater="ana ben Ana. ben", label="pass pass fail fail")
    assert get_first_pair(cli("kappa", path, "--json"))["cohen_kappa"]["value"] == 1


def test_pair_spellings_are_one_value(cli, write_sheet):
    path = write_sheet(a="model_1 model_2 tie", b="A B draw")
    assert get_first_pair(cli("kappa", path, "--raters", "a,b", "--json"))["cohen_kappa"]["value"] == 1
