import numpy as np
import pytest
from scipy import optimize, special

from simstudy import InputError
from simstudy.irt import MISSING, Items, simulate_responses
from simstudy.irt.forms import NO_ITEM, Forms
from simstudy.irt.jml import fit_jml


def simulate(n_persons, n_items, n_steps=1, seed=1):
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=(n_items, 1)) + (np.arange(n_steps) - (n_steps - 1) / 2) / n_steps
    theta = rng.normal(size=n_persons)
    return np.array(simulate_responses(rng, Items("rasch", b=steps), theta), np.int8, order="C")


def chained(points, n_forms, overlap):
    own = (points.shape[1] - overlap) // n_forms
    start, item = own * (np.arange(len(points)) % n_forms)[:, None], np.arange(points.shape[1])
    return np.where((item >= start) & (item < start + own + overlap), points, np.int8(MISSING))


def scattered(points):
    return np.where(np.random.default_rng(2).random(points.shape) < 0.3, np.int8(MISSING), points)


@pytest.mark.parametrize("name", ["timss11", "scored", "simulated"])
def test_estimates_are_tams(case, name):
    answers, responses, _ = case(f"sub_{name}")
    points, tam = responses.astype(np.int8), answers["jml_uncorrected"]
    theta = {row["score"]: row["theta"] for row in tam["theta_by_total"]}
    theta |= {0: -np.inf, points.shape[1]: np.inf}
    fit = fit_jml(points)
    assert fit.items.b[:, 0] == pytest.approx(tam["b"], abs=1e-5)
    assert fit.abilities == pytest.approx([theta[total] for total in points.sum(axis=1)], abs=1e-5)


def test_two_items_have_the_closed_form():
    points = np.repeat([[1, 0], [0, 1], [0, 0], [1, 1]], [30, 10, 5, 7], axis=0).astype(np.int8)
    assert fit_jml(points).items.b[:, 0] == pytest.approx([-np.log(3), np.log(3)], abs=1e-7)


def test_partial_credit_with_blanks_equals_direct_maximisation():
    points = scattered(simulate(70, 6, n_steps=2))
    fit = fit_jml(points)
    points = points[np.isfinite(fit.abilities)]

    def minus_log_likelihood(x):
        steps, theta = x[:12].reshape(6, 2), x[12:]
        logits = np.pad(np.cumsum(theta[:, None, None] - steps, axis=2), ((0, 0), (0, 0), (1, 0)))
        chosen = points[..., None] == np.arange(3)
        return steps.mean() ** 2 - special.log_softmax(logits, axis=2)[chosen].sum()

    best = optimize.minimize(minus_log_likelihood, np.zeros(12 + len(points)), jac="3-point").x
    assert fit.items.b.ravel() == pytest.approx(best[:12], abs=1e-3)
    assert fit.abilities[np.isfinite(fit.abilities)] == pytest.approx(best[12:], abs=1e-3)


def with_an_essay(points):
    essay = np.clip(2 * points.sum(axis=1) + np.random.default_rng(3).integers(20, size=500), 0, 80)
    return np.column_stack([points, essay]).astype(np.int8)


@pytest.mark.parametrize(
    "points",
    [
        pytest.param(simulate(12, 40), id="few people"),
        pytest.param(simulate(300, 2000), id="long"),
        pytest.param(simulate(400, 10, n_steps=10), id="eleven categories"),
        pytest.param(chained(simulate(1500, 302), 15, 2), id="weakly linked forms"),
        pytest.param(scattered(simulate(300, 20, n_steps=3)), id="scattered blanks"),
        pytest.param(np.int8([0, 1, 3])[simulate(300, 8, n_steps=2)], id="an unused score"),
        pytest.param(50 * simulate(300, 20), id="fifty points an item"),
        pytest.param(with_an_essay(simulate(500, 30)), id="an essay"),
    ],
)
def test_expected_counts_and_totals_equal_the_observed(points):
    fit = fit_jml(points)
    kept = np.isfinite(fit.abilities)
    expected = fit.items.probabilities(fit.abilities[kept]) * (points[kept] != MISSING)[..., None]
    scores = np.arange(expected.shape[2])
    observed = points[kept][..., None] == scores
    assert expected.sum(axis=0) == pytest.approx(observed.sum(axis=0), abs=1e-4)
    assert (expected @ scores).sum(axis=1) == pytest.approx((observed @ scores).sum(1), abs=1e-4)


def test_constant_items_change_nothing_else():
    points = simulate(300, 6)
    plain = fit_jml(points)
    fit = fit_jml(np.column_stack([points, np.tile(np.int8([1, 0, MISSING]), (300, 1))]))
    assert fit.estimated.tolist() == [True] * 6 + [False] * 3
    assert fit.items.b[:6] == pytest.approx(plain.items.b)
    assert fit.abilities == pytest.approx(plain.abilities)
    assert fit.items.probabilities([0.0])[0, 6:8, 1] == pytest.approx([1, 0], abs=1e-15)


def test_someone_who_took_nothing_has_no_ability():
    points = simulate(100, 8)
    points[3] = MISSING
    assert np.flatnonzero(np.isnan(fit_jml(points).abilities)).tolist() == [3]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[1, 0, 1]], "too few"),
        ([[1, 0, 0], [1, 1, 0], [1, 1, 1]], "too few"),
        ([[1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1]], "no finite solution"),
        (chained(simulate(200, 20), 2, 0), 'No common items link .* "1" and "11"'),
    ],
)
def test_data_with_no_solution_are_refused(points, message):
    with pytest.raises(InputError, match=message):
        fit_jml(np.array(points, np.int8))


def test_forms_are_numbered_in_order_of_appearance():
    forms = Forms.find(np.int8([[1, 0, 1], [-1, 0, -1], [0, 0, 0], [-1, 1, 1]]))
    assert forms.of_person.tolist() == [0, 1, 0, 2]
    assert forms.items.tolist() == [[0, 1, 2], [1, NO_ITEM, NO_ITEM], [1, 2, NO_ITEM]]
