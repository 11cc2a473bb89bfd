"""A change to a file that a study reads recomputes what rests on it, and nothing else."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, UnfinishedError
from simstudy.cli import main
from tests.support import assert_same, write

HEAD = """
import functools, importlib, os, runpy, sqlite3, subprocess, sys, tempfile, traceback
from pathlib import Path
import numpy as np, pandas as pd, xarray as xr
import simstudy

study = simstudy.Study("s", {"k": ["a", "b"]})
HERE, MEMO = Path(__file__).parent, {}

@functools.cache
def cached(name):
    return float(Path(name).read_text())

def remembered(name):
    if name not in MEMO:
        MEMO[name] = float(Path(name).read_text())
    return MEMO[name]

def shell(command):
    return float(subprocess.check_output(command, shell=isinstance(command, str)))
"""


def study_reading(expression):
    return f'{HEAD}\nstudy.method(lambda rng, k: {{"x": rng.random() + {expression}}}, name="m")'


def text(template):
    return lambda path, value: path.write_text(template.format(value))


def database(path, value):
    with closing(sqlite3.connect(path)) as connection:
        pd.DataFrame({"v": [value]}).to_sql("t", connection, if_exists="replace")


def floors(results):
    return np.floor(results.replications["x"]).mean("replication").to_numpy().ravel().tolist()


WAYS = {
    "txt": ('np.loadtxt(f"{k}.txt")', text("{}")),
    "csv": ('pd.read_csv(HERE / f"{k}.csv").v[0]', text("v\n{}")),
    "npy": ('np.load(f"{k}.npy", mmap_mode="r")[0]', lambda path, v: np.save(path, [v])),
    "nc": (
        'xr.load_dataarray(f"{k}.nc").item()',
        lambda path, value: xr.DataArray(value).to_netcdf(path, engine="h5netcdf"),
    ),
    "db": ('sqlite3.connect(f"{k}.db").execute("select v from t").fetchone()[0]', database),
    "sh": ('shell(["sh", f"{k}.sh"])', text("echo {}")),
    "in": ('shell(f"cat <{k}.in")', text("{}")),
    "script": ('runpy.run_path(f"{k}.script")["v"]', text("v = {}")),
    "py": ("importlib.import_module(k).v", text("v = {}")),
    "cached": ('cached(f"{k}.cached")', text("{}")),
}


@pytest.mark.parametrize("suffix", WAYS)
def test_a_changed_file_recomputes_the_cells_that_read_it(rerun, quick, suffix):
    expression, save = WAYS[suffix]
    study = study_reading(expression)
    save(quick / f"a.{suffix}", 1), save(quick / f"b.{suffix}", 2)
    rerun(study, 6)
    assert rerun(study, 6)[1] == 0
    original = (quick / f"b.{suffix}").read_bytes()
    save(quick / f"b.{suffix}", 3)
    results, computed, said = rerun(study, 8)
    assert (floors(results), computed) == ([1, 3], 2 + 8)
    assert f'Recomputing "m" in 1 of 2 cells: b.{suffix} changed' in said
    assert floors(simstudy.open("out")) == [1, 3]
    (quick / f"b.{suffix}").write_bytes(original)
    results, computed, _ = rerun(study, 6)
    assert (floors(results), computed) == ([1, 2], 0)


@pytest.mark.parametrize("reader", ["cached", "remembered"])
@pytest.mark.parametrize("workers", [0, None])
def test_a_file_that_only_the_first_call_opens(rerun, quick, reader, workers):
    study = study_reading(f'{reader}("v.txt")')
    for value in (1, 2, 1, 3):
        write(quick / "v.txt", str(value))
        assert floors(rerun(study, workers=workers)[0]) == [value, value]


@pytest.mark.parametrize("reader", ["cached", "remembered"])
def test_a_cached_file_counts_where_no_replay_would_differ(rerun, quick, reader):
    study = HEAD + "".join(
        f'study.method(lambda rng, k: {{"x": rng.normal() > {reader}("{file}")}}, name="{name}")\n'
        for name, file in {"m": "v.txt", "n": "v.txt", "other": "w.txt"}.items()
    )
    write(quick / "v.txt", "1.96"), write(quick / "w.txt", "1")
    rerun(study, workers=None)
    write(quick / "v.txt", "2")
    assert rerun(study, workers=None)[1] == 4 * 20


SCRATCH = """
import time

@study.method
def m(rng, k):
    WRITE
    time.sleep(0.005)
    return {"x": float(Path("scratch.txt").read_text())}
