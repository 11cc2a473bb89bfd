"""This process's one R, and the things that it holds for us.

Each thing knows how it was made. After R has died, it is made again when it is next needed.
"""

import atexit
import os
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import ItemsView, Mapping
from functools import cached_property
from hashlib import shake_128
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from simstudy.design import foreign
from simstudy.design.digest import bytes_digest
from simstudy.design.foreign import FOREBEARS, Bound, ForeignError, Held, RefusedError
from simstudy.r.process import Reply, RProcess, packed
from simstudy.r.scripts import Script, is_in_a_package, traceback_of

_SEED_BYTES = 4 * 624  # The whole state of R's generator.
_OPENED_TO = {"read": os.O_RDONLY, "written": os.O_WRONLY | os.O_TRUNC, "appended": os.O_APPEND}


class RWarning(UserWarning):
    """A warning of an R function."""


class Session:
    """An R process with numbered slots."""

    def __init__(self, process: RProcess) -> None:
        self.process = process
        self.free: list[int] = []
        self._unused = count(1)
        self._scripts: WeakKeyDictionary[Script, int] = WeakKeyDictionary()

    def new_slot(self) -> int:
        return self.free.pop() if self.free else next(self._unused)

    def ask(self, name: str, integers: bytes, *pieces: bytes | str) -> Reply:
        return _checked(self.process.ask(name, integers, *pieces))

    def slot_of(self, script: Script) -> int:
        if script not in self._scripts:
            slot = self.new_slot()
            try:
                self.ask("load", packed(slot), script.image)
            except ForeignError as error:
                if error.kind == "Crash":
                    raise
                raise RefusedError(f"A worker cannot load {script.path.name}: {error}") from None
            self._scripts[script] = slot
        return self._scripts[script]


_session: Session | None = None


def session_for(script: Script) -> Session:
    global _session
    if _session is None or not _session.process.is_open:
        _session = Session(RProcess(script.scratch, long_lived=True))
    return _session


@atexit.register
def _close() -> None:
    if _session is not None:
        _session.process.close()


def _forget() -> None:
    """A fork must not talk to its parent's R."""
    global _session
    _session = None


foreign.closers.append(_close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)


def generator_state(seed: bytes) -> bytes:
    return shake_128(seed).digest(_SEED_BYTES)


def _checked(reply: Reply) -> Reply:
    if "error" not in reply.news:
        return reply
    if "refused" in reply.news:
        raise RefusedError(reply.news["error"][0])
    raise ForeignError("RError", reply.news["error"][0], traceback_of(reply.news))


class _InSlot(ABC):
    """Something that R holds, for as long as this object lives."""

    session: Session | None = None
    slot = 0

    def slot_in(self, session: Session) -> int:
        if self.session is not session:
            slot = session.new_slot()
            try:
                self.make(session, slot)
            except ForeignError:
                session.free.append(slot)
                raise
            self.session, self.slot = session, slot
        return self.slot

    @abstractmethod
    def make(self, session: Session, slot: int) -> None:
        """Have R put it in a slot."""

    def __del__(self) -> None:
        if self.session is not None:
            self.session.free.append(self.slot)


