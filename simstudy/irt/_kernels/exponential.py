"""An exponential that the compiler can vectorise, which it cannot do with the C library's."""

import math

import numpy as np

from simstudy.irt._kernels.jit import jit_inline

_LARGEST = 700.0
_ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, and leaves that in the last bits
# log 2 in two parts. The first ends in zeros, so that its multiples are exact.
_LOG_2_HEAD, _LOG_2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@jit_inline
def exp(x: float) -> float:
    """Right to a relative 1e-15. Beyond ±700 it stays at its value there."""
    if x < -_LARGEST:
        x = -_LARGEST
    if x > _LARGEST:
        x = _LARGEST
    # exp(x) = 2^n exp(r), for the whole number n that leaves the smallest r.
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LOG_2_HEAD - n * _LOG_2_TAIL
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    # A float's exponent starts at bit 52, and is stored with 1023 added.
    power_of_two = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return series * power_of_two
