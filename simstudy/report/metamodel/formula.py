"""A metamodel's formula, such as "log(rmse) ~ log(n) * rho".

formulaic runs a formula's terms as Python. A formula may come from a folder that someone else
made, so a term is run only if it is arithmetic and the functions listed here.
"""

import ast
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

SCALES = ("log", "log2", "log10", "sqrt", "logit", "probit")
_ARITHMETIC = ("log", "log2", "log10", "exp", "sqrt", "abs")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly")
_FUNCTIONS = (
    *_ARITHMETIC,
    *("I", "center", "scale", "poly", "bs", "cr", "C", "Treatment", "Sum"),
    *(f"contr.{name}" for name in _CONTRASTS),
    *(f"np.{name}" for name in _ARITHMETIC),
)
_BARE_FUNCTIONS = ("Treatment", "Sum", *(f"contr.{name}" for name in _CONTRASTS), "True", "False")
_HARMLESS = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.keyword, ast.Call, ast.Name,
    ast.Load, ast.operator, ast.unaryop, ast.cmpop,
)  # fmt: skip
_LEFT = re.compile(r"(?:(?P<scale>\w+)\s*\((?P<inner>.+)\))|.+")
_WORD = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')|(?P<caret>\^)|`(?P<quoted>[^`]*)`"""
    r"""|(?<![\w.])(?P<name>[^\W\d][\w.]*)(?P<after>\s*(?:\(|=(?!=)))?"""
)
_STAND_IN = re.compile(r"_factor(\d+)_")
_LONGEST, _MOST_TERMS = 5000, 200


@dataclass(frozen=True)
class Formula:
    """A formula, split up without being run.

    Attributes
    ----------
    scale
        The function around the measure, if any.
    terms
        The right side, with a stand-in for each of the `variables`. So a factor may be called
        `lambda`, `C` or `sample.size`.
    """

    text: str
    measure: str
    scale: str
    terms: str
    variables: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        left, _, right = (side.strip() for side in text.partition("~"))
        if not right or not (found := _LEFT.fullmatch(left.removeprefix("np."))):
            raise InputError(f'write a measure, ~ and the terms, as in "bias ~ n", not "{text}".')
        if len(text) > _LONGEST:
            raise InputError(f"the formula has over {_LONGEST:,} characters. Use fewer terms.")
        if (scale := found["scale"] or "") and scale not in SCALES:
            raise InputError(f'the measure cannot be inside "{scale}". {suggest(scale, SCALES)}')
        variables: dict[str, str] = {}

        def replaced(word: re.Match[str]) -> str:
            if word["caret"]:  # Inside a function, Python would take it for "exclusive or".
                return "**"
            if word["text"] or word["after"] or word["name"] in _BARE_FUNCTIONS:
                return word[0]
            name = word["name"] or word["quoted"]
            return variables.setdefault(name, f"_factor{len(variables)}_")

        terms = _WORD.sub(replaced, right)
        if re.search(r"(?<![\w.)'\"])\.(?![\w.])", terms):
            raise InputError('a formula cannot use "." for all the factors. Name them.')
        measure = (found["inner"] or found[0]).strip().strip("`")
        return cls(" ".join(text.split()), measure, scale, terms, tuple(variables))

    def matrix(self, data: "pd.DataFrame") -> tuple[list[str], FloatArray]:
        """The names and values of the model's columns. `data` has a column for each variable."""
        import formulaic  # type: ignore[import-untyped]

        columns = {name: f"_factor{k}_" for k, name in enumerate(self.variables)}
        context = {"sqrt": np.sqrt, "abs": np.abs}
        try:
            _check_expansion(self.terms)
            parsed = formulaic.Formula(self.terms)
            if not isinstance(parsed, formulaic.SimpleFormula):
                raise InputError("it has several parts. Use one ~, and no |.")
            for factor in (factor for term in parsed for factor in term.factors):
                _check_harmless(factor.expr, columns.values())
            with warnings.catch_warnings(action="ignore"):  # The caller checks the values.
                matrix = parsed.get_model_matrix(
                    data.rename(columns=columns), context=context, na_action="ignore"
                )
            values = np.asarray(matrix, dtype=float)
        except Exception as error:  # formulaic passes on whatever a function raises.
            reason = self._named(str(error).split("\n")[0])
            raise InputError(f'"{self.text}" cannot be used: {reason}') from None
        if not 0 < values.shape[1] <= _MOST_TERMS:
            raise InputError(
                f'"{self.text}" has {values.shape[1]:,} coefficients, but must have from 1 to '
                f"{_MOST_TERMS}."
            )
        return [self._named(name).replace(".0]", "]") for name in matrix.columns], values

    def _named(self, text: str) -> str:
        names = {str(k): name for k, name in enumerate(self.variables)}
        return _STAND_IN.sub(lambda found: names.get(found[1], found[0]), text)


def quoted(name: str) -> str:
    """A factor's or a measure's name, as a formula must spell it."""
    return name if name.isidentifier() and name not in _BARE_FUNCTIONS else f"`{name}`"


def _check_expansion(terms: str) -> None:
    """Refuse a power that would expand to its own base, and what would take minutes to expand."""
    outside_calls = _outside_calls(terms)
    if re.search(r"(?:\w|\(\s*\w+\s*\))\s*\*\*", outside_calls):
        raise InputError("a power of one term is just that term. For a square, write I(n**2).")
    powers = re.findall(r"\)\s*\*\*\s*(\d+)", outside_calls)
    products = [len(re.findall(r"(?<!\*)\*(?!\*)", part)) for part in outside_calls.split("+")]
    if max(products) > 9 or any((terms.count("+") + 1) ** min(int(k), 99) > 1e5 for k in powers):
        raise InputError("it has too many interactions. Keep to those of two or three factors.")


def _outside_calls(terms: str) -> str:
    """The terms without their functions' arguments: "log + b" for "log(a / (1 - a)) + b"."""
    kept, depth = "", 0
    for character in terms:
        if depth or (character == "(" and re.search(r"\w\s*$", kept[-10:])):
            depth += {"(": 1, ")": -1}.get(character, 0)
        else:
            kept += character
    return kept


def _check_harmless(code: str, variables: Collection[str]) -> None:
    for node in ast.walk(ast.parse(code, mode="eval")):
        if isinstance(node, ast.Call | ast.Attribute):
            name = ast.unparse(node.func if isinstance(node, ast.Call) else node)
            if name not in _FUNCTIONS:
                raise InputError(f'there is no function "{name}". {suggest(name, _FUNCTIONS)}')
        elif isinstance(node, ast.Name):
            if node.id not in (*variables, *_FUNCTIONS, "contr", "np"):
                raise InputError(f'"{node.id}" is no factor.')
        elif isinstance(node, ast.Constant):
            # formulaic pastes a term into a string of code, which a quote would end.
            if not isinstance(node.value, int | float | str) or re.search(
                r"[\"\\`]", repr(node.value)
            ):
                raise InputError("a level in it may hold no quote or backslash.")
        elif not isinstance(node, _HARMLESS) or getattr(node, "arg", "") is None:  # **
            raise InputError(f"{code} is more than arithmetic on the factors.")
