import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.applied.calibration.item_fit import ItemChecks
from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.applied.readers.responses import read_responses
from simstudy.consistency import Population
from simstudy.irt import Items, simulate_responses

NAMES = [f"q{number}" for number in range(1, 21)]
BANK = Items("2pl", a=np.tile([0.8, 1.2, 1.6, 2], 5), b=np.linspace(-1.5, 1.5, 20), names=NAMES)


def answers(items, n, mean=0.0, sd=1.0):
    rng = np.random.default_rng(1)
    return pd.DataFrame(simulate_responses(rng, items, rng.normal(mean, sd, n)), columns=NAMES)


def test_fit_writes_the_tables_and_names_the_worst_few(tmp_path):
    responses = answers(BANK.replace(a=np.tile([0.3, 1, 1, 2.5], 5)), 5000)
    responses["q3"] = responses["q2"].where(np.arange(5000) % 2 == 0, responses["q3"])
    fitted = simstudy.fit(responses, "rasch")
    fitted.save(tmp_path)
    table = pd.read_csv(tmp_path / "item_fit.csv")
    assert list(table)[:6] == ["item", "s_x2", "df", "p", "infit", "outfit"]
    assert (table["infit"][::4] > 1.1).all()
    assert (table["infit"][3::4] < 0.95).all()
    on_items, on_pairs = fitted.checks.findings
    assert on_items.count("(") == 5
    assert "more in item_fit.csv" in on_items
    assert "Q3: q2 and q3" in on_pairs
    assert len(pd.read_csv(tmp_path / "item_pairs.csv")) == 190
    assert on_pairs in (tmp_path / "report.html").read_text("utf-8")
    assert "Items that misfit" in str(fitted)


def test_data_that_fit_add_nothing_to_the_summary():
    checks = simstudy.fit(answers(BANK, 2000), "2pl").checks
    assert checks.findings == checks.notes == ()


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (1.2, 0.6)])
def test_a_bank_is_judged_on_its_items_whoever_takes_them(mean, sd):
    def checks(items):
        sample = Respondents.of(read_responses(answers(items, 20_000, mean, sd)))
        return ItemChecks.of_bank(sample, {EVERYONE: Population(BANK)})

    fitting = checks(BANK)
    assert fitting.findings == ()
    assert fitting.item_fit["p"].min() > 0.001
    assert fitting.item_fit["infit"].mean() == pytest.approx(1, abs=0.01)
    drifted = checks(BANK.replace(b=BANK.b[:, 0] + 0.6 * (np.arange(20) == 14)))
    assert drifted.item_fit.query("flagged")["item"].tolist() == ["q15"]
