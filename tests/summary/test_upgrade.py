"""A folder in which simstudy 0.1.0 saved some right values and some wrong ones."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import simstudy
from simstudy import InputError
from simstudy.loading import load

HERE = Path(__file__).parent


@pytest.fixture
def old(here):
    return shutil.copytree(HERE / "first_release", here / "old")


def test_without_the_study_it_gives_right_values_or_none(old):
    saved, results = xr.load_dataset(old / "summary.nc"), simstudy.open(old)
    with pytest.warns(UserWarning, match=r"\(overwritten, top_of_both\) need the study's code"):
        summary = results.summary
    for name in ("rate", "rate_n", "top", "top_mcse", "top_n"):
        xr.testing.assert_equal(summary[name], saved[name])
    assert saved["both"][0, 0] != saved["both"][0, 1]
    assert (summary["both"] == saved["both"][0, 1].item()).all()
    assert (summary["top_left_out"] == 20 - saved["top_n"]).all()
    assert not {"overwritten", "top_of_both"} & summary.keys()
    with pytest.raises(InputError, match="out of date"):
        results.report(force=False)


def test_saved_custom_values_do_not_outlive_their_rows(old):
    min((old / "store" / "segments").iterdir()).unlink()
    with pytest.warns(UserWarning, match="need the study's code"):
        assert "top" not in simstudy.open(old).summary


def test_with_the_study_its_outputs_are_mended(old):
    study = load(str(HERE / "first_release_study.py"))
    study.figure("none", "lines", "rate", select={"alpha": 9})  # saves drawing the defaults
    simstudy.open(old, study).report(force=False)
    saved = xr.load_dataset(old / "summary.nc")
    assert (saved["overwritten"] == saved["rate"]).all()
    assert (saved["top_of_both"] == saved["top"][0, 1].item()).all()
