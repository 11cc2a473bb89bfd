import itertools
import json

import numpy as np
import pandas as pd
import pytest

from simstudy.irt import Items, estimate_abilities, normal_quadrature, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.item_fit import item_fit
from simstudy.irt.residuals import lz
from simstudy.irt.score_fit import chances_given_score, tables_given_other_answers
from simstudy.irt.takers import Takers


def graded(rng, n_items=10):
    b = rng.normal(0, 0.7, (n_items, 1)) + np.array([-0.9, 0, 0.9])
    return Items("grm", a=rng.lognormal(0.4, 0.2, n_items), b=b)


def draw(seed, n, n_items=10):
    rng = np.random.default_rng(seed)
    return simulate_responses(rng, graded(rng, n_items), rng.normal(size=n)).astype(float)


@pytest.mark.parametrize("batch", [1, 4, 12])
def test_chances_given_the_score_agree_with_every_pattern(mixed, monkeypatch, batch):
    monkeypatch.setattr("simstudy.irt.score_fit._BATCH", batch)
    nodes, weights = normal_quadrature(mixed, 0.3, 1.2)
    table, every = mixed.probabilities(nodes), np.arange(len(mixed))
    found = chances_given_score(mixed, nodes, weights)
    joint = np.zeros(found.shape)
    for pattern in itertools.product(*map(range, mixed.n_categories)):
        joint[every, sum(pattern), pattern] += table[:, every, pattern].prod(axis=1) @ weights
    assert found == pytest.approx(joint / joint.sum(axis=2, keepdims=True), abs=1e-12)


def test_tables_given_the_other_answers_agree_with_a_loop_over_people(mixed):
    rng = np.random.default_rng(0)
    responses = simulate_responses(rng, mixed, rng.normal(size=60)).astype(float)
    responses[rng.random(responses.shape) < 0.3] = np.nan
    group = Takers.of(mixed, mixed.categories(responses), np.arange(60) % 3 + 1)
    table = mixed.probabilities(group.nodes)

    def posterior(row, items):
        joint = group.weights * table[:, items, row[items]].prod(axis=1)
        return joint / joint.sum()

    eap = [posterior(row, np.flatnonzero(row >= 0)) @ group.nodes for row in group.patterns]
    eap = np.repeat(eap, group.counts.astype(int))
    edges = eap.mean() + eap.std() * np.linspace(-2, 2, 11)
    tables = np.zeros((2, 6, 12, 4))
    for row, count in zip(group.patterns, group.counts, strict=True):
        taken = np.flatnonzero(row >= 0)
        for item in taken:
            others = posterior(row, taken[taken != item])
            band = np.searchsorted(edges, others @ group.nodes)
            tables[0, item, band, row[item]] += count
            tables[1, item, band] += count * others @ table[:, item]
    assert np.array(tables_given_other_answers(group)) == pytest.approx(tables, abs=1e-10)


@pytest.mark.parametrize(
    "name", ["lsat7_2pl", "lsat7_rasch", "sat12_2pl", "sat12_3pl", "sat12_rasch", "science_gpcm"]
)
def test_s_x2_is_mirts(case, name):
    answers, responses, _ = case(f"fit_{name}")
    fit, theirs = item_fit(calibrate(responses, answers["model"])), pd.DataFrame(answers["S_X2"])
    assert fit.s_x2 == pytest.approx(theirs["S_X2"], rel=1e-3)
    if "df" in theirs:
        assert fit.df.tolist() == theirs["df"].tolist()
        assert fit.p == pytest.approx(theirs["p"], abs=1e-4)


def test_on_sparse_answers_q3_is_mirts_and_s_x2_differs_only_by_the_merging(reference):
    answers = json.loads((reference / "irt/more_anxiety.json").read_text("utf-8"))
    theirs = pd.DataFrame(answers["S_X2"])
    responses = pd.read_csv(reference / "irt/resp_anxiety.csv")[theirs["item"]]
    fit = item_fit(calibrate(responses, "grm", names=list(responses)))
    assert fit.s_x2 / fit.df == pytest.approx(theirs["S_X2"] / theirs["df.S_X2"], rel=0.1)
    assert not fit.matters.any()
    assert (fit.pairs.q3 > 0.3).sum() == 2
    for at, pair in enumerate(answers["Q3_over_0.3"]):
        named = fit.names[fit.pairs.first[at]], fit.names[fit.pairs.second[at]]
        assert named == (pair["a"], pair["b"])
        assert fit.pairs.q3[at] == pytest.approx(pair["q3"], abs=1e-3)
        assert fit.pairs.matters[at]


