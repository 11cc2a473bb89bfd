import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from simstudy import InputError
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.dif import analyse_dif, benjamini_hochberg, scan_dif
from simstudy.irt.fit import model_fit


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


def test_four_items_biased_one_way_do_not_get_fair_items_flagged():
    flags = {"purified": [], "one-pass": []}
    for seed in range(6):
        responses, groups = study("grm", [0.5, 0, 0.5, 0, 0] * 2, n=500, seed=seed)
        for procedure, found in flags.items():
            dif = analyse_dif(responses, "grm", groups, procedure=procedure)
            found.append([test.flagged for test in dif.tests])
    biased = np.array([True, False, True, False, False] * 2)
    purified, one_pass = (np.mean(found, axis=0) for found in flags.values())
    assert purified[~biased].mean() <= 0.10 and purified[biased].mean() >= 0.85
    assert one_pass[~biased].mean() > 0.3


def test_a_fair_majority_wins_over_steeper_biased_items():
    rng = np.random.default_rng(1)
    biased = np.arange(10) < 4
    items = Items("grm", a=np.where(biased, 3, 1.1), b=[[-0.7, 0.7]] * 10)
    forms = items, items.replace(b=items.b + 0.6 * biased[:, None])
    responses = np.vstack([simulate_responses(rng, form, rng.normal(size=1500)) for form in forms])
    dif = analyse_dif(responses, "grm", np.repeat([0, 1], 1500))
    assert [test.flagged for test in dif.tests] == biased.tolist()
    assert not dif.weak_link


def test_weak_items_help_to_tell_the_fair_set_when_many_people_have_no_symptoms():
    biased = np.arange(9) < 4
    locations = np.c_[[0.0, 0.1, -0.3, -0.6, 0.1, 0.2, 0.4, 0.9, 1.4]]
    items = Items(
        "grm", a=[2.4, 2.9, 1.7, 2, 1.7, 2.3, 1.9, 1.6, 1.9], b=np.add(locations, [0, 1, 1.6])
    )
    forms = items, items.replace(b=items.b + 0.5 * biased[:, None])
    flags = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        theta = np.where(rng.random((2, 500)) < 0.3, -30, rng.normal(0.3, 1, (2, 500)))
        responses = np.vstack(list(map(simulate_responses, [rng, rng], forms, theta)))
        dif = analyse_dif(responses, "grm", np.repeat([0, 1], 500))
        flags.append([test.flagged for test in dif.tests])
    rates = np.mean(flags, axis=0)
    assert rates[~biased].mean() <= 0.10 and rates[biased].mean() >= 0.85


def test_the_largest_set_that_agrees_wins_over_the_one_in_the_middle():
    responses, groups = study("grm", [0, 0.6, 1.2] * 3 + [0], n=2000)
    assert analyse_dif(responses, "grm", groups).anchors == ("item1", "item4", "item7", "item10")


def test_purified_tests_are_likelihood_ratios_against_the_anchors():
    responses, groups = study("grm", [0.8, 0.8, 0, 0, 0, 0, 0], n=1000)
    dif = analyse_dif(responses, "grm", groups)
    assert dif.anchors == ("item3", "item4", "item5", "item6", "item7")
    one, two, three = (
        calibrate(responses, "grm", groups=groups, free=free).log_likelihood
        for free in (["item2"], ["item1", "item2"], ["item1", "item2", "item3"])
    )
    assert dif.tests[0].chi2 == pytest.approx(2 * (two - one), abs=1e-4)
    assert dif.tests[2].chi2 == pytest.approx(2 * (three - two), abs=1e-4)


def test_effect_sizes_are_the_true_differences_in_expected_score():
    rng = np.random.default_rng(1)
    items = Items("grm", a=1.6, b=[[-0.7, 0.7]] * 7, scores=[0, 2, 4])
    changed = items.replace(a=[1.6, 0.7, *items.a[2:]], b=items.b + np.c_[[0.6] + [0] * 6])
    forms, n = (items, items, changed), 10_000
    responses = np.vstack([simulate_responses(rng, form, rng.normal(size=n)) for form in forms])
    harder, flatter, *_ = analyse_dif(responses, "grm", np.repeat(["a", "b", "c"], n)).tests
    theta = np.linspace(-6, 6, 601)
    for item, test in enumerate([harder, flatter]):
        gap = changed[item].expected_score(theta) - items[item].expected_score(theta)
        signed, unsigned = integrate.simpson([gap, abs(gap)] * stats.norm.pdf(theta), x=theta)
        assert test.group == "c"
        assert test.signed_difference == pytest.approx(signed, abs=0.05)
        assert test.unsigned_difference == pytest.approx(unsigned, abs=0.05)
        assert test.effect_size == pytest.approx(unsigned / responses[:, item].std(), abs=0.03)


