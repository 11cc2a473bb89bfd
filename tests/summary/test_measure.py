import json
import pickle
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest
from scipy import stats

from simstudy import InputError, measures
from simstudy.summary.evaluation import evaluate
from simstudy.summary.measure import Measure

pytestmark = pytest.mark.filterwarnings("error")


def median_bias(estimate, truth):
    return np.median(estimate) - truth


BUILT_IN = {
    "mean": measures.mean(),
    "median": measures.median(),
    "quantile": measures.quantile("estimate", 0.9),
    "bias": measures.bias(),
    "relative_bias": measures.relative_bias(),
    "mae": measures.mae(),
    "mse": measures.mse(),
    "rmse": measures.rmse(),
    "empirical_sd": measures.empirical_sd(),
    "relative_precision": measures.relative_precision(reference="other"),
    "model_se": measures.model_se(),
    "relative_error": measures.relative_error(),
    "coverage": measures.coverage(),
    "bias_eliminated_coverage": measures.bias_eliminated_coverage(),
    "interval_width": measures.interval_width(),
    "rejection_rate": measures.rejection_rate("estimate", alpha=0.9),
    "power": measures.power(),
    "difference": measures.difference(reference="other"),
    "difference_in_mse": measures.difference(measures.mse(), reference="other"),
    "difference_in_coverage": measures.difference(measures.coverage(), reference="other"),
    "difference_in_relative_precision": measures.difference(
        measures.relative_precision(reference="third"), reference="other"
    ),
    **{
        f"difference_in_{name}": measures.difference(getattr(measures, name)(), reference="other")
        for name in ("rmse", "empirical_sd", "model_se", "relative_error", "median")
    },
}
EVERY = {**BUILT_IN, "custom": measures.custom(median_bias)}


@lru_cache(3)
def outputs(shape, missing, seed):
    """Skewed estimates that share an error within a replication, as items share a sample."""
    rng = np.random.default_rng(seed)
    shared = rng.gamma(6, 0.25, (*shape[:-2], 1, shape[-1])) - 0.5
    estimate = shared + rng.normal(0, 0.4, shape)
    arrays = {
        "estimate": estimate,
        "se": np.sqrt(0.2 + 0.15 * shared**2) + np.zeros(shape),
        "reference": 0.8 * estimate + rng.normal(0, 0.5, shape),
        "reference_se": rng.uniform(0.5, 0.9, shape),
    }
    for values in arrays.values():
        values[rng.random(shape) < missing] = np.nan
    return arrays, 0.5 * estimate + rng.normal(0, 0.5, shape)


def draw(measure, shape, missing=0.0, seed=0):
    """Copies of the outputs that a measure reads."""
    arrays, baseline = outputs(shape, missing, seed)
    if "baseline" in measure.options:
        arrays = arrays | {"baseline": baseline}
        lost = np.isnan(arrays["estimate"] + arrays["reference"])  # as `select` pairs them
        arrays = {role: np.where(lost, np.nan, values) for role, values in arrays.items()}
    roles = [*measure.outputs] or ["estimate"]
    if measure.reference:
        roles += ["reference", "reference_se"] if "se" in roles else ["reference"]
    roles += arrays.keys() & {"baseline"}
    return {role: arrays[role].copy() for role in roles} | {"truth": np.float64(0.9)}


@pytest.mark.xdist_group("measure")
@pytest.mark.parametrize(("pooled", "missing"), [(1, 0.0), (1, 0.2), (3, 0.2)])
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "bias_eliminated_coverage"])
def test_monte_carlo_se_is_the_spread_over_repeated_studies(name, pooled, missing):
    """With 1,000 studies, the spread itself is known to about 2.5%."""
    measure = BUILT_IN[name]
    result = evaluate(measure, draw(measure, (1000, pooled, 300), missing))
    assert np.sqrt(np.mean(result.mcse**2)) / result.value.std() == pytest.approx(1, abs=0.1)


def test_se_of_bias_eliminated_coverage_holds_for_symmetric_estimates():
    """The published binomial SE ignores that the centre is estimated, which matters under skew."""
    estimates = np.random.default_rng(0).normal(size=(1000, 1, 300))
    result = evaluate(
        measures.bias_eliminated_coverage(), {"estimate": estimates, "se": np.ones(1)}
    )
    assert result.mcse.mean() / result.value.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("q", [0.5, 0.9])
@pytest.mark.parametrize("tie", [lambda x: np.round(x, 1), lambda x: np.floor(np.exp(1 + 0.7 * x))])
def test_se_of_a_difference_of_quantiles_holds_under_ties(tie, q):
    """A tied quantile's spread turns on how near it is to a jump, so ten places are averaged."""
    rng = np.random.default_rng(0)
    own = rng.normal(size=(10, 100, 1, 500))
    other, shift = 0.8 * own + rng.normal(0.1, 0.4, own.shape), np.linspace(0, 0.3, 10)
    shift = shift[:, None, None, None]
    measure = measures.difference(measures.quantile("estimate", q), reference="other")
    result = evaluate(measure, {"estimate": tie(own + shift), "reference": tie(other + shift / 2)})
    variance = result.value.var(axis=1, ddof=1).mean()
    assert np.sqrt(np.mean(result.mcse**2) / variance) == pytest.approx(1, abs=0.15)
    assert not evaluate(measure, {"estimate": tie(own), "reference": tie(own)}).mcse.any()


