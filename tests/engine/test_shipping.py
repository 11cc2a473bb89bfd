"""Code behaves in a worker as it does in the user's own process."""

import numpy as np
import pytest

import simstudy
from tests.support import assert_same, write

HELPERS = """
SCALE = 1
OFFSET = 0

def configure(scale):
    global SCALE
    SCALE = scale
"""
STUDY = """
import multiprocessing

import numpy as np
import pandas as pd

import helpers
import simstudy

helpers.OFFSET = 100
CUT, LIMIT = 0.5, 0.2
study = simstudy.Study("s", {"rule": ["x > @LIMIT", "x > 0"], "shape": ["flat"]})

def make_flat(rng):
    return rng.random(9)

@study.step
def data(rng, shape):
    return pd.DataFrame({"x": globals()["make_" + shape](rng)})

@study.method
def queried(data, rule):
    return {"x": len(data.query("x > @CUT")) + len(data.query(rule))}

@study.method
def configured(rng):
    helpers.configure(5)
    return {"x": helpers.SCALE + helpers.OFFSET}

@study.method
def strict(rng):
    return {"x": np.float64(1) / (rng.random() < 0.7)}

@study.method
def may_have_children(rng):
    return {"x": multiprocessing.current_process().daemon}
"""


@pytest.mark.parametrize("workers", [None, 1])
def test_workers_agree_with_this_process(quick, workers):
    write(quick / "helpers.py", HELPERS)
    study = simstudy.load(write(quick / "s.py", STUDY))
    with np.errstate(divide="raise"):
        far = study.run(20, seed=1, out="far", workers=workers)
        near = study.run(20, seed=1, out="near", workers=0)
    assert_same(far, near)
    assert (far.replications["x"].sel({"method": "configured"}) == 105).all()
    assert set(far.failures["error"]) == {"FloatingPointError"}
    assert "s.py" in far.failures["traceback"][0]
    assert "np.float64(1) / (rng.random() < 0.7)" in far.failures["traceback"][0]


def test_a_name_in_a_setting_is_sent_and_fingerprinted(quick):
    def run(text):
        text = text.replace('globals()["make_" + shape]', "make_flat")
        return simstudy.load(write(quick / "s.py", text)).run(5, seed=1, out="out")

    write(quick / "helpers.py", HELPERS)
    before = run(STUDY).replications["x"].sel({"method": "queried"}).load()
    after = run(STUDY.replace("0.5, 0.2", "0.5, 2")).replications["x"].sel({"method": "queried"})
    assert (after != before).all("replication").to_numpy().ravel().tolist() == [True, False]
