"""How often do Student's and Welch's t-tests reject a true null hypothesis?"""

import numpy as np
from scipy import special

import simstudy
from simstudy import measures

# With batches, each call computes 1,000 replications: the first axis of every random value.
study = simstudy.Study("ttest", batch_size=1000)


# A parameter is `rng`, `batch_size`, a setting from the conditions file, or another step.
@study.step
def samples(rng, batch_size, n1, n2, variance_ratio):
    x = rng.standard_normal((batch_size, n1))
    y = rng.standard_normal((batch_size, n2)) * variance_ratio**0.5
    return x.mean(axis=1) - y.mean(axis=1), x.var(axis=1, ddof=1), y.var(axis=1, ddof=1)


@study.method
def student(samples, n1, n2):
    difference, variance1, variance2 = samples
    df = n1 + n2 - 2
    pooled = ((n1 - 1) * variance1 + (n2 - 1) * variance2) / df
    return {"p": two_sided(difference / np.sqrt(pooled / n1 + pooled / n2), df)}


@study.method
def welch(samples, n1, n2):
    difference, variance1, variance2 = samples
    v1, v2 = variance1 / n1, variance2 / n2
    df = (v1 + v2) ** 2 / (v1**2 / (n1 - 1) + v2**2 / (n2 - 1))
    return {"p": two_sided(difference / np.sqrt(v1 + v2), df)}


def two_sided(t, df):
    return 2 * special.stdtr(df, -np.abs(t))


study.measure("type_1_error", measures.rejection_rate("p", alpha=0.05))
