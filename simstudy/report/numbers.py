"""Numbers and labels as text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_MOST_DECIMALS = 8
_LARGEST_FIXED = 1e9


@dataclass(frozen=True)
class NumberFormat:
    decimals: int
    leading_zero: bool = True
    scientific: bool = False

    @classmethod
    def fitting(
        cls, values: Any, mcse: Any = (), *, decimals: int | None = None, apa: bool = False
    ) -> "NumberFormat":
        """Show the first digit that Monte Carlo error makes uncertain, and no more.

        APA style drops the zero before the point when no value exceeds 1.
        """
        sizes, errors = _finite_sizes(values), _finite_sizes(mcse)
        leading_zero = not apa or bool((sizes > 1).any())
        if decimals is not None:
            return cls(decimals, leading_zero)
        typical = _upper_quartile(sizes[sizes > 0]) or 1.0
        # An error at the level of rounding is that of an exact value.
        if error := _upper_quartile(errors[errors > 1e-12 * typical]):
            # An error that starts with a 1 gets a second digit, as one alone would say little.
            decimals = min(-_exponent(error / 1.95), 5 - _exponent(typical))
        elif (sizes % 1 == 0).all():
            decimals = 0
        else:
            decimals = max(2 - _exponent(typical), 1)
        if decimals > _MOST_DECIMALS:
            return cls(2, scientific=True)
        return cls(max(decimals, 0), leading_zero)

    def __call__(self, value: float) -> str:
        if math.isinf(value):
            return "∞" if value > 0 else "-∞"
        if value and (self.scientific or abs(value) >= _LARGEST_FIXED):
            return f"{value:.2e}"
        text = f"{value:z.{self.decimals}f}"
        if not self.leading_zero and text.lstrip("-").startswith("0."):
            return text.replace("0.", ".", 1)
        return text

    def showing(self, value: float, mcse: float) -> "NumberFormat":
        """This format; or a finer one, for a precise value that it would print as zero."""
        unit = 10.0**-self.decimals
        # An error at the level of rounding is that of an exact value.
        is_precise = unit / 10**_MOST_DECIMALS < mcse < min(abs(value) / 4, unit / 2)
        if self.scientific or not is_precise or abs(value) >= unit / 2:
            return self
        return replace(NumberFormat.fitting([value], [mcse]), leading_zero=self.leading_zero)

    def upper_bound(self, size: float) -> str:
        """A positive number, rounded up to one significant digit."""
        if not 0 < size < math.inf:
            return self(size)
        unit = 10.0 ** _exponent(size)
        decimals = max(-_exponent(size), 0)
        bound = NumberFormat(decimals, self.leading_zero, scientific=decimals > _MOST_DECIMALS)
        return bound(math.ceil(size / unit) * unit)


def label_text(label: Any) -> str:
    """A level as it would be typed: 1.0 is "1", and 0.30000000000000004 is "0.3"."""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    if isinstance(label, float | np.floating):
        return "" if math.isnan(label) else f"{label:z.12g}"
    return "" if label is None else str(label)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def aligned_texts(labels: Iterable[Any]) -> list[str]:
    """Levels as text, with the same few decimals where all are numbers: 0.50, 0.55, 1.00.

    Numbers that were computed or drawn get four significant digits, or enough to tell them apart.
    """
    labels = list(labels)
    if all(isinstance(label, float) and abs(label) < _LARGEST_FIXED for label in labels):
        noise = 1e-15 * max(map(abs, labels), default=0)
        for decimals in range(5):
            tolerance = 1e-3 if decimals == 4 else 1e-12
            rounded = np.round(labels, decimals)
            if len(set(rounded)) == len(labels) and np.allclose(rounded, labels, tolerance, noise):
                return [f"{label:z.{decimals}f}" for label in labels]
        for digits in range(4, 12):
            texts = [label_text(_rounded(label, digits)) for label in labels]
            if len(set(texts)) == len(labels):
                return texts
    return [label_text(label) for label in labels]


def percent(share: float) -> str:
    """A share as a percentage that is 0% or 100% only when it is exactly that."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def _rounded(number: float, digits: int) -> float:
    """To some significant digits, but never before the decimal point."""
    return round(number, max(digits - 1 - _exponent(abs(number) or 1), 0))


def _finite_sizes(values: Any) -> Any:
    sizes = np.abs(np.asarray(values, dtype=float))
    return sizes[np.isfinite(sizes)]


def _upper_quartile(sizes: Any) -> float:
    return float(np.sort(sizes)[len(sizes) * 3 // 4]) if len(sizes) else 0.0


def _exponent(size: float) -> int:
    return math.floor(math.log10(size))
