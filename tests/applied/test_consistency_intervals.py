"""Intervals allow for what was estimated or chosen on the way to the estimate."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.applied.calibration.tables import where
from simstudy.consistency import Population, trait_correlation
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate

Q, W = [f"q{n}" for n in range(1, 7)], [f"w{n}" for n in range(1, 5)]
FIRST = Items("grm", a=2.0, b=np.add.outer(np.linspace(-0.5, 0.8, 6), [0, 1]), names=Q)
SECOND = Items("grm", a=1.5, b=np.add.outer(np.linspace(-0.3, 0.6, 4), [0, 1]), names=W)


def analyse(data, **options):
    return simstudy.analyse_consistency(data, cut=5, latent="normal", n_draws=2, **options)


def test_the_limits_hold_the_truth_when_the_tests_miss_biased_items():
    rng = np.random.default_rng(0)
    biased = FIRST.replace(b=FIRST.b - 0.5 * (np.arange(6) < 2)[:, None])
    answers = [simulate_responses(rng, items, rng.normal(size=150)) for items in (FIRST, biased)]
    data = pd.DataFrame(np.vstack(answers), columns=Q).assign(arm=np.repeat(["a", "b"], 150))
    analysis = analyse(data, group="arm")
    assert not analysis.dif["flagged"].any()

    truth = Population(biased, standard=FIRST).indices(5).sensitivity
    labels = {"group": "b", "weighting": "population"}
    row = where(analysis.marginal, dif="accounted", estimator="analytic", **labels).iloc[0]
    assert truth > row["sensitivity"] + 3 * row["sensitivity_se"]
    assert row["sensitivity_low"] < truth < row["sensitivity_high"]
    effect = where(analysis.dif_effect, index="sensitivity", **labels).iloc[0]
    assert effect["low"] <= effect["difference"] == 0 < truth - row["sensitivity"] < effect["high"]


def test_the_correlations_limits_add_the_error_that_a_bootstrap_of_the_items_shows():
    rng = np.random.default_rng(1)
    theta = rng.normal(size=300)
    other = rng.normal(0.7 * theta, np.sqrt(1 - 0.7**2))
    answers = simulate_responses(rng, FIRST, theta), simulate_responses(rng, SECOND, other)

    def with_items_from(counts):
        groups = (calibrate(each, "grm", weights=counts).groups[0] for each in answers)
        return trait_correlation(*map(Population.of, groups), *answers)

    known = with_items_from(None)
    from_items = np.std([with_items_from(rng.poisson(size=300)).value for _ in range(40)])
    # A row with no answers shifts the rows of one calibration against those of the other.
    data = pd.DataFrame(np.hstack(answers), columns=Q + W).reindex(range(-1, 300)).assign(id="p")
    data["id"] += data.index.astype(str)
    row = where(analyse(data, versus=W, versus_cut=3).agreement, estimator="model").iloc[0]
    width = row["correlation_high"] - row["correlation_low"]
    assert row["correlation"] == pytest.approx(known.value, abs=1e-4)
    added = np.sqrt(width**2 - (known.high - known.low) ** 2) / 3.92
    assert added == pytest.approx(from_items, rel=0.25)
