"""Item fit, person fit, a norm group, and subscales that are too short to report."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError, analyse_subscores
from simstudy.applied.subscores.report import _findings, draw_figures
from simstudy.irt import Items, simulate_responses

NAMES = [f"q{number}" for number in range(42)]
BANK = Items("rasch", b=[*np.tile(np.linspace(-2, 2, 20), 2), 0, 0], names=NAMES)
MAP = {"A": NAMES[:20], "B": NAMES[20:40], "Tiny": NAMES[40:]}


def answers(theta):
    scores = simulate_responses(np.random.default_rng(1), BANK, theta)
    return pd.DataFrame(scores, columns=NAMES)


def analyse(responses, **options):
    return analyse_subscores(responses, MAP, **{"parameters": BANK, "permutations": 0} | options)


@pytest.fixture(scope="module")
def cohorts():
    theta = np.random.default_rng(2).normal(size=3000) + np.tile([1.0, -0.5, -0.5], 1000)
    return answers(theta).assign(year=["2024", "2025", None] * 1000)


def test_infit_and_outfit_are_tams(reference):
    folder = reference / "irt"
    theirs = json.loads((folder / "more_timss11.json").read_text("utf-8"))
    tam = pd.DataFrame(theirs["infit_outfit"])
    files = folder / "sub_timss11.csv", folder / "sub_timss11_map.csv"
    analysis = analyse_subscores(*files, model="rasch", permutations=0)
    assert analysis.item_fit["infit"].to_numpy() == pytest.approx(tam["infitItem"], abs=1e-5)
    # TAM trims the largest residuals, which about half of the items have.
    trimmed = analysis.item_fit["outfit"] - tam["outfitItem"]
    assert trimmed.min() > -1e-5
    assert (trimmed < 1e-5).sum() >= 16
    assert analysis.item_pairs.loc[0, ["item_1", "item_2"]].tolist() == ["Q3", "Q4"]


def test_mirts_worst_person_has_a_real_strength_and_no_odd_pattern(reference):
    folder = reference / "irt"
    theirs = json.loads((folder / "more_timss11.json").read_text("utf-8"))
    zh = pd.Series(theirs["person_fit_Zh_2pl_first_20"])
    files = folder / "sub_timss11.csv", folder / "sub_timss11_map.csv"
    flags = analyse_subscores(*files, model="2pl", permutations=0).flags
    worst = flags[flags["person"] == zh.argmin() + 1]
    assert zh.min() < -3
    assert "H" in worst["flag"].tolist()
    assert not worst["odd_pattern"].any()


@pytest.mark.parametrize(
    "options", [{}, {"parameters": None}, {"parameters": None, "model": "2pl"}]
)
def test_a_test_that_fits_has_nothing_named(cohorts, options):
    analysis = analyse(cohorts, **options)
    assert analysis.checks.findings == ()
    assert (analysis.item_fit["p"] < 0.05).mean() < 0.2
    assert "odd" not in str(analysis)


@pytest.mark.parametrize(("n_items", "steps"), [(6, [0]), (6, [-0.9, 0, 0.9]), (52, [-1, 1])])
def test_the_bias_of_jml_is_not_taken_for_misfit(n_items, steps):
    rng = np.random.default_rng(3)
    items = Items("rasch", b=np.linspace(-2, 2, n_items)[:, None] + steps)
    scores = simulate_responses(rng, items, rng.normal(size=10_000))
    halves = {"A": items.names[::2], "B": items.names[1::2]}
    responses = pd.DataFrame(scores, columns=items.names)
    analysis = analyse_subscores(responses, halves, model="rasch", permutations=0)
    assert analysis.item_fit["p"].min() > 0.01 / n_items


def test_odd_answers_stand_beside_their_flag(tmp_path):
    responses = answers(np.full(200, -1.0))
    responses.loc[:29, NAMES[10:20]] = 1
    analysis = analyse(responses)
    on_a = analysis.flags.query("subscale == 'A'")
    assert on_a["odd_pattern"][:30].mean() > 0.9
    assert on_a["odd_pattern"][30:].mean() < 0.03
    assert "odd" in str(analysis)
    analysis.save(tmp_path)
    assert analysis.odd_patterns.finding in (tmp_path / "report.html").read_text("utf-8")
    assert len(pd.read_csv(tmp_path / "item_fit.csv")) == 42


def test_weights_count_as_repeated_rows(cohorts):
    rows = cohorts[:400].assign(count=np.arange(400) % 3 + 1)
    options = {"norm_group": "year=2024", "items": NAMES}
    weighted = analyse(rows, weights="count", **options)
    repeated = analyse(rows.loc[rows.index.repeat(rows["count"])].drop(columns="count"), **options)
    assert weighted.odd_patterns == repeated.odd_patterns
    assert weighted.facts["Rule"] == repeated.facts["Rule"]
    for table in ("item_fit", "item_pairs", "subscales"):
        pd.testing.assert_frame_equal(getattr(weighted, table), getattr(repeated, table))


def test_a_norm_groups_mean_is_the_standard_for_everyone(cohorts):
    analysis = analyse(cohorts, norm_group="Year = 2024")
    assert "the mean of the 1,000 people with year = 2024" in analysis.facts["Rule"]
    mean = float(analysis.facts["Rule"].split("ability ")[1].split(",")[0])
    assert mean == pytest.approx(1, abs=0.1)
    stated = analyse(cohorts, standard=mean)
    assert len(analysis.persons) == 3000
    assert analysis.flags["p_low"].to_numpy() == pytest.approx(stated.flags["p_low"], abs=1e-3)
    assert "comparison group" in analysis.profile(2).to_html()


def test_a_norm_group_can_be_named_in_a_long_table(cohorts):
    wide = cohorts[:150].assign(person=range(150))
    long = wide.melt(["person", "year"], var_name="item", value_name="score")
    found = [analyse(each, norm_group="year=2024,2025").flags for each in (wide, long)]
    pd.testing.assert_frame_equal(*found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm_group": "year"}, "Give a column and the value"),
        ({"norm_group": "yaer=2024"}, "yaer"),
        ({"norm_group": "year=2023"}, 'nobody has the value "2023"'),
        ({"norm_group": "year=2024"}, "a norm needs 20"),
        ({"norm_group": "year=2024", "standard": 0}, "not both"),
        ({"norm_group": "year=2024", "rule": "exact"}, "Use --rule point"),
        ({"min_flaggable": 101}, "from 0 to 100"),
    ],
)
def test_mistakes_are_named(cohorts, options, message):
    with pytest.raises(InputError, match=message):
        analyse(cohorts[:30], **options)


def test_a_subscale_that_can_flag_nobody_is_not_reported():
    # Two items of middling difficulty can be flagged only beyond an ability of 1.67.
    analysis = analyse(answers(np.zeros(50)))
    assert analysis.subscales["reported"].tolist() == [True, True, False]
    assert analysis.flags["reported"].tolist() == [True, True, False] * 50
    assert "Too short to flag anyone" in analysis.notes[-1]
    profile = analysis.profile(1)
    assert [area.name for area in profile.areas] == ["A", "B"]
    assert "too few questions to report on Tiny" in profile.to_html()


def test_a_flag_that_nobody_can_get_is_told_from_one_that_few_can():
    analysis = analyse(answers(np.zeros(50)))
    table = analysis.subscales.assign(percent_low_possible=50, percent_high_possible=[0, 0.1, 50])
    said = " ".join(_findings(replace(analysis, subscales=table)))
    assert "for anyone ever to get H: A." in said and "most people ever to get H: B." in said
    assert "to get L" not in said


def test_the_share_that_must_be_flaggable_can_be_raised(cohorts):
    analysis = analyse(cohorts)
    judged = analysis.flags.query("subscale == 'Tiny' and abs(ability) < inf")
    share = 100 * (judged["ability"].abs() > np.log(0.025**-0.5 - 1)).mean()
    assert analysis.subscales["percent_flaggable"][2] == pytest.approx(share)
    assert analysis.subscales["reported"].all()
    assert analyse(cohorts, min_flaggable=50).subscales["reported"].tolist() == [True, True, False]


def test_a_perfect_total_does_not_make_a_subscale_too_short(tmp_path):
    analysis = analyse(answers([50.0]))
    assert analysis.subscales["reported"].all()
    analysis.save(tmp_path, "all")
    analyse(answers([0.0]), alpha=1e-9).save(tmp_path, "all")
    assert "too few questions" in (tmp_path / "profiles/person-1.html").read_text("utf-8")


@pytest.mark.parametrize("standard", [None, 0.5])
def test_no_rate_is_called_nominal_against_a_standard(cohorts, standard):
    analysis = analyse(cohorts[NAMES][:200], standard=standard, permutations=5)
    _, labels = draw_figures(analysis)["ns_by_length"].axes[0].get_legend_handles_labels()
    assert ("Nominal rate" in labels) == (standard is None)
    than = "expected." if standard is None else "someone who just meets the standard"
    assert f"flagged as lower or higher than {than}" in _findings(analysis)[0]


def test_a_mean_number_of_items_is_not_shown_as_a_subscales_length(cohorts):
    responses = cohorts[NAMES][:200].astype(float)
    assert "mean number" not in str(analyse(responses).table())
    responses.iloc[:120, 0] = np.nan
    shown = " ".join(str(analyse(responses).table()).split())
    assert "A 19.4 " in shown and "Items is the mean number that people answered." in shown
