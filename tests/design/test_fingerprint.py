import importlib
import linecache
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import simstudy
from simstudy.design.fingerprint.reach import Reach
from tests.support import write

STUDY = """
import dataclasses
import functools
import logging

import numba
import numpy as np
import pandas as pd
from scipy.stats import norm
from math import sqrt

import sibling
from sibling import imported

SCALE = 2.0
TABLE = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
NAMES = {"p", "q", "r"}
UNUSED = 1

@dataclasses.dataclass
class Model:
    slope: float = 1.5
    def predict(self, x):
        return self.slope * x
    @property
    def half(self):
        return self.slope / 2

@functools.cache
def cached(k):
    return k + 10

@numba.njit
def compiled(x):
    return x * 11

def make(power):
    return lambda x: x**power

square, pair = make(2), [lambda: 12, lambda: 13]
vectorised = np.vectorize(lambda x: x + 14)

CUT, x = 30, np.arange(3)
log = logging.getLogger(__name__)
each = np.frompyfunc(lambda x: x + 31, 1, 1)

@functools.wraps(np.mean)
def disguised(x):
    return 32

def rescale(x):
    return x / 33

def unused():
    return 1

def target(x, offset=15):
    "A docstring."
    import late
    # A comment.
    total = SCALE * x + sibling.used(x) + imported() + late.value()
    called = Model().predict(x), cached(1), compiled(x), square(x)
    texts = "x < @CUT", "y ~ rescale(x)"
    others = sqrt, log, each, disguised
    return total, called, pair, TABLE, NAMES, norm, vectorised
"""
FILES = {
    "main_module": STUDY,
    "sibling": "LIMIT = 20\ndef used(x):\n    return min(x, LIMIT)\n"
    "def imported():\n    return 21\ndef other():\n    return 22\n",
    "late": "def value():\n    return 23\n",
}


@pytest.fixture
def fingerprint(here):
    sys.path.insert(0, str(here))

    def compute(old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            write(here / f"{name}.py", text.replace(old, new) if old else text)
            sys.modules.pop(name, None)
        linecache.clearcache()
        importlib.invalidate_caches()
        return Reach().fingerprint(importlib.import_module("main_module").target)

    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    yield compute
    sys.dont_write_bytecode = before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE * x", "SCALE + x"),
        ("SCALE = 2.0", "SCALE = 2.5"),
        ('"y"]', '"z"]'),
        ('"r"}', '"s"}'),
        ("float = 1.5", "float = 1.6"),
        ("self.slope * x", "self.slope / x"),
        ("slope / 2", "slope / 3"),
        ("k + 10", "k + 9"),
        ("x * 11", "x * 9"),
        ("@numba.njit", "@numba.njit(fastmath=True)"),
        ("make(2)", "make(3)"),
        ("lambda: 12", "lambda: 9"),
        ("lambda: 13", "lambda: 9"),
        ("x + 14", "x + 9"),
        ("from math", "from cmath"),
        ("x = 30,", "x = 9,"),
        ("x + 31", "x + 9"),
        ("return 32", "return 9"),
        ("x / 33", "x / 9"),
        ("offset=15", "offset=9"),
        ("LIMIT = 20", "LIMIT = 9"),
        ("return 21", "return 9"),
        ("return 23", "return 9"),
        ("import norm", "import logistic as norm"),
    ],
)
def test_what_is_reached_counts(fingerprint, old, new):
    assert fingerprint(old, new) != fingerprint()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# A comment.", "# Another,\n\n    # longer one."),
        ('"A docstring."', ""),
        ("SCALE * x + sibling.used(x)", "(SCALE*x\n + sibling.used( x, ))"),
        ("def target(x,", "\n\n\ndef target(x: float,"),
        ("np.arange(3)", "np.arange(4)"),
        ("getLogger(__name__)", "getLogger('other')"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("def unused():\n    return 1", ""),
        ("return 22", "return 9"),
    ],
)
def test_layout_and_unreached_code_do_not(fingerprint, old, new):
    assert fingerprint(old, new) == fingerprint()


def test_it_is_the_same_in_another_process_and_after_use(fingerprint):
    expected = fingerprint()
    program = (
        "import main_module as m; from simstudy.design.fingerprint.reach import Reach; "
        "m.cached(1); m.vectorised([1]); m.norm.rvs(); print(Reach().fingerprint(m.target))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == expected


def test_it_follows_the_loaded_code_not_a_file_edited_since(fingerprint, here):
    edited = fingerprint("SCALE * x", "SCALE + x")
    fingerprint()
    write(here / "main_module.py", STUDY.replace("SCALE * x", "SCALE + x"))
    linecache.clearcache()
    assert Reach().fingerprint(sys.modules["main_module"].target) != edited


def test_linked_objects_are_visited_once():
    agents = [SimpleNamespace(number=k) for k in range(30)]
    for agent in agents:
        agent.neighbours = [agents[(agent.number + k) % 30] for k in (1, 2, 7, 11)]
    before = Reach().fingerprint(agents)
    agents[17].number = -1
    assert Reach().fingerprint(agents) != before


def test_code_with_no_source_file():
    def compute(text):
        namespace = {}
        exec(text, namespace)
        return Reach().fingerprint(namespace["f"])

    plain = compute("def f(x):\n    return x + 1 if x else 0")
    assert plain == compute("def f(x):\n    'Doc.'\n    # Note.\n    return x+1 if x else 0")
    assert plain != compute("def f(x):\n    return x + 2 if x else 0")


@pytest.mark.parametrize("name", ["consistency", "subscores"])
def test_our_own_numerics_count_as_a_library(name):
    design = simstudy.load(name)._blueprint(1).design
    files = {Path(file).name for reach in design.program.reaches for file in reach.files}
    assert files == {f"{name}.py"}