def test_rival_anchors_show_what_the_data_cannot_decide():
    responses, groups = study("grm", [0, 0, 0, 0, 0.8, 0.8, 0.8, 0.8], n=2000)
    dif = analyse_dif(responses, "grm", groups)
    assert dif.weak_link.startswith("Too few items link the groups: 4 of 8")
    means = {anchors[0]: model.groups[1].mean for anchors, model in dif.linkings}
    assert means == pytest.approx({"item1": 0.4, "item5": -0.4}, abs=0.1)
    assert not analyse_dif(responses, "grm", groups, anchors=dif.anchors).weak_link


def test_real_data_with_widespread_dif(reference):
    frame = pd.read_csv(reference / "irt" / "dif_youthdep_race.csv")
    race = frame.pop("race")
    dif = analyse_dif(frame, "grm", race, names=list(frame), reference="White or Caucasian")
    assert len(dif.anchors) > 4 and dif.weak_link.startswith("Too few items link the groups")
    assert np.ptp([model.groups[2].mean for _, model in dif.linkings]) > 0.5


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
    dif = analyse_dif(responses, "grm", groups, procedure="one-pass")
    assert all(test.flagged for test in dif.tests)
    assert min(dif.tests, key=lambda test: test.chi2).item in dif.notes[0]
    assert dif.weak_link.startswith("Too few items link the groups: 1 of 4")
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
    assert dif.weak_link.startswith("Too few items link the groups: 1 of 4 (item4)")


def test_p_values_are_uniform_without_dif():
    p = []
    for seed in range(15):
        responses, groups = study("grm", [0] * 6, n=300, seed=seed)
        p += [test.p for test in analyse_dif(responses, "grm", groups).tests]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_a_flexible_distribution_is_kept_throughout():
    rng = np.random.default_rng(1)
    items = Items("grm", a=1.8, b=[[0, 1]] * 7)
    forms = items, items.replace(b=items.b + np.c_[[0.7] * 2 + [0] * 5])
    abilities = np.where(rng.random((2, 1000)) < 0.3, -6, rng.normal(0.3, 1, (2, 1000)))
    responses = np.vstack(
        [simulate_responses(rng, *own) for own in zip(forms, abilities, strict=True)]
    )
    dif = scan_dif(calibrate(responses, "grm", groups=np.repeat([0, 1], 1000), latent="flexible"))
    assert dif.anchors == items.names[2:] and dif.partial.layout.flexible
    gap = forms[1][0].expected_score(abilities[1]) - items[0].expected_score(abilities[1])
    assert dif.tests[0].signed_difference == pytest.approx(gap.mean(), abs=0.05)
    assert model_fit(dif.partial).p > 0.01


def test_weights_count_as_repeated_rows():
    responses, groups = study("grm", [0.7, 0, 0, 0, 0], n=300)
    weights = np.random.default_rng(1).integers(1, 4, len(groups))
    weighted = analyse_dif(responses, "grm", groups, weights=weights)
    repeated = analyse_dif(responses.repeat(weights, axis=0), "grm", groups.repeat(weights))
    assert weighted.tests == repeated.tests


def test_benjamini_hochberg():
    p = np.random.default_rng(1).random(30).round(2) ** 3
    assert_allclose(benjamini_hochberg(p), stats.false_discovery_control(p))


def test_one_group_is_refused():
    responses, groups = study("grm", [0] * 4)
    with pytest.raises(InputError, match="one group"):
        analyse_dif(responses, "grm", 0 * groups)


def test_an_unknown_procedure_is_refused():
    responses, groups = study("grm", [0] * 4)
    with pytest.raises(InputError, match="one-pass"):
        analyse_dif(responses, "grm", groups, procedure="onepass")
