"""Simulated files in users' layouts give the estimates that were computed for their plain form."""

from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy.cli import main

CASES = Path(__file__).parent / "cases"
WORDS = ["Not at all", "Several days", "More than half the days", "Nearly every day"]


def assert_printed(capsys, arguments, consistency=None, positive=None):
    assert main(["consistency", *map(str, arguments), "--n-draws", "2"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for index, value in (("Consistency", consistency), ("Screened positive", positive)):
        assert value is None or any(line.startswith(f"{index} {value}") for line in lines)


@pytest.fixture(autouse=True)
def nothing_saved(monkeypatch, here):
    """Drawing the figures would take most of the time."""
    monkeypatch.setattr(
        "simstudy.applied.consistency.analysis.ConsistencyAnalysis.save", lambda *_: None
    )


@pytest.mark.parametrize(
    ("file", "options", "consistency", "positive"),
    [
        ("location_steps.csv", "--cut 6 --parameters", ".874", ".778"),
        ("mirt_mixed.csv", "--cut 10 --model grm --parameters", ".838", ".248"),
        ("half_reversed.csv", "--cut 6 --reverse s1 s3 s5 s7 s9 --model grm", None, ".138"),
        ("redcap.csv", "--cut 10 --model grm", ".833", ".356"),
    ],
)
@pytest.mark.usefixtures("no_intervals")
def test_files_as_they_were_saved(capsys, file, options, consistency, positive):
    assert_printed(capsys, [*options.split(), CASES / file], consistency, positive)


def test_counts_give_what_a_row_for_each_person_gives():
    table = pd.read_csv(CASES / "counts.csv")
    people = table.loc[table.index.repeat(table["Freq"])].drop(columns="Freq")
    counted, listed = (
        simstudy.analyse_consistency(data, cut=4, model="rasch", n_draws=2, weights=weights)
        for data, weights in ((table, "Freq"), (people, None))
    )
    pd.testing.assert_frame_equal(counted.marginal, listed.marginal)
    assert counted.marginal["consistency"][0] == pytest.approx(0.768, abs=0.001)  # from mirt


@pytest.mark.usefixtures("no_intervals")
def test_words_in_a_long_file_with_spaces_in_another_encoding(capsys):
    wide = pd.read_csv(CASES / "redcap.csv").drop(columns="phq9_complete")
    long = wide.melt("record_id", var_name="вопрос", value_name="ответ")
    long["ответ"] = long["ответ"].map(WORDS.__getitem__)
    long.to_csv("long.txt", sep=" ", index=False, encoding="cp1251")
    labels = [f"{word}={score}" for score, word in enumerate(WORDS)]
    options = ["--encoding", "cp1251", "--long", "вопрос", "ответ", "--labels", *labels]
    assert_printed(capsys, ["long.txt", "--cut", 10, *options], ".833", ".356")
