import shutil
import sys

import pytest

from tests.publishing.studies import make_project
from tests.support import cli


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    make_project(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        cli("run", "means.py", "--out", "out", "--workers", "0")
    return folder


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("simstudy.report.outputs._draw", lambda *_: [])


@pytest.fixture
def project(finished_project, here, no_figures, monkeypatch):
    """A copy of a finished run with its study, as the working folder."""
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    shutil.copytree(finished_project, here, dirs_exist_ok=True)
    return here
