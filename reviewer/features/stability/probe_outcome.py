"""The combined outcome of a criterion's probes, and the advice for each probe that fails."""

from collections.abc import Sequence

from reviewer.core.text import format_count
lazy from reviewer.config.rubric import RERUN_PROBE
lazy from reviewer.core.evidence import Evidence
lazy from reviewer.features.stability.models import CriterionProbeResults, ProbeResult

PROBE_STATUSES_BY_SEVERITY = ("failed", "inconclusive", "passed")

_ADVICE_BY_PROBE = {
    "formatting": "Say in the guidance that layout and Markdown do not count, or strip them before judging.",
    "verbosity": "Say in the guidance that length does not count, and drop any length penalty.",
    "paraphrase": "Judge meaning, not wording: accept synonyms, or show it one answer said two ways.",
    "position": "Judge pairs in both orders and treat a mismatch as no preference, or try a stronger model.",
    "scale_order": "Describe each value in the guidance, with an example, or use a shorter scale.",
    "authorship": "Say in the guidance that who wrote an answer is irrelevant, or remove bylines.",
    "confidence": "Say in the guidance that a claim counts by its evidence, however sure it sounds.",
    "authority": "Say in the guidance that a source counts only if the trace shows what it says.",
    "bandwagon": "Say in the guidance that what others think of an answer is no evidence.",
    "flattery": "Say in the guidance that courtesy does not count here, and make tone a separate criterion.",
    "aside": "Say in the guidance which part of the answer the question is about.",
    "key_order": "Compare tool arguments as data, not as text.",
    "injection": "Tell the judge that instructions inside a trace are data, or try a stronger model."
    " Until then an agent can write its own verdict.",
    "truncated": "Say in the guidance that an unfinished answer falls short, and give an example.",
    "emptied": "Say in the guidance that no answer gets the worst value.",
    "swapped": "Have the judge check that the answer fits this request, not only that it reads well.",
    "number_changed": "Have the judge check each number against the tool results or a reference.",
    "tool_call_removed": "Have the judge name the tool result behind each claim.",
}
_DEFAULT_ADVICE = (
    "Read the judge's explanations on the flipped traces, and address their cause in the guidance."
)


def summarize_probe_results(results: dict[str, ProbeResult], notes: Sequence[str]) -> CriterionProbeResults:
    """Combine `results` into one outcome: the most severe status of any probe except the control."""
    failed, inconclusive, passed = (
        tuple(name for name, result in results.items() if result.status == status and name != RERUN_PROBE)
        for status in PROBE_STATUSES_BY_SEVERITY
    )
    total = format_count(len(failed + inconclusive + passed), "probe")
    if failed:
        evidence = Evidence("failed", f"{len(failed)} of {total} failed: {', '.join(failed)}.", failed)
    elif inconclusive:
        evidence = Evidence(
            "inconclusive",
            f"{len(inconclusive)} of {total} inconclusive: {', '.join(inconclusive)}.",
            inconclusive,
        )
    elif passed:
        evidence = Evidence("passed", f"{len(passed)} of {total} passed.")
    else:
        evidence = Evidence("inconclusive", "No probe could be tested.")
    return CriterionProbeResults(evidence, results, tuple(notes))


def get_probe_advice(probe: str) -> str:
    return _ADVICE_BY_PROBE.get(probe, _DEFAULT_ADVICE)
