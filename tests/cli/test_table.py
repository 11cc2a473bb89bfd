import pandas as pd
import pytest

import simstudy
from simstudy import measures
from simstudy.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    study = simstudy.Study("exact", grid={"n": [2, 4, 8], "shape": ["flat", "a, b"]})

    @study.method
    def halve(n, shape):
        return {"estimate": 1 / n + (shape != "flat")}

    study.measure("mean", measures.mean())
    study.measure("bias", measures.bias(truth=1))
    study.table("paper", "mean", rows="n", columns="shape", caption="For the paper", digits=2)
    study.figure("none", "lines", "mean", select={"n": 9})  # saves drawing the defaults
    study.run(replications=1, seed=1, out=(out := tmp_path_factory.mktemp("table")), workers=0)
    return out


def run(capsys, folder, *arguments):
    status = main(["table", str(folder), *arguments])
    out, error = capsys.readouterr()
    return status, [" ".join(line.split()) for line in out.splitlines()], error


def test_options_shape_the_table(capsys, folder):
    _, lines, _ = run(
        capsys, folder, "mean", "bias", "--select", "n=2,8", "shape=flat", "--apa", "--digits", "3",
        "--cell", "{mean} [{bias}]", "--criterion", "bias>=-0.6", "--label", "n=Size",
    )  # fmt: skip
    assert {"Size mean [bias]", "2 .500 [-.500]", "8 .125 [-.875]†"} <= set(lines)


def test_a_declared_table_can_be_changed(capsys, folder):
    _, lines, _ = run(capsys, folder, "paper", "--columns", "n", "--select", "shape=a, b")
    assert lines[0] == "For the paper"
    assert "1.50 1.25 1.12" in lines


def test_every_measure_is_written_by_default(capsys, folder, tmp_path):
    run(
        capsys,
        folder,
        "--rows",
        "n,shape",
        "--out",
        str(tmp_path / "t.csv"),
        str(tmp_path / "t.tex"),
    )
    frame = pd.read_csv(tmp_path / "t.csv")
    assert (frame["mean"] - frame["bias"]).tolist() == [1] * 6
    assert r"\toprule" in (tmp_path / "t.tex").read_text()


@pytest.mark.parametrize(
    "words", [["n=2,8", "shape=flat"], ["n=2|8, shape=flat"], ["n=2", "shape=flat", "n=8.0"]]
)
def test_levels_are_chosen_as_for_redo(capsys, folder, words):
    table = simstudy.open(folder).table("mean", select={"n": [2, 8], "shape": "flat"})
    lines = [" ".join(line.split()) for line in str(table).splitlines()]
    assert run(capsys, folder, "mean", "--select", *words)[1] == lines


def test_python_takes_a_declared_table_too(folder):
    table = simstudy.open(folder).table("paper", columns="n", select="shape=flat")
    assert table.layout.caption == "For the paper"
    assert table.layout.rows[0][-3:] == ("0.50", "0.25", "0.12")


def test_variation(capsys, folder):
    assert "shape 91.1" in run(capsys, folder, "mean", "--variation")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mean", "--label", "n=a", "n=b"], "names n twice"),
        (["baas"], 'Did you mean "bias"'),
        (["--rows", "size"], '"size" is no factor'),
        (["--select", "n"], '"=" and a value'),
        (["--select", "n=3"], "Choose from: 2, 4, 8"),
        (["--criterion", "bias"], "<= or >="),
        (["--out", "t.pdf"], "must end in"),
        (["--out", "{folder}/summary.csv"], "run's own files"),
    ],
)
def test_mistakes_get_one_message(capsys, folder, arguments, message):
    status, _, error = run(capsys, folder, *(word.format(folder=folder) for word in arguments))
    assert status == 2
    assert message in error


def test_a_formula_gives_a_metamodel_and_percent_needs_a_rate(capsys, folder):
    _, lines, _ = run(capsys, folder, "mean ~ I(1 / n) + C(shape, Sum)", "--digits", "2")
    assert "I(1 / n) 1.00 (0.00)" in lines
    status, _, error = run(capsys, folder, "mean", "--percent")
    assert (status, "no rate to show in percent" in error) == (2, True)
