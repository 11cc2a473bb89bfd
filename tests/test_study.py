"""The public interface of a study: wiring, streams, outputs and mistakes."""

import os
import random
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, Study, measures
from tests.support import assert_same, mean_study, write

pytestmark = pytest.mark.usefixtures("quick")


def run(study, replications=6, out="out", **options):
    return study.run(replications, **{"seed": 1, "out": out, "workers": 0} | options)


def test_a_t_test_has_its_nominal_size():
    study = simstudy.load("ttest")
    summary = run(study, 4000).summary.sel({"method": "student", "variance_ratio": 1})
    assert (summary["type_1_error_n"] == 4000).all()
    assert (abs(summary["type_1_error"] - 0.05) < 3.5 * summary["type_1_error_mcse"]).all()


def test_results_do_not_depend_on_the_order_of_levels_or_on_other_levels():
    plain = run(mean_study({"n": [3, 5]}), out="a").replications["estimate"]
    other = run(mean_study({"shift": [1, 0], "n": [9, 5, 3]}), out="b").replications
    xr.testing.assert_equal(plain, other["estimate"].sel(n=[3, 5], shift=0, drop=True))


def test_decorators_return_the_function_unchanged():
    study = Study("s")
    assert study.step(np.mean, name="m") is np.mean
    assert study.method(name="other")(np.median) is np.median


def test_data_are_shared_between_levels_that_only_methods_read():
    study = Study("s", {"alpha": [0.1, 0.5]})

    @study.step
    def p(rng):
        with open("calls.log", "a") as log:  # noqa: PTH123
            log.write("x")
        return rng.random()

    @study.method
    def test(p, alpha):
        return {"p": p, "reject": p < alpha}

    values = run(study, 50).replications["p"]
    assert (values.sel(alpha=0.1) == values.sel(alpha=0.5)).all()
    assert len(open("calls.log").read()) == 50 + 1  # noqa: PTH123, SIM115  (the pilot repeats one)


def test_what_draws_nothing_is_stored_once_and_is_exact():
    study = mean_study()

    @study.method
    def theory(n):
        return {"estimate": 1 / n}

    study.measure("mean", measures.mean())
    study.measure("spread", measures.empirical_sd())
    summary = run(study).summary.sel({"method": "theory"})
    assert summary["mean"].to_numpy().tolist() == [1 / 3, 1 / 5]
    assert (summary[["mean_mcse", "spread", "spread_mcse"]].to_dataarray() == 0).all()
    assert (summary[["mean_n", "n_done"]].to_dataarray() == 1).all()


def test_a_fixed_step_is_drawn_once_for_each_value_of_its_settings():
    study = Study("s", {"size": [2, 3], "n": [1, 2]})

    @study.step(fixed=True)
    def population(rng, size):
        return rng.normal(size=size)

    @study.method
    def sample(rng, population, n):
        return {"first": population[0], "drawn": rng.choice(population, n).mean()}

    first = run(study).replications["first"].load()
    assert len(np.unique(first)) == 2
    assert (first == first.isel(n=0, replication=0)).all()


def test_bound_methods_and_methods_for_some_conditions():
    study = mean_study()

    def quantile(draw, q):
        return {"estimate": np.quantile(draw, q)}

    study.method(quantile, name="least", bind={"q": 0})
    study.method(quantile, name="most", bind={"q": 1}, when=lambda n: n > 3)
    results = run(study)
    values = results.replications["estimate"].sel(n=5)
    assert (values.sel({"method": "least"}) < values.sel({"method": "most"})).all()
    assert results.summary["n_planned"].sel({"method": "most"}).to_numpy().tolist() == [0, 6]
    assert results.finished
    assert results.failures.empty


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: (x, 1),
        lambda x: {"a": [x]},
        lambda x: pd.DataFrame({"x": x}),
        lambda x: xr.Dataset({"x": ("i", x)}),
    ],
)
@pytest.mark.parametrize("fixed", [False, True])
def test_no_method_can_change_what_another_sees(make, fixed):
    def find(value):
        while isinstance(value, tuple | list | dict):
            value = value["a"] if isinstance(value, dict) else value[0]
        return value

    def total(rng, data, weights):
        return {
            "total": np.sum(
                np.asarray(find(data)["x"] if hasattr(find(data), "keys") else find(data))
            )
            * weights[0]
        }

    def vandal(rng, data, weights):
        outputs, target = total(rng, data, weights), find(data)
        target *= 0
        weights[0] = 0
        return outputs

    study = Study("s", constants={"weights": [2]})
    study.step(lambda rng: make(rng.normal(size=4)), name="data", fixed=fixed)
    study.method(vandal)
    study.method(total)
    values = run(study).replications["total"].to_numpy()
    assert (values != 0).all()
    assert (values[0] == values[1]).all()


