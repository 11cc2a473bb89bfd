"""Which items, and which pairs of items, depart from the model (docs/methods.md)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt.calibration import Calibration
from simstudy.irt.items import MISSING
from simstudy.irt.residuals import ItemPairs, mean_squares, q3
from simstudy.irt.score_fit import ScoreFit, fit_by_other_answers, fit_by_score
from simstudy.irt.selection import selected_by_rule
from simstudy.irt.takers import Takers

GAP_THAT_MATTERS = 0.05
_LEVEL = 0.001  # over all items. Cells that expect one person give S-X2 a heavier tail than χ²
_FEWEST_PEOPLE = 50
_FEWEST_ITEMS = 3


@dataclass(frozen=True, eq=False)
class ItemFit:
    """A value for each of `names`. What cannot be computed is NaN, and `notes` say why.

    Infit, outfit and Q3 are computed when first asked for.
    """

    names: tuple[str, ...]
    s_x2: FloatArray
    df: FloatArray
    p: FloatArray
    gap: FloatArray
    """The size of the misfit: how far observed and expected proportions differ, beyond chance."""
    n: IntArray
    """The people behind S-X2 and `gap`."""
    share_used: float
    """Of all the answers, those that S-X2 uses."""
    notes: tuple[str, ...]
    groups: Sequence[Takers] = field(repr=False)
    places: Sequence[IntArray] = field(repr=False)

    @property
    def infit(self) -> FloatArray:
        return self._mean_squares[0]

    @property
    def outfit(self) -> FloatArray:
        return self._mean_squares[1]

    @cached_property
    def pairs(self) -> ItemPairs:
        return q3(self.groups, self.places, len(self.names))

    @cached_property
    def _mean_squares(self) -> tuple[FloatArray, FloatArray]:
        return mean_squares(self.groups, self.places, len(self.names))

    @property
    def matters(self) -> BoolArray:
        """The items whose misfit is both large and beyond doubt."""
        n_tests = np.isfinite(self.p).sum()
        return np.asarray((self.gap >= GAP_THAT_MATTERS) & (self.p * n_tests < _LEVEL))


def item_fit(calibration: Calibration) -> ItemFit:
    """The fit of a calibration's items, to the sample that they were calibrated on."""
    layout = calibration.layout
    names, sample = layout.sample.names, layout.sample
    groups = []
    for index, group in enumerate(calibration.groups):
        members = sample.group == index
        patterns = layout.patterns[np.ix_(members, layout.used[index])]
        counts = sample.frequency[members]
        groups.append(Takers.of(group.items, patterns, counts, group.mean, group.sd, group.shape))
    n_estimated = np.bincount(layout.item, layout.free[: len(layout.columns)].sum(axis=1))
    return fit_to(groups, dict(zip(names, n_estimated.astype(int).tolist(), strict=True)))


def fit_to(groups: Sequence[Takers], n_estimated: Mapping[str, int]) -> ItemFit:
    """`n_estimated` names every item, with how many of its parameters came from these people."""
    names = tuple(n_estimated)
    position = {name: at for at, name in enumerate(names)}
    places = [np.array([position[name] for name in group.items.names]) for group in groups]
    sums, share_used, notes = _over_groups(groups, places, len(names))
    df = sums.df - list(n_estimated.values())
    df[df < 1] = np.nan
    s_x2 = np.where(np.isnan(df), np.nan, sums.x2)
    if not notes and np.isnan(df).all():
        notes = ["S-X2 is not computed: with so few items or people it has no degrees of freedom."]
    gap = np.sqrt(np.maximum(sums.squared_gap, 0) / np.where(np.isnan(df), np.nan, sums.n))
    return ItemFit(
        names=names,
        s_x2=s_x2,
        df=df,
        p=special.chdtrc(df, s_x2),
        gap=gap,
        n=sums.n.round().astype(np.int64),
        share_used=share_used,
        notes=tuple(notes),
        groups=groups,
        places=places,
    )


def _over_groups(
    groups: Sequence[Takers], places: Sequence[IntArray], n_items: int
) -> tuple[ScoreFit, float, list[str]]:
    """S-X2 summed over the groups, the share of answers that it uses, and a note on the rest."""
    sums = np.zeros((len(ScoreFit._fields), n_items))
    n_answers, n_by_rule = np.zeros(n_items), 0.0
    for group, place in zip(groups, places, strict=True):
        n_answers[place] += group.n_answers
        ruled_rows, ruled_items = selected_by_rule(group)
        n_by_rule += group.n_answers[ruled_items].sum()
        tested = ~ruled_items & (group.n_answers >= _FEWEST_PEOPLE)
        if tested.sum() >= _FEWEST_ITEMS:
            for fit in _fits(group.part(~ruled_rows, tested)):
                sums[:, place[tested]] += fit
        elif ruled_items.any():
            n_by_rule += group.n_answers[tested].sum()

    found = ScoreFit(*sums)
    n_used, n_given = found.n.sum(), n_answers.sum()
    n_left_out = np.count_nonzero(n_answers[found.n == 0])
    if not n_left_out and n_used >= 0.9 * n_given:
        return found, n_used / max(n_given, 1), []
    if not n_used:
        extent = "is not computed"
    elif n_left_out:
        extent = f"leaves out {n_left_out:,} of {np.count_nonzero(n_answers):,} items"
    else:
        extent = f"uses {n_used:,.0f} of {n_given:,.0f} answers"
    if n_by_rule > (n_given - n_used) / 2:
        reason = "which items people answered depends on their ability or their other answers"
    else:
        reason = f"it needs three or more items that {_FEWEST_PEOPLE} people of one group answered"
    return found, n_used / n_given, [f"The test of item fit, S-X2, {extent}: {reason}."]


def _fits(group: Takers) -> Iterator[ScoreFit]:
    """The fit among those who answered every item, and among the rest."""
    every_item = np.ones(len(group.items), dtype=bool)
    complete = (group.patterns != MISSING).all(axis=1)
    if group.counts[complete].sum() < _FEWEST_PEOPLE:
        complete[:] = False
    if complete.any():
        yield fit_by_score(group.part(complete, every_item))
    if not complete.all():
        # People who leave blanks are often weaker than their group.
        rest = group.part(~complete, every_item).with_own_distribution(start=group.weights)
        yield fit_by_other_answers(rest)
