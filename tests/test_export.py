"""A step's data sets as files for other software."""

from collections import namedtuple
from dataclasses import make_dataclass, replace
from pathlib import Path
from shutil import copytree

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
import xarray as xr
from scipy import sparse, stats

import simstudy
from simstudy import InputError, Study, measures
from simstudy.cli import main
from simstudy.exporting import datasets
from simstudy.exporting.staging import staging
from simstudy.options import Options
from tests.support import mean_study, signal_before, write

pytestmark = pytest.mark.usefixtures("quick")

REGRESSION = """
import os
from pathlib import Path

import numpy as np
import simstudy

study = simstudy.Study("regression", {"n": [4, 6], "shrink": [0.0, 0.5]})

@study.step(fixed=True)
def beta(rng):
    return rng.normal(size=2) + float(Path("shift.txt").read_text())

@study.step
def data(rng, n, beta, noise=1.0):
    x = np.random.normal(size=(n, 2))
    errors = sum(len(word) * rng.normal(size=n) for word in {"a", "bb", "ccc", "dddd"})
    return {"x": x, "y": x @ beta + noise * errors}

@study.method
def last(data, shrink):
    if "FORBIDDEN" in os.environ:
        os._exit(1)
    return {"x": data["x"][-1, 1], "y": data["y"][-1]}
"""


def read(path):
    if path.suffix == ".csv":
        return pyarrow.csv.read_csv(path).to_pandas()  # Older pandas drop a number's last bit.
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_stata(path)


@pytest.fixture(autouse=True)
def in_this_process(request, monkeypatch):
    """A worker takes long to start. Only the study that goes through a set needs one."""
    if "regression" not in request.fixturenames:
        monkeypatch.setattr(Options, "in_one_sandbox", lambda self: replace(self, workers=0))


@pytest.fixture
def regression(here):
    write(here / "shift.txt", "1")
    return simstudy.load(write(here / "s.py", REGRESSION)).run(3, out="run", workers=0)


@pytest.mark.parametrize("form", ["csv", "stata"])
def test_the_files_hold_what_the_methods_saw(regression, here, monkeypatch, form):
    monkeypatch.setenv("FORBIDDEN", "1")
    assert main(["export", "run", "data", "--out", "sets", "--format", form]) == 0
    index = pd.read_csv("sets/index.csv")
    assert list(index) == ["condition", "n", "shrink", "replication", "file", "error"]
    assert len(index) == 12
    assert index["file"].nunique() == 6  # The data do not depend on `shrink`.
    for row in index.itertuples():
        data = read(here / "sets" / row.file)
        seen = regression.replications.sel(n=row.n, shrink=row.shrink, replication=row.replication)
        assert list(data) == ["x_1", "x_2", "y"]
        assert len(data) == row.n
        assert (data["x_2"].iloc[-1], data["y"].iloc[-1]) == (seen["x"].values, seen["y"].values)


def test_a_choice_before_any_run_has_the_data_of_the_later_run(regression, here, capsys):
    choice = ["data", "--conditions", "n=6", "--replications", "0,2-2"]
    assert main(["export", "s.py", *choice, "--out", "a"]) == 2
    assert "--seed" in capsys.readouterr().err
    assert main(["export", "s.py", *choice, "--out", "a", "--seed", str(regression.seed)]) == 0
    assert main(["export", "run", *choice, "--out", "b"]) == 0
    names = sorted(path.name for path in here.glob("a/*.csv"))
    assert names == ["data_c2_r0.csv", "data_c2_r2.csv", "index.csv"]
    assert all((here / "a" / n).read_bytes() == (here / "b" / n).read_bytes() for n in names)

    assert main(["export", "run", "beta", "--out", "fixed"]) == 0
    index = pd.read_csv("fixed/index.csv")
    assert index["file"].tolist() == ["beta_c0.csv"] * 4
    assert index["replication"].isna().all()


def test_a_step_that_has_changed_since_the_run_is_refused(regression, here, capsys):
    def export(old, new):
        write(here / "s.py", REGRESSION.replace(old, new))
        status = main(["export", "run", "data", "--out", "sets", "--replications", "1"])
        return status, capsys.readouterr().err

    edits = [("noise * ", "2 * noise * "), ("size=2", "2, size=2"), ("]})", "]}, batch_size=2)")]
    for edit in [*edits, ("]})", ']}, constants={"noise": 2})')]:
        status, said = export(*edit)
        assert (status, "no longer give the data" in said) == (2, True)
    write(here / "shift.txt", "2")
    assert "shift.txt changed" in export("", "")[1]
    assert not (here / "sets").exists()
    write(here / "shift.txt", "1")
    assert export('data["y"][-1]', "0")[0] == 0  # Only a method is another.


