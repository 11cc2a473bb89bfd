"""Extending and editing a study that has results."""

import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, measures
from simstudy.cli import main
from simstudy.store.store import Store
from tests.support import assert_same, cli, mean_study, write

pytestmark = pytest.mark.usefixtures("quick")

STUDY = """
import simstudy
import shapes

study = simstudy.Study("edited", grid={"n": [3, 5]})

@study.step
def draw(rng, n):
    return rng.normal(size=n)

@study.method
def average(draw):
    return {"estimate": draw.mean()}

@study.method
def trimmed(draw):
    return {"estimate": shapes.trim(draw).mean()}
"""
SHAPES = "def trim(x):\n    return x.clip(-1, 1)\n"


@pytest.fixture
def run(quick, rerun):
    """As `rerun`, with the module `shapes` beside the study."""

    def go(study=STUDY, replications=20, shapes=SHAPES, **options):
        write(quick / "shapes.py", shapes)
        sys.modules.pop("shapes", None)
        return rerun(study, replications, **options)

    return go


def test_fault_2_two_runs_equal_one(run):
    run(mean_study(), 37)
    results, computed, _ = run(mean_study(), 100)
    assert computed == 2 * 63
    assert_same(results, run(mean_study(), 100, out="once")[0])


def test_only_new_levels_and_methods_are_computed_and_new_measures_need_nothing(run):
    run(mean_study())
    study = mean_study({"n": [7, 3, 5]})
    assert run(study)[1] == 20
    study.method(lambda draw: {"estimate": np.median(draw)}, name="median")
    assert run(study)[1] == 60
    study.measure("bias", measures.bias(truth=0))
    results, computed, _ = run(study)
    assert computed == 0
    assert (results.summary["bias_n"] == 20).all()


def test_fault_1_asking_for_less_shows_only_that_and_deletes_nothing(run):
    run(mean_study())
    results, computed, _ = run(mean_study({"n": [5]}), 7)
    assert computed == 0
    assert dict(simstudy.open("out").replications.sizes) == {"n": 1, "method": 1, "replication": 7}
    assert results.summary["n_done"].item() == 7
    assert run(mean_study())[1] == 0


def test_another_seed_never_mixes(run):
    first = run(mean_study())[0].replications["estimate"].load()
    results, computed, _ = run(mean_study(), seed=2)
    assert computed == 40
    assert (results.replications["estimate"] != first).all()
    assert run(mean_study())[1] == 0


def test_an_edit_recomputes_what_it_affects_and_undoing_it_finds_the_old(run):
    before = run()[0].replications.load()
    assert run(STUDY.replace("@study.method", "# Comment.\n@study.method"))[1] == 0
    _, computed, said = run(shapes=SHAPES.replace("-1, 1", "-2, 2"))
    assert computed == 40
    assert 'Recomputing "trimmed": trim changed' in said
    assert "average" not in said
    assert run(STUDY.replace("size=n", "1, size=n"))[1] == 80
    results, computed, _ = run()
    assert computed == 0
    xr.testing.assert_identical(results.replications.load(), before)


def test_clean_removes_only_what_the_present_code_cannot_use(run):
    run(STUDY.replace("[3, 5]", "[3, 5, 7]"))
    edited = SHAPES.replace("-1, 1", "-2, 2")
    run(shapes=edited)
    assert main(["clean", "out"]) == 0
    assert run(STUDY.replace("[3, 5]", "[3, 5, 7]"), shapes=edited)[1] == 20
    assert run()[1] == 40


def test_a_files_content_counts(run, quick):
    study = simstudy.Study("s", {"bank": ["a.txt", "b.txt"]})
    study.method(lambda rng, bank: {"x": np.loadtxt(bank)}, name="m")
    write(quick / "a.txt", "1"), write(quick / "b.txt", "2")
    run(study)
    write(quick / "b.txt", "3")
    results, computed, said = run(study)
    assert computed == 20
    assert re.search(r'Recomputing "m" in 1 of 2 cells: \S*b.txt changed', said)
    assert results.replications["x"].mean("replication").to_numpy().tolist() == [[1], [3]]


def test_keep_serves_the_reviewers_request(run):
    before = run()[0].replications["estimate"].load()
    wider = (
        STUDY.replace("[3, 5]}", '[3, 5], "sd": [1, 2]}')
        .replace("(rng, n)", "(rng, n, sd=1)")
        .replace("size=n", "scale=sd, size=n")
    )
    results, computed, _ = run(wider, keep=True)
    assert computed == 80
    xr.testing.assert_equal(results.replications["estimate"].sel(sd=1, drop=True), before)
    assert {method for method, *_ in results.provenance[-1]["kept"]} == {"average", "trimmed"}
    assert main(["clean", "out"]) == 0
    assert run(wider.replace("draw.mean()", "draw.mean() + 0"), keep=True)[1] == 0
    assert_same("out", run(wider, out="fresh")[0])


