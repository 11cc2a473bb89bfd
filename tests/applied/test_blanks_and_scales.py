"""Skipped items, and items whose scales differ from the others'."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.irt import Items, simulate_responses

NAMES = [f"q{n}" for n in range(1, 11)]
ITEMS = Items(
    "grm", a=np.linspace(1.5, 2.2, 10), b=np.add.outer(np.linspace(-0.4, 0.6, 10), [0, 0.8, 1.6])
)


def analyse(data, cut=10, **options):
    return simstudy.analyse_consistency(data, cut=cut, n_draws=2, **{"latent": "normal"} | options)


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    answers = simulate_responses(rng, ITEMS, rng.normal(size=800))
    return pd.DataFrame(answers, columns=NAMES, dtype=float)


def test_the_observed_rate_is_everyones_when_an_item_is_skipped(data):
    truth = (data.sum(axis=1) >= 10).mean()
    data.loc[data["q1"] + data["q2"] == 0, "q10"] = np.nan
    assert analyse(data).observed["positive_rate"].item() == pytest.approx(truth, abs=0.01)


def test_the_few_who_pass_a_gate_do_not_speak_for_all(data):
    truth = (data.sum(axis=1) >= 10).mean()
    data.loc[data["q1"] + data["q2"] < 2, NAMES[2:]] = np.nan
    analysis = analyse(data)
    (seen,) = analysis.observed.itertuples()
    assert np.isnan(seen.positive_rate)
    assert seen.positive_rate_low < truth < seen.positive_rate_high
    assert not any("fits poorly" in warning for warning in analysis.warnings)
    assert any("unlike the rest" in note for note in analysis.notes)


def test_a_handful_of_complete_rows_gives_no_alpha(data):
    scattered = data.mask(np.random.default_rng(0).random(data.shape) < 0.35)
    (seen,) = analyse(scattered).observed.itertuples()
    assert 2 < seen.n_complete < 20
    assert np.isnan([seen.alpha, seen.mean]).all()


@pytest.mark.parametrize("n_whole", [1, 5])
def test_a_few_who_took_both_forms_do_not_make_them_one(data, n_whole):
    data.iloc[n_whole:400, 7:] = data.iloc[400:, :3] = np.nan
    with pytest.raises(InputError, match=rf"(?s)only {n_whole} of 800.*q1:q7.*q4:q10"):
        analyse(data)


@pytest.mark.parametrize("top", [1, 2])
def test_a_shorter_scale_is_reversed_only_once_it_is_declared(data, top):
    data["q1"] = data["q1"].clip(upper=top)
    turned, scale = data.assign(q1=top - data["q1"]), ",".join(map(str, range(top + 1)))
    with pytest.raises(InputError, match=f"--categories q1={scale} if its scale is shorter"):
        analyse(turned, reverse="q1")
    scores = analyse(turned, reverse="q1", categories=[f"q1={scale}"]).scores
    np.testing.assert_array_equal(scores["summed_score"], data.sum(axis=1))


@pytest.mark.parametrize("categories", [{"Q1": [0, 1]}, [0, 1, 2, 3, "q1=0,1"]])
def test_a_blank_on_a_declared_yes_or_no_item_can_add_only_one_point(data, categories):
    data["q1"] = data["q1"].clip(upper=1)
    data.loc[0] = [np.nan, *[1] * 8, 0]
    assert analyse(data, categories=categories).scores["class"][0] == 0
    with pytest.raises(InputError, match='no item "q11"'):
        analyse(data, categories={"q11": [0, 1]})


def test_the_parameters_remember_what_was_reversed(data):
    turned = data.assign(q4=3 - data["q4"])
    items = simstudy.fit(turned, reverse="q4").items
    with pytest.raises(InputError, match="Give --reverse q4"):
        analyse(turned[:1], parameters=items)
    raw = analyse(turned[:1], parameters=items, reverse="q4")
    recoded = analyse(data[:1], parameters=items, ignore="reversed_from")
    assert raw.scores["summed_score"][0] == recoded.scores["summed_score"][0] == data.loc[0].sum()
    pd.testing.assert_series_equal(raw.items["reversed_from"], items["reversed_from"])


def test_so_do_those_of_subscores(data, tmp_path):
    turned, subscales = data.assign(q4=3 - data["q4"]), {"A": NAMES[:5], "B": NAMES[5:]}
    simstudy.analyse_subscores(turned, subscales, reverse="q4", permutations=0).save(tmp_path)
    with pytest.raises(InputError, match="Give --reverse q4"):
        simstudy.analyse_subscores(turned[:1], subscales, parameters=tmp_path / "items.csv")


def test_a_retest_is_matched_by_row_whoever_is_left_out(data):
    named = data.assign(id=[f"p{n}" for n in range(800)])
    first = named.assign(w=[0, *[1] * 798, 0])
    retest = analyse(first, retest=named, weights="w").retest
    assert (retest["n"].item(), retest["consistency"].item()) == (798, 1)


def test_a_formula_that_was_never_computed_is_no_blank(data, tmp_path):
    data[:50].to_excel(path := tmp_path / "answers.xlsx", index=False)
    book = openpyxl.load_workbook(path)
    book.active["C5"] = "=1+1"
    book.save(path)
    with pytest.raises(InputError, match="cell C5"):
        simstudy.fit(path)


def test_thresholds_may_be_called_category_boundaries():
    bank = pd.DataFrame({"item": NAMES, "a": ITEMS.a, "model": "grm"})
    bank[["cb1", "cb2", "cb3"]] = ITEMS.b
    np.testing.assert_allclose(analyse(None, parameters=bank).items[["b1", "b2", "b3"]], ITEMS.b)
