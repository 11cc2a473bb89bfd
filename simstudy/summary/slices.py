"""A part of the grid's stored replications, read and lined up as a measure needs them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from simstudy.arrays import BoolArray, FloatArray
from simstudy.design.steps import RECORDED
from simstudy.store.labels import LabelForm
from simstudy.summary import truths
from simstudy.summary.binding import primary_output, recorder_name
from simstudy.summary.kinds import CUSTOM, FAILURE_RATE, RANK
from simstudy.summary.labels import Vocabulary
from simstudy.summary.measure import FAILED, SECONDS, Measure
from simstudy.summary.resampling import Presentation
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
    able = [name for name in stored.manifest.visible if not lacking_outputs(stored, measure, name)]
    if measure.kind is RANK and measure.uses_truth:  # The truth would always win.
        return [name for name in able if name != measure.truth]
    return able


def label_forms(stored: Stored, measure: Measure) -> dict[str, LabelForm]:
    """The roles that a measure reads as labels, with what those are."""
    if measure.kind is not CUSTOM and not measure.kind.reads_labels:
        return {}
    methods = [*methods_of(stored, measure), *measure.partners]
    forms = {role: stored.form(methods, output) for role, output in measure.outputs.items()}
    if "truth" in measure.given and measure.uses_truth:
        forms["truth"] = truth_form(stored, measure)
    if measure.kind.reads_labels:
        return {role: form or "label" for role, form in forms.items()}
    return {role: form for role, form in forms.items() if form}


def truth_form(stored: Stored, measure: Measure) -> LabelForm | None:
    if not isinstance(source := measure.truth, str):
        return None
    if (recorded := recorded_as(stored, measure, source)) is not None:
        return stored.form(recorded[:1], recorded[1])
    return stored.truth_forms[source]


def recorded_as(stored: Stored, measure: Measure, source: str) -> tuple[str, str] | None:
    """The method and the output that hold a truth or an alpha; None if it is a setting."""
    if (step := recorder_name(measure, source)) in stored.manifest.methods:
        return step, RECORDED
    return (source, primary_output(measure)) if source in stored.manifest.methods else None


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
        if methods:
            methods += measure.partners
        return {name: self._recorded(measure, name) for name in dict.fromkeys(methods)}

    def outputs(self, measure: Measure, method: str) -> dict[str, FloatArray]:
        if measure.kind is FAILURE_RATE:
            return {"estimate": self._failures(measure, method)}
        vocabularies = self._vocabularies(measure)
        return {
            role: self._output(method, output, vocabularies.get(role))
            for role, output in measure.outputs.items()
        }

    def shared_in_batches(self, measure: Measure, method: str) -> BoolArray:
        """Over the cells, where the replications of a batch share what the measure reads."""
        shared = np.full((1,) * (len(self.window) + 1), SECONDS in measure.outputs.values())
        rivals = methods_of(self._stored, measure) if measure.kind is RANK else [method]
        for name in [*rivals, *measure.partners] if measure.kind.counts_failures else ():
            shared = shared | (self._output(name, FAILED) == 1).any(axis=(-2, -1))
        return shared

    def presentations(self, measure: Measure, method: str) -> list[Presentation]:
        """For each condition, how a custom measure's function gets a method's values."""
        stored = self._stored
        decoders = {
            role: partial(stored.verbatim.decode, form=form)
            for role, form in label_forms(stored, measure).items()
        }
        if not measure.options.get("shaped"):
            return [Presentation(decoders)] * len(self.conditions)
        lacking = {
            role: tuple(
                k for k, dim in enumerate(self._over) if dim not in stored.dims(method, name)
            )
            for role, name in measure.outputs.items()
        }
        sizes = stored.sizes(self._over, {})
        numbers = np.arange(math.prod(sizes)).reshape(sizes)
        places = {
            dim: {label: k for k, label in enumerate(stored.labels[dim])} for dim in self._over
        }
        found = []
        for condition in self.conditions:
            own = [
                [places[dim][label] for label in stored.own_labels(method, condition, dim)]
                for dim in self._over
            ]
            found.append(Presentation(decoders, numbers[np.ix_(*own)], lacking))
        return found

    def _recorded(self, measure: Measure, method: str) -> Recorded:
        vocabularies, is_rank = self._vocabularies(measure), measure.kind is RANK
        given = {
            role: self._given(source, measure, method, vocabularies.get(role))
            for role, source in measure.given.items()
            if role != "truth" or measure.uses_truth or not truth_form(self._stored, measure)
        }
        applies = self._applies(method) if measure.common or is_rank else True
        done = ~np.isnan(self._output(method, FAILED)) if is_rank else True
        outputs, flags = self.outputs(measure, method), self._flags(measure, method)
        return Recorded(outputs, given, flags, applies, done)

    def _vocabularies(self, measure: Measure) -> dict[str, Vocabulary]:
        """For each role that is read as labels, what gives their codes."""
        stored = self._stored
        vocabulary = stored.verbatim if measure.kind is CUSTOM else stored.vocabulary
        return dict.fromkeys(label_forms(stored, measure), vocabulary)

    def _failures(self, measure: Measure, method: str) -> FloatArray:
        """1 where a method was run but gave no value for an output, and 0 where it gave one."""
        stored, output, failed = self._stored, primary_output(measure), self._output(method, FAILED)
        if output == FAILED:
            return failed
        # Among numbers, a text such as "NA" is no value.
        vocabulary = None
        if stored.form([method], output) and not stored.has_numbers(
            [*methods_of(stored, measure), *measure.partners], output
        ):
            vocabulary = stored.vocabulary
        lacks = np.isnan(self._output(method, output, vocabulary))
        return np.where(self._applies(method) & ~np.isnan(failed), lacks, np.nan)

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
        for dim in (*self.window, *self._over):
            labels = self._stored.labels[dim][self.window.get(dim, slice(None))]
            sets = [set(self._stored.own_labels(method, k, dim)) for k in self.conditions]
            has = np.array([[label in each for label in labels] for each in sets], float)
            applies = applies & (self._arranged(has[..., None], [dim]) > 0)
        return applies

    def _given(
        self, source: float | str, measure: Measure, method: str, vocabulary: Vocabulary | None
    ) -> FloatArray:
        """A truth or an alpha: a number, or the values of a step, a method or a setting."""
        output = primary_output(measure)
        stored, dims = self._stored, self._stored.dims(method, output)
        if not isinstance(source, str):
            number = vocabulary.code(float(source)) if vocabulary else float(source)
            return self._arranged(np.full((1, 1), number), ())
        if (recorded := recorded_as(stored, measure, source)) is not None:
            return self._output(*recorded, vocabulary)
        given = [stored.manifest.truths[source][k] for k in self.conditions]
        if vocabulary:
            given = [vocabulary.encode(truths.from_data(each)).tolist() for each in given]
        if not any(isinstance(each, list) for each in given):
            return self._arranged(np.array(given)[:, None], ())
        values = np.full((len(given), *stored.sizes(dims, self.window), 1), np.nan)
        for target, each, condition in zip(values, given, self.conditions, strict=True):
            if cell := self._methods[method].cells[condition]:
                stored.place(np.array([each]), target, dims, cell.labels, self.window)
        return self._arranged(values, dims)

    def _output(self, method: str, output: str, vocabulary: Vocabulary | None = None) -> FloatArray:
        if (key := (method, output, vocabulary)) not in self._read:
            stored = self._stored
            values = stored.read(
                method, output, self.conditions, range(self._n), self.window, vocabulary
            )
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
