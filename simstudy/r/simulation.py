"""The call of runSimulation in a script: its design as conditions, and its functions as steps."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import Signature
from typing import Any

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.design.digest import digest
from simstudy.design.foreign import ForeignError
from simstudy.design.grid import RESERVED, apart
from simstudy.design.levels import identity
from simstudy.design.settings import Label, as_label
from simstudy.errors import InputError
from simstudy.r.functions import NamedParameter, ScriptFunction, identifier
from simstudy.r.process import Reply, packed
from simstudy.r.scripts import Script
from simstudy.r.session import BoundFunction, RValue, Session

PREPARE, GENERATE, ANALYSE, SUMMARISE = "prepare", "Generate", "Analyse", "Summarise"
# Analyse's outputs beside its named numbers: all else in its result, and numbers too many to name.
LAYOUT, VALUES = "layout", "values"
DIMS = {LAYOUT: ("layout_word",), VALUES: ("value_number",)}

_ARGUMENTS = {PREPARE: "fixed_objects", "replication": "replication"}
_SHARED_PARTS = ("fixed_objects", "control", "design")
_WORD_BYTES = 6  # As many as a double holds exactly.


class Simulation:
    """A script that was read as one for SimDesign.

    Attributes
    ----------
    factors
        The design's columns, by the names that they have as factors.
    cases, replications
        Each distinct row of the design, and the replications of all rows that repeat it.
    """

    def __init__(self, script: Script) -> None:
        self.script, self.facts = script, script.simulation
        self.roles = [
            each
            for each in (PREPARE, GENERATE, ANALYSE, SUMMARISE)
            if each.lower() in self.facts["roles"]
        ]
        (n_rows,) = self.facts["n_rows"]
        columns = {k: list(map(_label, *v)) for k, v in dict(self.facts["columns"]).items()}
        if self._repeats_on_purpose(list(zip(*columns.values(), strict=True))):
            columns.setdefault("ID", list(range(1, n_rows + 1)))
        self.factors = _factor_names(list(columns))
        counts = self.facts["replications"]
        if len(counts) == 1:
            counts = counts * n_rows
        if len(counts) != n_rows or not n_rows:
            raise InputError(
                f"Its design has {n_rows} rows, and `replications` has {len(counts)} numbers. Give "
                "one number, or one for each row."
            )
        self.cases: list[dict[str, Label]] = []
        self.replications: list[int] = []
        self._rows: list[int] = []
        self._places: dict[tuple[str, ...], int] = {}
        for row, count in enumerate(counts):
            case = {name: columns[own][row] for name, own in self.factors.items()}
            key = self._key(case)
            if key in self._places:
                self.replications[self._places[key]] += count
                continue
            self._places[key] = len(self.cases)
            self.cases.append(case)
            self.replications.append(count)
            self._rows.append(row + 1)

    @property
    def code(self) -> str:
        """A digest of all that decides the summary, beside the stored results, on any CPU."""
        names = (name for role in self.roles for name in self.parts(role))
        return digest(*((name, self.script.outlines[name]) for name in names))

    def parts(self, role: str) -> dict[str, str]:
        own = (role.lower(), *_SHARED_PARTS)
        return self.script.parts(f"runSimulation's {each}" for each in own)

    def place_of(self, case: Mapping[str, Any]) -> int:
        """The place of a condition among the `cases`."""
        if (key := self._key(case)) not in self._places:
            raise InputError(
                f"The design in {self.script.path.name} has no row with {dict(case)}. Add it there."
            )
        return self._places[key]

    def row_of(self, case: Mapping[str, Any]) -> int:
        """The row of the design, from 1."""
        return self._rows[self.place_of(case)]

    def _key(self, case: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(identity(as_label(case.get(name))) for name in self.factors)

    def _repeats_on_purpose(self, rows: Sequence[tuple[Label, ...]]) -> bool:
        """Equal rows are conditions of their own, unless expandDesign made them to share work."""
        keys = [tuple(map(identity, row)) for row in rows]
        ids = self.facts["ids"] or []
        if self.facts["is_by_row"][0] or len(ids) != len(rows):
            ids = range(len(rows))
        return len(set(keys)) < len(set(zip(keys, ids, strict=True)))


class Role(ScriptFunction):
    """The script's `prepare`, Generate or Analyse. It reads every factor, as `condition`."""

    def __init__(self, simulation: Simulation, name: str) -> None:
        super().__init__(simulation.script, name)
        self._simulation = simulation

    @property
    def description(self) -> str:
        return f"SimDesign's {self.name}"

    @property
    def parts(self) -> dict[str, str]:
        return self._simulation.parts(self.name)

    @property
    def __signature__(self) -> Signature:
        simulation = self._simulation
        names = ["rng", *simulation.factors, *simulation.roles[: simulation.roles.index(self.name)]]
        if simulation.facts["numbered"][0] and self.name != PREPARE:
            names.append("replication")
        return Signature(list(map(NamedParameter, names)))

    def refresh(self) -> None:
        """As with a study's Python file, an edit counts once the script is loaded again."""

    def bind(
        self, constants: Mapping[str, Any], inputs: Iterable[str], arrays: Iterable[str] | None
    ) -> "BoundRole":
        held = {PREPARE: constants[PREPARE]} if PREPARE in constants else {}
        row = self._simulation.row_of(constants)
        return BoundRole(self.script, self.name, row, held, inputs)

    def __call__(self) -> None:
        raise TypeError(f"Only a study can call {self!r}.")


