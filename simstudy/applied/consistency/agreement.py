"""A second screener that the same people took, and how far the two flag the same people."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from simstudy.applied.calibration.sample import Respondents, binary_and_wider
from simstudy.applied.calibration.tables import Populations, where
from simstudy.applied.consistency.inputs import Answers, Stated
from simstudy.applied.consistency.observed import FEWEST_COMPLETE, by_group, whose, with_limits
from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency import Population, agreement_indices, trait_correlation
from simstudy.consistency.agreement import Agreement, Statistic, TwoTraits, observed_agreement
from simstudy.consistency.estimators import cuts_within
from simstudy.consistency.intervals import IntervalEstimate
from simstudy.consistency.observed import UNKNOWN, are_typical
from simstudy.errors import InputError
from simstudy.irt.calibration import Calibration, fit_invariant
from simstudy.irt.calibration.sample import Sample
from simstudy.irt.categories import nearest_known
from simstudy.report.numbers import percent

OBSERVED, MODEL, ONE_TRAIT = "observed", "model", "one_trait"
_LABELS = ["group", "cut", "versus_cut", "estimator"]
_WORDS = {
    "agreement": "of people get the same result from both screeners",
    "versus_given_first": "of those flagged by the first screener are flagged by the second",
    "first_given_versus": "of those flagged by the second screener are flagged by the first",
}


@dataclass(frozen=True, eq=False)
class SecondScreener:
    """Its cuts, and its answers or its stated parameters or both."""

    cuts: FloatArray
    sample: Respondents | None
    stated: Populations | None

    @classmethod
    def of(cls, cuts: ArrayLike, answers: Answers | None, bank: Stated | None) -> "SecondScreener":
        sample = answers.versus if answers else None
        stated = bank.second.groups if bank and bank.second else None
        if stated is not None:
            scores = [group.items.possible_scores for group in stated.values()]
            lowest, highest = max(own[0] for own in scores), min(own[-1] for own in scores)
        elif sample is None:
            raise InputError(
                "--versus names no item of the parameters. Name some, or give a file of responses "
                "that holds the second screener."
            )
        else:
            scales = [own[[0, -1]] for own in sample.responses.scores if len(own)]
            if len(scales) < len(sample.responses.scores):
                raise InputError(
                    f"{sample.responses.source}: nobody answered some of the items in --versus. "
                    "Leave those out."
                )
            lowest, highest = np.sum(scales, axis=0)
        try:
            return cls(cuts_within(lowest, highest, cuts), sample, stated)
        except InputError as error:
            raise InputError(f"--versus-cut: {error}") from None

    def answers(self, group: str) -> FloatArray:
        assert self.sample is not None
        if self.stated is not None:
            return self.sample.answers(group, self.stated[group].items)
        return np.asarray(self.sample.item_scores[self.sample.labels == group])


@dataclass(eq=False)
class Comparison:
    """Two screeners side by side. Making its `frame` fills in its warnings and notes."""

    groups: Populations
    calibration: Calibration | None
    """That of the first screener's `groups`, unless they were stated."""
    cuts: FloatArray
    second: SecondScreener
    model: str | Sequence[str] | None
    latent: str
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def frame(self, sample: Respondents | None, eap: FloatArray | None) -> pd.DataFrame:
        """A row for each group, pair of cuts and estimator. `eap` is on the first screener."""
        if sample is None or eap is None:
            assert self.second.stated is not None
            self.warnings.append(
                "With no responses, the two screeners are taken to measure exactly one trait, "
                "which makes their agreement an upper limit. Give responses to estimate it."
            )
            rows: list[dict[str, Any]] = []
            for name, second in self.second.stated.items():
                rows += self._with_one_trait(name, TwoTraits.joined(self.groups[name], second, 1))
        else:
            rows = list(self._observed(sample))
            for name in self.groups:
                rows += self._modelled(name, sample, eap)
        names = [*Agreement._fields, "correlation"]
        columns = [column for name in names for column in with_limits(name, UNKNOWN)]
        frame = pd.DataFrame(rows, columns=[*_LABELS, "n", *columns]).astype({"n": "Int64"})
        self._check_against_observed(frame)
        order = frame.groupby(_LABELS[:3], sort=False).ngroup().argsort(kind="stable")
        return frame.iloc[order].reset_index(drop=True)

    def _observed(self, sample: Respondents) -> Iterator[dict[str, Any]]:
        """Among those who answered every item of both."""
        totals = np.full(len(sample.labels), np.nan)
        for name in self.groups:
            totals[sample.labels == name] = self.second.answers(name).sum(axis=1)
        anyone = False
        for name, members, (answers,) in by_group(self.groups, sample):
            first, second, counts = answers.sum(axis=1), totals[members], sample.counts[members]
            if not (n := counts @ ~np.isnan(first + second)):
                continue
            anyone = True
            for cut, versus_cut in product(self.cuts, self.second.cuts):
                row = dict(zip(_LABELS, (name, cut, versus_cut, OBSERVED), strict=True))
                found = observed_agreement(first, second, cut, versus_cut, counts)
                for index, estimate in found.items():
                    row |= with_limits(index, estimate)
                yield row | {"n": n}
        if not anyone:
            raise InputError(
                f"{sample.responses.source}: nobody answered every item of both screeners. Check "
                "--items and --versus."
            )

    def _modelled(self, name: str, sample: Respondents, eap: FloatArray) -> list[dict[str, Any]]:
        first, members = self.groups[name], sample.labels == name
        ours, theirs = sample.answers(name, first.items), self.second.answers(name)
        took_first = ~np.isnan(ours).all(axis=1)
        ours, theirs = ours[took_first], theirs[took_first]
        counts, theta = sample.counts[members][took_first], eap[members][took_first]
        took_both = ~np.isnan(theirs).all(axis=1)
        complete = ~np.isnan(np.hstack([ours, theirs])).any(axis=1)
        if complete.any() and not are_typical(theta, complete, counts):
            self.warnings.append(
                f"The people{whose(name)} who answered every item of both screeners are unlike the "
                "rest, so the observed agreement holds only for people like them."
            )
        try:
            if counts @ took_both < FEWEST_COMPLETE:
                raise InputError(f"Under {FEWEST_COMPLETE} people took both.")
            if not are_typical(theta, took_both, counts):
                raise InputError("Who took the second depends on their answers to the first.")
            ours, theirs, counts = ours[took_both], theirs[took_both], counts[took_both]
            second, fitted = self._population(name, theirs, counts)
            known = nearest_known(first.items, ours), nearest_known(second.items, theirs)
            rows_used = np.flatnonzero(members)[took_first][took_both]
            group = list(self.groups).index(name)
            variance = calibration_variance(
                self.calibration, group, fitted, rows_used, sample.counts
            )
            correlation = trait_correlation(first, second, *known, counts, variance)
            traits = TwoTraits.joined(first, second, correlation.value).fitted_to(*known, counts)
            rows = [
                *self._implied(name, traits, MODEL, correlation),
                *self._with_one_trait(name, traits),
            ]
        except InputError as reason:
            self.notes.append(f"There is no model of the two screeners{whose(name)}. {reason}")
            return []
        if correlation.high < 0:
            self.warnings.append(
                f"High scores on one screener go with low scores on the other{whose(name)}. If the "
                "second flags low scores, give its items to --reverse, and its cut on that scale."
            )
        return [row | {"n": counts.sum()} for row in rows]

    def _population(
        self, name: str, answers: FloatArray, counts: IntArray
    ) -> tuple[Population, Calibration | None]:
        """The second screener in one group. Its scale need not be the other groups'."""
        if self.second.stated is not None:
            return self.second.stated[name], None
        assert self.second.sample is not None
        responses = self.second.sample.responses
        binary, wider = binary_and_wider(self.model if isinstance(self.model, str) else "grm")
        if wider in ("2pl", "3pl"):  # these are for binary items, so were meant for the first
            wider = "grm"
        models = [binary if len(own) <= 2 else wider for own in responses.scores]
        fit = fit_invariant(Sample.of(answers, models, responses.items, None, None, counts))
        fit = fit.with_latent(self.latent)
        return Population.of(fit.groups[0]), fit

    def _with_one_trait(self, name: str, traits: TwoTraits) -> Iterator[dict[str, Any]]:
        perfect = IntervalEstimate(1.0, np.nan, np.nan)
        return self._implied(name, traits.as_one_trait(), ONE_TRAIT, perfect)

    def _implied(
        self, name: str, traits: TwoTraits, estimator: str, correlation: IntervalEstimate
    ) -> Iterator[dict[str, Any]]:
        for cut, versus_cut in product(self.cuts, self.second.cuts):
            table = traits.classes(cut, versus_cut)
            labels = dict(zip(_LABELS, (name, cut, versus_cut, estimator), strict=True))
            yield (
                labels
                | agreement_indices(table)._asdict()
                | with_limits("correlation", correlation)
            )

    def _check_against_observed(self, frame: pd.DataFrame) -> None:
        """Wrong items, or wording that two items share, can still put the model off the counts."""
        seen, implied = (
            where(frame, estimator=each).set_index(_LABELS[:3]) for each in (OBSERVED, MODEL)
        )
        doubts: dict[str, str] = {}
        for labels in seen.index.intersection(implied.index):
            for index, words in _WORDS.items():
                value, row = implied.loc[labels, index], seen.loc[labels]
                if value < row[f"{index}_low"] or value > row[f"{index}_high"]:
                    doubts.setdefault(
                        labels[0],
                        f"By the model {percent(value)} {words}{whose(labels[0])}, but "
                        f"{percent(row[index])} was observed. Trust the observed agreement.",
                    )
        self.warnings += doubts.values()


def calibration_variance(
    first: Calibration | None,
    group: int,
    second: Calibration | None,
    rows_of_second: IntArray,
    counts: IntArray,
) -> Callable[[Statistic, Statistic], float]:
    """For `trait_correlation` in one group of `first`. A stated screener has no calibration.

    The second was calibrated on some of the first's rows. As the two saw the same people, each
    person's influences through them are added before they are squared.
    """

    def variance(of_first: Statistic, of_second: Statistic) -> float:
        influence = np.zeros(len(counts))
        if first is not None:
            influence += _influence(first, group, of_first)
        if second is not None:
            influence[rows_of_second] += _influence(second, 0, of_second)
        return float(counts @ influence**2)

    return variance


def _influence(calibration: Calibration, group: int, statistic: Statistic) -> FloatArray:
    """On a statistic of one group, of a person in each row that was calibrated."""
    by_pattern = calibration.influence(lambda groups: statistic(Population.of(groups[group])))
    return np.append(by_pattern, 0.0)[calibration.layout.sample.pattern_of_row]
