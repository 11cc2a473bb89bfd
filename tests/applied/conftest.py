import numpy as np
import pytest

from simstudy.applied.consistency.uncertainty import SMOOTH, Uncertainty


@pytest.fixture
def drawn():
    """For a test that looks at the figures, or at the band around the conditional curve."""


@pytest.fixture(autouse=True)
def _undrawn(request, monkeypatch):
    """Elsewhere those would take most of the time, so nothing is rendered and few curves drawn."""
    if "drawn" not in request.fixturenames:
        monkeypatch.setattr("simstudy.report.figures.style.save_figure", lambda *_: bytes(24))
        monkeypatch.setattr("simstudy.applied.consistency.uncertainty._CURVES_DRAWN", 2)


@pytest.fixture
def no_intervals(monkeypatch):
    """The model's intervals are left blank, which halves the time of a consistency analysis."""

    def blank(model, cuts):
        unknown = np.full((3, 2 * len(model.groups) - 1, len(SMOOTH)), np.nan)
        return dict.fromkeys(model.calibrations, Uncertainty(*unknown))

    monkeypatch.setattr("simstudy.applied.consistency.estimates.uncertainty_of", blank)