def test_a_batch_is_cut_into_its_replications_and_failures_are_listed(here):
    study = Study("batched", {"n": [3, 0]}, batch_size=4)

    @study.step
    def samples(rng, n, batch_size):
        return rng.normal(size=(batch_size, n)), rng.normal(size=(batch_size, 5)), 1 / n

    @study.method
    def ends(samples):
        return {"a": samples[0][:, -1], "b": samples[1][:, -1]}

    stored = study.run(6, seed=1, workers=0).replications.sel(n=3).squeeze()
    index = study.export("samples", "sets")
    good, bad = index[index["n"] == 3], index[index["n"] == 0]
    for part, output in {"samples_1": "a", "samples_2": "b"}.items():
        files = good.loc[good["part"] == part, "file"]
        assert [read(here / "sets" / f)[part].iloc[-1] for f in files] == list(
            stored[output].values
        )
    assert bad["file"].isna().all()
    assert bad["error"].str.contains("ZeroDivisionError").tolist() == [True] * 6


def test_only_the_axis_that_follows_the_batch_size_is_cut(here):
    study = Study("shared", {"n": [4, 2, 5]}, batch_size=4, seed=1)

    @study.step
    def data(rng, batch_size, n):
        return {
            "x": np.arange(2 * n).reshape(n, 2),
            "names": list("abcde"[:n]),
            "groups": np.tile(np.arange(n), (batch_size, 1)),
            "y": rng.normal(size=(n, batch_size)),
            "frames": [pd.DataFrame({"z": np.full(n, k)}) for k in range(batch_size)],
        }

    study.method(lambda data: {"last": data["y"][-1]}, name="ends")
    stored = study.run(6, workers=0).replications["last"].squeeze()
    index = study.export("data", "sets")
    assert len(index) == 18
    for row in index.itertuples():
        found = read(here / "sets" / row.file)
        assert found["x_2"].tolist() == list(range(1, 2 * row.n, 2))
        assert found["names"].tolist() == list("abcde"[: row.n])
        assert found["groups"].tolist() == list(range(row.n))
        assert found["z"].tolist() == [row.replication % 4] * row.n
        assert found["y"].iloc[-1] == stored.sel(n=row.n, replication=row.replication)


def test_a_lone_array_is_cut_even_if_its_length_is_written_out(here):
    study = Study("written", batch_size=4, seed=1)
    study.step(lambda rng: np.arange(8).reshape(4, 2) + 0 * rng.random(), name="data")
    index = study.export("data", "sets", replications=[3])
    assert read(here / "sets" / index["file"][0])["data"].tolist() == [6, 7]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda rng, batch_size: (rng.random(batch_size), rng.random(3 * batch_size)), "no one"),
        (lambda rng: (rng.random((4, 4)), np.arange(4)), "parameter batch_size"),
    ],
)
def test_a_batch_that_cannot_be_cut_is_refused(data, message):
    study = Study("flat", batch_size=4, seed=1)
    study.step(data, name="data")
    with pytest.raises(InputError, match=message):
        study.export("data", "sets", replications=2)


def test_no_file_of_the_user_is_replaced(here):
    study = mean_study(seed=1)
    own = write(here / "sets/draw_c1_r1.csv", "mine")
    with pytest.raises(InputError, match="no record of writing"):
        study.export("draw", "sets", replications=2)
    assert list((here / "sets").iterdir()) == [own]
    study.export("draw", "sets", replications=[0, 2])
    study.export("draw", "sets", replications=1)
    names = sorted(path.name for path in here.glob("sets/[!.]*"))
    assert names == ["draw_c0_r0.csv", "draw_c1_r0.csv", "draw_c1_r1.csv", "index.csv"]
    assert own.read_text() == "mine"
    write(here / "other/index.csv", "mine")
    with pytest.raises(InputError, match="not from an export"):
        study.export("draw", "other")


@pytest.mark.parametrize("name", ["index.csv", "draw_c0_r0.csv", "draw_c1_r1.csv"])
def test_a_changed_file_is_neither_replaced_nor_removed(here, name):
    study = mean_study(seed=1)
    study.export("draw", "sets", replications=2)
    pd.read_csv(path := here / "sets" / name).assign(estimate=1).to_csv(path, index=False)
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    with pytest.raises(InputError, match=f"since they were exported: {name}. .* Move"):
        study.export("draw", "sets", replications=1)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before
    path.rename("theirs.csv")
    assert len(study.export("draw", "sets", replications=1)) == 2


