"""Limited-information fit of a calibration: C2 (Cai & Monroe, 2014) and the indices built on it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt.calibration import Calibration
from simstudy.irt.likelihood import blocks
from simstudy.irt.marginal import Tables, tabulate

MOST_MOMENTS = 8200
"""C2 factors a square matrix of this side: half a gigabyte, reached at about 125 items."""
_FEWEST_COMPLETE = 50


@dataclass(frozen=True)
class ModelFit:
    """What cannot be computed is NaN, and `notes` say why."""

    c2: float = math.nan
    df: int = 0
    p: float = math.nan
    rmsea: float = math.nan
    rmsea_low: float = math.nan
    """With `rmsea_high`, a 90% interval."""
    rmsea_high: float = math.nan
    cfi: float = math.nan
    tli: float = math.nan
    srmsr: float = math.nan
    """Pooled over the groups, by their sizes."""
    srmsr_by_group: tuple[float, ...] = ()
    n: int = 0
    """The people used: those who answered all of their group's items."""
    notes: tuple[str, ...] = ()


class _Moments:
    """One group's category proportions, then its mean products of pairs of items."""

    def __init__(self, calibration: Calibration, tables: Tables, group: int) -> None:
        layout = calibration.layout
        self.columns = np.flatnonzero(layout.used[group] & ~layout.constant)
        self.group_column = len(layout.columns) + group
        members = layout.sample.group == group
        patterns = layout.patterns[np.ix_(members, self.columns)]
        complete = (patterns >= 0).all(axis=1)
        self.patterns = patterns[complete]
        self.frequency = layout.sample.frequency[members][complete]
        self.n = int(self.frequency.sum())

        self.tables = tables
        self.weights = tables.probabilities[0, self.group_column]
        self.item, step = np.nonzero(layout.tally[self.columns, 1:])
        self.category = step + 1
        self.left, self.right = np.triu_indices(len(self.columns), 1)
        self.size = len(self.item) + len(self.left)
        self.table = tables.probabilities[:, self.columns]
        self.values = np.arange(len(self.table), dtype=float)
        self.mean = np.tensordot(self.values, self.table, 1)
        self.variance = np.tensordot(self.values**2, self.table, 1) - self.mean**2

    def observed(self) -> tuple[FloatArray, FloatArray]:
        """Proportions laid out (category, item), and the mean products of all pairs."""
        proportions = np.zeros(self.table.shape[:2])
        products = np.zeros((len(self.columns),) * 2)
        for block in blocks(*self.patterns.shape):
            answers, share = self.patterns[block].astype(float), self.frequency[block] / self.n
            products += answers.T * share @ answers
            proportions += [share @ (answers == value) for value in self.values]
        return proportions, products

    def correlations(self) -> tuple[FloatArray, FloatArray]:
        """The pairs' observed and fitted correlations."""
        proportions, products = self.observed()
        fitted = self.mean * self.weights @ self.mean.T + np.diag(self.variance @ self.weights)
        return (
            self._correlate(self.values @ proportions, products),
            self._correlate(self.mean @ self.weights, fitted),
        )

    def whitened(self, free: np.ndarray) -> FloatArray:
        """The moments' derivatives, and last their residuals, in units of their sampling error."""
        given = np.vstack(
            [self.table[self.category, self.item], self.mean[self.left] * self.mean[self.right]]
        )
        proportions, products = self.observed()
        observed = np.r_[proportions[self.category, self.item], products[self.left, self.right]]
        residual = observed - given @ self.weights
        system = np.column_stack([self._derivatives(given)[:, free], residual])
        root = linalg.cholesky(self._covariance(given).T, overwrite_a=True, check_finite=False)
        solved = linalg.solve_triangular(root, system, trans="T", check_finite=False)
        return np.asarray(self.n**0.5 * solved)

    def _correlate(self, means: FloatArray, products: FloatArray) -> FloatArray:
        covariance = products - np.outer(means, means)
        sd = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
        return np.asarray(covariance[self.left, self.right] / (sd[self.left] * sd[self.right]))

    def _involving(self, item: int) -> tuple[IntArray, IntArray, FloatArray]:
        """The rows of an item's moments, its categories among them, and its partners' means."""
        own = np.flatnonzero(self.item == item)
        pairs = np.flatnonzero((self.left == item) | (self.right == item))
        partners = self.mean[self.left[pairs] + self.right[pairs] - item]
        return np.r_[own, len(self.item) + pairs], self.category[own], partners

    def _derivatives(self, given: FloatArray) -> FloatArray:
        scores = self.tables.scores
        derivatives = np.zeros((self.size, scores.shape[2], len(scores)))
        derivatives[:, self.group_column] = given * self.weights @ scores[:, 0, self.group_column].T
        for item, column in enumerate(self.columns):
            rows, categories, partners = self._involving(item)
            change = scores[:, :, column] * self.table[:, item] * self.weights
            derivatives[rows, column] = np.vstack(
                [change[:, categories].sum(axis=2).T, partners @ (self.values @ change).T]
            )
        return derivatives.reshape(self.size, -1)

    def _covariance(self, given: FloatArray) -> FloatArray:
        """Between abilities, plus within: there, two moments covary only through a shared item."""
        centred = (given - (given @ self.weights)[:, None]) * np.sqrt(self.weights)
        covariance: FloatArray = centred @ centred.T.copy()
        for item in range(len(self.columns)):
            rows, categories, partners = self._involving(item)
            p = self.table[categories, item]
            own = np.diag(p @ self.weights) - p * self.weights @ p.T
            cross = p * (categories[:, None] - self.mean[item]) * self.weights @ partners.T
            shared = partners * (self.variance[item] * self.weights) @ partners.T
            covariance[np.ix_(rows, rows)] += np.block([[own, cross], [cross.T, shared]])
        pairs = np.arange(len(self.item), self.size)
        both = self.variance * self.weights @ self.variance.T
        covariance[pairs, pairs] += both[self.left, self.right]
        return covariance