class BoundFunction(_InSlot, Bound):
    """A function of a script, with its constant arguments in R.

    Parameters
    ----------
    held
        The constants that are R's own values.
    names
        For each parameter that is not among the other constants, R's name by ours.
    """

    def __init__(
        self, script: Script, name: str, held: Mapping[str, "RValue"], names: Mapping[str, str]
    ) -> None:
        self.script, self.name, self.held, self.names = script, name, held, names

    @abstractmethod
    def outputs(self, reply: Reply) -> dict[str, Any] | None:
        """Those of a method, from the reply to its call."""

    def ready(self, inputs: Mapping[str, Any]) -> None:
        session = session_for(self.script)
        if self.session is not session:
            given = {**self.held, **inputs}
            for each in [self, *(given[name] for name in self.names), *_forebears(inputs)]:
                if isinstance(each, _InSlot):
                    each.slot_in(session)

    def __call__(self, inputs: Mapping[str, Any], seed: bytes) -> "RValue":
        value = RValue(self, inputs, seed)
        value.slot_in(session_for(self.script))
        return value

    def request(
        self, session: Session, inputs: Mapping[str, Any], seed: bytes, slot: int
    ) -> tuple[bytes, list[bytes]]:
        """The integers and the pieces of a call."""
        slots, sent = [self.slot_in(session), slot], {}
        for name, theirs in self.names.items():
            value = inputs[name] if name in inputs else self.held[name]
            if type(value) is RValue:
                slots.append(value.slot_in(session))
            else:
                slots.append(0)
                sent[theirs] = value
        if FOREBEARS in inputs:
            slots += [each.slot_in(session) for each in _forebears(inputs)]
        integers = generator_state(seed) + packed(*slots)
        return integers, [encoded(sent)] if sent else []

    def save(self, inputs: Mapping[str, Any], seed: bytes, stem: str) -> str:
        session, path = session_for(self.script), Path(f"{stem}.RData").absolute()
        integers, pieces = self.request(session, inputs, seed, 0)
        reply = session.ask("save", integers, bytes(path), *pieces)
        names = ", ".join(reply.news["names"]) or "none"
        quoted = path.as_posix().replace("\\", "\\\\").replace('"', '\\"')
        return (
            f'In R, load("{quoted}") gives the script\'s variables and the arguments of '
            f"{self.name} ({names}). Then again() makes the call with the same random numbers, "
            "and again(debug = TRUE) steps through it."
        )


class RValue(_InSlot, Held):
    """The value of an R function. Other R functions get it just as it is.

    Parameters
    ----------
    told
        Whether its warnings and files are known already, as they are when it is made again.
    """

    drew = False
    _seeds: tuple[str, ...] = ()

    def __init__(
        self, function: BoundFunction, inputs: Mapping[str, Any], seed: bytes, *, told: bool = False
    ) -> None:
        self._told = told
        self._function, self._inputs, self.seed = function, inputs, seed
        self._outputs: dict[str, Any] | None = None

    def make(self, session: Session, slot: int) -> None:
        request = self._function.request(session, self._inputs, self.seed, slot)
        reply = session.process.exchange(*request)
        if reply.news:
            if not self._told:
                _pass_on(reply.news)
            self._seeds = tuple(_checked(reply).news.get("seeds", ()))
        self._told, self.drew = True, bool(reply.numbers[0])
        self._outputs = self._function.outputs(reply)

    @property
    def seeds(self) -> tuple[str, ...]:
        return self._seeds

    def items(self) -> ItemsView[str, Any]:
        """A method's outputs."""
        return (self._outputs or {}).items()

    def fetch(self) -> Any:
        return self._in_python if self._outputs is None else self._outputs

    def digest(self) -> str:
        return bytes_digest(self._ask("form").pieces[0])

    @cached_property
    def description(self) -> str:
        """Only of plain data, as a fitted model may hold the time that it took."""
        try:
            self._ask("fetch")
        except ForeignError:
            return "an R object"
        return self.digest()

    def __sizeof__(self) -> int:
        return int(self._ask("size").numbers[0])

    def __repr__(self) -> str:
        return f"<the value of {self._function.name}, which is in R>"

    @cached_property
    def _in_python(self) -> Any:
        from simstudy.r.values import decode

        return decode(self._ask("fetch").pieces[0])

    def _ask(self, name: str) -> Reply:
        session = session_for(self._function.script)
        return session.ask(name, packed(self.slot_in(session)))


def _forebears(inputs: Mapping[str, Any]) -> list[RValue]:
    """Those that are made by calls of their own, as the data of a SimDesign script are not."""
    return [each for each in inputs.get(FOREBEARS, ()) if type(each) is RValue]


def encoded(arguments: Mapping[str, Any]) -> bytes:
    from simstudy.r.values import encode_arguments  # It imports pandas and xarray.

    return encode_arguments(arguments)


def _pass_on(news: Mapping[str, Any]) -> None:
    """Tell of R's warnings and files in the ways that Python tells of its own."""
    for text in news.get("warnings", ()):
        warnings.warn(text, RWarning, stacklevel=1)
    pass_on_files(news)


def pass_on_files(news: Mapping[str, Any]) -> None:
    for kind in ("written", "appended", "read"):
        for path in news.get(kind, ()):
            if not is_in_a_package(path):
                sys.audit("open", path, None, _OPENED_TO[kind])
