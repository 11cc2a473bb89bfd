"""A performance measure as plain data."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from simstudy.errors import InputError
from simstudy.summary.kinds import CUSTOM, KINDS, PROPORTIONS, Kind

LEFT_OUT = "_left_out"  # ends the name of a measure's count of what `where` left out
# The variable that a summary gains for the report's table of times. No measure's name has a slash.
TIMINGS = "seconds/replication"
# What every method records, whatever it returns. A run's folder stores these names.
SECONDS, FAILED = BUILT_IN_OUTPUTS = "the method's own seconds", "whether the method failed"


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
    is_difference
        Give each method's value less that of the reference.
    """

    kind: Kind
    outputs: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    truth: float | str | None = None
    reference: str | None = None
    methods: tuple[str, ...] | None = None
    where: str | None = None
    over: tuple[str, ...] = ()
    common: bool = False
    is_difference: bool = False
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
        if self.options.get("shaped") and not set(names_of(over)) <= set(self.over):
            raise InputError(
                f'The measure "{name}" has both dims= and over=. List all the dimensions that its '
                "function is to see in dims=."
            )
        return replace(
            self,
            truth=self.truth if truth is None else truth,
            methods=chosen,
            where=where or self.where,
            over=self.over if self.options.get("shaped") else names_of(over) or self.over,
            common=bool(common) or self.common,
        )

    @property
    def needs_truth(self) -> bool:
        if self.function is not None:
            return "truth" in inspect.signature(self.function).parameters
        return bool(self.options.get("truth", self.kind.truth) == "needed")

    @property
    def uses_truth(self) -> bool:
        """Whether a truth, if there is one, enters the value."""
        return bool(self.options.get("truth", self.kind.truth) != "ignored")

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
        return set() if self.kind is CUSTOM else self.outputs.keys() & {"df"}

    @property
    def returned(self) -> dict[str, str]:
        """The outputs, by role, that are the methods' own."""
        return {role: name for role, name in self.outputs.items() if name not in BUILT_IN_OUTPUTS}

    @property
    def required(self) -> dict[str, str]:
        """The outputs, by role, that a method must have."""
        return {role: name for role, name in self.returned.items() if role not in self.optional}

    @property
    def partners(self) -> list[Any]:
        """The methods that each is paired with: the reference, and that of a measure within."""
        return [each for each in (self.reference, self.options.get("baseline")) if each is not None]

    @property
    def label_dim(self) -> str | None:
        """The dimension along which it has a value for each label, if it does."""
        return self.options["dim"] if self.kind is PROPORTIONS else None

    def reference_role(self, role: str) -> str:
        """The role of one of the reference method's outputs."""
        if self.kind is CUSTOM:  # Its own roles may be any words.
            return f"reference.{role}"
        return "reference" if role == "estimate" else f"reference_{role}"

    @property
    def target(self) -> float | None:
        """The value that a faultless method would have, where the measure alone tells it."""
        target = 0.0 if self.is_difference else self.kind.target
        if isinstance(target, str):
            target = self.options.get(target)
        return None if isinstance(target, str) else target  # An alpha may name a setting.

    def to_data(self) -> dict[str, Any]:
        """The measure as plain JSON, without its function."""
        kind, options = self.kind.name, dict(self.options)
        if self.is_difference:
            kind, options["of"] = "difference", kind
        return {
            "kind": kind,
            "outputs": dict(self.outputs),
            "options": options,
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
        options = dict(data["options"])
        if (name := options.pop("of", data["kind"])) not in KINDS:
            raise InputError(f'The stored kind of measure "{name}" is unknown. Upgrade simstudy.')
        return cls(
            KINDS[name],
            data["outputs"],
            options,
            truth=data["truth"],
            reference=data["reference"],
            methods=methods,
            where=data["where"],
            over=tuple(data["over"]),
            common=data["common"],
            is_difference=data["kind"] == "difference",
        )

    def describe(self) -> str:
        """One sentence for a report."""
        words: dict[str, Any] = {"description": "the study's own function"}
        words |= {**self.outputs, **self.options, "interval": self._interval()}
        truth_matters = self.truth is not None and self.uses_truth
        output = self.returned.get("estimate")
        words["failing"] = f"that give no {output}" if output else "in which the method fails"
        words["ranked"] = (
            f"the absolute error of {output}" if truth_matters else words.get("estimate")
        )
        phrase = self.kind.phrase.format_map(words)
        if baseline := self.options.get("baseline"):
            phrase += f" over {baseline}"
        if self.is_difference:
            phrase = f"paired difference in the {phrase.removeprefix('the ')}"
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
