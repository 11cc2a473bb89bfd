import pytest


@pytest.fixture
def drawn():
    """For a test that looks at the figures, or at the band around the conditional curve."""


@pytest.fixture(autouse=True)
def _undrawn(request, monkeypatch):
    """Elsewhere those would take most of the time, so nothing is rendered and few curves drawn."""
    if "drawn" not in request.fixturenames:
        monkeypatch.setattr("simstudy.report.figures.style.save_figure", lambda *_: bytes(24))
        monkeypatch.setattr("simstudy.applied.consistency.uncertainty._CURVES_DRAWN", 2)
