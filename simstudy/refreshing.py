"""Write a long run's partial summary and report now and then, in a small share of its time."""

import time
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

from simstudy.console import say
from simstudy.errors import located
from simstudy.runner import Runner
from simstudy.store.store import Store

# Workers may idle during a refresh, so all of its time counts. The promise is 2%: the rest is
# room for a refresh that takes longer than was expected.
SHARE = 0.015
# Guesses for the first refresh. Later ones go by what the last one took.
_SECONDS, _SECONDS_PER_OUTPUT, _SECONDS_PER_CELL, _SECONDS_PER_BYTE = 0.5, 0.5, 2e-4, 2e-8
_PROBE_SECONDS = 0.1


class _TooSlowError(BaseException):
    """The study's own measures have used up a refresh's time. Their `except` must not catch it."""


class Refresher:
    """Called often, it refreshes the outputs whenever the run has earned the time for that.

    Attributes
    ----------
    spent
        The seconds that all refreshes have taken.
    """

    def __init__(self, runner: Runner, clock: Callable[[], float] = time.monotonic) -> None:
        self.spent = 0.0
        self._runner, self._clock = runner, clock
        self._store = Store(runner.store.folder.parent)  # Scanning the runner's would disturb it.
        self._n_shown = runner.ledger.n_computed
        self._knows_the_load = self._has_complained = False
        blueprint = runner.blueprint
        n_outputs = len(blueprint.figures or blueprint.measures)
        n_cells = len(runner.counts) * len(blueprint.design.methods)
        # A refresh has a fixed cost, and one that grows with the store.
        self._fixed_summary_seconds = _SECONDS + _SECONDS_PER_CELL * n_cells
        self._fixed_seconds = self._fixed_summary_seconds + _SECONDS_PER_OUTPUT * n_outputs
        self._seconds_per_byte = _SECONDS_PER_BYTE
        self._next_look = runner.began + self._fixed_seconds / SHARE

    def __call__(self) -> None:
        runner, began = self._runner, self._clock()
        if began < self._next_look or runner.ledger.n_computed == self._n_shown:
            return
        if not self._knows_the_load:
            self._allow_for_load()
        n_bytes = max(self._store.bytes_on_disk(), 1)
        expected = self._fixed_seconds + self._seconds_per_byte * n_bytes
        allowed = SHARE * (began - runner.began) - self.spent
        if expected <= allowed and began + expected < runner.dispatcher.deadline:
            self._n_shown = runner.ledger.n_computed
            self._attempt(n_bytes, began + allowed)
        took = self._clock() - began
        self.spent += took
        expected = self._fixed_seconds + self._seconds_per_byte * n_bytes
        earned_at = runner.began + (self.spent + expected) / SHARE
        # Time that was saved up by a high first guess is not spent in a burst.
        pause = max(took, self._fixed_seconds / 10) / SHARE
        self._next_look = max(earned_at, self._clock() + pause)

    def _allow_for_load(self) -> None:
        """The first guesses are for an idle machine, and this one's CPUs may be shared."""
        # The cost of a byte stays: were it too high, no length of run would earn a first refresh.
        factor = _slowdown()
        self._fixed_seconds *= factor
        self._fixed_summary_seconds *= factor
        self._knows_the_load = True

    def _attempt(self, n_bytes: int, limit: float) -> None:
        began = self._clock()
        try:
            with warnings.catch_warnings(action="ignore"):  # The final outputs will give them.
                self._refresh(n_bytes, limit)
        except _TooSlowError:
            self._fixed_seconds = 2 * (self._clock() - began)
        except (Exception, SystemExit) as error:
            self._fixed_seconds = max(self._fixed_seconds, self._clock() - began)
            if not self._has_complained:
                say(f"The partial report was not refreshed ({located(error)}). The run goes on.")
            self._has_complained = True

    def _refresh(self, n_bytes: int, limit: float) -> None:
        from simstudy.results import Results

        runner = self._runner
        runner.ledger.flush()
        functions = {}
        for name, own in runner.blueprint.binding.functions.items():
            limited = {each: self._until(limit, each) for each in dict.fromkeys(own)}
            functions[name] = [limited[each] for each in own]
        began = self._clock()
        results = Results(runner.manifest, self._store.scan(), functions)
        _ = results.summary
        summarised = self._clock()
        results._report_so_far()
        # The study's own measures can be cut short, so their growth need not be foreseen.
        growing = summarised - began - self._fixed_summary_seconds
        if growing > 0 and not functions:
            self._seconds_per_byte = growing / n_bytes
        self._fixed_seconds = max(
            self._clock() - began - self._seconds_per_byte * n_bytes, _SECONDS
        )

    def _until(self, limit: float, function: Callable[..., Any]) -> Callable[..., Any]:
        """A measure's function, whose cost nothing foretells, with an end to its time."""

        @wraps(function)
        def limited(*arguments: Any, **keywords: Any) -> Any:
            if self._clock() > limit:
                raise _TooSlowError
            return function(*arguments, **keywords)

        return limited


def _slowdown() -> float:
    """How many seconds it now takes this thread to get a second of CPU time."""
    began, used = time.monotonic(), time.thread_time()
    while time.thread_time() - used < _PROBE_SECONDS:
        pass
    return (time.monotonic() - began) / _PROBE_SECONDS
