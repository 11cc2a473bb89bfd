"""The effect of DIF, the other estimators, a second screener and a diagnosis, in the command."""

import json
import re
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import simstudy
from simstudy import InputError
from simstudy.applied.calibration.tables import populations_of, where
from simstudy.applied.consistency.criteria_report import add_diagnosis
from simstudy.applied.consistency.figures import roc
from simstudy.applied.consistency.model import ignoring_dif
from simstudy.applied.consistency.tables import number
from simstudy.applied.consistency.uncertainty import SMOOTH, smooth_indices
from simstudy.applied.readers.parameters import parameter_columns
from simstudy.cli import main
from simstudy.consistency import livingston_lewis, nonparametric
from simstudy.consistency.keying import between_tests
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.fit import model_fit
from simstudy.report.figures.style import save_figure
from simstudy.report.page import Page

EXAMPLES = files("simstudy.applied") / "examples"
Q, W = [f"q{n}" for n in range(1, 6)], [f"w{n}" for n in range(1, 5)]
FIRST = Items("grm", a=2.0, b=np.add.outer(np.linspace(-0.5, 0.8, 5), [0, 1]), names=Q)
SECOND = Items("grm", a=2.2, b=np.add.outer(np.linspace(-0.3, 0.6, 4), [0, 1]), names=W)
BANK = pd.concat([pd.DataFrame(parameter_columns(each)) for each in (FIRST, SECOND)])
VERSUS = {"versus": "w1:w4", "versus_cut": 3}


def people(n=400, correlation=0.6, shift=0.0):
    """Two screeners and a diagnosis. In group b, q1 and q2 are easier by `shift`."""
    rng = np.random.default_rng(1)
    theta, in_b = rng.normal(size=n), np.arange(n) % 2 == 1
    levels = theta[:, None] + shift * np.outer(in_b, np.arange(5) < 2)
    other = rng.normal(correlation * theta, np.sqrt(1 - correlation**2))
    first = simulate_responses(rng, FIRST, levels, np.arange(5))
    data = pd.DataFrame(np.c_[first, simulate_responses(rng, SECOND, other)], columns=Q + W)
    return data.assign(dx=(rng.normal(theta, 0.5) > 0.7).astype(int), arm=np.where(in_b, "b", "a"))


def analyse(data=None, **options):
    quick = {"cut": 4, "latent": "normal", "n_draws": 2}
    return simstudy.analyse_consistency(data, **quick | options)


def scored(data, **options):
    """With no calibration of the first screener, which is quicker."""
    return analyse(data, parameters=BANK[:5], **options)


@pytest.mark.usefixtures("no_intervals")
def test_other_estimators_on_real_data_match_r(reference):
    saved = json.loads((reference / "irt" / "more_anxiety.json").read_text(encoding="utf-8"))
    path = reference / "irt" / "resp_anxiety.csv"
    analysis = analyse(path, items="R1:R29", cut=65)
    found = analysis.marginal.set_index(["estimator", "weighting"])[["consistency", "accuracy"]]
    on_eap, classical = saved["lee_P_method_on_eap"], saved["livingston_lewis"]
    expected = [on_eap["consistency"], on_eap["accuracy"]]
    assert_allclose(found.loc["analytic", "sample"], expected, atol=1e-4)
    expected = [classical["consistency"]["p"], classical["accuracy"]["Accuracy"]]
    assert_allclose(found.loc["livingston_lewis", "sample"], expected, atol=0.002)

    marginal = analyse(parameters=analysis.items, cut=None, cut_theta=1).marginal
    rudner = where(marginal, estimator="rudner", weighting="population").iloc[0]
    expected = saved["rudner_D_theta_cut_1"]
    assert rudner["consistency"] == pytest.approx(expected["Consistency"], abs=0.0005)


@pytest.mark.usefixtures("no_intervals")
def test_each_groups_srmsr_matches_mirt(reference):
    saved = json.loads((reference / "irt" / "dif_desc2_gender.json").read_text(encoding="utf-8"))
    data = pd.read_csv(reference / "irt" / saved["data"])
    group = data.select_dtypes(exclude="number").columns[0]
    fit = analyse(data, cut=12, group=group, dif="one-pass").fit.set_index("model")
    for model in ("invariant", "partial"):
        expected = [saved[model]["C2"][f"SRMSR_{each}"] for each in ("reference", "focal")]
        assert_allclose(
            fit.loc[model, ["srmsr_male", "srmsr_female"]].tolist(), expected, atol=5e-4
        )


