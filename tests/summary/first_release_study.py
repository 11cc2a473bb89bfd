"""The study that simstudy 0.1.0 ran into first_release/. Never regenerate that folder."""

import numpy as np

from simstudy import Study, measures

study = Study("old", {"alpha": [0.3]}, constants={"mu": 0.8})
study.step(lambda rng, alpha, mu: rng.normal(), name="x")
study.method(lambda rng, x: {"estimate": x, "converged": True, "p": rng.random()}, name="a")
study.method(lambda rng, x: {"estimate": x, "converged": x < 0, "p": rng.random()}, name="b")
study.measure("rate", measures.rejection_rate(alpha="alpha"))
study.measure("overwritten", measures.rejection_rate(alpha="alpha"), truth="mu")
study.measure("both", measures.mean(), where="converged", common=True)
study.measure("top", lambda estimate: np.max(estimate), where="converged")
study.measure("top_of_both", lambda estimate: np.max(estimate), where="converged", common=True)
