import xarray as xr

from simstudy.summary.precision import Precision


def test_a_missed_target_names_its_own_cause():
    columns = {"bias_mcse": [0.20004, 0.1, 0.31, 0.5], "n_planned": [34, 34, 1000, 1000]}
    summary = xr.Dataset({name: ("n", values) for name, values in columns.items()})
    capped, undersized = Precision({"bias": 0.2}, 10, 1000).shortfalls(summary)
    assert capped == (
        "2 values of bias have a Monte Carlo SE above 0.2, up to 0.5. At most 1,000 replications "
        "were allowed."
    )
    assert undersized.startswith("1 value of bias has a Monte Carlo SE above 0.2, up to 0.20004.")
    assert "raise min_replications" in undersized
    assert "allowed" not in undersized
