"""The gate result as a document, as next-step advice and as JUnit XML."""

from pathlib import Path
from xml.etree import ElementTree

from reviewer.core.next_action import NextAction, format_advice
from reviewer.core.text import escape_control_characters
from reviewer.features.gate.check import GateResult
from reviewer.features.stability.views import format_drift_failure_advice
from reviewer.render.document import (
    Badge,
    Block,
    FormattedEstimate,
    Paragraph,
    Section,
    StatusList,
    StyledText,
    parse_inline_code,
)

_HEADLINE_BY_STATUS = {
    "passed": "passes: it is trusted, is stable under the probes, and has not drifted.",
    "failed": "fails the gate.",
    "inconclusive": "does not pass yet: evidence is missing, stale or insufficient.",
}


def render_gate_result(result: GateResult) -> list[Block]:
    """Render a headline, and one section per criterion with the outcome of each check."""
    blocks: list[Block] = [
        StatusList([(Badge(result.status), f"{result.judge} {_HEADLINE_BY_STATUS[result.status]}")])
    ]
    for name, criterion in result.criteria.items():
        rows = [
            (
                Badge(evidence.outcome),
                (StyledText(f"{check_name.capitalize()}. ", "strong"), *parse_inline_code(evidence.summary)),
            )
            for check_name, evidence in criterion.checks.items()
        ]
        kappa = Paragraph(("Kappa against gold: ", FormattedEstimate(criterion.kappa)), "muted")
        kappa_blocks = [] if criterion.kappa.value is None else [kappa]
        blocks.append(Section(name, [StatusList(rows), *kappa_blocks]))
    return blocks


def format_gate_advice(result: GateResult, gold_directory: Path | None) -> str:
    """Return the next step after `check`. `gold_directory` is its `--gold`, if it had one."""
    if result.status == "passed":
        export_action = NextAction("export", "gold", "-o", "gold")
        check_action = NextAction("check", result.judge, "--gold", "gold")
        return format_advice(t"commit {export_action}, and run {check_action} in CI.")
    advice = _format_failure_advice(result)
    if gold_directory is None:
        return advice
    export_action = NextAction("export", "gold", "-o", gold_directory)
    if any(criterion.trust_cause == "unknown_selection" for criterion in result.criteria.values()):
        declare_action = NextAction("import", "--selection", "random", then=export_action)
        init_action = NextAction(
            "init", "--from", gold_directory, "--selection", "random", then=export_action
        )
        return format_advice(
            t"if the labelled traces were drawn at random, run {declare_action} in the project,"
            t" or {init_action} without one, and commit the gold set."
        )
    return f"{advice} Do that in the project, and commit a new `{export_action}`."


def _format_failure_advice(result: GateResult) -> str:
    failed_checks = {
        check_name
        for criterion in result.criteria.values()
        for check_name, evidence in criterion.checks.items()
        if evidence.outcome == "failed"
    }
    if "trust" in failed_checks:
        action = NextAction("report", "--judge", result.judge)
        return format_advice(t"{action} shows where it disagrees with the raters, and what to do.")
    if "probes" in failed_checks:
        action = NextAction("perturb", result.judge, "--html", "probes.html")
        return format_advice(t"{action} shows the verdicts that flipped.")
    if "drift" in failed_checks:
        return format_drift_failure_advice(result.judge)
    return "run the commands named above, then check again."


def render_junit_xml(result: GateResult) -> str:
    """Render `result` as JUnit XML, with one test case per criterion and check.

    A check that neither passed nor failed is an error, not a skip, because CI systems count a skip as a pass.
    """
    suites = ElementTree.Element("testsuites")
    # The suite name is an identifier in CI reports, not a command to run, so it is not shell-quoted.
    suite = ElementTree.SubElement(
        suites, "testsuite", name=escape_control_characters(f"reviewer check {result.judge}")
    )
    for name, criterion in result.criteria.items():
        for check_name, evidence in criterion.checks.items():
            test_case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=escape_control_characters(f"{result.judge}.{name}"),
                name=check_name,
            )
            if evidence.outcome != "passed":
                tag = "failure" if evidence.outcome == "failed" else "error"
                ElementTree.SubElement(
                    test_case, tag, type=evidence.outcome, message=escape_control_characters(evidence.summary)
                )
    for attribute, xpath in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
        suite.set(attribute, str(len(suite.findall(xpath))))
    ElementTree.indent(suites)
    document: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return document.decode() + "\n"