def test_se_of_an_sd_holds_where_the_normal_formula_fails():
    rare = (np.random.default_rng(1).random((2000, 1, 500)) < 0.04) * 1.0
    robust = evaluate(measures.empirical_sd(), {"estimate": rare})
    normal = evaluate(measures.empirical_sd(normal=True), {"estimate": rare})
    assert robust.mcse.mean() / robust.value.std() == pytest.approx(1, abs=0.06)
    assert normal.mcse.mean() / normal.value.std() < 0.4


def test_se_of_an_sd_is_not_zero_for_a_fair_coin():
    result = evaluate(measures.empirical_sd(), {"estimate": np.tile([0.0, 1.0], 50)})
    assert result.mcse == pytest.approx(result.value / np.sqrt(2 * 100 * 99))


@pytest.mark.parametrize("shape", [(3, 1, 400), (3, 4, 400), (1, 1, 50_000)])
def test_bootstrap_se_of_a_mean_is_near_the_formula(shape):
    arrays = {"estimate": draw(measures.mean(), shape)["estimate"]}
    own = evaluate(measures.custom(lambda estimate: estimate.mean()), arrays)
    known = evaluate(measures.mean(), arrays)
    np.testing.assert_allclose(own.value, known.value)
    np.testing.assert_allclose(own.mcse, known.mcse, rtol=0.15)


def test_custom_measure_gets_complete_cases_and_a_constant_truth_as_a_number():
    arrays = {"estimate": np.array([1.0, np.nan, 2.0, 9.0]), "truth": np.float64(0.5)}
    value, _, n, _ = evaluate(measures.custom(median_bias), arrays)
    assert (value, n) == (1.5, 3)


def test_custom_measure_must_return_one_number():
    with pytest.raises(InputError, match=r"one number.*shape \(2,\)"):
        evaluate(measures.custom(lambda estimate: estimate), {"estimate": np.ones(2)})


@pytest.mark.parametrize("pooled", [1, 3])
@pytest.mark.parametrize("name", EVERY)
def test_bits_of_a_cell_depend_on_neither_its_neighbours_nor_padding(name, pooled):
    measure = EVERY[name]
    arrays = draw(measure, (2, 2, pooled, 137), missing=0.1)
    together = evaluate(measure, {k: np.asfortranarray(v) for k, v in arrays.items()})
    padded = {
        role: np.pad(values[1, 0], [(0, 0), (0, 400)], constant_values=np.nan)
        for role, values in arrays.items()
        if role != "truth"
    }
    alone = evaluate(measure, arrays | padded)
    assert [part[1, 0] for part in together] == list(alone)


@pytest.mark.parametrize("name", EVERY)
def test_empty_and_single_replications(name):
    measure = EVERY[name]
    for shape, missing in [((2, 1, 5), 1.0), ((2, 3, 5), 1.0), ((2, 1, 0), 0.0)]:
        value, mcse, n, _ = evaluate(measure, draw(measure, shape, missing))
        assert np.isnan([value, mcse]).all()
        assert n.tolist() == [0, 0]
    _, mcse, n, _ = evaluate(measure, draw(measure, (1, 1)))
    assert np.isnan(mcse)
    # A difference of spreads, which one replication does not have, uses none.
    spreads = "empirical_sd", "relative_error", "relative_precision"
    assert n == (0 if name in [f"difference_in_{each}" for each in spreads] else 1)


def test_values_against_numpy_and_scipy():
    rng = np.random.default_rng(2)
    x, se, df = rng.normal(1, 2, 201), rng.uniform(1, 3, 201), rng.integers(2, 9, 201) * 1.0
    arrays = {"estimate": x, "truth": np.float64(0.5)}
    covered = np.abs(x - 0.5) <= stats.t.ppf(0.95, df) * se
    expected = [
        (measures.quantile("x", 0.123), arrays, np.quantile(x, 0.123)),
        (measures.rmse(), arrays, np.sqrt(np.mean((x - 0.5) ** 2))),
        (measures.mae(), arrays, np.abs(x - 0.5).mean()),
        (measures.coverage(level=0.9, df="df"), arrays | {"se": se, "df": df}, covered.mean()),
        (measures.interval_width(), arrays | {"se": se}, 2 * stats.norm.ppf(0.975) * se.mean()),
        (measures.rejection_rate(alpha="a"), arrays | {"alpha": np.array(0.2)}, np.mean(x <= 0.2)),
        (
            measures.coverage(lower="l", upper="u"),
            {"lower": x, "upper": np.full(201, np.inf), "truth": np.float64(0.5)},
            np.mean(x <= 0.5),
        ),
    ]
    for measure, given, value in expected:
        assert evaluate(measure, given).value == pytest.approx(value, rel=1e-12), measure.kind


