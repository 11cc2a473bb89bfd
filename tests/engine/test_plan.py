"""What `plan` prints."""

import pytest

from simstudy.planning import Plan


@pytest.mark.parametrize(
    ("hours", "nbytes", "shown"),
    [(0.0123, 450, ["0.012", "0.45", "kB"]), (99.7, 999.7e6, ["100", "1", "GB"])],
)
def test_amounts_are_rounded_to_plain_numbers(hours, nbytes, shown):
    lines = str(Plan({}, hours, nbytes, nbytes, 1, 1.0)).splitlines()
    assert lines[0].split()[1:] + lines[2].split()[1:] == shown
