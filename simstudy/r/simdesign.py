"""A script written for SimDesign, as a study. docs/simdesign.md is the manual."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from simstudy.arrays import IntArray
from simstudy.blueprint import Blueprint
from simstudy.console import say
from simstudy.design.levels import identity
from simstudy.errors import InputError, whole_number
from simstudy.options import MAX_REPLICATIONS
from simstudy.r import consent
from simstudy.r.scripts import read_script
from simstudy.r.simulation import ANALYSE, DIMS, GENERATE, PREPARE, SUMMARISE, Role, Simulation
from simstudy.store.manifest import Manifest
from simstudy.study import Study

if TYPE_CHECKING:
    from simstudy.results import Results
    from simstudy.store.store import Store
    from simstudy.summary.estimates import Functions

_HONOURED = {
    "design", "replications", "generate", "analyse", "summarise", "prepare", "fixed_objects",
    "packages", "seed", "iseed", "control", "control$allow_na", "control$allow_nan",
    "control$warnings_as_errors", "control$include_replication_index", "control$include_reps",
}  # fmt: skip
# What takes the place of the other arguments.
_INSTEAD = {
    "--workers and --cluster say where it runs": ("parallel", "ncores", "cl", "not_parallel"),
    "--shard splits the work": ("arrayID", "array2row"),
    "every replication is stored in the folder of --out": (
        "save", "save_results", "store_results", "resume", "filename", "dirname", "save_details",
    ),
    "`simstudy replay` repeats any replication": (
        "debug", "load_seed", "load_seed_prepare", "control$save_seeds",
        "control$store_Random.seeds", "control$store_warning_seeds",
    ),
    "every value gets a bootstrap SE": ("boot_method", "boot_draws", "CI"),
    "errors are recorded, and not redrawn": ("max_errors", "control$stop_on_fatal"),
    "--max-time limits a run": ("control$max_time",),
}  # fmt: skip
_MOST_EXCLUSIONS, _SPARSEST_GRID = 1000, 4


def load_simdesign(path: Path) -> Study:
    """The study of a script's first call of runSimulation."""
    simulation = Simulation(read_script(path.absolute(), simdesign=True))
    consent.loaded[simulation.script.path, simulation.code] = simulation
    for remark in _remarks(simulation):
        say(remark)
    return _ScriptStudy(path.stem, simulation)


@dataclass(frozen=True)
class _SummarisedBlueprint(Blueprint):
    """Its measures are known only once Summarise has run, so the manifest names the function."""

    code: str

    def manifest(self, replications: IntArray) -> Manifest:
        manifest = super().manifest(replications)
        declared = {SUMMARISE: {"kind": "simdesign", "code": self.code}}
        return replace(manifest, measures=manifest.measures | declared)


