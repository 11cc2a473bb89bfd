"""Scripts as people write them: in stages, with two studies, in a function, saving their tables."""

import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import simstudy
from simstudy.cli import main
from tests.publishing.studies import edit, snapshot, verify
from tests.publishing.test_archive import contents
from tests.support import write

pytestmark = pytest.mark.usefixtures("quick", "no_spare")

START = """
from __future__ import annotations
import simstudy
from simstudy import measures

def build(name, shift):
    study = simstudy.Study(name, grid={"n": [3, 5]}, seed=1)
    study.step(lambda rng, n: rng.normal(shift, size=n), name="draw")
    study.method(lambda draw: {"estimate": draw.mean()}, name="average")
    study.measure("bias", measures.bias(), truth=0)
    return study
"""
STAGES = """
study = build("first", 0)
results = study.run(10, out="first", workers=0)
notes = open("notes.txt", "w")
notes.write(str(results.table("bias")))
notes.close()
with open("more.txt", "w") as file:
    file.write(str(results))
results.table("bias").save("table1.tex")

PLACES = []
PLACES.append(-1)

@study.method
def largest(draw: NotDefined):
    notes = sorted(draw)
    return {"estimate": notes[PLACES[0]]}

results = study.run(20, out="first", workers=0)
if __name__ == "__main__":
    other = build("second", 1)
    print(other.run(10, out="second", workers=0))
"""


def execute(text, *arguments):
    """As `python script.py` does, but in this process."""
    script = write(Path("script.py").absolute(), text)
    with mock.patch.object(sys, "argv", [script.name, *arguments]):
        runpy.run_path(str(script), run_name="__main__")


def test_each_stage_and_study_of_a_script_is_found_and_nothing_is_written(here):
    execute(START + STAGES)
    before = snapshot(here)
    first, second = verify("first"), verify("second")
    assert (first.verdict, first.n_recomputed) == ("agrees", 80)
    assert (second.verdict, second.n_recomputed) == ("agrees", 20)
    assert snapshot(here) == before
    assert simstudy.archive("first", "a.zip").data == {}
    assert b"mv first packed\npython script.py\n" in contents("a.zip")["README.md"]
    assert list(simstudy.load("script.py")._declared.steps) == ["draw", "average"]

    edit("script.py", "append(-1)", "append(0)")
    assert [each.split(":")[0] for each in verify("first").differences] == ['"largest"']
    edit("script.py", 'build("second", 1)', 'build("third", 2)')
    with pytest.raises(simstudy.InputError, match='"third", but the folder holds the study "sec'):
        verify("second")


def test_two_runs_of_one_name_are_told_apart():
    runs = """
build("same", 0).run(5, out="pilot", workers=0)
build("same", 1).run(5, out="out", workers=0)
"""
    execute(START + runs)
    assert verify("pilot").verdict == verify("out").verdict == "agrees"


def test_a_changed_row_that_no_replication_used_shows_after_a_move(here, monkeypatch):
    study = """
    from pathlib import Path
    import pyarrow.parquet as pq
    import simstudy

    ROOT = Path(__file__).parents[1]
    study = simstudy.Study("rows", seed=1)
    study.step(lambda: pq.read_table(str(ROOT / "x.parquet"))["x"].to_numpy(), name="rows")
    study.method(lambda rng, rows: {"x": rng.normal(rows[0])}, name="first")
    """
    write(here / "a/code/s.py", study)
    pd.DataFrame({"x": [1.0, 2.0]}).to_parquet(here / "a/x.parquet")
    monkeypatch.chdir(here / "a")
    simstudy.load("code/s.py").run(5, out="out", workers=0)
    monkeypatch.chdir(shutil.copytree(here / "a", here / "b"))
    assert verify().verdict == "agrees"
    pd.DataFrame({"x": [1.0, 3.0]}).to_parquet("x.parquet")
    assert '"rows"' in verify().differences[0]


def test_a_study_that_only_main_builds():
    rest = """
def main():
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--count", type=int, default=5)
    build("inner", 0).run(parser.parse_args().count, out="out", workers=0)

if __name__ == "__main__":
    main()
"""
    execute(START + rest, "--count", "12")
    found = verify()
    assert (found.verdict, found.n_recomputed) == ("agrees", 24)
    edit("script.py", "default=5", "required=True")
    with pytest.raises(simstudy.InputError, match="exits before it runs a study"):
        verify()


def test_files_that_no_hook_sees_are_packed_and_missed(here, monkeypatch):
    study = """
    from pathlib import Path
    import pyarrow.parquet as pq
    import simstudy

    DATA = Path(__file__).parents[1] / "data"
    SHIFT = float((DATA / "shift.txt").read_text())
    LOG = "waves.log"
    open(LOG, "a").close()
    study = simstudy.Study("waves", grid={"wave": [1, 2]}, seed=1)

    @study.method
    def total(rng, wave):
        names = DATA / "raw" / "base.parquet", DATA / f"wave_{wave}.parquet"
        return {"x": SHIFT + rng.normal() + sum(pq.read_table(n)["x"][0].as_py() for n in names)}
    """
    write(here / "home/code/waves.py", study)
    write(here / "home/data/shift.txt", "1")
    (here / "home/data/raw").mkdir()
    used = ["raw/base.parquet", "wave_1.parquet", "wave_2.parquet"]
    for name in [*used, "private.parquet"]:
        pd.DataFrame({"x": [1.0]}).to_parquet(here / "home/data" / name)
    monkeypatch.chdir(here / "home/code")
    simstudy.load("waves.py").run(5, out="out", workers=0)
    packed = simstudy.archive("out", here / "a.zip", data=True)
    assert set(packed.data) == {f"study/data/{name}" for name in [*used, "shift.txt"]}

    shutil.unpack_archive(here / "a.zip", here / "away")
    monkeypatch.chdir(here / "away/study/code")
    shutil.rmtree(here / "home")
    assert verify().verdict == "agrees"
    Path("../data/shift.txt").unlink()
    assert "shift.txt, which is missing" in verify().obstacles[0]
    assert main(["verify", "out"]) == 3
