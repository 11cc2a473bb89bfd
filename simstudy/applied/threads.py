"""How many threads an analysis lets its matrix products use."""

from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits


def one_blas_thread() -> AbstractContextManager[object]:
    """The products are many and small. On a busy machine, threads slow them tenfold."""
    limits: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limits
