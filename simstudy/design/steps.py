"""A study's functions, and how they are wired together by their parameters' names."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simstudy.design.foreign import COMPUTED, ForeignFunction
from simstudy.design.grid import Grid
from simstudy.design.settings import Setting
from simstudy.errors import InputError, suggest

RECORDED = "value"


@dataclass(frozen=True)
class Step:
    """A function as the user declared it.

    Attributes
    ----------
    recorded
        Whether its outputs are stored, which makes it a method.
    hidden
        Whether it only records a step's value for a measure, and is no method to the user.
    dims
        The dimensions of each array output.
    coords
        The labels of a dimension, or a function of settings that gives them.
    """

    name: str
    function: Callable[..., Any]
    bind: Mapping[str, Any] = field(default_factory=dict)
    fixed: bool = False
    recorded: bool = False
    hidden: bool = False
    when: Callable[..., bool] | None = None
    dims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.when is not None and not callable(self.when):
            raise InputError(f"when= of the {self} must be a function, such as lambda n: n > 10.")
        for output, dims in self.dims.items():
            if len(set(dims)) < len(dims):
                raise InputError(
                    f'The {self} gives "{output}" one dimension twice. Name each axis differently, '
                    'as in ("row", "column").'
                )

    def __str__(self) -> str:
        return f'{"method" if self.recorded and not self.hidden else "step"} "{self.name}"'

    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters that are filled by name."""
        every = inspect.signature(self.function).parameters
        open_ended = any(each.kind is each.VAR_KEYWORD for each in every.values())
        for name in self.bind:
            if name not in every and not open_ended:
                raise InputError(
                    f'The {self} binds "{name}", which is not one of its parameters. '
                    + suggest(name, every)
                )
        for each in every.values():
            if each.kind is each.POSITIONAL_ONLY:
                raise InputError(
                    f'The {self} takes "{each.name}" by position only. Remove the / from its '
                    "parameters, or wrap it in a function of your own."
                )
        return {
            name: each
            for name, each in every.items()
            if name not in self.bind and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }


@dataclass(frozen=True)
class Node:
    """A step with its wiring.

    Attributes
    ----------
    inputs, settings
        The steps and the settings that are its parameters.
    draws, batched, numbered
        Whether it asks for `rng`, for `batch_size`, and for the number of its `replication`.
    lineage
        All the steps that it needs, in an order to run them, and last itself.
    reads
        The settings that its lineage reads, sorted, each with the default declared there.
    random
        Whether its value differs between replications.
    """

    step: Step
    inputs: tuple[str, ...]
    settings: tuple[str, ...]
    draws: bool
    batched: bool
    numbered: bool
    lineage: tuple[str, ...]
    reads: Mapping[str, Setting | None]
    random: bool

    def key(self, settings: Mapping[str, Setting]) -> str:
        """The settings that decide its value, as JSON. One at its default is left out."""
        pairs = [
            f'"{name}": {settings[name].text}'
            for name, default in self.reads.items()
            if default is None or not default.agrees_with(settings[name])
        ]
        return f"{{{', '.join(pairs)}}}"


def recording_step(
    name: str,
    source: str,
    attributes: Sequence[str],
    dims: tuple[str, ...],
    coords: Mapping[str, Any],
) -> Step:
    """A hidden method whose output is a step's value, or the part of it that attributes lead to.

    The value may lack the first of the `dims`, or all of them.
    """

    def record(**given: Any) -> dict[str, Any]:
        value = given[source]
        for each in attributes:
            value = value[each] if hasattr(value, "keys") else getattr(value, each)
        return {RECORDED: value}

    parameter = inspect.Parameter(source, inspect.Parameter.KEYWORD_ONLY)
    record.__signature__ = inspect.Signature([parameter])  # type: ignore[attr-defined]
    return Step(name, record, recorded=True, hidden=True, dims={RECORDED: dims}, coords=coords)


def find_defaults(steps: Mapping[str, Step]) -> dict[str, Setting]:
    """The settings that parameters give a default. A default holds for the whole study."""
    found: dict[str, tuple[Setting, Step]] = {}
    for step in steps.values():
        for name, default in _own_defaults(step, steps).items():
            first, owner = found.setdefault(name, (default, step))
            if not first.agrees_with(default):
                raise InputError(
                    f'"{name}" has two defaults: {first.value!r} in the {owner} and '
                    f"{default.value!r} in the {step}. Keep one, rename one, or use bind=."
                )
    return {name: default for name, (default, _) in found.items()}


