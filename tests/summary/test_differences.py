import numpy as np

import simstudy
from simstudy import measures


def test_paired_differences_of_roots_in_a_study(quick):
    """`wide` has twice the errors and SEs of `narrow`, so each difference is `narrow`'s value."""
    study = simstudy.Study("twice", batch_size=100)
    study.step(lambda rng, batch_size: rng.gamma(2, size=batch_size), name="x")
    study.method(lambda x: {"estimate": x, "se": x + 1}, name="narrow")
    study.method(lambda x: {"estimate": 2 * x, "se": 2 * x + 2}, name="wide")
    kinds = {"rmse": measures.rmse(truth=0), "se": measures.model_se(), "mid": measures.median()}
    for name, measure in kinds.items():
        study.measure(name, measure)
        study.measure(f"{name}_gap", measures.difference(measure, reference="narrow"))
    study.run(400, seed=1, out=quick, workers=0)

    summary = simstudy.open(quick).summary  # from the stored measures, as none was saved
    narrow, wide = (summary.sel({"method": name}) for name in ("narrow", "wide"))
    for name in kinds:
        for end in ("", "_mcse", "_n"):
            # The tolerance is for n - 1 in place of n, in the SE of the median.
            np.testing.assert_allclose(wide[f"{name}_gap{end}"], narrow[name + end], rtol=0.002)
        assert narrow[f"{name}_gap"] == narrow[f"{name}_gap_mcse"] == 0