@pytest.fixture(scope="module")
def with_dif():
    data = people(800, shift=0.8)
    return data, analyse(data, items=Q, group="arm", anchors="q3:q5")


def test_the_configural_model_is_each_group_fitted_alone(with_dif):
    data, analysis = with_dif
    row = analysis.fit.set_index("model").loc["configural"]
    alone = [calibrate(own[Q], "grm") for _, own in data.groupby("arm")]
    fits = [model_fit(each) for each in alone]
    assert row["log_likelihood"] == pytest.approx(sum(each.log_likelihood for each in alone))
    assert row["n_parameters"] == 30
    expected = [sum(f.c2 for f in fits), sum(f.df for f in fits), *(f.srmsr for f in fits)]
    assert_allclose(row[["c2", "df", "srmsr_a", "srmsr_b"]].tolist(), expected, rtol=1e-3)


def test_the_effect_of_dif_and_its_error_agree_with_a_bootstrap(with_dif):
    data, analysis = with_dif
    rng = np.random.default_rng(2)

    def effect(counts):
        equal = calibrate(data[Q], "grm", groups=data["arm"], weights=counts)
        free = equal.freeing(np.arange(5) < 2)
        both = populations_of(free.groups), ignoring_dif(equal.groups, free.groups)
        return np.subtract(*(smooth_indices(groups, analysis.cuts)[:2].ravel() for groups in both))

    found = analysis.dif_effect
    assert_allclose(found["difference"], effect(None), atol=1e-5)
    resampled = [effect(rng.poisson(size=len(data))) for _ in range(80)]
    assert_allclose(found["se"], np.std(resampled, axis=0), rtol=0.3)
    assert where(found, group="b", index="positive_rate")["low"].item() > 0
    assert len(where(analysis.dif_ranges, group="b", criterion="changed")) == 1

    stated = analyse(parameters=analysis.items)
    assert_allclose(stated.dif_effect["difference"], found["difference"], atol=1e-9)
    assert stated.dif_effect["se"].isna().all()


def test_with_no_dif_there_is_no_effect_and_no_claim_of_certainty():
    analysis = analyse(people(), items=Q, group="arm")
    assert analysis.dif_effect["difference"].tolist() == [0] * 2 * len(SMOOTH)
    assert analysis.dif_effect["se"].isna().all()
    assert (analysis.dif_effect["low"] < analysis.dif_effect["high"]).all()  # an item is doubtful
    assert analyse(people(), items=Q, group="arm", anchors=Q).dif_effect["low"].isna().all()
    assert where(analysis.dif_ranges, criterion="changed").empty


def test_classical_estimators_use_each_groups_own_answers(with_dif):
    data, analysis = with_dif
    for name, own in data.groupby("arm"):
        found = where(analysis.marginal, group=name, dif="accounted").set_index("estimator")
        expected = livingston_lewis(own[Q], 4, (0, 10)), nonparametric(own[Q], 4)
        rows = found.loc[["livingston_lewis", "nonparametric"], "consistency":"positive_rate"]
        assert_allclose(rows, expected)


def test_estimators_that_the_data_cannot_give_are_left_out_with_the_reason():
    data = people()[Q].astype(float)
    skipping = data.assign(q5=data["q5"].where(data["q1"] > 0))
    at_random = data.assign(q5=data["q5"].where(data.index % 3 > 0))
    assert "nonparametric" in scored(at_random).marginal["estimator"].tolist()
    for analysis, absent, reason in [
        (scored(skipping), {"livingston_lewis", "nonparametric"}, "are unlike the rest"),
        (scored(data[:30]), {"livingston_lewis", "nonparametric"}, "Under 50 people"),
        (scored(None, cut=10), {"rudner"}, "No ability has an expected score of 10"),
    ]:
        assert absent.isdisjoint(analysis.marginal["estimator"])
        assert reason in " ".join(analysis.notes)


def test_both_administrations_are_described_on_the_same_people():
    first = people()[Q]
    second = first.sample(frac=1, random_state=0).reset_index(drop=True).astype(float)
    second.loc[:99, "q2"] = np.nan
    row = scored(first, retest=second).retest.iloc[0]
    before, after = first[100:].sum(axis=1), second[100:].sum(axis=1)
    test = stats.ttest_rel(after, before)
    alpha = 5 / 4 * (1 - second[100:].var().sum() / after.var())
    names = [
        "mean_first",
        "mean_second",
        "sd_second",
        "alpha_second",
        "mean_change_t",
        "mean_change_p",
    ]
    expected = [before.mean(), after.mean(), after.std(), alpha, test.statistic, test.pvalue]
    assert_allclose(row[names].tolist(), expected)