def model_fit(calibration: Calibration) -> ModelFit:
    """C2, which is M2 for binary items, with RMSEA, CFI, TLI and SRMSR (docs/methods.md)."""
    layout, optimum = calibration.layout, calibration.optimum
    tables = tabulate(layout, optimum.values, optimum.nodes)
    groups = [_Moments(calibration, tables, group) for group in range(len(layout.used))]
    sizes = np.array([group.n for group in groups])
    n = int(sizes.sum())
    if (sizes < np.minimum(layout.sample.sizes, _FEWEST_COMPLETE)).any():
        return ModelFit(notes=("Fit is not assessed: too few people answered every item.",))
    if not all(len(group.left) for group in groups):
        return ModelFit(notes=("Fit is not assessed: a group has no pair of items.",))
    notes = []
    if n < calibration.n_persons:
        notes.append(f"Fit is assessed on the {n} people who answered every item.")

    correlations = [group.correlations() for group in groups]
    squares = np.array([np.mean((observed - fitted) ** 2) for observed, fitted in correlations])
    srmsr, by_group = math.sqrt(sizes @ squares / n), tuple(np.sqrt(squares).tolist())

    def without_c2(reason: str) -> ModelFit:
        reasons = (*notes, f"C2 is not computed: {reason}.")
        return ModelFit(srmsr=srmsr, srmsr_by_group=by_group, n=n, notes=reasons)

    if max(group.size for group in groups) > MOST_MOMENTS:
        return without_c2("its matrix would be too large beyond about 125 items")
    df = sum(group.size for group in groups) - int(layout.free.sum())
    if df < 1:
        return without_c2("with so few items it has no degrees of freedom")
    try:
        system = np.vstack([group.whitened(layout.free.ravel()) for group in groups])
    except linalg.LinAlgError:
        return without_c2("the model makes some items almost copies of each other")
    # What is left of the residuals once any change of the parameters is allowed for.
    c2 = float(linalg.qr(system, mode="r")[0].diagonal()[-1] ** 2)

    # For independent items, C2 comes down to N times the sum of the squared correlations.
    null_c2 = float(sizes @ [observed @ observed for observed, _ in correlations])
    null_df = sum(len(group.left) for group in groups)
    misfit, null_misfit = max(c2 - df, 0), max(null_c2 - null_df, 0)
    rmsea, low, high = (
        math.sqrt(excess / (df * (n - 1)))
        for excess in (misfit, _noncentrality(c2, df, 0.95), _noncentrality(c2, df, 0.05))
    )
    return ModelFit(
        c2=c2,
        df=df,
        p=float(special.chdtrc(df, c2)),
        rmsea=rmsea,
        rmsea_low=low,
        rmsea_high=high,
        cfi=1 - misfit / max(null_misfit, misfit) if misfit else 1.0,
        tli=(null_c2 / null_df - c2 / df) / (null_c2 / null_df - 1) if null_misfit else math.nan,
        srmsr=srmsr,
        srmsr_by_group=by_group,
        n=n,
        notes=tuple(notes),
    )


def _noncentrality(statistic: float, df: int, below: float) -> float:
    """The noncentrality that puts this share of a chi-square under the statistic, or 0."""
    if special.chdtr(df, statistic) <= below:
        return 0.0
    return float(special.chndtrinc(statistic, df, below))
