"""Stored results are replayed before they are reused, to catch changes and settle false alarms."""

import functools
import json
import os
import subprocess
import sys
import time
import warnings

import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, Study
from simstudy.cli import main
from simstudy.engine.reuse import replays
from tests.support import LOGGED_STUDY, assert_same, calls, write


def study_of(method, grid=None, constants=None):
    study = Study("s", grid, constants=constants)
    study.method(method, name="m")
    return study


def shift():
    return float(os.environ.get("SHIFT", 0))


def mean(results):
    return results.replications["x"].mean().compute().item()


def test_a_changed_parquet_file_stops_the_run_even_in_one_condition(rerun, quick, capsys):
    text = """
        import pandas as pd
        import simstudy

        study = simstudy.Study("s", {"k": range(12)}, seed=1, replications=5)
        study.method(lambda rng, k: {"x": pd.read_parquet("v.parquet").v[k]}, name="m")
    """
    pd.DataFrame({"v": np.zeros(12)}).to_parquet("v.parquet")
    rerun(text, 5)
    pd.DataFrame({"v": np.arange(12) == 7}).to_parquet("v.parquet")
    run = ["run", "edited.py", "--out", "out", "--workers", "0"]
    assert main(run) == 2
    assert "--redo all" in capsys.readouterr().err
    assert main([*run, "--redo", "method=m"]) == 0
    assert "5 of 60 replications differ" in capsys.readouterr().err
    assert mean(simstudy.open("out")) == 1 / 12


def test_a_change_that_few_replications_show_is_seen_in_a_step_that_is_computed_once(rerun):
    study = Study("s")
    study.step(lambda: pd.read_parquet("v.parquet"), name="people")
    study.step(lambda rng: rng.normal(), name="z")
    study.method(lambda rng, people: {"x": rng.choice(people["v"])}, name="m")
    study.method(lambda z: {"x": z}, name="apart")
    pd.DataFrame({"v": np.arange(5000.0)}).to_parquet("v.parquet")
    rerun(study)
    assert rerun(study)[1] == 0
    pd.DataFrame({"v": np.arange(5000.0)}).replace(77.0, 0.0).to_parquet("v.parquet")
    with pytest.raises(InputError, match=r'"people" gives another value.*--redo "method=m"'):
        rerun(study)


def test_the_remedy_covers_every_method_that_shares_a_step(rerun, monkeypatch):
    study = Study("s")
    study.step(lambda rng: rng.normal(shift()), name="z")
    study.method(lambda z: {"x": z}, name="a")
    study.method(lambda z: {"x": z > 2}, name="b")
    study.method(lambda rng: {"x": 0}, name="c")
    rerun(study)
    monkeypatch.setenv("SHIFT", "0.001")
    with pytest.raises(InputError, match=r'--redo "method=a\|b"'):
        rerun(study)


def test_a_file_that_a_child_program_reads(rerun, quick):
    write(quick / "fit.sh", "cat v.txt"), write(quick / "v.txt", "1")
    study = study_of(lambda rng: {"x": float(subprocess.check_output(["sh", "fit.sh"]))})
    rerun(study, 4)
    write(quick / "v.txt", "2")
    with pytest.raises(InputError, match="no longer repeat"):
        rerun(study, 8)
    assert simstudy.open("out").summary["n_done"].item() == 4


def timed(rng):
    began = time.perf_counter()
    return {"x": shift(), "seconds_taken": time.perf_counter() - began}


@pytest.mark.parametrize("method", [lambda rng: {"x": shift()}, lambda: {"x": shift()}, timed])
def test_an_environment_variable(rerun, monkeypatch, method):
    rerun(study_of(method))
    _, computed, said = rerun(study_of(method))
    assert computed == 0
    assert ('does not repeat itself in "seconds_taken"' in said) == (method is timed)
    monkeypatch.setenv("SHIFT", "100")
    with pytest.raises(InputError, match='"x" differs in replication 0'):
        rerun(study_of(method))
    assert mean(rerun(study_of(method), redo="all")[0]) == 100


def test_a_redo_that_leaves_stale_rows_is_stopped_before_it_discards_any(rerun, monkeypatch):
    study = study_of(lambda rng, n: {"x": shift()}, {"n": [1, 2]})
    rerun(study)
    assert "all 20 replications are the same" in rerun(study, redo="n=1")[2]
    monkeypatch.setenv("SHIFT", "1")
    with pytest.raises(InputError, match="at n=2"):
        rerun(study, redo="n=1")
    assert simstudy.open("out").finished


def test_a_flag_that_does_not_repeat_itself_never_stops_a_resume(rerun):
    study = study_of(lambda rng: {"x": os.urandom(1)[0] < 128, "y": os.urandom(2)[0] / 7})
    for count in (20, 30, 40):
        assert rerun(study, count)[0].finished