def exported(folder):
    """All that is in a folder, but for its records."""
    paths = (path for path in Path(folder).iterdir() if path.suffix != ".json")
    return {path.name: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def old_and_new():
    """The old export is in "sets", and `export_anew` gives the new one."""
    mean_study(seed=1).export("draw", "sets", replications=3)
    export_anew("new")
    return exported("sets"), exported("new")


def export_anew(out="sets"):
    mean_study(seed=2).export("draw", out, replications=2)


def before_each_move(monkeypatch, action):
    def moving(path, target, move=Path.replace):
        action(path)
        return move(path, target)

    monkeypatch.setattr(Path, "replace", moving)


@pytest.mark.parametrize(
    ("place", "is_replaced"),
    [
        ("simstudy.exporting.saved.Saved.compute", False),
        ("simstudy.exporting.export.file_digest", False),
        ("simstudy.exporting.export.swap", True),
        ("shutil.rmtree", True),
    ],
)
def test_a_stop_leaves_one_export_whole(old_and_new, monkeypatch, capsys, place, is_replaced):
    capsys.readouterr()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        signal_before(patch, place)
        export_anew()
    assert exported("sets") == old_and_new[is_replaced]
    assert ("Wrote" in capsys.readouterr().err) == is_replaced


def test_a_kill_leaves_no_index_over_a_part_and_is_mended(old_and_new, monkeypatch):
    copies = []  # Of the folder, as a kill at each moment would leave it.
    with monkeypatch.context() as patch:
        before_each_move(patch, lambda _: copies.append(copytree("sets", f"{len(copies)}")))
        export_anew()
    monkeypatch.setattr("psutil.pid_exists", lambda _: False)
    for copy in copies:
        shown = {name: each for name, each in exported(copy).items() if name[0] != "."}
        assert any(shown.items() <= whole.items() for whole in old_and_new)
        assert shown in old_and_new or "index.csv" not in shown
        export_anew(copy)
        assert exported(copy) == old_and_new[1]


def test_the_hidden_folder_of_a_living_export_is_left_to_it(here):
    with staging(here / "sets") as scratch:
        export_anew()
        assert scratch.is_dir()


def test_a_second_ctrl_c_leaves_the_old_export_whole(old_and_new, monkeypatch):
    def interrupt(path):
        if path.name == "draw_c1_r0.csv" and path.parent.name.startswith(".partial"):
            raise KeyboardInterrupt  # As the second does, even where the first has to wait.

    before_each_move(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        export_anew()
    assert exported("sets") == old_and_new[0]


def test_a_file_that_is_in_use_leaves_the_old_export_whole(old_and_new, monkeypatch):
    def refuse(path):
        if path == Path("sets/draw_c1_r0.csv"):
            raise PermissionError  # As on Windows.

    before_each_move(monkeypatch, refuse)
    with pytest.raises(PermissionError, match=r"draw_c1_r0\.csv\. Close it"):
        export_anew()
    assert exported("sets") == old_and_new[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": "drew"}, 'Did you mean "draw"'),
        ({"step": "average"}, "is a method"),
        ({"format": "xlsx"}, "csv, parquet, stata"),
        ({"conditions": "n=4"}, "no level 4"),
        ({"replications": "5-2"}, "as in 100-199"),
        ({"replications": "0-99999999999"}, "1,000,000"),
        ({"replications": 600_000}, "the limit is"),
        ({"replications": [-1]}, "from 0"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(here, options, message):
    with pytest.raises(InputError, match=message):
        mean_study(seed=1).export(**{"step": "draw", "out": "sets"} | options)
    assert not list(here.iterdir())


def test_the_folder_of_a_search_says_how_to_get_its_data(here, monkeypatch):
    monkeypatch.setattr("simstudy.solving.solved.Solved.save", lambda *_: None)
    study = Study("search", {"n": [16]})
    study.step(lambda rng, n: rng.normal(n, 0.01), name="data")
    study.method(lambda data: {"estimate": data}, name="same")
    study.measure("mean", simstudy.measures.mean())
    study.solve("n", between=(16, 19), measure="mean", target=30, seed=7, out="out", workers=0)
    with pytest.raises(InputError, match=r'a search for "n".*--seed 7'):
        study.export("data", "sets", results="out")
    file = study.export("data", "sets", seed=7, replications=1)["file"].item()
    had = simstudy.open("out").replications["estimate"].values
    assert read(here / "sets" / file)["data"].item() == had[0, 0, 0]


def test_a_collaborators_results_are_read_back_as_a_method(here):
    index = mean_study(seed=1).export("draw", "sets", replications=4, format="stata")
    index["estimate"] = [read(here / "sets" / file)["draw"].max() for file in index["file"]]
    index.iloc[::-1].to_csv("theirs.csv", index=False)
    study = mean_study(seed=1)

    @study.step
    def theirs():
        return read(here / "theirs.csv").set_index(["n", "replication"])

    @study.method
    def stata(theirs, n, replication):
        return {"estimate": theirs.loc[(n, replication), "estimate"]}

    study.method(lambda draw: {"estimate": draw.max()}, name="ours")
    estimate = study.run(4, workers=0).replications["estimate"]
    assert (estimate.sel({"method": "stata"}) == estimate.sel({"method": "ours"})).all()


FRAME = pd.DataFrame({"g": pd.Categorical([10, 20]), "t": ["é", "=b"]})
TWO = np.array([1.5, 2.5])


class Trial:
    def __init__(self):
        self.y, self._cache = TWO, 1


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.5, [{"v": [0.5]}]),
        ([1, 2], [{"v": [1, 2]}]),
        ([[1, 2], [3, 4]], [{"v_1": [1, 3], "v_2": [2, 4]}]),
        (np.arange(2).reshape(1, 1, 2), [{"v_1_1": [0], "v_1_2": [1]}]),
        (np.float32([0.1]), [{"v": [float(np.float32(0.1))]}]),
        ((TWO, np.ones(3)), [{"v_1": [1.5, 2.5]}, {"v_2": [1, 1, 1]}]),
        ({"cut": 3, "y": TWO, "law": stats.norm()}, [{"y": [1.5, 2.5], "cut": [3, 3]}]),
        ({"a": {"y": TWO}, "b": {"y": -TWO}}, [{"a_y": [1.5, 2.5], "b_y": [-1.5, -2.5]}]),
        (namedtuple("N", "a b")(TWO, ["x", "y"]), [{"a": [1.5, 2.5], "b": ["x", "y"]}]),
        (make_dataclass("D", ["a"])(sparse.csr_array([[1, 0]])), [{"a_1": [1], "a_2": [0]}]),
        ((FRAME, pd.Series(TWO, [7, 3])), [{"g": [10, 20], "t": ["é", "=b"], "v_2": [1.5, 2.5]}]),
        ([FRAME[["g"]], FRAME[["g"]]], [{"g": [10, 20]}] * 2),
        ([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}], [{"a": [1, 2], "b": ["x", "y"]}]),
        (Trial(), [{"y": [1.5, 2.5]}]),
        (xr.Dataset({"a": (("i", "j"), [[1, 2]])}), [{"a_1": [1], "a_2": [2]}]),
        (xr.DataArray([[1, 2]], {"j": ["p", "q"]}, ("i", "j")), [{"v_p": [1], "v_q": [2]}]),
        (pd.Series({"p": 1, "q": 2}), [{"v_label": ["p", "q"], "v": [1, 2]}]),
        (FRAME.set_index("t"), [{"t": ["é", "=b"], "g": [10, 20]}]),
    ],
)
def test_values_become_tables_in_every_format(tmp_path, value, expected):
    found = datasets.members("v", value)
    tables = datasets.arrange([datasets.shapes(found)]).values()
    for form in datasets.FORMATS.values():
        for names, columns in zip(tables, expected, strict=True):
            form.write(datasets.table(found, names), path := tmp_path / f"a{form.suffix}")
            assert read(path).to_dict("list") == columns


