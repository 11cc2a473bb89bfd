"""A simulation study: a grid of conditions, and the functions to run in each."""

import copy
import inspect
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from simstudy import measures as standard
from simstudy.arrays import IntArray
from simstudy.cases import CaseSource, list_cases
from simstudy.declarations import Declarations
from simstudy.design.cells import Design
from simstudy.design.declared import DeclaredConditions
from simstudy.design.grid import Exclusion
from simstudy.design.spellings import History
from simstudy.errors import InputError, whole_number
from simstudy.notifying import Notice, notifying
from simstudy.options import MAX_REPLICATIONS, Folder, Options, spelled_out
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.summary.measure import Measure, names_of
from simstudy.summary.precision import Precision

if TYPE_CHECKING:
    import pandas as pd

    from simstudy.blueprint import Blueprint
    from simstudy.planning import Plan
    from simstudy.results import Results
    from simstudy.solving.question import Question
    from simstudy.solving.solved import Solved
    from simstudy.store.manifest import Manifest
    from simstudy.store.store import Store
    from simstudy.summary.estimates import Functions

F = TypeVar("F", bound=Callable[..., Any])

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
        Conditions listed one by one: mappings, a DataFrame, or the path of a table. With cases, a
        sample or a fraction, the results have one `condition` dimension.
    sample
        A "size", and for each factor a list or a range such as {"from": 30, "to": 3000, "log":
        True}. That many conditions are spread evenly over them, and crossed with the grid.
    fraction
        Run only this many conditions of a grid of two-level factors, as a regular fraction.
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
        cases: "CaseSource | None" = None,
        sample: Mapping[str, Any] | None = None,
        fraction: int | None = None,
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
        caller = inspect.currentframe().f_back.f_globals  # type: ignore[union-attr]
        self.file = Path(caller["__file__"]).absolute() if caller.get("__file__") else None
        # The docstring of a notebook, or of a subclass's module, is not about this study.
        self._purpose = caller.get("__doc__") if self.file and type(self) is Study else None
        listed = list_cases(cases, self._folder)
        conditions = DeclaredConditions().changed(
            grid, constants, exclude, listed, sample, fraction
        )
        self._declared = Declarations(conditions, conditions.grid())
        self.out = Path("results", name)
        self._last_run: tuple[int, Path] | None = None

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
        vary: Mapping[str, Any] | None = None,
        when: Callable[..., bool] | None = None,
        dims: Mapping[str, str | Sequence[str]] | None = None,
        coords: Mapping[str, Any] | None = None,
    ) -> Any:
        """Declare a step whose outputs, a dict of numbers, labels or arrays, are recorded.

        Parameters
        ----------
        vary
            Levels for its own tuning parameters. Each makes a method, such as "ridge(penalty=1)".
        when
            A function of settings that says in which conditions the method applies.
        dims
            The names of the dimensions of each array output.
        coords
            The labels of a dimension, or a function of settings that gives them.
        """
        for option, given in {"dims": dims, "coords": coords, "bind": bind, "vary": vary}.items():
            if not isinstance(given, Mapping | None):
                raise InputError(f'{option}= is a dict by name, as in dims={{"beta": "term"}}.')
        named = {output: names_of(each) for output, each in (dims or {}).items()}
        options = {"bind": dict(bind or {}), "when": when, "dims": named, "coords": coords or {}}
        return self._declare(function, name, vary=vary, recorded=True, **options)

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
        if not isinstance(measure, Measure):
            measure = standard.custom(measure)
        measure = measure.declared(
            name, truth=truth, methods=methods, where=where, over=over, common=common
        )
        self._declared.add_measure(name, measure)

    def table(self, name: str, measures: Any, **options: Any) -> None:
        """Declare a table that every run writes; docs/tables-and-figures.md lists the options."""
        self._declared.tables[name] = TableSpec.parse(name, {"measures": measures, **options})

    def figure(self, name: str, kind: str, measure: str | Sequence[str], **options: Any) -> None:
        """Declare a figure that every run writes."""
        spec = FigureSpec.parse(name, {"kind": kind, "measure": measure, **options})
        self._declared.figures[name] = spec

    def with_design(
        self,
        grid: Mapping[str, Any] | None = None,
        *,
        constants: Mapping[str, Any] | None = None,
        exclude: Sequence[Exclusion] | Exclusion = (),
        cases: "CaseSource | None" = None,
        sample: Mapping[str, Any] | None = None,
        fraction: int | None = None,
        vary: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> "Study":
        """A copy with other conditions, as a conditions file gives them.

        A new grid, cases or sample replace all three, with the fraction and the exclusions; but a
        sample with only a size resizes the old one. Constants and exclusions are added. A factor
        may become a constant, or a constant a factor. `vary` replaces that of the methods it names.
        """
        listed = list_cases(cases, self._folder)
        conditions = self._declared.conditions.changed(
            grid, constants, exclude, listed, sample, fraction
        )
        return self._with(self._declared.with_conditions(conditions, vary or {}))

    @spelled_out(Options)
    def run(self, options: Options) -> "Results":
        """Compute whatever `out` does not hold yet, and write the summary, tables and report."""
        began = time.monotonic()
        self._tell_a_loader(options)
        with notifying(options.notify, self.name) as notice:
            return self._run(options, began, notice)

    def solve(
        self,
        setting: str,
        *,
        between: Sequence[float],
        measure: str,
        target: float,
        tolerance: float = 0.02,
        multiple_of: int | None = None,
        **options: Any,
    ) -> "Solved":
        """Find where a measure meets a target, for every other condition and method.

        Parameters
        ----------
        setting
            A factor, a constant or a default. Its own levels are set aside.
        between
            The range to search. With two whole numbers, only whole numbers are tried.
        tolerance
            The half-width of the 95% interval, as a share of the answer.
        multiple_of
            Try only multiples of this, as for equal groups.
        options
            Those of `run`, but for the ones that choose the replications, and `shard`.
        """
        began, given = time.monotonic(), Options.for_solving(options)
        self._tell_a_loader(given)
        from simstudy import running
        from simstudy.solving.question import Question
        from simstudy.solving.solve import solve
        from simstudy.store.store import Store

        with notifying(given.notify, self.name) as notice:
            question = Question.of(
                self._declared, setting, between=between, measure=measure, target=target,
                tolerance=tolerance, multiple_of=multiple_of,
            )  # fmt: skip
            study = self._at_the_start_of(question)
            store = Store(Path(f"{self.out}_{setting}" if given.out is None else given.out))
            seed = study._seed(given, store.open_for(self.name), store)
            job = partial(solve, question=question, exclude=self._declared.conditions.exclude)
            counts = np.zeros(len(study._declared.grid), np.int64)
            solved = running.with_a_runner(job, study._blueprint, seed, counts, store, given, began)
            notice.details = f"See {solved.folder.absolute()}\n{solved!r}"
            return solved

    def plan(
        self,
        replications: int | None = None,
        *,
        workers: int | None = None,
        methods: str | Sequence[str] | None = None,
    ) -> "Plan":
        """Check the design, and estimate core-hours, memory, disk and wall time from a pilot."""
        from simstudy.engine.pools.processes import available_cpus
        from simstudy.planning import make_plan

        counts, blueprint = self._counts(replications), self._blueprint(self.seed or 0)
        workers = (
            available_cpus() if workers is None else whole_number("workers", workers, 1, 10**6)
        )
        overview = blueprint.manifest(counts).overview()
        if self.seed is None:
            overview["Seed"] = "drawn at the first run"
        for name in blueprint.design.program.defaults.keys() - set(self._declared.grid.names):
            overview[f"Constant {name}"] += "  (default)"
        return make_plan(blueprint, counts, workers, overview, methods)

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
        from simstudy.engine.reuse import debugging
        from simstudy.store.store import Store

        last_seed, last_out = self._last_run or (None, self.out)
        store = Store(Path(last_out if out is None else out))
        if seed is None and out is None:
            seed = self.seed if last_seed is None else last_seed
        if seed is None:
            seed = store.read_manifest().seed
        design = self._design_in(store.scan(), seed)
        number = debugging.find_condition(design, condition or levels)
        replication = whole_number("replication", replication, 0, MAX_REPLICATIONS)
        return debugging.replay(design, store, number, replication, method, debug=debug)

    def export(
        self,
        step: str,
        out: Folder,
        *,
        format: str = "csv",
        conditions: str | Mapping[str, Any] | None = None,
        replications: int | str | Iterable[int] | None = None,
        seed: int | None = None,
        results: Folder | None = None,
    ) -> "pd.DataFrame":
        """Write a step's data sets to `out` without running a method, and return their index.

        Parameters
        ----------
        format
            "csv", "parquet" or "stata".
        conditions, replications
            Some levels, as in {"n": [10, 20]}; and a count, or numbers from 0. By default, all.
        seed
            By default, that of this study's last run, or its own.
        results
            The folder of the run whose data are wanted. A step that has changed since is refused.
        """
        from simstudy.exporting.export import Export
        from simstudy.exporting.source import find_source

        last_seed, last_out = self._last_run or (self.seed, self.out)
        source = find_source(results, seed, last_out, last_seed, self._counts(None))
        blueprint = self._blueprint(source.seed, source.history, needs_method=False)
        return Export(step, Path(out), format, conditions, replications).run(blueprint, source)

    def _run(self, options: Options, began: float, notice: Notice) -> "Results":
        from simstudy import running
        from simstudy.store.store import Store

        options.check()
        precision = self._precision(options)
        store = Store(Path(self.out if options.out is None else options.out))
        earlier = store.open_for(self.name)
        counts = self._counts(precision.minimum if precision else options.replications, earlier)
        seed = self._seed(options, earlier, store)
        self._last_run = seed, store.folder.parent.absolute()
        job = partial(running.run, precision=precision, notice=notice)

        def blueprint(seed: int, history: History) -> "Blueprint":
            return replace(self._blueprint(seed, history), precision=precision)

        return running.with_a_runner(job, blueprint, seed, counts, store, options, began)

    def _analysis_of(self, stored: "Manifest", store: "Store") -> tuple["Manifest", "Functions"]:
        """A folder's manifest with this study's measures, tables and figures, for `open`."""
        from simstudy.engine.reuse.changes import Changes

        blueprint = self._blueprint(stored.seed, store.history(stored.seed))
        manifest = blueprint.manifest(self._counts(1)).applied_to(stored)
        Changes(blueprint.design, store).check_none_since(stored)
        return manifest, blueprint.binding.functions

    @property
    def _folder(self) -> Path:
        return self.file.parent if self.file else Path.cwd()

    def _declare(self, function: F | None, name: str | None, **options: Any) -> Any:
        """With no function, a decorator that waits for one."""
        if function is None:
            return lambda function: self._declare(function, name, **options)
        self._declared.add_step(function, name, **options)
        return function

    def _with(self, declared: Declarations) -> "Study":
        study = copy.copy(self)
        study._declared = declared
        return study

    def _design_in(self, store: "Store", seed: int) -> Design:
        """This study's design; for the folder of a search, with the conditions that it tried."""
        from simstudy.solving.asked import is_of_a_search, read_question

        history, asked = store.history(seed), read_question(store)
        if asked is not None and is_of_a_search(manifest := store.read_manifest(), asked):
            tried = manifest.conditions
            if not tried.same_as(self._declared.grid.conditions):
                question = asked.question_about(self._declared)
                design = self._at_the_start_of(question)._blueprint(seed, history).design
                return design.extended([tried.labels(row) for row in tried.positions])[0]
        return self._blueprint(seed, history).design

    def _at_the_start_of(self, question: "Question") -> "Study":
        """A copy with a search's first conditions. The declared layouts do not fit those."""
        grid = question.first_grid()
        return self._with(replace(self._declared, grid=grid, tables={}, figures={}))

    def _tell_a_loader(self, options: Options) -> None:
        """A script that is being loaded stops here, having shown its defaults."""
        if (loading := on_run.get()) is not None:
            self.seed = self.seed if options.seed is None else options.seed
            self.replications = options.replications or self.replications
            loading(self)

    def _precision(self, options: Options) -> Precision | None:
        if not options.mcse:
            return None
        fewest = whole_number("min_replications", options.min_replications, 1, MAX_REPLICATIONS)
        most = whole_number("max_replications", options.max_replications, 2, MAX_REPLICATIONS)
        precision = Precision(options.mcse, fewest, most)
        precision.check(self._declared.measures)
        return precision

    def _counts(self, given: int | None, earlier: "Manifest | None" = None) -> IntArray:
        """Each condition's replications: as given, or else the study's, or else the folder's."""
        if given is None:
            stored = _DEFAULT_REPLICATIONS if earlier is None else int(earlier.replications.max())
            given = self.replications or stored
        count = whole_number("replications", given, 1, MAX_REPLICATIONS)
        return np.full(len(self._declared.grid), count)

    def _seed(self, options: Options, earlier: "Manifest | None", store: "Store") -> int:
        for seed in (options.seed, self.seed, None if earlier is None else earlier.seed):
            if seed is not None:
                return whole_number("seed", seed, 0, _MAX_SEED)
        if options.shard:
            raise InputError("Shards must share a seed. Give one with --seed, or in the file.")
        self._blueprint(0)  # A mistake should leave no folder behind.
        return store.drawn_seed()

    def _blueprint(
        self, seed: int, history: History | None = None, *, needs_method: bool = True
    ) -> "Blueprint":
        from simstudy.blueprint import Blueprint

        declared = self._declared
        if needs_method and not any(step.recorded for step in declared.steps.values()):
            raise InputError("The study has no method. Declare one with @study.method.")
        steps, measures = declared.expanded()
        seed, history = whole_number("seed", seed, 0, _MAX_SEED), history or History()
        design = Design.of(steps, declared.grid, seed, self.batch_size, self._folder, history)
        blueprint = Blueprint(
            self.name, self.file, design, measures, declared.tables, declared.figures,
            purpose=self._purpose, exclusions=declared.conditions.exclude,
        )  # fmt: skip
        blueprint.check()
        return blueprint
