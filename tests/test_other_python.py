"""A folder that one version of Python began is resumed by another."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import simstudy
from tests.support import cli, n_computed, write

pytestmark = pytest.mark.usefixtures("here")

# What differs between Pythons: annotations, enums, named tuples and nested f-strings.
STUDY = """
import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import simstudy


class Errors(enum.Enum):
    NORMAL = 1.0
    WIDE = 3.0


class Sample(NamedTuple):
    values: np.ndarray
    name: str = ""


@dataclass(frozen=True)
class Model:
    mean: float = 0.5


study = simstudy.Study("moved", {"errors": list(Errors), "n": [3, 5]}, seed=1)


@study.step
def model() -> Model:
    return Model()


@study.step
def sample(rng: np.random.Generator, n: int, errors: Errors, model: Model) -> Sample:
    return Sample(rng.normal(model.mean, errors.value, n), f"{errors.name:>{n}} {f'{n}'!r}")


@study.method
def average(sample: Sample) -> dict[str, float]:
    return {"estimate": sample.values.mean(), "width": len(sample.name)}
"""


@pytest.fixture
def other_cli():
    if not (python := os.environ.get("SIMSTUDY_OTHER_PYTHON")):
        pytest.skip("needs another Python with simstudy: SIMSTUDY_OTHER_PYTHON names it")

    def run(*arguments):
        command = [python, "-m", "simstudy", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def test_only_the_missing_replications_are_computed(other_cli):
    write(Path("moved.py"), STUDY)
    other_cli("run", "moved.py", "--replications", 10, "--out", "out")
    assert n_computed(cli("run", "moved.py", "--replications", 30, "--out", "out")) == 4 * 20
    cli("run", "moved.py", "--replications", 30, "--out", "whole")
    resumed, whole = (simstudy.open(each).replications["estimate"] for each in ("out", "whole"))
    np.testing.assert_allclose(resumed, whole, rtol=1e-12)


def test_a_bundled_study_recomputes_nothing(other_cli):
    other_cli("run", "consistency", "--replications", 2)
    assert n_computed(cli("run", "consistency", "--replications", 2)) == 0
