"""Synthetic populations with known parameters, sampled and scored by the product's code."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from reviewer.core.criterion import Criterion
from reviewer.core.label import DECOY_FRACTION
from reviewer.features.gold.dataset import WeightedSample
from reviewer.features.gold.sheet_dataset import build_uniform_dataset
from reviewer.features.sampling.strata import (
    PopulationVerdicts,
    compute_sqrt_allocation_weights,
    draw_sampling_round,
    iter_verdict_dimensions,
    refine_strata,
)
from reviewer.stats.arrays import MISSING_CODE
from reviewer.stats.kappa import compute_cohen_kappa
from reviewer.stats.stratification import SamplingRound, make_single_stratum


@dataclass(frozen=True)
class PopulationModel:
    """A generative model: raters and the judge observe the latent quality of each trace with noise."""

    class_proportions: tuple[float, ...] = (0.5, 0.5)
    kind: str = "binary"
    rater_count: int = 3
    rater_noise: float = 0.2
    judge_noise: float = 0.4
    group_size: int = 1  # traces of a group share half the variance of their quality and of the judge's noise
    has_judge_scores: bool = False

    def generate_population(self, size, rng):
        """Return a `SyntheticPopulation` of `size` traces."""
        groups = np.arange(size) // self.group_size

        def draw_correlated_normal():
            return (rng.normal(size=size)[groups] + rng.normal(size=size)) / np.sqrt(2)

        quality = draw_correlated_normal()
        rater_latents = [quality + self.rater_noise * rng.normal(size=size) for _ in range(self.rater_count)]
        judge_latent = quality + self.judge_noise * draw_correlated_normal()
        return SyntheticPopulation(
            Criterion("label", self.kind, "?", tuple(map(str, range(len(self.class_proportions))))),
            np.column_stack([self._bin_values(latent, self.rater_noise) for latent in rater_latents]),
            self._bin_values(judge_latent, self.judge_noise),
            1 / (1 + np.exp(-judge_latent)) if self.has_judge_scores else np.full(size, np.nan),
            groups,
        )

    def _bin_values(self, latent_values, noise):
        thresholds = [
            NormalDist(0, np.hypot(1, noise)).inv_cdf(cumulative_proportion)
            for cumulative_proportion in np.cumsum(self.class_proportions)[:-1]
        ]
        return np.searchsorted(thresholds, latent_values)


@dataclass(frozen=True)
class SyntheticPopulation:
    """The ratings and verdicts of every trace in a population, whether sampled or not."""

    criterion: Criterion
    ratings: np.ndarray  # shape (trace, rater)
    verdicts: np.ndarray
    scores: np.ndarray
    groups: np.ndarray
    other_judge_verdicts: tuple[np.ndarray, ...] = ()

    def build_census_sample(self):
        """Return the sample in which every rater labels every trace."""
        return WeightedSample(self._build_dataset(self.ratings))

    def draw_next_round(self, size, rng, previous_rounds=(), stratified=True):
        """Return `previous_rounds` plus a new round of `size` traces, drawn as `reviewer sample` does.

        `stratified=False` corresponds to `--uniform`.
        """
        already_drawn = np.any(
            [
                np.zeros(len(self.verdicts), bool),
                *(sampling_round.drawn for sampling_round in previous_rounds),
            ],
            axis=0,
        )
        primary_verdicts = (
            [PopulationVerdicts("judge", self.criterion, self.verdicts, self.scores)] if stratified else []
        )
        other_verdicts = [
            PopulationVerdicts("other", self.criterion, values, self.scores)
            for values in self.other_judge_verdicts
        ]
        strata, _ = refine_strata(
            make_single_stratum(len(already_drawn)),
            iter_verdict_dimensions(primary_verdicts, other_verdicts),
            size + already_drawn.sum(),
        )
        draw = draw_sampling_round(
            strata, compute_sqrt_allocation_weights(strata), already_drawn, [~already_drawn], size, rng
        )
        return [*previous_rounds, SamplingRound(strata.codes, draw.drawn_mask, strata.names)]

    def build_labelled_sample(self, rounds, rng=None):
        """Return the sample of `rounds`, labelled by every rater or, if `rng` is given, by the 2+1 rule."""
        drawn_mask = np.any([sampling_round.drawn for sampling_round in rounds], axis=0)
        ratings, tiebreak_mask = (
            np.where(drawn_mask[:, None], self.ratings, MISSING_CODE),
            np.zeros(self.ratings.shape, bool),
        )
        if rng is not None:
            rows = np.flatnonzero(drawn_mask)
            first_rater, second_rater, third_rater = rng.permuted(
                np.tile(np.arange(3), (len(rows), 1)), axis=1
            ).T
            skips_third_rater = (ratings[rows, first_rater] == ratings[rows, second_rater]) & (
                rng.random(len(rows)) >= DECOY_FRACTION
            )
            ratings[rows[skips_third_rater], third_rater[skips_third_rater]] = MISSING_CODE
            tiebreak_mask[rows, third_rater] = True
        dataset = self._build_dataset(ratings)
        return WeightedSample(
            replace(
                dataset,
                sampling_rounds=[*rounds, SamplingRound(dataset.sampling_rounds[0].strata, ~drawn_mask)],
                tiebreak_mask=tiebreak_mask,
            )
        )

    def estimate_kappa(self, sample):
        """Return the estimate of Cohen's kappa between the judge and the gold labels of `sample`."""
        return compute_cohen_kappa(
            sample.design, sample.gold, self.verdicts[sample.row_indices], sample.scale
        ).estimate

    def _build_dataset(self, ratings):
        names = [f"rater{index}" for index in range(ratings.shape[1])]
        return build_uniform_dataset(self.criterion, names, ratings, self.groups)