@pytest.mark.parametrize("pooled", [1, 3])
@pytest.mark.parametrize("name", ["rmse", "empirical_sd", "model_se", "relative_error", "quantile"])
def test_a_difference_is_that_of_the_two_values(name, pooled):
    measure, gap = BUILT_IN[name], measures.difference(BUILT_IN[name], reference="other")
    arrays = draw(gap, (4, pooled, 50))
    lost = np.random.default_rng(1).random((4, pooled, 50)) < 0.2
    arrays = {k: v if k == "truth" else np.where(lost, np.nan, v) for k, v in arrays.items()}
    theirs = arrays | {"estimate": arrays["reference"], "se": arrays.get("reference_se", 1.0)}
    own, other, result = evaluate(measure, arrays), evaluate(measure, theirs), evaluate(gap, arrays)
    np.testing.assert_allclose(result.value, own.value - other.value, rtol=1e-10)
    np.testing.assert_array_equal(result.n, own.n)


def test_a_difference_from_a_faultless_method_is_the_measure_itself():
    arrays = draw(measures.rmse(), (1, 1, 50))
    gap = measures.difference(measures.rmse(), reference="other")
    result = evaluate(gap, arrays | {"reference": arrays["truth"]})
    np.testing.assert_allclose(result[:3], evaluate(measures.rmse(), arrays)[:3])


def test_a_rate_is_told_by_its_kind_or_by_values_of_0_and_1():
    flags = np.array([0.0, 1.0, np.nan, 1.0, 0.0, 0.0])
    assert evaluate(measures.rejection_rate(), {"estimate": flags / 3}).is_rate
    assert evaluate(measures.mean(), {"estimate": flags}).is_rate
    assert not evaluate(measures.mean(), {"estimate": np.append(flags, 2)}).is_rate
    assert not evaluate(measures.median(), {"estimate": np.zeros(5)}).is_rate
    # Pooled flags are shares, with less than the binomial variance.
    pooled = np.array([flags, flags[::-1]])
    assert not evaluate(measures.rejection_rate(), {"estimate": pooled}).is_rate
    # These have the mean and the variance of a fair coin.
    lookalike = 0.5 + np.array([-1, 0, 0, 1]) / np.sqrt(2)
    assert not evaluate(measures.mean(), {"estimate": lookalike}).is_rate


def test_pooling_is_within_each_replication_first():
    flags = np.array([[1.0, 0.0, np.nan], [1.0, np.nan, np.nan], [1.0, np.nan, np.nan]])
    assert evaluate(measures.mean(), {"estimate": flags}) == (0.5, 0.5, 2, True)


def test_spread_is_that_of_the_errors_when_the_truth_changes():
    truth = np.array([0.0, 100.0, 200.0])
    arrays = {"estimate": truth + np.array([-1, 0, 1]), "truth": truth}
    assert evaluate(measures.empirical_sd(), arrays).value == pytest.approx(1)


def test_near_constant_values_keep_their_accuracy():
    small = np.random.default_rng(3).integers(-1000, 1000, 999) / 2.0**20
    shifted = evaluate(measures.empirical_sd(), {"estimate": 1e9 + small})
    assert shifted.value == pytest.approx(small.std(ddof=1), rel=1e-7)
    constant = {"estimate": np.array([np.nan] + [0.1] * 499)}
    assert evaluate(measures.mean(), constant) == (0.1, 0, 499, False)
    assert evaluate(measures.empirical_sd(), constant) == (0, 0, 499, False)


def test_relative_bias_does_not_exist_at_a_truth_of_zero():
    arrays = {"estimate": np.ones((2, 1, 3)), "truth": np.array([0.0, 2.0]).reshape(2, 1, 1)}
    result = evaluate(measures.relative_bias(), arrays)
    np.testing.assert_equal([result.value, result.n], [[np.nan, -0.5], [0, 3]])


@pytest.mark.parametrize("name", EVERY)
def test_a_measure_is_plain_data(name):
    measure = replace(EVERY[name], function=None, methods=("a",), over=("item",), truth=2.0)
    assert Measure.from_data(json.loads(json.dumps(measure.to_data()))) == measure
    assert pickle.loads(pickle.dumps(measure)) == measure
    assert measure.describe().endswith("pooled over item; for a.")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: measures.coverage(level=95), "between 0 and 1, not 95"),
        (lambda: measures.coverage(lower="l"), "both lower= and upper="),
        (lambda: measures.bias(0.5), "names of recorded outputs"),
        (lambda: measures.bias(truth=[1, 2]), "a constant or a step"),
        (lambda: measures.rank(measures.coverage()), "return it as an output"),
        (lambda: measures.proportions("x", labels=[]), "labels is a list"),
        (lambda: measures.difference(EVERY["difference"], reference="a"), '"other" already'),
        (lambda: evaluate(measures.bias(), {"estimate": np.ones(2)}), "truth="),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
