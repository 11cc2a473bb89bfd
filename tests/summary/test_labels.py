import enum
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr

import simstudy
from simstudy import InputError, Study, measures
from simstudy.design.cells import Cell
from simstudy.design.steps import Step
from simstudy.engine.reuse.comparing import differences, read_values
from simstudy.engine.worker.recorder import Recorder
from simstudy.store.merge import merge_stores
from simstudy.store.rows import Origin
from simstudy.store.segments import join_segments, read_index, write_segment
from simstudy.summary.labels import Shares, Vocabulary

NAMES = ["x1", "x2", "x10"]
AB = frozenset("ab")


class Model(enum.Enum):
    LINEAR = 1


def recorded(values, batch_size=None, start=0, **declared):
    labels = tuple((dim, tuple(each)) for dim, each in declared.get("coords", {}).items())
    recorder = Recorder(
        Cell("m", "{}", "f", labels), Step("m", print, **declared), start, batch_size
    )
    for value in values:
        recorder.add({"x": value}, None, 0.0)
    return recorder.rows(Origin())


def plain(rows):
    assert not rows.notes
    return [None if each != each else each for each in rows.outputs["x"].ravel().tolist()]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(each, "a") for each in ("a", np.str_("a"), np.array("a"), pd.Categorical(["a"])[0])],
        (Model.LINEAR, "LINEAR"),
        ("a\0\ud800", r"a\x00\ud800"),
        *[(each, None) for each in (None, np.nan, pd.NA)],
        *[
            (make(["b", "a", "b"]), AB)
            for make in (set, frozenset, list, tuple, np.array, pd.Index)
        ],
        (pd.Series(["a", "b", None], index=[3, 7, 9], dtype="string"), AB),
        (pd.Categorical(["b", "a"], categories=list("abc")), AB),
        (np.array(["a", "b"], dtype=np.dtypes.StringDType()), AB),
        (xr.DataArray(["a", "b"], coords={"term": [5, 6]}), AB),
        ({"a": 1, "b": 2}.keys(), AB),
        ({np.int64(3), 4.0}, frozenset([3, 4])),
        *[(e, frozenset()) for e in (set(), [], np.array([]), np.array(["a"])[:0], pd.Index([]))],
    ],
)
def test_what_a_method_may_return(value, expected):
    assert plain(recorded([value, "z", value])) == [expected, "z", expected]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array(["a", "b"]), ["a", "b"]),
        (pd.Series(["a", None], dtype="category"), ["a", None]),
        (["a", 2], ["a", 2.0]),
        ([{"a", "b"}, set()], [AB, frozenset()]),
        ([["a", "b"], []], [AB, frozenset()]),
        ([np.array(["a", "b"]), None], [AB, None]),
        ([[], []], [frozenset()] * 2),
        (np.array([["a", "b"], ["", "b"]]), [AB, frozenset("b")]),
        (None, [None, None]),
    ],
)
def test_what_a_batch_may_return(value, expected):
    assert plain(recorded([value, ["y", "z"]], batch_size=2)) == [*expected, "y", "z"]


def test_a_label_for_each_element_is_lined_up_by_its_own_labels():
    value = pd.Series({"q": "high", "p": "low"})
    rows = recorded([value], dims={"x": ("item",)}, coords={"item": ["p", "q", "r"]})
    assert plain(rows) == ["low", "high", None]


@pytest.mark.parametrize(
    ("value", "batch_size", "message"),
    [
        (np.array([0, 3]), None, "return it as a set"),
        (np.array([], dtype=int), None, "return it as a set"),
        ({"a": 1}, None, "sets of labels"),
        ([["a"], ["b"]], None, "sets of labels"),
        (b"a", None, "sets of labels"),
        ("ab", 2, "first axis"),
        ({"a", "b"}, 2, "first axis"),
    ],
)
def test_what_is_refused(value, batch_size, message):
    assert message in recorded([value], batch_size).notes[0][1].message


