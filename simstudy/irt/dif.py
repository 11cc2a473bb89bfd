"""Likelihood-ratio tests of differential item functioning, and the partial-invariance model."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import FloatArray
from simstudy.errors import InputError
from simstudy.irt.calibration import Calibration, fit_invariant
from simstudy.irt.sample import Sample


class DifTest(NamedTuple):
    item: str
    chi2: float
    df: int
    p: float
    p_adjusted: float
    flagged: bool


@dataclass(frozen=True)
class DifAnalysis:
    tests: tuple[DifTest, ...]
    """None for an anchor, or for an item that only one group took."""
    invariant: Calibration
    """Every item held equal."""
    partial: Calibration
    """The flagged items freed together."""
    notes: tuple[str, ...]
    """What a reader must be told, the partial model's notes included."""


def analyse_dif(
    responses: ArrayLike,
    model: str | Sequence[str],
    groups: Iterable[Hashable],
    *,
    names: Sequence[str] | None = None,
    reference: Hashable = None,
    anchors: Iterable[str] | None = None,
    alpha: float = 0.05,
) -> DifAnalysis:
    """Test each item for equal parameters in all groups, with Benjamini-Hochberg's adjustment.

    With no `anchors`, each item is freed in turn while all the others stay equal. With `anchors`,
    only those are equal, and each other item is held equal in turn: DIF in one item then cannot
    leak into the test of another. The other arguments are those of `calibrate`.
    """
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}. Give a level between 0 and 1, such as 0.05.")
    sample = Sample.of(responses, model, names, groups, reference)
    if len(sample.labels) < 2:
        raise InputError("Everyone is in one group. DIF tests need two or more.")
    anchored = sample.mask(() if anchors is None else anchors)
    tested = (sample.took.sum(axis=0) > 1) & ~anchored
    invariant = fit_invariant(sample)
    every, notes = np.arange(len(sample.names)), [*invariant.runaways]
    for item in np.flatnonzero(tested):
        if sample.unlinked_groups(every != item):
            tested[item] = False
            notes.append(f'"{sample.names[item]}" alone links the groups, so it cannot be tested.')
    freed = tested & anchored.any()
    baseline = invariant.freeing(freed) if freed.any() else invariant

    chi2, df = np.zeros(tested.sum()), np.zeros(tested.sum(), dtype=int)
    for index, item in enumerate(np.flatnonzero(tested)):
        other = baseline.freeing(freed ^ (every == item))
        narrow, wide = (other, baseline) if freed.any() else (baseline, other)
        chi2[index] = max(2 * (wide.log_likelihood - narrow.log_likelihood), 0)
        df[index] = wide.n_parameters - narrow.n_parameters
        if baseline.converged and not other.converged:
            notes.append(f'In the DIF test of "{sample.names[item]}": {other.runaways[0]}')
    if baseline is not invariant:
        notes += [f"In the DIF tests: {sentence}" for sentence in baseline.runaways]
    p = special.chdtrc(df, chi2)
    adjusted = benjamini_hochberg(p)
    flagged = tested.copy()
    flagged[tested] = adjusted < alpha
    released = flagged.copy()
    for item in np.flatnonzero(tested)[np.argsort(chi2 / df)]:
        unlinked = sample.unlinked_groups(~released)
        if len(sample.unlinked_groups(~released | (every == item))) < len(unlinked):
            released[item] = False
            notes.append(
                f'Every item that could put the groups on one scale shows DIF, so "'
                f'{sample.names[item]}", which shows least, is held equal. The groups can be '
                "compared only as far as that item is fair: name anchors if you know better ones."
            )
    partial = invariant.freeing(released) if released.any() else invariant
    (invariant if partial.converged else partial).warn_of_runaways()
    columns = np.array(sample.names)[tested], chi2, df, p, adjusted, flagged[tested]
    tests = tuple(map(DifTest, *(column.tolist() for column in columns)))
    return DifAnalysis(tests, invariant, partial, tuple(dict.fromkeys([*notes, *partial.notes])))


def benjamini_hochberg(p: FloatArray) -> FloatArray:
    """Adjusted p-values, which control the false discovery rate."""
    falling = np.argsort(p)[::-1]
    adjusted = np.empty(len(p))
    adjusted[falling] = np.minimum.accumulate(p[falling] * len(p) / np.arange(len(p), 0, -1))
    return adjusted
