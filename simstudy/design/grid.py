"""The conditions of a study: factors crossed, listed or sampled, less the exclusions."""

import inspect
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.arrays import BoolArray, IntArray
from simstudy.design.conditions import Conditions, Layout, Position
from simstudy.design.fraction import take_fraction
from simstudy.design.levels import (
    MAX_CONDITIONS,
    Cases,
    Level,
    identity,
    identity_as_typed,
    list_levels,
    parse_level,
    parse_levels,
)
from simstudy.design.sample import draw_sample, interval, is_interval
from simstudy.design.settings import Setting, label_of
from simstudy.errors import InputError, suggest

_NO_SETTING = (
    "rng", "batch_size", "method", "replication", "condition", "measure", "value", "mcse",
    "n_replications",
)  # fmt: skip
# What no factor, dimension or measure may be called: the results use these names themselves.
RESERVED = (*_NO_SETTING, "n_planned", "n_done", "n_failed", "n_warned", "seconds")

Exclusion = Mapping[str, Any] | Callable[..., bool]


@dataclass(frozen=True)
class Grid:
    """The `Conditions` of a study with the settings behind their labels, and its constants."""

    factors: Mapping[str, tuple[Level, ...]]
    constants: Mapping[str, Setting]
    positions: IntArray
    explicit: bool
    layout: Layout = field(default_factory=Layout)

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def conditions(self) -> Conditions:
        labels = {name: [each.label for each in levels] for name, levels in self.factors.items()}
        return Conditions(labels, self.positions, self.explicit, self.layout)

    @cached_property
    def suppliers(self) -> dict[str, str]:
        """For each setting that levels carry, the factor that they belong to."""
        suppliers: dict[str, str] = {}
        for factor, levels in self.factors.items():
            for name in dict.fromkeys(name for level in levels for name in level.settings):
                if suppliers.setdefault(name, factor) != factor:
                    raise InputError(
                        f'The factors "{suppliers[name]}" and "{factor}" both set "{name}". '
                        "Leave it to one of them."
                    )
        return suppliers

    @property
    def names(self) -> list[str]:
        return list({**self.suppliers, **self.constants})

    def settings(self, position: Position) -> dict[str, Setting]:
        settings = dict(self.constants)
        for levels, number in zip(self.factors.values(), position, strict=True):
            settings.update(levels[number].settings)
        return settings

    def describe(self, position: Position) -> str:
        return self.conditions.describe(position)

    def extended(self, cases: Sequence[Mapping[str, Any]]) -> tuple["Grid", list[int]]:
        """With more conditions, each a level for every factor; and their places in it."""
        added = make_grid({}, {}, cases=cases)
        if added.factors.keys() != self.factors.keys():
            raise InputError(f"A further condition needs just these: {', '.join(self.factors)}.")
        conditions, places = self.conditions.union(added.conditions)
        factors = {}
        for name, levels in self.factors.items():
            known = {level.identity for level in levels}
            new = [level for level in added.factors[name] if level.identity not in known]
            for level in new:
                # Workers have only the code and the objects that the study began with.
                if any(setting.opaque for setting in level.settings.values()):
                    raise InputError(
                        f'The further level {level.label!r} of "{name}" is no plain value.'
                    )
            factors[name] = (*levels, *new)
        grown = replace(self, factors=factors, positions=conditions.positions)
        return replace(grown, layout=conditions.layout), places

    def per_condition(self, names: Iterable[str], job: Callable[[Position], Any]) -> list[Any]:
        """`job` for each condition, called only once for those that agree in the named settings."""
        used = {self.suppliers.get(name) for name in names}
        columns = [k for k, factor in enumerate(self.factors) if factor in used]
        results: dict[tuple[int, ...], Any] = {}
        keys = list(map(tuple, self.positions[:, columns].tolist()))
        for key, position in zip(keys, self.positions.tolist(), strict=True):
            if key not in results:
                results[key] = job(position)
        return [results[key] for key in keys]

    def matching(
        self, wanted: Mapping[str, Any], place: str, numbers: Sequence[int] = ()
    ) -> BoolArray:
        """Which conditions have, for each named factor, the level or one of the levels given.

        A `condition` can also be given by its number: its place here, or else one of `numbers`.
        """
        match = np.ones(len(self), dtype=bool)
        for factor, given in wanted.items():
            if factor == "condition":
                column: IntArray = np.arange(len(self))
                found = _find(factor, given, list(map(str, numbers or column)), place)
            elif factor in self.factors:
                column = self.positions[:, list(self.factors).index(factor)]
                found = self._level_numbers(factor, given, place)
            else:
                raise InputError(
                    f'{place}: "{factor}" is not a factor. {suggest(factor, self.factors)}'
                )
            match &= np.isin(column, found)
        return match

    def _level_numbers(self, factor: str, given: Any, place: str) -> list[int]:
        levels = self.factors[factor]
        if self.layout.is_range(factor) and is_interval(given):
            low, high = interval(factor, given)
            return [k for k, level in enumerate(levels) if low <= float(level.label) <= high]
        return _find(factor, given, [level.identity for level in levels], place)