def test_q3_and_mean_squares_with_blanks_and_groups_agree_with_their_definitions():
    responses, groups = draw(1, 700, 5), np.arange(700) % 2
    responses[np.random.default_rng(2).random(responses.shape) < 0.1] = np.nan
    responses[groups == 1, 4] = np.nan
    calibration = calibrate(responses, "grm", groups=groups, free=["item1"])
    residuals, sums = np.full(responses.shape, np.nan), np.zeros((4, 5))
    for index, group in enumerate(calibration.groups):
        n_items, items = len(group.items), group.items
        own = responses[groups == index, :n_items]
        theta = estimate_abilities(items, own, "eap", mean=group.mean, sd=group.sd).theta
        residuals[groups == index, :n_items] = own - items.probabilities(theta) @ np.arange(4)
        nodes, weights = normal_quadrature(items, group.mean, group.sd)
        table = items.probabilities(nodes)
        mean = table @ np.arange(4)
        variance = table @ np.arange(4) ** 2 - mean**2
        for row in own:
            taken = np.flatnonzero(~np.isnan(row))
            posterior = weights * table[:, taken, row[taken].astype(int)].prod(axis=1)
            squares, spread = (row[taken] - mean[:, taken]) ** 2, variance[:, taken]
            terms = np.array([squares, spread, squares / spread, spread**0])
            sums[:, taken] += posterior / posterior.sum() @ terms
    fit = item_fit(calibration)
    correlations = pd.DataFrame(residuals).corr().to_numpy()
    assert fit.pairs.q3 == pytest.approx(correlations[fit.pairs.first, fit.pairs.second], abs=1e-5)
    assert len(fit.pairs.q3) == 10
    assert fit.infit == pytest.approx(sums[0] / sums[1], rel=1e-4)
    assert fit.outfit == pytest.approx(sums[2] / sums[3], rel=1e-4)


def test_lz_is_mirts_zh(case):
    answers, responses, _ = case("more_timss11")
    items = calibrate(responses, "2pl").items
    theta = estimate_abilities(items, responses[:20], "eap").theta
    theirs = answers["person_fit_Zh_2pl_first_20"]
    assert lz(items, responses[:20], theta) == pytest.approx(theirs, abs=0.005)


def test_weights_count_as_repeated_rows():
    responses, weights = draw(3, 300), np.arange(300) % 4 + 1
    responses[np.arange(150), np.arange(150) % 10] = np.nan
    weighted = item_fit(calibrate(responses, "grm", weights=weights))
    repeated = item_fit(calibrate(np.repeat(responses, weights, axis=0), "grm"))
    for name in ("s_x2", "df", "infit", "outfit", "gap", "n"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), abs=1e-6)
    assert weighted.pairs.q3 == pytest.approx(repeated.pairs.q3, abs=1e-6)


def leave_blanks(rng, responses, theta, design):
    n, n_items = responses.shape
    if design == "booklets":
        booklet, block = np.arange(n)[:, None] % 4, 4 * np.arange(n_items) // n_items
        responses[booklet == block] = np.nan
    chance = {"few": 0.02, "many": 0.25, "weaker": 1 / (1 + np.exp(2 + 0.7 * theta[:, None]))}
    responses[rng.random(responses.shape) < chance.get(design, 0)] = np.nan


@pytest.mark.parametrize("design", ["plain", "groups", "booklets", "few", "many", "weaker"])
def test_items_that_fit_keep_the_level_and_are_not_named(design):
    fits = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        group = np.arange(600) % 2 if design == "groups" else np.zeros(600)
        items, theta = graded(rng), rng.normal(group)
        responses = simulate_responses(rng, items, theta).astype(float)
        leave_blanks(rng, responses, theta, design)
        fits.append(item_fit(calibrate(responses, "grm", groups=group)))
        assert fits[-1].n.tolist() == np.isfinite(responses).sum(axis=0).tolist()
    assert 0.01 < np.mean([fit.p < 0.05 for fit in fits]) < 0.1
    assert np.mean([fit.infit for fit in fits]) == pytest.approx(1, abs=0.005)
    assert not any(fit.matters.any() or fit.pairs.matters.any() for fit in fits)


