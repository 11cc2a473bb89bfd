"""A SimDesign script's Summarise, on the stored results. R gives each value a bootstrap SE."""

import math
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from simstudy.arrays import FloatArray
from simstudy.console import say
from simstudy.design.foreign import ForeignError
from simstudy.design.grid import RESERVED
from simstudy.design.streams import global_seed, stream_key
from simstudy.engine.pools.processes import available_cpus
from simstudy.errors import InputError
from simstudy.r import consent
from simstudy.r.process import Reply, RProcess, packed
from simstudy.r.scripts import read_script
from simstudy.r.session import RValue, Session, generator_state, pass_on_files
from simstudy.r.simulation import (
    ANALYSE,
    LAYOUT,
    PREPARE,
    SUMMARISE,
    BoundRole,
    Simulation,
    from_words,
)
from simstudy.summary.stored import Stored

# Another R takes half a second to start, which a few small conditions do not repay.
_CONDITIONS_FOR_EACH_R, _REPLICATIONS_FOR_EACH_R, _MOST_PROCESSES = 8, 20_000, 8
_ENDINGS = ("", "_mcse", "_n")
_MOST_REMARKS = 5


class _Results(NamedTuple):
    """The replications of one condition that succeeded.

    Attributes
    ----------
    numbers
        Shape (one for each of the `names`, replication).
    layout_of_each
        For each replication, the place of its own among the `layouts`, from 1.
    """

    names: list[str]
    numbers: FloatArray
    layouts: list[bytes]
    layout_of_each: np.ndarray[Any, Any]


def with_summarise(summary: xr.Dataset, stored: Stored, declared: Mapping[str, Any]) -> xr.Dataset:
    """The summary, with a measure for each value that Summarise returns."""
    simulation = _simulation_behind(stored, declared["code"])
    replies = list(_Summariser(stored, simulation).replies())
    _check_shared_variables([reply for reply, _ in replies], stored, simulation)
    names = list(dict.fromkeys(name for reply, _ in replies for name in reply.news["names"]))
    places = {name: k for k, name in enumerate(names)}
    shape = len(names), len(replies), 1
    values, errors, counts = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, int)
    for condition, (reply, n) in enumerate(replies):
        at = [places[name] for name in reply.news["names"]], condition, 0
        values[at], errors[at] = np.reshape(reply.numbers, (2, -1))
        counts[at] = n
        pass_on_files(reply.news)
    lacking = np.isnan(values)
    values[lacking], errors[lacking | np.isnan(errors)] = np.nan, np.nan  # In place of R's NA.
    _tell([reply for reply, _ in replies])

    dims, variables = [*stored.grid_dims(), "method"], {}
    taken = {*RESERVED, *map(str, summary.variables)} - {"value"}
    for place, name in enumerate(names):
        name = name.replace("/", "_")  # summary.nc cannot hold a slash.
        while name == "." or taken.intersection(name + each for each in _ENDINGS):
            name += "_"
        taken.update(name + each for each in _ENDINGS)
        variables[name] = dims, stored.on_grid(values[place], np.nan)
        variables[f"{name}_mcse"] = dims, stored.on_grid(errors[place], np.nan)
        variables[f"{name}_n"] = dims, stored.on_grid(counts[place], 0)
    return summary.assign(variables)


def _simulation_behind(stored: Stored, code: str) -> Simulation:
    path, folder = Path(stored.manifest.file or ""), stored.store.folder.parent
    if (path, code) in consent.loaded:
        return consent.loaded[path, code]
    remedy = f'`simstudy report "{folder}" --study FILE`'
    if not path.is_file():
        raise InputError(f"The summary needs {path}, which is gone. Name the script in {remedy}.")
    if not consent.may_run_any.get():
        raise InputError(
            f"The saved summary is out of date, and a new one needs the Summarise of {path}. If "
            f'you trust that script, run `simstudy report "{folder}" --study "{path}"`, or pass '
            "study= to simstudy.open."
        )
    say(f"Running {path}, which the folder names, for its Summarise.")
    simulation = Simulation(read_script(path, simdesign=True))
    if simulation.code != code:
        raise InputError(
            f"{path.name} has changed since it was run. Run it again, which computes only what the "
            f"change affects; or if only Summarise has changed, use {remedy}."
        )
    return simulation


