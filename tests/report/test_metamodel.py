import json
import shutil

import numpy as np
import pytest

import simstudy
from simstudy import InputError, measures, report
from simstudy.report.metamodel.regression import regress, smoothed_variances
from simstudy.report.sources import carrying

pytestmark = pytest.mark.filterwarnings("error")


def run(study, folder, replications=50):
    study.figure("none", "lines", "y", select={"method": "none"})  # saves drawing the defaults
    return study.run(replications, seed=1, out=folder, workers=0)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Both methods and all levels of `shift` share their data, and `idle` changes nothing."""
    grid = {"n": [10, 20, 40, 80], "shift": [0.0, 1.0], "idle": ["p", "q", "r"]}
    study = simstudy.Study("shared", grid=grid, batch_size=50)
    study.step(lambda rng, batch_size, n: rng.normal(size=batch_size), name="noise")

    @study.method
    def first(noise, n, shift):
        return {"estimate": noise + shift + 40 / n, "sign": np.where(noise > 0, "up", "down")}

    @study.method
    def second(rng, noise, n, shift):
        return {"estimate": noise + shift + 40 / n + 0.1 * rng.normal(size=50)}

    study.method(lambda idle: {"length": len(idle)}, name="other")
    study.measure("y", measures.mean())
    study.measure("gap", measures.difference(reference="first"))
    study.measure("own", lambda estimate: np.mean(estimate))
    study.measure("sign", measures.proportions("sign"))
    study.table("declared", "y ~ log(n)")
    return run(study, tmp_path_factory.mktemp("shared"))


def coefficients(results, formula, **options):
    return results.metamodel(formula, **options).frame.set_index("term")


def test_a_saturated_model_has_the_errors_of_the_contrasts_themselves(results):
    select = {"n": 10, "idle": "p"}
    fitted = coefficients(results, "y ~ shift * method", select=select)
    draws = results.replications["estimate"].sel(select).compute()
    first, second = (draws.sel({"method": m}, drop=True) for m in ("first", "second"))
    gap = (second - first).to_numpy()
    contrasts = [first[0], first[1] - first[0], gap[0], gap[1] - gap[0]]
    assert list(fitted.index) == [
        "Intercept",
        "shift",
        "method[T.second]",
        "shift:method[T.second]",
    ]
    np.testing.assert_allclose(fitted["estimate"], np.mean(contrasts, axis=1))
    np.testing.assert_allclose(fitted["se"], np.std(contrasts, 1, ddof=1) / 50**0.5, atol=1e-12)
    np.testing.assert_allclose(fitted["df"], 49)
    difference = coefficients(results, "gap ~ shift", select=select | {"method": "second"})
    np.testing.assert_allclose(difference["se"], fitted["se"][2:])


def test_conditions_that_share_a_result_count_once(results):
    once = coefficients(results, "y ~ log(n) + shift", select={"idle": "p"})
    thrice = coefficients(results, "y ~ log(n) + shift")
    assert list(once["method"].unique()) == ["first", "second"]
    columns = ["estimate", "se", "lack_of_fit"]
    np.testing.assert_allclose(thrice[columns], once[columns], rtol=1e-5, atol=1e-9)


def test_a_custom_measure_and_a_label_see_shared_data_too(results):
    for measure, chosen in {"own": {}, "sign": {"label": "up"}}.items():
        select = {"n": 10, "method": "first"} | chosen
        intercept, shift = coefficients(results, f"{measure} ~ shift", select=select)["se"]
        assert intercept == pytest.approx(results.summary[f"{measure}_mcse"].sel(select)[0, 0])
        assert shift < 1e-9
    with pytest.raises(InputError, match="needs the study's code"):
        simstudy.open(results.folder).metamodel("own ~ shift")


def test_a_scale_is_applied_to_the_value_and_its_error(results):
    select = {"n": 10, "shift": 1, "idle": "p", "method": "first"}
    (row,) = results.metamodel("log(y) ~ 1", select=select).frame.itertuples()
    value, mcse = (results.summary[name].sel(select).item() for name in ("y", "y_mcse"))
    assert (row.estimate, row.se) == pytest.approx((np.log(value), mcse / value))


def test_a_declared_metamodel_is_written_and_can_be_changed(results):
    assert "log(n)" in (results.folder / "tables/declared.md").read_text(encoding="utf-8")
    pooled = simstudy.open(results.folder).table("declared", average="method")
    assert list(pooled.frame.columns[:3]) == ["term", "estimate", "se"]
    assert "One model is fitted across method" in pooled.layout.note


def test_without_monte_carlo_error_it_is_least_squares_with_hc2_errors():
    rng = np.random.default_rng(1)
    x, y, each = np.column_stack([np.ones(9), rng.normal(size=9)]), rng.normal(size=9), np.arange(9)
    fit = regress(
        x, y, np.zeros((9, 1)), np.zeros(9), units=each, groupings=[[each]], error_df=np.inf
    )
    inverse = np.linalg.pinv(x)
    residuals, leverage = y - x @ inverse @ y, np.diag(x @ inverse)
    np.testing.assert_allclose(fit.estimate, inverse @ y)
    np.testing.assert_allclose(fit.se**2, inverse**2 @ (residuals**2 / (1 - leverage)))
    assert fit.lack_of_fit == pytest.approx(np.sqrt(residuals @ residuals / 7))


def test_with_independent_errors_the_estimates_are_paule_and_mandels():
    rng = np.random.default_rng(2)
    x, se = np.column_stack([np.ones(15), rng.normal(size=15)]), rng.uniform(0.2, 2, 15)
    y, each = rng.normal(size=15) * np.hypot(se, 1), np.arange(15)
    fit = regress(x, y, np.diag(se), se**2, units=each, groupings=[[each]], error_df=np.inf)
    roots = 1 / np.hypot(se, fit.lack_of_fit)
    estimate, squares, *_ = np.linalg.lstsq(roots[:, None] * x, roots * y)
    np.testing.assert_allclose(fit.estimate, estimate)
    assert squares == pytest.approx(15 - 2, rel=1e-4)


@pytest.mark.parametrize(("lack_of_fit", "shared"), [(0, 0), (0, 3), (1, 0), (1, 1), (10, 0)])
def test_intervals_cover(lack_of_fit, shared):
    from scipy.special import stdtrit

    rng, each, covered = np.random.default_rng(3), np.arange(12), []
    x = np.column_stack([np.ones(12), each])
    for _ in range(300):
        draws = rng.normal(size=(12, 40)) * (1 + each[:, None] / 4) + shared * rng.normal(size=40)
        values = draws.mean(axis=1) + lack_of_fit * rng.normal(size=12) / 40**0.5
        errors = (draws - draws.mean(axis=1, keepdims=True)) / np.sqrt(40 * 39)
        variances = smoothed_variances(np.linalg.norm(errors, axis=1), np.full(12, 40), x)
        fit = regress(x, values, errors, variances, units=each, groupings=[[each]], error_df=39)
        covered.append(np.abs(fit.estimate) < stdtrit(fit.df, 0.975) * fit.se)
    assert 0.92 < np.mean(covered) < 0.995


@pytest.mark.parametrize("lack_of_fit", [0, 0.1])
def test_a_factor_whose_levels_share_their_data_has_a_true_se(tmp_path, lack_of_fit):
    grid = {"copy": range(60), "x": range(4), "z": [0, 1]}
    study = simstudy.Study("stretched", grid=grid, batch_size=50)
    study.step(lambda rng, batch_size, copy, x: rng.normal(size=batch_size), name="noise")

    @study.method
    def stretched(noise, copy, x, z):
        miss = lack_of_fit * np.random.default_rng([copy, x, z]).normal()
        return {"estimate": x + z + miss + (1 + 0.3 * z) * noise}

    study.measure("y", measures.mean())
    z = coefficients(run(study, tmp_path), "y ~ x + z", by="copy").loc["z"]
    sd = np.sqrt((0.3**2 / 50 + 2 * lack_of_fit**2) / 4)
    assert np.sqrt(np.square(z["se"]).mean()) == pytest.approx(sd, rel=0.25)
    assert ((z["low"] < 1) & (z["high"] > 1)).mean() > 0.88


def test_rare_events_do_not_drag_the_estimate_down(tmp_path):
    study = simstudy.Study("rare", grid={"k": range(150)}, batch_size=50)
    study.method(lambda rng, batch_size, k: {"estimate": rng.random(50) < 0.02}, name="m")
    study.measure("y", measures.mean())
    results = run(study, tmp_path)
    assert (results.summary["y_mcse"] == 0).sum() > 40
    (row,) = results.metamodel("y ~ 1").frame.itertuples()
    assert row.estimate == pytest.approx(results.summary["y"].mean())
    assert row.se == pytest.approx(np.sqrt(0.02 * 0.98 / 7500), rel=0.35)
    never = int(results.summary["y"].argmin("k").item())
    assert results.metamodel("y ~ 1", select={"k": never}).frame["se"].item() > 0.01
    with pytest.raises(InputError, match=f"y is 0 at k = {never}, so it cannot be on a logit"):
        results.metamodel("logit(y) ~ k")


def test_aliases_are_named_and_never_split(tmp_path):
    study = simstudy.Study("half", grid=dict.fromkeys("abc", (-1, 1)), fraction=4)
    study.method(lambda a, b, c: {"estimate": a + 2 * c + 4 * a * b}, name="m")
    study.measure("y", measures.mean())
    results = run(study, tmp_path)
    table = results.metamodel("y ~ a * b + c")
    fitted = table.frame.set_index("term")
    sign = int((results.summary["a"] * results.summary["b"] * results.summary["c"])[0])
    np.testing.assert_allclose(fitted["estimate"], [0, 1, 0, 2 + 4 * sign, np.nan], atol=1e-12)
    assert fitted.loc["c", "aliases"] == ("+ a:b" if sign > 0 else "- a:b")
    assert "In this fraction, a = " in results.metamodel("y ~ a + b + c").layout.note
    assert "Aliases" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_term_that_is_dropped_is_named_with_all_that_hold_it(tmp_path):
    study = simstudy.Study("half", grid=dict.fromkeys("abc", (0, 1)), fraction=4)
    study.method(lambda a, b, c: {"estimate": a * b + c}, name="m")
    study.measure("y", measures.mean())
    assert "a, b and c. The CSV" in run(study, tmp_path).metamodel("y ~ a * b + c").layout.note


def test_a_caret_is_a_power_within_a_function_too(results):
    carets, stars = (
        coefficients(
            results, f"y ~ (shift + log(n)){sign}2 + I(n{sign}2)", select={"method": "first"}
        )
        for sign in ("^", "**")
    )
    assert len(carets) == 5
    assert carets.equals(stars)


def test_no_se_is_rounded_to_zero_beside_a_larger_one(tmp_path):
    study = simstudy.Study("unequal", grid={"n": [1, 2, 3]})
    study.method(lambda rng, n: {"estimate": rng.normal(n, 0.01)}, name="fine")
    study.method(lambda rng, n: {"estimate": rng.normal(n, 10)}, name="rough")
    study.measure("y", measures.mean())
    table = run(study, tmp_path).metamodel("y ~ n")
    shown = float(table.layout.rows[1][1].split()[1].strip("()"))
    assert shown == pytest.approx(table.frame["se"][1], rel=0.3)


def test_odd_names_categories_elements_and_missing_cells(tmp_path):
    grid = {"C": [1, 2, 3], "log": [1.0, 10.0], "θ": ["z", 'a"b'], "flag": [False, True]}
    study = simstudy.Study("odd", grid=grid, exclude=[{"C": 1, "log": 1.0}])

    @study.method(dims={"estimate": ("item.no",)}, coords={"item.no": [1, 2]})
    def m(C, log, θ, flag):
        if (C, θ, flag) == (3, "z", True):
            raise ValueError
        return {"estimate": np.array([1, 2]) * (C**2 + np.log(log) + 5 * (θ != "z") + flag)}

    study.measure("y", measures.mean())
    results = run(study, tmp_path)
    table = results.metamodel("y ~ C(C) + log(log) + θ + `flag`")
    terms = ["Intercept", "C(C)[T.2]", "C(C)[T.3]", "log(log)", 'θ[T.a"b]', "flag[T.true]"]
    assert table.frame[["item.no", "term"]].values.tolist() == [
        [k, t] for k in (1, 2) for t in terms
    ]
    np.testing.assert_allclose(
        table.frame["estimate"], np.outer([1, 2], [1, 3, 8, 1, 5, 1]).ravel()
    )
    assert "no finite value are left out: 4" in table.layout.note
    joint = "y ~ 0 + item.no:(I(C**2) + log(log) + C(θ, Treatment('z')) + flag)"
    assert coefficients(results, joint).loc["item.no:log(log)", "estimate"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "takes a formula"),
        ("y ~", "write a measure"),
        ("z ~ n", 'no measure "z"'),
        ("exp(y) ~ n", 'inside "exp"'),
        ("y ~ shfit", 'Did you mean "shift"'),
        ("y ~ n +* shift", "cannot be used"),
        ("y ~ n | shift", "several parts"),
        ("y ~ 0", "0 coefficients"),
        ("y ~ log(shift)", r"log\(shift\) has no finite value at n = 10, shift = 0"),
        ("y ~ log(idle)", "cannot be used"),
        ("y ~ (n + shift + idle)**50", "too many interactions"),
        ("y ~ n^2", r"write I\(n\*\*2\)"),
        ("y ~ shift + log(1 / (n + 1))**2", "just that term"),
        ("y ~ lg(n)", 'no function "lg"'),
    ],
)
def test_mistakes_are_explained(results, formula, message):
    with pytest.raises(InputError, match=message):
        results.metamodel(formula)


def test_independent_cells_need_no_replications(make_summary):
    summary = make_summary({"n": [0, 1, 2, 3]}, methods=["m"], bias=lambda s: 2 * s["n"])
    frame = report.table(carrying(summary, {}, independent=["bias"]), "bias ~ n").frame
    np.testing.assert_allclose(frame["estimate"], [0, 2])
    np.testing.assert_allclose(frame["se"], 0.002 * np.sqrt([0.7, 0.2]))  # σ² (XᵀX)⁻¹


def test_it_needs_a_run(summary):
    with pytest.raises(InputError, match="needs a run's replications"):
        report.table(summary, "bias ~ n")


@pytest.mark.parametrize(
    "term",
    [
        "open('ran', 'w')",
        "I(__import__('pathlib').Path('ran').touch())",
        "{n.to_csv('ran')}",
        "I((n).to_csv('ran'))",
        "np.save('ran', n)",
        'C(n, \'a"]+[open("ran","w")]["\')',
        "I([open('ran', 'w') for n in [1]])",
    ],
)
def test_a_stored_formula_runs_no_code(results, term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = shutil.copytree(results.folder, tmp_path / "copy") / "store/manifest.json"
    manifest = json.loads(path.read_bytes())
    manifest["tables"]["declared"]["formula"] = f"y ~ {term}"
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError):
        simstudy.open(tmp_path / "copy").table("declared")
    assert not list(tmp_path.glob("ran*"))


def test_a_sampled_design_is_reported_by_a_metamodel_and_scatter_plots(tmp_path):
    sample = {
        "size": 64,
        "n": {"from": 10, "to": 1000, "log": True},
        "rho": {"from": 0.0, "to": 0.7},
        "errors": ["normal", "skewed"],
    }
    study = simstudy.Study("sampled", sample=sample)
    study.method(lambda n, rho, errors: {"estimate": np.log(n) + 3 * rho}, name="m")
    study.measure("y", measures.mean())
    results = study.run(2, seed=1, out=tmp_path, workers=0)
    rows = [line.split(",") for line in (tmp_path / "tables/y.csv").read_text().splitlines()]
    slopes = {row[0]: float(row[1]) for row in rows[2:]}
    assert (slopes.pop("center(log(n))"), slopes.pop("center(rho)")) == pytest.approx((1, 3))
    assert "errors[T.skewed]" in slopes  # The first level as listed is the reference.
    assert list(slopes.values()) == pytest.approx([0] * 4, abs=1e-9)
    assert "means of neighbouring points" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(results.table("y").layout.headings) == 4  # No factor goes across, into gaps.
