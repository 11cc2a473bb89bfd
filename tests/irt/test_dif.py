import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from simstudy import InputError
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.dif import analyse_dif, benjamini_hochberg


def study(model, shifts, n=600, n_groups=2, seed=1):
    """Responses in which the last group finds the items harder by `shifts`, and is abler."""
    rng = np.random.default_rng(seed)
    steps = [0] if model.endswith("pl") else [-0.7, 0.7]
    b = np.linspace(-1, 0.5, len(shifts))[:, None] + steps
    items = Items(model, a=1 if model == "rasch" else 1.6, b=b, c=0.2 * (model == "3pl"))
    parts = [simulate_responses(rng, items, rng.normal(size=n)) for _ in range(n_groups - 1)]
    biased = items.replace(b=b + np.c_[shifts])
    parts.append(simulate_responses(rng, biased, rng.normal(0.4, 1.1, n)))
    return np.vstack(parts).astype(float), np.repeat(range(n_groups), n)


@pytest.mark.parametrize(
    ("model", "df"), [("rasch", 2), ("2pl", 2), ("3pl", 3), ("grm", 3), ("gpcm", 3)]
)
def test_the_biased_item_is_found(model, df):
    responses, groups = study(model, [0] * 4 + [0.7] + [0] * 7)
    dif = analyse_dif(responses, model, groups, alpha=0.01)
    assert [test.item for test in dif.tests if test.flagged] == ["item5"]
    assert {test.df for test in dif.tests} == {df}
    gain = dif.partial.log_likelihood - dif.invariant.log_likelihood
    assert dif.tests[4].chi2 == pytest.approx(2 * gain)
    reference, focal = (group.items.b for group in dif.partial.groups)
    assert np.flatnonzero((reference != focal).any(axis=1)).tolist() == [4]


def test_named_anchors_keep_bias_out_of_the_other_tests():
    responses, groups = study("grm", [0, 0, 0, 1, 1, 1], n=1500)
    dif = analyse_dif(responses, "grm", groups, anchors=["item1", "item2"])
    assert [(test.item, test.flagged) for test in dif.tests][:2] == [
        ("item3", False),
        ("item4", True),
    ]
    wide, narrow = (
        calibrate(responses, "grm", groups=groups, free=[f"item{j}" for j in range(first, 7)])
        for first in (3, 4)
    )
    expected = 2 * (wide.log_likelihood - narrow.log_likelihood)
    assert dif.tests[0].chi2 == pytest.approx(expected, abs=1e-4)


def test_when_every_item_is_flagged_the_fairest_links_the_groups():
    responses, groups = study("grm", [-1, -1, 1, 1.2], n=1500)
    dif = analyse_dif(responses, "grm", groups)
    assert all(test.flagged for test in dif.tests)
    assert min(dif.tests, key=lambda test: test.chi2).item in dif.notes[0]
    assert dif.partial.n_parameters == dif.invariant.n_parameters + 9


def test_an_item_is_tested_among_the_groups_that_took_it():
    responses, groups = study("grm", [0] * 6, n=300, n_groups=3)
    responses[groups > 0, 0] = responses[groups == 0, 1] = np.nan
    dif = analyse_dif(responses, "grm", groups)
    assert [(test.item, test.df) for test in dif.tests][:2] == [("item2", 3), ("item3", 6)]


def test_the_only_item_that_groups_share_is_not_tested():
    responses, groups = study("grm", [0] * 7)
    responses[groups == 0, :3] = responses[groups == 1, 4:] = np.nan
    dif = analyse_dif(responses, "grm", groups)
    assert not dif.tests and "item4" in dif.notes[0]


def test_p_values_are_uniform_without_dif():
    p = []
    for seed in range(15):
        responses, groups = study("grm", [0] * 6, n=300, seed=seed)
        p += [test.p for test in analyse_dif(responses, "grm", groups).tests]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_benjamini_hochberg():
    p = np.random.default_rng(1).random(30).round(2) ** 3
    assert_allclose(benjamini_hochberg(p), stats.false_discovery_control(p))


def test_one_group_is_refused():
    responses, groups = study("grm", [0] * 4)
    with pytest.raises(InputError, match="one group"):
        analyse_dif(responses, "grm", 0 * groups)
