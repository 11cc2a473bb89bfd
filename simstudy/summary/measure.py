"""A performance measure as plain data, and its evaluation on aligned arrays."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.summary.formulas import FORMULAS, SCORES, Arrays, Estimate, mean_score
from simstudy.summary.resampling import bootstrap

__all__ = ["Estimate", "Measure", "evaluate", "names_of"]

_BLOCK_SIZE = 1 << 15  # values evaluated at once, so that the temporaries stay in the cache
_NEED_TRUTH = frozenset({"bias", "relative_bias", "mae", "mse", "rmse", "coverage"})
_MAY_USE_TRUTH = frozenset(
    {"empirical_sd", "relative_precision", "relative_error", "bias_eliminated_coverage"}
)
_IDEALLY_ZERO = frozenset(
    {"bias", "relative_bias", "relative_precision", "relative_error", "difference"}
)
_PHRASES = {
    "mean": "mean of {estimate}",
    "bias": "bias of {estimate}",
    "relative_bias": "relative bias of {estimate}, as a proportion",
    "mae": "mean absolute error of {estimate}",
    "mse": "mean squared error of {estimate}",
    "rmse": "root mean squared error of {estimate}",
    "empirical_sd": "empirical standard deviation of {estimate}",
    "relative_precision": "percent gain in the precision of {estimate}",
    "model_se": "root mean square of {se}",
    "relative_error": "percent error of {se} as the standard deviation of {estimate}",
    "coverage": "coverage of {interval}",
    "bias_eliminated_coverage": "bias-eliminated coverage of {interval}",
    "interval_width": "mean width of {interval}",
    "rejection_rate": "share of replications with {estimate} ≤ {alpha}",
    "power": "share of replications in which {interval} excludes {null}",
    "quantile": "{q} quantile of {estimate}",
    "custom": "{description}, with a bootstrap SE",
}


@dataclass(frozen=True)
class Measure:
    """What to compute from the replications. Make one with a function of `simstudy.measures`.

    Attributes
    ----------
    outputs
        For each role in the formula ("estimate", "se", ...), the name of a recorded output.
    truth
        A number, or the name of a setting, a method or a step.
    reference
        The method that the others are paired with.
    where
        A flag, which is an output or a step; only values where it is true are used.
    over
        Output dimensions that are pooled within each replication.
    common
        Use only the replications that are usable in all the measure's methods.
    """

    kind: str
    outputs: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    truth: float | str | None = None
    reference: str | None = None
    methods: tuple[str, ...] | None = None
    where: str | None = None
    over: tuple[str, ...] = ()
    common: bool = False
    function: Callable[..., Any] | None = None

    def declared(
        self,
        name: str,
        *,
        truth: float | str | None,
        methods: str | Iterable[str] | None,
        where: str | None,
        over: str | Iterable[str],
        common: bool,
    ) -> "Measure":
        """The measure with the options of `Study.measure`. One that is not given stays as it is."""
        if not isinstance(truth, Real | str | None) or not isinstance(where, str | None):
            raise InputError(
                f'The measure "{name}": truth= is a number or a name, and where= is the name of an '
                "output. For anything else, compute it in a step, and give that step's name."
            )
        chosen = self.methods if methods is None else names_of(methods)
        if chosen == ():
            raise InputError(f'The measure "{name}": methods= is empty. Leave it out to use all.')
        return replace(
            self,
            truth=self.truth if truth is None else truth,
            methods=chosen,
            where=where or self.where,
            over=names_of(over) or self.over,
            common=bool(common) or self.common,
        )

    @property
    def needs_truth(self) -> bool:
        if self.function is not None:
            return "truth" in inspect.signature(self.function).parameters
        return self.formula in _NEED_TRUTH

    @property
    def uses_truth(self) -> bool:
        """Whether a truth, if there is one, enters the value."""
        return self.formula in _NEED_TRUTH | _MAY_USE_TRUTH | {"custom"}

    @property
    def formula(self) -> str:
        """The kind; or for a difference, the kind of what is compared."""
        return str(self.options.get("of", self.kind))

    @property
    def given(self) -> dict[str, float | str]:
        """What the outputs are compared with, by role: the truth, and an alpha that is a name."""
        given = {} if self.truth is None else {"truth": self.truth}
        if isinstance(alpha := self.options.get("alpha"), str):
            given["alpha"] = alpha
        return given

    @property
    def optional(self) -> set[str]:
        """The roles that a method may lack. Without `df`, its intervals are normal."""
        return set() if self.kind == "custom" else self.outputs.keys() & {"df"}

    @property
    def required(self) -> dict[str, str]:
        """The outputs, by role, that a method must have."""
        return {role: name for role, name in self.outputs.items() if role not in self.optional}

    @property
    def target(self) -> float | None:
        """The value that a faultless method would have, where the measure alone tells it."""
        if self.kind in _IDEALLY_ZERO:
            return 0.0
        if self.kind.endswith("coverage"):
            return self.options.get("level")
        alpha = self.options.get("alpha")
        return None if isinstance(alpha, str) else alpha

    def to_data(self) -> dict[str, Any]:
        """The measure as plain JSON, without its function."""
        return {
            "kind": self.kind,
            "outputs": dict(self.outputs),
            "options": dict(self.options),
            "truth": self.truth if isinstance(self.truth, str | None) else float(self.truth),
            "reference": self.reference,
            "methods": None if self.methods is None else list(self.methods),
            "where": self.where,
            "over": list(self.over),
            "common": self.common,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Measure":
        methods = None if data["methods"] is None else tuple(data["methods"])
        return cls(**{**data, "methods": methods, "over": tuple(data["over"])})

    def describe(self) -> str:
        """One sentence for a report."""
        words = {"description": "the study's own function"}
        words |= {**self.outputs, **self.options, "interval": self._interval()}
        phrase = _PHRASES[self.formula].format_map(words)
        if self.kind == "difference":
            phrase = f"paired difference in the {phrase}"
        truth_matters = self.truth is not None and self.uses_truth
        clauses = [
            phrase[0].upper() + phrase[1:],
            truth_matters and f"the truth is {self.truth}".removesuffix(".0"),
            self.reference and f"compared with {self.reference}",
            self.where and f"only where {self.where}",
            self.over and f"pooled over {', '.join(self.over)}",
            self.methods and f"for {', '.join(self.methods)}",
            self.common and "on the replications that are usable in every method",
        ]
        return "; ".join(clause for clause in clauses if isinstance(clause, str)) + "."

    def _interval(self) -> str:
        name = self.outputs.get
        if "lower" in self.outputs:
            return f"the interval from {name('lower')} to {name('upper')}"
        level = 100 * self.options.get("level", 0)
        shape = "t" if "df" in self.outputs else "normal"
        return f"the {level:g}% {shape} interval from {name('estimate')} and {name('se')}"


def names_of(given: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(each, str) for each in names):
        raise InputError(f"Methods and dimensions are given by name, in quotes; not {given!r}.")
    return names


def evaluate(measure: Measure, arrays: Arrays) -> Estimate:
    """Compute a measure in every cell. A cell's bits do not depend on the other cells.

    Parameters
    ----------
    arrays
        By role, each broadcastable to (..., pooled element, replication), with NaN for a value
        that is not used. Beside the measure's outputs: its `given`, and the reference method's
        "estimate" as "reference" and any other role of it as "reference_<role>".
    """
    if measure.needs_truth and "truth" not in arrays:
        raise InputError(f"The measure {measure.kind} needs the true value. Give it as truth=.")
    shape = np.broadcast_shapes((1, 1, 1), *(np.shape(values) for values in arrays.values()))
    cells, n_cells, cell_size = shape[:-2], math.prod(shape[:-2]), math.prod(shape[-2:])
    # The truth often has no replications of its own, and is cheaper left that way.
    whole = {
        role: np.broadcast_to(
            values, (*cells, *np.atleast_2d(values).shape[-2:]) if role == "truth" else shape
        )
        for role, values in arrays.items()
    }
    result = Estimate(np.full(n_cells, np.nan), np.full(n_cells, np.nan), np.zeros(n_cells, int))
    step = max(1, _BLOCK_SIZE // max(cell_size, 32))
    for start in range(0, n_cells if cell_size else 0, step):
        stop = min(start + step, n_cells)
        index: Any = np.unravel_index(np.arange(start, stop), cells)
        if step == 1:
            index = (*(axis[0] for axis in index), None)  # a view, as one cell may be huge
        block = {role: np.asarray(values[index], dtype=float) for role, values in whole.items()}
        with np.errstate(all="ignore"):
            for column, part in zip(result, _evaluate_block(measure, block), strict=True):
                column[start:stop] = part
    result.value[result.n == 0] = np.nan
    result.mcse[np.isnan(result.value)] = np.nan
    if max(np.ndim(values) for values in arrays.values()) < 3:
        cells = ()
    return Estimate(
        result.value.reshape(cells), result.mcse.reshape(cells), result.n.reshape(cells)
    )


def _evaluate_block(measure: Measure, arrays: Arrays) -> Estimate:
    if measure.kind in SCORES:
        return mean_score(measure.kind, arrays, measure.options)
    if measure.kind in FORMULAS:
        return FORMULAS[measure.kind](arrays, measure.options)
    if measure.function is None:
        raise InputError("A custom measure needs its function. Run the study's file again.")
    return bootstrap(measure.function, arrays)
