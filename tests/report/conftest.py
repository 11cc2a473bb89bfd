import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from simstudy import measures
from simstudy.report.outputs import RunOutputs
from simstudy.summary.measure import TIMINGS


def build_summary(factors, methods=("old", "new"), **measures_by_name):
    """A finished run of 100 replications. Each measure is a function of the coordinates."""
    summary = xr.Dataset(coords={**factors, "method": list(methods)})
    summary.attrs["factors"] = json.dumps(list(factors))
    dims = [*factors, "method"]
    zero = xr.DataArray(np.zeros([summary.sizes[dim] for dim in dims]), summary.coords, dims)
    for name, function in measures_by_name.items():
        summary[name] = value = zero + function(summary)
        summary[f"{name}_mcse"] = 0 * value + 0.002
        summary[f"{name}_n"] = 100 * value.notnull()
    summary["n_failed"] = summary["n_warned"] = zero.astype(int)
    summary["n_done"] = summary["n_planned"] = zero.astype(int) + 100
    summary[TIMINGS] = zero + 0.001
    return summary.copy(deep=True)


@pytest.fixture
def make_summary():
    return build_summary


@pytest.fixture
def summary():
    """The cell n = 10, shape = "skewed" is excluded."""

    def included(s):
        return xr.where((s["n"] == 10) & (s["shape"] == "skewed"), np.nan, 1)

    return build_summary(
        {"n": [10, 20, 50], "shape": ["normal", "skewed"]},
        bias=lambda s: included(s) * xr.where(s["method"] == "old", -1 / s["n"], 0.5 / s["n"]),
        coverage=lambda s: included(s) * (0.95 - (s["method"] == "old") / s["n"]),
    )


@pytest.fixture
def cases(summary):
    """The same results as a list of explicit cases."""
    stacked = summary.stack(condition=["n", "shape"]).reset_index("condition")
    return stacked.isel(condition=[5, 0, 2, 3, 4]).transpose("condition", "method")


@pytest.fixture
def make_run():
    def make(summary, tables=(), figures=(), **changes):
        fields = {
            "name": "trial",
            "measures": {"bias": measures.bias(truth=0), "coverage": measures.coverage(truth=0)},
            "failures": pd.DataFrame(columns=["method", "kind", "error", "message", "count"]),
            "design": {"n": "10, 20, 50"},
            "provenance": {"seed": "1", "source": "assert 1 < 2"},
        }
        return RunOutputs(summary=summary, tables=tables, figures=figures, **fields | changes)

    return make
