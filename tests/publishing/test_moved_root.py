import shutil
from pathlib import Path

import pytest

import simstudy
from tests.publishing.studies import edit, verify
from tests.support import write

STUDY = """
from pathlib import Path
import simstudy

ROOT = Path(__file__).resolve().parents[1]
study = simstudy.Study("shifted", grid={"n": [2]}, seed=1)

@study.method
def draw(rng, n):
    return {"x": n * rng.normal() + float((ROOT / "shift.txt").read_text())}
"""


@pytest.fixture
def moved(quick, here, monkeypatch):
    """The working folder is a copy of a project, under another name."""
    write(here / "thesis/code/shifted.py", STUDY)
    write(here / "thesis/shift.txt", "1")
    monkeypatch.chdir(here / "thesis")
    simstudy.load("code/shifted.py").run(5, out="out", workers=0)
    monkeypatch.chdir(shutil.copytree(here / "thesis", here / "study"))


def test_a_project_under_another_name_is_not_edited(moved):
    found = verify()
    assert found.verdict == "agrees"
    assert "Edited" not in repr(found)
    assert simstudy.load("code/shifted.py").run(5, out="out", workers=0).finished


def test_a_data_file_is_named_from_the_working_folder(moved, monkeypatch):
    write(Path("shift.txt"), "2")
    assert "Since the run, shift.txt changed." in repr(verify())
    Path("shift.txt").unlink()
    assert "needs shift.txt, which" in repr(verify())
    monkeypatch.chdir("..")
    assert f"needs {Path('study/shift.txt')}, which" in repr(verify("study/out"))


def test_a_path_counts_among_the_edits_only_if_it_was_typed_anew(moved):
    edit("code/shifted.py", "n * rng", "2 * n * rng")
    assert "Since the run, draw changed." in repr(verify())
    edit("code/shifted.py", "parents[1]", "parents[1] / 'code' / '..'")
    assert "Since the run, ROOT, draw changed." in repr(verify())
