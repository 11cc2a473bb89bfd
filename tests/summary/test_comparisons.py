"""Ranks, failures and times; and custom measures that are paired or keep their shape."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy import InputError, Study, measures
from simstudy.summary.evaluation import evaluate
from simstudy.summary.selection import Recorded, select


def run(study, replications, folder):
    """Without the figures, which take most of the time."""
    study.run(replications, seed=1, out=folder, workers=0, shard="1/1")
    return simstudy.open(folder, study)


def ranks_of(measure, values, **more):
    recorded = {
        k: Recorded({"estimate": each}, **{name: given[k] for name, given in more.items()})
        for k, each in enumerate(np.asarray(values, float))
    }
    return [each.arrays for _, each in select(measure, list(recorded), recorded)]


def test_ranks_are_scipys_with_failures_tied_last():
    values = np.random.default_rng(0).choice([0, 1, 2, np.inf, -np.inf, np.nan], (4, 1, 1, 500))
    values[..., 0] = np.nan
    for sign, measure in [(1, measures.rank()), (-1, measures.rank(highest_first=True))]:
        expected = stats.rankdata(np.nan_to_num(sign * values, nan=9, posinf=8, neginf=-8), axis=0)
        expected[:, np.isnan(values).all(axis=0)] = np.nan
        np.testing.assert_equal([each["estimate"] for each in ranks_of(measure, values)], expected)


def test_rounding_is_a_tie_and_what_is_not_run_is_no_failure():
    values = np.array([[0.1 + 0.2, 1, 1], [0.3, np.nan, np.nan], [0.4, 0, 0]])[:, None, None]
    done = np.array([[True] * 3, [True, False, True], [True] * 3])[:, None, None]
    applies = np.array([[True] * 3, [True, True, False], [True] * 3])[:, None, None]
    found = ranks_of(measures.rank(), values, done=done, applies=applies)
    expected = [[1.5, np.nan, 2], [1.5, np.nan, np.nan], [3, np.nan, 1]]
    np.testing.assert_equal([each["estimate"].ravel() for each in found], expected)


@pytest.mark.parametrize("pooled", [1, 3])
@pytest.mark.parametrize("paired", [False, True])
def test_se_of_a_rank_under_skew_ties_and_failures(pooled, paired):
    rng = np.random.default_rng(0)
    values = np.round(rng.lognormal(size=(3, 1000, 1, 200)) + rng.random((3, 1000, pooled, 200)))
    values[0][values[0] > 3] = np.nan
    measure = measures.difference(measures.rank(), reference=2) if paired else measures.rank()
    result = evaluate(measure, ranks_of(measure, values)[0])
    assert np.sqrt(np.mean(result.mcse**2)) / result.value.std() == pytest.approx(1, abs=0.1)


def test_ranks_failures_and_times_in_a_study(tmp_path):
    study = Study("race", {"n": [1, 2]}, constants={"mu": 1.0})
    study.step(lambda rng, n, mu: rng.normal(mu), name="x")

    def shaky(x):
        if x > 1.5:
            raise ValueError("too large")
        time.sleep(0.002)
        return {"estimate": x if x > 0 else np.nan}

    study.method(shaky)
    study.method(lambda x, mu: {"estimate": mu - 2 * (x - mu)}, name="wide")
    study.method(lambda mu: {"estimate": mu}, name="oracle", when=lambda n: n == 2)
    study.measure("rank", measures.rank(), truth="mu")
    study.measure("by_rmse", measures.rank(measures.rmse(truth="mu")))
    study.measure("common", measures.rank(), truth="mu", common=True)
    study.measure("failed", measures.failure_rate())
    study.measure("blank", measures.failure_rate("estimate"))
    study.measure("more", measures.difference(measures.failure_rate(), reference="wide"))
    study.measure("seconds", measures.seconds(), truth="mu")
    study.measure("median_time", measures.seconds(q=0.5))
    study.measure("slower", measures.difference(measures.seconds(), reference="wide"))
    study.measure("slowness", measures.rank(measures.seconds()), truth="mu")
    results = run(study, 60, tmp_path)
    summary = results.summary
    x = (3 - results.replications["estimate"].sel({"method": "wide"}).to_numpy()) / 2
    raised, blank = (x > 1.5).mean(axis=1), ((x > 1.5) | (x < 0)).mean(axis=1)
    own = summary.sel({"method": "shaky"})
    np.testing.assert_allclose(summary["rank"][0], [1 + blank[0], 2 - blank[0], np.nan])
    np.testing.assert_allclose(summary["rank"][1], [2 + blank[1], 3 - blank[1], 1])
    np.testing.assert_array_equal(summary["by_rmse"], summary["rank"])
    np.testing.assert_array_equal(summary["common"], [[1, 2, np.nan], [2, 3, 1]])
    np.testing.assert_allclose([own["failed"], own["more"], own["blank"]], [raised, raised, blank])
    np.testing.assert_allclose(own["failed_mcse"], np.sqrt(raised * (1 - raised) / 60))
    np.testing.assert_array_equal(summary["failed_n"], summary["n_done"])
    np.testing.assert_array_equal(summary["seconds_n"], summary["n_done"] - summary["n_failed"])
    np.testing.assert_array_equal(own["slower_n"], own["seconds_n"])
    assert (own[["seconds", "median_time"]].to_dataarray() > 0.0019).all()  # No sleep is short.
    assert np.isnan(summary["seconds_mcse"][1, 2])  # The oracle was timed once.
    np.testing.assert_allclose(summary["slowness"].sum("method"), [3, 6])
    assert not results.remarks


def test_a_flag_of_the_method_cannot_choose_among_its_failures():
    study = Study("s")
    study.method(lambda rng: {"ok": True}, name="m")
    study.measure("f", measures.failure_rate(), where="ok")
    with pytest.raises(InputError, match="would count no failure"):
        study.run(2, seed=1, workers=0)


def test_se_allows_for_a_batch_failing_as_a_whole(tmp_path):
    """Each of the 150 conditions is a repeat of one study, whose last batch is cut short."""
    study = Study("batches", {"repeat": range(150)}, batch_size=10)
    study.step(lambda rng, repeat, batch_size: rng.random((3, batch_size)), name="u")

    def fragile(u):
        if u[2, 0] < 0.3:
            raise ValueError("singular")
        return {"estimate": u[0]}

    study.method(fragile)
    study.method(lambda u: {"estimate": u[1] + 0.3}, name="steady")
    study.measure("failed", measures.failure_rate())
    study.measure("rank", measures.rank())
    study.measure("time", measures.seconds())
    results = run(study, 203, tmp_path)
    own = results.summary.sel({"method": "fragile"})
    np.testing.assert_array_equal(own["failed"], own["n_failed"] / 203)
    for name in ("failed", "rank"):
        ratio = np.sqrt((own[f"{name}_mcse"] ** 2).mean()) / own[name].std()
        assert ratio == pytest.approx(1, abs=0.15)  # The spread is known to 6%.

    times = pd.concat(map(pd.read_parquet, tmp_path.rglob("*.parquet")))
    times = times.query(
        """method == "steady" and settings == '{"repeat": 0}' and replication < 200"""
    )
    expected = (
        times.groupby(times["replication"] // 10)["seconds"].mean().sem() * (200 / 203) ** 0.5
    )
    assert results.summary["time_mcse"][0, 1] == pytest.approx(expected, rel=1e-4)


def test_se_of_a_custom_difference_is_the_spread_over_repeated_studies():
    rng = np.random.default_rng(0)
    own = rng.lognormal(size=(200, 1, 150))
    other = own * rng.uniform(0.7, 1.1, own.shape)
    other[rng.random(own.shape) < 0.2] = np.nan
    measure = measures.difference(lambda x: np.sqrt(x.sum() / len(x)), reference="r")
    result = evaluate(measure, {"x": own, "reference.x": other})
    paired = np.where(np.isnan(other), np.nan, own)
    roots = np.sqrt(np.nanmean([paired, other], axis=(2, 3)))
    np.testing.assert_allclose(result.value, roots[0] - roots[1])
    assert np.sqrt(np.mean(result.mcse**2)) / result.value.std() == pytest.approx(1, abs=0.15)


def test_differences_of_a_custom_measure_and_of_relative_precision(tmp_path):
    study = Study("scales", batch_size=100)
    study.step(lambda rng, batch_size: rng.gamma(2, size=(3, batch_size)), name="x")
    for k, name in enumerate("abc"):
        study.method(
            lambda x, k: {"estimate": x[k] + x[0], "reference": x[k]}, name=name, bind={"k": k}
        )
    every = {
        "own": measures.custom(lambda estimate, reference: estimate.mean() - reference.std()),
        "precision": measures.relative_precision(reference="a"),
    }
    for name, measure in every.items():
        study.measure(name, measure)
        study.measure(f"{name}_gap", measures.difference(measure, reference="b"))
    summary = run(study, 200, tmp_path).summary
    for name in every:
        np.testing.assert_allclose(summary[f"{name}_gap"], summary[name] - summary[name][1])
        assert summary[f"{name}_gap_mcse"][1] == 0
    assert summary["precision_gap_mcse"][0] == pytest.approx(summary["precision_mcse"][1].item())


def test_a_custom_measure_gets_each_conditions_own_shape(tmp_path):
    study = Study("shapes", {"p": [2, 3]})
    study.step(lambda p: np.arange(p, dtype=float), name="beta")

    def fit(rng, beta, p):
        estimate = beta + rng.normal(size=p)
        table = np.outer(estimate, [1, 10])
        table[0, 1] = np.nan  # never known
        table[1, 0] = np.nan if estimate[0] > 1 else table[1, 0]
        return {"b": estimate, "table": table, "scale": estimate[0]}

    terms = {"term": lambda p: ["c", "b", "a"][3 - p :]}
    study.method(fit, dims={"b": "term", "table": ("term", "column")}, coords=terms)
    study.method(lambda fit: {"b": fit["b"] + 1}, name="shifted", dims={"b": "term"}, coords=terms)

    def distance(b, truth, p):
        assert (b.shape[1:], truth.shape) == ((p,), (p,))
        return np.linalg.norm(b - truth, axis=1).mean()

    def corner(table, scale, p):
        assert (table.shape[1:], scale.ndim) == ((2, p), 1)
        return np.mean(table[:, 1, -1] * scale)

    norm = measures.custom(distance, truth="beta", dims="term")
    study.measure("norm", norm)
    study.measure("gap", measures.difference(norm, reference="fit"))
    study.measure("first", measures.custom(lambda b: b[:, 0].mean(), dims="term"))
    study.measure("corner", measures.custom(corner, dims=("column", "term")))
    results = run(study, 30, tmp_path)
    for p in (2, 3):
        own = results.summary.sel({"p": p, "method": "fit"})
        at = {"p": p, "method": "fit", "term": terms["term"](p)}
        b = results.replications["b"].sel(at).to_numpy().T
        assert own["norm"] == pytest.approx(distance(b, np.arange(p), p))
        assert own["first"] == pytest.approx(b[:, 0].mean())
        whole = b[b[:, 0] <= 1]
        assert own["corner_n"] == len(whole) < 30
        assert own["corner"] == pytest.approx(np.mean(10 * whole[:, -1] * whole[:, 0]))
    norms = results.summary["norm"].to_numpy()
    np.testing.assert_allclose(results.summary["gap"], norms - norms[:, :1])
