"""How many people in each group give a t-test, or a rank test, 80% power?"""

import numpy as np
from scipy import stats

import simstudy
from simstudy import measures

study = simstudy.Study("power", batch_size=250)


@study.step
def samples(rng, batch_size, n, effect, errors):
    shape = (2, batch_size, n)
    if errors == "normal":
        control, treated = rng.standard_normal(shape)
    else:
        control, treated = rng.laplace(scale=np.sqrt(0.5), size=shape)  # Its SD is 1 too.
    return control, treated + effect


@study.method
def student(samples):
    return {"p": stats.ttest_ind(*samples, axis=1).pvalue}


@study.method
def mann_whitney(samples):
    return {"p": stats.mannwhitneyu(*samples, axis=1, method="asymptotic").pvalue}


study.measure("power", measures.rejection_rate("p", alpha=0.05))
