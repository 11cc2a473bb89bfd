"""A random-effects meta-regression whose sampling errors may be correlated.

    value = X β + lack of fit + Monte Carlo error

A cell's weight is 1 / (its Monte Carlo variance + τ²), where τ² is the variance of the lack of fit.
The SEs hold whether or not those weights are right: a coefficient's variance is its Monte Carlo
variance, plus what the residuals show beyond Monte Carlo error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray, IntArray

_NEGLIGIBLE, _ROUNDING = 1e-9, 1e-13
_MOST_ROUNDS = 20
_QUIETER = 2  # Wider groups have fewer degrees of freedom, so they must gain this much.


class Fit(NamedTuple):
    """The coefficients, with their SEs and degrees of freedom.

    Attributes
    ----------
    lack_of_fit
        τ, or NaN if the model has a coefficient for each cell.
    """

    estimate: FloatArray
    se: FloatArray
    df: FloatArray
    lack_of_fit: float


def independent_columns(x: FloatArray) -> tuple[list[int], FloatArray]:
    """The columns that those before them do not determine; and every column in terms of these."""
    sizes = np.linalg.norm(x, axis=0)
    unit = x / np.where(sizes > 0, sizes, 1)
    kept: list[int] = []
    basis = np.zeros((len(x), min(x.shape)))
    for k, column in enumerate(unit.T):
        rest, known = column, basis[:, : len(kept)]
        for _ in range(2):  # The second pass removes the rounding of the first.
            rest = rest - known @ (known.T @ rest)
        if (size := np.linalg.norm(rest)) > _NEGLIGIBLE:
            basis[:, len(kept)] = rest / size
            kept.append(k)
    multiples = np.linalg.lstsq(unit[:, kept], unit)[0]
    multiples[np.abs(multiples) < 1e-6] = 0
    return kept, multiples * sizes / sizes[kept, None]


def smoothed_variances(mcse: FloatArray, n: IntArray, predictors: FloatArray) -> FloatArray:
    """Monte Carlo variances for the weights, from a log-linear model of one replication's.

    A cell's own variance would not do. That of a rate or an RMSE rises and falls with the cell's
    error, so cells that came out low by chance would count for more.
    """
    each = n * np.square(mcse)
    known = np.isfinite(each)
    if not (each[known] > 0).any():
        return np.zeros(len(n))
    logs = np.log(np.maximum(each[known], each[each > 0].min()))
    x = np.column_stack([np.ones(len(n)), predictors])
    x /= np.maximum(np.abs(x).max(axis=0), np.finfo(float).tiny)
    fitted = np.exp(np.clip(x @ np.linalg.lstsq(x[known], logs)[0], logs.min(), logs.max()))
    return np.asarray(fitted * each[known].sum() / fitted[known].sum() / n)


def regress(
    x: FloatArray,
    values: FloatArray,
    errors: FloatArray,
    variances: FloatArray,
    *,
    units: IntArray,
    groupings: Sequence[Sequence[IntArray]],
    error_df: float,
) -> Fit:
    """Fit the model. The columns of `x` must be independent.

    Parameters
    ----------
    errors
        Shape (cell, part): `errors @ errors.T` is the covariance of the Monte Carlo errors.
    variances
        The Monte Carlo variances to weight by.
    units
        An id for each cell. Cells that only repeat each other share one.
    groupings
        Ways to group the cells whose lack of fit may be alike. For each coefficient, the one that
        gives the largest SE counts. Each is followed by wider groups that may stand in for it.
    error_df
        The degrees of freedom behind `errors`.
    """
    spread = _lack_of_fit(x, values, errors, variances, units)
    roots = _root_weights(variances, np.nan_to_num(spread))
    q, r = np.linalg.qr(roots[:, None] * x)
    to_coefficients = np.linalg.inv(r).T
    outcomes = roots[:, None] * np.column_stack([values, errors])
    projected = q.T @ outcomes
    coefficients = to_coefficients.T @ projected
    monte_carlo = np.square(coefficients[:, 1:]).sum(axis=1)
    residuals = outcomes - q @ projected

    total, df = np.full(x.shape[1], -1.0), np.zeros(x.shape[1])
    for groups in groupings:
        seen, expected, residual_df = _quietest(q, to_coefficients, residuals, groups)
        variance = monte_carlo + np.maximum(seen - expected, 0)
        # Satterthwaite's rule, for the share that the residuals decide and for the rest.
        share = np.minimum(seen / np.maximum(variance, np.finfo(float).tiny), 1)
        with np.errstate(divide="ignore"):
            own_df = 1 / (share**2 / residual_df + (1 - share) ** 2 / error_df)
        df = np.where(variance > total, own_df, df)
        total = np.maximum(variance, total)
    # An exact fit leaves rounding, which must not pass for a tiny but certain effect.
    noise = _ROUNDING * np.abs(values).max()
    estimate, se = (
        np.where(np.abs(each) * np.abs(x).max(axis=0) > noise, each, 0.0)
        for each in (coefficients[:, 0], np.sqrt(total))
    )
    return Fit(estimate, se, df, 0.0 if spread <= noise**2 else float(np.sqrt(spread)))


def _root_weights(variances: FloatArray, spread: float) -> FloatArray:
    total = variances + spread
    return np.asarray(total**-0.5) if total.all() else np.ones(len(total))


def _lack_of_fit(
    x: FloatArray, values: FloatArray, errors: FloatArray, variances: FloatArray, units: IntArray
) -> float:
    """Paule and Mandel's τ², at which the weighted residuals are as large as expected."""
    roots, spread = np.ones(len(x)), np.inf
    squares = np.square(errors).sum(axis=1)
    for _ in range(_MOST_ROUNDS):
        q, _r = np.linalg.qr(roots[:, None] * x)
        seen = np.square(roots * values - q @ (q.T @ (roots * values))).sum()
        basis = roots[:, None] * q
        from_errors = np.square(roots) @ squares - np.square(basis.T @ errors).sum()
        whole = np.square(roots).sum()
        per_spread = whole - np.square(sums_by(basis, units)).sum()
        if per_spread <= _NEGLIGIBLE * whole and np.isinf(spread):
            return np.nan
        previous, spread = spread, max((seen - from_errors) / per_spread, 0.0)
        if abs(spread - previous) <= 1e-6 * (spread + variances.min()):
            break
        roots = _root_weights(variances, spread)
    return float(spread)