class BoundRole(BoundFunction):
    """One of those functions in one row of the design.

    A trip to R costs more than a quick replication does. So Generate only promises its data, and
    Analyse makes them and analyses them in one trip, from Generate's seed.
    """

    def __init__(
        self, script: Script, name: str, row: int, held: Mapping[str, RValue], inputs: Iterable[str]
    ) -> None:
        names = {each: _ARGUMENTS[each] for each in (*held, *inputs) if each != GENERATE}
        super().__init__(script, name, held, names)
        self._row = row
        self._output_names: list[str] = []
        self._layout = np.empty(0)

    def ready(self, inputs: Mapping[str, Any]) -> None:
        if self.name != GENERATE:
            super().ready(inputs)

    def __call__(self, inputs: Mapping[str, Any], seed: bytes) -> RValue:
        if self.name == GENERATE:
            return _PromisedData(self, inputs, seed)
        if (data := inputs.get(GENERATE)) is None:
            return super().__call__(inputs, seed)
        data.known_seeds = ()
        value = super().__call__(inputs, data.seed)
        data.known_seeds = value.seeds
        return value

    def save(self, inputs: Mapping[str, Any], seed: bytes, stem: str) -> str:
        return super().save(inputs, inputs[GENERATE].seed if GENERATE in inputs else seed, stem)

    def make(self, session: Session, slot: int) -> None:
        integers = packed(slot, session.slot_of(self.script), self._row)
        session.ask("bind_role", integers, self.name, *self.names.values())

    def outputs(self, reply: Reply) -> dict[str, Any] | None:
        if self.name != ANALYSE:
            return None
        if reply.pieces:  # The layout has changed.
            self._output_names, self._layout = reply.news["names"], as_words(reply.pieces[0])
        numbers = reply.numbers[1:]
        if len(numbers) != len(self._output_names):
            return {VALUES: np.array(numbers), LAYOUT: self._layout}
        return dict(zip(self._output_names, numbers, strict=True)) | {LAYOUT: self._layout}


class _PromisedData(RValue):
    """The value of Generate, which is made by itself only if somebody asks about it."""

    drew = True
    known_seeds: tuple[str, ...] | None = None

    @cached_property
    def description(self) -> str:
        """A trial must not make the data, as no timeout would watch it. Analyse's covers them."""
        return self.seed.hex()

    @property
    def seeds(self) -> tuple[str, ...]:
        if self.known_seeds is None:
            with suppress(ForeignError):
                self.digest()
        return super().seeds if self.known_seeds is None else self.known_seeds


def as_words(content: bytes) -> FloatArray:
    """Bytes as whole numbers, which the store can hold."""
    deflated = zlib.compress(content, wbits=-15)
    starts = range(0, len(deflated), _WORD_BYTES)
    words = [int.from_bytes(deflated[k : k + _WORD_BYTES], "little") for k in starts]
    return np.array(words, float)


def from_words(words: FloatArray) -> bytes:
    known = words[~np.isnan(words)].tolist()
    deflated = b"".join(int(each).to_bytes(_WORD_BYTES, "little") for each in known)
    return zlib.decompressobj(wbits=-15).decompress(deflated)


def _label(kind: str, text: str) -> Label:
    if kind == "double":
        return int(number) if (number := float(text)).is_integer() else as_label(number)
    return text == "TRUE" if kind == "logical" else text


def _factor_names(columns: list[str]) -> dict[str, str]:
    """Each column by its name as a factor, which is its own wherever that is allowed."""
    taken = {*RESERVED, PREPARE, GENERATE, ANALYSE, *(dim for (dim,) in DIMS.values())}
    names: dict[str, str] = {}
    for column in columns:
        others = {*columns, *names} - {column}
        names[apart(identifier(column), taken | others)] = column
    return names
