"""A set of items, of any mix of models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError, suggest
from simstudy.irt import curves

MODELS = ("rasch", "2pl", "3pl", "grm", "gpcm")
MISSING = -1
"""The category of an item that a person did not take."""
MOST_CATEGORIES = 127
LARGEST_SCORE = 1000

RaggedTable = ArrayLike | Sequence[ArrayLike]


@dataclass(frozen=True, init=False, eq=False)
class Items:
    """Item parameters on the logistic metric, with no factor of 1.7 (docs/methods.md).

    Parameters
    ----------
    model
        One of `MODELS`, or one for each item. A "rasch" item with several steps is a partial
        credit item.
    b
        One difficulty for each item, or one row of thresholds or steps for each. Rows may differ in
        length, or end in NaN.
    a, c
        Slopes and guessing: one value, or one for each item. A NaN in `c` is 0.
    scores
        What each category adds to the summed score: one row of whole numbers, or one for each
        item. By default 0, 1, 2, ...
    names
        By default item1, item2, ...

    The attributes are read-only arrays with the item first. An item with fewer categories than
    others has its row of `b` filled with NaN, and its row of `scores` with its last score.
    """

    models: NDArray[np.str_]
    a: FloatArray
    b: FloatArray
    c: FloatArray
    scores: IntArray
    n_categories: IntArray
    names: tuple[str, ...]

    def __init__(
        self,
        model: str | Sequence[str] | NDArray[np.str_],
        *,
        b: RaggedTable,
        a: ArrayLike = 1.0,
        c: ArrayLike = 0.0,
        scores: RaggedTable | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        steps = _table(b, "b")
        steps = steps.reshape(-1, 1) if steps.ndim < 2 else steps
        if steps.ndim > 2:
            raise InputError("b must hold one number, or one row of numbers, for each item.")
        if not steps.size:
            raise InputError("There are no items. Give at least one difficulty in b.")
        n_items = len(steps)
        labels = default_names(n_items) if names is None else tuple(map(str, names))
        if len(labels) != n_items:
            raise InputError(f"There are {len(labels)} names for {n_items} items. Give one each.")
        guessing = _each(_table(c, "c"), n_items, "c")
        self._set(
            models=_each(np.asarray(model, dtype=str), n_items, "model"),
            a=_each(_table(a, "a"), n_items, "a"),
            b=steps,
            c=np.where(np.isnan(guessing), 0.0, guessing),
            n_categories=1 + (~np.isnan(steps)).sum(axis=1),
            names=labels,
        )
        self._check()
        self._set(b=steps[:, : self.n_categories.max() - 1])
        self._set(scores=self._checked_scores(scores))

    @classmethod
    def from_loadings(
        cls, loadings: ArrayLike, thresholds: RaggedTable, scaling: float = 1.7
    ) -> Self:
        """Graded items from a standardised factor model (Wirth & Edwards, 2007).

        `thresholds` is one row for all items, or one row for each.
        """
        loading = np.atleast_1d(_table(loadings, "loadings"))
        tau = np.atleast_2d(_table(thresholds, "thresholds"))
        if (impossible := ~(np.abs(loading) < 1) | (loading == 0)).any():
            raise InputError(
                f"loadings: {loading[impossible][-1]:g} cannot be converted to a slope. "
                "Give standardised loadings between -1 and 1, other than 0."
            )
        if not tau.size or len(tau) not in (1, len(loading)):
            raise InputError("thresholds: give one list for all items, or one list for each.")
        if (unordered := (np.diff(tau) <= 0).any(axis=1)).any():
            raise InputError(
                f"thresholds: {_listed(tau[unordered][0])} are not in rising order. "
                "List them from lowest to highest, with none repeated."
            )
        return cls("grm", a=scaling * loading / np.sqrt(1 - loading**2), b=tau / loading[:, None])

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, which: Any) -> Self:
        """Some of the items: by name, by position, by slice or by a boolean mask."""
        if not isinstance(which, slice):
            which = np.atleast_1d(which)
            if which.dtype.kind in "UO" or not which.size:
                which = self._positions(which.tolist())
        kept = np.arange(len(self))[which]
        width = self.n_categories[kept].max(initial=2)
        subset = object.__new__(type(self))
        subset._set(
            models=self.models[kept],
            a=self.a[kept],
            b=self.b[kept, : width - 1],
            c=self.c[kept],
            scores=self.scores[kept, :width],
            n_categories=self.n_categories[kept],
            names=tuple(self.names[position] for position in kept.tolist()),
        )
        return subset

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Items cannot change, so a study need not copy them for each replication."""
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Items) and all(
            np.array_equal(
                getattr(self, field.name), getattr(other, field.name), equal_nan=field.name == "b"
            )
            for field in fields(self)
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        same = {name: getattr(self, name) for name in ("a", "b", "c", "scores", "names")}
        return type(self)(**{"model": self.models, **same, **changes})

    @property
    def possible_scores(self) -> IntArray:
        """Every whole number from the lowest summed score to the highest."""
        return np.arange(self.scores.min(axis=1).sum(), self.scores.max(axis=1).sum() + 1)

    @property
    def is_rasch_family(self) -> bool:
        """Whether the summed score holds all that the responses say about ability."""
        steps = np.diff(self.scores)
        weights = (steps / self.a[:, None])[~np.isnan(self.b)]
        adjacent = self.is_partial_credit | (self.n_categories == 2)
        same_weight = (weights == weights[:1]).all() and (weights > 0).all()
        return bool(adjacent.all() and not self.c.any() and same_weight)

    @property
    def is_partial_credit(self) -> BoolArray:
        """Which items follow the partial credit family of curves, not the graded one."""
        return np.asarray((self.n_categories > 2) & (self.models != "grm"))

    @property
    def steepness(self) -> FloatArray:
        """The fastest rate, per unit of ability, at which the odds of two categories can change."""
        return np.abs(self.a) * np.where(self.is_partial_credit, self.n_categories - 1, 1)

    def probabilities(self, theta: ArrayLike) -> FloatArray:
        """P(category | ability), with shape (ability, item, category); 0 past an item's last.

        `theta` has shape (ability,), or (ability, item) for an ability that differs by item.
        """
        return curves.probabilities(self._logits(theta), self.c[:, None], self.is_partial_credit).T

    def log_slopes(self, theta: ArrayLike) -> FloatArray:
        """d log P(category | ability) / d ability, with shape (ability, item, category)."""
        return self._curves_and_log_slopes(theta)[1]

    def information(self, theta: ArrayLike) -> FloatArray:
        """Each item's Fisher information, with shape (ability, item)."""
        probabilities, log_slopes = self._curves_and_log_slopes(theta)
        return np.asarray((probabilities * log_slopes**2).sum(axis=-1))

    def at_least(self, theta: ArrayLike) -> FloatArray:
        """P(category >= k | ability) for k = 1, 2, ..., with shape (ability, item, k)."""
        if self.is_partial_credit.any():
            return curves.tail_sums(self.probabilities(theta).T).T
        return curves.graded_at_least(self._logits(theta), self.c[:, None]).T

    def expected_score(self, theta: ArrayLike) -> FloatArray:
        """The expected summed score at each ability: the test characteristic curve."""
        gains = np.einsum("tjk,jk->t", self.at_least(theta), np.diff(self.scores).astype(float))
        return np.asarray(self.scores[:, 0].sum() + gains)

    def categories(self, responses: ArrayLike) -> NDArray[np.int8]:
        """Item scores (person, item), NaN where not taken, as categories from 0, or `MISSING`."""
        given = np.atleast_2d(as_numbers(responses))
        if given.ndim != 2 or given.shape[1] != len(self):
            raise InputError(
                f"The responses have shape {given.shape}, but there are {len(self)} items. "
                "Give a row for each person and a column for each item."
            )
        repeats = 1 + np.count_nonzero(np.diff(np.sort(self.scores)), axis=1) < self.n_categories
        self._refuse(repeats, "two categories share a score. Give each its own, to read responses.")
        unknown = MISSING - 1
        found = np.where(np.isnan(given), np.int8(MISSING), np.int8(unknown))
        for category, scores in enumerate(self.scores.T):
            matches = (given == scores.astype(np.int16)) & (category < self.n_categories)
            found += matches * np.int8(category - unknown)
        if found.size and found.min() == unknown:
            person, item = np.argwhere(found == unknown)[0]
            raise InputError(
                f'Item "{self.names[item]}": row {person + 1} holds {given[person, item]:g}, but '
                f"its scores are {_listed(self.scores[item, : self.n_categories[item]])}. "
                "Recode the response, or mark it as missing."
            )
        return np.ascontiguousarray(found)

    def _curves_and_log_slopes(self, theta: ArrayLike) -> tuple[FloatArray, FloatArray]:
        arguments = self._logits(theta), self.c[:, None], self.is_partial_credit
        table = curves.probabilities(*arguments)
        by_step = curves.log_derivatives(*arguments, table)
        return table.T, np.asarray(by_step.sum(axis=0) * self.a[:, None]).T

    def _logits(self, theta: ArrayLike) -> FloatArray:
        """a (theta - b), laid out (step, item, ability) as `curves` takes it."""
        abilities = np.atleast_1d(np.asarray(theta, dtype=float))
        logits: FloatArray = np.subtract(abilities.T, self.b.T[:, :, None], order="C")
        logits *= self.a[:, None]
        logits[np.isnan(self.b.T)] = -np.inf
        return logits

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    def _positions(self, names: list[str]) -> IntArray:
        position = {name: index for index, name in enumerate(self.names)}
        for name in names:
            if name not in position:
                raise InputError(f'There is no item "{name}". {suggest(str(name), self.names)}')
        return np.array([position[name] for name in names], dtype=int)

    def _refuse(self, faulty: BoolArray | np.bool_, cause: str) -> None:
        if faulty.any():
            raise InputError(f'Item "{self.names[faulty.argmax()]}": {cause}')

    def _check(self) -> None:
        if len(set(self.names)) < len(self):
            name = Counter(self.names).most_common(1)[0][0]
            raise InputError(f'Two items are named "{name}". Give each its own name.')
        for model in sorted(set(self.models.tolist()).difference(MODELS)):
            self._refuse(self.models == model, f'"{model}" is no model. {suggest(model, MODELS)}')
        no_slope = ~np.isfinite(self.a) | (self.a == 0)
        self._refuse(no_slope, "its slope a is missing, infinite or 0. Give another number.")
        present = np.arange(1, self.b.shape[1] + 1) < np.maximum(self.n_categories, 2)[:, None]
        self._refuse(
            (present != np.isfinite(self.b)).any(axis=1),
            "a value of b is missing or infinite. Give b1, b2, ... with no gap.",
        )
        self._refuse(
            ~((self.c >= 0) & (self.c < 1)), "its guessing c must be at least 0 and under 1."
        )
        if self.c.any():
            guesses = (self.c > 0) & (self.models != "3pl")
            self._refuse(guesses, 'only a "3pl" item has guessing. Change the model, or drop c.')
        if self.b.shape[1] > 1:
            self._refuse(
                (self.n_categories > 2) & np.isin(self.models, ("2pl", "3pl")),
                'a binary model has one b. For more categories use "grm" or "gpcm".',
            )
            self._refuse(
                self.n_categories > MOST_CATEGORIES,
                f"it has over {MOST_CATEGORIES} categories. Merge some.",
            )
            self._refuse(
                (self.models == "grm") & (np.diff(self.b) * self.a[:, None] <= 0).any(axis=1),
                "its thresholds are out of order. In the GRM b1, b2, ... must rise (or fall, if "
                'the slope is negative); steps in any order belong to the "gpcm".',
            )

    def _checked_scores(self, scores: RaggedTable | None) -> IntArray:
        category = np.minimum(np.arange(self.b.shape[1] + 1), self.n_categories[:, None] - 1)
        if scores is None:
            return np.asarray(category)
        table = np.atleast_2d(_table(scores, "scores"))
        if len(table) not in (1, len(self)):
            raise InputError("scores: give one list for all items, or one list for each.")
        advice = f"give one whole number within ±{LARGEST_SCORE} as the score of each category."
        self._refuse(self.n_categories > table.shape[1], advice)
        chosen = np.take_along_axis(table, category, axis=1)
        whole = (chosen == np.round(chosen)) & (np.abs(chosen) <= LARGEST_SCORE)
        self._refuse(~whole.all(axis=1), advice)
        spare = table[:, category.shape[1] :]
        self._refuse((np.abs(spare - chosen[:, -1:]) > 0).any(axis=1), advice)
        return chosen.astype(np.int64)


def as_numbers(responses: ArrayLike) -> NDArray[Any]:
    """Responses as an array, not copied if they are numbers already."""
    try:
        given = np.asarray(responses)
        return given if given.dtype.kind in "biuf" else given.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Responses must be numbers, with NaN for no answer ({error}).") from None


@lru_cache(maxsize=8)
def default_names(n_items: int) -> tuple[str, ...]:
    return tuple(f"item{number}" for number in range(1, n_items + 1))


def _table(values: Any, name: str) -> FloatArray:
    """A copy as floats, with rows of unequal length filled with NaN."""
    try:
        if isinstance(values, list | tuple) and any(np.ndim(row) for row in values):
            table = np.full((len(values), max(map(np.size, values))), np.nan)
            for filled, row in zip(table, values, strict=True):
                filled[: np.size(row)] = row
            return table
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only ({error}).") from None


def _each(values: NDArray[Any], n_items: int, name: str) -> NDArray[Any]:
    if values.shape not in ((), (n_items,)):
        raise InputError(
            f"{name} has {values.size} values for {n_items} items. Give one, or one for each."
        )
    return np.full(n_items, values)


def _listed(values: NDArray[Any]) -> str:
    return ", ".join(f"{value:g}" for value in values if not np.isnan(value))
