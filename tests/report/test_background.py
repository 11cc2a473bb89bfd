import os
import warnings

import pytest

from simstudy.report import background
from simstudy.report.background import in_background

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def forking(monkeypatch):
    """Other tests may have left threads, which these jobs do not need."""
    monkeypatch.setattr(background, "_can_fork", lambda: True)


def test_a_large_result_comes_from_another_process_which_is_then_gone():
    with in_background(lambda: (os.getpid(), bytes(10**6))) as result:
        pid, content = result()
    assert (pid != os.getpid(), len(content)) == (True, 10**6)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_job_whose_process_dies_is_done_here():
    here = os.getpid()
    with in_background(lambda: "done" if os.getpid() == here else os._exit(1)) as result:
        assert result() == "done"


def test_errors_and_warnings_reach_the_caller():
    with in_background(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()
    with (
        pytest.warns(UserWarning, match="glyph"),
        in_background(lambda: warnings.warn("no such glyph", stacklevel=1)) as result,
    ):
        result()
