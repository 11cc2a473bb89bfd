import numpy as np
import pandas as pd
import pytest

from simstudy import InputError, summarise

RSIMSUM_NAMES = {
    "thetamean": "mean",
    "thetamedian": "median",
    "bias": "bias",
    "rbias": "relative_bias",
    "empse": "empirical_sd",
    "mse": "mse",
    "relprec": "relative_precision",
    "modelse": "model_se",
    "relerror": "relative_error",
    "cover": "coverage",
    "becover": "bias_eliminated_coverage",
    "power": "rejection_rate",
}
MI = {"estimate": "b", "truth": 0.5, "method": "method", "reference": "CC", "by": []}
RELHAZ = {
    "estimate": "theta",
    "truth": -0.5,
    "method": "model",
    "reference": "Cox",
    "by": ["n", "baseline"],
}


@pytest.mark.parametrize(
    ("name", "call"), [("MIsim", MI), ("MIsim_missing", MI), ("relhaz", RELHAZ)]
)
def test_matches_rsimsum_in_any_row_order(reference, name, call):
    frame = pd.read_csv(reference / "measures" / f"{name}_input.csv").sample(frac=1, random_state=1)
    summary = summarise(frame, se="se", replication="dataset", normal=True, **call)
    expected = pd.read_csv(reference / "measures" / f"{name}_expected_rsimsum.csv")
    for row in expected.to_dict("records"):
        cell = summary.sel({by: row[by] for by in call["by"]}).sel({"method": row[call["method"]]})
        if row["stat"] == "nsim":
            assert cell["bias_n"] == row["est"]
        elif measure := RSIMSUM_NAMES.get(row["stat"]):
            itself = measure == "relative_precision" and cell["method"] == call["reference"]
            tolerance = 1e-6 if itself else 1e-9
            assert float(cell[measure]) == pytest.approx(row["est"], abs=tolerance), row
            if not np.isnan(row["mcse"]):
                assert float(cell[f"{measure}_mcse"]) == pytest.approx(row["mcse"], abs=tolerance)


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "replication": [1, 2, 3, 3, 2, 1, 1, 2],
            "n": [10, 10, 10, 10, 10, 10, 20, 20],
            "method": list("aaabbbaa"),
            "estimate": [1.0, 2.0, 6.0, np.nan, 4.0, 2.0, 5.0, 7.0],
        }
    )


def test_methods_are_paired_by_replication(frame):
    summary = summarise(frame, method="method", by="n", reference="a")
    cell = summary.sel({"n": 10, "method": "b"})
    assert (cell["difference"], cell["difference_mcse"], cell["difference_n"]) == (1.5, 0.5, 2)
    assert summary["mean_n"].sel({"n": 20, "method": "b"}) == 0


def test_common_replications_ignore_a_method_that_does_not_apply(frame):
    summary = summarise(frame, method="method", by="n", common=True)
    assert summary["mean"].sel({"method": "a"}).values.tolist() == [1.5, 6.0]


def test_truth_may_be_a_column(frame):
    summary = summarise(frame, truth="n", method="method", by="n")
    assert summary["bias"].sel({"method": "a"}).values.tolist() == [-7.0, -14.0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"estimate": "estimat"}, 'Did you mean "estimate"'),
        ({"estimate": "method"}, "must hold numbers"),
        ({"by": "method"}, "method="),
        ({"method": "method", "common": True}, "occurs twice"),
        ({"method": "method", "by": "n", "reference": "c"}, "Choose from: a, b"),
    ],
)
def test_mistakes_are_named(frame, call, message):
    with pytest.raises(InputError, match=message):
        summarise(frame, **call)