def test_keep_accepts_only_the_conditions_that_were_asked_for(run):
    run()
    changed = STUDY.replace("draw.mean()", "draw.mean() + (len(draw) == 5)")
    assert run(changed.replace("[3, 5]", "[3]"), keep=True)[1] == 0
    assert run(changed)[1] == 20


def test_clean_leaves_other_seeds_and_methods(run):
    run()
    run(STUDY.partition("@study.method\ndef trimmed")[0], seed=2)
    assert main(["clean", "out"]) == 0
    assert run()[1] == 0


def test_a_project_can_be_moved(run, quick, monkeypatch):
    text = """
        from pathlib import Path
        import simstudy

        HERE = Path(__file__).parent
        study = simstudy.Study("s", constants={"file": HERE / "mu.txt"})

        @study.method
        def m(rng, file):
            return {"x": rng.normal(float(file.read_text()), HERE.is_dir())}
    """
    write(quick / "a" / "mu.txt", "1")
    monkeypatch.chdir(quick / "a")
    run(simstudy.load(write(quick / "a" / "s.py", text)))
    shutil.copytree(quick / "a", quick / "b")
    monkeypatch.chdir(quick / "b")
    assert Store(Path("out")).read_manifest().file == str(quick / "b" / "s.py")
    assert run(simstudy.load("s.py"))[1] == 0
    assert_same("out", run(simstudy.load("s.py"), out="fresh")[0])


def test_a_settings_array_type_and_a_file_inside_an_object_count(run, quick):
    def make(weights):
        bank = SimpleNamespace(path=Path("bank.txt"))
        study = simstudy.Study("s", constants={"weights": weights, "bank": bank})
        study.method(lambda weights, bank: {"x": np.sum(weights * 2)}, name="m")
        return study

    write(quick / "bank.txt", "1")
    versions = [[200], np.array([200]), np.array([200], np.uint8), np.array([200])]
    assert [run(make(each))[1] for each in versions] == [1, 1, 1, 0]
    write(quick / "bank.txt", "2")
    assert run(make([200]))[1] == 1


def test_keep_refuses_a_change_that_matters_in_one_condition(run):
    run()
    changed = STUDY.replace("draw.mean()", "draw.mean() + (len(draw) == 5) * 1e-5")
    with pytest.raises(InputError, match=r'"average" cannot be kept.*"estimate" differs.*n=5'):
        run(changed, keep=True)
    assert run(changed)[1] == 40


def test_redo_and_retry_supersede(run, monkeypatch):
    text = "import os\n" + STUDY.replace(
        "draw.mean()", 'float(os.environ["OUTSIDE"]) if draw[0] > 0 and len(draw) == 5 else 0.0'
    )
    monkeypatch.setenv("OUTSIDE", "broken")
    n_failed = len(run(text)[0].failures)
    monkeypatch.setenv("OUTSIDE", "1")
    assert run(text)[1] == 0
    results, computed, _ = run(text, retry_failed=True)
    assert computed == n_failed > 0
    assert results.failures.empty
    monkeypatch.setenv("OUTSIDE", "2")
    results, computed, said = run(text, redo="n=5, method=average")
    assert computed == 20
    n_changed = int((results.replications["estimate"].sel({"method": "average"}) == 2).sum())
    assert f'Redone "average": {n_changed} of 20 replications differ' in said
    top = (
        simstudy.open("out").replications["estimate"].sel({"method": "average"}).max("replication")
    )
    assert top.to_numpy().tolist() == [0, 2]
    assert results.provenance[-1]["options"]["redo"] == "n=5, method=average"


def test_fault_9_a_function_as_a_level_is_found_by_a_new_process(run, quick):
    text = """
        import numpy as np
        import simstudy
        from scipy import stats

        shapes = {"normal": stats.norm(), "skewed": stats.gamma(2)}
        study = simstudy.Study("s", {"f": [np.mean, lambda x: x.max()], "shape": shapes})

        @study.method
        def m(rng, f, shape):
            return {"x": f(shape.rvs(3, random_state=rng))}
    """
    cli("run", write(quick / "edited.py", text), "--out", "out", "--seed", 1, "--replications", 20)
    assert run(text)[1] == 0
    assert run(text.replace("gamma(2)", "gamma(3)"))[1] == 40


def test_new_library_versions_are_tested_by_replaying(run, quick):
    def with_library(version, factor, **options):
        code = f"__version__ = '{version}'\ndef scale(x):\n    return {factor} * x\n"
        write(quick / "site-packages" / "scaling.py", code)
        sys.modules.pop("scaling", None)
        return run(
            "import scaling\n" + STUDY.replace("draw.mean()", "scaling.scale(draw[0])"), **options
        )

    sys.path.insert(0, str(quick / "site-packages"))
    with_library("1.0", 2)
    _, computed, said = with_library("1.1", 2 + 1e-14)
    assert computed == 0
    assert "scaling 1.0 to 1.1" in said
    assert "scaling" not in with_library("1.1", 2)[2]
    with pytest.raises(InputError, match=r"1\.0 to 2\.0.*--redo"):
        with_library("2.0", 3)
    assert with_library("2.0", 3, redo="method=average")[1] == 40
