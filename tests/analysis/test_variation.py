import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from simstudy.analysis.variation import variation


def summary_of(values):
    dims = ["a", "b", "method"]
    return xr.Dataset(
        {
            "y": (dims, values),
            "y_mcse": (dims, 0 * values + 1),
            "y_n": (dims, 9 * ~np.isnan(values)),
        },
        {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)},
        {"factors": json.dumps(dims[:2])},
    )


def test_shares_of_a_known_surface():
    a, b, _ = np.meshgrid([-1.0, 1], [-1.0, 1], [0, 1], indexing="ij")
    shares = variation(summary_of(7 + 3 * a + 2 * a * b + b), "y")
    assert shares["source"][:3].tolist() == ["a", "a × b", "b"]
    np.testing.assert_allclose(shares["share"], [9 / 14, 4 / 14, 1 / 14, 0, 0, 0, 0], atol=1e-12)
    assert shares.attrs["noise"] == pytest.approx(7 / (8 * 14))


def test_with_excluded_cells_shares_are_sequential_least_squares():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4, 5, 3)) + np.arange(4)[:, None, None]
    values[rng.random(values.shape) < 0.25] = np.nan
    summary = summary_of(values)
    cells = summary["y"].to_dataframe().dropna().reset_index()
    y, design, left = cells["y"] - cells["y"].mean(), [], [1.0]
    terms = ["a", "b", "method", "a × b", "a × method", "b × method"]
    for term in terms:
        design.append(pd.get_dummies(cells.groupby(term.split(" × ")).ngroup()).to_numpy(float))
        fitted = np.hstack(design) @ np.linalg.lstsq(np.hstack(design), y)[0]
        left.append(np.square(y - fitted).sum() / np.square(y).sum())
    shares = variation(summary, "y", order=2).set_index("source")["share"]
    np.testing.assert_allclose(shares[terms], -np.diff(left), atol=1e-8)
    assert shares["higher-order interactions"] == pytest.approx(left[-1])


def test_a_constant_has_no_sources():
    assert variation(summary_of(np.full((2, 2, 2), 0.1)), "y").empty
