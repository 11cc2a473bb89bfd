import numpy as np
import pytest
from scipy import stats

from simstudy.proportions import wilson_interval


@pytest.mark.parametrize(("z", "level"), [(1.0, 0.6826894921370859), (1.959963984540054, 0.95)])
def test_wilsons_interval_is_scipys(z, level):
    events = np.arange(13)
    expected = [stats.binomtest(int(k), 12).proportion_ci(level, "wilson") for k in events]
    np.testing.assert_allclose(np.transpose(wilson_interval(events / 12, 12, z)), expected)