@pytest.mark.usefixtures("no_intervals")
def test_the_second_screener_and_the_diagnosis_are_no_items_of_the_first():
    data = people().rename(columns={"dx": "q6"})
    analysis = analyse(data, diagnosis="q6", **VERSUS)
    assert_frame_equal(analysis.marginal, analyse(data[Q]).marginal)
    seen = where(analysis.agreement, estimator="observed").iloc[0]
    first, second = data[Q].sum(axis=1) >= 4, data[W].sum(axis=1) >= 3
    expected = [(first == second).mean(), second[first].mean(), first[second].mean()]
    assert_allclose(
        seen[["agreement", "versus_given_first", "first_given_versus"]].tolist(), expected
    )
    at_cut = where(analysis.every_cut, cut=4).iloc[0]
    assert at_cut["diagnosis_sensitivity"] == pytest.approx(first[data["q6"] == 1].mean())
    assert at_cut["diagnosis_specificity"] == pytest.approx(1 - first[data["q6"] == 0].mean())


@pytest.mark.parametrize("parameters", [None, BANK[:5], BANK])
@pytest.mark.usefixtures("no_intervals")
def test_the_model_does_not_take_two_traits_for_one(parameters):
    analysis = analyse(people(3000)[Q + W], parameters=parameters, **VERSUS)
    found = analysis.agreement.set_index("estimator")
    assert found.loc["model", "correlation"] == pytest.approx(0.6, abs=0.04)
    seen, model, one_trait = found.loc[["observed", "model", "one_trait"], "agreement"]
    assert model == pytest.approx(seen, abs=0.015) and one_trait > seen + 0.08
    rates = found[["positive_rate", "versus_positive_rate"]]
    assert_allclose(rates.loc["one_trait"], rates.loc["model"])
    assert not analysis.warnings


def test_parameters_alone_give_an_upper_limit_and_say_so():
    analysis = analyse(parameters=BANK, **VERSUS)
    assert analysis.items["item"].tolist() == Q
    data = people(100_000, correlation=1)
    same = (data[Q].sum(axis=1) >= 4) == (data[W].sum(axis=1) >= 3)
    assert analysis.agreement["agreement"].item() == pytest.approx(same.mean(), abs=0.004)
    assert "upper limit" in analysis.warnings[0]


@pytest.mark.usefixtures("no_intervals")
def test_people_with_no_symptoms_on_either_do_not_inflate_the_models_agreement():
    data = people(3000, correlation=0.3)[Q + W]
    data[:1200] = 0
    seen, model, _ = analyse(data, latent="flexible", **VERSUS).agreement["agreement"]
    assert model == pytest.approx(seen, abs=0.015)


def test_a_model_that_the_counts_contradict_is_warned_of():
    data = people(2000, correlation=0.8)[Q + W]
    data[W[:3]] = data[Q[:3]].to_numpy()  # the same questions, so their errors are shared too
    assert "Trust the observed" in " ".join(scored(data, **VERSUS).warnings)


def test_a_second_stage_or_a_bare_total_gets_the_observed_agreement_alone():
    data = people()[Q + W]
    flagged = data[Q].sum(axis=1) >= 4
    staged = scored(data[Q].join(data[W][flagged]), **VERSUS)
    assert "holds only for people like them" in " ".join(staged.warnings)
    total = scored(data[Q].assign(w_total=data[W].sum(axis=1)), versus="w_total", versus_cut=3)
    for analysis in (staged, total):
        assert analysis.agreement["estimator"].tolist() == ["observed"]
        assert "no model of the two screeners" in " ".join(analysis.notes)
        expected = (data[W].sum(axis=1) >= 3)[flagged].mean()
        assert analysis.agreement["versus_given_first"].item() == pytest.approx(expected)


@pytest.mark.usefixtures("no_intervals")
def test_weights_reversals_and_long_files_change_nothing():
    data = people().astype({"w2": float, "dx": float})
    data.loc[::11, "w2"] = data.loc[::7, "dx"] = np.nan
    options = {"cut": [3, 6], "group": "arm", "reference": "a", "anchors": Q, "diagnosis": "dx"}
    options |= {"versus": "w*", "versus_cut": [2, 4]}
    expected = analyse(data, **options)
    assert len(expected.agreement) == 4 * (2 * 3 + 1)
    turned = data.assign(q2=2 - data["q2"], w3=2 - data["w3"])
    table = turned.value_counts(dropna=False).reset_index(name="n")
    long = data.reset_index(names="person").melt(["person", "arm", "dx"], var_name="item")
    for analysis in (
        analyse(table, weights="n", reverse="q2,w3", **options),
        analyse(long, **options),
    ):
        for name in ("agreement", "diagnosis", "every_cut"):
            assert_frame_equal(getattr(analysis, name), getattr(expected, name), atol=1e-4)


