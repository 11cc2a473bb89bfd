import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import simstudy
from simstudy import InputError, measures
from simstudy.cli import main
from simstudy.options import Shard
from simstudy.store import writer
from simstudy.store.merge import merge_stores as merge
from simstudy.store.version import FORMAT
from tests.support import assert_same, mean_study

pytestmark = pytest.mark.usefixtures("quick")


def run(study, replications=30, out="out", **options):
    return study.run(replications, **{"seed": 1, "out": out, "workers": 0} | options)


def segments(out="out"):
    return sorted(Path(out, "store", "segments").glob("*.parquet"))


def rich_study(levels=(1, 2, 3), batch_size=None):
    """Failures, arrays of varying length, shared data, and a method that is stored once."""
    study = simstudy.Study("rich", {"k": levels, "cut": [0.2, 0.9]}, batch_size=batch_size)
    study.step(lambda rng, k: rng.random((batch_size, k) if batch_size else k), name="u")
    study.method(lambda k: {"top": k}, name="exact")

    @study.method(dims={"u": "i"})
    def fragile(u, cut):
        assert u.flat[0] < cut + 0.5
        return {"u": u, "top": u.max(axis=-1)}

    study.measure("rmse", measures.rmse("top", truth=0.5))
    return study


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    batch_size=st.sampled_from([None, 4]),
    earlier=st.lists(
        st.tuples(st.sets(st.integers(1, 4), min_size=1), st.integers(5, 40)), max_size=2
    ),
    n_shards=st.integers(1, 4),
    one_folder=st.booleans(),
)
def test_any_split_into_runs_and_shards_equals_one_run(batch_size, earlier, n_shards, one_folder):
    base = Path(tempfile.mkdtemp(dir="."))
    folders = [base / str(0 if one_folder else k) for k in range(n_shards)]
    for levels, replications in earlier:
        run(rich_study(sorted(levels), batch_size), replications, folders[0])
    for number, folder in enumerate(folders, start=1):
        run(rich_study(batch_size=batch_size), 23, folder, shard=f"{number}/{n_shards}")
    merge(folders, base / "merged")
    merged, whole = (
        simstudy.open(base / "merged"),
        run(rich_study(batch_size=batch_size), 23, base / "whole"),
    )
    assert_same(merged, whole)
    xr.testing.assert_identical(merged.summary, whole.summary)
    pd.testing.assert_frame_equal(merged.failures, whole.failures)


@given(n_blocks=st.integers(1, 50), count=st.integers(1, 20), family=st.integers(0, 1000))
def test_shards_leave_no_gap_and_no_overlap(n_blocks, count, family):
    parts = [range(*Shard(k, count).share(family, n_blocks)) for k in range(1, count + 1)]
    assert sorted(block for part in parts for block in part) == list(range(n_blocks))


@pytest.mark.parametrize("n_blocks", [1, 10, 500])
@pytest.mark.parametrize("period", [2, 3, 16])
def test_shards_are_balanced_when_costs_differ_a_hundredfold(n_blocks, period):
    costs = [100 if family % period == 0 else 1 for family in range(768)]
    loads = [
        sum(cost * len(range(*Shard(k, 16).share(f, n_blocks))) for f, cost in enumerate(costs))
        for k in range(1, 17)
    ]
    assert max(loads) < 1.35 * np.mean(loads)


def test_fault_7_merging_unequal_chunks_uses_the_replications():
    study = mean_study()
    study.measure("rmse", measures.rmse(truth=0))
    run(study, 100, "ten", shard="1/10")
    for number in range(2, 11):
        run(study, 100, "ninety", shard=f"{number}/10")
    merge([Path("ten"), Path("ninety")], Path("both"))
    results = simstudy.open("both")
    direct = np.sqrt((run(study, 100).replications["estimate"] ** 2).mean("replication"))
    xr.testing.assert_allclose(results.summary["rmse"], direct.load(), rtol=1e-14)
    assert (results.summary["rmse_n"] == 100).all()


def test_fault_14_a_second_set_of_cases_merges_with_the_first():
    cases = [{"n": 3, "shift": 0}, {"n": 5, "shift": 1}, {"shift": 2, "n": 3}]
    run(mean_study({}, cases=cases[:2]), out="a")
    run(mean_study({}, cases=cases[:0:-1]), out="b")
    merge([Path("a"), Path("b")], Path("a"))
    assert_same("a", run(mean_study({}, cases=cases)))


def test_merge_refuses_strangers_and_says_what_is_missing(capsys):
    run(mean_study(), out="a", shard="1/3")
    run(mean_study(), out="b", shard="3/3")
    run(mean_study(), out="seed", seed=2)
    run(mean_study(constants={"shift": 1}), out="constant")
    other = simstudy.Study("means", {"n": [3, 5]})
    other.method(lambda rng, n: {"estimate": 0}, name="average")
    run(other, out="code")
    for stranger in ("seed", "constant", "code"):
        with pytest.raises(InputError, match=f"does not belong with a: its .*{stranger}"):
            merge([Path("a"), Path(stranger)], Path("merged"))
    assert not Path("merged").exists()
    assert main(["merge", "a", "b", "--out", "merged"]) == 3
    said = "".join(capsys.readouterr())
    assert "40 of 60 done" in said
    assert "Unfinished shards: 2/3" in said