def make_grid(
    factors: Mapping[str, Any],
    constants: Mapping[str, Any],
    exclude: Sequence[Exclusion] = (),
    cases: Sequence[Mapping[str, Any]] | None = None,
    sample: Mapping[str, Any] | None = None,
    fraction: int | None = None,
) -> Grid:
    """Cross the sample, the cases and the factors or their fraction, and drop the exclusions."""
    listed = {name: list_levels(name, given) for name, given in factors.items()}
    n_levels = {name: len(levels) for name, levels in listed.items()}
    parts: dict[str, Cases] = {}
    scales, aliases, descriptions = {}, None, {}
    # The sample varies slowest, so that its conditions keep their numbers when it grows.
    if sample is not None:
        drawn = draw_sample(sample)
        parts["the sample"], scales = drawn.cases, drawn.scales
        descriptions["Sample"] = drawn.describe()
    if cases is not None:
        parts["the cases"] = _parse_cases(cases)
    if fraction is not None:
        taken = take_fraction(n_levels, fraction)
        levels = {name: parse_levels(name, given) for name, given in listed.items()}
        parts["the fraction"], aliases = Cases(levels, taken.positions), list(taken.aliases)
        descriptions["Fraction"] = taken.description
        listed, n_levels = {}, {}
    explicit = bool(parts)
    _check_size({name: len(part.positions) for name, part in parts.items()} | n_levels)
    for name, given in listed.items():
        parts[name] = Cases({name: parse_levels(name, given)}, np.arange(len(given))[:, None])
    crossed = _crossed(list(parts.values()), constants)
    grid = Grid(
        crossed.factors,
        {name: Setting.of(value) for name, value in constants.items()},
        crossed.positions,
        explicit,
        Layout(scales, aliases, descriptions),
    )
    for name in grid.names:
        if name in (RESERVED if name in grid.factors else _NO_SETTING):
            raise InputError(
                f'"{name}" is a reserved name, which simstudy uses itself. Call the setting '
                "something else."
            )
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(
                f'"{name}" cannot be the name of a parameter. Use letters, digits and underscores.'
            )
    return _without(grid, exclude)


def apart(name: str, taken: Container[str]) -> str:
    """A name of ours that is not reserved, with underscores after it if the user has it too."""
    while name in taken:
        name += "_"
    return name


def _check_size(sizes: Mapping[str, int]) -> None:
    if (count := math.prod(sizes.values())) > MAX_CONDITIONS:
        product = " x ".join(f"{size:,} of {name}" for name, size in sizes.items())
        raise InputError(
            f"The grid has {count:,} conditions ({product}); the limit is {MAX_CONDITIONS:,}. "
            "Use fewer levels, a sample, or list the conditions that you need as cases."
        )


def _crossed(parts: Sequence[Cases], constants: Container[str]) -> Cases:
    """Every combination of the parts' cases, with the first part varying slowest."""
    factors: dict[str, tuple[Level, ...]] = {}
    for name, levels in (item for part in parts for item in part.factors.items()):
        if name in factors or name in constants:
            raise InputError(
                f'"{name}" is set twice. Keep it in the grid, cases, sample or constants.'
            )
        factors[name] = levels
    shape = [len(part.positions) for part in parts]
    rows = np.indices(shape).reshape(len(shape), math.prod(shape))
    columns = [part.positions[own] for part, own in zip(parts, rows, strict=True)]
    return Cases(factors, np.hstack(columns) if columns else np.zeros((1, 0), np.intp))


