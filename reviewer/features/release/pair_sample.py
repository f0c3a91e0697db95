"""Draw tasks at random, and assign both systems' answers to raters, for `compare`."""

from collections.abc import Sequence
from random import Random

import msgspec
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.label import count_initial_raters, normalize_rater_names, parse_overlap
from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.gold.labels import load_estimation_labels
from reviewer.features.labelling.assignment import assign_traces
from reviewer.features.project.project import Project
from reviewer.features.release.attempts import Attempt, TaskPair, pair_attempts, read_attempts_by_system
from reviewer.features.release.labelled_pairs import list_pair_draws
from reviewer.features.sampling.models import PlannedStratum, SamplePlan, SampleRequest
from reviewer.store.database import get_timestamp
from reviewer.store.samples import StoredSample, add_sample, count_samples, read_samples

_SUPPORTED_REQUEST_FIELDS = ("size", "raters", "seed", "overlap", "repeats", "uniform", "compare")
_OPTION_BY_REQUEST_FIELD = {"picked": "--pick"}


def sample_task_pairs(project: Project, request: SampleRequest, *, dry_run: bool = False) -> SamplePlan:
    """Draw `request.size` tasks, and assign one attempt at each by both systems in `request.compare`.

    The draw is uniform and ignores verdicts. Raters get the answers as separate traces in random order. With
    `dry_run`, nothing is stored. Raises `ReviewerError` if no task is left, or if `request` has a
    stratification option.
    """
    _require_uniform_request(request)
    overlap, samples = parse_overlap(request.overlap or "all"), read_samples(project.db)
    if request.raters:
        count_initial_raters(overlap, len(normalize_rater_names(request.raters)))
    baseline, candidate = request.compare
    if baseline == candidate:
        raise ReviewerError(f"--compare names {baseline!r} twice.", "Name the baseline and the candidate.")
    pairs, _ = pair_attempts(read_attempts_by_system(project), baseline, candidate)
    earlier_keys = {key for draw in list_pair_draws(samples, request.compare) for key in draw.drawn_keys}
    remaining_pairs = [pair for pair in pairs if not pair.has_both_sides_in(earlier_keys)]
    labelled_keys = _read_fully_labelled_keys(project)
    random = Random(f"pairs {request.seed} {len(samples)}")
    drawn_pairs = _draw_pairs(remaining_pairs, labelled_keys, request.size, random)
    new_pairs = [pair for pair in drawn_pairs if any(attempt.key not in labelled_keys for attempt in pair)]
    if not new_pairs:
        raise ReviewerError(
            f"Every task of {' and '.join(request.compare)} is already drawn or labelled.",
            t"See {NextAction('compare', *request.compare)}, or run both systems on more tasks.",
        )
    new_attempts = [attempt for pair in new_pairs for attempt in pair if attempt.key not in labelled_keys]
    keys_by_system = {
        system: [attempt.key for pair in pairs for attempt in pair.sides[index]]
        for index, system in enumerate(request.compare)
    }
    plan = _build_plan(request, keys_by_system, len(pairs) - len(remaining_pairs), new_pairs, new_attempts)
    if dry_run:
        return plan
    task_probability = len(drawn_pairs) / len(remaining_pairs)
    drawn_traces: list[tuple[int, str, float | None]] = [
        (attempt.key, attempt.system, task_probability * len(pairs) / len(keys_by_system[attempt.system]))
        for pair in drawn_pairs
        for attempt in pair
    ]

    def store_sample() -> None:
        if count_samples(project.db) != len(samples):
            raise ReviewerError(
                "Another sample was drawn at the same time.", t"See {NextAction('status')}, and try again."
            )
        design = msgspec.to_builtins(request)
        add_sample(
            project.db, StoredSample(get_timestamp(), request.seed, design, keys_by_system, drawn_traces)
        )

    raters = assign_traces(
        project,
        [attempt.key for attempt in new_attempts],
        request.raters,
        overlap=overlap,
        repeat_fraction=request.repeats,
        seed=request.seed,
        on_first_transaction=store_sample,
    )
    return replace(plan, traces=tuple(attempt.trace_id for attempt in new_attempts), raters=tuple(raters))


def _require_uniform_request(request: SampleRequest) -> None:
    default_request = SampleRequest(size=request.size)
    for name in request.__struct_fields__:
        if name not in _SUPPORTED_REQUEST_FIELDS and getattr(request, name) != getattr(default_request, name):
            option = _OPTION_BY_REQUEST_FIELD.get(name, f"--{name.replace('_', '-')}")
            raise ReviewerError(
                f"--compare gives every task the same probability, so it cannot be used with {option}.",
                f"Omit {option}.",
            )


def _read_fully_labelled_keys(project: Project) -> set[int]:
    """Return the keys of the traces with random, blind gold on every criterion that `compare` can use."""
    criteria = [criterion for criterion in project.rubric.criteria.values() if criterion.is_ordered]
    if not criteria:
        raise ReviewerError("The rubric has no binary or ordinal criterion.", "Add one to rubric.toml.")
    return set.intersection(
        *({label.key for label in load_estimation_labels(project, criterion)} for criterion in criteria)
    )


def _draw_pairs(
    pairs: Sequence[TaskPair], labelled_keys: set[int], size: int, random: Random
) -> list[tuple[Attempt, Attempt]]:
    """Draw tasks until `size` of them need a label. Labelled ones stay in the draw, to keep it uniform."""
    drawn_pairs, new_count = [], 0
    for pair in random.sample(pairs, len(pairs)):
        if new_count == size:
            break
        attempts = random.choice(pair.baseline), random.choice(pair.candidate)
        drawn_pairs.append(attempts)
        new_count += any(attempt.key not in labelled_keys for attempt in attempts)
    return drawn_pairs


def _build_plan(
    request: SampleRequest,
    keys_by_system: dict[str, list[int]],
    earlier_count: int,
    new_pairs: Sequence[tuple[Attempt, Attempt]],
    new_attempts: Sequence[Attempt],
) -> SamplePlan:
    tasks = format_count(len(new_pairs), "task")
    shortage_notes = [f"Only {tasks} could be drawn."] if len(new_pairs) < request.size else []
    return SamplePlan(
        size=len(new_attempts),
        pool=sum(map(len, keys_by_system.values())),
        seed=request.seed,
        stratified_on=(),
        strata=tuple(
            PlannedStratum(
                system, len(keys), earlier_count, sum(attempt.system == system for attempt in new_attempts)
            )
            for system, keys in keys_by_system.items()
        ),
        precision=(),
        notes=(
            *shortage_notes,
            f"These are both systems' answers to {tasks}. Once they are labelled, run"
            f" `{NextAction('compare', *request.compare)}`.",
        ),
    )
