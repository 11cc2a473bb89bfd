import shutil
import sys

import pytest

import simstudy
from simstudy.engine.schedule.dispatch import Dispatcher
from tests.publishing.studies import make_project


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", sys.path.copy())
        patch.delitem(sys.modules, "helper", raising=False)
        simstudy.load(make_project(folder)).run(out="out", workers=0)
        sys.modules.pop("helper", None)
    return folder


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("simstudy.report.outputs._draw", lambda *_: [])


@pytest.fixture
def no_spare(monkeypatch):
    """A replay that differs is confirmed in this process, and not in a new one."""
    monkeypatch.setattr(Dispatcher, "execute_afresh", Dispatcher.execute)


@pytest.fixture
def project(finished_project, here, monkeypatch):
    """A copy of a finished run with its study, as the working folder."""
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    shutil.copytree(finished_project, here, dirs_exist_ok=True)
    return here


@pytest.fixture
def store_alone(project):
    """The same without its summary, so that no output is made again."""
    for path in (project / "out").iterdir():
        if path.is_file():
            path.unlink()
    return project
