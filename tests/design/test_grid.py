from functools import partial

import numpy as np
import pytest

from simstudy import InputError
from simstudy.design.choices import parse_choice
from simstudy.design.grid import make_grid


def conditions(grid):
    return [
        {name: setting.value for name, setting in grid.settings(position).items()}
        for position in grid.positions
    ]


def labels(levels):
    return [level.label for level in make_grid({"x": levels}, {}).factors["x"]]


def test_factors_are_crossed_with_the_last_fastest():
    assert conditions(make_grid({"a": [1, 2], "b": ["x", "y"]}, {"c": 0})) == [
        {"c": 0, "a": a, "b": b} for a in (1, 2) for b in "xy"
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"from": 5, "to": 8}, [5, 6, 7, 8]),
        ({"from": 0, "to": 1}, [0, 1]),
        ({"from": 1.0, "to": 3.0}, [1.0, 2.0, 3.0]),
        ({"from": 0.5, "to": 0.7, "by": 0.05}, [0.5, 0.55, 0.6, 0.65, 0.7]),
        ({"from": 10, "to": 1, "by": -4}, [10, 6, 2]),
        (np.arange(3) * 0.1 + 0.1, [0.1, 0.2, 0.3]),
        ([np.mean, partial(np.quantile, q=0.5)], ["mean", "quantile(q=0.5)"]),
        ([lambda x: x + 1, lambda x: x**2], ["lambda x: x + 1", "lambda x: x ** 2"]),
        ({"small": 0.2, "large": 0.8}, ["small", "large"]),
        ([(10, 20), None, True, 1], ["[10, 20]", "None", True, 1]),
    ],
)
def test_levels(given, expected):
    assert labels(given) == expected


def test_a_linked_level_carries_its_settings():
    grid = make_grid({"k": [{"level": 2, "cut": 3}, {"level": 5, "cut": 12}]}, {})
    assert conditions(grid) == [{"k": 2, "cut": 3}, {"k": 5, "cut": 12}]


def test_exclusions_by_level_list_and_function():
    exclude = [{"a": 1, "b": [1, 2]}, lambda a, b: a + b > 5]
    grid = make_grid({"a": [1, 2, 3], "b": [1, 2, 3]}, {}, exclude)
    kept = [(a, b) for a in (1, 2, 3) for b in (1, 2, 3) if (a, b) not in [(1, 1), (1, 2), (3, 3)]]
    assert [(each["a"], each["b"]) for each in conditions(grid)] == kept


def test_cases_are_crossed_with_any_factors():
    grid = make_grid({"c": [0, 1]}, {}, cases=[{"a": 1, "b": 5}, {"a": 2, "b": 5}])
    assert grid.explicit
    assert conditions(grid) == [{"a": a, "b": 5, "c": c} for a in (1, 2) for c in (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"factors": {"n": [1, 1.0]}}, '"n" has the level 1.0 twice'),
        ({"factors": {"n": []}}, "no levels"),
        ({"factors": {"n": 5}}, "not a list"),
        ({"factors": {"n": {"from": 1, "to": 3, "step": 1}}}, 'unknown key "step"'),
        ({"factors": {"n": {"from": 3, "to": 1}}}, "never lead"),
        ({"factors": {"n": {"from": 1, "to": 10**12}}}, "limit"),
        ({"factors": {name: range(1000) for name in "abc"}}, "1,000,000,000 conditions"),
        ({"factors": {"rho": {"from": 0.1, "to": 0.5}}}, "needs a step. Add `by`"),
        ({"factors": {"rho": {"from": 0, "to": 2.5}}}, "needs a step"),
        ({"factors": {"rho": {"from": 0.0, "to": 1.0}}}, "needs a step"),
        ({"factors": {"r": [0.1, 0.2]}, "exclude": [{"r": {"from": 0.1, "to": 0.2}}]}, "a step"),
        ({"factors": {"method": [1]}}, "reserved"),
        ({"factors": {"seconds": [1]}}, "reserved"),
        ({"cases": [{"n_failed": 1}]}, "reserved"),
        ({"factors": {"n": [{"cut": 1}]}}, "no label"),
        ({"factors": {"n": [object()]}}, "no label"),
        ({"factors": {"n": [1]}, "constants": {"n": 2}}, "set twice"),
        ({"factors": {"a": [{"level": 1, "b": 1}], "b": [1]}}, 'both set "b"'),
        ({"factors": {"size": [1]}, "exclude": [{"sise": 1}]}, 'Did you mean "size"'),
        ({"factors": {"n": [1, 2]}, "exclude": [{"n": 3}]}, "no level 3"),
        ({"factors": {"n": [1]}, "exclude": [{"n": 1}]}, "leave no condition"),
        ({"cases": [{"n": 1}, {"n": 1.0}]}, "Case 2 repeats case 1"),
        ({"cases": [{"n": 1, "m": 1}, {"n": 2}]}, 'Case 2 has no "m"'),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(InputError, match=message):
        make_grid(**{"factors": {}, "constants": {}} | arguments)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("all", 8),
        ("n=10", 4),
        ("n=10|20, rho=0.50", 4),
        ("n=10,20 rho=0.50", 4),
        ("n=10, 20, rho=.5", 4),
        ("n=10 n=20", 8),
        ("n = 10 rho=1 on=true", 1),
    ],
)
def test_selections_as_typed(text, count):
    grid = make_grid({"n": [10, 20], "rho": [0.5, 1.0], "on": [True, False]}, {})
    assert grid.matching(parse_choice(text, grid.conditions.factors), "").sum() == count


@pytest.mark.parametrize(
    ("text", "levels"),
    [
        ("d=a, b", ["a, b"]),
        ("d=a|b", ["a", "b"]),
        ("d=a, b,a", ["a, b", "a"]),
        ("d='a, b' n=1", ["a, b"]),
        ("d=x|y", ["x|y"]),
        ("n=1, d=mu=0, sd=1", ["mu=0, sd=1"]),
        ("d=01,1.0", ["01", 1]),
        ("d=a,typo", ["a", "typo"]),
    ],
)
def test_a_label_may_hold_a_separator(text, levels):
    labels = {"d": ["a", "b", "a, b", "x|y", "mu=0, sd=1", "01", 1], "n": [1]}
    assert parse_choice(text, labels)["d"] == levels


@pytest.mark.parametrize("text", ["", "n", "n=", "=3", "all, n=1"])
def test_text_that_chooses_nothing(text):
    with pytest.raises(InputError, match="does not choose levels"):
        parse_choice(text, {"n": [1]})
