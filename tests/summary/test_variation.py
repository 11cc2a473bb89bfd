import itertools
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from simstudy.report.tables.make import variation_table
from simstudy.summary import terms
from simstudy.summary.variation import variation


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


def crossing(**levels):
    return pd.DataFrame(itertools.product(*levels.values()), columns=list(levels))


def scattered(n_points, names, seed=0):
    points = np.random.default_rng(seed).random((n_points, len(names)))
    return pd.DataFrame(points, columns=list(names))


def cases_of(design, values):
    y = np.asarray(values, float)
    numbers = {"y": y, "y_mcse": 0 * y, "y_n": np.full(len(y), 9)}
    return xr.Dataset(
        {name: ("condition", each) for name, each in numbers.items()},
        {name: ("condition", design[name].to_numpy()) for name in design},
        {"factors": json.dumps(list(design))},
    )


def shares_of(design, values, order=3):
    """The sources that get anything, which must add up to the whole."""
    shares = variation(cases_of(design, values), "y", order).set_index("source")["share"]
    assert shares.sum() == pytest.approx(1)
    return shares[shares > 1e-9].to_dict()


@pytest.mark.parametrize("gaps", ["anywhere", "whole conditions"])
def test_with_excluded_cells_shares_are_least_squares_in_backward_order(gaps):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4, 5, 3)) + np.arange(5)[:, None]
    values[rng.random(values.shape if gaps == "anywhere" else (4, 5)) < 0.2] = np.nan
    cells = summary_of(values)["y"].to_dataframe().dropna().reset_index()
    y = cells["y"] - cells["y"].mean()

    def fit(model):
        groups = [cells.groupby(term.split(" × ")).ngroup() for term in model]
        x = np.column_stack([y * 0 + 1, *(pd.get_dummies(each) for each in groups)]).astype(float)
        left = np.square(y - x @ np.linalg.lstsq(x, y)[0]).sum() / np.square(y).sum()
        return np.array([left, -np.linalg.matrix_rank(x)])

    model, expected = ["a", "b", "method", "a × b", "a × method", "b × method"], {}
    expected["higher-order interactions"] = fit(model)[0]
    while model:
        free = [
            term for term in model if not any(term in o.split(" × ") for o in {*model} - {term})
        ]
        added = {term: fit([o for o in model if o != term]) - fit(model) for term in free}
        least = min(added, key=lambda term: added[term][0] / added[term][1])
        expected[least] = added[least][0]
        model.remove(least)
    shares = variation(summary_of(values), "y", order=2).set_index("source")["share"]
    assert shares.to_dict() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("names", [["inert", "active"], ["active", "inert"]])
@pytest.mark.parametrize("n_levels", [3, 12])
def test_exclusions_do_not_credit_an_inert_factor(names, n_levels):
    design = crossing(inert=range(n_levels), active=range(n_levels)).query("inert <= active")
    assert shares_of(design[names], design["active"] ** 2) == pytest.approx({"active": 1})


@pytest.mark.parametrize(
    "surface",
    [lambda x: x, lambda x: (x - 0.5) ** 2, lambda x: x > 0.5, lambda x: (30 * 100**x) ** -0.5],
)
@pytest.mark.parametrize(("n_points", "names"), [(30, "ax"), (60, "abcx")])
def test_sampled_designs_do_not_credit_inert_factors(surface, n_points, names):
    for seed in range(5):
        design = scattered(n_points, names, seed)
        y = surface(design["x"]).astype(float)
        shares = shares_of(design, y + np.random.default_rng(seed).normal(0, y.std() / 10, len(y)))
        assert shares.pop("x") > 0.75
        shares.pop("unexplained")
        assert sum(shares.values()) < 0.08


def test_noise_alone_seldom_credits_a_sampled_factor():
    noise = np.random.default_rng(0).normal(size=(40, 30))
    credited = [len(shares_of(scattered(30, "ab", k), y)) > 1 for k, y in enumerate(noise)]
    assert sum(credited) <= 8


def test_sampled_shares_approach_the_sobol_indices():
    """For y = a b with uniform factors, they are 3/7, 3/7 and 1/7."""
    design = scattered(4000, "cab")
    expected = {"a": 3 / 7, "b": 3 / 7, "a × b": 1 / 7}
    assert shares_of(design, design["a"] * design["b"]) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("gap", [0, 1])
def test_a_sample_with_categories_labels_and_a_grid(gap):
    design = scattered(30, "ab").assign(kind=list("xyz") * 10, label=[f"s{k}" for k in range(30)])
    design = design.merge(crossing(k=[0, 1]), how="cross")[gap:]
    shares = shares_of(design, design["b"] * design["k"])
    assert shares["k"] + shares["b"] + shares["b × k"] > 0.98
    assert shares_of(design, design["kind"] == "x") == pytest.approx({"kind": 1})


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_main_effect_is_named_with_its_alias(order):
    design = crossing(a=[-1, 1], b=[-1, 1]).eval("c = a * b")
    assert shares_of(design, design["a"] * design["b"], order) == pytest.approx({"c or a × b": 1})
    square = crossing(a=range(3), b=range(3)).eval("c = (a + b) % 3")
    assert shares_of(square, square["c"], order) == pytest.approx({"c or a × b": 1})


def test_aliased_interactions_share_a_row():
    design = crossing(a=[-1, 1], b=[-1, 1], c=[-1, 1]).eval("d = a * b * c")
    y = design.eval("2 * c * d + d")
    assert shares_of(design, y) == pytest.approx({"a × b or c × d": 0.8, "d": 0.2})
    table = variation_table(cases_of(design, y), "y", labels={"c": "C"})
    assert table.frame["source"][0] == "a × b or C × d"
    assert "Any effect of a × b × c" in table.layout.note


def test_partial_aliases_go_to_the_term_that_explains_them():
    """In Plackett and Burman's twelve runs, a × b has a correlation of 1/3 with c, d and e."""
    row = [1, 1, -1, 1, 1, 1, -1, -1, -1, 1, -1]
    runs = np.array([np.roll(row, k) for k in range(11)] + [[-1] * 11])
    design = pd.DataFrame(runs[:, :5], columns=list("abcde"))
    assert shares_of(design, design["a"] * design["b"]) == pytest.approx({"a × b": 1})


@pytest.mark.parametrize("n_points", [3, 12])
def test_factors_that_move_together_share_a_row(n_points):
    design = pd.DataFrame({"p": -np.arange(n_points), "n": np.arange(n_points) ** 2})
    assert shares_of(design, design["n"]) == pytest.approx({"p or n": 1})


def test_terms_too_large_to_fit_are_named(monkeypatch):
    monkeypatch.setattr(terms, "_MOST_COLUMNS", 8)
    design = crossing(a=range(3), b=range(3), c=range(3))[1:]
    shares = variation(cases_of(design, design["a"] * design["b"]), "y")
    assert shares["source"].tolist()[-1] == "unexplained"
    assert "too large for a fit of a × b" in shares.attrs["notes"][-1]


def test_a_constant_has_no_sources():
    assert variation(summary_of(np.full((2, 2, 2), 0.1)), "y").empty
