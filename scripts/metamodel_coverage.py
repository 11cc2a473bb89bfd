"""How often a metamodel's 95% intervals cover known coefficients.

Each level of the factor `copy` is an independent study, which gets a fit of its own.
"""

import sys
import tempfile

import numpy as np

import simstudy
from simstudy import measures

N_COPIES = int(sys.argv[1]) if len(sys.argv) > 1 else 400
REPLICATIONS = 100  # so a mean of standard normal draws has an SE of 0.1


def own_noise(rng, batch_size, copy, x, z):
    return rng.normal(size=batch_size)


def one_stream(rng, batch_size, copy):
    return rng.normal(size=batch_size)


def unread_z(rng, batch_size, copy, x):
    return rng.normal(size=batch_size)


def line(lack_of_fit=0.0, growth=0.0):
    """1 + 2 x, with a lack of fit that the methods share, and noise that they mostly share."""

    def add_to(study):
        @study.step
        def mean(copy, x, z):
            miss = np.random.default_rng([copy, x, z]).normal()
            return 1 + 2 * x + lack_of_fit * (1 + growth * x) * miss

        study.method(lambda mean, noise: {"estimate": mean + noise}, name="a")

        @study.method
        def b(rng, mean, noise):
            return {"estimate": mean + noise + 0.01 + 0.1 * rng.normal(size=len(noise))}

        study.measure("y", measures.mean())

    return add_to


def repeated(study):
    """The method does not read z, so conditions share their results."""

    @study.method
    def a(noise, copy, x):
        return {"estimate": 1 + 2 * x + 0.3 * np.random.default_rng([copy, x]).normal() + noise}

    study.method(lambda z: {"other": z}, name="reads_z")
    study.measure("y", measures.mean())


def stretched(lack_of_fit=0.0):
    """The levels of z share their data, so its coefficient has little Monte Carlo error."""

    def add_to(study):
        @study.method
        def a(noise, copy, x, z):
            miss = np.random.default_rng([copy, x, z]).normal()
            return {"estimate": 1 + 2 * x + z + lack_of_fit * miss + (1 + 0.3 * z) * noise}

        study.measure("y", measures.mean())

    return add_to


def rare(study):
    from scipy.special import ndtr

    study.method(lambda noise, x: {"estimate": ndtr(noise) < 0.005 + 0.01 * x}, name="a")
    study.measure("y", measures.mean())


def spread(study):
    study.method(lambda noise, x: {"estimate": noise * np.exp(0.2 * x)}, name="a")
    study.measure("y", measures.rmse(truth=0))


def custom(study):
    study.method(lambda noise, x: {"estimate": 1 + 2 * x + (1 + x) * noise}, name="a")
    study.method(lambda z: {"other": z}, name="reads_z")
    study.measure("y", lambda estimate: estimate.sum() / len(estimate))


BOTH = "y ~ x + method", [1, 2, 0.01]
CASES = {
    "The model is right": (own_noise, line(), 4, 3, *BOTH),
    "One stream for all conditions": (one_stream, line(), 4, 3, *BOTH),
    "Lack of fit as large as the SE": (own_noise, line(0.1), 4, 3, *BOTH),
    "The same, in 4 conditions": (own_noise, line(0.1), 4, 1, *BOTH),
    "Lack of fit of 10 SEs": (own_noise, line(1), 4, 3, *BOTH),
    "Lack of fit that grows along x": (own_noise, line(0.1, 3), 8, 3, *BOTH),
    "Lack of fit, and one stream": (one_stream, line(0.1), 4, 3, *BOTH),
    "Conditions that share results": (unread_z, repeated, 6, 5, "y ~ x", [1, 2]),
    "Levels that share their data": (unread_z, stretched(), 4, 2, "y ~ x + z", [1, 2, 1]),
    "The same, with lack of fit": (unread_z, stretched(0.03), 4, 2, "y ~ x + z", [1, 2, 1]),
    "Rates from 0.005 to 0.035": (own_noise, rare, 4, 6, "y ~ x", [0.005, 0.01]),
    "log(rmse)": (own_noise, spread, 4, 3, "log(y) ~ x", [0, 0.2]),
    "A custom measure, and one stream": (one_stream, custom, 4, 1, "y ~ x", [1, 2]),
}

for title, (noise, add_to, n_x, n_z, formula, truth) in CASES.items():
    grid = {"copy": range(N_COPIES), "x": range(n_x), "z": range(n_z)}
    study = simstudy.Study("coverage", grid=grid, batch_size=REPLICATIONS)
    study.step(noise, name="noise")
    add_to(study)
    with tempfile.TemporaryDirectory() as folder:
        results = study.run(REPLICATIONS, seed=1, out=folder, workers=0)
        frame = results.metamodel(formula, by="copy").frame
    estimate, se, low, high = (
        frame[name].to_numpy().reshape(N_COPIES, -1) for name in ("estimate", "se", "low", "high")
    )
    sd = estimate.std(axis=0)
    shown = {
        "coverage": ((low <= truth) & (truth <= high)).mean(axis=0),
        "SE / SD": np.sqrt(np.square(se).mean(axis=0)) / sd,
        "bias / SD": (estimate.mean(axis=0) - truth) / sd,
    }
    with np.printoptions(precision=3, suppress=True):
        print(f"{title}:", *(f"{name} {values}" for name, values in shown.items()), flush=True)
