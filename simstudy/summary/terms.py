"""The main effects and interactions of a design that is no complete grid, as regressors."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray, IntArray

Term = tuple[str, ...]

# Bounds on the time taken. The effort is rows times columns squared.
_MOST_COLUMNS, _MOST_EFFORT, _MOST_TERMS_OF_AN_ORDER = 600, 2e10, 400
_ROWS_AT_ONCE = 4096
_FEW_LEVELS = 5
_MOST_SEGMENTS, _MOST_SEGMENTS_IN_ALL = 16, 100  # of the factors' curves
_TOLERANCE = 1e-8  # of a column's mean square, below which the other columns determine it


class Dimension(NamedTuple):
    """Each row's level, the number of levels, and their values if they are numbers."""

    codes: IntArray
    size: int
    numbers: FloatArray | None


class Terms:
    """The regressors of all the main effects and interactions that are considered.

    Attributes
    ----------
    sampled
        Whether the rows are scattered points. Every level may then be a row of its own, and would
        explain anything, so a numeric factor is a curve with a few parameters.
    curves
        For each such factor, the basis of its main effect and that of its interactions.
    columns
        Each term's columns in `gram`, lower orders first. They need those of its parts too.
    gram
        The products of the centred columns, summed over the rows.
    last
        The interaction of all the dimensions, if it is just what the other terms leave.
    omitted
        Terms that are too large to fit.
    overlap
        Whether some terms are correlated without being aliases.
    confounded
        Terms that others take up, beside the aliases that `names` gives.
    """

    def __init__(self, dimensions: Mapping[str, Dimension], n_rows: int, order: int) -> None:
        self._dimensions, self.n_rows = dimensions, n_rows
        self.sampled = _is_sampled(dimensions, n_rows)
        self.curves = _curves(dimensions) if self.sampled else {}
        self.columns: dict[Term, IntArray] = {}
        self.last: Term | None = None
        self.omitted: list[Term] = []
        self._choose(order)
        width = sum(map(len, self.columns.values()))
        self.gram, sums = np.zeros((width, width)), np.zeros(width)
        for _, block in self._blocks():
            self.gram += block.T @ block
            sums += block.sum(axis=0)
        self.gram -= np.outer(sums, sums) / n_rows
        self._aliases: dict[Term, list[Term]] = {}
        self.overlap = False
        self.confounded: list[Term] = []
        self._compare()

    def products(self, responses: FloatArray) -> FloatArray:
        """Each column times each centred response, summed over the rows."""
        products = np.zeros((len(self.gram), responses.shape[1]))
        for rows, block in self._blocks():
            products += block.T @ responses[rows]
        return products

    def names(self, term: Term) -> list[Term]:
        """A term and those that the design cannot tell from it, the simplest first."""
        return self._aliases.get(term, [term])

    def _choose(self, order: int) -> None:
        room = min(_MOST_COLUMNS, math.sqrt(_MOST_EFFORT / self.n_rows))
        start = 0
        for size in range(1, min(order, len(self._dimensions)) + 1):
            if size == len(self._dimensions) and not self.sampled:
                self.last = None if self.omitted else tuple(self._dimensions)
                break
            every = list(combinations(self._dimensions, size))
            for term in sorted(every, key=self._width):
                stop = start + self._width(term)
                fits = stop <= room and len(every) <= _MOST_TERMS_OF_AN_ORDER
                if fits and all(part in self.columns for part in parts_of(term)):
                    self.columns[term], start = np.arange(start, stop), stop
                else:
                    self.omitted.append(term)

    def _basis(self, name: str, term: Term) -> FloatArray | None:
        """A curve's columns at each level; None where each level but the first has its own."""
        fine, coarse = self.curves.get(name, (None, None))
        return fine if len(term) == 1 else coarse

    def _width(self, term: Term) -> int:
        bases = {name: self._basis(name, term) for name in term}
        return math.prod(
            self._dimensions[name].size - 1 if basis is None else basis.shape[1]
            for name, basis in bases.items()
        )

    def _blocks(self) -> Iterator[tuple[slice, FloatArray]]:
        """Some rows of all the columns."""
        for start in range(0, self.n_rows if self.columns else 0, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            yield rows, np.hstack([self._block(term, rows) for term in self.columns])

    def _block(self, term: Term, rows: slice) -> FloatArray:
        block = np.ones((1, 1))
        for name in term:
            codes, basis = self._dimensions[name].codes[rows], self._basis(name, term)
            if basis is None:
                own = codes[:, None] == np.arange(1, self._dimensions[name].size)
            else:
                own = basis[codes]
            block = (block[:, :, None] * own[:, None, :]).reshape(len(codes), -1)
        return block

    def _compare(self) -> None:
        """Find the aliases, from how much of each term's own space lies in each other's."""
        spaces = {term: self._own_space(term) for term in self.columns}
        spaces = {term: space for term, space in spaces.items() if space.size}
        if not spaces:
            return
        terms, ranks = list(spaces), np.array([space.shape[1] for space in spaces.values()])
        whole, starts = np.hstack(list(spaces.values())), np.cumsum(ranks) - ranks
        squares = np.square(whole.T @ self.gram @ whole)
        shared = np.add.reduceat(np.add.reduceat(squares, starts, axis=0), starts, axis=1)
        inside = shared > ranks[:, None] - 1e-6  # whether the row's term lies in the column's
        partly = (shared > 1e-6) & ~inside & ~inside.T
        self.overlap = bool(partly.any() or (inside != inside.T).any())
        for k, term in enumerate(terms):
            # A smaller main effect inside a larger one is nested in it, and no alias.
            alike = [
                other
                for j, other in enumerate(terms)
                if inside[k, j] and (inside[j, k] or len(other) > len(term))
            ]
            # Interactions of three are taken to be small beside a simpler alias, as is usual.
            self._aliases[term] = [each for each in alike if len(each) <= max(2, len(alike[0]))]
        named = {each for aliases in self._aliases.values() if len(aliases) > 1 for each in aliases}
        self.confounded = [t for t in self._absorbed(spaces) if t not in named]

    def _own_space(self, term: Term) -> FloatArray:
        """Weights of the columns for an orthonormal basis of what a term adds to its parts."""
        own = self.columns[term]
        parts = [k for other, at in self.columns.items() if set(other) < set(term) for k in at]
        weights = np.zeros((len(self.gram), len(own)))
        weights[own] = np.eye(len(own))
        basis = self.whitening(self.gram[np.ix_(parts, parts)])
        weights[parts] = -basis @ (basis.T @ self.gram[np.ix_(parts, own)])
        return np.asarray(weights @ self.whitening(self.gram[own] @ weights))

    def _absorbed(self, spaces: Mapping[Term, FloatArray]) -> Iterator[Term]:
        """The interactions of which the terms of lower order take up some degree of freedom."""
        for size in sorted({len(term) for term in spaces} - {1}):
            lower = [k for term, at in self.columns.items() if len(term) < size for k in at]
            basis = self.whitening(self.gram[np.ix_(lower, lower)])
            onto_lower = basis.T @ self.gram[lower]
            for term, space in spaces.items():
                if len(term) == size and np.linalg.norm(onto_lower @ space, 2) > 1 - 1e-6:
                    yield term

    def whitening(self, gram: FloatArray) -> FloatArray:
        """Weights that turn some columns into orthonormal ones, as many as their rank."""
        squares, vectors = np.linalg.eigh(gram)
        kept = squares > _TOLERANCE * self.n_rows
        return np.asarray(vectors[:, kept] / np.sqrt(squares[kept]))


def parts_of(term: Term) -> list[Term]:
    """The terms of the next lower order within an interaction."""
    return list(combinations(term, len(term) - 1)) if len(term) > 1 else []


def _is_sampled(dimensions: Mapping[str, Dimension], n_rows: int) -> bool:
    """Whether the rows are at most half of the full grid, and no orthogonal fraction of it."""

    def balanced(first: Dimension, second: Dimension) -> bool:
        counts = np.unique(first.codes * second.size + second.codes, return_counts=True)[1]
        return len(counts) == first.size * second.size and counts.min() == counts.max()

    sparse = 2 * n_rows <= math.prod(each.size for each in dimensions.values())
    return sparse and not all(balanced(*pair) for pair in combinations(dimensions.values(), 2))


def _curves(dimensions: Mapping[str, Dimension]) -> dict[str, tuple[FloatArray | None, FloatArray]]:
    """For each numeric factor with many levels, a basis for its main effect and for interactions.

    The main effects get at most half as many parameters as there are points.
    """
    numeric = {
        name: (each.numbers, each.codes)
        for name, each in dimensions.items()
        if each.numbers is not None and (each.size > _FEW_LEVELS or each.size == len(each.codes))
    }
    # Factors that rise or fall together are aliases, so they must have the same curves.
    rankings = {name: _ranking(*each) for name, each in numeric.items()}
    axes = {rankings[name]: numbers[codes] for name, (numbers, codes) in numeric.items()}
    if not axes or (len(axes) == 1 and len(numeric) == len(dimensions)):
        return {}
    n_points = np.unique(list(axes.values()), axis=1).shape[1]
    share = min(min(n_points / 2, _MOST_SEGMENTS_IN_ALL) / len(axes), _MOST_SEGMENTS)
    # A power of two, so that the coarser curves are among the finer ones.
    segments = 2 ** int(math.log2(max(share, 1)))
    curves = {}
    for name, (numbers, codes) in numeric.items():
        x = np.empty(len(numbers))
        x[codes] = axes[rankings[name]]
        fine = _broken_line(x, segments) if segments < len(x) - 1 else None
        curves[name] = fine, _broken_line(x, max(segments // 4, 1))
    return curves


def _ranking(numbers: FloatArray, codes: IntArray) -> bytes:
    """The order of the rows by a factor, in whichever direction."""
    ranks = numbers.argsort().argsort()[codes]
    return bytes(min(ranks.tobytes(), (ranks.max() - ranks).tobytes()))


def _broken_line(x: FloatArray, segments: int) -> FloatArray:
    """Linear B-splines with their knots at quantiles, less the first."""
    knots = np.quantile(x, np.linspace(0, 1, segments + 1))
    return np.column_stack([np.interp(x, knots, peak) for peak in np.eye(segments + 1)[1:]])
