import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from simstudy import InputError
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import ConvergenceError, ConvergenceWarning, calibrate, optimiser

pytestmark = pytest.mark.filterwarnings("error")

GROUPS = np.repeat(["a", "b"], 400)


def draw(items, theta, seed=1):
    rng = np.random.default_rng(seed)
    return simulate_responses(rng, items, rng.normal(theta)).astype(float)


def polytomous(model="grm", n_items=6):
    b = np.linspace(-0.6, 0.6, n_items)[:, None] + [-1, 0, 1]
    return Items(model, a=np.linspace(1, 2, n_items), b=b, scores=[1, 2, 3, 4])


def log_likelihood(groups, responses, labels=None, n_nodes=1501):
    """By plain integration on a wide, fine grid."""
    total, z = 0.0, np.linspace(-10, 10, n_nodes)
    for group in groups:
        columns = [int(name.removeprefix("item")) - 1 for name in group.items.names]
        rows = responses if labels is None else responses[labels == group.label]
        categories = group.items.categories(rows[:, columns])
        table = np.log(group.items.probabilities(group.mean + group.sd * z) + 1e-300)
        chosen = categories[..., None] == np.arange(table.shape[2])
        logs = chosen.reshape(len(rows), -1) @ table.reshape(len(z), -1).T
        total += special.logsumexp(logs, b=stats.norm.pdf(z) * (z[1] - z[0]), axis=1).sum()
    return total


def test_mixed_models_in_two_groups_have_the_derivatives_of_the_plain_likelihood(mixed):
    responses = draw(mixed, np.repeat([0, 0.5], 400))
    responses[np.random.default_rng(2).random(responses.shape) < 0.1] = np.nan
    fit = calibrate(responses, mixed.models, groups=GROUPS, free=["item4"])
    assert fit.log_likelihood == pytest.approx(log_likelihood(fit.groups, responses, GROUPS))
    assert len(fit.parameter_names) == fit.n_parameters == len(fit.covariance) == 22

    def objective(change):
        values = fit.optimum.values.copy()
        values[fit.layout.free] += change
        groups = fit.layout.groups(values)
        prior = stats.norm.logpdf(special.logit(groups[0].items.c[2]), -1.4, 0.5)
        return log_likelihood(groups, responses, GROUPS, 201) + prior

    directions = np.random.default_rng(3).normal(size=(6, 22)) * 1e-3
    for change in directions:
        below, at, above = objective(-change), objective(0), objective(change)
        assert above - below == pytest.approx(0, abs=2e-5)
        curvature = change @ np.linalg.solve(fit.covariance, change)
        assert 2 * at - above - below == pytest.approx(curvature, rel=1e-4)


@pytest.mark.parametrize(("model", "slope", "sd"), [("2pl", 1, 1), ("2pl", 3, 1), ("rasch", 1, 3)])
def test_the_default_grid_is_accurate_for_215_items(model, slope, sd):
    rng = np.random.default_rng(1)
    items = Items(model, a=slope, b=rng.normal(0, 0.7, 215))
    theta = sd * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    responses = simulate_responses(rng, items, theta)
    fit = calibrate(responses, model)
    assert fit.log_likelihood == pytest.approx(log_likelihood(fit.groups, responses), abs=1e-3)
    assert fit.items.a.mean() * fit.groups[0].sd == pytest.approx(slope * sd, rel=0.03)


def test_very_steep_items():
    responses = draw(Items("grm", a=10, b=np.linspace(-1, 1, 12)[:, None] + [0, 0.5]), [0] * 2000)
    fit = calibrate(responses, "grm")
    assert fit.log_likelihood == pytest.approx(log_likelihood(fit.groups, responses), abs=1e-3)
    assert fit.items.a.mean() == pytest.approx(10, rel=0.05)


def test_groups_far_apart():
    items = Items("2pl", a=1.5, b=np.linspace(-2, 6, 40))
    responses = draw(items, np.repeat([0, 4], 400))
    fit = calibrate(responses[:, 3:-12], "2pl", groups=GROUPS)
    focal, se = fit.groups[1], fit.standard_errors()[1]
    assert abs(focal.mean - 4) < 3 * se.mean < 1 and abs(focal.sd - 1) < 3 * se.sd < 0.4
    expected = log_likelihood(fit.groups, responses[:, 3:-12], GROUPS)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)


def test_the_reference_group_changes_only_the_scale():
    responses = draw(polytomous(), np.repeat([0, 0.8], 400))
    first, second = (calibrate(responses, "grm", groups=GROUPS, reference=each) for each in "ab")
    assert [group.label for group in second.groups] == ["b", "a"]
    assert first.log_likelihood == pytest.approx(second.log_likelihood, abs=1e-4)
    assert first.groups[1].sd == pytest.approx(1 / second.groups[1].sd, rel=1e-4)


