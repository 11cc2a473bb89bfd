"""Designs that are not grids: samples, fractions, and cases from tables."""

import decimal
import json
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

import simstudy
from simstudy import InputError, Study
from simstudy.cases import list_cases
from simstudy.cli import main
from simstudy.design.grid import make_grid
from tests.support import assert_same, mean_study, write

N = {"from": 30, "to": 3000, "log": True}
SAMPLE = {"n": N, "rho": {"from": 0.0, "to": 0.7}, "errors": ["normal", "skewed"]}
UNIT = {"from": 0.0, "to": 1.0}


def rows(grid):
    labels = grid.conditions.factors
    return pd.DataFrame(
        {
            name: [labels[name][k] for k in at]
            for name, at in zip(labels, grid.positions.T, strict=True)
        }
    )


def sampled(size, **factors):
    return rows(make_grid({}, {}, sample={"size": size, **factors}))


def test_a_sample_is_the_same_everywhere_and_for_ever():
    # Stored results go by these levels. If they change, every sampled study is recomputed.
    with decimal.localcontext(prec=3, rounding=decimal.ROUND_UP):
        assert sampled(3, **SAMPLE).values.tolist() == [
            [30, 0.2611, "normal"],
            [958, 0.5487, "skewed"],
            [115, 0.1077, "skewed"],
        ]


def test_a_larger_sample_begins_with_the_smaller_in_any_order_of_keys():
    larger = sampled(100, **dict(reversed(SAMPLE.items())))
    pd.testing.assert_frame_equal(larger.loc[:36, list(SAMPLE)], sampled(37, **SAMPLE))


def test_a_sample_is_as_even_as_scipys():
    points = sampled(256, **dict.fromkeys("abcde", UNIT)).to_numpy()
    theirs = [qmc.discrepancy(qmc.Sobol(5, seed=seed).random(256)) for seed in range(20)]
    assert qmc.discrepancy(points) < 1.1 * max(theirs)
    assert np.abs(np.corrcoef(points.T) - np.eye(5)).max() < 0.02
    digits = sampled(256, a={"from": 0, "to": 15}, b={"from": 0, "to": 15})
    assert len(digits) == 256  # One point in each square.


def test_whole_numbers_are_even_to_both_ends():
    frame = sampled(1024, k={"from": -1, "to": 2}, n={"from": 1, "to": 4, "log": True}, u=UNIT)
    assert Counter(frame["k"]) == {-1: 256, 0: 256, 1: 256, 2: 256}
    shares = np.diff(np.log([0.5, 1.5, 2.5, 3.5, 4.5])) / np.log(9)
    assert np.abs(np.bincount(frame["n"])[1:] - 1024 * shares).max() < 2


def test_real_levels_are_short_and_inside_their_range():
    frame = sampled(8192, u=UNIT, v={"from": 1e-3, "to": 1e3, "log": True})
    assert (frame["u"].min(), frame["u"].max()) == (0.0001, 0.9999)
    assert (frame["u"] == frame["u"].round(4)).all()
    assert all(value == float(f"{value:.4g}") for value in frame["v"])
    assert np.abs(np.histogram(np.log10(frame["v"]), range(-3, 4))[0] - 8192 / 6).max() < 3


def test_repeated_points_are_run_once():
    grid = make_grid({}, {}, sample={"size": 64, "k": {"from": 1, "to": 3}, "e": ["a", "b"]})
    assert len(grid) == len(rows(grid).drop_duplicates()) == 6
    assert "6 are distinct" in grid.layout.descriptions["Sample"]


def test_an_exclusion_may_give_a_stretch_of_a_sampled_factor():
    rule = {"rho": {"from": 0.5, "to": 1}, "errors": "skewed"}
    kept = rows(make_grid({}, {}, [rule], sample={"size": 64, **SAMPLE}))
    every = sampled(64, **SAMPLE)
    assert kept.values.tolist() == every.query("rho < 0.5 or errors == 'normal'").values.tolist()


