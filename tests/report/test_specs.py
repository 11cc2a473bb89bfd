import json
import subprocess
import sys

import numpy as np
import pytest

from simstudy import InputError
from simstudy.report.specs import FigureSpec, TableSpec

MEASURES = {"bias": ("n", "method"), "curve": ("n", "method", "z")}


@pytest.mark.parametrize(
    "spec",
    [
        TableSpec.parse(
            "table 1",
            {
                "measures": ("bias", "curve"),
                "rows": "n",
                "select": {"z": np.array([0.0, 1.0]), "n": range(2)},
                "levels": {"n": {10: "ten", 0.5: "half"}},
                "criteria": {"bias": {"max": 0.1}},
                "mcse": False,
                "digits": 0,
            },
        ),
        FigureSpec.parse("f", {"kind": "lines", "measure": "bias", "log": "x", "limits": (0, 1)}),
    ],
)
def test_a_spec_survives_json(spec):
    assert type(spec).parse(spec.name, json.loads(json.dumps(spec.to_data()))) == spec


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (TableSpec, {"colums": "n"}, 'Unknown option "colums". Did you mean "columns"'),
        (TableSpec, {"measures": []}, "name what it shows"),
        (TableSpec, {"measures": "bais"}, 'Did you mean "bias"'),
        (TableSpec, {"rows": 3}, '"rows" is 3, but must be a name or a list of names'),
        (TableSpec, {"rows": "z"}, '"z" is no factor, nor a dimension of bias'),
        (TableSpec, {"rows": "n", "columns": "n"}, "placed twice, in rows and columns"),
        (TableSpec, {"select": {"size": 1}}, '"size" is no factor'),
        (TableSpec, {"select": {"n": []}}, '"select" is .* must be a level'),
        (TableSpec, {"digits": -1}, '"digits" is -1'),
        (TableSpec, {"cell": "{bias.real}"}, 'cell names "bias.real"'),
        (TableSpec, {"cell": "{bias:.3f}"}, "plain braces"),
        (TableSpec, {"cell": "{bias"}, "plain braces"),
        (TableSpec, {"criteria": {"bias": 0.05}}, '"criteria" is .* must be limits'),
        (TableSpec, {"criteria": {"curve": {"max": 1}}}, "not in measures"),
        (FigureSpec, {"kind": "pie"}, "one of lines, scatter"),
        (FigureSpec, {"y": "n"}, "y is for heatmap figures, not lines"),
        (FigureSpec, {"band": "sd"}, 'no measure "sd"'),
        (FigureSpec, {"size": [1000, 1000]}, "from 1 to 50"),
    ],
)
def test_mistakes_show_before_a_run(kind, options, message):
    shown = {"measures" if kind is TableSpec else "measure": "bias"}
    with pytest.raises(InputError, match=f'^{kind.noun.capitalize()} "first": .*{message}'):
        kind.parse("first", shown | options).check(MEASURES, settings=["alpha"])


def test_a_constant_may_be_named_as_a_factor_would_be():
    spec = TableSpec.parse("t", {"measures": "bias", "rows": "alpha", "select": {"alpha": 0.05}})
    assert spec.check(MEASURES, settings=["alpha"]) is None


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".hidden"])
def test_a_name_cannot_leave_the_folder(name):
    with pytest.raises(InputError, match="becomes a file's"):
        TableSpec.parse(name, {"measures": "bias"})


def test_what_every_worker_imports_is_light():
    code = (
        "import sys, simstudy.measures, simstudy.report.specs;"
        "print({'pandas', 'scipy', 'xarray', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_name_may_have_its_accents_stored_apart():
    assert TableSpec.parse("cafe\u0301", {"measures": "bias"}).name == "caf\u00e9"
