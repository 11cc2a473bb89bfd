"""A runner outlives its grid, keeps all its workers busy, and fills conditions evenly."""

import inspect
import os
import sys
import time
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy import InputError, Study, measures
from simstudy.cli import main
from simstudy.design.cells import Cell, Job
from simstudy.engine.ledger import Ledger
from simstudy.engine.pools import children
from simstudy.engine.schedule.backlog import Backlog
from simstudy.engine.schedule.dispatch import OutOfTimeError
from simstudy.engine.schedule.missing import Need
from simstudy.engine.worker.tasks import Cost, Outcome, Piece
from simstudy.options import Options
from simstudy.runner import Runner
from simstudy.store.store import Store
from tests.support import assert_same, cli, mean_study, write

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def two_cpus(monkeypatch):
    monkeypatch.setattr("simstudy.engine.pools.workers.available_cpus", lambda: 2)


def measured(grid):
    study = mean_study(grid)
    study.measure("mean", measures.mean())
    return study


@pytest.mark.parametrize("workers", [0, None, 1])
def test_conditions_added_to_a_warm_runner_give_what_a_whole_grid_does(workers):
    blueprint = measured({"n": [3], "shift": [0.5, 1]})._blueprint(1)
    with Runner(
        blueprint, np.array([10, 10]), Store(Path("out")), Options(workers=workers)
    ) as runner:
        runner.reconcile()
        runner.compute(runner.counts)
        for n in (7, 5):
            cases = [{"n": n, "shift": 1}, {"shift": 0.5, "n": n}, {"n": 3, "shift": 1.0}]
            places = runner.add(cases)
            assert places[2] == 1
            runner.counts[places] = 10
            runner.compute(runner.counts)
        estimate = runner.estimate(["mean"], runner.counts)["mean"]
        runner.publish()
        with pytest.raises(InputError, match="no plain value"):
            runner.add([{"n": 3, "shift": np.mean}])
    assert runner.ledger.n_computed == 60
    whole = measured({"n": [3, 7, 5], "shift": [0.5, 1]}).run(10, seed=1, out="whole", workers=0)
    assert_same("out", whole)
    assert estimate.value[places[0]] == whole.summary["mean"].sel(n=5, shift=1).item()
    assert len(simstudy.open("out").provenance) == 1


def jobs(count):
    return tuple(Job(Cell("m", str(k), "", ()), (k,), (k,)) for k in range(count))


def finish(backlog, pieces, seconds, shared=0.0):
    costs = [Cost(piece.family, piece.n_units, seconds, 8, shared) for piece in pieces]
    backlog.settle(Outcome(costs=costs))


def test_the_forecast_rests_on_every_method_and_forgets_a_first_compiling():
    backlog = Backlog([Need([Piece(0, jobs(2), 0, 100)], 200)])
    for seconds in (5.0, 0.0):  # A slow method, then a quick one, each in a task of its own.
        backlog.settle(Outcome(costs=[Cost(0, 1, seconds, 8, 0.0)]))
    assert backlog.forecast() == 99 * 5.0
    backlog.settle(Outcome(costs=[Cost(0, 18, 0.5, 8, 0.0)]))
    assert backlog.forecast() == 180 * 0.5


@given(
    sizes=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 60)), min_size=1, max_size=6),
    seconds=st.sampled_from([1e-5, 0.01, 3.0]),
    give_back=st.integers(2, 5),
)
def test_a_backlog_hands_out_every_unit_once(sizes, seconds, give_back):
    wanted = [Piece(k, jobs(n_jobs), 0, n) for k, (n_jobs, n) in enumerate(sizes)]
    backlog, done, turn = Backlog(Need([piece], piece.n_units) for piece in wanted), [], 0
    while backlog:
        pieces, turn = backlog.take(1.0, 2), turn + 1
        if turn % give_back == 0:
            backlog.settle(Outcome(left=pieces))
        else:
            finish(backlog, pieces, seconds)
            done += pieces

    def units(pieces):
        return sorted(
            (p.family, j.position, b)
            for p in pieces
            for j in p.jobs
            for b in range(p.start, p.stop)
        )

    assert units(done) == units(wanted)
    assert backlog.done == backlog.total


def test_conditions_fill_evenly_whatever_they_cost():
    costs = np.geomspace(0.001, 0.1, 30)
    backlog = Backlog(Need([Piece(k, jobs(1), 0, 1000)], 1000) for k in range(30))
    while backlog.done < 0.41 * backlog.total:
        for piece in backlog.take(1.0, 2):
            finish(backlog, [piece], costs[piece.family])
    assert 340 < (1000 - backlog.units).min() <= (1000 - backlog.units).max() < 480


def test_a_new_level_catches_up_before_the_others_grow():
    needs = [Need([Piece(0, jobs(1), 500, 1000)], 1000), Need([Piece(1, jobs(1), 0, 1000)], 1000)]
    backlog = Backlog(needs, expected=0.1)
    while backlog.units[1] > 510:
        finish(backlog, backlog.take(1.0, 1), 0.1)
    assert backlog.units[0] == 500