class _Summariser:
    """Shares the conditions among a few R processes, each with a thread that waits for it."""

    def __init__(self, stored: Stored, simulation: Simulation) -> None:
        self._stored, self._simulation = stored, simulation
        self._own, self._reading = threading.local(), threading.Lock()
        self._ending = ExitStack()

    def replies(self) -> Iterator[tuple[Reply, int]]:
        """For each condition, R's reply and the number of replications behind it."""
        n_conditions = len(self._stored.manifest)
        n_replications = self._stored.manifest.replications.sum()
        wanted = max(
            n_conditions / _CONDITIONS_FOR_EACH_R, n_replications / _REPLICATIONS_FOR_EACH_R
        )
        n_threads = min(math.ceil(wanted), available_cpus(), _MOST_PROCESSES)
        # The processes end first, so that after an error no thread goes on waiting for one.
        with ThreadPoolExecutor(n_threads) as threads, self._ending:
            yield from threads.map(self._summarise, range(n_conditions))

    def replies_in_turn(self) -> Iterator[tuple[int, Reply]]:
        """In the design's order, in one R, with each call finding what the last one left."""
        with self._ending:
            for condition in sorted(range(len(self._stored.manifest)), key=self._row):
                yield condition, self._summarise(condition, goes_on=True)[0]

    def _summarise(self, condition: int, *, goes_on: bool = False) -> tuple[Reply, int]:
        with self._reading:
            results = _read(self._stored, condition)
        if results is None:
            return Reply((), {"names": []}, []), 0
        if not hasattr(self._own, "session"):
            self._own.session = Session(RProcess(self._simulation.script.scratch))
            self._ending.callback(self._own.session.process.kill)
        try:
            reply = self._ask(self._own.session, condition, results, goes_on)
        except ForeignError as error:
            place = self._stored.manifest.describe(condition)
            raise InputError(
                f"Summarise fails{place and f' at {place}'}. The replications are stored; mend it "
                f"and run again.\n{(error.traceback or str(error)).rstrip()}"
            ) from None
        return reply, len(results.layout_of_each)

    def _row(self, condition: int) -> int:
        manifest = self._stored.manifest
        levels = zip(
            manifest.factors.items(), manifest.conditions.positions[condition], strict=True
        )
        return self._simulation.row_of({name: labels[k] for (name, labels), k in levels})

    def _ask(self, session: Session, condition: int, results: _Results, goes_on: bool) -> Reply:
        manifest, script, row = self._stored.manifest, self._simulation.script, self._row(condition)

        def seed_of(role: str) -> bytes:
            settings = manifest.methods[ANALYSE].settings[condition] or ""
            return global_seed(stream_key(manifest.seed, role, settings), 0)

        prepared = RValue(BoundRole(script, PREPARE, row, {}, ()), {}, seed_of(PREPARE), told=True)
        prepared_slot = prepared.slot_in(session) if PREPARE in self._simulation.roles else 0
        slots = packed(session.slot_of(script), prepared_slot, row, len(results.names), goes_on)
        integers = generator_state(seed_of(SUMMARISE)) + slots
        arrays = results.numbers.tobytes(), results.layout_of_each.tobytes()
        return session.ask("summarise", integers, *arrays, *results.names, *results.layouts)


def _read(stored: Stored, condition: int) -> _Results | None:
    own = dict.fromkeys(name for span in stored.spans(ANALYSE)[condition] for name in span.shapes)
    if LAYOUT not in own:
        return None
    replications = range(stored.manifest.replications[condition])
    arrays = {
        name: np.atleast_2d(stored.read(ANALYSE, name, [condition], replications, {})[0])
        for name in own
    }
    words = np.ascontiguousarray(arrays.pop(LAYOUT).T)
    succeeded = ~np.isnan(words[:, 0])
    if not succeeded.any():
        return None
    places: dict[bytes, int] = {}
    as_bytes = words[succeeded].view(f"V{words[0].nbytes}").ravel().tolist()
    layout_of_each = [places.setdefault(each, len(places) + 1) for each in as_bytes]
    return _Results(
        [name for name, values in arrays.items() for _ in values],
        np.concatenate([np.empty((0, len(words))), *arrays.values()])[:, succeeded],
        [from_words(np.frombuffer(each)) for each in places],
        np.array(layout_of_each, np.int32),
    )


def _check_shared_variables(replies: list[Reply], stored: Stored, simulation: Simulation) -> None:
    """In SimDesign on one core, Summarise finds whatever earlier calls left in a variable."""

    def named(kind: str, *some: Reply) -> set[str]:
        return {name for reply in some for name in reply.news.get(kind, ())}

    def values(reply: Reply) -> str:
        return repr(reply.numbers[: len(reply.news["names"])])

    assigned, left = set(simulation.facts["assigned"]), named("left", *replies)
    found: set[str] = set()
    for reply in replies:
        # One that this call changes too is a cache, which it has filled for itself.
        found |= named("used", reply) & (assigned | (left - named("changed", reply)))
    # What Summarise keeps for itself may be a cache or a log; or else the first row's baseline.
    if not found and (kept := named("changed", *replies) & named("used", *replies)):
        in_turn = dict(_Summariser(stored, simulation).replies_in_turn())
        if any(values(in_turn[k]) != values(reply) for k, reply in enumerate(replies)):
            found = kept
    if found:
        raise InputError(
            f"Summarise reads {', '.join(sorted(found))}, which other calls change, as with `<<-`. "
            "Here each replication and each condition's Summarise starts from what the script "
            "left, so the summary would be wrong. The replications are stored. Let Summarise work "
            "the value out from `condition` and `results`, or let Analyse return it."
        )


def _tell(replies: list[Reply]) -> None:
    def distinct(kind: str) -> list[str]:
        found = dict.fromkeys(each for reply in replies for each in reply.news.get(kind, ()))
        return list(found)[:_MOST_REMARKS]

    for warning in distinct("warnings"):
        say(f"Summarise warns: {warning}")
    for way in distinct("lined_up"):
        say(
            "The names that Analyse returns differ between replications of one condition. "
            f"Summarise gets the values lined up by {way}."
        )
    if others := distinct("others"):
        say(f"Left out of the summary, as they are no numbers: {', '.join(others)}.")