def test_standard_errors_draws_and_the_delta_method_agree():
    fit = calibrate(draw(polytomous(), np.repeat([0, 0.5], 400)), "grm", groups=GROUPS)

    def statistic(groups):
        return np.r_[groups[1].items.a, groups[1].items.b.ravel(), groups[1].mean, groups[1].sd]

    se = fit.standard_errors()[1]
    expected = np.r_[se.a, se.b.ravel(), se.mean, se.sd]
    assert_allclose(fit.delta_se(statistic), expected, rtol=1e-4)
    drawn = [statistic(groups) for groups in fit.draw(np.random.default_rng(1), 600)]
    assert_allclose(np.std(drawn, axis=0), expected, rtol=0.15)
    assert np.isnan([*se.c, fit.standard_errors()[0].mean]).all()


def test_draws_keep_thresholds_in_order_around_a_category_chosen_once():
    responses = draw(polytomous(), np.zeros(300))
    responses[np.flatnonzero(responses[:, 0] == 2)[1:], 0] = 1
    for (group,) in calibrate(responses, "grm").draw(np.random.default_rng(1), 100):
        assert (np.diff(group.items.b) > 0).all()


@pytest.mark.parametrize("model", ["grm", "gpcm", "rasch"])
def test_codes_keep_their_values(model):
    responses = draw(polytomous(), np.zeros(500))
    responses[responses[:, 0] == 3, 0] = 2
    responses[responses[:, 1] == 1, 1] = 2
    fit = calibrate(responses, model)
    assert fit.items.scores[:3].tolist() == [[1, 2, 4, 4], [2, 3, 4, 4], [1, 2, 3, 4]]
    assert fit.items.possible_scores[[0, -1]].tolist() == [7, 24]
    assert fit.log_likelihood == pytest.approx(log_likelihood(fit.groups, responses), abs=1e-3)


@pytest.mark.parametrize("model", ["grm", "gpcm", "rasch"])
@pytest.mark.parametrize("chosen", [[1, 2, 3, 3], [2, 2, 3, 4], [1, 1, 4, 4], [3] * 4, [1] * 4])
def test_categories_that_one_group_never_chose(model, chosen):
    responses = draw(polytomous(), np.zeros(800))
    responses[400:, 2] = np.array(chosen)[responses[400:, 2].astype(int) - 1]
    equal = calibrate(responses, model, groups=GROUPS)
    fit = calibrate(responses, model, groups=GROUPS, free=["item3"])
    assert fit.log_likelihood > equal.log_likelihood
    assert fit.log_likelihood == pytest.approx(log_likelihood(fit.groups, responses, GROUPS))
    assert fit.n_parameters - equal.n_parameters == (3 if model == "rasch" else 4)
    item = fit.groups[1].items["item3"]
    assert item.probabilities(0)[0, 0, np.isin(item.scores[0], chosen)].sum() == pytest.approx(1)
    assert np.nanmax(fit.standard_errors()[1].b) < 1
    for model_fitted in (equal, fit):
        (note,) = model_fitted.notes
        assert '"b"' in note and '"item3"' in note


def test_a_freed_3pl_item_that_one_group_always_fails_has_no_guessing_there():
    responses = draw(Items("3pl", a=1.5, b=np.linspace(-1, 1, 8), c=0.2), np.zeros(800))
    responses[400:, 0] = 0
    fit = calibrate(responses, "3pl", groups=GROUPS, free=["item1"])
    assert fit.groups[1].items["item1"].expected_score(2) < 1e-12


def test_an_item_that_one_group_never_took_gets_no_parameters_there():
    responses = draw(polytomous(), np.zeros(800))
    responses[400:, 0] = np.nan
    fit = calibrate(responses, "grm", groups=GROUPS, free=["item1"])
    assert [len(group.items) for group in fit.groups] == [6, 5]
    assert fit.standard_errors()[1].a.shape == (5,)
    assert fit.n_parameters == 26
    assert "item1" in fit.notes[0]


@pytest.mark.parametrize("reversed_items", [[0], [0, 2, 4], [3, 4, 5], [1, 5]])
def test_reversing_items_only_turns_their_slopes(reversed_items):
    responses = draw(polytomous(), np.zeros(500))
    plain = calibrate(responses, "grm")
    responses[:, reversed_items] = 5 - responses[:, reversed_items]
    fit = calibrate(responses, "grm")
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    assert_allclose(np.abs(fit.items.a), plain.items.a, rtol=1e-4)
    assert (fit.items.a < 0).sum() == len(reversed_items)


