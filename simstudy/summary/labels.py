"""Labels as numbers, so that measures select and pair them as they do any output; and shares."""

import math
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.store.labels import LabelArray, LabelForm, LabelValue, texts_of
from simstudy.summary.formulas import Arrays, Estimate
from simstudy.summary.measure import Measure

MOST_LABELS = 1000
OTHER = "(other)"
_REPLICATIONS_AT_ONCE = 1 << 16


# One slice is read while another is measured. A lock of its own would keep a vocabulary, and so
# `results.replications`, from being sent to a Dask cluster.
_ADDING = threading.Lock()


class Vocabulary:
    """Gives each label, set of labels or number a code.

    Codes depend on the order of reading, so no result may depend on more than their equality.

    Parameters
    ----------
    verbatim
        Keep each value as it is. Otherwise those that count as one, like 2, "2" and {2}, are one.
    """

    def __init__(self, *, verbatim: bool = False) -> None:
        self._verbatim = verbatim
        self._codes: dict[LabelValue | float, float] = {}
        self._values: list[Any] = []
        self.stored_codes: dict[str, float] = {}
        """By the texts that a store holds, each of which is then parsed only once."""

    def code(self, value: LabelValue | float) -> float:
        if (known := self._codes.get(value)) is not None:
            return known
        if isinstance(value, float) and math.isnan(value):
            return math.nan
        kept = value if self._verbatim else _simplest(texts_of(value))
        with _ADDING:
            if kept not in self._codes:
                self._values.append(kept)
                self._codes[kept] = float(len(self._values) - 1)
        return self._codes.setdefault(value, self._codes[kept])

    def encode(self, values: FloatArray | LabelArray) -> FloatArray:
        if values.dtype == object:
            return np.array(list(map(self.code, values.ravel().tolist()))).reshape(values.shape)
        codes, known = np.full(values.shape, np.nan), ~np.isnan(values)
        numbers, places = np.unique(values[known], return_inverse=True)
        codes[known] = np.array(list(map(self.code, numbers.tolist())))[places]
        return codes

    def decode(self, codes: FloatArray, form: LabelForm) -> LabelArray:
        """The values, each as a set if that is their form; None for NaN."""
        values, known = np.full(codes.shape, None), ~np.isnan(codes)
        distinct, places = np.unique(codes[known].astype(int), return_inverse=True)
        find = self.members if form == "set" else self._values.__getitem__
        values[known] = np.array(list(map(find, distinct.tolist())), dtype=object)[places]
        return values

    def members(self, code: int) -> frozenset[Any]:
        value = self._values[code]
        return value if isinstance(value, frozenset) else frozenset([value])


