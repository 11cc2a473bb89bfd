"""Calibration, fit and DIF on real and simulated data, against R's mirt."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from simstudy.irt.calibration import calibrate
from simstudy.irt.dif import analyse_dif
from simstudy.irt.fit import model_fit

INDICES = {"rmsea": "RMSEA", "rmsea_low": "RMSEA_5", "rmsea_high": "RMSEA_95"}
INDICES |= {"cfi": "CFI", "tli": "TLI", "srmsr": "SRMSR"}


def column(items, key):
    return np.array([item[key] for item in items], dtype=float)


def test_one_group(fit_case):
    answers, responses = fit_case
    calibration = calibrate(responses, answers["model"])
    items, expected, (se,) = calibration.items, answers["items"], calibration.standard_errors()
    sd = calibration.groups[0].sd
    assert calibration.converged
    assert calibration.log_likelihood == pytest.approx(answers["loglik"], abs=0.002)
    assert calibration.n_parameters == answers["n_parameters"]
    assert sd**2 == pytest.approx(answers["latent_variance"], abs=0.003)
    assert_allclose(items.a, column(expected, "a"), atol=0.003, rtol=0)
    assert_allclose(items.b, column(expected, "b"), atol=0.003, rtol=0)
    assert_allclose(se.b, column(expected, "se_b"), rtol=0.01)
    if answers["model"] == "rasch":
        assert 2 * sd * se.sd == pytest.approx(answers["se_latent_variance"], rel=0.01)
    else:
        assert_allclose(se.a, column(expected, "se_a"), rtol=0.01)
    if answers["model"] == "3pl":
        assert_allclose(items.c, column(expected, "c"), atol=0.003, rtol=0)
        assert_allclose(se.c / items.c / (1 - items.c), column(expected, "se_logit_c"), rtol=0.01)
    else:
        assert calibration.aic == pytest.approx(answers["AIC"], abs=0.004)
        assert calibration.bic == pytest.approx(answers["BIC"], abs=0.004)

    if c2 := answers.get("C2"):
        fit = model_fit(calibration)
        assert fit.df == c2["df"]
        if "statistic" in c2:
            assert fit.c2 == pytest.approx(c2["statistic"], rel=0.001)
        for ours, theirs in INDICES.items():
            if theirs in c2:
                assert getattr(fit, ours) == pytest.approx(c2[theirs], abs=0.0005)


@pytest.mark.parametrize("name", ["dif_cesd_sex", "dif_desc2_gender", "dif_simulated"])
def test_two_groups(case, name):
    answers, responses, groups = case(name)
    names = [test["item"] for test in answers["lr_tests"]]
    dif = analyse_dif(
        responses, "grm", groups, names=names, reference=answers["reference"], procedure="one-pass"
    )
    for ours, theirs in zip(dif.tests, answers["lr_tests"], strict=True):
        assert ours.chi2 == pytest.approx(theirs["chi2"], abs=0.005)
        assert (ours.df, ours.flagged) == (theirs["df"], theirs["flagged"])
        assert ours.p_adjusted == pytest.approx(theirs["p_bh"], abs=0.001)
    for item in answers["items_with_a_category_unused_in_one_group"]:
        assert any(item in note for note in dif.notes)

    for model, expected in [
        (dif.invariant, answers["invariant"]),
        (dif.partial, answers["partial"]),
    ]:
        assert model.log_likelihood == pytest.approx(expected["loglik"], abs=0.002)
        assert model.n_parameters == expected["n_parameters"]
        assert model.groups[1].mean == pytest.approx(expected["focal_mean"], abs=0.005)
        assert model.groups[1].sd == pytest.approx(expected["focal_sd"], abs=0.005)
        for group, key in zip(model.groups, ["items_reference", "items_focal"], strict=True):
            assert_allclose(group.items.a, column(expected[key], "a"), atol=0.005, rtol=0)
            assert_allclose(group.items.b, column(expected[key], "b"), atol=0.005, rtol=0)
        fit = model_fit(model)
        if c2 := expected.get("C2"):
            assert fit.df == c2["df"]
            assert fit.c2 == pytest.approx(c2["statistic"], rel=0.03)
            assert fit.c2 == pytest.approx(c2["statistic_size_weighted"], rel=0.001)
            srmsr = c2["SRMSR_reference"], c2["SRMSR_focal"]
            assert fit.srmsr_by_group == pytest.approx(srmsr, abs=0.0005)
            if c2.get("CFI"):
                assert fit.cfi == pytest.approx(c2["CFI"], abs=0.0005)
