"""A study's conditions as the user declared them, and how a second declaration changes them."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from simstudy.design.grid import Exclusion, Grid, make_grid
from simstudy.errors import InputError


@dataclass(frozen=True)
class DeclaredConditions:
    """The arguments of `make_grid`."""

    factors: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    exclude: Sequence[Exclusion] = ()
    cases: Sequence[Mapping[str, Any]] | None = None
    sample: Mapping[str, Any] | None = None
    fraction: int | None = None

    def grid(self) -> Grid:
        return make_grid(**vars(self))

    def grid_for_solving(self, setting: str) -> Grid:
        """A condition stays even if it is excluded at all of the setting's own levels."""

        def names(rule: Exclusion) -> Mapping[str, Any]:
            return inspect.signature(rule).parameters if callable(rule) else rule

        return replace(self, exclude=[e for e in self.exclude if setting not in names(e)]).grid()

    def changed(
        self,
        grid: Mapping[str, Any] | None,
        constants: Mapping[str, Any] | None,
        exclude: Sequence[Exclusion] | Exclusion,
        cases: Sequence[Mapping[str, Any]] | None,
        sample: Mapping[str, Any] | None,
        fraction: int | None,
    ) -> "DeclaredConditions":
        """As `Study.with_design` describes."""
        if not isinstance(sample, Mapping | None):
            raise InputError('sample= is a dict, as in {"size": 64, "n": {"from": 10, "to": 99}}.')
        old, constants = self, dict(constants or {})
        if old.sample and sample and sample.keys() == {"size"}:
            sample = {**old.sample, **sample}
            is_replaced = grid is not None or cases is not None
        else:
            is_replaced = grid is not None or cases is not None or sample is not None
        if is_replaced:
            old = DeclaredConditions(constants=old.constants, cases=cases)
        if sample is None and old.sample:
            kept = {k: v for k, v in old.sample.items() if k == "size" or k not in constants}
            sample = kept if len(kept) > 1 else None

        in_cases = (name for case in cases or () if isinstance(case, Mapping) for name in case)
        varied = {*(grid or {}), *in_cases, *(name for name in sample or {} if name != "size")}
        if callable(exclude) or isinstance(exclude, Mapping):
            exclude = [exclude]
        return replace(
            old,
            factors={k: v for k, v in old.factors.items() if k not in constants} | {**(grid or {})},
            constants={k: v for k, v in old.constants.items() if k not in varied} | constants,
            exclude=[*old.exclude, *exclude],
            sample=sample if sample is None else dict(sample),
            fraction=old.fraction if fraction is None else fraction,
        )
