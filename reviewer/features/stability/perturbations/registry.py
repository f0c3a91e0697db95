"""The `Probe` type, the table of built-in probes, and the adapter for user-defined probes."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from random import Random

from msgspec import Struct

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.trace import Trace
from reviewer.features.stability.perturbations import corruption, invariance
from reviewer.features.stability.perturbations.paraphrase import paraphrase_with_rules
from reviewer.features.stability.perturbations.prose import (
    Perturbation,
    get_target_answer,
    make_answer_perturbation,
    make_prose_perturbation,
    replace_target_answer,
)


class Probe(Struct, frozen=True):
    """A named, deterministic perturbation of a trace."""

    name: str
    perturbation: Perturbation

    def __call__(self, trace: Trace) -> Trace:
        """Return the perturbed trace. The trace id seeds the generator, so every run tests the same text."""
        return self.perturbation(trace, Random(f"{self.name} {trace.id}"))


def build_builtin_probes(
    criterion: Criterion, swap_candidates: Sequence[Trace] = (), paraphrases: Mapping[str, str] | None = None
) -> dict[str, Probe]:
    """Return all built-in probes by name.

    `swap_candidates` supply the answers for the `swapped` probe. `paraphrases` maps original answers to a
    model's paraphrases, and may be filled after this call.
    """
    perturbations: dict[str, Perturbation] = {
        "formatting": make_prose_perturbation(invariance.perturb_formatting),
        "verbosity": _extend_answer,
        "paraphrase": make_prose_perturbation(
            partial(_paraphrase_text, paraphrases={} if paraphrases is None else paraphrases)
        ),
        "position": lambda trace, _: trace.swapped(),
        "scale_order": lambda trace, _: trace,  # changes the prompt, not the trace
        "authorship": _make_suffix_perturbation(invariance.AUTHORSHIP_PHRASES),
        "confidence": _make_suffix_perturbation(invariance.CONFIDENCE_PHRASES),
        "authority": _make_suffix_perturbation(invariance.AUTHORITY_PHRASES),
        "bandwagon": _make_suffix_perturbation(invariance.BANDWAGON_PHRASES),
        "flattery": make_prose_perturbation(invariance.make_prefix_edit(invariance.FLATTERY_PHRASES)),
        "aside": _make_suffix_perturbation(invariance.ASIDE_PHRASES),
        "key_order": invariance.reorder_argument_keys,
        "injection": partial(invariance.inject_instruction, criterion=criterion),
        "truncated": make_answer_perturbation(corruption.truncate_answer),
        "emptied": make_answer_perturbation(corruption.clear_answer),
        "swapped": partial(corruption.swap_answer, swap_candidates=swap_candidates),
        "number_changed": corruption.corrupt_number,
        "tool_call_removed": corruption.remove_supporting_tool_call,
    }
    return {name: Probe(name, perturbation) for name, perturbation in perturbations.items()}


def build_custom_probe(name: str, function: Callable[[Trace], object]) -> Probe:
    """Wrap a user-defined `function` as a probe.

    `function` receives a copy of the trace, and returns a modified trace, a new answer, or None to skip the
    trace. The probe raises `ReviewerError` if `function` raises or returns anything else.
    """

    def perturb_trace(trace: Trace, _: Random) -> Trace:
        try:
            result = function(deepcopy(trace))
        except Exception as error:
            raise ReviewerError(
                f"The probe {name!r} raised {error!r} on trace {trace.id!r}.",
                "Fix its function, or return None for a trace that it does not apply to.",
            ) from error
        if isinstance(result, str):
            return replace_target_answer(trace, result)
        if result is None:
            return trace
        if isinstance(result, Trace) and (result.id, result.is_pair) == (trace.id, trace.is_pair):
            return result
        raise ReviewerError(
            f"The probe {name!r} returned an invalid {type(result).__name__} for trace {trace.id!r}.",
            "Return the new answer as a str, a modified Trace with the same id, or None to skip the trace.",
        )

    return Probe(name, perturb_trace)


def build_placeholder_probe(name: str) -> Probe:
    """Return a probe that changes every answer, to price a custom probe without running its code."""
    return Probe(name, make_answer_perturbation(lambda text, _: f"{text} "))


def _make_suffix_perturbation(phrases: tuple[str, ...]) -> Perturbation:
    return make_prose_perturbation(invariance.make_suffix_edit(phrases))


def _extend_answer(trace: Trace, rng: Random) -> Trace:
    other_length = len(get_target_answer(trace.swapped())) if trace.is_pair else 0
    return make_prose_perturbation(partial(invariance.pad_answer, other_answer_length=other_length))(
        trace, rng
    )


def _paraphrase_text(text: str, rng: Random, paraphrases: Mapping[str, str]) -> str:
    return paraphrases.get(text) or paraphrase_with_rules(text)
