"""Where does the usual interval for a correlation keep its coverage? A sampled design."""

import numpy as np

import simstudy
from simstudy import measures

study = simstudy.Study("intervals")


@study.step
def data(rng, n, rho, errors):
    if errors == "normal":
        x, noise = rng.standard_normal((2, n))
    else:
        x, noise = rng.exponential(size=(2, n)) - 1
    return x, rho * x + np.sqrt(1 - rho**2) * noise


@study.method
def fisher(data, n):
    r = np.corrcoef(*data)[0, 1]
    margin = 1.96 / np.sqrt(n - 3)
    lower, upper = np.tanh(np.arctanh(r) + np.array([-margin, margin]))
    return {"estimate": r, "lower": lower, "upper": upper}


study.measure("bias", measures.bias(), truth="rho")
study.measure("coverage", measures.coverage(lower="lower", upper="upper"), truth="rho")