@pytest.mark.parametrize("cuts", [[], [1], [2, 3], [1, 2, 3, 4, 5, 6]])
def test_mixed_values_come_back_however_they_were_split(cuts, tmp_path):
    values = [1.5, None, "a", {"a", "b"}, [], '["a"]', "é"]
    edges = [0, *cuts, len(values)]
    parts = [recorded(values[a:b], start=a) for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    path = join_segments([write_segment(tmp_path, "w", 0, [rows]) for rows in parts])
    back = {"x": np.concatenate([v["x"] for v in read_values([s for *_, s in read_index(path)])])}
    assert not differences(back, recorded(values).outputs)
    other = recorded([1.5, "b", "a", {"a"}, None, '["a"]', 2]).outputs
    assert np.flatnonzero(differences(back, other)["x"]).tolist() == [1, 3, 4, 6]
    assert pq.read_table(path)["label.x"].to_pylist()[1:5] == [None, '"a"', '["a","b"]', "[]"]


def selection_study():
    """At a strength of 0 nothing is selected, so most labels never occur there."""
    study = Study("pick", {"strength": [0.0, 0.7]}, constants={"support": {"x1", "x2"}})
    study.step(lambda rng, strength: rng.random(3) < strength, name="seen")
    study.step(lambda seen: "big" if seen[0] else "small", name="size")

    def pick(seen, most):
        if seen.all() and most == 2:
            raise ValueError("too many")
        names = [name for name, flag in zip(NAMES, seen, strict=True) if flag][:most]
        model = "big" if len(names) > 1 else "small"
        # As from R, one name comes alone.
        return {"selected": names[0] if len(names) == 1 else names, "model": model, "k": len(names)}

    study.method(pick, name="all", bind={"most": 3})
    study.method(pick, name="two", bind={"most": 2})
    study.measure("selected", measures.proportions("selected"))
    study.measure("model", measures.proportions("model"))
    study.measure("sets", measures.proportions("selected", whole=True, dim="set"))
    study.measure("k", measures.proportions("k", labels=[2, 7], dim="count"))
    study.measure("gap", measures.difference(measures.proportions("selected"), reference="all"))
    study.measure("exact", measures.accuracy("selected", truth="support"))
    study.measure("right", measures.accuracy("model", truth="size"))
    study.measure("agrees", measures.accuracy("selected", truth="all"), methods="two")
    study.measure("found", found_share, truth="support")
    study.measure("own_right", lambda model, truth: np.mean(model == truth), truth="size")
    study.measure("b", lambda model: np.mean([each.startswith("b") for each in model]))
    study.table("t", ["selected"], columns="label")
    study.figure("f", "lines", "selected")
    return study


def found_share(selected, truth):
    return np.mean([len(each & truth) / len(truth) for each in selected])


@pytest.fixture(scope="module")
def picked(tmp_path_factory):
    return selection_study().run(60, seed=1, out=tmp_path_factory.mktemp("pick"), workers=0)


@pytest.mark.xdist_group("picked")
def test_shares_are_those_of_the_replications(picked):
    summary, kept = picked.summary, picked.replications.load()
    assert summary["label"].to_numpy().tolist() == [*NAMES, "big", "small"]
    assert kept["support"].to_numpy().tolist() == [{"x1", "x2"}] * 2
    assert summary["selected"].attrs["rate"]
    for strength in (0.0, 0.7):
        for method in ("all", "two"):
            at = {"strength": strength, "method": method}
            cell, values = summary.sel(at), kept.sel(at)
            ok = np.array([each is not None for each in values["selected"].to_numpy()])
            sets, models = values["selected"].to_numpy()[ok], values["model"].to_numpy()[ok]
            full = kept["selected"].sel(at | {"method": "all"}).to_numpy()[ok]
            for name in NAMES:
                has, own = np.array([name in each for each in sets]), cell.sel(label=name)
                assert (own["selected"], own["selected_n"]) == (has.mean(), ok.sum())
                assert own["selected_mcse"] == pytest.approx(has.std() / ok.sum() ** 0.5)
                assert (own["gap"], own["gap_n"], own["model_n"]) == (0, ok.sum(), 0)
            assert cell["model"].sel(label="big") == cell["b"] == np.mean(models == "big")
            assert (
                cell["exact"] == cell["sets"].sel(set="{x1, x2}") == np.mean(sets == {"x1", "x2"})
            )
            assert cell["sets"].sum() == pytest.approx(1)
            assert cell["k"].to_numpy().tolist() == [np.mean([len(s) == 2 for s in sets]), 0]
            right = np.mean(models == values["size"].to_numpy()[ok])
            assert cell["right"] == cell["own_right"] == right
            assert cell["found"] == found_share(sets, {"x1", "x2"})
            assert method == "all" or cell["agrees"] == np.mean(sets == full)
    assert 0 < summary["selected_n"].sel({"strength": 0.7, "method": "two", "label": "x1"}) < 60
    assert "x10" in (picked.folder / "tables" / "t.md").read_text()
    xr.testing.assert_identical(simstudy.open(picked.folder).summary, summary)


@pytest.mark.xdist_group("picked")
def test_merged_shards_give_the_same(picked, tmp_path):
    study = selection_study()
    for k in (1, 2):
        study.run(60, seed=1, out=tmp_path / str(k), workers=0, shard=f"{k}/2")
    merge_stores([tmp_path / "2", tmp_path / "1"], tmp_path / "both")
    merged = simstudy.open(tmp_path / "both", study)
    xr.testing.assert_identical(merged.summary, picked.summary)
    xr.testing.assert_identical(merged.replications.load(), picked.replications.load())


def summary_of(study, replications, folder):
    """Without the figures, which take most of the time."""
    study.run(replications, seed=1, out=folder, workers=0, shard="1/1")
    return simstudy.open(folder, study).summary


def test_labels_over_a_dimension_in_batches(tmp_path):
    study = Study("flags", constants={"true": ["H", "L"]}, batch_size=20)
    study.method(
        lambda rng, batch_size: {"flag": rng.choice(["H", "L"], (batch_size, 2), p=[0.8, 0.2])},
        name="m",
        dims={"flag": "item"},
    )
    study.measure("each", measures.proportions("flag"))
    study.measure("pooled", measures.proportions("flag"), over="item")
    study.measure("right", measures.accuracy("flag", truth="true"))
    both = measures.custom(lambda flag, truth: (flag == truth).all(axis=1).mean(), dims="item")
    study.measure("both", both, truth="true")
    summary = summary_of(study, 50, tmp_path).sel({"method": "m"})
    high = simstudy.open(tmp_path).replications["flag"].to_numpy()[0] == "H"
    assert summary["each"].sel(label="H").to_numpy().tolist() == high.mean(axis=1).tolist()
    assert summary["pooled"].sel(label="H") == pytest.approx(high.mean())
    assert summary["pooled_mcse"][0] == pytest.approx(high.mean(axis=0).std(ddof=1) / 50**0.5)
    assert summary["right"].to_numpy().tolist() == [high[0].mean(), (~high[1]).mean()]
    assert summary["both"] == (high[0] & ~high[1]).mean()


def test_numbers_among_labels_come_back_as_numbers(tmp_path):
    def choose(rng):
        k = int(rng.integers(3))
        return {"order": k or "none", "indices": set(np.arange(k))}

    study = Study("numbers", constants={"support": [0, 1]})
    study.method(choose)
    study.measure("order", measures.proportions("order"))
    study.measure("index", measures.proportions("indices", dim="variable"))
    study.measure("exact", measures.accuracy("indices", truth="support"))
    study.measure("two", measures.accuracy("order", truth=2))
    study.measure("own", lambda order: np.mean(order == 2))
    study.measure("one", lambda indices: np.mean([1 in each for each in indices]))
    summary = summary_of(study, 40, tmp_path).sel({"method": "choose"})
    orders = simstudy.open(tmp_path).replications["order"].to_numpy()[0].tolist()
    assert set(orders) == {1, 2, "none"}
    assert summary["label"].to_numpy().tolist() == ["1", "2", "none"]
    assert summary["index"].sel(variable="0") == 1 - orders.count("none") / 40
    shares = [summary["order"][1], *(summary[name] for name in ("exact", "two", "own", "one"))]
    assert shares == [orders.count(2) / 40] * 5


def test_messages_fill_neither_the_store_nor_the_summary(tmp_path):
    def talk(rng):
        essay = rng.bytes(5000).hex()
        return {"message": "fine" if rng.random() < 0.3 else essay, "none": []}

    study = Study("talk")
    study.method(talk)
    study.measure("said", measures.proportions("message"))
    study.measure("nothing", measures.proportions("none", dim="unseen"))
    summary_of(study, 1800, tmp_path)
    study.measure("mean", measures.mean("message"))
    results = simstudy.open(tmp_path, study)
    summary = results.summary
    assert summary["label"].to_numpy().tolist() == ["fine", "(other)"]
    assert summary["said"].to_numpy()[0] == pytest.approx([0.3, 0.7], abs=0.04)
    assert (summary["nothing"].item(), summary["nothing_n"].item()) == (0, 1800)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.parquet")) < 1800 * 500
    lumped, no_numbers = results.remarks
    assert "counted as (other)" in lumped
    assert 'such as "fine", for 1,800 of its 1,800 values of message' in no_numbers


@pytest.mark.usefixtures("quick")
def test_a_message_that_never_repeats_does_not_make_a_run_stale(tmp_path):
    def choose(rng):
        return {"model": rng.choice(["a", "b"]), "message": f"done at {time.time_ns()}"}

    study = Study("replayed")
    study.method(choose)
    first = study.run(5, seed=1, out=tmp_path, workers=0).replications.load()
    again = study.run(5, seed=1, out=tmp_path, workers=0).replications.load()
    xr.testing.assert_identical(first, again)


def test_the_dimension_of_labels_must_be_free():
    study = Study("s", {"label": [1, 2]})
    study.method(lambda rng, label: {"x": "a"}, name="m")
    study.measure("p", measures.proportions("x"))
    with pytest.raises(InputError, match="another with dim="):
        study.run(2, seed=1, workers=0)


@pytest.mark.parametrize("pooled", [1, 3])
@pytest.mark.parametrize("paired", [False, True])
def test_se_of_shares_is_the_spread_over_repeated_studies(pooled, paired):
    rng, vocabulary = np.random.default_rng(0), Vocabulary()
    codes = np.array([vocabulary.code(frozenset(each)) for each in ("a", "ab", "", "bc")])
    shape = 1000, pooled, 300
    chance = (rng.random((1000, 1, 300)) + rng.random(shape) / 4) % 1
    own, other = (
        codes[np.searchsorted([0.6, 0.8, 0.95], (chance + shift * rng.random(shape)) % 1)]
        for shift in (0, 0.2)
    )
    lost = rng.random(shape) < 0.2
    own[lost] = other[lost] = np.nan
    measure = measures.proportions("x")
    measure = measures.difference(measure, reference="r") if paired else measure
    result = Shares(measure, vocabulary, [own]).evaluate({"estimate": own, "reference": other})
    ratio = np.sqrt(np.mean(result.mcse**2, axis=0)) / result.value.std(axis=0)
    assert ratio == pytest.approx([1, 1, 1], abs=0.1)


def test_a_store_of_format_2_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store" / "format_2", tmp_path / "old")
    results = simstudy.open(tmp_path / "old")
    assert results.summary["mean"].to_numpy().tolist() == [
        [0.36448889040454924],
        [0.07729940863502169],
    ]
    assert results.replications["ends"].count() == 20