def test_a_sample_grows_merges_and_is_replayed(rerun):
    study = mean_study({"shift": [0, 1]}, sample={"size": 4, "n": N})
    small = rerun(study, 3)[0].replications.load()
    larger = study.with_design(sample={"size": 6})
    results, n_computed, _ = rerun(larger, 3)
    assert n_computed == 2 * 2 * 3
    assert results.replications.isel(condition=range(8)).equals(small)
    assert json.loads(simstudy.open("out").summary.attrs["sampled"]) == {"n": "log"}

    stored = results.replications["estimate"].isel(condition=9, replication=2).squeeze()
    for choice in ("condition=9", {"n": int(stored["n"]), "shift": 1}):
        assert larger.replay(choice, 2)["average"]["estimate"] == stored
    assert rerun(larger, 3, redo="condition=0,9")[1] == 6

    rerun(study, 3, out="small")
    merged = simstudy.merge(["small", "out"], "both")
    assert_same(merged, results)
    assert "6 points" in merged._manifest.overview()["Sample"]


def test_a_constant_and_a_sampled_factor_can_change_places():
    study = Study("s", constants={"rho": 0.1}, sample={"size": 4, "n": N})
    varied = study.with_design(sample={"size": 4, **SAMPLE})
    assert not varied._declared.grid.constants
    assert list(varied.with_design(constants={"n": 5})._declared.grid.factors) == ["rho", "errors"]


def two_levels(count):
    return {f"f{k:02}": [-1, 1] for k in range(count)}


def words(frame, length):
    signs = frame.to_numpy()
    sets = combinations(range(frame.shape[1]), length)
    return sum(abs(signs[:, each].prod(axis=1).sum()) == len(frame) for each in sets)


# The numbers of words of length 3, 4 and 5 in the fractions of minimum aberration.
@pytest.mark.parametrize(
    ("n_factors", "size", "expected"),
    [
        (3, 4, [1, 0, 0]), (7, 8, [7, 7, 0]), (5, 16, [0, 0, 1]), (8, 16, [0, 14, 0]),
        (9, 16, [4, 14, 8]), (7, 32, [0, 1, 2]), (9, 32, [0, 6, 8]), (16, 32, [0, 140, 0]),
        (8, 64, [0, 0, 2]), (12, 64, [0, 6, 24]), (11, 128, [0, 0, 6]), (17, 256, [0, 0, 34]),
        (4, 16, [0, 0, 0]),
    ],
)  # fmt: skip
def test_a_fraction_has_the_least_aberration_and_the_aliases_it_states(n_factors, size, expected):
    grid = make_grid(two_levels(n_factors), {}, fraction=size)
    frame = rows(grid)
    assert len(frame.drop_duplicates()) == size
    assert (frame.T @ frame == size * np.eye(n_factors)).all(axis=None)
    assert [words(frame, length) for length in (3, 4, 5)] == expected
    effects = {}
    for names in [*combinations(frame, 1), *combinations(frame, 2)]:
        column = frame[list(names)].to_numpy().prod(axis=1)
        effects.setdefault(tuple(column * column[0]), []).append(":".join(names))
    assert grid.layout.aliases == [" = ".join(same) for same in effects.values() if len(same) > 1]


def test_a_fraction_does_not_depend_on_the_order_of_its_factors():
    factors = two_levels(6)
    one = rows(make_grid(factors, {}, fraction=16))
    other = rows(make_grid(dict(reversed(factors.items())) | {"c": [0]}, {}, fraction=16))
    assert sorted(one.values.tolist()) == sorted(other[list(one)].values.tolist())