@pytest.mark.parametrize("n", [1500, 40_000])
def test_only_the_bent_item_and_the_dependent_pair_are_named(n):
    rng = np.random.default_rng(4)
    theta = rng.normal(size=n)
    bent = np.maximum(1.5 * theta, -0.8 * theta) - 0.8
    abilities = np.column_stack([theta, bent, theta + 1.2 * rng.normal(size=n)])
    responses = simulate_responses(rng, graded(rng, 12), abilities, [1, 2, 2, *[0] * 9])
    fit = item_fit(calibrate(responses, "grm"))
    assert np.flatnonzero(fit.matters).tolist() == [0]
    assert np.array(fit.pairs[:2])[:, fit.pairs.matters].tolist() == [[1], [2]]
    assert n < 10_000 or (fit.p < 0.05).sum() > 6


@pytest.mark.parametrize("design", ["booklets", "many", "weaker"])
def test_a_bent_item_is_found_on_a_long_test_that_nobody_completed(design):
    rng = np.random.default_rng(4)
    theta = rng.normal(size=1500)
    abilities = np.column_stack([theta, np.maximum(1.5 * theta, -0.8 * theta) - 0.8])
    items = Items("2pl", a=1.4, b=np.roll(np.linspace(-1.5, 1.5, 60), 30))
    responses = simulate_responses(rng, items, abilities, [1, *[0] * 59]).astype(float)
    leave_blanks(rng, responses, theta, design)
    fit = item_fit(calibrate(responses, "2pl"))
    assert np.flatnonzero(fit.matters).tolist() == [0]
    assert fit.notes == ()


def test_only_the_items_that_a_rule_governs_are_left_out():
    skipped, routed = draw(10, 3000), draw(11, 3000, 16)
    skipped[skipped[:, 0] == 0, 7:] = np.nan
    first = routed[:, :7].sum(axis=1, keepdims=True)
    route = np.digitize(first, np.quantile(first, [0.33, 0.67]))
    routed[:, 7:][route != np.arange(9) // 3] = np.nan
    for responses in (skipped, routed):
        fit = item_fit(calibrate(responses, "grm"))
        assert fit.n[:7].tolist() == [3000] * 7
        assert fit.p[:7].min() > 0.001
        assert np.isnan(fit.p[7:]).all()
        assert f"leaves out {len(fit.p) - 7} of {len(fit.p)} items: which items" in fit.notes[0]


def test_no_item_of_an_adaptive_test_is_blamed():
    rng = np.random.default_rng(0)
    b, people = rng.normal(0, 0.8, 60), np.arange(3000)
    full = simulate_responses(rng, Items("rasch", b=b), rng.normal(size=3000))
    responses, level = np.full(full.shape, np.nan), np.zeros(3000)
    for step in range(1, 16):
        distance = np.abs(b - level[:, None]) + rng.uniform(0, 1.5, full.shape)
        item = np.where(np.isnan(responses), distance, np.inf).argmin(axis=1)
        responses[people, item] = full[people, item]
        level += (full[people, item] - 0.5) * 4 / (step + 2)
    fit = item_fit(calibrate(responses, "rasch"))
    assert np.isnan(fit.p).all()
    assert "depends on their ability or their other answers" in fit.notes[0]


def test_a_rule_that_few_people_met_costs_only_those_people():
    responses = draw(12, 10_000)
    stopped = np.flatnonzero(responses[:, 0] == 0)[:80]
    responses[stopped, 7:] = np.nan
    fit = item_fit(calibrate(responses, "grm"))
    assert fit.n.tolist() == [9920] * 10
    assert fit.p.min() > 0.001


def test_a_flexible_shape_removes_the_misfit_that_a_skewed_trait_causes():
    rng = np.random.default_rng(5)
    responses = simulate_responses(rng, graded(rng), (rng.gamma(2, size=30_000) - 2) / 2**0.5)
    normal = calibrate(responses, "grm")
    assert item_fit(normal).p.min() < 1e-10
    assert not item_fit(normal).matters.any()
    assert item_fit(normal.with_latent("flexible")).p.min() > 0.001


def test_s_x2_is_left_out_with_the_reason():
    gated = draw(6, 5000)
    gated[gated[:, :2].sum(axis=1) < 2, 2:] = np.nan
    rarely = (draw(6, 20_000) > 0).astype(float)
    rarely[rarely[:, :2].sum(axis=1) == 0, 2:] = np.nan
    for responses, reason in [
        (rarely, "depends on their ability or their other answers"),
        (gated, "depends on their ability or their other answers"),
        (draw(7, 49, 30), "needs three or more items that 50 people of one group answered"),
        (draw(9, 500, 3) > 1, "no degrees of freedom"),
    ]:
        fit = item_fit(calibrate(responses, "grm"))
        assert np.isnan(fit.s_x2).all()
        assert reason in fit.notes[0]
        assert fit.infit.mean() == pytest.approx(1, abs=0.01)
        assert not fit.matters.any()