@pytest.mark.parametrize("value", [np.inf, 2**60 + 1])
def test_what_stata_cannot_hold_is_refused(tmp_path, value):
    with pytest.raises(InputError, match="another format"):
        datasets.FORMATS["stata"].write(pd.DataFrame({"a": [value]}), tmp_path / "a.dta")


def test_all_data_sets_have_one_layout():
    groups = [datasets.members("v", (np.ones(3), np.ones(n))) for n in (3, 4)]
    assert datasets.arrange(map(datasets.shapes, groups)) == {"v_1": ["v_1"], "v_2": ["v_2"]}


@pytest.mark.parametrize("digits", [None, "%.15g", "%.17g"])
def test_the_manuals_recipe_brings_back_the_results_of_computed_levels(digits):
    page = (Path(__file__).parents[1] / "docs/designs.md").read_text("utf-8")
    recipe = page.partition("### Bringing the results back")[2].split("```")[1]
    levels = [0, 0.1 + 0.2, 1 / 3, 2**0.5, 1e-5 / 3, 1e-20 / 3, 1e15 / 7]
    for old, new in {
        "python\n": "",
        "[1 / 3, 1]": repr(levels),
        "replications=20": "replications=2",
        "# These two": "index = pd.read_csv('for_stata/index.csv')  #",
        "index=False": f"index=False, float_format={digits!r}",
        'print(shared.run().table("bias"))': "",
    }.items():
        assert old in recipe
        recipe = recipe.replace(old, new)
    exec(recipe, namespace := {"__name__": "example", "simstudy": simstudy, "measures": measures})
    study = namespace["shared"]
    study.method(lambda sample: {"estimate": np.median(sample["y"])}, name="ours")
    found = study.run(workers=0).replications["estimate"]
    ours = found.sel({"method": "ours"})
    np.testing.assert_allclose(found.sel({"method": "stata"}), ours, rtol=1e-9, equal_nan=False)
