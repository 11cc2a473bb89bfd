"""Shards from several kinds of CPU, and a file system that fails now and then."""

import errno
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import simstudy
from simstudy import InputError, cpu
from simstudy.atomic import replacing
from simstudy.cli import main
from simstudy.store import disk
from simstudy.store.store import Store
from tests.support import assert_same, mean_study, n_computed, write

pytestmark = pytest.mark.usefixtures("here")

STUDY = """
import os

import numpy as np

import simstudy

SLOPE = np.exp(0.3) * (1 + float(os.environ["ROUNDING"]))
study = simstudy.Study("mixed", {{"n": [3, 5]}}, constants={constants}, seed=1, replications=20)

@study.step
def truth():
    return SLOPE

@study.method
def average(rng, n{parameter}):
    return {{"estimate": rng.normal({mean}, size=n).mean()}}

study.measure("bias", simstudy.measures.bias("estimate"), truth="{truth}")
"""
IN_THE_CODE = STUDY.format(constants="{}", parameter="", mean="SLOPE", truth="truth")
A_SETTING = STUDY.format(constants='{"mu": SLOPE}', parameter=", mu", mean="mu", truth="mu")
MACHINES = {"old": 0.0, "new": 3e-16, "newer": 6e-16}


@pytest.fixture
def run_on(monkeypatch):
    def run(machine, text, out, *, rounding=None, **options):
        monkeypatch.setenv("ROUNDING", str(MACHINES[machine] if rounding is None else rounding))
        monkeypatch.setattr(cpu, "kind_of_cpu", lambda *_: machine)
        return simstudy.load(write(Path("mixed.py"), text)).run(out=out, workers=0, **options)

    return run


@pytest.fixture
def at_once(monkeypatch):
    """No run sees the rows or the record of another when it starts."""
    monkeypatch.setattr(Store, "open_for", lambda *_: None)


def test_shards_from_two_cpus_merge_and_the_report_says_so(run_on, capsys):
    run_on("old", IN_THE_CODE, "a", shard="1/2")
    run_on("new", IN_THE_CODE, "b", shard="2/2")
    assert main(["merge", "a", "b", "--out", "whole"]) == 0
    assert "mixed platforms (new; old)" in capsys.readouterr().out
    assert "mixed platforms (new; old)" in Path("whole/report.html").read_text(encoding="utf-8")
    alone = run_on("old", IN_THE_CODE, "alone")
    assert not alone.remarks
    merged = simstudy.open("whole").replications["estimate"]
    np.testing.assert_allclose(merged, alone.replications["estimate"], rtol=1e-12)
    for machine in MACHINES:
        capsys.readouterr()
        run_on(machine, IN_THE_CODE, "whole")
        assert n_computed(capsys.readouterr().err) == 0


@pytest.mark.usefixtures("at_once")
@pytest.mark.parametrize("text", [IN_THE_CODE, A_SETTING], ids=["in the code", "a setting"])
def test_shards_that_start_together_in_one_folder_finish_it(run_on, text):
    for number, machine in enumerate(MACHINES, 1):
        run_on(machine, text, "out", shard=f"{number}/3")
    merged = simstudy.merge(["out"], "out")
    assert merged.finished
    alone = run_on("old", text, "alone").replications["estimate"]
    np.testing.assert_allclose(merged.replications["estimate"], alone, rtol=1e-12)


@pytest.mark.parametrize(("machine", "rounding"), [("new", 1e-6), ("old", 3e-16)])
def test_an_edit_is_not_taken_for_another_cpu(run_on, machine, rounding):
    run_on("old", IN_THE_CODE, "a", shard="1/2")
    run_on(machine, IN_THE_CODE, "b", shard="2/2", rounding=rounding)
    with pytest.raises(InputError, match="other code"):
        simstudy.merge(["a", "b"], "whole")


def test_a_setting_with_other_draws_is_named_as_the_cause(run_on):
    run_on("old", A_SETTING, "a", shard="1/2")
    run_on("new", A_SETTING, "b", shard="2/2")
    with pytest.raises(InputError, match="differs in its last digits"):
        simstudy.merge(["a", "b"], "whole")


def test_redo_on_one_cpu_reaches_the_rows_of_all(run_on, capsys):
    run_on("old", IN_THE_CODE, "out", replications=40)
    run_on("new", IN_THE_CODE, "out", redo="all", replications=10)
    assert run_on("old", IN_THE_CODE, "out", replications=40).finished
    assert n_computed(capsys.readouterr().err.split("Keeping")[-1].split("See ")[-2]) == 60


def test_too_many_shards_are_refused_at_once():
    with pytest.raises(InputError, match="at most 100,000"):
        mean_study().run(5, seed=1, out="out", shard="1/1000000000")


@pytest.fixture
def stored(quick, monkeypatch):
    monkeypatch.setattr(disk, "PAUSES", (0.0,) * 4)
    mean_study().run(30, seed=1, out="out", workers=0)
    (segment,) = Path("out/store/segments").iterdir()
    return segment


def fail(monkeypatch, owner, name, times):
    real, left = getattr(owner, name), iter(range(times))

    def failing(*arguments, **options):
        if next(left, None) is not None:
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


READS = [(pq, "read_metadata"), (pq, "ParquetFile"), (disk, "file_digest"), (disk.os, "scandir")]


@pytest.mark.parametrize(("owner", "name"), READS, ids=[name for _, name in READS])
def test_a_passing_read_error_loses_nothing(stored, monkeypatch, rerun, owner, name):
    fail(monkeypatch, owner, name, times=2)
    results, computed, _ = rerun(mean_study(), 30)
    assert computed == 0
    assert stored.exists()
    assert_same(results, rerun(mean_study(), 30, out="fresh")[0])


@pytest.mark.parametrize(("owner", "name"), READS, ids=[name for _, name in READS])
def test_a_lasting_read_error_is_named_and_is_no_damage(stored, monkeypatch, rerun, owner, name):
    with monkeypatch.context() as patch:
        fail(patch, owner, name, times=1000)
        with pytest.raises(OSError, match=r"Cannot read .*Stale file handle"):
            rerun(mean_study(), 30)
    assert stored.exists()


@pytest.mark.parametrize("place", ["segments/gone.parquet", "runs/0002-gone.json"])
def test_a_dangling_link_is_named(stored, capsys, place):
    Path("out/store", place).symlink_to("/no/such/mount")
    assert main(["status", "out"]) == 2
    assert "is a link to /no/such/mount" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["run ttest --out", "run ttest --seed 1 --out", "status"])
def test_a_results_folder_behind_a_dangling_link_is_named(capsys, command):
    Path("scratch").symlink_to("/no/such/mount")
    assert main([*command.split(), "scratch/results"]) == 2
    assert "scratch is a link to /no/such/mount" in capsys.readouterr().err


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_is_named_with_the_file(code):
    with pytest.raises(OSError) as raised, replacing(Path("out/summary.nc")):
        raise OSError(code, "The words of a library")
    assert str(raised.value) == (
        f"Cannot write out/summary.nc: {os.strerror(code)}. Make room, and try again."
    )
    assert raised.value.errno == code
