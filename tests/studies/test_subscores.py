import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.studies.subscores import responses
from simstudy.subscores import shifted_correlations, square_root

ACT = [0.76, 0.81, 0.77, 0.69, 0.78, 0.75]
CONDITIONS = (files("simstudy.conditions") / "subscores.toml").read_text("utf-8")
shares_the_run = pytest.mark.xdist_group("subscores_study")


def run(folder, replications, *edits):
    text = CONDITIONS
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / "design.toml").write_text(text, encoding="utf-8")
    return simstudy.load(folder / "design.toml").run(replications, out=folder, workers=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("subscores"), 40)
    return folder


@shares_the_run
def test_rates_agree_with_a_separate_program(folder, reference):
    ours = pd.read_csv(folder / "summary.csv").query("measure == 'percent_ns'")
    theirs = pd.read_csv(reference / "studies/subscores_simulated.csv")
    both = theirs.merge(ours, on=["correlation", "alpha", "method", "subscale"])
    z = (both["value"] - both["percent_ns"]) / np.hypot(both["mcse_x"], both["mcse_y"])
    assert len(z) == 176
    assert z.abs().max() < 4
    assert z.std() < 1.3


@shares_the_run
def test_ns_rises_to_the_papers_null_rate_and_the_exact_rule_flags_most(folder):
    summary = pd.read_csv(folder / "summary.csv").query("measure == 'percent_ns' and alpha == 0.1")
    ns = summary.pivot_table("value", "correlation", "method")
    assert (ns.diff()[1:] > 0).all(axis=None)
    assert round(ns.loc[1, "point"]) == 96
    assert 90 < ns.loc[1, "exact"] < ns.loc[1, "point"] < ns.loc[1, "posterior"]


@shares_the_run
def test_table_1_is_as_printed(folder):
    table = pd.read_csv(folder / "tables/table1.csv", index_col=0)
    printed = [
        [0.0008, 0.0305, 0.2702, 0.4569, 0.2159, 0.0258],
        [0.0008, 0.0313, 0.3014, 0.7583, 0.9742, 1.0000],
        [1.0000, 0.9992, 0.9687, 0.6986, 0.2417, 0.0258],
    ]
    assert table[4:7].astype(float).round(4).to_numpy().tolist() == printed
    assert table.loc["CPI"].tolist() == ["L", "L", "NS", "NS", "NS", "H"]


def test_a_changed_design_needs_no_code(tmp_path):
    run(
        tmp_path,
        3,
        ('["English", "Math", "Reading", "Science"]', '["Verbal", "Spatial", "Speed"]'),
        ("[75, 60, 40, 40]", "[23, 12, 9]"),
        (str(ACT), "[]"),
        ("n_persons = 1000\n", ""),
        ('slopes = "lognormal"', 'slopes = "normal"'),
        ("{ from = 0.5, to = 1.0, by = 0.05 }", "[0.3, 0.9]\nn_persons = [40, 200]"),
    )
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert len(summary) == 2 * 2 * 2 * 3 * 3 * 3
    assert (summary["n_replications"] == 3).all()
    assert "Spatial" in (tmp_path / "tables/flags_alpha_0.05.md").read_text("utf-8")


def test_guessing_lifts_each_subscales_share_of_right_answers():
    membership, chances = np.repeat(np.eye(2, dtype=bool), 2000, axis=1), np.array([0.0, 0.3])
    drawn = responses(np.random.default_rng(1), membership, np.eye(2), 2000, guessing=[0, 0.3])
    shares = drawn.reshape(2000, 2, -1).mean(axis=(0, 2))
    assert shares == pytest.approx(chances + (1 - chances) / 2, abs=0.015)


@shares_the_run
def test_guessing_is_a_factor_whose_level_0_draws_the_papers_data(quick, folder):
    grid = "{ from = 0.5, to = 1.0, by = 0.05 }", "[1.0]\nguessing = [0.0, 0.25]"
    percents = ["percent_low", "percent_ns", "percent_high"]
    ours = run(quick, 40, grid).summary[percents].sel(correlation=1.0).to_dataarray()
    papers = simstudy.open(folder).summary[percents].sel(correlation=1.0).to_dataarray()
    assert ours.sel(guessing=0.0, drop=True).equals(papers)
    assert not ours.sel(guessing=0.25, drop=True).equals(papers)


def test_a_folder_from_before_guessing_recomputes_nothing(quick, rerun):
    shutil.copytree(Path(__file__).parent / "from_0_1_0", quick, dirs_exist_ok=True)
    _, computed, said = rerun(simstudy.load("small.toml"), 3, seed=2020)
    assert computed == 0
    assert "Recomputing" not in said


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("to = 1.0", "to = 1.05", "correlation is 1.05"),
        ("[75, 60, 40, 40]", "[75, 60, 40]", "each of 4 subscales"),
        (str(ACT), "[0.5]", "6 pairs"),
        ("[0.05, 0.10]", "[5]", "alpha must be .* not 5"),
        ("n_persons = 1000", "n_persons = 0", "n_persons must be .* not 0"),
        ("n_persons =", "guessing = 25\nn_persons =", "guessing must be .* not 25"),
        ("n_persons =", "guessing = -0.1\nn_persons =", "guessing is -0.1"),
        ("n_persons =", "guessing = [0.2, 0]\nn_persons =", "one for each of 4"),
        ('slopes = "lognormal"', 'slopes = "gamma"', 'slopes is "gamma"'),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, 2, (old, new))


@pytest.mark.parametrize(("mean", "scale"), [(0.5, 1), (0.9, 1), (0.95, 0.751), (1, 0)])
def test_correlations_keep_their_mean_and_as_much_variation_as_they_can(mean, scale):
    matrix = shifted_correlations(4, mean, ACT)
    expected = mean + scale * (np.array(ACT) - np.mean(ACT))
    assert matrix[np.triu_indices(4, 1)] == pytest.approx(expected, abs=5e-5)
    assert square_root(matrix) @ square_root(matrix) == pytest.approx(matrix)
