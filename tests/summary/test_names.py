"""Names that mean something to xarray, or to the results themselves."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, Study, measures
from simstudy.design.grid import RESERVED
from tests.support import mean_study


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    study = mean_study()
    study.method(lambda draw: {"estimate": draw[0]}, name="first")
    study.measure("mean", measures.mean())
    study.figure("none", "lines", "mean", select={"n": 9})  # saves drawing the defaults
    return study.run(4, seed=1, out=tmp_path_factory.mktemp("names"), workers=0)


@pytest.fixture(params=["summary", "saved", "replications", "frame"])
def data(request, results):
    if request.param == "saved":
        return simstudy.open(results.folder).summary
    if request.param == "frame":
        frame = results.replications.to_dataframe().reset_index()
        return simstudy.summarise(frame, method="method", by="n")
    return getattr(results, request.param)


def test_selecting_a_method_by_keyword_shows_the_form_that_works(data):
    array = next(iter(data.data_vars.values()))
    derived = [
        data, array, array.round(2), np.sqrt(abs(array)), 1 - array, array.mean("n"),
        array.sel(n=3), array.where(array > 0), xr.where(array > 0, array, 0), xr.merge([array]),
        xr.concat([data, data], "run"), array.groupby("n").mean(), data.to_dataarray(),
        xr.DataArray([1], {"n": [3]}) * array, data.compute(), copy.deepcopy(data),
        data.sel({"method": ["first", "average"]}), data.sortby("method"),
    ]  # fmt: skip
    for each in derived:
        for method in ("first", ["first"]):
            with pytest.raises(InputError, match=r'\.sel\(\{"method": \[?.first.\]?\}\)'):
                each.sel(method=method)
        assert each.sel({"method": "first"})["method"] == "first"
    with pytest.raises(InputError, match="Use a dict"):
        array.sel(n=3, method="first")


def test_xarrays_own_options_work_and_the_types_are_plain(data):
    assert data.sel(n=4.9, method="nearest")["n"] == 5
    assert "n" not in data.sel(n=3, drop=True).coords
    assert type(data) is xr.Dataset


def test_other_data_are_left_alone(results):
    assert results.summary
    foreign = xr.DataArray([1, 2], {"method": ["a", "b"]})
    xr.testing.assert_identical(foreign.sel(method="a"), foreign)


def test_levels_and_factors_called_as_xarrays_options():
    names = ["tolerance", "drop", "method"]
    index = pd.MultiIndex.from_product([[1e-6, 0.1], [0, 0.2], ["nearest", "mean"]], names=names)
    frame = index.to_frame(index=False).assign(estimate=1.0)
    summary = simstudy.summarise(frame, by=names[:2], method="method")
    for name, level in {"tolerance": 0.1, "drop": 0, "method": "nearest"}.items():
        with pytest.raises(InputError, match=rf'\.sel\(\{{"{name}"'):
            summary["mean"].sel(**{name: level})
    assert summary.sel({"drop": 0.19}, method="nearest", tolerance=0.1)["drop"] == 0.2


@pytest.mark.parametrize("name", RESERVED)
def test_a_reserved_name_is_refused_before_any_computing(name, quick):
    with pytest.raises(InputError, match="reserved"):
        Study("s", {name: [1, 2]})
    as_dimension, as_measure = mean_study(), mean_study()
    as_dimension.method(lambda draw: {"x": draw}, name="m", dims={"x": name})
    as_measure.measure(name, measures.mean())
    for study in [as_dimension] if name in ("value", "seconds") else [as_dimension, as_measure]:
        with pytest.raises(InputError, match=name):
            study.run(2, seed=1, out="out", workers=0)
    assert not (quick / "out").exists()


def test_names_that_only_a_column_has_can_still_be_used(quick):
    def fit(rng, error, warning, met, seconds):
        if met:
            raise ValueError("no fit")
        warnings.warn("slow", stacklevel=1)
        return {"error": rng.random(), "error_output": seconds}

    grid = {"error": ["normal"], "warning": [7], "met": [0, 1]}
    study = Study("s", grid, constants={"seconds": 30})
    study.method(fit)
    study.measure("source", measures.mean("error"))
    results = study.run(2, seed=1, out="out", workers=0)
    failure = results.failures.iloc[0]
    assert (failure["error"], failure["error_"]) == ("normal", "ValueError")
    assert results.warnings.iloc[0][["warning", "warning_"]].tolist() == [7, "UserWarning: slow"]
    assert results.replications["error_output"].max() == 30
    assert results.replications["error_output_output"].max() < 1
    frame = results.table("source", rows="met", criteria={"source": {"max": 1}}).frame
    assert (frame["met"].tolist(), frame["met_"][0]) == ([0, 1], True)


def test_a_measure_called_met_keeps_its_value(results):
    summary = results.summary.rename({f"mean{end}": f"met{end}" for end in ("", "_mcse", "_n")})
    table = simstudy.report.table(summary, "met", cell="{met} {met_}", criteria={"met": {"max": 9}})
    number, verdict = table.layout.rows[0][-1].split()
    assert (float(number), verdict) == (pytest.approx(summary["met"][0, 1], abs=0.5), "yes")