def test_a_large_shared_array_is_read_only():
    study = Study("s")
    study.step(lambda: np.ones(500_000), name="population")
    study.method(lambda rng, population: {"x": population.sort()}, name="vandal")
    with pytest.raises(InputError, match="read-only"):
        run(study)


def test_batches_are_computed_whole_and_cut_on_reading():
    def make():
        study = Study("s", {"n": [2]}, batch_size=8)

        @study.method(dims={"x": "i"})
        def draw(rng, batch_size, n):
            return {"x": rng.random((batch_size, n))}

        return study

    short, long = run(make(), 11, "a"), run(make(), 30, "b")
    assert short.summary["n_done"].item() == 11
    xr.testing.assert_equal(short.replications, long.replications.isel(replication=slice(11)))


def test_array_outputs_are_aligned_by_label():
    study = Study("s", {"first": [2, 0]})

    @study.method(
        dims={"x": ("side", "item")},
        coords={"side": ["l", "r"], "item": lambda first: [first, first + 1, 9]},
    )
    def items(rng, first):
        return {"x": np.outer([1, -1], [first, first + 1, 9])}

    study.measure("mean", measures.mean("x"))
    results = run(study)
    expected = [[np.nan, np.nan, 2, 3, 9], [0, 1, np.nan, np.nan, 9]]
    assert results.summary["item"].to_numpy().tolist() == [0, 1, 2, 3, 9]
    np.testing.assert_array_equal(results.summary["mean"].sel(side="l").squeeze(), expected)
    np.testing.assert_array_equal(-results.replications["x"][:, 0, 1, :, 4], expected)


def test_a_series_and_its_truth_are_lined_up_by_their_labels():
    def make(coords):
        study = Study("s")
        study.step(lambda: pd.Series({"z": 10.0, "x": 1.0}), name="beta")
        study.method(
            lambda rng: {"b": pd.Series({"x": 1.5, "z": 12.0})},
            name="m",
            dims={"b": "term"},
            coords=coords,
        )
        study.measure("bias", measures.bias("b", truth="beta"))
        return study

    bias = run(make({"term": ["z", "w", "x"]})).summary["bias"]
    np.testing.assert_array_equal(bias, [[2, np.nan, 0.5]])
    for coords in ({}, {"term": ["a", "b"]}):
        with pytest.raises(InputError, match=r"has the labels \['x', 'z'\]"):
            run(make(coords))


def test_an_output_that_is_nearly_always_none_can_be_measured():
    study = declare(Study("s"), m=lambda rng: {"z": z if (z := rng.normal()) > 2.58 else None})
    study.measure("mean", measures.mean("z"))
    assert run(study, 2000).summary["mean"].item() > 2.58


def test_a_method_that_no_measure_reads_is_named(capsys):
    study = declare(mean_study(), mistyped=lambda draw: {"estimat": 1})
    study.measure("mean", measures.mean())
    run(study)
    assert capsys.readouterr().err.count("No measure has a value for") == 1


@pytest.mark.parametrize(
    "slip",
    [
        lambda study: study.measure("m", measures.bias(), truth=[1, 2]),
        lambda study: study.measure("m", measures.mean(), where=bool),
        lambda study: study.measure("m", measures.mean(), methods=[np.mean]),
        lambda study: study.method(np.mean, when=False),
        lambda study: study.method(np.mean, dims=["k"]),
        lambda study: study.method(np.mean, dims={"cov": ("k", "k")}),
        lambda study: study.run(mcse=0.01),
        lambda study: study.run(client="an address"),
        lambda study: study.run(seed=1, shard="1/2", redo="all"),
    ],
)
def test_an_argument_of_the_wrong_kind(slip):
    with pytest.raises(InputError):
        slip(mean_study())


