"""Item parameters by marginal maximum likelihood, in one group or several."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import BoolArray, FloatArray
from simstudy.errors import InputError, suggest
from simstudy.irt.calibration.layout import HEIGHT_SD, Group, ParameterLayout
from simstudy.irt.calibration.marginal import observed_information, pattern_slopes
from simstudy.irt.calibration.notes import gaps_in_the_data, lost_categories, runaways
from simstudy.irt.calibration.optimiser import ConvergenceError, Optimum, maximise
from simstudy.irt.calibration.sample import Sample
from simstudy.irt.categories import steps_on_scale
from simstudy.irt.items import Items, RaggedTable

__all__ = [
    "Calibration",
    "ConvergenceError",
    "ConvergenceWarning",
    "Group",
    "StandardErrors",
    "calibrate",
]

LATENTS = ("auto", "normal", "flexible")
_LEVEL_FOR_A_SHAPE = 0.005  # strict, since a shape that is not needed costs precision

Statistic = Callable[[tuple[Group, ...]], ArrayLike]

# With fewer people, or fewer steps between categories in all, the test of a shape often misses one.
_PEOPLE_FOR_A_SHAPE, _STEPS_FOR_A_SHAPE = 500, 15


class ConvergenceWarning(UserWarning):
    """A parameter has no finite estimate, and is held at a limit."""


class StandardErrors(NamedTuple):
    """Shaped like one group's parameters, with NaN where a parameter was not estimated."""

    a: FloatArray
    b: FloatArray
    c: FloatArray
    mean: float
    sd: float


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fitted model. Standard errors are computed when first asked for."""

    layout: ParameterLayout = field(repr=False)
    optimum: Optimum = field(repr=False)

    def __repr__(self) -> str:
        verdict = "" if self.converged else ", NOT converged"
        return (
            f"<Calibration of {len(self.layout.sample.names)} items on {self.n_persons} people: "
            f"log-likelihood {self.log_likelihood:.3f}{verdict}>"
        )

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The reference group first. Each has the items that it took."""
        return self.layout.groups(self.optimum.values)

    @property
    def items(self) -> Items:
        """The items of the reference group, or of the only one."""
        return self.groups[0].items

    def thresholds(self, group: int = 0) -> FloatArray:
        """A group's `items.b`, with a column for every step, and NaN for one that nobody took."""
        items, sample = self.groups[group].items, self.layout.sample
        scales = [sample.scales[item] for item in np.flatnonzero(sample.took[group])]
        return steps_on_scale(items.b, items, scales)

    @property
    def log_likelihood(self) -> float:
        """Without the prior on guessing."""
        return self.optimum.log_likelihood

    @property
    def iterations(self) -> int:
        return self.optimum.iterations

    @property
    def n_parameters(self) -> int:
        return self.layout.n_parameters

    @property
    def can_reveal_shape(self) -> bool:
        """Whether there are enough people and answers for a trait that is not normal to show."""
        n_steps = int((self.groups[0].items.n_categories - 1).sum())
        return self.n_persons >= _PEOPLE_FOR_A_SHAPE and n_steps >= _STEPS_FOR_A_SHAPE

    @property
    def n_persons(self) -> int:
        """Those who answered at least one item."""
        return round(float(self.layout.sample.frequency.sum()))

    @property
    def aic(self) -> float:
        return -2 * self.log_likelihood + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        return -2 * self.log_likelihood + math.log(self.n_persons) * self.n_parameters

    @property
    def converged(self) -> bool:
        """False when a parameter has no finite estimate, and is held at a limit."""
        return not self.runaways

    @property
    def runaways(self) -> tuple[str, ...]:
        """A sentence for each parameter that is held at its limit."""
        return runaways(self.layout, self.optimum.values)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the results must be told."""
        return (
            *self.runaways,
            *lost_categories(self.layout.sample),
            *gaps_in_the_data(self.layout),
        )

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The estimated parameters, in the order of `covariance`. Intercepts are d = -a b."""
        layout = self.layout
        return tuple(
            f"{layout.slot_name(column, slot)} of {layout.describe(column)}"
            for column, slot in np.argwhere(self._estimated).tolist()
        )

    @cached_property
    def covariance(self) -> FloatArray:
        """The inverse of the observed information, which includes the prior on guessing."""
        information = observed_information(self.layout, self.optimum.values, self.optimum.nodes)
        information = information[np.ix_(*[self._estimated.ravel()] * 2)]
        try:
            root = np.linalg.inv(np.linalg.cholesky(information))
        except np.linalg.LinAlgError:
            flattest = np.abs(np.linalg.eigh(information)[1][:, 0]).argmax()
            raise ConvergenceError(
                "The model is not identified by these data: the likelihood has no peak in the "
                f"{self.parameter_names[flattest]}. Add people or items, or choose a simpler model."
            ) from None
        return np.asarray(root.T @ root)

    def standard_errors(self) -> tuple[StandardErrors, ...]:
        """One set for each of `groups`, by the delta method."""
        layout, free = self.layout, self._estimated
        n_items, steps = len(layout.columns), slice(1, 1 + layout.n_steps)
        # Each value's variance, and its covariance with its own item's slope.
        position = np.cumsum(free).reshape(free.shape) - 1
        variance = np.where(free, self.covariance[position, position], np.nan)
        with_slope = np.where(free[:, :1], self.covariance[position[:, :1], position], 0)[:n_items]
        a, d, c, _, sd = layout.split(self.optimum.values)
        between_chosen = (layout.tally[:, :-1] > 0) & free[:n_items, steps]
        b = np.where(between_chosen, -d / a[:, None], np.nan)
        # For b = -d / a, a^2 Var b = Var d + 2 b Cov(a, d) + b^2 Var a.
        spread = variance[:n_items, steps] + 2 * b * with_slope[:, steps] + b**2 * with_slope[:, :1]
        se, se_b = np.sqrt(variance), np.sqrt(spread) / np.abs(a)[:, None]
        se_c = np.where(layout.guesses, c * (1 - c) * se[:n_items, layout.guessing_slot], np.nan)
        return tuple(
            StandardErrors(
                se[:n_items, 0][used],
                se_b[used, : layout.n_categories[used].max() - 1],
                se_c[used],
                float(se[n_items + group, 1]),
                float(sd[group] * se[n_items + group, 0]),
            )
            for group, used in enumerate(layout.used)
        )

    def draw(self, rng: np.random.Generator, n: int) -> list[tuple[Group, ...]]:
        """Versions of `groups` from the estimates' large-sample normal distribution."""
        root = np.linalg.cholesky(self.covariance)
        return [self._moved(change) for change in rng.standard_normal((n, len(root))) @ root.T]

    def delta_se(self, statistic: Statistic) -> FloatArray:
        """Standard errors of `statistic(groups)`, which is called once for each parameter."""
        gradient = self._gradient(statistic)
        return np.asarray(np.sqrt(np.vecdot(gradient @ self.covariance, gradient)))

    def influence(self, statistic: Statistic) -> FloatArray:
        """How far one more person would move `statistic(groups)`, for each pattern of the sample.

        The pattern is the last axis. Influences of several fits to one sample can be added.
        """
        changes = self._gradient(statistic) @ self.covariance
        directions = np.zeros((changes[..., 0].size, *self._estimated.shape))
        directions[:, self._estimated] = changes.reshape(len(directions), -1)
        slopes = pattern_slopes(self.layout, self.optimum.values, self.optimum.nodes, directions)
        return slopes.T.reshape(*changes.shape[:-1], -1)

    def freeing(self, freed: BoolArray) -> "Calibration":
        """Fit the same sample again, from these estimates, with other items differing by group."""
        return self._refitted(ParameterLayout(self.layout.sample, freed, self.layout.flexible))

    def configural(self) -> "Calibration":
        """The model in which the groups share nothing: each has its own items and its own scale."""
        sample = self.layout.sample
        freed = np.ones(len(sample.names), dtype=bool)
        return self._refitted(ParameterLayout(sample, freed, self.layout.flexible, configural=True))

    def with_latent(self, latent: str) -> "Calibration":
        """The same model with another distribution of ability, named as `calibrate` takes it."""
        if latent not in LATENTS:
            raise InputError(
                f'"{latent}" is no distribution of ability. {suggest(latent, LATENTS)}'
            )
        if latent == "auto":
            normal, flexible = self.with_latent("normal"), self.with_latent("flexible")
            return flexible if _calls_for(flexible, normal) else normal
        if (latent == "flexible") == self.layout.flexible:
            return self
        old = self.layout
        return self._refitted(
            ParameterLayout(old.sample, old.freed, latent == "flexible", old.configural)
        )

    def warn_of_runaways(self) -> None:
        if not self.converged:
            warnings.warn(" ".join(self.runaways), ConvergenceWarning, stacklevel=3)

    @property
    def _estimated(self) -> BoolArray:
        """A value at its limit has no standard error, and the others' are conditional on it."""
        return self.layout.free & ~self.layout.ran_away(self.optimum.values)

    def _gradient(self, statistic: Statistic) -> FloatArray:
        """By forward differences, with the parameter as the last axis."""
        steps = 1e-5 * np.sqrt(self.covariance.diagonal())
        centre = np.asarray(statistic(self.groups), dtype=float)
        moved = [np.asarray(statistic(self._moved(change))) - centre for change in np.diag(steps)]
        return np.asarray(np.stack(moved, axis=-1) / steps)

    def _refitted(self, layout: ParameterLayout) -> "Calibration":
        start = layout.start_from(self.layout, self.optimum.values)
        return Calibration(layout, maximise(layout, start, self.optimum.nodes))

    def _moved(self, change: FloatArray) -> tuple[Group, ...]:
        """Gaps between graded thresholds move on the log scale, so that they stay in order."""
        layout, old = self.layout, self.optimum.values
        moves = np.zeros(old.shape)
        moves[self._estimated] = change
        new = old + moves
        for step in range(2, layout.n_steps + 1):
            graded = np.flatnonzero(~layout.credit & (layout.n_categories > step))
            gap = old[graded, step - 1] - old[graded, step]
            growth = np.clip((moves[graded, step - 1] - moves[graded, step]) / gap, -10, 10)
            below = new[graded, step - 1] - old[graded, step - 1]
            new[graded, step] = old[graded, step] + below - gap * np.expm1(growth)
        return layout.groups(new)


