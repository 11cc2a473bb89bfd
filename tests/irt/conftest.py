import json
from pathlib import Path

import numpy as np
import pytest

from simstudy.irt import Items

R_ANSWERS = Path(__file__).parent / "r_answers"  # made by scripts/make_r_answers.R


@pytest.fixture
def mixed():
    """One item of every kind, with gapped, negative and reversed scores."""
    return Items(
        ["rasch", "2pl", "3pl", "grm", "gpcm", "rasch"],
        a=[1, -0.7, 1.8, 2.2, 0.9, 1],
        b=[[0.3], [-1], [0.8], [-1, 0.2, 1.5], [0.6, -0.4], [-0.5, 0.5]],
        c=[0, 0, 0.2, 0, 0, 0],
        scores=[[0, 1], [1, 0], [0, 2], [1, 2, 4, 7], [-1, 0, 1], [0, 1, 2]],
    )


@pytest.fixture
def case(request):
    """Load R's answers, the responses, and the people's groups if any.

    Simulated cases come with the project. Real ones are in the folder of references.
    """

    def load(name):
        folder = R_ANSWERS if "simulated" in name else request.getfixturevalue("reference") / "irt"
        answers = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
        text = np.loadtxt(folder / answers["data"], dtype=str, delimiter=",", skiprows=1)
        groups, text = (text[:, 0].tolist(), text[:, 1:]) if "focal" in answers else (None, text)
        return answers, np.where(text == "", "nan", text).astype(float), groups

    return load


@pytest.fixture(
    params=[
        "cesd_prosetta_gpcm",
        "cesd_prosetta_grm",
        "lsat7_2pl",
        "lsat7_rasch",
        "sat12_2pl",
        "sat12_3pl",
        "sat12_rasch",
        "science_gpcm",
        "science_grm",
        "simulated_2pl",
        "simulated_3pl",
        "simulated_gpcm",
        "simulated_grm",
        "simulated_rasch",
        "timss07_2pl",
    ]
)
def fit_case(request, case):
    return case(f"fit_{request.param}")[:2]
