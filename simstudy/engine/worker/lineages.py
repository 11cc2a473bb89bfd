"""Turn jobs into the calls of a block, and keep what is computed only once."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simstudy.design.cells import Job
from simstudy.design.fingerprint.outline import data_digest
from simstudy.design.foreign import ForeignFunction
from simstudy.design.program import Program
from simstudy.design.settings import Setting
from simstudy.design.steps import Node
from simstudy.design.streams import stream_key
from simstudy.engine.worker.calls import Call, Result, failed
from simstudy.engine.worker.copies import IMMUTABLE, Copier
from simstudy.engine.worker.notes import inherit
from simstudy.errors import InputError
from simstudy.store.rows import Note

_CACHE_BYTES = 256 << 20


class Kept(NamedTuple):
    """The result of a step that is the same in every replication.

    Attributes
    ----------
    copier
        None after a failure.
    files
        Those that it read.
    digest
        Of the data in its value, if it is a step's.
    """

    copier: Copier | None
    error: Any
    note: Note | None
    seconds: float
    files: set[tuple[str, str]]
    digest: str = ""

    @property
    def nbytes(self) -> int:
        return 1000 + (self.copier.nbytes if self.copier else 0)

    def result(self) -> Result:
        return self.copier.copy() if self.copier else self.error, self.note, self.seconds


@dataclass
class Lineage:
    """A job's method and steps: the places of its calls in a block, and what is computed once.

    The method is the last of the calls; or with none, the last of those computed once.
    """

    places: dict[str, int] = field(default_factory=dict)
    kept: dict[str, Kept] = field(default_factory=dict)


class Planner:
    """Works out the calls that jobs need. It makes those of steps that are computed only once."""

    def __init__(self, program: Program, invoke_once: Callable[[Call], Result]) -> None:
        self._program, self._invoke_once = program, invoke_once
        self._numbers = {name: number for number, name in enumerate(program.nodes)}
        self._kept: OrderedDict[tuple[str, str], Kept] = OrderedDict()
        self._kept_bytes = 0
        self._copiers: dict[int, Copier] = {}
        self._known_failures: Mapping[int, Note] = {}
        held = [setting.value for _, setting in program.own_settings()]
        held += [value for node in program.nodes.values() for value in node.step.bind.values()]
        self._held_ids = set(map(id, held))

    def plan(
        self, jobs: tuple[Job, ...], known_failures: Iterable[tuple[int, Note]] = ()
    ) -> tuple[list[Call], list[Lineage]]:
        """The calls of each block, which jobs share where they can; and each job's lineage."""
        self._known_failures = dict(known_failures)
        calls: list[Call] = []
        places: dict[tuple[str, str], int] = {}
        lineages = []
        for number, job in enumerate(jobs):
            settings = self._program.settings(job.levels)
            lineages.append(lineage := Lineage())
            for name in self._program.nodes[job.cell.method].lineage:
                node = self._program.nodes[name]
                key = node.key(settings)
                if not node.random:
                    if (name, key) not in self._kept:
                        self._keep(self._call(node, key, settings, number, lineage), key, job)
                    self._kept.move_to_end((name, key))
                    lineage.kept[name] = self._kept[name, key]
                    continue
                if (name, key) not in places:
                    places[name, key] = len(calls)
                    calls.append(self._call(node, key, settings, number, lineage))
                lineage.places[name] = places[name, key]
        return calls, lineages

    def call_once(self, job: Job, name: str, lineage: Lineage) -> Call:
        """The call behind one of the values that a planned job's lineage keeps."""
        node, settings = self._program.nodes[name], self._program.settings(job.levels)
        return self._call(node, node.key(settings), settings, 0, lineage)

    def _call(
        self, node: Node, key: str, settings: Mapping[str, Setting], job: int, lineage: Lineage
    ) -> Call:
        number = job * len(self._numbers) + self._numbers[node.step.name]
        call = Call(node, number, stream_key(self._program.seed, node.step.name, key))
        given = {**node.step.bind, **{name: settings[name].value for name in node.settings}}
        for name, value in given.items():
            if type(value) in IMMUTABLE:
                call.arguments[name] = value
                continue
            copier = self._copiers.get(id(value)) or _checked_copier(f'The setting "{name}"', value)
            if id(value) in self._held_ids:  # A value that came with the task is soon gone.
                self._copiers[id(value)] = copier
            call.copies.append((name, copier))
        if node.batched:
            call.arguments["batch_size"] = self._program.batch_size
        for name in node.inputs:
            if name in lineage.places:
                call.inputs.append((name, lineage.places[name]))
                continue
            kept = lineage.kept[name]
            call.note = inherit(call.note, kept.note)
            if kept.copier is not None:
                call.copies.append((name, kept.copier))
        call.note = self._known_failures.get(call.number, call.note)
        if isinstance(node.step.function, ForeignFunction):
            _bind(call, node.step.function)
            call.forebears = self._forebears(node, lineage)
        return call

    def _forebears(self, node: Node, lineage: Lineage) -> list[int | Copier]:
        behind = [self._program.nodes[name] for name in node.lineage[:-1]]
        foreign = [each for each in behind if isinstance(each.step.function, ForeignFunction)]
        if len(foreign) == 1 and foreign[0].step.name in node.inputs:  # Its input says it all.
            return []
        passed_on = {name for each in foreign for name in each.lineage[:-1]}
        names = [each.step.name for each in foreign if each.step.name not in passed_on]
        found = (lineage.kept[k].copier if k in lineage.kept else lineage.places[k] for k in names)
        return [each for each in found if each is not None]

    def _keep(self, call: Call, key: str, job: Job) -> None:
        """Compute a step that is the same in every replication."""
        step = call.node.step
        value, note, seconds = result = self._invoke_once(call)
        if isinstance(value, InputError) and note is not None:
            place = ", ".join(self._describe(call.node, job))
            where = f", at {place}" if place else ""
            raise InputError(f"The {step}{where}: {value}")
        if failed(result):
            kept = Kept(None, value, note, seconds, call.files)
        else:
            copier = _checked_copier(f"The value of the {step}", value)
            digest = "" if step.recorded else data_digest(value, self._program.folder)
            kept = Kept(copier, None, note, seconds, call.files, digest)
        while len(self._kept) > len(self._numbers) and self._kept_bytes > _CACHE_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
        self._kept[step.name, key] = kept
        self._kept_bytes += kept.nbytes

    def _describe(self, node: Node, job: Job) -> list[str]:
        """The levels that a step's value depends on."""
        return [
            f"{factor}={level.settings[factor].text}"
            for factor, level in self._program.levels(job.levels).items()
            if level.settings.keys() & node.reads.keys()
        ]


def _bind(call: Call, function: ForeignFunction) -> None:
    """Hand over what is the same in every block, so that it is sent only once."""
    node = call.node
    constants = call.arguments | {name: copier.master for name, copier in call.copies}
    inputs = [name for name, _ in call.inputs] + (["replication"] if node.numbered else [])
    call.bound = function.bind(constants, inputs, node.step.dims if node.step.recorded else None)
    call.arguments, call.copies = {}, []


def _checked_copier(what: str, value: Any) -> Copier:
    try:
        return Copier(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be copied ({error}), and each function gets its own copy. "
            "Pass plain data, such as a list in place of a generator or a file's name."
        ) from error
