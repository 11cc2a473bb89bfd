"""The studies that show the defaults of the DIF tests and of `subscores`, at a small size."""

import re

import pandas as pd

import simstudy
from simstudy.loading import bundled


def run(name, folder, replications, **settings):
    text = bundled()[name].read_text(encoding="utf-8")
    for setting, value in settings.items():
        text = re.sub(rf"(?m)^{setting} = .*$", f"{setting} = {value}", text)
    text = re.sub(r'.*level = "(like the rest|guessed|flatter and distinct)".*', "", text)
    (folder / "design.toml").write_text(text, encoding="utf-8")
    simstudy.load(folder / "design.toml").run(replications, out=folder, workers=0)
    assert (folder / "tables" / "flags.md").is_file()
    return pd.read_csv(folder / "summary.csv")


def test_purification_spares_fair_items(tmp_path):
    found = run("dif", tmp_path, 3, share_biased=[0.4], n_per_group=[2000])
    found = found.pivot(index="method", columns="measure", values="value")
    assert found["error_rate"]["one-pass"] > 0.7 and found["error_rate"]["purified"] <= 0.05
    assert found["power"]["purified"] == 1


def test_a_model_that_fits_removes_false_flags_only(tmp_path):
    found = run("subscore_misfit", tmp_path, 2, n_persons=500)
    flagged = found.query("measure == 'flagged'").set_index(["method", "scenario"])["value"]
    assert flagged["auto", "flatter"] < 5 < flagged["rasch", "flatter"]
    assert flagged["auto", "distinct"] == flagged["rasch", "distinct"] > 25
