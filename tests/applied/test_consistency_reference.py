"""The commands, with the paper's options, against the answers of R's mirt and cacIRT."""

import json

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.applied.readers.parameters import read_parameters
from simstudy.cli import main
from simstudy.consistency import analytic_classes, density_weights, marginal_indices

LEE = ["cesd_grm", "lsat7_2pl", "mixed", "sat12_3pl", "science_gpcm", "science_grm"]
FITS = [
    *("cesd_prosetta_gpcm", "cesd_prosetta_grm", "lsat7_2pl", "lsat7_rasch", "sat12_2pl"),
    *("sat12_3pl", "sat12_rasch", "science_gpcm", "science_grm", "timss07_2pl"),
]


def answers(reference, name):
    return json.loads((reference / "irt" / f"{name}.json").read_text(encoding="utf-8"))


def run(out, *arguments):
    assert main([*map(str, arguments), "--out", str(out)]) == 0
    return {path.stem: pd.read_csv(path) for path in out.glob("*.csv")}


def assert_same_items(ours, theirs, tolerance):
    for (_, row), item in zip(ours.iterrows(), theirs, strict=True):
        expected = {"a": item["a"], "c": item.get("c")}
        expected |= {f"b{k}": b for k, b in enumerate(item["b"], 1)}
        for name, value in expected.items():
            assert value is None or row[name] == pytest.approx(value, abs=tolerance)


@pytest.mark.parametrize("name", LEE)
def test_consistency_from_parameters(reference, name):
    cases = [c for c in answers(reference, f"lee_{name}")["lee"] if c["grid"]["n"] == 41]
    assert cases
    for case in cases:
        found = simstudy.analyse_consistency(
            parameters=reference / "irt" / f"lee_{name}.csv", cut=case["cuts"]
        )
        marginal = found.marginal.query("estimator == 'analytic'").set_index("weighting")
        curve = found.conditional.query("estimator == 'analytic' and -2 <= theta <= 2")
        for index in ("consistency", "accuracy"):
            np.testing.assert_allclose(
                [*marginal.loc[["density", "uniform"], index], *curve[index]],
                [
                    case[f"{index}_weighted"],
                    case[f"{index}_unweighted"],
                    *case[f"conditional_{index}"],
                ],
                rtol=0,
                atol=1e-9,
            )


@pytest.mark.parametrize("name", LEE)
def test_consistency_on_other_grids(reference, name):
    people = read_parameters(reference / "irt" / f"lee_{name}.csv").only_group
    for case in answers(reference, f"lee_{name}")["lee"]:
        theta = np.linspace(case["grid"]["lo"], case["grid"]["hi"], case["grid"]["n"])
        classes = analytic_classes(people.items, theta, case["cuts"])
        true_class = people.true_class(theta, np.array(case["cuts"]))
        found = marginal_indices(classes, true_class, density_weights(theta))
        expected = case["consistency_weighted"], case["accuracy_weighted"]
        assert found[:2] == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize("name", FITS)
def test_fit(reference, tmp_path, name):
    expected = answers(reference, f"fit_{name}")
    ours = run(tmp_path, "fit", reference / "irt" / expected["data"], "--model", expected["model"])
    items, fit = ours["items"], ours["fit"].iloc[0]
    assert fit["log_likelihood"] == pytest.approx(expected["loglik"], abs=0.002)
    assert items["latent_sd"][0] ** 2 == pytest.approx(expected["latent_variance"], abs=0.003)
    assert_same_items(items, expected["items"], 0.003)
    errors = [item["se_b"] for item in expected["items"]]
    np.testing.assert_allclose(items.filter(like="se_b"), errors, rtol=0.01)
    for index in {"RMSEA", "CFI", "TLI", "SRMSR"}.intersection(expected.get("C2") or ()):
        assert fit[index.lower()] == pytest.approx(expected["C2"][index], abs=0.0005)
    scores = ours["scores"].set_index("person")
    for person in expected["persons"]:
        for method in {"EAP", "MAP", "ML", "WLE"}.intersection(person):
            value = float(person["ML_status"]) if person[method] is None else person[method]
            assert scores.loc[person["row"], method.lower()] == pytest.approx(value, abs=0.003)
    by_score = [row["EAP"] for row in expected["eap_for_summed_score"]]
    np.testing.assert_allclose(ours["summed_scores"]["eap"], by_score, atol=0.003)


@pytest.mark.parametrize("name", ["cesd_sex", "desc2_gender"])
@pytest.mark.usefixtures("no_intervals")
def test_the_papers_pipeline(reference, tmp_path, name):
    expected = answers(reference, f"dif_{name}")
    options = ("--cut", expected["cut"], "--group", "group", "--reference", expected["reference"])
    options += ("--dif", "one-pass", "--latent", "normal")
    ours = run(tmp_path, "consistency", reference / "irt" / expected["data"], *options)
    tests = pd.DataFrame(expected["lr_tests"])
    np.testing.assert_allclose(ours["dif"]["chi2"], tests["chi2"], atol=0.005)
    assert ours["dif"][["item", "df", "flagged"]].equals(tests[["item", "df", "flagged"]])
    marginal = ours["marginal"].query("estimator == 'analytic'")
    for role in ("reference", "focal"):
        own = ours["items"][ours["items"]["group"] == expected[role]]
        assert_same_items(own, expected["partial"][f"items_{role}"], 0.005)
        for dif in ("ignored", "accounted"):
            grids = expected["consistency"][f"dif_{dif}"][role]
            fixed = grids["fixed_grid"]
            rows = marginal[(marginal["group"] == expected[role]) & (marginal["dif"] == dif)]
            np.testing.assert_allclose(
                rows.set_index("weighting").loc[
                    ["population", "density", "uniform"], "consistency"
                ],
                [grids["wide_grid"]["weighted"], fixed["weighted"], fixed["unweighted"]],
                atol=1e-4,
            )
