"""Running only some methods, and varying a tuning parameter of one."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.text import Text

import simstudy
from simstudy import InputError, Study, measures
from simstudy.cli import main
from tests.support import assert_same, write

pytestmark = pytest.mark.usefixtures("quick")

THREE = """
import os

import numpy as np
import simstudy
from simstudy import measures

study = simstudy.Study("three", {"n": [4, 9]}, seed=1)

@study.step
def data(rng, n):
    return rng.normal(size=n)

@study.method
def average(data):
    return {"estimate": data.mean()}

@study.method
def median(data):
    return {"estimate": np.median(data)}

@study.method
def first(data):
    if "BROKEN" in os.environ:
        raise RuntimeError("no licence")
    return {"estimate": data[0], "extra": 1.0}

study.measure("bias", measures.bias(), truth=0)
study.measure("extra", measures.mean("extra"))
study.measure("against", measures.bias(), truth="first")
study.measure("by_path", measures.bias(), truth="first.estimate")
study.measure("gain", measures.difference(measures.bias(), reference="first"), truth=0)
"""
MENDED = THREE.replace('"extra": 1.0', '"extra": 2.0')


def done(results):
    return results.status.groupby("method")["n_done"].sum().to_dict()


def test_a_broken_method_is_left_out_and_added_later(rerun, monkeypatch):
    whole = rerun(THREE, out="whole")[0]
    monkeypatch.setenv("BROKEN", "1")
    with pytest.raises(InputError, match="add --methods average median"):
        rerun(THREE, out="failed")
    part, _, said = rerun(THREE, methods=["median", "average"])
    assert done(part) == {"average": 40, "median": 40, "first": 0}
    assert not part.finished
    assert part.failures.empty
    assert 'Not run, as asked: "first"' in said
    assert "time limit" not in said
    for name in ("against", "by_path", "gain"):
        assert f'"{name}" rests on "first"' in said
        assert part.summary[name].isnull().all()
    xr.testing.assert_equal(part.summary["bias"][:, :2], whole.summary["bias"][:, :2])

    monkeypatch.delenv("BROKEN")
    rest, n_computed, _ = rerun(THREE)
    assert n_computed == 80  # Of the method, and of its estimate as a truth.
    assert_same(rest, whole)
    xr.testing.assert_identical(rest.summary, whole.summary)


def test_stored_results_of_a_method_that_is_left_out_stay(rerun, monkeypatch):
    before = rerun(THREE)[0].summary.sel({"method": "first"})["bias"]
    monkeypatch.setenv("BROKEN", "1")
    results, n_computed, _ = rerun(THREE, 30, methods="average,median", redo="all")
    assert n_computed == 120
    assert done(results) == {"average": 60, "median": 60, "first": 40}
    xr.testing.assert_equal(results.summary.sel({"method": "first"})["bias"], before)
    with pytest.raises(InputError, match="leaves out"):
        rerun(THREE, methods="median", redo="method=first")


def test_clean_keeps_what_has_not_been_computed_again(rerun):
    rerun(THREE)
    assert 'A later run must recompute "first"' in rerun(MENDED, methods="median")[2]
    assert not simstudy.clean("out").files
    assert rerun(THREE)[1] == 0


def test_runs_of_different_methods_merge_though_one_was_mended_between(rerun):
    rerun(THREE, methods=["average", "median"], out="a")
    rerun(MENDED, methods="first", out="b")
    whole = rerun(MENDED)[0]
    for order in ("ab", "ba"):
        merged = simstudy.merge(list(order), order)
        assert merged.finished
        xr.testing.assert_identical(merged.summary, whole.summary)
    rerun(THREE, methods="first", out="c")
    with pytest.raises(InputError, match="other code"):
        simstudy.merge(["b", "c"], "bc")


def test_shards_of_some_methods_fit_those_of_the_rest(rerun, here):
    study = simstudy.load(write(here / "s.py", THREE))
    for shard, methods in [("1/2", "median"), ("2/2", None), ("1/2", "average|first")]:
        study.run(7, shard=shard, methods=methods, out="out", workers=0)
    assert_same("out", rerun(study, 7, out="whole")[0])


def test_mcse_is_met_by_the_chosen_methods_and_hides_nothing(rerun):
    target = {"replications": None, "mcse": {"bias": 0.04}}
    whole = rerun(THREE, out="whole", **target)[0]
    part = rerun(THREE, methods="average", **target)[0]
    assert done(part)["average"] < done(whole)["average"]
    assert (part.summary["bias_mcse"][:, 0] < 0.04).all()
    assert_same(rerun(THREE, **target)[0], whole)
    assert_same(rerun(THREE, methods="average", **target)[0], whole)
    with pytest.raises(InputError, match='"gain" needs "first"'):
        rerun(THREE, None, methods="average", mcse={"gain": 0.1})


def test_the_command_line(here, monkeypatch, capsys):
    write(here / "s.py", THREE)
    monkeypatch.setenv("BROKEN", "1")
    run = ["run", "s.py", "--replications", "5", "--workers", "0", "--methods"]
    assert main([*run, "medain"]) == 2
    assert 'Did you mean "median"' in capsys.readouterr().err
    assert not (here / "results").exists()
    assert main([*run, "average", "median"]) == 0
    assert main([*run, "average,first"]) == 2
    assert main(["plan", "s.py", "--replications", "5", "--methods", "median"]) == 0
    assert "median; not average, first" in capsys.readouterr().out


def trimming(**vary):
    study = Study("trimming", {"n": [10, 20]})

    @study.step
    def data(rng, n):
        return rng.normal(size=n)

    @study.method
    def average(data):
        return {"estimate": data.mean()}

    @study.method(vary=vary)
    def clipped(data, limit, scale=1.0):
        return {"estimate": scale * np.clip(data, -limit, limit).mean()}

    study.measure("mean", measures.mean())
    study.measure("own", measures.mean(), methods="clipped")
    return study


def test_a_tuning_parameter_multiplies_only_its_own_method(rerun):
    results, n_computed, _ = rerun(trimming(limit=[0, 99.0]))
    assert n_computed == 3 * 40
    mean = results.summary["mean"].to_pandas()
    assert list(mean) == ["average", "clipped(limit=0)", "clipped(limit=99)"]
    assert (mean["clipped(limit=0)"] == 0).all()
    assert (mean["clipped(limit=99)"] == mean["average"]).all()
    assert results.summary["own_n"].sum("n").values.tolist() == [0, 40, 40]
    assert str(results.table("mean")).count("average") == 1

    longer = trimming(limit=[0]).with_design(vary={"clipped": {"limit": [99.0, 0.5, 0]}})
    assert rerun(longer)[1] == 40
    assert rerun(longer, 21, methods="clipped")[1] == 3 * 2
    assert rerun(longer, methods="clipped", redo="n=10, method=clipped")[1] == 3 * 20


def test_a_varied_methods_name_selects_all_its_levels(rerun):
    results, _, _ = rerun(trimming(limit=[0.5, 99.0]))
    levels = ["clipped(limit=0.5)", "clipped(limit=99)"]

    def outputs(methods):
        select = {"method": methods}
        figures = [results.figure(kind, "mean", select=select) for kind in ("lines", "versus")]
        return [
            str(results.table("mean", select=select)),
            str(results.metamodel("mean ~ n + method", select=select)),
            *([text.get_text() for text in figure.findobj(Text)] for figure in figures),
        ]

    assert outputs("clipped") == outputs(levels)
    assert outputs(["clipped", "average"]) == outputs([*levels, "average"])
    assert str(results.table("mean", select="method=clipped")) == outputs(levels)[0]


def test_several_tuning_parameters_are_crossed(rerun):
    study = trimming(scale={"from": 1, "to": 2}, limit={"wide": 99})
    results, n_computed, _ = rerun(study, methods="average,clipped(limit=wide, scale=2)")
    assert n_computed == 2 * 40
    mean = results.summary["mean"].to_pandas()
    assert (mean["clipped(limit=wide, scale=2)"] == 2 * mean["average"]).all()


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"clipped": {"limit": 3}}, 'vary of the method "clipped".*not a list'),
        ({"clipped": {"limit": [1], "scael": [1]}}, 'Did you mean "scale"'),
        ({"cliped": {"limit": [1]}}, 'Did you mean "clipped"'),
        ({"clipped": {"limit": range(5000)}}, "limit is 1,000"),
    ],
)
def test_a_mistake_in_vary_is_named(rerun, vary, message):
    with pytest.raises(InputError, match=message):
        rerun(trimming(limit=[1]).with_design(vary=vary))
