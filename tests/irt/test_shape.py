"""The flexible distribution of ability, against plain integration and a known truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from simstudy import InputError
from simstudy.consistency import Population, analytic_classes, conditional_consistency
from simstudy.irt import Items, Shape, estimate_abilities, simulate_responses
from simstudy.irt.calibration import calibrate

pytestmark = pytest.mark.filterwarnings("error")

ITEMS = Items("grm", a=np.linspace(1.5, 2.7, 7), b=np.linspace(-0.4, 1, 7)[:, None] + [0, 0.9, 1.6])
TWO_PEAKS = Shape((0, 1, -2, 3, 1, -3, -1, 2, 0.5, 0, 1))
Z = np.linspace(-14, 14, 1401)
QUANTILES = {
    "normal": stats.norm.ppf,
    "skewed": lambda p: (stats.gamma.ppf(p, 2) - 2) / 2**0.5,
    "symptom-free": lambda p: np.where(p < 0.4, -30, stats.norm.ppf((p - 0.4) % 0.6 / 0.6, 0.4)),
}


def test_any_shape_has_mean_0_and_sd_1():
    assert_allclose([TWO_PEAKS.weights(Z) @ Z**power for power in (1, 2)], [0, 1], atol=1e-10)
    assert_allclose(Shape((0.0,) * 11).weights(Z), stats.norm.pdf(Z) * 0.02, atol=1e-12)
    with pytest.raises(InputError, match="has 11 heights"):
        Shape((1.0, 2.0))


def test_two_flexible_groups_have_the_derivatives_of_the_plain_likelihood():
    rng, group = np.random.default_rng(1), np.repeat([0, 1], 300)
    responses = simulate_responses(rng, ITEMS[:4], QUANTILES["skewed"](rng.random(600)) + group / 2)
    fit = calibrate(responses, "grm", groups=group, free=["item2"], latent="flexible")

    def objective(change):
        values = fit.optimum.values.copy()
        values[fit.layout.free] += change
        total = 0
        for own in fit.layout.groups(values):
            table = np.log(own.items.probabilities(own.mean + own.sd * Z))
            logs = table[:, range(4), responses[group == own.label]].sum(axis=2).T
            total += special.logsumexp(logs, b=own.shape.weights(Z), axis=1).sum()
        return total, total - (values[fit.layout.is_height] ** 2).sum() / (2 * 2**2)

    assert objective(0)[0] == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert len(fit.parameter_names) == fit.n_parameters == 20 + 2 + 22
    for change in rng.normal(size=(3, 44)) * 1e-3:
        below, at, above = (objective(sign * change)[1] for sign in (-1, 0, 1))
        assert above - below == pytest.approx(0, abs=2e-5)
        curvature = change @ np.linalg.solve(fit.covariance, change)
        assert 2 * at - above - below == pytest.approx(curvature, rel=1e-3)


def test_abilities_follow_a_prior_with_two_peaks():
    rng, z = np.random.default_rng(2), np.linspace(-7, 7, 28001)
    responses = simulate_responses(rng, ITEMS[:3], rng.normal(size=60))
    theta, prior = 0.3 + 1.2 * z, {"mean": 0.3, "sd": 1.2, "shape": TWO_PEAKS}
    joint = ITEMS[:3].probabilities(theta)[:, range(3), responses].prod(axis=2).T
    joint *= TWO_PEAKS.weights(z)
    eap, mode = (estimate_abilities(ITEMS[:3], responses, m, **prior) for m in ("eap", "map"))
    assert_allclose(eap.theta, joint @ theta / joint.sum(axis=1), atol=1e-6)
    assert_allclose(mode.theta, theta[joint.argmax(axis=1)], atol=1e-3)


def test_a_population_is_integrated_over_its_shape():
    curve = conditional_consistency(analytic_classes(ITEMS, 0.3 + 1.2 * Z, 8))
    found = Population(ITEMS, 0.3, 1.2, TWO_PEAKS).indices(8).consistency
    assert found == pytest.approx(TWO_PEAKS.weights(Z) @ curve, abs=1e-8)


@pytest.mark.parametrize("trait", QUANTILES)
def test_auto_bends_the_distribution_only_where_the_normal_misleads(trait):
    rng, quantile = np.random.default_rng(3), QUANTILES[trait]
    everyone = quantile((np.arange(5000) + 0.5) / 5000)
    truth = conditional_consistency(analytic_classes(ITEMS, everyone, 8)).mean()
    errors = []
    for _ in range(12):
        normal = calibrate(simulate_responses(rng, ITEMS, quantile(rng.random(1000))), "grm")
        groups = normal.groups[0], normal.with_latent("auto").groups[0]
        assert groups[1].shape.is_normal == (trait == "normal")
        found = [Population(g.items, g.mean, g.sd, g.shape).indices(8).consistency for g in groups]
        errors.append(np.subtract(found, truth))
    of_normal, of_auto = np.abs(np.mean(errors, axis=0))
    assert of_auto < 0.007
    assert (of_normal > 0.015) == (trait != "normal")
