"""Measures of stored replications, against the same sums done directly on the arrays."""

import os
import shutil

import numpy as np
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, Study, measures
from simstudy.summary import estimates as summary_module
from tests.support import mean_study

pytestmark = pytest.mark.usefixtures("quick")


def item_study():
    study = Study("items", {"n_items": [2, 4], "noise": [0.5, 1.0]})
    options = {
        "dims": {"b": "item", "is_even": "item"},
        "coords": {"item": lambda n_items: range(1, n_items + 1)},
    }

    @study.step
    def items(rng, n_items):
        return {"b": rng.normal(size=n_items)}

    def estimate(rng, items, noise, fails):
        if rng.random() < fails:
            raise RuntimeError
        b = items["b"] + noise * rng.normal(size=len(items["b"]))
        return {"b": b, "is_even": np.arange(len(b)) % 2 == 1, "converged": rng.random() < 0.8}

    study.method(estimate, name="steady", bind={"fails": 0}, **options)
    study.method(estimate, name="shaky", bind={"fails": 0.3}, **options)
    study.measure("bias", measures.bias("b"), truth="items.b")
    study.measure("rmse", measures.rmse("b", truth="items.b"), over="item")
    study.measure("even", measures.mean("b"), where="is_even", over="item", methods=["steady"])
    study.measure("converged_mean", measures.mean("b"), where="converged")
    study.measure("common", measures.mean("b"), common=True)
    study.measure("gap", measures.difference("b", reference="steady"))
    study.measure("from_method", measures.bias("b"), truth="steady")
    study.measure("from_setting", measures.bias("b"), truth="noise")
    study.measure("scaled_range", lambda b, noise: np.ptp(b) / noise)
    return study


def test_each_way_of_choosing_and_pairing():
    results = item_study().run(40, seed=1, out="out", workers=0)
    summary, data = results.summary, results.replications.load()
    b, steady = data["b"], data["b"].sel({"method": "steady"}, drop=True)
    error = b - data["items.b"]
    expected = {
        "bias": error.mean("replication"),
        "bias_n": error.count("replication"),
        "rmse": np.sqrt((error**2).mean("item").mean("replication")),
        "even": b.where(data["is_even"] == 1)
        .mean("item")
        .mean("replication")
        .where(b["method"] == "steady"),
        "converged_mean": b.where(data["converged"] == 1).mean("replication"),
        "common": b.where(b.notnull().all("method")).mean("replication"),
        "gap": (b - steady).mean("replication"),
        "from_method": (b - steady).mean("replication"),
        "from_setting": (b - b["noise"]).mean("replication"),
        "scaled_range": (b.max("replication") - b.min("replication")) / b["noise"],
    }
    for name, values in expected.items():
        xr.testing.assert_allclose(summary[name], values.transpose(*summary[name].dims), atol=1e-12)


@pytest.mark.parametrize(("slice_size", "largest"), [(100, 10**6), (1, 100)])
def test_fault_8_summaries_are_the_same_however_little_is_read_at_once(
    monkeypatch, slice_size, largest
):
    whole = item_study().run(40, seed=1, out="out", workers=0).summary
    monkeypatch.setattr(summary_module, "_SLICE_SIZE", slice_size)
    monkeypatch.setattr(summary_module, "_LARGEST_SLICE", largest)
    sizes, read = [], summary_module.Stored.read

    def spy(*arguments):
        sizes.append((values := read(*arguments)).size)
        return values

    monkeypatch.setattr(summary_module.Stored, "read", spy)
    xr.testing.assert_identical(whole, item_study().run(40, seed=1, out="out", workers=0).summary)
    assert max(sizes) == 40 * 4  # One condition's items, which pooling needs together.


def test_fault_13_one_missing_se_costs_one_replication():
    study = Study("s")

    @study.method
    def fit(rng):
        return {"estimate": (x := rng.normal()), "se": None if x > 1.5 else 1.0}

    study.measure("coverage", measures.coverage(truth=0))
    results = study.run(50, seed=1, out="out", workers=0)
    n_missing = int(results.replications["se"].isnull().sum())
    assert n_missing > 0
    assert results.summary["coverage_n"].item() == 50 - n_missing
    assert np.isfinite(results.summary["coverage_mcse"].item())


def test_an_array_setting_can_be_the_truth():
    study = Study("s", constants={"beta": [1.0, 2.0]})
    study.method(lambda rng, beta: {"b": np.add(beta, [0.5, -1])}, name="m", dims={"b": "term"})
    study.measure("bias", measures.bias("b", truth="beta"))
    summary = study.run(3, seed=1, out="out", workers=0).summary
    assert summary["bias"].to_numpy().tolist() == [[0.5, -1]]


def test_replications_are_lazy_and_can_be_sliced_any_way():
    data = item_study().run(9, seed=1, out="out", workers=0).replications["b"]
    assert data.chunks is not None
    whole = data.to_numpy()
    for key in [np.s_[1, :, 0], np.s_[::-1, 1, :, 1:3, 2:8:3], np.s_[..., -1], np.s_[:0]]:
        np.testing.assert_array_equal(data[key], whole[key])


@pytest.mark.parametrize(
    ("measure", "options", "message"),
    [
        (measures.mean("estimat"), {}, 'no method returns. Did you mean "estimate"'),
        (measures.mean(), {"where": "converged"}, 'the output "converged"'),
        (measures.bias(), {}, "needs the true value"),
        (measures.bias(), {"truth": "mu"}, 'asks for "mu"'),
        (measures.mean(), {"methods": ["avrage"]}, 'Did you mean "average"'),
        (measures.mean(), {"over": "item"}, "no dimension"),
        (lambda estimate: estimate.median(), {}, r"test_summary.py, line \d+: AttributeError"),
        (lambda estimates: 0, {}, 'the output "estimates"'),
    ],
)
def test_mistakes_show_before_any_long_work(measure, options, message):
    study = mean_study()
    study.measure("m", measure, **options)
    with pytest.raises(InputError, match=message):
        study.run(50_000_000, seed=1, out="out", workers=0)


def test_custom_measures_come_from_the_saved_summary_or_ask_for_the_study(monkeypatch, quick):
    monkeypatch.undo()
    monkeypatch.chdir(quick)
    study = mean_study({"n": [3]})
    study.measure("top", lambda estimate: estimate.max())
    summary = study.run(10, seed=1, out="out", workers=0).summary
    xr.testing.assert_identical(simstudy.open("out").summary, summary)
    (quick / "out" / "summary.nc").unlink()
    with pytest.warns(UserWarning, match="need the study's code"):
        assert "top" not in simstudy.open("out").summary
    xr.testing.assert_identical(simstudy.open("out", study).summary, summary)
    with pytest.raises(InputError, match="not those of the folder"):
        simstudy.open("out", study.with_design(constants={"shift": 5}))


def test_a_saved_summary_does_not_outlive_its_store(monkeypatch, quick):
    monkeypatch.undo()
    monkeypatch.chdir(quick)
    study = Study("s")
    study.method(lambda: {"x": float(os.environ["OUTSIDE"])}, name="m")
    study.measure("mean", measures.mean("x"))
    for value in (1, 2):
        monkeypatch.setenv("OUTSIDE", str(value))
        assert study.run(seed=1, out="out", workers=0).summary["mean"].item() == value
        shutil.rmtree("out/store")