@pytest.mark.parametrize(
    ("turned", "given", "which", "versus"),
    [
        (W, [], "that is the second", "w1:w4"),
        (["q2", *W], ["q2"], "that is the second", "w1:w4"),
        (["w1", "w2", "w3"], ["w4"], "that is the second", "w1:w4"),
        ([*Q, "w3"], ["w3"], "it is the first", "w1:w4"),
        (["w1"], [], "that is the second", "w1"),
    ],
)
@pytest.mark.usefixtures("no_intervals")
def test_a_screener_scored_the_other_way_stops_with_a_remedy_that_works(
    turned, given, which, versus
):
    data, options = people(correlation=0.8), {"items": Q, "versus": versus, "versus_cut": 2}
    expected = analyse(data, **options).agreement
    data[turned] = 2 - data[turned]
    with pytest.raises(InputError, match="low scores on the other") as error:
        analyse(data, reverse=given, **options)
    remedy = re.search(rf"If {which}, use (?:--reverse |reverse=)(\S+)", str(error.value))
    found = analyse(data, reverse=remedy[1].strip('"'), **options).agreement
    assert_frame_equal(found, expected)


def test_stated_parameters_are_not_to_be_kept_for_a_screener_that_is_turned():
    data = people()[Q + W]
    data[W] = 2 - data[W]
    with pytest.raises(InputError, match=r"the second, calibrate it here"):
        analyse(data, parameters=BANK, **VERSUS)


@pytest.mark.usefixtures("no_intervals")
def test_screeners_of_different_things_are_not_taken_for_opposites():
    weak = scored(people(2000, correlation=-0.2)[Q + W], **VERSUS)
    assert "go with low scores" in " ".join(weak.warnings)
    data = people(correlation=0.9)
    in_b = data["arm"] == "b"
    data.loc[in_b, Q] += 3
    data.loc[~in_b, W] += 3
    assert data[Q].sum(axis=1).corr(data[W].sum(axis=1)) < -0.5
    within, _ = between_tests(data[Q].to_numpy(float), data[W].to_numpy(float), in_b.to_numpy())
    assert within > 0.5


def test_the_advice_on_one_screeners_item_keeps_the_others_reversals():
    data = people()[Q + W]
    data[["q2", "w3"]] = 2 - data[["q2", "w3"]]
    for given in ("q2", "w3"):
        with pytest.raises(InputError, match=r"q2,w3|w3,q2"):
            analyse(data, reverse=given, **VERSUS)


@pytest.fixture(scope="module")
def against_zero_and_one():
    data = people()[[*Q, "dx"]].astype({"dx": float})
    data.loc[::9, "dx"] = np.nan
    return data, scored(data, diagnosis="dx")


@pytest.mark.parametrize(
    ("no", "yes", "unknown", "option"),
    [
        (1, 2, None, "dx"),
        (2, 1, None, "dx"),
        ("No", "yes ", "", "dx"),
        (False, True, None, "DX"),
        ("FALSE", "TRUE", "NA", "dx"),
        ("0,0", "1.0", 99, "dx"),
        ("well", "MDD", " ", "dx"),
        (1, 0, None, "dx=0"),
    ],
)
def test_a_diagnosis_is_read_however_it_was_saved(against_zero_and_one, no, yes, unknown, option):
    data, expected = against_zero_and_one
    saved = data.assign(dx=[{0: no, 1: yes}.get(value, unknown) for value in data["dx"]])
    analysis = scored(saved, diagnosis=option, missing=99)
    assert_frame_equal(analysis.every_cut, expected.every_cut)
    assert not analysis.warnings


def test_a_diagnosis_that_is_back_to_front_or_mostly_of_high_scorers_is_noticed():
    data = people(2000)[[*Q, "dx"]]
    assert "score lower" in scored(data.assign(dx=1 - data["dx"]), diagnosis="dx").warnings[0]
    gated = data.assign(q5=data["q5"].where(data["q1"] > 0))
    assert "unlike the rest" in " ".join(scored(gated, diagnosis="dx").warnings)
    flagged = data[Q].sum(axis=1) >= 5
    some = scored(data.assign(dx=data["dx"].where(flagged | (data.index % 4 == 0))), diagnosis="dx")
    found = where(some.every_cut, cut=5)["diagnosis_sensitivity"].item()
    assert some.diagnosis["reweighted"].item()
    assert found == pytest.approx(flagged[data["dx"] == 1].mean(), abs=0.05)
    none_low = scored(data.assign(dx=data["dx"].where(flagged)), diagnosis="dx")
    assert none_low.every_cut["diagnosis_sensitivity"].isna().all()
    assert "write 0 in its place" in " ".join(str(none_low).split())