def _quietest(
    q: FloatArray, to_coefficients: FloatArray, residuals: FloatArray, nested: Sequence[IntArray]
) -> FloatArray:
    """For each coefficient, the `_sandwich` of the groups in which Monte Carlo error hides least.

    Where levels share their data, most of that error cancels in their contrast. It cancels in the
    residuals too, but only within a group that holds all those levels.
    """
    best = _sandwich(q, to_coefficients, residuals, nested[0])
    noise, whole = best[1] / np.sqrt(best[2]) / _QUIETER, best[3].copy()
    for groups in nested[1:]:
        _, expected, df, shown = wider = _sandwich(q, to_coefficients, residuals, groups)
        # A group that decides a coefficient alone shows nothing of its lack of fit.
        is_better = (expected / np.sqrt(df) < noise) & (shown > 0.99 * whole)
        best[:, is_better] = wider[:, is_better]
        noise[is_better] = (expected / np.sqrt(df))[is_better]
    return best[:3]


def _sandwich(
    q: FloatArray, to_coefficients: FloatArray, residuals: FloatArray, groups: IntArray
) -> FloatArray:
    """Bell and McCaffrey's cluster-robust variances, shaped (4, term).

    The rows are the variance from the residuals themselves, which are the first column; what Monte
    Carlo error alone would make it; its degrees of freedom; and what errors of variance 1 would.
    """
    n_terms = q.shape[1]
    seen, expected, trace, square = np.zeros((4, n_terms))
    overlap = np.zeros((n_terms, n_terms, n_terms))
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        every = order[starts[sizes == size, None] + np.arange(size)]
        n_batches = -(-len(every) * n_terms * max(n_terms, size) // 2_000_000)
        for rows in np.array_split(every, min(n_batches, len(every))):
            # Residuals are too small where a group has leverage, so its loadings are raised.
            u, s, vt = np.linalg.svd(q[rows], full_matrices=False)
            left = np.where(1 - s**2 > 1e-7, 1 - s**2, np.inf)
            loadings = (u * (s / np.sqrt(left))[:, None]) @ vt @ to_coefficients
            own = residuals[rows]
            seen += np.square(np.einsum("gct,gc->gt", loadings, own[..., 0])).sum(axis=0)
            expected += _sum_of_squares(loadings, own[..., 1:])
            lengths = np.square(loadings).sum(axis=1)
            fitted = loadings.mT @ q[rows]  # (group, term, basis vector)
            lost = np.square(fitted).sum(axis=2)
            trace += (lengths - lost).sum(axis=0)
            square += (lengths * (lengths - 2 * lost)).sum(axis=0)
            overlap += fitted.transpose(1, 2, 0) @ fitted.transpose(1, 0, 2)
    square += np.square(overlap).sum(axis=(1, 2))
    df = np.divide(trace**2, square, out=np.ones(n_terms), where=square > 0)
    return np.array([seen, expected, np.maximum(df, 1), trace])


def _sum_of_squares(loadings: FloatArray, errors: FloatArray) -> FloatArray:
    """Of `loadings.mT @ errors`, for each term, by way of the smaller product."""
    if loadings.shape[1] < loadings.shape[2]:
        return np.asarray((loadings * (errors @ errors.mT @ loadings)).sum(axis=(0, 1)))
    return np.asarray(np.square(loadings.mT @ errors).sum(axis=(0, 2)))


def sums_by(values: FloatArray, ids: IntArray) -> FloatArray:
    sums = np.zeros((ids.max() + 1, *values.shape[1:]))
    np.add.at(sums, ids, values)
    return sums
