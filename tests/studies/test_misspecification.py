import re
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy.consistency import analytic_classes, conditional_consistency
from simstudy.studies import misspecification


def test_the_retest_agrees_with_the_exact_value_and_passing_testlets_lower_it():
    design = {"slopes": [2.0] * 6, "locations": [0.0] * 6, "steps": [0.0, 1.0]}

    def truth(**testlets):
        screener = misspecification.screener(**design, **testlets)
        return misspecification.true_consistency(screener, "skewed", 4, 200_000)

    theta = (stats.gamma.ppf((np.arange(4000) + 0.5) / 4000, 2) - 2) / 2**0.5
    classes = analytic_classes(misspecification.screener(**design).items, theta, 4)
    exact = conditional_consistency(classes).mean()
    assert truth() == pytest.approx(exact, abs=0.003)
    assert truth(passing_sd=0.6) + 0.02 < min(exact, truth(lasting_sd=0.6))


def test_the_bundled_design_runs(tmp_path):
    text = (files("simstudy.conditions") / "misspecification.toml").read_text("utf-8")
    text = text.replace("2_000_000", "50_000").replace("[250, 1000]", "[600]")
    (tmp_path / "design.toml").write_text(re.sub(r".*(% |lasting t|weak).*", "", text), "utf-8")
    simstudy.load(tmp_path / "design.toml").run(2, out=tmp_path, workers=0)
    summary = pd.read_csv(tmp_path / "summary.csv").query("method == 'auto'")
    found = summary.pivot(index="measure", columns="scenario", values="value")
    found = found[["normal", "skewed", "passing testlets"]]
    assert found.loc[["flexible_rate", "warning_rate"]].values.tolist() == [[0, 1, 0], [0, 0, 1]]
    assert (found.loc["bias"].abs() > 0.02).tolist() == [False, False, True]
    assert "livingston_lewis" in (tmp_path / "tables" / "error.md").read_text("utf-8")
    others = pd.read_csv(tmp_path / "summary.csv").query("scenario == 'normal' & measure == 'bias'")
    assert len(others) == 6 and others["value"].abs().max() < 0.03