def wire(steps: Mapping[str, Step], grid: Grid, batch_size: int | None) -> dict[str, Node]:
    """Resolve every parameter to `rng`, `batch_size`, `replication`, a setting or a step."""
    for step in steps.values():
        if isinstance(step.function, ForeignFunction):
            step.function.refresh()
    defaults = find_defaults(steps)
    known, supplied = {*steps, *defaults, *grid.names}, {"rng", "batch_size"}
    if "replication" not in known:  # The study's own meaning wins.
        supplied.add("replication")
    nodes: dict[str, Node] = {}

    def resolve(name: str, path: tuple[str, ...]) -> Node:
        if name in path:
            cycle = " -> ".join([*path[path.index(name) :], name])
            raise InputError(f"These steps form a cycle: {cycle}. Remove one of the parameters.")
        if name not in nodes:
            inputs = [each for each in steps[name].parameters() if each in steps]
            parents = [resolve(each, (*path, name)) for each in inputs]
            step = steps[name]
            left_out = {k for k, each in step.parameters().items() if each.default is COMPUTED}
            no_settings = supplied | (left_out - known)
            nodes[name] = _node(step, parents, _own_defaults(step, steps), no_settings)
        return nodes[name]

    for name, step in steps.items():
        if name in grid.names:
            raise InputError(f'"{name}" is both a setting and the {step}. Rename one of them.')
    for name, step in steps.items():
        node = resolve(name, ())
        if node.batched and batch_size is None:
            raise InputError(
                f"The {step} asks for batch_size, but the study has none. "
                "Give it one: Study(..., batch_size=1000)."
            )
        for setting in node.settings:
            if setting not in defaults:
                check_supplied(setting, f"The {step}", grid, steps)
    return nodes


def check_supplied(name: str, asker: str, grid: Grid, others: Iterable[str] = ()) -> None:
    """Refuse a parameter with no default unless every condition has a value for it."""
    if name in grid.constants:
        return
    if name not in grid.suppliers:
        raise InputError(
            f'{asker} asks for "{name}", which nothing supplies. Add a factor, a constant or a '
            f"step of that name, or give it a default. {suggest(name, [*grid.names, *others])}"
        )
    factor = grid.suppliers[name]
    for level in grid.factors[factor]:
        if name not in level.settings:
            raise InputError(
                f'{asker} asks for "{name}", which the level {level.label!r} of "{factor}" does '
                "not set. Add it to that level, or give the parameter a default."
            )


def _own_defaults(step: Step, steps: Mapping[str, Step]) -> dict[str, Setting]:
    return {
        name: Setting.of(each.default)
        for name, each in step.parameters().items()
        if each.default is not each.empty
        and each.default is not COMPUTED
        and name not in (*steps, "rng", "batch_size")
    }


def _node(
    step: Step, parents: list[Node], defaults: Mapping[str, Setting], no_settings: set[str]
) -> Node:
    parameters = step.parameters()
    inputs = tuple(parent.step.name for parent in parents)
    settings = tuple(name for name in parameters if name not in (*inputs, *no_settings))
    reads = {name: defaults.get(name) for name in settings}
    for parent in parents:
        reads |= {name: reads.get(name) or default for name, default in parent.reads.items()}
        if step.fixed and parent.random:
            raise InputError(
                f"The {step} is fixed, but needs the {parent.step}, which is drawn anew in each "
                "replication. Fix both, or neither."
            )
    draws, batched = "rng" in parameters, "batch_size" in parameters
    numbered = "replication" in parameters and "replication" in no_settings
    if numbered and step.fixed:
        raise InputError(
            f"The {step} is fixed, so one value serves all replications, but it asks for "
            "`replication`. Remove one of the two."
        )
    varies = (draws and not step.fixed) or (batched and step.recorded) or numbered
    return Node(
        step,
        inputs,
        settings,
        draws,
        batched,
        numbered,
        lineage=(*dict.fromkeys(name for parent in parents for name in parent.lineage), step.name),
        reads=dict(sorted(reads.items())),
        random=varies or any(parent.random for parent in parents),
    )