"""


@pytest.mark.parametrize(
    "line",
    [
        'Path("scratch.txt").write_text(str(rng.random()))',
        'subprocess.run(f"echo {rng.random()} > scratch.txt", shell=True)',
    ],
)
def test_workers_never_share_a_scratch_file(rerun, monkeypatch, line):
    monkeypatch.setattr("simstudy.engine.pools.workers.available_cpus", lambda: 2)
    study = HEAD + SCRATCH.replace("WRITE", line)
    alone = rerun(study, 10, out="alone")[0]
    results, _, said = rerun(study, 10, workers=None)
    assert "Starting again, with one" in said
    assert_same(results, alone)


def test_workers_that_were_asked_for_and_share_a_scratch_file_stop_the_run(rerun):
    study = HEAD + SCRATCH.replace("WRITE", 'Path("scratch.txt").write_text(str(rng.random()))')
    with pytest.raises(InputError, match=r"writes scratch\.txt and reads it back"):
        rerun(study, 4000, out="two", workers=2)
    assert simstudy.open("two").summary["n_done"].sum() == 0


def test_a_file_read_by_a_step_that_is_computed_once(rerun, quick):
    study = f"""{HEAD}
study.step(lambda: np.loadtxt("v.txt"), name="v")
study.method(lambda rng, k, v: {{"x": v}}, name="m")
study.method(lambda rng: {{"x": 0}}, name="other")
"""
    for value, expected in [(1, 60), (2, 40)]:
        write(quick / "v.txt", str(value))
        results, computed, _ = rerun(study)
        assert (floors(results), computed) == ([value, 0, value, 0], expected)


WRITING = """
@study.method
def m(rng, k, log=HERE / "named.log"):
    x = rng.random()
    for name in (log, "plain.log"):
        with open(name, "a") as file:
            print(x, traceback.format_stack(limit=1), file=file)
    subprocess.run(f"echo {x} >> child.log; echo {x} > child.txt", shell=True)
    pd.DataFrame({"x": [x]}).to_parquet("scratch.parquet")
    with tempfile.NamedTemporaryFile("w") as scratch:
        print(x, file=scratch, flush=True)
        back = shell(["cat", scratch.name])
    size = len(Path("scratch.parquet").read_bytes())
    return {"x": back + float(Path("child.txt").read_text()) + bool(size)}
"""


def test_what_a_study_writes_is_no_input(rerun, quick):
    rerun(HEAD + WRITING, 5)
    assert rerun(HEAD + "# A comment.\n" + WRITING, 6)[1] == 2
    assert rerun(HEAD + WRITING, 6, out="second")[1] == 12
    for name in ("named.log", "plain.log", "child.log"):
        (quick / name).unlink()
    assert rerun(HEAD + WRITING, 6)[1] == rerun(HEAD + WRITING, 6, out="second")[1] == 0
    assert simstudy.open("out").provenance[-1]["files"] == {}


def test_keep_accepts_a_harmless_change_to_a_file_and_no_other(rerun, quick):
    study = study_reading('np.loadtxt("v.txt")')
    write(quick / "v.txt", "1")
    rerun(study)
    write(quick / "v.txt", "# One.\n1")
    _, computed, said = rerun(study, keep=True)
    assert computed == 0
    assert "v.txt changed, but 40 replications were replayed" in said
    assert main(["clean", "out"]) == 0
    assert rerun(study, 21)[1] == 2
    write(quick / "v.txt", "2")
    with pytest.raises(InputError, match=r"cannot be kept: v\.txt changed"):
        rerun(study, keep=True)
    assert rerun(study)[1] == 40


def test_a_broken_file_costs_no_stored_work(rerun, quick):
    study = study_reading('np.loadtxt("v.txt")')
    write(quick / "v.txt", "1")
    rerun(study)
    write(quick / "v.txt", "one")
    with pytest.raises(InputError, match="failed in every one"):
        rerun(study)
    (quick / "v.txt").unlink()
    with pytest.raises(InputError, match="not found"):
        rerun(study)
    write(quick / "v.txt", "1")
    assert rerun(study)[1] == 0


def test_a_file_that_changes_during_a_run_is_never_pooled(rerun, quick, monkeypatch):
    from simstudy.runner import Runner

    study = study_reading('np.loadtxt("v.txt")')
    write(quick / "v.txt", "1")
    with monkeypatch.context() as patch:
        publish = Runner.publish

        def edit_after_the_pilot(runner):
            publish(runner)
            if runner.ledger.n_computed:
                write(quick / "v.txt", "20")

        patch.setattr(Runner, "publish", edit_after_the_pilot)
        with pytest.raises(UnfinishedError, match=r"v\.txt has changed during the run"):
            rerun(study)
    assert floors(rerun(study)[0]) == [20, 20]


def test_shards_that_read_different_versions_are_not_pooled(rerun, quick):
    study = study_reading('np.loadtxt("v.txt")')
    for number in (1, 2):
        write(quick / "v.txt", str(number))
        rerun(study, out=f"part{number}", shard=f"{number}/2")
    assert main(["merge", "part1", "part2", "--out", "out"]) == 3
    results, computed, _ = rerun(study)
    assert (floors(results), computed) == ([2, 2], 20)


def test_a_copy_of_a_project_follows_its_own_files(rerun, quick, monkeypatch):
    write(quick / "a" / "data" / "v.txt", "1")
    write(quick / "a" / "code" / "s.py", study_reading('np.loadtxt("data/v.txt")'))
    monkeypatch.chdir(quick / "a")
    rerun(simstudy.load("code/s.py"))
    shutil.copytree(quick / "a", quick / "b")
    monkeypatch.chdir(quick / "b")
    assert rerun(simstudy.load("code/s.py"))[1] == 0
    write(quick / "b" / "data" / "v.txt", "2")
    assert floors(rerun(simstudy.load("code/s.py"))[0]) == [2, 2]


def test_report_with_a_study_refuses_results_that_are_not_its_own(rerun, quick, capsys):
    study = study_reading('np.loadtxt("v.txt")')
    write(quick / "v.txt", "1")
    rerun(study)
    report = ["report", "out", "--study", "edited.py"]
    write(quick / "edited.py", study + "\nstudy.measure('mean', simstudy.measures.mean('x'))")
    assert main(report) == 0
    write(quick / "v.txt", "2")
    assert main(report) == 2
    assert "v.txt changed" in capsys.readouterr().err
    (
        write(quick / "v.txt", "1"),
        write(quick / "edited.py", study.replace("random() +", "random() -")),
    )
    assert main(report) == 2
    assert "not this study's" in capsys.readouterr().err


PATHS = """
    import os
    from pathlib import Path
    import numpy as np
    import simstudy

    HERE = Path(__file__).parent
    study = simstudy.Study("s", constants={"path": PATH})

    @study.method
    def m(rng, path):
        path = Path(path)
        return {"x": rng.normal(np.loadtxt(path / "v.txt" if path.is_dir() else path))}
