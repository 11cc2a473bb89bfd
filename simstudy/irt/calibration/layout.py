"""Which parameters a calibration has, and where they start.

Several groups become one model by way of columns. An item held equal is one column. A freed item
is one column for each group, missing for everyone else. Last comes a column for each group itself,
"answered" by its members alone, whose curve over ability is the group's distribution.

Values are laid out (column, slot). An item's slots hold its slope a, its intercepts d_k = -a b_k
(-inf past the last) and, if any item guesses, logit c. A group's hold its log SD, its mean
and, if its shape is flexible, the heights of that shape.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt.calibration.sample import Sample
from simstudy.irt.items import MISSING, Items
from simstudy.irt.likelihood import Patterns
from simstudy.irt.shape import N_HEIGHTS, NORMAL, Shape

_GUESSING_MEAN, _GUESSING_SD = -1.4, 0.5  # of the normal prior on logit c
HEIGHT_SD = 2.0  # of the normal prior on each height of a flexible shape
_HEIGHTS = slice(2, 2 + N_HEIGHTS)
# Past these limits a penalty begins, so that a value which runs away comes to rest.
_STEEPEST, _NARROWEST, _WIDEST, _FARTHEST = 20.0, 0.05, 10.0, 10.0
# Many people far below the rest widen the unit of ability, and so raise every slope.
_STEEPEST_IF_FLEXIBLE = 50.0
_NEVER = 40.0  # logits: how far off a step is fixed when nobody takes it
_MOST_PEOPLE_FOR_START = 5000

Part = tuple[slice, slice]


@dataclass(frozen=True)
class Group:
    """A population: its size in the sample, its items and its distribution of ability."""

    label: Hashable
    n: int
    items: Items
    mean: float
    sd: float
    shape: Shape = NORMAL


class ItemColumn(NamedTuple):
    """An item as all groups answer it, or as one does."""

    item: int
    group: int | None
    """None for an item held equal."""
    categories: IntArray
    tally: FloatArray


class ParameterLayout:
    """The columns of one model for one sample. `freed` marks the items that differ by group.

    In a `configural` model nothing links the groups, so each sets a scale of its own.
    """

    def __init__(
        self, sample: Sample, freed: BoolArray, flexible: bool = False, configural: bool = False
    ) -> None:
        if not configural and (unlinked := sample.unlinked_groups(~freed)):
            raise InputError(
                f'The model is not identified: no item held equal links group "{unlinked[0]}" to '
                f'group "{sample.labels[0]}". Hold equal at least one item that both took.'
            )
        self.sample, self.freed, self.flexible = sample, freed, flexible
        self.configural = configural
        self.columns = _columns(sample, freed)
        self.item = np.array([column.item for column in self.columns])
        self.n_categories = np.array([len(column.categories) for column in self.columns])
        self.n_steps = int(self.n_categories.max()) - 1
        self.models = sample.models[self.item]
        self.guesses = self.models == "3pl"
        self.credit = (self.n_categories > 2) & (self.models != "grm")
        owner = np.array([-1 if column.group is None else column.group for column in self.columns])
        self.used = sample.took[:, self.item] & (
            (owner < 0) | (owner == np.arange(len(sample.labels))[:, None])
        )
        """Whether a column is one of a group's items, with shape (group, column)."""
        self.tally = np.zeros((len(self.columns), self.n_steps + 1))
        for row, column in zip(self.tally, self.columns, strict=True):
            row[: len(column.tally)] = column.tally
        self.constant = np.count_nonzero(self.tally, axis=1) == 1
        self.patterns = self._patterns()
        n_item_slots = 1 + self.n_steps + int(self.guesses.any())
        self.guessing_slot = n_item_slots - 1
        """The slot of logit c, if any item guesses."""
        n_slots = max(n_item_slots, _HEIGHTS.stop) if flexible else n_item_slots
        self.is_height = np.zeros((self.patterns.shape[1], n_slots), dtype=bool)
        """Which values are the heights of a flexible shape."""
        self.is_height[len(self.columns) :, _HEIGHTS] = flexible
        self.free = self._free()
        self.parts: list[Part] = [(slice(None), slice(None))]
        """Ranges of columns and slots that hold every value, and few of the unused places."""
        if flexible:
            items, groups = slice(len(self.columns)), slice(len(self.columns), None)
            self.parts = [(items, slice(n_item_slots)), (groups, slice(_HEIGHTS.stop))]
        self._low, self._high, self._precision = self._limits()

    @property
    def n_parameters(self) -> int:
        """Counted as if every group had chosen every category, as the degrees of freedom are."""
        steps = sum(len(self.sample.codes[item]) - 1 for item in self.item)
        others = (self.models != "rasch").sum() + self.guesses.sum()
        return int(steps + others + self.free[len(self.columns) :].sum())

    def split(
        self, values: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray]:
        """a, d and c of the item columns, then the groups' means and SDs."""
        items, groups = values[: len(self.columns)], values[len(self.columns) :]
        c = np.zeros(len(items))
        c[self.guesses] = 1 / (1 + np.exp(-items[self.guesses, self.guessing_slot]))
        return items[:, 0], items[:, 1 : 1 + self.n_steps], c, groups[:, 1], np.exp(groups[:, 0])

    def shapes(self, values: FloatArray) -> list[Shape]:
        """Each group's."""
        if not self.flexible:
            return [NORMAL] * len(self.sample.labels)
        return [Shape(tuple(row)) for row in values[len(self.columns) :, _HEIGHTS].tolist()]

    def penalty(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each value's excess and precision in a quadratic penalty: the limits, and the priors."""
        finite = np.where(self.free, values, 0)
        excess = finite - np.minimum(np.maximum(finite, self._low), self._high)
        is_prior = self._low == self._high  # a prior is a limit with no free range
        return excess, np.where((excess != 0) | is_prior, self._precision, 0.0)

    def is_flat(self, values: FloatArray) -> BoolArray:
        """Which 3PL items have become so hard that, out to four SDs, all is guessing."""
        a, d = values[: len(self.columns), :2].T
        return np.asarray(self.guesses & (d + 4 * np.abs(a) < -12))

    def ran_away(self, values: FloatArray) -> BoolArray:
        """Which values are at their limits, or as good as."""
        near = (values < 0.98 * self._low) | (values > 0.98 * self._high)
        near[: len(self.columns), :2] |= self.is_flat(values)[:, None]
        return np.asarray(near & self.free & (self._low < self._high))

    def is_ordered(self, values: FloatArray) -> bool:
        """Whether every graded item's thresholds are in order, by more than rounding error."""
        d = values[: len(self.columns), 1 : 1 + self.n_steps][~self.credit]
        return not (d[:, 1:] > d[:, :-1] - 1e-9).any()

    def items(self, values: FloatArray) -> Items:
        """Every item column, with default names and scores."""
        return Items(self.models, **self._parameters(values))

    def groups(self, values: FloatArray) -> tuple[Group, ...]:
        sample, parameters = self.sample, self._parameters(values)
        means, sds = self.split(values)[3:]
        scores = np.full(self.tally.shape, np.nan)
        for row, column in zip(scores, self.columns, strict=True):
            row[: len(column.categories)] = sample.codes[column.item][column.categories]
        return tuple(
            Group(
                label,
                round(size),
                Items(
                    self.models[used],
                    names=[sample.names[item] for item in self.item[used].tolist()],
                    scores=scores[used],
                    **{name: parameter[used] for name, parameter in parameters.items()},
                ),
                float(mean),
                float(sd),
                shape,
            )
            for label, size, used, mean, sd, shape in zip(
                sample.labels, sample.sizes, self.used, means, sds, self.shapes(values), strict=True
            )
        )

    def slot_name(self, column: int, slot: int) -> str:
        if column >= len(self.columns):
            return {0: "log SD", 1: "mean"}.get(slot, f"shape height {slot - 1}")
        if slot == 0:
            return "a"
        return f"d{slot}" if slot <= self.n_steps else "logit c"

    def describe(self, column: int) -> str:
        """The item or the group, as a sentence names it."""
        if column >= len(self.columns):
            label = self.sample.labels[column - len(self.columns)]
            return "ability" if label is None else f'ability in group "{label}"'
        item, group, *_ = self.columns[column]
        where = "" if group is None else f' in group "{self.sample.labels[group]}"'
        return f'item "{self.sample.names[item]}"{where}'

    def start(self) -> FloatArray:
        """Values from the items' loadings on their first principal component."""
        loadings = _loadings(self.sample.patterns)[self.item]
        slopes = 1.7 * loadings / np.sqrt(1 - loadings**2)
        slopes /= np.where(self.credit, np.sqrt(self.n_categories - 1), 1)
        return self._start_with(np.where(self.models == "rasch", 1.0, slopes))

    def start_from(self, other: "ParameterLayout", values: FloatArray) -> FloatArray:
        """Values from a fit to the same sample, whose freed items may be others."""
        # Find each column's counterpart in the other fit: the same item, for the same group.
        source = np.searchsorted(other.item, self.item)
        for index, column in enumerate(self.columns):
            if column.group is not None:
                source[index] += other.used[column.group, source[index] :].argmax()
        start = self._start_with(np.where(self.constant, 1.0, values[source, 0].clip(-5, 5)))
        # Copy the intercepts only where both columns have the same categories, all of them chosen.
        whole = np.count_nonzero(self.tally, axis=1) == self.n_categories
        same = whole & (np.count_nonzero(other.tally[source], axis=1) == self.n_categories)
        same &= other.n_categories[source] == self.n_categories
        shared = 1 + min(self.n_steps, other.n_steps)
        start[np.flatnonzero(same), :shared] = values[source[same], :shared]
        guessing = np.flatnonzero(same & self.guesses)
        start[guessing, self.guessing_slot] = values[source[guessing], other.guessing_slot]
        moments = np.s_[len(self.columns) :, :2]
        start[moments] = np.where(self.free[moments], values[len(other.columns) :, :2], 0)
        if self.flexible and other.flexible:
            start[self.is_height] = values[other.is_height]
        return start

    def _start_with(self, slopes: FloatArray) -> FloatArray:
        """Values whose intercepts roughly give the observed proportions."""
        tally = self.tally
        # The share at or above each step, less lucky guesses. Its logit is flatter than the item's
        # own curve, by a factor that the normal ogive gives (2.9 is 1.7 squared).
        above = np.cumsum(tally[:, :0:-1], axis=1)[:, ::-1] / tally.sum(axis=1, keepdims=True)
        above = np.where(self.guesses[:, None], np.maximum((above - 0.2) / 0.8, above / 4), above)
        with np.errstate(divide="ignore"):
            graded = np.log(above / (1 - above)) * np.sqrt(1 + slopes[:, None] ** 2 / 2.9)
        # Down to a category that nobody chose, and back up to the next one that somebody did.
        weights = np.log(np.maximum(tally, 1))
        for category in range(1, self.n_steps):
            empty = tally[:, category] == 0
            weights[empty, category] = weights[empty, category - 1] - _NEVER
        intercepts = np.where(self.credit[:, None], np.diff(weights), graded)
        intercepts[self.constant] = np.where(tally[self.constant, :1] > 0, -_NEVER, _NEVER)
        intercepts[np.arange(self.n_steps) >= self.n_categories[:, None] - 1] = -np.inf
        values = np.zeros(self.free.shape)
        values[: len(slopes), self.guessing_slot] = np.where(self.constant, -_NEVER, _GUESSING_MEAN)
        values[: len(slopes), 0] = slopes
        values[: len(slopes), 1 : 1 + self.n_steps] = intercepts
        return values

    def _parameters(self, values: FloatArray) -> dict[str, Any]:
        a, d, c, *_ = self.split(values)
        a = np.where(a == 0, 1e-12, a)
        return {"a": a, "b": np.where(np.isfinite(d), -d / a[:, None], np.nan), "c": c}

    def _patterns(self) -> Patterns:
        sample = self.sample
        members = sample.group[:, None] == np.arange(len(sample.labels))
        patterns = np.empty((len(members), len(self.columns) + len(sample.labels)), dtype=np.int8)
        patterns[:, : len(self.columns)] = sample.patterns[:, self.item]
        patterns[:, len(self.columns) :] = np.where(members, 0, MISSING)
        for answers, column in zip(patterns.T, self.columns, strict=False):
            if column.group is not None:
                mine = members[:, column.group] & (answers > MISSING)
                answers[:] = np.where(mine, np.searchsorted(column.categories, answers), MISSING)
        return patterns

    def _limits(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The range of each value that goes unpenalised, and the penalty's precision beyond."""
        limits = np.tile([-np.inf, np.inf, 0], (*self.free.shape, 1))
        items, groups = limits[: len(self.columns)], limits[len(self.columns) :]
        steepest = _STEEPEST_IF_FLEXIBLE if self.flexible else _STEEPEST
        items[:, 0] = -steepest, steepest, 1
        items[self.guesses & ~self.constant, self.guessing_slot] = (
            _GUESSING_MEAN,
            _GUESSING_MEAN,
            _GUESSING_SD**-2,
        )
        groups[:, 0] = np.log(_NARROWEST), np.log(_WIDEST), 100
        groups[:, 1] = -_FARTHEST, _FARTHEST, 1
        limits[self.is_height] = 0, 0, HEIGHT_SD**-2
        return limits[..., 0], limits[..., 1], limits[..., 2]

    def _free(self) -> BoolArray:
        rasch = self.models == "rasch"
        free = self.is_height.copy()
        items, groups = free[: len(self.columns)], free[len(self.columns) :]
        items[:, self.guessing_slot] = self.guesses
        items[:, 0] = ~rasch
        items[:, 1 : 1 + self.n_steps] = self.tally[:, 1:] > 0
        items[self.constant] = False
        groups[1:, :2] = True
        groups[0, 0] = rasch.any()
        if self.configural:
            groups[:, 0], groups[:, 1] = (self.used & rasch).any(axis=1), False
        return free


def _columns(sample: Sample, freed: BoolArray) -> list[ItemColumn]:
    """A group's own column takes the limit of the model in which unchosen categories vanish."""
    columns, pooled, took = [], sample.tallies.sum(axis=0), sample.took
    for item, codes in enumerate(sample.codes):
        if not freed[item]:
            columns.append(
                ItemColumn(item, None, np.arange(len(codes)), pooled[item, : len(codes)])
            )
            continue
        for group in np.flatnonzero(took[:, item]).tolist():
            tally = sample.tallies[group, item]
            kept = np.flatnonzero(tally)
            if len(kept) == 1:  # an item needs a second category, however unlikely
                kept = np.arange(2) + max(kept[0] - 1, 0)
            elif sample.models[item] != "grm":  # partial credit counts the steps in between
                kept = np.arange(kept[0], kept[-1] + 1)
            columns.append(ItemColumn(item, group, kept, tally[kept]))
    return columns


def _loadings(patterns: Patterns) -> FloatArray:
    """Rough factor loadings. Their signs keep reverse-keyed items out of a local maximum."""
    some = patterns[:: 1 + len(patterns) // _MOST_PEOPLE_FOR_START].T.astype(float, order="C")
    taken = some > MISSING
    n = np.maximum(taken.sum(axis=1), 1)
    z = (some - ((some * taken).sum(axis=1) / n)[:, None]) * taken
    z /= np.sqrt(np.einsum("jp,jp->j", z, z) / n + 1e-12)[:, None]
    loadings = np.linspace(1, 0.9, len(z))  # unequal, so that opposite items cannot cancel
    for _ in range(6):  # power iteration, which skips the blanks
        component = loadings @ z / np.sqrt(loadings**2 @ taken + 1e-12)
        loadings = z @ component / n / (component.std() + 1e-12)
    loadings *= np.copysign(1, loadings.sum())
    return np.asarray(np.copysign(np.clip(1.1 * np.abs(loadings), 0.2, 0.8), loadings + 0.1))
