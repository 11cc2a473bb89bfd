"""The saved summary is used only while the files that its measures read are as they were."""

from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from tests.support import write

STUDY = """
import simstudy
from pathlib import Path

study = simstudy.Study("reads", replications=4, seed=1)
study.method(lambda rng: {"x": 0 * rng.random()}, name="zero")
study.measure("error", lambda x: x.mean() - float(Path("truth.txt").read_text()))
"""


@pytest.fixture
def run(here, monkeypatch):
    monkeypatch.setattr("simstudy.report.outputs._draw", lambda *_: [])
    path = write(here / "reads.py", STUDY)

    def run(truth):
        write(here / "truth.txt", str(truth))
        simstudy.load(path).run(workers=0, out="out")
        return pd.read_csv("out/summary.csv")["value"].item()

    return run


def test_an_edit_to_a_file_that_a_measure_reads_counts(run):
    assert run(1) == -1
    simstudy.open("out").report()  # It writes the saved summary again, and reads no file.
    assert run(2) == -2
    write(Path("truth.txt"), "3")
    with pytest.raises(InputError, match="out of date"):
        simstudy.open("out").report()
    Path("truth.txt").unlink()  # As in a folder that was sent to someone else.
    assert simstudy.open("out").summary["error"].item() == -2


def test_an_archive_lists_that_file(run):
    run(1)
    assert "truth.txt" in str(simstudy.archive("out", "a.zip"))