"""


def with_path(file, path):
    write(Path(file), PATHS.replace("PATH", path))
    return simstudy.load(file)


def test_how_paths_are_typed_changes_no_draw(rerun, quick, monkeypatch):
    write(quick / "p" / "data" / "v.txt", "1")
    (quick / "link").symlink_to(quick / "p")
    monkeypatch.chdir(quick / "p")
    rerun(with_path("s.py", '"data/v.txt"'), out=quick / "out")
    for number, (folder, file, path) in enumerate([
        ("p", "s.py", '"./data/../data/v.txt"'),
        ("p", "../p/s.py", 'HERE.resolve() / "data" / "v.txt"'),
        ("p/data", "../s.py", '"v.txt"'),
        (".", "p/s.py", '"p/data/v.txt"'),
        (".", "link/s.py", 'os.path.abspath("p/data/v.txt")'),
    ]):  # fmt: skip
        monkeypatch.chdir(quick / folder)
        assert rerun(with_path(file, path), out=quick / "out")[1] == 0
        assert_same(quick / "out", rerun(with_path(file, path), out=quick / str(number))[0])


@pytest.mark.parametrize("ending", ["", "/v.txt"])
def test_where_a_file_or_its_folder_lies_changes_no_draw(rerun, quick, ending):
    for site, value in {"a": 1, "b": 1, "c": 2}.items():
        write(quick / site / "v.txt", str(value))
    studies = [with_path("p/s.py", repr(f"{quick / site}{ending}")) for site in "abc"]
    first = rerun(studies[0])[0].replications["x"].load()
    assert_same("out", rerun(studies[1], out="fresh")[0])
    assert rerun(studies[1])[1] == 0
    xr.testing.assert_allclose(rerun(studies[2])[0].replications["x"].load(), first + 1)


def test_two_files_of_one_name_are_two_levels(rerun, quick):
    paths = [write(quick / str(value) / "v.txt", str(value)) for value in (1, 2)]
    study = simstudy.Study("s", {"path": paths})
    study.step(lambda path: np.loadtxt(path), name="v")
    study.method(lambda rng, v: {"x": v + rng.random()}, name="m")
    assert floors(rerun(study)[0]) == [1, 2]


def test_a_module_that_was_imported_late_is_forgotten_afterwards(rerun, quick):
    write(quick / "a.py", "v = 1"), write(quick / "b.py", "v = 1")
    rerun(study_reading("importlib.import_module(k).v"))
    assert "a" not in sys.modules