def calibrate(
    responses: ArrayLike,
    model: str | Sequence[str],
    *,
    names: Sequence[str] | None = None,
    groups: Iterable[Hashable] | None = None,
    reference: Hashable = None,
    free: Iterable[str] = (),
    weights: ArrayLike | None = None,
    latent: str = "normal",
    categories: RaggedTable | None = None,
) -> Calibration:
    """Fit an item response model by marginal maximum likelihood (docs/methods.md).

    Parameters
    ----------
    responses
        Item scores with shape (person, item), NaN where not taken. An item's categories are the
        scores observed, which keep their values in the summed score.
    model
        One of `MODELS`, or one for each item.
    groups, reference
        Each person's group, and the one whose abilities are N(0, 1): by default the first in
        alphabetical order. With Rasch items, its SD is estimated too.
    free
        The items whose parameters differ by group. The rest are held equal.
    weights
        How many people each row stands for.
    latent
        The distribution of ability in each group: "normal", "flexible", or "auto" for a flexible
        one if the data call for it. Its mean and SD are as `reference` says, whatever its shape.
    categories
        The scores that the items offer: one list, or one for each. By default an item offers those
        of the commonest coding that holds its answers. `notes` names any that nobody chose, and
        `thresholds` keeps their places.

    Raises `ConvergenceError` if no maximum is found. If the maximum is at an infinite slope or
    the like, the result is not `converged` and a `ConvergenceWarning` is given.
    """
    sample = Sample.of(responses, model, names, groups, reference, weights, categories)
    freed = sample.mask(free)
    calibration = fit_invariant(sample)
    if freed.any() and len(sample.labels) > 1:
        calibration = calibration.freeing(freed)
    calibration = calibration.with_latent(latent)
    calibration.warn_of_runaways()
    return calibration


