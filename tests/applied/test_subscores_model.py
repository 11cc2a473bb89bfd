"""Which model `subscores` calibrates, on simulated tests whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import simstudy
from simstudy import InputError
from simstudy.cli import main
from simstudy.irt import Items, simulate_responses
from simstudy.irt.forms import Forms
from simstudy.subscores import Sitting, compare, point_rule, sitting
from simstudy.subscores.marginal import CalibrationRows

FLATTER, GUESSED, DISTINCT = {"slope": 0.6}, {"guessing": 0.25}, {"correlation": 0.5}


def sit(n=2000, length=40, slope=1.2, guessing=0.0, correlation=1.0, harder=0.0, steps=(0,)):
    """Four subscales, of which the arguments describe the first."""
    rng = np.random.default_rng(1)
    first = np.arange(4 * length) < length
    items = Items(
        "3pl" if len(steps) == 1 else "gpcm",
        a=np.where(first, slope, 1.2),
        b=(rng.normal(size=4 * length) + harder * first)[:, None] + steps,
        c=guessing * first,
    )
    theta = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    scores = simulate_responses(rng, items, theta, first.astype(int))
    names = np.reshape(items.names, (4, length)).tolist()
    return pd.DataFrame(scores, columns=items.names), dict(zip("ABCD", names, strict=True))


def analyse(responses, subscales, permutations=0, **options):
    return simstudy.analyse_subscores(responses, subscales, permutations=permutations, **options)


def rates(analysis):
    """The first subscale's share flagged, and its share of H in the weakest fifth."""
    own = analysis.flags.query("subscale == 'A'")
    weakest = own.nsmallest(len(own) // 5, "ability")
    return (own["flag"] != "NS").mean(), (weakest["flag"] == "H").mean()


@pytest.mark.parametrize(
    ("design", "models"),
    [
        (FLATTER, ["2pl"] * 4),
        (GUESSED, ["3pl", "2pl", "2pl", "2pl"]),
        (GUESSED | {"slope": 1.7, "harder": 1}, ["3pl", "2pl", "2pl", "2pl"]),
        (FLATTER | {"steps": (-0.6, 0.6), "length": 20}, ["gpcm"] * 4),
    ],
)
def test_misfit_with_one_ability_raises_no_flags(design, models):
    test = sit(**design)
    assert rates(analyse(*test, model="rasch"))[1] > 0.1
    found = analyse(*test)
    flagged, high = rates(found)
    assert flagged < 0.05 and high <= 0.04
    assert found.items.models.tolist() == np.repeat(models, len(found.items) // 4).tolist()


@pytest.mark.parametrize("design", [{}, DISTINCT, DISTINCT | {"n": 300}, {"length": 3}])
def test_rasch_items_keep_the_papers_procedure_however_many_abilities_there_are(design):
    test = sit(**design)
    found = analyse(*test, rule="exact")
    assert_frame_equal(found.flags, analyse(*test, rule="exact", model="rasch").flags)
    assert not found.misfit


def test_a_real_difference_is_flagged_under_the_richer_model():
    responses, subscales = sit(**FLATTER | {"correlation": 0.3})
    found = analyse(responses, subscales)
    assert "2PL" in found.facts["Items"] and rates(found)[0] > 0.15


@pytest.mark.parametrize(
    ("option", "given"),
    [
        ("--rule exact", {"rule": "exact"}),
        ("--standard", {"standard": 0}),
        ("--prior", {"rule": "posterior", "prior": (0, 1)}),
    ],
)
def test_options_on_the_rasch_scale_stop_until_a_model_is_given(option, given):
    test = sit(500, **FLATTER)
    with pytest.raises(InputError, match=f'"A" by .* {option} presumes the Rasch .* --model 2pl'):
        analyse(*test, **given)
    assert repr(analyse(*test, model="rasch", **given)).startswith("Warning: The Rasch model")
    if option != "--rule exact":
        assert not analyse(*test, model="2pl", **given).misfit


@pytest.mark.parametrize("given", [{"rule": "posterior"}, {"standard_score": 80}])
def test_options_that_are_free_of_the_scale_go_on(given):
    assert "2PL" in analyse(*sit(500, **FLATTER), **given).facts["Items"]


def test_a_rasch_bank_that_misfits_is_warned_of():
    test = sit(500, **FLATTER)
    bank = analyse(*test, model="rasch").items
    assert "Leave out --parameters" in analyse(*test, parameters=bank).misfit


@pytest.mark.parametrize(
    ("design", "model", "claimed"),
    [(FLATTER, "auto", False), (FLATTER, "rasch", False), (DISTINCT, "auto", True)],
)
def test_the_report_calls_only_a_distinct_subscale_distinct(design, model, claimed, tmp_path):
    analyse(*sit(1000, **design), permutations=2, model=model).save(tmp_path)
    report = (tmp_path / "report.html").read_text("utf-8")
    assert ("something of" in report) == claimed
    assert ('<p class="warning">The Rasch' in report) == (model == "rasch")


def test_the_command_writes_items_that_give_the_same_flags(here):
    responses, subscales = sit(400, length=8, steps=(-1, 1))
    responses.iloc[:, :16] = responses.iloc[:, :16].clip(0, 1)
    (responses + 1).to_csv("test.csv", index=False)
    pd.Series(subscales, name="item").explode().rename_axis("subscale").to_csv("map.csv")
    command = ["subscores", "test.csv", "--subscales", "map.csv", "--permutations", "0", "--out"]
    assert main([*command, "first", "--model", "3PL,grm"]) == 0
    assert main([*command, "again", "--parameters", "first/items.csv"]) == 0
    assert pd.read_csv("first/items.csv")["model"].tolist() == ["3pl"] * 16 + ["grm"] * 16
    assert_frame_equal(pd.read_csv("again/flags.csv"), pd.read_csv("first/flags.csv"), atol=1e-6)


def test_items_with_one_score_or_none_change_nothing():
    responses, subscales = sit(400, length=4)
    plain = analyse(responses, subscales, model="2pl").flags
    subscales["A"] += ["easy", "hard", "unused"]
    found = analyse(responses.assign(easy=1, hard=0, unused=np.nan), subscales, model="2pl")
    columns = ["ability", "p_low", "p_high", "flag"]
    assert_frame_equal(found.flags[columns], plain[columns])
    assert "raise no flag: easy, hard" in " ".join(found.notes)


def test_a_sample_keeps_rare_forms_and_rare_scores():
    points = np.random.default_rng(1).integers(2, size=(5000, 4), dtype=np.int8)
    points[50:, 3], points[4321, 0] = -1, 2
    kept = CalibrationRows.sampled(points, Forms.find(points), None, "abcd", most_takers=100).points
    assert len(kept) < 200 and (kept[:, 3] >= 0).sum() == 50 and kept.max() == 2


def test_rounding_the_abilities_of_a_large_test_barely_moves_a_tail(monkeypatch):
    rng = np.random.default_rng(1)
    items = Items("2pl", a=rng.uniform(0.6, 2, 200), b=rng.normal(size=200))
    points = simulate_responses(rng, items, rng.normal(size=500))
    membership = np.repeat(np.eye(4, dtype=bool), 50, axis=1)
    exact = compare(Sitting.from_bank(items, points), membership, point_rule).p_low
    monkeypatch.setattr(sitting, "_MOST_ABILITIES", 200)
    rounded = compare(Sitting.from_bank(items, points), membership, point_rule).p_low
    assert 0 < np.abs(rounded - exact)[exact < 0.03].max() < 1e-4


@pytest.mark.parametrize(
    ("design", "options"),
    [({}, {"rule": "exact"}), ({}, {"rule": "posterior"}), (FLATTER, {"standard_score": 60})],
)
@pytest.mark.parametrize("blanks", ["none", "two forms", "scattered"])
def test_weights_count_as_repeated_rows(design, options, blanks):
    responses, subscales = sit(200, length=30, **design)
    rng = np.random.default_rng(2)
    if blanks == "two forms":
        responses = responses.mask((responses.index < 12)[:, None] & (np.arange(120) % 5 == 0))
    elif blanks == "scattered":
        responses = responses.mask(rng.random(responses.shape) < 0.002)
    counts = rng.integers(1, 5, 200)
    weighted = analyse(responses.copy().assign(n=counts), subscales, 2, weights="n", **options)
    repeated = analyse(
        responses.loc[responses.index.repeat(counts)].reset_index(drop=True),
        subscales,
        2,
        **options,
    )
    assert weighted.facts == repeated.facts and ("2PL" in repeated.facts["Items"]) == bool(design)
    for table in ("subscales", "forms", "by_length", "by_ability"):
        assert_frame_equal(getattr(weighted, table), getattr(repeated, table), atol=1e-5)
    tails = weighted.flags["p_low"].to_numpy().reshape(-1, 4).repeat(counts, axis=0)
    assert tails.ravel() == pytest.approx(repeated.flags["p_low"].to_numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "2p"}, 'Did you mean "2pl"'),
        ({"model": "auto,grm"}, 'no model "auto"'),
        ({"model": "2pl", "rule": "exact"}, "needs Rasch items"),
        ({"model": "2pl", "parameters": Items("rasch", b=np.zeros(12))}, "Leave out --model"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        analyse(*sit(50, length=3), **options)


@pytest.mark.parametrize(("model", "steps"), [("2pl", [0]), ("gpcm", [-0.5, 0.5])])
def test_the_abilities_of_a_large_test_are_each_persons_own(model, steps, monkeypatch):
    rng = np.random.default_rng(1)
    slopes = np.append(rng.uniform(0.6, 2, 19), -0.8)
    items = Items(model, a=slopes, b=np.add.outer(rng.normal(size=20), steps))
    points = simulate_responses(rng, items, rng.normal(0, 2, 5000))
    points[::2, :5] = points[0] = -1
    exact = Sitting.from_bank(items, points).abilities
    monkeypatch.setattr(sitting, "_MOST_ABILITIES", 4000)
    assert np.isinf(exact).any()
    np.testing.assert_allclose(Sitting.from_bank(items, points).abilities, exact, atol=1e-4)
