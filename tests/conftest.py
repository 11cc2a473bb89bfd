import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import simstudy
from tests.support import n_computed, write

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of other packages' answers, which cannot be shipped with the project."""
    if not (folder := os.environ.get("SIMSTUDY_REFERENCE")):
        pytest.skip("SIMSTUDY_REFERENCE is not set")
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
