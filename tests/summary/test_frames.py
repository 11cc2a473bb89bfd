import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy import InputError, report, summarise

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
        ({"estimate": "method", "se": "n"}, "must hold numbers"),
        ({"by": "method"}, "method="),
        ({"by": "mean"}, 'cannot be called "mean"'),
        ({"lower": "estimate"}, "both lower= and upper="),
        ({"df": "n"}, "se="),
        ({"se": "n", "df": 9}, "name of a column"),
        ({"p": "pvalue"}, 'no column "pvalue"'),
        ({"method": "method", "common": True}, "occurs twice"),
        ({"method": "method", "by": "n", "reference": "c"}, "Choose from: a, b"),
    ],
)
def test_mistakes_are_named(frame, call, message):
    with pytest.raises(InputError, match=message):
        summarise(frame.assign(mean=0), **call)


def test_relative_precision_uses_pairs():
    x = np.random.default_rng(0).normal(size=50)
    frame = pd.DataFrame({"a": np.where(x < 0, x, np.nan), "b": x, "replication": range(50)})
    frame = frame.melt("replication", var_name="method", value_name="estimate")
    for reference in "ab":
        summary = summarise(frame, method="method", reference=reference)
        other = summary.drop_sel(method=reference)
        assert (other["relative_precision"], other["relative_precision_n"]) == (0, (x < 0).sum())


@pytest.fixture
def tests():
    """One-sample t-tests of five values, and z-tests of the same."""
    samples = np.random.default_rng(0).normal(0.5, size=(200, 5))
    test = stats.ttest_1samp(samples, 0, axis=1)
    low, high = test.confidence_interval(0.9)
    t = {"estimate": samples.mean(axis=1), "se": stats.sem(samples, axis=1), "method": "t"}
    z = t | {"method": "z"}
    t |= {"df": 4, "low": low, "high": high, "pvalue": test.pvalue}
    return pd.concat([pd.DataFrame(t), pd.DataFrame(z)])


@pytest.mark.parametrize(
    "columns", [{"se": "se", "df": "df"}, {"lower": "low", "upper": "high"}, {"p": "pvalue"}]
)
def test_df_limits_and_p_values_give_the_t_test(tests, columns):
    t = tests[tests["method"] == "t"]
    if "se" not in columns:
        t = t.drop(columns="estimate")
    summary = summarise(t, truth=0.5, level=0.9, **columns)
    assert summary["rejection_rate"].item() == pytest.approx((t["pvalue"] <= 0.1).mean())
    if "p" not in columns:
        assert summary["coverage"] == ((t["low"] <= 0.5) & (t["high"] >= 0.5)).mean()
        assert summary["interval_width"].item() == pytest.approx((t["high"] - t["low"]).mean())


def test_a_method_without_df_has_normal_intervals(tests):
    call = {"se": "se", "truth": 0.5, "method": "method"}
    with_df, without = summarise(tests, df="df", **call), summarise(tests, **call)
    assert with_df["coverage"][0] > with_df["coverage"][1] == without["coverage"][1]
    assert '"z" has no df' in report.table(with_df, "coverage").layout.note


def test_a_method_without_a_column_keeps_its_other_measures_and_is_named(tests):
    tests.loc[tests["method"] == "z", "se"] = np.nan
    with pytest.warns(UserWarning, match='"z" has no') as caught:
        summary = summarise(tests, se="se", p="pvalue", truth=0.5, method="method")
    assert 'In rejection_rate: the method "z" has no pvalue' in str(caught[-1].message)
    assert summary["bias_n"].values.tolist() == [200, 200]
    assert summary["coverage_n"].values.tolist() == [200, 0]


def test_a_p_value_at_alpha_rejects():
    frame = pd.DataFrame({"p": [0.1, 0.11, np.nan]})
    assert summarise(frame, p="p", level=0.9)["rejection_rate"] == 0.5


def test_conditions_may_number_their_replications_apart():
    frame = pd.DataFrame(
        {
            "n": [1, 1, 1, 1, 1, 2, 2, 2, 2],
            "method": [*"aabbb", *"abba"],
            "replication": [5, 90, 90, 7, 5, 1000, 7, 1000, 7],
            "estimate": [1.0, 2, 4, 50, 2, 10, 25, 13, 20],
        }
    )
    summary = summarise(frame, method="method", by="n", reference="a")
    assert summary["difference"].to_numpy().tolist() == [[0, 1.5], [0, 4]]
    assert summary["mean_n"].to_numpy().tolist() == [[2, 3], [2, 2]]
