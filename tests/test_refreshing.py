"""The partial outputs of a long run. Its clock is made up, so that no test is timed."""

import time
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from simstudy import InputError, measures, refreshing, running
from simstudy.refreshing import Refresher
from simstudy.results import Results
from tests.support import mean_study


@pytest.fixture
def seen(here, monkeypatch):
    """Runs refresh whenever they have new rows; gives what each refresh left in the folder."""
    found = []

    class Eager(Refresher):
        def __call__(self):
            if len(found) < 2 and self._runner.ledger.n_computed > self._n_shown:
                self._attempt(1, time.monotonic() + 600)
                found.append(outputs("out"))

    monkeypatch.setattr(running, "Refresher", Eager)
    # On a quick machine, one task of the usual length would be the whole run.
    monkeypatch.setattr("simstudy.engine.schedule.dispatch.task_seconds", lambda *_: 0.001)
    monkeypatch.setattr("simstudy.report.outputs.default_figures", lambda _: [])
    return found


def outputs(folder):
    files = (path for path in Path(folder).rglob("*") if "store" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if path.is_file()}


def measured(function=lambda estimate, n: estimate.std() * n):
    study = mean_study(seed=1)
    study.measure("bias", measures.bias("estimate"), truth=0)
    study.measure("spread", function)
    return study


@pytest.mark.parametrize("size", [{"replications": 400}, {"mcse": {"bias": 0.03}}])
def test_partial_outputs_say_so_and_leave_no_trace(seen, size):
    measured().run(workers=0, out="out", **size)
    partial = seen[0]
    assert b"These are partial results" in partial["report.html"]
    assert b"The run is unfinished" in partial["report.html"]
    assert all(b"unfinished run" in line for line in partial["summary.csv"].splitlines()[1:])
    assert b"spread" in partial["summary.csv"]
    assert not [name for name in partial if name.startswith(("tables", "methods"))]

    seen += [None, None]
    measured().run(workers=0, out="calm", **size)
    refreshed, calm = outputs("out"), outputs("calm")
    assert b"partial results" not in refreshed["report.html"]
    assert refreshed | {"report.html": b""} == calm | {"report.html": b""}  # It holds timings.


def test_a_refresh_with_all_rows_stored_is_not_taken_for_the_final_outputs(seen):
    results = measured().run(50, workers=0, out="out")
    results._report_so_far()
    measured().run(50, workers=0, out="out")
    assert "partial" not in pd.read_csv("out/summary.csv")


@pytest.mark.parametrize("error", [OSError(28, "No space"), MemoryError(), SystemExit(1)])
def test_a_failing_refresh_does_not_stop_the_run(seen, quick, monkeypatch, capsys, error):
    def fail(self):
        raise error

    monkeypatch.setattr(Results, "_report_so_far", fail)
    assert measured().run(400, workers=0, out="out").finished
    assert seen
    assert capsys.readouterr().err.count("was not refreshed") == 1


def test_a_run_that_fails_its_pilot_leaves_the_outputs(seen):
    measured().run(30, workers=0, out="out")
    before, study = outputs("out"), measured()
    seen.clear()
    study.method(lambda draw: 1 / 0, name="broken")
    with pytest.raises(InputError, match="ZeroDivisionError"):
        study.run(400, workers=0, out="out")
    assert not seen
    assert outputs("out") == before


def test_a_shard_writes_no_outputs(seen):
    measured().run(400, workers=0, out="out", shard="1/2")
    assert not seen


def simulated(monkeypatch, tmp_path, cost, hours, measure_seconds=0.0, load=1):
    """When a run refreshed, and the largest share of its time that this had taken at any moment."""
    now, times, worst = [0.0], [], 0.0

    def slow_measure():
        now[0] += measure_seconds / 100

    class Partial:
        def __init__(self, manifest, store, functions):
            self.measure = functions.get("own", [lambda: None])[0]

        @property
        def summary(self):
            now[0] += cost(now[0])
            for _ in range(100):
                self.measure()

        def _report_so_far(self):
            now[0] += load
            times.append(now[0])

    blueprint = SimpleNamespace(
        figures={}, measures={"own": 0}, design=SimpleNamespace(methods=["a"]),
        binding=SimpleNamespace(functions={"own": [slow_measure]} if measure_seconds else {}),
    )  # fmt: skip
    runner = SimpleNamespace(
        began=0.0, counts=[1], blueprint=blueprint, manifest=None,
        store=SimpleNamespace(folder=tmp_path / "store"),
        ledger=SimpleNamespace(n_computed=0, flush=lambda: None),
        dispatcher=SimpleNamespace(deadline=3600 * hours),
    )  # fmt: skip
    monkeypatch.setattr("simstudy.results.Results", Partial)
    store = SimpleNamespace(scan=lambda: None, bytes_on_disk=lambda: 1000 * now[0])
    monkeypatch.setattr(refreshing, "Store", lambda _: store)
    monkeypatch.setattr(refreshing, "_slowdown", lambda: load)
    refresher = Refresher(runner, lambda: now[0])
    while now[0] < 3600 * hours:
        now[0] += 1
        runner.ledger.n_computed += 1
        refresher()
        worst = max(worst, refresher.spent / now[0])
    return times, worst


@pytest.mark.parametrize(
    ("cost", "measure_seconds"),
    [(lambda t: 0.1, 0), (lambda t: t / 1000, 0), (lambda t: t / 200, 0), (lambda t: 0, 20)],
)
def test_refreshes_take_under_two_percent(monkeypatch, tmp_path, cost, measure_seconds):
    times, worst = simulated(monkeypatch, tmp_path, cost, 10, measure_seconds)
    assert worst < 0.02
    assert len(times) >= 5
    assert times[-1] > 5 * 3600


def test_the_first_refresh_waits_longer_on_a_busy_machine(monkeypatch, tmp_path):
    times, worst = simulated(monkeypatch, tmp_path, lambda t: 0.1, 1, load=8)
    assert times
    assert worst < 0.02


def test_time_saved_by_a_high_first_guess_is_not_spent_in_a_burst(monkeypatch, tmp_path):
    monkeypatch.setattr(refreshing, "_SECONDS_PER_OUTPUT", 10)
    times, _ = simulated(monkeypatch, tmp_path, lambda t: 0.1, 1)
    assert min(later - earlier for earlier, later in pairwise(times)) > 1.1 / 0.02
