import subprocess
import sys

import pytest

from tests.support import cli, write

SCRIPT = """
import atexit, gc, gzip, pathlib
from simstudy.exiting import hasten_exit

class Saving:
    def __init__(self):
        self.write = open
    def __del__(self):
        with self.write("left", "w") as file:
            file.write("kept")

n_frozen = gc.get_freeze_count()
atexit.register(lambda: print(gc.get_freeze_count() > n_frozen))
hasten_exit()
cycle = [{}]
cycle.append(cycle)
"""


def leaving(value, folder):
    """Whether a script that ends with this value in a cycle skips the collection."""
    command = [sys.executable, "-c", SCRIPT.format(value)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout.strip() == "True"


def test_the_collection_is_skipped_if_nothing_waits_for_it(tmp_path):
    assert leaving("open(gzip.__file__), (k for k in range(3))", tmp_path)


@pytest.mark.parametrize("value", ["open('left', 'w')", "gzip.open('left', 'w')"])
def test_the_collection_is_made_for_a_file_that_is_left_open(value, tmp_path):
    assert not leaving(value, tmp_path)


def test_an_object_that_saves_as_it_goes_still_does(tmp_path):
    assert not leaving("Saving()", tmp_path)
    assert (tmp_path / "left").read_text() == "kept"


def test_a_file_that_a_study_leaves_open_is_written(here):
    text = """
        import simstudy

        LOG = open("log.txt", "w")
        LOG.write("loaded")
        study = simstudy.Study("logging")

        @study.method
        def draw(rng):
            return {"x": rng.normal()}
    """
    cli("plan", write(here / "study.py", text), "--replications", 2)
    assert (here / "log.txt").read_text() == "loaded"
