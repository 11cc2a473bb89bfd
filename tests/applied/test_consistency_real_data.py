"""`fit` and `consistency` on data as users have them, against a known truth or a second route."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import simstudy
from simstudy import InputError
from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency.model import ignoring_dif
from simstudy.applied.consistency.uncertainty import _jackknife, _Remembered, smooth_indices
from simstudy.cli import main
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate

NAMES = [f"q{number}" for number in range(1, 7)]
ITEMS = Items(
    "grm",
    a=np.linspace(1.6, 2.6, 6),
    b=np.linspace(-0.6, 0.4, 6)[:, None] + [0, 0.8, 1.5],
    names=NAMES,
)
BIASED = ITEMS.replace(b=ITEMS.b - 0.8 * (np.arange(6) < 2)[:, None])


def answers(theta, items=ITEMS, seed=1, **columns):
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=theta) if isinstance(theta, int) else theta
    frame = pd.DataFrame(simulate_responses(rng, items, theta), columns=items.names, dtype=float)
    return frame.assign(**columns)


def two_groups(n, focal=BIASED):
    parts = [answers(n + 1, group="a"), answers(n, focal, seed=2, group="b")]
    return pd.concat(parts, ignore_index=True)


def bank(items, **columns):
    steps = {f"b{step}": b for step, b in enumerate(items.b.T, start=1)}
    return pd.DataFrame({"item": items.names, "model": "grm", "a": items.a} | steps | columns)


def headline(analysis, **labels):
    return where(analysis.marginal, estimator="analytic", weighting="population", **labels)


def assert_same_estimates(ours, theirs):
    of_the_model = (a.marginal.query("weighting != 'sample'") for a in (ours, theirs))
    pd.testing.assert_frame_equal(*(rows.loc[:, :"positive_rate"] for rows in of_the_model))


def test_a_flexible_trait_is_chosen_shown_and_read_back(tmp_path):
    rng = np.random.default_rng(3)
    theta = np.where(rng.random(1500) < 0.4, -30, rng.normal(0.6, 0.7, 1500))
    data = answers(theta)
    analysis = simstudy.analyse_consistency(data, cut=3)
    agreed = (data.sum(axis=1) >= 3) == (answers(theta, seed=2).sum(axis=1) >= 3)
    assert headline(analysis)["consistency"].item() == pytest.approx(agreed.mean(), abs=0.015)
    assert analysis.fit["latent"].item() == "flexible" and not analysis.warnings
    seen = analysis.observed.iloc[0]
    assert seen["model_positive_rate"] == pytest.approx(seen["positive_rate"], abs=0.01)
    density = analysis.distribution
    assert np.trapezoid(density["density"], density["theta"]) == pytest.approx(1, abs=0.002)

    analysis.save(tmp_path)
    assert "Normal, for comparison" in str(analysis.figures()["distribution"].legends[0].texts)
    again = simstudy.analyse_consistency(data, parameters=tmp_path / "items.csv", cut=3)
    assert_same_estimates(again, analysis)
    pd.testing.assert_frame_equal(again.scores, analysis.scores)
    with pytest.raises(InputError, match="is for a flexible distribution"):
        simstudy.analyse_consistency(parameters=analysis.items, cut=3, latent="normal")
    with pytest.raises(InputError, match="has 11 heights"):
        simstudy.analyse_consistency(parameters=analysis.items.iloc[:, :-1], cut=3)

    assert (
        "--latent flexible"
        in simstudy.analyse_consistency(data, cut=3, latent="normal").warnings[-1]
    )
    assert simstudy.fit(data).fit["latent"].item() == "normal"
    fitted = simstudy.fit(data, latent="auto")
    pd.testing.assert_frame_equal(fitted.items, analysis.items)
    fitted.save(tmp_path / "fit")
    assert "<img" in (tmp_path / "fit" / "report.html").read_text(encoding="utf-8")


def test_every_group_is_judged_against_one_true_state():
    parameters = pd.concat([bank(ITEMS, group="a"), bank(BIASED, group="b")])
    analysis = simstudy.analyse_consistency(parameters=parameters, cut_theta=0.5)
    theta = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    positive = (answers(theta, BIASED).sum(axis=1) >= analysis.cuts[0]).to_numpy()
    ill = theta >= 0.5
    expected = [positive[ill].mean(), 1 - positive[~ill].mean(), (positive == ill).mean()]
    found = headline(analysis, group="b")[["sensitivity", "specificity", "accuracy"]]
    assert_allclose(found.iloc[0], expected, atol=0.003)
    assert analysis.every_cut.groupby("cut")["theta"].nunique().eq(1).all()


def test_errors_with_dif_ignored_agree_with_a_bootstrap():
    rng, cuts, group = np.random.default_rng(4), np.array([7.0]), np.repeat([0, 1], [401, 400])
    data = two_groups(400)[NAMES].to_numpy()

    def fits(counts):  # one weak anchor, so that the groups' abilities are far from certain
        invariant = calibrate(data, "grm", groups=group, weights=counts)
        return invariant, invariant.freeing(np.arange(6) != 2)

    resampled = [fits(rng.poisson(size=len(data))) for _ in range(100)]
    estimates = [smooth_indices(ignoring_dif(a.groups, b.groups), cuts) for a, b in resampled]
    errors = _jackknife(*fits(None), _Remembered(cuts))["ignored"]
    assert_allclose(errors, np.std(estimates, axis=0), rtol=0.25, atol=1e-6)


def test_a_frequency_table_gives_what_the_expanded_data_give():
    data = two_groups(250)
    data.loc[::9, "q4"] = np.nan
    later = data.assign(q1=3 - data["q1"])
    table = data.value_counts(dropna=False).reset_index(name="n")
    options = {"cut": 7, "group": "group"}
    long = simstudy.analyse_consistency(data, retest=later, **options)
    short = simstudy.analyse_consistency(
        table, weights="n", retest=table[NAMES].assign(q1=3 - table["q1"]), **options
    )
    tables = "marginal differences dif_effect dif items fit observed retest"
    for name in tables.split():
        pd.testing.assert_frame_equal(getattr(short, name), getattr(long, name))
    assert set(long.notes) <= set(short.notes)
    assert "501 people" in str(short)
    assert short.scores["weight"].tolist() == table["n"].tolist()
    assert short.dif.loc[short.dif["flagged"], "item"].tolist() == ["q1", "q2"]
    pd.testing.assert_frame_equal(
        simstudy.fit(table, weights="n", items=NAMES).fit, simstudy.fit(data[NAMES]).fit
    )


@pytest.mark.usefixtures("no_intervals")
def test_booklets_are_refused_by_name_and_each_can_then_be_analysed():
    data = answers(600)
    data.loc[:299, ["q1", "q2"]] = data.loc[300:, ["q5", "q6"]] = np.nan
    data.loc[::50, "q3"] = np.nan
    with pytest.raises(InputError, match="There are 2 forms") as refusal:
        simstudy.analyse_consistency(data, cut=5)
    forms = re.findall(r"300 people, 4 items: --items (\S+)", str(refusal.value))
    assert forms == ["q1:q4", "q3:q6"]
    parameters = simstudy.fit(data).items
    analysis = simstudy.analyse_consistency(data, parameters=parameters, items=forms[0], cut=5)
    truth = simstudy.analyse_consistency(parameters=bank(ITEMS[:4]), cut=5)
    assert_allclose(headline(analysis)["consistency"], headline(truth)["consistency"], atol=0.02)
    assert "took a shorter form" in analysis.warnings[0]


def test_blanks_at_random_are_no_forms():
    data = answers(300).mask(np.random.default_rng(5).random((300, 6)) < 0.3)
    assert not simstudy.analyse_consistency(data, cut=7).warnings


@pytest.mark.parametrize("lost", [0, 1, 3])
def test_a_lost_category_is_named_and_keeps_its_columns(lost, tmp_path):
    data = answers(500)
    whole = calibrate(data, "grm").items.b[1]
    data["q2"] = data["q2"].replace(lost, {0: 1, 1: 0, 3: 2}[lost])
    analysis = simstudy.analyse_consistency(data, cut=7)
    assert f'Nobody answered {lost} to item "q2"' in " ".join(analysis.notes)
    steps = analysis.items.loc[1, ["b1", "b2", "b3"]].to_numpy(float)
    expected = np.where(np.arange(1, 4) == max(lost, 1), np.nan, whole)
    assert_allclose(steps, expected, atol=0.2)
    assert_allclose(calibrate(data, "grm").thresholds()[1], steps)

    analysis.save(tmp_path)
    patient = pd.DataFrame([dict.fromkeys(NAMES, 2) | {"q2": lost}])
    scored = simstudy.analyse_consistency(patient, parameters=tmp_path / "items.csv", cut=7)
    assert_same_estimates(scored, analysis)
    assert scored.scores.loc[0, ["summed_score", "class"]].tolist() == [10 + lost, 1]
    assert np.isfinite(scored.scores.loc[0, ["eap", "ml", "same_class"]].to_numpy(float)).all()


@pytest.mark.parametrize("lost", [0, 3])
def test_a_category_that_every_item_lost_can_be_declared(lost, tmp_path):
    data, scale = answers(300).replace(lost, {0: 1, 3: 2}[lost]), [0, 1, 2, 3]
    data.to_csv(tmp_path / "data.csv", index=False)
    options = ["--categories", "0", "1", "2", "3", "--out", str(tmp_path / "out")]
    assert main(["fit", str(tmp_path / "data.csv"), *options]) == 0
    items = tmp_path / "out" / "items.csv"
    assert pd.read_csv(items)[f"b{max(lost, 1)}"].isna().all()
    patient = pd.DataFrame([dict.fromkeys(NAMES, lost)])
    scored = simstudy.analyse_consistency(patient, parameters=items, cut=9, categories=scale)
    nearest = scored.by_score.iloc[-1 if lost else 0]
    assert scored.scores.loc[0, ["summed_score", "class"]].tolist() == [6 * lost, lost // 3]
    assert scored.scores.loc[0, "same_class"] == pytest.approx(nearest["same_class"], abs=1e-6)
    with pytest.raises(InputError, match="not among its categories"):
        calibrate(data, "grm", categories=[1, 2])


def test_a_patient_is_scored_on_a_category_that_their_group_never_chose():
    parameters = pd.concat([bank(ITEMS, group="a"), bank(ITEMS, group="b")], ignore_index=True)
    parameters.loc[6, "b3"] = np.nan
    patients = pd.DataFrame([[top, 1, 1, 1, 1, 0, "b"] for top in (2, 3)], columns=[*NAMES, "g"])
    analysis = simstudy.analyse_consistency(patients, parameters=parameters, group="g", cut=7)
    assert analysis.scores["class"].tolist() == [0, 1]
    assert analysis.scores["eap"].nunique() == 1
    assert '3 to q1 in group "b"' in " ".join(analysis.notes)


def test_people_with_blanks_are_classified_when_no_answer_could_change_it():
    rows = [[3, 3, 1, 0, 0], [3, 3, 0, 0, 0], [1, 1, 1, 1, 0], [1, 1, 1, 0, 0], [0] + [np.nan] * 4]
    people = pd.DataFrame(rows, columns=NAMES[:5]).assign(q6=np.nan)
    people.loc[5] = 1
    scores = simstudy.analyse_consistency(people, parameters=bank(ITEMS), cut=7).scores
    assert scores["class"].fillna(-1).tolist() == [1, -1, -1, 0, -1, 0]
    assert scores["rescreen"].isna().tolist() == scores["class"].isna().tolist()

    theta = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    alike = (answers(theta)[NAMES[:5]] == rows[3]).all(axis=1)
    confirmed = answers(theta, seed=2)[alike].sum(axis=1) < 7
    assert scores.loc[3, "same_class"] == pytest.approx(confirmed.mean(), abs=0.02)


@pytest.mark.usefixtures("no_intervals")
def test_a_weak_link_is_said_first_with_what_depends_on_it():
    half_biased = ITEMS.replace(b=ITEMS.b - 0.8 * (np.arange(6) % 2)[:, None])
    analysis = simstudy.analyse_consistency(two_groups(700, half_biased), cut=7, group="group")
    assert str(analysis).startswith("Warning: Too few items link the groups")
    means = where(analysis.linkings, group="b").set_index("anchors")["latent_mean"]
    assert means.to_dict() == pytest.approx({"q1,q3,q5": 0, "q2,q4,q6": 0.8}, abs=0.15)


@pytest.mark.usefixtures("no_intervals")
def test_testlets_are_reported_above_the_results():
    rng = np.random.default_rng(6)
    levels = rng.normal(size=(800, 1)) + rng.normal(0, 0.7, (800, 3))
    data = pd.DataFrame(simulate_responses(rng, ITEMS, levels, np.arange(6) // 2), columns=NAMES)
    assert str(simstudy.analyse_consistency(data, cut=7)).startswith(
        "Warning: Some items have more"
    )


def test_legends_fit_with_four_long_names():
    names = [
        "White or Caucasian",
        "Asian or Pacific Islander",
        "Black or African American",
        "x" * 99,
    ]
    parameters = pd.concat([bank(ITEMS, group=name) for name in names])
    for column in ("a", "b1", "b2", "b3"):
        parameters[f"{column}_dif_ignored"] = parameters[column]
    for figure in simstudy.analyse_consistency(parameters=parameters, cut=7).figures().values():
        figure.draw_without_rendering()
        for box in (legend.get_window_extent() for legend in figure.legends):
            assert box.x0 >= 0 and box.x1 <= figure.bbox.x1
            assert not any(box.overlaps(axes.get_tightbbox()) for axes in figure.axes)


def test_parameters_that_version_0_1_0_wrote_give_its_estimates():
    """Two groups, with a category that one of them lost and another that both did."""
    folder = Path(__file__).parent / "from_0_1_0"
    analysis = simstudy.analyse_consistency(parameters=folder / "items.csv", cut=6)
    expected = pd.read_csv(folder / "marginal.csv")
    found = where(analysis.marginal, estimator="analytic")[expected.columns]
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected, rtol=1e-10)
    assert_same_estimates(simstudy.analyse_consistency(parameters=analysis.items, cut=6), analysis)


def test_categories_may_share_a_score_or_run_downwards():
    scores = {f"score{k}": [k // 2] * 5 + [3 - k] for k in range(4)}  # 0-0-1-1, as on the GHQ
    items = ITEMS.replace(a=ITEMS.a * [1, 1, 1, 1, 1, -1], b=np.r_[ITEMS.b[:5], -ITEMS.b[5:]])
    analysis = simstudy.analyse_consistency(parameters=bank(items, **scores), cut=3)
    assert analysis.items[list(scores)].to_dict("list") == scores


@pytest.mark.parametrize("n", [300, 600])
@pytest.mark.parametrize("group", [None, "sex"])
def test_only_a_large_sample_that_looks_normal_gets_the_normal_interval(group, n):
    items = Items("grm", a=[2.0] * 8, b=np.add.outer(np.linspace(-0.5, 1, 8), [0, 1]))
    rng = np.random.default_rng(2)
    data = pd.DataFrame(simulate_responses(rng, items, rng.normal(size=n)), columns=items.names)
    if group:
        data[group] = ["f", "m"] * (n // 2)
    auto, normal, flexible = (
        simstudy.analyse_consistency(
            data, cut=5, group=group, anchors="*" if group else None, latent=latent, n_draws=2
        ).marginal.query("estimator == 'analytic' and weighting == 'population'")
        for latent in ("auto", "normal", "flexible")
    )
    estimate, limits = ["consistency", "consistency_se"], ["consistency_low", "consistency_high"]
    np.testing.assert_allclose(auto[estimate], normal[estimate])
    np.testing.assert_allclose(auto[limits], (flexible if n < 500 else normal)[limits])