def test_empty_rows_order_and_pickling_change_nothing():
    responses = draw(polytomous(), np.zeros(200))
    fit = calibrate(responses, "grm")
    other = calibrate(np.vstack([responses[::-1], np.full((5, 6), np.nan)]), "grm")
    assert (other.items, other.n_persons, other.bic) == (fit.items, 200, fit.bic)
    assert_allclose(pickle.loads(pickle.dumps(fit)).covariance, fit.covariance)


def test_a_repeated_item_is_reported():
    responses = draw(polytomous(), np.zeros(300))
    responses[:, 1] = responses[:, 0]
    with pytest.warns(ConvergenceWarning, match='slope of item "item1"'):
        fit = calibrate(responses, "grm")
    assert not fit.converged and "item2" in fit.notes[1]
    assert np.isnan(fit.standard_errors()[0].a).tolist() == [True] * 2 + [False] * 4


def test_a_group_at_the_floor_is_reported():
    responses = draw(polytomous(), np.zeros(800))
    responses[400:] = 1
    with pytest.warns(ConvergenceWarning, match='ability in group "b"'):
        assert not calibrate(responses, "grm", groups=GROUPS).converged


def test_rasch_items_with_no_common_trait_are_reported():
    with pytest.warns(ConvergenceWarning, match="distribution of ability"):
        assert not calibrate(np.tile(np.eye(5), (20, 1)), "rasch").converged


def test_an_item_that_is_only_guessed_is_reported():
    responses = draw(Items("3pl", a=1.5, b=np.linspace(-1, 1, 10), c=0.2), np.zeros(500))
    responses[:, 0] = 0
    responses[np.argsort(responses.sum(axis=1))[100:400:20], 0] = 1
    with pytest.warns(ConvergenceWarning, match='"item1".*guessing'):
        assert not calibrate(responses, "3pl").converged


def test_running_out_of_iterations_is_an_error(monkeypatch):
    monkeypatch.setattr(optimiser, "MOST_ITERATIONS", 2)
    with pytest.raises(ConvergenceError, match="did not converge in 2 iterations"):
        calibrate(draw(polytomous(), np.zeros(200)), "grm")


def with_column(responses, values):
    return np.column_stack([responses, np.broadcast_to(values, len(responses))])


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda x: with_column(x, 2), {}, '"item7": everyone answered 2'),
        (lambda x: with_column(x, np.nan), {}, '"item7": nobody answered'),
        (lambda x: with_column(x, 2.5), {}, '"item7": row 1 holds 2.5'),
        (lambda x: with_column(x, np.inf), {}, '"item7": row 1 holds inf'),
        (lambda x: with_column(x, np.arange(800)), {}, '"item7" has 800 different answers'),
        (lambda x: with_column(x, "yes"), {}, "must be numbers"),
        (lambda x: x[:, :2], {}, "not identified"),
        (
            lambda x: np.where(np.arange(800)[:, None] % 3 == np.arange(6) // 2, x, np.nan),
            {},
            "not",
        ),
        (lambda x: x[:1], {}, "everyone answered"),
        (lambda x: x[0], {}, "a row for each person"),
        (lambda x: x, {"model": "2pl"}, 'Use the model "grm"'),
        (lambda x: x, {"groups": GROUPS[1:]}, "799 group labels"),
        (lambda x: x, {"groups": [np.nan, *GROUPS[1:]]}, "no group"),
        (lambda x: x, {"groups": GROUPS, "reference": "c"}, 'no group "c"'),
        (lambda x: x, {"groups": GROUPS, "free": ["item"]}, 'no item "item"'),
        (lambda x: x, {"groups": GROUPS, "free": polytomous().names}, "no item held equal"),
    ],
)
def test_data_that_cannot_be_fitted_are_explained(spoil, options, message):
    with pytest.raises(InputError, match=message):
        calibrate(spoil(draw(polytomous(), np.zeros(800))), **{"model": "grm", **options})


def test_a_frequency_table_gives_what_the_expanded_data_give():
    responses = draw(polytomous(n_items=4), np.repeat([0, 0.5], 400))
    rows, counts = np.unique(np.c_[GROUPS == "b", responses], axis=0, return_counts=True)
    rows, counts = np.r_[rows, [[0, 9, 9, 9, 9]]], np.append(counts, 0)
    groups = np.array(["a", "b"])[rows[:, 0].astype(int)]
    table = calibrate(rows[:, 1:], "grm", groups=groups, weights=counts)
    expanded = calibrate(responses, "grm", groups=GROUPS)
    assert table.n_persons == 800
    assert table.groups == expanded.groups
    assert_allclose(table.covariance, expanded.covariance)
    with pytest.raises(InputError, match="weight of row 1 is -"):
        calibrate(rows[:, 1:], "grm", weights=-counts)
