"""The estimates of a consistency analysis, as the DataFrames that it writes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from simstudy.applied.calibration.tables import populations_of, where
from simstudy.applied.consistency.model import ACCOUNTED, IGNORED, ConsistencyModel
from simstudy.applied.consistency.uncertainty import (
    EFFECT,
    SMOOTH,
    Uncertainty,
    conditional_band,
    smooth_indices,
    uncertainty_of,
)
from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency import Population, analytic_classes, rule_classes, simulated_classes
from simstudy.consistency.decisions import (
    abilities_changed,
    abilities_in_doubt,
    at_every_cut,
    consistency_by_score,
    inconsistent_abilities,
)
from simstudy.consistency.estimators import classify
from simstudy.consistency.indices import (
    Indices,
    conditional_accuracy,
    conditional_consistency,
    marginal_indices,
)
from simstudy.consistency.intervals import monte_carlo_marginals
from simstudy.consistency.population import PAPER_THETA
from simstudy.irt import ability_at_score
from simstudy.irt.calibration import Calibration
from simstudy.proportions import Z_95

ScoringRule = Callable[[pd.DataFrame], ArrayLike]
PRACTICAL_CHANGE = 0.05  # in a probability. The paper takes a smaller gap for agreement


@dataclass(frozen=True, eq=False)
class Estimates:
    model: ConsistencyModel
    cuts: FloatArray
    level: float
    n_draws: int
    seed: int
    rule: ScoringRule | None

    def marginal_and_conditional(
        self, others: list[dict[str, Any]]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The curves over ability, and their averages, which the rows of `others` then follow."""
        rows, curves = [], []
        curve, paper = slice(len(self._theta)), np.isin(self._theta, PAPER_THETA).nonzero()
        for labels, population in self._cases():
            grids = population.grids(self.cuts)
            theta = np.append(self._theta, grids["population"].theta)
            true_class = population.true_class(theta, self.cuts)
            for estimator, classes in self._class_probabilities(labels, population, theta):
                named = labels | {"estimator": estimator}
                for weighting, grid in grids.items():
                    at = slice(curve.stop, None) if weighting == "population" else paper
                    indices = marginal_indices(classes[at], true_class[at], grid.weights)
                    rows.append(named | {"weighting": weighting} | indices._asdict())
                columns = {
                    "theta": self._theta,
                    "expected_score": population.items.expected_score(self._theta),
                    "consistency": conditional_consistency(classes[curve]),
                    "accuracy": conditional_accuracy(classes[curve], true_class[curve]),
                }
                shares = {f"p_class{k}": share for k, share in enumerate(classes[curve].T)}
                curves.append(pd.DataFrame(named | columns | shares))
        conditional = pd.concat(curves, ignore_index=True)
        return self._with_intervals(pd.DataFrame([*rows, *others])), self._with_band(conditional)

    def differences(self) -> pd.DataFrame | None:
        """Each group less the reference group, with both kinds of interval."""
        reference, *others = self.model.groups
        if not others:
            return None
        rows = []
        for dif, groups in self.model.populations.items():
            exact = smooth_indices(groups, self.cuts)
            spread = self._uncertainty.get(dif, [exact * np.nan] * 3)
            analytic = np.stack([exact, *spread], axis=-1)[len(groups) :]
            first, *noise = (
                monte_carlo_marginals(self._rng("noise", dif, name), group, self.cuts, self.n_draws)
                for name, group in groups.items()
            )
            for name, own, repeats in zip(others, analytic, noise, strict=True):
                for index, numbers in zip(SMOOTH, own, strict=True):
                    rows.append((name, reference, dif, "analytic", *index, "parameters", *numbers))
                what = ("simulation", "density", "consistency", "monte_carlo")
                gap, se = (repeats - first).mean(), (repeats - first).std(ddof=1)
                rows.append(
                    (name, reference, dif, *what, gap, se, gap - Z_95 * se, gap + Z_95 * se)
                )
        names = "group reference dif estimator weighting index uncertainty difference se low high"
        return pd.DataFrame(rows, columns=names.split())

    def dif_effect(self) -> pd.DataFrame | None:
        """The paper's central quantity: each index with DIF accounted for, less with it ignored."""
        if len(self.model.populations) < 2:
            return None
        ignored, accounted = (
            smooth_indices(self.model.populations[dif], self.cuts) for dif in (IGNORED, ACCOUNTED)
        )
        spread = self._uncertainty.get(EFFECT, [ignored * np.nan] * 3)
        table = np.stack([ignored, accounted, accounted - ignored, *spread], axis=-1)
        rows = [
            (name, *index, *numbers)
            for name, own in zip(self.model.groups, table, strict=False)
            for index, numbers in zip(SMOOTH, own, strict=True)
        ]
        names = ["group", "weighting", "index", IGNORED, ACCOUNTED, "difference"]
        return pd.DataFrame(rows, columns=[*names, *Uncertainty._fields])

    def dif_ranges(self) -> pd.DataFrame | None:
        """The abilities outside which DIF makes no practical difference, by two criteria."""
        if len(self.model.populations) < 2:
            return None
        criteria = [
            ("changed", PRACTICAL_CHANGE, abilities_changed),
            ("in_doubt", self.level, abilities_in_doubt),
        ]
        rows = [
            (name, criterion, limit, *ends)
            for name, group in self.model.groups.items()
            for criterion, limit, ranges in criteria
            for ends in ranges(self.model.populations[IGNORED][name], group, self.cuts, limit)
        ]
        names = ["group", "criterion", "limit", "theta_low", "theta_high"]
        return pd.DataFrame(rows, columns=names)

    def every_cut(self) -> pd.DataFrame:
        rows = []
        for labels, population in self._cases():
            by_cut = at_every_cut(population)
            abilities = population.true_cuts(list(by_cut))
            for (cut, indices), theta in zip(by_cut.items(), abilities, strict=True):
                rows.append(labels | {"cut": cut, "theta": theta} | indices._asdict())
        return pd.DataFrame(rows)

    def by_score(self) -> pd.DataFrame:
        frames = []
        for labels, population in self._cases():
            found = consistency_by_score(population, self.cuts)
            verdict = {
                "class": classify(found.score, self.cuts),
                "rescreen": found.same_class < self.level,
            }
            frames.append(pd.DataFrame(labels | found._asdict() | verdict))
        return pd.concat(frames, ignore_index=True)

    def ability_ranges(self) -> pd.DataFrame:
        rows = [
            (*labels.values(), self.level, *ends)
            for labels, population in self._cases()
            for ends in inconsistent_abilities(population, self.cuts, self.level)
        ]
        return pd.DataFrame(rows, columns=["group", "dif", "level", "theta_low", "theta_high"])

    def linkings(self) -> pd.DataFrame | None:
        """If too few items link the groups, the results under each rival choice of anchors."""
        if self.model.dif is None or not self.model.dif.weak_link:
            return None
        rows = [
            {"linking": number, "anchors": ",".join(anchors), "group": name}
            | {"latent_mean": group.mean, "latent_sd": group.sd}
            | group.indices(self.cuts)._asdict()
            for number, (anchors, fit) in enumerate(self.model.dif.linkings, start=1)
            for name, group in populations_of(fit.groups).items()
        ]
        return pd.DataFrame(rows)

    def _cases(self) -> Iterator[tuple[dict[str, Any], Population]]:
        for name in self.model.groups:
            for dif, groups in self.model.populations.items():
                yield {"group": name, "dif": dif}, groups[name]

    @cached_property
    def _theta(self) -> FloatArray:
        """The paper's 41 points, carried on in the same steps to take in a cut beyond them."""
        at_cuts = ability_at_score(next(iter(self.model.groups.values())).items, self.cuts)
        beyond = at_cuts[(np.abs(at_cuts) > 2) & (np.abs(at_cuts) < 10)]
        low, high = np.min(beyond - 1, initial=-2), np.max(beyond + 1, initial=2)
        return np.arange(round(10 * low), round(10 * high) + 1) / 10

    def _rng(self, *purpose: str) -> np.random.Generator:
        """A stream that depends only on the seed and on what it is for."""
        return np.random.default_rng([self.seed, *"/".join(purpose).encode()])

    def _class_probabilities(
        self, labels: dict[str, Any], population: Population, theta: FloatArray
    ) -> Iterator[tuple[str, FloatArray]]:
        items, rng = population.items, self._rng(*labels.values())
        yield "analytic", analytic_classes(items, theta, self.cuts)
        yield "simulation", simulated_classes(rng, items, theta, self.cuts, self.n_draws)[0]
        if (rule := self.rule) is not None:

            def on_frame(responses: IntArray) -> ArrayLike:
                return rule(pd.DataFrame(responses.astype(int), columns=items.names))

            yield (
                "rule",
                rule_classes(rng, items, theta, on_frame, self.n_draws, len(self.cuts) + 1),
            )

    def _for_each_fit(self, compute: Callable[[Calibration], FloatArray]) -> dict[str, FloatArray]:
        fits = self.model.calibrations  # where no item is flagged, one fit stands twice
        results = {fit: compute(fit) for fit in set(fits.values())}
        return {dif: results[fit] for dif, fit in fits.items()}

    @cached_property
    def _uncertainty(self) -> dict[str, Uncertainty]:
        return uncertainty_of(self.model, self.cuts)

    def _with_intervals(self, marginal: pd.DataFrame) -> pd.DataFrame:
        columns = {
            index: [f"{index}_{part}" for part in Uncertainty._fields] for index in Indices._fields
        }
        for names in columns.values():
            marginal[names] = np.nan
        for dif in self.model.calibrations:
            spread = self._uncertainty[dif]
            for name, own in zip(self.model.groups, np.stack(spread, axis=-1), strict=False):
                rows = where(marginal, group=name, dif=dif, estimator="analytic")
                for (weighting, index), numbers in zip(SMOOTH, own, strict=True):
                    marginal.loc[where(rows, weighting=weighting).index, columns[index]] = numbers
        return marginal

    def _with_band(self, conditional: pd.DataFrame) -> pd.DataFrame:
        conditional[limits := ["consistency_low", "consistency_high"]] = np.nan
        for dif, bands in self._for_each_fit(
            lambda fit: conditional_band(self._rng("band"), fit, self._theta, self.cuts)
        ).items():
            for name, (low, high) in zip(self.model.groups, bands, strict=True):
                curve = where(conditional, group=name, dif=dif, estimator="analytic")["consistency"]
                conditional.loc[curve.index, limits] = np.c_[
                    np.fmin(low, curve), np.fmax(high, curve)
                ]
        return conditional
