"""Limited-information fit of a calibration: C2 (Cai & Monroe, 2014) and the indices built on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from simstudy.arrays import FloatArray
from simstudy.irt.calibration import Calibration
from simstudy.irt.calibration.moments import (
    MOST_MOMENTS,
    Moments,
    allowed_for,
    group_moments,
    pooled_keys,
    pooled_residuals,
)

_BEYOND_DOUBT = 0.999


@dataclass(frozen=True)
class ModelFit:
    """What cannot be computed is NaN, and `notes` say why."""

    c2: float = math.nan
    df: int = 0
    p: float = math.nan
    rmsea: float = math.nan
    """Like `srmsr`, it is for the whole sample, however that is divided into groups."""
    rmsea_low: float = math.nan
    """With `rmsea_high`, a 90% interval."""
    rmsea_high: float = math.nan
    cfi: float = math.nan
    tli: float = math.nan
    srmsr: float = math.nan
    srmsr_by_group: tuple[float, ...] = ()
    n: int = 0
    """The people used: those who answered all of their group's items."""
    notes: tuple[str, ...] = ()


def model_fit(calibration: Calibration) -> ModelFit:
    """C2, which is M2 for binary items, with RMSEA, CFI, TLI and SRMSR (docs/methods.md)."""
    every_group = group_moments(calibration)
    if not every_group:
        reason = "too few people answered every item, or they are unlike the rest"
        return ModelFit(notes=(f"Fit is not assessed: {reason}.",))
    if not all(len(group.left) for group in every_group):
        return ModelFit(notes=("Fit is not assessed: a group has no pair of items.",))
    groups = [group for group in every_group if group.n]
    n, notes = round(sum(group.n for group in groups)), []
    if n < calibration.n_persons:
        notes.append(f"Fit is assessed on the {n} people who answered every item.")
    by_group = tuple(_srmsr([group]) if group.n else math.nan for group in every_group)
    fit = ModelFit(srmsr=_srmsr(groups), srmsr_by_group=by_group, n=n, notes=tuple(notes))

    def without_c2(reason: str) -> ModelFit:
        return replace(fit, notes=(*notes, f"C2 is not computed: {reason}."))

    if len(pooled_keys(groups)) > MOST_MOMENTS:
        return without_c2("its matrix would be too large beyond about 125 items")
    try:
        c2, df = _stacked_c2(groups)
        pooled_c2, pooled_df = _pooled_c2(groups) if len(groups) > 1 else (c2, df)
    except linalg.LinAlgError:
        return without_c2("the model makes some items almost copies of each other")
    if df < 1:
        return without_c2("with so few items it has no degrees of freedom")
    fit = replace(fit, c2=c2, df=df, p=float(special.chdtrc(df, c2)))
    if pooled_df < 1:
        return replace(fit, notes=(*notes, "There are too few items for an RMSEA."))

    # More groups bring more degrees of freedom, which would dilute the same misfit, and more
    # noise. So what the groups share counts in full, and what differs as far as it is certain.
    differing = _noncentrality(c2 - pooled_c2, df - pooled_df, _BEYOND_DOUBT)
    # An upper limit has to allow for all of it.
    most_differing = _noncentrality(c2 - pooled_c2, df - pooled_df, 0.05) if differing else 0.0
    noncentralities = (
        max(pooled_c2 - pooled_df, 0) + differing,
        _noncentrality(pooled_c2, pooled_df, 0.95) + differing,
        _noncentrality(pooled_c2, pooled_df, 0.05) + most_differing,
    )
    rmsea, low, high = (math.sqrt(each / (pooled_df * (n - 1))) for each in noncentralities)

    # For independent items, C2 comes down to N times the sum of the squared correlations.
    null_c2 = sum(group.n * np.square(_correlations([group])[0]).sum() for group in groups)
    null_misfit = max(float(null_c2) - sum(len(group.left) for group in groups), 0)
    misfit, n_pairs = max(c2 - df, 0), int((pooled_keys(groups) >= 0).sum())
    cfi = 1 - misfit / max(null_misfit, misfit) if misfit else 1.0
    tli = 1 - ((c2 - df) / pooled_df) / (null_misfit / n_pairs) if null_misfit else math.nan
    return replace(fit, rmsea=rmsea, rmsea_low=low, rmsea_high=high, cfi=cfi, tli=tli)


def _stacked_c2(groups: Sequence[Moments]) -> tuple[float, int]:
    """C2 over every group's own moments, and its degrees of freedom."""
    layout = groups[0].layout
    concerned = np.zeros(len(layout.free), dtype=bool)
    for group in groups:
        concerned[[*group.columns, group.group_column]] = True
    free = (allowed_for(layout) & concerned[:, None]).ravel()
    systems = []
    for group in groups:
        residuals = group.residuals()
        systems.append(residuals._replace(derivatives=residuals.derivatives[:, free]).whitened())
    return _unexplained(np.vstack(systems)), sum(group.size for group in groups) - int(free.sum())


def _pooled_c2(groups: Sequence[Moments]) -> tuple[float, int]:
    """C2 over the moments of all groups together, and its degrees of freedom."""
    residuals = pooled_residuals(groups)
    return _unexplained(residuals.whitened()), residuals.df


def _unexplained(system: FloatArray) -> float:
    """What is left of the residuals once any change of the parameters is allowed for."""
    return float(linalg.qr(system, mode="r")[0].diagonal()[-1] ** 2)


def _correlations(groups: Sequence[Moments]) -> FloatArray:
    """Each pair of items' observed and fitted correlations, within the groups that took both."""
    layout = groups[0].layout
    products, squares = np.zeros((2, 2, *[len(layout.sample.names)] * 2))
    for group in groups:
        items, covariances = layout.item[group.columns], group.n * group.item_covariances()
        products[:, items[:, None], items] += covariances
        squares[:, items[:, None], items] += covariances.diagonal(axis1=1, axis2=2)[:, :, None]
    scale = np.sqrt(np.maximum(squares * squares.transpose(0, 2, 1), 1e-12))
    return np.asarray((products / scale)[:, np.triu(squares[1] > 0, 1)])


def _srmsr(groups: Sequence[Moments]) -> float:
    observed, fitted = _correlations(groups)
    return math.sqrt(np.mean((observed - fitted) ** 2))


def _noncentrality(statistic: float, df: int, below: float) -> float:
    """The noncentrality that puts this share of a chi-square under the statistic, or 0."""
    if df < 1 or special.chdtr(df, max(statistic, 0)) <= below:
        return 0.0
    return float(special.chndtrinc(statistic, df, below))
