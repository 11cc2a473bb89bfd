import sys

import pytest

from tests.engine.paced import plain_study


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The results of `paced.RUN`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("undisturbed"))
        patch.setattr(sys, "path", sys.path.copy())
        patch.setattr("simstudy.results.Results.report", lambda self, **_: [])
        return plain_study().run(1000, seed=1, out=folder / "out", workers=0)