class Shares:
    """The labels of one `proportions` measure, and its evaluation.

    Parameters
    ----------
    every
        The codes of all that it uses. They are not read if the measure lists its labels.

    Attributes
    ----------
    lumps
        Whether the last label stands for all that are not listed.
    """

    def __init__(
        self, measure: Measure, vocabulary: Vocabulary, every: Iterable[FloatArray]
    ) -> None:
        self._measure, self._vocabulary = measure, vocabulary
        self.labels: list[str] = measure.options["labels"]
        self.lumps = False
        if self.labels is None:
            counts = self._count(every)
            self.labels = sorted(_commonest(counts), key=_natural)
            self.lumps = len(self.labels) < len(counts)
            if self.lumps or not counts:
                self.labels.append(OTHER)
        self._has_label = _sparse([], [], len(self.labels))
        self._columns = {label: k for k, label in enumerate(self.labels)}

    def evaluate(self, arrays: Arrays) -> Estimate:
        """As `evaluation.evaluate`, with a last axis for the labels."""
        roles = ["estimate", "reference"] if self._measure.is_difference else ["estimate"]
        whole = np.broadcast_arrays(*(arrays[role] for role in roles))
        for each in whole:
            self._learn(each)
        *cells, n_pooled, n_replications = whole[0].shape
        codes = [each.reshape(math.prod(cells), n_pooled, n_replications) for each in whole]
        n = np.count_nonzero(~np.isnan(codes[0]).all(axis=1), axis=-1)[:, None]
        total, squares = np.zeros((2, len(n), len(self.labels)))
        for some, replications in _parts(len(n), n_replications):
            sums = self._sums([each[some, :, replications] for each in codes])
            total[some] += sums[0]
            squares[some] += sums[1]
        is_rate = n_pooled == 1 and not self._measure.is_difference
        with np.errstate(all="ignore"):
            value = total / n
            # As in `mean_of`, a rate's SE is the binomial one.
            variance = np.maximum(squares - total * value, 0) / (n if is_rate else n - 1)
            mcse = np.where(n > 1, np.sqrt(variance / n), np.nan)
        columns = np.broadcast_arrays(value, mcse, n, is_rate)
        return Estimate._make(each.reshape(*cells, len(self.labels)).copy() for each in columns)

    def _sums(self, codes: Sequence[FloatArray]) -> list[Any]:
        """By cell and label, the sum of the replications' scores, and of their squares.

        A replication has few of the labels, so the scores are kept as a sparse matrix.
        """
        n_cells, _, n_replications = codes[0].shape
        own, *reference = map(self._occurrences, codes)
        held = (own - reference[0] if reference else own).tocoo()
        n_elements = np.count_nonzero(~np.isnan(codes[0]), axis=1).ravel()
        scores = held.data / n_elements[held.row]
        places = held.row.astype(np.intp) // n_replications * len(self.labels) + held.col
        shape = n_cells, len(self.labels)
        return [
            np.bincount(places, each, math.prod(shape)).reshape(shape)
            for each in (scores, np.square(scores))
        ]

    def _occurrences(self, codes: FloatArray) -> Any:
        """How many of its elements have each label, with a row for each replication of a cell."""
        by_replication = codes.transpose(0, 2, 1)
        known = ~np.isnan(by_replication)
        has_code = _sparse(known.sum(axis=-1).ravel(), by_replication[known], self._n_codes)
        return has_code @ self._has_label

    @property
    def _n_codes(self) -> int:
        return int(self._has_label.shape[0])

    def _learn(self, codes: FloatArray) -> None:
        """Give `_has_label`, which has a column for each label, a row for each code up to these."""
        from scipy.sparse import vstack

        last = int(np.fmax.reduce(codes, axis=None, initial=-1))
        if new := [self._columns_of(code) for code in range(self._n_codes, last + 1)]:
            rows = _sparse(list(map(len, new)), list(chain.from_iterable(new)), len(self.labels))
            self._has_label = vstack([self._has_label, rows], format="csr")

    def _columns_of(self, code: int) -> set[int]:
        rest = len(self.labels) - 1 if self.lumps else -1
        return {self._columns.get(label, rest) for label in self._labels_of(code)} - {-1}

    def _labels_of(self, code: int) -> Iterable[str]:
        members = self._vocabulary.members(code)
        if self._measure.options["whole"]:
            return [set_label(members)]
        return members

    def _count(self, every: Iterable[FloatArray]) -> Counter[str]:
        by_code = np.zeros(0, np.int64)
        for codes in every:
            more = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(by_code))
            more[: len(by_code)] += by_code
            by_code = more
        counts: Counter[str] = Counter()
        used = np.flatnonzero(by_code)
        for code, count in zip(used.tolist(), by_code[used].tolist(), strict=True):
            for label in self._labels_of(code):
                counts[label] += count
        return counts


def set_label(members: Iterable[str]) -> str:
    """What a whole set goes by, such as "{x1, x2}"."""
    return "{" + ", ".join(sorted(members, key=_natural)) + "}"


def _simplest(texts: frozenset[Any]) -> LabelValue:
    """A label takes less room than the set of just it."""
    return next(iter(texts)) if len(texts) == 1 else texts


def _sparse(sizes: Any, columns: Any, width: int) -> Any:
    """A matrix with a 1 in each of the columns, which its rows take in turn, `sizes` at a time."""
    from scipy.sparse import csr_array

    starts = np.concatenate([[0], np.cumsum(sizes)]).astype(np.intp)
    entries = np.ones(len(columns)), np.asarray(columns, np.intp), starts
    return csr_array(entries, shape=(len(sizes), width))


def _parts(n_cells: int, n_replications: int) -> Iterator[tuple[slice, slice]]:
    """Each cell is cut at the same replications, so that its bits do not depend on the others."""
    step = max(1, _REPLICATIONS_AT_ONCE // max(n_replications, 1))
    for cell in range(0, n_cells, step):
        for first in range(0, n_replications, _REPLICATIONS_AT_ONCE):
            yield slice(cell, cell + step), slice(first, first + _REPLICATIONS_AT_ONCE)


def _commonest(counts: Counter[str]) -> list[str]:
    """All, if there is room. No tie is broken, so texts that each occur once all go."""
    if len(counts) <= MOST_LABELS:
        return list(counts)
    _, too_rare = counts.most_common(MOST_LABELS + 1)[-1]
    return [label for label, count in counts.items() if count > too_rare and label != OTHER]


def _natural(label: str) -> tuple[float, list[Any], str]:
    """Sorts numbers by their values, and then "x2" before "x10"."""
    is_number = re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", label)
    parts = re.split(r"(\d+)", label)
    words = [int(part) if k % 2 else part.casefold() for k, part in enumerate(parts)]
    return float(label) if is_number else math.inf, words, label