def test_the_check_is_small_and_skips_what_is_slow(rerun, monkeypatch):
    rerun(LOGGED_STUDY, 1000)
    before = len(calls())
    rerun(LOGGED_STUDY, 1000)
    assert 3 <= len(calls()) - before <= 100
    monkeypatch.setenv("PAUSE", "0.1")
    monkeypatch.setattr(replays, "_AFFORDABLE_SECONDS", 0.05)
    rerun(LOGGED_STUDY, 1, out="slow")
    before = len(calls())
    assert "reused without a check" in rerun(LOGGED_STUDY, 1, out="slow")[2]
    assert len(calls()) == before


def test_a_crash_is_never_replayed(rerun):
    crashing = LOGGED_STUDY.replace("draw.mean()", "os._exit(1) if draw[0] > 1 else 0")
    results = rerun(crashing.replace("[3, 5]", "[3]"), 8, workers=None)[0]
    assert set(results.failures["error"]) == {"Crash"}
    # In this process, a replay of one would end the tests.
    assert (
        rerun(crashing.replace("[3, 5]", "[3]").replace("else 0", "else 0.0"), 8, keep=True)[1] == 0
    )


def test_rows_from_another_kind_of_cpu_are_reported_and_reused(rerun, monkeypatch):
    study = study_of(lambda rng: {"x": rng.normal(shift())})
    rerun(study)
    monkeypatch.setattr("simstudy.cpu.kind_of_cpu", lambda _: "another")
    monkeypatch.setenv("SHIFT", "0.001")
    _, computed, said = rerun(study)
    assert computed == 0
    assert "another kind of CPU" in said


def test_keep_replays_every_cell_however_little_time_there_is(rerun, monkeypatch):
    monkeypatch.setattr(replays, "_THOROUGH_SECONDS", 0)
    monkeypatch.setattr("simstudy.engine.reuse.rechecking._SECONDS_BEFORE_SHARING", 0)
    grid = {"n": range(500)}
    rerun(study_of(lambda rng, n: {"x": 0}, grid), 3)
    with pytest.raises(InputError, match="at n=321"):
        rerun(study_of(lambda rng, n: {"x": n == 321}, grid), 3, keep=True)
    said = rerun(study_of(lambda rng, n: {"x": 0 * n}, grid), 3, keep=True)[2]
    assert "500 replications were replayed, in all 500 cell(s)" in said


@pytest.mark.parametrize("trouble", ["warns", "fails"])
def test_keep_replays_warned_and_failed_rows_first(rerun, trouble):
    def before(rng, n):
        if (x := rng.normal()) > 3.1:
            assert trouble == "warns"
            warnings.warn("no convergence", stacklevel=1)
            return {"x": 1000}
        return {"x": x}

    grid = {"n": range(10)}
    rerun(study_of(before, grid), 1000)
    after = study_of(lambda rng, n: {"x": rng.normal()}, grid)
    with pytest.raises(InputError, match="cannot be kept"):
        rerun(after, 1000, keep=True)
    if trouble == "fails":
        results, computed, _ = rerun(after, 1000, keep=True, retry_failed=True)
        assert 0 < computed < 30
        assert_same(results, rerun(after, 1000, out="fresh")[0])


LEVEL = 0


def test_warm_caches_put_no_old_value_under_a_new_fingerprint(rerun, monkeypatch):
    cached, inner = functools.cache(lambda: LEVEL), numba.njit(lambda: LEVEL)
    outer = numba.njit(lambda: inner())
    study = study_of(lambda rng: {"x": cached() + outer()})
    assert outer() == 0
    for level in (1, 2):
        monkeypatch.setitem(globals(), "LEVEL", level)
        assert mean(rerun(study)[0]) == 2 * level


def test_numbas_cache_on_disk_does_not_hide_an_edit_in_another_file(rerun, quick):
    kernel = "import numba, level\n@numba.njit(cache=True)\ndef f():\n    return level.VALUE"
    write(quick / "kernel.py", kernel)
    text = "import simstudy, kernel\nstudy = simstudy.Study('s')\n"
    text += "study.method(lambda rng: {'x': kernel.f()}, name='m')"
    for value in (1, 2):
        write(quick / "level.py", f"VALUE = {value}")
        sys.modules.pop("kernel", None), sys.modules.pop("level", None)
        assert mean(rerun(text)[0]) == value


UNSTEADY = """
    import os
    import numpy as np
    import xarray as xr
    import simstudy

    # These stand for what another CPU or another process makes of the same code.
    BITS = 1 + float(os.environ["BITS"])
    ROOT = np.linalg.cholesky(np.array([[1, 0.3], [0.3, 1]])) * BITS
    NAMES = list({"a", "b", "c"})
    NAMES.sort(reverse=BITS != 1)
    TABLE = xr.open_dataset("table.nc", engine="h5netcdf")
    LIMIT = 3.1
    TYPED = ["p", "q"]
    study = simstudy.Study(
        "s", {"rho": [0.1 * BITS, 0.2]}, constants={"root": ROOT, "names": NAMES}
    )

    @study.method
    def m(rng, rho, root, names):
        x = (ROOT @ root @ rng.normal(size=2)).sum() + rho + TABLE["v"].sum().item()
        return {"x": min(x, LIMIT) + len(NAMES + names + TYPED)}
"""