class _ScriptStudy(Study):
    def __init__(self, name: str, simulation: Simulation) -> None:
        counts, seed = simulation.replications, _seed_of(simulation)
        super().__init__(name, seed=seed, replications=max(counts), **_conditions(simulation))
        self.file, self._simulation = simulation.script.path, simulation
        if PREPARE in simulation.roles:
            self.step(Role(simulation, PREPARE), fixed=True)
        if GENERATE in simulation.roles:
            self.step(Role(simulation, GENERATE))
        self.method(Role(simulation, ANALYSE), dims=DIMS)

    def run(self, *arguments: Any, **options: Any) -> "Results":
        if options.get("mcse") and not self._declared.measures:
            raise InputError(
                "mcse cannot aim at a value of Summarise. Run a few replications, read its SE in "
                "summary.csv, and then ask for more: four times as many halve it, and those that "
                "are stored are kept."
            )
        results = super().run(*arguments, **options)
        if not options.get("shard") and (n_failed := results.status["n_failed"].sum()):
            say(
                f"{n_failed:,} replication(s) failed. SimDesign would have drawn new data in their "
                "place; here they are recorded and not redrawn, and Summarise gets the others."
            )
        return results

    def solve(self, setting: str, **options: Any) -> NoReturn:
        raise InputError(
            "solve cannot search a SimDesign script, whose conditions are the rows of its design. "
            "Declare its functions in a Python study, with simstudy.r.function."
        )

    def _counts(self, given: int | None, earlier: Manifest | None = None) -> IntArray:
        if given is not None or self.replications != max(self._simulation.replications):
            return super()._counts(given, earlier)
        own, grid, counts = self._simulation, self._declared.grid, []
        for position in grid.positions.tolist():
            case = {name: each.value for name, each in grid.settings(position).items()}
            count = own.replications[own.place_of(case)]
            counts.append(whole_number("replications", count, 1, MAX_REPLICATIONS))
        return np.array(counts)

    def _blueprint(self, *arguments: Any, **options: Any) -> Blueprint:
        blueprint = super()._blueprint(*arguments, **options)
        if SUMMARISE not in self._simulation.roles:
            return blueprint
        own = {name: getattr(blueprint, name) for name in Blueprint.__dataclass_fields__}
        return _SummarisedBlueprint(**own, code=self._simulation.code)

    def _analysis_of(self, stored: Manifest, store: "Store") -> tuple[Manifest, "Functions"]:
        manifest, functions = super()._analysis_of(stored, store)
        return replace(manifest, file=str(self.file)), functions


def _conditions(simulation: Simulation) -> dict[str, Any]:
    """A grid less some exclusions, if the design is mostly crossed; and otherwise its cases."""
    cases = simulation.cases
    grid = {
        name: list({identity(case[name]): case[name] for case in cases}.values())
        for name in simulation.factors
    }
    size = math.prod(map(len, grid.values()))
    if size > min(_SPARSEST_GRID * len(cases), len(cases) + _MOST_EXCLUSIONS):
        return {"cases": cases}
    present = {tuple(case.values()) for case in cases}
    lacking = [each for each in itertools.product(*grid.values()) if each not in present]
    return {"grid": grid, "exclude": [dict(zip(grid, each, strict=True)) for each in lacking]}


def _seed_of(simulation: Simulation) -> int | None:
    """The first of runSimulation's seeds; with none, that of the script's last set.seed."""
    for text in [*simulation.facts["seeds"][:1], *(simulation.facts["script_seed"] or [])]:
        with suppress(ValueError, OverflowError):  # Such as a seed from the clock.
            return int(float(text)) % 2**32
    return None


def _remarks(simulation: Simulation) -> Iterator[str]:
    facts, name = simulation.facts, simulation.script.path.name
    if facts["goes_on"][0]:
        yield (
            f"{name} is run up to its first call of runSimulation, from line {facts['line'][0]}, "
            "and no further."
        )
    if facts["may_call_again"][0]:
        yield (
            "Only that call is this study, though the script may make more, in a loop or further "
            "down. Give each a script of its own, or join their designs."
        )
    unused = [each for each in facts["given"] if each not in _HONOURED]
    groups = {why: [each for each in unused if each in names] for why, names in _INSTEAD.items()}
    clauses = [f"{', '.join(names)} ({why})" for why, names in groups.items() if names]
    if others := [each for each in unused if not any(each in own for own in groups.values())]:
        clauses.append(", ".join(others))
    if clauses:
        yield f"These arguments of runSimulation are not used: {'; '.join(clauses)}."
    if SUMMARISE not in simulation.roles:
        yield "With no Summarise, the results are simstudy.open(FOLDER).replications, in Python."
    if len(facts["seeds"]) > 1:
        yield "Only the first number of `seed` is used: each condition gets its streams from it."
    if renamed := [f"{own} as {new}" for new, own in simulation.factors.items() if own != new]:
        yield f"The results show {', '.join(renamed)}."
    if (n_conditions := len(simulation.cases)) < facts["n_rows"][0]:
        yield f"The design's repeated rows are joined, into {n_conditions:,} condition(s)."
