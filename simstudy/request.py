"""A study with its seed and size settled, checked and ready to run."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from simstudy.arrays import IntArray
from simstudy.design.cells import Design
from simstudy.engine.run import OutOfTimeError, Run
from simstudy.engine.schedule.options import Options
from simstudy.engine.schedule.progress import duration, say
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store
from simstudy.summary.binding import Binding
from simstudy.summary.measure import Estimate
from simstudy.summary.precision import Precision

if TYPE_CHECKING:
    from simstudy.results import Results

# These take over a second to import, which is done while the workers compute.
_FOR_THE_SUMMARY = ["pandas", "xarray", "dask.array", "h5netcdf", "simstudy.report.outputs"]
_FOR_FIGURES = ["matplotlib.figure", "simstudy.report.figures.make"]


@dataclass(frozen=True)
class Request:
    design: Design
    binding: Binding
    manifest: Manifest

    @property
    def check_outputs(self) -> Callable[[Mapping[str, set[str]]], None]:
        return partial(self.binding.check_outputs, self.design)

    def fulfil(
        self, store: Store, options: Options, precision: Precision | None, began: float
    ) -> "Results":
        """Compute what the store lacks, write the outputs, and say how it went."""
        manifest = self.manifest
        self.binding.check_functions()
        run = Run(manifest.name, self.design, store, options, manifest.overview(), began)
        if options.shard is None:
            later = _FOR_THE_SUMMARY + (_FOR_FIGURES if manifest.measures else [])
            run.chores += [partial(import_module, name) for name in later]
        # Until the pilot has passed, a folder goes on showing the design that it had.
        if not store.segments:
            manifest.save(store.manifest_path)
        sized = precision is None
        try:
            with run:
                run.reconcile(int(manifest.replications.max()))
                if precision is not None:
                    pilot = partial(self._sizing_pilot, run, precision)
                    counts, sized = precision.size(len(manifest), pilot), True
                    manifest = replace(manifest, replications=counts)
                publish = partial(manifest.save, store.manifest_path)
                run.complete(manifest.replications, self.check_outputs, when_sound=publish)
                run.compare_redone()
        except OutOfTimeError:
            if not sized:
                raise
            manifest.save(store.manifest_path)

        from simstudy.results import Results

        results = Results(manifest, store.scan(), self.binding.functions)
        took = f"{run.n_computed:,} new results in {duration(time.monotonic() - began)}"
        if options.shard is not None:
            state = "finished" if run.record.finished else "stopped at its time limit"
            say(f"Shard {options.shard} {state}: {took}. Join all with `simstudy merge`.")
            if not run.record.finished:
                raise OutOfTimeError("Run the same command again to go on.")
            return results
        for problem in results.report(force=False):
            say(f"Left out: {problem}")
        say(f"{results!r}\n{took.capitalize()}. See {results.folder / 'report.html'}")
        for remark in results.remarks:
            say(remark)
        for method in self._unmeasured(results) if run.n_computed else ():
            say(f'No measure has a value for "{method}". Check the names of its outputs.')
        if results.status["n_failed"].any():
            replay = f"`simstudy replay {results.folder}`" if manifest.file else "study.replay(...)"
            say(f"{replay} shows a failure; --retry-failed tries again.")
        if not results.finished:
            say("Stopped at the time limit. Run the same command again to go on.")
        elif precision is not None:
            for shortfall in precision.shortfalls(results.summary):
                say(shortfall)
        return results

    def _unmeasured(self, results: "Results") -> list[str]:
        """The methods that have results, but that nothing seems to use."""
        measures, summary = self.binding.measures, results.summary
        used = {name for node in self.design.nodes.values() for name in node.inputs}
        used |= {str(measure.truth) for measure in measures.values()}
        own = {name: summary.sel({"method": name}) for name in self.manifest.visible if measures}
        return [
            name
            for name, each in own.items()
            if name not in used
            and (each["n_done"] > each["n_failed"]).any()
            and not any(each[f"{measure}_n"].any() for measure in measures)
        ]

    def _sizing_pilot(self, run: Run, precision: Precision, sizes: IntArray) -> dict[str, Estimate]:
        from simstudy.summary.estimates import estimate_all
        from simstudy.summary.stored import Stored

        run.complete(sizes, self.check_outputs, sizing=True)
        stored = Stored(replace(self.manifest, replications=sizes), run.store, sizing=True)
        measures = {name: self.binding.measures[name] for name in precision.targets}
        estimates = estimate_all(stored, measures, self.binding.functions)
        return {name: estimate for name, (_, estimate) in estimates.items()}
