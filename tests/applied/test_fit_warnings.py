"""A summary raises no doubt that chance explains, and keeps none to itself."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.fit import model_fit

NAMES = [f"q{number}" for number in range(1, 21)]
RASCH = Items("rasch", b=np.linspace(-1.5, 1.5, 20), names=NAMES)


def answers(rng, n, items=RASCH):
    return pd.DataFrame(simulate_responses(rng, items, rng.normal(size=n)), columns=NAMES)


def said(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("seed", range(3))
def test_a_true_model_does_not_fit_poorly_in_a_small_sample(seed):
    fitted = simstudy.fit(answers(np.random.default_rng(seed), 100), "rasch")
    assert fitted.fit.loc[0, "srmsr"] > 0.08
    assert "fits poorly" not in said(fitted)


def test_two_traits_fit_poorly_in_a_small_sample():
    rng = np.random.default_rng(0)
    first, second = (answers(rng, 100, RASCH.replace(b=RASCH.b * 0)) for _ in range(2))
    both = first[NAMES[:10]].join(second[NAMES[10:]])
    assert "fits poorly" in said(simstudy.fit(both, "rasch"))


def test_scattered_blanks_are_no_misfit_and_every_item_is_checked():
    rng = np.random.default_rng(0)
    responses = answers(rng, 1000).mask(rng.random((1000, 20)) < 0.11)
    n_complete = len(responses.dropna())
    fitted = simstudy.fit(responses, "rasch")
    assert fitted.fit.loc[0, "n_complete"] == n_complete
    assert "fits poorly" not in said(fitted)
    flags = simstudy.analyse_subscores(responses, {"A": NAMES[:10]}, permutations=0)
    for result in (fitted, flags):
        assert "S-X2" not in said(result)


def test_rmsea_interval_reaches_the_true_misfit_of_ignoring_dif():
    items = Items.from_loadings(np.linspace(0.6, 0.8, 6), thresholds=[-1, 0, 1])
    biased = items.replace(b=items.b + np.array([0.8, 0, 0, 0, 0, 0])[:, None])
    rng = np.random.default_rng(0)

    def fit(n):
        both = [simulate_responses(rng, own, rng.normal(size=n)) for own in (items, biased)]
        return model_fit(calibrate(np.vstack(both), "grm", groups=np.repeat(["a", "b"], n)))

    truth = fit(50_000).rmsea
    assert sum(each.rmsea_low < truth < each.rmsea_high for each in map(fit, [1000] * 10)) >= 8


def test_flags_on_odd_answers_reach_the_summary_though_few_people_have_them():
    rng = np.random.default_rng(0)
    bank = RASCH.replace(b=np.tile(np.linspace(-2, 3, 10), 2)[:, None])
    responses = answers(rng, 3000, bank)
    responses.loc[:24, NAMES[:10]] = [0, 1, 1, 1, 1, 1, 1, 1, 1, 1]
    analysis = simstudy.analyse_subscores(
        responses, {"A": NAMES[:10], "B": NAMES[10:]}, parameters=bank, permutations=0
    )
    assert analysis.odd_patterns.n_odd_people < 60
    assert "Flags that rest on odd answers" in said(analysis)


def test_a_share_is_not_taken_for_a_percent():
    responses = answers(np.random.default_rng(0), 50)
    with pytest.raises(simstudy.InputError, match="For 50%, give 50"):
        simstudy.analyse_subscores(responses, {"A": NAMES[:10]}, min_flaggable=0.5)