def test_merge_refuses_a_method_that_would_lack_conditions():
    run(mean_study({"n": [3]}), out="a")
    more = mean_study({"n": [5]})
    more.method(lambda draw: {"estimate": draw[0]}, name="first")
    run(more, out="b")
    with pytest.raises(InputError, match='"first" is in only one'):
        merge([Path("a"), Path("b")], Path("merged"))


def test_shards_of_other_library_versions_get_no_report_until_replayed(monkeypatch, quick, capsys):
    monkeypatch.undo()
    monkeypatch.chdir(quick)
    for number in (1, 2):
        run(mean_study(), out=f"part{number}", shard=f"{number}/2")
    (record,) = Path("part1/store/runs").iterdir()
    record.write_text(record.read_text().replace(np.__version__, "1.26.0"))
    assert main(["merge", "part1", "part2", "--out", "out"]) == 3
    assert "1.26.0" in capsys.readouterr().err
    run(mean_study())
    assert main(["report", "out"]) == 0


def test_shards_need_a_seed():
    with pytest.raises(InputError, match="share a seed"):
        run(mean_study(), seed=None, shard="1/2")


@pytest.mark.parametrize("damage", ["cut", "emptied", "flipped"])
def test_a_damaged_segment_is_named_set_aside_and_recomputed(damage, capsys):
    run(mean_study(), 500)
    (path,) = segments()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes({"cut": content[:-20], "emptied": b"", "flipped": content}[damage])
    if damage == "flipped":
        with pytest.raises(InputError, match=path.name):
            simstudy.open("out").replications.load()
    else:
        with pytest.warns(UserWarning, match=path.name):
            assert not simstudy.open("out").finished
    assert_same(run(mean_study(), 500), run(mean_study(), 500, "fresh"))
    assert path.stem in capsys.readouterr().err
    assert len(list(Path("out/store/damaged").iterdir())) == 1


def test_a_long_run_joins_its_small_segments(monkeypatch):
    few = run(rich_study(), 60)
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(writer, "SMALL_SEGMENTS", 3)
    monkeypatch.setattr("simstudy.engine.schedule.dispatch._USUAL_TASK", 1e-4)
    monkeypatch.setattr("simstudy.engine.schedule.dispatch._TASK_PER_WORKER", 0)
    many = run(rich_study(), 60, "many")
    assert len(segments("many")) <= 4
    assert_same(few, many)
    pd.testing.assert_frame_equal(few.failures, many.failures)


def test_a_reader_follows_segments_that_are_joined_under_it():
    expected = run(rich_study()).replications.load()
    reader = simstudy.open("out")
    for path in segments():
        path.rename(path.with_name(f"joined-{path.name}"))
    xr.testing.assert_identical(reader.replications.load(), expected)


def test_plain_parquet_readers_see_the_documented_columns():
    results = run(mean_study())
    frame = pd.read_parquet(segments()[0]).sort_values(["settings", "replication"])
    assert set(frame["settings"]) == {'{"n": 3}', '{"n": 5}'}
    assert set(frame["status"]) == {"ok"}
    assert (frame["seconds"] > 0).all()
    np.testing.assert_array_equal(
        frame["output.estimate"], results.replications["estimate"].to_numpy().ravel()
    )
    assert {path.suffix for path in Path("out/store").rglob("*.*")} == {".json", ".parquet"}


def test_provenance():
    (record,) = run(mean_study()).provenance
    assert record["seed"] == 1
    assert record["design"]["Factor n"] == "3, 5"
    assert "rng.normal(shift, size=n)" in record["source"]["support.py"]
    assert record["versions"]["numpy"] == np.__version__
    assert record["finished"]
    assert record["seconds"] > record["worker_seconds"] > 0


def test_a_newer_format_is_refused():
    run(mean_study())
    path = Path("out/store/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1, "more": 1}))
    for attempt in (lambda: simstudy.open("out"), lambda: run(mean_study())):
        with pytest.raises(InputError, match="newer simstudy"):
            attempt()


def test_a_store_of_format_1_opens_whole():
    """The folder was written by the first release. Never regenerate it."""
    shutil.copytree(Path(__file__).parent / "format_1", "old")
    results = simstudy.open("old")
    assert results.finished
    expected = pd.read_csv("old/expected.csv")
    found = results.replications["u"].to_series().dropna().reset_index()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-14)
    assert results.summary["rmse_n"].sum() + len(results.failures) == 4 * (1 + 8)
    assert "rmse" in results.table("rmse").to_markdown()
