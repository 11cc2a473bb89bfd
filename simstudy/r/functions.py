"""A function of an R script, as a step or a method."""

import inspect
import os
import re
from collections.abc import Iterable, Mapping
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.design.foreign import COMPUTED, ForeignError, ForeignFunction
from simstudy.design.settings import Setting
from simstudy.errors import InputError, suggest
from simstudy.r.process import Reply, packed
from simstudy.r.scripts import Script, read_script
from simstudy.r.session import BoundFunction, RValue, Session, encoded


def function(file: str | os.PathLike[str], name: str, *, random: bool = True) -> "RFunction":
    """A function that an R script defines, to declare as a step or a method.

    Its arguments are filled by name, with an underscore for each dot.

    Parameters
    ----------
    file
        The script: beside the Python file that names it, or else in the present folder.
    random
        If false, it is computed once, unless it reads a step that is random.
    """
    caller = inspect.currentframe().f_back.f_globals.get("__file__")  # type: ignore[union-attr]
    places = [Path(caller).parent / file, Path(file)] if caller else [Path(file)]
    path = next((each.absolute() for each in places if each.is_file()), None)
    if path is None:
        near = [each.name for place in places for each in place.parent.glob("*.[Rr]")]
        raise InputError(f'There is no R script "{file}". {suggest(Path(file).name, near)}')
    return RFunction(read_script(path), name, random=random)


def identifier(name: str) -> str:
    """An R name as a Python parameter or a setting can have it."""
    return name if name.isidentifier() else re.sub(r"\W|^(?=\d)", "_", name)


class ScriptFunction(ForeignFunction):
    """What a function has from its script."""

    def __init__(self, script: Script, name: str) -> None:
        self.script, self.name, self.__name__ = script, name, identifier(name)

    @property
    def parts(self) -> dict[str, str]:
        return self.script.parts([self.name])

    @property
    def outlines(self) -> dict[str, str]:
        return {name: self.script.outlines[name] for name in self.parts}

    @property
    def versions(self) -> Mapping[str, str]:
        return self.script.versions

    @property
    def sources(self) -> Mapping[str, str]:
        return self.script.sources

    @property
    def reads_clock(self) -> bool:
        return not self.parts.keys().isdisjoint(self.script.timed)

    def named_in(self, texts: Iterable[str]) -> list[str]:
        names = self.script.named_in(texts)
        return list(self.script.parts(names).values()) if names else []

    def __repr__(self) -> str:
        return f"<the R function {self.name} of {self.script.path.name}>"


class RFunction(ScriptFunction):
    """What `r.function` gives. Python code can also call it, with arguments by name."""

    def __init__(self, script: Script, name: str, *, random: bool) -> None:
        super().__init__(script, name)
        self._random = random
        self._adopt(script)

    @property
    def description(self) -> str:
        return f"R {self.name} {self._random}"

    @property
    def __signature__(self) -> Signature:
        own: list[Parameter] = [NamedParameter(*each) for each in self._defaults.items()]
        if self._random:
            own.append(NamedParameter("rng"))
        if self._open_ended:
            own.append(Parameter("_others", Parameter.VAR_KEYWORD))
        return Signature(own)

    def refresh(self) -> None:
        if not self.script.is_current():
            self._adopt(read_script(self.script.path))

    def bind(
        self, constants: Mapping[str, Any], inputs: Iterable[str], arrays: Iterable[str] | None
    ) -> "_BoundRFunction":
        held = {name: each for name, each in constants.items() if isinstance(each, RValue)}
        # One at its default is left to R, which knows its type.
        sent = {
            self._own_name(name): value
            for name, value in constants.items()
            if name not in held and not _is_default(value, self._defaults.get(name, COMPUTED))
        }
        names = {name: self._own_name(name) for name in (*held, *inputs)}
        return _BoundRFunction(self.script, self.name, held, names, sent, arrays)

    def __call__(self, *, rng: np.random.Generator | None = None, **arguments: Any) -> Any:
        # NumPy's global generator is seeded for each call of a study's functions.
        seed = (rng or np.random).bytes(32)
        value = self.bind({}, arguments, None)(arguments, seed)
        try:
            return value.fetch()
        except ForeignError:
            return value

    def _own_name(self, name: str) -> str:
        return self._own_names.get(name, name)

    def _adopt(self, script: Script) -> None:
        if self.name not in script.functions:
            hint = suggest(self.name, script.functions)
            raise InputError(f'{script.path.name} defines no function "{self.name}". {hint}')
        self.script = script
        formals = {each[0][0]: each[1:] for each in script.functions[self.name]}
        self._open_ended = formals.pop("...", None) is not None
        self._own_names: dict[str, str] = {identifier(name): name for name in formals}
        self._defaults = {identifier(name): _default(*each) for name, each in formals.items()}
        if len(self._defaults) < len(formals) or "rng" in self._defaults:
            raise InputError(
                f"The arguments of {self.name} in {script.path.name} must differ in more than a "
                "dot for an underscore, and none may be rng: R's own generator is seeded for it."
            )