def test_diagnoses_of_screen_positives_alone_give_the_ppv_and_no_curve(tmp_path):
    data = people()[[*Q, "dx"]]
    flagged = data[Q].sum(axis=1) >= 4
    data.assign(dx=data["dx"].where(flagged)).to_csv(tmp_path / "some.csv", index=False)
    analysis = scored(tmp_path / "some.csv", diagnosis="dx")
    said, ppv = " ".join(str(analysis).split()), data["dx"][flagged].mean()
    assert f"a cut of 4 has positive predictive value {number(ppv)} [" in said
    assert '"dx" is 1 are taken' in said
    assert "roc" not in analysis.figures()
    shown = diagnosis_section(analysis, tmp_path)
    assert number(ppv) in shown and not re.search("ROC|Youden|best cut|under the curve", shown)


def diagnosis_section(analysis, folder):
    page, image = Page(""), None
    if analysis.groups_with_roc:
        image = save_figure(roc(analysis), folder / "roc")
    add_diagnosis(page, analysis, image)
    page.save(folder / "page.html")
    return (folder / "page.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("no_intervals")
def test_only_a_group_with_a_curve_is_drawn_and_a_reweighted_area_claims_no_limits(tmp_path):
    data = people(1200)
    some_low = (data["arm"] == "b") & (data.index % 3 == 0)
    data["dx"] = data["dx"].where((data[Q].sum(axis=1) >= 4) | some_low)
    analysis = analyse(data, items=Q, group="arm", anchors=Q, diagnosis="dx")
    assert [title for axes in roc(analysis).axes if (title := axes.get_title("left"))] == ["b"]
    shown = diagnosis_section(analysis, tmp_path)
    assert "cannot be compared in group a" in shown and "It has no interval" in shown
    backwards = scored(data[Q].assign(dx=1 - data["dx"]), diagnosis="dx")
    assert backwards.diagnosis["reweighted"].item() and "score lower" in backwards.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"versus": "w*"}, "needs both"),
        ({"versus": "w*", "versus_cut": 9}, "--versus-cut: No score can reach"),
        ({"versus": "x*", "versus_cut": 3}, 'no column "x'),
        ({"items": "q1:w1", **VERSUS}, "both name w1"),
        ({"versus": "w1:w4,w5", "versus_cut": 3}, "--reverse w5"),
        ({"items": Q, "diagnosis": "w1"}, "a diagnosis has two values"),
        ({"items": Q, "diagnosis": "dx=7"}, 'never holds "7"'),
        ({"items": Q, "diagnosis": "arm"}, "--diagnosis arm=a or --diagnosis arm=b"),
    ],
)
def test_mistakes_are_named(options, message):
    data = people()
    if "w5" in options.get("versus", ""):
        data["w5"] = 2 - data["w1"]
    with pytest.raises(InputError, match=message):
        analyse(data.drop(columns=[] if "diagnosis" in options else "dx"), **options)


@pytest.mark.usefixtures("no_intervals")
def test_the_command_writes_the_tables_and_the_figure(tmp_path, capsys, drawn):
    options = "--cut 14 --versus w1:w7 --versus-cut 9 --diagnosis interview --latent normal --out"
    command = ["consistency", str(EXAMPLES / "screener_validation.csv"), *options.split()]
    assert main([*command, str(tmp_path)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "12 GRM items" in said and "the two screeners agreed on" in said
    assert pd.read_csv(tmp_path / "item_fit.csv")["item"].tolist() == [
        f"q{n}" for n in range(1, 13)
    ]
    assert len(pd.read_csv(tmp_path / "agreement.csv")) == 3
    assert "diagnosis_youden" in pd.read_csv(tmp_path / "every_cut.csv")
    assert (tmp_path / "figures" / "roc.png").exists()


def test_the_colour_bars_title_is_clear_of_its_top_tick(against_zero_and_one):
    figure = roc(against_zero_and_one[1])
    figure.draw_without_rendering()
    bar = figure.axes[-1]
    top = max(label.get_window_extent().y1 for label in bar.get_yticklabels())
    assert bar.title.get_window_extent().y0 > top + figure.dpi / 72