def fit_invariant(sample: Sample) -> Calibration:
    """The model with every item held equal across groups."""
    layout = ParameterLayout(sample, np.zeros(len(sample.names), dtype=bool))
    optimum = maximise(layout, layout.start())
    slopes = layout.split(optimum.values)[0]
    lean = np.sign(slopes).sum() or slopes.sum()  # most items' sign; their sizes settle a tie
    if "rasch" not in sample.models and lean < 0:
        # The mirror image fits as well, and there ability rises with most items' scores.
        optimum.values[: len(slopes), 0] *= -1
        optimum.values[len(slopes) + 1 :, 1] *= -1
        optimum = optimum._replace(nodes=-optimum.nodes[::-1])
    return Calibration(layout, optimum)


def _calls_for(flexible: Calibration, normal: Calibration) -> bool:
    """A likelihood-ratio test that allows for the prior on the heights.

    On normal data, twice the gain is a sum of chi-squares on 1 df, one for each direction in which
    the heights can move. Each counts as far as the data, and not the prior, settle that direction.
    """
    gain = 2 * (flexible.log_likelihood - normal.log_likelihood)
    is_height = flexible.layout.is_height[flexible._estimated]
    if gain > special.chdtri(is_height.sum(), _LEVEL_FOR_A_SHAPE):  # even if all count in full
        return True
    try:
        of_heights = flexible.covariance[np.ix_(is_height, is_height)]
    except ConvergenceError:  # the data cannot carry a shape
        return False
    unsettled = np.linalg.eigvalsh(of_heights) / HEIGHT_SD**2
    shares = np.clip(1 - unsettled**2, 1e-9, 1)
    scale = shares @ shares / shares.sum()  # Satterthwaite's approximation
    return bool(gain > scale * special.chdtri(shares.sum() / scale, _LEVEL_FOR_A_SHAPE))