def _find(factor: str, given: Any, identities: Sequence[str], place: str) -> list[int]:
    """The places of one level or several among a factor's."""
    known = {each: k for k, each in enumerate(identities)}
    several = isinstance(given, list | tuple | range | Mapping)
    if several and _identify(given) not in known:
        labels = [_identify(each) for each in list_levels(factor, given)]
    else:
        labels = [_identify(given)]
    labels = [each if each in known else identity_as_typed(each) for each in labels]
    for label in labels:
        if label not in known:
            raise InputError(f'{place}: "{factor}" has no level {label}. {suggest(label, known)}')
    return [known[label] for label in labels]


def _identify(value: Any) -> str:
    label = label_of(value)
    return repr(value) if label is None else identity(label)


def _parse_cases(cases: Sequence[Mapping[str, Any]]) -> Cases:
    if not cases or not all(isinstance(case, Mapping) for case in cases):
        raise InputError('`cases` is a list of conditions, such as [{"n": 10}, {"n": 20}].')
    found: dict[str, dict[str, tuple[int, Level]]] = {name: {} for c in cases for name in c}
    numbers: dict[tuple[int, ...], int] = {}
    for number, case in enumerate(cases, start=1):
        position = []
        for name, levels in found.items():
            if name not in case:
                raise InputError(f'Case {number} has no "{name}". Give every case the same names.')
            level = parse_level(name, case[name])
            index, first = levels.setdefault(level.identity, (len(levels), level))
            if first.settings.keys() != level.settings.keys() or not all(
                each.agrees_with(level.settings[key]) for key, each in first.settings.items()
            ):
                raise InputError(
                    f'Case {number}: the level {level.label!r} of "{name}" means something else '
                    "in an earlier case. Give each its own label."
                )
            position.append(index)
        if (earlier := numbers.setdefault(tuple(position), number)) != number:
            raise InputError(f"Case {number} repeats case {earlier}. Remove one of them.")
    factors = {name: tuple(level for _, level in levels.values()) for name, levels in found.items()}
    return Cases(factors, np.array(list(numbers), dtype=np.intp).reshape(len(cases), len(found)))


def _without(grid: Grid, rules: Sequence[Exclusion]) -> Grid:
    dropped = np.zeros(len(grid), dtype=bool)
    for number, rule in enumerate(rules, start=1):
        place = f"Exclusion {number}"
        if callable(rule):
            dropped |= np.array(apply_to_settings(rule, grid, {}, place), dtype=bool)
        elif "condition" in rule:
            raise InputError(f"{place}: excluding changes the conditions' numbers. Name levels.")
        else:
            dropped |= grid.matching(rule, place)
    if dropped.all():
        raise InputError("The exclusions leave no condition. Remove or narrow one of them.")
    if dropped.any() and grid.layout.aliases is not None:
        raise InputError(
            "The exclusions drop conditions of the fraction, whose effects could then no longer be "
            "told apart as its aliases say. Choose levels that all go together, or list cases."
        )
    return replace(grid, positions=grid.positions[~dropped])


def apply_to_settings(
    function: Callable[..., Any], grid: Grid, defaults: Mapping[str, Setting], place: str
) -> list[Any]:
    """For each condition, the value of a small function whose parameters are settings."""
    parameters = inspect.signature(function).parameters

    def call(position: Position) -> Any:
        settings = {**defaults, **grid.settings(position)}
        for name, parameter in parameters.items():
            if name not in settings and parameter.default is parameter.empty:
                raise InputError(
                    f'{place} asks for "{name}", which is not a setting. {suggest(name, settings)}'
                )
        try:
            return function(**{key: settings[key].value for key in parameters if key in settings})
        except Exception as error:
            raise InputError(f"{place} fails at {grid.describe(position)}: {error!r}") from error

    return grid.per_condition(parameters, call)