def test_running_a_notebooks_cell_again_replaces_what_it_declared(monkeypatch):
    shell = SimpleNamespace(execution_count=1)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    study = Study("s")
    for shell.execution_count in (1, 2):
        study.method(lambda k: {"x": k}, name="m", bind={"k": shell.execution_count})
        study.measure("mean", measures.mean("x"))
    with pytest.raises(InputError, match="already has"):
        study.method(np.mean, name="m")
    monkeypatch.delitem(sys.modules, "IPython")
    assert run(study).summary["mean"].item() == 2


def test_fault_6_a_failure_is_recorded_and_nothing_is_redrawn():
    study = mean_study()

    @study.method
    def picky(draw):
        if draw.mean() > 0:
            raise ArithmeticError("too large")
        if draw.mean() < -0.5:
            warnings.warn("rather small", stacklevel=1)
        return {"estimate": draw.mean()}

    study.measure("mean", measures.mean())
    results = run(study, 200)
    alone = run(mean_study(), 200, "alone").replications["estimate"].squeeze().load()
    assert (results.replications["estimate"].sel({"method": "average"}) == alone).all()
    counts = results.summary.sel({"method": "picky"})
    assert (counts["n_failed"] == (alone > 0).sum("replication")).all()
    assert (counts["n_warned"] == (alone < -0.5).sum("replication")).all()
    assert (counts["mean_n"] == 200 - counts["n_failed"]).all()
    failures = results.failures
    assert list(failures) == ["n", "method", "replication", "error", "message", "traceback"]
    assert failures.query("n == 5")["replication"].tolist() == np.flatnonzero(alone[1] > 0).tolist()
    assert set(failures["error"]) == {"ArithmeticError"}
    assert 'raise ArithmeticError("too large")' in failures["traceback"][0]
    assert set(results.warnings["warning"]) == {"UserWarning: rather small"}
    assert f"{len(failures)} of 400 failed" in repr(results)


def test_a_failing_step_fails_only_the_methods_that_need_it():
    study = mean_study()
    study.step(lambda n: 1 / (n - 3), name="factor")
    study.method(lambda draw, factor: {"estimate": factor}, name="scaled")
    results = run(study)
    assert results.summary["n_failed"].to_numpy().tolist() == [[0, 6], [0, 0]]
    assert results.failures["message"][0].startswith('In the step "factor"')


def test_fault_11_an_extra_key_or_another_shape():
    study = Study("s")

    @study.method(dims={"list": "i"})
    def odd(rng):
        u = rng.random()
        if u < 0.2:
            return {"x": [1, 2]}
        return {"x": u, "list": np.ones(1 + (u > 0.5))} | ({"extra": 1} if u > 0.8 else {})

    results = run(study, 60)
    values = results.replications.squeeze().load()
    assert set(results.failures["error"]) == {"OutputError"}
    assert len(results.failures) == values["x"].isnull().sum()
    assert (values["extra"].notnull() == (values["x"] > 0.8)).all()
    assert (values["list"].isel(i=1).notnull() == (values["x"] > 0.5)).all()


def test_fault_12_an_excluded_cell_is_a_gap():
    study = mean_study({"n": [3, 5], "shift": [0, 1]}, exclude=[{"n": 3, "shift": 1}])
    study.measure("mean", measures.mean())
    results = run(study)
    assert results.summary["mean_n"].squeeze().to_numpy().tolist() == [[6, 0], [6, 6]]
    assert results.replications["estimate"].sel(n=3, shift=1).isnull().all()
    assert "nan" not in results.table("mean", rows="n", columns="shift").to_markdown()
    assert results.figure("lines", "mean", x="n", by="shift").axes


def test_explicit_cases_keep_one_dimension_and_their_streams():
    cases = run(mean_study({}, cases=[{"n": 5, "shift": 0}, {"n": 3, "shift": 0}]), out="a")
    assert cases.replications["estimate"].dims == ("condition", "method", "replication")
    grid = run(mean_study({"n": [5, 3]}), out="b")
    np.testing.assert_array_equal(cases.replications["estimate"], grid.replications["estimate"])


def test_a_drawn_seed_is_reused():
    first = run(mean_study(), seed=None)
    assert run(mean_study(), seed=None).seed == first.seed
    assert run(mean_study(), seed=None, out="other").seed != first.seed