@pytest.fixture
def unsteady(rerun, monkeypatch):
    def run(text=UNSTEADY, bits=0.0, table=0.0, **options):
        monkeypatch.setenv("BITS", repr(bits))
        xr.Dataset({"v": ("i", [table])}).to_netcdf("new.nc", engine="h5netcdf")
        os.replace("new.nc", "table.nc")  # noqa: PTH105
        try:
            return rerun(text, **options)
        finally:
            sys.modules["__study__"].TABLE.close()

    return run


def test_what_changes_without_an_edit_recomputes_nothing(unsteady):
    unsteady()
    assert unsteady()[1] == 0
    _, computed, said = unsteady(bits=2.3e-16)
    assert computed == 0
    assert "changed without an edit" in said
    assert unsteady(UNSTEADY.replace("x = (ROOT", "x: float = (ROOT"), bits=-2.3e-16)[1] == 0
    extended = unsteady(bits=2.3e-16, replications=30)[0].replications["x"].load()
    fresh = unsteady(replications=30, out="fresh")[0].replications["x"].load()
    xr.testing.assert_allclose(extended, fresh, rtol=1e-13)


@pytest.mark.parametrize(
    "edit",
    [
        {"text": UNSTEADY.replace("3.1", "3.1000000000001")},
        {"text": UNSTEADY.replace('"p", "q"', '"q", "p"')},
        {"bits": 1e-6},
        {"table": 1e-9},
    ],
)
def test_but_the_smallest_edit_is_an_edit(unsteady, edit):
    unsteady()
    assert unsteady(**edit)[1] == 40


def test_an_order_that_matters_is_found_by_replay(unsteady):
    text = UNSTEADY.replace("len(NAMES + names + TYPED)", "names.index('a')")
    unsteady(text)
    results, computed, _ = unsteady(text, bits=2.3e-16)
    assert computed == 40
    assert_same(results, unsteady(text, bits=2.3e-16, out="fresh")[0])


def test_a_version_comes_from_the_installed_distribution(rerun, quick):
    site = quick / "site-packages"
    write(site / "own_tools.py", "def draw(rng):\n    return {'x': rng.random()}")
    write(site / "lab_kit-2.5.dist-info" / "METADATA", "Name: lab-kit\nVersion: 2.5\n")
    write(site / "lab_kit-2.5.dist-info" / "top_level.txt", "own_tools")
    sys.path.insert(0, str(site))
    text = (
        "import simstudy, own_tools\nfrom scipy.special import expit\nstudy = simstudy.Study('s')\n"
    )
    text += "study.method(own_tools.draw)\nstudy.method(lambda: {'x': expit(1)}, name='m')"
    versions = rerun(text, workers=1)[0].provenance[-1]["versions"]
    assert versions["own_tools"] == "2.5"
    assert versions["scipy"] == sys.modules["scipy"].__version__


def test_a_change_in_our_own_numerics_is_settled_by_replay(rerun, monkeypatch):
    from simstudy import consistency

    study = study_of(lambda rng: {"x": consistency.conditional_consistency(rng.random(2))})
    rerun(study)

    def conditional_consistency(p):
        return (p * p).sum() + shift()

    replacement = type(conditional_consistency)(
        conditional_consistency.__code__, {"__name__": consistency.__name__, "shift": shift}
    )
    replacement.__qualname__ = replacement.__name__
    monkeypatch.setattr(consistency, "conditional_consistency", replacement)
    assert rerun(study)[1] == 0
    monkeypatch.setattr("simstudy.engine.pools.workers.Workers.can_send", lambda _: False)
    monkeypatch.setenv("SHIFT", "1")
    with pytest.raises(InputError, match="no longer repeat"):
        rerun(study)


def test_another_python_recomputes_nothing(rerun, quick, monkeypatch):
    rerun(LOGGED_STUDY)
    (record,) = (quick / "out" / "store" / "runs").iterdir()
    stored = json.loads(record.read_text())
    record.write_text(json.dumps(stored | {"versions": stored["versions"] | {"python": "3.9.0"}}))
    unparse = simstudy.design.fingerprint.source.ast.unparse
    monkeypatch.setattr("ast.unparse", lambda tree: unparse(tree).replace("'", '"'))
    _, computed, said = rerun(LOGGED_STUDY)
    assert computed == 0
    assert "python 3.9.0 to" in said
    assert "changed without an edit" in said
