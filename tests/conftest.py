import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import simstudy
from tests.support import n_computed, write

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    """CI has all that the tests need, so there a skip is a test that was lost."""
    if os.environ.get("SIMSTUDY_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"SIMSTUDY_NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def reference():
    """The folder of other packages' answers, which cannot be shipped with the project."""
    if not (folder := os.environ.get("SIMSTUDY_REFERENCE")):
        pytest.skip("needs real data that cannot be shipped: SIMSTUDY_REFERENCE names their folder")
    return Path(folder)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder, and forget any module that is imported from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def quick(here, monkeypatch):
    """As `here`, and runs in this process skip their tables, figures and report."""
    monkeypatch.setattr("simstudy.results.Results.report", lambda self, **_: [])
    return here


@pytest.fixture
def rerun(quick, capsys):
    """Run a study, or a file's text; gives the results, the rows computed, and the messages."""

    def run(study, replications=20, **options):
        if isinstance(study, str):
            study = simstudy.load(write(quick / "edited.py", study))
        capsys.readouterr()
        results = study.run(replications, **{"seed": 1, "out": "out", "workers": 0} | options)
        said = capsys.readouterr().err
        return results, n_computed(said), said

    return run