def test_replay_gives_each_steps_value_and_any_exception():
    study = mean_study()
    study.method(lambda draw: {"x": 1 / int(draw[0] > 0)}, name="fragile")
    results = run(study, 20)
    failure = results.failures.iloc[0]
    values = study.replay({"n": failure["n"]}, failure["replication"])
    stored = results.replications["estimate"].sel(
        n=failure["n"], replication=failure["replication"]
    )
    assert values["draw"].mean() == values["average"]["estimate"] == stored[0]
    assert isinstance(values["fragile"], ZeroDivisionError)
    with pytest.raises(InputError, match="2 conditions match"):
        study.replay()


def test_a_script_needs_no_guard_and_gives_the_same_at_any_worker_count(quick):
    script = """
        import os
        from tests.support import mean_study

        print("top level")
        study = mean_study()
        before = dict(os.environ)
        for workers in (None, 1, 2):
            study.run(40, seed=1, out=f"with-{workers}", workers=workers)
        assert dict(os.environ) == before and __file__
    """
    script = f"import sys; sys.path.insert(0, {str(simstudy.__path__[0])!r} + '/..')\nif 1:{script}"
    done = subprocess.run(
        [sys.executable, write(quick / "s.py", script)], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "top level\n"), done.stderr
    assert "Traceback" not in done.stderr
    for workers in (None, 1, 2):
        assert_same(f"with-{workers}", run(mean_study(), 40))


def declare(study, **functions):
    for name, function in functions.items():
        (study.method if name.startswith("m") else study.step)(function, name=name)
    return study


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"m": lambda size_, n: {}}, 'asks for "size_", which nothing supplies'),
        ({"a": lambda b: 1, "b": lambda a, n: 1, "m": lambda a: {}}, "cycle: a -> b -> a"),
        ({"m": lambda rng: {}}, 'reads the setting "n".*give a step or a method'),
        ({"a": lambda k=1: 1, "m": lambda a, n, k=2: {}}, '"k" has two defaults'),
        ({"n": lambda: 1, "m": lambda n: {}}, "both a setting and"),
        ({"m": lambda n, batch_size: {}}, "has none"),
        ({"a": lambda n: 1}, "no method"),
        ({"m": lambda rng, n: 1.0}, "by name"),
        ({"m": lambda rng, n: {"x": 1j}}, "real numbers"),
        ({"m": lambda rng, n: {"x": np.ones(n)}}, "declare it"),
        ({"m": lambda rng, n: {}["key"]}, r"(?s)failed in every one.*n=3.*test_study.*KeyError"),
        ({"a": lambda n: os.urandom(8), "m": lambda a: {}}, 'step "a" gave two'),
    ],
)
def test_mistakes_in_a_study(functions, message):
    with pytest.raises(InputError, match=message):
        run(declare(Study("s", {"n": [3, 5]}), **functions), 1000)


def test_a_step_can_refuse_one_condition_among_many_before_any_long_work(quick):
    def checked(n, k):
        if (n, k) == (17, 4):
            raise InputError("No score reaches the cut.")

    study = Study("s", {"n": range(30), "k": range(9)})
    declare(study, checked=checked, m=lambda rng, checked: {"x": 1})
    with pytest.raises(InputError, match='step "checked", at n=17, k=4: No score'):
        run(study, 10_000_000)


def test_an_unrepeatable_method_is_reported(capsys):
    run(declare(Study("s"), m=lambda rng: {"x": random.SystemRandom().random()}))
    assert 'method "m" does not repeat itself' in capsys.readouterr().err


def test_a_method_that_seldom_succeeds_is_not_stopped():
    results = run(declare(Study("s"), m=lambda rng: {"x": 1 / int(rng.random() < 0.2)}), 100)
    assert 60 < len(results.failures) < 95


def test_a_repeated_name_and_a_folder_of_another_study():
    study = mean_study()
    with pytest.raises(InputError, match='already has a step or method "draw"'):
        study.step(np.mean, name="draw")
    run(study)
    with pytest.raises(InputError, match='holds the study "means"'):
        run(declare(Study("other"), m=lambda: {"x": 1}))


def test_text_where_a_measure_needs_numbers_stops_the_pilot():
    study = simstudy.Study("s")
    study.method(lambda rng: {"estimate": f"{rng.random():.3f}"}, name="m")
    study.measure("mean", simstudy.measures.mean())
    with pytest.raises(InputError, match='"m" returns labels as "estimate"'):
        study.run(1000, seed=1, workers=0)
