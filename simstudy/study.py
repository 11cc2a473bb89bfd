"""A simulation study: a grid of conditions, and the functions to run in each."""

import copy
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from simstudy import measures as standard
from simstudy.design.cells import Design
from simstudy.design.grid import Exclusion, make_grid
from simstudy.design.spellings import History
from simstudy.design.steps import Step, find_defaults
from simstudy.errors import InputError, whole_number
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.summary import binding
from simstudy.summary.measure import Measure, names_of

if TYPE_CHECKING:
    from simstudy.engine.schedule.plan import Plan
    from simstudy.request import Request
    from simstudy.results import Results
    from simstudy.store.manifest import Manifest
    from simstudy.store.store import Store
    from simstudy.summary.estimates import Functions

F = TypeVar("F", bound=Callable[..., Any])
Folder = str | os.PathLike[str]

MAX_REPLICATIONS = 100_000_000
_DEFAULT_REPLICATIONS = 1000
_MAX_SEED = 2**128

# Set while a study's file is being loaded, when a call of `run` in it only tells its defaults.
on_run: ContextVar[Callable[["Study"], None] | None] = ContextVar("on_run", default=None)


class Study:
    """A grid of conditions, steps that make data, methods that analyse it, and measures.

    Functions are wired by their parameters' names: `rng`, a setting, or another step.

    Parameters
    ----------
    grid
        The levels of each factor. All factors are crossed.
    constants
        Settings with one value.
    exclude
        Conditions to drop: mappings of factors to levels, or functions of settings.
    cases
        Conditions listed one by one. The results then have one `condition` dimension.
    batch_size
        Compute this many replications in each call; random values have a leading axis for them.
    seed, replications
        The defaults for `run`.
    """

    def __init__(
        self,
        name: str,
        grid: Mapping[str, Any] | None = None,
        *,
        constants: Mapping[str, Any] | None = None,
        exclude: Sequence[Exclusion] | Exclusion = (),
        cases: Sequence[Mapping[str, Any]] | None = None,
        batch_size: int | None = None,
        seed: int | None = None,
        replications: int | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InputError('A study needs a name first, as in Study("welch", grid=...).')
        self.name, self.seed, self.replications = name, seed, replications
        self.batch_size = batch_size
        if batch_size is not None:
            self.batch_size = whole_number("batch_size", batch_size, 1, MAX_REPLICATIONS)
        self._conditions: dict[str, Any] = {
            "factors": dict(grid or {}),
            "constants": dict(constants or {}),
            "exclude": [exclude] if callable(exclude) or isinstance(exclude, Mapping) else exclude,
            "cases": cases,
        }
        self._grid = make_grid(**self._conditions)
        self._steps: dict[str, Step] = {}
        self._measures: dict[str, Measure] = {}
        self._tables: dict[str, TableSpec] = {}
        self._figures: dict[str, FigureSpec] = {}
        caller = inspect.currentframe().f_back.f_globals.get("__file__")  # type: ignore[union-attr]
        self.file = Path(caller).absolute() if caller else None
        self.out = Path("results", name)
        self._last_run: tuple[int, Path] | None = None
        self._cells: dict[tuple[str, str], int | None] = {}

    @overload
    def step(self, function: F, /, **options: Any) -> F: ...
    @overload
    def step(self, /, **options: Any) -> Callable[[F], F]: ...
    def step(  # type: ignore[misc]
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        bind: Mapping[str, Any] | None = None,
        fixed: bool = False,
    ) -> Any:
        """Declare a function whose value others can ask for by its name.

        `bind` gives some parameters fixed values. A `fixed` step is drawn once, not anew in each
        replication.
        """
        return self._declare(function, name, bind=dict(bind or {}), fixed=fixed)

    @overload
    def method(self, function: F, /, **options: Any) -> F: ...
    @overload
    def method(self, /, **options: Any) -> Callable[[F], F]: ...
    def method(  # type: ignore[misc]
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        bind: Mapping[str, Any] | None = None,
        when: Callable[..., bool] | None = None,
        dims: Mapping[str, str | Sequence[str]] | None = None,
        coords: Mapping[str, Any] | None = None,
    ) -> Any:
        """Declare a step whose outputs, a dict of numbers or arrays, are recorded.

        Parameters
        ----------
        when
            A function of settings that says in which conditions the method applies.
        dims
            The names of the dimensions of each array output.
        coords
            The labels of a dimension, or a function of settings that gives them.
        """
        for option, given in {"dims": dims, "coords": coords, "bind": bind}.items():
            if not isinstance(given, Mapping | None):
                raise InputError(f'{option}= is a dict by name, as in dims={{"beta": "term"}}.')
        named = {output: names_of(each) for output, each in (dims or {}).items()}
        options = {"bind": dict(bind or {}), "when": when, "dims": named, "coords": coords or {}}
        return self._declare(function, name, recorded=True, **options)

    def measure(
        self,
        name: str,
        measure: Measure | Callable[..., Any],
        *,
        truth: float | str | None = None,
        methods: str | Sequence[str] | None = None,
        where: str | None = None,
        over: str | Sequence[str] = (),
        common: bool = False,
    ) -> None:
        """Declare a summary of the replications: one of `simstudy.measures`, or your own function.

        Parameters
        ----------
        truth
            A number, or the name of a setting, a method or a step ("items.b").
        methods
            The methods to summarise; by default, all that have the outputs.
        where
            A flag: an output, or a step. Only values where it is true are used.
        over
            Output dimensions to pool within each replication.
        common
            Use only the replications that all these methods have, and that `where` keeps in all.
        """
        if not isinstance(name, str) or not name or "/" in name:
            raise InputError("A measure needs a name first, without a slash in it.")
        others = self._measures.keys() - ({name} if self._redefines("measure", name) else set())
        if _columns([name]) & _columns(others):
            raise InputError(f'The measure "{name}" clashes with an earlier one. Rename it.')
        if not isinstance(measure, Measure):
            measure = standard.custom(measure)
        self._measures[name] = measure.declared(
            name, truth=truth, methods=methods, where=where, over=over, common=common
        )

    def table(self, name: str, measures: Any, **options: Any) -> None:
        """Declare a table that every run writes; docs/tables-and-figures.md lists the options."""
        self._tables[name] = TableSpec.parse(name, {"measures": measures, **options})

    def figure(self, name: str, kind: str, measure: str | Sequence[str], **options: Any) -> None:
        """Declare a figure that every run writes."""
        self._figures[name] = FigureSpec.parse(name, {"kind": kind, "measure": measure, **options})

    def with_design(
        self,
        grid: Mapping[str, Any] | None = None,
        *,
        constants: Mapping[str, Any] | None = None,
        exclude: Sequence[Exclusion] = (),
        cases: Sequence[Mapping[str, Any]] | None = None,
    ) -> "Study":
        """A copy with other conditions, as a conditions file gives them.

        A new grid or cases replace the old grid, cases and exclusions. Constants and exclusions
        are added. A factor may become a constant, or a constant a factor.
        """
        old, constants = self._conditions, dict(constants or {})
        if grid is not None or cases is not None:
            old = old | {"factors": {}, "cases": cases, "exclude": []}
        varied = {*(grid or {}), *(name for case in cases or () for name in case)}
        study = copy.copy(self)
        for name in ("_steps", "_measures", "_tables", "_figures"):
            setattr(study, name, dict(getattr(self, name)))
        study._conditions = {
            "factors": {k: v for k, v in old["factors"].items() if k not in constants}
            | {**(grid or {})},
            "constants": {k: v for k, v in old["constants"].items() if k not in varied} | constants,
            "exclude": [*old["exclude"], *exclude],
            "cases": old["cases"],
        }
        study._grid = make_grid(**study._conditions)
        return study

    def run(
        self,
        replications: int | None = None,
        *,
        seed: int | None = None,
        out: Folder | None = None,
        mcse: Mapping[str, float] | None = None,
        min_replications: int = 100,
        max_replications: int = 1_000_000,
        **options: Any,
    ) -> "Results":
        """Compute whatever `out` does not hold yet, and write the summary, tables and report.

        Parameters
        ----------
        seed
            With none here or in the study, one is drawn at the first run, and reused.
        mcse
            In place of `replications`: the largest Monte Carlo SE to allow for some measures.
        workers
            Local Dask workers; 0 runs in this process. By default a small study gets one child
            process, and a larger one a worker for each CPU.
        client, scheduler, cluster
            A Dask client; a scheduler's address or file; or a cluster profile's path.
        shard
            Such as "3/16": compute only that share, for `simstudy merge` to join.
        timeout, max_time
            Limits on one call of a function, and on the whole run: seconds, "90m" or "01:30:00".
        keep
            Accept results stored by older code, if replaying some gives the same values.
        redo
            Recompute the chosen conditions: "n=100", "method=welch" or "all".
        retry_failed
            Run the failed replications again.
        """
        began = time.monotonic()
        if (loading := on_run.get()) is not None:
            self.seed = self.seed if seed is None else seed
            self.replications = replications or self.replications
            loading(self)

        from simstudy.engine.reuse.reconcile import NotTheSameSettingError
        from simstudy.engine.schedule.options import Options
        from simstudy.store.store import Store
        from simstudy.summary.precision import Precision

        parsed, precision = Options.parse(options), None
        if mcse:
            if parsed.shard or replications is not None:
                other = "shard, as shards cannot agree on sizes" if parsed.shard else "replications"
                raise InputError(f"mcse chooses the replications, and cannot be used with {other}.")
            most = whole_number("max_replications", max_replications, 2, MAX_REPLICATIONS)
            replications = whole_number("min_replications", min_replications, 1, MAX_REPLICATIONS)
            precision = Precision(mcse, replications, most)
            precision.check(self._measures)
        store = Store(Path(self.out if out is None else out))
        earlier = store.open_for(self.name)
        seeds = [seed, self.seed, None if earlier is None else earlier.seed]
        seed = next((each for each in seeds if each is not None), None)
        if seed is None:
            if parsed.shard:
                raise InputError("Shards must share a seed. Give one with --seed, or in the file.")
            self._request(0, replications)  # A mistake should leave no folder behind.
            seed = store.drawn_seed()
        if replications is None and self.replications is None and earlier is not None:
            replications = int(earlier.replications.max())
        history = store.history(seed)
        request = self._request(seed, replications, history)
        self._last_run = seed, store.folder.parent.absolute()
        try:
            return request.fulfil(store, parsed, precision, began)
        except NotTheSameSettingError:
            request = self._request(seed, replications, replace(history, exact_only=True))
            return request.fulfil(store.scan(), parsed, precision, began)

    def plan(self, replications: int | None = None, *, workers: int | None = None) -> "Plan":
        """Check the design, and estimate core-hours, memory, disk and wall time from a pilot."""
        from simstudy.engine.schedule.options import available_cpus
        from simstudy.engine.schedule.plan import make_plan

        request = self._request(self.seed or 0, replications)
        workers = (
            available_cpus() if workers is None else whole_number("workers", workers, 1, 10**6)
        )
        overview = request.manifest.overview()
        if self.seed is None:
            overview["Seed"] = "drawn at the first run"
        for name in request.design.defaults.keys() - set(self._grid.names):
            overview[f"Constant {name}"] += "  (default)"
        counts = request.manifest.replications
        return make_plan(request.design, counts, workers, overview, request.check_outputs)

    def replay(
        self,
        condition: str | Mapping[str, Any] | None = None,
        replication: int = 0,
        *,
        method: str | None = None,
        seed: int | None = None,
        out: Folder | None = None,
        debug: bool = False,
        **levels: Any,
    ) -> dict[str, Any]:
        """Run one replication (or its batch) in this process, and return every step's value.

        The value of a step that raises is its exception. With `debug`, the debugger opens there;
        if none raises, at the start of the method. The seed is that of the run in `out`, or else
        of this study's last run. It says so if the values are not those that the run stored.
        """
        from simstudy.engine.reuse import replay
        from simstudy.store.store import Store

        last_seed, last_out = self._last_run or (None, self.out)
        store = Store(Path(last_out if out is None else out))
        if seed is None and out is None:
            seed = self.seed if last_seed is None else last_seed
        if seed is None:
            seed = store.read_manifest().seed
        design = self._request(seed, 1, store.scan().history(seed)).design
        number = replay.find_condition(design, condition or levels)
        replication = whole_number("replication", replication, 0, MAX_REPLICATIONS)
        return replay.replay(design, store, number, replication, method, debug=debug)

    def _analysis_of(self, stored: "Manifest", store: "Store") -> tuple["Manifest", "Functions"]:
        """A folder's manifest with this study's measures, tables and figures, for `open`."""
        from simstudy.engine.reuse.changes import Changes

        request = self._request(stored.seed, 1, store.history(stored.seed))
        manifest = request.manifest.applied_to(stored)
        Changes(request.design, store).check_none_since(stored)
        return manifest, request.binding.functions

    def _declare(self, function: F | None, name: str | None, **options: Any) -> Any:
        if function is None:
            return lambda function: self._declare(function, name, **options)
        if not callable(function):
            raise InputError(
                f'A step is a function, not {function!r}. To name one, use name="...".'
            )
        name = name or getattr(function, "__name__", "<lambda>")
        if name in ("<lambda>", "rng", "batch_size"):
            raise InputError(f'{function!r} needs a name of its own. Give it one with name="...".')
        if not self._redefines("step", name) and name in self._steps:
            raise InputError(f'The study already has a step or method "{name}". Use name="...".')
        self._steps[name] = Step(name, function, **options)
        return function

    def _redefines(self, kind: str, name: str) -> bool:
        """Whether a notebook declared this name in an earlier run of a cell, and so replaces it."""
        shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
        cell = shell.execution_count if shell else None
        earlier, self._cells[kind, name] = self._cells.get((kind, name), cell), cell
        return bool(earlier != cell)

    def _request(
        self, seed: int, replications: int | None, history: History | None = None
    ) -> "Request":
        from simstudy.request import Request
        from simstudy.store.manifest import Manifest

        if not any(step.recorded for step in self._steps.values()):
            raise InputError("The study has no method. Declare one with @study.method.")
        if replications is None:
            replications = self.replications or _DEFAULT_REPLICATIONS
        count = whole_number("replications", replications, 1, MAX_REPLICATIONS)
        settings = [*self._grid.names, *find_defaults(self._steps)]
        measures = {k: binding.with_outputs(k, m, settings) for k, m in self._measures.items()}
        steps = self._steps | binding.recorders(measures, self._steps)
        folder = self.file.parent if self.file else Path.cwd()
        seed = whole_number("seed", seed, 0, _MAX_SEED)
        design = Design.of(steps, self._grid, seed, self.batch_size, folder, history or History())
        bound = binding.bind(measures, design)
        design.check_all_read(bound.settings_read)
        dims = binding.measure_dims(bound, design)
        for spec in [*self._tables.values(), *self._figures.values()]:
            spec.check(dims, settings)
        manifest = Manifest.of(
            design,
            np.full(len(self._grid), count),
            name=self.name,
            file=self.file and str(self.file),
            truths=bound.truths,
            measures=bound.to_data(),
            tables={name: spec.to_data() for name, spec in self._tables.items()},
            figures={name: spec.to_data() for name, spec in self._figures.items()},
        )
        return Request(design, bound, manifest)


def _columns(measures: Iterable[str]) -> set[str]:
    return {name + end for name in measures for end in ("", "_mcse", "_n")}
