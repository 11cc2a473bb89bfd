"""The full study against exact values, which follow from the binomial count at each ability."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.cli import main

ROOT = Path(__file__).parents[2]
DESIGN = (ROOT / "conditions" / "consistency.toml").read_text(encoding="utf-8")
CELL = ["scenario", "n_items", "n_categories", "n_draws", "group", "weighting"]
EXACT = pd.read_csv(Path(__file__).with_name("consistency_exact.csv"), index_col=CELL)

shares_the_run = pytest.mark.xdist_group("consistency_study")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The whole study, without the tables and figures, which a smaller run checks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("simstudy.results.Results.report", lambda self, **_: [])
        return simstudy.load("consistency").run(out=tmp_path_factory.mktemp("out"), workers=0)


def marginal(results, method, measure):
    names = {measure: "value", f"{measure}_mcse": "mcse", f"{measure}_n": "n_replications"}
    own = results.summary[list(names)].sel({"method": method}).rename(names)
    return own.to_dataframe(dim_order=CELL).dropna(subset="value")


def edited(tmp_path, *changes):
    text = DESIGN.replace("{ from = 5, to = 15 }", "[23]").replace("[100, 250, 500]", "[100]")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (path := tmp_path / "design.toml").write_text(text, encoding="utf-8")
    return ["run", str(path), "--out", str(tmp_path / "out"), "--workers", "0"]


@shares_the_run
def test_the_analytic_values_are_exact(results):
    ours = marginal(results, "analytic", "marginal")
    assert set(ours.index) == set(EXACT.index)
    np.testing.assert_allclose(ours.loc[EXACT.index, "value"], EXACT["analytic"], rtol=0, atol=1e-9)
    assert (ours["mcse"] == 0).all()


@shares_the_run
@pytest.mark.parametrize("measure", ["relative_difference", "empirical_sd"])
def test_the_simulation_is_within_monte_carlo_error(results, measure):
    ours = marginal(results, "simulation", measure).loc[EXACT.index]
    assert (ours["n_replications"] == 500).all()
    varies = EXACT["empirical_sd"] > 1e-4  # under that, a correct run may see no variation at all
    errors = ours["value"] - EXACT[measure]
    z = (errors / ours["mcse"])[varies]
    assert z.abs().max() < 4.5
    assert abs(z.mean()) < 0.2
    assert 0.85 < z.std() < 1.15
    assert (errors[~varies].abs() < 1e-4).all()


@shares_the_run
def test_table_1_agrees_with_print_but_for_its_misprinted_column(results):
    printed = pd.read_csv(ROOT / "scripts" / "table1_printed.csv", index_col=CELL[1:4])
    misprinted = printed.index.droplevel("n_items").isin([(2, 250)])
    allowed = {"relative_difference": 0.0008, "empirical_sd": np.where(misprinted, 0.0014, 0.0007)}
    for measure, gap in allowed.items():
        ours = marginal(results, "simulation", measure).xs(
            ("invariant", "pooled", "uniform"), level=["scenario", "group", "weighting"]
        )
        ours = ours.loc[printed.index]
        assert ((ours["value"] - printed[measure]).abs() < gap + 3 * ours["mcse"]).all()
    subprocess.run(
        [sys.executable, ROOT / "scripts" / "compare_table1.py", results.folder], check=True
    )
    assert len(pd.read_csv(results.folder / "tables" / "table1_beside_printed.csv")) == 2 * 11


def test_tables_and_figures_follow_a_changed_design(tmp_path):
    seven = "{ level = 7, thresholds = [-2, -1, -0.3, 0.3, 1, 2], cut = 70 },\n  { level = 5,"
    fourth = '{ level = "both", focal_mean = 1.0, dif_items = 4 },\n  { level = "dif",'
    command = edited(
        tmp_path,
        ("{ level = 5,", seven),
        ('{ level = "dif",', fourth),
        ("loadings = [0.3, 0.7]", ""),
        ("[grid]", "[grid]\nloadings = [[0.3, 0.7], [0.5, 0.8]]"),
    )
    assert main([*command, "--replications", "20"]) == 0
    out = tmp_path / "out"
    table = (out / "tables" / "table1.md").read_text(encoding="utf-8")
    assert all(text in table for text in ("23", "Categories = 7", "[0.5, 0.8]"))
    assert (out / "tables" / "marginal_both.tex").exists()
    assert (out / "figures" / "figure3.pdf").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.3, 0.7]", "[0.3, 1.2]", "1.2"),
        ("[0.3, 0.7]", "[0.3]", "[lowest, highest]"),
        ("[-1.5, -0.5,", "[-0.5, -1.5,", "rising order"),
        ("cut = 3", "cut = 24", "No score can reach a cut of 24"),
        ("dif_items = 2", "dif_items = 24", "dif_items"),
        ("focal_variance = 0.64", "focal_variance = -1", "focal_variance"),
        ("focal_mean = 1.0", 'focal_mean = "high"', "focal_mean must be a number"),
        ("[100]", "[100000000]", "n_draws must be"),
        ("[100]", "[125]", "even number"),
    ],
)
def test_an_impossible_condition_stops_the_run(tmp_path, capsys, old, new, message):
    assert main(edited(tmp_path, (old, new))) == 2
    assert message in capsys.readouterr().err


def test_estimates_from_calibrated_items_stray_less_with_more_people(tmp_path, quick):
    for name in ("calibration_error.py", "calibration_error.toml"):
        text = (ROOT / "conditions" / name).read_text(encoding="utf-8")
        text = text.replace("[100, 200, 500, 1000, 2000]", "[100, 2000]").replace(
            "[10, 20]", "[10]"
        )
        (tmp_path / name).write_text(text, encoding="utf-8")
    study = simstudy.load(tmp_path / "calibration_error.toml")
    rmse = study.run(20, out=tmp_path / "out", workers=0).summary["rmse"]
    assert (rmse.sel(n_persons=100) > 2 * rmse.sel(n_persons=2000)).all()
