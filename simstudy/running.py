"""A whole run, as a few rounds of a runner; and what it says at the end."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from simstudy import interrupts
from simstudy.arrays import IntArray
from simstudy.blueprint import Blueprint
from simstudy.console import say
from simstudy.design.choices import parse_methods
from simstudy.design.spellings import History
from simstudy.engine.ledger import SharedScratchError
from simstudy.engine.reuse.reconcile import NotTheSameSettingError
from simstudy.engine.schedule.dispatch import RESUME, OutOfTimeError
from simstudy.engine.schedule.progress import duration
from simstudy.imports import import_quickly
from simstudy.notifying import OUT_OF_TIME, Notice
from simstudy.options import Options
from simstudy.refreshing import Refresher
from simstudy.report.figures import FOR_FIGURES
from simstudy.runner import Runner
from simstudy.store.agreements import Agreements
from simstudy.store.store import Store
from simstudy.summary.formulas import Estimate
from simstudy.summary.precision import Precision

if TYPE_CHECKING:
    from simstudy.results import Results

T = TypeVar("T")

# These take a second to import, which is done while the workers compute.
_FOR_THE_SUMMARY = ("pandas", "xarray", "simstudy.results", "simstudy.report.outputs")
_FOR_THE_LAST_OUTPUTS = ("h5netcdf", "simstudy.report.description.ademp")


def with_a_runner(
    job: Callable[[Runner], T],
    make_blueprint: Callable[[int, History], Blueprint],
    seed: int,
    counts: IntArray,
    store: Store,
    options: Options,
    began: float,
) -> T:
    """Do a job, and start it again if it shows that the runner must be set up otherwise."""
    exact_only = False
    while True:
        agreements = Agreements(store.folder, seed)
        history = replace(store.history(seed, agreements), exact_only=exact_only)
        blueprint = make_blueprint(seed, history)
        if options.shard and not agreements.propose(blueprint.design.speller.spellings):
            continue
        try:
            with interrupts.announced(RESUME):
                return job(Runner(blueprint, counts.copy(), store, options, began))
        except NotTheSameSettingError:
            exact_only = True
        except SharedScratchError as error:
            if options.names_a_place:
                raise
            say(f"{error} Starting again, with one.")
            options = options.in_one_sandbox()
        store.scan()


def run(runner: Runner, precision: Precision | None, notice: Notice) -> "Results":
    """Compute what the store lacks, write the outputs, and say how it went."""
    runner.blueprint.binding.check_functions()
    runner.subset.check_targets(precision.targets if precision else (), "mcse")
    if runner.options.shard is None:
        for_figures = FOR_FIGURES if runner.blueprint.measures else ()
        later = (*_FOR_THE_SUMMARY, *for_figures, *_FOR_THE_LAST_OUTPUTS)
        runner.dispatcher.idle_work += [partial(import_quickly, name) for name in later]
    # Until the pilot has passed, a folder goes on showing the design that it had.
    if not runner.store.segments:
        runner.publish()
    if runner.options.shard is not None:
        notice.name = f"{runner.blueprint.name} (shard {runner.options.own_shard})"
    is_sized = precision is None
    try:
        with runner:
            runner.workers.warm_up()
            runner.reconcile()
            if precision is not None:
                runner.counts, is_sized = _sized(runner, precision), True
            runner.compute(runner.counts, when_sound=partial(_show_progress, runner))
            runner.compare_redone()
    except OutOfTimeError:
        if not is_sized:
            raise
        runner.publish()
    return _conclude(runner, precision, notice)


def _conclude(runner: Runner, precision: Precision | None, notice: Notice) -> "Results":
    """Write the outputs, and say how the run went."""
    import_quickly("simstudy.results")
    results = runner.results()
    if runner.options.shard is not None:
        _end_shard(runner)
        notice.details = f"{work_done(runner)}, in {results.folder.absolute()}"
        return results

    for problem in results.report(force=False):
        say(f"Left out: {problem}")
    progress = repr(results)
    say(f"{progress}\n{work_done(runner)}. See {results.folder / 'report.html'}")
    for remark in _remarks(runner, results):
        say(remark)
    if not is_done(results, runner.options.methods):
        say("Stopped at the time limit. Run the same command again to go on.")
        notice.state = OUT_OF_TIME
    elif precision is not None:
        chosen = results.summary.sel({"method": runner.subset.chosen})
        for shortfall in precision.shortfalls(chosen):
            say(shortfall)
    notice.details = f"{work_done(runner)}, in {results.folder.absolute()}\n{progress}"
    return results


def _show_progress(runner: Runner) -> None:
    """Once the pilot has passed, the folder shows this run; a shard has no outputs to refresh."""
    runner.publish()
    if runner.options.shard is None:
        runner.dispatcher.while_waiting.append(Refresher(runner))


def is_done(results: "Results", methods: str | Sequence[str] | None) -> bool:
    """Whether a run has all that it was asked for, which may be only some methods."""
    if methods is None:
        return results.finished
    every = results.summary["method"].to_numpy().tolist()
    return _unfinished(results).isdisjoint(parse_methods(methods, every))


def _unfinished(results: "Results") -> set[str]:
    short = results.summary["n_done"] < results.summary["n_planned"]
    short = short.any([dim for dim in short.dims if dim != "method"])
    return set(short["method"].to_numpy()[short.to_numpy()].tolist())


def _sized(runner: Runner, precision: Precision) -> IntArray:
    counts = precision.size(len(runner.counts), partial(_sizing_round, runner, precision))
    # The methods that are left out may have needed more, and their results are to stay in view.
    stored = np.minimum(runner.subset.stored_counts(runner.store), precision.maximum)
    return np.maximum(counts, stored)


def _sizing_round(runner: Runner, precision: Precision, sizes: IntArray) -> dict[str, Estimate]:
    runner.compute(sizes, sizing=True, purpose="sizing")
    return runner.subset.own_part(runner.estimate(precision.targets, sizes, sizing=True))


def work_done(runner: Runner) -> str:
    seconds = time.monotonic() - runner.began
    return f"{runner.ledger.n_computed:,} new results in {duration(seconds)}"


def _end_shard(runner: Runner) -> None:
    finished = runner.ledger.record.finished
    state = "finished" if finished else "stopped at its time limit"
    shard = runner.options.own_shard
    say(f"Shard {shard} {state}: {work_done(runner)}. Join all with `simstudy merge`.")
    if not finished:
        raise OutOfTimeError("Run the same command again to go on.")


def _remarks(runner: Runner, results: "Results") -> Iterator[str]:
    yield from results.remarks
    waiting = list(runner.subset.remarks(_unfinished(results)))
    yield from waiting
    if runner.ledger.n_computed and not waiting:
        for method in _unmeasured(runner.blueprint, results):
            yield f'No measure has a value for "{method}". Check the names of its outputs.'
    if results.status["n_failed"].any():
        command = f"`simstudy replay {results.folder}`"
        replay = command if runner.blueprint.file else "study.replay(...)"
        yield f"{replay} shows a failure; --retry-failed tries again."


def _unmeasured(blueprint: Blueprint, results: "Results") -> Iterator[str]:
    """The methods that have results, but that nothing seems to use."""
    measures, nodes = blueprint.measures, blueprint.design.nodes
    used = {name for node in nodes.values() for name in node.inputs}
    used |= {str(measure.truth) for measure in measures.values()}
    for name, node in blueprint.design.methods.items():
        if measures and not node.step.hidden and name not in used:
            own = results.summary.sel({"method": name})
            has_results = (own["n_done"] > own["n_failed"]).any()
            if has_results and not any(own[f"{measure}_n"].any() for measure in measures):
                yield name