@pytest.mark.parametrize(("shared", "n_jobs"), [(0.001, 1), (10.0, 12)])
def test_slow_methods_that_share_data_are_split_unless_the_data_are_slow(shared, n_jobs):
    backlog = Backlog([Need([Piece(0, jobs(12), 0, 5)], 60)])
    finish(backlog, backlog.take(1.0, 4), 1.5, shared)
    assert [len(piece.jobs) for piece in backlog.take(1.0, 4)] == [n_jobs]


def test_slow_results_are_stored_one_by_one(two_cpus):
    def slow(draw, level):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return {"x": draw.mean() + level}

    study = mean_study({"n": [3], "level": range(30)})
    study.method(slow)
    add = Ledger.add

    def stop_at_the_first(ledger, batch):
        add(ledger, batch)
        if any(rows.cell.method == "slow" for rows in batch):
            raise OutOfTimeError

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAUSE", "0.2")  # A replication of all the levels takes 6 s.
        patch.setattr(Ledger, "add", stop_at_the_first)
        partial = study.run(3, seed=1, out="out")
    assert 0 < partial.summary["n_done"].sel({"method": "slow"}).sum() < 30
    finished = study.run(3, seed=1, out="out", workers=0)
    assert_same(finished, study.run(3, seed=1, out="whole", workers=0))


def where(rng):
    time.sleep(0.005)
    return {"pid": os.getpid(), "parent": os.getppid(), "x": rng.random()}


@pytest.mark.parametrize("forking", [True, False])
def test_a_small_study_uses_every_cpu_and_no_cluster(two_cpus, monkeypatch, forking):
    if not forking:
        monkeypatch.setattr(children, "_new_template", lambda: None)
    monkeypatch.setattr("simstudy.engine.pools.workers.Workers.move_to_cluster", None)
    study = Study("s")
    study.method(where)
    found = study.run(40, seed=1, out="out").replications.load()
    assert len(np.unique(found["pid"])) == 2
    assert (found["parent"] == os.getpid()).all() != (forking and os.uname().sysname == "Linux")


def test_a_longer_study_moves_to_dask_with_the_same_results(two_cpus, monkeypatch):
    monkeypatch.setattr("simstudy.engine.pools.workers._WORTH_A_CLUSTER_SECONDS", 0.01)
    monkeypatch.setattr("simstudy.engine.pools.workers._SETTLING_SECONDS", 0)
    study = Study("s")
    study.method(where)
    moved = study.run(60, seed=1, out="out").replications.load()
    assert len(np.unique(moved["pid"])) > 2
    xr.testing.assert_equal(
        moved["x"], study.run(60, seed=1, out="here", workers=0).replications["x"]
    )


EARLY = """
import os
import psutil
import simstudy

EARLY = [child.pid for child in psutil.Process().children()]
{}
study = simstudy.Study("s", seed=1, replications=2)

@study.method
def m(rng):
    return dict(x=float(os.getenv("SET_BY_THE_STUDY", 0)), early=os.getppid() in EARLY)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="templates")
@pytest.mark.parametrize(("line", "x"), [("", 0), ("os.environ['SET_BY_THE_STUDY'] = '7'", 7)])
def test_workers_that_were_started_early_are_used_unless_the_study_sets_a_variable(
    quick, monkeypatch, line, x
):
    monkeypatch.delenv("KMP_DUPLICATE_LIB_OK")  # A library set it here, and will in the command.
    cli("run", write(quick / "s.py", EARLY.format(line)), "--out", "out")
    found = simstudy.open("out").replications
    assert (found["x"] == x).all()
    assert (found["early"] == (not line)).all()


def test_the_options_are_the_same_in_python_and_on_the_command_line(capsys):
    names = [each.name for each in fields(Options)]
    assert list(inspect.signature(Study.run).parameters) == ["self", *names]
    assert all(f"\n{name}\n" in Study.run.__doc__ for name in names)
    main(["run", "--help"])
    shown = capsys.readouterr().out
    assert [name for name in names if f"--{name.replace('_', '-')} " not in shown] == ["client"]
    with pytest.raises(InputError, match='Did you mean "workers"'):
        mean_study().run(worker=2)


def test_merging_cleaning_and_finding_a_failure_in_python():
    def make(limit):
        study = mean_study()
        study.method(lambda draw: {"x": 1 / int(draw[0] < limit)}, name="fragile")
        return study

    make(1).run(20, seed=1, out="a", workers=0, shard="1/2")
    assert simstudy.merge(["a"], "whole").missing_shards == ["2/2"]
    make(1).run(20, seed=1, out="b", workers=0, shard="2/2")
    results = simstudy.merge(["a", "b"], "whole")
    assert results.finished
    assert results.first_failure("average") is None
    with pytest.raises(InputError, match='Did you mean "fragile"'):
        results.first_failure("fragil")
    condition, replication, method = results.first_failure()
    assert isinstance(make(1).replay(condition, replication, seed=1)[method], ZeroDivisionError)
    make(2).run(20, seed=1, out="whole", workers=0)
    assert simstudy.clean("whole", dry_run=True).replaced == {"fragile": 40}
    assert not any(path.exists() for path in simstudy.clean("whole").files)
    assert simstudy.open("whole").finished
