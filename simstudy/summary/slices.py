"""A part of the grid's stored replications, read and lined up as a measure needs them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from simstudy.arrays import BoolArray, FloatArray
from simstudy.design.steps import RECORDED
from simstudy.summary.binding import primary_output, recorder_name
from simstudy.summary.measure import Measure
from simstudy.summary.selection import Recorded, Selection, select
from simstudy.summary.stored import Stored, Window


def lacking_outputs(stored: Stored, measure: Measure, method: str) -> list[str]:
    """The outputs that a measure needs, and that a method has never returned."""
    needed = list(measure.required.values())
    if measure.where and recorder_name(measure, measure.where) not in stored.manifest.methods:
        needed.append(measure.where)
    return [output for output in dict.fromkeys(needed) if output not in stored.shapes[method]]


def methods_of(stored: Stored, measure: Measure) -> list[str]:
    """The methods that were named for a measure, or else all that have its outputs."""
    if measure.methods:
        return list(measure.methods)
    return [name for name in stored.manifest.visible if not lacking_outputs(stored, measure, name)]


class Slice:
    """Some conditions' arrays, shaped (condition, free dimensions, pooled element, replication)."""

    def __init__(
        self, stored: Stored, conditions: list[int], n: int, window: Window, over: list[str]
    ) -> None:
        self.conditions, self.window = conditions, window
        self._stored, self._n, self._over = stored, n, over
        self._methods = stored.manifest.methods
        self._read: dict[tuple[object, ...], FloatArray] = {}

    def select(self, measure: Measure) -> Iterator[tuple[str, Selection]]:
        """What the measure uses of each of its methods."""
        if not (methods := methods_of(self._stored, measure)):
            return iter(())
        return select(measure, methods, self.read(measure))

    def read(self, measure: Measure) -> dict[str, Recorded]:
        """What a measure's methods and its reference recorded. The store is read only once."""
        methods = methods_of(self._stored, measure)
        if methods and measure.reference is not None:
            methods.append(measure.reference)
        return {name: self._recorded(measure, name) for name in dict.fromkeys(methods)}

    def outputs(self, measure: Measure, method: str) -> dict[str, FloatArray]:
        return {role: self._output(method, output) for role, output in measure.outputs.items()}

    def _recorded(self, measure: Measure, method: str) -> Recorded:
        given = {role: self._given(each, measure, method) for role, each in measure.given.items()}
        applies = self._applies(method) if measure.common else True
        return Recorded(self.outputs(measure, method), given, self._flags(measure, method), applies)

    def _flags(self, measure: Measure, method: str) -> list[FloatArray]:
        if (where := measure.where) is None:
            return []
        shapes, step = self._stored.shapes, recorder_name(measure, where)
        if where in shapes[method] or step not in self._methods:
            flags = [self._output(method, where)]
        else:
            flags = [self._output(step, RECORDED)]
        # A method that serves as the truth is one half of each pair, so its own flag counts too.
        if isinstance(truth := measure.truth, str) and where in shapes.get(truth, ()):
            flags.append(self._output(truth, where))
        return flags

    def _applies(self, method: str) -> BoolArray:
        """The conditions that a method is run in, and the labels that it has there."""
        cells = [self._methods[method].cells[k] for k in self.conditions]
        applies = self._arranged(np.array([[cell is not None] for cell in cells], float), ()) > 0
        own = [dict(cell.labels) if cell else {} for cell in cells]
        for dim, part in self.window.items():
            labels = self._stored.labels[dim][part]
            sets = [set(each.get(dim, labels)) for each in own]
            has = np.array([[label in each for label in labels] for each in sets], float)
            applies = applies & (self._arranged(has[..., None], [dim]) > 0)
        return applies

    def _given(self, source: float | str, measure: Measure, method: str) -> FloatArray:
        """A truth or an alpha: a number, or the values of a step, a method or a setting."""
        output = primary_output(measure)
        stored, dims = self._stored, self._stored.dims(method, output)
        if not isinstance(source, str):
            return self._arranged(np.full((1, 1), float(source)), ())
        if recorder_name(measure, source) in self._methods:
            return self._output(recorder_name(measure, source), RECORDED)
        if source in self._methods:
            return self._output(source, output)
        given = [stored.manifest.truths[source][k] for k in self.conditions]
        if not any(isinstance(each, list) for each in given):
            return self._arranged(np.array(given)[:, None], ())
        values = np.full((len(given), *stored.sizes(dims, self.window), 1), np.nan)
        for target, each, condition in zip(values, given, self.conditions, strict=True):
            if cell := self._methods[method].cells[condition]:
                stored.place(np.array([each]), target, dims, cell.labels, self.window)
        return self._arranged(values, dims)

    def _output(self, method: str, output: str) -> FloatArray:
        if (key := (method, output)) not in self._read:
            stored = self._stored
            values = stored.read(method, output, self.conditions, range(self._n), self.window)
            self._read[key] = self._arranged(values, stored.dims(method, output))
        return self._read[key]

    def _arranged(self, values: FloatArray, dims: Sequence[str]) -> FloatArray:
        """From (condition, dims, replication) to the slice's axes; any it lacks have length 1."""
        order = [*self.window, *self._over]
        present = [dims.index(dim) + 1 for dim in order if dim in dims]
        lacking = tuple(k + 1 for k, dim in enumerate(order) if dim not in dims)
        values = np.expand_dims(values.transpose(0, *present, values.ndim - 1), lacking)
        lead = values.shape[: len(self.window) + 1]
        if set(self._over) & set(dims):
            pooled = self._stored.sizes(self._over, {})
            values = np.broadcast_to(values, (*lead, *pooled, values.shape[-1]))
        return values.reshape(*lead, math.prod(values.shape[len(lead) : -1]), values.shape[-1])
