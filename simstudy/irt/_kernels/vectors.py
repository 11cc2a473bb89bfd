"""Arithmetic on vectors inside kernels. Numba's own would import SciPy's BLAS, or make copies."""

from simstudy.arrays import FloatArray
from simstudy.irt._kernels.jit import jit, jit_in_any_order


@jit_in_any_order
def dot(left: FloatArray, right: FloatArray) -> float:
    total = 0.0
    for position in range(len(left)):
        total += left[position] * right[position]
    return total


@jit
def add_multiple(vector: FloatArray, factor: float, other: FloatArray) -> None:
    for position in range(len(vector)):
        vector[position] += factor * other[position]
