"""Folders that the first release wrote open whole, and go on with the same draws."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import simstudy
from simstudy import InputError
from tests.support import write


@pytest.fixture(autouse=True)
def project(quick):
    shutil.copytree(Path(__file__).parent / "released", quick, dirs_exist_ok=True)


@pytest.mark.parametrize("workers", [0, None])
def test_an_unchanged_study_recomputes_nothing(rerun, workers):
    before = simstudy.open("out").replications.load()
    assert simstudy.open("out", simstudy.load("habits.py")).finished
    results, computed, said = rerun(simstudy.load("habits.py"), 12, seed=7, workers=workers)
    assert computed == 0
    assert "Recomputing" not in said
    xr.testing.assert_identical(results.replications.load(), before)
    assert rerun(simstudy.load("habits.py"), 13, seed=7, workers=workers)[1] == 2 * 5 + 1


def test_a_folder_that_was_run_once_can_move_to_another_kind_of_cpu(rerun, monkeypatch):
    study = simstudy.load("habits.py")
    rerun(study, 12, seed=7)
    monkeypatch.setattr("simstudy.cpu.kind_of_cpu", lambda _: "Linux x86_64 other")
    monkeypatch.setattr("simstudy.engine.pools.workers.Workers.can_send", lambda _: False)
    monkeypatch.setattr("simstudy.design.streams._word", lambda number: b"other draws")
    _, computed, said = rerun(study, 12, seed=7)
    assert computed == 0
    assert "another kind of CPU" in said


def test_a_correct_study_keeps_its_draws(rerun):
    methods = {"method": ["plain", "exact", "numerics", "reseeded", "timed"]}
    old = simstudy.open("out").replications["x"].sel(methods).load()
    new = rerun(simstudy.load("habits.py"), 12, seed=7, out="fresh")[0].replications["x"]
    xr.testing.assert_allclose(new.sel(methods).load(), old, rtol=1e-12)


def test_an_edit_made_along_with_the_upgrade_is_seen(rerun, quick):
    text = (quick / "habits.py").read_text()
    write(quick / "habits.py", text.replace("np.median(data)", "min(np.median(data), 99)"))
    write(quick / "data" / "values.txt", "5")
    said = rerun(simstudy.load("habits.py"), 12, seed=7)[2]
    assert 'Recomputing "timed"' in said
    assert 'Recomputing "from_files"' in said
    assert 'Recomputing "reseeded"' not in said


def test_results_that_were_wrong_are_not_extended(rerun):
    study = simstudy.load("repeating.py")
    try:
        # With another SciPy, the distribution's fingerprint differs and its rows are recomputed.
        results, computed, _ = rerun(study, 20, seed=7, out="repeated")
    except InputError as error:
        assert "copy of the global generator" in str(error)
        results, computed, _ = rerun(study, 20, seed=7, out="repeated", redo="all")
    assert computed == 20
    assert len(set(results.replications["x"].to_numpy().ravel())) == 20
