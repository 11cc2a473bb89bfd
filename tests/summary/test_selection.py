"""Which replications a measure uses, against the same choice made directly on the arrays."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import simstudy
from simstudy import InputError, Study, measures

pytestmark = pytest.mark.usefixtures("quick")
N = 60


def run(study, replications=N):
    return study.run(replications, seed=1, out="out", workers=0)


def assert_close(found, expected):
    xr.testing.assert_allclose(found, expected.transpose(*found.dims), atol=1e-12)


def patchy_study(batch_size):
    """Three methods of two items, with gaps and flags of their own, and a truth with gaps."""
    study = Study("patchy", {"shift": [0, 1]}, batch_size=batch_size)
    lead = (batch_size,) if batch_size else ()

    def fit(rng, theta):
        estimate = np.where(rng.random(theta.shape) < 0.1, np.nan, rng.normal(np.nan_to_num(theta)))
        flags = {"converged": rng.random(lead) < 0.8, "stable": rng.random(theta.shape) < 0.7}
        return {"estimate": estimate, **flags}

    @study.step
    def theta(rng, shift):
        return np.where(rng.random((*lead, 2)) < 0.1, np.nan, rng.normal(shift, size=(*lead, 2)))

    study.step(lambda rng, shift: rng.random(lead) < 0.6, name="chosen")
    for name in "abc":
        study.method(fit, name=name, dims={"estimate": "item", "stable": "item"})
    return study


@pytest.mark.parametrize(
    ("where", "batch_size"), [(None, None), ("converged", 25), ("stable", None), ("chosen", 25)]
)
def test_every_mixture_of_where_common_over_and_pairs(where, batch_size):
    study = patchy_study(batch_size)
    kinds = {
        "bias": measures.bias(truth="theta"),
        "mean": measures.mean(),
        "own": measures.custom(lambda estimate: estimate.max()),
        "gap": measures.difference(measures.mse(truth="theta"), reference="a"),
        "gain": measures.relative_precision(reference="a"),
        "against": measures.bias(truth="a"),
    }
    mixtures = [(common, over) for common in (False, True) for over in ((), ("item",))]
    for common, over in mixtures:
        for kind, measure in kinds.items():
            study.measure(
                f"{kind}{common}{len(over)}", measure, where=where, common=common, over=over
            )
    results = run(study)
    summary, data = results.summary, results.replications.load()

    def of_a(values):
        return values.sel({"method": "a"}, drop=True)

    def expected(kind, x, common, over):
        x = x.where(data["theta"].notnull()) if kind in ("bias", "gap") else x
        x = x.where(x.notnull().all("method")) if common else x
        x = x.where(of_a(x).notnull()) if kind in ("gap", "gain", "against") else x
        used, error = x.notnull().any(over).sum("replication"), x - data["theta"]
        if kind == "own":
            return x.max([*over, "replication"]), used
        if kind == "gain":
            variances = of_a(x).where(x.notnull()).var("replication"), x.var("replication")
            return None if over else 100 * (variances[0] / variances[1] - 1), used
        scores = {"bias": error, "mean": x, "gap": error**2 - of_a(error) ** 2}
        score = scores.get(kind, x - of_a(x))
        return (score.mean(over) if over else score).mean("replication"), used

    every = data["estimate"]
    flagged = every.where(data[where] == 1) if where else every
    for common, over in mixtures:
        for kind in kinds:
            name = f"{kind}{common}{len(over)}"
            value, used = expected(kind, flagged, common, over)
            assert_close(summary[f"{name}_n"], used)
            if value is not None:
                assert_close(summary[name], value)
            if where:
                usable = expected(kind, every, common, over)[1]
                assert_close(summary[f"{name}_left_out"], usable - used)


def twin_study(grid=None):
    """The same estimator twice, of which only "b" can fail to converge."""
    study = Study("twins", grid or {"k": [0]})
    study.step(lambda rng, k: rng.normal(), name="x")
    study.method(lambda x: {"estimate": x, "converged": True}, name="a")
    study.method(lambda x: {"estimate": x, "converged": x < 0}, name="b")
    return study


@pytest.mark.parametrize("normal", [False, True])
@pytest.mark.parametrize("reference", ["a", "b"])
def test_an_estimator_is_as_precise_as_itself(reference, normal):
    study = twin_study()
    gain = measures.relative_precision(reference=reference, normal=normal)
    study.measure("gain", gain, where="converged")
    assert (run(study).summary["gain"] == 0).all()


def test_a_note_says_how_many_were_left_out():
    study = twin_study({"k": [0, 2]})
    study.measure("mean", measures.mean(), where="converged")
    study.measure("both", measures.mean(), where="converged", common=True)
    study.measure("plain", measures.mean())
    results = run(study)
    lost = (results.replications["converged"] == 0).sum(["method", "replication"]).to_numpy()

    def note(measure, **select):
        return results.table(measure, select=select).layout.note

    assert f"leaves out {lost[1]} of {N} replications of b." in note("mean", k=2)
    assert f"{sum(lost)} of {2 * N} replications of b ({min(lost)} to {max(lost)}" in note("mean")
    assert "leaves out no whole replication" in note("mean", method="a")
    assert f"leaves out {lost[0]} of {N} replications of a." in note("both", k=0, method="a")
    assert "usable in every method" in note("both")
    assert "leaves out" not in note("plain")


def test_a_method_that_never_converges_is_named():
    study = twin_study()
    study.method(lambda x: {"estimate": x, "converged": False}, name="never")
    study.measure("mean", measures.mean(), where="converged")
    assert f"{N} of {N} replications of never" in run(study).table("mean").layout.note


def test_common_asks_nothing_of_a_method_where_it_does_not_apply():
    study = Study("s", {"k": [0, 1]})
    for name, terms, when in [
        ("full", "xz", None),
        ("small", "x", None),
        ("late", "xz", lambda k: k),
    ]:
        study.method(
            lambda rng, k, size: {"estimate": rng.normal(size=size)},
            name=name, bind={"size": len(terms)}, when=when,
            dims={"estimate": "term"}, coords={"term": list(terms)},
        )  # fmt: skip
    study.measure("mean", measures.mean(), common=True)
    assert (run(study).summary["mean_n"].sel({"method": "full"}) == N).all()


def test_a_method_that_draws_nothing():
    study = twin_study()
    study.method(lambda: {"estimate": 2, "converged": True}, name="exact")
    study.measure("mean", measures.mean(), where="converged")
    study.measure("both", measures.mean(), where="converged", common=True)
    summary = run(study).summary
    exact, b = (summary.sel({"method": name, "k": 0}) for name in ("exact", "b"))
    assert (exact["mean"], exact["mean_mcse"], exact["mean_n"]) == (2, 0, 1)
    assert (exact["both"], exact["both_mcse"], exact["both_n"]) == (2, 0, b["mean_n"])


@pytest.mark.parametrize("alpha", ["alpha", "level_step", 0.2])
def test_a_truth_leaves_alpha_alone(alpha):
    study = Study("s", {"alpha": [0.2]}, constants={"mu": 0.7})
    study.step(lambda alpha: alpha, name="level_step")
    study.method(lambda rng, level_step: {"p": rng.random()}, name="m")
    study.method(lambda: {"p": 0.5}, name="never")
    rate = measures.rejection_rate(alpha=alpha)
    study.measure("rate", rate, truth="mu")
    study.measure("gap", measures.difference(rate, reference="never"), truth=0.9)
    results = run(study)
    expected = (results.replications["p"] <= 0.2).mean("replication").compute()
    for summary in (results.summary, simstudy.open("out").summary):
        assert_close(summary["rate"], expected)
        assert_close(summary["gap"], expected)


def interval_study(**more):
    study = Study("s")
    study.step(lambda rng: rng.normal(0, 1.5), name="x")
    study.method(lambda x: {"estimate": x, "se": 1, "df": 3}, name="t")
    study.method(lambda x: {"estimate": x, "se": 1, **more}, name="z")
    return study


@pytest.mark.parametrize("more", [{}, {"df": None}])
@pytest.mark.parametrize("options", [{}, {"methods": ["t", "z"], "common": True}])
def test_a_method_without_df_has_normal_intervals_and_is_named(more, options):
    study = interval_study(**more)
    coverage = measures.coverage(df="df", truth=0)
    study.measure("coverage", coverage, **options)
    study.measure("gap", measures.difference(coverage, reference="z"), **options)
    results = run(study)
    size = abs(results.replications["estimate"][0].to_numpy())
    t, z = ((size <= each.ppf(0.975)).mean() for each in (stats.t(3), stats.norm))
    assert results.summary["coverage"].values.tolist() == pytest.approx([t, z])
    assert results.summary["gap"].values.tolist() == pytest.approx([t - z, 0])
    remark = 'method "z" has no df, so its intervals are normal.'
    assert results.remarks == [f"In coverage, gap: the {remark}"]
    assert remark in results.table("coverage").layout.note


def test_one_missing_df_costs_that_replication():
    study = interval_study()
    study.method(lambda x: {"estimate": x, "se": 1, "df": 3 if x > 0 else None}, name="some")
    study.measure("coverage", measures.coverage(df="df", truth=0))
    results = run(study)
    assert results.summary["coverage_n"][-1] == (results.replications["estimate"][0] > 0).sum()


def test_a_mistyped_df_is_refused():
    study = interval_study()
    study.measure("coverage", measures.coverage(df="dof", truth=0))
    with pytest.raises(InputError, match='needs the output "dof"'):
        run(study)


def test_a_method_that_lacks_an_output_or_the_flag_is_named():
    study = interval_study(converged=True)
    study.method(lambda x: {"estimate": x, "converged": True}, name="bare")
    study.method(lambda x: {"estimate": x, "se": None, "converged": True}, name="blank")
    study.method(lambda x: {"p": x}, name="unrelated")
    study.measure("coverage", measures.coverage(truth=0))
    study.measure("mean", measures.mean(), where="converged", common=True)
    results = run(study)
    assert results.remarks == [
        'In coverage: the method "bare" has no se, so it is left out.',
        'In coverage: the method "blank" has no se, so it is left out.',
        'In mean: the method "t" has no converged, so it is left out.',
    ]
    assert results.summary["mean_n"].values.tolist() == [0, N, N, N, 0]


def test_another_methods_lower_limit_is_not_taken_for_the_truth():
    def limits(rng):
        return {"estimate": (x := rng.normal()), "lower": x - 1, "upper": x + 1}

    def study_with(truth):
        study = Study("s")
        study.method(limits, name="full")
        study.measure("coverage", measures.coverage(lower="lower", upper="upper", truth=truth))
        return study

    with pytest.raises(InputError, match=r'truth="full\.estimate"'):
        run(study_with("full"))
    assert run(study_with("full.estimate")).summary["coverage"] == 1


def test_an_empty_list_of_methods_is_refused():
    with pytest.raises(InputError, match="methods= is empty"):
        Study("s").measure("mean", measures.mean(), methods=[])
