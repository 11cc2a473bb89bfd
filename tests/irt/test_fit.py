import itertools

import numpy as np
import pytest
from scipy import linalg, stats

from simstudy.irt import Items, fit, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.fit import model_fit


def draw(items, n, seed=1):
    rng = np.random.default_rng(seed)
    return simulate_responses(rng, items, rng.normal(size=n)).astype(float)


def test_c2_equals_its_definition_over_all_patterns(mixed):
    responses = draw(mixed, 2000)
    calibration = calibrate(responses, mixed.models)
    counts = calibration.items.n_categories
    patterns = np.array(list(itertools.product(*map(range, counts))))
    z = np.linspace(-8, 8, 161)

    def moments(rows):
        single = [rows[:, j] == k for j in range(6) for k in range(1, counts[j])]
        return np.array(single + [x * y for x, y in itertools.combinations(rows.T, 2)])

    def chances(change):
        values = calibration.optimum.values.copy()
        values[calibration.layout.free] += change
        (group,) = calibration.layout.groups(values)
        given = group.items.probabilities(group.sd * z)[:, range(6), patterns].prod(axis=2)
        return np.average(given, axis=0, weights=stats.norm.pdf(z))

    table, p = moments(patterns), chances(0)
    residual = moments(calibration.items.categories(responses)).mean(axis=1) - table @ p
    changes = 1e-5 * np.eye(calibration.n_parameters)
    derivatives = np.array([table @ (chances(change) - chances(-change)) for change in changes])
    rest = linalg.null_space(derivatives).T
    covariance = rest @ np.cov(table, aweights=p, bias=True) @ rest.T
    expected = 2000 * (rest @ residual) @ np.linalg.solve(covariance, rest @ residual)
    result = model_fit(calibration)
    assert (result.c2, result.df) == (pytest.approx(expected, rel=1e-5), len(rest))


def test_c2_holds_its_level_with_unequal_groups_and_a_few_blanks():
    items = Items("grm", a=1.5, b=np.linspace(-1, 1, 6)[:, None] + [-0.5, 0.5])
    p = []
    for seed in range(60):
        responses = draw(items, 800, seed)
        responses[::20, 0] = np.nan
        result = model_fit(calibrate(responses, "grm", groups=np.arange(800) < 200))
        p.append(result.p)
    assert stats.kstest(p, "uniform").pvalue > 0.01
    assert result.n == 760 and "760 people" in result.notes[0]


def test_two_traits_misfit():
    rng = np.random.default_rng(1)
    theta = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 1000)
    responses = simulate_responses(rng, Items("2pl", a=2, b=np.zeros(8)), theta, [0, 1] * 4)
    result = model_fit(calibrate(responses, "2pl"))
    assert result.p < 1e-6 and result.cfi < 0.9
    assert 0.05 < result.rmsea_low < result.rmsea < result.rmsea_high


@pytest.mark.parametrize("correlation", [1, 0.7])
@pytest.mark.parametrize("n_groups", [2, 5, 20])
def test_splitting_the_sample_at_random_leaves_the_indices_alone(correlation, n_groups):
    rng = np.random.default_rng(1)
    theta = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 1000)
    items = Items("grm", a=2, b=[[-1, 0, 1]] * 8)
    responses = simulate_responses(rng, items, theta, [0, 1] * 4).astype(float)
    responses[::20, 0] = np.nan
    whole = model_fit(calibrate(responses, "grm"))
    split = model_fit(calibrate(responses, "grm", groups=rng.integers(n_groups, size=1000)))
    assert (whole.rmsea > 0.08) == (correlation < 1)
    for index in ("rmsea", "rmsea_low", "rmsea_high", "srmsr"):
        assert getattr(split, index) == pytest.approx(getattr(whole, index), abs=0.005)


def test_misfit_that_cancels_between_groups_still_counts():
    items = Items("grm", a=2, b=[[-1, 0, 1]] * 8)
    biased = items.replace(b=items.b + np.c_[[0.6, -0.6] * 4])
    responses = np.vstack([draw(items, 1000), draw(biased, 1000, seed=2)])
    assert model_fit(calibrate(responses, "grm", groups=np.repeat([0, 1], 1000))).rmsea > 0.08


def test_a_group_with_no_complete_answers_is_left_out():
    responses = draw(Items("2pl", a=1.5, b=np.zeros(6)), 500)
    responses[:20, 0] = responses[20:40, 1] = np.nan
    result = model_fit(calibrate(responses, "2pl", groups=np.arange(500) < 40))
    assert (result.n, result.df) == (460, 9) and np.isnan(result.srmsr_by_group[1])


def test_weights_count_as_repeated_rows():
    responses = draw(Items("2pl", a=1.5, b=np.zeros(6)), 500)
    weights = 1 + np.arange(500) % 3
    repeated = calibrate(responses.repeat(weights, axis=0), "2pl")
    assert model_fit(calibrate(responses, "2pl", weights=weights)) == model_fit(repeated)


def test_what_cannot_be_computed_is_explained(monkeypatch):
    responses = draw(Items("2pl", a=1.5, b=np.zeros(6)), 500)
    saturated = model_fit(calibrate(responses[:, :3], "2pl"))
    assert np.isnan(saturated.c2) and saturated.srmsr < 0.01
    assert "no degrees of freedom" in saturated.notes[0]
    monkeypatch.setattr(fit, "MOST_MOMENTS", 10)
    assert "too large" in model_fit(calibrate(responses, "2pl")).notes[0]
    responses[:250, 0] = responses[250:, 1] = np.nan
    assert "too few people" in model_fit(calibrate(responses, "2pl")).notes[0]
