"""How much of a measure's variation across the grid is due to each factor and interaction."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis.tidy import dimension_names, tidy
from simstudy.arrays import FloatArray, IntArray

REMAINDER = "higher-order interactions"
_NEGLIGIBLE = 1e-10  # as a share of the total sum of squares
_MOST_SWEEPS = 200


def variation(summary: xr.Dataset, measure: str, order: int = 3) -> pd.DataFrame:
    """Each term's share of the sum of squares between cells (eta squared), largest first.

    Interactions of up to `order` dimensions are listed. Where cells are missing the terms
    overlap, and each is credited with what it adds to those before it: main effects in the
    summary's order, then interactions. `attrs["noise"]` is the share that Monte Carlo error alone
    would be expected to produce.
    """
    cells = tidy(summary, [measure])
    cells = cells[np.isfinite(cells["value"])]
    coded = {
        name: pd.factorize(cells[name].cat.codes)[0] for name in dimension_names(summary, [measure])
    }
    sizes = {name: int(codes.max()) + 1 for name, codes in coded.items() if codes.any()}
    shares = {}
    noise = np.nan
    if cells["value"].max() > cells["value"].min():
        residuals = (cells["value"] - cells["value"].mean()).to_numpy(copy=True)
        total = _sum_of_squares(residuals)
        noise = float(np.nansum(np.square(cells["mcse"])) * (1 - 1 / len(cells)) / total)
        residuals /= np.sqrt(total)
        crossed = len(cells) == math.prod(sizes.values())
        fitted: list[IntArray] = []
        for size in range(1, order + 1):
            for term in combinations(sizes, size):
                groups = coded[term[0]]
                for name in term[1:]:
                    groups = pd.factorize(groups * sizes[name] + coded[name])[0]
                fitted = [groups, *([] if crossed else fitted)]
                shares[" × ".join(term)] = _remove_effects(residuals, fitted)
        if len(sizes) > order:
            shares[REMAINDER] = _sum_of_squares(residuals)
    ranked = sorted(shares.items(), key=lambda item: (item[0] == REMAINDER, -item[1]))
    frame = pd.DataFrame(ranked, columns=["source", "share"])
    frame.attrs["noise"] = noise
    return frame


def _remove_effects(residuals: FloatArray, terms: list[IntArray]) -> float:
    """Subtract the least-squares fit of the terms by backfitting; return what that explains."""
    before = left = _sum_of_squares(residuals)
    sizes = [np.bincount(groups) for groups in terms]
    for _ in range(_MOST_SWEEPS if len(terms) > 1 else 1):
        for groups, size in zip(terms, sizes, strict=True):
            residuals -= (np.bincount(groups, residuals) / size)[groups]
        previous, left = left, _sum_of_squares(residuals)
        if previous - left < _NEGLIGIBLE:
            break
    return max(before - left, 0.0)


def _sum_of_squares(values: FloatArray) -> float:
    return float(np.square(values).sum())