class _BoundRFunction(BoundFunction):
    def __init__(
        self,
        script: Script,
        name: str,
        held: Mapping[str, RValue],
        names: Mapping[str, str],
        constants: Mapping[str, Any],
        arrays: Iterable[str] | None,
    ) -> None:
        super().__init__(script, name, held, names)
        self._constants = constants
        self._arrays = None if arrays is None else set(arrays)
        self._output_names: list[str] = []

    def make(self, session: Session, slot: int) -> None:
        integers = packed(slot, session.slot_of(self.script), self._arrays is not None)
        session.ask("bind", integers, self.name, encoded(self._constants), *self.names.values())

    def outputs(self, reply: Reply) -> dict[str, Any] | None:
        if self._arrays is None:
            return None
        if "unfit" in reply.news:
            raise ForeignError("OutputError", reply.news["unfit"][0])
        if reply.pieces:
            from simstudy.r.values import decode_outputs

            named = decode_outputs(reply.pieces[0])
        else:
            self._output_names = reply.news.get("names", self._output_names)
            named = list(zip(self._output_names, reply.numbers[1:], strict=True))
        outputs = dict(named)
        if len(outputs) < len(named) or "" in outputs:
            raise ForeignError(
                "OutputError",
                "A method must return each output under a name of its own, as in "
                "c(estimate = 0.5) or list(estimate = 0.5).",
            )
        if not self._arrays and not reply.pieces:  # Only single numbers.
            return outputs
        # R cannot tell one number from an array of one, but the declared dimensions can.
        for name, each in named:
            if name in self._arrays and np.isscalar(each):
                outputs[name] = np.atleast_1d(each)
            elif name not in self._arrays and getattr(each, "size", 0) == 1:
                outputs[name] = np.asarray(each).item()
        return outputs


class NamedParameter(Parameter):
    """One whose name Python may keep for itself, such as lambda."""

    def __init__(self, name: str, default: Any = Parameter.empty) -> None:
        super().__init__("_", Parameter.KEYWORD_ONLY, default=default)
        self._name = name


def _default(kind: list[str], values: list[Any] | None) -> Any:
    """From what reading.R says of a parameter."""
    if values is None:
        return {"none": Parameter.empty, "computed": COMPUTED, "NULL": None}[kind[0]]
    if kind == ["double"]:
        values = [int(each) if each.is_integer() else each for each in map(float, values)]
    return values[0] if len(values) == 1 else values


def _is_default(value: Any, default: Any) -> bool:
    if default is COMPUTED or default is Parameter.empty:
        return False
    is_plain = value is None or isinstance(value, bool | int | float | str | list)
    return is_plain and Setting.of(value).agrees_with(Setting.of(default))
