"""The summary of `consistency` leads with one estimate, and stays short."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

import simstudy
from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency.tables import by_score_table, difference_text
from simstudy.irt import Items, simulate_responses

ITEMS = Items.from_loadings(np.linspace(0.6, 0.8, 6), thresholds=[-1, 0, 1])
BIASED = ITEMS.replace(b=ITEMS.b + np.array([1, 0, 0, 0, 0, 0])[:, None])


def analyse(*tests, **options):
    rng = np.random.default_rng(0)
    answers = np.vstack([simulate_responses(rng, items, rng.normal(size=400)) for items in tests])
    frame = pd.DataFrame(answers).add_prefix("q")
    frame["site"] = np.repeat(list("abcd"[: len(tests)]), 400)
    frame["coin"] = np.arange(len(frame)) % 2
    options |= {"items": "q0:q5", "cut": 10, "latent": "normal", "n_draws": 2}
    return simstudy.analyse_consistency(frame, **options)


def test_the_estimate_and_its_interval_come_before_the_table():
    analysis = analyse(ITEMS)
    row = where(analysis.marginal, estimator="analytic", weighting="population").iloc[0]
    headline = str(analysis).split("\n\n")[1]
    assert headline.startswith("Screened twice")
    for name in ("consistency", "consistency_low", "consistency_high"):
        assert f"{100 * row[name]:.1f}".removesuffix(".0") + "%" in headline


def test_more_groups_add_columns_and_no_lines(monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")  # A table is cut into parts in a narrower terminal.
    two, four = (
        analyse(ITEMS, BIASED, *more, group="site", anchors="q1:q5")
        for more in ([], [ITEMS, ITEMS])
    )
    lines = str(four).splitlines()
    assert len(lines) <= len(str(two).splitlines())
    effects = where(four.dif_effect, weighting="population", index="consistency")
    cells = " ".join(effects.apply(difference_text, axis=1))
    assert f"Effect of DIF {cells}" in [" ".join(line.split()) for line in lines]


def test_no_cut_is_recommended_against_a_diagnosis_that_the_scores_do_not_predict():
    said = " ".join(str(analyse(ITEMS, diagnosis="coin")).split())
    assert "No cut clearly does better than chance" in said
    assert "highest at" not in said


def test_a_chance_under_the_level_is_never_shown_as_the_level():
    analysis = analyse(ITEMS)
    chances = np.resize([0.894, 0.8951, 0.8999, 0.9], len(analysis.by_score))
    by_score = analysis.by_score.assign(same_class=chances, rescreen=chances < 0.9)
    table = str(by_score_table(replace(analysis, by_score=by_score)))
    assert set(re.findall(r"([\d.]+)%: screen again", table)) == {"89", "89.5", "89.9"}