def test_plan_and_the_report_state_the_aliases(here, capsys):
    code = """
        import simstudy
        study = simstudy.Study("f")
        study.method(lambda a, b, c, d: {"estimate": a + b + c + d}, name="total")
        study.measure("mean", simstudy.measures.mean())
    """
    write(here / "f.py", code)
    grid = "".join(f"{name} = [0, 1]\n" for name in "abcd")
    write(here / "f.toml", f'study = "f.py"\nfraction = 8\n[grid]\n{grid}')
    assert main(["plan", "f.toml"]) == main(["run", "f.toml", "--workers", "0"]) == 0
    for text in (capsys.readouterr().out, (here / "results/f/report.html").read_text("utf-8")):
        assert "8 of 16 conditions, at resolution IV, with d = a:b:c" in text
        assert "a:b = c:d; a:c = b:d; a:d = b:c" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample": {"n": N}}, "needs a size"),
        ({"sample": {"size": 10**9, "n": N}}, "131,072"),
        ({"sample": {"size": N, "n": N}}, "Call the factor something else"),
        ({"sample": {"size": 4, "n": 5}}, "make it a constant"),
        ({"sample": {"size": 4, "n": N | {"from": 0}}}, "cannot reach 0"),
        ({"sample": {"size": 4, "n": N | {"to": 3}}}, "smaller end"),
        ({"sample": {"size": 4, "n": N | {"lg": True}}}, 'unknown key "lg"'),
        ({"sample": {"size": 4, "n": {"min": 1, "max": 5}}}, "`from` and `to`"),
        ({"sample": {"size": 4, "n": (1, 5)}}, "`from` and `to`"),
        ({"sample": {"size": 4, "n": {"from": 1}}}, "finite numbers"),
        ({"sample": {"size": 4, "n": N}, "grid": {"n": [1]}}, "set twice"),
        ({"grid": two_levels(5), "fraction": 4}, "choose from: 8, 16, 32"),
        ({"grid": two_levels(5), "fraction": 0.5}, "number of conditions"),
        ({"grid": {"a": [1, 2, 3]}, "fraction": 2}, '"a" has 3'),
        ({"grid": two_levels(3), "fraction": 4, "exclude": {"f00": 1}}, "aliases"),
        ({"cases": pd.DataFrame({"n": [1, None]})}, 'Case 2 has nothing for "n"'),
        ({"cases": pd.DataFrame({"n": [1, 1]})}, "Case 2 repeats case 1"),
        ({"cases": "absent.csv"}, "cannot be read"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Study("s", **arguments)


CASES = [
    {"n": 10, "rho": 0.0, "model": "null", "paired": True},
    {"n": 1500, "rho": 0.125, "model": "süß", "paired": False},
]


def typed(study):
    settings = (study._declared.grid.settings(at) for at in study._declared.grid.positions)
    return [{name: repr(each.value) for name, each in case.items()} for case in settings]


def test_cases_from_a_frame_or_a_file_are_those_that_one_would_type(here):
    frame = pd.DataFrame(CASES)
    frame.to_csv("pandas.csv")
    frame.to_excel("book.xlsx", index=False)
    write(
        here / "r.csv",
        '"","n","rho","model","paired"\n"1",10,0,"null",TRUE\n"2",1500,.125,"süß",FALSE\n',
    )
    german = "n;rho;model;paired\r\n10;0;null;true\r\n\r\n1500;0,125;süß ;false\r\n;;;\r\n"
    (here / "german.csv").write_bytes(german.encode("cp1252"))
    frame.to_parquet("a.parquet")
    files = [
        here / name for name in ("pandas.csv", "book.xlsx", "r.csv", "german.csv", "a.parquet")
    ]
    for cases in [frame, frame.set_index("n"), frame.astype({"rho": "float32"}), *files]:
        assert typed(Study("s", cases=cases)) == typed(Study("s", cases=CASES)), cases

    write(here / "deep/s.py", 'import simstudy\nstudy = simstudy.Study("s", cases="../r.csv")')
    write(here / "s.toml", 'study = "deep/s.py"\ncases = "german.csv"')
    for file in ("deep/s.py", "s.toml"):
        assert typed(simstudy.load(file)) == typed(Study("s", cases=CASES))


def test_a_parquet_file_that_cannot_be_read_is_named(here):
    write(here / "text.parquet", "n,rho\n10,0.5")
    for name, message in {"text": "no whole Parquet file", "absent": "cannot be read"}.items():
        with pytest.raises(InputError, match=f"{name}.parquet.*{message}"):
            Study("s", cases=f"{name}.parquet")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('n,rho\n"1,000",0.5\n20,0.1', "row 2 holds 1,000, which may or may not be in thousands"),
        ("n;rho\n1.000;0,5\n20;0,1", "thousands"),
        ("n;model\n500;a\n1.000;b", "thousands"),
        ("n,rho\n10,0.5\n20,(0.5)", "plain number"),
        ("n,model\n10,probit\n20,Probit", "letter case"),
        ("n,robust\n10,T\n20,F", "truth value"),
        ("n,rho\n10,5%\n20,1%", "plain number"),
        ("n,rho\n10,0.5\n20,", 'column "rho": row 3 holds nothing'),
    ],
)
def test_a_cell_that_could_be_misread_is_refused(here, text, message):
    with pytest.raises(InputError, match=message):
        Study("s", cases=write(here / "cases.csv", text))


def test_a_float_from_stata_is_the_number_that_was_typed(here):
    typed = {"rho": [0.1, 0.3], "exact": [0.123456789, 2.0**-12]}
    frame = pd.DataFrame(typed).astype({"rho": "float32"})
    frame.to_stata(here / "cases.dta", write_index=False)
    assert pd.DataFrame(list_cases("cases.dta", here)).to_dict("list") == typed
